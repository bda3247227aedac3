"""The built-in layers that mean exactly what some of ONNX's nodes do. A rule gives None where there is none."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbnn import layers as L
from nbnn.formats.importing.source import Stored
from nbnn.formats.importing.wirer import Rule, Wirer
from nbnn.graph.node import Node
from nbnn.layers.onnx.windows import sliding
from nbnn.network.tensor import Tensor

_FIRST = "channels_first"
_ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "softplus", "Softsign": "softsign"}
_ACTIVATIONS |= {"HardSwish": "hard_swish", "Mish": "mish"}


def _on_floats(rule: Rule) -> Rule:
    def checked(wirer: Wirer, x: Any, *others: Any, **attributes: Any) -> Any:
        is_plain = isinstance(x, Tensor) and x.dtype == "float32" and x.ndim > 1 and len(wirer.step.outputs) == 1
        return rule(wirer, x, *others, **attributes) if is_plain else None

    return checked


def _of_rank(name: str, x: Tensor) -> Any:
    return vars(L)[f"{name}{x.ndim - 2}D"]


def _padding(x: Tensor, kernel: Sequence[int], window: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The strides, the padding and the dilations."""
    strides, pads, dilations = sliding(x.node.shape[2:], kernel, **window)
    if window.get("auto_pad") == "SAME_UPPER":
        return strides, "same", dilations
    if window.get("auto_pad") == "SAME_LOWER":
        raise LookupError
    return strides, [a if a == b else (a, b) for a, b in pads] if np.any(pads) else "valid", dilations


def _conv(
    wirer: Wirer, x: Tensor, weight: Any, bias: Any = None, *, group: int = 1, kernel_shape: Any = (), **window: Any
) -> Any:
    filters, _, *kernel = weight.shape
    strides, padding, dilations = _padding(x, kernel, window)
    layer = _of_rank("Conv", x)(filters, kernel, strides, padding, _FIRST, dilations, group, use_bias=bias is not None)
    return wirer.layer(layer, x, weight=weight, bias=bias)


def _conv_transpose(
    wirer: Wirer,
    x: Tensor,
    weight: Any,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = (),
    output_padding: Any = 0,
    **window: Any,
) -> Any:
    strides, padding, dilations = _padding(x, weight.shape[2:], window)
    if x.ndim != 4 or padding == "same" or any(isinstance(each, tuple) for each in padding):
        return None
    sizes = weight.shape[1] * group, weight.shape[2:], strides, 0 if padding == "valid" else padding, output_padding
    layer = L.Conv2DTranspose(*sizes, _FIRST, dilations, use_bias=bias is not None, groups=group)
    return wirer.layer(layer, x, weight=weight, bias=bias)


def _pooling(name: str) -> Rule:
    def rule(
        wirer: Wirer, x: Tensor, *, kernel_shape: Any, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
    ) -> Any:
        window.pop("storage_order", None)
        strides, padding, dilations = _padding(x, kernel_shape, window)
        if ceil_mode or max(dilations) > 1 or (count_include_pad and padding != "valid"):
            return None
        return wirer.layer(_of_rank(name, x)(kernel_shape, strides, padding, _FIRST), x)

    return rule


def _dense(wirer: Wirer, x: Tensor, weight: Any, bias: Any = None, *, is_transposed: bool = False) -> Any:
    if not isinstance(weight, Stored) or weight.ndim != 2:
        return None
    weight = weight if is_transposed else weight.transposed()
    return wirer.layer(L.Dense(weight.shape[0], use_bias=bias is not None), x, weight=weight, bias=bias)


