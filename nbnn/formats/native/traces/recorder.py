"""Writes down the public ops that a layer calls."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.native.traces.steps import OpsTrace, Step, Value, map_leaves
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.branches import LOST_SIZE, Branch, Notes, explored
from nbnn.graph.node import Iota, Node, Scalar, Table, variable
from nbnn.graph.op_listener import heard_as, listening
from nbnn.graph.sizes import Size, as_number, is_free
from nbnn.network.layer import Layer
from nbnn.network.sublayers import Host
from nbnn.network.trace import Trace, tracing


def record(
    layer: Layer, inputs: Sequence[Node], training: bool, notes: Notes, is_needless: Callable[[Any], bool]
) -> OpsTrace:
    """The trace of one call, which is yet to be checked. `notes` gains what the layer did with free sizes."""
    return _joined(explored(lambda: _recorded(layer, inputs, training), notes, is_needless), inputs)


def _joined(tree: OpsTrace | Branch[OpsTrace], inputs: Sequence[Node]) -> OpsTrace:
    if isinstance(tree, OpsTrace):
        return tree
    then, otherwise = _joined(tree.then, inputs), _joined(tree.otherwise, inputs)
    if len(then.outputs) != len(otherwise.outputs):
        raise FormatError(f"its number of outputs depends on whether {tree.test}.")
    recorder, trace = _Recorder(), OpsTrace()
    recorder.fill(trace, lambda *given: recorder.branch(tree.test, then, otherwise, given), inputs)
    return trace


class _HeardHost(Host):
    def param(self, role: str, *args: Any, **settings: Any) -> Node:
        return heard_as("param")(super().param)(role, *args, **settings)

    def update(self, role: str, value: Node) -> None:
        heard_as("update")(super().update)(role, value)

    def add_loss(self, value: Node, of: str | None) -> None:
        heard_as("add_loss")(super().add_loss)(value, of)


class _HeardTrace(Trace):
    def next_key(self) -> Node:
        return heard_as("random_key")(super().next_key)()


def _recorded(layer: Layer, inputs: Sequence[Node], training: bool) -> OpsTrace:
    recorder = _Recorder()
    spy, state = working_copy(layer), _HeardTrace(training)
    spy._host = _HeardHost(copy(spy))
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
    def __init__(self) -> None:
        self._values: dict[Node | Size, Value] = {}
        self._count = 0
        self._steps: list[Step] = []
        self._rules: list[tuple[OpsTrace, Callable[[Node], Any], Node]] = []

    def fill(self, trace: OpsTrace, function: Callable[..., Sequence[Any]], inputs: Sequence[Node]) -> Sequence[Any]:
        outer = self._values, self._count, self._steps, self._rules
        self._values, self._steps, self._rules = dict(self._values), trace.steps, []
        for x in inputs:
            self._number(x)
        with listening(self._hear):
            outputs = function(*inputs)
        trace.outputs = tuple(map(self._argument, outputs))
        # Last, because a rule may use nodes that are made after it, such as its own result.
        for inner, rule, result in self._rules:
            self.fill(inner, lambda dy, rule=rule: [rule(dy)], [variable(result.shape, result.dtype)])
        self._values, self._count, self._steps, self._rules = outer
        return outputs

    def branch(self, test: Size, then: OpsTrace, otherwise: OpsTrace, inputs: Sequence[Node]) -> list[Value]:
        self._steps.append(Step("if", map_leaves((test, then, otherwise, inputs), self._argument), {}))
        return [self._number(None) for _ in then.outputs]

    def _hear(self, op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op == "custom_gradient":
            return self._custom_gradient(function, *args, **kwargs)
        if op == "scan":
            return self._scan(function, *args, **kwargs)
        result = function(*args, **kwargs)
        if op == "param":
            args, kwargs = args[:1] or (kwargs["name"],), {}
        elif op == "add_loss" and args[1] is None:
            args = args[:1]
        self._add(result, op, args, kwargs)
        return result

    def _custom_gradient(self, function: Callable[..., Node], value: Node, rules: Any, name: str = "") -> Node:
        pairs = list(rules.items() if isinstance(rules, Mapping) else rules)
        result = function(value, pairs, name)
        self._add_custom_gradient(result, value, pairs, name)
        return result

    def _add_custom_gradient(self, result: Node, value: Node, pairs: Sequence[Any], name: str) -> Value:
        traces = [(x, OpsTrace()) for x, _ in pairs]
        self._rules += [(trace, rule, result) for (_, trace), (_, rule) in zip(traces, pairs, strict=True)]
        return self._add(result, "custom_gradient", (value, traces, name), {})

    def _add_unheard(self, x: Node) -> Value:
        """Built-in layers give gradients without `nbnn.ops`, and a constant may have been made beforehand."""
        match x.primitive:
            case CustomGradient(rules, name):
                return self._add_custom_gradient(x, x.inputs[0], list(zip(x.inputs[1:], rules, strict=True)), name)
            case Table(values):
                return self._add(x, "constant", [values], {})
            case Scalar(value):
                return self._add(x, "full", [x.shape, value, x.dtype], {})
            case Iota():
                return self._add(x, "arange", x.shape, {})
        raise FormatError(
            f"it uses {x!r}, which does not come from its inputs, its own parameters and nbnn.ops. "
            "Compute it inside build, with nbnn.ops."
        )

    def _add_size(self, size: Size) -> Value:
        """It is read from the first tensor that has it, or else worked out."""
        for x in self._values:
            if isinstance(x, Node) and size in x.shape:
                return self._add(size, "size", (x, x.shape.index(size)), {})
        name, operands = size.parts
        if name == "axis":
            raise FormatError(LOST_SIZE)
        return self._add(size, "number", (name, *operands), {})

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

        results = function(lambda *nodes: self.fill(body, turn, nodes), initial, inputs, reverse)
        self._steps.append(Step("scan", (body, *arguments), {"reverse": bool(reverse)}))
        for y in results:
            self._number(y)
        return results

    def _number(self, result: Node | Size | None) -> Value:
        """An op that hands on what it was given leaves that its first number."""
        value, self._count = Value(self._count), self._count + 1
        if result is not None:
            self._values.setdefault(result, value)
        return value

    def _add(self, result: Node | Size | None, op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
        self._steps.append(Step(op, *map_leaves((args, kwargs), self._argument)))
        return self._number(result)

    def _argument(self, leaf: Any) -> Any:
        leaf = as_number(leaf.item() if isinstance(leaf, np.generic) else leaf)
        if isinstance(leaf, Node):
            return self._values.get(leaf) or self._add_unheard(leaf)
        if is_free(leaf):
            return self._values.get(leaf) or self._add_size(leaf)
        if isinstance(leaf, np.dtype | type):
            return np.dtype(leaf).name
        if isinstance(leaf, np.ndarray):
            return map_leaves(leaf.tolist(), self._argument) if leaf.dtype == object else leaf.copy()
        return leaf
