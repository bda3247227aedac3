"""All that workers exchange is sums of float32. Those that do not wait for each other travel together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from nbnn.cluster.cuts import Cut, Share
from nbnn.compiler.exchanges import WorkerSum
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import typed_map, where
from nbnn.graph.movement import place, reshape
from nbnn.graph.node import Node, Primitive, ancestry, full
from nbnn.graph.shapes import Shape, ceil_div

# In elements: a cache line.
_ALIGNMENT = 16


@dataclass(frozen=True)
class Summed(Primitive):
    """Its input, summed over all workers. It lasts until the program is `packed`."""


def summed(term: Node, share: Share) -> Node:
    # An idle worker's zeros still follow from its term, so that its sums come in the order of the others'.
    term = where(full((), 0, bool), term, 0.0) if share.is_idle else term
    return Node(Summed(), [term], term.shape, FLOAT32)


def joined(part: Node, shape: Shape, cut: Cut, share: Share) -> Node:
    """The whole, as the sum of all parts among zeros."""
    if part.dtype == INT32:
        high = typed_map("shift_right", INT32, part, 16)
        high, low = (joined(x.astype(FLOAT32), shape, cut, share).astype(INT32) for x in (high, part - high * 2**16))
        return high * 2**16 + low
    before, after = share.around_rows(shape, cut)
    rows = reshape(part.astype(FLOAT32), (before, share.own, after))
    padded = place(rows, (before, share.rows, after), (0, share.start, 0), (1, 1, 1))
    return reshape(summed(padded, share), shape).astype(part.dtype)


def packed(results: Sequence[Node], link: Node) -> list[Node]:
    """With one exchange for all sums that have equally many sums before them."""
    order, depths = ancestry(results), dict[Node, int]()
    for node in order:
        depths[node] = max(map(depths.__getitem__, node.inputs), default=0) + isinstance(node.primitive, Summed)
    new: dict[Node, Node] = {}
    for _, group in groupby(sorted(order, key=depths.__getitem__), depths.__getitem__):
        nodes = list(group)
        if sums := [node for node in nodes if isinstance(node.primitive, Summed)]:
            *offsets, size = accumulate((ceil_div(x.size, _ALIGNMENT) * _ALIGNMENT for x in sums), initial=0)
            vector = Node(WorkerSum(tuple(offsets)), [link, *(new[x.inputs[0]] for x in sums)], (size,), FLOAT32)
            new |= {x: reshape(vector[at : at + x.size], x.shape) for x, at in zip(sums, offsets, strict=True)}
        for node in nodes:
            if node not in new:
                inputs = [new[x] for x in node.inputs]
                new[node] = Node(node.primitive, inputs, node.shape, node.dtype) if inputs else node
    return [new[node] for node in results]
