"""Completes an objective with what only its data can tell: how functions fold rows, and which class is which."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from nbnn.backends.reference import evaluate
from nbnn.capture import Capture
from nbnn.data.arrays import batch_variables
from nbnn.data.entries import by_name
from nbnn.errors import DataError, ShapeError
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.movement import moveaxis
from nbnn.graph.node import Array, Node, ancestry, full
from nbnn.graph.shapes import Shape, is_known
from nbnn.network.trace import Trace, tracing
from nbnn.runtime.calls import trace_inference
from nbnn.training.objective import metrics
from nbnn.training.objective.folds import Fold, fold_of
from nbnn.training.objective.heads import NO_THRESHOLD, Head, Metric
from nbnn.training.objective.objective import Objective, output_facts
from nbnn.training.objective.ranges import range_of
from nbnn.training.objective.trace_cache import remembered

_SAMPLED_ELEMENTS = 2**20


def sampled(arrays: Sequence[Array]) -> list[Array]:
    """Evenly spread rows of each."""
    stride = max(sum(math.prod(x.shape) for x in arrays) // _SAMPLED_ELEMENTS, 1)
    return [np.asarray(on_host(x[::stride])) for x in arrays]


def completed(
    objective: Objective,
    sample: Sequence[Array],
    class_names: Mapping[str, Sequence[str]],
    pos_label: Any = None,
    *,
    is_for_run: bool = True,
) -> Objective:
    """`sample` has the arrays that the objective takes, for some or all rows.

    A run finds thresholds that its metrics do not need, for `predict_classes`.
    """
    network = objective.network
    inputs, heads = sample[: len(network.inputs)], list(objective.heads)
    if output_facts(network).adds_losses:
        has_free_axes = not all(is_known(size) for x in network.inputs for size in x.node.shape[1:])
        find = partial(fold_of, objective.added_loss, inputs, has_free_axes=has_free_axes)
        form = ("added", *((x.shape[1:], x.dtype) for x in inputs))
        objective = replace(objective, added_fold=remembered(network, form, find))
    outputs: Sequence[Node] = ()
    for place, (head, targets) in enumerate(zip(heads, sample[len(inputs) :], strict=False)):
        labels = None
        if not head.classifies and head.loss.judges_steps and (is_for_run or _measures_classes(head)):
            (values,) = sampled([targets])
            labels, wired = _two_labels(values), network.outputs[head.place].node
            heads[place] = head = replace(head, has_labels=_are_labels(head, values, wired))
        has_functions = head.has_own_loss or any(map(callable, head.metrics))
        if labels or has_functions:
            outputs = outputs or trace_inference(network.trace, batch_variables(inputs, 2))
        if has_functions:
            heads[place] = _with_folds(head, targets, outputs[head.place])
        if labels:
            heads[place] = _with_threshold(heads[place], targets, outputs[head.place], labels)
    chosen = _with_pos_labels(heads, class_names, pos_label, objective)
    return objective if all(map(is_, chosen, objective.heads)) else replace(objective, heads=chosen)


def with_functions_kept(objective: Objective) -> Objective:
    """A run traces the user's functions again later, when the variables that they name may have changed."""
    keep = Capture(most_bytes=_SAMPLED_ELEMENTS)
    heads = (
        replace(head, loss=replace(head.loss, formula=keep(head.loss.formula)), metrics=keep(head.metrics))
        for head in objective.heads
    )
    return objective if objective.is_built_in else replace(objective, heads=tuple(heads))


def _with_folds(head: Head, targets: Array, output: Node) -> Head:
    def value(metric: Metric | None, given: Sequence[Node]) -> Node:
        return head.values(metric, given[0], given[1], given[1])

    def fold(metric: Metric | None) -> Fold:
        if not (callable(metric) or (metric is None and head.has_own_loss)):
            return Fold.NONE
        return fold_of(partial(value, metric), [targets, output], has_free_axes=bool(head.step_axes))

    return replace(head, folds=tuple(fold(metric) for metric, _ in head.measures))


def _measures_classes(head: Head, among: Sequence[metrics.Whole] = metrics.OF_CLASSES) -> bool:
    return any(metrics.top_k(each) or metrics.whole(each) in among for each in head.metrics)


def _two_labels(targets: Array) -> tuple[int, int] | None:
    """The values that stand for the two classes, if the targets can be those of a classifier."""
    return (0, 1) if 0 <= targets.min() <= targets.max() <= 1 else (-1, 1) if (abs(targets) == 1).all() else None


def _are_labels(head: Head, targets: Array, output: Node) -> bool:
    """Yes or no, or for a function of the user's also the number of a class or a distribution over classes."""
    if ((targets == 0) | (targets == 1)).all() or (abs(targets) == 1).all():
        return True
    if not head.has_own_loss or targets.min() < 0:
        return False
    if targets.ndim < output.ndim or targets.shape[-1] == 1:
        return output.shape[1 if head.channels_first else -1] != 1 and not (targets % 1).any()
    return np.allclose(targets.sum(-1), 1, atol=1e-3)


