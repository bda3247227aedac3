"""A size that is free until data arrives, as a formula of the free axes of inputs.

A `Size` acts as the number that it stands for, so shape rules are plain arithmetic, and what cancels leaves an `int`.
In two places Python wants an answer at once: a comparison, and a conversion such as `int(size)` or `math.sqrt(size)`.
A size then answers with its stand-in, its value for huge axes, unless `branches.explored` is listening.
"""

from __future__ import annotations

import hashlib
import math
import operator
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from itertools import combinations_with_replacement
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from nbnn.graph import formulas
from nbnn.graph.build_context import build_context
from nbnn.graph.formulas import ANY, Bounds, Factor, Terms

Number = Any
"""An int, a float or a Size."""
T = TypeVar("T")

LARGEST_KNOWN = 2**56
"""A larger int was worked out from a stand-in."""
_MOST_REMEMBERED, _MOST_MULTIPLIED, _MOST_SUBSTITUTIONS, _LARGEST_POWER = 16, 3, 5, 8


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(size: Size, *others: Any) -> Any:
        if not all(type(each) in (int, Size) or isinstance(each, Real) for each in others):
            return NotImplemented
        operands = map(as_size, others)
        return FUNCTIONS[name](*operands, size) if reflected else FUNCTIONS[name](size, *operands)

    return method


