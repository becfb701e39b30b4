"""The option that names an OpenAI vector store."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from langmem_rolling.errors import InvalidInputError

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

_MAX_NAME = 256


@dataclass(frozen=True)
class OpenAIVectorStore:
    """An OpenAI vector store that keeps a searchable copy of the archive.

    Args:
        id_or_name: A store's id (`vs_…`), or its name. A named store is created if need be.
        client: An `OpenAI` or `AsyncOpenAI`. By default one is made, on first use, from the
            environment.
        format: The kind of file to upload.
    """

    id_or_name: str
    client: "OpenAI | AsyncOpenAI | None" = field(default=None, repr=False)
    format: Literal["txt", "pdf"] = "txt"

    def __post_init__(self) -> None:
        name = self.id_or_name
        if not (
            isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _MAX_NAME
        ):
            raise InvalidInputError(
                f"A vector store needs its id, or a name of up to {_MAX_NAME} printable "
                f"characters, not {name!r:.80}."
            )
        if self.format not in ("txt", "pdf"):
            raise InvalidInputError(f'format must be "txt" or "pdf", not {self.format!r}.')
        if self.client is not None and not hasattr(self.client, "vector_stores"):
            raise InvalidInputError(
                "client must be an openai.OpenAI or openai.AsyncOpenAI, "
                f"not {type(self.client).__name__}."
            )
