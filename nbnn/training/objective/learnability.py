"""Refuses to train what cannot learn, whatever the loss."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from nbnn.data.arrays import batch_variables
from nbnn.errors import TrainingError
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.axes import operands
from nbnn.graph.dtype import is_float
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Reshape
from nbnn.graph.node import Array, Node, ancestry, topological
from nbnn.network.layer import Layer
from nbnn.network.trace import Trace, tracing
from nbnn.training.objective.heads import Head
from nbnn.training.objective.logits import holds_logits
from nbnn.training.objective.moved_targets import refuse_changing_targets
from nbnn.training.objective.objective import Objective, inference_trace
from nbnn.training.objective.ranges import are_same, range_of, softmax_axis
from nbnn.training.objective.trace_cache import remembered
from nbnn.training.objective.zero_weights import has_zero_matrix, refuse_stuck_at_zero

_CLIPS = (Map("where"), Map("maximum"), Map("minimum"), Reshape())


def refuse_unlearnable(objective: Objective, sample: Sequence[Array], batch_size: int) -> None:
    """`sample` has the form of the arrays that the objective takes."""
    check = partial(_is_learnable, objective, sample, batch_size)
    # The weights and the user's functions may be others at each call. All else follows from the wiring.
    if has_zero_matrix(objective.network) or not objective.is_built_in:
        check()
        return
    forms = ((each.shape[1:], each.dtype) for each in sample)
    remembered(objective.network, ("learnable", objective.heads, objective.trainable, batch_size, *forms), check)


def _is_learnable(objective: Objective, sample: Sequence[Array], batch_size: int) -> Literal[True]:
    network, batch = objective.network, batch_variables(sample, max(batch_size, 2))
    weights, count = {each.node for each in network.learned_parameters()}, len(network.inputs)
    outputs, losses = _traced(objective, batch)
    if idle := _idle_layers(losses, batch[:count]):
        # An axis of any size may just happen to be short in this sample.
        always = _idle_layers(inference_trace(network, training=True)[1], [x.node for x in network.inputs])
        always += [None] * (not any(head.step_axes for head in objective.heads))
        for layer in (each for each in idle if each in always):
            raise TrainingError(
                f"{_title(layer)} takes a softmax or a norm of one value, which is the same whatever that value is, so "
                "nothing can be learnt through it.\nGive that axis more values, or leave the step out. For one "
                "probability, use a sigmoid."
            )
    if batch_size == 1:
        row = batch_variables(sample, 1)
        for layer in (each for each in _idle_layers(_traced(objective, row)[1], row[:count]) if each not in idle):
            raise TrainingError(
                f"{_title(layer)} sets each value against the others of its batch, but a batch has only one, so "
                "nothing can be learnt through it.\nUse batches of two or more rows. A frozen batch norm, or a "
                "LayerNormalization, works with one."
            )
    for head, loss in zip(objective.heads, losses, strict=False):
        if head.weight:
            _check_head(head, outputs[head.place], loss, weights)
            refuse_changing_targets(head, outputs[head.place])
    counted = [loss for place, loss in enumerate(losses) if all(head.weight for head in objective.heads[place:][:1])]
    _refuse_stranded(counted, weights)
    refuse_stuck_at_zero(network, counted)
    return True


def _traced(objective: Objective, batch: Sequence[Node]) -> tuple[Sequence[Node], list[Node]]:
    """The outputs, and each head's loss followed by those that layers add."""
    with tracing(Trace(training=True)) as trace:
        outputs, *given = objective.traced(batch)
        losses = []
        for head, (y_true, output, *_) in zip(objective.heads, objective.judged(outputs, *given), strict=True):
            with head.named_in_errors(output):
                losses.append(head.values(None, y_true, output, head.scores(output)))
        return outputs, [*losses, *trace.losses]


def _unstopped(node: Node) -> Sequence[Node]:
    """The inputs, but for one whose gradient was dropped or replaced on purpose."""
    return node.inputs[1:] if isinstance(node.primitive, CustomGradient) else node.inputs


def slope_sources(node: Node) -> Sequence[Node]:
    return _unstopped(node) if is_float(node.dtype) and node.primitive != Map("floor") else ()


def _cause(reached: Sequence[Node], weights: set[Node]) -> str:
    stops = (node for node in reached if not slope_sources(node) and not weights.isdisjoint(ancestry([node])))
    return next((f"{_title(node.origin)} has no slope" for node in stops), "The loss does not use the output")


def _check_head(head: Head, output: Node, loss: Node, weights: set[Node]) -> None:
    reached = topological([loss], slope_sources)
    if weights.isdisjoint(reached) and not weights.isdisjoint(ancestry([output])):
        raise TrainingError(
            f'No gradient gets from the loss of "{head.name}" to any weight. {_cause(reached, weights)}.\n'
            "Train on the scores before an argmax, a comparison, a rounding or a stop_gradient, and apply that after "
            "predict. ops.round_ste rounds and has a slope. An output that is not to be learnt takes the loss None."
        )
    if head.has_own_loss and _clips_for_logarithm(loss, output):
        raise TrainingError(
            f'The loss of "{head.name}" takes the output for probabilities and clips it, but it holds logits, of '
            "which nothing would be learnt outside 0 to 1.\nGive the cross-entropy from_logits=True, or end the "
            "model in a sigmoid or a softmax."
        )


def _refuse_stranded(losses: Sequence[Node], weights: set[Node]) -> None:
    reached = topological(losses, slope_sources)
    if stranded := weights.intersection(topological(losses, _unstopped)).difference(reached):
        raise TrainingError(
            f"No gradient gets to some of the trainable weights. {_cause(reached, stranded)}.\n"
            "Use a function that has one, such as ops.round_ste or a softmax, or freeze the layers before it."
        )


def _clips_for_logarithm(loss: Node, output: Node) -> bool:
    """Whether it takes the logarithm of logits that it has only clipped to between 0 and 1, or divided by their sum."""

    def unsquashed(node: Node) -> Sequence[Node]:
        if node.primitive == Map("divide"):
            return node.inputs[:1]
        return node.inputs if node is not output and node.primitive in _CLIPS else ()

    logs = (node.inputs[0] for node in ancestry([loss], {output}) if node.primitive == Map("log"))
    clipped = (x for x in logs if output in topological([x], unsquashed) and range_of(x).is_unit)
    return next(clipped, None) is not None and holds_logits(output, is_binary=True) is True


def _cancels(node: Node) -> bool:
    """A graph does not fold an axis of size 1, so a softmax or a norm over it sets a value against itself."""
    if (axis := softmax_axis(node)) is not None:
        return node.shape[axis] == 1
    return node.primitive in (Map("subtract"), Map("divide")) and is_float(node.dtype) and are_same(*node.inputs)


def _idle_layers(roots: Sequence[Node], inputs: Sequence[Node]) -> list[object]:
    """Those whose results are made from the inputs, but do not change with them. None stands for a loss."""
    made, changing, idle = set(inputs), set(inputs), []
    for node in ancestry(roots):
        sources = operands(node)
        idle += [x.origin for x in sources if x.origin is not node.origin and x in made and x not in changing]
        if not made.isdisjoint(sources):
            made.add(node)
        if not changing.isdisjoint(sources) and not _cancels(node):
            changing.add(node)
    return [*idle, *(root.origin for root in roots if root in made and root not in changing)]


def _title(layer: object) -> str:
    return f'{layer.title} "{layer.name}"' if isinstance(layer, Layer) else "The loss"
