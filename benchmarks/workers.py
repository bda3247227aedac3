"""A process for each contender, frozen between its turns, so that its spinning threads cannot slow the others."""

import atexit
import importlib
import os
import pickle
import select
import signal
import statistics
import subprocess
import sys
from collections.abc import Mapping

ROUNDS = 3
OUTCLASSED = 5
"""A peer that takes this many times as long as the best peer is measured once."""


class Worker:
    """Calls functions of one module in a process that starts with the first call. A call may take `limit` seconds."""

    def __init__(self, module: str, python: str = sys.executable, limit: float = 120, **environment: str) -> None:
        self.limit = limit
        self._command, self._environment = [python, __file__, module], environment | {"TQDM_DISABLE": "1"}
        self._process = None

    def call(self, function, *arguments):
        """If the result is a function, it stays in the worker, for `measure`."""
        if self._process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(self._command, env=os.environ | self._environment, **pipes)
            # A frozen process cannot notice that its parent has gone.
            atexit.register(self.close)
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        process = self._process
        process.send_signal(signal.SIGCONT)
        pickle.dump((function, arguments), process.stdin)
        process.stdin.flush()
        if not select.select([process.stdout], [], [], self.limit)[0]:
            self.close()
            raise TimeoutError(f"{self._command[-1]} took over {self.limit:g} s.")
        try:
            result = pickle.load(process.stdout)
        except EOFError:
            self.close()
            raise ChildProcessError(f"{self._command[-1]} ended in {function}{arguments}.") from None
        process.send_signal(signal.SIGSTOP)
        return result

    def measure(self) -> float:
        return self.call(None)

    def close(self) -> None:
        if self._process is not None:
            with self._process as process:
                process.kill()
            self._process = None


def in_new_process(module: str, function: str, *arguments):
    worker = Worker(module, limit=600)
    try:
        return worker.call(function, *arguments)
    finally:
        worker.close()


def race(entries: Mapping[str, tuple]) -> dict:
    """The median seconds of each entry, or None if it hit its time limit.

    An entry is a worker, the name of a function that gives a timer, and its arguments. The first is nbnn's.
    """
    trials = {}
    for label, (worker, *call) in entries.items():
        try:
            worker.call(*call)
            trials[label] = [worker.measure()]
        except TimeoutError:
            if not trials:
                raise
    ours, *peers = trials
    bar = OUTCLASSED * min(trials[label][0] for label in peers)
    remaining = [ours, *(label for label in peers if trials[label][0] <= bar)]
    for label in remaining * (ROUNDS - 1):
        trials[label].append(entries[label][0].measure())
    return {label: statistics.median(trials[label]) if label in trials else None for label in entries}


def _serve(module_name: str) -> None:
    # What libraries print must not mix with the replies.
    replies, kept = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)
    module = importlib.import_module(module_name)
    while sys.stdin.buffer.peek():
        function, arguments = pickle.load(sys.stdin.buffer)
        if function is None:
            result = kept()
        else:
            kept = result = None
            result = getattr(module, function)(*arguments)
            if callable(result):
                kept, result = result, None
        pickle.dump(result, replies)
        replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
