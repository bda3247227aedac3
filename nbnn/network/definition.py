"""What a layer computes is settled when it is connected, though its `build` runs again for each shape and mode."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from nbnn.capture import ATOMS, is_nbnns
from nbnn.errors import NbnnError
from nbnn.graph.build_context import BuildContext, building
from nbnn.graph.fingerprint import fingerprint
from nbnn.graph.node import Node
from nbnn.network.layer_capture import HasBuild, LayerCapture, bound_to
from nbnn.network.tensor import AnyLayer
from nbnn.network.trace import Trace, TrainingTrial, current_trace, tracing
from nbnn.network.wiring import Wiring


class Probe(NamedTuple):
    """The graph that the user's code first gave. It shows a change in what could not be captured."""

    inputs: Sequence[Node]
    state: Mapping[str, Any]
    fingerprints: Mapping[bool, object]
    """For training and for inference."""
    mentioned: Sequence[weakref.ref[AnyLayer]]
    """The connected layers that the code refers to."""
    revisions: Sequence[object]
    """Theirs. An edit of one is a change that acts everywhere."""


@dataclass(frozen=True)
class Definition:
    """A layer's attributes and code, captured. Only an edit gives it another."""

    kind: type | None = None
    """A subclass that holds the captured methods, if its class is not built in."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those that might change. No user holds these objects."""
    names: frozenset[str] = frozenset()
    """What its code may read, beyond its fields."""
    notes: frozenset[str] = frozenset()
    """The attributes that its code only adds to, such as a count or a log. They stay the user's."""
    may_change: bool = False
    """Whether the user's code reads something that could not be captured."""
    probe: Probe | None = None
    is_inner: bool = False
    """Whether it was only settled as a part of another layer."""


class Defined(HasBuild):
    wiring: Wiring | None = None
    """The graph inside it, if it is a model."""
    _definition: Definition | None = None


def define(layer: AnyLayer, inputs: Sequence[Node] | None = None) -> None:
    """Settle a layer that has just been traced on `inputs`, and the layers that it uses."""
    kind = type(layer)
    is_own = not is_nbnns(kind) and layer.wiring is None
    given = {} if layer.wiring else own_attributes(layer)
    if not (is_own or layer.wiring) and _is_constant(tuple(given.values())):
        layer._definition = Definition(is_inner=inputs is None)
        return
    capture = LayerCapture()
    attributes = {name: twin for name, value in given.items() if (twin := capture(value)) is not value or is_own}
    twin_kind = capture.layer_class(kind) if is_own else None
    met = [*capture.originals, *(layer.layers if layer.wiring else ())]
    layer._definition = Definition()  # Its code may mention the layer itself.
    inner = [each for each in met if isinstance(each, Defined) and each is not layer and _only_describes(each)]
    for each in inner:
        if each._definition is None:
            define(each)
    functions = (each for each in met if callable(each) and not isinstance(each, type | Defined))
    has_own_code = is_own or not all(map(is_nbnns, functions))
    may_change = any(each._definition and each._definition.may_change for each in inner) or (
        has_own_code and not capture.is_complete(but=inner)
    )
    names, notes = frozenset[str](), frozenset[str]()
    if is_own:
        notes = capture.uses.written - capture.uses.read - state_names(kind) - {each.name for each in fields(layer)}
        names = capture.uses.names - state_names(kind) - notes
    attributes = {name: each for name, each in attributes.items() if name not in notes}
    layer._definition = Definition(twin_kind, attributes, names, notes, may_change, is_inner=inputs is None)
    if may_change and inputs is not None:
        _add_probe(layer, inputs, [each for each in met if isinstance(each, Defined) and not _only_describes(each)])


def _is_constant(values: tuple[Any, ...]) -> bool:
    return all(type(each) is tuple and _is_constant(each) for each in values if type(each) not in ATOMS)


def define_model(model: AnyLayer) -> None:
    """One with a `build` of the user's, when it is made. Its layers have definitions of their own."""
    capture = LayerCapture()
    kind = capture.subclass(type(model), ["build"])
    given = own_attributes(model).items()
    attributes = {name: capture(each) for name, each in given if name in capture.uses.read and name[0] != "_"}
    model._definition = Definition(kind, attributes, frozenset(capture.uses.read))


def _add_probe(layer: AnyLayer, inputs: Sequence[Node], mentioned: Sequence[AnyLayer]) -> None:
    state = {name: getattr(layer, name) for name in ("_trainable", "_arriving", "_meets_masks")}
    captured = layer._definition
    prints = _fingerprints(layer, inputs, state)
    # Copies that compute something else, as when the code asks a library for an object's identity, are of no use.
    layer._definition = live = replace(captured, kind=None, attributes={})
    own_prints = _fingerprints(layer, inputs, state)
    references = list(map(weakref.ref, mentioned))
    probe = Probe(inputs, state, own_prints, references, _revisions(layer, references))
    layer._definition = replace(captured if prints == own_prints else live, probe=probe)


