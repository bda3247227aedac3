"""Lets a regression that ends in a `TargetScaling` train as if its targets were standardized.

The loss stays in the targets' units. Its gradient is divided by how much steeper that makes it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from nbnn.backends.reference import evaluate
from nbnn.data.arrays import batch_variables
from nbnn.data.dataset import Dataset
from nbnn.errors import TrainingError
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import Array, Node, full, variable
from nbnn.graph.shapes import Shape
from nbnn.layers.normalization import Rescaling
from nbnn.layers.table.normalization import Normalization
from nbnn.layers.table.target_scaling import TargetScaling
from nbnn.runtime.calls import trace_inference
from nbnn.training.objective.heads import Head
from nbnn.training.objective.logits import before_reshapes
from nbnn.training.objective.objective import Objective
from nbnn.training.objective.ranges import range_of
from nbnn.training.objective.samples import counted_targets, sampled

# Targets with at least this deviation, and at most this root mean square, train well as they are.
_LEAST_DEVIATION, _MOST_SIZE = 0.05, 5.0
# More columns than this are taken for one quantity, such as the pixels of a picture.
MOST_QUANTITIES = 32
_PROBED_ROWS, _TELLING_VALUES, _SAMPLED_BYTES = 12, 8, 2**24


def _regressions(objective: Objective, sample: Sequence[Array]) -> list[tuple[Head, Node, Array]]:
    """The heads that may be one, each with its output and its targets."""
    if all(head.classifies for head in objective.heads):
        return []
    inputs = len(objective.network.inputs)
    outputs = trace_inference(objective.network.trace, batch_variables(sample[:inputs], _PROBED_ROWS))
    pairs = zip(objective.heads, sample[inputs:], strict=False)
    return [(head, outputs[head.place], targets) for head, targets in pairs if not head.classifies]


def _layer_at(output: Node) -> TargetScaling | None:
    layer = before_reshapes(output).origin
    return layer if isinstance(layer, TargetScaling) else None


def adapt_to_targets(objective: Objective, data: Dataset, undo: ExitStack) -> None:
    """`undo` gets the ways back."""
    layers = [each for each in objective.network.all_layers() if isinstance(each, TargetScaling)]
    if all(each.knows_targets for each in layers):
        return
    for head, output, targets in _regressions(objective, data.arrays):
        if (layer := _layer_at(output)) is None or layer.knows_targets:
            continue
        if targets.shape[1:] not in (output.shape[1:], (*output.shape[1:-1], 1), output.shape[1:-1]):
            continue
        for parameter in layer.own_parameters.values():
            undo.callback(setattr, parameter, "value", parameter.value)
        # There may be several estimates of one target, such as its quantiles.
        repeats = math.prod(output.shape[1:]) // math.prod(targets.shape[1:])
        parts = data.survey(f'Adapting "{layer.name}"', "call its adapt first", _SAMPLED_BYTES)
        layer.adapt_to_parts(_as_features(layer, output, counted_targets(objective, head, parts), repeats))
        layers.remove(layer)
    for layer in (each for each in layers if not each.knows_targets):
        raise TrainingError(
            f'TargetScaling "{layer.name}" takes its scale from the targets of the output that it ends, and it ends '
            "none that has numbers of its shape as targets.\nMake it the last layer, or call its adapt first."
        )


def _as_features(
    layer: TargetScaling, output: Node, parts: Iterable[tuple[Array, Array]], repeats: int
) -> Iterator[Array]:
    """The targets that count, shaped as the layer's inputs are, with each step or pixel as a row."""
    kept = layer.shape_of_statistics(before_reshapes(output).shape)
    for part in parts:
        values, weights = (_by_feature(x[..., None].repeat(repeats, -1), kept) for x in part)
        if (counts := weights.any(1)).any():
            values, weights = values[counts], weights[counts]
            # A feature's own values stand in for those that are missing.
            for column in np.flatnonzero(weights.any(0) & ~weights.all(0)):
                values[:, column] = np.resize(values[weights[:, column] > 0, column], len(values))
            yield values.reshape(-1, *kept[1:])


def _by_feature(x: Array, kept: Shape) -> Array:
    """As (places, features). The features lie on the last axes, or else right after the rows."""
    features = math.prod(kept)
    shaped = x.reshape(-1, features, 1) if kept[-1] > 1 else x.reshape(len(x), features, -1)
    return shaped.swapaxes(1, 2).reshape(-1, features)


def with_gradient_factors(objective: Objective, sample: Sequence[Array]) -> Objective:
    """Once the layers have their statistics."""
    if not any(isinstance(each, TargetScaling) for each in objective.network.all_layers()):
        return objective
    found = {
        head: replace(head, gradient_factors=_factors(head, layer, output, targets))
        for head, output, targets in _regressions(objective, sample)
        if (layer := _layer_at(output)) is not None
    }
    return replace(objective, heads=tuple(found.get(head, head) for head in objective.heads))


