"""Sizes that remember how they were worked out, so that a trace can leave them free."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

from nbnn.formats.native.traces.steps import ARITHMETIC
from nbnn.graph.shapes import is_known

_MOST_SEARCHED, _MOST_TURNS = 4096, 2


class SizeTest(NamedTuple):
    """A comparison of a free number."""

    name: str
    left: "FreeNumber"
    right: Any

    def outcome_at(self, sizes: Mapping[int, int] | int) -> bool | None:
        """For these sizes by stand-in, or for one size in place of all. None if it has no value there."""
        try:
            return bool(getattr(operator, self.name)(_value_at(self.left, sizes), _value_at(self.right, sizes)))
        except (KeyError, ArithmeticError, ValueError):
            return None

    def turning_points(self) -> set[int]:
        """The number that it compares with, and for a computed size the first sizes at which the outcome changes."""
        points = {int(self.right)} if not isinstance(self.right, FreeNumber) and self.right >= 1 else set()
        if self.left.op == "size":
            return points
        turns = (size for size in range(2, _MOST_SEARCHED) if self.outcome_at(size) != self.outcome_at(size - 1))
        return points | set(islice(turns, _MOST_TURNS))


def _value_at(number: Any, sizes: Mapping[int, int] | int) -> Any:
    if not isinstance(number, FreeNumber):
        return number
    if number.op == "size":
        return sizes if isinstance(sizes, int) else sizes[number.value]
    name, *operands = number.args
    return ARITHMETIC[name](*(_value_at(each, sizes) for each in operands))


@dataclass
class SizeNotes:
    """What a layer did with its free sizes, besides arithmetic."""

    tests: list[SizeTest] = field(default_factory=list)
    converted: dict[float, "FreeNumber"] = field(default_factory=dict)
    """By value. A stand-in is huge and random, so the plain number that `int` gave can be recognised later."""


class FreeNumber:
    """Acts as `value`, and is the result of the step `op(*args)`.

    It is no subclass of int, because `1.0 / size` would then never come here.
    """

    # Makes `np.float32(2) * size` come here too.
    __array_priority__ = 1

    def __init__(self, value: Any, op: str, args: tuple[Any, ...], notes: SizeNotes) -> None:
        self.value, self.op, self.args, self.notes = value, op, args, notes

    def derive(self, name: str, *operands: Any) -> "FreeNumber":
        value = ARITHMETIC[name](*map(plain, operands))
        return (FreeSize if isinstance(value, Integral) else FreeNumber)(value, "number", (name, *operands), self.notes)

    def __int__(self) -> int:
        if not is_known(self.value):
            self.notes.converted.setdefault(int(self.value), self if self.op == "size" else self.derive("floor", self))
        return int(self.value)

    def __float__(self) -> float:
        if not is_known(self.value) and self.value > 0:
            # `math.sqrt` comes here, and scaling by a root of a length is common.
            root = self.derive("sqrt", self)
            for each in (self.derive("float", self), root, self.derive("truediv", 1, root)):
                self.notes.converted.setdefault(each.value, each)
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __hash__(self) -> int:
        # A set or a dict compares it with keys that are not seen here.
        self.notes.tests.append(SizeTest("eq", self, 0))
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class FreeSize(FreeNumber):
    """A whole one."""

    __index__ = FreeNumber.__int__


def plain(number: Any) -> Any:
    return number.value if isinstance(number, FreeNumber) else number


def _arithmetic(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: FreeNumber, *others: Any) -> Any:
        if not all(isinstance(each, Real) for each in others):
            return NotImplemented
        return self.derive(name, *others, self) if reflected else self.derive(name, self, *others)

    return method


def _comparison(name: str) -> Callable[..., Any]:
    def method(self: FreeNumber, other: Any) -> Any:
        if not isinstance(other, Real):
            return NotImplemented
        # Larger numbers are stand-ins, or the bound that tells them from known sizes.
        if isinstance(other, FreeNumber) or abs(plain(other)) < 2**31:
            self.notes.tests.append(SizeTest(name, self, other))
        return getattr(operator, name)(self.value, plain(other))

    return method


def _complete_number_types() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        setattr(FreeNumber, f"__{name}__", _arithmetic(name))
        setattr(FreeNumber, f"__r{name}__", _arithmetic(name, reflected=True))
    for name in ("neg", "abs", "ceil", "floor", "round"):
        setattr(FreeNumber, f"__{name}__", _arithmetic(name))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        setattr(FreeNumber, f"__{name}__", _comparison(name))
    Real.register(FreeNumber)
    Integral.register(FreeSize)


_complete_number_types()
