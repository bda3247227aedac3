"""The one place where the core reaches up to the views, and only once something is displayed."""

import os
import sys
from contextvars import ContextVar
from typing import Any

from nbnn.context import Setting
from nbnn.errors import ShapeError
from nbnn.mailbox_files import FOLDER_VARIABLE

_REPORTS_RUNS = ContextVar("reports_runs", default=True)


class Displayable:
    """Shows itself as a view in a notebook, and as its `repr` in a terminal."""

    def _ipython_display_(self) -> None:
        # A notebook asks this first. A view must publish itself, or it could not replace its still later.
        from nbnn import views

        views.show(self)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from nbnn import views

        return views.mimebundle(self)


def trainer_form(model: Any, x: Any, y: Any) -> Any:
    """The form that starts `model.fit(x, y, ...)`."""
    from nbnn import views

    return views.TrainerForm(model, x, y)


def plot_run(run: Any) -> Any:
    """The curves of a run, as a `matplotlib.figure.Figure`."""
    from nbnn import views

    return views.run_figure(run)


def plot_rates(search: Any) -> Any:
    """The curve of a search for a learning rate, as a `matplotlib.figure.Figure`."""
    from nbnn import views

    return views.rate_figure(search)


def graphviz_of(model: Any) -> Any:
    """The picture of a model, as a `graphviz.Digraph`."""
    from nbnn import views

    return views.to_graphviz(model)


def show_model(model: Any, sample: Any = None) -> None:
    """Display a model. With a sample of its input, the view can show each layer's activations."""
    from nbnn import views

    views.show_model(model, sample)


def export_graph(model: Any, path: Any, unfold: Any) -> None:
    from nbnn import views

    views.export_graph(model, path, unfold)


def report_run(run: Any) -> None:
    """In a kernel whose server has nbnn's extension, list a new run or sweep in JupyterLab."""
    if _REPORTS_RUNS.get() and FOLDER_VARIABLE in os.environ and _kernel_shell() is not None:
        from nbnn import views

        views.report_run(run)


def unreported() -> Setting[bool]:
    """For a call that waits for its own run: JupyterLab neither lists that run nor announces its end."""
    return Setting(_REPORTS_RUNS, False)


def draw_shape_errors() -> None:
    """In a notebook, a cell that ends in a ShapeError gets the graph so far under its traceback."""
    if (shell := _kernel_shell()) is not None:
        shell.events.register("post_run_cell", _draw_shape_error)


def _kernel_shell() -> Any:
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def _draw_shape_error(result: Any) -> None:
    error = getattr(result, "error_in_exec", None)
    if isinstance(error, ShapeError) and error.layer is not None:
        from nbnn import views

        views.show(error)
