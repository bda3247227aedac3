"""The ordinary layers that mean exactly what some of MXNet's operators do."""

from collections.abc import Callable
from typing import Any

from nbnn.formats.mxnet.symbol import SymbolNode
from nbnn.graph import ops
from nbnn.layers import (
    Activation,
    AveragePooling2D,
    BatchNormalization,
    Conv2D,
    Dense,
    Dropout,
    Flatten,
    GlobalAveragePooling2D,
    GradientCancel,
    Layer,
    LeakyReLU,
    MaxPooling2D,
    Merge,
    QActivation,
    Softmax,
)
from nbnn.layers.mxnet.windows import is_channels_last

_FIRST = "channels_first"
_KEEP_RANK = {"activation", "normalization", "regularization", "convolution", "pooling"}


def equivalent_layer(node: SymbolNode, rank: int | None) -> Layer | None:
    """`rank` is the number of axes of the node's first input, if that is known.

    A Dense acts on the last axis, so for `flatten=True` a Flatten has to come before it.
    """
    if node.entry is None or node.op not in _MAKERS:
        return None
    attributes = node.entry.with_defaults(node.attributes)
    attributes.num_args = len(node.inputs)
    return _MAKERS[node.op](attributes, rank)


def output_rank(node: SymbolNode, rank: int | None) -> int | None:
    """The number of axes of a node's first output, where that is plain without any shapes."""
    if node.op == "Flatten" or (node.op == "FullyConnected" and node.attributes.get("flatten", True)):
        return 2
    if node.entry is None:
        return None
    if "kernel" in node.attributes and not node.attributes.get("global_pool"):
        return len(node.attributes["kernel"]) + 2
    keeps = node.entry.family in _KEEP_RANK or node.op.startswith("elemwise_") or node.op.endswith("_scalar")
    return rank if keeps or node.op in ("Concat", "add_n", "clip", "_copy", "Pad") else None


def _convolution(a: Any, rank: int | None) -> Layer | None:
    if len(a.kernel) != 2 or is_channels_last(a.layout):
        return None
    padding = a.pad if any(a.pad) else "valid"
    return Conv2D(
        a.num_filter, a.kernel, a.stride or 1, padding, _FIRST, a.dilate or 1, a.num_group, None, not a.no_bias
    )


def _pooling(a: Any, rank: int | None) -> Layer | None:
    if a.pool_type not in ("max", "avg") or is_channels_last(a.layout):
        return None
    if a.global_pool:
        # GlobalMaxPooling2D would share the gradient among ties.
        return GlobalAveragePooling2D(_FIRST, keepdims=True) if rank == 4 and a.pool_type == "avg" else None
    if len(a.kernel) != 2 or a.pooling_convention != "valid":
        return None
    counts_padding = a.pool_type == "avg" and a.count_include_pad is not False
    if any(a.pad) and (counts_padding or any(width >= size for width, size in zip(a.pad, a.kernel, strict=True))):
        return None
    windowed = MaxPooling2D if a.pool_type == "max" else AveragePooling2D
    return windowed(a.kernel, a.stride or 1, a.pad if any(a.pad) else "valid", _FIRST)


def _batch_norm(a: Any, rank: int | None) -> Layer | None:
    if a.output_mean_var or a.axis in (0, -(rank or 0)):
        return None
    return BatchNormalization(
        a.axis, a.momentum, a.eps, debias=False, fix_gamma=a.fix_gamma, use_global_stats=a.use_global_stats
    )


def _leaky_relu(a: Any, rank: int | None) -> Layer | None:
    if a.act_type == "leaky" and a.slope >= 0:
        return LeakyReLU(a.slope)
    return Activation(a.act_type) if a.act_type in ("selu", "gelu") else None


def _concat(a: Any, rank: int | None) -> Layer | None:
    spares_batch = a.dim > 0 or 0 < -a.dim < (rank or 0)
    return Merge(mode="concat", concat_axis=a.dim) if a.num_args > 1 and spares_batch else None


_MAKERS: dict[str, Callable[[Any, int | None], Layer | None]] = {
    "Convolution": _convolution,
    "FullyConnected": lambda a, rank: Dense(a.num_hidden, use_bias=not a.no_bias) if a.flatten or rank != 1 else None,
    "Pooling": _pooling,
    "BatchNorm": _batch_norm,
    "Activation": lambda a, _: Activation("softplus" if a.act_type == "softrelu" else a.act_type),
    "LeakyReLU": _leaky_relu,
    "softmax": lambda a, _: Softmax(a.axis) if a.temperature is None else None,
    "Dropout": lambda a, _: Dropout(a.p) if a.mode == "training" and not a.axes else None,
    "Flatten": lambda a, _: Flatten(),
    "det_sign": lambda a, _: QActivation(threshold=None),
    "approx_sign": lambda a, _: QActivation(threshold=None, method="approx_sign"),
    "round_ste": lambda a, _: Activation(ops.round_ste),
    "_contrib_gradcancel": lambda a, _: GradientCancel(a.threshold),
    "Concat": _concat,
    "elemwise_add": lambda a, _: Merge(mode="sum"),
    "elemwise_mul": lambda a, _: Merge(mode="mul"),
    "add_n": lambda a, _: Merge(mode="sum") if a.num_args > 1 else None,
}
