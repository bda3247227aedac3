"""Traces a network at several sizes that it takes."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from inspect import signature
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.onnx.sample_sizes import drawn_shapes
from nbnn.formats.onnx.sizes import NotExpressible
from nbnn.graph.elementwise import Map
from nbnn.graph.node import Node, ancestry, variable
from nbnn.graph.op_listener import listening
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import Shape, is_known
from nbnn.network.network import Network
from nbnn.network.tensor import Call
from nbnn.network.trace import Trace, tracing

_LEAST_SAMPLES = 3
_signature = cache(signature)


class Heard(NamedTuple):
    """The call of a public op that gave a node."""

    op: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def arguments(self) -> dict[str, Any]:
        bound = _signature(self.function).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound.arguments


class Sample:
    """The graph of a prediction for inputs of certain shapes."""

    def __init__(self, network: Network, shapes: Sequence[Shape]) -> None:
        self.inputs = [variable(shape, x.dtype) for shape, x in zip(shapes, network.inputs, strict=True)]
        self.heard: dict[Node, Heard] = {}
        self.results: list[tuple[Call, Sequence[Node]]] = []
        with tracing(Trace(results=self.results)), listening(self._hear):
            self.outputs = network.trace(self.inputs)
        nodes = ancestry(self.outputs)
        self.node_counts = Counter(x.origin for x in nodes)
        self._ones = set(filter(None, map(_new_ones, nodes)))
        self._functions = {(x.origin, x.primitive) for x in nodes if isinstance(x.primitive, Map)}

    def _hear(self, op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with listening(self._hear):
            result = function(*args, **kwargs)
        # An op that hands on what it was given did not make it.
        if isinstance(result, Node) and not any(result is each for each in (*args, *kwargs.values())):
            self.heard[result] = Heard(op, function, args, kwargs)
        return result

    def collapses(self, larger: "Sample") -> bool:
        """Whether a size has shrunk to 1. Ops take short cuts then, so the graphs no longer look alike."""
        return not self._ones <= larger._ones and self._functions == larger._functions


def _new_ones(node: Node) -> Hashable:
    """Where it has axes of size 1, if it has more than its source without having summed them."""
    if 1 not in node.shape or isinstance(node.primitive, Reduce):
        return None
    mine, before = (
        tuple(size == 1 for size in shape) for shape in (node.shape, node.inputs[0].shape if node.inputs else ())
    )
    return (node.origin, type(node.primitive), mine, before) if sum(mine) > sum(before) else None


def samples_of(network: Network, count: int) -> list[Sample]:
    """Up to `count`, and always the same ones. A network without free sizes has a single one."""
    declared = [x.node.shape for x in network.inputs]
    if all(is_known(size) for shape in declared for size in shape):
        return [Sample(network, declared)]
    found: list[Sample] = []
    problem = None
    for shapes in drawn_shapes(declared, count, partial(_takes, network)):
        try:
            found.append(Sample(network, shapes))
        except ValueError as error:
            problem = error
            continue
        # Larger samples of such a layer would take long, and be refused all the same.
        for origin, nodes in found[-1].node_counts.items():
            if nodes > 4 * found[0].node_counts[origin] + 500:
                raise NotExpressible("repeats its steps for each place along a free axis", origin)
        if len(found) >= count and len(_comparable(found, declared)) >= count:
            break
    if len(found := _comparable(found, declared)) < _LEAST_SAMPLES:
        raise FormatError(
            f"it takes almost none of the sizes that its inputs leave free.\n{problem}\n"
            "Give the inputs fixed sizes, and Input(batch_size=...) if the batch is the cause."
        )
    return found


def _comparable(samples: list[Sample], declared: Sequence[Shape]) -> list[Sample]:
    """Without those that are too small. One that only looks so must stay, or what it shows would be missed."""
    if not samples:
        return []
    is_free = [not is_known(size) for shape in declared for size in shape]
    sizes = np.array([[size for x in each.inputs for size in x.shape] for each in samples])[:, is_free]
    largest = samples[sizes.min(axis=1).argmax()]
    is_whole = np.array([not each.collapses(largest) for each in samples])
    return list(compress(samples, is_whole | (sizes >= sizes[is_whole].min(axis=0)).all(axis=1)))


def _takes(network: Network, shapes: Sequence[Shape]) -> bool:
    try:
        Sample(network, shapes)
    except ValueError:
        return False
    return True
