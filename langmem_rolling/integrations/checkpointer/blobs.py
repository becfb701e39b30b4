"""The forms inside a stored checkpoint, read and rewritten without importing a class they name."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage

from langmem_rolling.messages.identity import OURS

MARK = b"\xc1memory:"
"""Opens bytes that stand for something else. What came from JSON can't imitate it."""
AS_LIST, AS_MESSAGE, AS_TEXT, AS_BYTES = (MARK + kind for kind in (b"l", b"m", b"t", b"b"))
PREFIX = len(AS_LIST)

ERASED_TEXT = "[erased]"
EPOCH_KEY = "langmem_rolling_epoch"
"""On our facts and summaries: their scope's epoch when they were read."""

_STUB_KEY = "langmem_rolling_erased"
_STRUCTURE = ("type", "role", "id", "tool_call_id", "status")


def stub(fields: dict[Any, Any]) -> dict[str, Any]:
    """Return what stays of an erased message: enough to keep calls and results in pairs."""
    kept = {name: fields[name] for name in _STRUCTURE if name in fields}
    if fields.get("type") == "function":
        kept["name"] = fields.get("name")
    calls = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    if calls:
        kept["tool_calls"] = [
            {"name": call.get("function", call).get("name") or "", "args": {}, "id": call.get("id")}
            for call in calls
        ]
    marks = {OURS: True, _STUB_KEY: True}
    return {**kept, "content": ERASED_TEXT, "additional_kwargs": marks}


def is_stub(message: BaseMessage) -> bool:
    return _STUB_KEY in message.additional_kwargs


def is_message(value: dict[Any, Any]) -> bool:
    """Tell whether a dict is a message's fields. An order to remove one is not."""
    is_shaped = "content" in value and ("role" in value or "additional_kwargs" in value)
    return (is_shaped or value.get("type") in ("human", "ai")) and value.get("type") != "remove"


@dataclass(frozen=True)
class Instance:
    """An object: as a rule, its module, its class and then its data."""

    code: int
    packed: bytes

    def open(self) -> Any:
        return _unpack(self.packed)

    def holding(self, data: Any) -> "Instance":
        return Instance(self.code, pack(data))


def decode(form: str, blob: bytes) -> Any:
    """Return a blob's data. One in a form that we can't read is given as it is."""
    if form == "msgpack":
        return _unpack(blob)
    return json.loads(blob) if form == "json" else blob


def rewritten(form: str, blob: bytes, change: Callable[[Any], Any]) -> bytes:
    """Return the blob that holds `change` of this one's data."""
    data = decode(form, blob)
    if form not in ("msgpack", "json", "bytes") or (changed := change(data)) == data:
        return blob
    if form == "json":
        return json.dumps(changed, ensure_ascii=False).encode("utf-8", "ignore")
    return pack(changed) if form == "msgpack" else bytes(changed)


def as_text(value: object) -> str | None:
    """Return the text that a value is or stands for, if any."""
    if isinstance(value, bytes) and value.startswith(AS_TEXT):
        return value[PREFIX:].decode("utf-8", "surrogatepass")
    return value if isinstance(value, str) else None


def leaves(data: Any, whole: Callable[[dict[Any, Any]], bool] = lambda _: False) -> Iterator[Any]:
    """Yield every plain value in decoded data, and the dicts that are to be taken whole."""
    if isinstance(data, Instance):
        yield from leaves(data.open(), whole)
    elif isinstance(data, list) or (isinstance(data, dict) and not whole(data)):
        for item in data.values() if isinstance(data, dict) else data:
            yield from leaves(item, whole)
    else:
        yield data


def _unpack(packed: bytes) -> Any:
    return ormsgpack.unpackb(packed, ext_hook=Instance, option=ormsgpack.OPT_NON_STR_KEYS)


def pack(data: Any) -> bytes:
    """Return decoded data as MessagePack."""
    return ormsgpack.packb(
        data,
        default=lambda instance: ormsgpack.Ext(instance.code, instance.packed),
        option=ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_PASSTHROUGH_DATACLASS,
    )
