"""Which boxes and arrows picture a layer, a tensor or a model. It reads shapes, and never a parameter's value."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nbnn.layers.layer import Layer
from nbnn.layers.merging import Merge
from nbnn.layers.network import Network
from nbnn.layers.tensor import Call, Tensor
from nbnn.layers.wiring import Wiring
from nbnn.views.graph.captions import TIMES, caption, colour, merge_sign
from nbnn.views.wording import counted, printable

_UNKNOWN_SHAPE = "?"


@dataclass(frozen=True)
class Box:
    """One use of a layer."""

    name: str
    caption: str
    params: str
    colour: str
    tags: tuple[str, ...] = ()
    sign: str | None = None
    nested: bool = False
    connected: bool = True
    focused: bool = False


@dataclass(frozen=True)
class Arrow:
    """A tensor on its way between two boxes, which are given by index. A loose end is None."""

    source: int | None
    target: int | None
    shape: str

    @property
    def is_loose(self) -> bool:
        return self.source is None or self.target is None


@dataclass
class Diagram:
    title: str
    summary: str = ""
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    """Those whose changes can make it out of date."""

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1


def diagram_of(subject: Layer | Tensor) -> Diagram:
    """A model shows its inside. A connected layer or a tensor shows the graph that leads to it."""
    if isinstance(subject, Tensor):
        return _wired(subject.layer, Wiring([subject.call]), [subject])
    if isinstance(subject, Network):
        return _wired(subject, subject.wiring, subject.outputs) if subject.inputs else _waiting_chain(subject)
    if subject.calls:
        return _wired(subject, Wiring(subject.calls), [y for call in subject.calls for y in call.outputs])
    return _waiting_layer(subject)


def _wired(subject: Layer, wiring: Wiring, outputs: Sequence[Tensor]) -> Diagram:
    names = _names(subject, wiring)
    held = [layer for layer in wiring.names if layer.wiring is None and not layer.is_input]
    total = sum(layer.count_params() for layer in held)
    diagram = Diagram(
        printable(names.get(subject) or subject.name),
        f"{counted(len(held), 'layer')} · {counted(total, 'parameter')}",
        layers=list(dict.fromkeys([subject, *wiring.names])),
    )
    sources: dict[Tensor, int] = {}
    for x in wiring.inputs:
        sources[x] = diagram.add(Box(printable(wiring.name_of(x)), f"Input {x.dtype}", _params(0), colour("input")))
    uses = _uses(wiring)
    for call in wiring.calls:
        index = diagram.add(_box(call.layer, names[call.layer], uses[call.layer], focused=call.layer is subject))
        diagram.arrows += [Arrow(sources[x], index, str(x.shape)) for x in call.inputs]
        for y in call.outputs:
            sources.setdefault(y, index)
    diagram.arrows += [Arrow(sources[y], None, str(y.shape)) for y in outputs]
    return diagram


def _names(subject: Layer, wiring: Wiring) -> Mapping[Layer, str]:
    """A part of a model keeps the names that the whole model gives it."""
    model = None if wiring is subject.wiring else subject.naming_model
    whole = model.wiring.names if model is not None and model.wiring is not None else {}
    return whole if whole.keys() >= wiring.names.keys() else wiring.names


def _uses(wiring: Wiring) -> Counter[Layer]:
    """How often each layer is called, in nested models too."""
    calls: list[Call] = list(wiring.calls)
    for layer in wiring.names:
        calls += layer.wiring.calls if layer.wiring is not None else ()
    return Counter(call.layer for call in set(calls))


def _waiting_chain(chain: Network) -> Diagram:
    """A Sequential that does not know its input yet."""
    summary = "no input yet, so no shapes" if chain.layers else "no layers yet"
    diagram = Diagram(printable(chain.name), summary, layers=[chain, *chain.layers])
    indices = _add_waiting(diagram, chain.layers)
    if indices:
        ends: list[int | None] = [None, *indices, None]
        diagram.arrows += [Arrow(ends[i], ends[i + 1], _UNKNOWN_SHAPE) for i in range(len(indices) + 1)]
    return diagram


def _waiting_layer(layer: Layer) -> Diagram:
    branches = list(layer.layers or ()) if isinstance(layer, Merge) else []
    summary = "not connected yet: call it on a tensor"
    diagram = Diagram(printable(layer.name), summary, layers=[layer, *branches])
    *starts, index = _add_waiting(diagram, [*branches, layer])
    for start, branch in zip(starts, branches, strict=True):
        shapes = [str(y.shape) for y in _known_outputs(branch)] or [_UNKNOWN_SHAPE]
        diagram.arrows += [Arrow(start, index, shape) for shape in shapes]
    if not branches:
        diagram.arrows += [Arrow(None, index, _UNKNOWN_SHAPE)] * (2 if isinstance(layer, Merge) else 1)
    diagram.arrows.append(Arrow(index, None, _UNKNOWN_SHAPE))
    return diagram


def _known_outputs(layer: Layer) -> Sequence[Tensor]:
    if isinstance(layer, Network):
        return layer.outputs
    return layer.calls[0].outputs if layer.calls else ()


def _add_waiting(diagram: Diagram, layers: Iterable[Layer]) -> list[int]:
    calls = [Call(layer, ()) for layer in layers]
    wiring = Wiring(calls)
    uses = _uses(wiring)
    return [diagram.add(_box(call.layer, wiring.names[call.layer], uses[call.layer])) for call in calls]


def _box(layer: Layer, name: str, uses: int, *, focused: bool = False) -> Box:
    connected = bool(_known_outputs(layer))
    count = layer.count_params()
    tags = {f"shared {TIMES}{uses}": uses > 1, "frozen": count > 0 and not layer.trainable}
    tags["cannot run"] = layer.obstacle is not None
    size = _params(count) if layer.knows_its_size else "? params"
    return Box(
        printable(name),
        printable(caption(layer)),
        size if connected else "not connected",
        colour(layer.family),
        tuple(tag for tag, applies in tags.items() if applies),
        merge_sign(layer),
        nested=isinstance(layer, Network),
        connected=connected,
        focused=focused,
    )


def _params(count: int) -> str:
    return counted(count, "param")
