"""Lengths that a program is told as it runs. Each has a capacity, for which the program's arrays are laid out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from nbnn.graph import sizes
from nbnn.graph.build_context import building
from nbnn.graph.dtype import FLOAT32, INT32, DType
from nbnn.graph.node import Array, Node, full, variable
from nbnn.graph.shapes import Shape
from nbnn.graph.sizes import Number, Size, is_free

_MOST_NUMBERS = 64
_CAPACITIES_IN_AN_OCTAVE = 8


class NeedsExactLength(Exception):
    """A graph does something with a length that no one program can do for several."""


def capacity_for(length: int, least_step: int) -> int:
    """It is less than twice the length. Beyond eight of the least steps, it is at most an eighth more."""
    octave = 1 << length.bit_length() - 1
    return length + -length % max(min(least_step, octave), octave // _CAPACITIES_IN_AN_OCTAVE)


class PaddedShapes(NamedTuple):
    """What the arrays that share a program have in common."""

    shapes: tuple[Shape, ...]
    """A free axis has the complement of its length's number, which is negative."""
    capacities: tuple[int, ...]

    def with_lengths(self, lengths: Sequence[int]) -> list[Shape]:
        return [tuple(lengths[~size] if size < 0 else size for size in shape) for shape in self.shapes]

    @classmethod
    def of(cls, shapes: Sequence[Shape], free: Sequence[Sequence[int]], least_step: int) -> tuple[Self, list[int]]:
        """With the lengths. Equal ones are taken for one and the same, and an axis of 1 stays as it is."""
        numbers: dict[int, int] = {}
        marked = tuple(
            tuple(~numbers.setdefault(n, len(numbers)) if axis in axes and n > 1 else n for axis, n in enumerate(shape))
            for shape, axes in zip(shapes, free, strict=True)
        )
        return cls(marked, tuple(capacity_for(length, least_step) for length in numbers)), list(numbers)


def _value_of(size: Number, lengths: Mapping[Size, int]) -> Number:
    return sizes.folded(size, lengths.__getitem__, sizes.FUNCTIONS)


class Lengths:
    """Code that compares them gets the outcome at their capacities, so its graph serves the lengths that agree."""

    def __init__(self, capacities: Sequence[int]) -> None:
        self._axes: list[Any] = [sizes.free_axis(f"length {place}", "t") for place in range(len(capacities))]
        self.variables = [variable((_MOST_NUMBERS,), dtype, "lengths") for dtype in (INT32, FLOAT32)]
        """They hold each formula of the lengths that the program uses."""
        self._capacities: dict[Size, Number] = dict(zip(self._axes, capacities, strict=True))
        self._outcomes: dict[Size, bool] = {}
        self._extents: set[Number] = set()
        self._numbers: dict[DType, dict[Size, Node]] = {INT32: {}, FLOAT32: {}}

    def free_shapes(self, padded: PaddedShapes) -> list[Shape]:
        return padded.with_lengths(self._axes)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with building(size_observer=self, lengths=self):
            yield

    def outcome(self, test: Size) -> bool:
        return self._outcomes.setdefault(test, bool(self.capacity(test)))

    def are_equal(self, size: Size, other: Number) -> bool:
        """For a layer's `==`, which must go the way that it goes at the exact length."""
        mine, theirs = sizes.axes_in(size), sizes.axes_in(other)
        if not (mine | theirs).issubset(self._capacities) or not (theirs or other in (1, self.capacity(size))):
            return False
        if not is_free(test := sizes.equal(size, other)):
            return bool(test)
        # A capacity often equals another, or a width, by chance. The program then serves the lengths that differ.
        is_lasting = theirs == mine or other in (1, sizes.settled(size))
        return self.outcome(test) if is_lasting else self._outcomes.setdefault(test, False)

    def converted(self, size: Size, kind: type) -> Any:
        # The code that asks may catch the error, and go another way.
        self._outcomes[sizes.equal(size, self.capacity(size))] = True
        raise NeedsExactLength(f"It makes a plain {kind.__name__} of {size}.")

    def recovered(self, number: float) -> float:
        return number

    def require(self, test: Number) -> None:
        """Of the capacities now, and later of each length that is served."""
        if not (self.outcome(test) if is_free(test) else test):
            raise NeedsExactLength(f"{test} does not hold at the capacity.")

    def capacity(self, size: Number) -> Number:
        if is_free(size) and size not in self._capacities:
            self._capacities[size] = _value_of(size, self._capacities)
        return self._capacities[size] if is_free(size) else size

    def padded_shape(self, shape: Shape) -> Shape:
        self._extents.update(filter(is_free, shape))
        return tuple(map(self.capacity, shape))

    def number(self, size: Number, dtype: DType = INT32) -> Node:
        """A scalar with the value that it has as the program runs."""
        if not is_free(size):
            return full((), size, dtype)
        known = self._numbers[dtype]
        if size not in known:
            if len(known) == _MOST_NUMBERS:
                raise NeedsExactLength(f"It has more than {_MOST_NUMBERS} formulas of its lengths.")
            known[size] = self.variables[dtype == FLOAT32][len(known)]
        return known[size]

    def shape_at(self, shape: Shape, lengths: Sequence[int]) -> Shape:
        given = dict(zip(self._axes, lengths, strict=True))
        return tuple(_value_of(size, given) for size in shape)

    def values_at(self, lengths: Sequence[int]) -> list[Array] | None:
        """For `variables`. None if the program does not serve these lengths."""
        given = dict(zip(self._axes, lengths, strict=True))
        try:
            if any(bool(_value_of(test, given)) != outcome for test, outcome in self._outcomes.items()):
                return None
            if not all(0 < _value_of(size, given) <= self.capacity(size) for size in self._extents):
                return None
            found = [([_value_of(size, given) for size in each], dtype) for dtype, each in self._numbers.items()]
            return [np.array(values + [0] * (_MOST_NUMBERS - len(values)), dtype) for values, dtype in found]
        except (ArithmeticError, LookupError, ValueError):
            return None


def padded_array(array: Array, shape: Shape) -> Array:
    """The last elements are repeated."""
    for axis, (size, capacity) in enumerate(zip(array.shape, shape, strict=True)):
        if size < capacity:
            array = array[(*[slice(None)] * axis, np.minimum(np.arange(capacity), size - 1))]
    return array
