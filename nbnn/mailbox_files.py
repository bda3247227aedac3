"""The files through which a kernel and the Jupyter server talk, since a busy cell holds up the kernel's own channel.

The server names a private folder in the environment of its kernels. Each kernel process makes a mailbox in it:

    <mailbox>/status.json             a KernelReport, which the kernel replaces
    <mailbox>/orders.jsonl            an Order on each line, which the server appends
    <mailbox>/<view>.<edition>.still  the latest SavedStill of a view
    <mailbox>/<view>.mirror           its Mirror, while a page asks for that
"""

import json
import os
from pathlib import Path
from typing import Any, Literal, TypedDict

FOLDER_VARIABLE = "NBNN_STATUS_FOLDER"
STATUS, ORDERS, STILL_SUFFIX, MIRROR_SUFFIX = "status.json", "orders.jsonl", ".still", ".mirror"
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
VIEW_TYPE = "application/vnd.nbnn.view+json"
"""The JupyterLab extension draws an output that has this: the widget if it is live, or else the still."""


class RunReport(TypedDict):
    """Of a sweep too, whose steps are the trials that have ended."""

    kind: Literal["run", "sweep"]
    key: str
    name: str
    state: Literal["queued", "running", "paused", "finished", "stopped", "failed"]
    began: float
    step: int
    total_steps: int
    seconds_left: float | None
    curve: list[float | None]
    """The loss, thinned. None stands for a value that is not finite."""
    error: str | None
    trouble: str | None
    """Why a run that has ended is of no use, although it did not fail."""
    cell_id: str | None
    saved_to: str | None
    """The file to go on from. Until a resumed run has saved itself, that is the one that it came from."""
    resumed_from: str | None
    resume_code: str | None


class KernelReport(TypedDict):
    kernel_id: str
    pid: int
    notebook: str | None
    runs: list[RunReport]


class SteerRun(TypedDict):
    kind: Literal["pause", "resume", "stop"]
    key: str


class TellView(TypedDict):
    """A copy of what a widget has sent the usual way. The first to arrive counts."""

    kind: Literal["tell_view"]
    view: str
    request: Any


class MirrorView(TypedDict):
    """A page that cannot get the widget asks for its `Mirror`, again and again."""

    kind: Literal["mirror_view"]
    view: str
    ticket: str


Order = SteerRun | TellView | MirrorView


class Mirror(TypedDict):
    edition: int
    tickets: list[str]
    """Of the pages that have asked for it."""
    bundle: str
    state: dict[str, Any]
    """Bytes are written as {"base64": text}."""
    replies: list[Any]
    """To the latest urgent requests."""


class SavedStill(TypedDict):
    data: dict[str, Any]
    metadata: dict[str, Any]


def append_private(path: Path, content: object) -> None:
    """As a line of JSON, in one write, so that lines never mingle."""
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, PRIVATE_FILE)) as file:
        file.write(json.dumps(content).encode() + b"\n")
