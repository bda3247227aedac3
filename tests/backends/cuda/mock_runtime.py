"""CUDA's runtime and driver without a GPU, beneath the real CuPy and cuda-bindings. The shim runs the kernels.

Both libraries take CUDA's functions from the tables of two Cython modules, once, as they are imported. So `install`
must come before them, and before PyTorch, which imports them. A process has either the mock or a real GPU.

Queued work runs only when it is waited for, so a missing wait gives wrong numbers. A broken rule, of CUDA's or of the
back end's own, comes back as a CUDA error whose text says which.
"""

import ctypes
import itertools
import mmap
import os
import sys
import threading
from bisect import bisect_right, insort
from collections import Counter, defaultdict, deque
from contextlib import suppress
from functools import cache, partial
from importlib import import_module

import numpy as np
import pytest

from nbnn.backends.cuda import driver, gpu
from nbnn.backends.cuda.card import Card
from nbnn.backends.cuda.device import CudaDevice
from nbnn.backends.cuda.replay import CudaExecutable
from nbnn.backends.cuda.sample_steps import SAMPLES
from nbnn.errors import DeviceError
from nbnn.graph.dtype import HALVES
from tests.backends.cuda import shim
from tests.support import need

_OUT_OF_MEMORY, _UNSUPPORTED_IN_CAPTURE, _UNKNOWN = 2, 900, 999
_RELAXED, _NON_BLOCKING, _HOST_TO_DEVICE = 2, 1, 1
# Multiprocessors, and the two numbers of the compute capability.
_ATTRIBUTES = {16: 132, 75: 9, 76: 0}
# What a capture in the global mode forbids to every thread that is not in the relaxed one.
_UNSAFE = {"cudaMalloc", "cudaFree", "cudaStreamSynchronize", "cudaEventSynchronize", "cuGraphExecDestroy"}
_WORD, _INT = ctypes.c_size_t, ctypes.c_uint


class _KernelNode(ctypes.Structure):
    _fields_ = (("function", _WORD), ("sizes", _INT * 6), ("shared_bytes", _INT), ("arguments", _WORD))


class _ThreadState(threading.local):
    capture_mode, has_context, last_fault = 0, False, None


def _put(address, value, kind=_WORD):
    kind.from_address(address).value = value


