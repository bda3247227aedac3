"""Follows Python code down both sides of each comparison of free sizes that their formulas leave open."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Generic, TypeVar

from nbnn.errors import FormatError
from nbnn.graph import sizes
from nbnn.graph.build_context import building
from nbnn.graph.formulas import Bounds
from nbnn.graph.sizes import Number, Size

T = TypeVar("T")

_MOST_PATHS, _MOST_NESTED, _MOST_LISTED = 64, 8, 16
LOST_SIZE = (
    "it computes with a plain number that int, float or a function of math has made of a free size. "
    "Compute with the size itself, as in n // 2, n ** 0.5 or math.ceil(n / 3), or with nbnn.ops."
)


@dataclass(frozen=True, eq=False)
class Branch(Generic[T]):
    test: Size
    then: T | Branch[T]
    otherwise: T | Branch[T]

    @property
    def depth(self) -> int:
        return 1 + max(each.depth if isinstance(each, Branch) else 0 for each in (self.then, self.otherwise))


def leaves_of(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Branch):
        yield from leaves_of(tree.then)
        yield from leaves_of(tree.otherwise)
    else:
        yield tree


class Unfollowable(FormatError):
    """What the code does at some sizes cannot be found out."""


@dataclass
class Notes:
    """What code did with free sizes, besides arithmetic."""

    conversions: set[type] = field(default_factory=set)
    """Of int and float. What it did with such a plain number is unseen, unless the number reached an op."""
    landmarks: set[int] = field(default_factory=set)
    """Sizes near which it may act otherwise."""


class _Path:
    """One run of the code. Comparisons get the `given` outcomes, and further ones those of the stand-ins."""

    def __init__(self, given: Mapping[Size, bool], notes: Notes) -> None:
        self.outcomes, self.notes = dict(given), notes
        self.has_converted = False
        """Since the latest comparison."""
        self._floats: dict[float, Size] = {}

    def outcome(self, test: Size) -> bool:
        if test not in self.outcomes:
            op, (form, bound) = test.parts
            if type(bound) is int:
                low, high = self._bounds(form)
                if bound < low or bound > high or (bound == high and (op == "le" or low == high)):
                    return bool(bound >= high if op == "le" else bound == low)
                self.notes.landmarks.add(bound)
            self.outcomes[test] = bool(sizes.stand_in(test))
        self.has_converted = False
        return self.outcomes[test]

    def _bounds(self, size: Number) -> Bounds:
        """With what the outcomes so far say about it."""
        low, high = sizes.bounds(size)
        for test, outcome in self.outcomes.items():
            op, (form, bound) = test.parts
            for sign in (1, -1) if type(bound) is int and (outcome or op == "le") else ():
                if type(shift := size - form * sign) is int:
                    ends = (bound, bound) if op == "eq" else (-math.inf, bound) if outcome else (bound + 1, math.inf)
                    least, most = sorted(end * sign + shift for end in ends)
                    low, high = max(low, least), min(high, most)
        return low, high

    def converted(self, size: Size, kind: type) -> Any:
        (low, high), value = self._bounds(size), sizes.stand_in(size)
        if size.is_whole and high - low < _MOST_LISTED and (kind is int or sizes.settled(size) is size):
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if sizes.holds(sizes.at_most(size, middle)) else (middle + 1, high)
            return low
        if kind is int and not low <= value <= high:
            raise Unfollowable(f"it needs the free size {size} as a plain int, as a Python loop does. Use ops.scan.")
        self.has_converted = True
        self.notes.conversions.add(kind)
        self.notes.landmarks.update(_numbers_in_caller())
        if kind is int or not value:
            return value
        # No other number is a simple multiple of this one, so it is recognised when it reaches an op.
        value *= 1 + random.Random(repr(size.terms)).uniform(1, 2) * 2**-20
        whole = sizes.FUNCTIONS["float"](size)
        forms = {value: whole} | ({math.sqrt(value): sizes.FUNCTIONS["sqrt"](size)} if value > 0 else {})
        self._floats |= forms | {1 / plain: 1 / form for plain, form in forms.items()}
        if 2**-126 < abs(value) < 2**127:
            self._floats[sizes.as_float32(value)] = sizes.as_float32(size)
        return value

    def recovered(self, number: float) -> Number:
        for value, size in self._floats.items():
            if 1e-6 < abs(ratio := number / value) < 1e6:
                times = float(Fraction(ratio).limit_denominator(1000))
                if math.isclose(ratio, times, rel_tol=1e-15):
                    return size if times == 1 else size * times
        return number


def _numbers_in_caller() -> Iterator[int]:
    """The integers written in the function that converts a size, any of which it may compare that with."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("nbnn."):
        frame = frame.f_back
    for constant in frame.f_code.co_consts:
        group = constant if isinstance(constant, tuple | frozenset) else [constant]
        yield from (each for each in group if type(each) is int)


def explored(
    function: Callable[[], T], notes: Notes | None = None, is_needless: Callable[[Branch[T]], bool] = lambda _: False
) -> T | Branch[T]:
    """The result of `function`, or a tree of results if it compares free sizes. It is called once for each.

    Sizes at which it raises an error have no result, and are left out. Of two results that `is_needless` to tell
    apart, `otherwise` serves for both.
    """
    found, count = notes or Notes(), 0

    def walk(given: Mapping[Size, bool]) -> Any:
        nonlocal count
        if (count := count + 1) > _MOST_PATHS:
            raise Unfollowable(f"its comparisons of free sizes have more than {_MOST_PATHS} outcomes. Use ops.where.")
        path = _Path(given, found)
        result: Any
        try:
            with building(size_observer=path, plain_ints={}):
                result = function()
        except (ValueError, AssertionError, RuntimeError, LookupError) as error:
            # After a conversion, the stand-in may be what it refuses.
            if isinstance(error, FormatError) or path.has_converted:
                raise
            result = error
        outcomes = list(path.outcomes.items())
        for place in reversed(range(len(given), len(outcomes))):
            test, outcome = outcomes[place]
            other = walk({**dict(outcomes[:place]), test: not outcome})
            result = joined(test, *((result, other) if outcome else (other, result)))
        return result

    def joined(test: Size, then: Any, otherwise: Any) -> Any:
        if isinstance(then, Exception) or isinstance(otherwise, Exception):
            return otherwise if isinstance(then, Exception) else then
        if (branch := Branch(test, then, otherwise)).depth == 1 and is_needless(branch):
            return otherwise
        if branch.depth > _MOST_NESTED:
            raise Unfollowable(f"it nests more than {_MOST_NESTED} comparisons of free sizes. Use ops.where.")
        return branch

    if isinstance(tree := walk({}), Exception):
        raise tree
    return tree  # type: ignore[no-any-return]
