"""Tensors with the masks that they have in Keras.

nbnn takes a mask through nearly every layer, and Keras through few. So wherever Keras has lost one, a layer drops it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nbnn.layers import KerasOperator
from nbnn.network.layer import as_tensors
from nbnn.network.op import Slot
from nbnn.network.tensor import Tensor


@dataclass(eq=False)
class Held:
    """Keras keeps a mask on the array itself. So a layer can take it off, for all who use that array later."""

    mask: object = None
    """Tells masks apart. None is for no mask."""


@dataclass(eq=False)
class Flow:
    tensor: Tensor
    held: Held = field(default_factory=Held)
    is_padded: bool = False
    """Whether nbnn has a mask for it."""
    _plain: "Flow | None" = None

    @classmethod
    def of(cls, tensor: Tensor, mask: object) -> "Flow":
        return cls(tensor, Held(mask), mask is not None)

    @property
    def mask(self) -> object:
        return self.held.mask

    @property
    def plain(self) -> "Flow":
        """With no mask."""
        self._plain = self._plain or Flow(joint("drop_mask", self.tensor)[0] if self.is_padded else self.tensor)
        return self._plain

    @property
    def current(self) -> Tensor:
        """With the mask that Keras has for it by now."""
        return self.plain.tensor if self.mask is None else self.tensor

    def mask_on(self, y: Tensor) -> "Flow":
        return Flow.of(joint("mask_like", y, self.tensor)[0], self.mask)

    def given(self, mask: Any) -> "Flow":
        """With the mask that a call names, if any."""
        if mask is None:
            return self
        return Flow.of(joint("set_mask", self.plain.tensor, mask.plain.tensor)[0], mask)


def joint(op: str, *inputs: Tensor, outputs: int | None = None) -> Sequence[Tensor]:
    return as_tensors(KerasOperator(op, tuple(map(Slot, range(len(inputs)))), outputs=outputs)(inputs), op)
