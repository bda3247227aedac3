"""Keras's small layers. A function takes the input, then the weights, then the settings under Keras's names."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.sizes import is_empty
from nbnn.graph.windows import as_pair, per_axis
from nbnn.layers.activation import activate
from nbnn.layers.imported.entry import Entry
from nbnn.layers.table.categories import encoded
from nbnn.network.trace import current_trace

Format = Literal["channels_last", "channels_first"]
# Where SELU ends up for very negative inputs.
_SATURATED = -1.6732632423543772 * 1.0507009873554805


def _lengths(x: Node, data_format: Format) -> range:
    return range(1, x.ndim - 1) if data_format == "channels_last" else range(2, x.ndim)


def _widths(x: Node, given: Sequence[Any], data_format: Format) -> list[tuple[int, int]]:
    by_axis = dict(zip(_lengths(x, data_format), [given] if x.ndim == 3 else given, strict=True))
    return [as_pair(by_axis.get(axis, 0)) for axis in range(x.ndim)]


def _zero_padding(x: Node, *, padding: Sequence[int], data_format: Format = "channels_last") -> Any:
    return ops.pad(x, _widths(x, padding, data_format))


def _cropping(x: Node, *, cropping: Sequence[int], data_format: Format = "channels_last") -> Node:
    y = x[tuple(slice(before, -after or None) for before, after in _widths(x, cropping, data_format))]
    if any(map(is_empty, y.shape)):
        raise ShapeError("crops away the whole of its input.")
    return y


def _up_sampling(x: Node, *, size: int | Sequence[int], data_format: Format = "channels_last") -> Node:
    for axis, count in zip(_lengths(x, data_format), per_axis(size, x.ndim - 2), strict=True):
        x = ops.repeat(x, count, axis)
    return x


def _unit_normalization(x: Node, *, axis: int | Sequence[int] = -1) -> Any:
    return ops.normalize(x, axis, epsilon=1e-12)


def _elu(x: Node, *, alpha: float = 1.0) -> Any:
    return ops.elu(x, alpha)


def _uniform(x: Node, shape: Sequence[int | None] | None) -> Node:
    sizes = [given or size for given, size in zip(shape or x.shape, x.shape, strict=True)]
    return ops.random_uniform(current_trace().next_key(), sizes)


def _for_each_row(x: Node) -> Node:
    return _uniform(x, (None, *[1] * (x.ndim - 1)))


def _gaussian_dropout(x: Node, *, rate: float) -> Any:
    factors = 1 + ops.random_normal(current_trace().next_key(), x.shape) * math.sqrt(rate / (1 - rate))
    return x * factors if current_trace().training else x


def _alpha_dropout(x: Node, *, rate: float, noise_shape: Sequence[int | None] | None = None) -> Any:
    scale = ((1 - rate) * (1 + rate * _SATURATED**2)) ** -0.5
    y = (ops.where(_uniform(x, noise_shape) >= rate, x, _SATURATED) - _SATURATED * rate) * scale
    return y if current_trace().training else x


def _stochastic_depth(x: Node, *, drop_path_rate: float) -> Any:
    y = ops.where(_for_each_row(x) >= drop_path_rate, x / (1 - drop_path_rate), 0)
    return y if current_trace().training else x


def _random_brightness(x: Node, *, factor: Sequence[float], value_range: Sequence[float] = (0, 255)) -> Any:
    (least, most), (low, high) = factor, value_range
    y = ops.clip(x + (least + _for_each_row(x) * (most - least)) * (high - low), low, high)
    return y if current_trace().training else x.astype(FLOAT32)


def _activity_regularization(x: Node, *, l1: float = 0.0, l2: float = 0.0) -> Node:
    plain = current_trace().padding.bare(x)
    current_trace().losses.append((abs(plain) * l1 + plain * plain * l2).sum(range(1, x.ndim)))
    return x


def _discretization(
    x: Node, *, bin_boundaries: Sequence[float], output_mode: Literal["int", "one_hot", "multi_hot", "count"] = "int"
) -> Node:
    bins = (x[..., None] >= np.array(bin_boundaries, FLOAT32)).sum(-1)
    return bins if output_mode == "int" else encoded(bins, len(bin_boundaries) + 1, output_mode)


def _layer_scale(x: Node, gamma: Node) -> Node:
    return x * gamma


def _einsum_dense(
    x: Node, kernel: Node, bias: Node | None = None, *, equation: str, activation: str | None = None
) -> Node:
    y = ops.einsum(equation, x, kernel)
    return activate(y if bias is None else y + bias, activation)


ENTRIES = {
    **{f"ZeroPadding{rank}D": Entry(_zero_padding, "shape") for rank in (1, 3)},
    **{f"Cropping{rank}D": Entry(_cropping, "shape") for rank in (1, 3)},
    **{f"UpSampling{rank}D": Entry(_up_sampling, "shape") for rank in (1, 3)},
    "ActivityRegularization": Entry(_activity_regularization, "regularization"),
    "AlphaDropout": Entry(_alpha_dropout, "regularization"),
    "Discretization": Entry(_discretization),
    "ELU": Entry(_elu, "activation"),
    "EinsumDense": Entry(_einsum_dense, "dense"),
    "GaussianDropout": Entry(_gaussian_dropout, "regularization"),
    "RandomBrightness": Entry(_random_brightness, "regularization"),
    "UnitNormalization": Entry(_unit_normalization, "normalization"),
    # Of keras.applications.
    "LayerScale": Entry(_layer_scale, "normalization"),
    "StochasticDepth": Entry(_stochastic_depth, "regularization"),
}
