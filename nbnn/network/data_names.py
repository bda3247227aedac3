"""The names of a network's columns and classes.

The layers that take those columns, or give those scores, hold the names. So they go wherever the layers go, and any
network finds its own by walking from an input or an output up to the first layer that mixes the values.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol, cast, get_args
from weakref import WeakKeyDictionary

from nbnn.errors import DataError
from nbnn.graph.axes import Axis, kept_axes
from nbnn.graph.node import ancestry, variable
from nbnn.network.layer import Layer
from nbnn.network.tensor import Call, Tensor
from nbnn.network.trace import Trace, tracing
from nbnn.network.wiring import Wiring

Subject = Literal["columns", "targets", "classes"]
"""The columns of an input, the columns of an output, or the classes of an output."""
SUBJECTS: tuple[Subject, ...] = get_args(Subject)
Names = tuple[str, ...]
NamesByLayer = dict[Layer, Mapping[tuple[str, int], Names]]

# In place of an axis: there is one value, or the values lie along several axes.
_SINGLE, _SPREAD = -1, -2


class Wired(Protocol):
    """A network."""

    _names_then: NamesByLayer | None

    @property
    def inputs(self) -> Sequence[Tensor]: ...
    @property
    def outputs(self) -> Sequence[Tensor]: ...
    @property
    def wiring(self) -> Wiring: ...


class Port(NamedTuple):
    """An input or an output of a layer. The layer None is the network that is asked."""

    layer: Layer | None
    place: int


class _Route(NamedTuple):
    """The ports that see the values of one input or output in their places."""

    ends: list[Port]
    """The network's own, and those of nested ones. They hold what a layer cannot, because two routes share it."""
    holders: list[Port]
    """Of the layers that mix the values, or have parameters for them."""
    passers: list[Port]
    """Of the others. A Softmax may serve several heads, so these count only on a route without holders."""
    tensors: set[Tensor]


_ROUTES: WeakKeyDictionary[Wiring, dict[Subject, list[_Route]]] = WeakKeyDictionary()


def names_found(network: Wired, subject: Subject) -> list[list[Names]]:
    """For each input or output, the different lists of names that its layers hold. More than one is a conflict."""

    def held(ports: Sequence[Port], x: Tensor) -> list[Names]:
        found = (_held_by(network, _layer(network, each)).get((subject, each.place)) for each in ports)
        return [names for names in dict.fromkeys(found) if names and (subject == "classes" or _has_room(x, names))]

    tensors = network.inputs if subject == "columns" else network.outputs
    if network.wiring not in _ROUTES and not any(_held_by(network, each) for each in layers_with_names(network)):
        return [[] for _ in tensors]
    pairs = zip(_routes(network, subject), tensors, strict=True)
    return [held(route.ends, x) or held(route.holders or route.passers, x) for route, x in pairs]


def _has_room(x: Tensor, columns: Names) -> bool:
    """Not so after an edit, or where a layer without parameters is called on another width."""
    sizes = [size for size in x.shape[1:] if size is not None]
    return not x.has_shape or len(sizes) < x.ndim - 1 or math.prod(sizes) == len(columns)


def are_unrelated(found: Sequence[Names]) -> bool:
    """Whether there are several lists, and none is another in a different order."""
    return 1 < len(found) == len(set(map(frozenset, found)))


def agreed(found: Sequence[Names], subject: Subject, name: str) -> Names | None:
    """The names of one input or output. A sum of different quantities has none."""
    if len(found) < 2:
        return found[0] if found else None
    if subject == "targets" and are_unrelated(found):
        return None
    lists = f"{list(found[0])!r:.200} and {list(found[1])!r:.200}"
    if subject == "columns":
        raise DataError(
            f'The input "{name}" goes to layers that were fitted on different columns: {lists}.\n'
            "Give each part an Input of its own, or fit them on the same columns in the same order."
        )
    what, setting = ("classes", "class_names") if subject == "classes" else ("target columns", "columns")
    raise DataError(
        f'The output "{name}" combines layers that were fitted on different {what}: {lists}.\n'
        f"Give each part an output of its own, or set the same {setting} on both before fitting them."
    )


