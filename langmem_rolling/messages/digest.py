"""The hash of what a message says. Databases hold these, so none of it can ever change."""

from hashlib import blake2b

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.cache import Cache
from langmem_rolling.messages.codec import refusing_deep_data
from langmem_rolling.messages.text import declared_role, listed_calls, to_json

_LONG = 4_000
# It holds no text, so an erasure leaves nothing in it.
_of_long_texts: Cache[tuple[str, int, int, int], int] = Cache(10_000)
_RESPELT = "langmem_rolling_respelt"
_UNHASHED = {
    *("thinking", "redacted_thinking", "reasoning", "reasoning_content"),
    *("tool_use", "tool_call", "function_call", "invalid_tool_call"),
}


def hash_text(text: str) -> int:
    """Return a signed 64-bit hash."""
    digest = blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def hash_message(message: BaseMessage) -> int:
    """Hash what a message says, but not what clients drop or respell when they resend it."""
    content, role = message.content, declared_role(message)
    said = content if isinstance(content, str) else "".join(map(_block, content))
    ending = ""
    if role == "assistant":
        for call in listed_calls(message):
            ending += "\0" + _sorted_json([call["id"], call["name"], call["args"]])
    elif role == "tool":
        ending = f"\0{getattr(message, 'tool_call_id', '')}"
    digest = _hash_parts(f"{role}\0", said, ending)
    if respelling := message.additional_kwargs.get(_RESPELT):
        now, _, given = respelling.partition(" for ")
        return int(given) if int(now) == digest else digest
    return digest


def _hash_parts(opening: str, said: str, ending: str) -> int:
    """A long turn hands in all of its results at every call. Python hashes a string only once."""
    if len(said) < _LONG:
        return hash_text(f"{opening}{said}{ending}")
    key = opening, len(said), hash(said), hash(ending)
    if (digest := _of_long_texts.get(key)) is None:
        _of_long_texts.put(key, digest := hash_text(f"{opening}{said}{ending}"))
    return digest


def respelt(message: BaseMessage, content: str | list[object]) -> BaseMessage:
    """Return a message with the same words in other blocks. Until edited, it keeps its hash."""
    copy = message.model_copy(update={"content": content})
    mark = {_RESPELT: f"{hash_message(copy)} for {hash_message(message)}"}
    return copy.model_copy(update={"additional_kwargs": message.additional_kwargs | mark})


def _block(block: str | dict[str, object]) -> str:
    if isinstance(block, str):
        return block
    kind = str(block.get("type"))
    if kind in _UNHASHED:
        return ""
    return str(block.get("text")) if kind == "text" else _sorted_json(block)


def _sorted_json(value: object) -> str:
    with refusing_deep_data():
        return to_json(_sorted(value))


def _sorted(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _sorted(value[key]) for key in sorted(value, key=str)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
