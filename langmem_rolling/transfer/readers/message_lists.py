"""Lists and logs of messages in OpenAI's, Anthropic's, Gemini's or ShareGPT's form.

They may have the dates, ids and links that applications add to them.
"""

import json
import marshal
from collections.abc import Iterable, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import is_ours
from langmem_rolling.messages.parse import parse_message
from langmem_rolling.messages.providers import blocks, items
from langmem_rolling.messages.text import to_json
from langmem_rolling.transfer.readers.content import Converter
from langmem_rolling.transfer.readers.conversation import Part, Turn, in_parts, nodes_of
from langmem_rolling.transfer.readers.dates import CHANGE_KEYS, DATE_KEYS, read_date
from langmem_rolling.transfer.readers.fields import first_of, folded, id_of, keyword
from langmem_rolling.transfer.readers.json_stream import Value
from langmem_rolling.transfer.readers.report import INJECTED, Report, quoted

_LIST_KEYS = ("messages", "conversations", "conversation", "contents", "history", "items")
_PARENT_KEYS = (
    *("parent_id", "parentid", "parent_message_id", "parentmessageid"),
    *("parent_uuid", "parentuuid", "parent"),
)
_PROMPT_KEYS = ("system", "systeminstruction", "system_instruction")
_THREAD_KEYS = ("thread_id", "conversation_id", "session_id", "chat_id")
_CAMEL_THREAD_KEYS = tuple(key.replace("_", "") for key in _THREAD_KEYS)
_ID_KEYS = ("id", "message_id", "messageid", "uuid")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "gemini"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
    **{role: role for role in ("system", "developer")},
}
_TEXT_KEYS = ("content", "parts", "text", "value", "message", "refusal")
_SAYING_KEYS = (
    *("attachments", "files", "images", "audio", "toolcalls", "toolinvocations"),
    *("response", "reply", "answer", "completion", "output", "choices", "candidates"),
    *("human", "assistant", "ai", "bot", "question", *_TEXT_KEYS),
)
"""Where other formats keep a part of the conversation."""
_NOT_KEPT = frozenset((*DATE_KEYS, *_THREAD_KEYS, "type", "message_id", "from", "function_call"))
_LABELS = frozenset((*_NOT_KEPT, *_TEXT_KEYS, "role", "name", "model", "status"))
_ENDINGS_OF_LABELS = ("id", "_metadata", "_reason")
_FIRST_YEAR = 1970
_IN_MEMORY_BYTES = 16 * 2**20


class Spool(SpooledTemporaryFile[bytes]):
    """Holds a log's text until its end, since any line may belong before the others.

    Past a size, the data waits in a temporary file that has no name.
    """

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


def list_key(fields: dict[str, Any]) -> str | None:
    """Return the field in which a conversation has its messages, given its folded fields."""
    if "messages" in fields and not (fields["messages"] and isinstance(fields["messages"], list)):
        return "messages"
    keys = _LIST_KEYS[:1] if "role" in fields else _LIST_KEYS
    lists = (key for key in keys if isinstance(fields.get(key), list))
    return next((key for key in lists if any(map(is_message, fields[key]))), None)


def read(fields: dict[str, Any], report: Report) -> Iterator[Part]:
    """Read the object that has a list of messages."""
    name = list_key(fields)
    if not isinstance(listed := fields[name or "messages"] or [], list):
        raise InvalidInputError('its "messages" is not a list')
    report_others({key: item for key, item in fields.items() if key != name}, report)
    report.omit("system prompts", bool(first_of(fields, *_PROMPT_KEYS)))
    named = {_thread_of(folded(item)) for item in listed if isinstance(item, dict)}
    placed = ((report.at(report.line, f"message {n}: "), x) for n, x in enumerate(listed, 1))
    return _threads(placed, fields, report, has_threads=len(named - {None}) > 1)


def read_log(values: Iterable[Value], report: Report) -> Iterator[Part]:
    """Read messages that stand in the file one by one, and may each name their thread."""
    placed = ((report.at(value.line), value.data) for value in values)
    return _threads(placed, {}, report, has_threads=True)


