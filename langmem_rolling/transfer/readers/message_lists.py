"""Lists and logs of messages, with the dates, ids and links that applications add to them."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.providers import items
from langmem_rolling.transfer.readers import entries, verbatim
from langmem_rolling.transfer.readers.content import Converter
from langmem_rolling.transfer.readers.conversation import (
    MALFORMED,
    Conversation,
    ConversationPart,
    Node,
    Report,
    first_of,
    id_of,
    reason_for,
)
from langmem_rolling.transfer.readers.dates import read_date
from langmem_rolling.transfer.readers.entries import CAMEL_THREAD_KEYS, DATE_KEYS, THREAD_KEYS
from langmem_rolling.transfer.readers.json_stream import Value
from langmem_rolling.transfer.readers.spool import Spool, spooled
from langmem_rolling.transfer.readers.tree import Turn, nodes_of
from langmem_rolling.transfer.readers.verbatim import CountHeld, LostTextError

_LIST_KEYS = ("conversations", "conversation", "contents", "history", "items")
"""What a list of messages may be called, besides "messages"."""
_PARENT_KEYS = (
    *("parent_id", "parentid", "parent_message_id", "parentmessageid"),
    *("parent_uuid", "parentuuid", "parent"),
)
_PROMPT_KEYS = ("system", "systeminstruction", "system_instruction")
_FIRST_YEAR = 1970
_UNHEARD = Report(lambda *_: None, Counter())


def list_key(fields: dict[str, Any]) -> str | None:
    """Return the field in which a conversation has its messages, given its folded fields."""
    if "messages" in fields or "role" in fields:
        return "messages" if "messages" in fields else None
    lists = (key for key in _LIST_KEYS if isinstance(fields.get(key), list))
    return next((key for key in lists if any(map(entries.is_message, fields[key]))), None)


def read(
    data: dict[str, Any] | list[Any], report: Report, held: CountHeld | None
) -> list[tuple[str | None, list[Node]]]:
    """Return the id and the messages of each thread in a list, or in the object that has one."""
    fields = {"messages": data} if isinstance(data, list) else entries.folded(data)
    if not isinstance(listed := fields.pop(name := list_key(fields) or "messages") or [], list):
        raise InvalidInputError('its "messages" is not a list')
    entries.report_others(fields, report)
    if first_of(fields, *_PROMPT_KEYS):
        report.omit("system prompts")

    def refuse(number: int, error: Exception) -> None:
        raise InvalidInputError(f"message {number}: {reason_for(error)}") from error

    own, began = id_of(fields, *THREAD_KEYS, "id"), read_date(first_of(fields, *DATE_KEYS))
    heading = _Heading(own or id_of(fields, *CAMEL_THREAD_KEYS), began, fields.get("title"))
    log = _Log(refuse, lambda number: report.at(report.line, f"message {number}: "), heading)
    named = {_thread_of(entries.folded(item)) for item in listed if isinstance(item, dict)}
    log.has_threads = len(named - {None}) > 1
    if name == "messages":
        log.verbatim = _Heading(own, began)
    for number, item in enumerate(listed, 1):
        log.take(number, item, lambda item: item)
    return [(thread.id, list(nodes)) for thread, nodes in log.read(lambda item: item, held)]


def _thread_of(fields: dict[str, Any]) -> str | None:
    return id_of(fields, *THREAD_KEYS, *CAMEL_THREAD_KEYS)


def stream(
    values: Iterable[Value], report: Report, held: CountHeld | None
) -> Iterator[ConversationPart]:
    """Read messages that stand in the file one by one, and may each name their thread."""
    log = _Log(lambda line, error: report.skip(line, reason_for(error)), report.at, _Heading())

    def parts(spool: Spool) -> Iterator[ConversationPart]:
        for thread, nodes in log.read(spool.get, held):
            try:
                yield from spool.in_parts(thread, nodes)
            except InvalidInputError as error:
                report.skip(thread.line, str(error))

    return spooled(values, lambda value, spool: log.take(value.line, value.data, spool.put), parts)


class _Heading(NamedTuple):
    """What the object around a list says of it."""

    id: str | None = None
    began: datetime | None = None
    title: object = None


class _Group(NamedTuple):
    """The entries of which the release made one thread, and the threads that they make today."""

    entries: list[tuple[int, Any]]
    threads: list[str | None]

    def items(self, fetch: Callable[[Any], Any]) -> Iterator[tuple[int, Any]]:
        return ((number, fetch(kept)) for number, kept in self.entries)


class _Thread:
    """What is kept in mind of a thread's entries: all but their content."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.turns: dict[str | int, Turn] = {}
        self.has_links = False
        self._callers: dict[str, str | int | None] = {}
        self._open_reply: list[Any] | None = None

    def add(self, fields: dict[str, Any], entry: tuple[int, Any], report: Report) -> None:
        role, date = entries.role_in(fields), read_date(first_of(fields, *DATE_KEYS))
        if date and date.year == _FIRST_YEAR:
            # Such as the seconds that a reply took, which would put it before its question.
            report.omit("numbers too small to be dates")
            date = None
        source, is_item = [entry], items.is_output_item(fields)
        if is_item and self._open_reply:
            # Calls that were made at once are items of their own, and providers want one reply.
            self._open_reply += source
            return
        self._open_reply = source if is_item else None
        named = id_of(fields, *entries.ID_KEYS)
        key = named if named and named not in self.turns else len(self.turns)
        parent: str | int | None = id_of(fields, *_PARENT_KEYS)
        self.has_links |= parent is not None
        for call in fields.get("tool_calls") or ():
            if call_id := id_of(call, "id"):
                # An id that comes twice links nothing.
                self._callers[call_id] = None if call_id in self._callers else key
        if parent is None and role == "tool":
            parent = self._callers.get(id_of(fields, "tool_call_id") or "")
        rival = None if role == "tool" else role
        self.turns[key] = Turn(None if parent == key else parent, date, source, rival, role)


