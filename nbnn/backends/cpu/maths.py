"""The scalar functions, on vectors. LLVM's own exp and log would call the C library once for each lane.

Nothing here lets LLVM fuse a multiply with an add by itself: a value that two kernels compute must have the same bits
in both, since one may look for the maximum that the other found.
"""

import math
from collections.abc import Callable, Sequence

from nbnn.backends.cpu.code import Code, Value, literal
from nbnn.graph.dtype import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, TYPES, DType

IN_REGISTERS = {each: f"i{8 * each.itemsize}" for each in TYPES} | {FLOAT32: "float", BOOL: "i1"}
"""Floats of 16 bits are held as their bits."""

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
CYCLES = {"divide": 5, "sqrt": 8, "exp": 8, "log": 16, "tanh": 11, "erf": 12, "quotient": 20, "remainder": 40}
CYCLES |= {"sin": 50, "cos": 50, "power": 60}
POLYNOMIALS = {"exp", "log", "tanh", "erf", "sin", "cos", "power"}
# The first 203 bits of 1 / (2 pi), in parts of 29, so that each times a float32 is exact as a double.
_TURNS_OF_A_RADIAN = [
    (0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EA >> 224 - bits) % 2**29 / 2**bits
    for bits in range(29, 204, 29)
]
# Next to this number doubles are one apart, so adding it rounds, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**52


def apply(code: Code, function: str, args: Sequence[Value]) -> Value:
    if function in _INSTRUCTIONS:
        return code.binary(_INSTRUCTIONS[function][args[0].element != "float"], *args)
    if function in ("maximum", "minimum"):
        return _extreme(code, function == "maximum", *args)
    if function in ("sqrt", "floor"):
        return code.math(function, *args)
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
    is_number = b.name.startswith(("splat", "<")) and "0x7ff8" not in b.name
    return result if is_number else code.select(code.binary("fcmp uno", b, b), b, result)


def cast(code: Code, x: Value, source: DType, target: DType) -> Value:
    if target == BFLOAT16:
        bits = code.convert("bitcast", x, "i32")
        to_even = code.binary("add", code.binary("and", code.binary("lshr", bits, 16), 1), 0x7FFF)
        rounded = code.binary("lshr", code.binary("add", bits, to_even), 16)
        return code.convert("trunc", code.select(code.binary("fcmp uno", x, x), _like(bits, 0x7FC0), rounded), "i16")
    if source == BFLOAT16:
        return code.convert("bitcast", code.binary("shl", code.convert("zext", x, "i32"), 16), "float")
    if target == FLOAT16:
        return code.convert("bitcast", code.convert("fptrunc", x, "half"), "i16")
    if source == FLOAT16:
        return code.convert("fpext", code.convert("bitcast", x, "half"), "float")
    if source == FLOAT32:
        return _truncated(code, x)
    widening = "sext" if source.kind == "i" else "zext"
    return code.convert({FLOAT32: "sitofp", INT32: widening}.get(target, "trunc"), x, IN_REGISTERS[target])


def _truncated(code: Code, x: Value) -> Value:
    return code.intrinsic(f"fptosi.sat.{x._replace(element='i32').suffix}.{x.suffix}", "i32", x.lanes, x)


def _double(code: Code, x: Value) -> Value:
    return code.convert("fpext" if x.element == "float" else "sitofp", x, "double")


def _negative(code: Code, x: Value) -> Value:
    return code.let("float", x.lanes, f"fneg {x}") if x.element == "float" else code.binary("sub", _like(x, 0), x)


def _absolute(code: Code, x: Value) -> Value:
    return code.math("fabs", x) if x.element == "float" else code.math("abs", x, literal(0, "i1"))


def _quotient(code: Code, a: Value, b: Value) -> Value:
    """Doubles hold it exactly, divide in vectors, and do not end the process at the 0 in a vector's unused lanes."""
    return _truncated(code, code.binary("fdiv", _double(code, a), _double(code, b)))


