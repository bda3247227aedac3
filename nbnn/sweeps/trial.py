"""One trial of a sweep, as users and views see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

TrialState = Literal["queued", "running", "waiting", "finished", "dropped", "stopped", "skipped", "diverged", "failed"]
UNDECIDED: tuple[TrialState, ...] = ("queued", "running", "waiting")


@dataclass(frozen=True)
class Trial:
    """As it was at one moment."""

    number: int
    settings: Mapping[str, Any]
    state: TrialState = "queued"
    score: float | None = None
    """The monitored measure at its last epoch, or at the one whose weights EarlyStopping has restored."""
    measures: Mapping[str, float] = field(default_factory=dict, repr=False)
    """All of them, at that epoch."""
    history: Mapping[str, list[float]] = field(default_factory=dict, repr=False)
    """Each measure for each epoch."""
    error: str | None = None
    traceback: str | None = field(default=None, repr=False)

    @property
    def epochs(self) -> int:
        """How many it has trained for."""
        return len(self.history.get("loss", ()))


def keys_of(trials: list[Trial]) -> list[str]:
    return list(dict.fromkeys(key for trial in trials for key in trial.settings))


def ranked(trials: list[Trial], sign: int) -> list[Trial]:
    """Those that are still in the running or came through, best first; then the dropped, and then the broken."""

    def place(trial: Trial) -> tuple[int, bool, float, int]:
        tier = {"dropped": 1, "diverged": 2, "failed": 2}.get(trial.state, 0)
        return tier, trial.score is None, sign * (trial.score or 0), trial.number

    return sorted(trials, key=place)
