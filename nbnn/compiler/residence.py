"""Decides which nodes are stored in memory. The others are computed where they are used."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from nbnn.compiler.exchanges import WorkerSum
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather, ScatterAdd
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Iota, Node, Scalar, Table, Variable
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan

_CHEAP = {"add", "subtract", "multiply", "negative", "cast", "less", "less_equal", "equal", "not_equal"}
_MASKING = _CHEAP | {"where", "and", "or", "abs", "maximum", "minimum"}
_LARGE_MASK, _SMALLER, _LONGEST_MASK = 2**14, 32, 16
_MOST_RECOMPUTATIONS = 6
_LONGEST_RECOMPUTED_CHAIN = 3
# Expressions are lowered by recursion.
_DEEPEST_EXPRESSION = 64


@dataclass
class _Demand:
    """How a node is used."""

    uses: set[Hashable] = field(default_factory=set)
    """One entry for each time that it would be computed."""
    needs_memory: bool = False
    repeated: bool = False
    depth: int = 0
    recomputed_chain: int = 0
    copies: int = 1
    """How often it is written out for each use, because a reduction is unrolled."""

    def include(self, other: "_Demand") -> None:
        self.uses |= other.uses
        self.needs_memory |= other.needs_memory
        self.repeated |= other.repeated
        self.depth = max(self.depth, other.depth)
        self.recomputed_chain = max(self.recomputed_chain, other.recomputed_chain)
        self.copies = max(self.copies, other.copies)


def is_unrolled(node: Node) -> bool:
    """Whether a reduction is short enough to be written out as an expression, as a pooling window is."""
    if not isinstance(node.primitive, Reduce):
        return False
    axes, source = node.primitive.axes, node.inputs[0]
    return math.prod(source.shape[axis] for axis in axes) <= (4 if source.ndim - 1 in axes else 9)


def stored_nodes(order: Sequence[Node], results: Iterable[Node]) -> set[Node]:
    """`order` has inputs first. Storing a node too many costs little, since fusion drops a store that nobody needs."""
    free: set[Node] = set()
    for node in order:
        made_of_scalars = isinstance(node.primitive, Map) and all(
            x in free and x.primitive != Iota() for x in node.inputs
        )
        if isinstance(node.primitive, Scalar | Iota) or made_of_scalars:
            free.add(node)

    free |= _masks(order)

    stored = set(results)
    demands: defaultdict[Node, _Demand] = defaultdict(_Demand)
    for node in reversed(order):
        demand = demands.pop(node, _Demand())
        if node in stored or _must_store(node, demand, node in free):
            stored.add(node)
            demand = _Demand({node})
        for index, source in enumerate(node.inputs):
            demands[source].include(_passed_on(node, index, demand))
    return stored


def _masks(order: Sequence[Node]) -> set[Node]:
    """Large nodes that a few cheap steps make of far smaller ones, as a causal mask is made of two ranges."""
    steps: dict[Node, int] = {}
    for node in (each for each in order if each.size >= _LARGE_MASK):
        primitive, count = node.primitive, sum(steps.get(x, _LONGEST_MASK) for x in node.inputs)
        if isinstance(primitive, View) and count >= _LONGEST_MASK and node.inputs[0].size * _SMALLER <= node.size:
            steps[node] = 0
        elif isinstance(primitive, Scalar | View) and count < _LONGEST_MASK:
            steps[node] = count
        elif isinstance(primitive, Map) and primitive.function in _MASKING and count < _LONGEST_MASK - 1:
            steps[node] = count + 1
    return set(steps)


def _must_store(node: Node, demand: _Demand, free: bool) -> bool:
    primitive = node.primitive
    if isinstance(primitive, View | Reshape):
        return demand.depth > 2 * _DEEPEST_EXPRESSION
    if isinstance(primitive, Variable | Table | Contract | Assemble | ScatterAdd | Scan | WorkerSum):
        return True
    if demand.needs_memory or (demand.depth > _DEEPEST_EXPRESSION and node.inputs):
        return True
    if free:
        return False
    if demand.repeated or (isinstance(primitive, Reduce) and (demand.copies > 1 or not is_unrolled(node))):
        return True
    if len(demand.uses) == 1:
        return False
    affordable = len(demand.uses) <= _MOST_RECOMPUTATIONS and demand.recomputed_chain < _LONGEST_RECOMPUTED_CHAIN
    large_inputs = {x for x in node.inputs if not (isinstance(x.primitive, Scalar) or _repeats(x))}
    return not (affordable and isinstance(primitive, Map) and primitive.function in _CHEAP and len(large_inputs) <= 1)


def _repeats(node: Node) -> bool:
    return isinstance(node.primitive, View) and node.size > node.inputs[0].size


def _passed_on(node: Node, index: int, demand: _Demand) -> _Demand:
    primitive = node.primitive
    if isinstance(primitive, View | Reshape):
        uses: set[Hashable] = {(use, node) for use in demand.uses}
        return replace(demand, uses=uses, repeated=demand.repeated or _repeats(node), depth=demand.depth + 1)
    if isinstance(primitive, Contract) or (isinstance(primitive, Gather) and index == 0):
        return _Demand({node}, needs_memory=True)
    if isinstance(primitive, Scan):
        return _Demand({(primitive.body, index)}, needs_memory=index >= len(primitive.body.states))
    if isinstance(primitive, Assemble | WorkerSum):
        return _Demand({(node, index)})
    return _Demand(
        demand.uses,
        # An index serves a whole row.
        repeated=isinstance(primitive, Gather | ScatterAdd) and index == 1 and node.inputs[0].ndim > 1,
        depth=demand.depth + demand.copies,
        recomputed_chain=demand.recomputed_chain + (len(demand.uses) > 1),
        copies=node.inputs[0].size // node.size if is_unrolled(node) else demand.copies,
    )
