"""Chooses the regression outputs to train in standardized units, and finds those units in the targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.data.examples import Examples
from nbnn.data.on_disk import is_lazy
from nbnn.graph.node import FLOAT, Array, Node, ancestry
from nbnn.network.network import Network, is_as_drawn
from nbnn.network.parameter import Parameter
from nbnn.network.trace import Trace, tracing
from nbnn.runtime.inference import Inference
from nbnn.training.objective import losses
from nbnn.training.objective.heads import Head
from nbnn.training.objective.last_layers import Linear, last_layers, units_of
from nbnn.training.objective.objective import Objective, inference_trace
from nbnn.training.objective.target_scale import Scaling, Units
from nbnn.training.optimizers.optimizers import SGD, Optimizer
from nbnn.training.optimizers.schedules import Schedule

# Targets with at least this deviation, and at most this root mean square, train well as they are.
_FOR_NEW_WEIGHTS, _FOR_GIVEN_WEIGHTS = (0.05, 5.0), (1e-3, 1e3)
# More columns than this are taken for one quantity, such as the pixels of a picture.
_MOST_QUANTITIES = 32
_SAMPLED_ELEMENTS, _SAMPLED_ROWS = 2**21, 32
_ROWS_FROM_DISK = 2048
_STABLE_SGD, _HUGE_RATE = 0.15, 0.5
_USUAL_FEATURES, _LARGE_OFFSET = (0.125, 4.0), 3


class _Targets(NamedTuple):
    """With a value for each unit of the last layer."""

    offset: Array
    spread: Array

    @property
    def size(self) -> float:
        """The largest root mean square."""
        return float(np.hypot(self.offset, self.spread).max())

    def are_within(self, least: float, most: float, features: float = 1) -> bool:
        return bool(self.spread.min() >= least * features and self.size <= most * features)


class Weights(NamedTuple):
    """What is known of the weights that a run starts from."""

    feature_sizes: Mapping[str, float]
    """As an earlier run found them."""
    are_in_training: bool
    inference: Callable[[], Inference]


def standardized(
    objective: Objective, examples: Examples, asked: Any, weights: Weights, optimizer: Optimizer
) -> Objective:
    """`asked` is fit's `scale_targets`."""
    network, names = objective.network, [head.name for head in objective.heads]
    if not (asked in (None, True, False) or (isinstance(asked, list | tuple) and set(asked) <= set(names))):
        raise ValueError(f"scale_targets must be True, False, None or a list of outputs of {names}, but got {asked!r}.")
    places = {parameter: place for place, parameter in enumerate(network.all_parameters())}
    units, sizes, features = {}, {}, dict(weights.feature_sizes)
    is_declined = asked is False
    for place, head in enumerate(objective.heads, start=len(network.inputs)):
        array, *counts = examples.arrays[place :: len(objective.heads)]
        is_asked = not head.classifies if asked is True else head.name in (asked or ())
        if not (is_asked or (asked is None and not (head.classifies or head.has_own_loss))):
            continue
        output = network.outputs[head.place]
        layers, targets = last_layers(network, output, is_large=True), None
        if layers and not array[:1].size % units_of(layers[0]):
            targets = _measured(array, counts, examples.rows, layers)
            layers = last_layers(network, output, is_large=bool(targets.offset.min() > _FOR_NEW_WEIGHTS[1]))
        if targets is None or not layers:
            if is_asked:
                raise ValueError(
                    f'scale_targets needs the output "{head.name}" to end in a trainable, linear Dense or convolution.'
                )
            continue
        own = [pair for layer in layers for pair in layer.own_parameters.items()]
        is_new = not weights.are_in_training and all(is_as_drawn(parameter) for _, parameter in own)
        limits = _FOR_NEW_WEIGHTS if is_new or head.name in features else _FOR_GIVEN_WEIGHTS
        if not is_asked and targets.are_within(*limits):
            continue
        if head.name not in features:
            features[head.name] = max(
                _feature_size(network, each, examples, weights.inference(), targets) for each in layers
            )
        size = features[head.name]
        if not is_asked and _is_tuned(optimizer, head, targets.size, size):
            is_declined = True
        elif is_asked or not targets.are_within(*limits, size):
            scale = _power_of_two(targets.spread / size).astype(FLOAT)
            # Large features are seldom centred, so they explain a moderate offset better than the bias does.
            offset = targets.offset * ((size <= 1) | (abs(targets.offset) > _LARGE_OFFSET * targets.spread))
            bias = next((parameter for role, parameter in own if role == "bias"), None)
            for _, parameter in own:
                units[places[parameter]] = Units((offset * (parameter is bias)).astype(FLOAT), scale)
            sizes[head.name] = _loss_size(head, targets.spread, size)
    scaling = Scaling(list(sizes) or (False if is_declined else None), features, units)
    if not sizes:
        return replace(objective, scaling=scaling)
    added = bool(inference_trace(network, training=True)[0].losses)
    if added or any(head.weight != 1 for head in objective.heads):
        # The user has balanced the parts of the loss, so one factor must serve them all.
        total = added + sum(head.weight * np.mean(sizes.get(head.name, 1)) for head in objective.heads)
        return replace(objective, scaling=replace(scaling, total_factor=1 / float(total or 1)))
    factors = {name: (1 / size).astype(FLOAT) for name, size in sizes.items()}
    return replace(objective, scaling=replace(scaling, output_factors=factors))


