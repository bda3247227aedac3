"""NumPy in place of CuPy's own kernels, which the shim cannot run. The arrays, views and streams stay CuPy's.

As in CuPy, an array of the host's is no operand, and a result is only queued on the current stream.
"""

import ctypes
import operator
from functools import reduce

import numpy as np

_METHODS = ["all", "any", "argmax", "argmin", "astype", "copy", "max", "mean", "min", "round", "std", "sum", "take"]
_METHODS += ["clip", "cumsum", "flatten", "nonzero", "repeat", "var"]
_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
_METHODS += [f"__{way}{name}__" for name in _OPERATORS for way in ("", "r")]
_METHODS += [f"__{name}__" for name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert")]


def replace_kernels(cupy, monkeypatch):
    def on_host(x, is_index=False):
        if isinstance(x, list | tuple):
            return type(x)(on_host(each, is_index) for each in x)
        if isinstance(x, np.ndarray) and not is_index:
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if not isinstance(x, cupy.ndarray):
            return x
        cupy.cuda.get_current_stream().synchronize()
        first = np.frombuffer((ctypes.c_char * x.itemsize).from_address(x.data.ptr), x.dtype) if x.size else None
        return np.lib.stride_tricks.as_strided(first, x.shape, x.strides) if x.size else np.empty(x.shape, x.dtype)

    def on_gpu(x):
        if isinstance(x, tuple):
            return tuple(map(on_gpu, x))
        if not isinstance(x, np.ndarray | np.generic):
            return x
        result = cupy.empty(x.shape, x.dtype)
        result.set(np.asarray(x, order="C"))
        return result

    def computed(function, *arguments, **options):
        with np.errstate(all="ignore"):
            return on_gpu(function(*on_host(arguments), **{name: on_host(x) for name, x in options.items()}))

    def is_basic(key):
        return all(x is None or x is ... or isinstance(x, int | np.integer | slice) for x in _as_tuple(key))

    def getitem(x, key):
        return base.__getitem__(x, key) if is_basic(key) else on_gpu(on_host(x)[on_host(key, is_index=True)])

    def setitem(x, key, value):
        whole = on_host(x).copy()
        whole[on_host(key, is_index=True)] = on_host(value)
        if x.flags.c_contiguous:
            x.set(whole)
        else:
            on_host(x)[...] = whole

    def function_of_numpy(x, function, types, arguments, options):
        """It is CuPy's function of the same name, if there is one."""
        try:
            reduce(getattr, [*function.__module__.split(".")[1:], function.__name__], cupy)
        except AttributeError:
            return NotImplemented
        return computed(function, *arguments, **options)

    def once_contiguous(name):
        return lambda x, *rest, **more: getattr(base, name)(x if x.flags.c_contiguous else x.copy(), *rest, **more)

    base = cupy.ndarray.__base__
    methods = {name: _method(name, computed) for name in _METHODS}
    methods |= {name: once_contiguous(name) for name in ("get", "ravel", "reshape")}
    methods |= {"__getitem__": getitem, "__setitem__": setitem, "__array_function__": function_of_numpy}
    methods["__array_ufunc__"] = lambda x, ufunc, way, *rest, **more: computed(getattr(ufunc, way), *rest, **more)
    for name, method in methods.items():
        monkeypatch.setattr(cupy.ndarray, name, method, raising=False)


def _as_tuple(key):
    return key if isinstance(key, tuple) else (key,)


def _method(name, computed):
    return lambda x, *rest, **more: computed(operator.attrgetter(name)(np.ndarray), x, *rest, **more)
