"""How boxes and arrows look."""

import math

from nbnn.views.graph.diagram import Arrow, Box, Diagram
from nbnn.views.graph.layout import Frame, Point, Size, lay_out
from nbnn.views.graph.marks import Arrowhead, Curve, Group, Mark, Picture, Rectangle, Text, text_width

_NAME_SIZE = 12.5
_SMALL_SIZE = 11
_TAG_SIZE = 9.5
_BOX_HEIGHT = 42
_LEAST_BOX_WIDTH = 168
_PADDING = 11
_SIGN_WIDTH = 28
_LONGEST_TEXT = 48


def picture_of(diagram: Diagram) -> Picture:
    label_sizes = [_label_size(arrow) for arrow in diagram.arrows]
    layout = lay_out([_box_size(box) for box in diagram.boxes], label_sizes, diagram.arrows)
    wires: list[Mark] = [Curve(points) for points in layout.curves]
    wires += [_arrowhead(points) for points in layout.curves]
    groups = [
        Group("wires", wires),
        *map(_label, diagram.arrows, layout.labels),
        *map(_box, diagram.boxes, layout.boxes),
    ]
    return Picture(layout.size, f"{diagram.title}: {diagram.summary}", groups)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _box_size(box: Box) -> Size:
    heading = 1.08 * text_width(_shortened(box.name), _NAME_SIZE) + 16 + text_width(box.params, _SMALL_SIZE)
    footing = text_width(_shortened(box.caption), _SMALL_SIZE) + sum(_tag_width(tag) + 6 for tag in box.tags)
    width = max(heading, footing) + 2 * _PADDING + (_SIGN_WIDTH + _PADDING if box.sign else 0)
    return Size(max(width, _LEAST_BOX_WIDTH), _BOX_HEIGHT)


def _box(box: Box, frame: Frame) -> Group:
    radius = frame.height / 2 if box.sign else 7
    marks: list[Mark] = []
    if box.nested:
        for depth in (6, 3):
            behind = Frame(frame.left + depth, frame.top + depth / 1.5, frame.width, frame.height)
            marks.append(Rectangle(behind, radius, "paper", outline="accent"))
    marks += [
        Rectangle(frame, radius, "paper"),
        Rectangle(frame, radius, "accent", 0.13, "accent", 2.5 if box.focused else 1.2, dashed=not box.connected),
    ]
    left, right = frame.left + _PADDING, frame.right - _PADDING
    if box.sign:
        marks += _sign(box.sign, frame)
        left, right = left + _SIGN_WIDTH + 4, right - 5
    marks += [
        Text(_shortened(box.name), (left, frame.top + 17.5), _NAME_SIZE, "ink", bold=True),
        Text(box.params, (right, frame.top + 17.5), _SMALL_SIZE, "faint", "end"),
        Text(_shortened(box.caption), (left, frame.top + 33), _SMALL_SIZE, "faint"),
    ]
    for tag in box.tags:
        plate = Frame(right - _tag_width(tag) + 3, frame.top + 23, _tag_width(tag), 14)
        marks.append(Rectangle(plate, 7, "paper", outline="accent"))
        marks.append(Text(tag, (plate.centre[0], plate.top + 10.3), _TAG_SIZE, "ink", "middle"))
        right -= plate.width + 4
    return Group("layer", marks, box.colour, f"{box.name}\n{box.caption}")


def _tag_width(tag: str) -> float:
    return text_width(tag, _TAG_SIZE) + 12


def _sign(sign: str, box: Frame) -> list[Mark]:
    inset = (box.height - _SIGN_WIDTH) / 2
    disc = Frame(box.left + inset, box.top + inset, _SIGN_WIDTH, _SIGN_WIDTH)
    size = 20 if len(sign) == 1 else 10.5
    x, y = disc.centre
    return [
        Rectangle(disc, _SIGN_WIDTH / 2, "accent"),
        Text(sign, (x, y + size / 3), size, "on-accent", "middle", True),
    ]


def _label_size(arrow: Arrow) -> Size:
    return Size(text_width(arrow.shape, _SMALL_SIZE) + (16 if arrow.is_loose else 8), 20 if arrow.is_loose else 14)


def _label(arrow: Arrow, frame: Frame) -> Group:
    """Beside its arrow, or on a plate at the arrow's loose end."""
    x, y = frame.centre
    text = Text(arrow.shape, (x, y + 3.6), _SMALL_SIZE, "ink", "middle")
    return Group(
        "shape", [Rectangle(frame, frame.height / 2, "paper", outline="line"), text] if arrow.is_loose else [text]
    )


def _arrowhead(curve: list[Point]) -> Arrowhead:
    (from_x, from_y), (x, y) = curve[-3], curve[-1]
    heading = math.atan2(y - from_y, x - from_x)
    barbs = [(x - 7 * math.cos(heading + turn), y - 7 * math.sin(heading + turn)) for turn in (-0.5, 0.5)]
    return Arrowhead([(x, y), *barbs])