def _gemm(wirer: Wirer, *operands: Any, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Any:
    return _dense(wirer, *operands, is_transposed=bool(transB)) if (alpha, beta, transA) == (1, 1, 0) else None


def _batch_norm(
    wirer: Wirer, x: Tensor, *weights: Any, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0
) -> Any:
    roles = dict(zip(("gamma", "beta", "moving_mean", "moving_var"), weights, strict=True))
    return None if training_mode else wirer.layer(L.BatchNormalization(1, momentum, epsilon, debias=False), x, **roles)


def _layer_norm(
    wirer: Wirer, x: Tensor, gamma: Any, beta: Any = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    axes = tuple(range(-x.ndim, 0))[axis:]
    layer = L.LayerNormalization(axes if axes[1:] else axes[0], epsilon, center=beta is not None)
    return wirer.layer(layer, x, gamma=gamma, beta=beta)


def _softmax(wirer: Wirer, x: Tensor, *, axis: int = -1, with_later_axes: bool = False) -> Any:
    return None if with_later_axes and axis not in (-1, x.ndim - 1) else wirer.layer(L.Softmax(axis), x)


def _dropout(wirer: Wirer, x: Tensor, ratio: Any = None, training_mode: Any = None, *, seed: int = 0) -> Any:
    if isinstance(ratio, Tensor | Node) or isinstance(training_mode, Tensor | Node) or training_mode:
        return None
    return wirer.layer(L.Dropout(0.5 if ratio is None else float(ratio)), x)


def _merge(mode: str) -> Rule:
    def rule(wirer: Wirer, *parts: Any) -> Any:
        is_alike = all(isinstance(x, Tensor) and x.node.shape == parts[0].node.shape for x in parts)
        return wirer.layer(L.Merge(mode=mode), *parts) if is_alike and parts[1:] else None

    return rule


def _concat(wirer: Wirer, *parts: Any, axis: int) -> Any:
    spares_batch = parts[1:] and axis % parts[0].ndim
    return wirer.layer(L.Merge(mode="concat", concat_axis=axis), *parts) if spares_batch else None


def _flatten(wirer: Wirer, x: Tensor, *, axis: int = 1) -> Any:
    return wirer.layer(L.Flatten(), x) if axis == 1 and x.layout.channels_first else None


def _gather(wirer: Wirer, table: Any, ids: Any, *, axis: int = 0) -> Any:
    """An Embedding refuses negative ids among the data. Those that the graph computes must count from the end."""
    if isinstance(table, Stored) and table.ndim == 2 and not axis and isinstance(ids, Tensor) and ids.layer.is_input:
        return wirer.layer(L.Embedding(table.shape[0], table.shape[1]), ids, weight=table)
    return None


def _cast(wirer: Wirer, x: Any, *, to: str, **_: Any) -> Any:
    return x if (x.dtype if isinstance(x, Tensor) else isinstance(x, Stored) and "float32") == to else None


def _cast_like(wirer: Wirer, x: Any, target: Any, **_: Any) -> Any:
    """Without a link to the target, so that a constant stays one."""
    to = "float32" if isinstance(target, Stored) else np.dtype(target.dtype).name.replace("64", "32")
    return wirer.operator("Cast", x, to=to) if (same := _cast(wirer, x, to=to)) is None else same


def _plain(make: Callable[..., L.Layer | None]) -> Rule:
    return lambda wirer, x, **attributes: (layer := make(x, **attributes)) and wirer.layer(layer, x)


_ON_FLOATS: dict[str, Rule] = {
    **{op: _plain(lambda x, name=name: L.Activation(name)) for op, name in _ACTIVATIONS.items()},
    "Add": _merge("sum"),
    "AveragePool": _pooling("AveragePooling"),
    "BatchNormalization": _batch_norm,
    "Concat": _concat,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gelu": _plain(lambda x, approximate="none": L.Activation("gelu") if approximate == "none" else None),
    "Gemm": _gemm,
    "GlobalAveragePool": _plain(lambda x: _of_rank("GlobalAveragePooling", x)(_FIRST, keepdims=True)),
    "GlobalMaxPool": _plain(lambda x: _of_rank("GlobalMaxPooling", x)(_FIRST, keepdims=True)),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": _plain(lambda x, alpha=0.01: L.LeakyReLU(alpha)),
    "MatMul": _dense,
    "MaxPool": _pooling("MaxPooling"),
    "Mul": _merge("mul"),
    "Softmax": _softmax,
    "Sum": _merge("sum"),
}
RULES: dict[str, Rule] = {op: _on_floats(rule) for op, rule in _ON_FLOATS.items()}
RULES |= {"Cast": _cast, "CastLike": _cast_like, "Gather": _gather, "Identity": lambda wirer, x: x}
