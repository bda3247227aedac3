"""Has `torch.export` trace a module in one mode."""

import logging
import random
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from typing import Any

import numpy as np
import torch
from torch.export import Dim
from torch.fx.experimental import _config as shape_settings
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from nbnn.errors import FormatError
from nbnn.formats.torch.example import Axis, Example, tensors_in
from nbnn.formats.torch.substitutes import DIFFERENTIABLE, OWN_FOLDERS, Substitutes, python_substitutes
from nbnn.graph.node import topological

WRAPPED = "module"
"""The first part of each path in an exported graph."""


@dataclass
class Exported:
    graph_module: torch.fx.GraphModule
    lifted: Sequence[tuple[str, torch.Tensor]]
    """The parameters, buffers and constants by name, which the graph takes before the inputs."""
    is_training: bool
    output_paths: Sequence[tuple[str, ...]]
    own_gradients: Sequence[str]
    """The autograd functions and hooks in it, of which the graph has only the forward pass."""

    @property
    def inputs(self) -> list[Any]:
        """Tensors without values, whose free sizes are symbols."""
        placeholders = self.graph_module.graph.find_nodes(op="placeholder")
        return [node.meta["val"] for node in placeholders[len(self.lifted) :]]

    def run(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return list(_Runner(self.graph_module).run(*(x for _, x in self.lifted), *tensors))


class _Runner(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if "_assert" in str(target):
            return None
        return DIFFERENTIABLE.get(str(target), target)(*args, **kwargs)


class _Flat(torch.nn.Module):
    """Takes and gives tensors only."""

    def __init__(self, module: torch.nn.Module, example: Example, found: dict[str, Any]) -> None:
        super().__init__()
        self.add_module(WRAPPED, module)
        # Export puts attributes back as they were, so what it finds goes out through a function.
        self._arguments, self._report = example.arguments, found.update

    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        args, kwargs = self._arguments(tensors)
        before = _host_random_state()
        has_lengths = any(isinstance(size, torch.SymInt) for x in tensors for size in x.shape[1:])
        buffers = [(part, name, x) for part in self.modules() for name, x in part._buffers.items() if x is not None]
        with Substitutes(watches_sizes=has_lengths) as substitutes:
            outputs = dict(tensors_in(getattr(self, WRAPPED)(*args, **kwargs)))
        if _host_random_state() != before:
            raise FormatError(
                "it draws from Python's or NumPy's random numbers, which a graph would hold as constants."
            )
        hooks = ["register_hook"] * substitutes.has_hooks
        self._report(output_paths=list(outputs), own_gradients=[*_autograd_functions(outputs), *hooks])
        return _with_assignments(outputs.values(), buffers if getattr(self, WRAPPED).training else ())


def _with_assignments(
    outputs: Iterable[torch.Tensor], buffers: Iterable[tuple[torch.nn.Module, str, torch.Tensor]]
) -> tuple[torch.Tensor, ...]:
    """Export forgets `self.mean = ...`, so it becomes a change in place. What may view the old value is copied."""
    assigned = [(part, name, old, part._buffers.get(name)) for part, name, old in buffers]
    changes = [
        (part, name, old, new.detach().clone())
        for part, name, old, new in assigned
        if new is not None and new is not old and str(new.shape) == str(old.shape)
    ]
    results = tuple(y.clone() if changes else y for y in outputs)
    for part, name, old, new in changes:
        part._buffers[name] = old.copy_(new)
    return results


def _host_random_state() -> object:
    _, keys, *rest = np.random.get_state()  # noqa: NPY002
    return random.getstate(), bytes(keys), rest  # type: ignore[arg-type]


def _autograd_functions(outputs: Mapping[Any, torch.Tensor]) -> set[str]:
    roots = [y.grad_fn for y in outputs.values() if y.grad_fn is not None]
    steps = topological(roots, lambda step: [each for each, _ in step.next_functions if each is not None])
    names = {each._forward_cls.__name__ for each in steps if hasattr(each, "_forward_cls")}
    return {name for name in names if not name.startswith("GeneratedBackward")}  # Those of custom operators.


def exported(module: torch.nn.Module, example: Example, free: Collection[Axis]) -> Exported:
    """The axes in `free` stay so where the module allows."""
    found: dict[str, Any] = {}
    flat, tensors = _Flat(module, example, found), [x.clone() for x in example.tensors]
    sizes = [{axis: Dim.AUTO for place, axis in free if place == each} for each in range(len(tensors))]
    # Otherwise each size is taken to be above 1, and a branch on that goes unseen.
    with_ones = shape_settings.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    try:
        with quiet(), python_substitutes(module), torch.enable_grad(), with_ones:
            program = torch.export.export(flat, (tensors,), dynamic_shapes=(sizes,), strict=False)
    except Exception as error:
        mode = " in training" if module.training else ""
        raise FormatError(f"{type(module).__name__} cannot be imported{mode}: {_problem(error)}") from error
    named = dict(flat.named_parameters(remove_duplicate=False)) | dict(flat.named_buffers(remove_duplicate=False))
    targets = [spec.target for spec in program.graph_signature.input_specs if spec.target is not None]
    lifted = [(name.removeprefix(f"{WRAPPED}."), named.get(name, program.constants.get(name))) for name in targets]
    return Exported(program.graph_module, lifted, module.training, **found)


@contextmanager
def quiet() -> Iterator[None]:
    """When it fails, export prints the graph so far and logs advice that is meant for its own users."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)


def _is_the_modules(frame: traceback.FrameSummary) -> bool:
    is_built_in = frame.name == "forward" and "nn/modules" in frame.filename
    return is_built_in or not frame.filename.startswith((*OWN_FOLDERS, "<string>"))


def _problem(error: Exception) -> str:
    if isinstance(error, FormatError):
        return str(error)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_the_modules(each)]
    line = "".join(traceback.format_list(frames[-1:])).rstrip()
    if isinstance(error, GuardOnDataDependentSymNode):
        return f"it branches on data, or takes a size from data.\n{line}\nUse torch.where, or a mask, in place of that."
    return f"torch.export failed with {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}\n{line}"
