"""From a config to a network."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from nbnn import shapes
from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.faults import blamed_on_file
from nbnn.formats.native.config import custom
from nbnn.formats.native.config.catalogue import VERSION, Keys, ModelKinds, maker_of
from nbnn.formats.native.config.data_names import read_data_names, read_version1_names
from nbnn.formats.native.config.fitted import read_measures
from nbnn.formats.native.config.layer_order import as_entry, in_order
from nbnn.formats.native.config.parameters import apply_notes, read_awaited
from nbnn.formats.native.config.upgrade import upgraded
from nbnn.formats.native.config.values import Codec, checked
from nbnn.formats.native.traces.dry_run import rehearse
from nbnn.graph import ops
from nbnn.graph.build_context import building
from nbnn.graph.node import Array
from nbnn.layers.merge_layer import Merge
from nbnn.layers.table.lookups import Lookup
from nbnn.memory import rationed
from nbnn.network import initializers, regularizers
from nbnn.network.call_arguments import CallArguments, with_arguments
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.network import Network
from nbnn.network.op import Op, Slot
from nbnn.network.padding import PaddingError
from nbnn.network.tensor import Tensor
from nbnn.process.collector import collector_paused

Entry = Mapping[str, Any]

_CLASS_KEYS = ("class", "class_name", "type", "layer")
_SETTINGS_KEYS = ("settings", "config")
_COMMON_KEYS = {*_CLASS_KEYS, "index", "id", "name", "trainable", "kind", "inputs", "after_branches", "input_shape"}
# "extra" is for what later releases and other tools add, and a reader may pass over.
_COMMON_KEYS |= {"extra", "keys", "data_names"}
_LAYER_KEYS = {*_COMMON_KEYS, *_SETTINGS_KEYS, "traced", "parameters", "awaited", "first_call", "layout", "cut"}
_LAYER_KEYS |= {"vocabulary_was_learned"}
_NETWORK_KEYS = {*_COMMON_KEYS, "format", "version", "seed", "seed_was_drawn", "precision", "fitted"}
_NETWORK_KEYS |= {"input_layers", "layers", "outputs", "written_by"}
_MIX_PADDING = {"mix_padding": True}


class Reading(NamedTuple):
    network: Network
    layers: list[Layer]
    """In the order in which the config defines them."""
    keys: Keys


def read_config(
    config: Any,
    kinds: ModelKinds,
    constants: dict[str, Array] | None = None,
    input_shapes: Mapping[int, Sequence[int | None]] | None = None,
) -> Reading:
    """Raises only FormatError. `input_shapes` replaces those of inputs, by their place in `Reading.layers`."""
    with blamed_on_file(), rationed(limits.TABLE_BYTES), collector_paused():
        checked(config, Mapping, "a config")
        if "layers" not in config:
            raise FormatError(f'it has no "layers". Its keys are: {list(config)!r:.200}.')
        if config.get("format", "nbnn") != "nbnn":
            raise FormatError(f"its format is {config['format']!r:.80}, not 'nbnn'.")
        check_version(version := config.get("version", VERSION))
        config = upgraded(config) if version == 1 else config
        reader = _Reader(version, kinds, Codec(constants), input_shapes or {})
        network = reader.layer(config, trainable=True, depth=0)
        if not isinstance(network, Network):
            raise FormatError(f'its class must be "Model" or "Sequential", but is "{type(network).__name__}".')
        reader.finish()
        for model in (each for each in network.all_layers() if isinstance(each, Network) and "format" in config):
            model._was_nested_empty = False if version == 1 else None  # Version 1 has the order in its inputs.
        # JSON can spell half of a character, which could be neither printed nor saved.
        "".join([network.name, *network.wiring.names.values(), *network.named_parameters()]).encode()
    return Reading(network, reader.layers, reader.keys)


def check_version(version: Any) -> None:
    if checked(version, int, "the version") not in range(1, VERSION + 1):
        raise FormatError(f"it has format version {version}, and this nbnn reads up to {VERSION}. Upgrade nbnn.")


def _check_count(count: int) -> None:
    if count > limits.LAYERS:
        raise FormatError(f"the model has more than {limits.LAYERS:,} layers, counting each use of a nested one.")


def _class_of(entry: Entry) -> str:
    if key := next((key for key in _CLASS_KEYS if key in entry), None):
        name: str = checked(entry[key], str, f'"{key}"')
        return name
    if "layers" not in entry:
        raise FormatError(f'a layer needs a "class", such as "Dense", but is {entry!r:.120}.')
    return (
        "Model" if "outputs" in entry or any("inputs" in each for each in in_order(entry["layers"])) else "Sequential"
    )


def _is_input(entry: Entry) -> bool:
    return "same_as" not in entry and _class_of(entry).lower() in ("input", "inputlayer")


def _shape(given: Any) -> Any:
    return shapes.from_string(given) if isinstance(given, str) else given


class _Reader:
    def __init__(
        self, version: int, kinds: ModelKinds, codec: Codec, input_shapes: Mapping[int, Sequence[int | None]]
    ) -> None:
        self.version = version
        self._kinds, self._codec, self._input_shapes = kinds, codec, input_shapes
        self.layers: list[Any] = []
        self.keys: dict[Layer, dict[str, str]] = {}
        self._entries: dict[Layer, Entry] = {}
        self._ids: dict[str, Layer] = {}
        self._trainable: dict[Layer, bool] = {}
        self._call_counts: dict[Layer, int] = {}

    def finish(self) -> None:
        """What needs every layer to be connected."""
        for layer, entry in self._entries.items():
            # One by one, because freezing a model would reach layers that were thawed afterwards.
            layer._set_common(trainable=self._trainable[layer])
            apply_notes(layer, entry.get("parameters", {}), self._layer_with_id, self._codec)
            keys = checked(entry.get("keys", {}), Mapping, '"keys"')
            self.keys[layer] = {role: checked(key, str, "a key") for role, key in keys.items()}
            if "first_call" in entry and len(layer.calls) > 1:
                del layer.calls[0]
            rehearse(layer)

    def layer(self, entry: Entry, trainable: bool, depth: int) -> Layer:
        if "same_as" in entry:
            return self._layer_with_id(entry["same_as"])
        if depth > limits.MODEL_DEPTH:
            raise FormatError(f"models are nested more than {limits.MODEL_DEPTH} deep.")
        place, class_name = len(self.layers), _class_of(entry)
        self.layers.append(None)
        trainable = checked(entry.get("trainable", trainable), bool, '"trainable"')
        if class_name.lower() in ("model", "sequential"):
            layer: Layer = self._network(entry, class_name.lower(), trainable, depth + 1)
        else:
            layer = self._plain_layer(entry, class_name, trainable, depth + 1, self._input_shapes.get(place))
            trainable = trainable and layer.trainable  # Keras has it among the settings.
        if "data_names" in entry:
            layer.data_names = read_data_names(entry["data_names"])
        if "kind" in entry:
            vars(layer)["prefix"] = checked(entry["kind"], str, '"kind"')
        if "id" in entry and self._ids.setdefault(checked(entry["id"], str, '"id"'), layer) is not layer:
            raise FormatError(f'two layers have the id "{entry["id"]}".')
        self.layers[place], self._entries[layer], self._trainable[layer] = layer, entry, trainable
        return layer

    def _layer_with_id(self, name: Any) -> Layer:
        if name not in self._ids:
            raise FormatError(f'"same_as" names {name!r:.80}, which is the "id" of no layer before it.')
        return self._ids[name]

    def _plain_layer(self, entry: Entry, class_name: str, trainable: bool, depth: int, new_shape: Any = None) -> Layer:
        given = {key: value for key, value in entry.items() if key not in _LAYER_KEYS or key in ("name", "input_shape")}
        for key in _SETTINGS_KEYS:
            given |= checked(entry.get(key, {}), Mapping, f'"{key}"')
        make = custom.layer_maker(entry["traced"], self._codec) if class_name == "Traced" else maker_of(class_name)
        settings = {name: self._setting(make, name, value, trainable, depth) for name, value in given.items()}
        if new_shape is not None:
            settings["shape"] = new_shape
        if make is Op and settings.get("op") not in ops.BY_NAME:
            raise FormatError(f"there is no op {settings.get('op')!r:.80}.")
        layer = make(**settings)
        if isinstance(layer, Lookup) and entry.get("vocabulary_was_learned"):
            layer._learned = layer.vocabulary
        read_awaited(layer, entry.get("awaited", {}))
        if "layout" in entry:
            layer.output.layout = layout = self._codec.decode_layout(entry["layout"])
            if layout.feature_order is not None and layout.feature_order.shape != layer.output.shape[-1:]:
                raise FormatError(f"its feature_order does not fit {layer.output.shape}.")
        if "first_call" in entry:
            Layer.__call__(
                layer, [self._plain_layer(each, "Input", True, depth).output for each in entry["first_call"]]
            )
        return layer

    def _setting(self, make: object, name: str, value: Any, trainable: bool, depth: int) -> Any:
        def function(described: Entry) -> Any:
            if "$layer" in described:
                return self.layer(described["$layer"], True, depth)
            if described.get("$op") in ops.BY_NAME:
                return getattr(ops, described["$op"])
            if "$function" in described:
                return custom.read_function(described, self._codec)
            return self._codec.decode(described)

        if make is Merge and name == "layers" and value is not None:
            return [self.layer(each, trainable, depth) for each in in_order(value)]
        value = self._codec.decode(value, function)
        if name.endswith("_regularizer") and isinstance(value, dict):
            return regularizers.get(value)
        return initializers.get(value) if name.endswith("_initializer") and isinstance(value, dict) else value

    def _network(self, entry: Entry, class_name: str, trainable: bool, depth: int) -> Network:
        if unknown := [key for key in entry if key not in _NETWORK_KEYS]:
            raise FormatError(f"a model has no {unknown[0]!r:.80}. It takes: {', '.join(sorted(_NETWORK_KEYS))}.")
        entries = in_order(entry["layers"])
        _check_count(len(entries))
        starts = [as_entry(each) for each in checked(entry.get("input_layers", ()), list | tuple, '"input_layers"')]
        if entry.get("input_shape") is not None:
            shape = _shape(entry["input_shape"])
            places = [index for index, each in enumerate(entries) if _is_input(each)]
            if len(places) > 1 or starts:
                raise FormatError('"input_shape" is for a model with one input, and this one lists its inputs.')
            if places:
                old = entries[places[0]]
                entries[places[0]] = {**old, "config": {**old.get("config", {}), "shape": shape}}
            else:
                starts = [{"class": "Input", "shape": shape}]
        inputs = [self._input(each, self.layer(each, trainable, depth)) for each in starts]
        common = {"seed": entry.get("seed"), "name": entry.get("name")}
        if class_name == "sequential":
            network = self._chain(entries, inputs, common, trainable, depth)
        else:
            network = self._graph(entries, inputs, entry.get("outputs"), common, trainable, depth)
        if entry.get("seed_was_drawn"):
            network._seed_was_given = False
        if "precision" in entry:
            network.precision = entry["precision"]  # type: ignore[attr-defined]
        if "fitted" in entry:
            fitted = self._codec.decode(checked(entry["fitted"], Mapping, '"fitted"'))
            network._measures = read_measures(fitted)
            if self.version == 1:
                read_version1_names(network, fitted)
        return network

    def _input(self, entry: Entry, layer: Layer) -> Tensor:
        if not layer.is_input:
            raise FormatError(f'an input must have the class "Input", but has "{type(layer).__name__}".')
        x: Tensor = layer.output
        if entry.get("cut"):
            # It was cut from the middle of another model. Its name is a layer's there, and may be one here too.
            source = Op("cast", (Slot(0), x.dtype), {})
            source.given_name = layer.given_name
            x = source(x)
        return x

    def _counted(self, count: int, layer: Layer) -> int:
        if layer not in self._call_counts:
            branches = (layer.layers or ()) if isinstance(layer, Merge) else ()
            self._call_counts[layer] = 1 + sum(self._counted(0, each) for each in branches)
        count += self._call_counts[layer]
        _check_count(count)
        return count

    def _connected(self, connect: Callable[[], Any]) -> list[Any]:
        """Its result in a list, which is empty where version 1 let padding into a result and so must again."""
        if self.version > 1:
            return [connect()]
        with suppress(PaddingError), building(padding="refused"):
            return [connect()]
        return []

    def _chain(self, entries: list[Entry], inputs: list[Tensor], common: Entry, trainable: bool, depth: int) -> Network:
        chain, count = self._kinds.sequential(**common), 1
        if inputs:
            chain._extend(inputs, [])
        for index, entry in enumerate(entries):
            with blamed_on_file(f"layer {index}: "):
                if "inputs" in entry:
                    raise FormatError('in a Sequential, a layer takes what the one before gives, and has no "inputs".')
                layer = self.layer(entry, trainable, depth)
                count = self._counted(count, layer)
                if not self._connected(partial(chain.add, layer)):
                    chain.add(CallArguments(_MIX_PADDING))
                    chain.add(layer)
        self._call_counts[chain] = count
        return chain

    def _graph(
        self, entries: list[Entry], inputs: list[Tensor], outputs: Any, common: Entry, trainable: bool, depth: int
    ) -> Network:
        results: dict[int | str, Sequence[Tensor]] = {x.layer.given_name or "input": [x] for x in inputs}
        unused, count = dict.fromkeys(inputs), 1
        latest: Sequence[Tensor] = list(inputs)
        for index, entry in enumerate(entries):
            with blamed_on_file(f"layer {index}: "):
                layer = self.layer(entry, trainable, depth)
                count = self._counted(count, layer)
                if layer.is_input:
                    latest = [self._input(entry, layer)]
                    inputs += latest
                else:
                    arriving = _tensors(entry["inputs"], results) if "inputs" in entry else latest
                    if not (arriving or layer.may_be_source):
                        raise FormatError('nothing arrives at it. Give the model an "input_shape", or an Input.')
                    connect = Layer.__call__ if entry.get("after_branches") else type(layer).__call__
                    if not (result := self._connected(partial(connect, layer, arriving))):
                        result = [connect(layer, [with_arguments(arriving[0], _MIX_PADDING), *arriving[1:]])]
                    latest = as_tensors(result, "Model")
                    for x in arriving:
                        unused.pop(x, None)
                unused |= dict.fromkeys(latest)
                results[index] = latest
                if layer.given_name:
                    results[layer.given_name] = latest
        network = self._kinds.model(inputs, list(unused) if outputs is None else _tensors(outputs, results), **common)
        self._call_counts[network] = count
        return network


def _tensors(references: Any, results: Mapping[int | str, Sequence[Tensor]]) -> list[Tensor]:
    """Each is the index or the name of a layer, or {"layer": either, "output": a number}."""
    tensors: list[Tensor] = []
    for each in references if isinstance(references, list | tuple) else [references]:
        source, place = (each["layer"], each["output"]) if isinstance(each, Mapping) else (each, None)
        if not isinstance(source, int | str) or source not in results:
            raise FormatError(f"{source!r:.80} is not the index or the name of a layer before this point.")
        if place is not None and checked(place, int, '"output"') not in range(len(results[source])):
            raise FormatError(f"layer {source!r} has no output {place}.")
        tensors += results[source] if place is None else [results[source][place]]
    return tensors
