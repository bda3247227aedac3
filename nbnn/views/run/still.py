"""A run's curves as a picture, for the saved notebook and for `run.plot()`."""

from typing import TYPE_CHECKING

from nbnn.api.run import Run
from nbnn.views.run.assessment import assessment_of, chart_of
from nbnn.views.run.curves import Curves
from nbnn.views.run.plotting import BLUE, ORANGE, Line, Picture, Plot, figure_of, still_of
from nbnn.views.run.samples import latest_pictures
from nbnn.views.run.status import latest_changes
from nbnn.views.still import Still

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def run_figure(run: Run) -> "Figure":
    return figure_of(_plot_of(run, None, None))


def run_still(run: Run, curves: Curves | None = None, pictures: list[Picture] | None = None) -> Still:
    """A view passes the curves and the samples that it has already."""
    return still_of(_plot_of(run, curves, pictures), repr(run))


def _plot_of(run: Run, curves: Curves | None, pictures: list[Picture] | None) -> Plot:
    if curves is None:
        curves = Curves(run)
        curves.read()
    charts: dict[str, list[Line]] = {}
    for name, rows in curves.rows().items():
        if name.startswith("val_"):
            line = Line("validation", ORANGE, False, rows)
        else:
            line = Line("each step" if name == "loss" else "training", BLUE, name == "loss", rows)
        charts.setdefault(chart_of(name), []).append(line)
    marks, progress = latest_changes(run.changes), run.progress()
    # Epochs of two lengths fit on no one scale.
    plot = (
        Plot(charts, marks, "step") if progress.step_shift else Plot(charts, marks, "epoch", progress.steps_per_epoch)
    )
    plot = plot._replace(pictures=latest_pictures(run) if pictures is None else pictures)
    found = assessment_of(run, curves.rows())
    remark = found["verdict"]["text"] if found["verdict"] else ""
    return plot._replace(spans=found["spans"], guess=found["guess"], log_scale=found["log_scale"], remark=remark)
