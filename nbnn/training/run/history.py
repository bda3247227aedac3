"""A run's curves, as users get them."""

from collections.abc import Mapping
from typing import Any, Literal, NoReturn

import numpy as np

from nbnn.graph.node import Array

_NO_LOSSES, _NO_STEPS = np.empty(0, np.float32), np.empty(0, np.int64)


class History(dict[str, Array]):
    """A table: "loss", the metrics and their "val_" twins each have a value for each epoch.

    An iterator has no epochs, so unless it is validated, a run on one has a value for each step instead.
    Further names say their unit, and are not among the keys: "step_loss", "epoch_loss" and the like for each measure,
    and "epoch_step", the step at which each epoch ended.
    """

    def __init__(
        self,
        by_epoch: Mapping[str, Array] | None = None,
        epoch_step: Array = _NO_STEPS,
        step_loss: Array = _NO_LOSSES,
        by_step: Mapping[str, Array] | None = None,
    ) -> None:
        self.by_epoch, self.step_loss = dict(by_epoch or {}), step_loss
        """By name, the loss of an output that is called "step" comes first."""
        super().__init__(by_step or self.by_epoch)
        named = {f"epoch_{name}": values for name, values in self.by_epoch.items()}
        self._with_unit = named | {"epoch_step": epoch_step, "step_loss": step_loss}

    def __missing__(self, name: str) -> Array:
        return self._with_unit[name]

    @property
    def history(self) -> NoReturn:
        raise AttributeError('The run has the curves: run = model.fit(...), and then run.history["loss"].')

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, self._with_unit.get(name, default))

    def to_frame(self, by: Literal["epoch", "step"] = "epoch") -> Any:
        """A pandas frame with a row for each epoch, in which "loss" is its mean, or with a row for each step.

        By step, the values of an epoch stand at its last step, and are NaN elsewhere.
        """
        import pandas as pd

        if by not in ("epoch", "step"):
            raise ValueError(f'A history converts by "epoch" or by "step", but got {by!r}.')
        ends, losses = self["epoch_step"], self.step_loss
        epochs = pd.DataFrame({"step": ends, **self.by_epoch}, pd.RangeIndex(1, len(ends) + 1, name="epoch"))
        if by == "epoch":
            return epochs
        steps = pd.DataFrame({"loss": losses}, pd.RangeIndex(1, len(losses) + 1, name="step"))
        steps.insert(0, "epoch", np.searchsorted(ends, steps.index) + 1)
        return steps.join(epochs.set_index("step").rename(columns={"loss": "epoch_loss"}))
