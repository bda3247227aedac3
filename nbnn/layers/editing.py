"""A layer's settings: which of them a form can offer, and how it should ask for them."""

from dataclasses import fields
from typing import Any, Literal, NamedTuple, get_args, get_origin

from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.merge_layer import MODES, Merge
from nbnn.layers.mxnet.layer import Operator
from nbnn.network.arguments import is_integer
from nbnn.network.layer import Layer


class Field(NamedTuple):
    """One setting, as a form shows it."""

    value: Any
    kind: Literal["int", "ints", "float", "bool", "choice"]
    choices: tuple[Any, ...] = ()


def editable(layer: Layer) -> dict[str, Field]:
    """The settings that a simple form can change, by the names that `configure` takes."""
    settings = layer._configurable()
    if "pool_size" in settings and settings.get("strides") is None:
        settings["strides"] = settings["pool_size"]
    offered = {name: _field(layer, name, value) for name, value in settings.items()}
    if any(each.kind != "private" for each in layer.all_parameters()) or layer.awaited:
        offered["trainable"] = Field(layer.trainable, "bool")
    return {name: field for name, field in offered.items() if field is not None}


def _field(layer: Layer, name: str, value: Any) -> Field | None:
    if choices := _choices(layer, name, value):
        return Field("linear" if name == "activation" and value is None else value, "choice", choices)
    if isinstance(value, bool):
        return Field(value, "bool")
    if is_integer(value):
        wants_float = any(each.name == name and each.type in (float, "float") for each in fields(layer))
        return Field(float(value), "float") if wants_float else Field(int(value), "int")
    if isinstance(value, float):
        return Field(value, "float")
    if isinstance(value, tuple) and value and all(map(is_integer, value)):
        return Field(value, "ints")
    return None


def _choices(layer: Layer, name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(layer, Operator) and layer.entry:
        kind = layer.entry.attributes[name].annotation
        return get_args(kind) if get_origin(kind) is Literal else ()
    if name == "activation" and (value is None or (isinstance(value, str) and value in ACTIVATIONS)):
        return tuple(ACTIVATIONS)
    if name == "padding" and value in ("valid", "same"):
        return ("valid", "same")
    return MODES if isinstance(layer, Merge) and name == "mode" else ()
