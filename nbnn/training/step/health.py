"""How the layers of a run are doing. A separate program measures that on one batch, with copies of the weights."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from nbnn.backends.device import Device
from nbnn.graph import ops
from nbnn.graph.checks import only_shown
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.movement import stack
from nbnn.graph.node import Array, Node, ancestry, variable
from nbnn.graph.quantizers import cancelled_share
from nbnn.layers.activation import ReLU
from nbnn.layers.binary.quantized import Quantized
from nbnn.network.layer import Layer
from nbnn.network.parameter import Parameter
from nbnn.network.tensor import Call
from nbnn.network.trace import Trace, tracing
from nbnn.runtime.calls import CompiledCall
from nbnn.runtime.store import DeviceParameters, Values
from nbnn.training.slots import Variables
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.step import Hyperparameters, State

Flag = Literal["vanishing", "exploding", "dead"]

_LARGEST_ACTIVATION, _LARGEST_GRADIENT = 1e6, 1e3
# Against the largest in the model, because all gradients shrink as a run converges.
_LEAST_GRADIENT_SHARE = 1e-4
_MOST_DEAD = 0.9


@dataclass(frozen=True)
class LayerHealth:
    low: float
    high: float
    dead_share: float | None
    """Of a rectifier's units or channels, those that are 0 on the whole batch."""
    gradient_size: float | None
    """The root mean square of the gradient, over the parameters that are trained."""
    update_ratio: float | None
    """The length of the optimizer's next step, over that of those parameters."""
    flag: Flag | None
    cancelled_share: float | None = None
    """Of the elements that go through `gradient_cancel`, those that pass no gradient."""
    flip_share: float | None = None
    """Of its one-bit weights, those whose sign the optimizer's next step changes."""


@dataclass(frozen=True)
class Health:
    step: int
    layers: dict[Layer, LayerHealth]


class Moment(NamedTuple):
    """A run between two steps."""

    step: int
    values: Values
    slots: Sequence[Array] | None
    """None before the first step, and after a failure."""
    hyperparameters: Hyperparameters


class Probe:
    """The graph is traced when it is made, and compiled by `open`."""

    def __init__(self, recipe: Recipe, batch: Sequence[Array]) -> None:
        self._batch, objective, step = batch, recipe.objective, recipe.step
        inputs, done = [variable(array.shape, array.dtype) for array in batch], variable((), INT32)
        settings, variables = {name: variable(()) for name in step.hyperparameters}, Variables()
        self._slots = [variables[slot] for slot in step.slots]
        slopes: dict[Parameter, Node] = {}
        state = State(done - recipe.optimizer_start, variables, settings, slopes, recipe.optimizer_start)
        with tracing(Trace(training=True, results=[])) as trace:
            assignments, (losses, *_) = step(inputs, state)
        updated = {each.target: each.value for each in assignments}
        self._inputs = [*inputs, done, *settings.values(), *self._slots]

        network = objective.network
        fed = zip(network.inputs, inputs if step.feeds_inputs else (), strict=False)
        given = [(x.call, [node]) for x, node in fed if x.layer.is_input]
        self._measures: list[tuple[Layer, str, Node]] = []
        for call, outputs in [*given, *(trace.results or ())]:
            self._measures += [(call.layer, *each) for y in outputs for each in _of_output(call, y.astype(FLOAT32))]
        self._in_target_units = {network.outputs[head.place].layer for head in objective.heads if not head.classifies}
        self._sizes: dict[Layer, int] = defaultdict(int)
        for layer in network.wiring.names:
            for each in filter(slopes.__contains__, layer.own_parameters.values()):
                self._sizes[layer] += each.node.size
                parts = {
                    "gradient": slopes[each],
                    "weight": each.node,
                    "update": updated[each.node] - each.node,
                }
                self._measures += [(layer, name, (node * node).sum()) for name, node in parts.items()]
            if isinstance(layer, Quantized) and layer.bits == 1 and layer.own_parameters["weight"] in slopes:
                weight = layer.own_parameters["weight"].node
                self._measures.append((layer, "flips", ops.not_equal(weight < 0, updated[weight] < 0).mean()))
        for node in ancestry([losses]):
            if isinstance(node.origin, Layer) and (share := cancelled_share(node)) is not None:
                self._measures.append((node.origin, "cancelled", share))

    def open(self, device: Device, parameters: Sequence[Parameter]) -> None:
        self._store = DeviceParameters(device)
        self._store.allocate(parameters)
        measures = only_shown(stack([node for _, _, node in self._measures]))
        self._call = CompiledCall(self._store, self._inputs, [measures])

    def measure(self, moment: Moment) -> Health:
        slots = moment.slots or [np.zeros(node.shape, node.dtype) for node in self._slots]
        settings = [np.array(each, FLOAT32) for each in moment.hyperparameters.values()]
        self._store.write(moment.values)
        self._call.forward([*self._batch, np.array(moment.step, INT32), *settings, *slots])
        found: dict[Layer, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for (layer, name, _), value in zip(self._measures, self._call.output(0).tolist(), strict=True):
            found[layer][name].append(value)
        knows_updates = moment.slots is not None
        layers = {layer: _summed_up(each, self._sizes[layer], knows_updates) for layer, each in found.items()}
        sizes = (each.gradient_size or 0 for each in layers.values())
        largest = max(filter(math.isfinite, sizes), default=0)
        return Health(
            moment.step,
            {
                layer: replace(each, flag=_flag(each, largest, layer in self._in_target_units))
                for layer, each in layers.items()
            },
        )


def _of_output(call: Call, y: Node) -> list[tuple[str, Node]]:
    if y.ndim < 2 or not _rectifies(call.layer):
        return [("low", ops.min(y)), ("high", ops.max(y))]
    channels = 1 if call.outputs[0].layout.channels_first else y.ndim - 1
    highest = ops.max(y, [axis for axis in range(y.ndim) if axis != channels])
    return [("low", ops.min(y)), ("high", ops.max(highest)), ("dead", (highest <= 0).astype(FLOAT32).mean())]


def _rectifies(layer: Layer) -> bool:
    if isinstance(layer, ReLU):
        return not layer.negative_slope
    settings = layer.settings
    function = settings.get("activation") or settings.get("op")
    if isinstance(function, Layer):
        return _rectifies(function)
    return getattr(function, "__name__", function) in ("relu", "relu6")


def _summed_up(found: Mapping[str, list[float]], size: int, knows_updates: bool) -> LayerHealth:
    gradient, weight, update = (math.sqrt(sum(found[name])) for name in ("gradient", "weight", "update"))
    return LayerHealth(
        low=float(np.min(found["low"])),
        high=float(np.max(found["high"])),
        dead_share=min(found["dead"], default=None),
        gradient_size=gradient / math.sqrt(size) if size else None,
        update_ratio=update / weight if weight and knows_updates else None,
        flag=None,
        cancelled_share=max(found["cancelled"], default=None),
        flip_share=max(found["flips"], default=None) if knows_updates else None,
    )


def _flag(health: LayerHealth, largest_gradient: float, in_target_units: bool = False) -> Flag | None:
    gradient = health.gradient_size
    # Written so that a NaN counts as too large.
    limit = math.inf if in_target_units else _LARGEST_ACTIVATION
    tame = abs(health.low) < limit and abs(health.high) < limit
    if not (tame and (gradient is None or gradient < _LARGEST_GRADIENT)):
        return "exploding"
    if (health.dead_share or 0) >= _MOST_DEAD:
        return "dead"
    return "vanishing" if gradient is not None and gradient < largest_gradient * _LEAST_GRADIENT_SHARE else None
