"""The assignments by which an optimizer changes parameters. `fit`, a user's step and `Module` all compile them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import starmap
from typing import NamedTuple, Self

from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import clip, equal, maximum, remainder, sqrt, where
from nbnn.graph.node import Node, full
from nbnn.graph.program import Assignment
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter
from nbnn.training.optimizers.optimizers import Optimizer
from nbnn.training.optimizers.parameter_groups import rate_factors, spared_from_decay
from nbnn.training.optimizers.schedules import Schedule, rate_of
from nbnn.training.slots import Slot

FOLLOW_SCHEDULE = -1.0
"""The setting of a learning rate whose schedule has not been replaced by a number."""

Gradients = Mapping[Parameter, Node]

_HAS_UNAVERAGED = Slot("has_unaveraged", follows_weights=True)


class Descent(NamedTuple):
    """Weights, and the slots of their optimizer, at some point within a step."""

    weights: Mapping[Parameter, Node]
    slots: Mapping[Slot, Node]


@dataclass(frozen=True)
class Update:
    """An optimizer's part in a step: from gradients to new weights and new state.

    Under `use_ema` the parameters hold the average, so that all who read the model get that. The weights that
    training goes on from lie in slots.
    """

    optimizer: Optimizer
    hook: Callable[[Gradients], Gradients] | None = None
    """Gets all gradients, and gives those that the optimizer is to see."""
    decays: Callable[[Parameter], bool] | None = None
    """Is asked about the parameters that have no `wd_mult`. Without it, all of them decay."""
    name: str = "optimizer"
    """Tells its slots from those of other optimizers in the same step."""
    factors: Mapping[Parameter, float] = field(default_factory=dict)
    spared: frozenset[Parameter] = frozenset()

    def on(self, network: Network) -> Self:
        """With the parameters that its optimizer names."""
        optimizer = self.optimizer
        return replace(self, factors=rate_factors(optimizer, network), spared=spared_from_decay(optimizer, network))

    def slots(self, parameters: Iterable[Parameter]) -> list[Slot]:
        accumulates, averages = bool(self.optimizer.gradient_accumulation_steps), bool(self.optimizer.use_ema)
        slots = []
        for each in parameters:
            slots += [*self._state(each), *[self._total(each)] * accumulates, *[self._unaveraged(each)] * averages]
        return slots + [_HAS_UNAVERAGED] * averages

    def _state(self, parameter: Parameter) -> list[Slot]:
        return [Slot(f"{self.name}{n}", parameter) for n in range(self.optimizer.state_count)]

    def _total(self, parameter: Parameter) -> Slot:
        return Slot(f"{self.name}_accumulated", parameter)

    def _unaveraged(self, parameter: Parameter) -> Slot:
        return Slot(f"{self.name}_unaveraged", parameter)

    @property
    def first_setting(self) -> float:
        rate = self.optimizer.learning_rate
        return FOLLOW_SCHEDULE if isinstance(rate, Schedule) else float(rate)

    def rate_after(self, done: int, setting: float) -> float:
        own = self.optimizer.learning_rate
        return setting if setting != FOLLOW_SCHEDULE else own(done) if isinstance(own, Schedule) else own

    def rate(self, done: Node, setting: Node | None) -> Node:
        """Without a setting, it is the optimizer's own."""
        own = self.optimizer.learning_rate
        if setting is None:
            return rate_of(own, done)
        return where(equal(setting, FOLLOW_SCHEDULE), own.rate(done), setting) if isinstance(own, Schedule) else setting

    def weights(self, parameters: Iterable[Parameter], variables: Mapping[Slot, Node]) -> dict[Parameter, Node]:
        """Those that a training step begins with."""
        if not self.optimizer.use_ema:
            return {each: each.node for each in parameters}
        has_them = variables[_HAS_UNAVERAGED] > 0
        return {each: where(has_them, variables[self._unaveraged(each)], each.node) for each in parameters}

    def __call__(
        self, gradients: Gradients, variables: Mapping[Slot, Node], done: Node, setting: Node | None = None
    ) -> list[Assignment]:
        """The step that follows `done` finished ones."""
        start = Descent(self.weights(gradients, variables), variables)
        end = self.descend(gradients, start, dict.fromkeys(gradients, done), self.rate(done, setting))
        return list(starmap(Assignment, self.outcome(end, variables, done).items()))

    def descend(self, gradients: Gradients, start: Descent, calls: Mapping[Parameter, Node], rate: Node) -> Descent:
        """What one call changes. `calls` says how many there were before it."""
        gradients, every = gradients if self.hook is None else self.hook(gradients), self._calls_for_an_update
        if every > 1:
            totals = {each: start.slots[self._total(each)] + gradient for each, gradient in gradients.items()}
            gradients = {each: total * (1 / every) for each, total in totals.items()}
        # Shared between the parameters, so that what an optimizer derives from them can be too.
        scaled = cache(lambda factor: rate * factor)
        number = cache(lambda before: (before // every if every > 1 else before) + 1)
        weights, slots = {}, {}
        for parameter, gradient in _clipped(self.optimizer, gradients).items():
            own = self.optimizer._with(weight_decay=(self.optimizer.weight_decay or 0) * self._wd_mult(parameter))
            weight, state = start.weights[parameter], [start.slots[slot] for slot in self._state(parameter)]
            own_rate = scaled(parameter.lr_mult * self.factors.get(parameter, 1))
            new = own.update(weight, gradient, state, own_rate, number(calls[parameter]))
            if parameter.limit < math.inf:
                new = [clip(new[0], -parameter.limit, parameter.limit), *new[1:]]
            if every > 1:
                is_due = _is_last_of(every, calls[parameter])
                new = [where(is_due, *pair) for pair in zip(new, [weight, *state], strict=True)]
                slots[self._total(parameter)] = where(is_due, 0, totals[parameter])
            weights[parameter] = new[0]
            slots.update(zip(self._state(parameter), new[1:], strict=True))
        return Descent(weights, slots)

    def outcome(self, end: Descent, variables: Mapping[Slot, Node], done: Node) -> dict[Node, Node]:
        """The new value of each variable, for a step that ends with these changes."""
        optimizer, values = self.optimizer, {variables[slot]: value for slot, value in end.slots.items()}
        if not optimizer.use_ema:
            return {parameter.node: weight for parameter, weight in end.weights.items()} | values
        # As in Keras, the average begins with the weights after the first update.
        updates = done // self._calls_for_an_update
        kept = (updates > 0).astype(FLOAT32) * optimizer.ema_momentum
        for parameter, weight in end.weights.items():
            average = values[parameter.node] = parameter.node * kept + weight * (1 - kept)
            if every := optimizer.ema_overwrite_frequency:
                weight = where(_is_last_of(every, updates), average, weight)
            values[variables[self._unaveraged(parameter)]] = weight
        return values | {variables[_HAS_UNAVERAGED]: full((), 1.0)}

    @property
    def _calls_for_an_update(self) -> int:
        return self.optimizer.gradient_accumulation_steps or 1

    def _wd_mult(self, parameter: Parameter) -> float:
        if parameter in self.spared:
            return 0
        if parameter.wd_mult is not None:
            return parameter.wd_mult
        return self.decays is None or self.decays(parameter)


def _is_last_of(period: int, before: Node) -> Node:
    return equal(remainder(before, period), period - 1)


def _clipped(optimizer: Optimizer, gradients: Gradients) -> Gradients:
    """The limit is on the gradients as `rescale_grad` will make them."""
    if (limit := optimizer.clipnorm or optimizer.global_clipnorm) is None:
        return gradients
    clipped: dict[Parameter, Node] = {}
    for group in [[each] for each in gradients] if optimizer.clipnorm else [list(gradients)]:
        first, *others = ((gradients[each] * gradients[each]).sum() for each in group)
        factor = limit / maximum(sqrt(sum(others, start=first)) * optimizer.rescale_grad, limit)
        clipped |= {each: gradients[each] * factor for each in group}
    return clipped
