"""Finds the layer at which a step stopped being finite."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import is_float
from nbnn.graph.elementwise import where
from nbnn.graph.node import Node, full
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.runtime.store import Values
from nbnn.training.step.engine import Engine
from nbnn.training.step.programs import Forward
from nbnn.training.step.timetable import Timetable

# A loss that squares and sums such values may overflow, though every layer is finite.
_HUGE = 1e15


class Divergence(NamedTuple):
    step: int
    """The first whose loss or weights were not finite, counted from 1."""
    layer: Layer | None
    """None if the fault lies in the loss."""
    layer_name: str | None


def first_bad_output(engine: Engine, forward: Forward, timetable: Timetable, step: int) -> Layer | None:
    """In the step that follows `step` finished ones, with the weights that the engine has."""
    outputs = [(call.layer, y) for call, nodes in forward.results for y in nodes if is_float(y.dtype)]
    counts = engine.probe([_beyond(y, limit) for limit in (math.inf, _HUGE) for _, y in outputs], timetable, step)
    return next((outputs[place % len(outputs)][0] for place in np.flatnonzero(counts).tolist()), None)


def first_bad_gradient(engine: Engine, forward: Forward, timetable: Timetable, step: int) -> Layer | None:
    """The last layer to pass back a gradient that is not finite, which spoils all those before it."""
    made = {y: node for call, nodes in forward.results for y, node in zip(call.outputs, nodes, strict=True)}
    taken = [(call.layer, made[x]) for call, _ in forward.results for x in call.inputs if x in made]
    taken = [(layer, node) for layer, node in taken if is_float(node.dtype) and layer.wiring is None]
    losses = forward.measures[0]
    slopes = gradients([(losses, full(losses.shape, 1 / losses.size))], [node for _, node in taken])
    counts = engine.probe([_beyond(slope, math.inf) for slope in slopes], timetable, step)
    return next((taken[place][0] for place in np.flatnonzero(counts).tolist()[::-1]), None)


def with_bad_weights(network: Network, values: Values) -> Sequence[Layer]:
    """In graph order."""
    return [
        layer
        for layer in network.wiring.names
        if not all(np.isfinite(values[each]).all() for each in layer.own_parameters.values() if each in values)
    ]


def _beyond(x: Node, limit: float) -> Node:
    """How many of its values are NaN, or as large as the limit."""
    return where(abs(x) < limit, 0.0, 1.0).sum()
