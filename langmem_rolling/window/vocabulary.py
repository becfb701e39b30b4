"""Loads tiktoken's vocabularies by their cache's path, since it has no offline mode or time-out."""

import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from langmem_rolling._internal.flow import on_daemon_thread
from langmem_rolling._internal.forks import new_lock

if TYPE_CHECKING:
    from tiktoken import Encoding

logger = logging.getLogger(__name__)

FETCH_SECONDS = 10.0
SHA256 = {
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
}
"""The vocabularies of OpenAI's chat models."""

_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_OLDER_MODEL = re.compile(r"(ft:)?gpt-(3\.?5|4)($|[-:])")
_NEWER_MODEL = re.compile(r"(ft:)?((chat)?gpt-(4[o.]|[5-9])|o[1-9]($|[-:])|codex-)")
_PIECE = 4_096
# A word with the spaces before it. No token reaches from a visible character into the next space.
_WORD = re.compile(r".[^ ]*+(?:(?<=\s) [^ ]*+)*+", re.DOTALL)
_LONGEST_WORD = 64

_fetched: "dict[str, Encoding | None]" = {}
_fetching = new_lock()


def names() -> list[str]:
    """Return the names of the encodings that tiktoken knows."""
    import tiktoken

    return tiktoken.list_encoding_names()


def name_for(model: object) -> str | None:
    """Return the encoding of an OpenAI chat model, given as an object or a name, else None."""
    if isinstance(model, str):
        name = model.removeprefix("azure_").removeprefix("openai:")
        if _OLDER_MODEL.match(name):
            return "cl100k_base"
        return "o200k_base" if _NEWER_MODEL.match(name) else None
    # `bound` and `runnable` hold the model inside `bind_tools` and `with_fallbacks`.
    for field in ("tiktoken_model_name", "model_name", "deployment_name", "bound", "runnable"):
        if (value := getattr(model, field, None)) and value is not model:
            return name_for(value)
    return None


def cached(name: str) -> "Encoding | None":
    """Return one of `SHA256`'s encodings if tiktoken has it on disk. Never connect."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", Path(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    key = hashlib.sha1(_URL.format(name).encode(), usedforsecurity=False).hexdigest()
    try:
        # tiktoken would download a damaged file again.
        if not folder or hashlib.sha256(Path(folder, key).read_bytes()).hexdigest() != SHA256[name]:
            return None
    except OSError:
        return None
    import tiktoken

    return tiktoken.get_encoding(name)


def fetched(name: str) -> "Encoding | None":
    """Return an encoding, downloading it if need be: once a process, within a time limit."""
    if name in SHA256 and (encoding := cached(name)):
        return encoding
    with _fetching:
        if name not in _fetched:
            try:
                _fetched[name] = on_daemon_thread(partial(_download, name)).result(FETCH_SECONDS)
            except Exception as error:
                _fetched[name] = None
                logger.warning(
                    "tiktoken's vocabulary %s could not be fetched (%s), so tokens are estimated, "
                    "on the high side. For exact counts, point TIKTOKEN_CACHE_DIR at a copy.",
                    name,
                    type(error).__name__,
                )
        return _fetched[name]


def largest_count(encodings: "tuple[Encoding, ...]", text: str) -> int:
    """Return the most tokens that a text takes in any of the encodings."""
    words = _WORD.findall(text) if len(text) <= _PIECE else [text]
    if max(map(len, words), default=0) > _LONGEST_WORD:
        return max(exact(encoding, text) for encoding in encodings)
    # Summaries and excerpts are new texts of old words, which are quicker to look up.
    return max(sum(map(_word_counter(encoding), words)) for encoding in encodings)


def drop_cache() -> None:
    """Forget the words counted so far, since they are users' text."""
    _word_counter.cache_clear()


@cache
def _word_counter(encoding: "Encoding") -> Callable[[str], int]:
    return lru_cache(maxsize=2**14)(partial(exact, encoding))


def exact(encoding: "Encoding", text: str) -> int:
    """Count in pieces, since tiktoken panics on a very long run of one kind of character."""
    total = start = 0
    while len(text) - start > _PIECE:
        end = start + _PIECE
        cut = text.rfind(" ", start + _PIECE // 2, end)
        # No token spans the point between a word and its following space. Any other cut might
        # save a token.
        clean = cut > 0 and text[cut - 1].isalnum()
        end = cut if cut > 0 else end
        total += len(encoding.encode_ordinary(text[start:end])) + (not clean)
        start = end
    return total + len(encoding.encode_ordinary(text[start:]))


def _download(name: str) -> "Encoding":
    import tiktoken.load

    if name in SHA256:
        # A download that hung inside `get_encoding` would hold tiktoken's lock for ever.
        tiktoken.load.read_file_cached(_URL.format(name), SHA256[name])
    return tiktoken.get_encoding(name)
