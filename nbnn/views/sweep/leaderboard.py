"""What is shown of a sweep. Its size has a bound, however many trials and epochs there are."""

from typing import Any

import numpy as np

from nbnn.api.comparison import plain
from nbnn.api.text_tables import cut_to
from nbnn.graph.node import Array
from nbnn.sweeps.sweep import Sweep
from nbnn.sweeps.trial import Trial, keys_of
from nbnn.views.comparison.overlay import COLOURS, title_of
from nbnn.views.others import active_beside, listed
from nbnn.views.run.messages import Span
from nbnn.views.run.plotting import Line, Plot, still_of
from nbnn.views.run.spans import around_ends
from nbnn.views.still import Still
from nbnn.views.sweep.messages import Standings, TrialRow
from nbnn.views.wording import printable

_LEADERS, _MOST_DRAWN, _MOST_LISTED, _MOST_BROKEN = 5, 32, 100, 20
_MOST_POINTS, _MOST_MEASURES = 96, 4
_LONGEST_CELL, _LONGEST_ERROR, _LONGEST_LABEL = 40, 300, 31


class Board:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._colours: dict[int, str] = {}

    def message(self) -> Standings:
        sweep = self._sweep
        # The state first: once it tells of the end, the trials are final.
        state, trials = sweep.state, sweep.standings()
        self._colour_leaders(trials)
        keys = keys_of(trials)
        others = (name for trial in trials for name in trial.measures if name.startswith("val_"))
        measures = list(dict.fromkeys([sweep.monitor, *others]))[:_MOST_MEASURES]
        broken = [trial for trial in trials if trial.error][:_MOST_BROKEN]
        rows = {trial.number: trial for trial in (*trials[:_MOST_LISTED], *broken)}
        return Standings(
            name=printable(sweep.name),
            state=state,
            progress=sweep.progress(),
            leader=self._leader(trials),
            error=sweep.error,
            others=listed(active_beside(sweep)),
            spans={title_of(name): span for name, span in self._spans(trials).items()},
            share_done=sweep._halving.share_done(),
            count=len(trials),
            columns=[printable(str(name)) for name in (*keys, "epochs", *measures)],
            trials=[self._row(trial, keys, measures) for trial in rows.values()],
            curves={key: rows.tobytes() for key, rows in self._curves(trials).items()},
        )

    def between(self, first: int, last: int) -> dict[str, Array]:
        return self._curves(self._sweep.standings(), first, last)

    def still(self) -> Still:
        charts: dict[str, list[Line]] = {}
        leaders = _with_curves(self._sweep.standings())[:_LEADERS]
        keys, titles = keys_of(leaders), {}
        for trial, colour in zip(leaders, COLOURS, strict=False):
            settings = cut_to(", ".join(_cell(trial.settings.get(key)) for key in keys), _LONGEST_LABEL)
            for name in self._drawn(trial):
                title, words = title_of(name), ""
                if name == self._sweep.monitor:
                    title, words = f"{cut_to(', '.join(map(str, keys)), _LONGEST_LABEL)}: {title}", f" ({settings})"
                line = Line(f"#{trial.number}{words}:", colour, False, _rows(trial.history[name]))
                charts.setdefault(title, []).append(line)
                titles[name] = title
        spans = {titles[name]: span for name, span in self._spans(leaders).items()}
        return still_of(Plot(charts, [], "epoch", spans=spans, remark=self._leader(leaders)), repr(self._sweep))

    def _leader(self, trials: list[Trial]) -> str:
        sweep = self._sweep
        ranking = f"the {'lowest' if sweep._halving.sign > 0 else 'highest'} {sweep.monitor}"
        best = sweep._best[0] if sweep._best else next(iter(_with_curves(trials)), None)
        if best is None:
            return f"Trials are ranked by {ranking}."
        settings = ", ".join(f"{key} {_cell(value)}" for key, value in best.settings.items())
        verb = "leads" if sweep.state == "running" else "wins"
        return printable(f"#{best.number} {verb} with {ranking}, {_cell(best.score)}: {settings}.")

    def _spans(self, trials: list[Trial]) -> dict[str, Span]:
        """By the name of a curve. One that was dropped early would widen them again."""
        drawn = _with_curves(trials)[:_MOST_DRAWN]
        leaders = [trial for trial in drawn[:_LEADERS] if trial.state != "dropped"]
        spans = {
            name: around_ends(
                *([_rows(t.history[name]) for t in side if name in t.history] for side in (leaders, drawn))
            )
            for trial in leaders[:1]
            for name in self._drawn(trial)
        }
        return {name: span for name, span in spans.items() if span}

    def _colour_leaders(self, trials: list[Trial]) -> None:
        """A trial keeps its colour for as long as it leads."""
        leaders = [trial.number for trial in _with_curves(trials)[:_LEADERS]]
        kept = {number: self._colours[number] for number in leaders if number in self._colours}
        free = (colour for colour in COLOURS if colour not in kept.values())
        self._colours = {number: kept.get(number) or next(free) for number in leaders}

    def _drawn(self, trial: Trial) -> list[str]:
        return [name for name in dict.fromkeys([self._sweep.monitor, "loss"]) if name in trial.history]

    def _curves(self, trials: list[Trial], first: int = 0, last: int | None = None) -> dict[str, Array]:
        drawn = _with_curves(trials)[:_MOST_DRAWN]
        return {f"{t.number}:{name}": _rows(t.history[name], first, last) for t in drawn for name in self._drawn(t)}

    def _row(self, trial: Trial, keys: list[str], measures: list[str]) -> TrialRow:
        values = [*map(trial.settings.get, keys), trial.epochs, *map(trial.measures.get, measures)]
        return TrialRow(
            number=trial.number,
            state=trial.state,
            colour=self._colours.get(trial.number),
            cells=list(map(_cell, values)),
            error=trial.error and cut_to(printable(" ".join(trial.error.split())), _LONGEST_ERROR),
        )


def _with_curves(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.score is not None and not trial.error]


def _rows(values: list[float], first: int = 0, last: int | None = None) -> Array:
    """Evenly spread epochs of a range, which reach one further so that lines run to the edges."""
    end = len(values) if last is None else max(min(last + 1, len(values)), 1)
    epochs = np.unique(np.linspace(min(max(first - 1, 1), end), end, _MOST_POINTS).round().astype(int))
    picked = [values[epoch - 1] for epoch in epochs.tolist()]
    return np.column_stack([epochs, picked, picked, picked]).astype("<f4")


def _cell(value: Any) -> str:
    text = "\N{EN DASH}" if value is None else f"{value:.4g}" if isinstance(value, float) else str(plain(value))
    return cut_to(printable(text), _LONGEST_CELL)
