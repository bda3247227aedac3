"""Compiles kernels to machine code, loads them into the process, and keeps them and programs there and on disk."""

import ctypes
import itertools
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import llvmlite
from llvmlite import binding

from nbnn.backends import disk_cache
from nbnn.backends.compiler_locks import IN_LLVM, KERNEL_CACHE
from nbnn.backends.cpu import driver, emit, handover, naps
from nbnn.backends.cpu.code import Code
from nbnn.backends.cpu.routines import emit_any
from nbnn.backends.cpu.target import IS_LLVM_15, Target
from nbnn.compiler.digests import compiler_digest, digest
from nbnn.compiler.kernel import Kernel

T = TypeVar("T")

_MOST_CACHED_KERNELS, _MOST_CACHED_PROGRAMS = 4096, 32

# A library's name can never be used again.
_library_numbers = itertools.count()


class Function(NamedTuple):
    address: int
    library: object
    """The code is unloaded when nothing refers to this."""


def driver_functions(target: Target) -> dict[str, tuple[str, Code]]:
    return {
        "drive": (driver.PARAMETERS, driver.emit_driver(target)),
        "lead": (handover.PARAMETERS, handover.emit_lead(target)),
        "watch": (handover.PARAMETERS, handover.emit_watch(target)),
        "timer_nap": (naps.PARAMETERS, naps.emit_timer_nap()),
    }


def object_code(functions: Mapping[str, tuple[str, Code]], target: Target) -> bytes:
    """`functions` gives the parameters and the body for each name. The IR is final, so no optimizer runs."""
    definitions = [code.define(name, parameters, target.lanes) for name, (parameters, code) in functions.items()]
    declarations = sorted({each for _, code in functions.values() for each in code.declarations})
    with (
        IN_LLVM,
        _context() as context,
        binding.parse_assembly("\n".join(definitions + declarations), context) as module,
    ):
        module.verify()
        result: bytes = _machine(target).emit_object(module)
        return result


def _context() -> Any:
    if not IS_LLVM_15:
        return binding.create_context()
    # It reads `ptr` only on request. The public switch is for the whole process, and would reach numba.
    return binding.context.ContextRef(binding.ffi.lib.LLVMPY_ContextCreate(True))


@cache
def _machine(target: Target) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, reloc, codemodel = target.triple, "pic", "small"
    if "windows" in triple:
        # Its linker may put code and constants gigabytes apart, which only ELF and whole addresses allow.
        triple, reloc, codemodel = f"{triple}-elf", "static", "large"
    llvm_target = binding.Target.from_triple(triple)
    return llvm_target.create_target_machine(target.cpu, target.features, reloc=reloc, codemodel=codemodel, jit=True)


class Jit:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._functions: OrderedDict[str, Function] = OrderedDict()
        self._programs: OrderedDict[str, bytes] = OrderedDict()
        with IN_LLVM:
            _machine(target)
            # JITLink keeps code beside its constants, where the older linker aborts if they land far apart.
            self._engine = binding.create_lljit_compiler(use_jit_link=sys.platform != "win32")

    def load_driver(self) -> list[Function]:
        (key,) = self._keys(["driver"])
        if (code := disk_cache.read(key)) is None:
            disk_cache.write({key: (code := object_code(driver_functions(self.target), self.target))})
        return self.load(code, ["drive", "lead", "watch", "timer_nap"])

    def stored_program(self, name: str) -> bytes | None:
        (key,) = self._keys([name])
        with KERNEL_CACHE:
            stored = self._programs.get(key)
        if stored := stored or disk_cache.read(key):
            _remember(self._programs, {key: stored}, _MOST_CACHED_PROGRAMS)
        return stored

    def store_program(self, name: str, stored: bytes) -> None:
        entry = dict.fromkeys(self._keys([name]), stored)
        _remember(self._programs, entry, _MOST_CACHED_PROGRAMS)
        disk_cache.write(entry)

    def functions(self, names: Sequence[str], kernels: Mapping[str, Kernel]) -> list[Function] | None:
        """By their digests. Those that no cache has are compiled from `kernels`; None if one is not there either."""
        keys = self._keys(names)
        with KERNEL_CACHE:
            found = {key: self._functions[key] for key in keys if key in self._functions}
        found |= self._from_disk(key for key in keys if key not in found)
        missing = {key: name for key, name in zip(keys, names, strict=True) if key not in found}
        if not kernels.keys() >= set(missing.values()):
            return None
        if missing:
            found |= self._compiled({key: kernels[name] for key, name in missing.items()})
        _remember(self._functions, found, _MOST_CACHED_KERNELS)
        return [found[key] for key in keys]

    def _keys(self, names: Sequence[str]) -> list[str]:
        maker = digest(
            compiler_digest("nbnn.backends.cpu"), self.target, llvmlite.__version__, binding.llvm_version_info
        )
        return [digest(maker, name) for name in names]

    def _compiled(self, kernels: Mapping[str, Kernel]) -> dict[str, Function]:
        """Each call of LLVM costs a millisecond, so they share one object file. A kernel's own entry names that."""
        named = {f"kernel{key}": (emit.PARAMETERS, emit_any(kernel, self.target)) for key, kernel in kernels.items()}
        code, file = object_code(named, self.target), digest(*kernels)
        disk_cache.write({file: code, **dict.fromkeys(kernels, file.encode())})
        return dict(zip(kernels, self.load(code, list(named)), strict=True))

    def _from_disk(self, keys: Iterable[str]) -> dict[str, Function]:
        files: defaultdict[bytes | None, list[str]] = defaultdict(list)
        for key in keys:
            files[disk_cache.read(key)].append(key)
        found: dict[str, Function] = {}
        for file, inside in files.items():
            if code := file and disk_cache.read(file.decode()):
                found.update(zip(inside, self.load(code, [f"kernel{key}" for key in inside]), strict=True))
        return found

    def load(self, code: bytes, names: Sequence[str]) -> list[Function]:
        with IN_LLVM:
            builder = binding.JITLibraryBuilder().add_object_img(code)
            for name in names:
                builder.export_symbol(name)
            if sys.platform == "win32":
                # A function calls this if its frame is larger than a page.
                builder.import_symbol("__chkstk", ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p).value)
            library = builder.link(self._engine, f"nbnn{next(_library_numbers)}")
        return [Function(library[name], (library, self._engine)) for name in names]


def _remember(cache: OrderedDict[str, T], entries: Mapping[str, T], most: int) -> None:
    with KERNEL_CACHE:
        for key, entry in entries.items():
            cache[key] = entry
            cache.move_to_end(key)
        while len(cache) > most:
            cache.popitem(last=False)
