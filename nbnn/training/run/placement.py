"""The device of a run, which is opened only when the run first needs it."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from nbnn.backends.device import Device
from nbnn.backends.selection import Choice, choose, cpu_if_quicker
from nbnn.process.locks import new_lock


@dataclass
class Placement:
    name: str
    threads: int | None = None
    """The most that it may use of the CPU's."""
    compiler_lock: "threading.RLock" = field(default_factory=new_lock)
    """Held while the run traces or compiles."""
    choice: Choice | None = None
    multiply_adds: Callable[[], float] = lambda: math.inf
    """Those of one step."""

    def device(self) -> Device:
        with self.compiler_lock:
            if self.choice is None:
                choice = cpu_if_quicker(self.name, self.multiply_adds) or choose(self.name)
                narrows = self.threads is not None and choice.device.name == "cpu"
                self.choice = choice._replace(device=_narrowed(choice.device, self.threads)) if narrows else choice
        return self.choice.device


@cache
def _narrowed(cpu: Any, threads: int) -> Any:
    """The CPU with fewer threads to share out, and with the kernels that it has compiled."""
    return cpu.with_threads(min(threads, cpu.threads))
