"""Predicts with the least Python: the program itself looks for NaN, and a call like an earlier one skips all checks."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nbnn.data.arrays import without_free_rows
from nbnn.data.memory_maps import require_whole_file
from nbnn.data.tables import intake_of
from nbnn.errors import DataError
from nbnn.graph.dtype import is_float
from nbnn.graph.elementwise import logical_or, not_equal
from nbnn.graph.movement import reshape
from nbnn.graph.node import Array, Node, full
from nbnn.network.id_inputs import IdInput
from nbnn.network.layer import one_or_list
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.runtime.calls import CompiledCall
from nbnn.runtime.inference import MOST_SIGNATURES, Inference
from nbnn.runtime.kept_types import in_type, kept_type
from nbnn.runtime.padded_calls import AnyLength, PaddedCall

_DOUBLE = np.dtype(np.float64)
_FEW_ELEMENTS, _FEW_LISTED = 2**16, 256


def narrowed(x: Any) -> Any:
    """A few rows of float64 as float32, so that they take the same shortcut. So do a few lists of plain floats."""
    if type(x) is list and 0 < len(x) <= _FEW_LISTED and all(map(_lists_floats, x)) and len(set(map(len, x))) == 1:
        x = np.array(x)
    if type(x) is not np.ndarray or x.dtype is not _DOUBLE or x.size > _FEW_ELEMENTS:
        return x
    with np.errstate(over="ignore"):
        return x.astype(np.float32)


def _lists_floats(row: Any) -> bool:
    return (
        type(row) is list
        and len(row) <= _FEW_LISTED
        and float in (kinds := set(map(type, row)))
        and kinds <= {float, int}
    )


class _Shortcut(NamedTuple):
    call: CompiledCall | PaddedCall
    all_clear: bytes


class Predicting:
    """For one network, as it is now wired."""

    def __init__(self, network: Network, inference: Inference) -> None:
        self.network, self.inference = network, inference
        self.wiring, self.inputs = network.wiring, network.input_nodes
        self._parameters, self._types = frozenset(network.all_parameters()), list(map(kept_type, network.outputs))
        intake = intake_of(network)
        first = next(iter(self.inputs.values()))
        has_float_ids = isinstance(first.primitive, IdInput) and is_float(first.dtype)
        self._screens = not without_free_rows(self.inputs)
        self._function = AnyLength(_Screened(network)) if self._screens else network.trace
        is_plain = len(self.inputs) == 1 and intake.is_plain and not any(self._types)
        # Only the host sees whether such ids are whole.
        self.takes_shortcuts = is_plain and self._screens and not has_float_ids
        self.shortcuts: dict[tuple[Any, ...], Any] = {}
        """Those of `evaluate` too."""

    def predict(self, x: Any, arrays_of: Callable[[bool], list[Array]], batch_size: int | None) -> Any:
        """`arrays_of` gives the inputs. With True, it looks at each value too, and names a wrong one."""
        arrays = arrays_of(not self._screens)
        try:
            results = self.inference.run(self._function, arrays, batch_size, iter(self.inference.new_draws()))
        except DataError:
            arrays_of(True)  # If the fault lies in the data itself, this names its row.
            raise
        if self._screens and results.pop().any():
            arrays_of(True)
        elif self.takes_shortcuts and batch_size is None and type(x) is np.ndarray and len(x):
            self._remember(x, arrays[0])
        return one_or_list(list(map(in_type, results, self._types)))

    def _remember(self, x: Array, taken: Array) -> None:
        call = self.inference.call_for(self._function, taken)
        if call is not None and len(call.inputs) == 1 and (x.shape, x.dtype) == (taken.shape, taken.dtype):
            self.keep_shortcut((x.shape, x.dtype), _Shortcut(call, bytes(len(x))))

    def keep_shortcut(self, form: tuple[Any, ...], shortcut: Any) -> None:
        if len(self.shortcuts) >= MOST_SIGNATURES:
            self.shortcuts = {}
        self.shortcuts[form] = shortcut

    def again(self, x: Any) -> Any:
        """The prediction, if `x` is an array like an earlier one, and no weight has changed. Otherwise None."""
        if type(x) is not np.ndarray or (shortcut := self.shortcuts.get((x.shape, x.dtype))) is None:
            return None
        if x.base is not None:
            require_whole_file(x)
        settle(self._parameters, write=False)
        if (results := self.on_host(shortcut.call, x)) is None or results.pop().tobytes() != shortcut.all_clear:
            return None
        return results if len(results) > 1 else results[0]

    def on_host(self, call: CompiledCall, *arrays: Array) -> list[Array] | None:
        """None if a weight has changed since the call last ran, or if it finds a fault in the data."""
        store = self.inference.store
        with store.lock:
            try:
                return call.on_host(*arrays) if store.is_up_to_date(self._parameters) else None
            except DataError:
                return None


class _Screened:
    """The network's outputs, and last, for each row, whether an input is not finite."""

    def __init__(self, network: Network) -> None:
        self._network = network

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        # Zero times a number is zero, unless that number is an infinity or a NaN.
        signs = [x * 0 for x in inputs if is_float(x.dtype)]
        by_row = (not_equal(reshape(each, (each.shape[0], -1)).sum(1), 0) for each in signs)
        suspects = reduce(logical_or, by_row) if signs else full(inputs[0].shape[:1], False, bool)
        return [*self._network.trace(inputs), suspects]
