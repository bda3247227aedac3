"""One thread for all open graphs. A run can start on any layers, from any cell, so they have to look for it."""

import threading
import time

from nbnn.events import Signal

_SECONDS_BETWEEN_LOOKS = 0.25


class Poller(Signal):
    """Emits a few times a second, for as long as it has listeners."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def keep_running(self) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="nbnn graphs", daemon=True)
                self._thread.start()

    def _serve(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                if not self._listeners:
                    self._thread = None
                    return
            self.emit()


POLLER = Poller()
