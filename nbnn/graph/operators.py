"""Python's operators, for the nodes inside a layer and for the tensors between layers."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.build_context import build_context
from nbnn.trees import mapped

Axes = int | Sequence[int] | None

SPELT_OPS: dict[str, Callable[..., Any]] = {}
"""What the operators call, by name. Ops are written with operators, so each enters itself as it is defined."""


class Operators:
    """Spells ops as operators and methods."""

    # Makes `array + tensor` come here, and not build an array of objects.
    __array_ufunc__ = None
    # Indexing alone would make the object look iterable, without end along an unknown axis.
    __iter__: Callable[[], Any] | None = None

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ in ("shape", "ndim"):
            return getattr(self, function.__name__)
        raise TypeError(f"np.{function.__name__} needs values, and a tensor has none. Use the functions in nbnn.ops.")

    def _op(self, name: str, *args: Any, **kwargs: Any) -> Self:
        result: Self = SPELT_OPS[name](*args, **kwargs)
        return result

    def _logical(self, name: str, *operands: Any) -> Self:
        kinds = (np.dtype(getattr(x, "dtype", int if type(x) is int else bool)).kind for x in operands)
        if all(kind in "iu" for kind in kinds):
            raise ShapeError(
                "cannot use &, | or ~ on integers, where NumPy would work bit by bit.\n"
                f'For their truth, use ops.{name} or .astype("bool"). For their bits, use // and %.'
            )
        return self._op(name, *operands)

    def __add__(self, other: Any) -> Self:
        return self._op("add", self, other)

    def __radd__(self, other: Any) -> Self:
        return self._op("add", other, self)

    def __sub__(self, other: Any) -> Self:
        return self._op("subtract", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._op("subtract", other, self)

    def __mul__(self, other: Any) -> Self:
        return self._op("multiply", self, other)

    def __rmul__(self, other: Any) -> Self:
        return self._op("multiply", other, self)

    def __truediv__(self, other: Any) -> Self:
        return self._op("divide", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._op("divide", other, self)

    def __floordiv__(self, other: Any) -> Self:
        return self._op("floor_divide", self, other)

    def __mod__(self, other: Any) -> Self:
        return self._op("mod", self, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self._op("floor_divide", other, self)

    def __rmod__(self, other: Any) -> Self:
        return self._op("mod", other, self)

    def __pow__(self, other: Any) -> Self:
        return self._op("power", self, other)

    def __rpow__(self, other: Any) -> Self:
        return self._op("power", other, self)

    def __matmul__(self, other: Any) -> Self:
        return self._op("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._op("matmul", other, self)

    def __lt__(self, other: Any) -> Self:
        return self._op("less", self, other)

    def __le__(self, other: Any) -> Self:
        return self._op("less_equal", self, other)

    def __gt__(self, other: Any) -> Self:
        return self._op("less", other, self)

    def __ge__(self, other: Any) -> Self:
        return self._op("less_equal", other, self)

    def __eq__(self, other: Any) -> Any:
        return Comparison("equal", self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return Comparison("not_equal", self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    __hash__ = object.__hash__

    def __and__(self, other: Any) -> Self:
        return self._logical("logical_and", self, other)

    def __or__(self, other: Any) -> Self:
        return self._logical("logical_or", self, other)

    def __invert__(self) -> Self:
        return self._logical("logical_not", self)

    def __neg__(self) -> Self:
        return self._op("negative", self)

    def __abs__(self) -> Self:
        return self._op("abs", self)

    def __getitem__(self, key: Any) -> Self:
        return self._op("subscript", self, key)

    def __bool__(self) -> bool:
        raise TypeError(
            "A tensor has no value while the graph is built, so it is neither true nor false. Use ops.where."
        )

    @property
    def T(self) -> Self:
        return self._op("transpose", self)

    def astype(self, dtype: Any) -> Self:
        return self._op("cast", self, dtype)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return self._op("sum", self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return self._op("mean", self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return self._op("max", self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return self._op("min", self, axis, keepdims)

    def var(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return self._op("var", self, axis, keepdims)

    def std(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return self._op("std", self, axis, keepdims)

    def reshape(self, *shape: Any) -> Self:
        return self._op("reshape", self, shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)


_COMPARABLE = (Operators, np.ndarray, np.generic, Real)


class Comparison(Operators):
    """What `a == b` or `a != b` gives. To an op it is the elementwise test.

    To Python it says whether they are the same object, since graphs keep nodes and tensors in lists and dicts.
    """

    def __init__(self, op: str, a: Operators, b: Any) -> None:
        self._test = op, a, b

    def __bool__(self) -> bool:
        op, a, b = self._test
        if isinstance(b, int | float) and (advice := getattr(build_context().scope, "advice_on_conditions", None)):
            raise TypeError(f"A tensor has no value while the graph is built, so Python cannot test it.\n{advice}")
        return (a is b) == (op == "equal")

    def _apply_op(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return SPELT_OPS[name](*args, **kwargs)

    def __repr__(self) -> str:
        return f"<a comparison, which only ops take: write ops.{self._test[0]}(a, b)>"


def as_operand(value: Any) -> Any:
    """With each `Comparison` in it turned into its op."""
    return mapped(lambda x: SPELT_OPS[x._test[0]](*x._test[1:]) if isinstance(x, Comparison) else x, value)
