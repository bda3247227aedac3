"""A copy of a widget's state for the server, from which a reloaded page draws it while a cell holds the kernel."""

import threading
import time
from collections import deque
from typing import Any

from nbnn import mailbox_files
from nbnn.views.messages import Reply
from nbnn.views.relay.mailbox import own_mailbox

# A page in the background asks seldom, and must still see the end of a run.
_SECONDS_KEPT_UP = 600
_MOST_PAGES, _MOST_REPLIES = 8, 20


class Mirror:
    """It writes nothing until a page asks for it."""

    def __init__(self, widget: Any) -> None:
        self._widget = widget
        self._tickets: deque[str] = deque(maxlen=_MOST_PAGES)
        self._replies: deque[Reply] = deque(maxlen=_MOST_REPLIES)
        self._edition, self._until = 0, 0.0
        self._lock = threading.Lock()

    def ask(self, ticket: str) -> None:
        self._until = time.monotonic() + _SECONDS_KEPT_UP
        if ticket not in self._tickets:
            self._tickets.append(ticket)
            self.write()

    def write(self, reply: Reply | None = None) -> None:
        if time.monotonic() > self._until or (mailbox := own_mailbox()) is None:
            return
        with self._lock:
            self._edition += 1
            self._replies.extend([reply] if reply else [])
            mirror = mailbox_files.Mirror(
                edition=self._edition,
                tickets=list(self._tickets),
                bundle=self._widget.bundle,
                state={name: value for name, value in self._widget.get_state().items() if not name.startswith("_")},
                replies=list(self._replies),
            )
            mailbox.keep_mirror(self._widget.key, mirror)
