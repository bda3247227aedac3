"""Operators that give a map another height and width."""

import math
from functools import reduce
from typing import Annotated, Any, Literal, cast

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.elementwise import add
from nbnn.graph.movement import concatenate, moveaxis
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import Shape, is_known, may_equal
from nbnn.graph.sizes import as_float32, maximum
from nbnn.layers.image.interpolation import bilinear, repeated
from nbnn.layers.imported.windows import adaptive_average
from nbnn.layers.mxnet.attributes import Count, Sizes, Within
from nbnn.layers.mxnet.entry import Entry
from nbnn.layers.mxnet.reshaping import map_sizes
from nbnn.layers.mxnet.windows import deconvolution

Scale = Annotated[float, Within(0, 2**20)]


def _upsampling(
    *parts: Any,
    scale: Count,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: Annotated[int, Within(1, 1024)] = 1,
) -> Node:
    _, channels, height, width = map_sizes(parts[0])
    if sample_type == "bilinear":
        data, weight = parts
        size = 2 * scale - scale % 2
        weight((channels, 1, size, size), bilinear_kernel, (2, 3, 1, 0))
        window = {"kernel": (size, size), "stride": (scale, scale), "pad": (scale // 2, scale // 2)}
        return deconvolution(data, weight, num_filter=channels, num_group=channels, **window)  # type: ignore[arg-type]
    enlarged = [_enlarged(x, height * scale, width * scale) for x in parts]
    return concatenate(enlarged, 1) if multi_input_mode == "concat" else reduce(add, enlarged)


def _enlarged(x: Node, height: int, width: int) -> Node:
    factors = []
    for axis, length, wanted in zip((2, 3), map_sizes(x)[2:], (height, width), strict=True):
        if not may_equal(wanted % length, 0):
            raise ShapeError(f"cannot enlarge an axis of {length} to {wanted} by repeating.", axis=axis)
        factors.append(maximum(wanted // length, 1))
    return moveaxis(repeated(moveaxis(x, 1, -1), factors), -1, 1)


def bilinear_kernel(shape: Shape, random: np.random.Generator) -> Array:
    scale = (shape[-1] + 1) // 2
    rows, columns = (1 - abs(np.arange(size) - (2 * scale - 1 - scale % 2) / 2) / scale for size in shape[-2:])
    return np.broadcast_to(np.outer(rows, columns), shape)


def _adaptive_average(data: Node, *, output_size: Sizes = ()) -> Node:
    map_sizes(data)
    return adaptive_average(data, ((output_size or (1,)) * 2)[:2])


def _bilinear_resize(
    data: Node,
    like: Node | None = None,
    *,
    height: Count = 1,
    width: Count = 1,
    scale_height: Scale | None = None,
    scale_width: Scale | None = None,
    mode: Literal["size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"] = "size",
    align_corners: bool = True,
) -> Node:
    def resized(length: int, size: int, scale: float | None) -> int:
        if mode.startswith("to_"):
            return length + (length + ("odd" in mode)) % 2 * (1 if mode.endswith("up") else -1)
        if scale is None:
            return size
        odd = length % 2 if mode == "odd_scale" else 0
        # MXNet multiplies in float32, which decides sizes such as 10 * 0.7.
        return cast(int, math.floor(as_float32((length - odd) * as_float32(scale)))) + odd

    # MXNet reads scale_width only if there is a scale_height.
    lengths = map(resized, map_sizes(data)[2:], (height, width), (scale_height, scale_height and scale_width))
    wanted = tuple(lengths) if like is None else map_sizes(like)[2:]
    # MXNet takes the first place, not the middle, for a size of 1.
    data = data[(..., *(slice(1 if is_known(size) and size == 1 else None) for size in wanted))]
    return moveaxis(bilinear(moveaxis(data, 1, -1), wanted, align_corners), -1, 1)


def _resize_problem(a: Any) -> str | None:
    lacks_scales = a.mode == "odd_scale" and None in (a.scale_height, a.scale_width)
    return "needs scale_height and scale_width for mode=odd_scale" if lacks_scales else None


ENTRIES = {
    "UpSampling": Entry(
        _upsampling, "pooling", lambda a: ["data", "weight"] if a.sample_type == "bilinear" else ["data"] * a.num_args
    ),
    "_contrib_AdaptiveAvgPooling2D": Entry(
        _adaptive_average,
        "pooling",
        problem=lambda a: "needs at most two entries in output_size" if len(a.output_size) > 2 else None,
    ),
    "_contrib_BilinearResize2D": Entry(
        _bilinear_resize,
        "pooling",
        lambda a: ["data", "like"] if a.mode == "like" else ["data"],
        problem=_resize_problem,
    ),
}
