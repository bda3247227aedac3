"""The part of a model that `fit`, `evaluate` and runs work with: a network with a device and compiled calls."""

import math
from functools import partial
from typing import Any, Self

from nbnn.backends import selection
from nbnn.compiler.precision import checked_precision
from nbnn.inspection.costs import costs_of
from nbnn.network.network import Network
from nbnn.network.trace import STRUCTURE
from nbnn.runtime.inference import Inference
from nbnn.runtime.prediction import Predicting
from nbnn.training.run.history import History

AnyModel = Any
"""A `Model`, in the modules that that class is built on."""

# A model predicts on one device, which is chosen for so many rows.
_USUAL_ROWS = 32


class Runnable(Network):
    _links = Network._links | {"_predictor"}

    def _start(self) -> None:
        super()._start()
        self.history = History()
        """In a snapshot, the history of its run up to then."""
        self._predictor: Predicting | None = None
        self._precision = "float32"

    @property
    def device(self) -> str:
        """Where it computes: "auto", "cpu", "cuda" or "reference". It may be set."""
        return self._device

    @device.setter
    def device(self, name: str) -> None:
        selection.check_name(name)
        self._device, self._predictor = name, None

    @property
    def precision(self) -> str:
        """The factors of its products are rounded to 16 bits with "bfloat16", and on a GPU to 19 with "tf32"."""
        return self._precision

    @precision.setter
    def precision(self, name: str) -> None:
        self._precision, self._predictor = checked_precision(name), None

    def _as_wired(self) -> Self:
        twin = super()._as_wired()
        twin._predictor = None
        return twin

    def _take_fitted(self, other: Network) -> None:
        self.class_names, self.columns = other.class_names, other.columns
        self._measures = other._measures

    def _multiply_adds(self, rows: int) -> float:
        """Of a forward pass, with one for each parameter. Infinite if a size is not known."""
        with STRUCTURE:
            costs = costs_of(self).values()
        counts = [
            each for cost in costs for each in (cost.multiply_adds and rows * cost.multiply_adds, cost.parameters)
        ]
        return sum(math.inf if count is None else count for count in counts)

    def _ready_predictor(self) -> Predicting:
        predictor = self._predictor
        if predictor is None or predictor.wiring is not self.wiring:
            self.require_runnable()
            # The same attributes under another identity. What it keeps must not refer back to it, or it would outlive
            # its last variable, and go on refusing edits of the layers that it shares.
            alias = object.__new__(type(self))
            alias.__dict__ = vars(self)
            work = partial(self._multiply_adds, _USUAL_ROWS)
            choice = selection.cpu_if_quicker(self._device, work) or selection.choose(self._device)
            predictor = self._predictor = Predicting(alias, Inference(alias, choice.device, precision=self.precision))
        return predictor
