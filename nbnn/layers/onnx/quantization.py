"""Operators on integers that stand for floats."""

from typing import Any

import numpy as np

from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32, UINT8
from nbnn.graph.elementwise import clip
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, arange
from nbnn.graph.shapes import normalize_axis
from nbnn.layers.imported.entry import Entry
from nbnn.layers.onnx.windows import conv


def _for_each(x: Node, values: Node | None, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point: one for all, one for each place along an axis, or one for each block of places."""
    if values is None or values.size == 1:
        return 0 if values is None else reshape(values, ())
    axis = normalize_axis(axis, x.ndim)
    if block_size:
        return ops.take(values, arange(x.shape[axis]) // block_size, axis)
    return reshape(values, (-1,) + (1,) * (x.ndim - axis - 1))


def _quantize(
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str | None = None,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    limits = np.iinfo(output_dtype or (UINT8 if zero_point is None else zero_point.dtype))
    step, zero = (_for_each(x, each, axis, block_size) for each in (scale, zero_point))
    return clip(ops.round(x / step) + zero, limits.min, limits.max).astype(limits.dtype)


def _dequantize(
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str | None = None,
) -> Any:
    step, zero = (_for_each(x, each, axis, block_size) for each in (scale, zero_point))
    return ((x - zero) * step).astype(output_dtype or FLOAT32)


def _matmul_integer(a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None) -> Any:
    rows = _for_each(a, a_zero, -2) if a_zero is None or a_zero.ndim < 2 else a_zero
    return (a - rows) @ (b - (0 if b_zero is None else b_zero))


def _conv_integer(
    x: Node, weight: Node, x_zero: Node | None = None, weight_zero: Node | None = None, **window: Any
) -> Node:
    centred = x - _for_each(x, x_zero, 1), (weight - _for_each(weight, weight_zero, 0)).astype(FLOAT32)
    return ops.round(conv(*centred, **window)).astype(INT32)


def _linear_matmul(
    a: Node, scale: Node, a_zero: Node, b: Node, b_scale: Node, b_zero: Node, y_scale: Node, y_zero: Node
) -> Node:
    rows = _for_each(a, scale, -2) if scale.ndim < 2 else scale
    return _quantize(_matmul_integer(a, b, a_zero, b_zero) * (rows * b_scale), y_scale, y_zero)


def _linear_conv(x: Node, *operands: Node, **window: Any) -> Node:
    scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, *bias = operands
    y = _conv_integer(x, weight, x_zero, weight_zero, **window)
    y = y + _for_each(y, bias[0], 1) if bias else y
    return _quantize(y * (scale * _for_each(y, weight_scale, 1)), y_scale, y_zero)


ENTRIES = {
    "ConvInteger": Entry(_conv_integer, "convolution"),
    "DequantizeLinear": Entry(_dequantize),
    "MatMulInteger": Entry(_matmul_integer, "dense"),
    "QLinearConv": Entry(_linear_conv, "convolution"),
    "QLinearMatMul": Entry(_linear_matmul, "dense"),
    "QuantizeLinear": Entry(_quantize),
}
