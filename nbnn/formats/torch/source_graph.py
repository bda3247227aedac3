"""Puts a module's steps in both modes, its weights and what it assumes of its inputs into one source graph."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nbnn.errors import FormatError
from nbnn.formats.importing.source import Ref, SourceGraph, SourceInput, SourceOutput, Step, Stored, keys_in
from nbnn.formats.torch.formulas import Condition, axes_in, renumbered
from nbnn.formats.torch.loan import memory_of
from nbnn.formats.torch.modes import BothModes
from nbnn.formats.torch.reader import Reading, as_array
from nbnn.formats.torch.state_dict import COUNTER
from nbnn.graph.node import topological
from nbnn.layers.aten.bookkeeping import STATE_DICT
from nbnn.network.parameter import Unshared
from nbnn.trees import mapped

_log = logging.getLogger("nbnn")


class Weights:
    """The parameters and buffers of a module that is on loan, by the first of their names."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._saved = {name: x for name, x in module.state_dict(keep_vars=True).items() if torch.is_tensor(x)}
        self._tensors, self._names = dict[str, torch.Tensor](), dict[object, str]()
        for name, x in (*self._saved.items(), *module.named_buffers()):
            if x.numel() and self._names.setdefault(memory_of(x), name) == name:
                self._tensors[name] = x
        self._names_by_id = {id(x): self._names.get(memory_of(x)) for x in (*self._saved.values(), *module.buffers())}
        self.tied = [(name, own) for name, x in self._saved.items() if (own := self.name_of(x)) not in (name, None)]
        self.empty = [(name, tuple(x.shape)) for name, x in self._saved.items() if not x.numel()]
        # Buffers may change while the module is tried out.
        copies = {name: x if isinstance(x, torch.nn.Parameter) else x.clone() for name, x in self._tensors.items()}
        self._arrays = {name: as_array(x) for name, x in copies.items()}

    @property
    def saved_names(self) -> list[str]:
        return [name for name in self._tensors if name in self._saved]

    def name_of(self, x: torch.Tensor) -> str | None:
        return self._names_by_id.get(id(x))

    def is_learned(self, name: str) -> bool:
        return self._tensors[name].requires_grad

    def values(self, changed: Sequence[str], spare: Sequence[str], learning: Sequence[str]) -> dict[Hashable, Any]:
        """A buffer that is not persistent is a constant, unless it changes."""
        values: dict[Hashable, Any] = {}
        for name, array in self._arrays.items():
            is_parameter = isinstance(self._tensors[name], torch.nn.Parameter) and array.dtype == np.float32
            array = array.astype(np.float32) if name.endswith(COUNTER) else array
            kind: Any = "learned" if is_parameter and name not in (*spare, *changed) else "state"
            stored = Stored(name, array.view(Unshared), kind, frozen=name not in learning)
            values["stored", name] = stored if name in self._saved or name in changed else array
        return values


def source_graph(
    inputs: Sequence[SourceInput],
    weights: Weights,
    inference: Reading,
    training: Reading,
    conditions: Sequence[Condition],
) -> SourceGraph:
    _refuse_stale_statistics(training)
    _count_in_batch_norms(training)
    if changed := [name for name in (*inference.changed, *training.changed) if weights.is_learned(name)]:
        raise FormatError(f'it changes the parameter "{changed[0]}" in place, which only an optimizer may do here.')
    both = BothModes(inference, training)
    outputs = _outputs(both, inference.outputs, both.renamed(training.outputs))
    updates = both.renamed(list(training.changed.values()))
    steps = SourceGraph(inputs, {}, both.steps, [*outputs, *map(SourceOutput, updates)]).needed_steps()

    read = {*(key for step in steps for key in step.read), *keys_in([y.value for y in outputs])}
    spare = [name for name in weights.saved_names if ("stored", name) not in read]
    omitted = [name for name in training.changed if name not in weights.saved_names]
    learning = [name for name in _with_gradients(steps, outputs) if weights.is_learned(name)]
    kept = [*(Ref(("stored", name)) for name in spare), *updates]
    notes = {"kept": kept, "tied": weights.tied, "omitted": omitted, "empty": weights.empty}
    steps = list(_guarded(_named(steps), inputs, conditions, inference.is_time_major))
    if any(notes.values()):
        attributes = {"x": outputs[0].value} | {name: each for name, each in notes.items() if each}
        steps.append(Step(STATE_DICT, (), attributes, [(STATE_DICT,)], STATE_DICT))
        outputs[0] = outputs[0]._replace(value=Ref((STATE_DICT,)))
    values = weights.values(list(training.changed), spare, learning) | inference.constants | training.constants
    return SourceGraph(inputs, values, steps, outputs)


