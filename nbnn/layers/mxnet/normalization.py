"""Operators that normalize: by statistics, by a norm, or to probabilities."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import functions
from nbnn.graph.autodiff import stop_gradient
from nbnn.graph.elementwise import sqrt, square
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, full
from nbnn.graph.normalization import Normalized, blend, normalize, normalize_by
from nbnn.graph.shapes import normalize_axis
from nbnn.layers.imported.norms import local_response_norm
from nbnn.layers.mxnet.attributes import Count, FloatType, NotNegative, Share
from nbnn.layers.mxnet.entry import Entry, Slot
from nbnn.network.trace import current_trace


def _along(x: Node, axis: int, *slots: Slot) -> list[Node]:
    """One value for each place on an axis of `x`, shaped to broadcast."""
    axis = normalize_axis(axis, x.ndim)
    return [reshape(slot((x.shape[axis],)), (-1,) + (1,) * (x.ndim - axis - 1)) for slot in slots]


def _batch_norm(
    data: Node,
    gamma: Slot,
    beta: Slot,
    moving_mean: Slot,
    moving_var: Slot,
    *,
    eps: NotNegative = 1e-3,
    momentum: Share = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    ndev: int = 1,
    key: str = "",
) -> list[Node]:
    """The last four attributes matter only to MXNet's quantized and multi-device forms."""
    scale, shift, mean, variance = _along(data, axis, gamma, beta, moving_mean, moving_var)
    scale = full(scale.shape, 1) if fix_gamma else scale
    if use_global_stats or moving_mean.frozen or not current_trace().training:
        used = Normalized(normalize_by(data, mean, variance, eps, scale, shift), mean, variance)
    else:
        used = normalize(data, [each for each in range(data.ndim) if each != axis % data.ndim], eps, scale, shift)
        share = (1 - momentum) * current_trace().batch_share
        moving_mean.update(blend(mean, used.mean, share))
        moving_var.update(blend(variance, used.variance, share))
    # Whatever its name says, the last output is the inverse of the deviation.
    statistics = [stop_gradient(reshape(each, (-1,))) for each in (used.mean, functions.rsqrt(used.variance + eps))]
    return [used.value, *statistics] if output_mean_var else [used.value]


def _standardized(x: Node, axes: Sequence[int], eps: float) -> Normalized:
    return normalize(x, axes, eps, full((), 1), full((), 0))


def _instance_norm(data: Node, gamma: Slot, beta: Slot, *, eps: NotNegative = 1e-3) -> Node:
    return normalize(data, range(2, data.ndim), eps, *_along(data, 1, gamma, beta)).value


def _layer_norm(
    data: Node, gamma: Slot, beta: Slot, *, axis: int = -1, eps: NotNegative = 1e-5, output_mean_var: bool = False
) -> list[Node]:
    scale, shift = _along(data, axis, gamma, beta)
    value, mean, variance = _standardized(data, [axis % data.ndim], eps)
    y = value * scale + shift
    return [y, stop_gradient(mean), stop_gradient(sqrt(variance + eps))] if output_mean_var else [y]


def _group_norm(
    data: Node,
    gamma: Slot,
    beta: Slot,
    *,
    num_groups: Count = 1,
    eps: NotNegative = 1e-5,
    output_mean_var: Literal[False] = False,
) -> Node:
    """MXNet 1 has a gamma and a beta for each group, and MXNet 2 for each channel."""
    if data.ndim < 3 or data.shape[1] % num_groups:
        raise ShapeError(f"needs a map whose channels split into {num_groups} groups.")
    groups = reshape(data, (data.shape[0], num_groups, -1))
    value = _standardized(groups, [2], eps).value
    if gamma.given_shape == data.shape[1:2]:
        value = reshape(value, data.shape)
    scale, shift = _along(value, 1, gamma, beta)
    return reshape(value * scale + shift, data.shape)


def _l2_normalization(
    data: Node, *, mode: Literal["instance", "channel", "spatial"] = "instance", eps: NotNegative = 1e-10
) -> Node:
    axes = [1] if mode == "channel" else range(1 if mode == "instance" else 2, data.ndim)
    return data * functions.rsqrt(square(data).sum(axes, keepdims=True) + eps)


def _lrn(data: Node, *, nsize: Count, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0) -> Node:
    return local_response_norm(data, nsize, alpha, beta, knorm)


def _softmax(function: Callable[[Node, int], Node]) -> Entry:
    def compute(
        data: Node,
        *,
        axis: int = -1,
        temperature: float | None = None,
        dtype: FloatType | None = None,
        use_length: Literal[False] | None = False,
    ) -> Node:
        return function(data if temperature is None else data / temperature, normalize_axis(axis, data.ndim))

    return Entry(compute, "activation")


def _softmax_activation(data: Node, *, mode: Literal["instance", "channel"] = "instance") -> Node:
    return functions.softmax(data, 1 if mode == "channel" else -1)


def _with_statistics(a: Any) -> int:
    return 3 if a.output_mean_var else 1


ENTRIES = {
    "BatchNorm": Entry(_batch_norm, "normalization", outputs=_with_statistics),
    "InstanceNorm": Entry(_instance_norm, "normalization"),
    "LayerNorm": Entry(_layer_norm, "normalization", outputs=_with_statistics),
    "GroupNorm": Entry(_group_norm, "normalization"),
    "L2Normalization": Entry(_l2_normalization, "normalization"),
    "LRN": Entry(_lrn, "normalization", problem=lambda a: None if a.nsize % 2 else "needs an odd nsize"),
    "softmax": _softmax(functions.softmax),
    "softmin": _softmax(lambda x, axis: functions.softmax(-x, axis)),
    "log_softmax": _softmax(functions.log_softmax),
    "SoftmaxActivation": Entry(_softmax_activation, "activation"),
}
