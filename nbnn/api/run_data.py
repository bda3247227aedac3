"""Opens the data of a call, and divides that of a run into the rows to train on and those to validate on."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from nbnn.data.arrays import without_free_rows
from nbnn.data.batches import Parts, Signature
from nbnn.data.dataset import Dataset
from nbnn.data.in_memory import InMemory
from nbnn.data.kinds import open_dataset, validation_parts
from nbnn.data.sources import RunLength, has_one_cursor
from nbnn.data.splits import Split
from nbnn.errors import ShapeError
from nbnn.graph.shapes import public
from nbnn.network.network import Network
from nbnn.runtime.inference import refuse_time_major
from nbnn.training.objective.batch_checks import ClassNames, checked_for
from nbnn.training.objective.objective import Objective, Weighted
from nbnn.training.run.controller import Controller
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.settings import checked_number


def opened(network: Network, given: Parts, **settings: Any) -> Dataset:
    return _opened_as(Signature.of(network), given, **settings)


def _opened_as(signature: Signature, given: Parts, **settings: Any) -> Dataset:
    """It waits for the runs that still need a source which cannot be read twice at a time."""
    if has_one_cursor(given.x):
        SCHEDULER.wait(lambda run: isinstance(run, Controller) and run.reads(given.x), "read its source")
    return open_dataset(given, signature, **settings)


def validation_share(validation_split: Any) -> float:
    return checked_number("validation_split", 0 if validation_split is None else validation_split, below=1)


class RunData(NamedTuple):
    """As the user gave it."""

    data: Dataset
    held_out: Dataset | None
    split: Split | None = None

    @classmethod
    def open(cls, network: Network, given: Parts, validation_data: Any, length: RunLength, *, has_loss: bool) -> Self:
        _require_rows(network)
        return cls.open_as(Signature.of(network), given, validation_data, length, has_loss=has_loss)

    @classmethod
    def open_as(
        cls, signature: Signature, given: Parts, validation_data: Any, length: RunLength, *, has_loss: bool
    ) -> Self:
        if validation_data is given.x and has_one_cursor(given.x):
            raise ValueError("This source cannot be read twice at a time, so validation_data needs one of its own.")
        data = _opened_as(signature, given, has_loss=has_loss, run=length)
        if validation_data is None:
            return cls(data, None)
        parts, whole_passes = validation_parts(validation_data, signature), length._replace(steps=None)
        return cls(data, _opened_as(signature, parts, has_loss=True, run=whole_passes, name="validation source"))

    def with_split(self, validation_split: Any, shuffle: bool) -> Self:
        if not (share := validation_share(validation_split)):
            return self
        if self.held_out is not None:
            raise ValueError("Give validation_split or validation_data, not both.")
        return self._replace(split=self.data.split(share, shuffle=shuffle))

    @property
    def training(self) -> Dataset:
        return self.data.with_rows(self.split.training_rows) if self.split else self.data

    @property
    def weighted(self) -> Weighted:
        return Weighted(*(each is not None and each.first.weights is not None for each in (self.data, self.held_out)))

    def checked(self, objective: Objective, class_names: ClassNames) -> tuple[Dataset, Dataset]:
        """The run's own data to train on, and to validate on, which may have no rows."""
        return self.checked_by(lambda data, source: checked_for(objective, data, class_names, source))

    def checked_by(self, check: Callable[[Dataset, str], Dataset]) -> tuple[Dataset, Dataset]:
        data = check(self.data, "").owned()
        if self.split:
            return data.with_rows(self.split.training_rows), data.with_rows(self.split.validation_rows)
        if self.held_out is None:
            return data, InMemory.of([])
        return data, check(self.held_out, "validation ").owned()


def _require_rows(network: Network) -> None:
    """`fit` shuffles and cuts every array along its first axis."""
    refuse_time_major(network, "fit", "Train this model with nbnn.Module, which takes arrays as they are.")
    outputs = zip(network.output_names, network.outputs, strict=True)
    for side, nodes in (("input", network.input_nodes), ("output", {name: y.node for name, y in outputs})):
        if fixed := without_free_rows(nodes):
            raise ShapeError(
                f'fit needs an axis of rows, of any size, at the start of each {side}, but "{fixed[0]}" has the shape '
                f"{public(nodes[fixed[0]].shape)}.\nTrain this model with nbnn.Module, which takes arrays as they are."
            )
