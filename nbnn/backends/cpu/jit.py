"""Compiles kernels to machine code, each only once, and loads them into the process."""

import ctypes
import itertools
import sys
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding

from nbnn.backends.compiler_locks import IN_LLVM, KERNEL_CACHE
from nbnn.backends.cpu import driver, emit, handover
from nbnn.backends.cpu.code import Code
from nbnn.backends.cpu.target import IS_LLVM_15, Target
from nbnn.compiler.kernel import Kernel

_MOST_CACHED_KERNELS = 4096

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
    }


def object_code(functions: Mapping[str, tuple[str, Code]], target: Target) -> bytes:
    """`functions` gives the parameters and the body for each name. The IR is final, so no optimizer runs."""
    definitions = [code.define(name, parameters, target.lanes) for name, (parameters, code) in functions.items()]
    declarations = sorted({each for _, code in functions.values() for each in code.declarations})
    with (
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
        self._cache: OrderedDict[Hashable, Function] = OrderedDict()
        with IN_LLVM:
            _machine(target)
            # JITLink keeps code beside its constants, where the older linker aborts if they land far apart.
            self._engine = binding.create_lljit_compiler(use_jit_link=sys.platform != "win32")

    def load_driver(self) -> list[Function]:
        return self._load(driver_functions(self.target))

    def functions(self, kernels: Sequence[Kernel]) -> list[Function]:
        """The kernels' accesses must all be to arguments, which makes their content a key."""
        keys = [(kernel.outer, kernel.inner, kernel.body) for kernel in kernels]
        with KERNEL_CACHE:
            found = {key: self._cache[key] for key in keys if key in self._cache}
        missing = {key: kernel for key, kernel in zip(keys, kernels, strict=True) if key not in found}
        if missing:
            bodies = (emit.emit(kernel, self.target) for kernel in missing.values())
            named = {f"kernel{number}": (emit.PARAMETERS, code) for number, code in enumerate(bodies)}
            found.update(zip(missing, self._load(named), strict=True))
        with KERNEL_CACHE:
            for key, function in found.items():
                self._cache[key] = function
                self._cache.move_to_end(key)
            while len(self._cache) > _MOST_CACHED_KERNELS:
                self._cache.popitem(last=False)
        return [found[key] for key in keys]

    def _load(self, functions: Mapping[str, tuple[str, Code]]) -> list[Function]:
        with IN_LLVM:
            builder = binding.JITLibraryBuilder().add_object_img(object_code(functions, self.target))
            for name in functions:
                builder.export_symbol(name)
            if sys.platform == "win32":
                # A function calls this if its frame is larger than a page.
                builder.import_symbol("__chkstk", ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p).value)
            library = builder.link(self._engine, f"nbnn{next(_library_numbers)}")
        return [Function(library[name], (library, self._engine)) for name in functions]
