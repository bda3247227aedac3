"""How boxes and arrows look."""

import math

from nbnn.api.text_tables import cut_to
from nbnn.views.graph.diagram import Arrow, Box, Diagram, Region
from nbnn.views.graph.layout import Frame, Point, Size, lay_out
from nbnn.views.graph.marks import Arrowhead, Curve, Group, Mark, Picture, Rectangle, Role, Text, text_width

_NAME_SIZE = 12.5
_SMALL_SIZE = 11
_TAG_SIZE = 9.5
_BOX_HEIGHT = 42
# Wide enough for the figures that the widget writes into a box during a run.
_LEAST_BOX_WIDTH = 184
_PADDING = 11
_SIGN_WIDTH = 28
_TOGGLE_WIDTH = 16
_HEADING_HEIGHT = 18
_LONGEST_TEXT = 48


def picture_of(diagram: Diagram) -> Picture:
    boxes, labels = list(map(_box_size, diagram.boxes)), list(map(_label_size, diagram.arrows))
    layout = lay_out(diagram, boxes, labels, list(map(_heading_size, diagram.regions)))
    wires: list[Mark] = []
    for arrow, points in zip(diagram.arrows, layout.curves, strict=True):
        role: Role = "alarm" if arrow.faulty else "line"
        wires += [Curve(points, role), _arrowhead(points, role)]
    groups = [
        *map(_region, diagram.regions, layout.regions),
        Group("wires", wires),
        *map(_heading, diagram.regions, layout.regions),
        *map(_label, diagram.arrows, layout.labels),
        *map(_box, diagram.boxes, layout.boxes),
    ]
    return Picture(layout.size, f"{diagram.title}: {diagram.summary}", groups)


def _shortened(text: str) -> str:
    return cut_to(text, _LONGEST_TEXT)


def _caption(box: Box) -> str:
    """Whole settings are left out, where not all have room."""
    fitting = box.caption[:_LONGEST_TEXT].rpartition(" · ")[0]
    return f"{fitting} …" if fitting and len(box.caption) > _LONGEST_TEXT else _shortened(box.caption)


def _box_size(box: Box) -> Size:
    heading = 1.08 * text_width(_shortened(box.name), _NAME_SIZE) + 16 + text_width(box.params, _SMALL_SIZE)
    footing = text_width(_caption(box), _SMALL_SIZE) + sum(_tag_width(tag) + 6 for tag in box.tags)
    width = max(heading, footing) + 2 * _PADDING + (_SIGN_WIDTH + _PADDING if box.sign else 0)
    width += _TOGGLE_WIDTH + 8 if box.folded else 0
    return Size(max(width, _LEAST_BOX_WIDTH + (_SIGN_WIDTH if box.sign or box.folded else 0)), _BOX_HEIGHT)


def _box(box: Box, frame: Frame) -> Group:
    radius = frame.height / 2 if box.sign else 7
    marks: list[Mark] = []
    if box.folded:
        for depth in (6, 3):
            behind = Frame(frame.left + depth, frame.top + depth / 1.5, frame.width, frame.height)
            marks.append(Rectangle(behind, radius, "paper", outline="accent"))
    thickness = 2.5 if box.focused or box.faulty else 1.2
    marks += [
        Rectangle(frame, radius, "paper"),
        Rectangle(frame, radius, "accent", 0.13, "accent", thickness, dashed=not box.connected, part="body"),
    ]
    left, right = frame.left + _PADDING, frame.right - _PADDING
    if box.sign:
        marks += _sign(box.sign, frame)
        left, right = left + _SIGN_WIDTH + 4, right - 5
    if box.folded:
        marks += _toggle(left - 1, frame.centre[1], opens=True)
        left += _TOGGLE_WIDTH + 8
    marks += [
        Text(_shortened(box.name), (left, frame.top + 17.5), _NAME_SIZE, "ink", bold=True, part="name"),
        Text(
            box.params, (right, frame.top + 17.5), _SMALL_SIZE, "alarm" if box.faulty else "faint", "end", part="size"
        ),
        Text(_caption(box), (left, frame.top + 33), _SMALL_SIZE, "faint", part="caption"),
    ]
    for tag in box.tags:
        plate = Frame(right - _tag_width(tag) + 3, frame.top + 23, _tag_width(tag), 14)
        marks.append(Rectangle(plate, 7, "paper", outline="accent", part="tag"))
        marks.append(Text(tag, (plate.centre[0], plate.top + 10.3), _TAG_SIZE, "ink", "middle", part="tag"))
        right -= plate.width + 4
    return Group("layer", marks, box.colour, f"{box.name}\n{box.caption}", box.key)


def _toggle(left: float, middle: float, *, opens: bool) -> list[Mark]:
    """A plus or a minus on a plate."""
    plate = Frame(left, middle - _TOGGLE_WIDTH / 2, _TOGGLE_WIDTH, _TOGGLE_WIDTH)
    x, y = plate.centre
    bars = [Frame(x - 4, y - 0.75, 8, 1.5), Frame(x - 0.75, y - 4, 1.5, 8)][: 2 if opens else 1]
    return [
        Rectangle(plate, 4, "paper", outline="accent", part="toggle"),
        *(Rectangle(bar, 0, "ink", part="toggle") for bar in bars),
    ]


def _region(region: Region, frame: Frame) -> Group:
    return Group("region", [Rectangle(frame, 10, "accent", 0.04, "accent", dashed=True)], region.colour)


def _heading_size(region: Region) -> Size:
    return Size(_TOGGLE_WIDTH + 12 + 1.08 * text_width(_shortened(region.name), _SMALL_SIZE), _HEADING_HEIGHT)


def _heading(region: Region, frame: Frame) -> Group:
    left, middle = frame.left + 7, frame.top + 6 + _HEADING_HEIGHT / 2
    at = (left + _TOGGLE_WIDTH + 6, middle + 3.8)
    name = Text(_shortened(region.name), at, _SMALL_SIZE, "faint", bold=True, part="name")
    return Group("heading", [*_toggle(left, middle, opens=False), name], region.colour, region.name, region.key)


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
    on_plate = arrow.is_loose or arrow.faulty
    return Size(text_width(arrow.shape, _SMALL_SIZE) + (16 if on_plate else 8), 20 if on_plate else 14)


def _label(arrow: Arrow, frame: Frame) -> Group:
    """Beside its arrow, or on a plate at the arrow's loose end."""
    x, y = frame.centre
    text = Text(arrow.shape, (x, y + 3.6), _SMALL_SIZE, "ink", "middle", stress=arrow.stress)
    marks: list[Mark] = [text]
    if arrow.is_loose or arrow.faulty:
        marks.insert(0, Rectangle(frame, frame.height / 2, "paper", outline="alarm" if arrow.faulty else "line"))
    return Group("shape", marks)


def _arrowhead(curve: list[Point], role: Role) -> Arrowhead:
    (from_x, from_y), (x, y) = curve[-3], curve[-1]
    heading = math.atan2(y - from_y, x - from_x)
    barbs = [(x - 7 * math.cos(heading + turn), y - 7 * math.sin(heading + turn)) for turn in (-0.5, 0.5)]
    return Arrowhead([(x, y), *barbs], role)
