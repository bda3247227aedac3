"""The least time for a step by the direct algorithms: its multiply-adds, at the peak rate of this machine."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

from llvmlite import binding
from meters import seconds_of
from workloads import Workload

from nbnn.backends.cpu.target import Target

_TURNS = 20_000_000
# A step with fewer multiply-adds is over before a second core could help.
_WORTH_SHARING = 1_000_000


def _loop(lanes: int, chains: int) -> str:
    vector, each = f"<{lanes} x float>", range(chains)
    fma = f"{vector} @llvm.fma.v{lanes}f32"
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        'define void @spin(ptr %memory) "min-legal-vector-width"="512" {',
        "start:",
        *(f"%first{i} = load volatile {vector}, ptr %memory, align 4" for i in range(chains + 1)),
        "br label %loop",
        "loop:",
        f"%left = phi i64 [{_TURNS}, %start], [%fewer, %loop]",
        *(f"%old{i} = phi {vector} [%first{i}, %start], [%new{i}, %loop]" for i in each),
        *(f"%new{i} = call {fma}({vector} %first{chains}, {vector} %first{chains}, {vector} %old{i})" for i in each),
        "%fewer = sub i64 %left, 1",
        "%done = icmp eq i64 %fewer, 0",
        "br i1 %done, label %end, label %loop",
        "end:",
        *(f"store volatile {vector} %new{i}, ptr %memory, align 4" for i in each),
        "ret void",
        "}",
    ]
    return "\n".join(lines)


def peak_rate(target: Target, cores: int) -> float:
    """Multiply-adds a second."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features)
    chains = target.registers * 3 // 4
    with binding.create_mcjit_compiler(binding.parse_assembly(_loop(target.lanes, chains)), machine) as engine:
        engine.finalize_object()
        spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
        memories = [(ctypes.c_float * target.lanes)() for _ in range(cores)]
        with ThreadPoolExecutor(cores) as pool:
            seconds = min(seconds_of(lambda: list(pool.map(spin, memories))) for _ in range(5))
    return cores * _TURNS * chains * target.lanes / seconds


def multiply_adds(workload: Workload) -> int:
    """Of a step. Each product comes back twice, for its two gradients, but the model's input needs none."""
    model = workload.model()
    costs, calls = model.costs(), model.wiring.calls
    return workload.batch * sum(
        (2 if call.inputs[0] is model.input else 3) * costs[call.layer].multiply_adds for call in calls
    )


def floor_seconds(workload: Workload, one_core: float, all_cores: float) -> float:
    work = multiply_adds(workload)
    return work / (one_core if work < _WORTH_SHARING else all_cores)