def _with_threshold(head: Head, targets: Array, output: Node, labels: tuple[int, int]) -> Head:
    if np.prod(targets.shape[1:]) != np.prod(output.shape[1:]):
        return head
    if not (is_single := head.has_one_score(moveaxis(output, 1, -1) if head.channels_first else output)):
        (values,) = sampled([targets])
        counts = (values == 1).sum(1 if head.channels_first else -1)
        if not np.isin(values, labels).all() or (counts == 1).all():
            return head  # One class among several, which is that of the largest score.
    threshold = 0.5 if range_of(output).is_unit else _threshold_of_loss(head, targets, output, labels)
    need_a_cut = metrics.CUTTING if is_single and head.has_labels else metrics.OF_CLASSES
    if threshold is None and _measures_classes(head, need_a_cut):
        with head.named_in_errors(output):
            raise ShapeError(NO_THRESHOLD)
    return replace(head, threshold=threshold)


def cost_of(head: Head, targets: Shape, output: Shape, target: float, score: float) -> float:
    """The loss if all targets have one value and all scores another. NaN if that does not tell."""
    if head.measures[0][1] is Fold.PAIRS:
        return np.nan
    loss = head.loss(full(targets, target), full(output, score))
    try:
        with np.errstate(all="ignore"):
            return float(evaluate([loss], {}, np.dtype(float))[0].mean())
    except KeyError:  # It refers to weights.
        return np.nan


def _threshold_of_loss(head: Head, targets: Array, output: Node, labels: tuple[int, int]) -> float | None:
    """The score that costs the same under both labels. Or 0, if each label is served ever better on its side of it."""
    cost, (low, high) = partial(cost_of, head, (output.shape[0], *targets.shape[1:]), output.shape), labels
    if even := [score for score in (0.0, 0.5) if np.isclose(cost(low, score), cost(high, score), atol=0)]:
        # A distance is small for the label 1 under some contrastive losses, and large under others.
        return None if even[1:] or cost(high, even[0] + 0.25) > cost(low, even[0] + 0.25) else even[0]
    sides = ([cost(label, sign * size) for size in (0, 1, 2, 4)] for label, sign in ((low, -1), (high, 1)))
    return 0.0 if all((np.diff(costs) < 0).all() for costs in sides) else None


def _with_pos_labels(
    heads: Sequence[Head], class_names: Mapping[str, Sequence[str]], given: Any, objective: Objective
) -> tuple[Head, ...]:
    """One label serves every output that has it."""
    names = [head.name for head in heads]
    wanted = by_name(given, names, "pos_label") if isinstance(given, Mapping) else dict.fromkeys(names, given)
    chosen = tuple(
        _with_pos_label(objective, head, list(class_names.get(head.name, ())), wanted.get(head.name)) for head in heads
    )
    taken = [head.pos_label is not None for head in chosen if wanted.get(head.name) is not None]
    if taken and not (all if isinstance(given, Mapping) else any)(taken):
        raise DataError(
            f"pos_label={given!r} must be one of the classes of an output that has two. "
            "With more classes, precision, recall and F1 are means over them all."
        )
    return chosen


def _with_pos_label(objective: Objective, head: Head, classes: list[str], label: Any) -> Head:
    label = label.item() if isinstance(label, np.generic) else label
    # Where the classes have names, a number could mean a name or a place.
    label = str(label) if classes and label is not None else label
    if label in (classes or (0, 1)) and _class_count(objective, head) == 2:
        return replace(head, pos_label=(classes.index(label) if classes else int(label), label))
    if len(classes) == 2 and (needing := [x for x in head.metrics if metrics.whole(x) in metrics.OF_ONE_CLASS]):
        raise DataError(
            f'The {needing[0]} of "{head.name}" is that of one class, and its labels do not tell which.\n'
            f"Name it, with pos_label={classes[0]!r} or pos_label={classes[1]!r}."
        )
    return head


def _class_count(objective: Objective, head: Head) -> int:
    if head.threshold is not None:
        return 2
    scores = head.scores(objective.network.outputs[head.place].node)
    return head.loss.class_count(scores.shape) or scores.shape[1 if head.channels_first else -1]


def counted_targets(
    objective: Objective, head: Head, parts: Iterable[Sequence[Array]]
) -> Iterator[tuple[Array, Array]]:
    """For each part, a head's targets, and the weight of each. That of padding and of ignored targets is 0."""
    network, place = objective.network, objective.heads.index(head)
    for part in parts:
        inputs = part[: len(network.inputs)]
        targets, *factors = part[len(network.inputs) + place :: len(objective.heads)]
        if head.is_masked:
            with tracing(Trace()) as trace:
                mask = trace.masks[network.trace(given := batch_variables(inputs, len(targets)))[head.place]]
            # A mask follows from the inputs and a few fixed weights, so it need not wait for a device.
            used = set(ancestry([mask]))
            if needed := [each for each in network.all_parameters() if each.node in used]:
                network.initialize()
            known = {each.node: np.asarray(each.value) for each in needed}
            factors += evaluate([mask], known | dict(zip(given, inputs, strict=True)))
        weights = np.ones(targets.shape)
        if head.loss.ignores:
            weights *= head.loss.counted_among(targets)
            targets = np.where(weights > 0, targets, 0)
        for each in factors:
            weights *= each.reshape(len(each), -1, 1).repeat(targets.size // each.size, 2).reshape(targets.shape)
        yield targets, weights
