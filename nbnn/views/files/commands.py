"""What the panel's buttons do. None of them waits for a run."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from nbnn.api.model import Model
from nbnn.api.run import Run
from nbnn.api.weights import can_undo_load
from nbnn.errors import TrainingError
from nbnn.formats.native.python_source import quoted
from nbnn.network.parameter import settle
from nbnn.offers.code import offered
from nbnn.views.file_messages import Exists, Fit, NameGroup, Piece, Save, WouldDiscard
from nbnn.views.files.folders import listing_of, path_to_open, path_to_save, path_to_upload
from nbnn.views.files.transfers import TRANSFERS
from nbnn.views.messages import Command, Done, Outcome
from nbnn.views.view import CLICKED, DONE
from nbnn.views.wording import counted, printable

_MOST_NAMES = 200
_TAKEN, _KEPT = ("matched", "renamed"), ("missing", "other shape")


def perform(command: Command, model: Model, run: Run | None = None) -> Outcome:
    """With `run`, the panel is that of the run's view."""
    match command["kind"]:
        case "list_files":
            return listing_of(command["folder"], TRANSFERS.uploaded, can_undo=can_undo_load(model))
        case "save":
            return _save(command, model, run)
        case "preview":
            return _preview(model, path_to_open(command["folder"], command["path"]))
        case "load":
            return _load(model, path_to_open(command["folder"], command["path"]), partial=command["partial"])
        case "undo_load" | "undo_load_anyway":
            _refuse_during_run(model, "undo the load")
            try:
                model.undo_load(discard_training=(anyway := command["kind"] == "undo_load_anyway"))
            except TrainingError:
                return WouldDiscard(kind="would_discard")
            _note(f"model.undo_load({'discard_training=True' * anyway})", model)
            return Done(kind="done", message="The weights from before the load are back.")
    return _transfer(command)


def _transfer(command: Command) -> Outcome:
    match command["kind"]:
        case "start_upload":
            path = path_to_upload(command["folder"], command["name"])
            if path.exists() and not command["overwrite"]:
                return Exists(kind="exists", path=str(path))
            return TRANSFERS.start_upload(path, command["size"])
        case "put_piece":
            TRANSFERS.put(command["token"], command["offset"], command["data"])
        case "finish_upload":
            return Done(kind="done", message=f"Uploaded {TRANSFERS.finish_upload(command['token'])}.")
        case "start_download":
            return TRANSFERS.start_download(path_to_open(command["folder"], command["path"]))
        case "get_piece":
            return Piece(kind="piece", data=TRANSFERS.get(command["token"], command["offset"]))
        case "close_transfer":
            TRANSFERS.close(command["token"])
        case "probe":
            pass
        case _:
            raise ValueError(f"This view cannot {command['kind']}.")
    return DONE


def _save(command: Save, model: Model, run: Run | None) -> Outcome:
    path = path_to_save(command["folder"], command["path"], command["suffix"])
    if path.exists() and not command["overwrite"]:
        return Exists(kind="exists", path=str(path))
    if run is None and (active := model.active_runs()):
        run = active[0]
        if run.model is not model:
            raise TrainingError(f"{run.name} is training these weights in another model. Save from that run's view.")
    saved, source = model, ""
    if run is not None:
        saved = run.best() if command["best"] else run.snapshot()
        source = f" of {run.name}{' at its best' if command['best'] else ''}"
    (saved.save if path.suffix.lower() == ".nbnn" else saved.save_params)(path)
    return Done(kind="done", message=f"Saved {counted(saved.count_params(), 'parameter')}{source} to {path}.")


def _preview(model: Model, path: Path) -> Fit:
    preview = model.preview_params(path)
    groups = [
        NameGroup(label=label, count=len(names), names=list(map(printable, names[:_MOST_NAMES])))
        for label, names in preview.groups().items()
    ]
    loads: Literal["all", "part", "nothing"] = "all" if preview.fits else "part" if preview.fits_in_part else "nothing"
    return Fit(kind="fit", path=str(path), groups=groups, loads=loads)


def _load(model: Model, path: Path, *, partial: bool) -> Done | Fit:
    """A file that does not fit gets its preview, which has the button for a partial load."""
    _refuse_during_run(model, "load")
    fit = _preview(model, path)
    if fit["loads"] != "all" and not (partial and fit["loads"] == "part"):
        return fit
    counts = {group["label"]: group["count"] for group in fit["groups"]}
    model.load_params(path, partial=partial)
    _note(f"model.load_params({quoted(str(path))}{', partial=True' * partial})", model)
    taken, kept = (sum(counts.get(label, 0) for label in each) for each in (_TAKEN, _KEPT))
    if not kept:
        return Done(kind="done", message=f"Loaded {counted(model.count_params(), 'parameter')} from {path}.")
    return Done(kind="done", message=f"Loaded {counted(taken, 'array')} from {path}, and left {kept:,} as before.")


def _note(call: str, model: Model) -> None:
    """The weights show in no picture, so the saved notebook is told what has replaced them."""
    if (view := CLICKED.get(None)) is not None:
        view.calls.append(offered(call, model=model))
        view.renew_still()


def _refuse_during_run(model: Model, action: str) -> None:
    if active := model.active_runs():
        raise TrainingError(f"{active[0].name} is {active[0].state}. Stop it, or let it finish, and then {action}.")
    # The failure of the run whose weights are about to go must not be taken for the file's.
    with suppress(TrainingError):
        settle(model.all_parameters(), write=True)