def _remainder(code: Code, a: Value, b: Value) -> Value:
    if a.element != "float":
        return code.binary("sub", a, code.binary("mul", _quotient(code, a, b), b))
    size, bound = code.math("fabs", a), code.math("fabs", b)
    is_long = code.binary("fcmp ogt", size, code.binary("fmul", bound, 2.0**27))
    rest = _seldom(code, is_long, lambda: _long_division(code, a, b, 252), _long_division(code, a, b, 0))
    return code.select(code.binary("fcmp olt", size, bound), a, rest)


def _long_division(code: Code, a: Value, b: Value, highest_bit: int) -> Value:
    """The remainder. It takes 28 bits of the quotient at a time, in which doubles round nothing."""
    rest, divisor = _double(code, a), _double(code, b)
    for bits in range(highest_bit, -1, -28):
        part = code.binary("fmul", divisor, 2.0**bits)
        rest = code.binary("fsub", rest, code.binary("fmul", code.math("trunc", code.binary("fdiv", rest, part)), part))
    return code.convert("fptrunc", rest, "float")


def _seldom(code: Code, condition: Value, costly: Callable[[], Value], usual: Value) -> Value:
    """A select whose first choice is computed only for the vectors in which a lane needs it."""
    is_needed, before = code.intrinsic(f"vector.reduce.or.{condition.suffix}", "i1", 0, condition), code.block
    with code.when(is_needed):
        mixed, inside = code.select(condition, costly(), usual), code.block
    return code.let(
        usual.element, usual.lanes, f"phi {usual.type} [{usual.name}, %{before}], [{mixed.name}, %{inside}]"
    )


