"""Large tables of which a step looks up few rows. Each worker updates a shard of the rows, and of their slots.

Updating every row can cost more than all else in a step. Other weights are needed whole in each step, so sharing out
their update would save little more than it takes to copy them back.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbnn.cluster.cuts import Share
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import Map, clip, equal, where
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node
from nbnn.graph.program import Program
from nbnn.graph.shapes import ceil_div

# On 10 Gbit/s, exchanging a number takes about as long as updating so many. A smaller table is not worth an exchange.
_UPDATES_FOR_AN_EXCHANGE, _LARGE_TABLE = 16, 2**20
# In rows, so that a shard is aligned as a whole array is.
_BLOCK = 16


class ShardedTable(NamedTuple):
    variables: list[Node]
    """Its weights and slots."""
    rowwise: set[Node]
    """Those, and all that follows from them element by element."""
    lookups: list[Node]
    """Nothing else uses the rowwise nodes."""
    share: Share


def sharded_tables(program: Program, order: Sequence[Node], rank: int, workers: int) -> Iterator[ShardedTable]:
    """All workers find the same, since the program is that of the whole batch."""
    gathered = (node.inputs[0] for node in order if isinstance(node.primitive, Gather))
    for shape, size in {x.shape: x.size for x in gathered if x.size >= _LARGE_TABLE}.items():
        assignments = [each for each in program if each.value.shape == each.target.shape == shape and each.row is None]
        rowwise, lookups = set(variables := [each.target for each in assignments]), list[Node]()
        for node in (node for node in order if not rowwise.isdisjoint(node.inputs)):
            rowwise.add(node) if isinstance(node.primitive, Map) else lookups.append(node)
        if (
            0 < sum(x.size for x in lookups) * _UPDATES_FOR_AN_EXCHANGE <= size
            and all(isinstance(x.primitive, Gather) and x.inputs[1] not in rowwise for x in lookups)
            and all(x.dtype == FLOAT32 for x in (*variables, *lookups))
            and all(rowwise.isdisjoint(each.sources) for each in program if each not in assignments)
            and shape[0] >= _BLOCK * workers
        ):
            blocks = Share.of(ceil_div(shape[0], _BLOCK), rank, workers)
            start, own = blocks.start * _BLOCK, blocks.own * _BLOCK
            yield ShardedTable(variables, rowwise, lookups, Share(shape[0], start, min(own, shape[0] - start), False))


def found_in(shard: Node, indices: Node, share: Share) -> Node:
    """The rows at those indices that lie in the shard, among zeros."""
    wanted = indices - share.start
    places = clip(wanted, 0, share.own - 1)
    rows = Node(Gather(), (shard, places), indices.shape + shard.shape[1:], FLOAT32)
    return where(reshape(equal(places, wanted), indices.shape + (1,) * (shard.ndim - 1)), rows, 0.0)
