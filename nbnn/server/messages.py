"""What JupyterLab and the server say to each other. extension/src/lab/messages.ts mirrors it, name for name."""

from typing import Any, Literal, TypedDict

from nbnn.mailbox_files import RunReport


class ListArrays(TypedDict):
    kind: Literal["list"]


class Measure(TypedDict):
    """The answer covers as many arrays, from the `first`, as can be read in a moment."""

    kind: Literal["measure"]
    version: str
    first: int


class Compare(TypedDict):
    """Like Measure. The arrays that only the other file has come last."""

    kind: Literal["compare"]
    version: str
    other: str
    first: int


class Verify(TypedDict):
    kind: Literal["verify"]
    version: str


class Picture(TypedDict):
    kind: Literal["picture"]
    version: str
    name: str


class Draw(TypedDict):
    """A command of the graph widget, or none. The shapes that the user gave let the server open the file again."""

    kind: Literal["draw"]
    viewer: str
    shapes: dict[str, str]
    command: Any


FileQuestion = ListArrays | Measure | Compare | Verify | Picture | Draw


class ArrayRow(TypedDict):
    name: str
    shape: list[int] | None
    dtype: str
    storage: str
    size: int
    bytes: int


class Listed(TypedDict):
    kind: Literal["listed"]
    version: str
    """Differs once the file has changed."""
    bytes: int
    holds_model: bool
    arrays: list[ArrayRow]


class Spread(TypedDict):
    """The range is that of the finite values."""

    low: float | None
    high: float | None
    nans: int
    infinities: int
    remark: str | None


class Measured(TypedDict):
    kind: Literal["measured"]
    spreads: list[Spread]


class Difference(TypedDict):
    """With a remark, the arrays could not be compared. `largest` and `relative` are about finite values."""

    name: str
    remark: str | None
    size: int
    changed: int
    sign_flips: int
    largest: float | None
    relative: float | None


class Differences(TypedDict):
    kind: Literal["differences"]
    total: int
    rows: list[Difference]


class Verified(TypedDict):
    kind: Literal["verified"]


class Pictured(TypedDict):
    kind: Literal["pictured"]
    figure: Any
    heat_map: str | None
    """A PNG in base64."""
    caption: str
    limit: str
    """The value at which the heat map has its full colour."""


class Drawn(TypedDict):
    kind: Literal["drawn"]
    state: Any
    outcome: Any
    code: str
    """The cell that loads the model."""


class Refused(TypedDict):
    """The fault lies with the file, so it is an answer and no HTTP error."""

    kind: Literal["refused"]
    message: str


FileAnswer = Listed | Measured | Differences | Verified | Pictured | Drawn | Refused


class LastSave(TypedDict):
    step: int
    time: float


class ListedRun(TypedDict):
    mailbox: str
    kernel_id: str
    notebook: str | None
    """Its latest known path on the server."""
    kernel_lives: bool
    save: LastSave | None
    """For a run that was cut off, if its file is still there."""
    report: RunReport


class Overview(TypedDict):
    runs: list[ListedRun]
    stills: dict[str, int]
    """The latest edition, by the address of the view."""


class Dismiss(TypedDict):
    kind: Literal["dismiss"]
    key: str
