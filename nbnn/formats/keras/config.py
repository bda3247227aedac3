"""Reads Keras's JSON into layers and their calls. Nothing in it is run, or looked up by name."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.native.config.values import checked
from nbnn.graph.node import Array
from nbnn.trees import leaves

_BEYOND_ANY_AXIS = 2**31 - 1
_FUNCTIONAL, _CHAINS = ("Functional", "Model"), ("Sequential", "Pipeline")


class Saved(Protocol):
    """Where a layer's weights lie: in a file, or in the layer itself."""

    @property
    def identity(self) -> Hashable:
        """Equal wherever a shared layer appears. A file gives None after the first time."""

    def member(self, name: str, numbered: str) -> "Saved":
        """A model's layer, by its name, and by its class with a number."""

    def wrapped(self) -> "Saved": ...

    def arrays(self) -> list[Array]:
        """As `get_weights` gives them."""

    def vocabulary(self) -> dict[str, Any]:
        """Of a lookup that has adapted: its "vocabulary", with the special tokens, and any "idf_weights"."""


@dataclass(frozen=True, eq=False)
class Ref:
    """A tensor: an output of one call of a layer, or with no index all of them."""

    layer: str
    call: int
    index: int | None
    shape: Sequence[int | None] | None = None


@dataclass(eq=False)
class Spec:
    """A layer, an op or a model."""

    kind: str
    name: str
    module: str
    config: dict[str, Any]
    saved: Saved
    graph: "Graph | None" = None
    inner: "Spec | None" = None
    """What a TimeDistributed wraps."""
    mentions: int = 1

    @property
    def is_op(self) -> bool:
        return _is_op(self.module)

    @property
    def is_keras(self) -> bool:
        return is_keras(self.module)


@dataclass(eq=False)
class Use:
    """One call."""

    spec: Spec
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def refs(self) -> list[Ref]:
        return [each for _, each in leaves((self.args, dict(sorted(self.kwargs.items())))) if isinstance(each, Ref)]


class Graph(NamedTuple):
    layers: list[Spec]
    uses: dict[tuple[str, int], Use]
    inputs: list[tuple[str | None, Ref]]
    """Each with its key, if it is in a dict."""
    outputs: list[tuple[str | None, Ref]]


def is_keras(module: object) -> bool:
    return str(module).partition(".")[0] == "keras"


def _is_op(module: object) -> bool:
    return str(module).startswith(("keras.src.ops", "keras.ops", "keras.src.activations"))


def snake_case(name: str) -> str:
    """As Keras spells classes in files."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", name)).lower()


def decoded(value: Any) -> Any:
    """Lists become tuples. Objects such as initializers stay as they are described."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [str(name), int(call), int(index)]}}:
            return Ref(name, call, index, value["config"].get("shape"))
        case {"class_name": "__tuple__", "config": {"value": items} | items}:
            return decoded(items)
        case {"class_name": "__slice__", "config": bounds}:
            given = (decoded(bounds[each]) for each in ("start", "stop", "step"))
            return slice(*(each and min(max(each, -_BEYOND_ANY_AXIS), _BEYOND_ANY_AXIS) for each in given))
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": items, "dtype": str(dtype)}}:
            return np.array(items, {"bool": bool, "int": int, "uint": int}.get(dtype.rstrip("0123456789"), np.float32))
        case list() | tuple():
            return tuple(map(decoded, value))
        case Mapping():
            return {key: decoded(each) for key, each in value.items()}
    return value


