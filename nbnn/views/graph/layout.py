"""Places a diagram with Graphviz. It is given sizes and no text, so the result does not depend on the host's fonts."""

import contextlib
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pygraphviz

from nbnn.views.graph.diagram import Diagram

Point = tuple[float, float]

_PIXELS_AN_INCH = 72
MARGIN = 14
_GAP_ACROSS = 22
_GAP_DOWN = 18
_REGION_PADDING = 10


class Size(NamedTuple):
    width: float
    height: float


class Frame(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def centre(self) -> Point:
        return self.left + self.width / 2, self.top + self.height / 2


@dataclass(frozen=True)
class Layout:
    size: Size
    boxes: list[Frame]
    labels: Sequence[Frame | None]
    regions: list[Frame]
    curves: list[list[Point]]
    """For each arrow a start, and then three points for each cubic Bézier piece."""


def lay_out(diagram: Diagram, boxes: Sequence[Size], labels: Sequence[Size], headings: Sequence[Size]) -> Layout:
    """The sizes are those of its boxes, of its arrows' labels and of its regions' headings."""
    lines = [
        f"nodesep={_inches(_GAP_ACROSS)}; ranksep={_inches(_GAP_DOWN)}; nslimit=5; nslimit1=5; pad=0",
        'node [shape=box, fixedsize=true, label=""]; edge [dir=none]',
        *_nodes_in_clusters(diagram, boxes, headings),
    ]
    for index, (arrow, size) in enumerate(zip(diagram.arrows, labels, strict=True)):
        source, target = (f"end{index}" if end is None else f"box{end}" for end in (arrow.source, arrow.target))
        if arrow.is_loose:
            lines += [_node(f"end{index}", size), f"{source} -> {target} [id={index}]"]
        else:
            lines.append(f"{source} -> {target} [id={index}, label={_blank_label(size)}]")
    # pygraphviz prints a warning for every graph of over 1,000 nodes.
    with contextlib.redirect_stderr(io.StringIO()):
        result = pygraphviz.AGraph(string="digraph {" + "\n".join(lines) + "}").draw(format="json0", prog="dot")
    return _read(json.loads(result), boxes, labels, len(headings))


def _nodes_in_clusters(diagram: Diagram, boxes: Sequence[Size], headings: Sequence[Size]) -> list[str]:
    inside: dict[int | None, list[str]] = defaultdict(list)
    for index, (box, size) in enumerate(zip(diagram.boxes, boxes, strict=True)):
        inside[box.region].append(_node(f"box{index}", size))
    for index, region in reversed(list(enumerate(diagram.regions))):
        style = f"margin={_REGION_PADDING}; labeljust=l; label={_blank_label(headings[index])}"
        inside[region.parent] += [f"subgraph cluster{index} {{ {style}", *inside[index], "}"]
    return inside[None]


def _node(name: str, size: Size) -> str:
    # The order of a Merge's inputs matters, so they are kept from left to right.
    return f"{name} [width={_inches(size.width)}, height={_inches(size.height)}, ordering=in]"


def _blank_label(size: Size) -> str:
    extent = f'width="{size.width:.0f}" height="{size.height:.0f}"'
    return f'<<table fixedsize="true" border="0" {extent}><tr><td></td></tr></table>>'


def _inches(pixels: float) -> str:
    return f"{pixels / _PIXELS_AN_INCH:.4f}"


def _read(graph: dict[str, Any], boxes: Sequence[Size], labels: Sequence[Size], regions: int) -> Layout:
    _, _, width, height = map(float, graph["bb"].split(","))

    def point(text: str) -> Point:
        """Graphviz counts upwards from the bottom."""
        x, y = map(float, text.split(","))
        return MARGIN + x, MARGIN + height - y

    def frame(centre: str, size: Size) -> Frame:
        x, y = point(centre)
        return Frame(x - size.width / 2, y - size.height / 2, *size)

    def cluster(corners: str) -> Frame:
        left, bottom, right, top = map(float, corners.split(","))
        return Frame(*point(f"{left},{top}"), right - left, top - bottom)

    places = {each["name"]: each.get("pos") or each["bb"] for each in graph.get("objects", ())}
    edges = sorted(graph.get("edges", ()), key=lambda edge: int(edge["id"]))
    return Layout(
        Size(width + 2 * MARGIN, height + 2 * MARGIN),
        [frame(places[f"box{index}"], size) for index, size in enumerate(boxes)],
        [frame(places.get(f"end{index}") or edges[index]["lp"], size) for index, size in enumerate(labels)],
        [cluster(places[f"cluster{index}"]) for index in range(regions)],
        [[point(each) for each in edge["pos"].split()] for edge in edges],
    )
