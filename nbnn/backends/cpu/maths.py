"""The scalar functions, on vectors. LLVM's own exp and log would call the C library once for each lane.

Nothing here lets LLVM fuse a multiply with an add by itself: a value that two kernels compute must have the same bits
in both, since one may look for the maximum that the other found.
"""

import math
from collections.abc import Callable, Sequence

from nbnn.backends.cpu.code import Code, Value, literal

# The instruction for floats, and the one for integers or booleans.
_INSTRUCTIONS = {
    "add": ("fadd", "add"),
    "subtract": ("fsub", "sub"),
    "multiply": ("fmul", "mul"),
    "divide": ("fdiv", ""),
    "less": ("fcmp olt", "icmp slt"),
    "less_equal": ("fcmp ole", "icmp sle"),
    "equal": ("fcmp oeq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne"),
    "and": ("", "and"),
    "or": ("", "or"),
    "xor": ("", "xor"),
    "shift_right": ("", "lshr"),
}
# Rough costs in cycles a vector, where it is not half of one.
CYCLES = {"divide": 5, "sqrt": 8, "exp": 10, "log": 16, "tanh": 24, "erf": 28, "remainder": 40}
POLYNOMIALS = {"exp", "log", "tanh", "erf"}


def apply(code: Code, function: str, args: Sequence[Value], element: str) -> Value:
    """`element` is the type of the result."""
    if function in _INSTRUCTIONS:
        return code.binary(_INSTRUCTIONS[function][args[0].element != "float"], *args)
    if function in ("maximum", "minimum"):
        return _extreme(code, function == "maximum", *args)
    if function in ("sqrt", "floor"):
        return code.math(function, *args)
    if function == "cast":
        return _cast(code, args[0], element)
    return _COMPOSED[function](code, *args)


def neutral(function: str, element: str, lanes: int) -> Value:
    """The value that a fold starts from."""
    lowest, highest = (-math.inf, math.inf) if element == "float" else (-(2**31), 2**31 - 1)
    return literal({"add": 0, "maximum": lowest, "minimum": highest}[function], element, lanes)


def _like(x: Value, number: float) -> Value:
    return literal(number, x.element, x.lanes)


def _extreme(code: Code, largest: bool, a: Value, b: Value) -> Value:
    if a.element != "float":
        return code.math("smax" if largest else "smin", a, b)
    # One instruction, which keeps a NaN in a. A NaN in b needs more, unless b is a number in the source.
    result = code.select(code.binary("fcmp ogt" if largest else "fcmp olt", b, a), b, a)
    is_number = b.name.startswith("splat") and "0x7ff8" not in b.name
    return result if is_number else code.select(code.binary("fcmp uno", b, b), b, result)


def _cast(code: Code, x: Value, element: str) -> Value:
    if x.element == "float":
        return code.intrinsic(f"fptosi.sat.{x._replace(element=element).suffix}.{x.suffix}", element, x.lanes, x)
    return code.convert({"float": "sitofp", "i32": "zext", "i8": "trunc"}[element], x, element)


def _negative(code: Code, x: Value) -> Value:
    return code.let("float", x.lanes, f"fneg {x}") if x.element == "float" else code.binary("sub", _like(x, 0), x)


def _absolute(code: Code, x: Value) -> Value:
    return code.math("fabs", x) if x.element == "float" else code.math("abs", x, literal(0, "i1"))


def _remainder(code: Code, a: Value, b: Value) -> Value:
    # The unused lanes of a short vector hold 0, and dividing by it would end the process.
    return code.binary("urem", a, code.math("smax", b, _like(b, 1)))


def _polynomial(code: Code, x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    result = _like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = code.math("fmuladd", result, x, _like(x, coefficient))
    return result


def _exp(code: Code, x: Value) -> Value:
    """2**n * exp(r), with r within log(2) / 2 of 0."""
    x = _extreme(code, False, _extreme(code, True, x, _like(x, -104)), _like(x, 89))
    # Next to this number floats are one apart, so adding it rounds, and leaves n in the low bits.
    rounder = 1.5 * 2**23
    shifted = code.math("fmuladd", x, _like(x, 1 / math.log(2)), _like(x, rounder))
    n = code.binary("fsub", shifted, rounder)
    coarse_log = 355 / 512
    for part in (coarse_log, math.log(2) - coarse_log):
        x = code.math("fmuladd", n, _like(x, -part), x)
    result = _polynomial(code, x, [1 / math.factorial(power) for power in range(8)])
    # 2**n comes in two halves, since alone it may be out of range where the result is not.
    whole = code.binary("sub", code.convert("bitcast", shifted, "i32"), 0x4B400000 - 2 * 127)
    half = code.binary("ashr", whole, 1)
    for exponent in (half, code.binary("sub", whole, half)):
        result = code.binary("fmul", result, code.convert("bitcast", code.binary("shl", exponent, 23), "float"))
    return result


def _log(code: Code, x: Value) -> Value:
    """n * log(2) + 2 * atanh((m - 1) / (m + 1)), where x = 2**n * m and m is within a factor sqrt(2) of 1."""
    bits, root_of_half = code.convert("bitcast", x, "i32"), 0x3F3504F3
    n = code.binary("ashr", code.binary("sub", bits, root_of_half), 23)
    m = code.convert("bitcast", code.binary("sub", bits, code.binary("shl", n, 23)), "float")
    ratio = code.binary("fdiv", code.binary("fsub", m, 1), code.binary("fadd", m, 1))
    series = _odd_series(code, ratio, [2 / power for power in (1, 3, 5, 7, 9)])
    result = code.math("fmuladd", code.convert("sitofp", n, "float"), _like(x, math.log(2)), series)
    for test, bound, special in (("oeq", 0, -math.inf), ("oeq", math.inf, math.inf), ("ult", 0, math.nan)):
        result = code.select(code.binary(f"fcmp {test}", x, bound), _like(x, special), result)
    return result


def _odd_series(code: Code, x: Value, coefficients: Sequence[float]) -> Value:
    return code.binary("fmul", x, _polynomial(code, code.binary("fmul", x, x), coefficients))


def _odd_function(code: Code, x: Value, limit: float, series: Sequence[float], gap_to_one: Value) -> Value:
    """A series near 0, where subtracting from 1 would lose digits."""
    far = code.math("copysign", code.binary("fsub", _like(x, 1), gap_to_one), x)
    return code.select(code.binary("fcmp olt", code.math("fabs", x), limit), _odd_series(code, x, series), far)


def _tanh(code: Code, x: Value) -> Value:
    growth = _exp(code, code.binary("fmul", code.math("fabs", x), 2))
    gap = code.binary("fdiv", _like(x, 2), code.binary("fadd", growth, 1))
    return _odd_function(code, x, 0.3, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835], gap)


def _erf(code: Code, x: Value) -> Value:
    """Away from 0, formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7."""
    t = code.binary("fdiv", _like(x, 1), _polynomial(code, code.math("fabs", x), [1, 0.3275911]))
    weight = _polynomial(code, t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    gap = code.binary("fmul", weight, _exp(code, _negative(code, code.binary("fmul", x, x))))
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7)]
    return _odd_function(code, x, 0.7, series, gap)


_COMPOSED: dict[str, Callable[..., Value]] = {
    "negative": _negative,
    "abs": _absolute,
    "remainder": _remainder,
    "differing_bits": lambda code, a, b: code.math("ctpop", code.binary("xor", a, b)),
    "where": Code.select,
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}
