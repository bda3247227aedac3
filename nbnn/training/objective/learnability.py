"""Refuses to train what cannot learn, whatever the loss."""

from collections.abc import Container, Sequence

from nbnn.data.arrays import batch_variables
from nbnn.errors import TrainingError
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import is_float
from nbnn.graph.elementwise import Map
from nbnn.graph.node import Array, Node, ancestry, topological
from nbnn.graph.reductions import Reduce
from nbnn.layers.sequence.attention import MultiHeadAttention
from nbnn.network.layer import Layer
from nbnn.network.trace import Trace, tracing
from nbnn.training.objective.folds import dependents
from nbnn.training.objective.objective import Objective, inference_trace
from nbnn.training.objective.ranges import are_same, function_name, softmax_axis


def refuse_unlearnable(objective: Objective, sample: Sequence[Array], batch_size: int) -> None:
    """`sample` has the form of the arrays that the objective takes."""
    network, batch = objective.network, batch_variables(sample, max(batch_size, 2))
    weights = {each.node for each in network.learned_parameters()}
    outputs, losses = _traced(objective, batch)
    for head, loss in zip(objective.heads, losses, strict=True):
        if head.weight and not weights.isdisjoint(ancestry([outputs[head.place]])):
            _require_gradient(head.name, loss, weights)
    inputs = batch[: len(network.inputs)]
    if found := _cancelled(losses, inputs):
        # An axis of any size may just happen to be short in this sample.
        always = _cancelled(inference_trace(network, training=True)[1], [x.node for x in network.inputs])
        for node in (each for each in found if each.origin in {None, *(x.origin for x in always)}):
            if not _may_be_idle(node) or any(_is_cut_off(loss, inputs, found) for loss in losses):
                raise TrainingError(
                    f"{_maker(node)} takes a softmax or a norm of one value, which is the same whatever that value "
                    "is, so nothing can be learnt through it.\nGive that axis more values, or leave the step out. "
                    "For one probability, use a sigmoid."
                )
    if batch_size == 1:
        batch = batch_variables(sample, 1)
        usual = [node.origin for node in found]
        for node in _cancelled(_traced(objective, batch)[1], batch[: len(inputs)]):
            if node.origin not in usual and not _follows_a_sum(node):
                raise TrainingError(
                    f"{_maker(node)} sets each value against the others of its batch, but a batch has only one, so "
                    "nothing can be learnt through it.\nUse batches of two or more rows. A frozen batch norm, or a "
                    "LayerNormalization, works with one."
                )


def _traced(objective: Objective, batch: Sequence[Node]) -> tuple[Sequence[Node], list[Node]]:
    """The outputs, and each head's loss."""
    with tracing(Trace(training=True)):
        outputs, *given = objective.traced(batch)
        judged = zip(objective.heads, objective.judged(outputs, *given), strict=True)
        losses = []
        for head, (y_true, output, *_) in judged:
            with head.named_in_errors(output):
                losses.append(head.values(None, y_true, output, head.scores(output)))
        return outputs, losses


def _slope_sources(node: Node) -> Sequence[Node]:
    if not is_float(node.dtype) or node.primitive == Map("floor"):
        return ()
    return node.inputs[1:] if isinstance(node.primitive, CustomGradient) else node.inputs


def _require_gradient(name: str, loss: Node, weights: set[Node]) -> None:
    reached = topological([loss], _slope_sources)
    if weights.isdisjoint(reached):
        stops = (node for node in reached if not _slope_sources(node) and not weights.isdisjoint(ancestry([node])))
        stop = next(stops, None)
        cause = f"{_maker(stop)} has no slope" if stop is not None else "The loss does not use it"
        raise TrainingError(
            f'No gradient gets from the loss of "{name}" to any weight, so it cannot be learnt. {cause}.\n'
            "Train on the scores before an argmax, a comparison, a rounding or a stop_gradient, and apply that after "
            "predict. ops.round_ste rounds and has a slope. An output that is not to be learnt takes the loss None."
        )


def _cancelled(roots: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """A graph does not fold an axis of size 1, so a softmax or a norm over it sets a value against itself."""

    def cancels(node: Node) -> bool:
        if function_name(node).startswith("softmax"):
            return (axis := softmax_axis(node)) is not None and node.shape[axis] == 1
        return node.primitive in (Map("subtract"), Map("divide")) and is_float(node.dtype) and are_same(*node.inputs)

    found = [node for node in ancestry(roots) if cancels(node)]
    return [node for node in found if not set(inputs).isdisjoint(ancestry([node]))]


def _follows_a_sum(node: Node) -> bool:
    """Within its layer. The variance between rows is 0 for one row, but that is no loss if the row has many values."""
    inside = topological([node], lambda each: [x for x in each.inputs if x.origin is node.origin])
    return any(isinstance(each.primitive, Reduce) for each in inside)


def _may_be_idle(node: Node) -> bool:
    """Attention to a single key passes its value on, and a layer of the user's may do the like."""
    is_own = isinstance(node.origin, Layer) and not type(node.origin).__module__.startswith("nbnn.")
    return is_own or isinstance(node.origin, MultiHeadAttention)


def _is_cut_off(loss: Node, inputs: Sequence[Node], cancelled: Container[Node]) -> bool:
    def sources(node: Node) -> Sequence[Node]:
        return () if node in cancelled else node.inputs[: 1 if isinstance(node.primitive, CustomGradient) else None]

    return loss in dependents(inputs, loss) and set(inputs).isdisjoint(topological([loss], sources))


def _maker(node: Node) -> str:
    return f'{node.origin.title} "{node.origin.name}"' if isinstance(node.origin, Layer) else "The loss"
