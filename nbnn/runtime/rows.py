"""Finds out how a graph treats the rows of a batch, and from that how many to compute at a time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.axes import Place, followed
from nbnn.graph.branches import Branch, Notes, Unfollowable, explored, leaves_of
from nbnn.graph.composed.manipulation import PICK
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Iota, Node, Scalar, ancestry, topological
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan
from nbnn.graph.shapes import BATCH, is_known
from nbnn.graph.sizes import is_free

_BATCH_SIZES = tuple(2**power for power in range(9))
# With fewer multiply-adds a row, padding costs less than compiling, and every other size will do.
_COSTLY_ROW = 100_000
_MOST_INPUT_ELEMENTS = 2**20
_MOST_STORED_ELEMENTS = 2**23


class RowUse(NamedTuple):
    apart: bool
    """Whether each row of the results depends on that row alone, so that splitting and padding change nothing."""
    batch_sizes: tuple[int, ...]
    """Those to compile, up to as many rows as keep a device busy, or fewer where rows or activations are large."""

    @property
    def largest_batch(self) -> int:
        return self.batch_sizes[-1]

    def size_for(self, rows: int) -> int:
        return next((size for size in self.batch_sizes if size >= rows), self.largest_batch)


def row_use(inputs: Sequence[Node], trace: Callable[[], Sequence[Node]]) -> RowUse:
    """For inputs whose first axis is `BATCH`. `trace` gives the outputs."""
    try:
        tree = explored(trace, notes := Notes())
    except Unfollowable:
        return RowUse(False, (1,))
    # Code that branches on the number of rows, or makes a float of it, would see the padding.
    outputs, is_blind = next(leaves_of(tree)), not isinstance(tree, Branch) and float not in notes.conversions
    order = ancestry(outputs)
    given = sum(math.prod(x.shape[1:]) for x in inputs)
    sizes = (_per_row(node.size) for node in order if not isinstance(node.primitive, View | Reshape))
    stored = max(sizes, default=0)
    work = sum(_per_row(node.primitive.count_terms(node)) for node in order if isinstance(node.primitive, Contract))
    choices = _BATCH_SIZES if work >= _COSTLY_ROW else _BATCH_SIZES[::2]
    fitting = (n for n in choices if n * given <= _MOST_INPUT_ELEMENTS and n * stored <= _MOST_STORED_ELEMENTS)
    return RowUse(is_blind and _keeps_rows_apart(inputs, outputs), tuple(fitting) or (1,))


def _per_row(count: int) -> int:
    """0 for what does not grow in step with the rows."""
    return share if is_free(count) and is_known(share := count // BATCH) else 0


def _keeps_rows_apart(inputs: Sequence[Node], outputs: Sequence[Node]) -> bool:
    order = topological(outputs, _sources)
    return _follow({x: Place(0) for x in inputs}, order) and all(y.shape[:1] == (BATCH,) for y in outputs)


def _is_pick(node: Node) -> bool:
    return isinstance(node.primitive, CustomGradient) and node.primitive.name.startswith(PICK)


def _sources(node: Node) -> Sequence[Node]:
    return node.inputs[1:] if _is_pick(node) else node.inputs


def _follow(rows: dict[Node, Place], order: Sequence[Node]) -> bool:
    """Note where the rows lie in each node, unless one does not keep them apart."""
    for node in order:
        if _counts_rows(node) or (isinstance(node.primitive, Scan) and not _follow_loop(node, node.primitive, rows)):
            return False
        if node not in rows and (sources := {x for x in _sources(node) if x in rows}):
            found = {_rows_after(node, index, rows[x]) for index, x in enumerate(node.inputs) if x in sources}
            if (place := found.pop()) is None or found:
                return False
            rows[node] = place
    return True


def _follow_loop(node: Node, scan: Scan, rows: dict[Node, Place]) -> bool:
    body = scan.body
    # A state starts from zeros, perhaps, and takes on the rows of the inputs.
    inside = {x: Place(0) for x in body.states if x.shape[:1] == (BATCH,)}
    for source, x in zip(body.sources, node.inputs, strict=True):
        if x in rows:
            place = rows[x]._replace(axis=rows[x].axis - (x.ndim - source.ndim))
            if place.axis < 0 or inside.setdefault(source, place) != place:
                return False
    sources = set(body.sources)
    if not _follow(inside, [x for x in ancestry([scan.value, *body.following], sources) if x not in sources]):
        return False
    if scan.value in inside:
        rows[node] = inside[scan.value]._replace(axis=inside[scan.value].axis + 1)
    return all(
        inside.get(new, inside.get(old)) == inside.get(old)
        for old, new in zip(body.states, body.following, strict=True)
    )


def _counts_rows(node: Node) -> bool:
    """Whether its value is made from the number of rows, or from their places."""
    match node.primitive:
        case Scalar(value):
            return is_free(value)
        case Iota() | Scan():
            return is_free(node.shape[0])
        case Reduce(_, axes):
            return any(is_free(node.inputs[0].shape[axis]) for axis in axes)
        case Contract(left, _, result):
            return any(
                is_free(size) for label, size in zip(left, node.inputs[0].shape, strict=True) if label not in result
            )
        case Assemble():
            return any(
                is_free(size) and size != part for size, part in zip(node.shape, node.inputs[0].shape, strict=True)
            )
    return False


def _rows_after(node: Node, index: int, before: Place) -> Place | None:
    """Where the rows of one input lie in a node, or None if it mixes, drops or reorders them."""
    place = followed(node, index, before)
    if place is None or [axis for axis, size in enumerate(node.shape) if not is_known(size)] != [place.axis]:
        return None
    match node.primitive:
        case View(starts, walks) if walks[place.axis].step != 1 or starts[before.axis]:
            return None
        case CustomGradient(_, name) if index == 1 and name == f"{PICK} {before.axis}":
            return None
    return place if node.shape[place.axis] == place.outer * BATCH * place.inner else None
