"""The sweep's widget."""

import threading
from collections.abc import Hashable

from nbnn.sweeps.sweep import Sweep
from nbnn.views.comparison.view import Following
from nbnn.views.messages import Command, Outcome
from nbnn.views.sweep.leaderboard import Board
from nbnn.views.view import DONE


class SweepView(Following):
    bundle = "sweep"

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        super().__init__(Board(sweep), [sweep.changed])

    def edition(self) -> Hashable:
        return None if self._sweep.state == "running" else self._sweep.state

    def perform(self, command: Command) -> Outcome:
        if command["kind"] != "stop":
            return super().perform(command)
        # A click must not hold the kernel while the trials hand in their weights.
        threading.Thread(target=self._sweep.stop, name="nbnn click").start()
        return DONE
