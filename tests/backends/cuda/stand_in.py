"""The part of CuPy that the back end uses, without a GPU, and stricter than the real one.

Queued work runs only when it is waited for, so a missing wait gives wrong numbers. Breaking a rule of CUDA's, or one of
the back end's own, is an AssertionError. What can go wrong on a real GPU through no fault of ours raises CuPy's errors.
"""

import math
import threading
import weakref
from collections import Counter, deque
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

from nbnn.backends.cuda.device import CudaDevice
from nbnn.graph.dtype import HALVES
from tests.backends.cuda import shim

_CAPTURE_INVALIDATED = 901


def shim_device():
    """The real CUDA back end, whose kernels NVRTC compiles and the CPU runs."""
    return CudaDevice(StandIn())


class DriverError(RuntimeError):
    """CuPy's own asks the driver for its message, so it cannot be made without one."""


class _ThreadState(threading.local):
    def __init__(self):
        self.devices, self.streams = [], []


class StandIn:
    """Takes the place of the module `cupy`."""

    def __init__(self, memory=2**34):
        shim.need_tools()
        import cupy

        self.__version__, self.free_bytes = cupy.__version__, memory
        self.calls = Counter()
        self.modules = []
        self.captures_to_break = 0
        self.on_call = lambda name: None
        self.thread = _ThreadState()
        self.cuda = SimpleNamespace(
            Device=self._device,
            Stream=partial(Stream, self),
            Event=Event,
            nvrtc=cupy.cuda.nvrtc,
            memory=SimpleNamespace(OutOfMemoryError=cupy.cuda.memory.OutOfMemoryError),
            compiler=SimpleNamespace(CompileException=cupy.cuda.compiler.CompileException),
            driver=SimpleNamespace(CUDADriverError=DriverError),
            runtime=SimpleNamespace(
                CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
                getDeviceProperties=lambda device: {"name": b"CPU shim"},
            ),
        )
        self.RawModule = partial(RawModule, self)

    @contextmanager
    def _device(self, device=None):
        self.thread.devices.append(device)
        try:
            yield
        finally:
            self.thread.devices.pop()

    def note(self, name):
        assert self.thread.devices, f"{name} in a thread that has not chosen its device"
        self.calls[name] += 1
        self.on_call(name)

    def stream_for(self, name, capturable=False):
        self.note(name)
        assert self.thread.streams, f"{name} on the default stream"
        stream = self.thread.streams[-1]
        assert capturable or stream.capture is None, f"{name} during a capture"
        return stream

    def zeros(self, shape, dtype=float):
        stream = self.stream_for("allocate")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self.free_bytes:
            raise self.cuda.memory.OutOfMemoryError(size, 0, 0)
        memory = np.full(size, 0xFF, np.uint8)
        self._credit(-size)
        weakref.finalize(memory, self._credit, size)
        stream.queue(partial(memory.fill, 0))
        return DeviceArray(self, memory.view(dtype).reshape(shape))

    def _credit(self, size):
        self.free_bytes += size


class DeviceArray:
    def __init__(self, cupy, memory):
        self._cupy, self.memory = cupy, memory

    def __getitem__(self, span):
        return DeviceArray(self._cupy, self.memory[span])

    def reshape(self, size):
        return DeviceArray(self._cupy, self.memory.reshape(size))

    def view(self, dtype=None):
        return DeviceArray(self._cupy, self.memory.view(dtype))

    def get(self):
        self._cupy.stream_for("download").synchronize()
        return self.memory.copy()

    def set(self, arr):
        assert isinstance(arr, np.ndarray) and (arr.shape, arr.dtype) == (self.memory.shape, self.memory.dtype)
        self._cupy.stream_for("upload").queue(partial(np.copyto, self.memory, arr))


class RawModule:
    def __init__(self, cupy, *, code, options=()):
        assert isinstance(code, str) and isinstance(options, tuple)
        cupy.note("compile")
        cupy.modules.append(code)
        self._cupy, self._functions = cupy, shim.build(code, options)

    def get_function(self, name):
        return RawKernel(self._cupy, self._functions[name])


class RawKernel:
    def __init__(self, cupy, function):
        self._cupy, self._function = cupy, function
        self._loaded = False

    def __call__(self, grid, block, args):
        assert all(type(each) is tuple for each in (grid, block, args))
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and len(args) <= 512 and 0 < threads <= self._function.most_threads <= 1024
        assert all(isinstance(each, DeviceArray) and each.memory.flags.c_contiguous for each in args)
        dtypes = [each.memory.dtype for each in args]
        assert [np.uint16 if each in HALVES else each for each in dtypes] == self._function.dtypes
        stream = self._cupy.stream_for("kernel", capturable=True)
        assert self._loaded or stream.capture is None, "a kernel's first launch, which loads it, during a capture"
        self._loaded = True
        # Like a real launch or graph, this keeps no memory alive.
        stream.queue(partial(self._run, blocks, threads, [weakref.ref(each) for each in args]))

    def _run(self, blocks, threads, references):
        arrays = [reference() for reference in references]
        assert None not in arrays, "a kernel ran on memory that had been freed"
        self._function.run(blocks, threads, [each.memory for each in arrays])


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream, self.reached = None, False

    def synchronize(self):
        self.stream.run_until(lambda: self.reached)


class Graph:
    def __init__(self, cupy, work):
        self._cupy, self._work = cupy, work

    def launch(self, stream=None):
        assert self._cupy.stream_for("graph") is stream
        stream.pending.extend(self._work)


class Stream:
    def __init__(self, cupy, *, non_blocking=False):
        assert non_blocking, "a blocking stream waits for the user's work, which also breaks its captures"
        cupy.note("stream")
        self._cupy = cupy
        self.pending, self.capture = deque(), None
        self._capturer, self._broken = None, False
        self._lock = threading.Lock()

    def __enter__(self):
        self._cupy.thread.streams.append(self)
        return self

    def __exit__(self, *error):
        self._cupy.thread.streams.pop()

    def queue(self, work):
        if self.capture is None:
            self.pending.append(work)
            return
        assert self._capturer == threading.get_ident(), "a capture recorded another thread's work"
        if self._broken:
            raise DriverError(_CAPTURE_INVALIDATED)
        self.capture.append(work)
        if self._cupy.captures_to_break:
            self._cupy.captures_to_break -= 1
            self._broken = True

    def run_until(self, reached):
        self._cupy.note("wait")
        assert self.capture is None, "a wait during a capture"
        with self._lock:
            while not reached():
                self.pending.popleft()()

    def synchronize(self):
        self.run_until(lambda: not self.pending)

    def record(self, event):
        assert self._cupy.stream_for("event") is self
        event.stream = self
        self.queue(partial(setattr, event, "reached", True))
        return event

    def begin_capture(self):
        assert self._cupy.stream_for("capture") is self
        self.capture, self._capturer, self._broken = [], threading.get_ident(), False

    def end_capture(self):
        work, self.capture = self.capture, None
        assert work is not None, "no capture to end"
        if self._broken:
            raise self._cupy.cuda.runtime.CUDARuntimeError(_CAPTURE_INVALIDATED)
        return Graph(self._cupy, work)
