"""From a classifier's scores to its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbnn.graph.node import Array, Node
from nbnn.network.data_names import write_names
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor
from nbnn.training.objective import losses
from nbnn.training.objective.objective import Head, Objective, make_objective, output_facts


class Classes(list[str]):
    """A list of labels that arrays can index too, as in `model.classes[scores.argmax(1)]`."""

    def __getitem__(self, index: Any) -> Any:
        return np.array(self, object)[index] if np.ndim(index) else super().__getitem__(index)


@dataclass(frozen=True)
class Decisions:
    """The function that gives the number of a class for each head."""

    network: Network
    heads: tuple[Head, ...]

    @classmethod
    def of(cls, network: Network, loss: Any) -> "Decisions":
        """For the outputs that `loss` takes for classifiers. If there are none, for all of them."""
        fitted = {head.place: head for head in make_objective(network, loss, None).heads}
        heads = [head for head in fitted.values() if head.classifies]
        if not heads:
            heads = [
                _by_graph(network, each, each.place in fitted) for each in make_objective(network, "mse", None).heads
            ]
        return cls(network, tuple(heads))

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        outputs = self.network.trace(batch)
        return [head.decisions(None, outputs[head.place])[1] for head in self.heads]

    def labels(self, numbers: Sequence[Array], class_names: Mapping[str, list[str]]) -> list[Array]:
        numbers = [each[..., 0] if each.ndim > 1 and each.shape[-1] == 1 else each for each in numbers]
        named = ((class_names.get(head.name), each) for head, each in zip(self.heads, numbers, strict=True))
        return [Classes(names)[each] if names else each for names, each in named]


def _by_graph(network: Network, head: Head, is_fitted: bool) -> Head:
    """For an output that was not last fitted with a cross-entropy."""
    layer, key = _threshold_holder(network.outputs[head.place])
    if key in layer.data_names:
        return replace(head, threshold=float(layer.data_names[key][0]))
    y, output = network.outputs[head.place], output_facts(network).holds_logits[head.place]
    if set(y.shape[1:]) <= {1}:
        return head if is_fitted and output is not False else replace(head, loss=losses.get("binary_cross_entropy"))
    # Logits and probabilities rank the classes alike.
    return replace(head, loss=losses.get("cross_entropy" + "_from_logits" * (output is None)))


def keep_thresholds(objective: Objective) -> None:
    """Where the graph alone does not show how to cut an output's scores, its last layer remembers it."""
    network = objective.network
    for head in objective.heads:
        y, threshold = network.outputs[head.place], head.threshold
        from_logits = output_facts(network).holds_logits[head.place]
        if isinstance(head.loss, losses.BinaryCrossEntropy):
            stated = head.loss.from_logits
            if stated is not None or set(y.shape[1:]) - {1}:
                threshold = 0.0 if (from_logits if stated is None else stated) else 0.5
        write_names(*_threshold_holder(y), None if threshold is None else (repr(threshold),))


def _threshold_holder(y: Tensor) -> tuple[Layer, tuple[str, int]]:
    place = y.call.outputs.index(y)
    return (
        _threshold_holder(y.layer.outputs[place]) if isinstance(y.layer, Network) else (y.layer, ("threshold", place))
    )
