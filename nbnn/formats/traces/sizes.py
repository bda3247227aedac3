"""Sizes that remember how they were worked out, so that a trace can leave them free."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from nbnn.formats.traces.steps import ARITHMETIC
from nbnn.graph.shapes import is_known


@dataclass
class SizeNotes:
    """What a layer did with its free sizes, besides arithmetic."""

    compared_with: set[int] = field(default_factory=set)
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
        return bool(self.value)

    def __hash__(self) -> int:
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
        if isinstance(other, int) and 0 < other < 2**31:
            self.notes.compared_with.add(other)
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
