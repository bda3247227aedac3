"""Finds the axes of parameters that PyTorch lists in another order, because its maps are channels-first.

A map that is flattened, or is made of flat features, gives that flat axis another order in PyTorch. The order is
followed through the traced graph to each parameter that lies along the axis. Where it cannot be told, it is in doubt.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nbnn import layers
from nbnn.capture import is_nbnns
from nbnn.graph.axes import Axis, kept_axes, operands
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Array, Iota, Node, Primitive, Table, topological, variable
from nbnn.graph.op_listener import listening
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import is_known
from nbnn.layers import BatchNormalization, Flatten, GroupNormalization, LayerNormalization, Permute
from nbnn.layers.spatial import MapLayer
from nbnn.network.definition import own_attributes
from nbnn.network.layer import Layer
from nbnn.network.layouts import flattened
from nbnn.network.network import Network
from nbnn.network.op import Op
from nbnn.network.padded_ops import ELEMENTWISE
from nbnn.network.parameter import Parameter
from nbnn.network.trace import Trace, tracing

Votes = set[Literal["first", "as it is"]]
"""Where PyTorch has the last axis of a tensor, by the evidence of the layers around it. Both means doubt."""
_FIRST: Votes = {"first"}
_AS_IT_IS: Votes = {"as it is"}
_KEEPING_AXES = {layers.Conv2D, layers.MaxPooling2D, layers.AveragePooling2D, layers.GlobalAveragePooling2D}
_KEEPING_AXES |= {layers.Dense, BatchNormalization, layers.Activation, layers.ReLU, layers.Dropout, layers.Merge}


class TorchOrders(NamedTuple):
    places: dict[Parameter, dict[int, Array]]
    """By axis of the parameter's node: where each of PyTorch's positions lies."""
    doubts: dict[Parameter | None, Layer]
    """With the layer that reshapes. None stands for the inputs: then no order of any weights would be right."""


class _Windows(Primitive):
    """Stands for a whole convolution or pooling."""


def torch_orders(network: Network) -> TorchOrders:
    are_plain = all(x.layout.feature_order is None for x in network.inputs)
    if are_plain and all(map(_never_regroups, network.all_layers())):
        return TorchOrders({}, {})
    graph = _Graph(network)
    if are_plain and not any(map(_regroups, graph.nodes)):
        return TorchOrders({}, {})
    orders = _Orders(graph.nodes)
    for x, node in zip(network.inputs, graph.inputs, strict=True):
        if x.layout.feature_order is not None:
            orders.assign(Axis(node, node.ndim - 1), x.layout.feature_order, x.layer)
    for node in graph.nodes:
        orders.note(node, graph)
    orders.settle()
    found = TorchOrders({}, {})
    for parameter in network.all_parameters():
        for axis in range(parameter.node.ndim):
            root = orders.root(Axis(parameter.node, axis))
            if root in orders.doubts:
                found.doubts[parameter] = orders.causes[root]
            elif root in orders.places:
                found.places.setdefault(parameter, {})[axis] = orders.places[root]
    for x, node in zip(network.inputs, graph.inputs, strict=True):
        roots = (orders.root(Axis(node, axis)) for axis in range(1, node.ndim) if x.layout.feature_order is None)
        found.doubts.update((None, orders.causes[root]) for root in roots if root in orders.causes)
    return found


def _never_regroups(layer: Layer) -> bool:
    """As far as that shows without a trace, which takes longer than reading the weights."""
    if not is_nbnns(type(layer)) or any(map(callable, own_attributes(layer).values())):
        return False
    is_elementwise = isinstance(layer, Op) and layer.op in ELEMENTWISE
    return is_elementwise or layer.is_model or layer.is_input or type(layer) in _KEEPING_AXES


def _regroups(node: Node) -> bool:
    """Whether it is a reshape that does more than add or drop axes of size 1."""
    sides = (node, *node.inputs) if isinstance(node.primitive, Reshape) else ()
    return len({tuple(size for size in each.shape if size != 1) for each in sides}) > 1


class _Graph:
    """A network's inference, and what the layers around a tensor tell of the order of its axes in PyTorch."""

    def __init__(self, network: Network) -> None:
        self.inputs = [variable(x.node.shape, x.node.dtype) for x in network.inputs]
        with tracing(Trace(results=[])) as trace, listening(_with_whole_windows):
            self._outputs = network.trace(self.inputs)
        self.nodes = topological(self._outputs, operands)
        self._tensors = dict(zip(self.inputs, network.inputs, strict=True))
        self._stated = {y for call, ys in trace.results or () if _states_the_order(call.layer) for y in ys}
        self._users: dict[Node, list[Node]] = {}
        for node in self.nodes:
            for x in operands(node):
                self._users.setdefault(x, []).append(node)

    def votes_before(self, start: Node) -> Votes:
        """From the layers that made it."""
        votes: Votes = set()

        def earlier(node: Node) -> Iterable[Node]:
            if node in self._stated:
                votes.update(_AS_IT_IS)
            elif node in self._tensors:
                votes.update(self._votes_of_input(node))
            else:
                return [*(x for x in operands(node) if _crosses(x, node, votes)), *_past_groups(node, operands)]
            return ()

        topological([start], earlier)
        return votes

    def votes_after(self, start: Node) -> Votes:
        """From the layers that take it. An output of three axes may be a picture, or may be meant as it is."""
        votes: Votes = set()

        def later(node: Node) -> Iterable[Node]:
            if node in self._stated:
                votes.update(_AS_IT_IS)
                return ()
            users = self._users_of
            return [*(y for y in users(node) if _crosses(node, y, votes)), *_past_groups(node, users)]

        reached = topological([start], later)
        is_unread = not votes and start not in self._tensors and not set(reached).isdisjoint(self._outputs)
        return _FIRST | _AS_IT_IS if is_unread and len(_long_axes(start)) > 3 else votes

    def _users_of(self, node: Node) -> Sequence[Node]:
        return self._users.get(node, ())

    def _votes_of_input(self, node: Node) -> Votes:
        """Pictures are channels-last here and channels-first there, and sequences have their steps first in both."""
        if self._tensors[node].layout.channels_first:
            return _AS_IT_IS
        if node.ndim < 4:
            return _AS_IT_IS | self.votes_after(node)
        height, width, channels = node.shape[-3:]
        may_be_channels_first = all(map(is_known, node.shape[1:])) and height != width and height <= 4 < channels
        return self.votes_after(node) or (_FIRST | _AS_IT_IS if may_be_channels_first else _FIRST)


