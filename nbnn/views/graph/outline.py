"""All that can be drawn of a layer, a tensor or a model. It reads shapes, and never a parameter's value."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from types import MappingProxyType

from nbnn.errors import ShapeError
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.shapes import Shape, settled_shape
from nbnn.graph.sizes import axes_in, is_free
from nbnn.layers.merge_layer import Merge
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Call, Tensor
from nbnn.network.trace import STRUCTURE, Trace, tracing
from nbnn.network.wiring import Wiring
from nbnn.views.graph.grouping import grouped
from nbnn.views.graph.parts import Link, Part, walk
from nbnn.views.wording import counted

Subject = Layer | Tensor | ShapeError
Shapes = Mapping[Tensor, deque[Shape]]
"""One for each time that a tensor is computed, since a nested model may be called more than once."""


@dataclass
class Outline:
    title: str
    summary: str
    names: Mapping[Layer, str]
    uses: Counter[Layer]
    """How often each layer is called, in nested models too."""
    layers: list[Layer]
    """Those whose changes can make it out of date."""
    focus: Layer | None = None
    has_sample: bool = False
    parts: list[Part] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)

    @cached_property
    def by_key(self) -> dict[str, Part]:
        """Every part, in graph order."""
        return {part.key: part for part in walk(self.parts)}

    @cached_property
    def plainest(self) -> dict[int, int]:
        """Free sizes that a Merge needs to be equal, such as `h/4*2` and `h/2`, each with the shortest of them."""
        arriving: dict[Part, list[Shape]] = defaultdict(list)
        for link in self.links:
            if link.target and link.target.call and isinstance(link.target.call.layer, Merge) and link.sizes:
                arriving[link.target].append(link.sizes)
        plainest: dict[int, int] = {}
        for part, shapes in arriving.items():
            merge = part.layers()[0]
            joined = merge.concat_axis % len(shapes[0]) if isinstance(merge, Merge) and merge.mode == "concat" else None
            for axis, sizes in enumerate(zip(*shapes, strict=False)):
                if axis != joined and all(map(is_free, sizes)) and len({frozenset(axes_in(x)) for x in sizes}) == 1:
                    plainest |= dict.fromkeys(sizes, min(sizes, key=lambda size: len(str(size))))
        return plainest

    def arrange(self, parts: list[Part]) -> None:
        """Make these the outermost parts."""
        self.parts = parts
        for part in parts:
            part.parent = None
        for part in walk(parts):
            part.adopt(part.children)
        vars(self).pop("by_key", None)

    def parts_of(self, layer: object) -> list[Part]:
        return [part for part in self.by_key.values() if part.call is not None and part.call.layer is layer]


def outline_of(subject: Subject, sample: Sequence[Array] | None = None) -> Outline:
    """A model shows its inside, with a sample's shapes. Anything else shows the graph that leads to it."""
    if isinstance(subject, ShapeError):
        assert isinstance(subject.layer, Layer)
        call = Call(subject.layer, tuple(x for x in subject.inputs if isinstance(x, Tensor)))
        return _wired(subject.layer, Wiring([call]), [], summary="does not fit the graph so far")
    if isinstance(subject, Tensor):
        return _wired(subject.layer, Wiring([subject.call]), [subject])
    if isinstance(subject, Network):
        if not subject.inputs:
            return _waiting_chain(subject)
        outline = _wired(subject, subject.wiring, subject.outputs, shapes=_traced_shapes(subject, sample))
        return replace(outline, has_sample=sample is not None)
    if subject.calls:
        return _wired(subject, Wiring(subject.calls), [y for call in subject.calls for y in call.outputs])
    return _waiting_layer(subject)


def known_outputs(layer: Layer) -> Sequence[Tensor]:
    if isinstance(layer, Network):
        return layer.outputs
    return layer.calls[0].outputs if layer.calls else ()


def _traced_shapes(model: Network, sample: Sequence[Array] | None) -> Shapes:
    """A nested model's tensors call their own height `h`, so only a trace tells what that is outside."""
    nested = (x for layer in model.wiring.names if isinstance(layer, Network) for x in layer.inputs)
    if sample is None and not any(None in x.shape[1:] for x in nested):
        return {}
    given = [x.node.shape for x in model.inputs] if sample is None else [array.shape for array in sample]
    shapes: Shapes = defaultdict(deque, {x: deque([shape]) for x, shape in zip(model.inputs, given, strict=False)})
    results: list[tuple[Call, Sequence[Node]]] = []
    try:
        with STRUCTURE, tracing(Trace(results=results)):
            model.trace([variable(shape, x.node.dtype) for x, shape in zip(model.inputs, given, strict=True)])
    except ValueError:  # It cannot run, or an edit has left the sample behind.
        return {}
    for call, nodes in results:
        for y, node in zip(call.outputs, nodes, strict=True):
            shapes[y].append(settled_shape(node.shape))
    return shapes


