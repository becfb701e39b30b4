"""Holds a log's lines until its end, since any line may belong before the others."""

import marshal
from collections.abc import Callable, Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.readers.conversation import (
    PART_CHARACTERS,
    Conversation,
    ConversationPart,
    Node,
)
from langmem_rolling.transfer.readers.json_stream import Value

_IN_MEMORY_BYTES = 16 * 2**20
_PART_MESSAGES = 2_000


class Spool:
    """Past a size, the lines wait in a temporary file that has no name."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._read = 0

    def put(self, data: Any) -> int:
        """Return where the data is kept. All is put before anything is taken."""
        at = self._file.tell()
        packed = marshal.dumps(data)
        self._file.write(len(packed).to_bytes(4) + packed)
        return at

    def get(self, at: int) -> Any:
        self._file.seek(at)
        self._read += (size := int.from_bytes(self._file.read(4)))
        return marshal.loads(self._file.read(size))

    def in_parts(self, thread: Conversation, nodes: Iterable[Node]) -> Iterator[ConversationPart]:
        """Gather nodes that are being made of this spool's lines."""
        gathered: list[Node] = []
        start = self._read
        for node in nodes:
            size = self._read - start
            if gathered and (size > PART_CHARACTERS or len(gathered) >= _PART_MESSAGES):
                yield ConversationPart(thread, gathered, is_last=False, characters=size)
                gathered, start = [], self._read
            gathered.append(node)
        if gathered:
            yield ConversationPart(thread, gathered, characters=self._read - start)


def spooled(
    values: Iterable[Value],
    take: Callable[[Value, Spool], None],
    parts: Callable[[Spool], Iterable[ConversationPart]],
) -> Iterator[ConversationPart]:
    """Take every line, and then yield the parts. What comes before a fault in the file is kept."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        spool = Spool(file)
        try:
            for value in values:
                take(value, spool)
        except InvalidInputError:
            yield from parts(spool)
            raise
        yield from parts(spool)
