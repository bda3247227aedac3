"""The processor that code is generated for."""

from functools import cache
from typing import NamedTuple

from llvmlite import binding

IS_LLVM_15: bool = binding.llvm_version_info[0] == 15
"""That of llvmlite 0.44, which numba holds in place on Colab."""


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""
    lanes: int = 4
    """Floats in a vector."""
    registers: int = 32

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def multiplies_pairs(self) -> bool:
        """Whether it has the dot product of bfloat16. LLVM 15 cannot compute with that type."""
        return "+avx512bf16" in self.features and not IS_LLVM_15


@cache
def host() -> Target:
    triple, features = binding.get_process_triple(), binding.get_host_cpu_features()
    target = Target(triple, binding.get_host_cpu_name(), features.flatten())
    if features.get("avx512vl"):
        return target._replace(lanes=16)
    return target._replace(lanes=8 if features.get("avx2") else 4, registers=16) if target.is_x86 else target
