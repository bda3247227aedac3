"""The rule that writes each of `nbnn.ops` in MXNet's operators."""

from nbnn.formats.mxnet.export import elementwise, movement, quantizers, sums, windows
from nbnn.formats.mxnet.export.held import RULES, apply_op

__all__ = ["RULES", "apply_op"]

for _family in (elementwise, movement, quantizers, sums, windows):
    RULES.update(_family.RULES)
