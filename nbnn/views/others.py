"""The runs and sweeps that are active beside a view's own. Running a cell again leaves them with no view."""

import threading

from nbnn.api.run import Run, runs
from nbnn.sweeps.sweep import Sweep, active_sweeps
from nbnn.sweeps.trial_run import RunOfTrial
from nbnn.training.run.states import ACTIVE
from nbnn.views.run.messages import OtherRun

Work = Run | Sweep


def active_beside(own: Work) -> list[Work]:
    found: list[Work] = [*(run for run in runs() if not isinstance(run, RunOfTrial)), *active_sweeps()]
    return [each for each in found if each is not own and each.state in ACTIVE]


def listed(others: list[Work]) -> list[OtherRun]:
    return [OtherRun(key=_key_of(each), name=each.name, state=each.state) for each in others]


def stop_other(own: Work, key: str) -> None:
    for other in active_beside(own):
        if _key_of(other) == key:
            stop(other)


def stop(work: Work) -> None:
    """A click must not wait while the trials of a sweep hand in their weights."""
    if isinstance(work, Sweep):
        threading.Thread(target=work.stop, name="nbnn click").start()
    else:
        work.stop()


def _key_of(work: Work) -> str:
    """Two may have one name."""
    return str(id(work))
