"""What is measured of a network: a loss for each output, the losses that layers add, and metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbnn.data.entries import by_name, one_for_each, target_aliases
from nbnn.errors import ShapeError, TrainingError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import maximum
from nbnn.graph.movement import View
from nbnn.graph.node import Array, Node, full
from nbnn.graph.shapes import Shape, is_known
from nbnn.layers.imported.operator import TableOperator
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor
from nbnn.network.trace import Trace, current_trace, tracing
from nbnn.training.objective import losses, metrics
from nbnn.training.objective.folds import Fold, unfolded
from nbnn.training.objective.heads import Head as Head
from nbnn.training.objective.heads import Metric, Term, by_row
from nbnn.training.objective.logits import holds_logits
from nbnn.training.objective.moved_targets import moved_along
from nbnn.training.objective.trace_cache import remembered
from nbnn.training.settings import checked_number

_RESERVED_NAMES = ("loss", "epoch_loss", "epoch_step")
LEAST_SHARE = 1e-30


class Weighted(NamedTuple):
    """Which examples were given sample weights. If either were, all have them."""

    training: bool = False
    validation: bool = False


class Measure(NamedTuple):
    """A head's loss, with None as its metric, or one of its metrics. Without a head, the losses that layers add."""

    head: Head | None
    metric: Metric | None
    fold: Fold

    @property
    def label(self) -> str:
        if self.head is None:
            return "The loss that a layer adds"
        return f'The {"loss" if self.metric is None else f"metric {_name_of(self.metric)}"} of "{self.head.name}"'

    def is_whole(self, training: bool) -> bool:
        """Whether the host takes it over all rows. What only a training batch defines stays the mean of the steps."""
        if training and self.metric is None:
            return self.head is not None and self.fold is Fold.WHOLE
        return self.fold.needs_all_rows or metrics.whole(self.metric) is not None


class Judged(NamedTuple):
    y_true: Node
    output: Node
    mask: Node | None
    weights: Node | None
    """Those of the samples, times the mask."""


