"""Every operator of ONNX that nbnn knows, and the layer that runs one."""

from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.operator import TableOperator
from nbnn.layers.onnx import (
    elementwise,
    movement,
    normalization,
    quantization,
    recurrent,
    resizing,
    sampling,
    sums,
    windows,
)
from nbnn.layers.onnx.subgraphs import Bodies

_FAMILIES = (elementwise, movement, normalization, quantization, recurrent, resizing, sampling, sums, windows)
OPERATORS: dict[str, Entry] = {name: entry for family in _FAMILIES for name, entry in family.ENTRIES.items()}
OPERATORS |= Bodies(OPERATORS).entries()


class OnnxOperator(TableOperator):
    """One node of an ONNX graph that no built-in layer means exactly. `configure` changes its attributes."""

    table = OPERATORS

    @property
    def _time_axis(self) -> int | None:
        return self.attributes.get("layout", 0) if self.op in recurrent.ENTRIES else None