def set_names(network: Wired, subject: Subject, given: Mapping[int, Names | None]) -> None:
    """By the place of an input or an output. The others keep theirs."""
    if not given:
        return
    routes = _routes(network, subject)
    wanted = {place: each[0] for place, each in enumerate(names_found(network, subject)) if each} | dict(given)
    claims: dict[Port, set[Names | None]] = {}
    for place, names in wanted.items():
        for port in (*routes[place].holders, *routes[place].passers):
            claims.setdefault(port, set()).add(names)
    own: dict[Port, Names | None] = {}
    for place, names in wanted.items():
        ends, ports = routes[place].ends, [*routes[place].holders, *routes[place].passers]
        is_shared = any(len(claims[port]) > 1 for port in ports)
        if place in given or is_shared:
            for port in (*ends, *ports):
                is_uncontested = len(claims.get(port, ())) == 1
                write_names(_layer(network, port), (subject, port.place), names if is_uncontested else None)
            own[ends[0]] = names if is_shared or not ports else None
    for port, names in own.items():
        write_names(_layer(network, port), (subject, port.place), names)
    if network._names_then is not None:
        network._names_then = names_by_layer(network)


def inherit_names(network: Wired) -> None:
    """For a new network: take those that other networks hold themselves, on the routes that it has too."""
    others = {model for layer in network.wiring.layers for model in layer.holders if model.data_names}
    for subject in SUBJECTS if others else ():
        theirs = [
            (route.tensors, names)
            for other in others
            for place, route in enumerate(_routes(other, subject))
            if (names := other.data_names.get((subject, place)))
        ]
        for place, mine in enumerate(_routes(network, subject)):
            found = {names for tensors, names in theirs if tensors <= mine.tensors or mine.tensors <= tensors}
            if len(found) == 1:
                write_names(cast(Layer, network), (subject, place), found.pop())


def without_parameters(network: Wired, subject: Subject, place: int) -> bool:
    """Whether the names of an input or an output are held, in part or whole, by what has no parameters."""
    route = _routes(network, subject)[place]
    is_own = any((subject, each.place) in _held_by(network, _layer(network, each)) for each in route.ends)
    return is_own or not all(_layer(network, each).own_parameters for each in route.holders or route.passers)


def layers_with_names(network: Wired) -> list[Layer]:
    """All that may hold some. `all_layers` leaves out the inputs of nested models."""
    layers = cast(Layer, network).all_layers()
    inputs = (x.layer for each in layers if each.wiring for x in each.wiring.inputs if x.layer.is_input)
    return list(dict.fromkeys([*layers, *inputs]))


def names_by_layer(network: Wired) -> NamesByLayer:
    """As they are now. The network itself is left out, so that this does not keep it alive."""
    return {layer: layer.data_names for layer in layers_with_names(network)[1:]}


@contextmanager
def names_kept_on_error(network: Wired) -> Iterator[None]:
    before = {layer: layer.data_names for layer in layers_with_names(network)}
    try:
        yield
    except BaseException:
        for layer, names in before.items():
            layer.data_names = names
        raise


def _layer(network: Wired, port: Port) -> Layer:
    return cast(Layer, network) if port.layer is None else port.layer


def _held_by(network: Wired, layer: Layer) -> Mapping[tuple[str, int], Names]:
    return (network._names_then or {}).get(layer, layer.data_names)


def write_names(layer: Layer, key: tuple[str, int], names: Names | None) -> None:
    others = {each: held for each, held in layer.data_names.items() if each != key}
    layer.data_names = others | {key: names} if names else others


def _routes(network: Wired, subject: Subject) -> list[_Route]:
    tensors = network.inputs if subject == "columns" else network.outputs
    known = _ROUTES.setdefault(network.wiring, {})
    if (routes := known.get(subject)) is None:
        routes = [_Route([], [], [], set()) for _ in tensors]
        for place, (x, route) in enumerate(zip(tensors, routes, strict=True)):
            (_forward if subject == "columns" else _backward)(network, None, place, _axis_of(x, subject), route)
        if all(x.has_shape for x in tensors):  # Shapes that come later lead further.
            known[subject] = routes
    return routes