class _Log:
    """Sorts entries into their threads. Each has a number: its line, or its place in a list."""

    def __init__(
        self,
        fail: Callable[[int, Exception], None],
        report_at: Callable[[int], Report],
        heading: _Heading,
    ) -> None:
        self.has_threads = True
        """Whether to go by the threads that entries name."""
        self.verbatim: _Heading | None = None
        """Set where the release took all entries for one thread, whatever they name."""
        self._fail, self._report_at, self._heading = fail, report_at, heading
        self._threads: dict[str | None, _Thread] = {}
        self._groups: dict[_Heading, _Group] = defaultdict(lambda: _Group([], []))

    def take(self, number: int, item: Any, keep: Callable[[Any], Any]) -> None:
        try:
            fields = entries.fields_of(item)
            group = self._groups[self.verbatim or _Heading(verbatim.thread_of(item))]
            key = _thread_of(fields) if self.has_threads else None
            if key not in self._threads:
                self._threads[key] = _Thread(number)
                group.threads.append(key)
            self._threads[key].add(fields, entry := (number, keep(item)), self._report_at(number))
            group.entries.append(entry)
        except MALFORMED as error:
            self._fail(number, error)

    def read(
        self, fetch: Callable[[Any], Any], held: CountHeld | None
    ) -> Iterator[tuple[Conversation, Iterator[Node]]]:
        """Yield each thread with its messages, which must be taken before the next thread."""
        for heading, group in self._groups.items():
            is_verbatim = held and self._is_held_verbatim(heading, group, fetch, held)
            for key in group.threads:
                thread, nodes = self._threads[key], self._nodes(key, fetch, is_heard=True)
                if is_verbatim:
                    # Only for its reports.
                    deque(nodes, 0)
                else:
                    name = key or self._heading.id
                    yield Conversation(thread.line, name, is_linear=not thread.has_links), nodes
            if is_verbatim:
                nodes = verbatim.nodes(group.items(fetch), heading.began, self._report_at)
                yield Conversation(group.entries[0][0], heading.id, is_linear=True), nodes

    def _is_held_verbatim(
        self, heading: _Heading, group: _Group, fetch: Callable[[Any], Any], held: CountHeld
    ) -> bool:
        """Tell whether the archive has more of the release's reading than of today's."""
        with suppress(LostTextError, InvalidInputError):
            old = held(heading.id, verbatim.nodes(group.items(fetch), heading.began, _UNHEARD.at))
            return old > 0 and old > sum(
                held(key or self._heading.id, self._nodes(key, fetch, is_heard=False))
                for key in group.threads
            )
        return False

    def _nodes(
        self, key: str | None, fetch: Callable[[Any], Any], *, is_heard: bool
    ) -> Iterator[Node]:
        converter, ids = Converter(), set()

        def convert(_: object, source: list[tuple[int, Any]], __: object) -> list[BaseMessage]:
            number, fields = source[0][0], [entries.fields_of(fetch(kept)) for _, kept in source]
            report = self._report_at(number) if is_heard else _UNHEARD
            try:
                made = entries.messages_of(fields, converter, report)
            except MALFORMED as error:
                if is_heard:
                    self._fail(number, error)
                return []
            for message in made:
                message.id = None if message.id in ids else message.id
                ids.add(message.id)
            return made

        _, began, title = self._heading
        return nodes_of(self._threads[key].turns, convert, began=began, title=title)
