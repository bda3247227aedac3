"""The graph of a prediction with free sizes, and the public ops that its nodes came from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any, NamedTuple

from nbnn.errors import FormatError
from nbnn.formats.native.traces.steps import map_leaves
from nbnn.formats.native.traces.verification import ops_trace
from nbnn.graph import sizes
from nbnn.graph.branches import Branch, Notes, explored, leaves_of
from nbnn.graph.dtype import INT32
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, Primitive, made_by, variable
from nbnn.graph.op_listener import listening
from nbnn.graph.shapes import public, settled_shape, unrelated
from nbnn.network.masks import mask_or_all, masked_alias
from nbnn.network.network import Network
from nbnn.network.tensor import Call
from nbnn.network.trace import Trace, tracing

_signature = cache(signature)


class NotExpressible(Exception):
    """`origin` is the layer that the text is about."""

    def __init__(self, problem: str, origin: object) -> None:
        super().__init__(problem)
        self.origin = origin


@contextmanager
def blamed_on(origin: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise NotExpressible(str(error), origin) from error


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


@dataclass(frozen=True)
class Choice(Primitive):
    """One of the results of a layer that compares free sizes. Its inputs are the layer's."""

    branch: Branch[list[Node]]
    place: int


@dataclass(frozen=True)
class FreshKey(Primitive):
    """A key for random numbers that is new at each call."""

    seed: int


class Prediction(Trace):
    def __init__(self, network: Network) -> None:
        super().__init__(key=Node(FreshKey(network.seed), (), (), INT32))
        shapes = unrelated([x.node.shape for x in network.inputs])
        self.inputs = [variable(shape, x.dtype) for shape, x in zip(shapes, network.inputs, strict=True)]
        self.heard: dict[Node, Heard] = {}
        with tracing(self), listening(self._hear):
            self.outputs = network.trace(self.inputs)

    def _hear(self, op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = map_leaves((args, kwargs), sizes.as_number)
        with listening(self._hear):
            result = function(*args, **kwargs)
        # An op that hands on what it was given did not make it.
        if isinstance(result, Node) and not any(result is each for each in (*args, *kwargs.values())):
            self.heard[result] = Heard(op, function, args, kwargs)
        return result

    def outputs_of(self, call: Call, inputs: Sequence[Node]) -> list[Node]:
        if type(call.layer).build is Network.build:
            return super().outputs_of(call, inputs)
        with blamed_on(call.layer):
            try:
                return self._at_any_size(call, inputs)
            except ValueError:
                # It was connected to the sizes that long inputs have, and may need them. A runtime then refuses others.
                if all(x.shape == settled_shape(x.shape) for x in inputs):
                    raise
                return self._at_any_size(call, list(map(self._settled, inputs)))

    def _settled(self, x: Node) -> Node:
        y = reshape(x, settled_shape(x.shape))
        return y if x not in self.masks else self._masked(y, self._settled(self.masks[x]))

    def _masked(self, x: Node, mask: Node) -> Node:
        y = masked_alias(x, mask)
        self.masks[y] = mask
        return y

    def _at_any_size(self, call: Call, inputs: Sequence[Node]) -> list[Node]:
        layer, notes, first_draw, draws = call.layer, Notes(), self._draws, set()

        def outputs() -> list[Node]:
            self._draws = first_draw
            results = Trace.outputs_of(self, call, inputs)
            draws.add(self._draws)
            return results

        tree = explored(outputs, notes)
        if notes.conversions:
            # What became of a plain number shows only at known sizes, at which a saved trace is checked.
            ops_trace(layer, inputs, trainable=layer.trainable)
        if len(draws) > 1:
            raise FormatError("how often it draws random numbers depends on a free size.")
        self._draws = draws.pop()
        with made_by(layer):
            return self._chosen(tree, inputs) if isinstance(tree, Branch) else tree

    def _chosen(self, branch: Branch[list[Node]], inputs: Sequence[Node]) -> list[Node]:
        """The masks of the outputs are further results."""
        kinds = {tuple((y.ndim, y.dtype) for y in each): each for each in leaves_of(branch)}
        if len(kinds) > 1:
            listed = " or ".join(" and ".join(f"{public(y.shape)} {y.dtype}" for y in each) for each in kinds.values())
            raise FormatError(f"it gives {listed}, by whether {branch.test}. An output has one rank and one type.")
        paths = list(leaves_of(branch))
        count = len(paths[0])
        masked = [place for place in range(count) if any(each[place] in self.masks for each in paths)]
        for each in paths:
            each.extend(mask_or_all(each[place]) for place in masked)
        sources = [*inputs, *(self.masks[x] for x in inputs if x in self.masks)]
        results = [
            Node(Choice(branch, place), sources, _shape_of(branch, place), y.dtype) for place, y in enumerate(paths[0])
        ]
        masks = dict(zip(masked, [self.padding.note(y, ()) for y in results][count:], strict=True))
        return [self._masked(y, masks[place]) if place in masks else y for place, y in enumerate(results[:count])]


def _shape_of(tree: list[Node] | Branch[list[Node]], place: int) -> Sequence[int]:
    if not isinstance(tree, Branch):
        return tree[place].shape
    pairs = zip(_shape_of(tree.then, place), _shape_of(tree.otherwise, place), strict=True)
    return [sizes.where(tree.test, *pair) for pair in pairs]
