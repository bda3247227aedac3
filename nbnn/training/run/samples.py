"""Computes what a step shows, with a program of its own and copies of the weights."""

import numpy as np

from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array, variable
from nbnn.network.trace import STRUCTURE, Trace, tracing
from nbnn.process.locks import new_lock
from nbnn.runtime.calls import CompiledCall
from nbnn.runtime.store import DeviceParameters
from nbnn.training.run.controller import Controller


class Samples(dict[str, Array]):
    """By name, and with the `step` whose weights gave them."""

    step = 0


class Sampler:
    """It always takes the same rows and the same random numbers, so that what changes is what was learned."""

    def __init__(self, run: Controller) -> None:
        self._run, self._lock = run, new_lock()
        self._call: CompiledCall | None = None

    def take(self) -> Samples:
        run, samples = self._run, Samples()
        if not (names := run.loop.recipe.step.sample_names):
            return samples
        run.guard.require_unedited(run.name, "give samples")
        with run.thread.between_steps():
            samples.step, values = run.step, run.loop.latest_values()
        with self._lock:
            call = self._call = self._call or self._compiled()
            self._store.write(values)
            call.forward([*self._batch, np.array(samples.step, INT32)])
            samples.update(zip(names, call.outputs(on_gpu=False), strict=True))
        return samples

    def _compiled(self) -> CompiledCall:
        run, recipe = self._run, self._run.loop.recipe
        data = recipe.reported_on
        # Spread out, since data often comes sorted. A source has only its first batch at hand.
        count = min(recipe.batch_size, len(data)) if data.is_replayable else len(data)
        rows = data.rows[np.linspace(0, len(data) - 1, count).astype(int)]
        self._batch = [np.asarray(array[rows]) for array in data.arrays]
        batch, number = [variable(array.shape, array.dtype) for array in self._batch], variable((), INT32)
        with run.placement.compiler_lock:
            with STRUCTURE, tracing(Trace()):
                shown = recipe.step.samples(batch, number)
            self._store = DeviceParameters(run.placement.own_device())
            self._store.allocate(list(run.used))
            return CompiledCall(self._store, [*batch, number], [shown[name] for name in recipe.step.sample_names])
