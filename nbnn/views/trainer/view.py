"""The form's widget, which holds the widget of its latest run."""

from collections.abc import Hashable

import traitlets

from nbnn.views.messages import Command, Outcome
from nbnn.views.run.view import RunView
from nbnn.views.still import Still
from nbnn.views.trainer.form import TrainerForm
from nbnn.views.view import DONE, View


class TrainerView(View):
    bundle = "trainer"

    choices = traitlets.Dict().tag(sync=True)
    fields = traitlets.Dict().tag(sync=True)
    code = traitlets.Unicode().tag(sync=True)
    run_view = traitlets.Unicode().tag(sync=True)

    def __init__(self, form: TrainerForm) -> None:
        self._form = form
        self._inner: RunView | None = None
        self._edition: Hashable = None
        self._disconnect = form.started.connect(self._show_run)
        super().__init__(choices=form.choices, fields=form.fields)
        self._show_run()

    def still(self) -> Still:
        return self._form.still() if self._inner is None else self._inner.still()

    def edition(self) -> Hashable:
        # The still of the run before stays until the new one has ended.
        if (inner := self._inner) is not None and (edition := inner.edition()) is not None:
            self._edition = (inner, edition)
        return self._edition

    def perform(self, command: Command) -> Outcome:
        if command["kind"] != "start":
            return super().perform(command)
        self._form.start(command["fields"])
        return DONE

    def close(self) -> None:
        if self.comm is not None:
            self._disconnect()
        if self._inner is not None:
            self._inner.close()
        super().close()

    def _show_run(self) -> None:
        if self._form.run is None:
            return
        earlier, self._inner = self._inner, RunView(self._form.run)
        self._inner.still_changed.connect(self.still_changed.emit)
        with self.hold_sync():
            self.fields, self.code = dict(self._form.fields), self._form.code
            self.run_view = f"anywidget:{self._inner.model_id}"
        if earlier is not None:
            earlier.close()