def _factors(head: Head, layer: TargetScaling, output: Node, targets: Array) -> tuple[float, ...]:
    """The slope of the loss on made-up targets that are measured in deviations, over its slope on them as they are.

    That asks nothing of the loss but its values, and it keeps whatever weights the user has written into it.
    """
    (mean, deviation), scaled = layer.statistics, before_reshapes(output)
    kept = layer.shape_of_statistics(scaled.shape)
    offset, unit = (x.reshape(kept if x.size > 1 else ()) for x in (mean / deviation, deviation))
    y_true, y_pred = variable((_PROBED_ROWS, *targets.shape[1:])), variable(output.shape)
    loss = head.loss(y_true, y_pred)
    (slope,) = gradients([(loss, full(loss.shape, 1))], [y_pred])
    made_up = offset + np.random.default_rng(0).uniform(0, 2, (2, *scaled.shape))

    def steepness(factor: Array | float) -> Array:
        true, predicted = (made_up * factor).reshape(2, *output.shape)
        true = true.reshape(y_true.size, -1)[:, 0].reshape(y_true.shape) if true.size > y_true.size else true
        given = {y_true: np.resize(true, y_true.shape), y_pred: predicted}
        (values,) = evaluate([slope], given, np.dtype(float))
        return np.asarray(_by_feature(abs(values.reshape(scaled.shape) * factor), kept).mean(0))

    with np.errstate(all="ignore"):
        factors = steepness(1.0) / steepness(unit)
    return tuple(np.where(np.isfinite(factors) & (factors > 0), factors, 1 / deviation).tolist())


def scale_advice(objective: Objective, sample: Sequence[Array], wanted: object) -> list[str]:
    """For each output whose targets are far from what plain layers give. `wanted` is fit's `scale_targets`."""
    names = [head.name for head in objective.heads]
    if not (wanted in (None, True, False) or (isinstance(wanted, list | tuple) and set(wanted) <= set(names))):
        raise ValueError(
            f"scale_targets must be True, False, None or a list of outputs of {names}, but got {wanted!r}."
        )
    advice = []
    for head, output, targets in _regressions(objective, sample):
        layer, bounds = before_reshapes(output).origin, range_of(output)
        remedy = f'End the model in L.TargetScaling(), after "{head.name}", and train it from new weights'
        is_wanted = head.name in wanted if isinstance(wanted, list | tuple) else wanted
        if is_wanted and not isinstance(layer, TargetScaling):
            raise TrainingError(f'scale_targets asks that "{head.name}" train in standardized units.\n{remedy}.')
        if targets.shape[1:] != output.shape[1:] or isinstance(layer, Normalization | Rescaling):
            continue
        # Only a mask needs the inputs.
        skipped = 0 if head.is_masked else len(objective.network.inputs)
        ((values, weights),) = counted_targets(objective, head, [[*sample[:skipped], *sampled(sample[skipped:])]])
        columns = output.shape[-1] if output.ndim > 1 + head.step_axes and output.shape[-1] <= MOST_QUANTITIES else 1
        counted = np.ma.masked_array(values, weights <= 0, float).reshape(-1, columns)
        mean, deviation = counted.mean(0).filled(0), counted.std(0).filled(0)
        if counted.count() >= _TELLING_VALUES * columns:
            _refuse_out_of_reach(head, *bounds[:2], float(mean.mean()), float(deviation.mean()))
        is_far = (np.hypot(mean, deviation) > _MOST_SIZE) | (
            (deviation > 0) & (deviation < _LEAST_DEVIATION) & (counted.count(0) >= _TELLING_VALUES)
        )
        if wanted is not False and is_far.any() and bounds.high - bounds.low == np.inf:
            advice.append(
                f'The targets of "{head.name}" are about {mean[is_far][0]:.2g} ± {deviation[is_far][0]:.2g}, and '
                f"layers learn such values slowly or not at all.\n{remedy}. scale_targets=False drops this note."
            )
    return advice


def _refuse_out_of_reach(head: Head, low: float, high: float, mean: float, deviation: float) -> None:
    """A function of the user's may convert its targets."""
    if not head.has_own_loss and max(low - mean, mean - high) > min(high - low, deviation or np.inf):
        raise TrainingError(
            f'The output "{head.name}" stays between {low:.3g} and {high:.3g}, but its targets are about {mean:.2g} ± '
            f"{deviation:.2g}, so they cannot be learnt.\nDrop its activation, or bring the targets into that range."
        )