def _thread_of(fields: dict[str, Any]) -> str | None:
    return id_of(fields, *_THREAD_KEYS, *_CAMEL_THREAD_KEYS)


def _threads(
    placed: Iterable[tuple[Report, Any]], about: dict[str, Any], outer: Report, has_threads: bool
) -> Iterator[Part]:
    threads: dict[str | None, _Thread] = {}
    with Spool() as spool:
        for report, item in placed:
            with report.faults():
                fields = _fields_of(item)
                key = _thread_of(fields) if has_threads else None
                if key not in threads:
                    threads[key] = _Thread(spool, outer.at(report.line))
                threads[key].add(fields, report)
        own = id_of(about, *_THREAD_KEYS, "id", *_CAMEL_THREAD_KEYS)
        for key, thread in threads.items():
            nodes = nodes_of(thread.turns, about, thread.report)
            yield from in_parts(thread.report, key or own, nodes)


class _Thread:
    """Links one thread's entries as they come, and later makes their messages."""

    def __init__(self, spool: Spool, report: Report) -> None:
        self.turns: dict[str | int, Turn] = {}
        self.report, self._spool, self._converter = report, spool, Converter()
        self._callers: dict[str, str | int | None] = {}
        self._open_reply: list[int] | None = None
        self._ids: set[str | None] = set()

    def add(self, fields: dict[str, Any], report: Report) -> None:
        role, date = role_in(fields), read_date(first_of(fields, *DATE_KEYS))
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
        named = id_of(fields, *_ID_KEYS)
        key = named if named and named not in self.turns else len(self.turns)
        parent: str | int | None = id_of(fields, *_PARENT_KEYS)
        for call in fields.get("tool_calls") or ():
            if call_id := id_of(call, "id"):
                # An id that comes twice links nothing.
                self._callers[call_id] = None if call_id in self._callers else key
        if parent is None and role == "tool":
            parent = self._callers.get(id_of(fields, "tool_call_id") or "")
        parent, rival = None if parent == key else parent, None if role == "tool" else role
        make = partial(self._messages, report, spooled)
        self.turns[key] = Turn(parent, date, make, rival, role, first_of(fields, *CHANGE_KEYS))

    def _messages(self, report: Report, spooled: list[int], _: object) -> list[BaseMessage]:
        made = []
        with report.faults():
            made = messages_of(list(map(self._spool.get, spooled)), self._converter, report)
        for message in made:
            message.id = None if message.id in self._ids else message.id
            self._ids.add(message.id)
        return made


def is_message(data: object) -> bool:
    if not isinstance(data, dict) or "messages" in (fields := _fields_of(data)):
        return False
    return "role" in fields or _role_of_item(fields) != "" or keyword(fields.get("type")) in _ROLES


def _fields_of(item: object) -> dict[str, Any]:
    """Return an entry's fields, with those of the message that it wraps."""
    if not isinstance(item, dict):
        raise InvalidInputError('it is not an object with a "role"')
    fields = folded(item)
    if isinstance(fields.get("data"), dict) and "role" not in fields:
        fields |= fields.pop("data")
    for key in ("message", "content"):
        if _is_wrapped(fields.get(key)) and not fields.get("parts"):
            inner = folded(fields.pop(key))
            fields = inner | {name: item for name, item in fields.items() if item is not None}
    if "from" in fields and "value" in fields:
        fields.setdefault("role", fields["from"])
    return fields


def role_in(fields: dict[str, Any]) -> str:
    spelled = _role_of_item(fields) or keyword(fields.get("role") or fields.get("type"))
    if spelled not in _ROLES:
        raise InvalidInputError(
            f"the role {spelled!r} is none of user, assistant, system, developer and tool"
        )
    return _ROLES[spelled]


def report_others(fields: dict[str, Any], report: Report) -> None:
    """Report the fields that hold more of a conversation than was read."""
    others = [
        name
        for name, item in fields.items()
        if _is_text(item) and (name in _SAYING_KEYS or _is_nested(_listed(item)[0]))
    ]
    if others:
        report.unread(f"what it holds under {quoted(others)} was not read")


