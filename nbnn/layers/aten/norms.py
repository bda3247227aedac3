"""Normalizations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.normalization import blend, normalize, normalize_by
from nbnn.layers.imported import norms, states
from nbnn.layers.imported.entry import Entry


def _batch_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    running_mean: Node | None,
    running_var: Node | None,
    training: bool,
    momentum: float,
    eps: float,
    num_batches_tracked: Node | None = None,
) -> Node:
    if training and running_mean is not None and running_var is not None:
        if num_batches_tracked is not None and not states.is_frozen():
            states.update(num_batches_tracked, states.latest(num_batches_tracked) + 1)
        return norms.batch_norm(x, weight, bias, running_mean, running_var, eps, 1 - momentum, unbiased=True)
    gamma, beta = (
        ops.full((), n) if each is None else norms.per_channel(each, x) for each, n in ((weight, 1), (bias, 0))
    )
    if running_mean is None or running_var is None:
        return normalize(x, [0, *range(2, x.ndim)], eps, gamma, beta).value
    return normalize_by(x, norms.per_channel(running_mean, x), norms.per_channel(running_var, x), eps, gamma, beta)


def _instance_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    running_mean: Node | None,
    running_var: Node | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Node:
    if not use_input_stats:
        return _batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)
    if running_mean is not None and running_var is not None and not states.is_frozen():
        lengths, count = range(2, x.ndim), math.prod(x.shape[2:])
        variance = x.var(lengths) * ops.divide(count, count - 1)
        for state, rows in ((running_mean, x.mean(lengths)), (running_var, variance)):
            states.update(state, blend(states.latest(state), rows.mean(0), momentum))
    return norms.group_norm(x, x.shape[1], eps, weight, bias)


def _layer_norm(x: Node, normalized_shape: Sequence[int], weight: Node | None, bias: Node | None, eps: float) -> Node:
    return norms.layer_norm(x, range(-len(normalized_shape), 0), eps, weight, bias)


def _rms_norm(x: Node, normalized_shape: Sequence[int], weight: Node | None, eps: float | None) -> Node:
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    return norms.rms_norm(x, range(-len(normalized_shape), 0), eps, weight)


def _group_norm(x: Node, num_groups: int, weight: Node | None, bias: Node | None, eps: float) -> Node:
    return norms.group_norm(x, num_groups, eps, weight, bias)


def _weight_norm(v: Node, g: Node, dim: int) -> Any:
    """A `dim` of -1 stands for none."""
    return v * (g / ops.norm(v, 2, [axis for axis in range(v.ndim) if axis != dim], keepdims=True))


_NORMS: dict[str, Callable[..., Any]] = {
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "weight_norm": _weight_norm,
}

ENTRIES = {name: Entry(function, "normalization") for name, function in _NORMS.items()}
