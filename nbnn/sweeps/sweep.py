"""A sweep: trials that train in the background, and what came of them."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, Self

from nbnn.api.comparison import plain
from nbnn.api.model import Model
from nbnn.api.text_tables import as_text
from nbnn.display import Displayable
from nbnn.errors import TrainingError
from nbnn.process import console, exit, fork
from nbnn.sweeps.halving import Halving, Result
from nbnn.sweeps.pools import Pool
from nbnn.sweeps.study import Study
from nbnn.sweeps.trial import UNDECIDED, Trial, keys_of, ranked
from nbnn.training.run.scheduler import SCHEDULER

if TYPE_CHECKING:
    import pandas

SweepState = Literal["running", "finished", "stopped", "failed"]

_POLL_SECONDS, _POLLS_A_REDRAW = 0.02, 12
_MOST_ROWS, _MOST_ERRORS = 10, 3


class Sweep(Displayable):
    """What `nbnn.sweep` returns."""

    def __init__(self, study: Study, pool: Pool, halving: Halving) -> None:
        self.name, self.monitor, self.changed = study.name, halving.monitor, halving.changed
        self.seed = study.seed
        """What repeats it, as `seed=`. None if the seeds that `build` gives do that by themselves."""
        self.error: str | None = None
        self._halving, self._process = halving, os.getpid()
        self._state: SweepState = "running"
        self._best: tuple[Trial, Model] | None = None
        self._cause: BaseException | None = None
        self._thread = threading.Thread(target=self._work, args=(study, pool), name=f"nbnn {self.name}", daemon=True)
        _UNSETTLED.sweeps[self] = None
        exit.watch()
        self._thread.start()

    @property
    def state(self) -> SweepState:
        """One of running, finished, stopped and failed."""
        return self._state

    def wait(self) -> Self:
        """Return once it has ended. If no trial came through, raise TrainingError."""
        self._join()
        _UNSETTLED.sweeps.pop(self, None)
        if self._state == "failed":
            raise self._failure()
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self._ended().__await__()

    async def _ended(self) -> Self:
        import asyncio

        while self._is_at_work():
            await asyncio.sleep(_POLL_SECONDS)
        return self.wait()

    def stop(self) -> None:
        """End all trials, and keep the best so far."""
        self._halving.halted.set()
        if SCHEDULER.inside is None:
            self._join()

    @property
    def best_model(self) -> Model:
        """Waits. The trained model of the best trial, with that trial's curves as its `history`."""
        return self._winner()[1]

    @property
    def best_trial(self) -> Trial:
        """Waits. The trial that won."""
        return self._winner()[0]

    @property
    def best_settings(self) -> dict[str, Any]:
        """Waits. The best trial's settings from the grid."""
        return dict(self.best_trial.settings)

    @property
    def best_score(self) -> float:
        """Waits. The best trial's value of `monitor`."""
        return self.best_trial.measures[self.monitor]

    @property
    def trials(self) -> list[Trial]:
        """Waits. In the order of the grid."""
        self._join()
        return list(self._halving.trials)

    def standings(self) -> list[Trial]:
        """The trials as they are now, best first, without waiting."""
        return ranked(list(self._halving.trials), self._halving.sign)

    def to_frame(self) -> pandas.DataFrame:
        """Waits. A row for each trial, best first: its settings, state, epochs, measures and error."""
        import pandas

        self._join()
        trials = self.standings()
        rows = [{**each.settings, "state": each.state, "epochs_trained": each.epochs} for each in trials]
        frame = pandas.DataFrame(rows, index=pandas.Index([each.number for each in trials], name="trial"))
        measures = pandas.DataFrame([each.measures for each in trials], index=frame.index)
        measures = measures.rename(columns={name: f"measured_{name}" for name in frame.columns})
        return frame.join(measures).assign(error=[each.error for each in trials])

    def progress(self) -> str:
        """Where it stands, in words and without waiting."""
        halving = self._halving
        counts = Counter(trial.state for trial in self.standings())
        words = ", ".join(f"{number:,} {state}" for state, number in counts.items())
        if self._state != "running":
            return words
        if not halving.slots and any(state in counts for state in UNDECIDED):
            words += "; no worker is ready"
        return f"round {halving.round + 1} of {len(halving.shares)}: {words}" if halving.shares[1:] else words

    def __repr__(self) -> str:
        trials = self.standings()
        keys = keys_of(trials)
        rows: list[list[Any]] = [["trial", *keys, "state", "epochs", self.monitor, ""]]
        for trial in trials[:_MOST_ROWS]:
            settings = (plain(trial.settings.get(key)) for key in keys)
            rows.append([trial.number, *settings, trial.state, trial.epochs, trial.score, trial.error or ""])
        more = [f"and {len(trials) - _MOST_ROWS:,} more"] if trials[_MOST_ROWS:] else []
        return "\n".join([f'Sweep "{self.name}" {self._state}, {self.progress()}', as_text(rows), *more])

    def _winner(self) -> tuple[Trial, Model]:
        self.wait()
        if self._best is None:
            raise TrainingError(f'The sweep "{self.name}" was stopped before any trial had finished an epoch.')
        return self._best

    def _is_at_work(self) -> bool:
        if self._state == "running" and self._process != os.getpid():
            raise TrainingError(f'The sweep "{self.name}" goes on in the process that this one was forked from.')
        return self._state == "running"

    def _join(self) -> None:
        """It polls, because an interrupt can break the locks of `threading`."""
        if self._state == "running":
            SCHEDULER.refuse_in_callback("wait for a sweep")
        if not self._is_at_work():
            return
        with closing(console.waiting()) as display:
            for poll in count():
                if not self._is_at_work():
                    break
                if poll % _POLLS_A_REDRAW == 0:
                    display.show(self._awaited())
                time.sleep(_POLL_SECONDS)
            display.show(self._awaited())

    def _awaited(self) -> console.Awaited:
        trials, words = self.standings(), self.progress()
        ended = sum(trial.state not in UNDECIDED for trial in trials)
        return console.Awaited("sweep", self.name, words, "trial", ended, len(trials), words)

    def _failure(self) -> TrainingError:
        error = TrainingError(f'The sweep "{self.name}" failed. {self.error}')
        error.__cause__ = self._cause
        return error

    def _work(self, study: Study, pool: Pool) -> None:
        halving = self._halving
        try:
            halving.play(pool)
        except BaseException as error:
            self.error, self._cause = f"{type(error).__name__}: {error}", error
        try:
            if halving.best is not None:
                trial = halving.best.trial
                self._best = replace(trial, state=halving.trials[trial.number].state), _model_of(study, halving.best)
            elif not (halving.halted.is_set() or self.error):
                self.error = _errors_of(halving.trials)
        except BaseException as error:
            self.error, self._cause = f"The best model could not be built again: {error}", error
        halving.best = None
        self._state = "failed" if self.error else "stopped" if halving.halted.is_set() else "finished"
        if not self.error or console.is_interactive():
            _UNSETTLED.sweeps.pop(self, None)
        self.changed.emit()