class Size:
    """It is no subclass of int, because `1.0 / size` and `range(size)` would then never come here."""

    def __init__(self, terms: Terms, bounds: Bounds, is_whole: bool = True) -> None:
        self.terms, self.bounds, self.is_whole = terms, bounds, is_whole

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` leads a layer the same way as when its data arrives."""
        return int if self.is_whole else float

    @property
    def factor(self) -> Factor | None:
        """The one that it consists of."""
        match list(self.terms.items()):
            case [((factor,), 1)]:
                return factor
        return None

    @property
    def parts(self) -> tuple[str, tuple[Number, ...]]:
        """The last step of its formula: a name in `FUNCTIONS` or "axis", and the operands."""
        if (factor := self.factor) is not None:
            return factor.op, factor.operands
        # Constants come last, and so do negative terms, where they become a subtraction.
        last = min(self.terms, key=lambda product: (self.terms[product] > 0, formulas.order(product)))
        coefficient, rest = self.terms[last], {each: n for each, n in self.terms.items() if each != last}
        if rest:
            return "add" if coefficient > 0 else "sub", (_whole(rest), _whole({last: abs(coefficient)}))
        if coefficient != 1:
            return "mul", (_whole({last: 1}), coefficient)
        return "mul", (_whole({last[:-1]: 1}), _whole({last[-1:]: 1}))

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("sub"), _method("sub", reflected=True)
    __mul__, __rmul__ = _method("mul"), _method("mul", reflected=True)
    __mod__, __rmod__ = _method("mod"), _method("mod", reflected=True)
    __pow__, __rpow__ = _method("pow"), _method("pow", reflected=True)
    __truediv__, __rtruediv__ = _method("truediv"), _method("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _method("floordiv"), _method("floordiv", reflected=True)
    __neg__, __abs__, __floor__, __ceil__ = map(_method, ("neg", "abs", "floor", "ceil"))

    def __pos__(self) -> Size:
        return self

    def __round__(self, digits: int | None = None) -> Number:
        return _rounded("round", self) if digits is None else _rounded("round", self * 10**digits) / 10**digits

    def __trunc__(self) -> Number:
        return where(at_most(0, self), math.floor(self), math.ceil(self))

    def __divmod__(self, other: Number) -> tuple[Number, Number]:
        return self // other, self % other

    def __rdivmod__(self, other: Number) -> tuple[Number, Number]:
        return other // self, other % self

    def __lshift__(self, bits: int) -> Number:
        return self * 2**bits

    def __rshift__(self, bits: int) -> Number:
        return self // 2**bits

    def __and__(self, mask: Number) -> Number:
        if type(mask) is int and (low := mask if mask >= 0 else ~mask) & (low + 1) == 0:
            return self % (low + 1) if mask >= 0 else self - self % (low + 1)
        return int(self) & int(mask)

    __rand__ = __and__

    def __or__(self, other: Number) -> Number:
        return self + other - (self & other)

    __ror__ = __or__

    def __getattr__(self, name: str) -> Any:
        """The rest of what numbers have, such as `bit_length`."""
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"A size has no {name!r}.")
        return getattr(self.__class__(self), name)

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **settings: Any) -> Any:
        # NumPy hands its scalars over as arrays, when it compares.
        numbers = [each.item() if isinstance(each, np.ndarray) and not each.ndim else each for each in operands]
        if function in _OF_NUMPY and not settings and all(isinstance(each, Real) for each in numbers):
            return _OF_NUMPY[function](*map(as_size, numbers))
        return getattr(function, method)(*(float(each) if is_free(each) else each for each in operands), **settings)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """It stays itself in an array where it can, so that `np.prod(x.shape)` is a formula too."""
        if settled(self) is not self or dtype not in (None, np.dtype(object)):
            return np.array(float(self) if np.dtype(dtype or self.__class__).kind == "f" else int(self), dtype)
        return np.fromiter([self], object).reshape(())

    def __le__(self, other: Number) -> bool:
        return holds(at_most(self, other)) if isinstance(other, Real) else NotImplemented

    def __ge__(self, other: Number) -> bool:
        return holds(at_most(other, self)) if isinstance(other, Real) else NotImplemented

    def __lt__(self, other: Number) -> bool:
        return not holds(at_most(other, self)) if isinstance(other, Real) else NotImplemented

    def __gt__(self, other: Number) -> bool:
        return not holds(at_most(self, other)) if isinstance(other, Real) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if type(other) is Size and self.terms == other.terms:
            return True
        if type(other) is not int and not isinstance(other, Real):
            return NotImplemented
        if not (asker := _asking_module()):
            return holds(equal(self, other))
        # Ops are right either way. Layers and objectives tell layouts apart by it.
        lengths = None if asker.startswith("nbnn.graph.") else build_context().lengths
        return lengths is not None and bool(lengths.are_equal(self, other))

    def __bool__(self) -> bool:
        return bool(_asking_module()) or not holds(equal(self, 0))

    def __hash__(self) -> int:
        # A set compares it with numbers that are never seen here.
        if not _asking_module() and abs(value := int(self)) <= LARGEST_KNOWN:
            return hash(value)
        return hash(frozenset(self.terms.items()))

    def __int__(self) -> int:
        size = self if self.is_whole else math.trunc(self)
        value = _plain(size, int)
        if abs(value) > LARGEST_KNOWN:
            latest = build_context().plain_ints
            for old in [value, *list(latest)[:-_MOST_REMEMBERED]]:
                latest.pop(old, None)
            latest[value] = size
        return cast(int, value)

    def __index__(self) -> int:
        if not self.is_whole:
            raise TypeError(f"{self} is a float, and cannot be used as an integer.")
        return int(self)

    def __float__(self) -> float:
        return float(_plain(self, float))

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.terms, self.bounds, self.is_whole)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        """As in `batch`, `h/2` or `min(t, 10)`. Between whole numbers, `/` rounds down."""
        op, operands = self.parts
        if op == "axis":
            return str(operands[1])
        if op not in _SIGNS:
            return f"{op}({', '.join(map(repr, operands))})"
        sign, binding = _SIGNS[op]
        left, right = (
            f"({each!r})" if is_free(each) and _SIGNS.get(each.parts[0], ("", 9))[1] < binding + side else repr(each)
            for side, each in enumerate(operands)
        )
        return left + sign + right


_SIGNS = {"le": (" <= ", 0), "eq": (" == ", 0), "add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "pow": ("^", 3)}
_SIGNS |= {"floordiv": ("/", 2), "truediv": ("/", 2)}


def _asking_module() -> str:
    """Empty unless it is nbnn's, where `a == b` skips work and means "for all sizes". Other code may branch."""
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    name: str = frame.f_globals.get("__name__", "")
    return name if name.startswith("nbnn.") else ""


def is_free(number: object) -> bool:
    return type(number) is Size


def free_axis(name: str, label: str = "", usual: int | None = None) -> int:
    """The size of an input's axis. Those of one name are equal. It prints as `label`, and `usual` is its stand-in."""
    return cast(int, _function("axis", (name, label or name, usual), (1, math.inf), identity=(name, usual)))


def as_size(number: Number) -> Number:
    """A Python number or a Size. An int that was worked out from stand-ins becomes free again."""
    if type(number) is Size:
        return number
    if type(number) is not int:
        return as_size(int(number)) if isinstance(number, Integral) else as_number(float(number))
    if abs(number) <= LARGEST_KNOWN:
        return number
    bounds = (1, math.inf) if number > 0 else (-math.inf, -1)
    return _recovered(number) or _function("axis", ("", "?", number), bounds, identity=number)


def as_number(number: Any) -> Any:
    """For an op's argument: the formula that it is the plain value of, if there is one, or else itself."""
    if type(number) is int:
        return number if abs(number) <= LARGEST_KNOWN else _recovered(number) or number
    watching = build_context().size_observer if isinstance(number, float) and not is_free(number) else None
    return number if watching is None else watching.recovered(number)


def _recovered(number: int) -> Size | None:
    """Stand-ins are huge and random, so no product of them comes near this number but the one that it was made from."""
    latest = list(build_context().plain_ints.items())[::-1]
    for count in range(1, _MOST_MULTIPLIED + 1):
        for chosen in combinations_with_replacement(latest, count):
            product = math.prod(value for value, _ in chosen)
            times = (2 * number + product) // (2 * product)
            if times and max(abs(times), abs(offset := number - times * product)) < 2**24:
                return cast(Size, math.prod(size for _, size in chosen) * times + offset)
    return None


def _plain(size: Number, kind: type) -> Any:
    watching = build_context().size_observer
    return stand_in(size) if watching is None or not is_free(size) else watching.converted(size, kind)


def holds(test: Number) -> bool:
    """The outcome of `at_most` or `equal`."""
    if not is_free(test):
        return bool(test)
    if test.factor is None:
        return not holds(1 - test)
    watching = build_context().size_observer
    return bool(stand_in(test)) if watching is None else watching.outcome(test)


def may_hold(test: Number) -> bool:
    """For a check that free sizes pass. A graph that runs with them then serves only the lengths that do."""
    if is_free(test) and (lengths := build_context().lengths):
        lengths.require(test)
    return is_free(test) or bool(test)


def folded(number: Number, axis: Callable[[Size], T], functions: Mapping[str, Callable[..., T]]) -> T:
    """Work a formula out, from the value of each axis and with these functions for its steps."""
    known: dict[Size, T] = {}

    def value_of(size: Number) -> Any:
        if is_free(size) and size not in known:
            op, operands = size.parts
            if op == "where" and type(test := value_of(operands[0])) in (bool, int):  # The other may have no value.
                return value_of(operands[1] if test else operands[2])
            known[size] = axis(size) if op == "axis" else functions[op](*map(value_of, operands))
        return known[size] if is_free(size) else size

    return cast(T, value_of(number))


def axes_in(number: Number) -> set[Size]:
    """The free axes that it is worked out from."""
    if not is_free(number):
        return set()
    op, operands = number.parts
    return {number} if op == "axis" else set().union(*map(axes_in, operands))


def stand_in(number: Number, shift: int = 0) -> Number:
    def huge(axis: Size) -> int:
        name, _, usual = axis.parts[1]
        return usual or 2**120 + int.from_bytes(hashlib.sha256(name.encode()).digest()[:15]) + shift

    return folded(number, huge, FUNCTIONS | {"within": lambda size, limit: size})


def settled(size: Number) -> Number:
    """The one value that it has for all long axes, as `min(t, 10)` has, or else the size itself."""
    if is_free(size) and size.parts[0] != "axis":
        with suppress(ArithmeticError, ValueError):
            if 0 < (value := stand_in(size)) <= LARGEST_KNOWN and value == stand_in(size, 1) == stand_in(size, 5041):
                return value
    return size


def bounds(number: Number, depth: int = _MOST_SUBSTITUTIONS) -> Bounds:
    """What it is sure to lie between. Putting bounds in the place of a function shows that `h - h/2` is positive."""
    if not is_free(number):
        return number, number
    if not number.is_whole:
        return cast(Bounds, number.bounds)
    found = [number.bounds, formulas.bounds_of(number.terms)]
    plain = (product[0] for product in number.terms if len(product) == 1 and _is_piecewise_linear(product[0]))
    if depth and (factor := max(plain, key=lambda each: each.depth, default=None)) is not None:
        times, (a, b) = number.terms[factor,], factor.operands
        rest = _whole({product: n for product, n in number.terms.items() if product != (factor,)})
        if factor.op == "floordiv":
            low, high = bounds(rest * b + a * times, depth - 1)
            low, high = low - max(times, 0) * (b - 1), high - min(times, 0) * (b - 1)
            found.append((-_floored(-low, b), _floored(high, b)))
        else:
            pick = max if (factor.op == "max") == (times > 0) else min
            lows, highs = zip(*(bounds(rest + each * times, depth - 1) for each in (a, b)), strict=True)
            found.append((pick(lows), pick(highs)))
    return max(low for low, _ in found), min(high for _, high in found)


def _is_piecewise_linear(factor: Factor) -> bool:
    return factor.op in ("min", "max", "within") or (factor.op == "floordiv" and type(factor.operands[1]) is int)


def _floored(bound: Any, divisor: int) -> Any:
    return bound if bound in ANY else bound // divisor


def is_empty(size: Number) -> bool:
    """Whether it is below 1 whatever the axes are."""
    return bool(size.bounds[0] < 1 and bounds(size)[1] < 1 if type(size) is Size else size < 1)


def at_least(size: Number, least: int) -> Number:
    """The same size, now known to be no smaller, as that of an array is at least 1."""
    if not is_free(size) or size.bounds[0] >= least:
        return size
    return _whole(size.terms, (least, max(bounds(size)[1], least)))


def _terms(number: Number) -> Terms:
    return number.terms if type(number) is Size else {(): number} if number else {}


def _rough(number: Number) -> Bounds:
    return number.bounds if type(number) is Size else (number, number)


def _are_whole(*numbers: Number) -> bool:
    return all(each.is_whole if type(each) is Size else type(each) is int for each in numbers)


def _whole(terms: Terms, limits: Bounds | None = None) -> Number:
    if not any(terms):
        return terms.get((), 0)
    low, high = limits or formulas.bounds_of(terms)
    return low if low == high else Size(terms, (low, high))


def _function(
    op: str, operands: tuple[Any, ...], limits: Bounds = ANY, is_whole: bool = True, identity: object = None
) -> Number:
    if is_whole and limits[0] == limits[1]:
        return int(limits[0])
    inside = [factor.depth for each in operands if is_free(each) for product in each.terms for factor in product]
    identity = identity or [sorted(each.terms.items()) if is_free(each) else each for each in operands]
    factor = Factor.of(op, operands, identity, limits, is_whole, max(inside, default=0) + 1)
    return Size({(factor,): 1}, limits, is_whole)


def _real(op: str, *operands: Number) -> Number:
    """Floats are not rearranged, so that they round as they will when the sizes are known."""
    keeps_sign = op not in ("sub", "neg") and all(_rough(each)[0] >= 0 for each in operands)
    return _function(op, operands, (0, math.inf) if keeps_sign else ANY, is_whole=False)


def _add(a: Number, b: Number) -> Number:
    if not _are_whole(a, b):
        return _real("add", a, b)
    return _whole(formulas.added(_terms(a), _terms(b)), tuple(map(operator.add, _rough(a), _rough(b))))


def _subtract(a: Number, b: Number) -> Number:
    return a + b * -1 if _are_whole(a, b) else _real("sub", a, b)


def _multiply(a: Number, b: Number) -> Number:
    if not _are_whole(a, b):
        return _real("mul", a, b)
    return _whole(formulas.multiplied(_terms(a), _terms(b)), formulas.product_bounds(_rough(a), _rough(b)))


def _floor_divide(a: Number, b: Number) -> Number:
    if not is_free(b) and not b:
        raise ZeroDivisionError(f"{a} is divided by zero.")
    if not _are_whole(a, b):
        return _real("float", math.floor(a / b))
    (low, high), least = _rough(a), _rough(b)[0]
    if is_free(b):
        if (exact := formulas.quotient(_terms(a), b.terms)) is not None:
            return at_least(_whole(exact), 1) if min(low, least) > 0 else _whole(exact)
        return _function("floordiv", (a, b), (0, high) if min(low, least) >= 0 else ANY)
    if b < 0:
        return -a // -b
    multiples = {product: n // b for product, n in a.terms.items() if not (product and n % b)}
    rest, limits = formulas.added(a.terms, multiples, -b), (_floored(low, b), _floored(high, b))
    return _whole(formulas.added(_terms(_rounded_down(_whole(rest), b)), multiples), limits)


def _rounded_down(a: Number, b: int) -> Number:
    """One spelling for each quotient, so that two ways to halve a map are seen to agree."""
    if not is_free(a):
        return a // b
    if formulas.leading_coefficient(a.terms) < 0:
        return -((b - 1 - a) // b)
    if (common := math.gcd(b, *(n for product, n in a.terms.items() if product))) > 1:
        return _whole({product: n // common for product, n in a.terms.items() if n // common}) // (b // common)
    inner = a - a.terms.get((), 0)
    if is_free(inner) and inner.parts[0] == "floordiv" and type(divisor := inner.parts[1][1]) is int:
        return (inner.parts[1][0] + (a - inner) * divisor) // (divisor * b)
    return _function("floordiv", (a, b), (_floored(a.bounds[0], b), _floored(a.bounds[1], b)))


def _remainder(a: Number, b: Number) -> Number:
    rest = a - a // b * b
    return _whole(rest.terms, (0, _rough(b)[1] - 1)) if is_free(rest) and rest.is_whole and _rough(b)[0] >= 0 else rest


def _divide(a: Number, b: Number) -> Number:
    if is_free(a) and is_free(b) and _are_whole(a, b):
        mine, theirs = (formulas.leading_coefficient(each.terms) for each in (a, b))
        if a * theirs == b * mine:
            return mine / theirs
    return _real("truediv", a, b)


def _power(a: Number, b: Number) -> Number:
    if _are_whole(a, b) and not is_free(b) and 0 <= b <= _LARGEST_POWER:
        return reduce(operator.mul, [a] * b, 1)
    if _are_whole(a, b) and _rough(b)[0] >= 0:
        return _rounded("round", _real("pow", a, b))
    return _real("pow", a, b)


def _rounded(op: str, x: Size) -> Number:
    if x.is_whole:
        return x
    inner, operands = x.parts
    if inner == "truediv" and op != "round" and _are_whole(*operands):
        a, b = operands
        return a // b if op == "floor" else -(-a // b)
    return operands[0] if inner == "float" else _function(op, (x,), x.bounds)


def _extreme(op: str, a: Number, b: Number) -> Number:
    pick: Any = max if op == "max" else min
    limits = tuple(map(pick, _rough(a), _rough(b)))
    if not _are_whole(a, b):
        return _function(op, (a, b), limits, is_whole=False)
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (op == "max") else b
    if is_free(b) and op != "within" and (not is_free(a) or sorted(b.terms.items()) < sorted(a.terms.items())):
        a, b = b, a
    return _function(op, (a, b), limits)


def _compared(op: str, a: Number, b: Number) -> Number:
    """Whole numbers are compared as `form <= bound` or `form == bound`, with one form for all tests of it."""
    if type(b) is float and _are_whole(a) and math.isfinite(b):
        return _compared(op, a, math.floor(b)) if op == "le" or b.is_integer() else 0
    if type(a) is float and _are_whole(b) and math.isfinite(a):
        return _compared(op, math.ceil(a), b) if op == "le" or a.is_integer() else 0
    is_whole = _are_whole(a, b)
    (low, high), (least, most) = (bounds(a - b), (0, 0)) if is_whole else (_rough(a), _rough(b))
    if low > most or most == -math.inf or low == math.inf or (op == "eq" and (high < least or least == math.inf)):
        return 0
    if high <= least and (op == "le" or low >= most):
        return 1
    if not is_whole:
        return _function(op, (a, b), (0, 1))
    bound = -(a - b).terms.get((), 0)
    form = a - b + bound
    if formulas.leading_coefficient(form.terms) > 0:
        return _function(op, (form, bound), (0, 1))
    return _function(op, (-form, -bound), (0, 1)) if op == "eq" else 1 - _function(op, (-form, -bound - 1), (0, 1))


def _chosen(test: Number, a: Number, b: Number) -> Number:
    if not is_free(test) or a == b:
        return a if test else b
    (low, high), (least, most) = _rough(a), _rough(b)
    return _function("where", (test, a, b), (min(low, least), max(high, most)), _are_whole(a, b))


def _for_sizes_too(on_numbers: Callable[..., Any], on_sizes: Callable[..., Any]) -> Callable[..., Any]:
    def function(*numbers: Number) -> Number:
        return on_sizes(*numbers) if Size in map(type, numbers) else on_numbers(*numbers)

    return function


minimum = _for_sizes_too(min, lambda a, b: _extreme("min", as_size(a), as_size(b)))
maximum = _for_sizes_too(max, lambda a, b: _extreme("max", as_size(a), as_size(b)))
within = _for_sizes_too(min, lambda size, limit: _extreme("within", size, limit))
"""The minimum of a free size and a known limit that it is expected to keep to, so it never settles at that limit."""
at_most = _for_sizes_too(lambda a, b: int(a <= b), lambda a, b: _compared("le", as_size(a), as_size(b)))
equal = _for_sizes_too(lambda a, b: int(a == b), lambda a, b: _compared("eq", as_size(a), as_size(b)))
where = _for_sizes_too(lambda test, a, b: a if test else b, _chosen)
as_float32 = _for_sizes_too(lambda x: float(np.float32(x)), lambda x: _real("float32", x))

# Saved traces refer to these names.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": _for_sizes_too(operator.add, _add),
    "sub": _for_sizes_too(operator.sub, _subtract),
    "mul": _for_sizes_too(operator.mul, _multiply),
    "truediv": _for_sizes_too(operator.truediv, _divide),
    "floordiv": _for_sizes_too(operator.floordiv, _floor_divide),
    "mod": _for_sizes_too(operator.mod, _remainder),
    "pow": _for_sizes_too(operator.pow, _power),
    "neg": lambda x: x * -1,
    "abs": _for_sizes_too(abs, lambda x: maximum(x, -x)),
    "floor": _for_sizes_too(math.floor, lambda x: _rounded("floor", x)),
    "ceil": _for_sizes_too(math.ceil, lambda x: _rounded("ceil", x)),
    "round": round,
    "float": _for_sizes_too(float, lambda x: _real("float", x) if x.is_whole else x),
    "float32": as_float32,
    "sqrt": _for_sizes_too(math.sqrt, lambda x: _real("sqrt", x)),
    "min": minimum,
    "max": maximum,
    "within": within,
    "le": at_most,
    "eq": equal,
    "where": where,
}
_OF_NUMPY: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: lambda a, b: holds(equal(a, b)),
    np.not_equal: lambda a, b: not holds(equal(a, b)),
    np.minimum: minimum,
    np.maximum: maximum,
    np.sqrt: FUNCTIONS["sqrt"],
    np.floor: lambda x: x if x.is_whole else FUNCTIONS["float"](math.floor(x)),
    np.ceil: lambda x: x if x.is_whole else FUNCTIONS["float"](math.ceil(x)),
}
