"""Copies of a graph of layers. Edits, trials of fixes, clones, packing and files all work on one."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from operator import is_
from typing import Any, TypeVar

from nbnn.capture import ATOMS, Capture
from nbnn.graph.node import Array, Node, topological
from nbnn.network.definition import Definition, layers_inside, own_attributes
from nbnn.network.layer import Layer
from nbnn.network.parameter import Parameter
from nbnn.network.tensor import Call, Tensor
from nbnn.network.wiring import Wiring

T = TypeVar("T")
L = TypeVar("L", bound=Layer)

_LINKED, _NESTED = (Layer, Call, Tensor, Parameter, Node), (list, tuple, dict)


class GraphCopy:
    """Twins of some layers, of some of their calls, and of those calls' tensors. No original knows of them.

    `copy[x]` is the twin of `x`, or `x` with the twins in it. `parameter` gives a parameter's twin: by default itself.
    """

    def __init__(
        self, layers: Iterable[Layer], calls: Iterable[Call], parameter: Callable[[Parameter], Parameter] | None = None
    ) -> None:
        self.layers, chosen = list(layers), set(calls)
        self._twins: dict[Any, Any] = {}
        for layer in self.layers:
            twin = self._twins[layer] = object.__new__(type(layer))
            twin._start()
            if parameter is not None:
                for each in (*layer.own_parameters.values(), *layer.awaited.values()):
                    made = self._twins[each] = parameter(each)
                    self._twins[each.node] = made.node  # A user's layer may keep it.
        taken = [x for layer in self.layers if layer.wiring for x in layer.wiring.inputs]
        for x in (*taken, *(x for call in chosen for x in (*call.inputs, *call.outputs))):
            if x not in self._twins:
                self._twins[x] = copy(x)
        for layer in self.layers:
            self._twins[layer].calls = [self._copy_call(call) for call in layer.calls if call in chosen]
        for layer in self.layers:
            twin = self._twins[layer]
            vars(twin).update(_relinked(contents(layer), self._twins))
            twin.own_parameters = dict(twin.own_parameters)
            if layer.wiring is not None:
                twin.wiring = Wiring.between(self[layer.wiring.inputs], self[layer.wiring.outputs])

    def _copy_call(self, call: Call) -> Call:
        twin = self._twins[call] = Call(self[call.layer], self[call.inputs], self[call.outputs])
        for y in twin.outputs:
            y.call = twin
        return twin

    def __getitem__(self, original: T) -> T:
        result: T = _relinked(original, self._twins)
        return result


class Draft(GraphCopy):
    """A copy of all that is connected to some layers, in any model. It can be changed, and dropped or swapped in."""

    def __init__(self, roots: Iterable[Layer]) -> None:
        layers = topological(roots, _neighbours)
        super().__init__(layers, (call for layer in layers for call in layer.calls))
        self._originals = {twin: original for original, twin in self._twins.items()}
        for layer in layers:
            twin, namer = self._twins[layer], layer.naming_model
            twin._holders = tuple(weakref.ref(self[model]) for model in layer.holders)
            if namer is not None:
                twin._namer = weakref.ref(self[namer])

    def original(self, twin: T) -> T:
        result: T = _relinked(twin, self._originals)
        return result

    def swap_in(self, layers: Iterable[Layer], tensors: Iterable[Tensor]) -> None:
        """Users hold the originals. So these twins hand their contents over, and their models get a new wiring."""
        changed = {self.original(twin): self.original(contents(twin)) for twin in layers}
        for layer, new in changed.items():
            for name in contents(layer).keys() - new.keys():
                del vars(layer)[name]
            vars(layer).update(new)
            for part in layer.parts:
                for model in layer.holders:
                    part.named_by(model)
        for twin in tensors:
            self.original(twin).become(twin.node, twin.layout)
        for model in dict.fromkeys(each for layer in changed for each in (layer, *layer.holders)):
            if model.wiring is not None:
                model.wiring = Wiring.between(model.wiring.inputs, model.wiring.outputs)


def copy_of(model: L, parameter: Callable[[Parameter], Parameter] | None = None) -> L:
    """One that has the layers as they were connected, and no link to other models. By default it shares parameters."""
    layers = topological([model], layers_inside)
    wired = [call for layer in layers if layer.wiring is not None for call in layer.wiring.calls]
    twins = GraphCopy(layers, [*(layer.calls[0] for layer in layers if layer.is_input), *wired], parameter)
    for twin in twins[layers]:
        settled = twin._definition.attributes if twin._definition else {}
        vars(twin).update(Capture(code=False)({**own_attributes(twin), **settled, "awaited": twin.awaited}))
        for inner in twin.all_layers()[1:]:
            inner.named_by(twin)
    for layer, names in (getattr(model, "_names_then", None) or {}).items():
        twins[layer].data_names = names
    return twins[model]


def clone_network(network: L, values: Mapping[Parameter, Array]) -> L:
    """One that shares no parameter either. Those that are not in `values` have no value in it."""
    return copy_of(network, lambda each: replace(each, value=values.get(each), keeper=None))


def contents(layer: Layer) -> dict[str, Any]:
    """All of a layer but its links to calls, models and listeners."""
    return {name: value for name, value in vars(layer).items() if name not in layer._links}


def _neighbours(layer: Layer) -> list[Layer]:
    before = (x.layer for call in layer.calls for x in call.inputs)
    after = (use.layer for call in layer.calls for y in call.outputs for use in y.uses)
    cut_from = (x.layer for x in (layer.wiring.inputs if layer.wiring else ()))
    return [*before, *after, *cut_from, *layer.holders, *layers_inside(layer)]


def _relinked(value: Any, links: dict[Any, Any]) -> Any:
    """With each layer, call, tensor and parameter replaced. What holds none stays the same object."""
    if isinstance(value, _LINKED):
        return links.get(value, value)
    if isinstance(value, Definition):
        attributes = _relinked(value.attributes, links)
        return value if attributes is value.attributes else replace(value, attributes=attributes)
    if not (isinstance(value, _NESTED) and value):
        return value
    old = [*value, *value.values()] if isinstance(value, dict) else value
    if ATOMS.issuperset(map(type, old)):
        return value
    new = [each if type(each) in ATOMS else _relinked(each, links) for each in old]
    if all(map(is_, new, old)):
        return value
    if isinstance(value, dict):
        return dict(zip(new[: len(value)], new[len(value) :], strict=True))
    return new if isinstance(value, list) else tuple.__new__(type(value), new)
