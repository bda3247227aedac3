"""The values that a chart shows, where all of them would flatten the ones that matter."""

from collections.abc import Iterable

import numpy as np

from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.views.run.messages import Span

_FAR, _HEADROOM = 10, 2


def finite_values(curves: Iterable[Array]) -> Array:
    """The lows, highs and means of all their rows."""
    values = np.concatenate([[], *(rows[:, 1:].ravel() for rows in curves)])
    finite: Array = values[np.isfinite(values)]
    return finite


def sound_part(run: Run, curves: dict[str, Array], offset: int = 0) -> dict[str, Array]:
    """Of a run that has gone wrong, the rows from before that. The first loss and the constant guess count too."""
    if not curves or (verdict := run.verdict()) is None or not verdict.is_broken:
        return curves
    last, guess = offset + run._diagnosis.safe_step(), run.constant_guess
    # A thinned row reaches beyond its step, as far as the next.
    sound = {name: rows[:-1][rows[1:, 0] <= last] for name, rows in curves.items()}
    usual = [[0, *[loss] * 3] for loss in (run._loop.record.first_loss, *([guess.loss] if guess else []))]
    return sound | {name: np.concatenate([sound[name], usual]) for name in ("loss", "val_loss") if name in sound}


def below_blow_up(curves: Iterable[Array], sound: Iterable[Array]) -> Span | None:
    """None unless the curves reach far above their sound parts."""
    values, top = finite_values(curves), finite_values(sound).max(initial=0)
    if not 0 < _FAR * top < values.max(initial=0):
        return None
    return Span(low=min(float(values.min()), 0), high=float(_HEADROOM * top))


def around_ends(leaders: list[Array], others: list[Array]) -> Span | None:
    """Rivals differ in their later epochs, by far less than they fall in the first."""
    late = finite_values(rows[(len(rows) - 1) // 2 :] for rows in leaders)
    values = finite_values([*leaders, *others])
    if not len(late) or not 0 < _HEADROOM**2 * (margin := np.ptp(late)) < np.ptp(values):
        return None
    return Span(low=float(max(late.min() - margin, values.min())), high=float(min(late.max() + margin, values.max())))
