"""How boxes and arrows look."""

import math
from itertools import chain
from typing import NamedTuple

from nbnn.views.graph.columns import as_a_newspaper, as_a_u, lay_out_in_columns
from nbnn.views.graph.diagram import Arrow, Box, Diagram, Region
from nbnn.views.graph.layout import Frame, Layout, Point, Size, lay_out
from nbnn.views.graph.marks import Arrowhead, Curve, Group, Mark, Picture, Rectangle, Role, Text, text_width

PANEL = Size(880, 620)
"""What a first screen must fit, unscaled."""
_NAME_SIZE = 12.5
_SMALL_SIZE = 11
_TAG_SIZE = 11
_BOX_HEIGHT = 42
# Wide enough for the figures that the widget writes into a box during a run.
_LEAST_BOX_WIDTH = 184
_PADDING = 11
_SIGN_WIDTH = 28
_TOGGLE_WIDTH = 16
_HEADING_HEIGHT = 18
_PLATE_HEIGHT = 20
_PREVIEW = 32
_MOST_BOX_WIDTH = 400
_NARROWER = (400, 340, 290, 258, 212)
_MOST_IN_COLUMNS = 21
_LEAST_OF_A_NAME = 18


class _Fitted(NamedTuple):
    """A box's size, and as much of its texts as has room."""

    size: Size
    name: str
    caption: str


def picture_of(diagram: Diagram) -> Picture:
    fitted, layout = _laid_out(diagram)
    roles: list[Role] = ["alarm" if arrow.faulty else "line" for arrow in diagram.arrows]
    groups = [
        *map(_region, diagram.regions, layout.regions),
        Group("wires", [*map(Curve, layout.curves, roles)]),
        *map(_heading, diagram.regions, layout.regions),
        *(
            _label(arrow, frame, _ends(arrow, diagram))
            for arrow, frame in zip(diagram.arrows, layout.labels, strict=True)
            if frame
        ),
        *(_box(*each, diagram.has_previews) for each in zip(diagram.boxes, fitted, layout.boxes, strict=True)),
        Group("wires", [*map(_arrowhead, layout.curves, roles)]),
    ]
    return Picture(layout.size, f"{diagram.title}: {diagram.summary}", groups)


def _ends(arrow: Arrow, diagram: Diagram) -> str:
    """The keys of its boxes, for inserting a layer there."""
    return " ".join("" if end is None else diagram.boxes[end].key for end in (arrow.source, arrow.target))


def fits_panel(diagram: Diagram) -> bool:
    return _fits(_laid_out(diagram)[1])


def _fits(layout: Layout) -> bool:
    return layout.size.width <= PANEL.width and layout.size.height <= PANEL.height


def _laid_out(diagram: Diagram) -> tuple[list[_Fitted], Layout]:
    """As a U, or in one column. But where only narrower boxes or more columns make it fit the panel, with those."""
    labels = [_label_size(arrow, on_plate=arrow.is_loose or arrow.faulty) for arrow in diagram.arrows]
    fitted = [_fit(box, _MOST_BOX_WIDTH, diagram.has_previews) for box in diagram.boxes]
    whole = lay_out(diagram, [each.size for each in fitted], labels, list(map(_heading_size, diagram.regions)))
    if diagram.regions or len(diagram.boxes) > _MOST_IN_COLUMNS:
        return fitted, whole
    plates = [_label_size(arrow, on_plate=True) for arrow in diagram.arrows]
    counts = () if _fits(whole) else (1, 2, 3)
    for columns in filter(None, chain([as_a_u(diagram)], *(as_a_newspaper(diagram, count) for count in counts))):
        for width in _NARROWER:
            narrow = [_fit(box, width, diagram.has_previews) for box in diagram.boxes]
            if any(
                len(new.name) < min(len(old.name), _LEAST_OF_A_NAME) for new, old in zip(narrow, fitted, strict=True)
            ):
                break
            if _fits(layout := lay_out_in_columns(diagram, columns, [each.size for each in narrow], labels, plates)):
                return narrow, layout
    return fitted, whole


def _fit(box: Box, most: float, has_preview: bool) -> _Fitted:
    extras = (_SIGN_WIDTH + _PADDING if box.sign else 0) + (_TOGGLE_WIDTH + 8 if box.folded else 0)
    frame = 2 * _PADDING + extras + (_PREVIEW + 4) * has_preview
    beside_name = 16 + text_width(box.params, _SMALL_SIZE)
    beside_caption = sum(_tag_width(tag) + 6 for tag in box.tags)
    name = _shortened(box.label or box.name, (most - frame - beside_name) / 1.08, _NAME_SIZE)
    caption = _shortened_settings(box.caption, most - frame - beside_caption)
    inside = max(1.08 * text_width(name, _NAME_SIZE) + beside_name, text_width(caption, _SMALL_SIZE) + beside_caption)
    least = _LEAST_BOX_WIDTH + (_SIGN_WIDTH if box.sign or box.folded else 0) + (_PREVIEW + 4) * has_preview
    return _Fitted(Size(max(frame + inside, least), _BOX_HEIGHT), name, caption)