class Reader:
    def __init__(self) -> None:
        self._by_identity: dict[Hashable, Spec] = {}
        self._by_name: dict[tuple[str, str], list[Spec]] = {}

    def spec(self, entry: Any, saved: Saved, depth: int = 0) -> Spec:
        if depth > limits.MODEL_DEPTH:
            raise FormatError(f"models are nested more than {limits.MODEL_DEPTH} deep.")
        kind, config = checked(entry["class_name"], str, "a class"), checked(entry["config"], Mapping, "a config")
        name = checked(entry.get("name") or config.get("name") or kind, str, "a name")
        spec = Spec(kind, name, str(entry.get("module")), {}, saved)
        if not spec.is_op and (earlier := self._shared(spec)):
            earlier.mentions += 1
            return earlier
        if spec.is_keras and kind in _FUNCTIONAL + _CHAINS:
            spec.config, spec.graph = {"trainable": config.get("trainable", True)}, self._graph(spec, config, depth)
        elif spec.is_keras and kind == "TimeDistributed":
            spec.inner = self.spec(config["layer"], saved.wrapped(), depth + 1)
            spec.config = decoded({key: each for key, each in config.items() if key != "layer"})
        elif spec.is_keras:
            spec.config = decoded(config)
        # Only now, so that nothing can hold itself.
        if saved.identity is not None:
            self._by_identity[saved.identity] = spec
            self._by_name.setdefault((kind, name), []).append(spec)
        return spec

    def _shared(self, spec: Spec) -> Spec | None:
        if spec.saved.identity is not None:
            return self._by_identity.get(spec.saved.identity)
        found = self._by_name.get((spec.kind, spec.name), [])
        if len(found) > 1:
            raise FormatError(f'"{spec.name}" is shared, and several layers have that name. Give each its own.')
        return found[0] if found else None

    def _graph(self, model: Spec, config: Mapping[str, Any], depth: int) -> Graph:
        entries, counts, layers = checked(config["layers"], list | tuple, "the layers"), Counter[str](), []
        if len(entries) > limits.LAYERS:
            raise FormatError(f"the model has more than {limits.LAYERS:,} layers.")
        for entry in entries:
            stem = "" if _is_op(entry.get("module")) else snake_case(entry["class_name"])
            numbered = f"{stem}_{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1
            saved = model.saved.member(entry.get("name") or entry["config"].get("name"), numbered)
            layers.append(self.spec(entry, saved, depth + 1))
        return _chain(layers) if model.kind in _CHAINS else _functional(layers, entries, config)


def _chain(layers: list[Spec]) -> Graph:
    """One that was never built has no input layer."""
    is_built = bool(layers) and layers[0].kind == "InputLayer"
    first = layers[0] if is_built else Spec("InputLayer", "input", "keras", {}, layers[0].saved)
    uses = {("", 0): Use(first)}
    for place, spec in enumerate(layers[is_built:]):
        uses["", place + 1] = Use(spec, (Ref("", place, None),))
    return Graph(layers, uses, [(None, Ref("", 0, 0))], [(None, Ref("", len(uses) - 1, None))])


def _functional(layers: list[Spec], entries: Sequence[Any], config: Mapping[str, Any]) -> Graph:
    uses: dict[tuple[str, int], Use] = {}
    for spec, entry in zip(layers, entries, strict=True):
        if spec.kind == "InputLayer":
            uses[spec.name, 0] = Use(spec)
        for place, node in enumerate(entry["inbound_nodes"]):
            if not isinstance(node, Mapping):
                raise FormatError("it is from Keras 2. Load it in Keras 3, and give that model to nbnn.from_keras.")
            uses[spec.name, place] = Use(spec, decoded(node["args"]), decoded(node["kwargs"]))
    # Here alone, the calls of a functional model count from 1.
    nested = {spec.name for spec in layers if spec.kind in _FUNCTIONAL}

    def ends(tree: Any, key: str | None = None) -> list[tuple[str | None, Ref]]:
        match tree:
            case [str(name), int(call), int(index)]:
                return [(key, Ref(name, max(call - (name in nested), 0), index))]
            case Mapping():
                return [end for name in sorted(tree) for end in ends(tree[name], name)]
        return [end for each in checked(tree, tuple, "a tensor") for end in ends(each)]

    return Graph(layers, uses, ends(decoded(config["input_layers"])), ends(decoded(config["output_layers"])))
