"""A file's fields, however they are spelled."""

import math
import unicodedata
from typing import Any


def folded(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields under lower-case names. pandas writes a missing value as NaN."""
    return {
        name.strip().lower(): None if isinstance(item, float) and math.isnan(item) else item
        for name, item in fields.items()
    }


def first_of(fields: dict[str, Any], *keys: str) -> Any:
    """Return the first of these fields that isn't missing, null or empty."""
    for key in keys:
        if key in fields and fields[key] not in (None, ""):
            return fields[key]
    return None


def id_of(fields: dict[str, Any], *keys: str) -> str | None:
    """Return the first of these fields as an id, which files also write as a number."""
    found = first_of(fields, *keys)
    if isinstance(found, float) and found.is_integer():
        found = int(found)
    return str(found).strip() or None if isinstance(found, str | int) else None


def keyword(value: object) -> str:
    """Return a role or a type in its usual spelling, whatever its case, width or padding."""
    return unicodedata.normalize("NFKC", str(value or "")[:80]).strip().rstrip(".:").lower()
