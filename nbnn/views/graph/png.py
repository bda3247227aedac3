"""A picture as PNG, which is what Jupyter shows of a notebook that is not trusted.

Graphviz could draw one, but it would read the host's font settings and print its complaints into the cell.
"""

import math

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from nbnn.views.graph.fonts import runs_of
from nbnn.views.graph.layout import Point
from nbnn.views.graph.marks import Arrowhead, Curve, Group, Mark, Picture, Rectangle, Text
from nbnn.views.still import as_png, small_png

_SCALE = 2
_MOST_PIXELS_IN_STILL = 3_000_000
_MOST_PIXELS_IN_FILE = 80_000_000
# DejaVu is wider than the fonts that boxes are measured for.
_FONT_SHRINK = 0.88
_ANCHORS = {"start": 0, "middle": 0.5, "end": 1}


def to_png(picture: Picture) -> bytes | None:
    """At twice its size, for sharp text. None for a picture so large that it would weigh the notebook down."""
    fits = _SCALE**2 * math.prod(picture.size) <= _MOST_PIXELS_IN_STILL
    return small_png(_image(picture)) if fits else None


def to_png_file(picture: Picture) -> bytes:
    if _SCALE**2 * math.prod(picture.size) > _MOST_PIXELS_IN_FILE:
        raise ValueError("This graph is too large for a PNG. Fold more of it, or export it as SVG.")
    return as_png(_image(picture))


def _image(picture: Picture) -> Image.Image:
    width, height = (round(_SCALE * size) for size in picture.size)
    image = Image.new("RGB", (width, height), "white")
    canvas = ImageDraw.Draw(image, "RGBA")
    for group in picture.groups:
        for mark in group.marks:
            _draw(canvas, mark, group)
    return image


def _draw(canvas: ImageDraw.ImageDraw, mark: Mark, group: Group) -> None:
    match mark:
        case Rectangle(frame):
            corners = _scaled([(frame.left, frame.top), (frame.right, frame.top + frame.height)])
            fill = (*ImageColor.getrgb(group.colour(mark.fill)), round(255 * mark.opacity))
            outline = mark.outline and group.colour(mark.outline)
            canvas.rounded_rectangle(corners, _SCALE * mark.radius, fill, outline, round(_SCALE * mark.thickness))
        case Text():
            _write(canvas, mark, group)
        case Curve(points):
            canvas.line(_scaled(_flattened(points)), group.colour(mark.role), _SCALE, joint="curve")
        case Arrowhead(points):
            canvas.polygon(_scaled(points), group.colour(mark.role))


def _write(canvas: ImageDraw.ImageDraw, mark: Text, group: Group) -> None:
    runs = [
        (text, font, group.colour("alarm" if stressed else mark.role))
        for piece, stressed in mark.pieces()
        for text, font in runs_of(piece, _SCALE * _FONT_SHRINK * mark.size, stressed or mark.bold)
    ]
    widths = [font.getlength(text) for text, font, _ in runs]
    ((x, y),) = _scaled([mark.at])
    x -= _ANCHORS[mark.anchor] * sum(widths)
    for (text, font, colour), width in zip(runs, widths, strict=True):
        canvas.text((x, y), text, colour, font, "ls")
        x += width


def _scaled(points: list[Point]) -> list[Point]:
    return [(_SCALE * x, _SCALE * y) for x, y in points]


def _flattened(curve: list[Point]) -> list[Point]:
    t = np.linspace(0, 1, 12)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return [(x, y) for start in range(0, len(curve) - 1, 3) for x, y in weights @ np.array(curve[start : start + 4])]
