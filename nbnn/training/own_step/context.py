"""What a user's step is called with: the models, and the means to differentiate and to update them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from nbnn import trees
from nbnn.data.arrays import fitted_shape
from nbnn.errors import ShapeError, TrainingError
from nbnn.graph.autodiff import custom_gradient, gradients, stop_gradient
from nbnn.graph.composed.sampling import random_normal
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.elementwise import equal, where
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, constant, full, topological
from nbnn.graph.op_listener import listening
from nbnn.graph.operators import as_operand
from nbnn.graph.random import uniform
from nbnn.network.layer import Layer, one_or_list
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter
from nbnn.network.sublayers import Host, Scope, hosted
from nbnn.network.tensor import Tensor
from nbnn.network.trace import called_with, current_trace
from nbnn.training.objective.learnability import slope_sources
from nbnn.training.optimizers.updates import Descent, Update
from nbnn.training.settings import checked_count
from nbnn.training.slots import Slot
from nbnn.training.step.step import State

K = TypeVar("K")


class Optimizers(NamedTuple):
    """Those of a step that trains."""

    updates: Mapping[str, Update]
    rates: Mapping[str, Node]
    owners: Mapping[Parameter, str]
    periods: Mapping[Parameter, tuple[int, ...]]
    """For each, the `every` of all the lines that update it, once those are known."""
    state: State


class _Use(NamedTuple):
    """One call of a model."""

    parameters: frozenset[Parameter]
    outputs: Sequence[Node]
    losses: Sequence[Node]
    """Those that its layers added, but for the penalties on weights."""


class Part:
    """A model or a layer within a step. It always has the weights that the lines before have left."""

    def __init__(self, layer: Layer, name: str, uses: list[_Use]) -> None:
        self._layer, self._name, self._uses = layer, name, uses

    def __call__(self, *inputs: Any, training: bool | None = None) -> Any:
        """Its output, or a list of them. `training=False` computes as `predict` does."""
        layer, trace = self._layer, current_trace()
        given = [self._in_order(each) if isinstance(each, Mapping) else each for each in inputs]
        nodes = [as_node(each, f'"{self._name}"') for _, each in trees.leaves(given)]
        if layer.is_model and len(nodes) == len(wanted := cast(Network, layer).inputs):
            nodes = list(map(_fitted, nodes, wanted))
        losses, before = len(trace.losses), dict(trace.updates)
        try:
            with called_with({"training": training}), listening(None):
                outputs = layer.trace(nodes) if layer.is_model else trace.outputs_of(layer.calls[0], nodes)
        except ShapeError as error:
            if error.layer is not None:
                raise
            arrived = " and ".join(str(x.shape) for x in nodes)
            raise ShapeError(f'The step calls "{self._name}" on {arrived}, but that {error}') from None
        # A later call that reads running statistics takes them for constants.
        trace.updates |= {
            each: stop_gradient(new) for each, new in trace.updates.items() if new is not before.get(each)
        }
        penalties = set(trace.penalties.values())
        added = [each for each in trace.losses[losses:] if each not in penalties]
        self._uses.append(_Use(frozenset(layer.all_parameters()), outputs, added))
        return one_or_list(outputs)

    def _in_order(self, inputs: Mapping[str, Node]) -> list[Node]:
        names = cast(Network, self._layer).input_names if self._layer.is_model else []
        if set(names) != set(inputs):
            raise ShapeError(f'"{self._name}" has the inputs {names}, but the step gives it {list(inputs)}.')
        return [inputs[name] for name in names]

    @property
    def weights(self) -> list[Node]:
        """All of them, running statistics and frozen ones included. A new list may be assigned."""
        return list(map(_present, self._parameters))

    @weights.setter
    def weights(self, values: Sequence[Node]) -> None:
        self._assign(self._parameters, values)

    @property
    def trainable_weights(self) -> list[Node]:
        """Those that an optimizer may change. A new list may be assigned."""
        return list(map(_present, self._trainable))

    @trainable_weights.setter
    def trainable_weights(self, values: Sequence[Node]) -> None:
        self._assign(self._trainable, values)

    @property
    def _parameters(self) -> list[Parameter]:
        return [each for each in self._layer.all_parameters() if each.kind != "private"]

    @property
    def _trainable(self) -> list[Parameter]:
        thawed = (layer for layer in self._layer.all_layers() if layer.trainable)
        return [each for layer in thawed for each in layer.own_parameters.values() if each.kind == "learned"]

    def _assign(self, parameters: Sequence[Parameter], values: Sequence[Node]) -> None:
        trace = current_trace()
        for parameter, value in self._paired(parameters, values).items():
            if trace.training:
                trace.updates[parameter] = stop_gradient(value)

    def _paired(self, parameters: Sequence[Parameter], values: Sequence[Node]) -> dict[Parameter, Node]:
        nodes = [as_node(each, f'A weight of "{self._name}"') for each in values]
        wanted, given = [each.node.shape for each in parameters], [x.shape for x in nodes]
        if wanted != given:
            raise ShapeError(f'Those weights of "{self._name}" have the shapes {wanted}, but the step gives {given}.')
        return {each: x.astype(each.dtype) for each, x in zip(parameters, nodes, strict=True)}


class StepContext:
    """The first argument of a `train_step`. In validation, the lines that change weights do nothing."""

    def __init__(self, network: Network, number: Node, optimizers: Optimizers | None) -> None:
        self._network, self._optimizers = network, optimizers
        self._uses: list[_Use] = []
        self.model = Part(network, network.name, self._uses)
        """The whole model."""
        self.number = number
        """How many steps were taken before this one, as an int32 scalar."""
        self.training = optimizers is not None
        """False in validation, and where samples are drawn."""
        self._minimized: list[Node] = []
        self._shown: dict[str, Node] = {}
        self._periods: dict[Parameter, tuple[int, ...]] = {}
        self._slots: dict[Slot, Node] = {}

    def __getitem__(self, name: str) -> Part:
        """The nested model or the layer of that name."""
        return Part(self._network[name], name, self._uses)

    def random_normal(self, shape: Sequence[int]) -> Node:
        """Floats with mean 0 and variance 1, which are new at each call and in each step."""
        return random_normal(current_trace().next_key(), shape)

    def random_uniform(self, shape: Sequence[int]) -> Node:
        """Floats in [0, 1), which are new at each call and in each step."""
        return uniform(current_trace().next_key(), shape)

    def gradients(self, y: Node, x: Node | Sequence[Node]) -> Any:
        """Of the sum of `y`, with respect to a tensor or a list of them. The result can be differentiated again."""
        y, sources = as_node(y, "gradients"), [as_node(each, "gradients") for _, each in trees.leaves(x)]
        if not any(is_float(each.dtype) for each in _reached(y).intersection(sources)):
            raise TrainingError(
                "The step asks for the gradient of a value that does not depend on those tensors.\n"
                "They must be the very floats that it was computed from, and not a copy or a slice of them."
            )
        slopes = iter(_gradients(y, sources))
        return trees.mapped(lambda _: next(slopes), x)

    def minimize(self, loss: Node, *models: Part, every: int = 1) -> Node:
        """Update the models, by default the whole, along the gradient of the mean of `loss`.

        Their regularizers, and the losses that their layers added on the way to `loss`, count too.
        It returns that total. With `every=5`, it updates in the first step, the sixth, and so on.
        """
        loss, parts = as_node(loss, "minimize").astype(FLOAT32), [_part(each) for each in models or [self.model]]
        reached, weights = _reached(loss), {each: _present(each) for part in parts for each in part._trainable}
        uses = (each for each in self._uses if not each.parameters.isdisjoint(weights))
        added = [each for use in uses if not reached.isdisjoint(use.outputs) for each in use.losses]
        reached = reached.union(*map(_reached, added))
        for part in parts if self.training else ():
            _require_reached(part, reached)
        # As in PyTorch, weights that the loss does not use are left alone, and do not decay.
        weights = {each: weight for each, weight in weights.items() if weight in reached}
        penalties = current_trace().penalties
        added += [penalties[weight] for weight in weights.values() if weight in penalties]
        total = sum((each.mean() for each in added), start=loss.mean())
        self._minimized.append(total)
        if self.training:
            slopes = _gradients(total, list(weights.values()))
            self._descend(dict(zip(weights, slopes, strict=True)), every)
        return total

    def apply_gradients(self, gradients: Sequence[Node], model: Part | None = None, *, every: int = 1) -> None:
        """Update a model along gradients of your own: one for each of its `trainable_weights`."""
        part = _part(model or self.model)
        self._descend(part._paired(part._trainable, gradients), every)

    def show(self, name: str, value: Node) -> None:
        """Have the run's view draw this: images, points of two coordinates, or lines. It costs a step nothing."""
        self._shown[str(name)] = as_node(value, "show").astype(FLOAT32)

    def _descend(self, slopes: Mapping[Parameter, Node], every: int) -> None:
        if (optimizers := self._optimizers) is None:
            return
        owners, state, trace = optimizers.owners, optimizers.state, current_trace()
        for name, owned in self._network.named_parameters().items():
            if owned.parameter in slopes and owned.parameter not in owners:
                raise TrainingError(f'The step updates "{name}", but optimizer= names only {list(optimizers.updates)}.')
        # One node for each count, since an optimizer derives its factors once for each node.
        count = cache(partial(_updates_before, state.done))
        before = {each: count(optimizers.periods.get(each, ()), self._periods.get(each, ())) for each in slopes}
        is_due = equal(state.done % checked_count("every", every), 0)
        slots = ChainMap(self._slots, cast(MutableMapping[Slot, Node], state.variables))
        for name, update in optimizers.updates.items():
            if own := {each: slope for each, slope in slopes.items() if owners[each] == name}:
                start = Descent({each: _present(each) for each in own}, slots)
                end = update.descend(own, start, before, optimizers.rates[name])
                if every > 1:
                    end = Descent(_if(is_due, end.weights, start.weights), _if(is_due, end.slots, slots))
                trace.updates |= {each: stop_gradient(weight) for each, weight in end.weights.items()}
                self._slots |= end.slots
        self._periods |= {each: (*self._periods.get(each, ()), every) for each in slopes}
        if state.gradients is not None:
            state.gradients.update(slopes)


