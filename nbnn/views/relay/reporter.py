"""Tells the server of this kernel's runs and sweeps, and does what it orders."""

import math
import secrets
import threading
import time
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path

import IPython

from nbnn import mailbox_files
from nbnn.api.run import Run
from nbnn.mailbox_files import Order, RunReport, SteerRun
from nbnn.offers.names import running_shell
from nbnn.sweeps.sweep import Sweep
from nbnn.sweeps.trial import UNDECIDED
from nbnn.training.run.states import ACTIVE
from nbnn.views.others import Work, stop
from nbnn.views.relay.mailbox import Mailbox, own_mailbox
from nbnn.views.relay.orders import OrderReader
from nbnn.views.relay.resume_code import resume_code
from nbnn.views.run.curves import Curves
from nbnn.views.run.throttle import Throttle
from nbnn.views.view import view_by_key

_SECONDS_BETWEEN_REPORTS, _SECONDS_BETWEEN_STATES = 1.0, 0.05
_MOST_ENDED = 10
_CURVE_POINTS = 64
_LONGEST_ERROR = 500


class Entry:
    """One run or sweep. It keeps the run, and so its data, alive only until its end has been reported."""

    def __init__(self, run: Work, cell_id: str | None) -> None:
        self.key, self.run = secrets.token_hex(8), weakref.ref(run)
        self.state = ""
        self._began, self.cell_id = time.time(), cell_id
        self._resume_code: tuple[object, str | None] = (None, None)
        self._curves: Curves | None = None

    def report(self, work: Work) -> RunReport:
        return self._of_sweep(work) if isinstance(work, Sweep) else self._of_run(work)

    def _of_sweep(self, sweep: Sweep) -> RunReport:
        state, trials = sweep.state, sweep.standings()
        return RunReport(
            kind="sweep",
            key=self.key,
            name=sweep.name,
            state=state,
            began=self._began,
            step=sum(trial.state not in (*UNDECIDED, "skipped") for trial in trials),
            total_steps=len(trials),
            seconds_left=None,
            curve=[],
            error=sweep.error and sweep.error[:_LONGEST_ERROR],
            trouble=None,
            cell_id=self.cell_id,
            saved_to=None,
            resumed_from=None,
            resume_code=None,
        )

    def _of_run(self, run: Run) -> RunReport:
        now, curves = run.progress(), self._curves or Curves(run)
        verdict = run.verdict() if now.state in ("finished", "stopped") else None
        curves.read()
        self._curves = curves if now.state in ACTIVE else None
        resumed_from = run._controller.lineage.resumed_from
        saved_to = run.saved_to or resumed_from
        return RunReport(
            kind="run",
            key=self.key,
            name=run.name,
            state=now.state,
            began=self._began,
            step=now.step,
            total_steps=now.total_steps,
            seconds_left=now.seconds_left,
            curve=_small_curve(curves),
            error=now.error and now.error[:_LONGEST_ERROR],
            trouble=verdict.text if verdict and verdict.is_broken else None,
            cell_id=self.cell_id,
            saved_to=None if saved_to is None else str(saved_to),
            resumed_from=None if resumed_from is None else str(resumed_from),
            resume_code=None if saved_to is None else self._code_for(run, saved_to),
        )

    def _code_for(self, run: Run, path: Path) -> str | None:
        """Looking through the notebook's variables takes the GIL, so it is done only when they may have changed."""
        shell = running_shell()
        moment = path, shell and (shell.execution_count, id(shell.last_execution_result))
        if moment != self._resume_code[0]:
            self._resume_code = moment, resume_code(run, path)
        return self._resume_code[1]


class Reporter:
    """A run's thread only notes that there is news. Reports are written on other threads, which sleep without any."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._orders = OrderReader(mailbox.folder / mailbox_files.ORDERS, self._obey)
        self._news: dict[Entry, Work] = {}
        self._reports: dict[Entry, RunReport] = {}
        self._cells: weakref.WeakKeyDictionary[Work, str | None] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        self._steps = Throttle(self._publish, _SECONDS_BETWEEN_REPORTS)
        self._states = Throttle(self._publish, _SECONDS_BETWEEN_STATES)
        self._steps.start()
        self._states.start()

    def follow(self, run: Work, cell_id: str | None) -> None:
        """A fork that a button has started belongs to its parent's cell."""
        parent = run.parent if isinstance(run, Run) else None
        entry = Entry(run, cell_id or (self._cells.get(parent) if parent else None))
        self._cells[run] = entry.cell_id
        run.changed.connect(lambda: self._note(entry))

    def _note(self, entry: Entry) -> None:
        if (run := entry.run()) is not None:
            self._news[entry] = run
            before, entry.state = entry.state, run.state
            (self._steps if entry.state == before else self._states).poke()

    def _publish(self) -> None:
        with self._lock:
            # A kernel that exits stops its runs. They should show as cut off, and not as stopped by the user.
            if not self._news or getattr(IPython.get_ipython(), "exit_now", False):
                return
            news = {entry: entry.report(self._news.pop(entry)) for entry in list(self._news)}
            # A new dict, since the thread that obeys reads it without the lock. Those that ended last come last.
            reports = {entry: report for entry, report in self._reports.items() if entry not in news} | news
            ended = [entry for entry, report in reports.items() if report["state"] not in ACTIVE]
            with suppress(OSError):
                if self._mailbox.make_if_missing():
                    self._orders.listen(False)  # Its thread has the deleted file open.
                self._orders.listen(len(ended) < len(reports))
            self._reports = {entry: report for entry, report in reports.items() if entry not in ended[:-_MOST_ENDED]}
            self._mailbox.report(list(self._reports.values()))

    def _obey(self, order: Order) -> None:
        if order["kind"] == "tell_view":
            if (view := view_by_key(order["view"])) is not None:
                view.answer_urgent(order["request"])
        elif order["kind"] == "mirror_view":
            if (view := view_by_key(order["view"])) is not None:
                view.be_mirrored(order["ticket"])
        else:
            self._steer(order)

    def _steer(self, order: SteerRun) -> None:
        for entry in self._reports:
            if entry.key == order["key"] and (run := entry.run()) is not None and run.state in ACTIVE:
                if order["kind"] == "stop":
                    stop(run)
                elif isinstance(run, Run):
                    {"pause": run.pause, "resume": run.resume}[order["kind"]]()


@cache
def own_reporter() -> Reporter | None:
    mailbox = own_mailbox()
    return None if mailbox is None else Reporter(mailbox)


def _small_curve(curves: Curves) -> list[float | None]:
    """Means, and then the latest value itself."""
    rows = curves.rows().get("loss")
    if rows is None:
        return []
    means = rows[:, -1].tolist()
    size = math.ceil(len(means) / _CURVE_POINTS)
    parts = [means[:-1][start : start + size] for start in range(0, len(means) - 1, size)] + [means[-1:]]
    return [mean if math.isfinite(mean := sum(part) / len(part)) else None for part in parts]
