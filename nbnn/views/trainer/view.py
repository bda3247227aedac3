"""The form's widget, which holds the widget of one try and the comparison of all."""

from collections.abc import Hashable

import traitlets

from nbnn.api.comparison import compare
from nbnn.api.run import Run
from nbnn.offers.code import offered
from nbnn.training.run.states import ACTIVE
from nbnn.views.comparison.family import family_edition, family_still
from nbnn.views.comparison.view import ComparisonView
from nbnn.views.messages import Command, Done, FormFields, FormStatus, FoundRate, Outcome
from nbnn.views.run.rate_curve import rate_still
from nbnn.views.run.view import RunView
from nbnn.views.still import Still
from nbnn.views.trainer.form import TrainerForm
from nbnn.views.view import DONE, View


class TrainerView(View):
    bundle = "trainer"
    slow_commands = frozenset({"find_rate"})

    choices = traitlets.Dict().tag(sync=True)
    fields = traitlets.Dict().tag(sync=True)
    code = traitlets.Unicode().tag(sync=True)
    status = traitlets.Dict().tag(sync=True)
    run_view = traitlets.Unicode().tag(sync=True)
    comparison_view = traitlets.Unicode().tag(sync=True)

    def __init__(self, form: TrainerForm) -> None:
        self._form = form
        self._shown: Run | None = None
        self._inner: RunView | None = None
        self._comparison: ComparisonView | None = None
        self._curves: tuple[Hashable, Still] | None = None
        self._tried: FormFields | None = None
        self._disconnect = form.started.connect(self._show_latest)
        super().__init__(choices=form.choices)
        self._show_latest()

    def still(self) -> Still:
        if not (runs := self._form.runs):
            return self._form.still()
        # Typing changes the settings far more often than the curves.
        if (edition := family_edition(runs)) is None or self._curves is None or self._curves[0] != edition:
            self._curves = edition, family_still(runs)
        return self._form.with_calls(self._curves[1])

    def edition(self) -> Hashable:
        """None in mid-run, as for a run's own view."""
        return (curves := family_edition(self._form.runs)) and (curves, *self._form.fields.values())

    def catch_up(self) -> None:
        self._form.notice_weights()
        self._show_fields()
        self._show_status()

    def perform(self, command: Command) -> Outcome:
        form = self._form
        form.weights.forget_failures()
        match command["kind"]:
            case "start":
                # The second of two clicks knows nothing of the first one's try.
                if command.get("after", len(form.runs)) == len(form.runs):
                    form.start(command["fields"])
            case "edit_form":
                form.fields = command["fields"]
                self.catch_up()
                self.renew_still()
            case "find_rate":
                search = form.find_rate(command["fields"])
                picture = rate_still(search).svg or ""
                return FoundRate(kind="found_rate", rate=f"{search.rate:g}", text=str(search), svg=picture)
            case "show_try":
                self._show(form.runs[command["place"]])
            case "use_weights":
                return self._use_weights(None if command["place"] < 0 else form.runs[command["place"]])
            case _:
                return super().perform(command)
        return DONE

    def close(self) -> None:
        if self.comm is not None:
            self._disconnect()
        for view in filter(None, (self._inner, self._comparison)):
            view.close()
        super().close()

    def _use_weights(self, run: Run | None) -> Done:
        self._form.weights.put_back(run)
        source = "form.earlier_params" if run is None else "run.snapshot().get_params()"
        self.calls.append(offered(f"model.set_params({source})", model=self._form.model, form=self._form, run=run))
        self.catch_up()
        self.renew_still()
        whose = "its earlier weights" if run is None else f"the weights of {run.name}"
        return Done(kind="done", message=f"The model now has {whose}.")

    def _show_latest(self) -> None:
        runs, earlier = self._form.runs, self._comparison
        if runs[1:]:
            self._comparison = ComparisonView(compare(*runs))
            self._comparison.still_changed.connect(self._note_news)
            self.comparison_view = f"anywidget:{self._comparison.model_id}"
        if earlier is not None:
            earlier.close()
        if runs:
            self._tried = self._form.fields
            self._show(runs[-1])
        self.catch_up()

    def _show(self, run: Run) -> None:
        if run is not self._shown:
            earlier, self._shown, self._inner = self._inner, run, RunView(run)
            self._inner.calls = self.calls
            self._inner.still_changed.connect(self._note_news)
            self.run_view = f"anywidget:{self._inner.model_id}"
            if earlier is not None:
                earlier.close()
        self._show_status()

    def _note_news(self) -> None:
        if self.comm is not None:
            if self._form.leave_broken_weights():
                self._show_fields()
            self._show_status()
            self.still_changed.emit()

    def _show_fields(self) -> None:
        self.fields, self.code = dict(self._form.fields), self._form.code_for(self._form.fields)

    def _show_status(self) -> None:
        runs, weights = self._form.runs, self._form.weights
        owner = weights.owner
        self.status = dict(
            FormStatus(
                tries=[run.name for run in runs],
                shown=-1 if self._shown is None else runs.index(self._shown),
                held=runs.index(owner) if isinstance(owner, Run) else -1,
                under_way=self._tried if runs and runs[-1].state in ACTIVE else None,
                has_earlier=weights.earlier is not None,
                holds_earlier=owner == "earlier",
            )
        )
