"""The messages of runs and comparisons. extension/src/run/messages.ts mirrors it, name for name.

Numbers that the user enters are as typed. The kernel parses them, so that there is one set of rules.
"""

from typing import Literal, TypedDict

RunState = Literal["queued", "running", "paused", "finished", "stopped", "failed"]
Remedy = Literal["retry", "restore_best", "extend", "report"]


class Control(TypedDict):
    kind: Literal["pause", "resume", "stop", "replace_previous", "restore_best", "never_stop_early", "run_code", "sync"]


class FindRetryRate(TypedDict):
    kind: Literal["find_retry_rate"]


class AskReport(TypedDict):
    kind: Literal["report"]
    output: str
    """Empty for the first."""


class Explain(TypedDict):
    kind: Literal["explain"]
    row: str
    output: str


class StopOther(TypedDict):
    kind: Literal["stop_other"]
    key: str


class Steer(TypedDict):
    kind: Literal["set_rate", "add_epochs", "rewind"]
    text: str


class Retry(TypedDict):
    kind: Literal["retry"]
    step: int
    learning_rate: str
    """Empty for the one that a search finds."""


class StopEarly(TypedDict):
    kind: Literal["stop_early"]
    monitor: str
    patience: str


class Fork(TypedDict):
    """A setting that is left empty stays as in the parent."""

    kind: Literal["fork"]
    step: str
    settings: dict[str, str]


class Zoom(TypedDict):
    kind: Literal["zoom"]
    first: int
    last: int


RunCommand = Control | FindRetryRate | AskReport | Explain | StopOther | Steer | Retry | StopEarly | Fork | Zoom


class Detail(TypedDict):
    """The curves one after another, each with so many rows."""

    kind: Literal["detail"]
    lengths: dict[str, int]
    data: bytes


class RunCode(TypedDict):
    kind: Literal["run_code"]
    code: str


class RetryRate(TypedDict):
    kind: Literal["retry_rate"]
    rate: str
    reason: str


class Mistake(TypedDict):
    row: int
    true: str
    predicted: str
    loss: str
    image: str | None
    """A PNG in base64, where the input is an image."""


class Classification(TypedDict):
    kind: Literal["classification"]
    caption: str
    summary: str
    classes: list[str]
    confusion: list[list[int]]
    """A row for each true class."""
    worst: list[Mistake]


class Regression(TypedDict):
    kind: Literal["regression"]
    caption: str
    summary: str
    true: list[float]
    predicted: list[float]
    worst: list[Mistake]


class Share(TypedDict):
    column: str
    value: str
    share: float
    text: str


class Explained(TypedDict):
    kind: Literal["explained"]
    row: int
    title: str
    caption: str
    pictures: list[str]
    """PNGs in base64, of which the last is the map."""
    shares: list[Share]


RunOutcome = Detail | RunCode | RetryRate | Classification | Regression | Explained


class OtherRun(TypedDict):
    key: str
    name: str
    state: RunState


class Mark(TypedDict):
    step: int
    text: str


class Finding(TypedDict):
    kind: Literal["diverged", "blown_up", "no_better", "stalled", "overfitted", "improving", "settled"]
    text: str
    is_broken: bool
    remedy: Remedy | None
    step: int
    """Where a retry goes back to."""
    epochs: int | None


class Level(TypedDict):
    label: str
    value: float


class Span(TypedDict):
    """The values that a linear chart shows until it is zoomed."""

    low: float
    high: float


class Assessment(TypedDict):
    verdict: Finding | None
    guess: Level | None
    spans: dict[str, Span]
    """By the title of a chart."""
    log_scale: bool
    """Whether the loss is best drawn so."""


class Fault(TypedDict):
    """The graph of a diverged run, and the key of the box at fault."""

    svg: str
    key: str


class RunStatus(TypedDict):
    name: str
    state: RunState
    compiling: bool
    step: int
    total_steps: int
    steps_per_epoch: int
    step_shift: int
    """Unless it is 0, the epochs are of two lengths, and the charts count steps."""
    epochs: int
    examples_per_second: float | None
    seconds_left: float | None
    device: str
    device_reason: str
    workers: list[str]
    exchange_share: float | None
    has_lost_workers: bool
    split: str | None
    error: str | None
    log: str
    behind: str | None
    others: list[OtherRun]
    generation: int
    learning_rate: str
    changes: list[Mark]
    """The latest ones."""
    change_count: int
    best_step: int | None
    early_stopping: str | None
    diverged_at: int | None
    first_step: int
    saved_to: str | None


class Choices(TypedDict):
    monitors: list[str]
    optimizers: list[str]
    outputs: list[str]


class Snapshot(TypedDict):
    """All that a run's view shows. A curve is float32 rows of (step, low, high, mean), since JSON has no NaN."""

    seq: int
    status: RunStatus
    assessment: Assessment
    curves: dict[str, bytes]


class Splice(TypedDict):
    name: str
    offset: int


class Delta(TypedDict):
    """One buffer for each splice replaces that curve's rows from `offset` on.

    `seq` rises by one with each snapshot or delta. After a gap, the browser asks for a snapshot with "sync".
    """

    kind: Literal["delta"]
    seq: int
    status: RunStatus
    splices: list[Splice]


class Contender(TypedDict):
    name: str
    state: RunState
    colour: str
    step: int
    generation: int
    joins: Mark | None
    """Where it continues another run, or forks from one."""
    restores: Mark | None
    """Where it went back to the weights of an earlier step."""


class TableRow(TypedDict):
    label: str
    cells: list[str]


class Compared(TypedDict):
    """A curve's key is the place of its run, a colon, and its name. Steps count from the start of the first run."""

    runs: list[Contender]
    differences: list[TableRow]
    results: list[TableRow]
    spans: dict[str, Span]
    curves: dict[str, bytes]
