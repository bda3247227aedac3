"""Standardizes features by statistics of the data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from nbnn.data import frames
from nbnn.data.adaptive import Adaptive
from nbnn.data.arrays import exact_numbers
from nbnn.errors import DataError, ShapeError
from nbnn.graph import ops
from nbnn.graph.build_context import building
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import is_known, may_equal, normalize_axis
from nbnn.network.arguments import integer
from nbnn.network.edits.edit import unlisted
from nbnn.network.inputs import Input
from nbnn.network.parameter import settle
from nbnn.network.tensor import Tensor

_PART_ELEMENTS = 2**20
_START = {"mean": 0, "variance": 1}
# In deviations: the errors of rounding to float32 that call for an offset, and those that spoil a feature.
_NOTICEABLE, _RUINOUS = 1e-3, 0.05
# A deviation below this share of the values is the rounding noise of float64.
_NOISE = 2.0**-46
_SHRUNK = 2.0**-32


def parts_of(array: Array) -> Iterator[Array]:
    rows = max(_PART_ELEMENTS // max(array[:1].size, 1), 1)
    return (array[start : start + rows] for start in range(0, len(array), rows))


class Standardizing(Adaptive):
    """Keeps a mean and a variance as state, so that they go wherever the weights go.

    Float32 cannot tell timestamps apart, so for such a feature the setting `offset` has the exact mean. The host
    subtracts that, and shrinks the difference to far less than any value near the offset could be. So the graph can
    tell it from a plain value, and stays right for those too.
    """

    family = "normalization"
    state_settings: ClassVar[tuple[str, ...]] = ("offset",)

    def _start(self) -> None:
        super()._start()
        self._waiting: dict[str, Array] = {}
        """Statistics from before it was connected."""

    @property
    def is_adapted(self) -> bool:
        values = ((role, each.value) for role, each in self.own_parameters.items() if role in _START)
        differs = any(value is not None and (value != _START[role]).any() for role, value in values)
        return differs or bool(self._waiting) or (bool(self.calls) and not self.own_parameters)

    def _statistics(self, shape: Sequence[int], feature_axis: int | None = None) -> list[Node]:
        nodes = [
            self.param(role, shape, init, kind="state", feature_axis=feature_axis)
            for role, init in (("mean", "zeros"), ("variance", "ones"))
        ]
        if self._waiting:
            self._set(self._waiting)
        return nodes

    def _set(self, values: dict[str, Array]) -> None:
        for role, parameter in (each for each in self.own_parameters.items() if each[0] in _START):
            if values[role].shape != parameter.shape:
                raise ShapeError(
                    f"has features of the shape {parameter.shape}, but the data to adapt to has {values[role].shape}.\n"
                    "Adapt it to the very columns that reach it."
                )
            parameter.value = values[role]
        self._waiting = {} if self.own_parameters else values

    @property
    def _offset(self) -> Array | None:
        """0 for the features that need none."""
        offset = getattr(self, "offset", None)
        return None if offset is None else np.array(offset, float)

    @property
    def encodes(self) -> bool:
        return self._offset is not None

    def params_were_set(self, names: set[str]) -> None:
        """An offset far from the new mean would round away every value."""
        if "mean" in names and (offset := getattr(self, "offset", None)) is not None:
            exact, mean = np.ravel(offset), np.ravel(np.asarray(self.own_parameters["mean"].value))
            if exact.size != mean.size or not np.allclose(mean[exact != 0], exact[exact != 0], rtol=1e-3):
                with unlisted([self]):
                    self.configure(offset=None)

    def minds_rounding(self, values: Array) -> bool:
        error, spread = abs(values.astype(FLOAT32) - values.astype(float)).max(0), (values - values[0]).std(0)
        return bool(((error > _RUINOUS * spread) & (spread > abs(values[0]) * _NOISE)).any())

    def _measure(
        self, parts: Iterable[Array], kept: Sequence[int], *, offsets: bool = True, has_gaps: bool = False
    ) -> None:
        """Sums are taken around the first value, so that an offset costs no precision and a constant has variance 0.

        With `has_gaps`, NaN is left out.
        """
        count, origin, sums = np.zeros((), int), None, np.zeros(())
        is_exact = True
        for part in (part for each in parts for part in parts_of(each)):
            is_exact &= part.dtype.itemsize < 4 or part.dtype == FLOAT32
            axes = [normalize_axis(axis, part.ndim) for axis in kept]
            lines = np.moveaxis(part, sorted(axes), range(-len(axes), 0))
            lines = lines.reshape(-1, *(lines.shape[lines.ndim - len(axes) :] or (1,))).astype(np.float64)
            origin, present = lines[0].copy() if origin is None else origin, len(lines)
            if has_gaps:
                gaps = np.isnan(lines)
                origin = np.where(count > 0, origin, np.nan_to_num(lines[gaps.argmin(0), range(len(origin))]))
                lines, present = np.where(gaps, origin, lines), present - gaps.sum(0)
            lines -= origin
            count, sums = count + present, sums + np.array([lines.sum(0), np.square(lines).sum(0)])
        if origin is None:
            raise DataError(f"{self.title} cannot adapt to data without rows.")
        mean, square = sums / np.maximum(count, 1)
        variance = np.where(square - mean**2 <= np.square(origin * _NOISE), 0, square - mean**2)
        with np.errstate(over="ignore", invalid="ignore"):
            values = {
                "mean": (origin + mean).astype(FLOAT32),
                "variance": variance.astype(FLOAT32),
            }
        if not (finite := np.isfinite(values["mean"]) & np.isfinite(values["variance"])).all():
            raise DataError(
                f"{self.title} cannot adapt to feature {finite.argmin()}: it holds NaN, infinity or numbers too large "
                "for float32.\nDrop those rows, or replace the values."
            )
        settle(self.all_parameters(), write=True)
        self._set(values)
        offset = _offset_for(origin + mean, values["variance"]) if offsets and not is_exact else None
        if (offset := None if offset is None else nested(offset)) != getattr(self, "offset", None):
            if self.calls:
                self.configure(offset=offset)
            else:
                vars(self)["offset"] = offset


def _offset_for(mean: Array, variance: Array) -> Array | None:
    error, spread = abs(mean) * 2.0**-24, np.sqrt(variance)
    merges_whole_numbers = (error >= 1) & (abs(mean) > 16 * spread)
    needed = (merges_whole_numbers | (error > _NOTICEABLE * spread)) & (spread > 0) & (abs(mean) > 2.0**-20)
    return np.where(needed, mean, 0) if needed.any() else None


def shrunk(values: Array, offset: Array) -> Array:
    """What the host gives in place of values. `offset` broadcasts against them."""
    difference = values - offset
    far = np.where(abs(values) < abs(offset) * _SHRUNK, 0, values)
    # A difference of 0 would pass for the plain value 0.
    near = np.where(difference == 0, offset * 2.0**-56, difference) * _SHRUNK
    return np.where(abs(difference) < abs(offset) / 2, near, far)


def restored(value: float, offset: float) -> float:
    """The value that a `shrunk` one stands for."""
    return value / _SHRUNK + offset if 0 < abs(value) < abs(offset) * _SHRUNK else value


def centred(x: Node, mean: Node, offset: Array | None) -> Node:
    """`x - mean`, of plain or `shrunk` values."""
    plain = x.astype(FLOAT32)
    if offset is None:
        return plain - mean
    high = offset.astype(FLOAT32)
    difference: Node = plain - high - (offset - high).astype(FLOAT32)
    if x.dtype == INT32:
        whole = offset.round().clip(-(2**31), 2**31 - 1)
        with building(wraps=True):  # Only where it is not used.
            exact = (x - whole.astype(INT32)).astype(FLOAT32) - (offset - whole).astype(FLOAT32)
        difference = ops.where(ops.abs(difference) < 2.0**30, exact, difference)
    else:
        is_shrunk = ops.logical_and(ops.abs(plain) < abs(high) * _SHRUNK, ops.not_equal(plain, 0))
        difference = ops.where(is_shrunk, plain * (1 / _SHRUNK), difference)
    return difference - (mean - high)


def deviation(variance: Node) -> Node:
    """A constant feature is only shifted."""
    return ops.where(variance > 0, ops.sqrt(variance), 1.0)


class Normalization(Standardizing):
    """(x - mean) / sqrt(variance), with statistics for each place along `axis`, or one pair for all if that is None.

    Unless `mean` and `variance` are given, they come from `adapt`, or else from the training rows of the first `fit`.
    `invert` goes the other way. Adapting sets `offset` where float32 would round a feature, such as a timestamp.
    """

    axis: int | Sequence[int] | None = -1
    mean: Any = None
    variance: Any = None
    invert: bool = False
    offset: Any = None
    adapt_in_fit: bool = True
    """With False, as in Keras, only `adapt` changes its statistics."""

    def __post_init__(self) -> None:
        if isinstance(self.axis, Sequence):
            self.axis = tuple(integer(self, "axis", each) for each in self.axis)
        elif self.axis is not None:
            self.axis = integer(self, "axis", self.axis)
        if 0 in self._axes:
            raise ValueError("Normalization cannot keep statistics along axis 0, which is the batch.")
        if (self.mean is None) != (self.variance is None):
            raise ValueError("Normalization needs both mean and variance, or neither.")
        if self.mean is not None:
            mean, variance = np.asarray(self.mean, float), np.asarray(self.variance, float)
            if not (np.isfinite(mean).all() and np.isfinite(variance).all() and (variance >= 0).all()):
                raise ValueError("Normalization needs a finite mean, and a finite variance of 0 or more.")
            self.mean, self.variance = nested(mean), nested(variance)
        if self.offset is not None:
            self.offset = nested(np.asarray(self.offset, float))

    @property
    def _axes(self) -> tuple[int, ...]:
        return () if self.axis is None else (self.axis,) if isinstance(self.axis, int) else tuple(self.axis)

    @property
    def is_adapted(self) -> bool:
        # What it would invert are the statistics of other data than that which reaches it.
        return self.mean is not None or self.invert or not self.adapt_in_fit or super().is_adapted

    def adapt(self, data: Any) -> None:
        """Take the statistics from an array, a frame or a source of batches. A flat list counts as one feature."""
        if self.mean is not None:
            raise ValueError("This Normalization was given its mean and variance, so it cannot adapt.")
        try:
            super().adapt(data)
        except ShapeError as error:
            raise ShapeError(f'Normalization "{self.name}" {error}') from None

    def _columns_to_adapt_to(self, frame: Any) -> list[str]:
        # Statistics must stand in the order in which its model already takes these columns.
        known, present = self.data_names.get(("columns", 0), ()), frames.names_of(frame)
        return list(known) if known and set(known) <= set(present) else present

    def _note_columns(self, names: list[str] | None) -> None:
        if names:
            self.data_names = {**self.data_names, ("columns", 0): tuple(names)}

    def values_in(self, given: Any, label: str) -> Array:
        return exact_numbers(given, 2, label)

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        self._measure((x if x.ndim > 1 else x[:, None] for x in parts), self._axes, offsets=not self.invert)

    @property
    def _offset(self) -> Array | None:
        if self.mean is None or self.invert:
            return None if self.invert else super()._offset
        return _offset_for(*np.broadcast_arrays(np.array(self.mean), np.array(self.variance)))

    def _offset_in(self, shape: Sequence[int]) -> Array | None:
        """In the shape in which it meets such an input. An edit may have left it unfit."""
        axes = [normalize_axis(axis, len(shape)) for axis in self._axes if len(shape) > 1]
        sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        if (offset := self._offset) is None or offset.size == 1:
            return offset if offset is None else offset.reshape(())
        return offset.reshape(sizes) if all(map(is_known, sizes)) and offset.size == math.prod(sizes) else None

    def encoded(self, values: Array, label: str) -> Array | None:
        offset = self._offset_in(values.shape)
        return None if offset is None or values.dtype == FLOAT32 else shrunk(values, offset)

    def declared_inputs(self) -> list[Tensor] | None:
        knows_features = self._waiting and self._axes == (-1,) and self.input_shape is None
        return [Input(self._waiting["mean"].shape)] if knows_features else None

    def build(self, x: Node) -> Node:
        axes = sorted(normalize_axis(axis, x.ndim) for axis in self._axes if x.ndim > 1)
        if 0 in axes:
            raise ShapeError("cannot keep statistics along the batch.", axis=0)
        kept = [x.shape[axis] for axis in axes] or [1]
        if self.mean is None:
            statistics = self._statistics(kept, feature_axis=0 if axes == [x.ndim - 1] else None)
        else:
            statistics = [self._given(each, kept) for each in (self.mean, self.variance)]
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        mean, variance = (ops.reshape(each, shape) if each.size > 1 else ops.reshape(each, ()) for each in statistics)
        if self.invert:
            return x.astype(FLOAT32) * deviation(variance) + mean
        return centred(x, mean, self._offset_in(x.shape)) / deviation(variance)

    def _given(self, values: Any, kept: Sequence[int]) -> Node:
        array = np.asarray(values, FLOAT32)
        if array.size > 1 and not may_equal(array.size, int(np.prod(kept, dtype=object))):
            raise ShapeError(f"has statistics for {array.size} features, but its input has {tuple(kept)}.")
        return ops.constant(array)


def nested(array: Array) -> Any:
    return tuple(map(nested, array)) if array.ndim else float(array)
