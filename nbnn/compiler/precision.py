"""What `precision` means: the factors of the layers' products are rounded, and all else stays float32.

For "bfloat16" that is more graph, so every device gives the same kind of result. "tf32" only allows the rounding, to
devices that gain by it. Either way the product is marked, for those that can multiply rounded numbers faster.
"""

import math
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import cache, partial

from nbnn.graph.dtype import BFLOAT16, FLOAT32
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Node, ancestry, made_by
from nbnn.graph.products import Contract
from nbnn.graph.program import Assignment, Program
from nbnn.graph.scan import Body, Scan

PRECISIONS = ("float32", "tf32", "bfloat16")
"""The most exact first."""

# Shorter sums gain nothing, and are often of coordinates or positions, which need all their digits.
_LEAST_TERMS = 8
# A smaller part of an array is rounded by itself.
_LEAST_SHARE = 1 / 32


def checked_precision(name: object) -> str:
    if not (isinstance(name, str) and name in PRECISIONS):
        raise ValueError(f'precision must be "float32", "tf32" or "bfloat16", but got {name!r:.80}.')
    return name


def in_precision(program: Program, precision: str) -> Program:
    if precision == "float32":
        return program
    new = _Rewriter(precision).of(source for each in program for source in each.sources)
    return [Assignment(each.target, *(new[source] for source in each.sources)) for each in program]


class _Rewriter:
    def __init__(self, precision: str, leaves: Container[Node] = ()) -> None:
        self._precision, self._leaves, self._new = precision, leaves, dict[Node, Node]()
        self._body = cache(partial(_rewritten_body, precision))

    def of(self, roots: Iterable[Node]) -> dict[Node, Node]:
        for node in ancestry(roots, self._leaves):
            if node not in self._new:
                with made_by(node.origin):
                    self._new[node] = node if node in self._leaves or not node.inputs else self._rewritten(node)
        return self._new

    def _rewritten(self, node: Node) -> Node:
        primitive, inputs = node.primitive, [self._new[x] for x in node.inputs]
        if isinstance(primitive, Scan):
            body, inside = self._body(primitive.body)
            primitive = Scan(body, inside.of([primitive.value])[primitive.value])
        elif isinstance(primitive, Contract) and _is_worth_rounding(node, primitive):
            primitive = replace(primitive, precision=self._precision)
            inputs = list(map(self._rounded, inputs)) if self._precision == "bfloat16" else inputs
        return Node(primitive, inputs, node.shape, node.dtype)

    def _rounded(self, x: Node) -> Node:
        """Numbers are rounded before they are moved, so that windows and transposes share one rounded copy."""
        only_moves = isinstance(x.primitive, View | Reshape) and x.size >= _LEAST_SHARE * x.inputs[0].size
        if x not in self._leaves and (only_moves or (isinstance(x.primitive, Assemble) and not x.primitive.fill)):
            return Node(x.primitive, list(map(self._rounded, x.inputs)), x.shape, x.dtype)
        return x.astype(BFLOAT16).astype(FLOAT32)


def _rewritten_body(precision: str, body: Body) -> tuple[Body, _Rewriter]:
    inside = _Rewriter(precision, set(body.sources))
    new = inside.of(body.following)
    return replace(body, following=tuple(new[x] for x in body.following), known_gradients={}), inside


def _is_worth_rounding(node: Node, product: Contract) -> bool:
    """Losses and metrics come from no layer. With one column, as in a depthwise convolution, memory sets the pace."""
    if node.origin is None or node.dtype != FLOAT32:
        return False
    sizes = zip(product.right, node.inputs[1].shape, strict=True)
    columns = math.prod(size for label, size in sizes if label not in product.left)
    return columns > 1 and product.count_terms(node) >= _LEAST_TERMS * node.size
