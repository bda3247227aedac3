"""What the inspector's controls, Undo and the shape form do. They refuse where the call itself would wait for a run."""

from collections.abc import Callable, Mapping
from typing import Any

from nbnn import shapes
from nbnn.api.model import Model
from nbnn.api.run import runs_using
from nbnn.errors import ShapeError, TrainingError
from nbnn.formats.native.python_source import Speller
from nbnn.layers.editing import Field, editable
from nbnn.network.edits.edit import Edit
from nbnn.network.edits.propagation import models_reached
from nbnn.network.layer import Layer
from nbnn.network.network import Network, holders_of
from nbnn.network.tensor import Tensor
from nbnn.network.wiring import Wiring
from nbnn.offers.code import offered
from nbnn.offers.names import running_shell, unused_name
from nbnn.views.graph.builder import Step
from nbnn.views.graph.messages import Note, Script, Setting
from nbnn.views.graph.outline import Subject
from nbnn.views.graph.remedies import remedies_of
from nbnn.views.graph.scripts import Scribe
from nbnn.views.graph.watcher import lock_reason

_MOST_NAMED = 8
_INNER = "layer."
_WANTED = {"int": "an integer", "ints": "integers, such as 3, 3", "float": "a number"}


class Editor:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.model = _model_of(subject)
        self._scribe = Scribe(self.model)
        self._last_seen = self.last_edit
        self.note: Note | None = None
        self.mistake: ShapeError | None = None
        """Why the last edit was refused."""

    @property
    def last_edit(self) -> Edit | None:
        return next(reversed(self.model.edits), None) if self.model is not None else None

    @property
    def last_undo(self) -> Edit | None:
        return next(reversed(self.model._undone), None) if self.model is not None else None

    @property
    def scripts(self) -> list[Script]:
        return self._scribe.scripts

    def _write(self, edit: Edit | None, line: str) -> None:
        self._scribe.follow(self.model)
        self._scribe.write(edit, line)

    def model_changed(self) -> None:
        """An edit from a cell, or from another view, is reported too."""
        self.model = self.model or _model_of(self._subject)
        self._scribe.follow(self.model)
        last = self.last_edit
        if self.mistake is not None or last is not self._last_seen:
            self.dismiss()
        if last is not None and last is not self._last_seen and not self._was_undone():
            self.report(last)
        self._last_seen = last

    def _was_undone(self) -> bool:
        return self._last_seen is not None and self.model is not None and self._last_seen not in self.model.edits

    def dismiss(self) -> None:
        self.note = self.mistake = None

    def configure(self, layer: Layer, setting: str, text: str) -> Edit | None:
        if setting.startswith(_INNER) and (inner := _wrapped(layer)) is not None:
            layer, setting = inner, setting.removeprefix(_INNER)
        fields = editable(layer)
        if setting not in fields:
            raise ValueError(f'"{layer.name}" has no setting {setting} to change.')
        value = _parsed(setting, text, fields[setting])
        _refuse_to_wait(layer)
        if self.model is None and isinstance(self._subject, Layer | Tensor) and layer.calls:
            self.model = _model_up_to(self._subject)  # Only a model keeps edits to undo.
        code = offered(f"layer.configure({Speller().arguments(**{setting: value})})", layer=layer)
        return self._written(self._attempt(lambda: layer.configure(**{setting: value})), lambda: code)

    def start_model(self) -> Model:
        """Building on a tensor or a layer makes a model of it, which the notebook gets as a variable."""
        assert isinstance(self._subject, Layer | Tensor)
        model = self.model = _model_up_to(self._subject, seed=0)
        ends = {f"tensor{place}": x for place, x in enumerate(dict.fromkeys([*model.inputs, *model.outputs]))}
        named = [[name for x in side for name in ends if ends[name] is x] for side in (model.inputs, model.outputs)]
        sides = (names[0] if len(names) == 1 else f"[{', '.join(names)}]" for names in named)
        name = unused_name("model")
        self._write(None, offered(f"{name} = nbnn.Model({', '.join(sides)}, seed={model.seed})", **ends))
        if (shell := running_shell()) is not None:
            shell.user_ns[name] = model
        self._subject = model
        return model

    def build(self, step: Step) -> Edit | None:
        assert self.model is not None
        _refuse_to_wait(self.model)
        return self._written(self._attempt(step.make), lambda: offered(step.code(), model=self.model))

    def _written(self, edit: Edit | None, code: Callable[[], str]) -> Edit | None:
        if edit is not None:
            self._write(edit, code())
        return edit

    def redo(self) -> Edit | None:
        if (model := self.model) is None or self.last_undo is None:
            raise ValueError("There is no edit to redo.")
        _refuse_to_wait(model)
        return self._reversed(self._attempt(model.redo), "model.redo()")

    def _reversed(self, edit: Edit | None, code: str) -> Edit | None:
        """An edit that a cell made stays in the notebook, so taking it back needs a line."""
        if edit is not None and not self._scribe.has_line_of(edit._original):
            self._write(None, offered(code, model=self.model))
        return edit

    def undo(self, *, discard_training: bool) -> Edit | None:
        model, last = self.model, self.last_edit
        if model is None or last is None:
            raise ValueError("There is no edit to undo.")
        _refuse_to_wait(model)
        _refuse_to_wait(last.layer)
        try:
            undone = self._attempt(lambda: model.undo(discard_training=discard_training))
            return self._reversed(undone, f"model.undo({'discard_training=True' * discard_training})")
        except TrainingError as error:
            self.note = Note(tone="would_discard", text=str(error).partition("\n")[0], remedies=[], key=None)
            return None

    def report(self, edit: Edit) -> None:
        self.note, self.mistake = _edited(edit), None

    def set_shapes(self, typed: Mapping[str, str]) -> None:
        model = self.model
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