def _shortened(text: str, room: float, size: float) -> str:
    """Its middle goes, since a long name differs from its neighbours at the end."""
    if text_width(text, size) <= room:
        return text
    shorter = (f"{text[: kept // 2]}…{text[-((kept + 1) // 2) :]}" for kept in range(min(len(text), 200), 4, -1))
    return next((each for each in shorter if text_width(each, size) <= room), f"{text[:2]}…{text[-3:]}")


def _shortened_settings(caption: str, room: float) -> str:
    """Whole settings are left out, those of a unit's convolution before the layers that follow it."""
    first, *rest = caption.split(" · ")
    tail = "".join(f" {each}" for each in rest if each.startswith("+ "))
    settings = [each for each in rest if not each.startswith("+ ")]
    for kept in range(len(settings), -1, -1):
        text = " · ".join([first, *settings[:kept]]) + " …" * (kept < len(settings)) + tail
        if text_width(text, _SMALL_SIZE) <= room:
            break
    return _shortened(text, room, _SMALL_SIZE)


def _box(box: Box, fitted: _Fitted, frame: Frame, has_preview: bool) -> Group:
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
    if has_preview:
        spot = Frame(right - _PREVIEW + 6, frame.centre[1] - _PREVIEW / 2, _PREVIEW, _PREVIEW)
        marks.append(Rectangle(spot, 3, "accent", 0.15, part="preview"))
        right -= _PREVIEW + 4
    if box.folded:
        marks += _toggle(left - 1, frame.centre[1], opens=True)
        left += _TOGGLE_WIDTH + 8
    marks += [
        Text(fitted.name, (left, frame.top + 17.5), _NAME_SIZE, "ink", bold=True, part="name"),
        Text(
            box.params, (right, frame.top + 17.5), _SMALL_SIZE, "alarm" if box.faulty else "faint", "end", part="size"
        ),
        Text(fitted.caption, (left, frame.top + 33), _SMALL_SIZE, "faint", part="caption"),
    ]
    for tag in box.tags:
        plate = Frame(right - _tag_width(tag) + 3, frame.top + 22, _tag_width(tag), 15)
        marks.append(Rectangle(plate, 7, "paper", outline="accent", part="tag"))
        marks.append(Text(tag, (plate.centre[0], plate.top + 11.3), _TAG_SIZE, "ink", "middle", part="tag"))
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
    return Group("region", [Rectangle(frame, 10, "accent", 0.04, "accent", dashed=True)], region.colour, key=region.key)


def _heading_size(region: Region) -> Size:
    return Size(_TOGGLE_WIDTH + 12 + 1.08 * text_width(_title(region), _SMALL_SIZE), _HEADING_HEIGHT)


def _title(region: Region) -> str:
    return _shortened(region.name, _MOST_BOX_WIDTH, _SMALL_SIZE)


def _heading(region: Region, frame: Frame) -> Group:
    left, middle = frame.left + 7, frame.top + 6 + _HEADING_HEIGHT / 2
    at = (left + _TOGGLE_WIDTH + 6, middle + 3.8)
    name = Text(_title(region), at, _SMALL_SIZE, "faint", bold=True, part="name")
    return Group("heading", [*_toggle(left, middle, opens=False), name], region.colour, region.name, region.key)


def _tag_width(tag: str) -> float:
    return text_width(tag, _TAG_SIZE) + 12


def _sign(sign: str, box: Frame) -> list[Mark]:
    inset = (box.height - _SIGN_WIDTH) / 2
    disc = Frame(box.left + inset, box.top + inset, _SIGN_WIDTH, _SIGN_WIDTH)
    size = 20 if len(sign) == 1 else 11
    x, y = disc.centre
    return [
        Rectangle(disc, _SIGN_WIDTH / 2, "accent"),
        Text(sign, (x, y + size / 3), size, "on-accent", "middle", True),
    ]


def _label_size(arrow: Arrow, *, on_plate: bool) -> Size:
    return Size(text_width(arrow.shape, _SMALL_SIZE) + (16 if on_plate else 8), _PLATE_HEIGHT if on_plate else 14)


def _label(arrow: Arrow, frame: Frame, key: str) -> Group:
    """Beside its arrow, or on a plate at the arrow's loose end."""
    x, y = frame.centre
    text = Text(arrow.shape, (x, y + 3.6), _SMALL_SIZE, "ink", "middle", stress=arrow.stress)
    marks: list[Mark] = [text]
    if frame.height == _PLATE_HEIGHT:
        marks.insert(0, Rectangle(frame, frame.height / 2, "paper", outline="alarm" if arrow.faulty else "line"))
    return Group("shape", marks, key=key)


def _arrowhead(curve: list[Point], role: Role) -> Arrowhead:
    (from_x, from_y), (x, y) = curve[-3], curve[-1]
    heading = math.atan2(y - from_y, x - from_x)
    barbs = [(x - 7 * math.cos(heading + turn), y - 7 * math.sin(heading + turn)) for turn in (-0.5, 0.5)]
    return Arrowhead([(x, y), *barbs], role)
