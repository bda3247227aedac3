"""The graph widget."""

import base64
import threading
import time
from collections.abc import Callable, Hashable

import traitlets

from nbnn.api.model import Model, Sequential
from nbnn.errors import ShapeError
from nbnn.graph.node import Array
from nbnn.network.edits.edit import Edit
from nbnn.offers.code import Successor, offered
from nbnn.offers.names import name_of
from nbnn.views import files
from nbnn.views.graph import overlays
from nbnn.views.graph.builder import actions_for, choices_for, step_for
from nbnn.views.graph.editor import Editor, note_of, settings_of
from nbnn.views.graph.export import WRITERS
from nbnn.views.graph.inspector import add_activations, inspected
from nbnn.views.graph.measurements import Measurements
from nbnn.views.graph.messages import Build, Built, Choices, Code, Colouring, Exported, GraphStatus, Inspected, Overlay
from nbnn.views.graph.outline import Subject, known_outputs
from nbnn.views.graph.polling import POLLER
from nbnn.views.graph.previews import previews_of
from nbnn.views.graph.sheet import Sheet
from nbnn.views.graph.watcher import Watcher
from nbnn.views.messages import Command, Outcome
from nbnn.views.still import Still
from nbnn.views.view import DONE, View

_LEAST_REST = 0.1
_REST_PER_SECOND_OF_DRAWING = 10


def graph_still(subject: Subject) -> Still:
    sheet = Sheet(subject)
    sheet.draw(subject if isinstance(subject, ShapeError) else None)
    return sheet.still()


