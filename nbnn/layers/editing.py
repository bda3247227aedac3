"""A layer's settings: which can be changed, to what, and how an inspector should ask for them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Literal, NamedTuple, cast, get_args, get_origin

from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.merge_layer import MODES, Merge
from nbnn.layers.mxnet.entry import PARAMETER_ROLES
from nbnn.layers.mxnet.layer import Operator
from nbnn.network.arguments import is_integer
from nbnn.network.declaration import parameters_of
from nbnn.network.layer import Layer
from nbnn.network.sublayers import refuse_change_if_held


class Field(NamedTuple):
    """One setting, as a form shows it."""

    value: Any
    kind: Literal["int", "ints", "float", "bool", "choice"]
    choices: tuple[Any, ...] = ()


def current_settings(layer: Layer) -> dict[str, Any]:
    """All that `configure` takes but `trainable`. An MXNet operator's settings are its attributes."""
    if isinstance(layer, Operator):
        return vars(layer.entry.with_defaults(layer.attributes)) if layer.entry else {}
    taken = parameters_of(cast(Any, layer).__init__)
    settings = {name: value for name, value in _declared(layer).items() if name in taken}
    # A Merge's branches are wiring.
    return {name: value for name, value in settings.items() if not (isinstance(layer, Merge) and name == "layers")}


def _declared(layer: Layer) -> dict[str, Any]:
    return {each.name: getattr(layer, each.name) for each in fields(layer) if each.init and hasattr(layer, each.name)}


def changed_twin(layer: Layer, settings: Mapping[str, Any]) -> Any:
    """A new layer like this one but for `settings`. So its own constructor checks them."""
    refuse_change_if_held(layer)
    known = current_settings(layer)
    if unknown := [name for name in settings if name not in known]:
        accepted = ", ".join([*known, "trainable"])
        raise TypeError(f'{layer.title} "{layer.name}" has no setting {unknown[0]!r} to change. It has: {accepted}.')
    make: Any = type(layer)
    if isinstance(layer, Operator):
        twin = make(**_declared(layer) | {"attributes": {**layer.attributes, **settings}})
        if twin.entry and layer.entry and layer.owned:
            before, after = (each.input_roles(0) for each in (layer, twin))
            gained = [role for role in after if role in PARAMETER_ROLES and role not in before]
            vars(twin)["owned"] = (
                *(role for role in layer.owned if role in twin.entry.roles(twin.attributes, 0)),
                *gained,
            )
        return twin
    branches = {"layers": layer.layers} if isinstance(layer, Merge) else {}
    return make(**known | dict(settings) | branches)


def particulars(layer: Layer) -> dict[str, Any]:
    """What its constructor has set, beyond what every layer has."""
    common = vars(type(layer).__new__(type(layer)))
    return {name: value for name, value in vars(layer).items() if name not in common}


def editable(layer: Layer) -> dict[str, Field]:
    """The settings that a simple form can change, by the names that `configure` takes."""
    offered = {name: _field(layer, name, value) for name, value in current_settings(layer).items()}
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
