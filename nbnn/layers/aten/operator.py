"""The layer for any of PyTorch's operators that no other layer means exactly."""

from collections.abc import Mapping, Sequence
from typing import Any

from nbnn.graph.node import Node
from nbnn.layers.aten import (
    bookkeeping,
    creation,
    elementwise,
    indexing,
    maps,
    movement,
    norms,
    products,
    reductions,
)
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.operator import TableOperator
from nbnn.network.op import Slot
from nbnn.network.trace import current_trace

_FAMILIES = (bookkeeping, creation, elementwise, indexing, maps, movement, norms, products, reductions)
_REARRANGING = ("require", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose")


class _TorchEntry(Entry):
    """Each also takes `dtype`, which is that of its result, and `in_training`: pairs of an attribute and its value."""

    def apply(self, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        given = dict(attributes)
        dtype, changes = given.pop("dtype", None), given.pop("in_training", ())
        if changes and current_trace().training:
            given.update(changes)
        y = super().apply(arguments, given)
        return y.astype(dtype) if dtype and isinstance(y, Node) else y


class TorchOperator(TableOperator):
    """One operator of a module that `from_torch` has imported."""

    table = {  # noqa: RUF012
        name: _TorchEntry(entry.compute, entry.family, sizes_only=entry.sizes_only)
        for family in _FAMILIES
        for name, entry in family.ENTRIES.items()
    }

    @property
    def _only_rearranges(self) -> bool:
        return self.op in _REARRANGING

    @property
    def _takes_maps(self) -> bool:
        return super()._takes_maps or self.op.startswith("upsample")

    @property
    def _time_axis(self) -> int | None:
        return 0 if self.attributes.get("is_time_major") else None

    @property
    def _id_limit(self) -> tuple[str, int] | None:
        if self.op != "embedding" or not self.calls:
            return None
        table = self.attributes["weight"]
        shape = (
            self.calls[0].inputs[table.index].shape if isinstance(table, Slot) else self.own_parameters["weight"].shape
        )
        return "num_embeddings", shape[0] or 0
