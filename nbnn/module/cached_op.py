"""Calls a model on arrays, and compiles it once for each signature. `Predictor` adds batching to that."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nbnn.backends import selection
from nbnn.data.arrays import input_arrays
from nbnn.data.entries import Entries, arrays_by_name, input_aliases, needed_inputs, placeholder, require
from nbnn.data.frames import is_table
from nbnn.data.tables import known_columns, low_level_inputs
from nbnn.errors import DataError
from nbnn.graph.gpu_arrays import is_on_gpu
from nbnn.graph.node import Array
from nbnn.module.closable import Closable
from nbnn.module.parameter_store import ParameterStore
from nbnn.network.arguments import is_integer
from nbnn.network.late_shapes import is_outgrown, takes_shapes_from_calls
from nbnn.network.layer import one_or_list
from nbnn.network.network import Network
from nbnn.process.locks import new_lock
from nbnn.runtime.call_shapes import shaped_by_call
from nbnn.runtime.inference import MOST_SIGNATURES, Inference, refuse_time_major
from nbnn.runtime.prediction import Predicting


class _Inputs:
    """What a network takes, as it is now wired."""

    def __init__(self, network: Network) -> None:
        self.wiring, self._nodes, self._needed = network.wiring, network.input_nodes, needed_inputs(network)
        self._names, self._aliases = [*self._nodes, *network.label_names], input_aliases(network)
        self.engines: dict[tuple[ParameterStore, str], Inference] = {}
        self.predicting: dict[Inference | None, Predicting] = {}

    def named(self, data: Any) -> dict[str, Any]:
        """Labels are accepted and dropped: only gradients depend on them."""
        found = arrays_by_name(data, self._names, "input", len(self._needed), self._aliases)
        require(found, self._needed, "input")
        return {name: found[name] for name in self._needed}

    def arrays(self, found: Mapping[str, Any], finite: bool = True) -> list[Array]:
        checked = input_arrays(found, {name: self._nodes[name] for name in found}, finite=finite)
        arrays = dict(zip(found, checked, strict=True))
        rows = max(map(len, checked), default=1) or 1
        unused = {name: placeholder(node, rows) for name, node in self._nodes.items() if name not in arrays}
        arrays |= {name: np.zeros(node.shape, node.dtype) for name, node in unused.items()}
        return [arrays[name] for name in self._nodes]


class _Caller(Closable):
    def __init__(
        self,
        model: Network,
        store: ParameterStore | None = None,
        *,
        parameter_store: ParameterStore | None = None,
        device: str | None = None,
        cache_size: int = MOST_SIGNATURES,
    ) -> None:
        if not isinstance(model, Network):
            raise TypeError(f"{type(self).__name__} takes a model, but got {type(model).__name__}.")
        store = parameter_store if store is None else store
        if not (store is None or isinstance(store, ParameterStore)):
            raise TypeError(f"store must be a ParameterStore, but got {store!r}.")
        if not is_integer(cache_size) or cache_size < 1:
            raise ValueError(f"cache_size must be an integer, 1 or more, but got {cache_size!r}.")
        if device is not None:
            selection.check_name(device)
        self._model, self._device, self._cache_size = model, device, cache_size
        self._store: ParameterStore | None = store or ParameterStore(model)
        self._inputs: _Inputs | None = None
        self._lock = new_lock()

    @property
    def cached_signatures(self) -> int:
        """How many compiled programs it keeps."""
        with self._lock:
            return sum(len(engine.calls) for engine in self._inputs.engines.values()) if self._inputs else 0

    def close(self) -> None:
        """Give its programs and memory up. Calls that have begun finish, and a second `close` does nothing."""
        with self._lock:
            self._store = self._inputs = None

    def _named(self, data: Any) -> dict[str, Any]:
        with self._lock:
            return self._present_inputs().named(data)

    def _present_inputs(self) -> _Inputs:
        if self._store is None:
            raise self._closed_error()
        if self._inputs is None or self._inputs.wiring is not self._model.wiring:
            self._inputs = _Inputs(self._model)
        return self._inputs

    def _prepare(
        self, data: Any, store: ParameterStore | None = None, finite: bool = True
    ) -> tuple[Inference, list[Array]]:
        with self._lock:
            found = self._present_inputs().named(low_level_inputs(self._model, data))
            kinds = set(map(is_on_gpu, found.values()))
            if len(kinds) > 1:
                raise DataError("The inputs mix NumPy and CuPy arrays. Put them all on one device.")
            shapes = (
                {name: np.shape(each) for name, each in found.items()}
                if takes_shapes_from_calls(self._model.wiring)
                else {}
            )
            if not self._present_inputs().engines or is_outgrown(self._model.wiring, shapes):
                self._inputs = None
                with shaped_by_call(self._model, shapes):
                    if shapes:
                        _Inputs(self._model).arrays(found)
            inputs, store, device = self._present_inputs(), store or self._store, self._device_for(True in kinds)
            assert store is not None
            store.require_open()
            if (store, device) not in inputs.engines:
                # Only the latest store's programs are kept, or a new store for each call would fill the memory.
                inputs.engines = {key: each for key, each in inputs.engines.items() if key[0] is store}
                place = store.on(selection.choose(device).device)
                inputs.engines[store, device] = Inference(self._model, place, self._cache_size)
            engine = inputs.engines[store, device]
        return engine, inputs.arrays(found, finite)

    def _device_for(self, on_gpu: bool) -> str:
        if self._device is not None:
            return self._device
        named: str = getattr(self._model, "device", "auto")
        return "cuda" if on_gpu else "cpu" if named == "auto" else named


class CachedOp(_Caller):
    """A model as a function of arrays, compiled once for each set of shapes and types. Safe from several threads.

    It computes where its inputs are, NumPy or CuPy, and answers in kind. `device` fixes the place instead.
    """

    def forward(self, *inputs: Any, training: bool = False, **named: Any) -> list[Any]:
        """The outputs, as a list. Inputs come by position or by name, or as one list or dict.

        `training` turns dropout on, and has batch norm use the batch's statistics and update its running ones.
        DJL's order, `forward(store, data, training)`, works too.
        """
        store = None
        if inputs and isinstance(inputs[0], ParameterStore):
            store, inputs = inputs[0], inputs[1:]
        if inputs and isinstance(inputs[-1], bool):
            training, inputs = inputs[-1], inputs[:-1]
        engine, arrays = self._prepare(_gathered(inputs, named), store)
        return engine.call(self._model.trace, arrays, iter(engine.new_draws()), training=bool(training))

    __call__ = forward


class Predictor(_Caller):
    """Predicts for any number of rows through a few compiled batch sizes. It takes what `CachedOp` takes."""

    def predict(self, *inputs: Any, batch_size: int | None = None, **named: Any) -> Any:
        """The output, or a list if there are several."""
        if not (batch_size is None or (is_integer(batch_size) and batch_size > 0)):
            raise ValueError(f"batch_size must be an integer, 1 or more, but got {batch_size!r}.")
        data = _gathered(inputs, named)
        if batch_size is None and (y := self._again(data)) is not None:
            return y
        engine, arrays = self._prepare(data, finite=False)
        with self._lock:
            known = self._present_inputs().predicting
            predicting = known[engine] = known.get(engine) or Predicting(self._model, engine)
        return predicting.predict(data, lambda careful: self._prepare(data)[1] if careful else arrays, batch_size)

    __call__ = predict

    def _again(self, data: Any) -> Any:
        inputs, store = self._inputs, self._store
        if inputs is None or store is None or inputs.wiring is not self._model.wiring:
            return None
        store.require_open()
        engine = inputs.engines.get((store, self._device_for(False)))
        return inputs.predicting[engine].again(data) if engine in inputs.predicting else None

    def batch_predict(self, examples: Iterable[Any]) -> list[Any]:
        """One result for each example, computed together. Neither has a batch axis."""
        if not (named := [self._named(example) for example in examples]):
            return []
        refuse_time_major(self._model, "batch_predict", "Use predict, with arrays of (time, batch, ...).")
        with_columns = known_columns(self._model)
        result = self.predict(
            {name: _stacked([each[name] for each in named], name, name in with_columns) for name in named[0]}
        )
        outputs = result if isinstance(result, list) else [result]
        if any(y.shape[:1] != (len(named),) for y in outputs):
            raise DataError("An output of this model has no row for each example. Use predict.")
        return [one_or_list(rows) for rows in zip(*outputs, strict=True)]


def _stacked(rows: Sequence[Any], name: str, has_columns: bool) -> Any:
    if has_columns and all(is_table(each) and each.ndim == 1 for each in rows):
        return type(rows[0].to_frame())(rows)  # Rows of a frame, whose columns are matched by name.
    if len(shapes := set(map(np.shape, rows))) > 1:
        raise DataError(f'The examples need one shape for the input "{name}", but have {sorted(shapes)}.')
    return np.stack(rows)


def _gathered(inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
    if len(inputs) == 1 and not named:
        return inputs[0]
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        inputs = list(inputs[0].items())
    return Entries([*inputs, *named.items()])
