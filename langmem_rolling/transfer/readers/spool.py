"""Holds a log's text until its end, since any line may belong before the others."""

import marshal
from tempfile import SpooledTemporaryFile
from typing import Any

_IN_MEMORY_BYTES = 16 * 2**20


class Spool(SpooledTemporaryFile[bytes]):
    """Past a size, the data waits in a temporary file that has no name."""

    def __init__(self) -> None:
        super().__init__(_IN_MEMORY_BYTES)

    def put(self, data: Any) -> int:
        """Return where the data is kept. All is put before anything is taken."""
        at, packed = self.tell(), marshal.dumps(data)
        self.write(len(packed).to_bytes(4) + packed)
        return at

    def get(self, at: int) -> Any:
        self.seek(at)
        return marshal.loads(self.read(int.from_bytes(self.read(4))))
