"""Edits of connected layers: making them, reporting what they did to the weights, and undoing them."""

import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from nbnn.errors import LayerError, ShapeError, TrainingError
from nbnn.graph.shapes import Shape
from nbnn.network import hooks
from nbnn.network.edits.propagation import (
    Changes,
    Parameters,
    Propagation,
    Setups,
    hosts_of,
    models_reached,
    propagated,
    setups_for,
)
from nbnn.network.edits.rewiring import NO_REWIRING, Rewiring
from nbnn.network.layer import Layer
from nbnn.network.network import Network, holders_of, is_as_drawn
from nbnn.network.parameter import settle
from nbnn.network.sublayers import refuse_change_if_held
from nbnn.network.tensor import Tensor
from nbnn.network.trace import STRUCTURE

# Each keeps the weights that it reset.
MOST_EDITS = 20


class _State(NamedTuple):
    """What a layer was before an edit."""

    setup: Mapping[str, Any]
    revision: object
    dropped: Parameters
    data_names: Mapping[tuple[str, int], tuple[str, ...]] | None
    """None if the edit left them."""


@dataclass
class _Before:
    """What an edit replaced."""

    changes: Changes
    trainable: Mapping[Layer, bool]
    rewiring: Rewiring
    """The way back."""
    rewired: Rewiring = NO_REWIRING
    """How it left those links."""
    edited: list[Layer] = field(default_factory=list)
    states: dict[Layer, _State] = field(default_factory=dict)
    """Of all the layers that it touched."""


@dataclass(eq=False, repr=False)
class Edit:
    """What one edit, undo or redo did. The lists name the parameters of all the models that it reached."""

    _layer: Callable[[], Layer | None]
    description: str
    reset: list[str]
    """Those that start afresh: they no longer fitted, or are new."""
    kept: list[str]
    restored: list[str]
    """Those that an undo has brought back."""
    _before: _Before | None = None
    _original: "Edit | None" = None
    """The edit that an undo or a redo is of."""
    is_undone: bool = False

    @property
    def layer(self) -> Layer:
        return cast(Layer, self._layer())

    def __repr__(self) -> str:
        lists = {"reset": self.reset, "restored": self.restored}
        effects = [f"{word} {', '.join(names)}" for word, names in lists.items() if names] or ["all weights kept"]
        return f"<Edit {'; '.join([self.description, *effects])}>"


@hooks.configure.provided
def configure(asked: Changes) -> Edit:
    """Change the settings of one layer, or of several at once."""
    changes = {layer: _differing(layer, settings) for layer, settings in asked.items()}
    changes = {layer: settings for layer, settings in changes.items() if settings}
    if unsized := [layer for layer in changes if layer.awaited.keys() & layer.own_parameters.keys()]:
        raise ShapeError(
            f'No shape has reached "{unsized[0].name}", so nothing tells whether its weights would still fit.\n'
            "Load the model with input_shapes first."
        )
    flags = {layer: settings["trainable"] for layer, settings in asked.items() if "trainable" in settings}
    if wrong := [flag for flag in flags.values() if flag not in (True, False)]:
        raise TypeError(f"trainable must be True or False, but got {wrong[0]!r}.")
    trainable = {each: bool(flag) for layer, flag in flags.items() for each in layer.all_layers()}
    trainable = {layer: flag for layer, flag in trainable.items() if layer.trainable != flag}
    parts = (_described(layer, changes.get(layer, {}), flags.get(layer) if trainable else None) for layer in asked)
    edit = _make(next(iter(asked)), "; ".join(parts), changes, trainable)
    if changes or trainable:
        _list(edit, holders_of(asked))
    _announce(edit)
    return edit


def rewire(model: Network, rewiring: Rewiring, description: str) -> Edit:
    """Change the structure of a model, and of others that have the same calls."""
    edit = _make(model, description, {}, {}, rewiring)
    _list(edit, holders_of(rewiring.layers))
    _announce(edit)
    return edit


def _list(edit: Edit, models: Iterable[Network]) -> None:
    for model in models:
        model._edits, model._undone = [*model._edits, edit][-MOST_EDITS:], []


def undo(model: Network, discard_training: bool) -> Edit | None:
    if not model._edits:
        return None
    last = model._edits[-1]
    return _reverse(last, model, f"undo {last.description}", discard_training, lists=("_edits", "_undone"))


def redo(model: Network) -> Edit | None:
    if not model._undone:
        return None
    last = model._undone[-1]
    return _reverse(last, model, last.description.removeprefix("undo "), True, lists=("_undone", "_edits"))


