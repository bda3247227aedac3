"""What arrays mean: the vocabularies, columns and classes that they were trained with.

All is noted by the names of the arrays concerned, so it follows them through renames and partial loads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nbnn.errors import DataError, FormatError
from nbnn.formats.faults import blamed_on_file
from nbnn.formats.native.config.data_names import read_data_names, read_names, write_data_names
from nbnn.formats.native.config.values import Codec, checked
from nbnn.graph.node import Array
from nbnn.network.array_match import listed
from nbnn.network.data_names import SUBJECTS, Names, Subject, names_found, set_names, without_parameters
from nbnn.network.layer import Layer
from nbnn.network.network import Network, is_as_drawn
from nbnn.network.tensor import Call, Tensor

Places = dict[str, tuple[int, int]]
"""By the name of an array that depends on something: which of how many such things that is, for the array's layer."""


class Table(NamedTuple):
    """A layer with `data_settings`, such as a lookup."""

    kind: str
    settings: dict[str, Any]
    arrays: Places


class End(NamedTuple):
    """An input or an output whose names no layer with parameters holds."""

    subject: Subject
    names: Names
    shape: tuple[int | None, ...]
    arrays: Places


@dataclass
class DataNote:
    tables: list[Table] = field(default_factory=list)
    layers: dict[str, Mapping[tuple[str, int], Names]] = field(default_factory=dict)
    """The `data_names` of each layer with parameters, by the name of its first array."""
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `state_settings` that are set, by the same name."""
    ends: list[End] = field(default_factory=list)
    nested_heads: list[str] = field(default_factory=list)
    """The arrays that act on a flattened map, but list it as it comes: their model has a flat input of its own."""
    as_computed: bool = False
    """Whether all arrays list their features so. Only the file of a model that could become such a head says it."""
    features: dict[str, tuple[int, Array] | None] = field(default_factory=dict)
    """`Parameter.features` of each array. Only the graph in a `.nbnn` file tells these."""

    @property
    def is_empty(self) -> bool:
        return not any(vars(self).values())

    def encoded(self) -> Any:
        """As JSON data, or None if it says nothing."""
        parts = {
            "tables": [each._asdict() for each in self.tables],
            "layers": {name: write_data_names(each) for name, each in self.layers.items()},
            "settings": self.settings,
            "ends": [each._asdict() for each in self.ends],
            "nested_heads": self.nested_heads,
            "as_computed": self.as_computed,
        }
        return Codec().encode({key: each for key, each in parts.items() if each}) or None

    @classmethod
    def decoded(cls, stored: Any) -> "DataNote":
        if isinstance(stored, DataNote):
            return stored
        with blamed_on_file("its note on columns, classes and vocabularies is damaged: "):
            parts = Codec().decode(checked({} if stored is None else stored, Mapping, "it"))
            if unknown := parts.keys() - vars(cls()).keys():
                raise FormatError(f"it has {min(unknown)!r:.80}, which may be from a newer nbnn.")
            tables, ends = (
                [
                    each | {"arrays": {name: (int(i), int(n)) for name, (i, n) in each["arrays"].items()}}
                    for each in found
                ]
                for found in (parts.get("tables", ()), parts.get("ends", ()))
            )
            return cls(
                [Table(**each | {"settings": dict(each["settings"])}) for each in tables],
                {name: read_data_names(each) for name, each in parts.get("layers", {}).items()},
                {name: dict(each) for name, each in parts.get("settings", {}).items()},
                [End(**each | {"names": read_names(each["names"])}) for each in ends],
                list(read_names(parts.get("nested_heads", ()))),
                bool(parts.get("as_computed")),
            )


class Dependents:
    """The arrays that depend on each table, input and output: those up to the nearest layer that mixes features."""

    def __init__(self, network: Network) -> None:
        self.arrays: dict[Layer, list[str]] = {}
        for name, each in network.named_parameters().items():
            self.arrays.setdefault(each.layer, []).append(name)
        self._sources: dict[Layer, dict[object, None]] = {}
        inputs: list[list[object]] = [[place] for place in range(len(network.inputs))]
        results = network.wiring.follow(inputs, self._through)
        self.tables: dict[Layer, Places] = self._places(self._sources, lambda source: isinstance(source, Layer))
        self.inputs: dict[int, Places] = self._places(self._sources, lambda source: isinstance(source, int))
        self.nested_heads = [name for each in self._places(self._sources, _is_map).values() for name in each]
        outputs: dict[Layer, dict[object, None]] = {}
        for place, sources in enumerate(results):
            for source in sources:
                if isinstance(source, _Weights):
                    outputs.setdefault(source.layer, {})[place] = None
        self.outputs: dict[int, Places] = self._places(outputs, lambda _: True)

    def _through(self, call: Call, given: list[list[object]]) -> list[list[object]]:
        """For each output, what has reached it since the last layer that mixes features."""
        if isinstance(layer := call.layer, Network):
            for place, (outer, inner) in enumerate(zip(call.inputs, layer.inputs, strict=False)):
                if outer.layout.feature_order is not None and inner.layout.feature_order is None:
                    given[place] = [*given[place], _MAP]
            return layer.wiring.follow(given, self._through)
        sources = list(dict.fromkeys(source for each in given for source in each))
        sources += [layer] * bool(layer.data_settings)
        if layer in self.arrays:
            self._sources.setdefault(layer, {}).update(dict.fromkeys(sources))
            sources = [*([] if layer.mixes_features else sources), _Weights(layer)]
        return [sources] * len(call.outputs)

    def _places(self, sources: Mapping[Layer, Iterable[object]], is_wanted: Any) -> dict[Any, Places]:
        found: dict[Any, Places] = {}
        for layer, all_sources in sources.items():
            wanted = list(filter(is_wanted, all_sources))
            for place, source in enumerate(wanted):
                found.setdefault(source, {}).update(dict.fromkeys(self.arrays[layer], (place, len(wanted))))
        return found


class _Weights(NamedTuple):
    layer: Layer


_MAP = object()


def _is_map(source: object) -> bool:
    return source is _MAP


def note_of(network: Network) -> DataNote:
    found = Dependents(network)
    note = DataNote(nested_heads=found.nested_heads)
    for layer, arrays in found.tables.items():
        if settings := _settings_of(layer):
            note.tables.append(Table(layer.title, settings, arrays))
    note.layers = {names[0]: layer.data_names for layer, names in found.arrays.items() if layer.data_names}
    for layer, arrays_of_layer in found.arrays.items():
        if settings := {name: value for name in layer.state_settings if (value := getattr(layer, name)) is not None}:
            note.settings[arrays_of_layer[0]] = settings
    for subject in SUBJECTS:
        tensors, arrays_by_place = _side(network, found, subject)
        for place, names in enumerate(names_found(network, subject)):
            if len(names) == 1 and place in arrays_by_place and without_parameters(network, subject, place):
                note.ends.append(End(subject, names[0], tensors[place].shape[1:], arrays_by_place[place]))
    return note


def note_for_file(network: Network) -> Any:
    """As JSON data."""
    is_head = any(x.ndim == 2 for x in network.inputs) and not any(each.features for each in network.all_parameters())
    return replace(note_of(network), as_computed=is_head).encoded()


def _settings_of(layer: Layer) -> dict[str, Any]:
    """The first is None while the layer has yet to adapt."""
    settings = {name: getattr(layer, name) for name in layer.data_settings}
    return {} if settings[layer.data_settings[0]] is None else settings


def _side(network: Network, found: Dependents, subject: Subject) -> tuple[Sequence[Tensor], dict[int, Places]]:
    return (network.inputs, found.inputs) if subject == "columns" else (network.outputs, found.outputs)


def settings_to_restore(network: Network, note: DataNote, targets: Mapping[str, str]) -> dict[Layer, dict[str, Any]]:
    """For the layers whose settings differ from the note's. `targets` has the network's name for each array to load."""
    mine = Dependents(network).tables if note.tables else {}
    wanted: dict[Layer, dict[str, Any]] = {}
    for table in note.tables:
        for name, place in ((targets[name], place) for name, place in table.arrays.items() if name in targets):
            feeding = {arrays[name]: layer for layer, arrays in mine.items() if name in arrays}
            if not feeding:  # The model takes numbers that were worked out beforehand.
                continue
            layer = feeding.get(place)
            fits = layer is not None and table.kind == layer.title and table.settings.keys() <= {*layer.data_settings}
            if layer is None or not fits or repr(wanted.setdefault(layer, table.settings)) != repr(table.settings):
                raise DataError(
                    f'"{name}" was trained behind other layers than {listed([each.name for each in feeding.values()])}'
                    f", so nothing tells where the settings of its {table.kind} belong. The model is unchanged.\n"
                    "Build the same lookups and encoders in front of it, or leave it out with names=."
                )
    named = network.named_parameters() if note.settings else {}
    for name in (name for name in note.settings if targets.get(name) in named):
        layer = named[targets[name]].layer
        own = {key: value for key, value in note.settings[name].items() if key in layer.state_settings}
        wanted[layer] = wanted.get(layer, {}) | own
    return differing(wanted)


def differing(wanted: Mapping[Layer, Mapping[str, Any]]) -> dict[Layer, dict[str, Any]]:
    """Compared as text, because the order of a dict counts."""
    changes = {
        layer: {name: value for name, value in settings.items() if repr(getattr(layer, name)) != repr(value)}
        for layer, settings in wanted.items()
    }
    return {layer: each for layer, each in changes.items() if each}


def refuse_to_strand(network: Network, changes: Mapping[Layer, Mapping[str, Any]], loaded: Iterable[str]) -> None:
    """Weights that were trained behind a layer must not stay while its categories change, in any model."""
    named = network.named_parameters()
    replaced = {named[name].parameter for name in loaded if name in named}
    for layer in (layer for layer, settings in changes.items() if settings.keys() & layer.data_settings):
        for model in (each for each in dict.fromkeys([network, *layer.holders]) if isinstance(each, Network)):
            named = model.named_parameters()
            behind = ((name, named[name].parameter) for name in Dependents(model).tables.get(layer, ()))
            if staying := [name for name, each in behind if each not in replaced and not is_as_drawn(each)]:
                raise DataError(
                    f'The weights were trained with other categories than {layer.title} "{layer.name}" has, but '
                    f'these of "{model.name}" depend on the present ones: {listed(staying)}. The model is unchanged.\n'
                    "Load those too, or load into a new model."
                )


def restore_names(network: Network, note: DataNote, targets: Mapping[str, str]) -> None:
    """Give the layers that were loaded the columns and classes of the note. Where it has none, they keep theirs."""
    if not (note.layers or note.ends):
        return
    named, found = network.named_parameters(), Dependents(network)
    for name in note.layers.keys() & targets.keys():
        layer = named[targets[name]].layer
        layer.data_names = {**layer.data_names, **note.layers[name]}
    for subject in SUBJECTS:
        tensors, arrays_by_place = _side(network, found, subject)
        names = {place: each[0] for place, each in enumerate(names_found(network, subject)) if len(each) == 1}
        for end in (each for each in note.ends if each.subject == subject):
            theirs = {(targets[name], place) for name, place in end.arrays.items() if name in targets}
            for place, arrays in arrays_by_place.items():
                if tensors[place].shape[1:] == end.shape and not theirs.isdisjoint(arrays.items()):
                    names[place] = end.names
        set_names(network, subject, names)
