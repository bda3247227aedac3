"""Runs a user's module, and leaves it as it was."""

import random
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.checkpoint import CheckpointFunction


def memory_of(x: torch.Tensor) -> object:
    """Equal for tied tensors."""
    return (x.data_ptr(), x.shape, x.stride()) if x.numel() else id(x)


class Loan:
    """Has copies of the module's parameters, on the CPU and with floats of one type."""

    def __init__(self, module: torch.nn.Module, dtype: torch.dtype = torch.float32) -> None:
        self.module, self.dtype = module, dtype
        self.changing: set[str] = set()
        """The names of what a call changes. Parameters among them are fresh each time, as buffers are."""
        self._copies = {memory_of(x): self._copied(x) for x in module.parameters()}

    def _copied(self, x: torch.Tensor) -> torch.Tensor:
        dtype = self.dtype if x.is_floating_point() else x.dtype
        return x.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)

    @contextmanager
    def in_mode(self, training: bool) -> Iterator[torch.nn.Module]:
        """The module, with the copies and fresh buffers. What it does to its attributes meanwhile is undone.

        A deep copy would not do, since closures and hooks would still lead to the original.
        """
        with ExitStack() as stack:
            for module in self.module.modules():
                stack.callback(_restore, module, dict(vars(module)))
                containers = {key: x for key, x in vars(module).items() if type(x) in (dict, OrderedDict, list, set)}
                vars(module).update({key: copy(each) for key, each in containers.items()})
            copies = {memory_of(x): self._copied(x) for x in self.module.buffers()} | self._copies
            copies |= {
                memory_of(x): self._copied(x) for name, x in self.module.named_parameters() if name in self.changing
            }
            for x in (*self.module.parameters(), *self.module.buffers()):
                stack.callback(setattr, x, "data", x.data)
                x.data = copies.get(memory_of(x), x.data)
            for x in (x for part in self.module.modules() for x in vars(part).values() if type(x) is torch.Tensor):
                if x.layout == torch.strided and not x.is_inference():
                    stack.callback(setattr, x, "data", x.data)
                    x.data = copies.get(memory_of(x), x.data.clone())
            # With its fast path, a transformer gives zeros for padded steps in inference, and in training does not.
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            # A checkpoint only saves memory, and the reentrant kind hides its gradients.
            stack.enter_context(patch.object(CheckpointFunction, "apply", lambda run, _, *args: run(*args)))
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
            stack.enter_context(torch.random.fork_rng(devices=[]))
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            self.module.train(training)
            yield self.module


def _restore(module: torch.nn.Module, attributes: dict[str, Any]) -> None:
    vars(module).clear()
    vars(module).update(attributes)
