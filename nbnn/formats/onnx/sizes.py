"""Numbers as they are in each sample, and the formulas that give them from the sizes of tensors."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

import numpy as np

_LARGEST_DIVISOR, _LONGEST_LIST = 64, 8
# Fewer values than this fit some formula by chance.
_LEAST_VALUES = 3
_MANY_SAMPLES = 64
_NO_FORMULA = "uses a number that follows from a free size by no formula that could be found"


class NotExpressible(Exception):
    """Its text goes on from the name of a layer. `origin` is that layer."""

    def __init__(self, problem: str, origin: object = None) -> None:
        super().__init__(problem)
        self.origin = origin


class NoFormula(NotExpressible):
    """More samples may tell which formula it is."""


@dataclass(frozen=True)
class Size:
    """An integer in each sample, or a single one that holds for all. Arithmetic goes sample by sample."""

    values: tuple[int, ...]

    @classmethod
    def of(cls, values: Iterable[int]) -> Size:
        each = tuple(values)
        return cls(each[:1] if len(set(each)) == 1 else each)

    @property
    def fixed(self) -> int | None:
        return self.values[0] if len(self.values) == 1 else None

    def _with(self, other: Size | int, function: Callable[[int, int], int]) -> Size:
        mine, theirs = self.values, other.values if isinstance(other, Size) else (other,)
        count = max(len(mine), len(theirs))
        return Size.of(map(function, mine * (count // len(mine)), theirs * (count // len(theirs))))

    def __add__(self, other: Size | int) -> Size:
        return self._with(other, operator.add)

    def __sub__(self, other: Size | int) -> Size:
        return self._with(other, operator.sub)

    def __mul__(self, other: Size | int) -> Size:
        return self._with(other, operator.mul)

    def __floordiv__(self, other: Size | int) -> Size:
        return self._with(other, operator.floordiv)

    def __mod__(self, other: Size | int) -> Size:
        return self._with(other, operator.mod)


ZERO, ONE = Size((0,)), Size((1,))


def product(sizes: Iterable[Size]) -> Size:
    result = ONE
    for size in sizes:
        result *= size
    return result


class Applied(NamedTuple):
    """An ONNX operator on two formulas."""

    op: str
    left: Formula
    right: Formula


class AsFloat(NamedTuple):
    integer: Formula


class Listed(NamedTuple):
    values: tuple[int, ...]
    place: Formula


Formula = Applied | AsFloat | Listed | Size | float


def require_remainders(size: Size, divisor: int) -> None:
    """Ask for more samples where a rounding could hide between those at hand."""
    if 1 < len(size.values) < _MANY_SAMPLES and len(set((size % divisor).values)) < divisor:
        raise NoFormula(_NO_FORMULA)


def integer_formula(wanted: Size, known: Collection[Size]) -> Formula:
    """`wanted` in terms of the `known` sizes, exactly, in every sample."""
    for formula in _integer_formulas(wanted, known):
        return formula
    raise NoFormula(_NO_FORMULA)


def float_formula(values: Iterable[float], known: Collection[Size]) -> Formula:
    """For factors such as 1 / (height * width), 1 / sqrt(length) and (height - 1) / 7."""
    wanted = np.array(list(values))
    with np.errstate(all="ignore"):
        for power in (1, -1, 2, -2) if (wanted > 0).all() else (1,):
            for formula in _float_formulas(wanted**power, known):
                root = formula if abs(power) == 1 else Applied("Pow", formula, 0.5)
                return root if power > 0 else Applied("Div", 1.0, root)
    raise NoFormula(_NO_FORMULA)


def _integer_formulas(wanted: Size, known: Collection[Size]) -> Iterator[Formula]:
    """The simplest first."""
    if wanted.fixed is not None:
        yield wanted.fixed
    if wanted in known:
        yield wanted
    yield from _products(wanted, list(known))
    # Among few samples, a formula that rounds or limits may fit by chance.
    fits = (_scaled, _limited, _periodic, _listed) if len(wanted.values) >= _MANY_SAMPLES else (_linear,)
    pairs = [(a + b, Applied("Add", a, b)) for a, b in permutations(known, 2)]
    pairs += [(a - b, Applied("Sub", a, b)) for a, b in permutations(known, 2)]
    for terms in ([(x, x) for x in known], pairs):
        for fit in fits:
            for x, formula in terms:
                if len(set(x.values)) >= _LEAST_VALUES:
                    yield from fit(wanted, x, formula)
    if (common := math.gcd(*wanted.values)) > 1:
        yield from (Applied("Mul", each, common) for each in _integer_formulas(wanted // common, known))


def _products(wanted: Size, known: list[Size]) -> Iterator[Formula]:
    for place, x in enumerate(known):
        if wanted % x == ZERO:
            rest = wanted // x
            for factor in _products(rest, known[place:]) if rest.fixed is None else [rest.fixed]:
                yield _simplified("Mul", x, factor)


def _linear(wanted: Size, x: Size, formula: Formula) -> Iterator[Formula]:
    return _scaled(wanted, x, formula, largest_divisor=1)


def _scaled(wanted: Size, x: Size, formula: Formula, largest_divisor: int = _LARGEST_DIVISOR) -> Iterator[Formula]:
    """(x * factor + offset) // divisor."""
    (low, at_low), *_, (high, at_high) = sorted(zip(x.values, wanted.values, strict=True))
    slope = Fraction(at_high - at_low, high - low)
    for near in dict.fromkeys(slope.limit_denominator(most) for most in range(1, largest_divisor + 1)):
        factor, divisor = near.as_integer_ratio()
        gaps = (wanted * divisor - x * factor).values
        # The samples leave one offset, or else the layers only take sizes for which all offsets do the same.
        if max(gaps) - min(gaps) in (0, divisor - 1) and (divisor == 1 or min(wanted.values) >= 0):
            yield _simplified("Div", _simplified("Add", _simplified("Mul", formula, factor), max(gaps)), divisor)


