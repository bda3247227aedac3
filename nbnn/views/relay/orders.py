"""Reads the server's orders on a thread of its own, which no cell holds up."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nbnn.exchange import Order

_SECONDS_BETWEEN_LOOKS = 0.05


class OrderReader:
    """It looks only between `listen(True)` and `listen(False)`. Otherwise there is no thread."""

    def __init__(self, path: Path, obey: Callable[[Order], None]) -> None:
        self._path, self._obey = path, obey
        self._listening: threading.Event | None = None

    def listen(self, wanted: bool) -> None:
        if wanted and self._listening is None:
            # What came while no run was active is out of date.
            start = self._path.stat().st_size
            self._listening = threading.Event()
            threading.Thread(target=self._serve, args=(start, self._listening), name="nbnn orders", daemon=True).start()
        elif not wanted and self._listening is not None:
            self._listening.set()
            self._listening = None

    def _serve(self, start: int, ended: threading.Event) -> None:
        unfinished = b""
        with self._path.open("rb", buffering=0) as file:
            file.seek(start)
            while not ended.is_set():
                # One system call, because after each a busy cell keeps the GIL for some milliseconds.
                *lines, unfinished = (unfinished + os.read(file.fileno(), 1 << 16)).split(b"\n")
                for line in lines:
                    try:
                        self._obey(json.loads(line))
                    except Exception:
                        logging.getLogger("nbnn").exception("An order from JupyterLab failed.")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
