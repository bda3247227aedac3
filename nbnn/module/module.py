"""A Module: a model that is bound to shapes, and trained one call at a time, as in MXNet."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbnn.api.model import Model
from nbnn.api.weight_assignment import set_paired
from nbnn.api.weights import read_weights, save_weights
from nbnn.backends import selection
from nbnn.errors import DataError, FormatError, ShapeError, TrainingError
from nbnn.formats.atomic import FilePath
from nbnn.formats.mxnet.binary import with_signs_for_words
from nbnn.formats.mxnet.checkpoint import bare_names, is_checkpoint, targets_in
from nbnn.formats.weights.noted_arrays import note_in, with_note
from nbnn.graph.node import Array
from nbnn.graph.shapes import PublicShape, public
from nbnn.module.binding import bound
from nbnn.module.closable import Closable
from nbnn.module.executor import Executor
from nbnn.module.setup import Setup
from nbnn.network import initializers
from nbnn.network.array_match import listed
from nbnn.process.locks import new_lock
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.kept_types import handed_on, in_type, kept_type
from nbnn.training.optimizers import optimizers
from nbnn.training.optimizers.mxnet_settings import mxnet_optimizer

_log = logging.getLogger("nbnn")


def _gradient_in_type(slope: Any, dtype: DTypeLike | None) -> Any:
    """Integers would lose its fractions."""
    return in_type(slope, dtype) if np.dtype(dtype).kind == "f" else slope


class Module(Closable):
    """Runs `forward`, `backward` and `update` on the model's own parameters. Getters return copies.

    Shapes include the batch axis, and come as a dict by name or a list of pairs. None stands for a size that varies.
    Weights without a value come from `initializer`. By default they start as their layers or their symbol say.
    `grad_req` is "write", "add" or "null", or a dict of those by name. `loss` is what `fit` takes.
    """

    def __init__(
        self,
        model: Model,
        data_shapes: Any,
        label_shapes: Any = None,
        initializer: str | initializers.Initializer | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        grad_req: str | Mapping[str, str] = "write",
        loss: Any = None,
        device: str | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"Module takes a Model, but got {type(model).__name__}.")
        draw = None if initializer is None else initializers.get(initializer)
        place = selection.choose(model.device if device is None else device).device
        self.model, self.for_training, self.inputs_need_grad = model, bool(for_training), bool(inputs_need_grad)
        self._lock = new_lock()
        with bound(model, data_shapes, label_shapes, has_loss=loss is not None) as binding:
            setup = Setup(model, binding, place, loss, grad_req, (self.for_training, self.inputs_need_grad))
            self._describe(setup)
            self._executor: Executor | None = Executor(setup, draw)

    def _describe(self, setup: Setup) -> None:
        self._network, network, binding = setup.network, setup.network, setup.binding
        outputs = trace_inference(network.trace, binding.input_nodes())
        self.data_names, self.label_names = list(binding.data), list(binding.label_names)
        self.output_names = network.output_names
        self.output_shapes: list[PublicShape] = [public(y.shape) for y in outputs]
        self._output_types = [kept_type(y) for y in network.outputs]
        kept = {handed_on(y): kept_type(y) for y in network.outputs}
        by_name = dict(zip(network.input_names, map(kept.get, network.inputs), strict=True))
        self._input_types = [by_name.get(name) for name in self.data_names]
        self.param_names, self.aux_names = (
            [name for name, each in setup.parameters.items() if each.kind == kind] for kind in ("learned", "state")
        )

    def _open(self) -> Executor:
        """For a caller that holds the lock."""
        if self._executor is None:
            raise self._closed_error()
        if self._network._was_edited():
            raise TrainingError("The model was edited after this Module was bound to it. Make a new Module.")
        return self._executor

    def forward(self, data: Any, labels: Any = None, is_train: bool | None = None) -> None:
        """Compute the outputs. Each of `data` and `labels` is an array, a list in the bound order, or a dict by name.

        With `is_train`, by default `for_training`, dropout draws new masks and running statistics are updated.
        """
        with self._lock:
            self._open().forward(data, labels, self.for_training if is_train is None else bool(is_train))

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients of the last `forward`, from those of its outputs or else from the loss."""
        with self._lock:
            self._open().backward(out_grads)

    def init_optimizer(
        self, optimizer: str | optimizers.Optimizer = "sgd", optimizer_params: Any = None, **settings: Any
    ) -> None:
        """Start an optimizer afresh: an object, or a name with settings.

        As in MXNet, one given by name divides the gradients by the batch size, unless it is given `rescale_grad`.
        A Module with `loss=` never does, since that loss is a mean already.
        """
        with self._lock:
            executor = self._open()
            if not self.for_training:
                raise TrainingError("This Module was made with for_training=False, so it takes no optimizer.")
            settings = {**dict(optimizer_params or ()), **settings}
            by_batch = isinstance(optimizer, str) and "rescale_grad" not in settings
            executor.start_optimizer(mxnet_optimizer(optimizer, **settings), by_batch)

    def update(self) -> None:
        """Take one step of the optimizer. Gradients that add up then start from zero again."""
        with self._lock:
            self._open().update()

    def zero_grad(self) -> None:
        """Forget the gradients that grad_req="add" has added up, without an update."""
        with self._lock:
            executor = self._open()
            executor.setup.gradients.clear()
            executor.clear_input_grads()

    def get_outputs(self) -> list[Any]:
        """Those of the last `forward`, as a list."""
        with self._lock:
            executor = self._open()
            return list(
                map(in_type, executor.after_forward("get_outputs").outputs(executor.on_gpu), self._output_types)
            )

    def get_loss(self) -> float:
        """The value of `loss=` in the last `forward`."""
        with self._lock:
            if not (passes := self._open().after_forward("get_loss")).has_loss:
                raise TrainingError("get_loss needs a Module that was made with loss=, and a forward with labels.")
            return passes.loss()

    def get_input_grads(self) -> list[Any]:
        """In the order of `data_shapes`."""
        with self._lock:
            executor = self._open()
            if not self.inputs_need_grad:
                raise TrainingError("get_input_grads needs a Module that was made with inputs_need_grad=True.")
            slopes = executor.after_backward("get_input_grads").input_grads(executor.on_gpu)
            return list(map(_gradient_in_type, slopes, self._input_types))

    def get_param_grads(self) -> dict[str, Array]:
        """By bare name, in the layouts of `get_params`. Frozen parameters and running statistics have none."""
        with self._lock:
            executor = self._open()
            having = set(executor.after_backward("get_param_grads").parameters)
            named = executor.setup.parameters.items()
            return {name: executor.setup.gradients.read(parameter) for name, parameter in named if parameter in having}

    def get_params(self) -> dict[str, Array]:
        """The model's parameters and running statistics, by bare name."""
        with self._lock:
            self._open().initialize()
            return self._network.get_params()

    def set_params(
        self,
        params: Mapping[str, ArrayLike],
        aux_params: Mapping[str, ArrayLike] | None = None,
        *,
        allow_missing: bool = True,
    ) -> None:
        """Set those that are named. Unknown names are logged and passed over. After an error nothing has changed."""
        with self._lock:
            self._open()
            if not (isinstance(params, Mapping) and isinstance(aux_params or {}, Mapping)):
                raise TypeError("Parameters are set from a dict by name, like that of get_params.")
            joined = {str(name): each for name, each in {**params, **(aux_params or {})}.items()}
            arrays = bare_names(with_note(joined, note_in(params)), "The dict")
            self._set(arrays, allow_missing, from_file=is_checkpoint(joined))

    def _set(self, arrays: dict[str, Any], allow_missing: bool, *, from_file: bool) -> None:
        network, known = self._network, {*self.param_names, *self.aux_names}
        arrays.update(with_signs_for_words(network, arrays))
        # Its names are the user's own, so one that only resembles a parameter's is another parameter.
        targets = targets_in(network, arrays, by_spelling_only=True)
        chosen = {theirs: mine for theirs, mine in targets.items() if mine in known}
        if from_file and known and not chosen:
            raise ShapeError(
                f"No array has the name of a parameter, so the Module is unchanged.\n  arrays: {listed(list(arrays))}\n"
                f"  parameters: {listed(sorted(known))}\nmodel.load_params matches other names, and takes names=."
            )
        set_paired(network, arrays, chosen, allow_missing, from_file=from_file, is_bound=True)
        if unknown := [name for name in targets.values() if name not in known]:
            _log.warning("The Module has no parameters of these names, and left them out: %s", ", ".join(unknown))

    def save_params(self, path: FilePath) -> None:
        """Write an MXNet checkpoint, with `arg:` and `aux:` before the names."""
        with self._lock:
            self._open().initialize()
            save_weights(self._network, path)

    def load_params(self, path: FilePath) -> None:
        """`set_params` with the arrays of a `.params` file."""
        with self._lock:
            self._open()
            try:
                self._set(read_weights(path), True, from_file=True)
            except (ShapeError, DataError) as error:
                raise FormatError(f"{path}: {error}") from None

    def dispose(self) -> None:
        """Give its memory up. The model keeps the parameters, and a second call does nothing."""
        with self._lock:
            if self._executor is not None:
                for parameter in self._network.all_parameters():
                    self._executor.setup.store.hand_back(parameter)
            self._executor = None

    def close(self) -> None:
        self.dispose()

    def __repr__(self) -> str:
        state = "disposed" if self._executor is None else "for training" if self.for_training else "for inference"
        return f'<Module of "{self.model.name}", {state}: {", ".join(self.data_names)} -> {self.output_shapes}>'