class _Unsettled:
    """The sweeps that an exit concerns: those that are active, or whose failure no call has raised."""

    def __init__(self) -> None:
        self.sweeps: dict[Sweep, None] = {}

    def wait_for_all(self) -> None:
        for sweep in list(self.sweeps):
            sweep._join()

    def stop_all(self) -> list[str]:
        stopped = active_sweeps()
        for sweep in stopped:
            sweep.stop()
        return [f'The exit stopped the sweep "{each.name}".' for each in stopped]

    def take_failures(self) -> list[TrainingError]:
        failed = [sweep for sweep in list(self.sweeps) if sweep.state == "failed"]
        for sweep in failed:
            self.sweeps.pop(sweep, None)
        return [sweep._failure() for sweep in failed]


_UNSETTLED = _Unsettled()
exit.register(_UNSETTLED)
fork.in_child(_UNSETTLED.sweeps.clear)


def active_sweeps() -> list[Sweep]:
    """Those that are running, oldest first."""
    return [sweep for sweep in list(_UNSETTLED.sweeps) if sweep.state == "running"]


def _model_of(study: Study, result: Result) -> Model:
    model = study.prepare(result.trial.number).model
    for parameter, value in zip(model.all_parameters(), result.outcome.weights or (), strict=True):
        if value is not None and value.shape != parameter.node.shape:
            raise ValueError("build gave another model for the same settings.")
        parameter.value = value
    model.history = result.outcome.history
    return model


def _errors_of(trials: list[Trial]) -> str:
    firsts = {trial.error: trial for trial in reversed(trials)}
    examples = sorted(firsts.values(), key=lambda trial: trial.number)[:_MOST_ERRORS]
    lines = [f"  trial {trial.number}, {dict(trial.settings)}: {trial.error or trial.state}" for trial in examples]
    return "\n".join([f"None of its {len(trials):,} trials came through.", *lines])
