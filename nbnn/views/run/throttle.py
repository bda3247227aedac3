"""Does something in the background, soon after it is asked for, and not too often."""

import threading
import time
from collections.abc import Callable


class Throttle:
    """Each `poke` is followed by a call of `action`, which many pokes may share. Without pokes, its thread sleeps."""

    def __init__(self, action: Callable[[], None], seconds_between: float) -> None:
        self._action = action
        self._seconds_between = seconds_between
        self.patience = 0.0
        """How much longer a poke may wait, unless somebody calls `hurry`."""
        self._poked, self._hurried = threading.Event(), threading.Event()
        self._closed = False

    def start(self) -> None:
        threading.Thread(target=self._serve, name="nbnn view", daemon=True).start()

    def poke(self) -> None:
        if not self._poked.is_set():
            self._poked.set()

    def hurry(self) -> None:
        self._hurried.set()
        self.poke()

    def close(self) -> None:
        self._closed = True
        self.hurry()

    def _serve(self) -> None:
        while self._poked.wait():
            self._hurried.clear()
            self._poked.clear()
            if self._closed:
                return
            self._action()
            time.sleep(self._seconds_between)
            self._hurried.wait(self.patience)
