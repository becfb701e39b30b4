"""The `embeddings` option as one kind of object: named, timed, and checked in what it returns."""

import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings

from langmem_rolling._internal.flow import Call
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.text import encodable
from langmem_rolling.recall.local import MODELS, LocalEmbeddings
from langmem_rolling.storage.vectors import Values

# About what a small model reads, and at three tokens a character far below OpenAI's 8,191.
_PASSAGE = 1_000
_MOST_PASSAGES = 8
_DIMENSION_BITS = 20
# The attributes in which LangChain's integrations keep what decides their vectors.
_NAMING = ("model", "model_name", "model_id", "model_path", "deployment", "name", "dimensions")
_LATIN = re.compile("[a-zA-Z]")
_BEYOND_LATIN = re.compile(r"[^\W\0-\u024f]")


class Embedder:
    """An `Embeddings`, with the name under which its vectors are kept."""

    def __init__(self, option: object, timeout: float) -> None:
        self._embeddings = embeddings = _resolve(option)
        self._timeout = timeout
        values = [getattr(embeddings, attribute, None) for attribute in _NAMING]
        named = [str(value) for value in values if isinstance(value, str | int)]
        self._name = ascii(":".join([type(embeddings).__name__, *named]))[1:-1]
        self._dimensions = 0

    @property
    def name(self) -> str:
        """It is whole once a call has shown the dimensions."""
        return f"{self._name}:{self._dimensions}"

    @property
    def marks(self) -> range:
        """The numbers that mark an entry as embedded by it: one, if the dimensions are known."""
        first = (zlib.crc32(self._name.encode()) + 1 << _DIMENSION_BITS) + self._dimensions
        return range(first, first + (1 if self._dimensions else 1 << _DIMENSION_BITS))

    @property
    def is_multilingual(self) -> bool:
        """Whether it is known to read other languages as well as English."""
        return isinstance(self._embeddings, LocalEmbeddings) and self._embeddings.is_multilingual

    def reads(self, text: str) -> bool:
        """Tell whether its vector for a text would mean anything."""
        is_english = isinstance(self._embeddings, LocalEmbeddings) and not self.is_multilingual
        if is_english and not text.isascii():
            # A Chinese character says about as much as three letters.
            return len(_LATIN.findall(text)) > 3 * len(_BEYOND_LATIN.findall(text))
        return bool(text.strip())

    def passages(self, text: str) -> list[str]:
        """Return the parts of a message to embed. Keywords alone cover the rest of a long one."""
        stop = min(len(text), _PASSAGE * _MOST_PASSAGES)
        size = -(-stop // -(-stop // _PASSAGE)) if stop else 1
        parts = [encodable(text[at : at + size]) for at in range(0, stop, size)]
        if isinstance(local := self._embeddings, LocalEmbeddings):
            parts = [piece for part in filter(self.reads, parts) for piece in local.split(part)]
        return list(filter(self.reads, parts))

    @property
    def needs_loading(self) -> bool:
        """Whether a call must load it, and may fail to, before it can cut `passages`."""
        return isinstance(self._embeddings, LocalEmbeddings) and not self._embeddings.is_loaded

    def query(self, text: str) -> Call[Any]:
        embeddings, text = self._embeddings, encodable(text)

        async def awaitable() -> list[list[float]]:
            return [await embeddings.aembed_query(text)]

        return self._call(lambda: [embeddings.embed_query(text)], awaitable, "aembed_query")

    def documents(self, texts: list[str]) -> Call[Any]:
        return self._call(
            lambda: self._embeddings.embed_documents(texts),
            lambda: self._embeddings.aembed_documents(texts),
            "aembed_documents",
        )

    def _call(
        self, blocking: Callable[[], Any], awaitable: Callable[[], Any], async_form: str
    ) -> Call[Any]:
        # The inherited form takes one of asyncio's few threads, and keeps it past any time-out.
        inherited = getattr(type(self._embeddings), async_form) is getattr(Embeddings, async_form)
        return Call(blocking, None if inherited else awaitable, self._timeout)

    def vectors(self, outcome: Sequence[Sequence[float]] | Exception, count: int) -> Values:
        """Return a call's vectors at length 1. Raise its error, or one for a wrong answer."""
        if isinstance(outcome, Exception):
            raise outcome
        values = np.array(outcome, np.float32)
        if values.ndim != 2 or len(values) != count or not values.size:
            raise ValueError(f"asked for {count} vectors, and got the shape {values.shape}")
        if not np.isfinite(values).all():
            raise ValueError("got a vector that isn't finite")
        self._dimensions = values.shape[1]
        return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1), 1e-30)[:, None])


def _resolve(option: object) -> Embeddings:
    if isinstance(option, Embeddings):
        return option
    if isinstance(option, str) and option in MODELS:
        return LocalEmbeddings(option)
    if not isinstance(option, str) or ":" not in option:
        raise InvalidInputError(
            'embeddings must be None, "local", "local-multilingual", a "provider:name" such as '
            f'"openai:text-embedding-3-small", or a LangChain Embeddings, not {option!r}.'
        )
    from langchain.embeddings import init_embeddings

    # The check would fetch tiktoken's vocabulary, and send tokens that other servers refuse.
    openai = option.partition(":")[0].strip().lower() in ("openai", "azure_openai")
    options: dict[str, Any] = {"check_embedding_ctx_length": False} if openai else {}
    try:
        return init_embeddings(option, **options)
    except Exception as error:
        raise InvalidInputError(f"Can't make the embeddings {option!r}: {error}") from error
