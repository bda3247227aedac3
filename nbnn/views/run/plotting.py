"""Thinned curves in matplotlib."""

import io
import math
import textwrap
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from PIL import Image

from nbnn.graph.node import Array
from nbnn.views.graph.fonts import runs_of
from nbnn.views.run.messages import Level, Mark, Span
from nbnn.views.still import Still, small_png
from nbnn.views.wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text

# These match the live charts, in extension/src/run/lines.ts.
BLUE, ORANGE, RED, GREY = "#2680d0", "#e07b00", "#dc4a3d", "#6b737d"
_FEW_POINTS = 24
_MOST_CAPTIONS, _LETTERS_A_CHART = 6, 66
# Times the highest loss. A constant guess beyond it would flatten the curves.
_FARTHEST_GUESS = 3
_PLAIN_TICKS = 1e-3, 1e5
_DOTS_AN_INCH = 96
_CHART_WIDTH, _CHART_HEIGHT, _CAPTION_HEIGHT = 4.4, 2.7, 0.17

# matplotlib is not safe for threads, and each view has its own.
_drawing = threading.Lock()


class Line(NamedTuple):
    """As in the live charts, of extension/src/curves/options.ts."""

    label: str
    colour: str
    raw: bool
    rows: Array


class Picture(NamedTuple):
    caption: str
    image: Image.Image


class Plot(NamedTuple):
    charts: Mapping[str, Sequence[Line]]
    marks: Sequence[Mark]
    unit: Literal["epoch", "step"]
    steps_a_unit: int = 1
    spans: Mapping[str, Span] = {}
    guess: Level | None = None
    log_scale: bool = False
    """This and `guess` are for the chart of the loss."""
    remark: str = ""
    """A line below the charts."""
    pictures: Sequence[Picture] = ()


def still_of(plot: Plot, text: str) -> Still:
    return drawn_still(lambda: figure_of(plot), text) if plot.charts else Still(text)


def drawn_still(draw: Callable[[], "Figure"], text: str) -> Still:
    svg, png = io.StringIO(), io.BytesIO()
    with _drawing:
        figure = draw()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
        figure.savefig(png, format="png", dpi=2 * _DOTS_AN_INCH, pil_kwargs={"compress_level": 0})
    return Still(text, svg.getvalue(), small_png(Image.open(png)))


def new_figure(width: float, height: float) -> "Figure":
    # Imported late, because it takes longer than all the rest of showing a new run.
    from nbnn.views.run.figure import ShownFigure

    return ShownFigure(figsize=(width, height), facecolor="white")


