"""The run's widget."""

import threading
import time
from collections.abc import Callable, Hashable

import traitlets

from nbnn.api.run import Run
from nbnn.training.run.states import ACTIVE
from nbnn.views.comparison.family import family_edition, family_still
from nbnn.views.messages import Command, Outcome
from nbnn.views.others import Work, active_beside
from nbnn.views.run import commands
from nbnn.views.run.assessment import assessment_of
from nbnn.views.run.curves import Curves, as_detail
from nbnn.views.run.fault import fault_of
from nbnn.views.run.messages import Delta, RunStatus, Snapshot, Splice
from nbnn.views.run.plotting import Picture
from nbnn.views.run.samples import SampleWatcher
from nbnn.views.run.status import choices_of, status_of
from nbnn.views.run.still import run_still
from nbnn.views.run.throttle import Throttle
from nbnn.views.still import Still, png_in_base64
from nbnn.views.view import DONE, View
from nbnn.views.wording import printable

_SECONDS_BETWEEN_MESSAGES = 0.1
# The browser may draw on the cores that train, and a long curve hardly moves. So updates slow down as a run ages.
_PATIENCE_PER_SECOND_RUN, _MOST_PATIENCE = 0.06, 0.9
# A browser that missed a message cannot ask for a snapshot while a cell holds the kernel, so some come unasked.
_SECONDS_BETWEEN_SNAPSHOTS = 5
_MOST_FORKS_SHOWN = 3


