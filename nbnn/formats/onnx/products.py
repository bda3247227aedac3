"""Sums of products, as matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from nbnn.formats.onnx.elementwise import shifted_right
from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.values import Value, held, reshaped, tensor
from nbnn.graph.bits import WORD_BITS
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.products import Contract


def write_contract(graph: Graph, contract: Contract, a: Value, b: Value) -> Value:
    if contract.term == "multiply":
        return _matrix_product(graph, a, contract.left, b, contract.right, contract.result)
    # The product of n signs is n - 2 * (the number that differ).
    left, right = (*contract.left, "a bit"), (*contract.right, "a bit")
    a, b = _signs(graph, a), _signs(graph, b)
    dot = _matrix_product(graph, a, left, b, right, contract.result)
    count = math.prod(size for label, size in zip(left, a.shape, strict=True) if label not in contract.result)
    twice = graph.add("Sub", graph.number(count, FLOAT32), tensor(graph, dot, dot.order))
    differing = graph.add("Cast", graph.add("Mul", twice, graph.number(0.5)), to=type_code(INT32))
    return held(differing, dot.shape, dot.order)


def _signs(graph: Graph, words: Value) -> Value:
    """A new last axis, with -1 or +1 for each bit."""
    columns = graph.add("Unsqueeze", tensor(graph, words), graph.integers([-1]))
    shifted = shifted_right(graph, columns, graph.stored(np.arange(WORD_BITS, dtype=INT32)))
    bits = graph.add("Cast", graph.add("BitwiseAnd", shifted, graph.number(1, INT32)), to=type_code(FLOAT32))
    signs = graph.add("Sub", graph.add("Add", bits, bits), graph.number(1))
    return held(signs, (*words.shape, WORD_BITS))


def _matrix_product(
    graph: Graph, a: Value, left: Sequence[str], b: Value, right: Sequence[str], result: Sequence[str]
) -> Value:
    sizes = dict(zip((*left, *right), (*a.shape, *b.shape), strict=True))
    held_left, held_right = [left[axis] for axis in a.order], [right[axis] for axis in b.order]
    stacks = [label for label in held_left if label in right and label in result]
    summed = [label for label in held_left if label not in result]
    rows = [label for label in held_left if label not in right]
    columns = [label for label in held_right if label not in left]
    # A single matrix on the right takes any number of axes on the left.
    leading = [[label] for label in stacks] + ([rows] if stacks else [[label] for label in rows] or [[]])

    def matrices(x: Value, labels: Sequence[str], groups: Sequence[Sequence[str]]) -> str:
        x = x.transposed([labels.index(label) for group in groups for label in group])
        return tensor(graph, reshaped(graph, x, [math.prod(sizes[label] for label in group) for group in groups]))

    operands = matrices(a, left, [*leading, summed]), matrices(b, right, [*leading[: len(stacks)], summed, columns])
    y = held(
        graph.add("MatMul", *operands), [math.prod(sizes[label] for label in group) for group in (*leading, columns)]
    )
    labels = stacks + rows + columns
    return reshaped(graph, y, [sizes[label] for label in labels]).transposed([labels.index(label) for label in result])
