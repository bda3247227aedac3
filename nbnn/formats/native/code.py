"""From a network to the Python that builds it again."""

import pprint
from collections.abc import Callable, Sequence
from typing import Any

from nbnn.errors import DataError
from nbnn.formats.native.python_source import Speller, Unspellable, quoted
from nbnn.layers.imported.operator import TableOperator
from nbnn.layers.merge_layer import Merge
from nbnn.network import initializers
from nbnn.network.chain import Chain
from nbnn.network.inputs import InputLayer, inputs_declared_by
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.op import Op, Slot
from nbnn.network.tensor import Call, Tensor
from nbnn.network.wiring import Wiring

_WIDTH = 120
_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@"}
_IMPORTS = {"np": "import numpy as np", "L": "from nbnn import layers as L", "ops": "from nbnn import ops"}


def write_code(network: Network, config: Callable[[], Any]) -> str:
    """It leaves the network in the variable `model`. Where layers cannot be spelt out, it holds the `config`."""
    try:
        return _Writer(network).code()
    except Unspellable:
        spelt = pprint.pformat(config(), width=_WIDTH, sort_dicts=False, compact=True)
        reason = "# Some part, such as a lambda or a layer that was loaded as a trace, has no other form in Python."
        return f"import nbnn\n\n{reason}\nconfig = {spelt}\nmodel = nbnn.from_config(config)\n"


