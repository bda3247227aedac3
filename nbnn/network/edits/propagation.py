"""Gives layers new settings in a draft of their graph, and passes the new shapes on to all that they reach."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nbnn.capture import Capture
from nbnn.errors import ShapeError
from nbnn.graph.build_context import building
from nbnn.graph.node import Node, topological
from nbnn.network.copies import Draft
from nbnn.network.definition import layers_in, layers_inside, settled_attributes
from nbnn.network.edits.rewiring import NO_REWIRING, Rewiring
from nbnn.network.inputs import InputLayer
from nbnn.network.layer import Layer
from nbnn.network.network import Network, holders_of
from nbnn.network.parameter import Parameter
from nbnn.network.parameter_owner import form_of
from nbnn.network.tensor import SHAPELESS, Call, Layout, Tensor

Changes = Mapping[Layer, Mapping[str, Any]]
Setups = Mapping[Layer, Mapping[str, Any]]
"""By layer, its whole `_setup`."""
Parameters = Mapping[str, Parameter]

# One pass is enough, unless a layer is shared between a nested model and what feeds that model.
_MOST_PASSES = 8


def setups_for(changes: Changes) -> Setups:
    """Those of the layers, and of the layers that have one of them as a setting."""
    hosts = (host for layer in changes for host in hosts_of(layer))
    setups = {
        host: host._setup | Capture(code=False)(settled_attributes(host)) | {"_definition": None} for host in hosts
    }
    return setups | {layer: layer._remade(settings)._setup for layer, settings in changes.items()}


def propagated(
    setups: Setups,
    spares: Mapping[Layer, Parameters] = {},
    others: Iterable[Layer] = (),
    rewiring: Rewiring = NO_REWIRING,
) -> "Propagation":
    """No layer of the user's changes. The draft has `others` too. `spares` are parameters to reuse if they fit."""
    parts = (part for setup in setups.values() for part in layers_in(dict(setup)))
    draft = Draft([*setups, *parts, *others, *rewiring.reached])
    plain = Rewiring(rewiring.inputs, dict(rewiring.outputs), dict(rewiring.attributes))
    try:
        return Propagation(draft, draft[dict(setups)], draft[dict(spares)], draft[plain])
    except ShapeError as error:
        error.layer, error.inputs = draft.original((error.layer, error.inputs))
        raise


def models_reached(layers: Sequence[Layer]) -> list[Network]:
    """All that an edit of these layers may give new shapes."""
    return holders_of([*layers, *(call.layer for call in _calls_reached(layers))])


def _calls_reached(layers: Iterable[Layer]) -> list[Call]:
    return topological((call for layer in layers for call in layer.calls), _followers)[::-1]


