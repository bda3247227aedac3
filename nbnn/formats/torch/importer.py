"""From a PyTorch module to a network, and the module's own results to compare it with."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from nbnn.errors import DataError, FormatError
from nbnn.formats.importing.source import SourceInput, Step
from nbnn.formats.importing.wirer import wired
from nbnn.formats.torch import trials
from nbnn.formats.torch.equivalents import RULES
from nbnn.formats.torch.example import Axis, Example
from nbnn.formats.torch.exported import Exported, exported
from nbnn.formats.torch.formulas import Condition, Formula, Symbols, axes_in, holds
from nbnn.formats.torch.loan import Loan, memory_of
from nbnn.formats.torch.reader import Reader, Reading, as_array
from nbnn.formats.torch.source_graph import Weights, source_graph
from nbnn.formats.torch.substitutes import IntricateSizes
from nbnn.graph.node import Array
from nbnn.layers.aten.bookkeeping import STATE_DICT
from nbnn.layers.aten.creation import DROPOUTS, RANDOM
from nbnn.layers.aten.operator import TorchOperator
from nbnn.layers.normalization import BatchNormalization
from nbnn.network.network import Network

_log = logging.getLogger("nbnn")


class Trial(NamedTuple):
    example: Example
    results: list[Array]

    @property
    def inputs(self) -> list[Array]:
        return list(map(as_array, self.example.tensors))


class _Mode(NamedTuple):
    reading: Reading
    free: dict[Axis, Formula]
    conditions: list[Condition]


class TorchImport:
    """All that needs the module is done when this is made."""

    def __init__(self, module: torch.nn.Module, given: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"from_torch takes a torch.nn.Module and an example of its input, but got {module!r:.80}.")
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError("from_torch takes no TorchScript. Pass the module that was scripted, or export it to ONNX.")
        if any(torch.nn.parameter.is_lazy(x) or x.is_meta for x in (*module.parameters(), *module.buffers())):
            raise FormatError(
                f"{type(module).__name__} cannot be imported: some of its weights have no values yet.\n"
                "Call a lazy module once, and load the weights of one that is on the meta device."
            )
        self.title, self._module, loan = type(module).__name__, module, Loan(module)
        example = Example.of(module, given)
        with loan.in_mode(training=False):
            weights = Weights(module)
            self.trials = [_first_trial(module, example)]
            groups = trials.free_axes(module, example)
        self._blamed(_refuse_views, module)
        # With one row, the batch would be taken for an axis that broadcasts.
        traced = example.resized({axis: max(example.size(axis), 2) for axis in groups[0]})
        try:
            inference, training = (self._mode(loan, weights, traced, groups, each) for each in (False, True))
        except IntricateSizes:
            inference, training = (
                self._mode(loan, weights, traced, [[x for x in groups[0] if not x[1]]], each) for each in (False, True)
            )
        inputs, conditions = _inputs(traced, inference, training)
        self._graph = self._blamed(source_graph, inputs, weights, inference.reading, training.reading, conditions)
        free = {(place, axis) for place, x in enumerate(inputs) for axis, n in enumerate(x.shape) if isinstance(n, str)}
        if any(traced.size(axis) != example.size(axis) for axis in set(groups[0]) - free):
            raise FormatError(f"{self.title} cannot be imported: it loops over its rows, or makes an int of them.")
        if (0, 0) not in free:
            _log.warning("%s takes only as many rows as its example has, and so does the model.", self.title)
        with loan.in_mode(training=True):
            self._blamed(_refuse_unseen, module, traced.resized(dict.fromkeys(set(groups[0]) & free, 2)))
        with loan.in_mode(training=False):
            # After a first call, a module that remembers anything gives another result.
            trials.attempted(module, traced.resized(dict.fromkeys(set(groups[0]) & free, 2)))
            self.trials += _other_trial(
                module, example, [[x for x in each if x in free] for each in groups], conditions
            )

    def _blamed(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except FormatError as error:
            raise FormatError(f"{self.title} cannot be imported: {error}") from None

    def _mode(
        self, loan: Loan, weights: Weights, example: Example, groups: Sequence[Sequence[Axis]], training: bool
    ) -> _Mode:
        with loan.in_mode(training) as module:
            program = exported(module, example, [axis for group in groups for axis in group])
            symbols = Symbols(program.inputs, example.names)
            reading = Reader(program, symbols, example.names, weights.name_of).read()
        loan.changing.update(reading.changed)
        with loan.in_mode(training) as module:
            if training and program.own_gradients and not trials.gradients_agree(module, program, example):
                raise FormatError(
                    f"{self.title} cannot be imported: torch.export loses the gradient of "
                    f"{', '.join(program.own_gradients)}.\nWrite it with detach, as in x + (x.round() - x).detach()."
                )
            return _Mode(reading, symbols.free, list(_needed(symbols, module, program, example)))

    def networks(self) -> tuple[Network, Network | None]:
        """The network and, if it draws random numbers in inference, a twin whose draws are those of the trials.

        They alone have the weights from then on.
        """
        graph = self._graph
        del self._graph
        network = wired(graph, TorchOperator, RULES)
        for layer, _, parameter in network.named_parameters().values():
            # A table or a mask is not learned, so `reset` and a config must not draw it anew.
            if parameter.kind == "state" and not (isinstance(layer, BatchNormalization) or layer.title == STATE_DICT):
                parameter.initializer = partial(_as_imported, parameter.value)
        steps = [each for step in graph.steps for each in _pinned(step)]
        return network, None if steps == list(graph.steps) else wired(replace(graph, steps=steps), TorchOperator, RULES)

    def in_float64(self, trial: Trial) -> list[Array] | None:
        """The results of a trial without float32's rounding, if the module can compute them."""
        tensors = [x.double() if x.is_floating_point() else x for x in trial.example.tensors]
        with Loan(self._module, torch.float64).in_mode(training=False) as module:
            results = trials.attempted(module, replace(trial.example, tensors=tensors))
        return list(map(as_array, results)) if results else None


