"""Chooses the regression outputs to train in standardized units, and finds those units in the targets."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.graph.node import FLOAT, Array
from nbnn.layers.activation import Activation
from nbnn.layers.dense import Dense
from nbnn.layers.network import Network, is_as_drawn
from nbnn.layers.parameter import Parameter
from nbnn.layers.reshaping import Flatten, Reshape
from nbnn.layers.tensor import Tensor
from nbnn.training import losses
from nbnn.training.data import Examples
from nbnn.training.heads import Head
from nbnn.training.objective import Objective, inference_trace
from nbnn.training.scaling import Scaling, Units

# Targets with at least this deviation, and at most this root mean square, train well as they are.
_FOR_NEW_WEIGHTS, _FOR_GIVEN_WEIGHTS = (0.05, 5.0), (1e-3, 1e3)
# More columns than this are taken for one quantity, such as the pixels of a picture.
_MOST_QUANTITIES = 32
_SAMPLED_ELEMENTS = 2**21


class _Targets(NamedTuple):
    """With a value for each unit of the last layer."""

    offset: Array
    spread: Array

    def are_within(self, least: float, most: float) -> bool:
        return bool(self.spread.min() >= least and np.hypot(self.offset, self.spread).max() <= most)


def standardized(objective: Objective, examples: Examples, asked: Any, earlier: Collection[str] = ()) -> Objective:
    """`asked` is fit's `scale_targets`. By default, the outputs of `earlier` stay scaled."""
    network, names = objective.network, [head.name for head in objective.heads]
    if not (asked in (None, True, False) or (isinstance(asked, list | tuple) and set(asked) <= set(names))):
        raise ValueError(f"scale_targets must be True, False, None or a list of outputs of {names}, but got {asked!r}.")
    places = {parameter: place for place, parameter in enumerate(network.all_parameters())}
    units, sizes = {}, {}
    for head, array in zip(objective.heads, examples.arrays[len(network.inputs) :], strict=False):
        is_asked = not head.classifies if asked is True else head.name in (asked or ())
        if not (is_asked or (asked is None and not (head.classifies or head.has_own_loss))):
            continue
        layer = _last_dense(network, network.outputs[head.place])
        if layer is None or array[:1].size % layer.units:
            if is_asked:
                raise ValueError(f'scale_targets needs the output "{head.name}" to end in a trainable, linear Dense.')
            continue
        targets, own = _measured(array, examples.rows, layer), layer.own_parameters
        limits = _FOR_NEW_WEIGHTS if all(map(is_as_drawn, own.values())) else _FOR_GIVEN_WEIGHTS
        if is_asked or head.name in earlier or not targets.are_within(*limits):
            scale = (2 ** np.round(np.log2(targets.spread))).astype(FLOAT)
            for role, parameter in own.items():
                units[places[parameter]] = Units((targets.offset * (role == "bias")).astype(FLOAT), scale)
            sizes[head.name] = _loss_size(head, scale.astype(float))
    if not sizes:
        return replace(objective, scaling=Scaling(False if asked is False else None))
    added = bool(inference_trace(network, training=True)[0].losses)
    if added or any(head.weight != 1 for head in objective.heads):
        # The user has balanced the parts of the loss, so one factor must serve them all.
        total = added + sum(head.weight * np.mean(sizes.get(head.name, 1)) for head in objective.heads)
        return replace(objective, scaling=Scaling(list(sizes), units, total_factor=1 / float(total or 1)))
    factors = {name: (1 / size).astype(FLOAT) for name, size in sizes.items()}
    return replace(objective, scaling=Scaling(list(sizes), units, factors))


def first_values(objective: Objective) -> dict[Parameter, Array]:
    """For the parameters that are still as they were drawn: the same, in the targets' units."""
    units = objective.scaling.units_of(objective.network.all_parameters())
    fresh = {parameter: each for parameter, each in units.items() if is_as_drawn(parameter)}
    return {parameter: np.asarray(parameter.value) * each.scale + each.offset for parameter, each in fresh.items()}


def _last_dense(network: Network, y: Tensor, uses: int = 0) -> Dense | None:
    """The layer whose weights scale the output, and nothing else."""
    layer = y.layer
    if y in network.inputs or sum(y in call.inputs for call in network.wiring.calls) > uses:
        return None
    if isinstance(layer, Network):
        return _last_dense(layer, layer.outputs[y.call.outputs.index(y)])
    is_linear = layer.settings.get("activation") in (None, "linear", "relu")
    if type(layer) is Dense:
        is_alone = sum(call.layer is layer for call in network.wiring.calls) == 1
        return layer if is_linear and is_alone and layer.trainable else None
    if (type(layer) is Activation and is_linear) or (
        type(layer) in (Flatten, Reshape) and y.call.inputs[0].shape[-1] == 1
    ):
        return _last_dense(network, y.call.inputs[0], uses=1)
    return None


def _measured(array: Array, rows: Sequence[int] | Array, layer: Dense) -> _Targets:
    stride = max(len(rows) * array[:1].size // _SAMPLED_ELEMENTS, 1)
    values = np.asarray(array[rows[::stride]], np.float64).reshape(-1, layer.units)
    offset = values.mean(0) * layer.use_bias
    squares = np.square(values - offset).mean(0)
    spread = np.sqrt(squares if layer.units <= _MOST_QUANTITIES else np.full(layer.units, squares.mean()))
    # A constant has only its size to go by.
    spread = np.where(spread > 0, spread, np.where(offset != 0, abs(offset), 1))
    return _Targets(offset, spread.clip(1e-18, 1e18))


def _loss_size(head: Head, scale: Array) -> Array:
    """The loss of an error of `scale`, roughly. A function of the user's is taken to be linear."""
    sizes = {losses.squared_error: scale**2, losses.huber: np.minimum(scale, scale**2)}
    return sizes.get(head.loss.formula, scale)