class Runtime:
    """Each method with one of CUDA's names is that function. It returns an error's number, or nothing."""

    def __init__(self):
        self._numbers, self._thread = itertools.count(100), _ThreadState()
        self._memories, self._starts, self._pinned = {}, [], {}
        self._queues, self._locks = defaultdict(deque), defaultdict(threading.RLock)
        self._images, self._sizes, self._things = {}, {}, {}
        self.reset()

    def reset(self):
        self.calls, self.sources, self.on_call = Counter(), [], lambda name: None
        self.capacity = 2**34
        self.spills = False
        """Whether it grants more memory than it has, as Windows does."""
        self.user_captures = self.spoilt_capture = False

    @property
    def used_bytes(self):
        return sum(map(len, list(self._memories.values())))

    def call(self, name, *arguments):
        try:
            self.calls[name] += 1
            if name in _UNSAFE and self.user_captures and self._thread.capture_mode != _RELAXED:
                self.spoilt_capture = True
                return _UNSUPPORTED_IN_CAPTURE
            return self.on_call(name) or getattr(self, name)(*arguments) or 0
        except Exception as error:
            self._thread.last_fault = f"{name}: {error!r}"
            return _UNKNOWN

    def take_fault(self):
        fault, self._thread.last_fault = self._thread.last_fault, None
        return fault

    def _new(self, address, thing=None):
        _put(address, number := next(self._numbers))
        self._things[number] = thing
        return number

    def _forget(self, number, *_):
        del self._things[number]

    cudaEventDestroy = cudaStreamDestroy = cuGraphDestroy = cuGraphExecDestroy = cuModuleUnload = _forget

    def cudaGetDevice(self, answer, *_):
        _put(answer, 0, _INT)

    def cudaGetDeviceCount(self, answer, *_):
        _put(answer, 1, _INT)

    def cudaSetDevice(self, *_):
        self._thread.has_context = True

    def cudaGetLastError(self, *_):
        pass

    def cudaRuntimeGetVersion(self, answer, *_):
        _put(answer, 13000, _INT)

    cudaDriverGetVersion = cudaRuntimeGetVersion

    def cudaGetDeviceProperties(self, answer, *_):
        ctypes.memmove(answer, b"CPU shim".ljust(1000, b"\0"), 1000)

    def cudaDeviceGetAttribute(self, answer, which, *_):
        _put(answer, _ATTRIBUTES.get(_INT(which).value, 0), _INT)

    def cuThreadExchangeStreamCaptureMode(self, mode, *_):
        usual, self._thread.capture_mode = self._thread.capture_mode, _INT.from_address(mode).value
        _put(mode, usual, _INT)

    def cudaMemGetInfo(self, free, total, *_):
        _put(free, max(0, self.capacity - self.used_bytes))
        _put(total, self.capacity)

    def cudaMalloc(self, answer, size, *_):
        if size > self.capacity - self.used_bytes and not self.spills:
            return _OUT_OF_MEMORY
        memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
        memory[: 2**16] = 0xFF
        self._memories[memory.ctypes.data] = memory
        insort(self._starts, memory.ctypes.data)
        return _put(answer, memory.ctypes.data)

    def cudaFree(self, start, *_):
        if start:
            self._starts.remove(start)
            del self._memories[start]

    def cudaHostAlloc(self, answer, size, *_):
        memory = np.empty(size, np.uint8)
        self._pinned[memory.ctypes.data] = memory
        _put(answer, memory.ctypes.data)

    def cudaPointerGetAttributes(self, answer, *_):
        """CuPy asks only whether the host's memory is pinned."""
        ctypes.memset(answer, 0, 24)

    def cudaMemsetAsync(self, start, value, size, stream, *_):
        self._queues[stream].append(partial(ctypes.memset, start, value & 0xFF, size))

    def cudaMemcpyAsync(self, target, source, size, kind, stream, *_):
        staged = ctypes.string_at(source, size) if _INT(kind).value == _HOST_TO_DEVICE else source
        self._queues[stream].append(partial(ctypes.memmove, target, staged, size))

    def cudaStreamCreateWithPriority(self, answer, flags, *_):
        assert flags & _NON_BLOCKING, "a blocking stream waits for the user's work, which also breaks its captures"
        self._new(answer)

    def cudaStreamIsCapturing(self, stream, answer, *_):
        _put(answer, 0, _INT)

    def cudaStreamSynchronize(self, stream, *_):
        self._run_until(stream, lambda: not self._queues[stream])

    def _run_until(self, stream, is_reached):
        with self._locks[stream]:
            try:
                while not is_reached():
                    self._queues[stream].popleft()()
            except AssertionError:
                self._queues[stream].clear()
                raise

    def cudaEventCreateWithFlags(self, answer, *_):
        self._new(answer)

    def cudaEventRecord(self, event, stream, *_):
        self._things[event] = stream, (reached := [])
        self._queues[stream].append(partial(reached.append, True))

    def cudaEventSynchronize(self, event, *_):
        stream, reached = self._things[event]
        self._run_until(stream, lambda: reached)

    cudaEventQuery = cudaEventSynchronize

    def compile(self, source, options, *_, **__):
        """In place of CuPy's call of NVRTC. The shim calls it too, but without the slow making of machine code."""
        assert "#include" not in source, "The shim cannot run CuPy's own kernels."
        self.sources.append(source)
        image = b"%d\0" % next(self._numbers)
        self._images[image[:-1]] = shim.build(source, tuple(x for x in options if not x.startswith(("-I", "-ftz"))))
        return image, None

    def cuModuleLoadData(self, answer, image, *_):
        self._new(answer, self._images.pop(ctypes.string_at(image)))

    def cuModuleGetFunction(self, answer, module, name, *_):
        self._new(answer, self._things[module][ctypes.string_at(name).decode()])

    def expect(self, calls):
        """CUDA gets bare addresses. With the sizes of the arrays, the shim also sees a stray access inside an arena."""
        for _, function, arrays in calls:
            kernel = self._things[function.kernel.ptr]
            assert [np.uint16 if x.dtype in HALVES else x.dtype for x in arrays] == kernel.dtypes
            assert all(x.flags.c_contiguous for x in arrays)
            self._sizes[kernel.name, *(x.data.ptr for x in arrays)] = [x.size for x in arrays]

    def _launch(self, function, sizes, arguments):
        kernel, (blocks, *_, threads, _, _) = self._things[function], sizes
        assert self._thread.has_context, "a launch in a thread that has not chosen its device"
        assert 0 < blocks < 2**31 and 0 < threads <= kernel.most_threads and sizes[1:3] == sizes[4:] == [1, 1]
        starts = [_WORD.from_address(each).value for each in (_WORD * len(kernel.dtypes)).from_address(arguments)]
        return partial(self._run, kernel, blocks, threads, starts, self._sizes[kernel.name, *starts])

    def _run(self, kernel, blocks, threads, starts, sizes):
        for start in starts:
            block = self._starts[bisect_right(self._starts, start) - 1]
            assert 0 <= start - block < len(self._memories.get(block, ())), "a kernel ran on memory that had been freed"
        kernel.run_at(blocks, threads, starts, sizes)

    def cuLaunchKernel(self, function, *rest):
        *sizes, _, stream, arguments, _ = rest
        assert stream, "a launch on the default stream"
        self._queues[stream].append(self._launch(function, [_INT(each).value for each in sizes], arguments))

    def cuGraphCreate(self, answer, *_):
        self._new(answer, {})

    def _add_node(self, answer, graph, before, count, work):
        nodes = self._things[graph]
        assert [_WORD.from_address(before + 8 * each).value for each in range(count)] == [*nodes][-1:], "nodes race"
        _put(answer, number := next(self._numbers))
        nodes[number] = work

    def cuGraphAddKernelNode(self, answer, graph, before, count, given, *_):
        node = _KernelNode.from_address(given)
        self._add_node(answer, graph, before, count, [self._launch(node.function, list(node.sizes), node.arguments)])

    def cuGraphAddChildGraphNode(self, answer, graph, before, count, child, *_):
        self._add_node(answer, graph, before, count, self._work_of(child))

    def _work_of(self, graph):
        return [*itertools.chain(*self._things[graph].values())]

    def cuGraphInstantiate(self, answer, graph, *_):
        self._new(answer, self._work_of(graph))

    def cuGraphLaunch(self, ready, stream, *_):
        assert stream, "a launch on the default stream"
        self._queues[stream].extend(self._things[ready])

    def cuGetErrorName(self, status, answer, *_):
        _put(answer, ctypes.cast(b"CUDA error", ctypes.c_void_p).value)

    cuGetErrorString = cuGetErrorName


