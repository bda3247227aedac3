"""Takes a Module through its steps, and knows which of them have happened."""

from collections.abc import Hashable, Mapping
from typing import Any

from nbnn.data.arrays import as_rows
from nbnn.data.tables import low_level_inputs
from nbnn.data.targets import is_text
from nbnn.errors import DataError, TrainingError
from nbnn.graph.gpu_arrays import is_on_gpu, on_host
from nbnn.graph.node import Array, variable
from nbnn.graph.shapes import Shape
from nbnn.module.parameter_rules import initialize
from nbnn.module.passes import Passes
from nbnn.module.setup import Setup
from nbnn.module.updater import Updater
from nbnn.network.initializers import Initializer
from nbnn.network.parameter import settle
from nbnn.runtime.cache import BoundedCache
from nbnn.runtime.calls import trace_inference
from nbnn.training.objective.batch_checks import Checker, checked_targets
from nbnn.training.optimizers.optimizers import Optimizer

# Each holds the activations of a whole batch.
_MOST_SIGNATURES = 8


class Executor:
    """Its owner lets one thread in at a time."""

    def __init__(self, setup: Setup, initializer: Initializer | None) -> None:
        self.setup, self._initializer = setup, initializer
        self._layers, self._parameters = setup.network.all_layers(), setup.network.all_parameters()
        self._has_state = any(each.kind != "learned" for each in self._parameters)
        self._passes: BoundedCache[Passes] = BoundedCache(_MOST_SIGNATURES)
        self._scores: BoundedCache[list[Shape]] = BoundedCache(_MOST_SIGNATURES)
        self._forwarded: Passes | None = None
        self._differentiated: Passes | None = None
        self._updater: Updater | None = None
        self._divides_by_batch = self._has_updated = False
        self._checker = None if setup.objective is None else Checker(setup.objective, class_names={})
        self._rows = self._differentiated_rows = 1
        self.on_gpu = False
        """Whether the last data came as CuPy arrays."""
        self.initialize()

    def initialize(self) -> None:
        initialize(self.setup.network, self._initializer)

    def forward(self, data: Any, labels: Any, training: bool) -> None:
        arrays, given = self.setup.binding.arrays(low_level_inputs(self.setup.network, data), labels)
        shapes = tuple((name, array.shape) for name, array in arrays.items())
        targets = self._checked_targets(arrays, shapes, given) if given else []
        settle(self._parameters, write=training and self._has_state)
        frozen = tuple(layer.trainable for layer in self._layers)
        signature = (shapes, frozen, training, *((array.shape, array.dtype) for array in targets))
        with self.setup.store.up_to_date(self._parameters, self.initialize):
            passes = self._passes.get(signature, lambda: Passes(self.setup, arrays, targets, training))
            passes.forward(arrays, targets)
        self._forwarded, self._rows, self.on_gpu = passes, shapes[0][1][0], any(map(is_on_gpu, arrays.values()))

    def _checked_targets(self, arrays: Mapping[str, Array], shapes: Hashable, given: Mapping[str, Any]) -> list[Array]:
        setup = self.setup
        assert setup.objective is not None and self._checker is not None
        heads = setup.objective.heads

        def score_shapes() -> list[Shape]:
            nodes = {name: variable(array.shape, array.dtype) for name, array in arrays.items()}
            outputs = trace_inference(setup.network.trace, setup.binding.input_nodes(nodes))
            return [head.scores(y).shape for head, y in zip(heads, outputs, strict=True)]

        targets = []
        for head, scores, (name, array) in zip(
            heads, self._scores.get(shapes, score_shapes), given.items(), strict=True
        ):
            label = f'the label "{name}"'
            rows = as_rows(on_host(array), len(scores), label)
            if len(rows) != scores[0]:
                raise DataError(f'The output "{head.name}" has {scores[0]} rows, but {label} has {len(rows)}.')
            names = setup.network.class_names if is_text(rows) else {}
            was_known = head.name in names
            targets.append(checked_targets(head, scores[1:], rows, names, label))
            for each in self._checker.label_ranges(head, targets[-1].shape[1:], scores[1:]):
                each.check(targets[-1], label)
            if names and not was_known:
                setup.network.class_names = names
        return targets

    def backward(self, out_grads: Any) -> None:
        """It computes with the parameters that `forward` saw, unless `update` has come between."""
        passes = self.after_forward("backward")
        passes.backward(passes.checked_out_grads(out_grads))
        self._differentiated, self._differentiated_rows = passes, self._rows

    def start_optimizer(self, optimizer: Optimizer, divides_by_batch: bool) -> None:
        self._updater = Updater(optimizer, self.setup.store, self.setup.network)
        self._divides_by_batch = divides_by_batch and self.setup.objective is None

    def update(self) -> None:
        if self._updater is None:
            raise TrainingError("update needs an optimizer. Call init_optimizer first.")
        passes = self.after_backward("update")
        if self.setup.skips_gradients:
            return
        if not passes.parameters:
            raise TrainingError('This Module has nothing to update: its parameters are frozen, or grad_req is "null".')
        if not self._has_updated:
            passes.refuse_if_unlearnable()
            self._has_updated = True
        settle(self._parameters, write=True)
        scale = 1 / self._differentiated_rows if self._divides_by_batch else 1.0
        with self.setup.store.up_to_date(self._parameters, self.initialize):
            self._updater.step(self.setup.gradients, passes.still_trainable(), scale)
        self.clear_input_grads()

    def clear_input_grads(self) -> None:
        for passes in self._passes.values():
            passes.clear_input_grads()

    def after_forward(self, call: str) -> Passes:
        if self._forwarded is None:
            raise TrainingError(f"{call} needs a forward pass. Call forward first.")
        return self._forwarded

    def after_backward(self, call: str) -> Passes:
        if self._differentiated is None:
            raise TrainingError(f"{call} needs gradients. Call forward and backward first.")
        return self._differentiated
