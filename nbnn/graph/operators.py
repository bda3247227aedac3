"""Python's operators, for the nodes inside a layer and for the tensors between layers."""

from collections.abc import Callable, Sequence
from typing import Any, Self


def _apply(name: str, *args: Any, **kwargs: Any) -> Any:
    # The ops are written with these operators, so they cannot be imported first.
    from nbnn.graph import ops

    return getattr(ops, name)(*args, **kwargs)


class Operators:
    """Spells ops as operators and methods. `==` keeps comparing identity: use `ops.equal`."""

    # Makes `array + tensor` come here, and not build an array of objects.
    __array_ufunc__ = None
    # Indexing alone would make the object look iterable, without end along an unknown axis.
    __iter__: Callable[[], Any] | None = None

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ in ("shape", "ndim"):
            return getattr(self, function.__name__)
        raise TypeError(f"np.{function.__name__} needs values, and a tensor has none. Use the functions in nbnn.ops.")

    def _op(self, name: str, *args: Any, **kwargs: Any) -> Self:
        result: Self = _apply(name, *args, **kwargs)
        return result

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

    def __and__(self, other: Any) -> Self:
        return self._op("logical_and", self, other)

    def __or__(self, other: Any) -> Self:
        return self._op("logical_or", self, other)

    def __invert__(self) -> Self:
        return self._op("logical_not", self)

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

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Self:
        return self._op("sum", self, axis, keepdims)

    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Self:
        return self._op("mean", self, axis, keepdims)
