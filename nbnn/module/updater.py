"""A Module's optimizer, at work on gradients that lie in buffers: its state, its count of steps and its programs."""

from collections.abc import Sequence

import numpy as np

from nbnn.backends.device import Executable
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from nbnn.module.parameter_rules import decayed_parameters
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter
from nbnn.runtime.cache import BoundedCache
from nbnn.runtime.calls import allocate_variables
from nbnn.runtime.gradients import Gradients
from nbnn.runtime.store import DeviceParameters
from nbnn.training.optimizers.optimizers import Optimizer
from nbnn.training.optimizers.updates import Update
from nbnn.training.slots import Variables

# One for each set of layers that is not frozen.
_MOST_PROGRAMS = 4


class Updater:
    def __init__(self, optimizer: Optimizer, store: DeviceParameters, network: Network) -> None:
        if optimizer.use_ema:
            raise ValueError("use_ema is for fit. A Module's loop can average what get_params gives.")
        self._update = Update(optimizer._with(), decays=decayed_parameters(network).__contains__).on(network)
        self._store, self._variables = store, Variables()
        self._done, self._scale = variable((), INT32, "steps"), variable((), name="gradient scale")
        self._buffers = {node: store.device.zeros((), node.dtype) for node in (self._done, self._scale)}
        self._present_scale = 0.0
        self._executables: BoundedCache[Executable] = BoundedCache(_MOST_PROGRAMS)

    def step(self, gradients: Gradients, parameters: tuple[Parameter, ...], scale: float) -> None:
        """Update the parameters from `scale` times their gradients, and clear the gradients that add up."""
        executable = self._executables.get(parameters, lambda: self._compile(gradients, parameters))
        if scale != self._present_scale:
            self._buffers[self._scale].write(np.array(scale, FLOAT32))
            self._present_scale = scale
        self._store.publish(parameters)
        self._store.device.run([(executable, 1)])

    def _compile(self, gradients: Gradients, parameters: Sequence[Parameter]) -> Executable:
        scaled, done = {each: gradients.nodes[each] * self._scale for each in parameters}, self._done
        program = self._update(scaled, self._variables, done)
        program += [Assignment(done, done + 1), *gradients.clearing(parameters)]
        self._buffers |= self._store.buffers | gradients.buffers
        allocate_variables(self._store.device, program, self._buffers)
        return self._store.device.compile(program, self._buffers)
