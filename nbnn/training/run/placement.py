"""The device of a run, which is opened only when the run first needs it."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from nbnn.backends.device import Device
from nbnn.backends.selection import Choice, choose, cpu_if_quicker
from nbnn.process.locks import new_lock

if TYPE_CHECKING:
    from nbnn.cluster.device import Cluster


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
    cluster: "Cluster | None" = None

    @classmethod
    def of(cls, name: str, client: Any) -> Self:
        """With a Dask client, it raises at once if the workers cannot train together."""
        if client is None:
            return cls(name)
        # Dask is an extra.
        from nbnn.cluster.device import Cluster

        return cls(name, cluster=Cluster(client, name))

    def device(self) -> Device:
        """The one that it trains on."""
        if self.cluster is None:
            return self.own_device()
        device = self.cluster.device()
        exchange = f", which exchange gradients by {device.library}" * bool(device.library)
        self.choice = Choice(device, f"the workers of the Dask client{exchange}")
        return device

    def own_device(self) -> Device:
        """One of this process, for what is computed beside the steps."""
        if self.cluster is not None:
            return choose("auto").device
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
