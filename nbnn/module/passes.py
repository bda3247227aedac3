"""A Module's forward and backward programs for arrays of one signature."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nbnn.backends import transfers
from nbnn.data.arrays import as_numbers, without_ones
from nbnn.data.entries import arrays_by_name
from nbnn.errors import DataError, NbnnError, ShapeError, TrainingError
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import FLOAT32, INT32, is_float
from nbnn.graph.gpu_arrays import is_on_gpu
from nbnn.graph.movement import broadcast_to
from nbnn.graph.node import Array, Node, ancestry, full, variable
from nbnn.graph.program import Assignment
from nbnn.graph.quantizers import before_cancelling, is_cancelling
from nbnn.module.head_labels import label_check
from nbnn.module.setup import Setup
from nbnn.network.parameter import Parameter
from nbnn.network.trace import Trace, tracing
from nbnn.runtime.calls import CompiledCall
from nbnn.runtime.draws import Draws
from nbnn.training.adaptation import require_adapted
from nbnn.training.objective.learnability import refuse_unlearnable


class Passes:
    """`arrays` are for the graph, by name, and `targets` for the loss, if there is one and they were given."""

    def __init__(self, setup: Setup, arrays: Mapping[str, Array], targets: Sequence[Array], training: bool) -> None:
        network, objective = setup.network, setup.objective
        self._setup, self._output_names, self._training = setup, network.output_names, training
        if training:
            require_adapted(network)
        nodes = {name: variable(array.shape, array.dtype) for name, array in arrays.items()}
        wanted = [variable(array.shape, array.dtype) for array in targets]
        labels = None if objective else {name: nodes[name] for name in network.label_names if name in nodes}
        with tracing(Trace(training, setup.counter.key, labels=labels)) as trace:
            outputs = network.trace(given := setup.binding.input_nodes(nodes))
            losses = objective.measure(outputs, wanted)[:1] if objective and wanted else []
        self._batch: list[Any] = [*given, *wanted]
        self.has_loss, self._has_added_losses = bool(losses), bool(trace.losses)

        self._owners = {each.parameter: each.layer for each in network.named_parameters().values()}
        self.parameters = tuple(each for each in network.learned_parameters() if each in setup.gradients.nodes)
        """Those that get a gradient."""
        asked = setup.binding.data if setup.inputs_need_grad else ()
        self._input_grads = {nodes[name]: variable(nodes[name].shape) for name in asked if name in nodes}
        self._requests = {nodes[name]: each for name, each in setup.input_requests.items() if name in nodes}
        self._data = [nodes.get(name) for name in asked]
        self._out_grads = [variable(y.shape) for y in outputs]
        self._loss_weight = variable(())
        self._filled: set[Node] = set()
        self._refusal: NbnnError | None = None
        try:
            backward = self._backward_program(outputs, losses)
        except NbnnError as error:
            # A loss head without its label computes its output all the same.
            backward, self._refusal = [], error
        # Without a gradient to compute, labels are not read, and scripts pass anything.
        heads = trace.class_labels if backward and labels is not None else []
        self._label_checks = [check for head in heads if (check := label_check(head, nodes, setup.store))]
        self._used = set(ancestry(each.value for each in backward))

        inputs = [*nodes.values(), *wanted, setup.counter.node]
        results = [*outputs, *(loss.mean() for loss in losses)]
        self._call = CompiledCall(setup.store, inputs, results, trace, backward, setup.gradients.buffers)

    def _backward_program(self, outputs: Sequence[Node], losses: Sequence[Node]) -> list[Assignment]:
        if not (self.parameters or self._input_grads or self._setup.skips_gradients):
            raise TrainingError(
                "This Module has no gradient to compute: it is not for training, or its parameters are frozen.\n"
                "For the gradients of its inputs, make it with inputs_need_grad=True."
            )
        pairs = list(zip(outputs, self._out_grads, strict=True))
        seeds = [(y, dy) for y, dy in pairs if is_float(y.dtype)]
        seeds += [(loss, broadcast_to(self._loss_weight / loss.size, loss.shape)) for loss in losses]
        sources = [*(each.node for each in self.parameters), *(x for x in self._input_grads if is_float(x.dtype))]
        slopes = dict(zip(sources, gradients(seeds, sources), strict=True))
        # Integers have no slope, but cancelling only hands a gradient on.
        for x, dx in (before_cancelling(y, dy) for y, dy in pairs if not is_float(y.dtype) and is_cancelling(y)):
            slopes[x] = slopes[x] + dx if x in slopes else dx
        program = [self._setup.gradients.receiving(each, slopes[each.node]) for each in self.parameters]
        for x, dx in self._input_grads.items():
            slope = slopes[x] if x in slopes and x in self._requests else full(x.shape, 0)
            program.append(Assignment(dx, dx + slope if self._requests.get(x) == "add" else slope))
        return program

    def clear_input_grads(self) -> None:
        """Those that add up."""
        for x, dx in self._input_grads.items():
            if self._requests.get(x) == "add" and (buffer := self._call.buffers.get(dx)) is not None:
                buffer.write(np.zeros(x.shape, FLOAT32))

    def refuse_if_unlearnable(self) -> None:
        """As `fit` does, if the last gradients were those of the loss."""
        if self._setup.objective is not None and self._loss_weight in self._filled:
            # The check tries another number of rows, which a graph that only a Module can train may not take.
            with suppress(ShapeError):
                refuse_unlearnable(self._setup.objective, self._batch, self._batch[0].shape[0])

    def still_trainable(self) -> tuple[Parameter, ...]:
        """Of its parameters, those whose layers have not been frozen since."""
        return tuple(each for each in self.parameters if self._owners[each].trainable)

    def forward(self, arrays: Mapping[str, Array], targets: Sequence[Array]) -> None:
        for check in self._label_checks:
            check(arrays)
        setup = self._setup
        number = setup.counter.take_number() if self._training else np.array(next(iter(Draws(setup.model))), INT32)
        self._call.forward([*arrays.values(), *targets, number])

    def checked_out_grads(self, given: Any) -> dict[Node, Array]:
        """What `backward` starts from. Loss heads, and outputs that pass no gradient on, need none."""
        if self._refusal is not None:
            raise self._refusal.with_traceback(None)
        if given is None and self.has_loss:
            return {self._loss_weight: np.ones((), FLOAT32)}
        if given is None and self._setup.objective:
            raise TrainingError("The loss needs labels. Pass them to forward, or pass out_grads to backward.")
        if given is None and self._has_added_losses:
            raise TrainingError(
                "A layer adds to the loss, and the gradients of loss heads have no place for that.\n"
                "Make the Module with loss=."
            )
        names = self._output_names
        found = arrays_by_name(given, names, "output gradient", len(names))
        # In a full list, None says that no gradient arrives at that output.
        complete = isinstance(given, list | tuple) and len(given) == len(names)
        seeds = {}
        for name, node in zip(names, self._out_grads, strict=True):
            if name in found:
                seeds[node] = _checked_gradient(found[name], node, f'the gradient of the output "{name}"')
            elif node in self._used and not complete:
                raise DataError(
                    f'backward needs a gradient of {node.shape} for the output "{name}", which is no loss.\n'
                    "Pass out_grads, or make the Module with loss=."
                )
        return seeds

    def backward(self, seeds: Mapping[Node, Array]) -> None:
        filled = self._used.intersection(seeds)
        cleared, self._filled = self._filled - filled, self._filled | filled
        for node in filled:
            transfers.write(self._call.buffers[node], seeds[node])
        for node in cleared:
            self._call.buffers[node].write(np.zeros(node.shape, FLOAT32))
        self._filled = filled
        self._call.backward()

    def outputs(self, on_gpu: bool) -> list[Any]:
        return [self._call.output(place, on_gpu=on_gpu) for place in range(len(self._output_names))]

    def loss(self) -> float:
        return float(self._call.output(-1))

    def input_grads(self, on_gpu: bool) -> list[Any]:
        """None stands for an input that was left out."""
        buffers = self._call.buffers
        return [None if x is None else transfers.read(buffers[self._input_grads[x]], on_gpu=on_gpu) for x in self._data]


def _checked_gradient(given: Any, node: Node, label: str) -> Array:
    array = given if is_on_gpu(given) else np.asarray(given)
    if without_ones(array.shape) != without_ones(node.shape):
        raise ShapeError(f"The Module needs {node.shape} for {label}, but got {array.shape}.")
    return as_numbers(array.reshape(node.shape or (1,)), FLOAT32, label, finite=False).reshape(node.shape)
