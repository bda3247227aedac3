"""What is measured of a network: a loss for each output, the losses that layers add, and metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nbnn.data.entries import by_name, one_for_each, target_aliases
from nbnn.errors import ShapeError, TrainingError
from nbnn.graph.elementwise import maximum
from nbnn.graph.node import FLOAT, Array, Node, full
from nbnn.network.network import Network
from nbnn.network.trace import Trace, current_trace, tracing
from nbnn.runtime.calls import Function
from nbnn.training.objective import losses, metrics
from nbnn.training.objective.heads import Head as Head
from nbnn.training.objective.heads import Metric, by_row
from nbnn.training.objective.trace_cache import remembered
from nbnn.training.settings import checked_number

_RESERVED_NAMES = ("loss", "epoch_loss", "epoch_step")
_LEAST_SHARE = 1e-30


class Weighted(NamedTuple):
    """Which examples were given sample weights. If either were, all have them."""

    training: bool = False
    validation: bool = False


@dataclass(frozen=True)
class Objective:
    """Called with a node for each input, then each head's targets, then its sample weights if there are any.

    It gives `width` columns with a value for each row, from whose means `summary` makes the values of `names`.
    The mean of the first is the batch's loss.
    """

    network: Network
    heads: tuple[Head, ...]
    weighted: Weighted = Weighted()  # noqa: RUF009

    @property
    def _names_outputs(self) -> bool:
        return len(self.network.outputs) > 1

    @property
    def _measures(self) -> list[tuple[Head, Metric | None]]:
        """For each of `names` but the first. None is the head's loss."""
        return [(head, each) for head in self.heads for each in (*[None] * self._names_outputs, *head.metrics)]

    @property
    def names(self) -> list[str]:
        """The first is "loss", the total."""
        return ["loss", *(f"{head.name}_" * self._names_outputs + _name_of(each) for head, each in self._measures)]

    @property
    def _has_shares(self) -> bool:
        """Whether rows count unequally. Further columns then hold the parts of the loss, and what to divide by."""
        return any(self.weighted) or any(head.is_masked for head in self.heads)

    @property
    def width(self) -> int:
        return len(self.names) + (1 + 3 * len(self.heads)) * self._has_shares

    @property
    def whole_columns(self) -> list[int]:
        """Those of the metrics that `judge` computes."""
        return [column for column, (_, each) in enumerate(self._measures, start=1) if metrics.whole(each)]

    @property
    def is_built_in(self) -> bool:
        """Whether no function of the user's is part of it."""
        return not any(head.has_own_loss or any(map(callable, head.metrics)) for head in self.heads)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `fit` that make it. Those that can be left out are None."""
        outputs, heads = self.network.output_names, self.heads
        names = {loss: name for name, loss in losses.BY_NAME.items()}
        loss = {head.name: head.loss.formula if head.has_own_loss else names[head.loss] for head in heads}
        plain = _metrics_by_output(None, heads) == [head.metrics for head in heads]
        given: dict[str, dict[str, Any]] = {
            "loss": dict.fromkeys(outputs) | loss,
            "metrics": {} if plain else {head.name: list(head.metrics) for head in heads},
            "class_weight": {head.name: list(head.class_weights) for head in heads if head.class_weights},
        }
        chosen = {key: (each or None) if outputs[1:] else each.get(outputs[0]) for key, each in given.items()}
        weights = {head.name: head.weight for head in heads if head.weight != 1}
        return chosen | {"loss_weights": weights or None}

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        return self.measure(*self._traced(batch))

    def _traced(self, batch: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node], Sequence[Node]]:
        inputs = len(self.network.inputs)
        weights = inputs + len(self.heads)
        return self.network.trace(batch[:inputs]), batch[inputs:weights], batch[weights:]

    def measure(self, outputs: Sequence[Node], targets: Sequence[Node], weights: Sequence[Node] = ()) -> list[Node]:
        """Within the trace that made the outputs."""
        trace, judged = current_trace(), [outputs[head.place] for head in self.heads]
        rows = next((y.shape[0] for y in (*judged, *outputs) if y.ndim), 1)
        measured, shares, parts = [], [], []
        added = [by_row(each, rows) for each in trace.losses]
        for head, y, output, (mask, weight) in zip(
            self.heads, targets, judged, self._weights(judged, weights), strict=True
        ):
            measured.append(head.measure(y, output, weight, trace.training))
            loss = measured[-1][0]
            if loss.shape != (rows,):
                raise ShapeError("The outputs have different numbers of rows, so their losses cannot be added by row.")
            count, mass = (full((rows,), 1) if each is None else by_row(each, rows) for each in (mask, weight))
            shares += [loss, count, mass]
            loss = loss if mask is None else loss / maximum(count.mean(), _LEAST_SHARE)
            parts.append(loss if head.weight == 1 else loss * head.weight)
        if trace.training and not (parts or added):
            raise TrainingError('No layer of this model adds a loss, so fit needs one, such as loss="mse".')
        columns = [_total([*parts, *added], rows)]
        columns += [value for values in measured for value in values[not self._names_outputs :]]
        return [*columns, _total(added, rows), *shares] if self._has_shares else columns

    def _weights(self, judged: Sequence[Node], given: Sequence[Node]) -> list[tuple[Node | None, Node | None]]:
        """For each head its mask, and that times its sample weights."""
        pairs: list[tuple[Node | None, Node | None]] = []
        for place, (head, output) in enumerate(zip(self.heads, judged, strict=True)):
            mask = _mask_of(current_trace(), output) if head.is_masked else None
            weight = given[place] if given else mask
            if given and mask is not None:
                weight = mask * (given[place] if given[place].ndim > 1 else given[place][:, None])
            pairs.append((mask, weight))
        return pairs

    def summary(self, means: Array) -> Array:
        """From (..., width) to (..., names)."""
        values = means[..., : len(self.names)].copy()
        if not self._has_shares:
            return values
        values[..., 0] = means[..., len(self.names)]
        for place, head in enumerate(self.heads):
            loss, count, mass = (means[..., len(self.names) + 1 + 3 * place + each] for each in range(3))
            values[..., 0] += head.weight * loss / np.maximum(count, _LEAST_SHARE)
            for column, (owner, metric) in enumerate(self._measures, start=1):
                if owner is head and not metrics.whole(metric):
                    values[..., column] /= np.maximum(count if metric is None else mass, _LEAST_SHARE)
        return values

    @property
    def outcomes(self) -> Function:
        """The function whose results `judge` takes."""
        return _Outcomes(self)

    def judge(self, run: Callable[[Function], Iterable[Sequence[Array]]]) -> list[float]:
        """The values of `whole_columns`. `run` gives the results of a function for all rows, a part at a time."""
        fields = (np.concatenate(each) for each in zip(*run(self.outcomes), strict=True))
        wanted, outcomes = self._whole_metrics(), {}
        for key in self._outcome_keys():
            true, predicted, weights, scores = (each.reshape(-1, each.shape[-1]) for each in islice(fields, 4))
            outcomes[key] = metrics.Outcome(true, predicted, weights.astype(float), scores, int(next(fields)[0]))
        with np.errstate(invalid="ignore", over="ignore"):
            return [metric(outcomes[place, metric in metrics.OF_CLASSES]) for place, metric in wanted]

    def _whole_metrics(self) -> list[tuple[int, metrics.Whole]]:
        listed = ((place, metrics.whole(each)) for place, head in enumerate(self.heads) for each in head.metrics)
        return [(place, metric) for place, metric in listed if metric is not None]

    def _outcome_keys(self) -> dict[tuple[int, bool], metrics.Whole]:
        """Metrics of one head and one kind share an outcome: that of the one which needs the most."""
        ordered = sorted(self._whole_metrics(), key=lambda each: each[1] is metrics.auc)
        return {(place, metric in metrics.OF_CLASSES): metric for place, metric in ordered}


@dataclass(frozen=True)
class _Outcomes:
    """A class, so that equal objectives share their compiled programs."""

    objective: Objective

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        objective, heads = self.objective, self.objective.heads
        outputs, targets, given = objective._traced(batch)
        judged = [outputs[head.place] for head in heads]
        weights = objective._weights(judged, given)
        return [
            node
            for (place, _), metric in objective._outcome_keys().items()
            for node in heads[place].outcome(metric, targets[place], judged[place], weights[place][1])
        ]


def _total(parts: Sequence[Node], rows: int) -> Node:
    return sum(parts[1:], start=parts[0]) if parts else full((rows,), 0)


def _mask_of(trace: Trace, output: Node) -> Node | None:
    mask = trace.masks.get(output)
    return None if mask is None else mask.astype(FLOAT)


def inference_trace(network: Network, training: bool = False) -> tuple[Trace, list[Node]]:
    """With its outputs, for inputs of any size."""
    with tracing(Trace(training)) as trace:
        return trace, network.trace([x.node for x in network.inputs])


def _masked(network: Network) -> list[bool]:
    trace, outputs = inference_trace(network)
    return [trace.masks.get(y) is not None for y in outputs]


def make_objective(
    network: Network,
    loss: Any,
    metrics: Any,
    loss_weights: Any = None,
    weighted: Weighted = Weighted(),  # noqa: B008
) -> Objective:
    """`loss` is one for all outputs, a list, or a dict by name. `metrics` is a list for all, or a dict of lists."""
    names, aliases = network.output_names, target_aliases(network)
    if isinstance(loss, list | tuple) and len(loss) == 1:
        loss = loss[0]
    given = loss if isinstance(loss, list | tuple | Mapping) else dict.fromkeys(names, loss)
    weights, masked = _loss_weights(loss_weights, network), remembered(network, "masked", lambda: _masked(network))
    heads = []
    for place, (each, y) in enumerate(zip(one_for_each(given, names, "loss", aliases), network.outputs, strict=True)):
        if each is not None:
            settings = (y.layout.channels_first and y.ndim > 2, place, weights.get(names[place], 1.0), masked[place])
            heads.append(Head(names[place], losses.get(each), (), *settings))
    if metrics and not heads:
        raise ValueError("Metrics compare an output with its targets, so they need a loss for that output.")
    measured = (
        replace(head, metrics=each) for head, each in zip(heads, _metrics_by_output(metrics, heads), strict=True)
    )
    objective = Objective(network, tuple(measured), weighted)
    taken = set(_RESERVED_NAMES)
    for name in objective.names[1:]:
        if name in taken or name.removeprefix("val_") in taken:
            raise ValueError(f'Two measures would be named "{name}". Give each metric function a name of its own.')
        taken.add(name)
    return objective


def _loss_weights(given: Any, network: Network) -> dict[str, float]:
    """An output that a dict leaves out has the weight 1."""
    names = network.output_names
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        given = np.ravel(given).tolist()
        if len(given) != len(names):
            raise ValueError(f"loss_weights needs a number for each of the outputs {names}, but got {given}.")
    found = by_name(given, names, "loss weight", target_aliases(network))
    return {name: checked_number(f'The loss weight of "{name}"', each) for name, each in found.items()}


def _metrics_by_output(given: Any, heads: Sequence[Head]) -> list[tuple[Metric, ...]]:
    names = [head.name for head in heads]
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"There is no output {unknown[0]!r} to take metrics of. The outputs are: {names}.")
        return [_checked_metrics(given.get(name, ())) for name in names]
    if given is None:
        return [("accuracy",) if head.classifies else () for head in heads]
    listed = _checked_metrics(given)
    if len({head.classifies for head in heads}) < 2:
        return [listed] * len(heads)
    # Beside a classifier, nobody means the accuracy of a regression, nor the other way round.
    of_classes = [each for each in listed if each == "accuracy" or metrics.whole(each) in metrics.OF_CLASSES]
    of_values = [each for each in listed if metrics.whole(each) and each not in of_classes]
    return [tuple(each for each in listed if each not in (of_values if h.classifies else of_classes)) for h in heads]


def _checked_metrics(given: Any) -> tuple[Metric, ...]:
    listed = tuple(given) if isinstance(given, list | tuple) else (given,)
    choices = ("accuracy", *losses.NAMES, *metrics.BY_NAME)
    for metric in listed:
        if not (callable(metric) or metrics.whole(metric) or (isinstance(metric, str) and metric in choices)):
            raise ValueError(f"There is no metric {metric!r}. Choose from: {', '.join(choices)}; or pass a function.")
    return listed


def _name_of(metric: Metric | None) -> str:
    if metric is None:
        return "loss"
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__).strip("<>")
