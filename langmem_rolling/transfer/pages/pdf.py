"""A document as a PDF with embedded fonts, bookmarks and page numbers."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib.resources import as_file, files
from itertools import groupby
from typing import IO, Any, NamedTuple

from reportlab.lib.pagesizes import A4  # type: ignore[import-untyped]
from reportlab.pdfbase import pdfmetrics  # type: ignore[import-untyped]
from reportlab.pdfbase.ttfonts import TTFont  # type: ignore[import-untyped]
from reportlab.pdfgen.canvas import Canvas  # type: ignore[import-untyped]

from langmem_rolling._internal.forks import new_lock
from langmem_rolling.transfer.pages.model import Document, Heading, LabelledText, lines_of, one_line

_WIDTH, _HEIGHT = A4
_MARGIN = 56
_LEADING = 1.45
_LONGEST_BOOKMARK = 120
_FIRST_IDEOGRAPH = "\u2e80"
_NEVER_OPENS = frozenset(" ，。、；：？！）」』》〉】’”…,.;:?!)]}")
_NEVER_ENDS = frozenset("（「『《〈【‘“([{")

# All documents share the fonts, and a font reads its file through one cursor.
_embedding = new_lock()

_LATIN = "NotoSans-Regular"
_CHINESE = "NotoSansSC-Regular"
"""It has the Traditional characters as well as the Simplified."""
_IN_ORDER = (_LATIN, _CHINESE, "NotoSansKR-Regular", "NotoSansJP-Regular")
_BOX = ord("□")
# ReportLab writes a wrong text mapping for characters above this.
_LAST_EXTRACTABLE = 0xFFFF
# Normalising is quadratic in a run of combining marks.
_PIECE = re.compile(".{1,500}")


class _Style(NamedTuple):
    size: float
    colour: tuple[float, float, float]
    above: float = 0
    indent: float = 0


_NAVY, _GREY = (0.10, 0.22, 0.42), (0.40, 0.40, 0.40)
_HEADINGS = (_Style(20, _NAVY), _Style(15, _NAVY, above=18), _Style(12, _NAVY, above=12))
_LABEL = _Style(8.5, _GREY, above=7)
_BODY = _Style(10, (0, 0, 0), indent=12)


def write(document: Document, out: IO[bytes]) -> None:
    """Write the PDF. The same document always gives the same bytes."""
    pages = _Pages(out, one_line(document.title))
    for block in document.blocks:
        if isinstance(block, Heading):
            pages.heading(block)
        else:
            pages.entry(block)
    pages.finish()


class _Pages:
    """Sets lines one below another. ReportLab's paragraphs are quadratic in a long text."""

    def __init__(self, out: IO[bytes], title: str) -> None:
        self._canvas = Canvas(out, A4, invariant=True, initialFontName=_font(_LATIN).fontName)
        self._canvas.setTitle(title)
        self._canvas.setAuthor("")
        self._canvas.setSubject("")
        self._canvas.setCreator("langmem-rolling")
        self._y = _HEIGHT - _MARGIN
        self._bookmarks = 0
        self._depth = -1
        self._set(title, _HEADINGS[0])

    def heading(self, heading: Heading) -> None:
        text, style = one_line(heading.text), _HEADINGS[min(heading.level, len(_HEADINGS) - 1)]
        self._start(style, lines=5)
        self._bookmarks += 1
        self._depth = min(heading.level - 1, self._depth + 1)
        key = f"section-{self._bookmarks}"
        self._canvas.bookmarkPage(key, fit="XYZ", top=self._y)
        self._canvas.addOutlineEntry(text[:_LONGEST_BOOKMARK] or "…", key, self._depth)
        self._set(text, style)

    def entry(self, entry: LabelledText) -> None:
        self._start(_LABEL, lines=3)
        self._set(one_line(entry.label), _LABEL)
        for line in lines_of(entry.text):
            self._set(line.expandtabs(4), _BODY)

    def finish(self) -> None:
        self._turn()
        with _embedding:
            self._canvas.save()

    def _start(self, style: _Style, lines: int) -> None:
        """Leave the space above a block, and keep its first lines on one page."""
        self._y -= style.above
        if self._y - lines * style.size * _LEADING < _MARGIN:
            self._turn()

    def _set(self, text: str, style: _Style) -> None:
        ems = (_WIDTH - 2 * _MARGIN - style.indent) / style.size
        for line in _wrapped(_drawable(text), ems):
            if self._y - style.size * _LEADING < _MARGIN:
                self._turn()
            self._y -= style.size * _LEADING
            if line:
                self._draw(line, _MARGIN + style.indent, self._y, style)

    def _draw(self, line: str, x: float, y: float, style: _Style) -> None:
        text = self._canvas.beginText(x, y)
        text.setFillColorRGB(*style.colour)
        for font, run in groupby(line, key=lambda character: _glyph(character)[0]):
            text.setFont(font, style.size)
            text.textOut("".join(run))
        self._canvas.drawText(text)

    def _turn(self) -> None:
        self._draw(str(self._canvas.getPageNumber()), _WIDTH / 2, _MARGIN / 2, _LABEL)
        self._canvas.showPage()
        self._y = _HEIGHT - _MARGIN


