"""A program: the unit that a device compiles and repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

from nbnn.graph.dtype import INT32
from nbnn.graph.node import Node, Variable


@dataclass(frozen=True, eq=False)
class Assignment:
    """Give the variable `target` a new value.

    With `row`, an integer scalar, only `target[row : row + len(value)]` changes. The row is clamped so that they fit.
    """

    target: Node
    value: Node
    row: Node | None = None

    def __post_init__(self) -> None:
        target, value, row = self.target, self.value, self.row
        if row is None:
            fits = value.shape == target.shape
        else:
            rows_fit = value.shape[1:] == target.shape[1:] and value.shape[0] <= target.shape[0]
            fits = rows_fit and row.shape == () and row.dtype == INT32
        if not (fits and isinstance(target.primitive, Variable) and value.dtype == target.dtype):
            raise ValueError(f"Cannot assign {value} to {target}.")

    @property
    def sources(self) -> tuple[Node, ...]:
        return (self.value,) if self.row is None else (self.value, self.row)


# The assignments act at once: every value is computed from the variables as they were. No target appears twice.
Program = Sequence[Assignment]
