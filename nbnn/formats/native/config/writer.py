"""From a network to its config."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

from nbnn.errors import FormatError
from nbnn.formats.native.config import custom
from nbnn.formats.native.config.catalogue import VERSION, Keys, ModelKinds, built_in_class
from nbnn.formats.native.config.data_names import write_data_names
from nbnn.formats.native.config.fitted import write_measures
from nbnn.formats.native.config.parameters import parameter_notes, write_awaited
from nbnn.formats.native.config.reader import read_config
from nbnn.formats.native.config.values import Codec
from nbnn.graph import ops
from nbnn.graph.node import Array
from nbnn.layers.activation import Activation
from nbnn.layers.merge_layer import Merge
from nbnn.layers.table.lookups import Lookup
from nbnn.network import hooks, initializers, regularizers
from nbnn.network.chain import Chain
from nbnn.network.definition import as_defined
from nbnn.network.inputs import NO_SHAPE
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.overrides import refuse_own_builds
from nbnn.network.tensor import Call, Layout, Tensor

Entry = dict[str, Any]

_PLAIN = (type(None), int, float, str)


def write_config(
    network: Network, kinds: ModelKinds, constants: dict[str, Array] | None = None, keys: Keys | None = None
) -> Entry:
    """The config, which has been read back once to prove that it gives the same network."""
    refuse_own_builds(network)
    writer = _Writer(network, Codec(constants))
    config = writer.define(network, {"format": "nbnn", "version": VERSION}, trainable=True)
    writer.shorten_plain_inputs()
    try:
        reading = read_config(config, kinds, constants)
    except FormatError as error:
        raise FormatError(f"it would not open again: {error}") from error
    twins = {layer: twin for layer, twin in zip(writer.order, reading.layers, strict=True) if layer is not None}
    for layer, notes in parameter_notes(twins, reading.network, writer.id_of, writer.codec).items():
        writer.entries[layer]["parameters"] = notes
    for layer, by_role in (keys or {}).items():
        writer.entries[layer]["keys"] = dict(by_role)
    if _outline(network) != _outline(reading.network):
        raise FormatError("it would open with other names or shapes. Were its layers changed after they were wired?")
    return config


@hooks.layer_config.provided
def write_entry(layer: Layer) -> Entry:
    """One layer by itself, without what it owes to its connections."""
    entry = _Writer(layer, Codec()).define(layer, {}, trainable=True)
    entry.pop("first_call", None)
    draws = {role: initializers.describe(each.initializer) for role, each in layer.own_parameters.items()}
    if None in draws.values():
        raise FormatError(f'"{layer.name}" has a function as an initializer, which only a model\'s config can hold.')
    if "traced" in entry:
        entry["parameters"] = {role: {"initializer": each} for role, each in draws.items()}
    return entry


def _is_default(kind: type[Layer], name: str, encoded: Any) -> bool:
    """Leaving it out is safe because defaults never change, and lets a release read files from later ones."""
    return _plain_defaults(kind).get(name) == repr(encoded)


@cache
def _plain_defaults(kind: Any) -> dict[str, str]:
    """As text, because 1 == True."""
    arguments = inspect.signature(kind).parameters.values()
    return {each.name: repr(each.default) for each in arguments if isinstance(each.default, _PLAIN)}


def _outline(network: Network) -> object:
    tensors = [(x.shape, x.dtype) for x in (*network.inputs, *network.outputs)]
    return tensors, network.input_names, list(network.wiring.names.values())


class _Writer:
    def __init__(self, root: Layer, codec: Codec) -> None:
        self.codec = codec
        self.entries: dict[Layer, Entry] = {}
        self.order: list[Layer | None] = []
        """The layers, in the order in which a reader meets them. None is an input that stands for a tensor."""
        self._names = root.wiring.names if root.wiring else {}
        self._ids: dict[Layer, str] = {}
        self._chains: list[Entry] = []
        self._calls: dict[Layer, list[Call]] = defaultdict(list)
        for call in (call for layer in root.all_layers() if layer.wiring for call in layer.wiring.calls):
            if call.outputs[0].has_shape:
                self._calls[call.layer].append(call)

    def id_of(self, layer: Layer) -> str:
        """What later entries call a layer that has been written."""
        if layer not in self._ids:
            name = self._names.get(layer, layer.kind)
            self._ids[layer] = self.entries[layer]["id"] = f"{name}#{len(self._ids) + 1}"
        return self._ids[layer]

    def define(self, layer: Layer, entry: Entry, trainable: bool) -> Entry:
        """Fill in the entry. `trainable` is that of the model around the layer."""
        if layer in self.entries:
            entry["same_as"] = self.id_of(layer)
            return entry
        self.entries[layer] = entry
        self.order.append(layer)
        entry["class"] = None
        if layer.given_name is not None:
            entry["name"] = layer.given_name
        if layer.trainable != trainable:
            entry["trainable"] = layer.trainable
        if layer.data_names:
            entry["data_names"] = write_data_names(layer.data_names)
        if isinstance(layer, Network):
            self._define_network(layer, entry)
        else:
            self._define_layer(layer, entry, trainable)
        return entry

    def _define_layer(self, layer: Layer, entry: Entry, trainable: bool) -> None:
        calls = self._calls[layer] or [call for call in layer.calls if call.outputs[0].has_shape][:1]
        if (built_in := built_in_class(layer)) is None:
            entry.update({"class": "Traced", "traced": custom.write_layer(layer, calls, self.codec)})
        else:
            entry["class"], kind = built_in
            settings = self._settings(layer, kind, calls, trainable).items()
            if chosen := {name: value for name, value in settings if not _is_default(kind, name, value)}:
                entry["settings"] = chosen
            if type(layer) is not kind or "prefix" in vars(layer):
                entry["kind"] = layer.kind
            if isinstance(layer, Lookup) and layer.is_adapted and not layer._is_given:
                entry["vocabulary_was_learned"] = True
            if awaited := write_awaited(layer):
                entry["awaited"] = self.codec.encode(awaited)
        if layer.input_shape is not None:
            entry["input_shape"] = self.codec.encode(layer.input_shape)
        if layer.is_input:
            self._add_layout(entry, layer.output.layout)
        elif calls and calls[0].inputs and self._remembers_another_call(layer):
            first, *others = calls[0].inputs
            entry["first_call"] = [
                self._stand_in(first, layer._arriving),
                *(self._stand_in(x, x.layout) for x in others),
            ]

    def _remembers_another_call(self, layer: Layer) -> bool:
        calls = self._calls[layer]
        return not (calls and all(layer._was_made_for(call.inputs[0].layout) for call in calls))

    def _settings(self, layer: Layer, kind: type[Layer], calls: Sequence[Call], trainable: bool) -> Entry:
        settings: Entry = {}
        for name, default in ((each.name, each.default) for each in fields(kind) if each.init):
            value = getattr(as_defined(layer), name)
            if name.endswith("_initializer") and callable(value):
                described = initializers.describe(value)
                if not (described or calls):
                    raise FormatError(f'"{layer.name}" has a function as its {name}, and is not connected yet.')
                # In place of a function of the user's, its parameter gets the values that it gives.
                settings[name] = self.codec.encode(described or default)
            elif described := regularizers.describe(value):
                settings[name] = described
            elif isinstance(layer, Merge) and name == "layers" and value is not None:
                settings[name] = [self.define(branch, {}, trainable) for branch in value]
            elif callable(value) and not isinstance(value, type):
                settings[name] = self._function(layer, name, value, calls)
            else:
                try:
                    settings[name] = self.codec.encode(value)
                except FormatError as error:
                    raise FormatError(f'the {name} of "{layer.name}": {error}') from None
        return settings

    def _function(self, layer: Layer, setting: str, function: Any, calls: Sequence[Call]) -> Entry:
        while isinstance(function, Activation) and callable(function.activation):
            function = as_defined(function).activation
        if isinstance(function, Layer):
            return {"$layer": self.define(function, {}, trainable=True)}
        if name := next((name for name in ops.BY_NAME if getattr(ops, name) is function), None):
            return {"$op": name}
        return custom.write_function(layer, setting, function, calls, self.codec)

    def _define_network(self, network: Network, entry: Entry) -> None:
        base = Chain if isinstance(network, Chain) else Network
        entry["class"] = "Sequential" if base is Chain else "Model"
        if network.kind != base.prefix:
            entry["kind"] = network.kind
        entry["seed"] = network.seed
        if not network._seed_was_given:
            entry["seed_was_drawn"] = True
        if (precision := getattr(network, "precision", "float32")) != "float32":
            entry["precision"] = precision
        if fitted := write_measures(network._measures):
            entry["fitted"] = self.codec.encode(fitted)
        if base is Chain:
            self._define_chain(network, entry)
        else:
            self._define_graph(network, entry)

    def _define_chain(self, chain: Network, entry: Entry) -> None:
        entry["input_shape"] = None
        entry["input_layers"] = [self.define(x.layer, {}, chain.trainable) for x in chain.inputs]
        entry["layers"] = [self.define(layer, {"index": i}, chain.trainable) for i, layer in enumerate(chain.layers)]
        self._chains.append(entry)

    def shorten_plain_inputs(self) -> None:
        """Last, because only then is it known whether anything else refers to a Sequential's input."""
        for entry in self._chains:
            match entry["input_layers"]:
                case [{"class": "Input", "settings": {"shape": list(shape), **more}, **rest}] if not (rest or more):
                    entry["input_shape"] = shape
                    del entry["input_layers"]
                case _:
                    del entry["input_shape"]

    def _define_graph(self, network: Network, entry: Entry) -> None:
        entries: list[Entry] = []
        references: dict[Tensor, Any] = {}
        for x in network.inputs:
            references[x] = len(entries)
            if x.layer.is_input:
                entries.append(self.define(x.layer, {"index": len(entries)}, network.trainable))
            else:
                self.order.append(None)
                cut = {"name": network.wiring.name_of(x), **self._stand_in(x, x.layout), "cut": True}
                entries.append({"index": len(entries), **cut})
        for call in network.wiring.calls:
            index = len(entries)
            entries.append(self.define(call.layer, {"index": index}, network.trainable))
            entries[-1]["inputs"] = [references[x] for x in call.inputs]
            if isinstance(call.layer, Merge) and call.layer.layers:
                entries[-1]["after_branches"] = True
            for place, y in enumerate(call.outputs):
                references.setdefault(y, index if len(call.outputs) == 1 else {"layer": index, "output": place})
        entry["layers"] = entries
        entry["outputs"] = [references[y] for y in network.outputs]

    def _stand_in(self, x: Tensor, layout: Layout) -> Entry:
        """An input that is like a tensor from outside the network."""
        settings = {"shape": list(x.shape[1:]) if x.has_shape else NO_SHAPE, "dtype": x.dtype}
        entry = {"class": "Input", "settings": settings | ({"batch_size": x.shape[0]} if any(x.shape[:1]) else {})}
        self._add_layout(entry, layout)
        return entry

    def _add_layout(self, entry: Entry, layout: Layout) -> None:
        if described := self.codec.encode_layout(layout):
            entry["layout"] = described