def _as_imported(values: Any, shape: object, random: object) -> Any:
    return values


def _refuse_unseen(module: torch.nn.Module, example: Example) -> None:
    """What acts in training only, and is in no graph."""
    if hooked := [name for name, x in module.named_parameters() if trials.changes_its_gradient(x)]:
        raise FormatError(
            f'a hook changes the gradient of "{hooked[0]}".\n'
            "Remove it, and mask the gradient in forward, as in torch.where(mask, weight, weight.detach())."
        )
    if names := trials.remembered(module, example):
        raise FormatError(
            f"its results depend on earlier calls in training, which change {', '.join(names)}.\n"
            "Make that a buffer of one shape."
        )


def _refuse_views(module: torch.nn.Module) -> None:
    """Such parameters change together, and their copies would not."""
    firsts: dict[int, tuple[str, object]] = {}
    for name, x in module.named_parameters():
        if x.requires_grad and x.numel() and x.data_ptr():
            other, memory = firsts.setdefault(x.data_ptr(), (name, memory_of(x)))
            if memory != memory_of(x):
                raise FormatError(
                    f'the parameter "{name}" is a view of "{other}".\n'
                    "Keep one of them, and take the view in forward, as in F.linear(x, weight.T)."
                )


def _first_trial(module: torch.nn.Module, example: Example) -> Trial:
    try:
        results = trials.results_of(module, example)
    except Exception as error:
        raise DataError(
            f"{type(module).__name__} fails on the example, with {type(error).__name__}: {error}"
        ) from error
    if not results:
        raise FormatError(f"{type(module).__name__} cannot be imported: it returns no tensor.")
    return Trial(example, list(map(as_array, results)))


def _other_trial(
    module: torch.nn.Module, example: Example, groups: Sequence[Sequence[Axis]], conditions: Sequence[Condition]
) -> list[Trial]:
    for sizes in trials.other_sizes(example, [groups[0], *filter(None, groups[1:])]):
        other = example.resized(sizes)
        if all(holds(each, other.tensors) for each in conditions) and (results := trials.attempted(module, other)):
            return [Trial(other, list(map(as_array, results)))]
    return []


def _needed(symbols: Symbols, module: torch.nn.Module, program: Exported, example: Example) -> Iterator[Condition]:
    """Many a module treats a size of 1 apart, only to come to the same result. That is tried out."""
    conditions, free = list(symbols.conditions()), symbols.free
    doubtful = [each for each in conditions if each.is_doubtful]
    yield from (each for each in conditions if not each.is_doubtful)
    verdicts: dict[Condition, set[bool | None]] = {each: set() for each in doubtful}
    for size in set(free.values()):
        small = example.resized({axis: 1 for axis, formula in free.items() if formula == size})
        if failing := [each for each in doubtful if not holds(each, small.tensors)]:
            verdict = trials.graph_agrees(module, program, small)
            for each in failing:
                verdicts[each].add(verdict)
    yield from (each for each, found in verdicts.items() if False in found or (each.is_users and True not in found))


def _inputs(example: Example, inference: _Mode, training: _Mode) -> tuple[list[SourceInput], list[Condition]]:
    """An axis is free if it is so in both modes. The conditions are those that are about such an axis."""
    free = {axis: (formula, training.free[axis]) for axis, formula in inference.free.items() if axis in training.free}
    inputs = []
    for place, (name, x) in enumerate(zip(example.names, example.tensors, strict=True)):
        shape = [str(free[place, axis]) if (place, axis) in free else size for axis, size in enumerate(x.shape)]
        dtype = str(x.dtype).removeprefix("torch.").replace("int64", "int32")
        inputs.append(SourceInput(name, shape, dtype, channels_first=x.ndim > 3))
    conditions = {each.formula: each for each in (*training.conditions, *inference.conditions)}
    return inputs, [each for each in conditions.values() if axes_in(each.formula) & free.keys()]


def _pinned(step: Step) -> list[Step]:
    switch = "p" if step.op in DROPOUTS else "dropout_p"
    if step.attributes.get(switch):
        return [replace(step, attributes={**step.attributes, switch: 0.0})]
    if step.op not in RANDOM:
        return [step]
    kept = {name: each for name, each in step.attributes.items() if name in ("size", "dtype")}
    return [replace(step, op="full", attributes=kept | {"fill_value": trials.PINNED_DRAW})]