class GraphView(View):
    """It redraws on the thread that changes the layers, since only that thread sees them in a consistent state.

    A loop that adds many layers gets a redraw now and then, and a last one when its cell ends. Other threads only
    bring news of runs and measurements. The view of an error shows one moment, and follows nothing.
    """

    bundle = "graph"
    slow_commands = View.slow_commands | {"export"}

    drawing = traitlets.Dict().tag(sync=True)
    status = traitlets.Dict().tag(sync=True)
    overlay = traitlets.Dict().tag(sync=True)

    def __init__(self, subject: Subject, sample: list[Array] | None = None) -> None:
        self._model = subject if isinstance(subject, Model) else None
        self._error = subject if isinstance(subject, ShapeError) else None
        self._sample = sample
        self._sheet, self._editor, self._watcher = Sheet(subject, sample), Editor(subject), Watcher()
        self._colouring: Colouring = "kind"
        self._measured: Measurements | None = None
        self._disconnects: list[Callable[[], None]] = []
        self._lock = threading.RLock()
        self._resting_until = 0.0
        self._stale = False
        self._revision = 0
        self._edition: str | None = None
        """The picture as it was after the last change to the layers. Folding alone earns no new still."""
        self._shapeless: list[str] = []
        self._follow()
        if self._error is not None:
            self._editor.note, self._editor.mistake = note_of(self._error), self._error
            self._editor.note["tone"] = "mistake"
        self._watcher.poll()
        super().__init__(**self._state(redraw=True))
        self._stop_polling = POLLER.connect(self._poll)
        POLLER.keep_running()

    def still(self) -> Still:
        return self._sheet.still()

    def catch_up(self) -> None:
        if self._stale:
            self._read_again()
            self._publish(redraw=True)
        self._poll()

    def edition(self) -> Hashable:
        self.catch_up()
        return self._edition

    def perform(self, command: Command) -> Outcome:
        sheet, editor = self._sheet, self._editor
        if command["kind"] not in self.slow_commands:
            self.catch_up()
        match command["kind"]:
            case "find":
                return sheet.find(command["query"])
            case "inspect":
                return self._inspect(command["key"], afresh=command["afresh"])
            case "export":
                content = base64.b64encode(
                    WRITERS[command["format"]](overlays.written_in(sheet.diagram, self._overlay(self._colouring)))
                ).decode()
                return Exported(kind="exported", name=f"{sheet.diagram.title}.{command['format']}", base64=content)
            case "code" if self._model is not None:
                return Code(kind="code", code=offered(self._model.to_code(), model=Successor(self._model)))
            case "fold" | "unfold" | "reveal":
                getattr(sheet.folds, command["kind"])(sheet.part(command["key"]))
            case "fold_all":
                sheet.folds.fold_all()
            case "colour":
                self._colour_by(command["colouring"])
            case "dismiss":
                editor.dismiss()
            case "configure" if self._error is None and (call := sheet.part(command["key"]).call) is not None:
                self._edit(lambda: editor.configure(call.layer, command["setting"], command["text"]))
            case "palette":
                other = command["other"] and sheet.part(command["other"])
                return Choices(
                    kind="choices", choices=choices_for(command["action"], sheet.part(command["key"]), other or None)
                )
            case "build" if self._can_build:
                return self._build(command)
            case "redo":
                self._edit(editor.redo)
            case "undo" | "undo_anyway":
                self._edit(lambda: editor.undo(discard_training=command["kind"] == "undo_anyway"))
            case "set_shapes":
                self._edit(lambda: editor.set_shapes(command["shapes"]))
            case _:
                return super().perform(command) if self._model is None else files.perform(command, self._model)
        self._publish(redraw=True)
        return DONE

    def close(self) -> None:
        with self._lock:
            if self.comm is not None:
                self._stop_polling()
                self._unfollow()
                self._watcher.close()
            super().close()

    def _inspect(self, key: str, *, afresh: bool) -> Inspected:
        part, outline = self._sheet.part(key), self._sheet.outline
        result = inspected(part, outline, self._measured, self._watcher.health)
        result["folded"] &= not self._sheet.folds.is_open(part)
        if part.call is not None and self._error is None:
            result["settings"] = settings_of(part.call.layer)
        if self._can_build:
            result["actions"] = actions_for(part, self._model)
        if self._measured is not None:
            add_activations(result, part, outline, self._measured, afresh)
        return result

    @property
    def _can_build(self) -> bool:
        """On a model, and on what is in none yet. A part of a model is built on in that model's view."""
        focus = self._sheet.outline.focus
        if self._error is not None or focus is None or not (ends := known_outputs(focus)):
            return False
        return all(y.has_shape for y in ends) and (self._model is not None or not any(map(name_of, focus.holders)))

    def _build(self, command: Build) -> Built:
        sheet = self._sheet
        part, other = sheet.part(command["key"]), sheet.part(command["other"]) if command["other"] else None
        if self._model is None:
            self._model = sheet.subject = self._editor.start_model()
            self._stale = True
        known = set(self._model.all_layers())
        step = step_for(self._model, command["action"], part, other, command["text"])
        self._edit(lambda: self._editor.build(step))
        # The box to go on from: the new one, or else the one before.
        nearby = [each for each in self._model.all_layers() if each not in known] or part.layers()[-1:]
        nearby += [x.layer for call in part.calls()[:1] for x in call.inputs]
        key = next(filter(None, map(sheet.reveal, nearby)), None)
        self._publish(redraw=True)
        return Built(kind="built", key=key)

    def _previews(self) -> dict[str, str]:
        errand = self._measured and self._measured.activations(afresh=False)
        return previews_of(self._sheet.boxes, self._sheet.outline, errand.result) if errand and errand.result else {}

    def _colour_by(self, colouring: Colouring) -> None:
        if colouring not in self._colourings():
            raise ValueError(f"This graph cannot be coloured by {colouring} now.")
        if colouring == "time" and self._measured is not None:
            self._measured.start_timing()
        if colouring == "health":
            self._watcher.take_last_look()
        self._overlay(colouring)  # If it fails, the view stays as it is.
        self._colouring = colouring

    def _edit(self, change: Callable[[], Edit | None]) -> None:
        # One drawing will do, once the edit has told all its layers.
        self._resting_until = float("inf")
        self._editor.dismiss()
        try:
            edit = change()
        finally:
            self._resting_until = 0
        refusal = self._editor.note, self._editor.mistake
        if self._stale:
            self._read_again()
        if edit is not None:
            self._editor.report(edit)
            self._sheet.reveal(edit.layer)
        elif refusal[0] is not None:
            self._editor.note, self._editor.mistake = refusal
        self._revision += 1

    def _read_again(self) -> None:
        with self._lock:
            self._sheet.read_again()
            self._editor.model_changed()
            self._follow()
            self._colouring = self._colouring if self._colouring in ("parameters", "arithmetic") else "kind"
            self._stale, self._edition = False, None
            self._revision += 1

    def _follow(self) -> None:
        if self._error is not None:
            return
        self._unfollow()
        layers = self._sheet.outline.layers
        # Not a bound method, with which a deep copy of a layer would try to copy this widget.
        self._disconnects = [layer.changed.connect(lambda: self._layer_changed()) for layer in layers]
        self._watcher.follow(layers)
        if self._model is not None:
            inputs = zip(self._model.input_names, self._model.inputs, strict=True)
            self._shapeless = [name for name, x in inputs if not x.has_shape]
        focus = self._sheet.outline.focus
        model = self._model or (focus and focus.naming_model)
        if isinstance(model, Model) and model.inputs:
            self._measured = Measurements(model, self._sample, self._measurement_arrived)

    def _unfollow(self) -> None:
        while self._disconnects:
            self._disconnects.pop()()

    def _layer_changed(self) -> None:
        self._stale = True
        started = time.monotonic()
        if started >= self._resting_until:
            self.catch_up()
            took = time.monotonic() - started
            self._resting_until = started + took + max(_LEAST_REST, _REST_PER_SECOND_OF_DRAWING * took)

    def _measurement_arrived(self) -> None:
        self._revision += 1
        self._publish(redraw=False)

    def _poll(self) -> None:
        with self._lock:
            watcher = self._watcher
            health, source, locked = watcher.health, watcher.source, watcher.locked
            if self.comm is None or not watcher.poll():
                return
            if watcher.health is not None and (health is None or watcher.source != source):
                self._colouring = "health"
            if self._colouring == "health":
                watcher.take_last_look()
                if not (watcher.knows_health or watcher.locked):
                    self._colouring = "kind"
            # An open inspector asks again, but not for each sample of an active run.
            self._revision += watcher.locked != locked or not watcher.locked
            self._publish(redraw=False)

    def _publish(self, *, redraw: bool) -> None:
        with self._lock:
            if self.comm is not None:
                with self.hold_sync():
                    for name, value in self._state(redraw=redraw).items():
                        setattr(self, name, value)

    def _state(self, *, redraw: bool) -> dict[str, object]:
        state: dict[str, object] = {}
        if redraw:
            note, mistake = self._editor.note, self._editor.mistake
            if note is not None and mistake is not None and note["key"] is None:
                note["key"] = self._sheet.reveal(mistake.layer)
            state["drawing"] = drawing = self._sheet.draw(mistake)
            self._edition = self._edition or drawing["svg"]
        return state | {"status": self._status(), "overlay": self._overlay(self._colouring)}

    def _status(self) -> GraphStatus:
        last, undone = self._editor.last_edit, self._editor.last_undo
        return GraphStatus(
            revision=self._revision,
            is_model=self._model is not None,
            colourings=self._colourings(),
            locked=self._watcher.locked,
            undo=None if last is None else last.description,
            redo=None if undone is None else undone.description.removeprefix("undo "),
            can_build=self._can_build,
            can_merge=self._can_build and not isinstance(self._model, Sequential),
            scripts=self._editor.scripts,
            previews=self._previews(),
            note=self._editor.note and self._editor.note.copy(),
            shapeless=self._shapeless,
        )

    def _colourings(self) -> list[Colouring]:
        offered: dict[Colouring, object] = {"kind": True, "parameters": self._error is None}
        offered |= {"arithmetic": self._measured, "time": self._measured, "health": self._watcher.knows_health}
        return [colouring for colouring, applies in offered.items() if applies]

    def _overlay(self, colouring: Colouring) -> Overlay:
        boxes, measured, health = self._sheet.boxes, self._measured, self._watcher.health
        match colouring:
            case "parameters":
                return overlays.parameter_overlay(boxes)
            case "arithmetic" if measured is not None:
                return overlays.arithmetic_overlay(boxes, measured.costs)
            case "time" if measured is not None and measured.timing is not None:
                return overlays.time_overlay(boxes, measured.timing, self._sheet.outline.names)
            case "health" if health is not None:
                return overlays.health_overlay(boxes, health, self._watcher.moment)
            case "health" if self._watcher.knows_health:
                return Overlay(colouring="health", legend=self._watcher.excuse, readouts={})
        return overlays.PLAIN
