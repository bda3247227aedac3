"""Folds all that lies between a binary product and the next sign into one integer for each channel.

Those layers only rise, or only fall, with the product, so the sign changes at one point at most. Bisection finds it
by running the layers themselves. Solving for it would round differently, and flip the bits that lie on the edge.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from nbnn import layers as L
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.movement import moveaxis
from nbnn.graph.node import Array, Node
from nbnn.layers.binary.quantized import Quantized, fan_in, finish
from nbnn.network.layer import Layer
from nbnn.packing.flow import Step, Value, is_plain_flatten, obstacle_to_packing, op_name, takes_sign
from nbnn.runtime.inference import Inference

_MONOTONIC = (L.GradientCancel, L.Dropout, L.LeakyReLU)
_MONOTONIC_OPS = ("gradient_cancel", "_plus_scalar", "_minus_scalar", "_mul_scalar", "_div_scalar")
_MONOTONIC_ACTIVATIONS = (None, "linear", "relu", "relu6", "leaky_relu")


class Fold(NamedTuple):
    """A binary product, and the steps from it to some signs."""

    product: Step
    steps: list[Step]

    @property
    def pooling(self) -> Step | None:
        return next((each for each in self.steps if type(each.layer) is L.MaxPooling2D), None)

    @property
    def flattening(self) -> Step | None:
        return next((each for each in self.steps if type(each.layer) is L.Flatten), None)

    @property
    def ends_channels_first(self) -> bool:
        return is_channels_first(self.product.layer) and self.flattening is None


class Thresholds(NamedTuple):
    """A bit is (product >= threshold) != invert, once the weights of the `negated` channels have changed sign."""

    negated: Array
    threshold: Array
    invert: Array


def is_channels_first(layer: Layer) -> bool:
    return layer.settings.get("data_format") == "channels_first"


def fold_behind(signs: Value) -> Fold | None:
    """None if the signs come from floats, or if something else needs a value on the way."""
    steps: list[Step] = []
    step = signs.maker
    while step is not None and obstacle_to_packing(step):
        if len(step.inputs) != 1 or step.inputs[0].is_output or len(step.inputs[0].readers) > 1:
            return None
        steps.insert(0, step)
        step = step.inputs[0].maker
    return Fold(step, steps) if step is not None and _can_fold(step.layer, steps) else None


def _can_fold(product: Layer, steps: Sequence[Step]) -> bool:
    if product.settings["activation"] not in _MONOTONIC_ACTIVATIONS:
        return False
    first, may_pool = is_channels_first(product), isinstance(product, L.QConv2D)
    for step in steps:
        layer, rank = step.layer, step.inputs[0].like.ndim
        if type(layer) is L.MaxPooling2D and may_pool and is_channels_first(layer) == first:
            may_pool = False
        elif is_plain_flatten(step):
            first = may_pool = False
        elif not _is_monotonic(layer, 1 if first else rank - 1, rank):
            return False
    return True


def _is_monotonic(layer: Layer, channel_axis: int, rank: int) -> bool:
    """Whether it applies one function to each channel, and that function never turns round."""
    if type(layer) is L.BatchNormalization:
        return (-1 if layer.axis is None else layer.axis) % rank == channel_axis
    if type(layer) is L.Activation and not takes_sign(layer):
        return layer.activation in _MONOTONIC_ACTIVATIONS
    if type(layer) is L.ReLU:
        return not layer.threshold
    return takes_sign(layer) or type(layer) in _MONOTONIC or op_name(layer) in _MONOTONIC_OPS


def thresholds_of(fold: Fold, inference: Inference) -> Thresholds:
    layer = cast(Quantized, fold.product.layer)
    weight, first = layer.own_parameters["weight"].node, is_channels_first(layer)
    most, pooling, flattening = fan_in(weight), fold.pooling, fold.flattening
    one_place = [1] * fold.product.outputs[0].like.ndim
    one_place[1 if first else -1] = weight.shape[-1]

    def runner(steps: Sequence[Step]) -> Callable[[Array], Array]:
        def function(inputs: Sequence[Node]) -> list[Node]:
            (x,) = inputs
            x = moveaxis(finish(layer, moveaxis(x, 1, -1), weight), -1, 1) if first else finish(layer, x, weight)
            for step in steps:
                (x,) = [x] if step is pooling else step.layer.trace([x])
            return [x]

        return lambda products: inference.call(function, [products.astype(FLOAT32)])[0].reshape(products.shape)

    negated = np.zeros(one_place, bool)
    if pooling is not None:
        # Where a channel falls before the pooling, the least product wins. Negated, that is the largest.
        before = runner(fold.steps[: fold.steps.index(pooling)])
        negated = before(np.full(one_place, most)) < before(np.full(one_place, -most))
    # After a Flatten, each place may have a norm of its own.
    shape = one_place if flattening is None else (1, *flattening.inputs[0].like.node.shape[1:])
    signs = runner(fold.steps)
    threshold, invert = _bisect(lambda products: signs(np.where(negated, -products, products)) > 0, shape, most)
    return Thresholds(negated.ravel(), threshold.ravel(), invert.ravel())


def _bisect(bits: Callable[[Array], Array], shape: Sequence[int], most: int) -> tuple[Array, Array]:
    """The first product whose bit is not the least one's, or else `most + 1`, and the least one's bit."""
    same, differing = np.full(shape, -most, INT32), np.full(shape, most + 1, INT32)
    least = bits(same)
    while (differing - same > 1).any():
        middle = (same + differing) // 2
        changed = bits(middle) != least
        same, differing = np.where(changed, same, middle), np.where(changed, middle, differing)
    return differing, least
