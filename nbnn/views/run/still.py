"""A run's curves as a picture, for the saved notebook."""

import io
import re
import threading
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.views.run.curves import Curves
from nbnn.views.still import Still, small_png

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# These match the live charts, in extension/src/run/lines.ts: colour, opacity and width.
_STYLES = {"each step": ("#2680d0", 0.4, 0.7), "training": ("#2680d0", 1, 1.6), "validation": ("#e07b00", 1, 1.6)}
_GREY = "#6b737d"
_FEW_POINTS = 24
_DOTS_AN_INCH = 96

# matplotlib is not safe for threads, and each run's view has its own.
_drawing = threading.Lock()


def run_figure(run: Run) -> "Figure":
    curves = Curves(run)
    curves.read()
    return _figure(_measures(curves), run.progress().steps_per_epoch)


def run_still(run: Run, curves: Curves | None = None) -> Still:
    """A view passes the curves that it has read already."""
    if curves is None:
        curves = Curves(run)
        curves.read()
    if not (measures := _measures(curves)):
        return Still(repr(run))
    with _drawing:
        return Still(repr(run), *_draw(_figure(measures, run.progress().steps_per_epoch)))


def _measures(curves: Curves) -> dict[str, dict[str, Array]]:
    measures: dict[str, dict[str, Array]] = {}
    for name, curve in curves.by_name.items():
        if curve.count:
            label = "each step" if name == "loss" else "validation" if name.startswith("val_") else "training"
            measures.setdefault(re.sub("^(val|epoch)_", "", name), {})[label] = curve.rows()
    return measures


def _figure(measures: dict[str, dict[str, Array]], steps_per_epoch: int) -> "Figure":
    # Imported late, because it takes longer than all the rest of showing a new run.
    from matplotlib.figure import Figure

    # Fixed margins, since an automatic layout would draw everything twice.
    width = 4.4 * max(len(measures), 1)
    figure = Figure(figsize=(width, 2.7), facecolor="white")
    figure.subplots_adjust(left=0.55 / width, right=1 - 0.15 / width, bottom=0.17, top=0.88, wspace=0.17)
    for place, (measure, lines) in enumerate(measures.items(), start=1):
        axes = figure.add_subplot(1, len(measures), place)
        for label in sorted(lines):
            _draw_line(axes, label, lines[label], steps_per_epoch)
        _dress(axes, measure)
    return figure


def _draw(figure: "Figure") -> tuple[str, bytes]:
    svg, png = io.StringIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    figure.savefig(png, format="png", dpi=2 * _DOTS_AN_INCH, pil_kwargs={"compress_level": 0})
    return svg.getvalue(), small_png(Image.open(png))


def _draw_line(axes: "Axes", label: str, rows: Array, steps_per_epoch: int) -> None:
    steps, low, high, mean = np.where(np.isfinite(rows), rows, np.nan).T
    epochs = steps / steps_per_epoch
    colour, opacity, width = _STYLES[label]
    if not np.array_equal(low, high, equal_nan=True):
        axes.fill_between(epochs, low, high, color=colour, alpha=0.15, linewidth=0)
    marker = "." if label != "each step" and len(rows) <= _FEW_POINTS else None
    legend = f"{label} {rows[-1, -1]:.4g}"
    axes.plot(epochs, mean, color=colour, alpha=opacity, linewidth=width, marker=marker, label=legend)


def _dress(axes: "Axes", measure: str) -> None:
    axes.set_title(measure, loc="left", fontsize=10, fontweight="bold", parse_math=False)
    axes.set_xlabel("epoch", fontsize=8, color=_GREY)
    axes.set_xlim(left=0)
    axes.tick_params(labelsize=8, labelcolor=_GREY, length=0)
    axes.grid(color="#e9ebee")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    axes.legend(fontsize=8, frameon=False, loc="upper right" if measure == "loss" else "lower right")
