"""What the graph's widget and the kernel say to each other. extension/src/graph/messages.ts mirrors it."""

from typing import Literal, TypedDict

Colouring = Literal["kind", "parameters", "arithmetic", "time", "health"]
Action = Literal["insert", "branch", "merge", "replace", "duplicate", "remove", "cut", "keep", "freeze"]


class Plain(TypedDict):
    kind: Literal["fold_all", "undo", "undo_anyway", "redo", "dismiss", "code"]


class Fold(TypedDict):
    kind: Literal["fold", "unfold", "reveal"]
    key: str


class Find(TypedDict):
    kind: Literal["find"]
    query: str


class Export(TypedDict):
    kind: Literal["export"]
    format: Literal["svg", "png", "dot"]


class Inspect(TypedDict):
    kind: Literal["inspect"]
    key: str
    afresh: bool
    """Whether to compute the activations again, if the weights have changed."""


class Configure(TypedDict):
    """The value is as typed. The kernel parses it, so that there is one set of rules."""

    kind: Literal["configure"]
    key: str
    setting: str
    text: str


class Palette(TypedDict):
    """Asks what an action can be done with. `other` is the key of a second box."""

    kind: Literal["palette"]
    action: Action
    key: str
    other: str | None


class Build(TypedDict):
    """`text` is a choice from the palette, as the user may have changed it."""

    kind: Literal["build"]
    action: Action
    key: str
    other: str | None
    text: str


class SetShapes(TypedDict):
    kind: Literal["set_shapes"]
    shapes: dict[str, str]


class Colour(TypedDict):
    kind: Literal["colour"]
    colouring: Colouring


GraphCommand = Plain | Fold | Find | Export | Inspect | Configure | Palette | Build | SetShapes | Colour


class Match(TypedDict):
    key: str
    name: str
    caption: str


class Found(TypedDict):
    kind: Literal["found"]
    matches: list[Match]
    total: int


class Choice(TypedDict):
    text: str
    fits: bool
    result: str


class Choices(TypedDict):
    kind: Literal["choices"]
    choices: list[Choice]


class Built(TypedDict):
    kind: Literal["built"]
    key: str | None
    """The box to go on from."""


class Exported(TypedDict):
    kind: Literal["exported"]
    name: str
    base64: str


class Code(TypedDict):
    kind: Literal["code"]
    code: str


class Fact(TypedDict):
    label: str
    value: str


class Setting(TypedDict):
    name: str
    control: Literal["text", "switch", "choice"]
    text: str
    choices: list[str]


class Figure(TypedDict):
    """An array as a histogram from `low` to `high`, and as a PNG in base64 if it holds maps or filters."""

    title: str
    summary: str
    counts: list[int]
    low: str
    high: str
    image: str | None


class Inspected(TypedDict):
    kind: Literal["inspected"]
    key: str
    name: str
    caption: str
    folded: bool
    actions: list[Action]
    settings: list[Setting]
    facts: list[Fact]
    health: list[Fact]
    figures: list[Figure]
    remarks: list[str]


GraphOutcome = Found | Choices | Built | Exported | Code | Inspected


class Drawing(TypedDict):
    title: str
    summary: str
    svg: str


class Remedy(TypedDict):
    description: str
    code: str


class Script(TypedDict):
    """The code of some edits. The `id`s of one model's scripts are alike up to their colon."""

    id: str
    code: str


class Note(TypedDict):
    """What the last edit did, or why it was refused. `key` is that of the box at fault."""

    tone: Literal["edited", "refused", "would_discard", "mistake"]
    text: str
    remedies: list[Remedy]
    key: str | None


class GraphStatus(TypedDict):
    revision: int
    """Rises whenever the inspector should ask again."""
    is_model: bool
    colourings: list[Colouring]
    locked: str | None
    """Why nothing can be edited now."""
    undo: str | None
    redo: str | None
    can_build: bool
    can_merge: bool
    scripts: list[Script]
    note: Note | None
    shapeless: list[str]
    """The names of the inputs that have no shape."""
    previews: dict[str, str]
    """By the key of a box, a small PNG of its activations, in base64."""


class Readout(TypedDict):
    """Figures that take the place of a box's parameter count and caption. `heat`, from 0 to 1, gives its colour."""

    top: str
    left: str | None
    right: str
    heat: float | None
    flag: str | None


class Overlay(TypedDict):
    """It is painted onto the drawing, so it can change without a new layout. Readouts are by the key of their box."""

    colouring: Colouring
    legend: str
    readouts: dict[str, Readout]
