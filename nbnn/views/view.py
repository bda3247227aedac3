"""The base of the widgets: their front-end bundle, their still, and the requests from their buttons."""

import secrets
import threading
import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, cast

import anywidget
import traitlets

from nbnn.context import Setting
from nbnn.errors import NbnnError
from nbnn.events import Signal
from nbnn.views.messages import Begun, Command, Done, Failed, Outcome, Reply, Request
from nbnn.views.relay.mailbox import own_mailbox
from nbnn.views.relay.mirror import Mirror
from nbnn.views.still import Still

DONE = Done(kind="done", message="")

CLICKED: "ContextVar[View]" = ContextVar("clicked")
"""The view whose button is being obeyed."""

_STATIC = Path(__file__).parent / "static"
_MOST_TICKETS = 1000
_VIEWS: "weakref.WeakValueDictionary[str, View]" = weakref.WeakValueDictionary()


class View(anywidget.AnyWidget):
    bundle: ClassVar[str]
    """The name of its entry point in extension/src/widgets."""
    slow_commands: ClassVar[frozenset[str]] = frozenset(
        {"list_files", "save", "preview", "load", "start_upload", "put_piece", "finish_upload", "get_piece"}
    )
    """The kinds that get a thread, so that no click keeps the kernel from its cells."""
    urgent_commands: ClassVar[frozenset[str]] = frozenset(
        {"pause", "resume", "stop", "stop_other", "replace_previous", "set_rate", "sync"}
    )
    """The kinds that the JupyterLab extension also sends through the server, past a busy cell."""

    shortcut = traitlets.Dict().tag(sync=True)

    _esm = traitlets.Unicode().tag(sync=True)
    _css = traitlets.Unicode().tag(sync=True)

    def __init__(self, **state: Any) -> None:
        self.still_changed = Signal()
        self.key = secrets.token_hex(8)
        self.address = (mailbox := own_mailbox()) and f"{mailbox.name}/{self.key}"
        """Where the server reaches it, if it can."""
        self.cell_id: str | None = None
        """That of its output. A view inside another has none."""
        self.calls: list[str] = []
        """What its buttons have done that its picture does not show, as Python."""
        self._answered: deque[str] = deque(maxlen=_MOST_TICKETS)
        self._answering = threading.Lock()
        state["shortcut"] = {"address": self.address, "kinds": sorted(self.urgent_commands)}
        # With its key as its id, a widget inside another can be found by the reference to it.
        state |= {"model_id": self.key, "_esm": _read_static(f"{self.bundle}.js")}
        super().__init__(_css=_read_static(f"{self.bundle}.css"), **state)
        self._mirror: Mirror | None = None
        self.on_msg(self._answer)
        _VIEWS[self.key] = self

    def still(self) -> Still:
        """What the notebook keeps, for readers without a kernel."""
        raise NotImplementedError

    def renew_still(self) -> None:
        """After a click. Without the extension, that would rebuild the widget under the user's hands, so it waits."""
        if self.address is not None:
            self.still_changed.emit()

    def catch_up(self) -> None:
        """Show what a cell or a click has changed, if that was put off."""

    def edition(self) -> Hashable:
        """Differs whenever the notebook should get a new still. It is asked after every cell, so it is cheap."""
        raise NotImplementedError

    def perform(self, command: Command) -> Outcome:
        raise ValueError(f"This view cannot {command['kind']}.")

    def be_mirrored(self, ticket: str) -> None:
        """A page asks for this again and again, for as long as it has to do without the widget."""
        if self._mirror is None:
            mirror = self._mirror = Mirror(self)
            self.observe(lambda _: mirror.write())
        self._mirror.ask(ticket)

    def answer_urgent(self, request: Request) -> None:
        """A request may come twice, by two ways and on two threads. It acts once."""
        with self._answering:
            if request["command"]["kind"] in self.urgent_commands and request["ticket"] not in self._answered:
                self._answered.append(request["ticket"])
                reply = self._reply(request["ticket"], request["command"])
                if self._mirror is not None:
                    self._mirror.write(reply)

    def _answer(self, _widget: object, request: Request, buffers: Sequence[memoryview]) -> None:
        command = cast(Command, {**request["command"], "data": buffers[0]}) if buffers else request["command"]
        if command["kind"] in self.urgent_commands:
            self.answer_urgent(request)
        elif command["kind"] in self.slow_commands:
            self.send(Begun(kind="begun", ticket=request["ticket"]))
            threading.Thread(target=self._reply, args=(request["ticket"], command), name="nbnn click").start()
        else:
            self._reply(request["ticket"], command)

    def _reply(self, ticket: str, command: Command) -> Reply:
        try:
            with Setting(CLICKED, self):
                outcome = self.perform(command)
        except Exception as error:
            # Raised here, it would go to a log that nobody reads.
            outcome = Failed(kind="failed", message=describe(error))
        fields = dict(outcome)
        buffers = [fields.pop("data")] if "data" in fields else []
        self.send(reply := Reply(kind="reply", ticket=ticket, outcome=cast(Outcome, fields)), buffers)
        return reply

    def close(self) -> None:
        if self.comm is not None:
            # Every widget has a second one for its layout, which ipywidgets would keep for ever.
            self.layout.close()
        super().close()


def view_by_key(key: str) -> View | None:
    view = _VIEWS.get(key)
    return None if view is None or view.comm is None else view


def describe(error: BaseException) -> str:
    """nbnn's own errors explain themselves. Others need their type."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) if isinstance(error, NbnnError | ValueError) else f"{type(error).__name__}: {error}"


@cache
def _read_static(name: str) -> str:
    try:
        return (_STATIC / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise NbnnError("The views are not built. In extension/, run `npm install && npm run build`.") from None
