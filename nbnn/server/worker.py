"""A process that draws for the server. Graphviz holds the GIL, so a thread would stop the event loop."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import cast

from nbnn.server.messages import Draw, FileAnswer, Picture, Refused

_SECONDS_IDLE = 600
_SECONDS_OF_PATIENCE = 120


class Worker:
    """It starts at the first question, and ends after a while without any, or with the server, whose pipe closes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        # One thread, so that questions take turns. Asyncio's own subprocesses do not work in Jupyter on Windows.
        self._thread = ThreadPoolExecutor(1, "nbnn worker")
        self._turn = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None

    async def ask(self, path: Path, question: Draw | Picture) -> FileAnswer:
        loop = asyncio.get_running_loop()
        async with self._turn:
            self._end_after(_SECONDS_OF_PATIENCE)
            try:
                return await loop.run_in_executor(self._thread, self._converse, path, question)
            finally:
                self._end_after(_SECONDS_IDLE)

    def _end_after(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._end)

    def _end(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._thread.submit(self._clear_away)

    def _clear_away(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.communicate()

    def _converse(self, path: Path, question: Draw | Picture) -> FileAnswer:
        if self._process is None or self._process.poll() is not None:
            self._clear_away()
            # With -P, no file in the served folder can stand in for a module. A new session keeps Ctrl+C away.
            command = [sys.executable, "-P", "-m", "nbnn.server.drawing"]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        questions, answers = self._process.stdin, self._process.stdout
        assert questions is not None and answers is not None
        with suppress(OSError, ValueError):
            questions.write(json.dumps([str(path), question]).encode() + b"\n")
            questions.flush()
            return cast(FileAnswer, json.loads(answers.readline()))
        self._clear_away()
        return Refused(kind="refused", message=f"Drawing {path} took too long, or too much memory.")
