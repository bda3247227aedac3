"""Writes down the public ops that a layer calls."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.native.traces.sizes import FreeNumber, FreeSize, SizeNotes, plain
from nbnn.formats.native.traces.steps import OpsTrace, Step, Value, map_leaves
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.node import Iota, Node, Scalar, Table, variable
from nbnn.graph.op_listener import heard_as, listening
from nbnn.graph.shapes import is_known
from nbnn.network.layer import Layer
from nbnn.network.trace import Trace, tracing


def record(layer: Layer, inputs: Sequence[Node], training: bool, notes: SizeNotes) -> OpsTrace:
    """The trace of one call, which is yet to be checked. `notes` gains what the layer did with free sizes."""
    recorder = _Recorder(notes)
    spy, state = working_copy(layer), Trace(training)
    vars(spy).update({name: heard_as(name)(getattr(spy, name)) for name in ("param", "update", "add_loss")})
    vars(state).update(next_key=heard_as("random_key")(state.next_key))
    trace = OpsTrace()
    with tracing(state):
        recorder.fill(trace, lambda *nodes: spy.trace(nodes), inputs)
    return trace


def working_copy(layer: Layer) -> Layer:
    """One with the same parameters, which may be changed while another thread traces the original."""
    twin = copy(layer)
    twin.own_parameters = dict(layer.own_parameters)
    return twin


class _Recorder:
    """Hands the layer a twin of each node, whose unknown sizes are free ones. The ops themselves get the real nodes."""

    def __init__(self, notes: SizeNotes) -> None:
        self.notes = notes
        self._real: dict[Node, Node] = {}
        # By id, because free sizes compare by value. Holding each object keeps its id from being used again.
        self._values: dict[int, tuple[Value, object]] = {}
        self._count = 0
        self._steps: list[Step] = []
        self._rules: list[tuple[OpsTrace, Callable[[Node], Any], Node]] = []

    def fill(self, trace: OpsTrace, function: Callable[..., Sequence[Any]], inputs: Sequence[Node]) -> list[Any]:
        """Gives the real nodes of the outputs."""
        outer = self._values, self._count, self._steps, self._rules
        self._values, self._steps, self._rules = dict(self._values), trace.steps, []
        twins = [self._twin(x) for x in inputs]
        for twin in twins:
            self._number(twin)
        with listening(self._hear):
            outputs = function(*twins)
        trace.outputs = tuple(map(self._argument, outputs))
        # Last, because a rule may use nodes that are made after it, such as its own result.
        for inner, rule, result in self._rules:
            self.fill(inner, lambda dy, rule=rule: [rule(dy)], [variable(result.shape, result.dtype)])
        self._values, self._count, self._steps, self._rules = outer
        return [self._unwrapped(y) for y in outputs]

    def _hear(self, op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op == "custom_gradient":
            return self._custom_gradient(function, *args, **kwargs)
        if op == "scan":
            return self._scan(function, *args, **kwargs)
        real_args, real_kwargs = map_leaves((args, kwargs), self._unwrapped)
        result = function(*real_args, **real_kwargs)
        if op == "param":
            args, kwargs = args[:1] or (kwargs["name"],), {}
        elif op in ("update", "add_loss"):
            args, kwargs = (*args, *(kwargs[key] for key in ("name", "value") if key in kwargs)), {}
        twin = None if result is None else self._twin(result)
        self._add(twin, op, args, kwargs)
        return twin

    def _custom_gradient(self, function: Callable[..., Node], value: Node, rules: Any, name: str = "") -> Node:
        pairs = list(rules.items() if isinstance(rules, Mapping) else rules)
        result = function(*map_leaves((value, pairs, name), self._unwrapped))
        twin = self._twin(result)
        self._add_custom_gradient(twin, value, pairs, name)
        return twin

    def _add_custom_gradient(self, result: Node, value: Node, pairs: Sequence[Any], name: str) -> Value:
        traces = [(x, OpsTrace()) for x, _ in pairs]
        self._rules += [(trace, rule, result) for (_, trace), (_, rule) in zip(traces, pairs, strict=True)]
        return self._add(result, "custom_gradient", (value, traces, name), {})

    def _add_unheard(self, leaf: Node | FreeNumber) -> Value:
        """Built-in layers give gradients without `nbnn.ops`, and may be called by the layer that is recorded."""
        if isinstance(leaf, Node) and isinstance(leaf.primitive, CustomGradient):
            pairs = list(zip(leaf.inputs[1:], leaf.primitive.rules, strict=True))
            return self._add_custom_gradient(leaf, leaf.inputs[0], pairs, leaf.primitive.name)
        return self._add(leaf, *_origin_of(leaf), {})

    def _scan(
        self,
        function: Callable[..., list[Node]],
        step: Callable[..., Node | Sequence[Node]],
        initial: Sequence[Node],
        inputs: Sequence[Node],
        reverse: bool = False,
    ) -> list[Node]:
        # First, because they may take steps of their own, which the body's numbers must follow.
        body, arguments = OpsTrace(), map_leaves((initial, inputs), self._argument)

        def turn(*nodes: Node) -> Sequence[Node]:
            result = step(*nodes)
            return [result] if isinstance(result, Node) else result

        real = map_leaves((initial, inputs), self._unwrapped)
        twins = [self._twin(y) for y in function(lambda *nodes: self.fill(body, turn, nodes), *real, reverse)]
        self._steps.append(Step("scan", (body, *arguments), {"reverse": bool(reverse)}))
        for twin in twins:
            self._number(twin)
        return twins

    def _twin(self, real: Node) -> Node:
        twin = copy(real)
        sizes: list[Any] = [
            size if is_known(size) else FreeSize(size, "size", (twin, axis), self.notes)
            for axis, size in enumerate(real.shape)
        ]
        twin.shape, self._real[twin] = tuple(sizes), real
        return twin

    def _unwrapped(self, leaf: Any) -> Any:
        return self._real.get(leaf, leaf) if isinstance(leaf, Node) else plain(leaf)

    def _number(self, result: object) -> Value:
        value = Value(self._count)
        self._values[id(result)] = value, result
        self._count += 1
        return value

    def _add(self, result: object, op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
        self._steps.append(Step(op, *map_leaves((args, kwargs), self._argument)))
        return self._number(result)

    def _argument(self, leaf: Any) -> Any:
        if isinstance(leaf, np.generic):
            leaf = leaf.item()
        if isinstance(leaf, int | float):
            leaf = self.notes.converted.get(leaf, leaf)
        if isinstance(leaf, Node | FreeNumber):
            return self._values[id(leaf)][0] if id(leaf) in self._values else self._add_unheard(leaf)
        if isinstance(leaf, np.dtype | type):
            return np.dtype(leaf).name
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _origin_of(unheard: Node | FreeNumber) -> tuple[str, Sequence[Any]]:
    """The step for a size, or for a constant that was made beforehand."""
    if isinstance(unheard, FreeNumber):
        return unheard.op, unheard.args
    match unheard.primitive:
        case Table(values):
            return "constant", [values]
        case Scalar(value):
            return "full", [unheard.shape, value, unheard.dtype]
        case Iota():
            return "arange", unheard.shape
    raise FormatError(
        f"it uses {unheard!r}, which does not come from its inputs, its own parameters and nbnn.ops. "
        "Compute it inside build, with nbnn.ops."
    )
