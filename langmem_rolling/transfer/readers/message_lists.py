"""Lists and logs of messages, with the dates, ids and links that applications add to them."""

from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.providers import items
from langmem_rolling.transfer.readers import entries
from langmem_rolling.transfer.readers.content import Converter
from langmem_rolling.transfer.readers.conversation import Conversation, Report
from langmem_rolling.transfer.readers.dates import CHANGE_KEYS, DATE_KEYS, read_date
from langmem_rolling.transfer.readers.entries import CAMEL_THREAD_KEYS, THREAD_KEYS
from langmem_rolling.transfer.readers.fields import first_of, folded, id_of
from langmem_rolling.transfer.readers.json_stream import Value
from langmem_rolling.transfer.readers.spool import Spool
from langmem_rolling.transfer.readers.tree import Turn, nodes_of

_LIST_KEYS = ("messages", "conversations", "conversation", "contents", "history", "items")
_PARENT_KEYS = (
    *("parent_id", "parentid", "parent_message_id", "parentmessageid"),
    *("parent_uuid", "parentuuid", "parent"),
)
_PROMPT_KEYS = ("system", "systeminstruction", "system_instruction")
_FIRST_YEAR = 1970


def list_key(fields: dict[str, Any]) -> str | None:
    """Return the field in which a conversation has its messages, given its folded fields."""
    if "messages" in fields and not (fields["messages"] and isinstance(fields["messages"], list)):
        return "messages"
    keys = _LIST_KEYS[:1] if "role" in fields else _LIST_KEYS
    lists = (key for key in keys if isinstance(fields.get(key), list))
    return next((key for key in lists if any(map(entries.is_message, fields[key]))), None)


def read(fields: dict[str, Any], report: Report) -> Iterator[Conversation]:
    """Read the object that has a list of messages."""
    name = list_key(fields)
    if not isinstance(listed := fields[name or "messages"] or [], list):
        raise InvalidInputError('its "messages" is not a list')
    entries.report_others({key: item for key, item in fields.items() if key != name}, report)
    report.omit("system prompts", bool(first_of(fields, *_PROMPT_KEYS)))
    named = {_thread_of(folded(item)) for item in listed if isinstance(item, dict)}
    placed = ((report.at(report.line, f"message {n}: "), x) for n, x in enumerate(listed, 1))
    return _threads(placed, fields, has_threads=len(named - {None}) > 1)


def read_log(values: Iterable[Value], report: Report) -> Iterator[Conversation]:
    """Read messages that stand in the file one by one, and may each name their thread."""
    return _threads(((report.at(value.line), value.data) for value in values), {}, has_threads=True)


def _thread_of(fields: dict[str, Any]) -> str | None:
    return id_of(fields, *THREAD_KEYS, *CAMEL_THREAD_KEYS)


def _threads(
    placed: Iterable[tuple[Report, Any]], about: dict[str, Any], *, has_threads: bool
) -> Iterator[Conversation]:
    threads: dict[str | None, _Thread] = {}
    with Spool() as spool:
        for report, item in placed:
            with report.faults():
                fields = entries.fields_of(item)
                key = _thread_of(fields) if has_threads else None
                if key not in threads:
                    threads[key] = _Thread(spool, report)
                threads[key].add(fields, report)
        own = id_of(about, *THREAD_KEYS, "id", *CAMEL_THREAD_KEYS)
        for key, thread in threads.items():
            nodes = nodes_of(thread.turns, thread.messages, about, thread.report)
            yield Conversation(thread.report, key or own, nodes)


class _Thread:
    """Links one thread's entries as they come, and later makes their messages."""

    def __init__(self, spool: Spool, report: Report) -> None:
        self.turns: dict[str | int, Turn] = {}
        self.report, self._spool, self._converter = report, spool, Converter()
        self._callers: dict[str, str | int | None] = {}
        self._open_reply: list[int] | None = None
        self._ids: set[str | None] = set()

    def add(self, fields: dict[str, Any], report: Report) -> None:
        role, date = entries.role_in(fields), read_date(first_of(fields, *DATE_KEYS))
        if date and date.year == _FIRST_YEAR:
            # Such as the seconds that a reply took, which would put it before its question.
            report.omit("numbers too small to be dates")
            date = None
        spooled, is_item = [self._spool.put(fields)], items.is_output_item(fields)
        if is_item and self._open_reply:
            # Calls that were made at once are items of their own, and providers want one reply.
            self._open_reply += spooled
            return
        self._open_reply = spooled if is_item else None
        named = id_of(fields, *entries.ID_KEYS)
        key = named if named and named not in self.turns else len(self.turns)
        parent: str | int | None = id_of(fields, *_PARENT_KEYS)
        for call in fields.get("tool_calls") or ():
            if call_id := id_of(call, "id"):
                # An id that comes twice links nothing.
                self._callers[call_id] = None if call_id in self._callers else key
        if parent is None and role == "tool":
            parent = self._callers.get(id_of(fields, "tool_call_id") or "")
        parent, rival = None if parent == key else parent, None if role == "tool" else role
        changed = first_of(fields, *CHANGE_KEYS)
        self.turns[key] = Turn(parent, date, (report, spooled), rival, role, changed)

    def messages(
        self, _: object, source: tuple[Report, list[int]], __: object
    ) -> list[BaseMessage]:
        (report, spooled), made = source, []
        with report.faults():
            made = entries.messages_of(list(map(self._spool.get, spooled)), self._converter, report)
        for message in made:
            message.id = None if message.id in self._ids else message.id
            self._ids.add(message.id)
        return made
