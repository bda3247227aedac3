"""Does something in the background, soon after it is asked for, and not too often."""

import threading
import time
from collections.abc import Callable


class Throttle:
    """Each `poke` is followed by a call of `action`, which many pokes may share. Without pokes, its thread sleeps."""

    def __init__(self, action: Callable[[], None], seconds_between: float) -> None:
        self._action = action
        self._seconds_between = seconds_between
        self._poked = threading.Event()
        self._closed = False

    def start(self) -> None:
        threading.Thread(target=self._serve, name="nbnn view", daemon=True).start()

    def poke(self) -> None:
        if not self._poked.is_set():
            self._poked.set()

    def close(self) -> None:
        self._closed = True
        self._poked.set()

    def _serve(self) -> None:
        while self._poked.wait():
            self._poked.clear()
            if self._closed:
                return
            self._action()
            time.sleep(self._seconds_between)
