"""Finds the targets that a user's loss takes for class numbers or probabilities, by the ops that it hands them to."""

import inspect
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nbnn.data.arrays import refuse_where
from nbnn.graph.node import Array, Iota, Node, variable
from nbnn.graph.op_listener import listening
from nbnn.graph.shapes import Shape, is_known
from nbnn.training.objective.target_shapes import Formula

_KEEPING_VALUES = ("cast", "stop_gradient", "round")
_REARRANGING = ("reshape", "squeeze", "expand_dims", "transpose", "moveaxis", "broadcast_to")
_COMPARING = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
# By op: the place of the labels among its arguments, and from those arguments the number of classes.
_TAKERS: dict[str, tuple[int, Callable[..., int | None]]] = {
    "one_hot": (0, lambda _, classes, *rest: classes),
    "take": (1, lambda table, *_: _shape(table)[0]),
    "take_along_axis": (1, lambda x, _, axis, *rest: _shape(x)[axis]),
    "in_top_k": (0, lambda _, scores, *rest: scores.shape[-1]),
    "sparse_categorical_crossentropy": (0, lambda _, output, *rest: output.shape[-1]),
    "categorical_crossentropy": (0, lambda *_: None),
    "binary_crossentropy": (0, lambda *_: None),
}


class LabelRange(NamedTuple):
    keys: tuple[Any, ...]
    """The subscripts that lead from the targets to the labels."""
    op: str
    classes: int | None
    """None for probabilities."""
    tests: list[Callable[[Any], Any]]
    """The comparisons that the function makes of them. What those set apart from all classes, it handles itself."""

    def check(self, targets: Array, label: str) -> None:
        labels, most = reduce(operator.getitem, self.keys, targets), 1 if self.classes is None else self.classes - 1
        outside = (labels < 0) | (labels > most) | ((labels % 1 != 0) & (self.classes is not None))
        for test in (each for each in self.tests if each(0) == each(most)):
            outside &= test(labels) == test(0)
        if outside.any():
            wrong = np.zeros_like(targets, bool)
            reduce(operator.getitem, self.keys, wrong)[...] = outside
            wanted = "probabilities" if self.classes is None else "whole numbers"
            refuse_where(
                wrong, targets, label, f"but ops.{self.op} in the loss or a metric takes {wanted} from 0 to {most}"
            )


def label_ranges(formula: Formula, targets: Shape, scores: Shape) -> list[LabelRange]:
    y_true, found = variable(targets), []
    # For each node that holds some of the targets: where from, and whether a further subscript still tells places.
    origins: dict[Node, tuple[tuple[Any, ...], bool]] = {y_true: ((), True)}
    tests: list[Callable[[Any], Any]] = []

    def origin(argument: Any) -> Any:
        return origins.get(argument) if isinstance(argument, Node) else None

    def hear(op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        given = list(inspect.signature(function).bind(*args, **kwargs).arguments.values()) if kwargs else list(args)
        if op in _TAKERS and (source := origin(given[_TAKERS[op][0]])):
            found.append(LabelRange(source[0], op, _TAKERS[op][1](*given), tests))
        elif op == "equal" and (source := origin(given[0]) or origin(given[1])) and (n := _counted(*given)):
            found.append(LabelRange(source[0], op, n, tests))
        elif op in _COMPARING and any(map(origin, given)) and any(isinstance(each, Real) for each in given):
            tests.append(
                lambda labels: getattr(np, op)(*(each if isinstance(each, Real) else labels for each in given))
            )
        elif given and (source := origin(given[0])) and result is not given[0]:
            keys, is_in_place = source
            if op == "subscript" and is_in_place:
                origins[result] = ((*keys, given[1]), True)
            elif op in _KEEPING_VALUES or op in _REARRANGING or (op == "subscript" and result.size == given[0].size):
                origins[result] = (keys, is_in_place and op in _KEEPING_VALUES)
        return result

    vars(hear)["hears_composed"] = True
    # A mistake in the function shows when it is called in earnest.
    with suppress(Exception), listening(hear):
        formula(y_true, variable(scores))
    return found


def _counted(*operands: Any) -> int:
    """How many classes a one-hot encoding by hand has, as in `equal(labels[:, None], arange(3))`. Or 0."""
    for each in operands:
        if isinstance(each, Node) and isinstance(each.primitive, Iota) and is_known(each.size):
            return each.size
        if isinstance(each, np.ndarray) and each.size > 1 and np.array_equal(each.ravel(), np.arange(each.size)):
            return each.size
    return 0


def _shape(table: Any) -> Shape:
    return tuple(table.shape) if isinstance(table, Node) else np.shape(table)