def _wrapped(text: str, ems: float) -> Iterator[str]:
    """Break a line after a space or beside an ideograph, or else wherever it is full."""
    start = cut = 0
    used = used_at_cut = 0.0
    previous = ""
    for index, character in enumerate(text):
        may_break = previous == " " or max(previous, character) >= _FIRST_IDEOGRAPH
        if may_break and character not in _NEVER_OPENS and previous not in _NEVER_ENDS:
            cut, used_at_cut = index, used
        width = _glyph(character)[1]
        if used + width > ems:
            if cut <= start:
                cut, used_at_cut = index, used
            yield text[start:cut]
            start, used = cut, used - used_at_cut
        used += width
        previous = character
    yield text[start:]


@cache
def _font(name: str) -> Any:
    """Load a font on first use."""
    with as_file(files("rendercv_fonts") / "Noto Sans" / f"{name}.ttf") as path:
        pdfmetrics.registerFont(TTFont(f"langmem-rolling-{name}", str(path)))
    return pdfmetrics.getFont(f"langmem-rolling-{name}")


def _drawable(text: str) -> str:
    """Put a name such as `[rocket]` in place of each symbol that no font has."""
    if text.isascii():
        return text
    text = _PIECE.sub(lambda piece: unicodedata.normalize("NFC", piece[0]), text)
    return text.translate({ord(character): _stand_in(character) for character in set(text)})


@cache
def _glyph(character: str) -> tuple[str, float]:
    """Return the font that draws a character of a `_drawable` text, and its width in ems."""
    code = ord(character)
    font = _font_with(code) or _font(_CHINESE)
    face = font.face
    if code not in face.charToGlyph:
        # A box is drawn, but searching and copying still give the letter.
        face.charWidths[code] = face.charWidths[_BOX]
        face.charToGlyph[code] = face.charToGlyph[_BOX]
    return font.fontName, face.getCharWidth(code) / 1000


def _stand_in(character: str) -> str:
    code, category = ord(character), unicodedata.category(character)
    name = unicodedata.name(character, "")
    if category == "Cf" or name.startswith(("VARIATION SELECTOR", "EMOJI MODIFIER")):
        return ""
    if code <= _LAST_EXTRACTABLE and (_font_with(code) or category[0] in "LMNPZ"):
        return character
    if (plain := unicodedata.normalize("NFKC", character)) != character:
        return _drawable(plain)
    return f"[{name.lower()}]" if name and category[0] == "S" else f"[U+{code:04X}]"


def _font_with(code: int) -> Any:
    return next((font for font in map(_font, _IN_ORDER) if code in font.face.charToGlyph), None)
