"""One GPU as CuPy shows it: its streams, its compiled functions and its errors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.backends.cuda.source import Routine
from nbnn.errors import DeviceError

# The first of those that CUDA_VISIBLE_DEVICES lists.
ORDINAL = 0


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

    def functions(self, routines: Sequence[Routine]) -> list[Any]:
        """Those that were never seen before are compiled, together."""
        if new := {each.name: each.source for each in routines if each.name not in self._functions}:
            with self._selected():
                module = self.cupy.RawModule(code="\n".join(new.values()), options=OPTIONS)
                self._functions.update({name: module.get_function(name) for name in new})
        return [self._functions[each.name] for each in routines]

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
        try:
            with self.cupy.cuda.Device(ORDINAL):
                yield
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise DeviceError(f'The GPU is out of memory. Try a smaller batch, or device="cpu".\n{error}') from error
        except (*self.cuda_errors, self.cupy.cuda.compiler.CompileException) as error:
            raise DeviceError(f"The GPU failed: {error}") from error