def _gradients(y: Node, sources: Sequence[Node]) -> list[Node]:
    """Each is padded as its source is."""
    tracker = current_trace().padding
    with listening(None):
        slopes = gradients([(y, full(y.shape, 1))], sources)
    if not tracker.masks:
        return slopes
    # What lies behind a custom gradient is not searched for masks.
    sealed = (custom_gradient(slope, {slope: lambda dy: dy}) for slope in slopes)
    return [tracker.note(each, tracker.paddings(x), tracker.facts(x)) for each, x in zip(sealed, sources, strict=True)]


def _updates_before(done: Node, periods: Sequence[int], passed: Sequence[int]) -> Node:
    """Those of the finished steps, and those of the lines that this step has passed."""
    earlier = ((done + period - 1) // period if period > 1 else done for period in periods)
    here = (equal(done % period, 0).astype(done.dtype) for period in passed)
    return sum([*earlier, *here], start=full((), 0, done.dtype))


def _if(condition: Node, new: Mapping[K, Node], old: Mapping[K, Node]) -> dict[K, Node]:
    return {key: where(condition, value, old[key]) for key, value in new.items()}


class _NoParameters(Host):
    def param(self, role: str, *args: Any, **settings: Any) -> NoReturn:
        raise _foreign(self.owner)


class StepScope(Scope):
    """Lets a step call layers that have no weights, such as a `Flatten`."""

    advice_on_conditions = "Use ops.where, or step.minimize(..., every=5) to update only in some steps."

    def name_of(self, layer: Layer) -> None:
        return None

    def _check(self, layer: Layer) -> None:
        if layer.calls or (layer.wiring is not None and layer.wiring.inputs):
            raise _foreign(layer)

    def _working_copy(self, layer: Layer, name: str | None) -> Layer:
        return hosted(layer, _NoParameters(layer), trainable=True)


def _foreign(layer: Layer) -> TypeError:
    return TypeError(
        f'A step cannot use {layer.title} "{layer.name}" directly, since a fork or a resumed run trains a copy.\n'
        'Use step.model, or step["name"] for a model or a layer in it. nbnn.group(name=model, ...) joins several.'
    )


def _part(given: Any) -> Part:
    if not isinstance(given, Part):
        raise _foreign(given) if isinstance(given, Layer) else TypeError(f'Give step["name"], not {given!r:.80}.')
    return given


def _fitted(x: Node, wanted: Tensor) -> Node:
    """As for data, axes of size 1 may differ."""
    shape = fitted_shape(x.shape[1:], wanted.node.shape[1:]) if x.ndim else None
    return x if shape is None else reshape(x, (x.shape[0], *shape))


def _present(parameter: Parameter) -> Node:
    return current_trace().updates.get(parameter, parameter.node)


def _reached(y: Node) -> set[Node]:
    return set(topological([y], slope_sources))


def _require_reached(part: Part, reached: set[Node]) -> None:
    if not part._trainable:
        raise TrainingError(f'The step minimizes over "{part._name}", which is frozen, or has no weights.')
    if reached.isdisjoint(part.trainable_weights):
        raise TrainingError(
            f'No gradient gets from the loss to the weights that "{part._name}" has at that line of the step.\n'
            "Compute the loss after that model's last update, with no argmax, comparison or stop_gradient between."
        )


def as_node(value: Any, receiver: str) -> Node:
    value = as_operand(value)
    if isinstance(value, Node):
        return value
    if isinstance(value, int | float) or hasattr(value, "__array__"):
        return constant(value)
    raise TypeError(f"{receiver} takes the results of nbnn.ops, but the step gives it {value!r:.80}.")
