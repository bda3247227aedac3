"""From a classifier's scores to the probability of each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nbnn.api.classes import Decisions
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.network.network import Network
from nbnn.training.objective import losses
from nbnn.training.objective.heads import Head
from nbnn.training.objective.objective import make_objective, output_facts


@dataclass(frozen=True)
class Probabilities:
    """The function that gives them for each classifying output, with the classes last."""

    network: Network
    heads: tuple[Head, ...]
    are_given: tuple[bool, ...]
    """For each head, whether its output holds them already."""

    @classmethod
    def of(cls, network: Network, loss: Any) -> "Probabilities":
        fitted = {head.place: head for head in make_objective(network, loss, None).heads}
        heads, are_given = Decisions.of(network, loss).heads, []
        for head in heads:
            is_stated = head.place in fitted and fitted[head.place].classifies
            holds_logits = output_facts(network).holds_logits[head.place]
            # Under another loss, such as a hinge, scores of any size are no logits.
            if not (is_stated or holds_logits is False or (holds_logits and head.classifies and not fitted)):
                raise ValueError(
                    f'The output "{head.name}" has no probabilities: it was not fitted with a cross-entropy, and does '
                    "not end in a softmax or a sigmoid.\nUse predict for its scores, or predict_classes."
                )
            are_given.append(not is_stated and holds_logits is False)
        return cls(network, heads, tuple(are_given))

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        outputs = self.network.trace(batch)
        pairs = zip(self.heads, self.are_given, strict=True)
        return [_probabilities(head, outputs[head.place], is_given) for head, is_given in pairs]


def _probabilities(head: Head, output: Node, is_given: bool) -> Node:
    if isinstance(head.loss, losses.CrossEntropy) and not is_given:
        return ops.softmax(head.scores(output))
    scores = output if is_given else head.scores(output)
    scores = ops.moveaxis(scores, 1, -1) if head.channels_first else scores
    if not head.has_one_score(scores):
        return scores if is_given else ops.sigmoid(scores)
    scores = scores[..., 0] if scores.ndim > 1 + head.step_axes and scores.shape[-1] == 1 else scores
    return ops.stack([1 - scores, scores] if is_given else [ops.sigmoid(-scores), ops.sigmoid(scores)], -1)
