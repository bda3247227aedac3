"""Edits of connected layers: making them, reporting what they did to the weights, and undoing them."""

import gc
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nbnn.errors import ShapeError, TrainingError
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape
from nbnn.network import hooks
from nbnn.network.edits.propagation import Changes, Parameters, Propagation, holders_of
from nbnn.network.layer import Layer
from nbnn.network.network import Network, is_as_drawn
from nbnn.network.outline import Outline
from nbnn.network.parameter import settle
from nbnn.network.tensor import Tensor
from nbnn.network.trace import STRUCTURE

# Each keeps the weights that it reset.
MOST_EDITS = 20


@dataclass
class _Before:
    """What an edit replaced."""

    settings: dict[Layer, dict[str, Any]]
    trainable: dict[Layer, bool]
    revisions: dict[Layer, object] = field(default_factory=dict)
    parameters: dict[Layer, Parameters] = field(default_factory=dict)
    data_names: dict[Layer, Mapping[tuple[str, int], tuple[str, ...]]] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Edit:
    """What one `configure` or `undo` did. The lists name the parameters of all the models that it reached."""

    layer: Layer
    description: str
    reset: list[str]
    """Those that start afresh: they no longer fitted, or are new."""
    kept: list[str]
    restored: list[str]
    """Those that an undo has brought back."""
    _before: _Before | None = None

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
        for model in holders_of(asked):
            model._edits = [*model._edits, edit][-MOST_EDITS:]
    _announce(edit)
    return edit


def undo(model: Network, discard_training: bool) -> Edit | None:
    if not model._edits:
        return None
    undone = model._edits[-1]
    before = undone._before
    assert before is not None
    edit = _make(
        undone.layer, f"undo {undone.description}", before.settings, before.trainable, before, discard_training
    )
    for holder in holders_of([model, undone.layer, *before.settings, *before.trainable]):
        holder._edits = [each for each in holder._edits if each is not undone]
    _announce(edit)
    edit._before = undone._before = None
    return edit


def _differing(layer: Layer, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that change something, as the layer will hold them."""
    given = {name: value for name, value in settings.items() if name != "trainable"}
    if not given:
        return {}
    old, new = layer._configurable(), layer._remade(given)._configurable()
    return {name: new[name] for name in given if not _same(old[name], new[name])}


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict) and list(first) != list(second):
        return False  # The order of a table's columns counts.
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
    undoing: _Before | None = None,
    discard_training: bool = True,
) -> Edit:
    before = _Before({each: each._configurable() for each in changes}, {each: each.trainable for each in trainable})
    spares = undoing.parameters if undoing else {}
    _wait_for_runs([*Propagation(changes).models, *holders_of(trainable), *changes, *trainable])
    with STRUCTURE:
        done = _propagated(changes, spares, description, undoing is not None)
        before.parameters = {
            each: {
                role: old for role, old in state["own_parameters"].items() if each.own_parameters.get(role) is not old
            }
            for each, state in done.layers_before.items()
        }
        try:
            if not discard_training:
                _refuse_to_lose_training(before.parameters, description)
        except BaseException:
            done.revert()
            raise
        _commit(done, before, undoing)
        for each, flag in trainable.items():
            each._trainable = flag
    return _report(Edit(layer, description, [], [], [], before), done, spares)


def _wait_for_runs(layers: Iterable[Layer]) -> None:
    settle((parameter for layer in layers for parameter in layer.all_parameters()), write=True)


def _propagated(changes: Changes, spares: Mapping[Layer, Parameters], description: str, is_undo: bool) -> Propagation:
    def attempt() -> Propagation:
        propagation = Propagation(changes, spares)
        propagation.run()
        return propagation

    with suppress(ShapeError):
        return attempt()
    gc.collect()  # Only a model that somebody still has may refuse an edit.
    try:
        return attempt()
    except ShapeError as error:
        # The remedies are for a layer that is being connected, and may be false where more layers follow.
        problem = [line for place, line in enumerate(str(error).split("\n")) if not place or line.startswith("  ")]
        advice = "" if is_undo else " The error's `fixes` lists edits that work."
        error.args = ("\n".join([*problem, f"That would follow from {description}. Nothing was changed.{advice}"]),)
        error.find_fixes = list if is_undo else lambda: hooks.fixes_for_edit(changes)
        raise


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


def _commit(done: Propagation, before: _Before, undoing: _Before | None) -> None:
    for layer in done.edited:
        before.revisions[layer] = done.layers_before[layer]["revision"]
        if undoing:
            layer.revision = undoing.revisions.get(layer, layer.revision)
        now = layer._configurable()
        if any("init" in name and now[name] is not old for name, old in before.settings.get(layer, {}).items()):
            for role, made in done.made.get(layer, {}).items():
                layer.own_parameters[role].initializer = made.initializer
    for layer in {y.layer for y, (node, _) in done.tensors_before.items() if _width(node, y) != _width(y.node, y)}:
        before.data_names[layer] = layer.data_names
        inputs_only = {key: names for key, names in layer.data_names.items() if key[0] == "columns"}
        layer.data_names = undoing.data_names.get(layer, inputs_only) if undoing else inputs_only
    for model in holders_of(done.layers_before):
        # Whatever keeps compiled calls tells by the wiring whether they still hold.
        model._set_graph(model.inputs, model.outputs)
    Outline.edits_made += 1


def _width(node: Node, y: Tensor) -> Shape:
    return node.shape[1:2] if y.layout.channels_first else node.shape[-1:]


def _report(edit: Edit, done: Propagation, spares: Mapping[Layer, Parameters]) -> Edit:
    names: dict[Layer, str] = {}
    models = [*holders_of([edit.layer])[::-1], *holders_of(done.layers_before)]
    for model in sorted(dict.fromkeys(models), key=lambda each: -len(each.wiring.names)):
        names = names | {layer: name for layer, name in model.wiring.names.items() if layer not in names}
    for layer, name in (names or {each: each.name for each in (edit.layer, *done.layers_before)}).items():
        old = done.layers_before.get(layer, vars(layer))["own_parameters"]
        for role, parameter in layer.own_parameters.items():
            if parameter.kind != "private":
                is_spare = spares.get(layer, {}).get(role) is parameter
                names_list = edit.kept if old.get(role) is parameter else edit.restored if is_spare else edit.reset
                names_list.append(parameter.name_in(name, role))
    return edit


def _announce(edit: Edit) -> None:
    assert edit._before is not None
    touched = [*edit._before.parameters, *edit._before.trainable]
    for layer in dict.fromkeys([*touched, *holders_of(touched)]):
        layer.changed.emit()
