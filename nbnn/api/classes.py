"""From a classifier's scores to its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.graph.node import Array, Node
from nbnn.network.network import Network
from nbnn.training.objective.objective import Head, make_objective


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
        heads = tuple(head for head in make_objective(network, loss, None).heads if head.classifies)
        if not heads:
            guessed = ["binary_cross_entropy" if set(y.shape[1:]) <= {1} else "cross_entropy" for y in network.outputs]
            heads = make_objective(network, guessed, None).heads
        return cls(network, heads)

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        outputs = self.network.trace(batch)
        return [head.decisions(None, outputs[head.place])[1] for head in self.heads]

    def labels(self, numbers: Sequence[Array], class_names: Mapping[str, list[str]]) -> list[Array]:
        numbers = [each[..., 0] if each.ndim > 1 and each.shape[-1] == 1 else each for each in numbers]
        named = ((class_names.get(head.name), each) for head, each in zip(self.heads, numbers, strict=True))
        return [Classes(names)[each] if names else each for names, each in named]
