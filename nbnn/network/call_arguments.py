"""The layer that holds the arguments of one call of another layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbnn.graph.dtype import BOOL
from nbnn.graph.node import Node
from nbnn.network import hooks
from nbnn.network.arguments import one_of
from nbnn.network.layer import Layer
from nbnn.network.masking import masked
from nbnn.network.tensor import Tensor

_NAMES = ("training", "use_causal_mask", "return_attention_scores", "attention_mask", "mix_padding")


def checked_argument(name: str, value: Any) -> Any:
    return np.array(value, BOOL) if name == "attention_mask" else bool(value)


class CallArguments(Layer):
    """Passes a tensor on. The call that takes it as its first input gets these arguments, such as `training=False`."""

    arguments: Mapping[str, Any]

    family = "shape"

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping):
            raise TypeError(f"CallArguments takes a dict, but got {self.arguments!r:.80}.")
        for name, value in self.arguments.items():
            one_of(self, "argument", name, _NAMES)
            if name != "attention_mask":
                one_of(self, name, value, (True, False))
        self.arguments = {
            name: each if each is None else checked_argument(name, each) for name, each in self.arguments.items()
        }

    @property
    def arguments_for_next(self) -> Mapping[str, Any]:
        return self.arguments

    def build(self, x: Node) -> Node:
        return x


@hooks.with_arguments.provided
def with_arguments(x: Tensor, arguments: Mapping[str, Any]) -> Tensor:
    """What such keywords and `mask=` become: more layers, which files and edits treat like any other."""
    arguments = dict(arguments)
    x = masked(x, arguments.pop("mask", None))
    return CallArguments({**x.layer.arguments_for_next, **arguments})(x) if arguments else x
