"""Operators that read a map between its elements."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

from nbnn.errors import ShapeError
from nbnn.graph import sizes as formulas
from nbnn.graph.elementwise import where
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, arange
from nbnn.graph.shapes import normalize_axis
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.resampling import Border, Coordinates, Mode, Rounding, grid_sampled, resampled, resized
from nbnn.layers.onnx.elementwise import like

Floats = Sequence[float] | None


def _resize(
    x: Node,
    roi: Floats = None,
    scales: Floats = None,
    sizes: Sequence[int] | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Literal[Coordinates, "tf_crop_and_resize"] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Node:
    along = range(x.ndim) if axes is None else [normalize_axis(axis, x.ndim) for axis in axes]
    lengths, y = [x.shape[axis] for axis in along], x
    if not sizes:
        if not scales or coordinate_transformation_mode == "tf_crop_and_resize":
            raise ShapeError("needs sizes, or scales without a crop.")
        sizes = [_scaled(*pair) for pair in zip(lengths, scales, strict=True)]
    else:
        scales = [new / old for new, old in zip(sizes, lengths, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            common = reduce(formulas.minimum if keep_aspect_ratio_policy == "not_larger" else formulas.maximum, scales)
            scales, sizes = [common] * len(lengths), [math.floor(common * old + 0.5) for old in lengths]
    outside = []
    for place, (axis, old, new, scale) in enumerate(zip(along, lengths, sizes, scales, strict=True)):
        filtering = (nearest_mode, cubic_coeff_a)
        if coordinate_transformation_mode != "tf_crop_and_resize":
            coordinates = coordinate_transformation_mode
            y = resized(y, axis, new, scale, mode, coordinates, *filtering, bool(antialias), bool(exclude_outside))
            continue
        start, end = (roi or ())[place :: len(lengths)]
        shares = arange(new) / (new - 1) if new != 1 else arange(1) + 0.5
        places = (start + shares * (end - start)) * (old - 1)
        shrinking = formulas.minimum(scale, 1) if antialias else None
        y = resampled(y, axis, places, mode, *filtering, shrinking, bool(exclude_outside))
        outside.append(reshape((places < 0) | (places > old - 1), (-1,) + (1,) * (x.ndim - axis - 1)))
    return like(reduce(lambda y, is_outside: where(is_outside, extrapolation_value, y), outside, y), x)


def _scaled(length: int, scale: float) -> int:
    """Runtimes multiply in float32, which decides sizes such as 10 * 0.7."""
    return length * int(scale) if float(scale).is_integer() else math.floor(formulas.as_float32(length * scale))


def _upsample(x: Node, scales: Sequence[float], *, mode: Literal["nearest", "linear"] = "nearest") -> Node:
    return _resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode="floor")


def _grid_sample(
    x: Node,
    grid: Node,
    *,
    align_corners: int = 0,
    mode: Literal[Mode, "bilinear", "bicubic"] = "linear",
    padding_mode: Border = "zeros",
) -> Node:
    filtering: Mode = "linear" if mode == "bilinear" else "cubic" if mode == "bicubic" else mode
    return like(grid_sampled(x, grid, filtering, padding_mode, bool(align_corners)), x)


ENTRIES = {"GridSample": Entry(_grid_sample, "pooling"), "Resize": Entry(_resize), "Upsample": Entry(_upsample)}
