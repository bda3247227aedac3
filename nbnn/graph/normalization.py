"""Normalizing by the mean and variance along some axes."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.composed.parts import broadcast_to
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import maximum, square
from nbnn.graph.functions import rsqrt
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, Operand
from nbnn.graph.reductions import sum_to


class Normalized(NamedTuple):
    """The result, and the statistics behind it with their axes kept."""

    value: Node
    mean: Node
    variance: Node


def moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """The mean and the biased variance.

    Each row is centred on its own mean first. That is as stable as two passes over the batch, and a row is finished
    while it is still in the cache.
    """
    within, across = [axis for axis in axes if axis], [axis for axis in axes if not axis]
    row_mean = x.mean(within, keepdims=True)
    mean = row_mean.mean(across, keepdims=True)
    spread = square(row_mean - mean)
    if within:
        spread = spread + square(x - row_mean).mean(within, keepdims=True)
    return mean, spread.mean(across, keepdims=True)


def normalize_by(x: Node, mean: Node, variance: Node, epsilon: float, gamma: Node, beta: Node) -> Node:
    """`normalize`, with statistics that are given."""
    return (x - mean) * (gamma * rsqrt(variance + epsilon)) + beta


def normalize_where(x: Node, real: Node, axes: Sequence[int], epsilon: float, gamma: Node, beta: Node) -> Normalized:
    """`normalize`, by the statistics of the elements at which `real`, which broadcasts, is true."""
    weights = broadcast_to(real, x.shape).astype(FLOAT32)
    weights = weights / maximum(weights.sum(axes, keepdims=True), 1)
    mean = (x * weights).sum(axes, keepdims=True)
    variance = (square(x - mean) * weights).sum(axes, keepdims=True)
    return Normalized(normalize_by(x, mean, variance, epsilon, gamma, beta), mean, variance)


def blend(running: Node, batch: Node, share: Operand) -> Node:
    """A running statistic that has taken in a batch's, as a vector."""
    return reshape(running * (1 - share) + batch * share, (-1,))


def normalize(x: Node, axes: Sequence[int], epsilon: float, gamma: Node, beta: Node) -> Normalized:
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, for a gamma and beta that are constant along `axes`."""
    mean, variance = moments(x, axes)
    inverse = rsqrt(variance + epsilon)
    centred, scale, share = x - mean, gamma * inverse, mean.size / x.size

    # Written out, the whole gradient needs two sums. The chain rule would take four, one after another.
    @cache
    def sums(dy: Node) -> tuple[Node, Node]:
        return dy.sum(axes, keepdims=True), (dy * centred).sum(axes, keepdims=True) * inverse

    def x_gradient(dy: Node) -> Node:
        plain, weighted = sums(dy)
        return (dy - plain * share - centred * (weighted * inverse * share)) * scale

    rules = [
        (x, x_gradient),
        (gamma, lambda dy: sum_to(sums(dy)[1], gamma.shape)),
        (beta, lambda dy: sum_to(sums(dy)[0], beta.shape)),
    ]
    return Normalized(custom_gradient(centred * scale + beta, rules), mean, variance)
