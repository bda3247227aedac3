"""Turns the steps of a source graph into connected layers.

Each step is offered to its dialect's rule, which may make a built-in layer. Otherwise it is worked out now, if it needs
no data, or becomes an operator. One that cannot be imported becomes a layer without shapes, so the graph still draws.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nbnn.errors import FormatError, ShapeError
from nbnn.formats import limits
from nbnn.formats.importing.connector import Connector, expect
from nbnn.formats.importing.free_sizes import Formulas, input_shapes, share_axes, unsettle
from nbnn.formats.importing.source import Ref, SourceGraph, SourceInput, SourceOutput, Step, Stored, keys_in
from nbnn.graph import ops
from nbnn.graph.dtype import DType, nearest, stored_as
from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import Shape, is_known, public
from nbnn.graph.sizes import is_free
from nbnn.layers.identity import Identity
from nbnn.layers.imported import weight
from nbnn.layers.imported.entry import as_tuples
from nbnn.layers.imported.known import known, node_of
from nbnn.layers.imported.operator import CONSTANT, TableOperator
from nbnn.network.inputs import InputLayer
from nbnn.network.layer import Layer, one_or_list
from nbnn.network.network import Network
from nbnn.network.op import Slot
from nbnn.network.tensor import Tensor
from nbnn.network.trace import TrainingTrial, tracing
from nbnn.trees import leaves, mapped

Rule = Callable[..., Any]
"""Takes the wirer and the values of a step's arguments and attributes. It gives the step's results, or None."""

_MOST_FOLDED = 64


def wired(graph: SourceGraph, operator: type[TableOperator], rules: Mapping[str, Rule]) -> Network:
    return Wirer(graph, operator, rules).network()


def require_known(network: Network, subject: str = "The model") -> None:
    obstacles = [f"  {each}" for layer in network.wiring.names if (each := layer.obstacle)]
    if obstacles:
        error = FormatError("\n".join([f"{subject} cannot be imported.", *obstacles]))
        vars(error)["model"] = network  # It still draws.
        raise error


@dataclass
class _Uncounted:
    """The results of an operator that could not be traced, whose number nothing tells."""

    tensor: Tensor

    def __getitem__(self, index: int) -> Tensor:
        return self.tensor


class Wirer:
    def __init__(self, graph: SourceGraph, operator: type[TableOperator], rules: Mapping[str, Rule]) -> None:
        self._graph, self._operator, self._rules = graph, operator, rules
        self._steps = graph.needed_steps()
        if len(self._steps) > limits.LAYERS:
            raise FormatError(f"the graph has more than {limits.LAYERS:,} nodes.")
        self._connector = Connector([*(x.name for x in graph.inputs), *(y.name for y in graph.outputs if y.name)])
        self._values: dict[Hashable, Any] = dict(graph.values)
        self._reads = Counter([*(key for step in self._steps for key in step.read), *keys_in(list(graph.outputs))])
        self._uses: Counter[Stored] = Counter()
        for key, value in self._values.items():
            self._uses.update({value.original: self._reads[key]} if isinstance(value, Stored) else {})
        self._weights: dict[Stored, Tensor] = {}
        self._inputs: list[Tensor] = []
        self.step = Step(CONSTANT)
        """The one that is being wired."""

    def network(self) -> Network:
        for x, shape in zip(self._graph.inputs, input_shapes(self._graph.inputs), strict=True):
            self._values[x.name] = self._input(x, shape)
        for step in self._steps:
            self.step = step
            self._wire(step)
        network = Network(self._inputs, [self._output(y) for y in self._graph.outputs])
        share_axes(network)
        return network

    def _input(self, source: SourceInput, shape: Shape) -> Tensor:
        rows, *row = public(shape or (1,))
        layer = InputLayer(row, source.dtype, rows, "channels_first" if source.channels_first else None)
        layer.given_name = source.name
        x: Tensor = layer.output
        x.node = variable(shape or (1,), x.node.dtype)
        self._inputs.append(x)
        x = x if shape else ops.reshape(x, ())
        # Devices take only a few types from the host.
        is_narrow = (dtype := nearest(source.dtype)) != stored_as(dtype) and dtype.kind in "iu"
        return ops.cast(x, dtype.name) if is_narrow else x

    def _output(self, output: SourceOutput) -> Tensor:
        self.step = Step(CONSTANT, name="constant")
        y = self._resolved(output.value)
        y = self.tensor(y.tensor if isinstance(y, _Uncounted) else y)
        if output.name not in (None, y.layer.given_name):
            named = Identity()
            named.given_name = output.name
            y = named(y)
        return y  # type: ignore[no-any-return]

    def _resolved(self, tree: Any) -> Any:
        def value_of(leaf: Any) -> Any:
            if isinstance(leaf, Ref) and leaf.key not in self._values:
                raise FormatError(f'"{self.step.name}" reads "{leaf.key}", which nothing before it gives.')
            return self._values[leaf.key] if isinstance(leaf, Ref) else leaf

        return as_tuples(mapped(value_of, tree))

    def _wire(self, step: Step) -> None:
        arguments, attributes = self._resolved(step.arguments), self._resolved(dict(step.attributes))
        count = None if isinstance(step.outputs, str) else len(step.outputs)
        result = self._by_rule(arguments, attributes)
        if result is None:
            result = self._folded(step.op, arguments, attributes)
        if isinstance(result, Tensor) and not result.has_shape:
            result = [result] * (count or 1)
        if result is None or (count or 0) > len(_listed(result)):
            result = self._as_operator(step.op, arguments, attributes, count)
        results = _listed(result)
        if isinstance(step.outputs, str):
            is_traced = not isinstance(results[0], Tensor) or results[0].has_shape
            self._values[step.outputs] = tuple(results) if is_traced else _Uncounted(results[0])
            return
        for key, value in zip(step.outputs, results, strict=False):
            self._values[key] = value
            if isinstance(value, Stored):  # It has been handed on, and has the uses of its new key too.
                self._uses[value.original] += self._reads[key] - 1

    def _by_rule(self, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        rule = None if self.step.refusal else self._rules.get(self.step.op)
        if rule is None or not all(x.has_shape for x in _found(Tensor, arguments, attributes)):
            return None
        try:
            return rule(self, *arguments, **attributes)
        except (ValueError, TypeError, LookupError, ArithmeticError):
            return None  # The operator says what is wrong.

    def _folded(self, op: str, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        """The results as numbers and arrays, if they need no data and are small."""
        entry, data = self._operator.entry_for(op), _found(Tensor | Stored | _Uncounted, arguments, attributes)
        if entry is None or self.step.refusal or (data and not entry.sizes_only):
            return None
        if any(isinstance(x, _Uncounted) or (isinstance(x, Tensor) and not x.has_shape) for x in data):
            return None
        try:
            with tracing(trial := TrainingTrial()):
                result = entry.apply(*mapped(_stand_in, (arguments, dict(attributes))))
            values = [_known_value(each) for each in _listed(result)]
        except Exception:
            return None  # The operator says what is wrong.
        return None if trial.mode_mattered or any(each is None for each in values) else values

    def operator(self, op: str, /, *arguments: Any, **attributes: Any) -> Any:
        """The result, or the list of results, of an operator in the dialect's table."""
        return one_or_list(self._folded(op, arguments, attributes) or self._as_operator(op, arguments, attributes))

    def _as_operator(
        self, op: str, arguments: Sequence[Any], attributes: Mapping[str, Any], count: int | None = None
    ) -> Sequence[Tensor]:
        stored = _found(Stored, arguments, attributes)
        is_frozen = all(each.frozen for each in stored if each.kind == "learned")
        owned: dict[str, Stored] = {}

        def placed(role: str, leaf: Any) -> Any:
            if not isinstance(leaf, Stored):
                return leaf.tensor if isinstance(leaf, _Uncounted) else leaf
            if self._uses[leaf.original] > 1 or (leaf.kind == "learned" and leaf.frozen != is_frozen):
                return self.tensor(leaf)
            role = f"{role}{len(owned)}" if role in owned else role
            owned[role] = leaf
            return {"weight": role, "shape": leaf.shape, "kind": leaf.kind, "dtype": _type_of(leaf).name}

        entry = self._operator.entry_for(op)
        roles = [getattr(entry and entry.parameter_at(place), "name", "weight") for place in range(len(arguments))]
        trees = (
            [mapped(partial(placed, role), x) for role, x in zip(roles, arguments, strict=True)],
            {role: mapped(partial(placed, role), x) for role, x in attributes.items()},
        )
        inputs = list(dict.fromkeys(_found(Tensor, *trees)))
        given, named = mapped(lambda leaf: self._setting(leaf, inputs), trees)
        make = partial(self._operator, op, given, named, count)
        try:
            return self._connected(make(self.step.refusal), inputs, owned)
        except Exception as error:
            return self._connected(make(_problem(error)), inputs, owned)

    def _setting(self, leaf: Any, inputs: list[Tensor]) -> Any:
        if isinstance(leaf, Tensor):
            return Slot(inputs.index(leaf))
        formulas = Formulas(inputs, self._inputs)
        if isinstance(leaf, Node):
            numbers = np.asarray(known(leaf)).flat
            return {"sizes": tuple(map(formulas.of, numbers)), "shape": leaf.shape, "dtype": leaf.dtype.name}
        return {"size": formulas.of(leaf)} if is_free(leaf) else leaf

    def tensor(self, value: Any) -> Tensor:
        """A weight or a constant becomes a layer of its own."""
        if isinstance(value, Tensor):
            return value
        if not isinstance(value, Stored):
            return self._as_operator(CONSTANT, [value], {})[0]
        if (stored := value.original) not in self._weights:
            layer = weight.Weight(stored.shape, stored.kind, _type_of(stored).name)
            (self._weights[stored],) = self._connected(layer, [], {weight.ROLE: stored}, stored.name)
        return self._weights[stored]

    def layer(self, layer: Layer, /, *inputs: Any, **roles: Any) -> Any:
        """What a built-in layer gives, with these weights as its parameters. None if it cannot have them."""
        owned = {role: each for role, each in roles.items() if each is not None}
        if not (
            all(isinstance(x, Tensor) for x in inputs)
            and all(isinstance(each, Stored) and self._uses[each.original] == 1 for each in owned.values())
            and len({each.frozen for each in owned.values() if each.kind == "learned"}) < 2
        ):
            return None
        try:
            return one_or_list(self._connected(layer, inputs, owned))
        except ShapeError:
            return None

    def _connected(
        self, layer: Layer, inputs: Sequence[Tensor], owned: Mapping[str, Stored], name: str = ""
    ) -> Sequence[Tensor]:
        for role, stored in owned.items():
            expect(layer, role, stored.name, stored.kind, stored.shape, dtype=_type_of(stored))
        layer._set_common(trainable=not any(each.frozen for each in owned.values() if each.kind == "learned"))
        outputs = self._connector.connected(layer, name or self.step.name or layer.kind, inputs)
        made = {role: each for role, each in layer.own_parameters.items() if each.kind != "private"}
        wanted = {role: each.shape for role, each in owned.items()}
        if {role: each.shape for role, each in made.items()} != wanted or (layer.awaited and outputs[0].has_shape):
            layer.calls.clear()
            raise ShapeError("has weights that do not fit its input.")
        for role, parameter in made.items():
            parameter.given_name, parameter.value = owned[role].name, parameter.from_public(owned[role].array)
        layer.params_were_set(set(made))
        unsettle(outputs)
        return outputs


def _type_of(stored: Stored) -> DType:
    return stored_as(stored.array.dtype)


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _found(kind: Any, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    return [leaf for _, leaf in leaves((arguments, dict(attributes))) if isinstance(leaf, kind)]


def _stand_in(leaf: Any) -> Any:
    if isinstance(leaf, Stored):
        return variable(leaf.shape, _type_of(leaf))
    return leaf.node if isinstance(leaf, Tensor) else leaf


def _known_value(result: Any) -> Any:
    """An array that holds free sizes stays a node."""
    if not isinstance(result, Node):
        return result
    if not is_known(result.size) or result.size > _MOST_FOLDED or (values := known(result)) is None:
        return None
    if any(map(is_free, values.flat)):
        return node_of(values.flat, result.shape, result.dtype)
    return values.astype(result.dtype)


def _problem(error: Exception) -> str:
    """Without the name of the layer, which may change."""
    first = str(error).partition("\n")[0]
    if isinstance(error, ShapeError) and isinstance(error.layer, Layer):
        return first.removeprefix(f'{error.layer.title} "{error.layer.given_name}" ')
    return first if isinstance(error, ValueError) else f"cannot work with what it is given: {first}"