class RunView(View):
    """The snapshot is widget state, so a reloaded page or an exported notebook starts from it. Deltas follow it."""

    bundle = "run"
    slow_commands = View.slow_commands | {
        "explain",
        "rewind",
        "retry",
        "restore_best",
        "fork",
        "run_code",
        "report",
        "zoom",
        "find_retry_rate",
    }

    snapshot = traitlets.Dict().tag(sync=True)
    choices = traitlets.Dict().tag(sync=True)
    fault = traitlets.Dict(allow_none=True).tag(sync=True)
    forks = traitlets.List(traitlets.Unicode()).tag(sync=True)
    samples = traitlets.List(traitlets.Dict()).tag(sync=True)

    def __init__(self, run: Run) -> None:
        self._run = run
        self._curves = Curves(run)
        self._seq = 0
        self._snapshot_due, self._is_snapshot_wanted = 0.0, False
        self._others: dict[Work, Callable[[], None]] = {}
        self._fork_views: dict[Run, RunView] = {}
        self._divergence: object = None
        self._lock = threading.RLock()
        self._throttle = Throttle(self._update, _SECONDS_BETWEEN_MESSAGES)
        self._sampler, self._pictures = SampleWatcher(run, self._throttle.hurry), list[Picture]()
        self._disconnects = [run.changed.connect(self._throttle.poke), self._watch_state(run)]
        super().__init__(snapshot=self._next_message()[0], choices=choices_of(run), fault=None)
        self._show_fault_and_forks()
        self._throttle.start()

    def still(self) -> Still:
        if self._run.state not in ACTIVE:
            self._sampler.refresh()
        with self._lock:
            # A cell may end between the run's last step and the next update.
            self._send_news()
            return family_still([self._run]) if self._run.forks else run_still(self._run, self._curves, self._pictures)

    def edition(self) -> Hashable:
        return family_edition([self._run])

    def perform(self, command: Command) -> Outcome:
        match command["kind"]:
            case "sync":
                self._send_snapshot_soon()
                return DONE
            case "zoom":
                return as_detail(self._curves.between(command["first"], command["last"]))
        outcome = commands.perform(command, self._run)
        if command["kind"] not in ("put_piece", "get_piece"):
            self._throttle.hurry()
        return outcome

    def be_mirrored(self, ticket: str) -> None:
        """A mirror has no deltas."""
        super().be_mirrored(ticket)
        if self._run.state == "running":
            self._send_snapshot_soon()

    def _send_snapshot_soon(self) -> None:
        self._is_snapshot_wanted = True
        self._throttle.hurry()

    def close(self) -> None:
        with self._lock:
            if self.comm is not None:
                while self._disconnects:
                    self._disconnects.pop()()
                self._watch([])
                self._throttle.close()
                for view in self._fork_views.values():
                    view.close()
            super().close()

    def _update(self) -> None:
        self._send_news()
        self.still_changed.emit()

    def _send_news(self) -> None:
        with self._lock:
            if self.comm is None:
                return
            message, buffers = self._next_message()
            if "curves" in message:
                self.snapshot = dict(message)
            else:
                self.send(message, buffers)
            self._show_fault_and_forks()
            self._show_samples()

    def _show_samples(self) -> None:
        self._sampler.poke()
        if (pictures := self._sampler.pictures) is not self._pictures:
            self._pictures = pictures
            self.samples = [{"caption": printable(text), "png": png_in_base64(image)} for text, image in pictures]

    def _show_fault_and_forks(self) -> None:
        if (divergence := self._run.divergence) != self._divergence:
            self._divergence = divergence
            self.set_trait("fault", fault_of(self._run))
        if (forks := self._run.forks[-_MOST_FORKS_SHOWN:]) != list(self._fork_views):
            earlier = self._fork_views
            self._fork_views = {fork: earlier.pop(fork) if fork in earlier else self._view_of(fork) for fork in forks}
            self.forks = [f"anywidget:{view.model_id}" for view in self._fork_views.values()]
            for view in earlier.values():
                view.close()

    def _view_of(self, fork: Run) -> "RunView":
        view = RunView(fork)
        view.calls = self.calls
        view.still_changed.connect(self._throttle.poke)
        return view

    def _next_message(self) -> tuple[Snapshot | Delta, list[bytes]]:
        others = active_beside(self._run)
        self._watch(others)
        # The status is read first: once it says that the run has ended, the curves hold the final point.
        status = status_of(self._run, others)
        changed = self._curves.read()
        curves = self._curves.by_name
        self._seq += 1
        self._throttle.patience = min(_PATIENCE_PER_SECOND_RUN * _seconds_run(status), _MOST_PATIENCE)
        is_due = self._is_snapshot_wanted or time.monotonic() >= self._snapshot_due
        if is_due or changed is None or status["state"] != "running":
            self._is_snapshot_wanted = False
            # The first steps bring the line of the constant guess, which only a snapshot has.
            self._snapshot_due = time.monotonic() + _SECONDS_BETWEEN_SNAPSHOTS * bool(curves)
            rows = self._curves.rows()
            as_bytes = {name: each.tobytes() for name, each in rows.items()}
            return Snapshot(
                seq=self._seq, status=status, assessment=assessment_of(self._run, rows), curves=as_bytes
            ), []
        splices = [Splice(name=name, offset=offset) for name, offset in changed.items()]
        buffers = [curves[name].rows(offset).tobytes() for name, offset in changed.items()]
        return Delta(kind="delta", seq=self._seq, status=status, splices=splices), buffers

    def _watch(self, others: list[Work]) -> None:
        for other in self._others.keys() - others:
            self._others.pop(other)()
        for other in others - self._others.keys():
            self._others[other] = self._watch_state(other)

    def _watch_state(self, other: Work) -> Callable[[], None]:
        """A new state is urgent, unlike a step. It may have changed already, so one more update follows."""
        seen = other.state

        def changed() -> None:
            nonlocal seen
            if seen != other.state:
                seen = other.state
                self._throttle.hurry()

        disconnect = other.changed.connect(changed)
        self._throttle.poke()
        return disconnect


def _seconds_run(status: RunStatus) -> float:
    """Roughly how long the steps so far have taken."""
    return (status["seconds_left"] or 0) * status["step"] / max(status["total_steps"] - status["step"], 1)
