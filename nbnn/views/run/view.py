"""The run's widget."""

import threading
from collections.abc import Callable, Hashable

import traitlets

from nbnn.api.run import Run
from nbnn.training.job import ACTIVE
from nbnn.views import files
from nbnn.views.messages import Command, Delta, Outcome, Snapshot, Splice
from nbnn.views.run.curves import Curves
from nbnn.views.run.status import key_of, other_active_runs, status_of
from nbnn.views.run.still import run_still
from nbnn.views.run.throttle import Throttle
from nbnn.views.still import Still
from nbnn.views.view import DONE, View

_SECONDS_BETWEEN_MESSAGES = 0.1
# A browser that missed a message cannot ask for a snapshot while a cell holds the kernel, so some come unasked.
_MESSAGES_BETWEEN_SNAPSHOTS = 50


class RunView(View):
    """The snapshot is widget state, so a reloaded page or an exported notebook starts from it. Deltas follow it."""

    bundle = "run"

    snapshot = traitlets.Dict().tag(sync=True)

    def __init__(self, run: Run) -> None:
        self._run = run
        self._curves = Curves(run)
        self._seq = 0
        self._snapshot_wanted = False
        self._others: dict[Run, Callable[[], None]] = {}
        self._lock = threading.RLock()
        self._throttle = Throttle(self._update, _SECONDS_BETWEEN_MESSAGES)
        self._disconnect = run.changed.connect(self._throttle.poke)
        super().__init__(snapshot=self._next_message(whole=True)[0])
        self._throttle.start()

    def still(self) -> Still:
        with self._lock:
            # A cell may end between the run's last step and the next update.
            self._send_news()
            return run_still(self._run, self._curves)

    def edition(self) -> Hashable:
        # A new still makes JupyterLab rebuild the widget, which would flicker in mid-run.
        return None if self._run.state in ACTIVE else self._run.step

    def perform(self, command: Command) -> Outcome:
        run = self._run
        match command["kind"]:
            case "pause":
                run.pause()
            case "resume":
                run.resume()
            case "stop":
                run.stop()
            case "replace_previous":
                run.replace_previous()
            case "sync":
                self._snapshot_wanted = True
                self._throttle.poke()
            case "stop_other":
                for other in other_active_runs(run):
                    if key_of(other) == command["key"]:
                        other.stop()
            case _:
                return files.perform(command, run.model, run)
        return DONE

    def close(self) -> None:
        with self._lock:
            if self.comm is not None:
                self._disconnect()
                self._watch([])
                self._throttle.close()
            super().close()

    def _update(self) -> None:
        self._send_news()
        self.still_changed.emit()

    def _send_news(self) -> None:
        with self._lock:
            if self.comm is None:
                return
            wanted, self._snapshot_wanted = self._snapshot_wanted, False
            message, buffers = self._next_message(whole=wanted or self._seq % _MESSAGES_BETWEEN_SNAPSHOTS == 0)
            if "curves" in message:
                self.snapshot = dict(message)
            else:
                self.send(message, buffers)

    def _next_message(self, *, whole: bool) -> tuple[Snapshot | Delta, list[bytes]]:
        others = other_active_runs(self._run)
        self._watch(others)
        # The status is read first: once it says that the run has ended, the curves hold the final point.
        status = status_of(self._run, others)
        changed = self._curves.read()
        curves = self._curves.by_name
        self._seq += 1
        if whole or status["state"] != "running":
            rows = {name: curve.rows().tobytes() for name, curve in curves.items() if curve.count}
            return Snapshot(seq=self._seq, status=status, curves=rows), []
        splices = [Splice(name=name, offset=offset) for name, offset in changed.items()]
        buffers = [curves[name].rows(offset).tobytes() for name, offset in changed.items()]
        return Delta(kind="delta", seq=self._seq, status=status, splices=splices), buffers

    def _watch(self, others: list[Run]) -> None:
        for other in self._others.keys() - others:
            self._others.pop(other)()
        for other in others - self._others.keys():
            self._others[other] = self._watch_state(other)

    def _watch_state(self, other: Run) -> Callable[[], None]:
        """Its steps are no news here. It may have changed already, so one more update follows."""
        seen = other.state

        def changed() -> None:
            nonlocal seen
            if seen != other.state:
                seen = other.state
                self._throttle.poke()

        disconnect = other.changed.connect(changed)
        self._throttle.poke()
        return disconnect