class Propagation:
    """All of its layers, calls and tensors are the draft's."""

    def __init__(self, draft: Draft, setups: Setups, spares: Mapping[Layer, Parameters], rewiring: Rewiring) -> None:
        self.draft, self.edited, self._spares, self._rewired = draft, list(setups), spares, set(rewiring.inputs)
        for model in rewiring.apply():
            model._check_graph()
        reached = _calls_reached([*self.edited, *rewiring.layers])
        self._needed = self._needed_among(reached)
        self._leads: dict[Layer, Call] = {}
        """The call that decides a layer's parameters, and a nested model's inputs."""
        for layer in dict.fromkeys(call.layer for call in reached):
            self._leads[layer] = next((call for call in layer.calls if call in self._needed), layer.calls[0])
        self._feeds = {
            inner.call: outer
            for model, lead in self._leads.items()
            if isinstance(model, Network) and lead in self._needed
            for inner, outer in zip(model.inputs, lead.inputs, strict=False)
            if isinstance(inner.layer, InputLayer) and inner is not outer
        }
        within = set(reached)
        self._order = topological(reached, lambda call: [each for each in self._sources(call) if each in within])
        self.touched = dict.fromkeys(self.edited)
        self.reshaped: set[Tensor] = set()
        self.made: dict[Layer, Parameters] = {}
        """The parameters as each layer asked for them, before those that fit took their places."""
        self._due: set[Call] = set()
        for layer, setup in setups.items():
            layer._take_setup(setup)
            layer.revision = object()
            self._mark(layer)
        for layer in rewiring.layers:
            self._mark(layer)
        with building(is_connecting=True):
            self._settle_shapes()
        inside = topological(
            self.edited, lambda layer: [] if layer.wiring and layer.wiring.inputs else layers_inside(layer)
        )
        self.touched |= dict.fromkeys(each for each in inside if not each.calls)

    def _needed_among(self, reached: Sequence[Call]) -> set[Call]:
        """A tensor that leads to no model, such as one left from a trial in a notebook, must not block an edit."""
        models, within = holders_of(call.layer for call in reached), set(reached)
        roots = [x.call for model in models for x in (*model.inputs, *model.outputs) if x.call in within]
        needed = set(topological(roots, lambda call: [x.call for x in call.inputs if x.call in within]))
        return needed | {layer.calls[0] for layer in self.edited if layer.calls and needed.isdisjoint(layer.calls)}

    def _sources(self, call: Call) -> list[Call]:
        inside = call.layer.outputs if isinstance(call.layer, Network) else []
        outside = [self._feeds[call]] if call in self._feeds else []
        return [*(x.call for x in (*call.inputs, *inside, *outside)), self._leads[call.layer]]

    def _settle_shapes(self) -> None:
        for _ in range(_MOST_PASSES):
            for call in self._order:
                if call in self._due:
                    self._refresh(call)
                    self._due.discard(call)
            if self._due.isdisjoint(self._order):
                return
        raise ShapeError("The shapes do not settle: a shared layer feeds the nested model that holds it.")

    def _mark(self, layer: Layer) -> None:
        self._due.update(call for each in (layer, *layer.holders) for call in each.calls)

    def _refresh(self, call: Call) -> None:
        layer = call.layer
        self.touched[layer] = None
        parameters, arriving = layer.own_parameters, layer._arriving
        try:
            results = self._infer(call)
        except ShapeError:
            if call in self._needed:
                raise
            # A model that is built on it later passes shapes through again, and meets this error then.
            layer.own_parameters, layer._arriving = parameters, arriving
            results = [(SHAPELESS, Layout())] * len(call.outputs)
        if layer.own_parameters != parameters:
            self._mark(layer)
        for y, (node, layout) in zip(call.outputs, results, strict=True):
            if not (_same_form(y.node, node) and _same_layout(y.layout, layout)):
                self.reshaped.add(y)
                y.become(node, layout)
                self._due.update(y.uses, (inner for inner, outer in self._feeds.items() if outer is y))
                self._due.update(each for model in layer.holders for each in model.calls)

    def _infer(self, call: Call) -> list[tuple[Node, Layout]]:
        layer: Layer = call.layer
        if isinstance(layer, InputLayer):
            return [self._infer_input(layer)]
        if not layer.can_trace(call.inputs):
            return [(SHAPELESS, Layout())] * len(call.outputs)
        if call is self._leads[layer] and not isinstance(layer, Network):
            results = self._infer_with_new_parameters(call)
        else:
            results = layer.infer(call)
        if len(results) != len(call.outputs):
            error = ShapeError(f"would give {len(results)} outputs, but is connected by {len(call.outputs)}.")
            layer.locate(error, call)
            raise error
        return results

    def _infer_input(self, layer: InputLayer) -> tuple[Node, Layout]:
        """A nested model's input follows what the model is called on."""
        x, outer = layer.output, self._feeds.get(layer.calls[0])
        if outer is not None and outer in self.reshaped and outer.has_shape:
            free = [size is None for size in x.shape[1:]] if x.ndim == outer.ndim else [False] * (outer.ndim - 1)
            shape = tuple(None if is_free else size for is_free, size in zip(free, outer.shape[1:], strict=True))
            for user in (call.layer for call in x.uses if call.layer.input_shape is not None):
                if len(user.calls[0].inputs) == 1:
                    self.touched[user], user.input_shape = None, shape
            twin = layer._remade({"shape": shape})
            layer._take_setup(twin._setup)
            copied = _same_layout(x.layout, self.draft.original(outer).layout)
            return twin.output.node, outer.layout if copied else Layout(x.layout.channels_first and len(shape) > 2)
        made: Tensor = (layer._remade({}) if layer in self.edited else layer).output
        is_alike = made.shape == x.shape and layer.data_format == self.draft.original(layer).data_format
        return made.node, x.layout if is_alike else made.layout

    def _infer_with_new_parameters(self, call: Call) -> list[tuple[Node, Layout]]:
        layer: Layer = call.layer
        present, spares = self.draft.original(layer).own_parameters, self._spares.get(layer, {})
        layer.own_parameters = {}
        if call.inputs and (call.inputs[0] in self.reshaped or call in self._rewired):
            layer._arriving = call.inputs[0].layout
        results = layer.infer(call)
        made = self.made[layer] = dict(layer.own_parameters)
        # Private state tells of the other state, as batch norm's count of the batches seen does.
        keeps_state = all(_fits(present.get(role), each) for role, each in made.items() if each.kind == "state")
        for role, new in made.items():
            old = present.get(role)
            if old is not None:
                new.given_name, new.lr_mult, new.wd_mult = old.given_name, old.lr_mult, old.wd_mult
            options = (old if keeps_state or new.kind != "private" else None, spares.get(role))
            layer.own_parameters[role] = next((each for each in options if each and _fits(each, new)), new)
        return results


def hosts_of(layer: Layer) -> list[Layer]:
    """Those that have it as a setting: as their activation, or as the layer that they wrap."""
    if layer.calls and layer.family != "activation":
        return []
    return [each for model in layer.holders for each in model.all_layers() if layer in each.parts]


def _followers(call: Call) -> list[Call]:
    layer = call.layer
    inside = [x.call for x in layer.inputs if x.layer.is_input] if isinstance(layer, Network) else []
    around = [each for model in layer.holders for each in model.calls[:1]]
    # The first call leads to the others, which keeps this linear for a layer that is shared many times.
    siblings = layer.calls if call is layer.calls[0] else layer.calls[:1]
    return [*(use for y in call.outputs for use in y.uses), *siblings, *inside, *around]


def _same_form(first: Node, second: Node) -> bool:
    return (first is SHAPELESS, first.shape, first.dtype) == (second is SHAPELESS, second.shape, second.dtype)


def _same_layout(first: Layout, second: Layout) -> bool:
    orders: tuple[Any, Any] = first.feature_order, second.feature_order
    meanings = [(each.channels_first, [padding[1:] for padding in each.paddings]) for each in (first, second)]
    return meanings[0] == meanings[1] and np.array_equal(*orders)


def _fits(old: Parameter | None, new: Parameter) -> bool:
    return old is not None and form_of(old) == form_of(new)
