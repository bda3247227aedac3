"""Keeps a user's loss or metric from broadcasting every row against every other by accident."""

from collections.abc import Callable, Sequence
from itertools import count

from nbnn.data.arrays import without_ones
from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32, DType
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Reshape, View, reshape
from nbnn.graph.node import Node, topological, variable
from nbnn.graph.shapes import PublicShape, Shape

Formula = Callable[[Node, Node], Node]
"""Takes the targets, then the predictions."""

UNCROSSING = "Give both as many axes, as with x[:, 0] or x[:, None]. To compare all pairs, write a[:, None] - b[None]."
_UNUSUAL_SIZE = 251


def suited_targets(formula: Formula, y_true: Node, y_pred: Node) -> Node:
    """The targets, without their axes of size 1 if that is how the formula keeps the rows apart."""
    row, output = y_true.shape[1:], y_pred.shape[1:]
    if not (crossed := _crossed_shapes(formula, row, output)):
        return y_true
    if _crossed_shapes(formula, without_ones(row), output) == []:
        return reshape(y_true, (y_true.shape[0], *without_ones(row)))
    raise ShapeError(
        f"broadcasts {crossed[0]} with {crossed[1]}, which pairs every row with every other. "
        f"Its targets are {(None, *row)}.\n{UNCROSSING}"
    )


def _crossed_shapes(formula: Formula, row: Shape, output: Shape) -> list[PublicShape] | None:
    return crossed_shapes(lambda given: [formula(*given)], [(row, FLOAT32), (output, FLOAT32)])


def crossed_shapes(
    function: Callable[[Sequence[Node]], Sequence[Node]], forms: Sequence[tuple[Shape, DType]]
) -> list[PublicShape] | None:
    """Those of the first operands that it crosses, if any. None if it does not work with rows of these forms."""
    rows = next(size for size in count(_UNUSUAL_SIZE) if all(size not in row for row, _ in forms))
    try:
        nodes = topological(function([variable((rows, *row), dtype) for row, dtype in forms]), lambda node: node.inputs)
    except Exception:
        # It may need a certain number of rows. Any other mistake shows when it is called in earnest.
        return None
    for node in nodes:
        if isinstance(node.primitive, Map) and node.shape.count(rows) > 1:
            repeated = (x.inputs[0] for x in node.inputs if isinstance(x.primitive, View))
            by_row = sorted((x for x in repeated if _has_rows_first(x, rows)), key=lambda x: x.ndim)
            if by_row and by_row[0].ndim < by_row[-1].ndim and not _was_given_an_axis(by_row[-1]):
                return [(None, *x.shape[1:]) for x in (by_row[0], by_row[-1])]
    return []


def _has_rows_first(x: Node, rows: int) -> bool:
    return x.shape[:1] == (rows,) and rows not in x.shape[1:]


def _was_given_an_axis(x: Node) -> bool:
    """As in `a[:, None] - a`, which asks for all pairs."""
    return isinstance(x.primitive, View | Reshape) and x.ndim > x.inputs[0].ndim
