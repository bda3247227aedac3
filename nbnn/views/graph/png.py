"""A picture as PNG, which is what Jupyter shows of a notebook that is not trusted.

Graphviz could draw one, but it would read the host's font settings and print its complaints into the cell.
"""

from functools import cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from nbnn.views.graph.layout import Point
from nbnn.views.graph.marks import Arrowhead, Curve, Group, Mark, Picture, Rectangle, Text
from nbnn.views.still import small_png

_SCALE = 2
_MOST_PIXELS = 3_000_000
# DejaVu is wider than the fonts that boxes are measured for.
_FONT_SHRINK = 0.88
_ANCHORS = {"start": "ls", "middle": "ms", "end": "rs"}


def to_png(picture: Picture) -> bytes | None:
    """At twice its size, for sharp text. None for a picture so large that it would weigh the notebook down."""
    width, height = (round(_SCALE * size) for size in picture.size)
    if width * height > _MOST_PIXELS:
        return None
    image = Image.new("RGB", (width, height), "white")
    canvas = ImageDraw.Draw(image, "RGBA")
    for group in picture.groups:
        for mark in group.marks:
            _draw(canvas, mark, group)
    return small_png(image)


def _draw(canvas: ImageDraw.ImageDraw, mark: Mark, group: Group) -> None:
    match mark:
        case Rectangle(frame):
            corners = _scaled([(frame.left, frame.top), (frame.right, frame.top + frame.height)])
            fill = (*ImageColor.getrgb(group.colour(mark.fill)), round(255 * mark.opacity))
            outline = mark.outline and group.colour(mark.outline)
            canvas.rounded_rectangle(corners, _SCALE * mark.radius, fill, outline, round(_SCALE * mark.thickness))
        case Text():
            font = _font(_SCALE * _FONT_SHRINK * mark.size, mark.bold)
            canvas.text(_scaled([mark.at])[0], mark.text, group.colour(mark.role), font, _ANCHORS[mark.anchor])
        case Curve(points):
            canvas.line(_scaled(_flattened(points)), group.colour("line"), _SCALE, joint="curve")
        case Arrowhead(points):
            canvas.polygon(_scaled(points), group.colour("line"))


def _scaled(points: list[Point]) -> list[Point]:
    return [(_SCALE * x, _SCALE * y) for x, y in points]


def _flattened(curve: list[Point]) -> list[Point]:
    t = np.linspace(0, 1, 12)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return [(x, y) for start in range(0, len(curve) - 1, 3) for x, y in weights @ np.array(curve[start : start + 4])]


@cache
def _font(size: float, bold: bool) -> ImageFont.FreeTypeFont:
    """matplotlib ships this font. Importing matplotlib to ask for it would take far longer than the drawing."""
    name = f"matplotlib/mpl-data/fonts/ttf/DejaVuSans{'-Bold' if bold else ''}.ttf"
    try:
        return ImageFont.truetype(str(distribution("matplotlib").locate_file(name)), size)
    except OSError:
        # Some distributions move the fonts out of the package.
        font = ImageFont.load_default(size)
        assert isinstance(font, ImageFont.FreeTypeFont)
        return font