def first_values(objective: Objective) -> dict[Parameter, Array]:
    """For the parameters that are still as they were drawn: the same, in the targets' units."""
    units = objective.scaling.units_of(objective.network.all_parameters())
    fresh = {parameter: each for parameter, each in units.items() if is_as_drawn(parameter)}
    return {parameter: np.asarray(parameter.value) * each.scale + each.offset for parameter, each in fresh.items()}


def _is_tuned(optimizer: Optimizer, head: Head, targets: float, features: float) -> bool:
    """Whether the learning rate suits large targets as they are, and would not suit standardized ones."""
    rate: Any = optimizer.learning_rate
    while isinstance(rate, Schedule):
        rate = getattr(rate, "learning_rate", None) or rate(0)
    if targets <= _FOR_NEW_WEIGHTS[1] * features:
        return False
    if isinstance(optimizer, SGD) and head.loss.formula is losses.squared_error:
        # The curvature of a squared error grows with the targets, so SGD is stable only up to this rate.
        return bool(rate < SGD.learning_rate and rate * optimizer.rescale_grad * targets / features <= _STABLE_SGD)
    return bool(rate >= _HUGE_RATE)


def _measured(array: Array, sample_weights: Sequence[Array], rows: Array, layers: Sequence[Linear]) -> _Targets:
    """Targets with a weight of 0 may be anything, so they are left out."""
    units = units_of(layers[0])
    stride = max(len(rows) * array[:1].size // _SAMPLED_ELEMENTS, 1)
    if is_lazy(array):
        stride = max(stride, len(rows) // _ROWS_FROM_DISK)
    values = np.asarray(array[rows[::stride]], np.float64).reshape(-1, units)
    given = sample_weights[0][rows[::stride]].ravel() if sample_weights else np.ones(1)
    shares = np.repeat(given.astype(float), values.size // given.size).reshape(values.shape)
    shares /= np.maximum(shares.sum(0), np.finfo(float).tiny)
    # Around the weightiest value, so that a constant has no spread.
    origin = values[shares.argmax(0), range(units)]
    offset = (origin + (shares * (values - origin)).sum(0)) * any(layer.use_bias for layer in layers)
    squares = (shares * np.square(values - offset)).sum(0)
    spread = np.sqrt(squares if units <= _MOST_QUANTITIES else np.full(units, squares.mean()))
    # A constant has only its size to go by.
    spread = np.where(spread > 0, spread, np.where(offset != 0, abs(offset), 1))
    return _Targets(offset, spread.clip(1e-18, 1e18))


def _feature_size(
    network: Network, layer: Linear, examples: Examples, inference: Inference, targets: _Targets
) -> float:
    """The root mean square of what reaches the layer, or 1 if that is usual. Its weights need not supply this much."""

    def features(batch: Sequence[Node]) -> list[Node]:
        # As in training, where batch norm acts from the first step. Its updates are dropped.
        with tracing(Trace(training=True)):
            made = [node for node in ancestry(network.trace(batch)) if node.origin is layer]
        own = {*made, *(each.node for each in layer.own_parameters.values())}
        return [next(x for node in made for x in node.inputs if x not in own)]

    rows = examples.rows[:: max(len(examples) // _SAMPLED_ROWS, 1)][:_SAMPLED_ROWS]
    (values,) = inference.call(features, [np.asarray(x[rows]) for x in examples.arrays[: len(network.inputs)]])
    size, (least, most) = np.sqrt(np.square(values, dtype=float).mean()), _USUAL_FEATURES
    if 0 < size < least:
        # Small features may grow, as embeddings do, so they only stand in for small targets.
        return float(_power_of_two(np.clip(targets.spread.max(), size, 1)))
    return float(_power_of_two(size)) if most < size < np.inf else 1.0


def _power_of_two(sizes: Array) -> Array:
    powers: Array = 2 ** np.round(np.log2(sizes))
    return powers


def _loss_size(head: Head, spread: Array, features: float) -> Array:
    """How much larger its gradients are than in the weights' units. A function of the user's is taken to be linear."""
    scale, formula = _power_of_two(spread / features), head.loss.formula
    is_squared = formula is losses.squared_error or (formula is losses.huber) & (spread < 1)
    return np.where(is_squared, scale**2, scale)
