"""The rule that writes each of `nbnn.ops` in MXNet's operators."""

import inspect
from collections.abc import Sequence
from typing import Any

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export import elementwise, movement, quantizers, sums, windows
from nbnn.formats.mxnet.export.held import Held
from nbnn.formats.native.traces.steps import map_leaves
from nbnn.graph import ops

_FAMILIES = (elementwise, movement, quantizers, sums, windows)
RULES = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}


def apply_op(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Held:
    if name not in RULES:
        raise FormatError(f"it uses ops.{name}, for which MXNet has no operator that gives the same numbers.")
    function = ops.BY_NAME[name]
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    like = function(*map_leaves(call.args, lambda leaf: leaf.like if isinstance(leaf, Held) else leaf))
    result: Held = RULES[name](like, *call.args)
    return result.seen_as(like)
