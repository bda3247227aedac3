"""Types, numbers and the scalar functions of `Map`, in CUDA C."""

import numpy as np

from nbnn.graph.dtype import BFLOAT16, BOOL, FLOAT16, FLOAT32, HALVES, INT8, INT16, INT32, UINT8, UINT16, DType

TYPES = {FLOAT32: "float", INT32: "int", BOOL: "bool", UINT8: "unsigned char", INT8: "signed char", INT16: "short"}
TYPES |= dict.fromkeys((UINT16, *HALVES), "unsigned short")  # Floats of 16 bits are held as their bits.

# Left to itself the compiler fuses a product and a sum in one kernel and not in the next. A value that is computed
# twice, such as an element that is compared with the maximum, must have the same bits both times.
OPTIONS = ("--std=c++17", "--fmad=false")

_FUNCTIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "abs": "fabsf({0})",
    # fmaxf and fminf would drop a NaN.
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "exp": "expf({0})",
    "log": "logf({0})",
    "sqrt": "sqrtf({0})",
    "tanh": "tanhf({0})",
    "erf": "erff({0})",
    "floor": "floorf({0})",
    "sin": "sinf({0})",
    "cos": "cosf({0})",
    "power": "powf({0}, {1})",
    "remainder": "fmodf({0}, {1})",
    "and": "{0} && {1}",
    "or": "{0} || {1}",
    "where": "{0} ? {1} : {2}",
}

# Only unsigned arithmetic is sure to wrap.
_INT_FUNCTIONS = _FUNCTIONS | {
    "add": "(int)((unsigned){0} + (unsigned){1})",
    "subtract": "(int)((unsigned){0} - (unsigned){1})",
    "multiply": "(int)((unsigned){0} * (unsigned){1})",
    "negative": "(int)(0u - (unsigned){0})",
    "abs": "{0} < 0 ? (int)(0u - (unsigned){0}) : {0}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "differing_bits": "__popc({0} ^ {1})",
    "xor": "{0} ^ {1}",
    "shift_right": "(unsigned){1} < 32u ? (int)((unsigned){0} >> {1}) : 0",
    "remainder": "{1} > 0 || {1} < -1 ? {0} % {1} : 0",
    "quotient": "{1} > 0 || {1} < -1 ? {0} / {1} : 0",
}

_BITS, _MAGNITUDE = "(unsigned)__float_as_int({0})", "__float_as_int(fabsf({0}))"
# By hand, since NVRTC may not find the headers of the 16-bit floats. Both round a half to even.
_CASTS = {
    (FLOAT32, INT32): (
        "{0} != {0} ? 0 : {0} >= 2147483648.f ? 2147483647 : {0} <= -2147483648.f ? -2147483647 - 1 : (int){0}"
    ),
    (FLOAT32, BFLOAT16): f"{{0}} != {{0}} ? 0x7fc0 : ({_BITS} + 0x7fff + ({_BITS} >> 16 & 1)) >> 16",
    (BFLOAT16, FLOAT32): "__int_as_float((int)((unsigned){0} << 16))",
    (FLOAT32, FLOAT16): (
        f"({_BITS} >> 16 & 0x8000) | ({{0}} != {{0}} ? 0x7e00 : fabsf({{0}}) >= 65520.f ? 0x7c00"
        " : fabsf({0}) < 6.103515625e-5f ? __float_as_int(fabsf({0}) + 0.5f) - 0x3f000000"
        f" : ({_MAGNITUDE} - 0x38000000 + 0xfff + ({_MAGNITUDE} >> 13 & 1)) >> 13)"
    ),
    (FLOAT16, FLOAT32): (
        "({0} & 0x8000 ? -1.f : 1.f) * (({0} & 0x7c00) == 0 ? ({0} & 0x3ff) * 5.9604644775390625e-8f"
        " : __int_as_float((({0} & 0x7fff) << 13) + (({0} & 0x7c00) == 0x7c00 ? 0x70000000 : 0x38000000)))"
    ),
}


def call(function: str, dtype: DType, *names: str) -> str:
    """A scalar function of variables of that type."""
    return (_INT_FUNCTIONS if dtype == INT32 else _FUNCTIONS)[function].format(*names)


def convert(name: str, source: DType, target: DType) -> str:
    return _CASTS.get((source, target), f"({TYPES[target]}){{0}}").format(name)


def literal(number: float, dtype: DType) -> str:
    if dtype != FLOAT32:
        return "-2147483647 - 1" if number == -(2**31) else str(int(number))
    with np.errstate(over="ignore"):
        value = np.float32(number)
    if value == 0 or np.finfo(FLOAT32).tiny <= abs(value) < np.inf:
        return f"{value:.8e}f"
    return f"__int_as_float({value.view(INT32)})"


def identity(function: str, dtype: DType) -> str:
    """What a fold starts from."""
    lowest, highest = (-np.inf, np.inf) if dtype == FLOAT32 else (-(2**31), 2**31 - 1)
    return literal({"add": 0, "maximum": lowest, "minimum": highest}[function], dtype)
