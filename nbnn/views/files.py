"""What the Save and Load buttons do. They run on the kernel's main thread, so they never wait for a run."""

import contextlib
from itertools import chain, islice
from pathlib import Path

from nbnn.api.model import Model
from nbnn.api.run import Run
from nbnn.errors import TrainingError
from nbnn.views.messages import Command, Done, Exists, FileEntry, Files, Outcome
from nbnn.views.wording import counted

_SUFFIX = ".params"
_MOST_LISTED = 30
_MOST_EXAMINED = 1000


def perform(command: Command, model: Model, run: Run | None = None) -> Outcome:
    """With `run`, the buttons are those on that run's view."""
    if command["kind"] == "list_files":
        return Files(kind="files", files=nearby_files())
    if command["kind"] == "save":
        return _save(model, run, _typed_path(command["path"], saving=True), overwrite=command["overwrite"])
    if command["kind"] == "load":
        return _load(model, _typed_path(command["path"], saving=False))
    raise ValueError(f"This view cannot {command['kind']}.")


def nearby_files() -> list[FileEntry]:
    """Those in the kernel's folder and the folders directly in it, newest first."""
    found = []
    for path in islice(chain(Path().glob(f"*{_SUFFIX}"), Path().glob(f"[!.]*/*{_SUFFIX}")), _MOST_EXAMINED):
        with contextlib.suppress(OSError):
            if path.is_file():
                found.append((path, path.stat()))
    found.sort(key=lambda each: -each[1].st_mtime)
    return [FileEntry(path=path.as_posix(), size=stat.st_size) for path, stat in found[:_MOST_LISTED]]


def _typed_path(text: str, *, saving: bool) -> Path:
    if not text.strip():
        raise ValueError("Type the name of a file first.")
    path = Path(text.strip()).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Add the name of a file.")
    # The dot in "run.v1" starts no suffix, and the list of files would skip that name.
    completed = path if path.suffix == _SUFFIX else path.with_name(path.name + _SUFFIX)
    return completed if saving or completed.exists() or not path.exists() else path


def _save(model: Model, run: Run | None, path: Path, *, overwrite: bool) -> Outcome:
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent}.")
    if path.exists() and not overwrite:
        return Exists(kind="exists", path=str(path))
    active = model.active_runs()
    if run is None and active:
        run = active[0]
        if run.model is not model:
            raise TrainingError(f"{run.name} is training these weights in another model. Save from that run's view.")
    (model if run is None else run.snapshot()).save_params(path)
    source = "" if run is None else f" of {run.name}"
    return Done(kind="done", message=f"Saved {counted(model.count_params(), 'parameter')}{source} to {path}.")


def _load(model: Model, path: Path) -> Outcome:
    if active := model.active_runs():
        raise TrainingError(f"{active[0].name} is {active[0].state}. Stop it, or let it finish, and then load.")
    model.load_params(path)
    return Done(kind="done", message=f"Loaded {counted(model.count_params(), 'parameter')} from {path}.")
