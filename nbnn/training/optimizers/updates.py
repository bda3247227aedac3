"""The assignments by which an optimizer changes parameters. `fit` and `Module` both compile them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nbnn.backends.device import Executable
from nbnn.graph.elementwise import clip
from nbnn.graph.node import FLOAT, INT, Node, variable
from nbnn.graph.program import Assignment
from nbnn.network.parameter import Parameter
from nbnn.runtime.cache import BoundedCache
from nbnn.runtime.calls import allocate_variables
from nbnn.runtime.gradients import Gradients
from nbnn.runtime.store import DeviceParameters
from nbnn.training.optimizers.optimizers import Optimizer
from nbnn.training.optimizers.schedules import rate_of

# One for each set of layers that is not frozen.
_MOST_PROGRAMS = 4


def new_state(optimizer: Optimizer, parameter: Parameter) -> list[Node]:
    return [variable(parameter.node.shape, name="moment") for _ in range(optimizer.state_count)]


def update_program(
    optimizer: Optimizer,
    slopes: Mapping[Parameter, Node],
    states: Mapping[Parameter, list[Node]],
    rate: Node,
    done: Node,
    decays: Callable[[Parameter], bool] = lambda parameter: True,
) -> list[Assignment]:
    """The step that follows `done` finished ones. `decays` is asked about the parameters that have no `wd_mult`."""
    program: list[Assignment] = []
    # Shared between the parameters, so that what an optimizer derives from them can be too.
    number, rates = done + 1, {each.lr_mult: rate * each.lr_mult for each in slopes}
    for parameter, slope in slopes.items():
        wd_mult = decays(parameter) if parameter.wd_mult is None else parameter.wd_mult
        own = replace(optimizer, weight_decay=(optimizer.weight_decay or 0) * wd_mult)
        value, *state = own.update(parameter.node, slope, states[parameter], rates[parameter.lr_mult], number)
        if parameter.limit < math.inf:
            value = clip(value, -parameter.limit, parameter.limit)
        program += map(Assignment, [parameter.node, *states[parameter]], [value, *state])
    return program


class Updater:
    """An optimizer at work on gradients that lie in buffers: its state, its count of steps and its programs."""

    def __init__(self, optimizer: Optimizer, store: DeviceParameters, decayed: Collection[Parameter]) -> None:
        self._optimizer, self._store, self._decayed = optimizer, store, decayed
        self._done, self._scale = variable((), INT, "steps"), variable((), name="gradient scale")
        self._buffers = {node: store.device.zeros((), node.dtype) for node in (self._done, self._scale)}
        self._present_scale = 0.0
        self._states: dict[Parameter, list[Node]] = {}
        self._executables: BoundedCache[Executable] = BoundedCache(_MOST_PROGRAMS)

    def step(self, gradients: Gradients, parameters: tuple[Parameter, ...], scale: float) -> None:
        """Update the parameters from `scale` times their gradients, and clear the gradients that add up."""
        executable = self._executables.get(parameters, lambda: self._compile(gradients, parameters))
        if scale != self._present_scale:
            self._buffers[self._scale].write(np.array(scale, FLOAT))
            self._present_scale = scale
        self._store.publish(parameters)
        self._store.device.run([(executable, 1)])

    def _compile(self, gradients: Gradients, parameters: Sequence[Parameter]) -> Executable:
        optimizer, done = self._optimizer, self._done
        self._states |= {each: new_state(optimizer, each) for each in parameters if each not in self._states}
        slopes = {each: gradients.nodes[each] * self._scale for each in parameters}
        rate = rate_of(optimizer.learning_rate, done)
        program = update_program(optimizer, slopes, self._states, rate, done, self._decayed.__contains__)
        program += [Assignment(done, done + 1), *gradients.clearing(parameters)]
        self._buffers |= self._store.buffers | gradients.buffers
        allocate_variables(self._store.device, program, self._buffers)
        return self._store.device.compile(program, self._buffers)
