"""What a view finds out about a model beyond its shapes: costs, times and activations."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

from nbnn.api.model import Model
from nbnn.api.peeks import peek_values
from nbnn.data.arrays import as_given, input_arrays, without_free_rows
from nbnn.data.entries import one_for_each
from nbnn.errors import ShapeError
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.node import Array
from nbnn.inspection.costs import Cost
from nbnn.inspection.profiler import Profile
from nbnn.network.copies import clone_network
from nbnn.network.layer import Layer
from nbnn.runtime.store import Values
from nbnn.views.view import describe

T = TypeVar("T")

MOST_ROWS = 32


def sample_rows(model: Model, x: Any) -> list[Array]:
    """A checked copy of the first rows. One example may come without the axis of rows."""
    model.require_runnable()
    rows = None if without_free_rows(model.input_nodes) else MOST_ROWS
    try:
        arrays = input_arrays(x, model.input_nodes)
    except ShapeError as error:
        examples = one_for_each(x, model.input_names, "input")
        try:
            arrays = input_arrays([as_given(each)[None] for each in examples], model.input_nodes)
        except ShapeError:
            raise error from None
    return [on_host(array[:rows]).copy() for array in arrays]


class Errand(Generic[T]):
    """Work that has to compile. It gets a thread, so that a click never holds the kernel."""

    def __init__(self, work: Callable[[], T], done: Callable[[], None]) -> None:
        self.result: T | None = None
        self.error: str | None = None
        threading.Thread(target=self._run, args=(work, done), name="nbnn measuring", daemon=True).start()

    @property
    def is_done(self) -> bool:
        return self.result is not None or self.error is not None

    def _run(self, work: Callable[[], T], done: Callable[[], None]) -> None:
        try:
            self.result = work()
        except Exception as error:
            self.error = describe(error)
        done()


class Measurements:
    """They hold until the model changes. A copy of it is measured, which waits for no run and draws its own weights."""

    def __init__(self, model: Model, sample: list[Array] | None, done: Callable[[], None]) -> None:
        self._model, self._sample, self._done = model, sample, done
        self._activations: Errand[dict[str, Array]] | None = None
        self._values: Values = {}
        self._may_be_stale = False
        self.timing: Errand[Profile] | None = None

    @cached_property
    def costs(self) -> dict[Layer, Cost]:
        return self._model.costs()

    def start_timing(self) -> None:
        if self.timing is not None and not self.timing.is_done:
            return
        twin = clone_network(self._model, peek_values(self._model.all_parameters()))
        originals = dict(zip(twin.all_layers(), self._model.all_layers(), strict=True))

        def profile() -> Profile:
            seconds, fused = twin.profile(self._sample, MOST_ROWS)
            groups = [tuple(originals[layer] for layer in group) for group in fused]
            return Profile({originals[layer]: each for layer, each in seconds.items()}, groups)

        self.timing = Errand(profile, self._done)

    def activations(self, *, afresh: bool) -> Errand[dict[str, Array]] | None:
        """None without a sample. With `afresh`, those of older weights are not good enough."""
        if self._sample is None:
            return None
        # The wish outlasts an errand under way, which may have taken older weights.
        self._may_be_stale |= afresh
        if self._activations is None or (self._may_be_stale and self._activations.is_done):
            self._may_be_stale = False
            values = peek_values(self._model.all_parameters())
            # Values are replaced, and never changed in place.
            same = values.keys() == self._values.keys() and all(values[key] is self._values[key] for key in values)
            if self._activations is None or not same:
                twin, self._values = clone_network(self._model, values), values
                self._activations = Errand(lambda: twin.activations(self._sample), self._done)
        return self._activations