def messages_of(
    entries: list[dict[str, Any]], converter: Converter, report: Report
) -> list[BaseMessage]:
    """Return the messages of one entry, or of several Responses items that make one reply."""
    fields = entries[0]
    role, key = role_in(fields), id_of(fields, "id", "message_id")
    if _role_of_item(fields):
        held = [{k: e[k] for k in e if k not in (*DATE_KEYS, *_THREAD_KEYS)} for e in entries]
        speaker = "user" if role == "tool" else role
        return converter.ordinary(_parsed({"role": speaker, "content": held, "id": key}), report)

    if fields.get("isthought") is True:
        report.omit("reasoning")
        return []
    kept = {k: v for k, v in fields.items() if v not in (None, []) and k not in _NOT_KEPT}
    source = next((name for name in _TEXT_KEYS if kept.get(name, "") != ""), None)
    content = kept.pop(source) if source else ""
    # A second field often only says the same again, as a string or in parts.
    said = _words(content)
    others = {k: v for k, v in kept.items() if k not in _TEXT_KEYS or _words(v) not in said}
    content = _content(fields, role, content)
    if role == "tool":
        kept.setdefault("tool_call_id", "")
    message = _parsed({**kept, "role": role, "content": content, "id": key})
    if is_ours(message):
        report.omit(INJECTED)
        return []
    made = converter.ordinary(message, report)
    if role == "user" and made and made[-1].type == "human":
        converter.unanswered.clear()
    if (made and role != "tool") or _words(content).strip():
        report_others(others, report)
        return made
    unknown = [k for k in others.keys() - _LABELS if not k.endswith(_ENDINGS_OF_LABELS)]
    names = sorted(k for k in unknown if _is_text(others[k]))
    if names or fields.keys().isdisjoint(_TEXT_KEYS):
        has = quoted(names or fields)
        raise InvalidInputError(f'it has no text under "content" or "parts". It has {has}')
    report.omit("empty messages", not made)
    return made


def _content(fields: dict[str, Any], role: str, content: Any) -> str | list[Any]:
    called = fields.get("function_call")
    if keyword(fields.get("role")) == "function_call":
        # ShareGPT writes a call, or a list of them, as JSON.
        called, content = json.loads(content) if isinstance(content, str) else content, ""
    if isinstance(content, dict):
        is_data = role == "tool" and not content.keys() & {"type", "text"}
        content = to_json(content) if is_data else [content]
    elif not isinstance(content, str | list):
        content = str(content)
    if not called:
        return content  # type: ignore[no-any-return]
    return [*blocks.blocks_of(content), *({**call, "type": "tool_use"} for call in _listed(called))]


def _parsed(fields: dict[str, Any]) -> BaseMessage:
    try:
        return parse_message(fields)
    except InvalidInputError as error:
        # Its advice is for callers in Python.
        raise error.__cause__ or error from None


def _role_of_item(fields: dict[str, Any]) -> str:
    """Return the role of one of the Responses API's calls or results, which name none."""
    if "type" in fields and items.is_output_item(fields):
        return "assistant"
    return "tool" if "type" in fields and items.is_result_item(fields) else ""


def _words(content: object) -> str:
    """Return a content's text, with any other block spelled out."""
    parts = (x.get("text", x) if isinstance(x, dict) else x for x in _listed(content))
    return "".join(str(part) for part in parts if part)


def _is_wrapped(item: object) -> bool:
    """Tell a message inside an entry from a block of content."""
    if not isinstance(item, dict) or item.get("type", "message") != "message":
        return False
    return not item.keys().isdisjoint(("role", "content", "parts"))


def _is_nested(item: object) -> bool:
    keys = item.keys() if isinstance(item, dict) else set()
    return bool(keys & {"role", "from"} and keys & {*_TEXT_KEYS})


def _is_text(item: object) -> bool:
    return bool(item) and isinstance(item, str | list | dict)


def _listed(item: Any) -> list[Any]:
    return item if isinstance(item, list) else [item]