def _refuse_stale_statistics(training: Reading) -> None:
    """A norm changes them in place, and any step but another norm would get them as they were before."""
    updated = set[Hashable]()
    for step in training.steps:
        if step.op in ("batch_norm", "instance_norm"):
            if step.attributes.get("training") or step.attributes.get("use_input_stats"):
                updated.update(keys_in([step.attributes["running_mean"], step.attributes["running_var"]]))
        elif stale := [key[1] for key in step.read if key in updated and isinstance(key, tuple)]:
            raise FormatError(f'it reads "{stale[0]}" after its norm has changed it. Clone it before that call.')


def _count_in_batch_norms(training: Reading) -> None:
    """So that a norm keeps all of its own state."""
    for step in training.steps:
        mean = step.attributes.get("running_mean") if step.op == "batch_norm" else None
        if isinstance(mean, Ref) and isinstance(mean.key, tuple):
            counter = mean.key[1].removesuffix("running_mean") + COUNTER
            if counter in training.changed:
                step.attributes = {**step.attributes, COUNTER: Ref(("stored", counter))}
    for step in training.steps:
        if (counter := step.attributes.get(COUNTER)) is not None:
            training.changed.pop(counter.key[1], None)


def _outputs(
    both: BothModes, inference: Mapping[tuple[str, ...], Ref], training: Mapping[tuple[str, ...], Ref]
) -> list[SourceOutput]:
    """Those of inference. Training may have more, such as the scores of auxiliary heads."""
    outputs = []
    for path, y in inference.items():
        if path not in training and y not in training.values():
            raise FormatError(
                "its outputs in training and in inference differ, and nothing tells which belong together."
            )
        is_named = not all(map(str.isdigit, path))
        outputs.append(SourceOutput(both.chosen(y, training.get(path, y), ""), "_".join(path) if is_named else None))
    if len(training) > len(inference):
        _log.warning("The module has outputs that exist in training only. They are left out, and so get no loss.")
    return outputs


def _with_gradients(steps: Sequence[Step], outputs: Sequence[SourceOutput]) -> list[str]:
    """PyTorch's optimizers pass over the other parameters, and do not even decay them."""
    makers = {key: step for step in steps if step.op != "detach" for key in step.written}

    def sources(key: Hashable) -> list[Hashable]:
        if key not in makers:
            return []
        return keys_in(makers[key].attributes["training"]) if makers[key].op == "by_mode" else makers[key].read

    reached = topological(keys_in([y.value for y in outputs]), sources)
    return [key[1] for key in reached if isinstance(key, tuple) and key[0] == "stored"]


def _named(steps: Sequence[Step]) -> Iterator[Step]:
    """A module without children lends its name to its one kind of step, or to the one with its weights."""
    parents = {step.name[:end] for step in steps for end, letter in enumerate(step.name) if letter == "."}
    kinds, with_weights = Counter[str](), Counter[str]()
    weighted = {step for step in steps if any(isinstance(key, tuple) and key[0] == "stored" for key in step.read)}
    kinds.update(path for path, _ in {(step.name, step.op) for step in steps})
    with_weights.update(step.name for step in weighted)
    for step in steps:
        is_main = kinds[step.name] == 1 or (step in weighted and with_weights[step.name] == 1)
        is_whole = step.name and step.name not in parents and is_main
        yield step if is_whole else replace(step, name=f"{step.name}.{step.op.strip('_')}".lstrip("."))


def _guarded(
    steps: Iterator[Step], inputs: Sequence[SourceInput], conditions: Sequence[Condition], is_time_major: bool
) -> Iterator[Step]:
    """Each condition is checked on the last input that it is about."""
    checked: dict[Ref, Ref] = {}
    for place, x in enumerate(inputs):
        own = [each for each in conditions if max(axes_in(each.formula))[0] == place]
        if own or (is_time_major and not place):
            places = sorted({place, *(other for each in own for other, _ in axes_in(each.formula))})
            attributes = {
                "x": Ref(x.name),
                "conditions": [(renumbered(each.formula, places), each.wording) for each in own],
                "earlier": [Ref(inputs[other].name) for other in places[:-1]],
                "is_time_major": is_time_major and not place,
            }
            checked[Ref(x.name)] = Ref(("checked", x.name))
            yield Step("require", (), attributes, [("checked", x.name)], f"{x.name}_sizes")
    for step in steps:
        attributes = mapped(lambda x: checked.get(x, x) if isinstance(x, Ref) else x, dict(step.attributes))
        yield step if step.op == "size" else replace(step, attributes=attributes)
