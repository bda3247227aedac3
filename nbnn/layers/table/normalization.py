"""Standardizes features by statistics of the data."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nbnn.data import frames
from nbnn.errors import DataError, ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import may_equal, normalize_axis
from nbnn.layers.table.adaptive import Adaptive
from nbnn.network.arguments import integer
from nbnn.network.inputs import Input
from nbnn.network.parameter import settle
from nbnn.network.tensor import Tensor

_PART_ELEMENTS = 2**20
_START = {"mean": 0, "variance": 1}


def parts_of(array: Array) -> Iterator[Array]:
    rows = max(_PART_ELEMENTS // max(array[:1].size, 1), 1)
    return (array[start : start + rows] for start in range(0, len(array), rows))


class Standardizing(Adaptive):
    """Keeps a mean and a variance as state, so that they go wherever the weights go."""

    family = "normalization"

    def _start(self) -> None:
        super()._start()
        self._waiting: dict[str, Array] = {}
        """Statistics from before it was connected."""

    @property
    def is_adapted(self) -> bool:
        values = ((role, each.value) for role, each in self.own_parameters.items())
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
        for role, parameter in self.own_parameters.items():
            if values[role].shape != parameter.shape:
                raise ShapeError(
                    f"has features of the shape {parameter.shape}, but the data to adapt to has {values[role].shape}.\n"
                    "Adapt it to the very columns that reach it."
                )
            parameter.value = values[role]
        self._waiting = {} if self.own_parameters else values

    def _measure(self, parts: Iterable[Array], kept: Sequence[int]) -> None:
        """Sums are taken around the first value, so that an offset costs no precision and a constant has variance 0."""
        count, origin, sums = 0, None, np.zeros(())
        for part in parts:
            axes = [normalize_axis(axis, part.ndim) for axis in kept]
            lines = np.moveaxis(part, sorted(axes), range(-len(axes), 0))
            lines = lines.reshape(-1, *(lines.shape[lines.ndim - len(axes) :] or (1,))).astype(np.float64)
            origin = lines[0].copy() if origin is None else origin
            lines -= origin
            count, sums = count + len(lines), sums + np.array([lines.sum(0), np.square(lines).sum(0)])
        if origin is None:
            raise DataError(f"{self.title} cannot adapt to data without rows.")
        mean, square = sums / count
        with np.errstate(over="ignore", invalid="ignore"):
            values = {
                "mean": (origin + mean).astype(FLOAT32),
                "variance": np.maximum(square - mean**2, 0).astype(FLOAT32),
            }
        if not (finite := np.isfinite(values["mean"]) & np.isfinite(values["variance"])).all():
            raise DataError(
                f"{self.title} cannot adapt to feature {finite.argmin()}: it holds NaN, infinity or numbers too large "
                "for float32.\nDrop those rows, or replace the values."
            )
        settle(self.all_parameters(), write=True)
        self._set(values)


def deviation(variance: Node) -> Node:
    """A constant feature is only shifted."""
    result: Node = ops.where(variance > 0, ops.sqrt(variance), 1.0)
    return result


class Normalization(Standardizing):
    """(x - mean) / sqrt(variance), with statistics for each place along `axis`, or one pair for all if that is None.

    Unless `mean` and `variance` are given, they come from `adapt`, or else from the training rows of the first `fit`.
    `invert` goes the other way.
    """

    axis: int | Sequence[int] | None = -1
    mean: Any = None
    variance: Any = None
    invert: bool = False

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
            self.mean, self.variance = _nested(mean), _nested(variance)

    @property
    def _axes(self) -> tuple[int, ...]:
        return () if self.axis is None else (self.axis,) if isinstance(self.axis, int) else tuple(self.axis)

    @property
    def is_adapted(self) -> bool:
        # What it would invert are the statistics of other data than that which reaches it.
        return self.mean is not None or self.invert or super().is_adapted

    def adapt(self, data: Any) -> None:
        """Take the statistics from an array or a frame. Numbers in a flat list count as one feature."""
        if self.mean is not None:
            raise ValueError("This Normalization was given its mean and variance, so it cannot adapt.")
        known = self.data_names.get(("columns", 0), ())
        if frames.is_frame(data) and known and set(known) <= set(frames.names_of(data)):
            # Statistics must stand in the order in which its model already takes these columns.
            data = frames.selected(data, known, "adapt")
        array = frames.numbers_of(data, "the data to adapt to") if frames.is_table(data) else np.asarray(data)
        if array.dtype.kind not in "fiub" or not array.ndim:
            raise DataError(f"Normalization adapts to an array or a frame of numbers, but got {data!r:.80}.")
        try:
            self.adapt_to_parts(parts_of(array if array.ndim > 1 else array[:, None]))
        except ShapeError as error:
            raise ShapeError(f'Normalization "{self.name}" {error}') from None
        if frames.is_frame(data):
            self.data_names = {**self.data_names, ("columns", 0): tuple(frames.names_of(data))}

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        self._measure(parts, self._axes)

    def declared_inputs(self) -> list[Tensor]:
        knows_features = self._waiting and self._axes == (-1,) and self.input_shape is None
        return [Input(self._waiting["mean"].shape)] if knows_features else super().declared_inputs()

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
        x = x.astype(FLOAT32)
        y: Node = x * deviation(variance) + mean if self.invert else (x - mean) / deviation(variance)
        return y

    def _given(self, values: Any, kept: Sequence[int]) -> Node:
        array = np.asarray(values, FLOAT32)
        if array.size > 1 and not may_equal(array.size, int(np.prod(kept, dtype=object))):
            raise ShapeError(f"has statistics for {array.size} features, but its input has {tuple(kept)}.")
        return ops.constant(array)


def _nested(array: Array) -> Any:
    return tuple(map(_nested, array)) if array.ndim else float(array)
