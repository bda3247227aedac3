"""What each layer costs, counted from its primitives. No parameter gets a value for that."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node, ancestry
from nbnn.graph.products import Contract
from nbnn.graph.scan import Body, Scan
from nbnn.graph.shapes import BATCH, is_known
from nbnn.graph.sizes import settled
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Call
from nbnn.network.trace import Trace, tracing


class Cost(NamedTuple):
    """For one example, in inference. None is for what depends on a size that is not known."""

    parameters: int | None
    multiply_adds: int | None
    """Those of matrix products and convolutions."""
    activation_bytes: int | None
    """The size of its outputs."""
    parameter_bytes: int | None


class _Use(NamedTuple):
    multiply_adds: int | None
    activation_bytes: int | None


def costs_of(network: Network) -> dict[Layer, Cost]:
    """A shared layer's work is that of all its calls, and a nested model's arithmetic is that of all its layers."""
    uses: dict[Layer, list[_Use]] = defaultdict(list)
    for call in (*(x.call for x in network.inputs if x.layer.is_input), *network.wiring.calls):
        for layer, use in _uses_in(call):
            uses[layer].append(use)
    costs = {}
    for layer in network.wiring.names:
        count = layer.count_params() if all(each.knows_its_size for each in layer.all_layers()) else None
        work, output = map(_total, zip(*uses[layer] or [_Use(None, None)], strict=True))
        costs[layer] = Cost(count, work, output, None if count is None else count * FLOAT32.itemsize)
    return costs


def _uses_in(call: Call) -> list[tuple[Layer, _Use]]:
    """Its own, and those of the calls inside it."""
    if not call.outputs[0].has_shape:
        return [(call.layer, _Use(None, None))]
    if call.layer.is_input:
        return [(call.layer, _Use(0, _bytes([call.outputs[0].node])))]
    with tracing(Trace(results=[])) as trace:
        outputs = call.layer.trace([x.node for x in call.inputs])
    work: dict[object, list[int | None]] = defaultdict(list)
    for node, count in _products(outputs):
        work[node.origin].append(_per_example(count))
    uses, counted = [], set[Layer]()
    for layer, nodes in [*((inner.layer, nodes) for inner, nodes in trace.results or ()), (call.layer, outputs)]:
        # The nodes of all of a layer's calls have one origin.
        terms = [] if layer in counted else [each for part in layer.all_layers() for each in work[part]]
        counted.add(layer)
        uses.append((layer, _Use(_total(terms), _bytes(nodes))))
    return uses


def _products(outputs: Sequence[Node], leaves: Sequence[Node] = ()) -> Iterator[tuple[Node, int]]:
    """Each product with its number of terms. One in a loop counts at every turn."""
    loops: set[Body] = set()
    for node in ancestry(outputs, frozenset(leaves)):
        match node.primitive:
            case Contract() if node not in leaves:
                yield node, node.primitive.count_terms(node)
            case Scan(body) if node not in leaves and body not in loops:
                loops.add(body)
                yield from ((each, n * node.shape[0]) for each, n in _products(body.following, body.sources))


def _bytes(nodes: Sequence[Node]) -> int | None:
    return _total(_per_example(node.size * node.dtype.itemsize) for node in nodes)


def _per_example(count: int) -> int | None:
    count = settled(count // BATCH if count % BATCH == 0 else count)
    return count if is_known(count) else None


def _total(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