def _axis_of(x: Tensor, subject: Subject) -> int:
    if not x.has_shape:
        return _SPREAD
    axes = [axis for axis in range(1, x.ndim) if x.shape[axis] != 1]
    if subject == "classes":
        axes = [axis for axis in axes if axis == (1 if x.layout.channels_first else x.ndim - 1)]
    return _SPREAD if axes[1:] else axes[0] if axes else _SINGLE


def _forward(network: Wired, nested: Layer | None, place: int, axis: int, route: _Route) -> list[tuple[int, int]]:
    """Follow an input. Gives the outputs that it reaches, each with its axis there."""
    x = network.inputs[place]
    route.ends.append(Port(x.layer, 0) if x.layer.is_input else Port(nested, place))
    reached = {x: axis}
    for call in network.wiring.calls:
        for index in (index for index, each in enumerate(call.inputs) if each in reached):
            axis = reached[call.inputs[index]]
            if call.layer.wiring is not None:
                onward = _forward(cast(Wired, call.layer), call.layer, index, axis, route)
            else:
                links = _links(call) if len(call.inputs) == 1 else []
                onward = [end for start, end in links if start == (index, axis)]
                _add(route, call.layer, index, passes=bool(onward))
            reached |= {call.outputs[end]: end_axis for end, end_axis in onward}
    route.tensors.update(reached)
    return [(place, reached[y]) for place, y in enumerate(network.outputs) if y in reached]


def _backward(network: Wired, nested: Layer | None, place: int, axis: int, route: _Route) -> list[tuple[int, int]]:
    """Follow an output. Gives the inputs that it reaches, each with its axis there."""
    route.ends.append(Port(nested, place))
    reached = {network.outputs[place]: axis}
    for call in reversed(network.wiring.calls):
        for index in (index for index, each in enumerate(call.outputs) if each in reached):
            if call.outputs[index] in network.inputs:
                continue
            axis = reached[call.outputs[index]]
            if call.layer.wiring is not None:
                onward = _backward(cast(Wired, call.layer), call.layer, index, axis, route)
            else:
                onward = [start for start, end in _links(call) if end == (index, axis)]
                _add(route, call.layer, index, passes=bool(onward))
            reached |= {call.inputs[start]: start_axis for start, start_axis in onward}
    route.tensors.update(reached)
    return [(place, reached[x]) for place, x in enumerate(network.inputs) if x in reached]


def _add(route: _Route, layer: Layer, place: int, *, passes: bool) -> None:
    (route.passers if passes and not layer.own_parameters else route.holders).append(Port(layer, place))


def _links(call: Call) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Pairs of an input and an output, each as its place and an axis, along which the layer keeps values in place."""
    if call.layer.mixes_features or not all(x.has_shape for x in (*call.inputs, *call.outputs)):
        return []
    inputs = [variable(x.node.shape, x.node.dtype) for x in call.inputs]
    with tracing(Trace()):
        outputs = call.layer.trace_call(call.inputs, inputs)
    origins = {Axis(x, axis): {(place, axis)} for place, x in enumerate(inputs) for axis in range(x.ndim)}
    for node in ancestry(outputs):
        for theirs, mine in kept_axes(node):
            origins[mine] = origins.get(mine, set()) | origins.get(theirs, set())
    ends = ((place, Axis(y, axis)) for place, y in enumerate(outputs) for axis in range(y.ndim))
    links = [(start, (place, end.number)) for place, end in ends for start in sorted(origins.get(end, ()))]
    singles = [
        [(place, _SINGLE) for place, x in enumerate(side) if _axis_of(x, "classes") == _SINGLE]
        for side in (call.inputs, call.outputs)
    ]
    return links + [(start, end) for start in singles[0] for end in singles[1]]
