"""The boxes and arrows that picture an outline, with some of its parts folded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from nbnn.errors import ShapeError
from nbnn.graph.shapes import BATCH
from nbnn.network.layer import Layer
from nbnn.network.tensor import Call
from nbnn.views.graph.captions import TIMES, caption, colour, merge_sign
from nbnn.views.graph.folds import Folds
from nbnn.views.graph.outline import Outline, Subject, known_outputs, outline_of
from nbnn.views.graph.parts import Link, Part
from nbnn.views.graph.widths import width_tags
from nbnn.views.wording import counted, printable

_UNKNOWN_SHAPE = "?"


@dataclass(frozen=True)
class Box:
    """One use of a layer, or a folded part."""

    key: str
    name: str
    caption: str
    params: str
    colour: str
    tags: tuple[str, ...] = ()
    sign: str | None = None
    folded: bool = False
    connected: bool = True
    focused: bool = False
    faulty: bool = False
    region: int | None = None
    label: str = ""
    """What it shows of its name, if not all."""


@dataclass(frozen=True)
class Region:
    """The frame around an unfolded part. Regions are given by index, and come after those that hold them."""

    key: str
    name: str
    colour: str
    parent: int | None


@dataclass(frozen=True)
class Arrow:
    """A tensor on its way between two boxes, which are given by index. A loose end is None."""

    source: int | None
    target: int | None
    shape: str
    faulty: bool = False
    stress: tuple[tuple[int, int], ...] = ()
    """The characters of `shape` that are the axes at fault."""

    @property
    def is_loose(self) -> bool:
        return self.source is None or self.target is None


@dataclass
class Diagram:
    title: str
    summary: str
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    has_previews: bool = False
    """Whether the boxes have room for a picture of their activations."""


def diagram_of(subject: Subject) -> Diagram:
    """Layer by layer, however many there are. A nested model is one box."""
    outline = outline_of(subject)
    groups = Folds(part for part in outline.by_key.values() if part.kind != "model")
    return folded_diagram(outline, groups, framed=False)


def folded_diagram(outline: Outline, folds: Folds, mistake: ShapeError | None = None, framed: bool = True) -> Diagram:
    diagram = Diagram(printable(outline.title), outline.summary, has_previews=outline.has_sample)
    # What most names begin with tells no box from another.
    roots = Counter(part.name.partition(".")[0] for part in outline.parts if "." in part.name)
    root = next((f"{name}." for name, count in roots.items() if framed and 2 * count >= len(outline.parts) > 4), "")
    places: dict[Part | None, int] = {}

    def add(parts: list[Part], region: int | None) -> None:
        for part in parts:
            label = printable(part.label.removeprefix(root) if framed else part.name)
            if not folds.is_open(part):
                places.update(dict.fromkeys(part.leaves(), len(diagram.boxes)))
                diagram.boxes.append(replace(box_of(part, outline, mistake), region=region, label=label))
            elif framed:
                diagram.regions.append(Region(part.key, label, _colour(part), region))
                add(part.children, len(diagram.regions) - 1)
            else:
                add(part.children, None)

    add(outline.parts, None)
    # A tensor that several layers of a folded part read gets one arrow.
    entering = set()
    # Several tensors between two folded parts get one too, which says how many more there are.
    between: dict[tuple[int | None, int | None], tuple[int, str, int]] = {}
    for link in outline.links:
        source, target = places.get(link.source), places.get(link.target)
        if source != target and (target, link.tensor) not in entering:
            arrow = _arrow(link, source, target, outline, mistake)
            if target is not None and diagram.boxes[target].folded:
                entering.add((target, link.tensor))
                place, shape, others = between.get((source, target), (len(diagram.arrows), arrow.shape, -1))
                between[source, target] = place, shape, others + 1
                if others >= 0 and not (arrow.faulty or diagram.arrows[place].faulty):
                    diagram.arrows[place] = replace(arrow, shape=f"{shape} and {others + 1} more")
                    continue
            diagram.arrows.append(arrow)
    return diagram


def box_of(part: Part, outline: Outline, mistake: ShapeError | None = None) -> Box:
    name = printable(part.name)
    if part.call is not None:
        box = _layer_box(part, part.call, outline)
        if mistake is not None and part.call.layer is mistake.layer:
            return replace(box, params="does not fit", colour=colour("unknown"), connected=True, faulty=True)
        return box
    if not part.children:
        return Box(part.key, name, "Input", counted(0, "param"), colour("input"))
    layers, leaves = part.layers(), part.leaves()
    kinds = Counter(layer.title for layer in sorted(layers, key=lambda each: -each.count_params()))
    named = " · ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    text = caption(layers[0]) if part.kind == "repeat" and len(set(map(caption, layers))) == 1 else named
    if part.kind == "unit":
        text = " · ".join(
            [caption(layers[0]).replace(" · use_bias=False", ""), *(f"+ {_short_title(layer)}" for layer in layers[1:])]
        )
    return Box(
        part.key,
        name,
        printable(text if part.kind == "unit" else f"{counted(len(leaves), 'layer')} · {text}"),
        _size(layers),
        _colour(part),
        _tags(layers, 1),
        folded=True,
        connected=all(map(known_outputs, layers)),
    )


def _short_title(layer: Layer) -> str:
    function = layer._configurable()
    name = function.get("activation") or function.get("act_type") or layer.title
    return "norm" if layer.family == "normalization" else str(getattr(name, "__name__", name)).lower()


def _layer_box(part: Part, call: Call, outline: Outline) -> Box:
    layer = call.layer
    return Box(
        part.key,
        printable(part.name),
        printable(caption(layer)),
        _size([layer]),
        _colour(part),
        _tags([layer], outline.uses[layer]),
        merge_sign(call),
        folded=bool(part.children),
        connected=bool(known_outputs(layer)),
        focused=layer is outline.focus,
    )


def _colour(part: Part) -> str:
    call = part.children[0].call if part.kind == "unit" else part.call
    return colour("model" if call is None else "merge" if merge_sign(call) else call.layer.family)


def _size(layers: list[Layer]) -> str:
    if not all(map(known_outputs, layers)):
        return "not connected"
    known = all(layer.knows_its_size for layer in layers)
    return counted(sum(layer.count_params() for layer in layers), "param") if known else "? params"


def _tags(layers: list[Layer], uses: int) -> tuple[str, ...]:
    weighty = [inner for layer in layers for inner in layer.all_layers() if inner.own_parameters]
    tags = {
        f"shared {TIMES}{uses}": uses > 1,
        "frozen": bool(weighty) and not any(layer.trainable for layer in weighty),
        "cannot run": any(layer.obstacle is not None for layer in layers),
    }
    return (*width_tags(layers), *(tag for tag, applies in tags.items() if applies))


def _arrow(link: Link, source: int | None, target: int | None, outline: Outline, mistake: ShapeError | None) -> Arrow:
    for call, index in link.entries:
        if mistake is not None and call.layer is mistake.layer and call.inputs == mistake.inputs:
            # After a refused edit, the tensors have their old shapes again. The error has those that did not fit.
            tried, own = mistake.shapes[index] if index < len(mistake.shapes) else None, call.inputs[index]
            sizes = (
                own.node.shape if tried in (None, own.shape) else (BATCH if tried[0] is None else tried[0], *tried[1:])
            )
            return Arrow(source, target, str(sizes), faulty=True, stress=_places_of_axes(sizes, mistake.axes))
    shape = _UNKNOWN_SHAPE if link.sizes is None else str(tuple(outline.plainest.get(x, x) for x in link.sizes))
    return Arrow(source, target, f"{shape} · not joined yet" if link.is_unjoined else shape, faulty=link.is_unjoined)


def _places_of_axes(sizes: Sequence[object], axes: Sequence[int]) -> tuple[tuple[int, int], ...]:
    starts = list(accumulate((len(f"{size}, ") for size in sizes), initial=len("(")))
    inside = sorted({axis % len(sizes) for axis in axes if -len(sizes) <= axis < len(sizes)})
    return tuple((starts[axis], starts[axis] + len(str(sizes[axis]))) for axis in inside)
