"""What a sweep's view is sent. extension/src/sweep/messages.ts mirrors it, name for name."""

from typing import Literal, TypedDict

from nbnn.views.run.messages import OtherRun, Span


class TrialRow(TypedDict):
    number: int
    state: Literal["queued", "running", "waiting", "finished", "dropped", "stopped", "skipped", "diverged", "failed"]
    colour: str | None
    """Only the leading trials have one."""
    cells: list[str]
    error: str | None


class Standings(TypedDict):
    """A curve's key is the number of its trial, a colon, and its name. Its steps are epochs."""

    name: str
    state: Literal["running", "finished", "stopped", "failed"]
    progress: str
    leader: str
    """The best trial, and the measure that ranks them."""
    error: str | None
    others: list[OtherRun]
    spans: dict[str, Span]
    share_done: float
    count: int
    columns: list[str]
    trials: list[TrialRow]
    """The best come first, and a large sweep's worst are left out."""
    curves: dict[str, bytes]