@dataclass(frozen=True)
class Objective:
    """Called with a node for each input, then each head's targets, then its sample weights if there are any.

    It gives `width` columns with a value for each row: the batch's loss, each of `measures`, and then, if batches
    count unequally, what to divide each of those by. From their means, `summary` makes the values of `names`.
    """

    network: Network
    heads: tuple[Head, ...]
    weighted: Weighted = Weighted()  # noqa: RUF009
    added_fold: Fold = Fold.ROW_MEAN
    trainable: tuple[bool, ...] = ()
    """Of each layer. Frozen weights add no penalty, and equal objectives share their compiled programs."""

    @cached_property
    def _all_measures(self) -> list[Measure]:
        of_heads = (Measure(head, *each) for head in self.heads for each in head.measures)
        return [*of_heads, Measure(None, None, self.added_fold)]

    @cached_property
    def has_counts(self) -> bool:
        """Whether the total loss must be put together from its parts."""
        is_uneven = any(self.weighted) or self.added_fold is Fold.MEAN or any(head.step_axes for head in self.heads)
        is_uneven = is_uneven or any(head.loss.ignores for head in self.heads)
        return is_uneven or any(each.metric is None and each.fold.needs_all_rows for each in self._all_measures)

    @cached_property
    def measures(self) -> list[Measure]:
        return [each for each in self._all_measures if self.has_counts or self._name(each)]

    def _name(self, measure: Measure) -> str | None:
        has_several = len(self.network.outputs) > 1
        if measure.head is None or (measure.metric is None and not has_several):
            return None
        return f"{measure.head.name}_" * has_several + _name_of(measure.metric)

    @property
    def names(self) -> list[str]:
        """The first is "loss", the total."""
        return ["loss", *filter(None, map(self._name, self.measures))]

    @property
    def width(self) -> int:
        return 1 + len(self.measures) * (1 + self.has_counts)

    def whole_columns(self, training: bool) -> list[int]:
        """Those whose means are to be replaced by the values of a `Tally`."""
        return [column for column, each in enumerate(self.measures, start=1) if each.is_whole(training)]

    @property
    def is_built_in(self) -> bool:
        """Whether no function of the user's is part of it."""
        return not any(head.has_own_loss or any(map(callable, head.metrics)) for head in self.heads)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `fit` that make it. Those that can be left out are None."""
        outputs, heads = self.network.output_names, self.heads
        loss = {head.name: head.loss.formula if head.has_own_loss else head.loss.name for head in heads}
        plain = _metrics_by_output(None, heads) == [head.metrics for head in heads]
        given: dict[str, dict[str, Any]] = {
            "loss": dict.fromkeys(outputs) | loss,
            "metrics": {} if plain else {head.name: list(head.metrics) for head in heads},
            "class_weight": {head.name: list(head.class_weights) for head in heads if head.class_weights},
            "pos_label": {head.name: head.pos_label[1] for head in heads if head.pos_label},
        }
        chosen = {key: (each or None) if outputs[1:] else each.get(outputs[0]) for key, each in given.items()}
        weights = {head.name: head.weight for head in heads if head.weight != 1}
        return chosen | {"loss_weights": weights or None}

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        return self.measure(*self.traced(batch), inputs=batch[: len(self.network.inputs)])

    def traced(self, batch: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node], Sequence[Node]]:
        """The outputs, the targets and the sample weights."""
        inputs = len(self.network.inputs)
        weights = inputs + len(self.heads)
        return self.network.trace(batch[:inputs]), batch[inputs:weights], batch[weights:]

    def added_loss(self, inputs: Sequence[Node]) -> Node:
        self.network.trace(inputs)
        return _total([each.mean() for each in current_trace().losses], ())

    def judged(self, outputs: Sequence[Node], targets: Sequence[Node], weights: Sequence[Node]) -> list[Judged]:
        """What each head compares, within the trace that made the outputs."""
        found = []
        for place, head in enumerate(self.heads):
            output = outputs[head.place]
            y_true, *given = moved_along(head, output, [targets[place], *weights[place : place + 1]])
            mask = current_trace().masks.get(output) if head.is_masked else None
            weight = given[0] if given else None
            if mask is not None:
                mask = mask.astype(FLOAT32)
                weight = mask if weight is None else mask * (weight if weight.ndim > 1 else weight[:, None])
            y_true, mask, weight = head.counted(y_true, mask, weight)
            found.append(Judged(y_true, output, mask, weight))
        return found

    def terms(
        self,
        outputs: Sequence[Node],
        targets: Sequence[Node],
        weights: Sequence[Node] = (),
        inputs: Sequence[Node] = (),
    ) -> list[Term]:
        """Of each head's loss and metrics, and then of what layers add."""
        trace, terms = current_trace(), []
        rows = next((y.shape[0] for y in (*(outputs[head.place] for head in self.heads), *outputs) if y.ndim), 1)
        for head, each in zip(self.heads, self.judged(outputs, targets, weights), strict=True):
            terms += head.terms(*each, trace.training)
            if terms[-1].mean.shape != (rows,):
                raise ShapeError("The outputs have different numbers of rows, so their losses cannot be added by row.")
        if trace.training and not (terms or trace.losses[len(trace.penalties) :]):
            raise TrainingError('No layer of this model adds a loss, so fit needs one, such as loss="mse".')
        if self.added_fold is not Fold.MEAN:
            return [*terms, Term(_total([by_row(each, rows) for each in trace.losses], (rows,)))]
        added = unfolded(_total([each.mean() for each in trace.losses], ()), Fold.MEAN, inputs, rows)
        return [*terms, Term(by_row(added, rows), None, added.size // rows)]

    def measure(
        self,
        outputs: Sequence[Node],
        targets: Sequence[Node],
        weights: Sequence[Node] = (),
        inputs: Sequence[Node] = (),
    ) -> list[Node]:
        """Within the trace that made the outputs."""
        listed, parts = list(zip(self._all_measures, self.terms(outputs, targets, weights, inputs), strict=True)), []
        for (head, metric, _), (loss, share, _) in listed:
            if metric is None and (head or current_trace().losses):
                part = loss if share is None else loss / maximum(share.mean(), LEAST_SHARE)
                parts.append(part if head is None or head.weight == 1 else part * head.weight)
        shape = listed[-1][1].mean.shape
        if not self.has_counts:
            return [_total(parts, shape), *(term.mean for each, term in listed if self._name(each))]
        totals = [mean if size == 1 else mean * size for _, (mean, _, size) in listed]
        counts = [full(shape, size) if share is None else share * size for _, (_, share, size) in listed]
        return [_total(parts, shape), *totals, *counts]

    def summary(self, means: Array) -> Array:
        """From (..., width) to (..., names)."""
        if not self.has_counts:
            return means[..., : self.width]
        totals, counts = np.split(means[..., 1 : self.width], 2, axis=-1)
        listed = list(zip(self.measures, np.moveaxis(totals / np.maximum(counts, LEAST_SHARE), -1, 0), strict=True))
        loss = sum(value * (head.weight if head else 1) for (head, metric, _), value in listed if metric is None)
        return np.stack([loss, *(value for each, value in listed if self._name(each))], axis=-1)


def _total(parts: Sequence[Node], shape: Shape) -> Node:
    return sum(parts[1:], start=parts[0]) if parts else full(shape, 0)


def inference_trace(network: Network, training: bool = False) -> tuple[Trace, list[Node]]:
    """With its outputs, for inputs of any size."""
    with tracing(Trace(training)) as trace:
        return trace, network.trace([x.node for x in network.inputs])


class OutputFacts(NamedTuple):
    masked: list[bool]
    holds_logits: list[bool | None]
    adds_losses: bool


def output_facts(network: Network) -> OutputFacts:
    def found() -> OutputFacts:
        trace, outputs = inference_trace(network)
        logits = [holds_logits(y, is_binary=False) for y in outputs]
        return OutputFacts([trace.masks.get(y) is not None for y in outputs], logits, bool(trace.losses))

    return remembered(network, "outputs", found)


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
    weights, masked = _loss_weights(loss_weights, network), output_facts(network).masked
    heads = []
    for place, (each, y) in enumerate(zip(one_for_each(given, names, "loss", aliases), network.outputs, strict=True)):
        if each is not None:
            is_masked = (chosen := losses.get(each)).judges_steps and masked[place]
            steps = max([is_masked, *(axis for axis, size in enumerate(y.node.shape) if not is_known(size))])
            is_first = y.layout.channels_first or (isinstance(chosen, losses.CrossEntropy) and _is_turned(y))
            settings = (is_first and y.ndim > 2, place, weights.get(names[place], 1.0), is_masked)
            heads.append(Head(names[place], chosen, (), *settings, int(steps) * chosen.judges_steps))
    if metrics and not heads:
        raise ValueError("Metrics compare an output with its targets, so they need a loss for that output.")
    measured = (
        replace(head, metrics=each) for head, each in zip(heads, _metrics_by_output(metrics, heads), strict=True)
    )
    trainable = tuple(layer.trainable for layer in network.wiring.names)
    objective = Objective(network, tuple(measured), weighted, trainable=trainable)
    taken = [*_RESERVED_NAMES, *objective.names[1:]]
    for name in objective.names[1:]:
        if taken.count(name) > 1 or (name.startswith("val_") and name.removeprefix("val_") in taken):
            raise ValueError(f'Two measures would be named "{name}". Rename the metric function or the output.')
    return objective


def _is_turned(y: Tensor) -> bool:
    """Whether an import moves a dense layer's scores to axis 1, where PyTorch wants the classes of a sequence."""
    layer, inputs = y.layer, y.call.inputs
    if not (isinstance(layer, TableOperator) and layer._only_rearranges and inputs[0].layer.family == "dense"):
        return False
    move = layer.trace([x.node for x in inputs])[0].primitive
    return isinstance(move, View) and [walk.axis for walk in move.walks] == [0, 2, 1]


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
    of_classes = [each for each in listed if metrics.top_k(each) or metrics.whole(each) in metrics.OF_CLASSES]
    of_values = [each for each in listed if metrics.whole(each) and each not in of_classes]
    return [tuple(each for each in listed if each not in (of_values if h.classifies else of_classes)) for h in heads]


def _checked_metrics(given: Any) -> tuple[Metric, ...]:
    listed = tuple(given) if isinstance(given, list | tuple) else (given,)
    choices = ("accuracy", "top_5_accuracy", *losses.NAMES, *metrics.BY_NAME)
    for metric in listed:
        if not (
            callable(metric)
            or metrics.whole(metric)
            or metrics.top_k(metric)
            or (isinstance(metric, str) and metric.lower() in losses.SPELLINGS)
        ):
            raise ValueError(f"There is no metric {metric!r}. Choose from: {', '.join(choices)}; or pass a function.")
    return listed


def _name_of(metric: Metric | None) -> str:
    if metric is None:
        return "loss"
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__).strip("<>")