def _next_shape(shapes: Shapes, x: Tensor) -> Shape | None:
    return shapes[x].popleft() if shapes.get(x) else None


def _wired(
    subject: Layer, wiring: Wiring, outputs: Sequence[Tensor], summary: str = "", shapes: Shapes = MappingProxyType({})
) -> Outline:
    names = _names(subject, wiring)
    held = [layer for layer in wiring.names if layer.wiring is None and not layer.is_input]
    total = sum(layer.count_params() for layer in held)
    size = counted(total, "parameter") if all(layer.knows_its_size for layer in held) else "? parameters"
    summary = summary or f"{counted(len(held), 'layer')} · {size}"
    layers = list(dict.fromkeys([subject, *wiring.names]))
    outline = Outline(names.get(subject) or subject.name, summary, names, _uses(wiring), layers, subject)
    # A model may start in the middle of a graph, where the layer that made the tensor is not its own.
    inputs = [
        Part(f"input{index}", "layer", wiring.name_of(x), x.call if x.layer.is_input else None)
        for index, x in enumerate(wiring.inputs)
    ]
    sources = {
        x: Link(part, None, x, shape=_next_shape(shapes, x)) for x, part in zip(wiring.inputs, inputs, strict=True)
    }
    outline.parts = grouped(_add_calls(outline, wiring, sources, "", shapes), inputs)
    outline.links += [replace(sources[y], is_unjoined=y in getattr(subject, "loose_ends", ())) for y in outputs]
    return outline


def _add_calls(outline: Outline, wiring: Wiring, sources: dict[Tensor, Link], path: str, shapes: Shapes) -> list[Part]:
    """Link the calls to `sources`, and add their outputs to it. Links pass straight through nested models."""
    parts = []
    for place, call in enumerate(wiring.calls):
        layer = call.layer
        parts.append(part := Part(f"{path}{place}", "layer", outline.names[layer], call))
        arriving = [
            replace(link, target=part, entries=(*link.entries, (call, index)))
            for index, link in enumerate(sources[x] for x in call.inputs)
        ]
        origins: Sequence[Part | None] = [part] * len(call.outputs)
        # A call without outputs is the one that failed.
        if isinstance(layer, Network) and layer.wiring.calls and call.outputs:
            inner = dict(zip(layer.inputs, arriving, strict=False))
            part.kind = "model"
            part.adopt(grouped(_add_calls(outline, layer.wiring, inner, f"{part.key}/", shapes)))
            origins = [inner[y].source for y in layer.outputs]
        else:
            outline.links += arriving
        for y, origin in zip(call.outputs, origins, strict=True):
            sources.setdefault(y, Link(origin, None, y, shape=_next_shape(shapes, y)))
    return parts


def _names(subject: Layer, wiring: Wiring) -> Mapping[Layer, str]:
    """A part of a model keeps the names that the whole model gives it."""
    model = None if wiring is subject.wiring else subject.naming_model
    whole = model.wiring.names if model is not None and model.wiring is not None else {}
    return whole if whole.keys() >= wiring.names.keys() else wiring.names


def _uses(wiring: Wiring) -> Counter[Layer]:
    calls: list[Call] = list(wiring.calls)
    for layer in wiring.names:
        calls += layer.wiring.calls if layer.wiring is not None else ()
    return Counter(call.layer for call in set(calls))


def _waiting_chain(chain: Network) -> Outline:
    """A Sequential that does not know its input yet."""
    outline = _waiting(chain, "no input yet, so no shapes" if chain.layers else "no layers yet", chain.layers)
    if outline.parts:
        outline.links = [Link(source, target, None) for source, target in pairwise([None, *outline.parts, None])]
    outline.parts = grouped(outline.parts)
    return outline


def _waiting_layer(layer: Layer) -> Outline:
    branches = list(layer.layers or ()) if isinstance(layer, Merge) else []
    outline = _waiting(layer, "not connected yet: call it on a tensor", [*branches, layer])
    *starts, end = outline.parts
    for start, branch in zip(starts, branches, strict=True):
        outline.links += [Link(start, end, y) for y in known_outputs(branch)] or [Link(start, end, None)]
    if not branches:
        outline.links += [Link(None, end, None)] * (2 if isinstance(layer, Merge) else 1)
    outline.links.append(Link(end, None, None))
    return outline


def _waiting(subject: Layer, summary: str, layers: Iterable[Layer]) -> Outline:
    wiring = Wiring([Call(layer, ()) for layer in layers])
    parts = [Part(str(place), "layer", wiring.names[call.layer], call) for place, call in enumerate(wiring.calls)]
    return Outline(subject.name, summary, wiring.names, _uses(wiring), [subject, *wiring.layers], parts=parts)