def _model_of(subject: Subject) -> Model | None:
    """The one whose Undo the view offers."""
    layer = subject.layer if isinstance(subject, Tensor) else subject
    found = (layer, layer.naming_model) if isinstance(layer, Layer) else ()
    return next((each for each in found if isinstance(each, Model)), None)


def _model_up_to(subject: Layer | Tensor, seed: int | None = None) -> Model:
    outputs = [subject] if isinstance(subject, Tensor) else [y for call in subject.calls for y in call.outputs]
    inputs = [call.outputs[0] for call in Wiring([y.call for y in outputs]).calls if call.layer.is_input]
    return Model(inputs, outputs, seed=seed)


def note_of(error: ShapeError) -> Note:
    # The advice to read `fixes` is for those who have only the text.
    text = str(error).partition(" The error's `fixes`")[0]
    return Note(tone="refused", text=text, remedies=remedies_of(error), key=None)


def settings_of(layer: Layer) -> list[Setting]:
    if layer.is_input:
        return []
    inner = editable(wrapped) if (wrapped := _wrapped(layer)) else {}
    fields = {_INNER + name: field for name, field in inner.items() if name != "trainable"} | editable(layer)
    return [
        Setting(
            name=name,
            control="switch" if field.kind == "bool" else "choice" if field.kind == "choice" else "text",
            text=", ".join(map(str, field.value)) if field.kind == "ints" else str(field.value),
            choices=list(map(str, field.choices)),
        )
        for name, field in fields.items()
    ]


def _wrapped(layer: Layer) -> Layer | None:
    """That of a Bidirectional or a TimeDistributed."""
    inner = getattr(layer, "layer", None)
    return inner if isinstance(inner, Layer) else None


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
    fresh = "New weights:" if edit.layer is not None and edit.layer.is_model else "Reset"
    effects = [f"{word} {_some(names)}." for word, names in ((fresh, edit.reset), ("Restored", edit.restored)) if names]
    kept = ("The other weights were kept." if effects else "All weights were kept.") if edit.kept else ""
    return Note(tone="edited", text=f"{edit.description}\n{' '.join([*effects, kept]).strip()}", remedies=[], key=None)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
