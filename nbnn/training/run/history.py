"""A run's curves, as users get them."""

from typing import Any, Literal

import numpy as np

from nbnn.graph.node import Array


class History(dict[str, Array]):
    """The curve "loss" has a value for each step, and the others one for each epoch."""

    def to_frame(self, by: Literal["epoch", "step"] = "epoch") -> Any:
        """A pandas frame with a row for each epoch, in which "loss" is its mean, or with a row for each step.

        By step, the values of an epoch stand at its last step, and are NaN elsewhere.
        """
        import pandas as pd

        if by not in ("epoch", "step"):
            raise ValueError(f'A history converts by "epoch" or by "step", but got {by!r}.')
        epochs = pd.DataFrame({name: values for name, values in self.items() if name != "loss"})
        epochs.index = pd.RangeIndex(1, len(epochs) + 1, name="epoch")
        if by == "epoch" or not self:
            return epochs.rename(columns={"epoch_step": "step", "epoch_loss": "loss"})
        steps = pd.DataFrame({"loss": self["loss"]}, pd.RangeIndex(1, len(self["loss"]) + 1, name="step"))
        steps.insert(0, "epoch", np.searchsorted(self["epoch_step"], steps.index) + 1)
        return steps.join(epochs.set_index("epoch_step"))
