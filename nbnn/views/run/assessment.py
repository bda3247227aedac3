"""What a run's view says of how it is going, and how that shapes its charts."""

import re
from collections import defaultdict
from collections.abc import Mapping

from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.views.run.messages import Assessment, Finding, Level
from nbnn.views.run.spans import below_blow_up, finite_values, sound_part


def chart_of(curve: str) -> str:
    return re.sub("^(val|epoch)_", "", curve)


def assessment_of(run: Run, curves: dict[str, Array]) -> Assessment:
    if not curves:
        return Assessment(verdict=None, guess=None, spans={}, log_scale=False)
    finding, charts, sound = _finding(run), _by_chart(curves), _by_chart(sound_part(run, curves))
    spans = {title: span for title in charts if (span := below_blow_up(charts[title], sound[title]))}
    # Where it went wrong at once, a cut chart would be empty.
    is_wide = "loss" in spans and finding is not None and not finding["step"]
    log_scale = is_wide and bool(finite_values(charts["loss"]).min() > 0)
    return Assessment(verdict=finding, guess=_guess(run), spans=spans, log_scale=log_scale)


def _by_chart(curves: Mapping[str, Array]) -> dict[str, list[Array]]:
    charts = defaultdict(list)
    for name, rows in curves.items():
        charts[chart_of(name)].append(rows)
    return charts


def _finding(run: Run) -> Finding | None:
    if (verdict := run.verdict()) is None:
        return None
    return Finding(
        kind=verdict.kind,
        text=verdict.text,
        is_broken=verdict.is_broken,
        remedy=verdict.remedy,
        step=run._diagnosis.safe_step(),
        epochs=verdict.epochs,
    )


def _guess(run: Run) -> Level | None:
    if (guess := run.constant_guess) is None:
        return None
    remarks = ["validation"] * (guess.val_loss is not None) + ["sampled"] * guess.is_sampled
    label = f"constant guess ({', '.join(remarks)})" if remarks else "constant guess"
    return Level(label=label, value=guess.loss if guess.val_loss is None else guess.val_loss)
