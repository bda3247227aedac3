"""One GPU as CuPy shows it: its streams, its compiled functions and its errors."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nbnn.backends.cpu.cores import usable_cores
from nbnn.backends.cuda.launches import Launch, module_source
from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.errors import DeviceError

# The first of those that CUDA_VISIBLE_DEVICES lists.
ORDINAL = 0
# The status in both the runtime and the driver.
_OUT_OF_MEMORY = 2
# Each module costs NVRTC a start of its own, which is about the time for this much source.
_LEAST_MODULE_CHARACTERS = 8000
_MOST_MODULES = 16


class Gpu:
    """Any thread may use it. Whatever a call queues is done when the call returns, so streams need no order."""

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self.cuda_errors = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
        self._functions: dict[str, Any] = {}
        self._of_thread = threading.local()
        with self._selected():
            self.name: str = cupy.cuda.runtime.getDeviceProperties(ORDINAL)["name"].decode()
            self._memory_stream = cupy.cuda.Stream(non_blocking=True)

    def for_memory(self) -> AbstractContextManager[Any]:
        """For allocating and copying. One stream serves all threads, as CuPy reuses memory only within a stream."""
        return self._on(self._memory_stream)

    def for_launches(self) -> AbstractContextManager[Any]:
        """Gives a stream of this thread's own, so that a capture records nobody else's work."""
        if not hasattr(self._of_thread, "stream"):
            with self._selected():
                self._of_thread.stream = self.cupy.cuda.Stream(non_blocking=True)
        return self._on(self._of_thread.stream)

    def functions(self, launches: Sequence[Launch]) -> dict[str, Any]:
        """By name. Those that were never seen before are compiled, in several threads, as NVRTC releases the GIL."""
        modules = _in_modules(list({x.name: x for x in launches if x.name not in self._functions}.values()))
        if len(modules) == 1:
            self._compile(modules[0])
        elif modules:
            with ThreadPoolExecutor(len(modules), "nbnn-nvrtc") as pool:
                list(pool.map(self._compile, modules))
        return {each.name: self._functions[each.name] for each in launches}

    def _compile(self, launches: Sequence[Launch]) -> None:
        with self._selected():
            module = self.cupy.RawModule(code=module_source(launches), options=OPTIONS)
            self._functions.update({each.name: module.get_function(each.name) for each in launches})

    @contextmanager
    def _on(self, stream: Any) -> Iterator[Any]:
        with self._selected(), stream:
            try:
                yield stream
            finally:
                stream.synchronize()

    @contextmanager
    def _selected(self) -> Iterator[None]:
        """The current device belongs to the thread, and the user's own is put back afterwards."""
        out_of_memory = self.cupy.cuda.memory.OutOfMemoryError
        try:
            with self.cupy.cuda.Device(ORDINAL):
                yield
        except (out_of_memory, *self.cuda_errors, self.cupy.cuda.compiler.CompileException) as error:
            # Loading a module or making a stream takes memory too, and CuPy hands those errors on as they are.
            if isinstance(error, out_of_memory) or getattr(error, "status", None) == _OUT_OF_MEMORY:
                advice = 'Try a smaller batch, or device="cpu".'
                raise DeviceError(f"The GPU is out of memory. {advice}\n{error}") from error
            raise DeviceError(f"The GPU failed: {error}") from error


def _in_modules(launches: Sequence[Launch]) -> list[list[Launch]]:
    """With about as much source in each."""
    sizes = {launch: sum(len(routine.text) for routine in launch.routines) for launch in launches}
    count = max(1, min(usable_cores(), _MOST_MODULES, sum(sizes.values()) // _LEAST_MODULE_CHARACTERS))
    modules: list[list[Launch]] = [[] for _ in range(min(count, len(launches)))]
    for launch in sorted(launches, key=sizes.__getitem__, reverse=True):
        min(modules, key=lambda module: sum(map(sizes.__getitem__, module))).append(launch)
    return modules
