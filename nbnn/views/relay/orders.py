"""Reads the server's orders on a thread of its own, which no cell holds up."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from nbnn.mailbox_files import Order
from nbnn.process.switch_interval import hurried

_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_OF_HURRY = 0.4


class OrderReader:
    """It looks only between `listen(True)` and `listen(False)`. Otherwise there is no thread."""

    def __init__(self, path: Path, obey: Callable[[Order], None]) -> None:
        self._path, self._obey = path, obey
        self._listening: threading.Event | None = None

    def listen(self, wanted: bool) -> None:
        if wanted and self._listening is None:
            # What came while no run was active is out of date.
            file = self._path.open("rb", buffering=0)
            file.seek(0, os.SEEK_END)
            self._listening = threading.Event()
            threading.Thread(target=self._serve, args=(file, self._listening), name="nbnn orders", daemon=True).start()
        elif not wanted and self._listening is not None:
            self._listening.set()
            self._listening = None

    def _serve(self, file: BinaryIO, ended: threading.Event) -> None:
        unfinished = b""
        with file:
            while not ended.is_set():
                # One system call, because after each a busy cell keeps the GIL for some milliseconds.
                *lines, unfinished = (unfinished + os.read(file.fileno(), 1 << 16)).split(b"\n")
                if lines:
                    _hurry()
                for line in lines:
                    try:
                        self._obey(json.loads(line))
                    except Exception:
                        logging.getLogger("nbnn").exception("An order from JupyterLab failed.")
                time.sleep(_SECONDS_BETWEEN_LOOKS)


def _hurry() -> None:
    """For a moment, make a busy cell give up the GIL sooner: pausing a run and showing it takes dozens of turns."""
    moment = ExitStack()
    moment.enter_context(hurried())
    threading.Timer(_SECONDS_OF_HURRY, moment.close).start()
