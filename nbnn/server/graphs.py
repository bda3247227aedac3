"""Shows a model's file with the graph widget's own Python half, which needs no kernel to answer."""

import glob
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from nbnn.api.model import Model
from nbnn.api.model_files import load
from nbnn.errors import FormatError
from nbnn.server.messages import Draw, Drawn
from nbnn.views.graph.folds import Folds
from nbnn.views.graph.messages import Colouring, GraphStatus, SetShapes
from nbnn.views.graph.view import GraphView
from nbnn.views.messages import Command, Failed, Outcome
from nbnn.views.view import DONE, describe

_SYMBOL_ENDING = "-symbol.json"
# None of them computes with the model, edits a layer or touches a file.
_ALLOWED = {
    "find",
    "inspect",
    "export",
    "code",
    "fold",
    "unfold",
    "reveal",
    "fold_all",
    "colour",
    "dismiss",
    "set_shapes",
}
_MOST_OPEN, _MOST_REMEMBERED = 4, 1000


class FileGraph(GraphView):
    def __init__(self, path: Path, folds: Folds) -> None:
        self._path, self._loaded = path, _with_its_weights(path)
        if self._loaded.given_name is None and path.suffix != ".nbnn":
            self._loaded.given_name = path.name.removesuffix(_SYMBOL_ENDING).removesuffix(path.suffix)
        super().__init__(self._loaded)
        self._sheet.folds = folds
        self._publish(redraw=True)
        self._asked_for = list(self.status["shapeless"])

    def perform(self, command: Command) -> Outcome:
        if command["kind"] not in _ALLOWED:
            raise ValueError("Open the model in a notebook to do that.")
        return super().perform(command)

    def loading_code(self) -> str:
        """For a notebook in the file's folder."""
        arguments = [_quoted(self._path.name)]
        if checkpoint := _latest_checkpoint(self._path):
            arguments.append(f"params={_quoted(checkpoint.name)}")
        inputs = dict(zip(self._loaded.input_names, self._loaded.inputs, strict=True))
        shapes = [
            f"{_quoted(name)}: {tuple(size or 1 for size in inputs[name].shape)}"
            for name in self._asked_for
            if name in inputs and inputs[name].has_shape
        ]
        if shapes:
            arguments.append(f"input_shapes={{{', '.join(shapes)}}}")
        return f"import nbnn\n\nmodel = nbnn.load({', '.join(arguments)})\nmodel"

    @property
    def _can_build(self) -> bool:
        return False

    def _status(self) -> GraphStatus:
        status = super()._status()
        status["locked"], status["undo"] = "Open the model in a notebook to edit it.", None
        return status

    def _colourings(self) -> list[Colouring]:
        return [each for each in super()._colourings() if each != "time"]


def _with_its_weights(path: Path) -> Model:
    """They tell which input shapes fit."""
    with suppress(FormatError):
        if checkpoint := _latest_checkpoint(path):
            return load(path, checkpoint)
    return load(path)


class _Open:
    """ipywidgets keeps a widget until it is closed, so this closes it on leaving the cache."""

    view: FileGraph | None = None

    def __del__(self) -> None:
        if self.view is not None:
            self.view.close()


@lru_cache(maxsize=_MOST_OPEN)
def _slot(_path: Path, _viewer: str) -> _Open:
    return _Open()


@lru_cache(maxsize=_MOST_REMEMBERED)
def _folds(_path: Path, _viewer: str) -> Folds:
    """They outlast the model, which is loaded again when a tab returns to it."""
    return Folds()


def drawn(path: Path, question: Draw) -> Drawn:
    slot = _slot(path, question["viewer"])
    if slot.view is None:
        slot.view = FileGraph(path, _folds(path, question["viewer"]))
        if question["shapes"] and slot.view.status["shapeless"]:
            slot.view.perform(SetShapes(kind="set_shapes", shapes=question["shapes"]))
    view = slot.view
    try:
        outcome = DONE if question["command"] is None else view.perform(question["command"])
    except Exception as error:
        outcome = Failed(kind="failed", message=describe(error))
    state = {"drawing": view.drawing, "status": view.status, "overlay": view.overlay}
    return Drawn(kind="drawn", state=state, outcome=outcome, code=view.loading_code())


def _latest_checkpoint(path: Path) -> Path | None:
    if not path.name.endswith(_SYMBOL_ENDING):
        return None
    prefix = path.name.removesuffix(_SYMBOL_ENDING)
    epochs = {each: each.stem[len(prefix) + 1 :] for each in path.parent.glob(f"{glob.escape(prefix)}-*.params")}
    return max((each for each in epochs if epochs[each].isdecimal()), key=lambda each: int(epochs[each]), default=None)


def _quoted(text: str) -> str:
    """IPython ends a line at more characters than Python does, and others can hide or reorder what a cell shows."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in json.dumps(text, ensure_ascii=False))
