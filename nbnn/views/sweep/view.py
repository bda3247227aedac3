"""The sweep's widget."""

from collections.abc import Hashable

from nbnn.sweeps.sweep import Sweep
from nbnn.views import others
from nbnn.views.comparison.view import Following
from nbnn.views.messages import Command, Outcome
from nbnn.views.sweep.leaderboard import Board
from nbnn.views.view import DONE


class SweepView(Following):
    bundle = "sweep"

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        super().__init__(Board(sweep), [each.changed for each in (sweep, *others.active_beside(sweep))])

    def edition(self) -> Hashable:
        return None if self._sweep.state == "running" else self._sweep.state

    def perform(self, command: Command) -> Outcome:
        match command["kind"]:
            case "stop":
                others.stop(self._sweep)
            case "stop_other":
                others.stop_other(self._sweep, command["key"])
            case _:
                return super().perform(command)
        return DONE
