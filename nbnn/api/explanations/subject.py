"""Which number of a model's output an explanation is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.api.classes import Decisions
from nbnn.api.probabilities import Probabilities
from nbnn.data import frames
from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import is_known
from nbnn.network.network import Network
from nbnn.training.objective.heads import Head
from nbnn.training.objective.objective import make_objective, output_facts


@dataclass(frozen=True)
class Subject:
    """The function that gives (rows, classes) of probabilities, or (rows, columns) of an output that has none."""

    network: Network
    place: int
    classifier: Probabilities | None

    @classmethod
    def of(cls, network: Network, output: str | None) -> "Subject":
        names, loss = network.output_names, network._measures.loss
        if output is not None and output not in names:
            raise ValueError(f"There is no output {output!r}. The outputs are: {names}.")
        place = 0 if output is None else names.index(output)
        if not all(map(is_known, shape := network.outputs[place].node.shape[1:])) or sum(n > 1 for n in shape) > 1:
            raise ShapeError(
                f'An explanation is about one class or estimate for each row, but "{names[place]}" has the shape '
                f"{network.outputs[place].shape}."
            )
        fitted = {head.place: head for head in make_objective(network, loss, None).heads}
        heads = [head for head in Decisions.of(network, loss).heads if head.place == place and head.classifies]
        holds_logits = output_facts(network).holds_logits[place]
        is_stated = place in fitted and fitted[place].classifies
        is_shown = place not in fitted and (
            holds_logits is False or (holds_logits and names[place] in network.class_names)
        )
        if not (heads and (is_stated or is_shown)):
            return cls(network, place, None)
        return cls(network, place, Probabilities(network, (heads[0],), (not is_stated and holds_logits is False,)))

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        (y,) = self.classifier(batch) if self.classifier else [self.network.trace(batch)[self.place]]
        return [_by_row(y)]

    def evidence(self, batch: Sequence[Node]) -> Node:
        """In the same columns, but logits, whose gradient does not vanish where the model is sure."""
        y = self.network.trace(batch)[self.place]
        if self.classifier is None:
            return _by_row(y)
        head: Head = self.classifier.heads[0]
        logits = _by_row(head.scores(y))
        return ops.concatenate([-logits, logits], -1) if logits.shape[1] == 1 else logits

    def chosen(self, values: Array, label: Any) -> Array:
        """For each row of its values, the place of `label`, or by default of the highest."""
        if label is None:
            return np.asarray(values.argmax(1), INT32)
        places: dict[Any, int] = {place: place for place in range(values.shape[1])}
        places |= {name: place for place, name in enumerate(self._names or ())}
        wanted = np.ravel(np.array(label, object)).tolist()
        if len(wanted) not in (1, len(values)) or not set(wanted) <= places.keys():
            known = frames.listed(self._names or range(values.shape[1]))
            raise ValueError(f"label must be one of {known}, or one for each row, but got {label!r:.80}.")
        return np.broadcast_to(np.array([places[each] for each in wanted], INT32), len(values)).copy()

    def labels(self, places: Array) -> list[Any]:
        return [self._names[place] if self._names else place for place in places.tolist()]

    @property
    def _names(self) -> list[str] | None:
        name = self.network.output_names[self.place]
        return self.network.class_names.get(name) or self.network.columns.get(name)


def _by_row(y: Node) -> Node:
    return ops.reshape(y.astype(FLOAT32), (y.shape[0], -1))
