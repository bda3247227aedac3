"""Breaks a long diagram into columns, so that it uses the width of a panel."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, pairwise
from typing import NamedTuple

from nbnn.views.graph.diagram import Arrow, Diagram
from nbnn.views.graph.layout import MARGIN, Frame, Layout, Point, Size, lay_out

_GUTTER = 14
_MOST_RANKS, _MOST_TRIED = 7, 3
_LANE, _BEND = 7, 8


class Columns(NamedTuple):
    cuts: Sequence[int]
    """The first box of each, and the end."""
    is_u: bool = False
    """Whether the second goes up, so that the skips between the two are level."""


def as_a_u(diagram: Diagram) -> Columns | None:
    """For a graph with two or more skips inside each other."""
    for cut in reversed(range(1, len(diagram.boxes))):
        across = sorted(ends for ends in _joins(diagram) if ends[0] < cut <= ends[1])
        within = [ends for ends in _joins(diagram) if ends not in across and ends[1] - ends[0] > 1]
        is_nested = all(a[0] < b[0] and a[1] >= b[1] for a, b in pairwise(across))
        if len(across) > 2 and is_nested and not within and max(cut, len(diagram.boxes) - cut) <= _MOST_RANKS:
            return Columns([0, cut, len(diagram.boxes)], is_u=True)
    return None


def as_a_newspaper(diagram: Diagram, count: int) -> list[Columns]:
    """No arrow passes over a column. The best come first, in which the fewest join two."""
    joins, found = sorted(_joins(diagram), key=lambda ends: ends[1]), []

    def ranks(start: int, stop: int) -> int:
        depth = dict.fromkeys(range(start, stop), 1)
        for source, target in joins:
            if source in depth and target in depth:
                depth[target] = max(depth[target], depth[source] + 1)
        return max(depth.values())

    for middle in combinations(range(1, len(diagram.boxes)), count - 1):
        passed = [sum(source < cut <= target for cut in middle) for source, target in joins]
        cuts = [0, *middle, len(diagram.boxes)]
        heights = [ranks(*each) for each in pairwise(cuts)]
        if max(passed, default=0) <= 1 and max(heights) <= _MOST_RANKS:
            found.append((sum(passed), max(heights), heights[-1], cuts))
    return [Columns(each[-1]) for each in sorted(found)[:_MOST_TRIED]]


def _joins(diagram: Diagram) -> list[tuple[int, int]]:
    return [
        (each.source, each.target) for each in diagram.arrows if each.source is not None and each.target is not None
    ]


def lay_out_in_columns(
    diagram: Diagram, columns: Columns, boxes: Sequence[Size], labels: Sequence[Size], plates: Sequence[Size]
) -> Layout:
    """Where a column ends, the shape stands on a plate, whose sizes are given. A skip has none of its own."""
    frames: list[Frame] = []
    placed: dict[int, Frame] = {}
    curves: dict[int, list[Point]] = {}
    lefts, height = [0.0], 0.0
    for start, stop in pairwise(columns.cuts):
        own = _arrows_within(diagram, start, stop)
        sizes = [(plates if arrow.is_loose else labels)[index] for index, arrow in own.items()]
        part = replace(diagram, boxes=diagram.boxes[start:stop], arrows=[*own.values()])
        column, bottom = lay_out(part, boxes[start:stop], sizes, []), None
        if columns.is_u and start:
            # Its first box is level with the one above the bottom of the U.
            bottom = max(frames[-2].centre[1] + column.boxes[0].centre[1], column.size.height)
        place = _Placing(lefts[-1], bottom)
        frames += map(place.frame, column.boxes)
        placed |= {index: place.frame(each) for index, each in zip(own, column.labels, strict=True) if each}
        curves |= {index: list(map(place.point, each)) for index, each in zip(own, column.curves, strict=True)}
        lefts.append(lefts[-1] + column.size.width + _GUTTER)
        height = max(height, bottom or column.size.height)
    for cut, left in zip(columns.cuts[1:-1], lefts[1:], strict=False):
        across = [(index, each.source, each.target) for index, each in enumerate(diagram.arrows) if _crosses(each, cut)]
        for lane, (index, source, target) in enumerate(across):
            x = left - _GUTTER / 2 + min(_LANE, 2 * MARGIN / len(across)) * (lane - (len(across) - 1) / 2)
            first, *rest = _route(placed.get(index) or frames[source or 0], x, frames[target or 0])
            # The piece to the plate's side lies under the plate.
            curves[index] = (
                [*own_part, *_straight(own_part[-1], first), *rest]
                if (own_part := curves.get(index))
                else [first, *rest]
            )
    arrows = range(len(diagram.arrows))
    return Layout(
        Size(lefts[-1] - _GUTTER, height), frames, [*map(placed.get, arrows)], [], [curves[i] for i in arrows]
    )


class _Placing(NamedTuple):
    left: float
    bottom: float | None
    """Given for a column that goes up from there."""

    def point(self, point: Point) -> Point:
        return point[0] + self.left, point[1] if self.bottom is None else self.bottom - point[1]

    def frame(self, frame: Frame) -> Frame:
        x, y = self.point(frame.centre)
        return frame._replace(left=x - frame.width / 2, top=y - frame.height / 2)


def _crosses(arrow: Arrow, cut: int) -> bool:
    return arrow.source is not None and arrow.target is not None and arrow.source < cut <= arrow.target


def _arrows_within(diagram: Diagram, start: int, stop: int) -> dict[int, Arrow]:
    """By their places. One that leaves the column has a loose end, unless another shows its shape already."""
    own: dict[int, Arrow] = {}
    for index, arrow in sorted(enumerate(diagram.arrows), key=lambda pair: _crosses(pair[1], stop)):
        source, target = (None if end is None else end - start for end in (arrow.source, arrow.target))
        if not 0 <= (source if source is not None else target or 0) < stop - start:
            continue
        if not _crosses(arrow, stop):
            own[index] = replace(arrow, source=source, target=target)
        elif not any((each.source, each.shape) == (source, arrow.shape) for each in own.values()):
            own[index] = replace(arrow, source=source, target=None)
    return own


def _route(source: Frame, lane: float, target: Frame) -> list[Point]:
    """From the right side of one, along the gutter, to the left side of the other."""
    (_, first), (_, last) = source.centre, target.centre
    bend = min(_BEND, abs(last - first) / 2) * (1 if last > first else -1)
    corners = [(lane - _BEND, first), (lane, first + bend), (lane, last - bend), (lane + _BEND, last)]
    return [
        (source.right, first),
        *_straight((source.right, first), corners[0]),
        *[(lane, first), (lane, first), corners[1]],
        *_straight(corners[1], corners[2]),
        *[(lane, last), (lane, last), corners[3]],
        *_straight(corners[3], (target.left, last)),
    ]


def _straight(start: Point, end: Point) -> list[Point]:
    return [start, end, end]