@contextmanager
def unlisted(layers: Iterable[Layer]) -> Iterator[list[Edit]]:
    """Edits of these layers in the block are part of something larger, and not for `undo`. They end up in the list."""
    listed, made = {model: model._edits for model in holders_of(layers)}, list[Edit]()
    try:
        yield made
    finally:
        for model, earlier in listed.items():
            made += [each for each in model._edits if each not in earlier and each not in made]
            model._edits = earlier


def take_back(undone: Edit, model: Network) -> None:
    """One that was `unlisted`."""
    _reverse(undone, model, f"undo {undone.description}", discard_training=True)


def _reverse(old: Edit, model: Network, description: str, discard_training: bool, lists: Sequence[str] = ()) -> Edit:
    """In each model, `old` leaves the first of the `lists`, and its reverse joins the second."""
    before = old._before
    assert before is not None
    if not before.rewired.is_present():
        raise LayerError(f"Cannot {description}: layers have been added or rewired there since.")
    layer = old._layer() or model
    edit = _make(layer, description, before.changes, before.trainable, before.rewiring, before, discard_training)
    for holder in holders_of([model, layer, *before.edited, *before.trainable, *before.rewiring.layers]):
        if lists and old in (source := getattr(holder, lists[0])):
            setattr(holder, lists[0], [each for each in source if each is not old])
            setattr(holder, lists[1], [*getattr(holder, lists[1]), edit])
    edit._original = original = old._original or old
    original.is_undone = not original.is_undone
    _announce(edit)
    old._before = None
    return edit


