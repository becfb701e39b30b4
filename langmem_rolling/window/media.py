"""What providers bill for an image, a recording or a file, on the high side. Nothing is fetched."""

import base64
import math
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

IMAGE = 1_600
"""An image of unknown size. Providers scale large ones down to about this."""
LOW_DETAIL_IMAGE = 85
PAGE = 2_500
"""A PDF's page, which is billed as its text and as a picture."""
UNSEEN = 2_500
"""A recording or a file that is given only by its address or id."""

_BYTES_A_TOKEN = {"wav": 500, "audio": 125, "video": 200, "file": 20}
_HEADER = 1 << 17
_PDF_PAGE = re.compile(rb"/Type\s{0,4}/Page\b")
_DATA_URL = re.compile(r"data:([^;,]{0,200})[^,]{0,200},")
_TEXT_TYPES = ("text/", "json", "xml", "yaml")


def media_tokens(block: Mapping[str, Any], count: Callable[[str], int]) -> int:
    """Price a content block in LangChain's, OpenAI's, Anthropic's or Gemini's form."""
    fields = dict(block)
    for key in ("image_url", "input_audio", "file", "source", "extras"):
        if isinstance(inner := block.get(key), Mapping):
            fields |= inner
    mime, data = _payload(fields)
    kind = f"{block.get('type')} {mime} {fields.get('format', '')}"
    if "text" in (fields.get("type"), fields.get("source_type")):
        return count(str(fields.get("text") or data))
    if "image" in kind:
        if fields.get("detail") == "low":
            return LOW_DETAIL_IMAGE
        return _image_tokens(_decode(data[:_HEADER]))
    if not data:
        return UNSEEN
    if any(text_type in mime for text_type in _TEXT_TYPES) and "officedocument" not in mime:
        return count(_decode(data).decode(errors="replace"))
    medium = next((name for name in _BYTES_A_TOKEN if name in kind), "file")
    if medium == "file" and (pages := len(_PDF_PAGE.findall(_decode(data)))):
        return pages * PAGE
    size = len(data) if isinstance(data, bytes) else len(data) * 3 // 4
    return max(size // _BYTES_A_TOKEN[medium], PAGE if medium == "file" else 100)


def _payload(fields: Mapping[str, Any]) -> tuple[str, str | bytes]:
    """Return a block's MIME type and its inline data, each empty if it has none."""
    mime = str(fields.get("mime_type") or fields.get("media_type") or "")
    for key in ("base64", "data", "file_data", "result", "url", "image_url"):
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


def _image_tokens(header: bytes) -> int:
    try:
        width, height = _dimensions(header)
    except struct.error:
        return IMAGE
    if not width or not height:
        return IMAGE
    by_tile = 85 + 170 * math.ceil(width / 512) * math.ceil(height / 512)  # OpenAI
    by_area = math.ceil(width * height / 600)  # Anthropic, and OpenAI's small models
    return min(max(by_tile, by_area, 258), IMAGE)  # 258 is Gemini's least


def _dimensions(header: bytes) -> tuple[int, ...]:
    if header.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
        return struct.unpack_from(">II", header, 16)
    at = 2
    while header.startswith(b"\xff\xd8") and header[at : at + 1] == b"\xff":
        marker, length = struct.unpack_from(">BH", header, at + 1)
        if marker in (0xC0, 0xC1, 0xC2):  # a JPEG's frame header
            return struct.unpack_from(">HH", header, at + 5)
        at += 2 + length
    return 0, 0