def _limited(wanted: Size, x: Size, formula: Formula) -> Iterator[Formula]:
    """x + offset, held between bounds."""
    low, high = min(wanted.values), max(wanted.values)
    offsets = {mine - theirs for mine, theirs in zip(wanted.values, x.values, strict=True) if low < mine < high}
    if len(offsets) == 1 and Size.of(np.clip((x + min(offsets)).values, low, high).tolist()) == wanted:
        shifted, formula = (x + min(offsets)).values, _simplified("Add", formula, min(offsets))
        formula = Applied("Max", formula, low) if min(shifted) < low else formula
        yield Applied("Min", formula, high) if max(shifted) > high else formula


def _periodic(wanted: Size, x: Size, formula: Formula) -> Iterator[Formula]:
    """Padding up to a multiple: (offset ± x) % period, plus a constant."""
    low = min(wanted.values)
    period = max(wanted.values) - low + 1
    for sign in (1, -1) if len(set(x.values)) > 2 * _LEAST_VALUES else ():
        if (offset := ((wanted - low - x * sign) % period).fixed) is not None:
            turning = _simplified("Add", _simplified("Mul", formula, sign), offset)
            yield _simplified("Add", Applied("Mod", turning, period), low)


def _listed(wanted: Size, x: Size, formula: Formula) -> Iterator[Formula]:
    """Any function of x % period, once each remainder has shown in several sizes."""
    for period in range(2, _LONGEST_LIST + 1):
        table = sorted(set(zip((each % period for each in x.values), wanted.values, strict=True)))
        seen = Counter(each % period for each in set(x.values))
        if len(table) == len(seen) == period and min(seen.values()) >= 2 * _LEAST_VALUES:
            yield Listed(tuple(value for _, value in table), Applied("Mod", formula, period))


def _float_formulas(wanted: np.typing.NDArray[np.float64], known: Collection[Size]) -> Iterator[Formula]:
    def is_constant(values: np.typing.NDArray[np.float64]) -> bool:
        return bool(np.allclose(values, values[0], rtol=1e-6, atol=0))

    if not np.isfinite(wanted).all():
        return
    if np.allclose(wanted, wanted.round(), rtol=1e-12, atol=0):
        whole = Size.of(map(round, wanted.tolist()))
        yield from (AsFloat(formula) for formula in _integer_formulas(whole, known))
    terms = [(x, np.array(x.values, float)) for x in known if len(set(x.values)) >= _LEAST_VALUES]
    for less in (0, 1):
        for x, above in terms:
            top = AsFloat(_simplified("Add", x, -less))
            if is_constant(factors := wanted / (above - less)):
                yield _simplified("Mul", top, float(factors[0]))
            for y, below in terms:
                if is_constant(factors := wanted * (below - less) / (above - less)):
                    bottom = AsFloat(Applied("Max", _simplified("Add", y, -less), 1))
                    yield _simplified("Mul", Applied("Div", top, bottom), float(factors[0]))


def _simplified(op: str, left: Formula, right: Formula) -> Formula:
    return left if right == (0 if op == "Add" else 1) else Applied(op, left, right)
