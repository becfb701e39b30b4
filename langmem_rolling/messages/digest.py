"""Short hashes by which a message is recognised when it is handed in again."""

from hashlib import blake2b

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.marks import original_digest
from langmem_rolling.messages.text import (
    CALL_BLOCKS,
    REASONING_BLOCKS,
    role_of,
    to_json,
    tool_calls_of,
)


def hash_text(text: str) -> int:
    """Return a signed 64-bit hash. Databases hold these, so the function can never change."""
    digest = blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def id_hash(message: BaseMessage) -> int | None:
    return hash_text(message.id) if message.id else None


def digest_of(message: BaseMessage) -> int:
    """Hash what a message says, but not what clients drop or respell when they resend it."""
    if message.additional_kwargs and (digest := original_digest(message)) is not None:
        return digest
    role, content = role_of(message), message.content
    said = content if isinstance(content, str) else "".join(map(_block, content))
    if role == "assistant":
        for call in tool_calls_of(message):
            said += "\0" + to_json([call["id"], call["name"], _sorted(call["args"])])
    elif role == "tool":
        said += f"\0{getattr(message, 'tool_call_id', '')}"
    return hash_text(f"{role}\0{said}")


def _block(block: str | dict[str, object]) -> str:
    if isinstance(block, str):
        return block
    kind = str(block.get("type"))
    if kind in REASONING_BLOCKS or kind in CALL_BLOCKS:
        return ""
    return str(block.get("text")) if kind == "text" else to_json(_sorted(block))


def _sorted(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _sorted(value[key]) for key in sorted(value, key=str)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
