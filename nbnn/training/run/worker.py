"""What a run's thread does: it plays ranges of steps, and between them calls back, applies changes and saves."""

from contextlib import suppress

from nbnn.errors import WorkerError
from nbnn.process import exit
from nbnn.process.stdout import printing_to
from nbnn.training.run.changes import Change
from nbnn.training.run.controller import Controller
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.states import StopCause

_MUCH_REPEATED = 0.25


def launch(run: Controller) -> None:
    """Give a new or an ended run its thread, and its place in the queue. The caller is `SCHEDULER.changing`."""
    run.loop.recipe.objective.network.initialize()
    exit.watch()
    run.thread.start(_Worker(run))
    SCHEDULER.enqueue(run)
    run.states.enqueue()
    run.announce()


class _Worker:
    def __init__(self, run: Controller) -> None:
        self._run, self._loop, self._record = run, run.loop, run.loop.record
        self._handle = run.handle()
        """Kept, since nobody else need keep an active run."""

    def advance(self) -> None:
        """Do the one thing that is next. Slow work holds no lock, so each case checks the state again."""
        run, loop, record = self._run, self._loop, self._record
        SCHEDULER.adopt_thread(run)
        if self._owes_callbacks():
            self._call_back()
        elif run.saver.is_due(record.position):
            self._save()
        elif self._due_change() is not None:
            self._apply_change()
        elif record.position == record.timetable.end:
            with SCHEDULER.changing():
                if run.state == "running" and self._is_free() and record.position == record.timetable.end:
                    run.finish()
        elif not loop.is_open or loop.uncompiled_batch():
            self._compile()
        elif run.thread.begin_range(lambda: loop.is_open and self._is_free()):
            self._play()
            run.thread.end_range()
            run.changed.emit()

    def give_up(self, error: BaseException) -> None:
        run = self._run
        if isinstance(error, WorkerError) and run.saver.is_on and not run.saver.has_begun:
            run.saver.begin(self._loop.recipe)
        with SCHEDULER.changing():
            activity, run.thread.activity, run.is_asked_to_stop = run.thread.activity, None, False
            if run.state in ("running", "paused"):
                # After any other error, the device may be further than the history.
                if activity == "calling back" or (activity == "playing" and self._loop.is_starved):
                    with suppress(Exception):
                        run.save("failed")
                run.fail(error)
            else:
                run.output.write(f"After the run was stopped, {type(error).__name__}: {error}\n")
                run.announce()

    def _owes_callbacks(self) -> bool:
        return bool(self._run.callbacks) and self._loop.epochs_called_back < self._record.epoch

    def _is_free(self) -> bool:
        """Whether nothing has to be done before the next batch."""
        return not self._owes_callbacks() and self._due_change() is None

    def _compile(self) -> None:
        self._run.thread.activity = "compiling"
        is_first, device = self._loop.placement.choice is None, self._loop.placement.device()
        if is_first and (note := device.lack_of_gain(self._loop.recipe.precision)):
            self._run.output.warn(f"{note}\n")
        self._run.changed.emit()
        self._loop.compile_next()
        if is_first and (cluster := self._loop.placement.cluster) and cluster.latest.repeated >= _MUCH_REPEATED:
            self._run.output.warn(
                f"Each worker repeats {cluster.latest.repeated:.0%} of the others' arithmetic, because the model mixes "
                "the rows of a batch by more than sums. The result is right, but a cluster gains it less.\n"
            )
        self._run.thread.activity = None

    def _play(self) -> None:
        stopper = self._run.stopper
        self._loop.protect_best(None if stopper is None else stopper.step_to_restore())
        if self._record.position < (boundary := self._next_boundary()):
            self._loop.play(self._run.thread.flag, boundary)

    def _next_boundary(self) -> int:
        """The position at which Python has to look in again."""
        timetable, planned = self._record.timetable, self._loop.log.next_planned()
        boundary = timetable.boundary_of(timetable.steps if planned is None else min(planned, timetable.steps))
        if self._run.callbacks or self._run.stopper or self._run.plateau:
            return min(boundary, (self._record.position // timetable.period + 1) * timetable.period)
        return boundary

    def _due_change(self) -> tuple[Change, StopCause] | None:
        """What the plan, or else a callback's rule, asks for here."""
        with SCHEDULER.lock:
            record, log, stopper = self._record, self._loop.log, self._run.stopper
            if (step := log.next_planned()) == record.step and record.position == record.timetable.boundary_of(step):
                return Change(step, log.planned_at(step), "Stopped as planned"), "plan"
            if (plateau := self._run.plateau) and plateau.is_reached(log):
                lowered = plateau.lowered(self._loop.learning_rate(record.step))
                if lowered is not None:
                    return Change(record.step, {"learning_rate": lowered}, ""), "plan"
            verdict = None if stopper is None else stopper.verdict(log)
            return None if verdict is None else (verdict, "early stopping")

    def _apply_change(self) -> None:
        run, loop = self._run, self._loop
        with SCHEDULER.lock:
            if run.state != "running" or (due := self._due_change()) is None:
                return
            (step, settings, description), cause = due
            generation, source = loop.generation, settings.get("weights_of_step")
            replay = None if source is None else loop.way_to(source)
        restored = None if replay is None else loop.reach(replay, run.name)
        with SCHEDULER.changing():
            if (run.state, loop.generation, self._due_change()) != ("running", generation, due):
                return
            if restored is not None:
                loop.restore(restored)
            for name, value in loop.log.hyperparameters_in(settings).items():
                loop.set_hyperparameter(name, value)
            if settings.get("total_steps", loop.record.total_steps) != loop.record.total_steps:
                loop.end_at(settings["total_steps"])
            loop.log.pass_step(step)
            run.announce()
            if settings.get("stop"):
                run.stop_for(cause, description)

    def _call_back(self) -> None:
        run = self._run
        with SCHEDULER.lock:
            if run.state != "running" or not self._owes_callbacks():
                return
            take_back = self._loop.lend()
            self._loop.epochs_called_back, run.thread.activity = self._record.epoch, "calling back"
        try:
            with printing_to(run.output.write):
                for callback in run.callbacks:
                    callback(self._handle)
        finally:
            take_back()
        with SCHEDULER.changing():
            stops, run.is_asked_to_stop, run.thread.activity = run.is_asked_to_stop, False, None
            run.announce()
            if stops and run.states.is_active:
                run.stop_for("callback", "Stopped by a callback")

    def _save(self) -> None:
        if not self._run.saver.has_begun:
            self._run.saver.begin(self._loop.recipe)
        with SCHEDULER.lock:
            if self._run.state == "running":
                self._run.save("running")
