"""What a config says about parameters, beyond what their layers make by themselves."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from nbnn.errors import FormatError, NbnnError
from nbnn.formats.native.config.values import Codec, checked
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape
from nbnn.network import initializers
from nbnn.network.arguments import number, one_of, positive_integer
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.parameter import Kind, Parameter
from nbnn.network.parameter_owner import form_of

_ATTRIBUTES = ("given_name", "lr_mult", "wd_mult", "limit")


@dataclass(eq=False)
class _Given:
    """Stands in for an initializer of the user's, with the values that it gave."""

    values: Array

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        return self.values


def write_awaited(layer: Layer) -> dict[str, Any]:
    """The parameters that an imported graph has named. They may have a shape before their layer has any."""
    if not (layer.awaited or all(each.given_name for each in layer.own_parameters.values())):
        return {}
    return {
        role: {"given_name": each.given_name, "kind": each.kind}
        | ({"shape": list(each.shape)} if role in layer.own_parameters else {})
        | ({"lr_mult": each.lr_mult} if each.lr_mult != 1 else {})
        | ({} if each.wd_mult is None else {"wd_mult": each.wd_mult})
        for role, each in (layer.own_parameters | layer.awaited).items()
    }


def read_awaited(layer: Layer, described: Any) -> None:
    for role, each in checked(described, Mapping, '"awaited"').items():
        one_of(layer, "kind of parameter", each["kind"], get_args(Kind))
        layer.awaited[role] = stand_in = Parameter((), initializers.get("zeros"), each["kind"], ())
        for key in _ATTRIBUTES:
            if key in each:
                _set_attribute(stand_in, key, each[key])
        if "shape" in each:
            layer.size_awaited(role, tuple(positive_integer(layer, "a size", size) for size in each["shape"]))


def _set_attribute(parameter: Parameter, key: str, value: Any) -> None:
    setattr(parameter, key, checked(value, str, f'"{key}"') if key == "given_name" else number(parameter, key, value))


def parameter_notes(
    twins: Mapping[Layer, Layer], rebuilt: Network, id_of: Callable[[Layer], str], codec: Codec
) -> dict[Layer, dict[str, Any]]:
    """By layer and role: how each parameter differs from that of the layer's twin, in the rebuilt network."""
    notes: dict[Layer, dict[str, Any]] = {}
    owners: dict[Parameter, tuple[Layer, str]] = {}
    for layer, twin in twins.items():
        if _forms(layer) != _forms(twin):
            raise FormatError(f'"{layer.name}" would open with other parameters. Was it changed after it was wired?')
    first_values = _first_values(twins, rebuilt)
    for layer, twin in twins.items():
        for role, parameter in layer.own_parameters.items():
            owner, owners_role = owners.setdefault(parameter, (layer, role))
            if (owner, owners_role) != (layer, role):
                note = {"same_as": id_of(owner), "role": owners_role}
            else:
                note = _differences(parameter, twin.own_parameters[role], first_values.get(parameter))
            if note:
                notes.setdefault(layer, {})[role] = codec.encode(note)
    return notes


def _forms(layer: Layer) -> list[object]:
    return [(role, form_of(each)) for role, each in layer.own_parameters.items()]


def _first_values(twins: Mapping[Layer, Layer], rebuilt: Network) -> dict[Parameter, Array]:
    """What the user's own initializers give with the network's seed. Only the twins draw them."""
    drawing: dict[Parameter, Parameter] = {}
    for layer, twin in twins.items():
        for parameter, other in zip(layer.own_parameters.values(), twin.own_parameters.values(), strict=True):
            if initializers.describe(parameter.initializer) is None:
                other.initializer = parameter.initializer
                drawing.setdefault(parameter, other)
            else:
                other.value = np.zeros((), FLOAT32)  # Any value, so that none is drawn.
    if drawing:
        with suppress(NbnnError):
            rebuilt.initialize()
    values = {}
    for parameter, other in drawing.items():
        if other.value is None:  # The network cannot run, or the layer is not wired into it.
            other.draw(np.random.default_rng(rebuilt.seed))
        values[parameter] = other.to_public(np.asarray(other.value))
    return values


def _differences(parameter: Parameter, twin: Parameter, values: Array | None) -> dict[str, Any]:
    note = {name: getattr(parameter, name) for name in _ATTRIBUTES if getattr(parameter, name) != getattr(twin, name)}
    described = initializers.describe(parameter.initializer)
    if values is not None:
        note["initial_values"] = values.ravel()[:1].reshape(()) if (values == values.flat[0]).all() else values
    elif described != initializers.describe(twin.initializer):
        note["initializer"] = described
    return note


def apply_notes(layer: Layer, notes: Any, layer_with_id: Callable[[Any], Layer], codec: Codec) -> None:
    for role, note in codec.decode(checked(notes, Mapping, '"parameters"')).items():
        if role not in layer.own_parameters:
            raise FormatError(f'"{layer.name}" has no parameter "{role}". It has: {list(layer.own_parameters)}.')
        parameter = layer.own_parameters[role]
        if "same_as" in note:
            layer.own_parameters[role] = shared = layer_with_id(note["same_as"]).own_parameters[note["role"]]
            if shared.node.shape != parameter.node.shape:
                raise FormatError(f'"{layer.name}" needs a {role} of {parameter.shape}, but shares {shared.shape}.')
            continue
        for key, value in note.items():
            if key in _ATTRIBUTES:
                _set_attribute(parameter, key, value)
            elif key == "initializer":
                parameter.initializer = initializers.get(value)
            elif key == "initial_values" and np.shape(value) in ((), parameter.shape):
                parameter.initializer = _Given(np.asarray(value, FLOAT32))
            else:
                raise FormatError(f'the {role} of "{layer.name}" cannot have "{key}": {value!r:.80}.')
