"""What is measured of a network's outputs: a loss for each, and metrics."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nbnn.errors import ShapeError
from nbnn.graph.movement import broadcast_to, reshape
from nbnn.graph.node import FLOAT, Node
from nbnn.graph.shapes import public
from nbnn.layers.network import Network
from nbnn.runtime.naming import one_for_each, target_aliases
from nbnn.training import losses
from nbnn.training.losses import Formula, Loss

Metric = str | Formula
_RESERVED_NAMES = ("loss", "epoch_loss", "epoch_step")


@dataclass(frozen=True)
class Head:
    """One output, and how it is judged."""

    name: str
    loss: Loss
    metrics: tuple[Metric, ...]
    channels_first: bool

    @property
    def has_own_loss(self) -> bool:
        return type(self.loss) is losses.UserLoss

    def scores(self, output: Node) -> Node:
        with self._named_in_errors(output):
            if not output.ndim:
                raise ShapeError("needs an axis of rows.")
            return self.loss.scores(output, self.channels_first)

    def measure(self, y_true: Node, output: Node) -> list[Node]:
        """The loss and then each metric, with one value for each row."""
        scores = self.scores(output)
        with self._named_in_errors(output):
            values = [self.loss(y_true, scores), *(self._metric(each, y_true, output, scores) for each in self.metrics)]
            return [_by_row(value, output.shape[0]) for value in values]

    def _metric(self, metric: Metric, y_true: Node, output: Node, scores: Node) -> Node:
        if metric == "accuracy":
            return self.loss.accuracy(y_true, scores, self.channels_first)
        measure = losses.get(metric)
        if type(measure) is type(self.loss) and measure.class_count(scores.shape[1:]):
            return measure(y_true, scores)
        if isinstance(metric, str) and y_true.shape != output.shape:
            raise ShapeError(f'needs targets of its own shape for the metric "{metric}".')
        return measure(y_true.astype(FLOAT), measure.scores(output, self.channels_first))

    @contextmanager
    def _named_in_errors(self, output: Node) -> Iterator[None]:
        try:
            yield
        except ShapeError as error:
            shape = (None, *public(output.shape[1:])) if output.ndim else ()
            raise ShapeError(f'The loss or a metric of the output "{self.name}" {shape} {error}') from error


def _by_row(value: Any, rows: int) -> Node:
    if not isinstance(value, Node):
        raise TypeError(f"A loss or metric must return the result of nbnn.ops, but gave {value!r}.")
    if value.shape[:1] == (rows,):
        return value.mean(range(1, value.ndim)) if value.size > rows else reshape(value.astype(FLOAT), (rows,))
    return broadcast_to(value.mean(), (rows,))


@dataclass(frozen=True)
class Objective:
    """Called with a node for each input and then each target, it gives the values of `names` for each row."""

    network: Network
    heads: tuple[Head, ...]

    @property
    def names(self) -> list[str]:
        """The first is "loss", the sum over all outputs."""
        if len(self.heads) == 1:
            return ["loss", *map(_name_of, self.heads[0].metrics)]
        return ["loss", *(f"{head.name}_{_name_of(each)}" for head in self.heads for each in ("loss", *head.metrics))]

    @property
    def is_built_in(self) -> bool:
        """Whether no function of the user's is part of it."""
        metrics = [metric for head in self.heads for metric in head.metrics]
        return not any(map(callable, metrics)) and not any(head.has_own_loss for head in self.heads)

    @property
    def arguments(self) -> dict[str, Any]:
        """The `loss` and `metrics` from which `make_objective` makes it. Default metrics are None."""
        names = {loss: name for name, loss in losses.BY_NAME.items()}
        loss = {head.name: head.loss.formula if head.has_own_loss else names[head.loss] for head in self.heads}
        metrics = {head.name: list(head.metrics) for head in self.heads}
        usual = _metrics_by_output(None, list(loss), [head.loss for head in self.heads])
        plain = usual == [head.metrics for head in self.heads]
        given: dict[str, dict[str, Any]] = {"loss": loss, "metrics": metrics}
        chosen = {key: each if self.heads[1:] else each[self.heads[0].name] for key, each in given.items()}
        return chosen | ({"metrics": None} if plain else {})

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        inputs, targets = batch[: -len(self.heads)], batch[-len(self.heads) :]
        return self.measure(self.network.trace(inputs), targets)

    def measure(self, outputs: Sequence[Node], targets: Sequence[Node]) -> list[Node]:
        measured = [head.measure(y, output) for head, y, output in zip(self.heads, targets, outputs, strict=True)]
        if len(measured) == 1:
            return measured[0]
        if len({values[0].shape for values in measured}) > 1:
            raise ShapeError("The outputs have different numbers of rows, so their losses cannot be added by row.")
        first, *others = (values[0] for values in measured)
        return [sum(others, start=first), *(value for values in measured for value in values)]


def make_objective(network: Network, loss: Any, metrics: Any) -> Objective:
    """`loss` is one for all outputs, a list, or a dict by name. `metrics` is a list for all, or a dict of lists."""
    names = network.output_names
    if isinstance(loss, list | tuple) and len(loss) == 1:
        loss = loss[0]
    given = loss if isinstance(loss, list | tuple | Mapping) else dict.fromkeys(names, loss)
    chosen = [losses.get(each) for each in one_for_each(given, names, "loss", target_aliases(network))]
    parts = zip(names, chosen, _metrics_by_output(metrics, names, chosen), network.outputs, strict=True)
    heads = (Head(name, each, measures, y.layout.channels_first and y.ndim > 2) for name, each, measures, y in parts)
    objective = Objective(network, tuple(heads))
    taken = set(_RESERVED_NAMES)
    for name in objective.names[1:]:
        if name in taken or name.removeprefix("val_") in taken:
            raise ValueError(f'Two measures would be named "{name}". Give each metric function a name of its own.')
        taken.add(name)
    return objective


def _metrics_by_output(metrics: Any, names: Sequence[str], chosen: Sequence[Loss]) -> list[tuple[Metric, ...]]:
    if isinstance(metrics, Mapping):
        if unknown := [name for name in metrics if name not in names]:
            raise ValueError(f"There is no output {unknown[0]!r} to take metrics of. The outputs are: {list(names)}.")
        return [_checked_metrics(metrics.get(name, ())) for name in names]
    classifies = [isinstance(each, losses.CrossEntropy | losses.BinaryCrossEntropy) for each in chosen]
    if metrics is None:
        return [("accuracy",) if each else () for each in classifies]
    listed = _checked_metrics(metrics)
    # Beside a classifier, nobody means the accuracy of a regression.
    for_regression = tuple(each for each in listed if each != "accuracy") if any(classifies) else listed
    return [listed if each else for_regression for each in classifies]


def _checked_metrics(metrics: Any) -> tuple[Metric, ...]:
    listed = tuple(metrics) if isinstance(metrics, list | tuple) else (metrics,)
    choices = ("accuracy", *losses.NAMES)
    for metric in listed:
        if not (callable(metric) or (isinstance(metric, str) and metric in choices)):
            raise ValueError(f"There is no metric {metric!r}. Choose from: {', '.join(choices)}; or pass a function.")
    return listed


def _name_of(metric: Metric) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__).strip("<>")
