"""What the kernel and the browser say to each other. extension/src/messages.ts mirrors it, name for name."""

from typing import Literal, TypedDict

from nbnn.views.file_messages import FileCommand, FileOutcome
from nbnn.views.graph.messages import GraphCommand, GraphOutcome
from nbnn.views.run.messages import RunCommand, RunOutcome


class FormFields(TypedDict):
    """As typed. The kernel parses them, so that there is one set of rules."""

    loss: str
    optimizer: str
    learning_rate: str
    batch_size: str
    epochs: str
    validation_split: str
    weights: Literal["fresh", "present", "earlier"]


class Start(TypedDict):
    kind: Literal["start"]
    fields: FormFields
    after: int
    """How many tries the browser knows of."""


class UseFields(TypedDict):
    kind: Literal["edit_form", "find_rate"]
    fields: FormFields


class ChooseTry(TypedDict):
    kind: Literal["show_try", "use_weights"]
    place: int
    """-1 stands for the weights before the tries."""


Command = RunCommand | FileCommand | GraphCommand | Start | UseFields | ChooseTry


class Done(TypedDict):
    kind: Literal["done"]
    message: str


class Failed(TypedDict):
    kind: Literal["failed"]
    message: str


class FoundRate(TypedDict):
    kind: Literal["found_rate"]
    rate: str
    text: str
    svg: str


Outcome = Done | Failed | FoundRate | RunOutcome | FileOutcome | GraphOutcome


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


class FormChoices(TypedDict):
    title: str
    losses: list[str]
    optimizers: dict[str, float]
    """Each with its default learning rate."""


class FormStatus(TypedDict):
    """`shown` and `held` are places among the tries, or -1."""

    tries: list[str]
    shown: int
    held: int
    """The one whose weights the model has."""
    under_way: FormFields | None
    has_earlier: bool
    holds_earlier: bool
