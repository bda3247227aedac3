"""What the kernel and the browser say to each other. extension/src/messages.ts mirrors it, name for name."""

from typing import Literal, TypedDict

from nbnn.views.file_messages import FileCommand, FileOutcome


class Control(TypedDict):
    kind: Literal["pause", "resume", "stop", "replace_previous", "sync"]


class StopOther(TypedDict):
    kind: Literal["stop_other"]
    key: str


class FormFields(TypedDict):
    """As typed. The kernel parses them, so that there is one set of rules."""

    loss: str
    optimizer: str
    learning_rate: str
    batch_size: str
    epochs: str
    validation_split: str


class Start(TypedDict):
    kind: Literal["start"]
    fields: FormFields


Command = Control | StopOther | FileCommand | Start


class Done(TypedDict):
    kind: Literal["done"]
    message: str


class Failed(TypedDict):
    kind: Literal["failed"]
    message: str


Outcome = Done | Failed | FileOutcome


class Request(TypedDict):
    """Browser to kernel. It gets one reply with the same ticket, which is late while a cell holds the kernel.

    The `data` of a command or an outcome travels beside the message, as its one buffer.
    """

    kind: Literal["request"]
    ticket: str
    command: Command


class Begun(TypedDict):
    """A slow command has been handed to a thread, so its reply is not late because of a cell."""

    kind: Literal["begun"]
    ticket: str


class Reply(TypedDict):
    kind: Literal["reply"]
    ticket: str
    outcome: Outcome


class Drawing(TypedDict):
    title: str
    summary: str
    svg: str


class OtherRun(TypedDict):
    key: str
    name: str
    state: str


class RunStatus(TypedDict):
    name: str
    state: str
    compiling: bool
    step: int
    total_steps: int
    steps_per_epoch: int
    epochs: int
    examples_per_second: float | None
    seconds_left: float | None
    device: str
    device_reason: str
    error: str | None
    log: str
    behind: str | None
    others: list[OtherRun]


class Snapshot(TypedDict):
    """All that a run's view shows. A curve is float32 rows of (step, low, high, mean), since JSON has no NaN."""

    seq: int
    status: RunStatus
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


class FormChoices(TypedDict):
    title: str
    losses: list[str]
    optimizers: dict[str, float]
    """Each with its default learning rate."""