class _Writer:
    def __init__(self, root: Network) -> None:
        self._root, self._lines = root, list[str]()
        self._variables: dict[Layer | Tensor, str] = {}
        self._slots: Sequence[Tensor] = ()
        self._speller = Speller(self._part_of_graph)
        self._variables[root] = self._speller.variable("model")
        self._written: set[Layer | Call] = set()
        self._calls: dict[Layer, list[Call]] = {}
        for call in dict.fromkeys(call for each in root.all_layers() if each.wiring for call in each.wiring.calls):
            self._calls.setdefault(call.layer, []).append(call)

    def code(self) -> str:
        if len(set(parameters := self._root.all_parameters())) < len(parameters):
            raise Unspellable  # Two layers have one parameter.
        self._define(self._root)
        self._freeze()
        self._name_data()
        speller = self._speller
        lines = ["import nbnn", *(line for module, line in _IMPORTS.items() if module in speller.modules)]
        lines.sort(key=lambda line: line != _IMPORTS["np"])
        for target, name in speller.borrowed.items():
            alias = "" if name == target.__name__ else f" as {name}"
            lines.append(f"from {target.__module__} import {target.__name__}{alias}")
        return "\n".join([*lines, "", *self._lines, ""])

    def _part_of_graph(self, value: Any) -> str | None:
        if isinstance(value, Slot):
            value = self._slots[value.index]
        if isinstance(value, Tensor):
            if value not in self._variables:
                raise Unspellable
            return self._variables[value]
        return self._layer(value) if isinstance(value, Layer) else None

    def _name(self, layer: Layer) -> str:
        return self._root.wiring.names.get(layer) or layer.given_name or layer.kind

    def _layer(self, layer: Layer) -> str:
        """An expression for it. A model, or a layer that is used twice, is first put in a variable."""
        if isinstance(layer, InputLayer):
            return f"{self._input(layer.output)}.layer"
        if layer not in self._variables:
            if not (isinstance(layer, Network) or len(self._calls.get(layer, ())) > 1):
                return self._constructor(layer)
            self._variables[layer] = self._speller.variable(self._name(layer))
            self._define(layer)
        return self._variables[layer]

    def _define(self, layer: Layer) -> None:
        variable = self._variables[layer]
        if not isinstance(layer, Network):
            self._lines.append(f"{variable} = {self._constructor(layer)}")
            return
        if type(layer).__module__ != "nbnn.api.model" or "prefix" in vars(layer):
            raise Unspellable
        settings = {"name": layer.given_name, "seed": layer.seed if layer._seed_was_given else None}
        settings["device"] = None if (device := getattr(layer, "device", "auto")) == "auto" else device
        named = self._speller.arguments(**{key: value for key, value in settings.items() if value is not None})
        parts = self._chain(layer) if isinstance(layer, Chain) else self._graph(layer)
        self._lines.append(f"{variable} = nbnn.{type(layer).__name__}({', '.join(filter(None, [parts, named]))})")
        if not layer._seed_was_given:
            # Passed as an argument, it would also decide the weights of a nested model.
            self._lines.append(f"{variable}.seed = {layer.seed}")
        if (precision := getattr(layer, "precision", "float32")) != "float32":
            self._lines.append(f'{variable}.precision = "{precision}"')

    def _chain(self, chain: Chain) -> str:
        entries = [self._layer(layer) for layer in chain.layers]
        first = chain.layers[0] if chain.layers else None
        has_branches = isinstance(first, Merge) and bool(first.layers) and bool(first.declared_inputs())
        if len(chain.inputs) == 1 and not has_branches and _is_plain(chain.inputs[0]):
            x = chain.inputs[0]
            is_shared = x in self._variables or len(x.uses) > 1
            entries.insert(0, self._input(x) if is_shared else self._input_constructor(x))
        elif chain.inputs and not (chain in self._calls or (first and inputs_declared_by(first))):
            raise Unspellable
        return "".join(["[\n", *(f"    {entry},\n" for entry in entries), "]"])

    def _graph(self, network: Network) -> str:
        for x in network.inputs:
            if x.layer.is_input:
                self._input(x)
        # Of a model that was cut from the middle of another, the part before its inputs is written too.
        calls = Wiring([x.call for x in (*network.inputs, *network.outputs)]).calls
        within_merges = {x.call for call in calls for branch, x in _branch_outputs(call) if not branch.is_input}
        for call in calls:
            if call.layer.is_input:
                self._input(call.outputs[0])
            elif call not in within_merges and call not in self._written:
                self._written.add(call)
                self._connect(call)
        sides = [side[0] if len(side) == 1 else side for side in (network.inputs, network.outputs)]
        return self._speller.arguments(*sides)

    def _input(self, x: Tensor) -> str:
        if x not in self._variables:
            self._variables[x] = self._speller.variable(self._name(x.layer))
            self._lines.append(f"{self._variables[x]} = {self._input_constructor(x)}")
        return self._variables[x]

    def _input_constructor(self, x: Tensor) -> str:
        layer = x.layer
        if not (isinstance(layer, InputLayer) and _is_plain(x)):
            raise Unspellable
        spelt = self._speller.layer(layer)
        return f"{spelt}.output" if layer.data_format else spelt.replace("L.InputLayer", "nbnn.Input", 1)

    def _connect(self, call: Call) -> None:
        layer, inputs = call.layer, list(call.inputs)
        if branches := _branch_outputs(call):
            calls = dict.fromkeys(x.call for _, x in branches)
            inputs = [x for each in calls for x in (each.outputs if each.layer.is_input else each.inputs)]
        if isinstance(layer, Op):
            expression = self._op(layer, inputs)
        else:
            arriving = self._speller.value(inputs[0] if len(inputs) == 1 else inputs) if inputs else ""
            expression = f"{self._layer(layer)}({arriving})"
        stem = self._name(layer) + "_out" * (layer in self._variables)
        self._variables |= {y: self._speller.variable(stem) for y in call.outputs}
        self._lines.append(f"{', '.join(self._variables[y] for y in call.outputs)} = {expression}")

    def _op(self, layer: Op, inputs: Sequence[Tensor]) -> str:
        if layer.given_name or len(self._calls.get(layer, ())) > 1:
            raise Unspellable
        self._slots, speller = inputs, self._speller
        if layer.op in _INFIX and len(layer.args) == 2 and not layer.kwargs:
            return f" {_INFIX[layer.op]} ".join(map(speller.value, layer.args))
        if layer.op == "subscript" and len(layer.args) == 2 and isinstance(layer.args[0], Slot) and not layer.kwargs:
            return f"{speller.value(layer.args[0])}[{speller.index(layer.args[1])}]"
        speller.modules.add("ops")
        return f"ops.{layer.op}({speller.arguments(*layer.args, **layer.kwargs)})"

    def _constructor(self, layer: Layer) -> str:
        if isinstance(layer, Op | TableOperator) or "prefix" in vars(layer) or not self._follows_from_its_calls(layer):
            raise Unspellable
        notes = {role: self._stored_as(layer, role) for role in layer.own_parameters | layer.awaited}
        spelt = self._speller.arguments(**{role: note for role, note in notes.items() if note})
        return self._speller.layer(layer) + f".stored_as({spelt})" * bool(spelt)

    def _stored_as(self, layer: Layer, role: str) -> Any:
        parameter = (layer.own_parameters | layer.awaited)[role]
        note = {"name": parameter.given_name, "wd_mult": parameter.wd_mult}
        notes: dict[str, Any] = {key: value for key, value in note.items() if value is not None}
        if parameter.lr_mult != 1:
            notes["lr_mult"] = parameter.lr_mult
        if role in layer.awaited:
            notes |= {"kind": parameter.kind} if parameter.kind != "learned" else {}
            notes |= {"shape": parameter.shape} if role in layer.own_parameters else {}
        return notes["name"] if list(notes) == ["name"] else notes

    def _follows_from_its_calls(self, layer: Layer) -> bool:
        """Not so if it was first called in another model, on another layout, or has first values from a file."""
        if not all(layer._was_made_for(call.inputs[0].layout) for call in self._calls.get(layer, ()) if call.inputs):
            return False
        is_built_in = type(layer).__module__.startswith("nbnn.")
        given = [each for each in layer.settings.values() if callable(each)]
        makers = (each.initializer for each in layer.own_parameters.values())
        return not is_built_in or all(initializers.describe(each) or each in given for each in makers)

    def _name_data(self) -> None:
        try:
            known = {"columns": self._root.columns, "class_names": self._root.class_names}
        except DataError:  # Its parts disagree.
            raise Unspellable from None
        self._lines += [f"model.{key} = {self._speller.value(names)}" for key, names in known.items() if names]

    def _freeze(self) -> None:
        """Models come before their layers, since setting one sets them all."""
        state = dict.fromkeys(self._root.all_layers(), True)
        for layer in sorted(state, key=lambda each: -len(each.all_layers())):
            if state[layer] != layer.trainable:
                target = "model" if layer is self._root else f"model[{quoted(self._name(layer))}]"
                self._lines.append(f"{target}.trainable = {layer.trainable}")
                state.update({each: layer.trainable for each in layer.all_layers() if each in state})


def _is_plain(x: Tensor) -> bool:
    """Whether its layout is what a new input with its settings has."""
    channels_first = getattr(x.layer, "data_format", None) == "channels_first" and x.ndim > 3
    return x.layout.feature_order is None and x.layout.channels_first == channels_first


def _branch_outputs(call: Call) -> list[tuple[Layer, Tensor]]:
    return [(x.layer, x) for x in call.inputs] if isinstance(call.layer, Merge) and call.layer.layers else []
