"""What every layer and tensor offers, but only code that is built on them can do.

A sum of tensors is a layer, an edit reaches into models, and configs and fixes name the built-in classes. This is the
whole list of such calls upwards. Each is provided where its work is written, and `import nbnn` imports all of those.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from nbnn.errors import Fix

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")


class Hook(Generic[R]):
    def provided(self, function: F) -> F:
        self._function: Callable[..., R] = function
        return function

    def __call__(self, *args: Any) -> R:
        return self._function(*args)


apply_op = Hook[Any]()
"""`op.apply_op`, for an op on tensors."""
with_arguments = Hook[Any]()
"""`call_arguments.with_arguments`, for a call's `mask=` and `training=`."""
configure = Hook[Any]()
"""`edits.edit.configure`."""
find_fixes = Hook[list[Fix]]()
"""`inspection.fixes.find_fixes`, for `ShapeError.fixes`."""
layer_config = Hook[dict[str, Any]]()
"""`formats.native.config.writer.write_entry`, for `Layer.to_config`."""
get_weights, set_weights = Hook[list[Any]](), Hook[None]()
"""Those of `formats.keras.weights`."""
