"""A run's curves, thinned, and read a piece at a time."""

from collections import defaultdict

import numpy as np

from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.views.run.thinning import ThinCurve


class Curves:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.by_name: dict[str, ThinCurve] = defaultdict(ThinCurve)
        self._epoch_steps: Array = np.empty(0)

    def read(self) -> dict[str, int]:
        """Take in what is new, and return the first changed row of each curve that grew."""
        start = self.by_name["loss"].count
        arrays = self._run.curves(start)
        losses, epoch_steps = arrays.pop("loss"), arrays.pop("epoch_step")
        seen, self._epoch_steps = self._epoch_steps, epoch_steps
        if len(seen) and (len(epoch_steps) < len(seen) or epoch_steps[len(seen) - 1] != seen[-1]):
            # A run that ended in mid-epoch was extended, which withdraws that epoch's values.
            self.by_name.update({name: ThinCurve() for name in arrays})
        news = {"loss": (np.arange(start, start + len(losses)) + 1, losses)}
        for name, values in arrays.items():
            known = self.by_name[name].count
            news[name] = epoch_steps[known:], values[known:]
        return {name: self.by_name[name].extend(*points) for name, points in news.items() if len(points[0])}
