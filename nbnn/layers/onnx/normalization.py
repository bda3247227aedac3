"""Operators that normalize."""

from typing import Literal

from nbnn.graph import ops
from nbnn.graph.elementwise import equal, where
from nbnn.graph.functions import rsqrt
from nbnn.graph.node import Node
from nbnn.graph.normalization import blend, moments, normalize
from nbnn.graph.shapes import normalize_axis
from nbnn.layers.imported import norms
from nbnn.layers.imported.entry import Entry


def _batch_norm(
    x: Node,
    gamma: Node,
    beta: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: Literal[1] = 1,
) -> list[Node]:
    """With `training_mode`, it takes the batch's statistics in predictions too."""
    if not training_mode:
        return [norms.batch_norm(x, gamma, beta, mean, variance, epsilon, momentum)]
    scale, shift, *running = (norms.per_channel(each, x) for each in (gamma, beta, mean, variance))
    y, *batch = normalize(x, [0, *range(2, x.ndim)], epsilon, scale, shift)
    return [y, *(blend(old, new, 1 - momentum) for old, new in zip(running, batch, strict=True))]


def _layer_norm(
    x: Node, gamma: Node, beta: Node | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Node]:
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    mean, variance = moments(x, axes)
    return [norms.layer_norm(x, axes, epsilon, gamma, beta), mean, rsqrt(variance + epsilon)]


def _rms_norm(x: Node, gamma: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Node:
    return norms.rms_norm(x, range(normalize_axis(axis, x.ndim), x.ndim), epsilon, gamma)


def _instance_norm(x: Node, gamma: Node, beta: Node, *, epsilon: float = 1e-5) -> Node:
    return norms.layer_norm(x, range(2, x.ndim), epsilon, norms.per_channel(gamma, x), norms.per_channel(beta, x))


def _group_norm(
    x: Node, gamma: Node, beta: Node, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    """Before opset 21, there was a gamma and a beta for each group."""
    scale, shift = (ops.repeat(each, x.shape[1] // each.size, 0) for each in (gamma, beta))
    return norms.group_norm(x, num_groups, epsilon, scale, shift)


def _lp_norm(x: Node, *, axis: int = -1, p: Literal[1, 2] = 2) -> Node:
    length = ops.norm(x, p, axis, True)
    return x / where(equal(length, 0), 1, length)


def _lrn(x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Node:
    return norms.local_response_norm(x, size, alpha, beta, bias)


ENTRIES = {
    "BatchNormalization": Entry(_batch_norm, "normalization"),
    "GroupNormalization": Entry(_group_norm, "normalization"),
    "InstanceNormalization": Entry(_instance_norm, "normalization"),
    "LayerNormalization": Entry(_layer_norm, "normalization"),
    "LpNormalization": Entry(_lp_norm, "normalization"),
    "LRN": Entry(_lrn, "normalization"),
    "RMSNormalization": Entry(_rms_norm, "normalization"),
}
