"""The views that a kernel has put into cells: keeps their stills current, and closes those that are gone."""

import atexit
import threading
import time
import uuid
from typing import Any

from nbnn.mailbox_files import VIEW_TYPE, WIDGET_TYPE
from nbnn.views.relay.mailbox import own_mailbox
from nbnn.views.still import MimeBundle
from nbnn.views.view import CLICKED, View

MOST_LIVE_VIEWS = 100
_FIRST_INTERIM_SECONDS, _LONGEST_INTERIM_SECONDS = 10, 600


def running_cell(shell: Any) -> str | None:
    """During a click, that of the view."""
    if (view := CLICKED.get(None)) is not None:
        return view.cell_id
    cell_id: str | None = shell.get_parent().get("metadata", {}).get("cellId")
    return cell_id


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()


def _still_of(view: View) -> MimeBundle:
    done = "\n".join(["# Done in this view", *view.calls]) if view.calls else ""
    return view.still().with_details(done).mimebundle()


def live_bundle(view: View) -> MimeBundle:
    """The widget, and its still for hosts that cannot show widgets."""
    data, metadata = _still_of(view)
    widget_data, widget_metadata = view._repr_mimebundle_() or ({}, {})
    return widget_data | data, widget_metadata | metadata


class Output:
    """One view in one cell."""

    def __init__(self, shell: Any, view: View) -> None:
        self.view = view
        self.cell_id = view.cell_id = running_cell(shell)
        self._shell = shell
        self._display_id = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._edition, self._calls = view.edition(), len(view.calls)
        self._updates = 0
        self._began = time.monotonic()
        self._interim_due = self._began + _FIRST_INTERIM_SECONDS
        self._publish(live_bundle(view), update=False)
        view.still_changed.connect(self.refresh)
        view.still_changed.connect(self._keep_interim_still)

    @property
    def _is_live(self) -> bool:
        return self.view.comm is not None and not _is_exiting()

    def finish_drawing(self) -> None:
        with self._lock:
            pass

    def refresh(self) -> None:
        with self._lock:
            if self._is_live and (now := (self.view.edition(), len(self.view.calls))) != (self._edition, self._calls):
                self._edition, self._calls = now
                self._publish(live_bundle(self.view), update=True)

    def close(self, *, leave_still: bool) -> None:
        with self._lock:
            if leave_still:
                self._publish(_still_of(self.view), update=True)
            elif mailbox := own_mailbox():
                mailbox.drop_still(self.view.key)
            self.view.close()

    def _keep_interim_still(self) -> None:
        """In case the kernel dies in mid-run. Drawing takes the GIL, so it is done ever more seldom."""
        now = time.monotonic()
        if self._edition is None and now > self._interim_due and self.view.address is not None:
            self._interim_due = now + min(now - self._began, _LONGEST_INTERIM_SECONDS)
            with self._lock:
                if self._is_live:
                    self._number_and_keep(live_bundle(self.view), update=True)

    def _number_and_keep(self, bundle: MimeBundle, *, update: bool) -> None:
        self._updates += update
        if WIDGET_TYPE in bundle[0]:
            bundle[0][VIEW_TYPE] = {"address": self.view.address, "edition": self._updates}
        if update and (mailbox := own_mailbox()):
            mailbox.keep_still(self.view.key, self._updates, bundle)

    def _publish(self, bundle: MimeBundle, *, update: bool) -> None:
        self._number_and_keep(bundle, update=update)
        if not _is_exiting():
            self._shell.display_pub.publish(*bundle, transient={"display_id": self._display_id}, update=update)


class Outputs:
    """ipywidgets keeps every widget until it is closed, and a view keeps its model, and a run its data."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._open: list[Output] = []
        shell.events.register("pre_run_cell", self._close_those_in_cell)
        # Under nbconvert the kernel may end with the cell, before a background thread has sent the last still.
        shell.events.register("post_run_cell", self._refresh)
        # This one follows clicks too. A new still then would rebuild the widget under the user's hands.
        shell.events.register("post_execute", self._catch_up)
        # Python ends a daemon thread by unwinding it, which aborts the process if it is in matplotlib's C++.
        atexit.register(self._finish_drawing)

    def show(self, view: View) -> None:
        self._open.append(Output(self._shell, view))
        # Deleted cells, and hosts that do not say which cell runs, are caught by this bound.
        if len(self._open) > MOST_LIVE_VIEWS:
            self._open.pop(0).close(leave_still=True)

    def _close_those_in_cell(self, info: Any) -> None:
        for output in [each for each in self._open if info.cell_id and each.cell_id == info.cell_id]:
            self._open.remove(output)
            output.close(leave_still=False)

    def _finish_drawing(self) -> None:
        for output in tuple(self._open):
            output.finish_drawing()

    def _catch_up(self) -> None:
        for output in tuple(self._open):
            output.view.catch_up()

    def _refresh(self, _result: Any) -> None:
        for output in tuple(self._open):
            output.refresh()
