"""Compiles CUDA source twice: with NVRTC, to prove that it is CUDA, and with g++, to run it on the CPU."""

import ctypes
import getpass
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from tests.support import need

HERE = Path(__file__).parent
_KERNEL = re.compile(r"__launch_bounds__\((\d+)(?:, 1)?\) (\w+)\((.*?)\) \{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
_ROUTINE = re.compile(r"__forceinline__ void (\w+)(.*?)^\}", re.DOTALL | re.MULTILINE)
_POINTER = re.compile(r"(?:const )?(float|int|bool|(?:un)?signed char|(?:unsigned )?short)\*(?: __restrict__)?")
_WRITE = re.compile(r"^( *s\d+)\[(.*?)\]( \+?= )", re.MULTILINE)
_PTX = re.compile(r'asm(?: volatile)?\("(\S+) (.*?);"(.*?)(?: : "memory")?\);$', re.MULTILINE)
_DTYPES = {"float": np.float32, "int": np.int32, "bool": np.bool_, "unsigned char": np.uint8}
_DTYPES |= {"signed char": np.int8, "short": np.int16, "unsigned short": np.uint16}
_GXX = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-ffp-contract=off", "-fno-exceptions", f"-I{HERE}"]
# The shim keeps its state in globals.
_ONE_GRID_AT_A_TIME = threading.Lock()

# The order of blocks and of threads, on which nothing may rely.
backwards = True
# Whether two accesses to one element that nothing orders are a fault. Looking for them is slow.
seeks_races = bool(os.environ.get("NBNN_SHIM_RACES"))


def need_tools():
    need(shutil.which("g++"), "g++ is not installed")
    need(importlib.util.find_spec("cupy"), "CuPy is not installed")
    need(_nvrtc_version(), "NVRTC is not installed")


@cache
def _nvrtc_version():
    from cupy.cuda import nvrtc

    try:
        return nvrtc.getVersion()
    except (RuntimeError, OSError):
        return None


def nvrtc_log(source, options, architecture="sm_75"):
    """What NVRTC says as it compiles: errors, warnings, or nothing."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        # CuPy adds -ftz to whatever it compiles.
        nvrtc.compileProgram(program, [*options, "-ftz=true", f"-arch={architecture}"])
        return nvrtc.getProgramLog(program).strip("\0 \n")
    except nvrtc.NVRTCError as error:
        return f"{error}\n{nvrtc.getProgramLog(program)}"
    finally:
        nvrtc.destroyProgram(program)


@cache
def _cache_folder():
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(HERE.glob("shim.*")))).hexdigest()[:12]
    folder = Path(tempfile.gettempdir()) / f"nbnn-shim-{getpass.getuser()}-{digest}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _library(text, flags, key=None, check=lambda: None):
    """A library enters the cache only once `check` has passed."""
    path = _cache_folder() / (hashlib.sha256(repr((text, key)).encode()).hexdigest()[:32] + ".so")
    if not path.exists():
        check()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            command = [*_GXX, *flags, "-x", "c++", "-", "-o", draft]
            result = subprocess.run(command, input=text, text=True, capture_output=True)
            assert result.returncode == 0, result.stderr
            draft.replace(path)
    return path


@cache
def _runtime():
    """Loaded globally, as is libm, for the kernels to find their functions in."""
    path = _library((HERE / "shim.cpp").read_text(), ["-O1", "-Wl,--no-as-needed", "-lm"])
    launch = ctypes.CDLL(path, ctypes.RTLD_GLOBAL).shim_launch
    launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2 + [ctypes.c_bool] * 3
    launch.restype = ctypes.c_char_p
    return launch


class Function:
    def __init__(self, library, threads, name, parameters, body):
        self.name, self.most_threads = name, int(threads)
        self.dtypes = [np.dtype(_DTYPES[kind]) for kind in _POINTER.findall(parameters)]
        self._cooperates = "__sync" in body or "_sync(" in body or ".sync" in body
        self._entry = getattr(library, f"enter_{name}")

    def run(self, blocks, threads, arrays):
        self.run_at(blocks, threads, [array.ctypes.data for array in arrays], [array.size for array in arrays])

    def run_at(self, blocks, threads, starts, sizes):
        table = np.array(list(zip(starts, sizes, strict=True)), np.int64)
        with _ONE_GRID_AT_A_TIME:
            fault = _runtime()(
                self._entry, table.ctypes.data, blocks, threads, self._cooperates, backwards, seeks_races
            )
        assert fault is None, f"{self.name} has {fault.decode()}"


def _as_call(statement):
    """Of the function in shim.h that has the instruction's name."""
    instruction, template, bindings = statement.groups()
    operands = [each.strip(" ,:") for each in re.split(r'"[=+]?[rf]"', bindings)[1:]]
    arguments = (operands[int(number)] for number in re.findall(r"%(\d+)", template))
    return f"{instruction.replace('.', '_')}({', '.join(arguments)});"


def build(source, options):
    """The functions of a module, by name."""

    def check():
        # Inline PTX is read only when machine code is made.
        architecture = "sm_80" if _PTX.search(source) else "compute_75"
        # Optimizing is nine tenths of NVRTC's time. The tests of whole steps go on to machine code.
        log = nvrtc_log(source, (*options, *["-Ofc=max"] * (_nvrtc_version() >= (12, 9))), architecture)
        assert not log, log

    kernels = _KERNEL.findall(source)
    lines = [
        '#include "shim.h"',
        _WRITE.sub(r"\1.written(\2)\3", _POINTER.sub(r"Checked<\1>", _PTX.sub(_as_call, source))),
    ]
    for _, name, parameters, _ in kernels:
        arguments = ", ".join(f"{{given[{place}]}}" for place in range(parameters.count("*")))
        lines.append(f'extern "C" void enter_{name}(const Argument* given) {{ {name}({arguments}); }}')
    _runtime()
    flags = ["-O0", "-fsanitize=bounds", "-nostdlib"]
    library = ctypes.CDLL(_library("\n".join(lines), flags, (options, _nvrtc_version()), check))
    routines = dict(_ROUTINE.findall(source))
    return {
        name: Function(library, threads, name, parameters, re.sub(r"\w+", lambda x: routines.get(x[0], x[0]), body))
        for threads, name, parameters, body in kernels
    }
