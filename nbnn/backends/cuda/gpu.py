"""One GPU as CuPy shows it: its streams, its compiled functions and its errors."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any, Self

from nbnn.backends.cpu.cores import usable_cores
from nbnn.backends.cuda.driver import is_forked, refuse_if_forked
from nbnn.backends.cuda.launches import Launch, module_source
from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.errors import DeviceError

# The first of those that CUDA_VISIBLE_DEVICES lists.
ORDINAL = 0
# The status in both the runtime and the driver.
_OUT_OF_MEMORY = 2
_MULTIPROCESSOR_COUNT, _MAJOR_CAPABILITY, _AMPERE = 16, 75, 8
# Each module costs NVRTC a start of its own, which is about the time for this much source.
_LEAST_MODULE_CHARACTERS = 8000
_MOST_MODULES = 16


class GpuMemoryError(DeviceError):
    @classmethod
    def because(cls, detail: object) -> Self:
        return cls(f'The GPU is out of memory. Try a smaller batch, or device="cpu".\n{detail}')


def checked(answer: Iterable[Any]) -> list[Any]:
    """The results of a call to the driver, which come after its status."""
    status, *results = answer
    if status:
        raise _failure(status, status.name)
    return results


def _failure(status: int | None, detail: object) -> DeviceError:
    return GpuMemoryError.because(detail) if status == _OUT_OF_MEMORY else DeviceError(f"The GPU failed: {detail}")


class Gpu:
    """Any thread may use it. Whatever a call queues is done when the call returns, so streams need no order."""

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self.driver: Any = import_module("cuda.bindings.driver")
        cuda = cupy.cuda
        self._errors = (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError, cuda.compiler.CompileException)
        self._functions: dict[str, Any] = {}
        self._of_thread = threading.local()
        with self._selected():
            self.name: str = cuda.runtime.getDeviceProperties(ORDINAL)["name"].decode()
            self.multiprocessors: int = cuda.runtime.deviceGetAttribute(_MULTIPROCESSOR_COUNT, ORDINAL)
            self.has_tensor_cores: bool = cuda.runtime.deviceGetAttribute(_MAJOR_CAPABILITY, ORDINAL) >= _AMPERE
            self._memory_stream = cupy.cuda.Stream(non_blocking=True)

    def for_memory(self) -> AbstractContextManager[Any]:
        """For allocating and copying, which need not wait for the launches of any thread."""
        return self._on(self._memory_stream)

    def for_launches(self) -> AbstractContextManager[Any]:
        """Gives a stream of this thread's own, so that it waits for nobody else's work."""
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

    def release_with(self, owner: object, release: Callable[[], object]) -> None:
        """Call `release` when `owner` is dropped, which may be in any thread and at any time."""
        weakref.finalize(owner, self._release, release).atexit = False

    def _release(self, release: Callable[[], object]) -> None:
        if not is_forked():
            with self._beside_captures():
                release()

    def _compile(self, launches: Sequence[Launch]) -> None:
        with self._selected():
            module = self.cupy.RawModule(code=module_source(launches), options=OPTIONS)
            self._functions.update({each.name: module.get_function(each.name) for each in launches})

    @contextmanager
    def _on(self, stream: Any) -> Iterator[Any]:
        with self._selected():
            # In some versions of CuPy, the end of a `with stream` forgets the one that the user chose by `use`.
            usual = self.cupy.cuda.get_current_stream()
            try:
                yield stream.use()
            finally:
                usual.use()
                stream.synchronize()

    @contextmanager
    def _selected(self) -> Iterator[None]:
        """The current device belongs to the thread, and the user's own is put back afterwards."""
        refuse_if_forked()
        try:
            with self.cupy.cuda.Device(ORDINAL), self._beside_captures():
                yield
        except self._errors as error:
            raise _failure(getattr(error, "status", None), error) from error

    @contextmanager
    def _beside_captures(self) -> Iterator[None]:
        """In the usual mode, a wait or an allocation during `torch.cuda.graph` would fail and spoil its capture."""
        exchange = self.driver.cuThreadExchangeStreamCaptureMode
        status, usual = exchange(self.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            # If it failed then CUDA is broken, which the work itself has reported.
            if not status:
                exchange(usual)


def _in_modules(launches: Sequence[Launch]) -> list[list[Launch]]:
    """With about as much source in each."""
    sizes = {launch: sum(len(routine.text) for routine in launch.routines) for launch in launches}
    count = max(1, min(usable_cores(), _MOST_MODULES, sum(sizes.values()) // _LEAST_MODULE_CHARACTERS))
    modules: list[list[Launch]] = [[] for _ in range(min(count, len(launches)))]
    for launch in sorted(launches, key=sizes.__getitem__, reverse=True):
        min(modules, key=lambda module: sum(map(sizes.__getitem__, module))).append(launch)
    return modules
