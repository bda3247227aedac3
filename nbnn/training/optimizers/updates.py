"""The assignments by which an optimizer changes parameters. `fit` and `Module` both compile them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from nbnn.graph.elementwise import clip, equal, where
from nbnn.graph.node import Node
from nbnn.graph.program import Assignment
from nbnn.network.parameter import Parameter
from nbnn.training.optimizers.optimizers import Optimizer
from nbnn.training.optimizers.schedules import Schedule, rate_of
from nbnn.training.slots import Slot

FOLLOW_SCHEDULE = -1.0
"""The setting of a learning rate whose schedule has not been replaced by a number."""

Gradients = Mapping[Parameter, Node]


@dataclass(frozen=True)
class Update:
    """An optimizer's part in a step: from gradients to new weights and new state."""

    optimizer: Optimizer
    hook: Callable[[Gradients], Gradients] | None = None
    """Gets all gradients, and gives those that the optimizer is to see."""
    decays: Callable[[Parameter], bool] | None = None
    """Is asked about the parameters that have no `wd_mult`. Without it, all of them decay."""
    name: str = "optimizer"
    """Tells its slots from those of other optimizers in the same step."""

    def slots(self, parameters: Iterable[Parameter]) -> list[Slot]:
        return [Slot(f"{self.name}{n}", each) for each in parameters for n in range(self.optimizer.state_count)]

    @property
    def first_setting(self) -> float:
        rate = self.optimizer.learning_rate
        return FOLLOW_SCHEDULE if isinstance(rate, Schedule) else float(rate)

    def rate_after(self, done: int, setting: float) -> float:
        schedule = self.optimizer.learning_rate
        return schedule(done) if isinstance(schedule, Schedule) and setting == FOLLOW_SCHEDULE else setting

    def __call__(
        self, gradients: Gradients, variables: Mapping[Slot, Node], done: Node, setting: Node | None = None
    ) -> list[Assignment]:
        """The step that follows `done` finished ones. Without a setting, the rate is the optimizer's own."""
        gradients, rate = gradients if self.hook is None else self.hook(gradients), self._rate(done, setting)
        # Shared between the parameters, so that what an optimizer derives from them can be too.
        number, rates = done + 1, {each.lr_mult: rate * each.lr_mult for each in gradients}
        program: list[Assignment] = []
        for parameter, gradient in gradients.items():
            own = self.optimizer._with(weight_decay=(self.optimizer.weight_decay or 0) * self._wd_mult(parameter))
            state = [variables[slot] for slot in self.slots([parameter])]
            value, *new_state = own.update(parameter.node, gradient, state, rates[parameter.lr_mult], number)
            if parameter.limit < math.inf:
                value = clip(value, -parameter.limit, parameter.limit)
            program += map(Assignment, [parameter.node, *state], [value, *new_state])
        return program

    def _rate(self, done: Node, setting: Node | None) -> Node:
        own = self.optimizer.learning_rate
        if setting is None:
            return rate_of(own, done)
        return where(equal(setting, FOLLOW_SCHEDULE), own.rate(done), setting) if isinstance(own, Schedule) else setting

    def _wd_mult(self, parameter: Parameter) -> float:
        if parameter.wd_mult is not None:
            return parameter.wd_mult
        return self.decays is None or self.decays(parameter)
