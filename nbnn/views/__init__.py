"""Shows layers, tensors, models, runs, sweeps and forms. The rest of nbnn reaches it only through `nbnn.display`."""

from functools import cache
from typing import Any

import graphviz
import IPython

from nbnn.api.comparison import Comparison
from nbnn.api.model import Model
from nbnn.api.rate_search import RateSearch
from nbnn.api.run import Run
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor
from nbnn.sweeps.sweep import Sweep
from nbnn.views.comparison.overlay import Overlay
from nbnn.views.comparison.view import ComparisonView
from nbnn.views.graph.diagram import diagram_of
from nbnn.views.graph.dot import to_digraph
from nbnn.views.graph.export import export_graph
from nbnn.views.graph.measurements import sample_rows
from nbnn.views.graph.view import GraphView, graph_still
from nbnn.views.outputs import Outputs, running_cell
from nbnn.views.relay.reporter import own_reporter
from nbnn.views.run.rate_curve import rate_figure, rate_still
from nbnn.views.run.still import run_figure, run_still
from nbnn.views.run.view import RunView
from nbnn.views.still import MimeBundle, Still
from nbnn.views.sweep.leaderboard import Board
from nbnn.views.sweep.view import SweepView
from nbnn.views.trainer.form import TrainerForm
from nbnn.views.trainer.view import TrainerView
from nbnn.views.view import View

__all__ = [
    "TrainerForm",
    "export_graph",
    "mimebundle",
    "rate_figure",
    "report_run",
    "run_figure",
    "show",
    "show_model",
    "to_graphviz",
]


def show(subject: Any) -> None:
    """Put a live view into the running cell. A shell without a kernel gets the still."""
    shell = _shell()
    if hasattr(shell, "kernel") and not isinstance(subject, RateSearch):
        _outputs(shell).show(_view_of(subject))
    else:
        shell.display_pub.publish(*mimebundle(subject))


def show_model(model: Model, sample: Any) -> None:
    """Like `show`, but it can be called anywhere. A script prints the text."""
    shell, rows = _shell(), None if sample is None else sample_rows(model, sample)
    if shell is None:
        print(repr(model))
    elif hasattr(shell, "kernel"):
        _outputs(shell).show(GraphView(model, rows))
    else:
        show(model)


def mimebundle(subject: Any) -> MimeBundle:
    """The still, for hosts that ask an object for its formats."""
    shell = _shell()
    if shell is not None and shell.display_formatter.active_types == ["text/plain"]:
        return Still(repr(subject)).mimebundle()
    return _still_of(subject).mimebundle()


def report_run(run: Run | Sweep) -> None:
    """Let JupyterLab list and steer it."""
    if (reporter := own_reporter()) is not None:
        reporter.follow(run, running_cell(_shell()))


def to_graphviz(subject: Layer | Tensor) -> graphviz.Digraph:
    return to_digraph(diagram_of(subject))


def _view_of(subject: Any) -> View:
    if isinstance(subject, Run):
        return RunView(subject)
    if isinstance(subject, Comparison):
        return ComparisonView(subject)
    if isinstance(subject, Sweep):
        return SweepView(subject)
    return TrainerView(subject) if isinstance(subject, TrainerForm) else GraphView(subject)


def _still_of(subject: Any) -> Still:
    if isinstance(subject, Run):
        return run_still(subject)
    if isinstance(subject, RateSearch):
        return rate_still(subject)
    if isinstance(subject, Comparison):
        return Overlay(subject).still()
    if isinstance(subject, Sweep):
        return Board(subject).still()
    return subject.still() if isinstance(subject, TrainerForm) else graph_still(subject)


def _shell() -> Any:
    return IPython.get_ipython()


_outputs = cache(Outputs)
