"""The few states of a run from which every other step can be replayed."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nbnn.graph.node import Array, Node
from nbnn.network.parameter import Parameter
from nbnn.runtime.store import Values
from nbnn.training.step.disk_arrays import DiskSlots, DiskValues, nbytes_of, written

MOST_CHECKPOINTS, MOST_BYTES = 64, 2**29
# Whatever they weigh: the first, the best, and the latest two, of which the later may be about to diverge.
_FEWEST_CHECKPOINTS = 4
MOST_BYTES_IN_MEMORY = MOST_BYTES // _FEWEST_CHECKPOINTS
"""Of one checkpoint. A larger one goes to disk."""


class Checkpoint(NamedTuple):
    """Dropout and the order of rows follow from the step, so this is all of a run's state."""

    step: int
    values: Values
    slots: Sequence[Array] | None
    """In the order of the step's. None stands for zeros."""
    is_jump: bool = False
    """Whether its weights were put there after that step, so that no replay leads to them."""


def bytes_in(arrays: Iterable[Node]) -> int:
    return sum(each.size * each.dtype.itemsize for each in arrays)


def is_large(arrays: Iterable[Node]) -> bool:
    return bytes_in(arrays) > MOST_BYTES_IN_MEMORY


def on_disk(checkpoint: Checkpoint, trained: Sequence[Parameter]) -> Checkpoint | None:
    """None if it is there already, or is small, or the disk does not take it. Frozen weights stay the model's."""
    if isinstance(checkpoint.values, DiskValues):
        return None
    arrays = [*(checkpoint.values[each] for each in trained), *(checkpoint.slots or ())]
    if nbytes_of(arrays) <= MOST_BYTES_IN_MEMORY:
        return None
    try:
        stored = written(arrays)
    except OSError:
        return None
    values = DiskValues({**checkpoint.values, **dict(zip(trained, stored, strict=False))})
    return checkpoint._replace(values=values, slots=checkpoint.slots and DiskSlots(stored[len(trained) :]))


def all_finite(values: Values, among: Iterable[Parameter] | None = None) -> bool:
    """One at a time, since they may lie on disk."""
    return all(np.isfinite(values[each]).all() for each in (values if among is None else among))


class Checkpoints:
    """Bounded in count and in bytes. They thin out evenly as a run grows."""

    def __init__(self, trained: Collection[Parameter]) -> None:
        self._trained = trained
        self.kept: list[Checkpoint] = []
        self.best_step: int | None = None
        """The checkpoint of this step is never thinned out."""

    def add(self, checkpoint: Checkpoint) -> None:
        # Steps only rise, and a jump comes after the state that training reached at its step.
        place = (checkpoint.step, checkpoint.is_jump)
        if any((each.step, each.is_jump) >= place for each in self.kept[-1:]):
            if not checkpoint.is_jump:
                return
            self.kept = self.kept[:-1]
        kept = [*self.kept, checkpoint]
        while len(kept) > _FEWEST_CHECKPOINTS and (len(kept) > MOST_CHECKPOINTS or self._bytes(kept) > MOST_BYTES):
            del kept[self._least_useful(kept)]
        self.kept = kept

    def leading_to(self, step: int) -> list[Checkpoint]:
        """Those on the way to the state that training reached at `step`, the nearest last."""
        return [each for each in self.kept if (each.step, each.is_jump) <= (step, False)]

    def needed_for(self, step: int) -> list[Checkpoint]:
        """The fewest that keep every earlier step within reach."""
        earlier = [each for each in self.kept if each.step < step]
        return [*earlier[:1], *filter(self._is_needed, earlier[1:])]

    def _is_needed(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.is_jump or checkpoint.step == self.best_step

    def _least_useful(self, kept: Sequence[Checkpoint]) -> int:
        """The one that leaves the shortest gap. If only jumps are left, the earliest steps go out of reach."""
        spare = [place for place in range(1, len(kept) - 2) if not self._is_needed(kept[place])]
        return min(spare, key=lambda place: kept[place + 1].step - kept[place - 1].step, default=0)

    def _bytes(self, checkpoints: Iterable[Checkpoint]) -> int:
        """Frozen parameters are shared with the model."""
        weights = bytes_in(parameter.node for parameter in self._trained)
        return sum(weights + nbytes_of(each.slots or ()) for each in checkpoints)