def figure_of(plot: Plot) -> "Figure":
    count = max(len(plot.charts) + len(plot.pictures), 1)
    columns = count if count <= 3 else 2
    rows = math.ceil(count / columns)
    numbered = plot.marks[-_MOST_CAPTIONS:]
    captions = [_caption(number, mark, plot.steps_a_unit) for number, mark in enumerate(numbered, start=1)]
    captions += textwrap.wrap(printable(plot.remark), _LETTERS_A_CHART * columns)
    below = _CAPTION_HEIGHT * len(captions)
    width, height = _CHART_WIDTH * columns, _CHART_HEIGHT * rows + below
    figure = new_figure(width, height)
    # Fixed margins, since an automatic layout would draw everything twice.
    margins = 0.55 / width, (0.46 + below) / height, 1 - 0.15 / width, 1 - 0.32 / height
    figure.subplots_adjust(*margins, wspace=0.17, hspace=0.42)
    for place, (title, lines) in enumerate(plot.charts.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        for line in lines:
            _draw_line(axes, line, plot.steps_a_unit)
        _frame(axes, title, plot)
        dress(axes, title, plot.unit)
        _draw_marks(axes, plot, numbered)
    for place, picture in enumerate(plot.pictures, start=len(plot.charts) + 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(picture.image, interpolation="none")
        axes.set_axis_off()
        _as_written(axes.set_title(printable(picture.caption), fontsize=8, color=GREY))
    for number, caption in enumerate(captions, start=1):
        bottom = _CAPTION_HEIGHT * (len(captions) - number + 0.4) / height
        _as_written(figure.text(0.55 / width, bottom, caption, color=GREY, size=8))
    return figure


def _caption(number: int, mark: Mark, steps_an_epoch: int) -> str:
    epoch = f"epoch {round(mark['step'] / steps_an_epoch, 2):,g}, " if steps_an_epoch > 1 else ""
    return f"{number}  {epoch}step {mark['step']:,}: {printable(mark['text'])}"


def _draw_line(axes: "Axes", line: Line, steps_a_unit: int) -> None:
    steps, low, high, mean = np.where(np.isfinite(line.rows), line.rows, np.nan).astype(float).T
    x = steps / steps_a_unit
    if not np.array_equal(low, high, equal_nan=True):
        # The outline shows a spike that is narrower than a pixel.
        axes.fill_between(x, low, high, facecolor=(line.colour, 0.15), edgecolor=(line.colour, 0.3), linewidth=0.5)
    marker = "." if not line.raw and len(x) <= _FEW_POINTS else None
    opacity, width = (0.5, 0.7) if line.raw else (1, 1.6)
    label = f"{printable(line.label)} {f'{mean[-1]:.4g}' if np.isfinite(mean[-1]) else 'not finite'}"
    axes.plot(x, mean, color=line.colour, alpha=opacity, linewidth=width, marker=marker, label=label)


def _frame(axes: "Axes", title: str, plot: Plot) -> None:
    axes.set_xlim(left=0)
    if title == "loss" and (guess := plot.guess):
        limits = axes.get_ylim()
        axes.axhline(guess["value"], color=GREY, linewidth=1, ls=":", label=f"{guess['label']} {guess['value']:.4g}")
        if guess["value"] > _FARTHEST_GUESS * limits[1]:
            axes.set_ylim(limits)
    if title == "loss" and plot.log_scale:
        axes.set_yscale("log")
        axes.minorticks_off()
    elif span := plot.spans.get(title):
        margin = (span["high"] - span["low"]) / 20
        axes.set_ylim(span["low"] - margin, span["high"] + margin)


def _draw_marks(axes: "Axes", plot: Plot, numbered: Sequence[Mark]) -> None:
    for mark in plot.marks:
        axes.axvline(mark["step"] / plot.steps_a_unit, color=GREY, linewidth=0.7, linestyle="--")
    pin = {"boxstyle": "circle,pad=0.2", "facecolor": GREY, "linewidth": 0}
    for number, mark in enumerate(numbered, start=1):
        head = axes.text(mark["step"] / plot.steps_a_unit, 1, str(number), color="white", size=6.5, bbox=pin)
        head.set(ha="center", va="center", transform=axes.get_xaxis_transform())


def dress(axes: "Axes", title: str, unit: str) -> None:
    _as_written(axes.set_title(printable(title), loc="left", fontsize=10, fontweight="bold"))
    axes.set_xlabel(unit, fontsize=8, color=GREY)
    _label_values(axes)
    axes.tick_params(labelsize=8, labelcolor=GREY, length=0)
    axes.grid(color="#e9ebee")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    # Given by hand, or a name that starts with an underscore would be left out.
    labels = [str(line.get_label()) for line in axes.lines]
    for text in axes.legend(axes.lines, labels, fontsize=8, edgecolor="none", loc="best").get_texts():
        _as_written(text)


def _label_values(axes: "Axes") -> None:
    """Each tick in full, since a common factor would stand where the title is."""
    from matplotlib.ticker import EngFormatter

    if axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter("{x:g}")
    elif _PLAIN_TICKS[0] <= max(map(abs, axes.get_ylim())) < _PLAIN_TICKS[1]:
        axes.ticklabel_format(axis="y", style="plain", useOffset=False)
    else:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _as_written(text: "Text") -> None:
    """A user's name is no formula. For a character that its font lacks, matplotlib would warn and draw a box."""
    text.set_parse_math(False)
    if not text.get_text().isascii():
        runs = runs_of(text.get_text(), 10, bold=False)
        text.set_text("".join(piece for piece, _ in runs))
        text.set_fontfamily(list(dict.fromkeys(str(font.getname()[0]) for _, font in runs)))