def _with_whole_windows(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    y = function(*args, **kwargs)
    if name not in ("conv", "conv_transpose", "max_pool", "average_pool"):
        return y
    return Node(_Windows(), [x for x in (*args, *kwargs.values()) if isinstance(x, Node)], y.shape, y.dtype)


def _states_the_order(layer: Layer) -> bool:
    """A Permute that moves nothing leaves no node."""
    return isinstance(layer, Permute) and list(layer.dims) == sorted(layer.dims)


def _crosses(x: Node, y: Node, votes: Votes) -> bool:
    """Whether the axes have the same meaning on both sides of the step from x to y. It adds the step's votes."""
    layer, kept = y.origin, [(a.number, b.number) for a, b in kept_axes(y) if a.node is x]
    keeps_last = (x.ndim - 1, y.ndim - 1) in kept
    if isinstance(layer, MapLayer) or isinstance(y.primitive, _Windows):
        votes |= _AS_IT_IS if getattr(layer, "data_format", None) == "channels_first" else _FIRST
        return False
    enters = x.origin is not layer and x.shape == y.shape
    if enters and isinstance(layer, BatchNormalization | GroupNormalization) and layer.axis != 1:
        votes |= _FIRST
    elif enters and isinstance(layer, LayerNormalization):
        votes |= _AS_IT_IS
    if isinstance(y.primitive, View):
        if any(not y.primitive.walks[axis.number].step for axis in _long_axes(y)):  # It broadcasts.
            return False
        moving = [walk.axis for walk in y.primitive.walks if walk.step]
        if moving != sorted(moving):
            # Flatten moves the channels last. Any other transposition spells out PyTorch's own.
            votes |= _FIRST if isinstance(layer, Flatten) else _AS_IT_IS
        return y.primitive.walks[-1].axis == x.ndim - 1 and y.shape[-1] != 1
    if isinstance(y.primitive, Reshape):
        if keeps_last and len(kept) < len(_long_axes(x)):
            votes |= _AS_IT_IS
        return keeps_last
    if isinstance(y.primitive, Reduce):
        return keeps_last
    if isinstance(y.primitive, Map | Assemble) or (len(kept) == len(_long_axes(y)) and x.shape == y.shape):
        return True
    votes |= _AS_IT_IS
    return False


def _past_groups(start: Node, neighbours: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """The same map, beyond steps that only work on groups of its channels, as a group norm or a shuffle does."""

    def onward(node: Node) -> list[Node]:
        alike = (each for each in neighbours(node) if each.size == start.size and _ends_in(each, start.shape[-1]))
        if node is start:
            return [each for each in alike if each.shape[-1] != start.shape[-1]]
        return [] if node.shape == start.shape else list(alike)

    return [each for each in topological([start], onward) if each.shape == start.shape] if start.ndim else []


def _ends_in(node: Node, channels: int) -> bool:
    """Whether its last axes make up so many channels."""
    return any(math.prod(node.shape[axis:]) == channels for axis in range(node.ndim))


def _long_axes(node: Node) -> list[Axis]:
    return [Axis(node, axis) for axis, size in enumerate(node.shape) if size != 1]


class _Orders:
    """Axes that run along each other form a set, and each set has one order."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._parents: dict[Axis, Axis] = {}
        for node in nodes:
            for first, second in (*kept_axes(node), *_summed_pairs(node)):
                self._parents[self.root(second)] = self.root(first)
        self.places: dict[Axis, Array] = {}
        self.doubts: set[Axis] = set()
        self.causes: dict[Axis, Layer] = {}
        """For each set that has places or is in doubt."""
        self._joins: list[tuple[Axis, list[Axis]]] = []
        self._ties: list[list[Axis]] = []
        """Sets that depend on each other's positions in a way that is not followed."""

    def root(self, axis: Axis) -> Axis:
        while (parent := self._parents.get(axis, axis)) != axis:
            self._parents[axis] = axis = self._parents.get(parent, parent)
        return axis

    def assign(self, axis: Axis, places: Array | None, cause: Layer) -> None:
        """None puts it in doubt, and so does a second order."""
        root = self.root(axis)
        self.causes.setdefault(root, cause)
        if places is None or not np.array_equal(self.places.setdefault(root, places), places):
            self.doubts.add(root)

    def note(self, node: Node, graph: _Graph) -> None:
        paired = {axis for pair in (*kept_axes(node), *_summed_pairs(node)) for axis in pair}
        mine = [axis for axis in _long_axes(node) if axis not in paired]
        theirs = [axis for x in operands(node) for axis in _long_axes(x) if axis not in paired]
        match node.primitive:
            case Reduce():
                return
            case View(_, walks):
                mine = [axis for axis in mine if walks[axis.number].step]
            case Reshape() if isinstance(node.origin, Layer) and mine and theirs:
                (x,) = node.inputs
                merges = self._reshapes_map(x, theirs, mine, graph.votes_before, node.origin)
                if self._reshapes_map(node, mine, theirs, graph.votes_after, node.origin) or merges:
                    return
            case Assemble(_, None) if len(mine) == 1:
                self._joins.append((mine[0], [Axis(x, mine[0].number) for x in node.inputs]))
                return
            case _ if not (node.inputs or isinstance(node.primitive, Table | Iota)):
                return
        self._ties.append([*mine, *theirs])

    def _reshapes_map(
        self, side: Node, lost: list[Axis], flat: list[Axis], votes_on: Callable[[Node], Votes], cause: Layer
    ) -> bool:
        """Whether one side of a reshape is a map whose channels get mixed with other axes. `lost` are those axes."""
        if len(lost) < 2 or lost[-1].number < side.ndim - 1 or _ends_in(flat[0].node, side.shape[-1]):
            return False
        if "first" not in (votes := votes_on(side)):
            return False
        is_whole = len(flat) == 1 and flat[0].node.shape[flat[0].number] == math.prod(side.shape[1:])
        is_certain = is_whole and votes == _FIRST and all(map(is_known, side.shape[1:]))
        places = flattened((math.prod(side.shape[1:-1]), 1, side.shape[-1])).feature_order if is_certain else None
        for axis in flat:
            self.assign(axis, places, cause)
        return True

    def settle(self) -> None:
        for whole, parts in self._joins:
            if cause := next(self._causes_among([*parts, whole]), None):
                self.assign(whole, self._joined(parts), cause)
        ties = [*self._ties, *([whole, *parts] for whole, parts in self._joins)]
        known = None
        while known != (known := len(self.doubts)):
            for place, axes in enumerate(ties):
                is_join = place >= len(self._ties)
                cause = next(self._causes_among(axes), None)
                if cause and (not is_join or not self.doubts.isdisjoint(map(self.root, axes))):
                    for axis in axes:
                        self.assign(axis, None, cause)

    def _causes_among(self, axes: Iterable[Axis]) -> Iterator[Layer]:
        return (self.causes[root] for root in map(self.root, axes) if root in self.causes)

    def _joined(self, parts: Sequence[Axis]) -> Array | None:
        sizes = [part.node.shape[part.number] for part in parts]
        if not all(map(is_known, sizes)):
            return None
        orders = [self.places.get(self.root(part), np.arange(size)) for part, size in zip(parts, sizes, strict=True)]
        return np.concatenate([start + order for start, order in zip(np.cumsum([0, *sizes]), orders, strict=False)])


def _summed_pairs(node: Node) -> list[tuple[Axis, Axis]]:
    if not isinstance(product := node.primitive, Contract):
        return []
    left, right = node.inputs
    shared = (label for label in product.left if label in product.right)
    return [(Axis(left, product.left.index(label)), Axis(right, product.right.index(label))) for label in shared]
