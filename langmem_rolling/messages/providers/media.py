"""Images, recordings and files: their data, and what providers bill, on the high side.

Nothing is fetched.
"""

import base64
import json
import math
import re
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any, NamedTuple

import imagesize  # type: ignore[import-untyped]

from langmem_rolling.messages.providers import blocks
from langmem_rolling.messages.providers.limits import name_of


class ImagePrices(NamedTuple):
    """The bounds of what one family of models bills for an image."""

    most: int = 4_784
    unseen: int = 1_600
    """An image whose size we can't read, such as one given by its address."""
    least: int = 258


_IMAGE_PRICES = {
    "claude|anthropic": ImagePrices(unseen=4_784),
    "gemini": ImagePrices(most=1_600, least=1_120),
}
LOW_DETAIL_IMAGE = 85
PAGE = 2_500
"""A PDF's page, which is billed as its text and as a picture."""
UNSEEN = 2_500
"""A recording or a file that is given only by its address or id."""

_MOST_BY_TILE = 1_600
_PATCH = 28
_IMAGE_TYPES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}
_BYTES_A_TOKEN = {"wav": 500, "audio": 125, "video": 200, "file": 20}
_HEADER = 1 << 17
_PDF_PAGE = re.compile(rb"/Type\s{0,4}/Page\b")
_DATA_URL = re.compile(r"data:([^;,]{0,200})[^,]{0,200},")
_TEXT_TYPE = re.compile(r"^text/|^application/.*\b(?:json|xml|yaml)\b")
_TEXT_FORMATS = ("txt", "md", "csv", "html")


def image_prices(model: object) -> ImagePrices:
    """Return the prices for a chat model, by its class and its name."""
    name = f"{type(model).__name__} {name_of(model)}".lower()
    known = (prices for family, prices in _IMAGE_PRICES.items() if re.search(family, name))
    return next(known, ImagePrices())


def media_tokens(block: Mapping[str, Any], count: Callable[[str], int], prices: ImagePrices) -> int:
    """Price a content block in LangChain's, OpenAI's, Anthropic's, Bedrock's or Gemini's form."""
    fields = _flattened(block)
    mime, data = _payload(fields)
    kind = f"{blocks.MEDIA.get(blocks.kind_of(block))} {mime} {fields.get('format', '')}"
    if "text" in (fields.get("type"), fields.get("source_type")):
        return count(str(fields.get("text") or data))
    if "image" in kind:
        if fields.get("detail") == "low":
            return LOW_DETAIL_IMAGE
        return _image_tokens(_decode(data[:_HEADER]), prices)
    if not data:
        return UNSEEN
    if (text := file_text(block)) is not None:
        return count(text)
    medium = next((name for name in _BYTES_A_TOKEN if name in kind), "file")
    if medium == "file" and (pages := len(_PDF_PAGE.findall(_decode(data)))):
        return pages * PAGE
    size = len(data) if isinstance(data, bytes) else len(data) * 3 // 4
    return max(size // _BYTES_A_TOKEN[medium], PAGE if medium == "file" else 100)


def file_text(block: Mapping[str, Any]) -> str | None:
    """Return what an inline file says, if its type is a kind of text."""
    fields = _flattened(block)
    mime, data = _payload(fields)
    is_text = _TEXT_TYPE.search(mime) or fields.get("format") in _TEXT_FORMATS
    raw = _decode(data) if is_text else b""
    return raw.decode(json.detect_encoding(raw), errors="replace") if raw else None


def inline_bytes(block: Mapping[str, Any]) -> int:
    """Return how many bytes an attachment adds to a request."""
    _, data = _payload(_flattened(block))
    return len(data) * 4 // 3 if isinstance(data, bytes) else len(data)


def is_encoded_image(data: str | bytes) -> bool:
    _, inline = _payload({"data": data[:400]})
    return _decode(inline[:16]).startswith(tuple(_IMAGE_TYPES))


def standard_image(block: Mapping[str, Any]) -> blocks.Block | None:
    """Return an image of any form as the block that every client takes. Other media give None."""
    fields = _flattened(block)
    mime, data = _payload(fields)
    if "image" not in f"{blocks.MEDIA.get(blocks.kind_of(block))} {mime}":
        return None
    if not data:
        url = fields.get("url") or fields.get("image_url")
        return {"type": "image", "url": url} if isinstance(url, str) else None
    header = _decode(data[:16])
    found = (name for start, name in _IMAGE_TYPES.items() if header.startswith(start))
    encoded = base64.b64encode(data).decode() if isinstance(data, bytes) else data
    return {"type": "image", "base64": encoded, "mime_type": mime or next(found, "image/png")}


def _flattened(block: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(block)
    for key in (*blocks.MEDIA, "source", "extras"):
        if isinstance(inner := fields.get(key), Mapping):
            fields |= inner
    return fields


def _payload(fields: Mapping[str, Any]) -> tuple[str, str | bytes]:
    """Return a block's MIME type and its inline data, each empty if it has none."""
    mime = str(fields.get("mime_type") or fields.get("media_type") or "")
    for key in ("base64", "data", "bytes", "file_data", "result", "url", "image_url"):
        value = fields.get(key)
        if isinstance(value, str) and (url := _DATA_URL.match(value)):
            return url[1] or mime, value[url.end() :]
        if isinstance(value, str | bytes) and not key.endswith("url"):
            return mime, value
    return mime, ""


def _decode(data: str | bytes) -> bytes:
    try:
        return data if isinstance(data, bytes) else base64.b64decode(data + "==")
    except ValueError:
        return str(data).encode(errors="replace")


def _image_tokens(header: bytes, prices: ImagePrices) -> int:
    # The size comes first, but imagesize wants the rest of its segment too.
    width, height = imagesize.get(BytesIO(header + bytes(64)), exif_rotation=False)
    if width <= 0 or height <= 0:
        return prices.unseen
    by_tile = 85 + 170 * math.ceil(width / 512) * math.ceil(height / 512)  # OpenAI
    by_area = math.ceil(width * height / 600)  # OpenAI's small models
    by_patch = math.ceil(width / _PATCH) * math.ceil(height / _PATCH)  # Anthropic
    return min(max(min(max(by_tile, by_area), _MOST_BY_TILE), by_patch, prices.least), prices.most)
