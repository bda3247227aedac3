"""The curves of several runs on one axis of steps, and the tables that go with them."""

import math
import re
from typing import Any

import numpy as np

from nbnn.api.comparison import Comparison
from nbnn.api.run import Run
from nbnn.api.text_tables import cut_to
from nbnn.graph.node import Array
from nbnn.training.run.verdict import figure
from nbnn.views.run.curves import Curves
from nbnn.views.run.messages import Compared, Contender, Mark, Span, TableRow
from nbnn.views.run.plotting import Line, Plot, still_of
from nbnn.views.run.spans import below_blow_up, sound_part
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
        self._partings: dict[Run, tuple[int, int]] = {}
        """For a fork, its parent's generation and the last step that they then shared."""

    def _read(self) -> None:
        # A queued run learns only at its turn where it starts.
        firsts = [self._parting(run) for run in self._runs]
        if (places := list(zip(firsts, self._comparison.offsets, strict=True))) != self._places:
            self._places = places
            self._curves = [Curves(run, *place) for run, place in zip(self._runs, places, strict=True)]
        for curves in self._curves:
            curves.read()

    def _parting(self, fork: Run) -> int:
        """Up to this step its parent's curve serves. A parent that was rewound may have gone another way earlier."""
        if (parent := fork.parent) is None or parent not in self._runs:
            return 0
        if (generation := parent.generation) != self._partings.setdefault(fork, (0, fork.first_step))[0]:
            shared = min(fork.first_step, parent.step)
            own, parents = (run.curves().step_loss[:shared] for run in (fork, parent))
            self._partings[fork] = generation, int(np.append(own[: len(parents)] != parents, True).argmax())
        return self._partings[fork][1]

    def message(self) -> Compared:
        self._read()
        curves = self._joined([each.rows() for each in self._curves])
        return Compared(
            runs=self._contenders(),
            differences=[_row(name, values) for name, values in self._comparison._in_words().items()],
            results=self._results(),
            spans=self._spans(curves),
            curves={key: rows.tobytes() for key, rows in _keyed(curves).items()},
        )

    def between(self, first: int, last: int) -> dict[str, Array]:
        return _keyed(self._joined([each.between(first, last) for each in self._curves]))

    def still(self) -> Still:
        self._read()
        charts: dict[str, list[Line]] = {}
        contenders, by_run = self._contenders(), self._joined([each.rows() for each in self._curves])
        for run, curves in zip(contenders, by_run, strict=True):
            for name, rows in curves.items():
                line = Line(f"{run['name']}:", run["colour"], name == "loss", rows)
                charts.setdefault(title_of(name), []).append(line)
        marks = [mark for run in contenders for mark in (run["joins"], run["restores"]) if mark]
        return still_of(Plot(charts, marks, "step", spans=self._spans(by_run)), repr(self._comparison))

    def _spans(self, by_run: list[dict[str, Array]]) -> dict[str, Span]:
        """A run that has blown up must not flatten the curves of the others."""
        offsets = (offset for _, offset in self._places)
        sound = [sound_part(*each) for each in zip(self._runs, by_run, offsets, strict=True)]
        spans = {
            title_of(name): below_blow_up(*([each[name] for each in side if name in each] for side in (by_run, sound)))
            for name in {name for curves in by_run for name in curves}
        }
        return {title: span for title, span in spans.items() if span}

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
        colours, names = _colours(continues), dict(zip(self._runs, self._comparison.names, strict=True))
        return [
            Contender(
                name=name,
                state=run.state,
                colour=colours[run],
                step=run.step,
                generation=run.generation,
                joins=_joint(run, continues[run], offset, names),
                restores=_restore(run, name, offset),
            )
            for run, name, (_, offset) in zip(self._runs, self._comparison.names, self._places, strict=True)
        ]

    def _results(self) -> list[TableRow]:
        return [_row(name, list(map(_result, values))) for name, values in self._comparison.results.items()]


def title_of(curve: str) -> str:
    return re.sub("^val_", "validation ", curve)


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


def _joint(run: Run, earlier: Run | None, offset: int, names: dict[Run, str]) -> Mark | None:
    step, origin = offset + run.first_step, earlier or run.parent
    if origin is not None:
        verb = "forks from" if earlier is None else "continues"
        return Mark(step=step, text=f"{names[run]} {verb} {names.get(origin, origin.name)}")
    return Mark(step=step, text=f"{names[run]} continues an earlier run") if offset else None


def _restore(run: Run, name: str, offset: int) -> Mark | None:
    """The latest."""
    for step, settings, _ in reversed(run.changes):
        if step >= run.first_step and (source := settings.get("weights_of_step")) is not None:
            return Mark(step=offset + step, text=f"{name} restores the weights of its step {source:,}")
    return None


def _result(value: Any) -> Any:
    if isinstance(value, float):
        return figure(value) if math.isfinite(value) else "not finite"
    return f"{value:,}" if isinstance(value, int) else value


def _row(label: str, values: list[Any]) -> TableRow:
    return TableRow(label=label, cells=[cut_to(printable(_cell(value)), _LONGEST_CELL) for value in values])


def _cell(value: Any) -> str:
    return "\N{EN DASH}" if value is None else str(value)
