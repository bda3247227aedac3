"""Reads the machine code of the large workloads' products: how much of their loops is multiply-adds, and what spills.

It needs NVRTC and nvdisasm, which the `nvrtc` extra brings, and no GPU. Products count by their arithmetic.
On tensor cores the multiply-adds are instructions of whole warps, each worth 32 or 64 others, and have no target.
"""

import argparse
import math
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cuda import pathfinder
from cuda.bindings import nvrtc
from workloads import LARGE

from nbnn.backends.cuda.card import Card
from nbnn.backends.cuda.launches import Launch, launches_in, module_source
from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.backends.cuda.schedule import schedule
from nbnn.compiler.plan import plan
from nbnn.compiler.precision import PRECISIONS

# With the multiprocessors of a T4, an RTX 3090 and an H100.
CARDS = {"sm_75": 40, "sm_86": 82, "sm_90": 132}
TARGET = 0.8
_INSTRUCTION = re.compile(r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?([\w.]+)(?:.*`\((\.L_x_\d+)\))?", re.M)


class Code(NamedTuple):
    loop: list[str]
    """The instructions of the shortest loop that holds the most multiply-adds."""
    registers: int
    spilt_bytes: int

    @property
    def share(self) -> float:
        return self.loop.count("FFMA") / len(self.loop)

    @property
    def overlap(self) -> float:
        """The share of the multiply-adds that come after the last load from memory, and so can hide it."""
        last = max(place for place, each in enumerate(self.loop) if each.startswith("LDG"))
        return self.loop[last:].count("FFMA") / self.loop.count("FFMA")


def machine_code(launch: Launch, architecture: str) -> Code:
    _, program = nvrtc.nvrtcCreateProgram(module_source([launch]).encode(), b"product.cu", 0, [], [])
    # CuPy adds -ftz to whatever it compiles.
    options = [each.encode() for each in (*OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v")]
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
    if status:
        sys.exit(log.decode())
    nvrtc.nvrtcGetCUBIN(program, image := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
    nvrtc.nvrtcDestroyProgram(program)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "product.cubin")).write_bytes(image)
        command = [pathfinder.find_nvidia_binary_utility("nvdisasm"), "-c", "-ndf", path]
        listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers, spilt = (int(re.search(rf"(\d+) {words}", log.decode())[1]) for words in ("registers", "bytes stack"))
    return Code(main_loop(listing), registers, spilt)


def main_loop(listing: str) -> list[str]:
    instructions, labels, loops = [], {}, []
    for label, name, target in _INSTRUCTION.findall(listing):
        if label:
            labels[label] = len(instructions)
            continue
        instructions.append("FFMA" if name.startswith(("FFMA", "HMMA")) else name)
        if name.startswith("BRA") and target in labels:
            loops.append(instructions[labels[target] :])
    return max((x for x in loops if any(y.startswith("BAR") for y in x)), key=lambda x: (x.count("FFMA"), -len(x)))


def products_of(kernels, card: Card) -> tuple[dict[str, Launch], Counter[str]]:
    """The launches that are one product, and the multiply-adds of each in a step."""
    launches, work = {}, Counter()
    for launch, count in launches_in(schedule(kernels, card)):
        if [routine.form for routine in launch.routines] == ["product"]:
            launches[launch.name] = launch
            work[launch.name] += count * math.prod(launch.routines[0].kernel.extents)
    return launches, work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(LARGE), help=f"some of: {', '.join(LARGE)}")
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    parser.add_argument("--heaviest", type=int, help="only so many products of each workload")
    parser.add_argument("--each", action="store_true", help="a line for each product too")
    given = parser.parse_args()
    print("| workload | card | products | multiply-adds | the least | loads of 128 bits | most registers | spills, B |")
    print("|---" * 8 + "|")
    misses = False
    for name in given.names:
        kernels = plan(LARGE[name].step_program(given.precision))
        for card in given.cards:
            if given.precision != "float32" and card == "sm_75":
                continue
            launches, counted = products_of(kernels, Card(CARDS[card]))
            work = dict(counted.most_common(given.heaviest))
            codes = {each: machine_code(launches[each], card) for each in work}
            turns = {each: work[each] / code.loop.count("FFMA") for each, code in codes.items()}
            share = sum(work.values()) / sum(turns[each] * len(code.loop) for each, code in codes.items())
            wide, loads = (
                sum(turns[each] for each, code in codes.items() for x in code.loop if re.match(kind, x))
                for kind in (r"LDG.*\.128", "LDG")
            )
            shares, registers, spills = zip(
                *((x.share, x.registers, x.spilt_bytes) for x in codes.values()), strict=True
            )
            figures = (f"{each:.1%}" for each in (share, min(shares), wide / loads))
            print("|", " | ".join(map(str, (name, card, len(codes), *figures, max(registers), sum(spills)))), "|")
            misses |= (share < TARGET and given.precision == "float32") or any(spills)
            for each, code in codes.items() if given.each else ():
                kernel, launch = launches[each].routines[0].kernel, launches[each]
                sizes = f"{kernel.outer} by {kernel.inner}, {launch.blocks} blocks of {launch.threads}"
                room = f"{code.registers} registers, {code.spilt_bytes} B spilt"
                print(f"  {code.share:.1%}, {code.overlap:.0%} after the loads, {room}: {sizes}")
    sys.exit(misses)


if __name__ == "__main__":
    main()