def as_defined(layer: AnyLayer) -> AnyLayer:
    """A copy to run `build` on, which has the layer's parameters. A layer in which nothing can change is its own."""
    definition = layer._definition
    twin = working_copy(layer) if definition is not None and (definition.attributes or definition.kind) else layer
    for name, value in () if is_nbnns(type(layer)) else own_attributes(twin).items():
        if (bound := bound_to(twin, value)) is not value:
            object.__setattr__(twin, name, bound)
    return twin


def working_copy(layer: AnyLayer) -> AnyLayer:
    """As `as_defined`, but always a copy, whose attributes may be assigned."""
    definition = layer._definition or Definition()
    kind: Any = definition.kind or type(layer)
    twin = object.__new__(kind)
    vars(twin).update(vars(layer), **definition.attributes, _definition=None)
    return twin


def require_unchanged(layer: AnyLayer) -> None:
    """While it is traced."""
    if layer._definition is None or (probe := layer._definition.probe) is None:
        return
    if _revisions(layer, probe.mentioned) != probe.revisions:
        return
    training = current_trace().training
    if _fingerprint(layer, probe.inputs, probe.state, Trace(training)) != probe.fingerprints[training]:
        raise NbnnError(
            f'{layer.title} "{layer.name}" no longer computes what it did when it was connected. Its code reads '
            "something that has changed since, or draws random numbers from outside nbnn.\n"
            "Put the old value back. To change a value, make it a setting of the layer and use configure(...). "
            "For random numbers, use self.param or self.random_normal."
        )


def _revisions(layer: AnyLayer, mentioned: Sequence[weakref.ref[AnyLayer]]) -> list[object]:
    """In a clone, those among its attributes are other layers than the ones that were mentioned."""
    others = [*(each() for each in mentioned), *(each for each in layers_inside(layer) if each.calls)]
    return [each.revision for each in others if each is not None and each is not layer and each.revision]


def _fingerprints(layer: AnyLayer, inputs: Sequence[Node], state: Mapping[str, Any]) -> dict[bool, object]:
    first = _fingerprint(layer, inputs, state, trial := TrainingTrial())
    return {True: first, False: _fingerprint(layer, inputs, state, Trace()) if trial.mode_mattered else first}


def _fingerprint(layer: AnyLayer, inputs: Sequence[Node], state: Mapping[str, Any], trace: Trace) -> object:
    """With parameters of its own, so that neither edits nor freezing change it."""
    twin = working_copy(layer)
    twin.__dict__.update(state, own_parameters={}, awaited={}, _host=None)
    with building(**BuildContext()._asdict()), tracing(trace):
        try:
            outputs = twin.trace(inputs)
        except Exception as error:  # It may need a mask, or an argument of its call.
            return type(error)
    parameters = [each.node for each in twin.own_parameters.values()]
    return fingerprint([*inputs, *parameters, *outputs, *trace.losses, *trace.updates.values()])


def is_fixed(layer: AnyLayer, name: str) -> bool:
    """Whether an assignment to this attribute would be a change of what it computes."""
    definition = layer._definition
    if definition is None and not vars(layer).get("calls"):
        return False
    if isinstance(getattr(type(layer), name, None), FunctionType) and layer.wiring is None:
        return True
    return any(each.name == name for each in fields(layer)) or (definition is not None and name in definition.names)


def settled_attributes(layer: AnyLayer) -> dict[str, Any]:
    """Its own attributes as it computes with them, whatever has been done since to the lists and arrays among them."""
    return {**own_attributes(layer), **(layer._definition.attributes if layer._definition else {})}


def own_attributes(layer: AnyLayer) -> dict[str, Any]:
    """What its constructor or its user has set, beyond what nbnn keeps on every layer."""
    common = state_names(type(layer))
    return {name: value for name, value in vars(layer).items() if name not in common}


def state_names(kind: Any) -> frozenset[str]:
    """The attributes that nbnn keeps on every layer of a class."""
    return _state_names(kind)


@lru_cache(maxsize=256)
def _state_names(kind: Any) -> frozenset[str]:
    blank = object.__new__(kind)
    blank._start()
    return frozenset(
        {
            *vars(blank),
            "trainable",
            "prefix",
            "_definition",
            "_host",
            "_held_by",
            "_mask_owner",
            "_meets_masks",
            "_keeps_steps",
        }
    )


def layers_inside(layer: AnyLayer) -> list[AnyLayer]:
    """Those in its wiring, and those among its attributes."""
    if layer.wiring is not None:
        return [*layer.wiring.layers, *layer.layers]
    return list(layers_in(settled_attributes(layer)))


def layers_in(value: Any) -> Iterator[AnyLayer]:
    if isinstance(value, Defined):
        yield value
    elif isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        for each in () if ATOMS.issuperset(map(type, items)) else items:
            if type(each) not in ATOMS:
                yield from layers_in(each)


def _only_describes(layer: AnyLayer) -> bool:
    return not (layer.calls or (layer.wiring and layer.inputs))
