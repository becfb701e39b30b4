"""The mark by which a result of our tools says what it quotes, wherever it is copied to."""

from collections.abc import Mapping

from langchain_core.messages import BaseMessage

QUOTES = "langmem_rolling_quotes"
"""In a result's artifact, which no model is sent: the addresses of messages and facts."""
CHECKSUM = "langmem_rolling_checksum"
"""Beside them: that of the quoted messages, which an edit changes."""
CALL = "call"
"""Among them, if the call's arguments hold the text as well."""


def quoted_by(message: BaseMessage | Mapping[str, object]) -> set[str]:
    refs = mark_of(message).get(QUOTES)
    return {ref for ref in refs if isinstance(ref, str)} if isinstance(refs, list) else set()


def mark_of(message: BaseMessage | Mapping[str, object]) -> Mapping[str, object]:
    artifact = (message if isinstance(message, Mapping) else vars(message)).get("artifact")
    return artifact if isinstance(artifact, dict) else {}
