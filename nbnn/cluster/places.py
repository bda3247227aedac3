"""Proves that indices into a flattened batch stay within their own rows, as those of `take_along_axis` and warps do."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from nbnn.backends.reference import evaluate
from nbnn.cluster.cuts import Cut, Share
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Reshape, View
from nbnn.graph.node import Array, Iota, Node, Scalar, topological

# Their extremes lie at those of their operands.
_BOUNDED = {Map(name): getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum")}
_BOUNDED[_WHERE := Map("where")] = np.clip
_LEAST, _MOST = -(2**31), 2**31 - 1


def stay_in_rows(indices: Node, cut: Cut, share: Share, row_length: int) -> bool:
    """Whether those of each row point among that row's `row_length` places."""
    before, after = share.around_rows(indices.shape, cut)
    own = np.arange(share.rows)[:, None]
    return all((each.reshape(before, -1, after) // row_length == own).all() for each in _bounds(indices))


def _bounds(root: Node) -> list[Array]:
    """The least and the greatest value of each element."""
    found: dict[Node, list[Array]] = {}
    for node in topological([root], _operands):
        given, least, most = [found[x] for x in _operands(node)], np.array(_LEAST), np.array(_MOST)
        if isinstance(node.primitive, Iota | Scalar):
            least = most = evaluate([node], {})[0]
        elif given and isinstance(node.primitive, Map):
            corners = [_BOUNDED[node.primitive](*each) for each in product(*given)]
            low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
            least, most = (low, high) if low.min() >= _LEAST and high.max() <= _MOST else (least, most)
        elif given:
            least, most = (evaluate([node], {node.inputs[0]: each})[0] for each in given[0])
        found[node] = [np.broadcast_to(each.astype(np.int64), node.shape) for each in (least, most)]
    return found[root]


def _operands(node: Node) -> Sequence[Node]:
    """Those whose bounds give its own. A `where` has them only if it is what `clip` makes."""
    if node.primitive == _WHERE:
        is_below, low, rest = node.inputs
        if rest.primitive == _WHERE and is_below.primitive == rest.inputs[0].primitive == Map("less"):
            is_above, high, x = rest.inputs
            if (is_below.inputs, is_above.inputs) == ((x, low), (high, x)):
                match low.primitive, high.primitive:
                    case Scalar(least), Scalar(most) if least <= most:
                        return x, low, high
        return ()
    return node.inputs if isinstance(node.primitive, View | Reshape) or node.primitive in _BOUNDED else ()
