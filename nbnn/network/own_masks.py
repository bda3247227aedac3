"""Reconciles the ops that leave padding out with code that does so by hand, as in `(x * m).mean(1) / m.mean(1)`.

Ids, and masks that are made from them, have no padding of their own. So a mean or a place that was taken from them
counts padded steps, and is taken again where it meets a value that does not.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nbnn.graph import ops
from nbnn.graph.axes import Axis, Place, operands, varying_after
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Reshape, View
from nbnn.graph.node import Node, Scalar, Variable, ancestry, constant, topological
from nbnn.graph.shapes import normalize_axes
from nbnn.network.padding import Fold, Padding, PaddingError, PaddingTracker

_PRODUCTS = (Map("multiply"), Map("divide"), Map("cast"))


def retaken(tracker: PaddingTracker, given: Sequence[Any], op: Any, fold: Callable[..., Any]) -> Sequence[Any]:
    """The operands of one op, in which each `op` along their padded steps has been replaced by `fold`'s result."""

    def nearer(x: Node) -> Sequence[Node]:
        is_plain = isinstance(x.primitive, Map | View | Reshape) and x not in tracker.folds
        return x.inputs if is_plain and not tracker.paddings(x) else ()

    near = topological([x for x in given if isinstance(x, Node)], nearer)
    met = [tracker.folds[x].x if x in tracker.folds else x for x in near if x in tracker.folds or tracker.paddings(x)]
    new: dict[Node, Node] = {}
    for y in near:
        if (old := tracker.folds.get(y)) and old.op is op and (x := _padded_like(tracker, old, met)) is not None:
            new[y] = fold(op, x, old.axis, old.keepdims)
        elif any(each in new for each in nearer(y)):
            new[y] = Node(y.primitive, [new.get(each, each) for each in y.inputs], y.shape, y.dtype)
    return [new.get(x, x) if isinstance(x, Node) else x for x in given] if new else given


def _padded_like(tracker: PaddingTracker, fold: Fold, others: Sequence[Node]) -> Node | None:
    """What was folded, with the padding of a node that has the same steps. None if weights had a part in it."""
    x = fold.x
    for other in () if tracker.paddings(x) else others:
        for each in tracker.paddings(other):
            for axis in normalize_axes(fold.axis, x.ndim):
                fits = axis and each.mask.real.shape == (x.shape[0], x.shape[axis])
                if fits and not _has_weights(x) and _origins(x, axis) & _origins(other, each.steps.axis):
                    return tracker.alias(x, [Padding(each.mask, each.rows and Place(0), Place(axis))])
    return None


def _has_weights(x: Node) -> bool:
    return any(isinstance(each.primitive, Variable) and each.primitive.name == "parameter" for each in ancestry([x]))


def _origins(x: Node, axis: int) -> set[Axis]:
    """The axes of inputs that this one follows from."""

    def before(later: Axis) -> Iterator[Axis]:
        for index, source in enumerate(operands(later.node)):
            wide = (number for number, size in enumerate(source.shape) if size != 1)
            yield from (Axis(source, old) for old in wide if later.number in varying_after(later.node, index, old))

    return {each for each in topological([Axis(x, axis)], before) if isinstance(each.node.primitive, Variable)}


def refuse_fixed_length(tracker: PaddingTracker, op: Any, a: Any, b: Any) -> None:
    """Of a product or a quotient. A fixed length is a plain number, known only by its value and by what it scales."""
    factors = [*_factors(tracker, constant(a), 1), *_factors(tracker, constant(b), -1 if op is ops.divide else 1)]
    numbers = [(x.primitive.value, power) for x, power in factors if isinstance(x.primitive, Scalar)]
    for y, power in factors:
        if (fold := tracker.folds.get(y)) and fold.fixed_length and fold.op in (ops.sum, ops.mean):
            sign = power if fold.op is ops.mean else -power
            if any(type(n) in (int, float) and math.isclose(n, fold.fixed_length ** (sign * p)) for n, p in numbers):
                raise PaddingError(
                    f"scales a {'mean' if fold.op is ops.mean else 'sum'} of the real steps by {fold.fixed_length}, "
                    "the number of steps with the padded ones",
                    remedy="A mean along the steps leaves padding out, and needs no correction. If the number is no "
                    "count of steps, apply it before the sum or mean.",
                )


def _factors(tracker: PaddingTracker, x: Node, power: int) -> list[tuple[Node, int]]:
    """Those of a product, each with its power of 1 or -1."""

    def parts(factor: tuple[Node, int]) -> list[tuple[Node, int]]:
        y, power = factor
        is_product = y.primitive in _PRODUCTS or isinstance(y.primitive, View | Reshape)
        powers = power, -power if y.primitive == Map("divide") else power
        return list(zip(y.inputs, powers, strict=False)) if is_product and y not in tracker.folds else []

    return topological([(x, power)], parts)