RUNTIME = Runtime()


def _replace_entries(table):
    api, any_function = ctypes.pythonapi, ctypes.CFUNCTYPE(ctypes.c_int, *[_WORD] * 11)
    name_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", api))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", api))
    for name in table.keys() & set(dir(Runtime)):

        def function(*arguments, name=name, call=RUNTIME.call, is_ending=sys.is_finalizing):
            return 0 if is_ending() else call(name, *arguments)

        callback = any_function(function)
        # CuPy's objects call CUDA as they are destroyed, up to the end of the process.
        api.Py_IncRef(ctypes.py_object((callback, table[name])))
        table[name] = new_capsule(ctypes.cast(callback, ctypes.c_void_p), name_of(table[name]), None)


@cache
def install():
    """Gives the reason why it cannot, if there is one."""
    with suppress(DeviceError):
        if driver.is_installed() and driver.find():
            return "this process has a real GPU, which CUDA_VISIBLE_DEVICES= would hide"
    assert "cuda.bindings.driver" not in sys.modules, "The mock comes too late."
    try:
        tables = [import_module(f"cuda.bindings.{name}").__pyx_capi__ for name in ("cyruntime", "cydriver")]
    except ImportError:
        return "cuda-bindings is not installed"
    for table in tables:
        _replace_entries(table)
    return None


@cache
def _connect(cupy):
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    cupy.cuda.compiler._compile_using_nvrtc_no_warning = RUNTIME.compile
    construct, failure = CudaExecutable.__init__, gpu._failure

    def announced(self, place, calls, replays):
        RUNTIME.expect(calls)
        construct(self, place, calls, replays)

    CudaExecutable.__init__ = announced
    gpu._failure = lambda status, detail: failure(status, RUNTIME.take_fault() or detail)


def mocked_cupy():
    """Skips the test if there can be none."""
    if (reason := install()) and "real GPU" in reason:
        pytest.skip(reason)
    need(not reason, reason)
    shim.need_tools()
    cupy = import_module("cupy")
    need(tuple(map(int, cupy.__version__.split(".")[:2])) >= (14, 3), "CuPy takes CUDA from cuda-bindings from 14.3 on")
    _connect(cupy)
    return cupy


def tiny_samples():
    """For `nbnn.doctor(gpu=True)`, whose own would take the shim minutes."""
    return {name: (network, tuple(min(x, 6) for x in sizes)) for name, (network, sizes) in SAMPLES.items()}


def shim_device(card=None):
    """The real CUDA back end, whose kernels NVRTC compiles and the CPU runs. It takes every form on trust."""
    return CudaDevice(gpu.Gpu(mocked_cupy()), card or Card())