def _differing(layer: Layer, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that change something, as the layer will hold them."""
    given = {name: value for name, value in settings.items() if name != "trainable"}
    if not given:
        return {}
    refuse_change_if_held(layer)
    if layer._definition is not None and layer._definition.is_inner and not hosts_of(layer):
        raise LayerError(
            f'{layer.title} "{layer.name}" is used inside a layer that is connected, so it cannot change now.\n'
            "Give that layer a new one with configure."
        )
    old, new = layer._configurable(), layer._remade(given)._configurable()
    return {name: new[name] for name in given if not _same(old[name], new[name])}


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict) and list(first) != list(second):
        return False  # The order of a table's columns counts.
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    with suppress(ValueError):  # They hold arrays.
        return first is second or bool(first == second)
    return False


def _described(layer: Layer, settings: Mapping[str, Any], trainable: bool | None) -> str:
    old = layer._configurable()
    parts = [f"{name} {_shown(old[name])} → {_shown(new)}" for name, new in settings.items()]
    if trainable is not None:
        parts.append("trainable" if trainable else "frozen")
    return f"{layer.name}: {', '.join(parts) or 'unchanged'}"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else getattr(value, "__name__", None) or repr(value)


def _make(
    layer: Layer,
    description: str,
    changes: Changes,
    trainable: Mapping[Layer, bool],
    rewiring: Rewiring = NO_REWIRING,
    undoing: _Before | None = None,
    discard_training: bool = True,
) -> Edit:
    flags = weakref.WeakKeyDictionary({each: each.trainable for each in trainable})
    before = _Before(changes, flags, rewiring.present())
    earlier = undoing.states if undoing else {}
    setups = {each: earlier[each].setup for each in undoing.edited} if undoing else setups_for(changes)
    spares = {each: state.dropped for each, state in earlier.items()}
    _wait_for_runs([*models_reached([*setups, *rewiring.layers]), *holders_of(trainable), *changes, *trainable])
    done = _propagated(setups, spares, rewiring, description, changes if changes and not undoing else None)
    _finish(done, before, undoing)
    if not discard_training:
        dropped = {each: state.dropped for each, state in before.states.items()}
        _refuse_to_lose_training(dropped | _left_out(done, rewiring), description)
    # The seed draws by place, and places are about to move.
    for model in (rewired := holders_of(rewiring.layers)):
        model.initialize()
    old = {each: dict(each.own_parameters) for each in before.states}
    known = {each for model in rewired for each in model.all_layers()}
    with STRUCTURE:
        _pass_initializers_on(done, changes)
        rewiring.apply()
        done.draft.swap_in(done.touched, done.reshaped)
        before.rewired = rewiring.present()
        for each, flag in trainable.items():
            each._trainable = flag
    for model in rewired:
        newcomers = [each for each in model.all_layers() if each not in known]
        old |= {each: {} for each in newcomers if undoing or all(x.latest is None for x in each.all_parameters())}
        spares |= {each: each.own_parameters for each in newcomers if undoing}
        model._draw_newcomers()
    # A model lists its edits. If they held it, it would outlive its last variable, and go on refusing others.
    held = weakref.ref(layer) if layer.is_model else lambda: layer
    return _report(Edit(held, description, [], [], [], before), old, spares)


def _wait_for_runs(layers: Iterable[Layer]) -> None:
    settle((parameter for layer in layers for parameter in layer.all_parameters()), write=True)


def _left_out(done: Propagation, rewiring: Rewiring) -> dict[Layer, Parameters]:
    """The parameters that leave a model with their layers."""
    staying = {model: done.draft.original(done.draft[model].all_layers()) for model in holders_of(rewiring.layers)}
    left = (layer for model, layers in staying.items() for layer in set(model.all_layers()).difference(layers))
    return {layer: layer.own_parameters for layer in left}


def _propagated(
    setups: Setups, spares: Mapping[Layer, Parameters], rewiring: Rewiring, description: str, asked: Changes | None
) -> Propagation:
    """Only changes of settings that were `asked` for have fixes."""
    try:
        if any(model.calls for model in models_reached([*setups, *rewiring.layers])):
            with suppress(ShapeError):
                return propagated(setups, spares, rewiring=rewiring)
            # A called model and its output refer to each other, so it outlives its last variable. It must not refuse.
            gc.collect()
        return propagated(setups, spares, rewiring=rewiring)
    except ShapeError as error:
        # The remedies are for a layer that is being connected, and may be false where more layers follow.
        problem = [line for place, line in enumerate(str(error).split("\n")) if not place or line.startswith("  ")]
        advice = "" if asked is None else " The error's `fixes` lists edits that work."
        error.args = ("\n".join([*problem, f"That would follow from {description}. Nothing was changed.{advice}"]),)
        error.find_fixes = list if asked is None else lambda: hooks.find_fixes(asked)
        # The draft's frames would keep alive a model that the user deletes to get past this error.
        raise error.with_traceback(None) from None


def _refuse_to_lose_training(dropped: Mapping[Layer, Parameters], description: str) -> None:
    pairs = ((layer, role, each) for layer, roles in dropped.items() for role, each in roles.items())
    lost = [
        each.name_in(layer.name, role)
        for layer, role, each in pairs
        if each.kind != "private" and not is_as_drawn(each)
    ]
    if lost:
        raise TrainingError(
            f"To {description} would discard what was trained or loaded since, in {', '.join(lost)}.\n"
            "Keep a clone() if you need it, then call undo(discard_training=True)."
        )


def _finish(done: Propagation, before: _Before, undoing: _Before | None) -> None:
    """Note what the draft will replace. Names go with an output's width, and an undo brings back what went."""
    original = done.draft.original
    before.edited = original(done.edited)
    resized = {y.layer for y in done.reshaped if _width(original(y)) != _width(y)}
    for twin in done.touched:
        layer = original(twin)
        earlier = undoing.states.get(layer) if undoing else None
        dropped = {role: old for role, old in layer.own_parameters.items() if twin.own_parameters.get(role) is not old}
        before.states[layer] = _State(
            layer._setup, layer.revision, dropped, layer.data_names if twin in resized else None
        )
        if undoing and layer in undoing.edited:
            twin.revision = undoing.states[layer].revision
        if twin in resized:
            inputs_only = {key: names for key, names in layer.data_names.items() if key[0] == "columns"}
            twin.data_names = inputs_only if earlier is None or earlier.data_names is None else earlier.data_names


def _width(y: Tensor) -> Shape:
    return y.node.shape[1:2] if y.layout.channels_first else y.node.shape[-1:]


def _pass_initializers_on(done: Propagation, changes: Changes) -> None:
    """To the parameters that were kept, for the next reset."""
    for layer in (done.draft[each] for each, settings in changes.items() if any("init" in name for name in settings)):
        for role, made in done.made.get(layer, {}).items():
            layer.own_parameters[role].initializer = made.initializer


def _report(edit: Edit, before: Mapping[Layer, Parameters], spares: Mapping[Layer, Parameters]) -> Edit:
    names: dict[Layer, str] = {}
    models = [*holders_of([edit.layer])[::-1], *holders_of(before)]
    for model in sorted(dict.fromkeys(models), key=lambda each: -len(each.wiring.names)):
        names = names | {layer: name for layer, name in model.wiring.names.items() if layer not in names}
    for layer, name in (names or {each: each.name for each in (edit.layer, *before)}).items():
        old = before.get(layer, layer.own_parameters)
        for role, parameter in layer.own_parameters.items():
            if parameter.kind != "private":
                is_spare = spares.get(layer, {}).get(role) is parameter
                names_list = edit.kept if old.get(role) is parameter else edit.restored if is_spare else edit.reset
                names_list.append(parameter.name_in(name, role))
    return edit


def _announce(edit: Edit) -> None:
    assert edit._before is not None
    touched = [*edit._before.states, *edit._before.trainable, *edit._before.rewiring.layers]
    for layer in dict.fromkeys([*touched, *holders_of(touched)]):
        layer.changed.emit()
