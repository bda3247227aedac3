"""What every layer and tensor offers, but only code that is built on them can do.

A sum of tensors is a layer, an edit reaches into models, and a config names the built-in classes. This is the whole
list of such calls upwards. Each is provided where its work is written, and `import nbnn` imports all of those.
"""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Hook:
    def provided(self, function: F) -> F:
        self._function = function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


make_input = Hook()
"""`inputs.Input`, for `input_shape=`."""
apply_op = Hook()
"""`op.apply_op`, for an op on tensors."""
masked = Hook()
"""`layers.sequence.masking.masked`, for a call's `mask=`."""
with_arguments = Hook()
"""`call_arguments.with_arguments`, for a call's `training=`."""
configure = Hook()
"""`edits.edit.configure`."""
fixes_for_call, fixes_for_edit = Hook(), Hook()
"""In `inspection.fixes`, for `ShapeError.fixes`."""
layer_config = Hook()
"""`formats.native.config.writer.write_entry`, for `Layer.to_config`."""
