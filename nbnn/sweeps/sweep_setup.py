"""Checks the arguments of a sweep, and starts it."""

import itertools
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from nbnn import display
from nbnn.api.model import Model
from nbnn.backends.selection import cpu_if_quicker
from nbnn.data.snapshots import Snapshot
from nbnn.sweeps.grid import require_one_loss, routed, settings_in
from nbnn.sweeps.halving import Halving, shares_for
from nbnn.sweeps.pools import Pool, Threads
from nbnn.sweeps.study import Prepared, Study
from nbnn.sweeps.sweep import Sweep
from nbnn.sweeps.trial import Trial
from nbnn.training.run.best import BestEpoch
from nbnn.training.run.callbacks import Mode
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.settings import checked_count

_VALIDATION_SPLIT = 0.2
_MOST_TRIALS_CHECKED = 12

_numbers = itertools.count(1)


def sweep(
    build: Callable[..., Model],
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    x: Any,
    y: Any = None,
    *,
    max_trials: int | None = None,
    monitor: str | None = None,
    mode: Mode = "auto",
    drop: bool = True,
    workers: int | None = None,
    client: Any = None,
    seed: int | None = None,
    name: str | None = None,
    **fit_arguments: Any,
) -> Sweep:
    """Check and copy the data, start training a model for each setting in the background, and return the sweep.

    `grid` is a dict of lists, or a list of dicts; `max_trials` draws so many from it at random. A key goes to `build`
    if that takes it, else to `fit` or to its optimizer, as `learning_rate` does. Other keywords go to every `fit`.
    Trials are ranked by `monitor`, by default "val_loss" on a fifth of the rows; with `drop`, poor ones end early.
    At most `workers` train at once: in this process, or on the cluster of a Dask `client`.
    """
    SCHEDULER.refuse_in_callback("start a sweep")
    if not callable(build) or isinstance(build, Model):
        raise TypeError(f"build must be a function that takes settings and returns a new model, but got {build!r}.")
    workers = None if workers is None else checked_count("workers", workers)
    seed = None if seed is None else checked_count("seed", seed, least=0)
    if max_trials is not None:
        max_trials, seed = checked_count("max_trials", max_trials), secrets.randbits(31) if seed is None else seed
    if fit_arguments.get("validation_split") is None and fit_arguments.get("validation_data") is None:
        fit_arguments["validation_split"] = _VALIDATION_SPLIT

    # Callbacks stay the user's own, since they are there to leave something behind.
    callbacks = {key: fit_arguments.pop(key) for key in ["callbacks"] if key in fit_arguments}
    snapshot = Snapshot()
    x, y, common, settings = snapshot.data([x, y, fit_arguments, settings_in(grid, max_trials, seed or 0)])
    trials = routed(build, settings, common | callbacks)
    name = f"sweep #{next(_numbers)}" if name is None else str(name)
    study = Study(name, snapshot(build), trials, x, y, seed, snapshot)
    first = _first_sound_trial(study)
    best = BestEpoch(first.run.past.record, 0, monitor, mode)
    measure = best.monitor
    if monitor is None:
        require_one_loss([each.fit for each in trials])
        study.ranking_loss = first.model._compiled[1]._asdict()

    lengths = [first.run.past.record.timetable.epochs, *(each.fit.get("epochs") for each in trials)]
    shares = shares_for(len(trials), max(each for each in lengths if isinstance(each, int))) if drop else [1.0]
    halving = Halving([Trial(*each) for each in enumerate(settings)], shares, measure, best.sign)
    started = Sweep(study, _pool(study, workers, client, first), halving)
    display.report_run(started)
    started.changed.emit()
    return started


def _first_sound_trial(study: Study) -> Prepared:
    """One bad setting fails its own trial. An error in trials from all over the grid is the caller's mistake."""
    count = len(study.trials)
    errors: list[Exception] = []
    for number in dict.fromkeys(
        place * (count - 1) // (_MOST_TRIALS_CHECKED - 1) for place in range(_MOST_TRIALS_CHECKED)
    ):
        try:
            return study.prepare(number)
        except Exception as error:
            errors = errors or [error]
    raise errors[0]


def _pool(study: Study, workers: int | None, client: Any, first: Prepared) -> Pool:
    if client is None:
        work = partial(first.model._multiply_adds, 3 * first.run.recipe.batch_size)
        return Threads(study, workers, "cpu" if cpu_if_quicker(first.model.device, work) else first.model.device)
    # Dask is an extra.
    from nbnn.sweeps.cluster import Cluster

    return Cluster(study, workers, client)
