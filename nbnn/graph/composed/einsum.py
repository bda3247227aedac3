"""Sums of products in Einstein's notation, as matrix products."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from nbnn.errors import ShapeError
from nbnn.graph.composed.parts import matmul, transpose
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, Operand, constant
from nbnn.graph.shapes import may_equal, public

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


class _Labelled(NamedTuple):
    node: Node
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.node.shape[self.labels.index(each)] for each in labels]

    def only(self, wanted: Sequence[str]) -> "_Labelled":
        """Summed over its other axes."""
        others = [axis for axis, each in enumerate(self.labels) if each not in wanted]
        return _Labelled(self.node.sum(others), [each for each in self.labels if each in wanted]) if others else self

    def ordered(self, labels: Sequence[str]) -> Node:
        return transpose(self.node, [self.labels.index(each) for each in labels])

    def matrices(self, stacks: list[str], rows: list[str], columns: list[str]) -> Node:
        shape = [*self.sizes(stacks), math.prod(self.sizes(rows)), math.prod(self.sizes(columns))]
        return reshape(self.ordered(stacks + rows + columns), shape)


def einsum(subscripts: str, *operands: Operand) -> Node:
    """As NumPy's, from left to right. No operand may name an axis twice, and axes of one name must be equal."""
    pending, result = _parse(subscripts.replace(" ", ""), [constant(each) for each in operands])
    product = pending.pop(0)
    while pending:
        factor = pending.pop(0)
        product = _multiply(product, factor, [*result, *(label for each in pending for label in each.labels)])
    return product.only(result).ordered(result)


def _multiply(a: _Labelled, b: _Labelled, kept: list[str]) -> _Labelled:
    a, b = a.only([*kept, *b.labels]), b.only([*kept, *a.labels])
    stacks = [each for each in a.labels if each in b.labels and each in kept]
    summed = [each for each in a.labels if each not in kept]
    rows, columns = ([each for each in x.labels if each not in other.labels] for x, other in ((a, b), (b, a)))
    left, right = a.matrices(stacks, rows, summed), b.matrices(stacks, summed, columns)
    product = matmul(left, right) if summed else left * right
    return _Labelled(reshape(product, a.sizes(stacks + rows) + b.sizes(columns)), stacks + rows + columns)


def _parse(subscripts: str, nodes: list[Node]) -> tuple[list[_Labelled], list[str]]:
    def refuse(problem: str) -> ShapeError:
        shapes = " and ".join(str(public(x.shape)) for x in nodes)
        return ShapeError(f"cannot work out einsum({subscripts!r}) of {shapes}: {problem}.")

    left, arrow, right = subscripts.partition("->")
    terms = left.split(",")
    if len(terms) != len(nodes) or not all(re.fullmatch(_TERM, term) for term in (*terms, right)):
        raise refuse('it needs a term of letters for each operand, as in "bij,jk->bik"')
    unnamed = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, nodes, strict=True)]
    operands = [_Labelled(x, _labels(term, count)) for x, term, count in zip(nodes, terms, unnamed, strict=True)]
    sizes: dict[str, int] = {}
    for term, (x, labels) in zip(terms, operands, strict=True):
        if not len(labels) == len(set(labels)) == x.ndim:
            raise refuse(f"{term!r} must name each axis of its operand once")
        for label, size in zip(labels, x.shape, strict=True):
            if not may_equal(sizes.setdefault(label, size), size):
                raise refuse(f"the axes called {label!r} differ")
    if not arrow:
        right = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    result = _labels(right, max(unnamed))
    if len(sizes.keys() & result) < len(result):
        raise refuse("the result may have each axis of the operands once, and no others")
    return operands, result


def _labels(term: str, unnamed: int) -> list[str]:
    """The axes of an ellipsis are counted from its end, where those of several operands line up."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(f"...{place}" for place in range(-unnamed if ellipsis else 0, 0)), *after]
