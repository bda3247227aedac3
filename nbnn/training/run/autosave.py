"""Saves a long run now and then, on a thread of its own, so that it can outlive its process."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbnn import settings
from nbnn.formats.native.nbnn_file import keys_of, parameters_by_key
from nbnn.formats.native.run_file import write_run
from nbnn.formats.weights.safetensors_writer import Stored
from nbnn.graph.node import Array
from nbnn.network.trace import STRUCTURE
from nbnn.process.locks import new_lock
from nbnn.training.run import runs_folder, stored_data, stored_run
from nbnn.training.run.prepared_run import Past
from nbnn.training.step.checkpoints import all_finite
from nbnn.training.step.recipe import Recipe

SECONDS_BETWEEN_SAVES = 30.0
# A model or a history so large that saving would take more of the time is saved less often.
_MOST_SHARE = 0.05

GraphWriter = Callable[[dict[str, Array]], Any]
"""Gives the config of a run's model, and puts its constants into the dict."""


class Saver:
    def __init__(self, name: str, write_graph: GraphWriter | None, complain: Callable[[str], None]):
        """Without `write_graph`, no save is ever due."""
        folder, self._write_graph = settings.runs_folder if write_graph else None, write_graph
        self._path = None if folder is None else _absolute(Path(folder)) / runs_folder.new_file_name(name)
        self._name, self._complain = name, complain
        self.saved_to: Path | None = None
        self._keys: stored_run.StateKeys | None = None
        self._document: stored_run.Document = {}
        self._constants: dict[str, Array] = {}
        self._due = self._cost = 0.0
        self._saved_position: int | None = None
        self._waiting: tuple[Past, stored_run.Document] | None = None
        self._thread: threading.Thread | None = None
        self._has_complained, self._lock = False, new_lock()

    @property
    def is_on(self) -> bool:
        return self._path is not None

    @property
    def has_begun(self) -> bool:
        return self._keys is not None

    @property
    def holds_model(self) -> bool:
        """False once it has turned out that its files cannot."""
        return self._document.get("graph", True) is not None

    def start_clock(self, position: int) -> None:
        self._due = time.monotonic() + max(SECONDS_BETWEEN_SAVES, self._cost / _MOST_SHARE)
        self._saved_position = position

    def is_due(self, position: int) -> bool:
        return self.is_on and position != self._saved_position and time.monotonic() >= self._due

    def begin(self, recipe: Recipe) -> None:
        """Describe the model, while the run still keeps it from being edited."""
        self._recipe, network = recipe, recipe.step.network
        try:
            with STRUCTURE:
                graph = self._write_graph and self._write_graph(self._constants)
        except Exception as error:  # Tracing runs the user's layers, which must not fail the run from here.
            graph = None
            self._complain(f"Its file will need nbnn.resume(..., model=), since the model is not part of it: {error}\n")
        self._document = {
            "file_name": self._path and self._path.name,
            "name": self._name,
            "graph": graph,
            "model_seed": network.seed,
            "class_names": network.class_names,
            "columns": network.columns,
            "frozen": [name for layer, name in network.wiring.names.items() if not layer.trainable],
            **{argument: stored_run.encoded(value) for argument, value in recipe.step.arguments.items()},
            "optimizer_start": recipe.optimizer_start,
            "batch_size": recipe.batch_size,
            "seed": recipe.seed,
            "precision": recipe.precision,
        }
        rows, arrays = stored_data.write_rows(recipe)
        self._document, self._constants = self._document | rows, self._constants | arrays
        self._keys = stored_run.StateKeys(parameters_by_key(keys_of(network)), recipe)

    def save(self, past: Past, particulars: stored_run.Document) -> None:
        """Returns at once. A state that still waits for the disk gives way to this one."""
        with self._lock:
            self._waiting = (past, particulars)
            # In a forked process, the thread of the parent is not alive.
            if self._thread is not None and self._thread.is_alive():
                return
            # No daemon, so that Python waits for the last save.
            self._thread = threading.Thread(target=self._work, name=f"nbnn saving {self._name}", daemon=False)
            with suppress(RuntimeError):  # Python is shutting down.
                self._thread.start()
                return
        self._work()

    def join(self) -> None:
        if (thread := self._thread) is not None and thread.is_alive():
            thread.join()

    def _work(self) -> None:
        while True:
            with self._lock:
                waiting, self._waiting = self._waiting, None
                if waiting is None:
                    self._thread = None
                    return
            try:
                self._write(*waiting)
            except Exception as error:  # Whatever the disk does, the run goes on, and the next save tries again.
                if not self._has_complained:
                    self._complain(f"The run could not be saved: {error}\nnbnn.settings.runs_folder says where.\n")
                self._has_complained = True

    def write(self, path: Path, past: Past, particulars: stored_run.Document) -> None:
        """On this thread, once it has begun."""
        assert self._keys is not None
        if "data" not in self._document:
            self._document |= stored_data.fingerprints(self._recipe)
        began = time.monotonic()
        document, arrays = stored_run.write_past(past, self._keys)
        arrays |= {key: Stored.of(array) for key, array in self._constants.items()}
        write_run(path, self._document | particulars | document, arrays)
        self._cost = time.monotonic() - began

    def _write(self, past: Past, particulars: stored_run.Document) -> None:
        assert self._path is not None
        if not all_finite(past.checkpoints[-1].values):
            return  # The run is about to fail, and the last file is worth more.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.write(self._path, past, particulars)
        self.saved_to, self._has_complained = self._path, False
        if deleted := runs_folder.prune(self._path):
            names = ", ".join(path.name for path in deleted)
            self._complain(
                f"To make room in {self._path.parent}, the oldest saves of finished runs were deleted: {names}\n"
            )


def _absolute(folder: Path) -> Path:
    """So that a later change of the working folder does not move it. There may be no working folder any more."""
    with suppress(OSError, RuntimeError):
        return folder.expanduser().absolute()
    return folder