def _polynomial(code: Code, x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    result = _like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = code.math("fmuladd", result, x, _like(x, coefficient))
    return result


def _clipped(code: Code, x: Value, low: float, high: float) -> Value:
    return _extreme(code, False, _extreme(code, True, x, _like(x, low)), _like(x, high))


def _exp(code: Code, x: Value) -> Value:
    """2**(n - 1) * 2 exp(r), with r within log(2) / 2 of 0, since 2**128 is no float. Under 1.7e-38 it gives 0."""
    x = _clipped(code, x, -87.3, 89)
    # Next to this number floats are one apart, so adding it rounds, and leaves the exponent in the low bits.
    rounder = 1.5 * 2**23 + 126
    shifted = code.math("fmuladd", x, _like(x, 1 / math.log(2)), _like(x, rounder))
    n = code.binary("fsub", shifted, rounder)
    coarse_log = 355 / 512
    for part in (coarse_log, math.log(2) - coarse_log):
        x = code.math("fmuladd", n, _like(x, -part), x)
    fitted = [1, 1, 0.499999934, 0.166665201, 0.0416683942, 0.00836878082, 0.00138144665]
    scale = code.convert("bitcast", code.binary("shl", code.convert("bitcast", shifted, "i32"), 23), "float")
    return code.binary("fmul", _polynomial(code, x, [2 * each for each in fitted]), scale)


def _log(code: Code, x: Value, in_doubles: bool = False) -> Value:
    """n * log(2) + 2 * atanh((m - 1) / (m + 1)), where x = 2**n * m and m is within a factor sqrt(2) of 1."""
    bits, root_of_half = code.convert("bitcast", x, "i32"), 0x3F3504F3
    n = code.binary("ashr", code.binary("sub", bits, root_of_half), 23)
    m = code.convert("bitcast", code.binary("sub", bits, code.binary("shl", n, 23)), "float")
    m = _double(code, m) if in_doubles else m
    ratio = code.binary("fdiv", code.binary("fsub", m, 1), code.binary("fadd", m, 1))
    series = _odd_series(code, ratio, [2 / power for power in range(1, 15 if in_doubles else 11, 2)])
    result = code.math("fmuladd", code.convert("sitofp", n, m.element), _like(m, math.log(2)), series)
    for test, bound, special in (("oeq", 0, -math.inf), ("oeq", math.inf, math.inf), ("ult", 0, math.nan)):
        result = code.select(code.binary(f"fcmp {test}", x, bound), _like(m, special), result)
    return result


def _power(code: Code, x: Value, p: Value) -> Value:
    """exp(p * log(x)) in doubles, since the exponential magnifies the logarithm's rounding."""
    y = code.binary("fmul", _double(code, p), _log(code, x, in_doubles=True))
    for test, bound in (("olt", -200), ("ogt", 200)):
        y = code.select(code.binary(f"fcmp {test}", y, bound), _like(y, bound), y)
    shifted = code.math("fmuladd", y, _like(y, 1 / math.log(2)), _like(y, _ROUNDER + 1023))
    rest = code.math("fmuladd", code.binary("fsub", shifted, _ROUNDER + 1023), _like(y, -math.log(2)), y)
    scale = code.convert("bitcast", code.binary("shl", code.convert("bitcast", shifted, "i64"), 52), "double")
    result = code.binary("fmul", _polynomial(code, rest, [1 / math.factorial(power) for power in range(10)]), scale)
    is_one = code.binary("or", code.binary("fcmp oeq", p, 0), code.binary("fcmp oeq", x, 1))
    return code.select(is_one, _like(x, 1), code.convert("fptrunc", result, "float"))


def _wave(code: Code, x: Value, lead: float) -> Value:
    """sin(x + lead * 2 pi). Whole turns are dropped part by part, so the largest angle keeps its phase."""
    angle = _double(code, x)

    def in_turns(exact_parts: int) -> Value:
        turns = _like(angle, lead)
        for part in _TURNS_OF_A_RADIAN[:exact_parts]:
            product = code.binary("fmul", angle, part)
            turns = code.binary("fadd", turns, code.binary("fsub", product, code.math("rint", product)))
        return code.math("fmuladd", angle, _like(angle, sum(_TURNS_OF_A_RADIAN[exact_parts:])), turns)

    is_large = code.binary("fcmp ogt", code.math("fabs", x), 2.0**24)
    turns = _seldom(code, is_large, lambda: in_turns(len(_TURNS_OF_A_RADIAN) - 1), in_turns(1))
    shifted = code.math("fmuladd", turns, _like(angle, 2), _like(angle, _ROUNDER))
    central = code.math("fmuladd", turns, _like(angle, 2), code.binary("fsub", _like(angle, _ROUNDER), shifted))
    series = [(-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)]
    y = code.convert("fptrunc", _odd_series(code, central, series), "float")
    is_odd = code.convert("trunc", code.convert("bitcast", shifted, "i64"), "i1")
    return code.select(is_odd, _negative(code, y), y)


def _odd_series(code: Code, x: Value, coefficients: Sequence[float]) -> Value:
    return code.binary("fmul", x, _polynomial(code, code.binary("fmul", x, x), coefficients))


def _saturating(code: Code, x: Value, limit: float, above: Sequence[float], below: Sequence[float]) -> Value:
    """x * P(x**2) / Q(x**2), within -1 and 1. Past the limit it grows with x, and so ends at exactly those."""
    square = _extreme(code, False, code.binary("fmul", x, x), _like(x, limit**2))
    ratio = code.binary(
        "fdiv", code.binary("fmul", x, _polynomial(code, square, above)), _polynomial(code, square, below)
    )
    return _clipped(code, ratio, -1, 1)


# The coefficients are fitted for the least relative error, which with rounding is under 4e-7.
def _tanh(code: Code, x: Value) -> Value:
    above = [1, 0.133839786, 0.00349899405, 2.06612294e-05, 1.34197782e-08]
    return _saturating(code, x, 9, above, [1, 0.46717301, 0.0258901976, 0.000329103495, 7.80471112e-07])


def _erf(code: Code, x: Value) -> Value:
    above = [1.12837923, 0.192935348, 0.0530194826, 0.00385641842, 0.000283824076, 1.98987823e-06]
    return _saturating(code, x, 4, above, [1, 0.504317343, 0.115096271, 0.0151539361, 0.00117875938, 3.74130286e-05])


_COMPOSED: dict[str, Callable[..., Value]] = {
    "negative": _negative,
    "abs": _absolute,
    "quotient": _quotient,
    "remainder": _remainder,
    "power": _power,
    "sin": lambda code, x: _wave(code, x, 0),
    "cos": lambda code, x: _wave(code, x, 0.25),
    "differing_bits": lambda code, a, b: code.math("ctpop", code.binary("xor", a, b)),
    "where": Code.select,
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}
