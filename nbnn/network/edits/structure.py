"""Edits of a model's structure: layers that are inserted, removed or replaced, new branches and new ends."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nbnn.errors import LayerError, ShapeError
from nbnn.graph.node import topological
from nbnn.network.edits.edit import Edit, rewire
from nbnn.network.edits.rewiring import Rewiring
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.network import Network
from nbnn.network.rollback import undone_on_error
from nbnn.network.tensor import Call, Tensor
from nbnn.network.wiring import Wiring

Place = str | Layer | Tensor
"""A layer or its name, which stand for its output, or a tensor."""


def insert(model: Network, layer: Layer, after: Place | Sequence[Place], before: str | Layer | None) -> Edit:
    owner, sources = _sources(model, after)
    # A residual sum goes after the later of its two sides, in whichever order they are named.
    main = [x for x in sources if x not in owner.loose_ends] or sources
    earlier = {x for call in Wiring([y.call for y in main]).calls for x in call.inputs}
    anchor, upstream = next(x for x in main if x not in earlier), set(Wiring([y.call for y in sources]).calls)
    uses = [call for call in owner.wiring.calls if anchor in call.inputs and call not in upstream]
    if before is not None:
        taker = _layer(model, before)
        if not (uses := [call for call in uses if call.layer is taker]):
            raise ValueError(f'"{_name(model, taker)}" does not take the output of "{_name(model, anchor.layer)}".')

    def links() -> Rewiring:
        moved = {anchor: _only_output(layer, sources)}
        joined = {*sources} - {anchor}
        outputs = [y if before else moved.get(y, y) for y in owner.outputs if y not in joined]
        return _moving(owner, uses, moved, outputs)

    return _edit(model, owner, layer, links, f"insert {{}} after {_listed(model, sources)}")


def branch(model: Network, layer: Layer, after: Place | Sequence[Place]) -> Edit:
    owner, sources = _sources(model, after)

    def links() -> Rewiring:
        ends = as_tensors(layer(sources), "branch")
        return Rewiring({}, {owner: (*owner.outputs, *ends)}, {owner: {"loose_ends": (*owner.loose_ends, *ends)}})

    return _edit(model, owner, layer, links, f"branch {{}} from {_listed(model, sources)}")


def cut(model: Network, after: Place | Sequence[Place]) -> Edit:
    owner, ends = _sources(model, after)
    if owner is not model:
        raise ValueError(f'That is inside "{_name(model, owner)}". To end that model there, call its own cut.')
    rewiring = Rewiring({}, {owner: tuple(ends)}, {owner: {"loose_ends": ()}})
    return _edit(model, owner, None, lambda: rewiring, f"cut after {_listed(model, ends)}")


def remove(model: Network, name: str | Layer, keep: Place | None) -> Edit:
    owner, calls = _calls_of(model, layer := _layer(model, name))
    kept = None if keep is None else _sources(model, keep)[1][0]
    moved: dict[Tensor, Tensor] = {}
    for call in calls:
        passing = [x for x in dict.fromkeys(call.inputs) if kept is None or x is kept]
        if len(passing) != 1:
            raise ValueError(
                f'"{_name(model, layer)}" takes {_listed(model, call.inputs) or "nothing"}. '
                "Say with keep= which of them goes on in its place."
            )
        if not set(call.outputs[1:]).isdisjoint(_used(owner)):
            raise ValueError(f'"{_name(model, layer)}" gives several outputs, so nothing can go on in their place.')
        moved[call.outputs[0]] = moved.get(passing[0], passing[0])

    def links() -> Rewiring:
        others = [call for call in owner.wiring.calls if call.layer is not layer]
        taken = {*owner.outputs, *(x for call in others for x in call.inputs)}
        # A branch goes with its last layer.
        ends = [y for y in owner.outputs if not (y in owner.loose_ends and moved.get(y) in taken)]
        return _moving(owner, others, moved, [moved.get(y, y) for y in ends])

    return _edit(model, owner, None, links, f"remove {_name(model, layer)}")


def replace(model: Network, name: str | Layer, layer: Layer) -> Edit:
    owner, calls = _calls_of(model, old := _layer(model, name))

    def links() -> Rewiring:
        moved: dict[Tensor, Tensor] = {}
        for call in calls:
            outputs = as_tensors(layer([moved.get(x, x) for x in call.inputs]), "replace")
            if not set(call.outputs[len(outputs) :]).isdisjoint(_used(owner)):
                raise ShapeError(f'"{_name(model, old)}" gives {len(call.outputs)} outputs, and {layer.title} fewer.')
            moved |= zip(call.outputs, outputs, strict=False)
        others = [call for call in owner.wiring.calls if call.layer is not old]
        return _moving(owner, others, moved, [moved.get(y, y) for y in owner.outputs])

    heir_to = _name(model, old) if old.given_name or old.kind == getattr(layer, "kind", None) else None
    return _edit(model, owner, layer, links, f"replace {_name(model, old)} with {{}}", heir_to)


def leading_to(model: Network, name: str | Layer) -> list[Layer]:
    """The layer first. A nested model that holds it is not among them, but what feeds that model is."""
    owner, calls = _calls_of(model, _layer(model, name))
    layers = [call.layer for call in reversed(Wiring(calls, owner.inputs).calls)]
    return layers if owner is model else layers + leading_to(model, owner)[1:]


def _edit(
    model: Network,
    owner: Network,
    new: Layer | None,
    links: Callable[[], Rewiring],
    description: str,
    name: str | None = None,
) -> Edit:
    """`links` connects the `new` layer, whose name goes into the `description`."""
    if new is not None and not (isinstance(new, Layer) and not new.is_input):
        hint = f" Write {new.__name__}()." if isinstance(new, type) else ""
        raise TypeError(f"A layer that is no Input is needed, but got {new!r}.{hint}")
    if new is not None and not set(new.all_layers()).isdisjoint([owner, *owner.holders]):
        raise LayerError("A model cannot hold itself.")
    model.require_runnable()
    names = model.wiring.names
    with undone_on_error(*filter(None, [new])):
        rewiring = links()
        if new is not None:
            name = new.given_name or names.get(new) or name or _free_name(new, set(names.values()))
            description = description.replace("{}", name, 1)
            names = names | {new: name}
        # Automatic names count the layers of a kind. They must stay with their layers, or weights would change places.
        attributes: dict[Layer, dict[str, Any]] = {
            x: {"given_name": names[x]} for x in _recounted(model, rewiring, names)
        }
        if owner in rewiring.outputs:
            attributes[owner] = {
                **attributes.get(owner, {}),
                **rewiring.attributes[owner],
                "data_names": _of_inputs(owner),
            }
        return rewire(model, rewiring._replace(attributes=attributes), description)


def _recounted(model: Network, rewiring: Rewiring, names: Mapping[Layer, str]) -> list[Layer]:
    """The layers with automatic names, of each kind whose order changes."""

    def layers_of(each: Network) -> list[Layer]:
        found: list[Layer] = []
        for layer in _layers_between(each, rewiring):
            found += [layer, *(layers_of(layer) if isinstance(layer, Network) else ())]
        return found

    def by_kind(layers: Iterable[Layer]) -> dict[str, list[Layer]]:
        kinds: dict[str, list[Layer]] = {}
        for layer in dict.fromkeys(layers):
            kinds.setdefault(layer.kind, []).append(layer)
        return kinds

    before = by_kind(model.wiring.names)
    changed = (layers for kind, layers in by_kind(layers_of(model)).items() if layers != before.get(kind))
    return [layer for layers in changed for layer in layers if layer in names and not layer.given_name]


def _layers_between(model: Network, rewiring: Rewiring) -> list[Layer]:
    given = set(model.inputs)

    def makers(tensors: Sequence[Tensor]) -> list[Call]:
        return [x.call for x in tensors if x not in given]

    ends = makers(rewiring.outputs.get(model, model.outputs))
    return [call.layer for call in topological(ends, lambda call: makers(rewiring.inputs.get(call, call.inputs)))]


def _of_inputs(model: Network) -> dict[tuple[str, int], tuple[str, ...]]:
    return {key: names for key, names in model.data_names.items() if key[0] == "columns"}


def _free_name(layer: Layer, taken: set[str]) -> str:
    stem = f"{layer.kind}_" if layer.kind[-1].isdigit() else layer.kind
    numbers = [int(number) for name in taken if (number := name.removeprefix(stem)).isdecimal() and number != name]
    return f"{stem}{max(numbers, default=0) + 1}"


def _moving(
    owner: Network, calls: Sequence[Call], moved: Mapping[Tensor, Tensor], outputs: Sequence[Tensor]
) -> Rewiring:
    inputs = {
        call: tuple(moved.get(x, x) for x in call.inputs) for call in calls if not moved.keys().isdisjoint(call.inputs)
    }
    if outputs == owner.outputs:
        return Rewiring(inputs)
    loose = (moved.get(y, y) for y in owner.loose_ends)
    kept = {moved.get(y, y) for y in owner.outputs if y not in owner.loose_ends}
    return Rewiring(
        inputs,
        {owner: tuple(outputs)},
        {owner: {"loose_ends": (*(y for y in loose if y in outputs and y not in kept),)}},
    )


def _only_output(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    y, *others = as_tensors(layer(list(inputs)), "insert")
    if others:
        raise ShapeError(f"{layer.title} gives {len(others) + 1} outputs, and only one can go on.")
    return y


def _used(model: Network) -> set[Tensor]:
    return {*model.outputs, *(x for call in model.wiring.calls for x in call.inputs)}


def _layer(model: Network, given: str | Layer) -> Layer:
    if not isinstance(given, str | Layer):
        raise TypeError(f"A layer or its name is needed, but got {given!r}.")
    if isinstance(given, Layer) and given not in model.wiring.names:
        raise ValueError(f'{given.title} "{given.name}" is not a layer of "{model.name}".')
    return model[given] if isinstance(given, str) else given


def _name(model: Network, layer: Layer) -> str:
    return model.wiring.names.get(layer, layer.name)


def _listed(model: Network, tensors: Sequence[Tensor]) -> str:
    return " and ".join(_name(model, x.layer) for x in tensors)


def _models_in(model: Network) -> list[Network]:
    return [each for each in model.all_layers() if isinstance(each, Network)]


def _calls_of(model: Network, layer: Layer) -> tuple[Network, list[Call]]:
    """With the model, or the nested one, in which they are."""
    if layer.is_input:
        raise ValueError(f'"{_name(model, layer)}" is an input. Change it with configure.')
    owner, *others = (each for each in _models_in(model) if layer in each.wiring.layers)
    if others:
        raise ValueError(f'"{_name(model, layer)}" is in several nested models. Edit the one that you mean.')
    return owner, [call for call in owner.wiring.calls if call.layer is layer]


def _sources(model: Network, given: Place | Sequence[Place]) -> tuple[Network, list[Tensor]]:
    """The tensors that places stand for, and the model, or the nested one, that has them all."""
    model.require_runnable()
    held = {each: _used(each) | set(each.inputs) for each in _models_in(model)}
    tensors: list[Tensor] = []
    for place in [given] if isinstance(given, str | Layer | Tensor) else given:
        if isinstance(place, Tensor):
            tensors.append(place)
            continue
        layer = _layer(model, place)
        found = [y for call in layer.calls for y in call.outputs if any(y in each for each in held.values())]
        if len(found) != 1:
            raise ValueError(f'"{_name(model, layer)}" gives {len(found)} tensors here. Pass the one that you mean.')
        tensors += found
    owners = [each for each, own in held.items() if tensors and own.issuperset(tensors)]
    if not owners:
        raise ValueError(f'One or more tensors of "{model.name}" are needed, all inside or all outside a nested model.')
    return owners[0], tensors
