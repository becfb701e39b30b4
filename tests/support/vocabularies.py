"""tiktoken's two vocabularies, for the tests that need exact counts."""

import pytest

from langmem_rolling.window import vocabulary


def encodings():
    """Return o200k_base and cl100k_base from tiktoken's cache, or skip the test."""
    found = [vocabulary.cached(name) for name in ("o200k_base", "cl100k_base")]
    if not all(found):
        pytest.skip("exact counts need o200k_base and cl100k_base in TIKTOKEN_CACHE_DIR")
    return found


def higher_count(text):
    return max(len(encoding.encode_ordinary(text)) for encoding in encodings())
