"""Joins what a module computes in inference and in training into one graph."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from nbnn.formats.importing.source import Ref, Step
from nbnn.formats.torch.reader import Reading
from nbnn.formats.torch.state_dict import COUNTER
from nbnn.trees import mapped

_SWITCHES = {
    "dropout": "p",
    "feature_dropout": "p",
    "scaled_dot_product_attention": "dropout_p",
    "batch_norm": "training",
    "instance_norm": "use_input_stats",
    "rrelu": "training",
}


class BothModes:
    """A step that both have is one step. Where its operands differ between them, `by_mode` chooses.

    The steps of the other mode are traced too, but nothing computes what no output needs.
    """

    def __init__(self, inference: Reading, training: Reading) -> None:
        self.steps: list[Step] = []
        self._same: dict[Hashable, Hashable] = {}
        self._choices: dict[tuple[Ref, Ref], Ref] = {}
        for first, second in _aligned(inference, training):
            if second is not None:
                second = replace(second, attributes=self.renamed(dict(second.attributes)))
            self.steps.append(self._joined(first, second) if first and second else first or second)  # type: ignore[arg-type]

    def renamed(self, tree: Any) -> Any:
        """A part of the graph for training, as it is called here."""
        return mapped(lambda x: Ref(self._same.get(x.key, x.key)) if isinstance(x, Ref) else x, tree)

    def chosen(self, inference: Any, training: Any, name: str) -> Any:
        if isinstance(inference, list | tuple):
            return [self.chosen(*pair, name) for pair in zip(inference, training, strict=True)]
        if not isinstance(inference, Ref) or inference == training:
            return inference
        if (inference, training) not in self._choices:
            choice = self._choices[inference, training] = Ref(object())
            self.steps.append(Step("by_mode", (), {"inference": inference, "training": training}, [choice.key], name))
        return self._choices[inference, training]

    def _joined(self, first: Step, second: Step) -> Step:
        self._same.update(zip(second.outputs, first.outputs, strict=True))
        attributes = {role: self.chosen(x, second.attributes[role], first.name) for role, x in first.attributes.items()}
        if (switch := _SWITCHES.get(first.op)) and attributes[switch] != second.attributes[switch]:
            attributes["in_training"] = [(switch, second.attributes[switch])]
        if first.op == "batch_norm" and COUNTER in second.attributes:
            attributes[COUNTER] = second.attributes[COUNTER]
        return replace(first, attributes=attributes)


def _aligned(inference: Reading, training: Reading) -> Iterator[tuple[Step | None, Step | None]]:
    first, second = inference.steps, training.steps
    matcher = SequenceMatcher(None, list(_looks(inference)), list(_looks(training)), autojunk=False)
    for change, a, a_end, b, b_end in matcher.get_opcodes():
        if change == "equal":
            yield from zip(first[a:a_end], second[b:b_end], strict=True)
        else:
            yield from ((step, None) for step in first[a:a_end])
            yield from ((None, step) for step in second[b:b_end])


def _looks(reading: Reading) -> Iterator[Hashable]:
    """Equal for steps that differ at most in their computed operands, and in what the mode switches."""
    for step in reading.steps:
        spared = _SWITCHES.get(step.op), COUNTER
        compared = {role: each for role, each in step.attributes.items() if role not in spared}
        looks = mapped(lambda x: "computed" if isinstance(x, Ref) and type(x.key) is object else x, compared)
        yield repr((step.name, step.op, looks, step.refusal)), reading.shapes.get(step)
