"""Chooses fonts for a PNG. Unlike a browser, Pillow does not look further when a font lacks a character."""

from contextlib import suppress
from functools import cache
from importlib.metadata import distribution
from itertools import groupby

from PIL import ImageFont

_PROBE_SIZE = 16
# Unicode will never assign it, so every font draws its sign for a missing character.
_NO_CHARACTER = "\U0010ffff"


def runs_of(text: str, size: float, bold: bool) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """Pieces of the text, each with a font that has it. A character that no font has is spelt as Python escapes it."""
    usual = _usual_file(bold)
    runs = []
    for file, characters in groupby(text, lambda each: usual if each.isascii() else _file_with(each, usual)):
        piece = "".join(characters)
        runs.append((piece if file else piece.encode("unicode_escape").decode(), _font(file or usual, size)))
    return runs


@cache
def _usual_file(bold: bool) -> str:
    """matplotlib ships this font. Importing matplotlib to ask for it would take far longer than the drawing."""
    name = f"matplotlib/mpl-data/fonts/ttf/DejaVuSans{'-Bold' if bold else ''}.ttf"
    return str(distribution("matplotlib").locate_file(name))


@cache
def _file_with(character: str, usual: str) -> str | None:
    if _has(_font(usual, _PROBE_SIZE), character):
        return usual
    for file in _host_files():
        # Fonts of coloured bitmaps refuse most sizes.
        with suppress(OSError):
            if _has(ImageFont.truetype(file, _PROBE_SIZE), character):
                return file
    return None


@cache
def _host_files() -> list[str]:
    from matplotlib import font_manager

    files = (file for file in font_manager.findSystemFonts() if "lastresort" not in file.lower())
    return sorted(files, key=lambda file: ("sans" not in file.lower(), file))


def _has(font: ImageFont.FreeTypeFont, character: str) -> bool:
    return bytes(font.getmask(character)) != bytes(font.getmask(_NO_CHARACTER))


@cache
def _font(file: str, size: float) -> ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype(file, size)
    except OSError:
        # Some distributions move the fonts out of matplotlib's package.
        font = ImageFont.load_default(size)
        assert isinstance(font, ImageFont.FreeTypeFont)
        return font
