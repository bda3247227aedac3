"""What the inspector's fields, Undo and the shape form do. They refuse where the call itself would wait for a run."""

from collections.abc import Callable, Mapping
from typing import Any

from nbnn import shapes
from nbnn.api.model import Model
from nbnn.api.run import runs_using
from nbnn.errors import ShapeError, TrainingError
from nbnn.layers.editing import Field, editable
from nbnn.network.edits.edit import Edit
from nbnn.network.edits.propagation import holders_of, models_reached
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.views.graph.messages import Note, Setting
from nbnn.views.graph.remedies import remedies_of
from nbnn.views.graph.watcher import lock_reason

_MOST_NAMED = 8
_WANTED = {"int": "an integer", "ints": "integers, such as 3, 3", "float": "a number"}


class Editor:
    def __init__(self, model: Model | None) -> None:
        self._model = model
        self._last_seen = self.last_edit
        self.note: Note | None = None
        self.mistake: ShapeError | None = None
        """Why the last edit was refused."""

    @property
    def last_edit(self) -> Edit | None:
        return next(reversed(self._model.edits), None) if self._model is not None else None

    def model_changed(self) -> None:
        """An edit from a cell, or from another view, is reported too."""
        last = self.last_edit
        if self.mistake is not None or last is not self._last_seen:
            self.dismiss()
        if last is not None and last is not self._last_seen and not self._was_undone():
            self.report(last)
        self._last_seen = last

    def _was_undone(self) -> bool:
        return self._last_seen is not None and self._model is not None and self._last_seen not in self._model.edits

    def dismiss(self) -> None:
        self.note = self.mistake = None

    def configure(self, layer: Layer, setting: str, text: str) -> Edit | None:
        fields = editable(layer)
        if setting not in fields:
            raise ValueError(f'"{layer.name}" has no setting {setting} to change.')
        value = _parsed(setting, text, fields[setting])
        _refuse_to_wait(layer)
        return self._attempt(lambda: layer.configure(**{setting: value}))

    def undo(self, *, discard_training: bool) -> Edit | None:
        model, last = self._model, self.last_edit
        if model is None or last is None:
            raise ValueError("There is no edit to undo.")
        _refuse_to_wait(model)
        _refuse_to_wait(last.layer)
        try:
            return self._attempt(lambda: model.undo(discard_training=discard_training))
        except TrainingError as error:
            self.note = Note(tone="would_discard", text=str(error), remedies=[], key=None)
            return None

    def report(self, edit: Edit) -> None:
        self.note, self.mistake = _edited(edit), None

    def set_shapes(self, typed: Mapping[str, str]) -> None:
        model = self._model
        if model is None:
            raise ValueError("Only a model takes input shapes.")
        given = {name: _shape(text) for name, text in typed.items()}
        try:
            model.require_runnable(given)
        except ShapeError as error:
            # With an unknown operator it still cannot run, though the shapes have gone as far as they can.
            if not all(x.has_shape for x in model.inputs):
                self._refuse(error)

    def _attempt(self, edit: Callable[[], Edit | None]) -> Edit | None:
        try:
            return edit()
        except ShapeError as error:
            self._refuse(error)
            return None

    def _refuse(self, error: ShapeError) -> None:
        self.note, self.mistake = note_of(error), error


def note_of(error: ShapeError) -> Note:
    # The advice to read `fixes` is for those who have only the text.
    text = str(error).partition(" The error's `fixes`")[0]
    return Note(tone="refused", text=text, remedies=remedies_of(error), key=None)


def settings_of(layer: Layer) -> list[Setting]:
    if layer.is_input:
        return []
    return [
        Setting(
            name=name,
            control="switch" if field.kind == "bool" else "choice" if field.kind == "choice" else "text",
            text=", ".join(map(str, field.value)) if field.kind == "ints" else str(field.value),
            choices=list(map(str, field.choices)),
        )
        for name, field in editable(layer).items()
    ]


def _refuse_to_wait(layer: Layer) -> None:
    reached = [] if isinstance(layer, Network) else models_reached([layer])
    layers = [layer, *holders_of([layer]), *reached]
    if reason := lock_reason(runs_using(each for layer in layers for each in layer.all_parameters())):
        raise ValueError(reason)


def _parsed(name: str, text: str, field: Field) -> Any:
    if field.kind in ("bool", "choice"):
        choices = {str(choice): choice for choice in field.choices or (True, False)}
        if text not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, but got {text!r}.")
        return choices[text]
    try:
        if field.kind == "float":
            return float(text)
        sizes = shapes.from_string(text.strip("() "))
        if field.kind == "ints":
            return sizes * len(field.value) if len(sizes) == 1 else sizes
        (size,) = sizes
    except ValueError:
        raise ValueError(f"{name} must be {_WANTED[field.kind]}, but got {text!r}.") from None
    return size


def _shape(text: str) -> list[int | None]:
    sizes = [size.strip() for size in text.strip("()[], ").split(",")]
    if not all(size == "None" or size.isdecimal() for size in sizes):
        raise ValueError(f"A shape is sizes with commas, such as 1, 3, 224, 224, but got {text!r}.")
    return [None if size == "None" else int(size) for size in sizes]


def _edited(edit: Edit) -> Note:
    effects = [
        f"{word} {_some(names)}." for word, names in (("Reset", edit.reset), ("Restored", edit.restored)) if names
    ]
    kept = ("The other weights were kept." if effects else "All weights were kept.") if edit.kept else ""
    return Note(tone="edited", text=f"{edit.description}\n{' '.join([*effects, kept]).strip()}", remedies=[], key=None)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
