"""Operators that hold a graph: branches, loops, and those that ONNX defines by a function of other operators.

Such a body is plain data: the names of its inputs, its steps, and the names of its outputs. A step is an operator, the
names of its inputs and outputs, and its attributes as pairs. What a body reads from outside are its last inputs.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nbnn.errors import ShapeError
from nbnn.graph import ops, sizes
from nbnn.graph.dtype import BOOL, INT32
from nbnn.graph.elementwise import where
from nbnn.graph.movement import flip, moveaxis, reshape
from nbnn.graph.node import Node, arange, full, variable
from nbnn.graph.shapes import differing_axes
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.known import as_node, known
from nbnn.layers.onnx.elementwise import like
from nbnn.layers.onnx.movement import one_number

Body = Any
Ints = Sequence[int]

FUNCTIONS = {
    "attention": ("Attention", "LinearAttention"),
    "activation": ("GeGLU", "Shrink", "SwiGLU"),
    "convolution": ("CausalConvWithState",),
    "normalization": ("MeanVarianceNormalization",),
    "op": (
        *("AffineGrid", "BlackmanWindow", "CenterCropPad", "DynamicQuantizeLinear", "GroupedMatMul", "HammingWindow"),
        *("HannWindow", "LogCumSumExp", "NegativeLogLikelihoodLoss", "RotaryEmbedding", "SoftmaxCrossEntropyLoss"),
    ),
}
"""By family, the operators whose body the reader takes from ONNX's own definition."""


class Bodies:
    def __init__(self, table: Mapping[str, Entry]) -> None:
        self._table = table

    def entries(self) -> dict[str, Entry]:
        defined = {name: Entry(self._function, family) for family, names in FUNCTIONS.items() for name in names}
        return defined | {
            "If": Entry(self._if, sizes_only=True),
            "Loop": Entry(self._loop),
            "Scan": Entry(self._scan, "recurrent"),
        }

    def _function(self, *operands: Any, body: Body) -> list[Any]:
        inputs, steps, outputs = body
        values = dict(zip(inputs, operands, strict=False))
        for op, read, written, attributes in steps:
            try:
                result = self._table[op].apply([values.get(name) for name in read], dict(attributes))
            except ShapeError as error:
                raise ShapeError(f"holds a {op}, which {error}") from None
            values.update(zip(written, result if isinstance(result, list | tuple) else [result], strict=False))
        return [values[name] for name in outputs]

    def _nodes(self, body: Body, *operands: Any) -> list[Node]:
        return list(map(as_node, self._function(*operands, body=body)))

    def _if(self, condition: Node, *outer: Any, then_branch: Body, else_branch: Body) -> list[Any]:
        if (test := known(condition)) is not None:
            fails = sizes.equal(test.item(), 0)
            taken, other = (else_branch, then_branch) if sizes.holds(fails) else (then_branch, else_branch)
            results = self._function(*outer, body=taken)
            with suppress(ShapeError):  # The other branch is then for no size that the graph can take.
                others = self._nodes(other, *outer) if sizes.is_free(fails) else ()
                both = zip(map(as_node, results), others, strict=False)
                return [
                    _of_either_shape(*pair, fails if taken is else_branch else 1 - fails) for pair in both
                ] or results
            return results
        pairs = list(zip(self._nodes(then_branch, *outer), self._nodes(else_branch, *outer), strict=True))
        if any(a.ndim != b.ndim or differing_axes([a.shape, b.shape]) for a, b in pairs):
            raise ShapeError("branches on data, to results of different shapes.")
        return [like(where(reshape(condition, ()), a, b), a) for a, b in pairs]

    def _turns(self, turn: Any, initial: Sequence[Node], sequences: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """The last states, and the other results of `turn(states, slices)`, stacked."""
        count = len(initial)
        others = turn(
            [variable(x.shape, x.dtype) for x in initial], [variable(x.shape[1:], x.dtype) for x in sequences]
        )
        states = [*initial, *(full(y.shape, 0, y.dtype) for y in others[count:])]
        stacked = ops.scan(lambda *values: turn(values[:count], values[len(states) :]), states, sequences)
        return [each[-1] for each in stacked[:count]], stacked[count:]

    def _scan(
        self,
        *operands: Any,
        body: Body,
        num_scan_inputs: int,
        num_outer: int = 0,
        scan_input_axes: Ints = (),
        scan_input_directions: Ints = (),
        scan_output_axes: Ints = (),
        scan_output_directions: Ints = (),
    ) -> list[Node]:
        end = len(operands) - num_outer
        initial = list(map(as_node, operands[: end - num_scan_inputs]))
        sequences = [
            _directed(moveaxis(as_node(x), _at(scan_input_axes, place), 0), _at(scan_input_directions, place))
            for place, x in enumerate(operands[len(initial) : end])
        ]
        last, stacked = self._turns(
            lambda *given: self._nodes(body, *given[0], *given[1], *operands[end:]), initial, sequences
        )
        return last + [
            moveaxis(_directed(y, _at(scan_output_directions, place)), 0, _at(scan_output_axes, place))
            for place, y in enumerate(stacked)
        ]

    def _loop(
        self, count: int | None, condition: int | None, *operands: Any, body: Body, num_outer: int = 0
    ) -> list[Node]:
        end = len(operands) - num_outer

        def turn(states: Sequence[Node], number: Sequence[Node]) -> list[Node]:
            goes_on, *results = self._nodes(body, *number, full((), True, BOOL), *states, *operands[end:])
            if condition is not None and ((test := known(goes_on)) is None or test.item() != 1):
                raise ShapeError("may stop early, and nbnn needs the number of turns before data arrives.")
            return results

        if count is None or one_number(condition) not in (None, 1):
            raise ShapeError("needs a number of turns, and a condition that always holds.")
        last, stacked = self._turns(turn, list(map(as_node, operands[:end])), [arange(one_number(count)).astype(INT32)])
        return last + stacked


def _of_either_shape(y: Node, other: Node, is_taken: int) -> Node:
    """Sizes that are folded later must hold whichever way a branch on a free size goes."""
    if y.ndim != other.ndim:
        raise ValueError("gives results whose rank depends on a free size. Fix that size with input_shapes.")
    shape = [sizes.where(is_taken, *pair) for pair in zip(y.shape, other.shape, strict=True)]
    if y.shape == other.shape and known(y) is not None:
        return like(where(full((), is_taken, INT32), y, other), y)
    if known(y) is not None:
        raise ValueError("gives sizes whose number depends on a free size. Fix that size with input_shapes.")
    return reshape(y, shape)


def _at(values: Ints, place: int) -> int:
    return values[place] if values else 0


def _directed(x: Node, is_reversed: int) -> Node:
    return flip(x, 0) if is_reversed else x
