"""The curves of several runs on one axis of steps, and the tables that go with them."""

from typing import Any

import numpy as np

from nbnn.api.comparison import Comparison
from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.views.run.curves import Curves
from nbnn.views.run.messages import Compared, Contender, Mark, TableRow
from nbnn.views.run.plotting import Line, Plot, still_of
from nbnn.views.still import Still
from nbnn.views.wording import printable

# The first ones stay apart for colour-blind readers, and all show on light and dark paper.
COLOURS = ("#2680d0", "#e07b00", "#009e73", "#b0479b", "#dc4a3d", "#38b2ce", "#a08c1c", "#7f8792")
_LONGEST_CELL = 200
# The loss of each step says the same, and in more detail.
_NOT_DRAWN = "epoch_loss"


class Overlay:
    """A run that continued another starts where that one ended, in its colour. A fork starts on its parent's curve."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._runs = comparison, comparison.runs
        self._places: list[tuple[int, int]] = []
        self._curves: list[Curves] = []

    def _read(self) -> None:
        # A queued run learns only at its turn where it starts.
        firsts = [run.first_step if run.parent in self._runs else 0 for run in self._runs]
        if (places := list(zip(firsts, self._comparison.offsets, strict=True))) != self._places:
            self._places = places
            self._curves = [Curves(run, *place) for run, place in zip(self._runs, places, strict=True)]
        for curves in self._curves:
            curves.read()

    def message(self) -> Compared:
        self._read()
        differences = [_row(name, values) for name, values in self._comparison.differences.items()]
        curves = _keyed(self._joined([each.rows() for each in self._curves]))
        as_bytes = {key: rows.tobytes() for key, rows in curves.items()}
        return Compared(runs=self._contenders(), differences=differences, results=self._results(), curves=as_bytes)

    def between(self, first: int, last: int) -> dict[str, Array]:
        return _keyed(self._joined([each.between(first, last) for each in self._curves]))

    def still(self) -> Still:
        self._read()
        charts: dict[str, list[Line]] = {}
        contenders = self._contenders()
        for run, curves in zip(contenders, self._joined([each.rows() for each in self._curves]), strict=True):
            for name, rows in curves.items():
                line = Line(f"{run['name']}:", run["colour"], name == "loss", rows)
                charts.setdefault(name.replace("val_", "validation ", 1), []).append(line)
        marks = [run["joins"] for run in contenders if run["joins"]]
        return still_of(Plot(charts, marks, "step"), repr(self._comparison))

    def _joined(self, by_run: list[dict[str, Array]]) -> list[dict[str, Array]]:
        """The curves to draw. The epochs of a continuation hang on the last one of the run before."""
        of_run, joined = dict(zip(self._runs, by_run, strict=True)), []
        for run, earlier in zip(self._runs, self._comparison.continues, strict=True):
            before = of_run.get(earlier, {}) if earlier is not None and run.parent is None else {}
            curves = {name: rows for name, rows in of_run[run].items() if name != _NOT_DRAWN}
            for name in (curves.keys() & before.keys()) - {"loss"}:
                # The earlier run may have been extended since.
                reached = before[name][before[name][:, 0] < curves[name][0, 0]]
                curves[name] = np.concatenate([reached[-1:], curves[name]])
            joined.append(curves)
        return joined

    def _contenders(self) -> list[Contender]:
        continues = dict(zip(self._runs, self._comparison.continues, strict=True))
        colours = _colours(continues)
        return [
            Contender(
                name=run.name,
                state=run.state,
                colour=colours[run],
                step=run.step,
                generation=run.generation,
                joins=_joint(run, continues[run], offset),
            )
            for run, (_, offset) in zip(self._runs, self._places, strict=True)
        ]

    def _results(self) -> list[TableRow]:
        latest = [{name: rows[-1, -1] for name, rows in each.rows().items()} for each in self._curves]
        names = dict.fromkeys(name for each in latest for name in each if name != "loss")
        return [
            _row("state", [run.state for run in self._runs]),
            _row("step", [f"{run.step:,}" for run in self._runs]),
            *(_row(name, [each.get(name) for each in latest]) for name in names),
        ]


def _keyed(by_run: list[dict[str, Array]]) -> dict[str, Array]:
    return {f"{place}:{name}": rows for place, curves in enumerate(by_run) for name, rows in curves.items()}


def _colours(continues: dict[Run, Run | None]) -> dict[Run, str]:
    """Two runs that continue the same one are rivals of each other, so only the first takes on its colour."""
    heirs = {earlier: run for run, earlier in reversed(continues.items()) if earlier in continues}
    colours: dict[Run, str] = {}
    for place, first in enumerate(run for run in continues if run not in heirs.values()):
        run: Run | None = first
        while run is not None:
            colours[run], run = COLOURS[place % len(COLOURS)], heirs.get(run)
    return colours


def _joint(run: Run, earlier: Run | None, offset: int) -> Mark | None:
    step = offset + run.first_step
    if earlier is not None:
        return Mark(step=step, text=f"{run.name} continues {earlier.name}")
    if run.parent is not None:
        return Mark(step=step, text=f"{run.name} forks from {run.parent.name}")
    return Mark(step=step, text=f"{run.name} continues an earlier run") if offset else None


def _row(label: str, values: list[Any]) -> TableRow:
    return TableRow(label=label, cells=[printable(_cell(value))[:_LONGEST_CELL] for value in values])


def _cell(value: Any) -> str:
    if isinstance(value, np.floating):
        return f"{value:.4g}"
    return "\N{EN DASH}" if value is None else str(value)
