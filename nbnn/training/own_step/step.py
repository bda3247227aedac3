"""Makes a run's step of a user's function."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import starmap
from typing import Any, NamedTuple, Self

from nbnn.data.dataset import Check
from nbnn.errors import ShapeError, TrainingError
from nbnn.graph.build_context import building
from nbnn.graph.dtype import FLOAT32, INT32, is_float
from nbnn.graph.elementwise import equal, where
from nbnn.graph.fingerprint import fingerprint
from nbnn.graph.node import Array, Node, full, variable
from nbnn.graph.program import Assignment
from nbnn.network.padded_ops import honouring
from nbnn.network.parameter import Parameter
from nbnn.network.trace import STRUCTURE, Trace, current_trace, tracing
from nbnn.training.objective.label_ranges import label_ranges
from nbnn.training.objective.target_shapes import UNCROSSING, crossed_shapes
from nbnn.training.optimizers import optimizers
from nbnn.training.optimizers.optimizers import Optimizer
from nbnn.training.optimizers.parameter_groups import by_parameter
from nbnn.training.optimizers.schedules import Schedule, rate_of
from nbnn.training.optimizers.updates import FOLLOW_SCHEDULE, Descent, Update
from nbnn.training.own_step.batch_form import BatchForm
from nbnn.training.own_step.context import Optimizers, StepContext, StepScope, as_node
from nbnn.training.slots import Slot, Variables
from nbnn.training.step.step import Hyperparameters, State, Step

_RESERVED = re.compile("|step|epoch|step_loss|(val|epoch)_.*")


class NamedMeans(NamedTuple):
    names: list[str]

    @property
    def width(self) -> int:
        return len(self.names)

    def whole_columns(self, training: bool) -> list[int]:
        return []

    def summary(self, means: Array) -> Array:
        return means[..., : self.width]


class _Outline(NamedTuple):
    """What a first trace has shown."""

    periods: dict[Parameter, tuple[int, ...]]
    measures: NamedMeans
    shown: list[str]


class _Traced(NamedTuple):
    context: StepContext
    measures: dict[str, Node]
    values: dict[Node, Node]
    """The new ones, of weights and slots."""


def checked_optimizers(given: Any) -> Optimizer | dict[str, Optimizer]:
    if isinstance(given, Mapping) and given:
        return {name: optimizers.get(each) for name, each in given.items()}
    return optimizers.get(given)


@dataclass(frozen=True, eq=False)
class OwnStep(Step):
    """Its objective has no heads. The run's rate is the first optimizer's, and the others keep in proportion."""

    function: Callable[..., Any]
    optimizer: Optimizer | dict[str, Optimizer]
    form: BatchForm
    example: Sequence[Node]
    """Variables like those of a batch."""

    feeds_inputs = False

    def __call__(self, batch: Sequence[Node], state: State) -> tuple[Iterable[Assignment], Sequence[Node]]:
        traced = self._trained(batch, state, self._outline.periods)
        return list(starmap(Assignment, traced.values.items())), self._listed(traced.measures)

    def validate(self, batch: Sequence[Node], number: Node) -> Sequence[Node]:
        return self._listed(self._called(batch, number, None).measures)

    def samples(self, batch: Sequence[Node], number: Node) -> dict[str, Node]:
        return self._called(batch, number, None).context._shown

    @property
    def sample_names(self) -> list[str]:
        return self._outline.shown

    def checker(self, source: str) -> Check:
        return partial(self.form.checked, source=source)

    @property
    def measures(self) -> NamedMeans:
        return self._outline.measures

    @cached_property
    def learned(self) -> Sequence[Parameter]:
        return [each for each in self.network.learned_parameters() if each in self._outline.periods]

    @property
    def slots(self) -> Sequence[Slot]:
        owned = ((update, self._owned_by(name, self.learned)) for name, update in self._updates.items())
        return list(dict.fromkeys(slot for update, parameters in owned for slot in update.slots(parameters)))

    @property
    def hyperparameters(self) -> Hyperparameters:
        return {"learning_rate": FOLLOW_SCHEDULE}

    def value_of(self, hyperparameter: str, setting: float, done: int) -> float:
        return next(iter(self._updates.values())).rate_after(done, setting)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"train_step": self.function, "optimizer": self.optimizer}

    def with_optimizer(self, optimizer: Any, rate: float | Schedule | None) -> Self:
        step = self if optimizer is None else replace(self, optimizer=checked_optimizers(optimizer))
        if rate is None:
            return step
        if isinstance(step.optimizer, Optimizer):
            return replace(step, optimizer=step.optimizer._with(learning_rate=rate))
        if isinstance(rate, Schedule):
            raise TypeError("Give each optimizer its own schedule, with optimizer={...}.")
        listed = step.optimizer.items()
        return replace(
            step, optimizer={name: each._with(learning_rate=rate * step._share(name)) for name, each in listed}
        )

    def refuse_crossed_rows(self) -> None:
        def computed(batch: Sequence[Node]) -> list[Node]:
            with tracing(Trace()):
                context, measures, _ = self._called(batch, full((), 0, INT32), None)
            return [*measures.values(), *context._minimized]

        if crossed := crossed_shapes(computed, [(x.shape[1:], x.dtype) for x in self.example]):
            raise ShapeError(
                f"The train_step broadcasts {crossed[0]} with {crossed[1]}, which pairs every row with every other.\n"
                + UNCROSSING
            )

    def with_label_checks(self) -> Self:
        """For its targets, and for integers elsewhere, where the step hands them to an op that takes labels."""

        def with_labels(place: int, labels: Node, _: Node) -> Node:
            batch = [labels.astype(x.dtype) if at == place else x for at, x in enumerate(self.example)]
            with tracing(Trace()):
                return self.validate(batch, full((), 0, INT32))[0]

        listed = enumerate(zip(self.form.paths, self.example, strict=True))
        suspects = ((place, x) for place, (path, x) in listed if path[0] == "y" or not is_float(x.dtype))
        found = {
            place: each for place, x in suspects if (each := label_ranges(partial(with_labels, place), x.shape, ()))
        }
        return replace(self, form=replace(self.form, ranges=found)) if found else self

    @cached_property
    def _updates(self) -> dict[str, Update]:
        named = self.optimizer if isinstance(self.optimizer, dict) else {"": self.optimizer}
        return {name: Update(each).on(self.network) for name, each in named.items()}

    @cached_property
    def _owners(self) -> dict[Parameter, str]:
        if isinstance(self.optimizer, Optimizer):
            return dict.fromkeys(self.network.all_parameters(), "")
        return by_parameter({name: name for name in self.optimizer}, self.network, "optimizer")

    def _owned_by(self, name: str, parameters: Iterable[Parameter]) -> list[Parameter]:
        return [each for each in parameters if self._owners.get(each) == name]

    def _share(self, name: str) -> float:
        """Its rate over that of the first optimizer."""
        first, own = (
            _nominal(self._updates[each].optimizer.learning_rate) for each in (next(iter(self._updates)), name)
        )
        return own / first if first else 1.0

    @cached_property
    def _outline(self) -> _Outline:
        state = State(variable((), INT32), Variables(), {"learning_rate": variable(())})

        def tried() -> tuple[_Traced, object]:
            with tracing(Trace(training=True)) as trace:
                traced = self._trained(self.example, state, None)
            results = [*traced.measures.values(), *traced.values.values(), *trace.updates.values()]
            return traced, fingerprint([*self.example, *results])

        with STRUCTURE:
            (trained, first), (_, second) = tried(), tried()
            with tracing(Trace()):
                validated = self._called(self.example, state.done, None)
        if first != second:
            raise TrainingError(
                "The train_step computes something else each time that it is called. It is only called to be compiled, "
                "so NumPy's random numbers and Python's counters would stay as they were then.\n"
                "Use step.random_normal, step.random_uniform and step.number."
            )
        periods = trained.context._periods
        for name in (name for name in self._updates if not self._owned_by(name, periods)):
            what = f'the weights of "{name}", which optimizer= names' if name else "any weights"
            raise TrainingError(f"The train_step does not update {what}. Call step.minimize(loss, ...) in it.")
        return _Outline(
            periods, NamedMeans(list(trained.measures | validated.measures)), list(validated.context._shown)
        )

    def _trained(
        self, batch: Sequence[Node], state: State, periods: Mapping[Parameter, tuple[int, ...]] | None
    ) -> _Traced:
        trace, setting, rates = current_trace(), state.hyperparameters["learning_rate"], {}
        learned = self.network.learned_parameters() if periods is None else self.learned
        for name, update in self._updates.items():
            own = rate_of(update.optimizer.learning_rate, state.done)
            rates[name] = where(equal(setting, FOLLOW_SCHEDULE), own, setting * self._share(name))
            trace.updates |= update.weights(self._owned_by(name, learned), state.variables)
        context, measures, values = self._called(
            batch, state.done + state.start, Optimizers(self._updates, rates, self._owners, periods or {}, state)
        )
        for name, update in self._updates.items():
            weights = {each: current_trace().updates.pop(each) for each in self._owned_by(name, learned)}
            slots = {slot: value for slot, value in context._slots.items() if slot.parameter in weights}
            values |= update.outcome(Descent(weights, slots), state.variables, state.done)
        return _Traced(context, measures, values)

    def _called(self, batch: Sequence[Node], number: Node, optimizers: Optimizers | None) -> _Traced:
        context = StepContext(self.network, number, optimizers)
        with building(scope=StepScope(self.network)), honouring(current_trace().padding, []):
            result = self.function(context, *self.form.arguments(batch))
            return _Traced(context, _measures_in(result, context._minimized), {})

    def _listed(self, measures: Mapping[str, Node]) -> list[Node]:
        """One that only training or only validation has is NaN in the other."""
        return [measures[name] if name in measures else full((), math.nan) for name in self.measures.names]


def _measures_in(result: Any, minimized: Sequence[Node]) -> dict[str, Node]:
    given = {} if result is None else result if isinstance(result, Mapping) else {"loss": result}
    for name in given:
        if not isinstance(name, str) or _RESERVED.fullmatch(name):
            raise ValueError(f"A history has its own use for the name {name!r}. Give that measure another.")
    if "loss" not in given and not minimized:
        raise TrainingError('A train_step must call step.minimize, or return a loss, as in {"loss": loss}.')
    total = {"loss": sum(minimized[1:], start=minimized[0])} if minimized else {"loss": given["loss"]}
    nodes = {name: as_node(each, f'The measure "{name}"').astype(FLOAT32) for name, each in {**total, **given}.items()}
    return {name: x.mean() if current_trace().padding.paddings(x) else x for name, x in nodes.items()}


def _nominal(rate: float | Schedule) -> float:
    """The number that a built-in schedule was made with, or the first rate of another."""
    return _nominal(getattr(rate, "learning_rate", None) or rate(0)) if isinstance(rate, Schedule) else rate
