"""Runs the GPU tests and then the benchmark, within ten minutes, and writes one report as it goes.

It needs no installed nbnn. The most telling parts come first. Each has processes and a time of its own, so a hang or a
CUDA error that sticks costs one part. Time that a part does not use goes to the next.
"""

import argparse
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
CORPUS = ["tests/formats/mxnet/test_corpus.py", "tests/formats/mxnet/test_against_mxnet.py"]
# Modules, with the packages that bring them. nbnn's other dependencies only serve tests that are skipped without them.
NEEDED = {"cupy": "CuPy", "cuda.bindings": "cuda-bindings", "ml_dtypes": "ml-dtypes"}
NEEDED |= {name: name for name in ("numpy", "psutil", "pytest")}
# The speeds to reach in float32, as multiples of the fastest peer's and of PyTorch eager's. 0 is no target.
TARGETS = {"mlp": (2, 5), "convnet": (1.5, 5), "transformer": (1.5, 0), "resnet18": (0, 0), "gru": (0, 0)}
TARGETS |= {"tabular": (2, 5), "lenet": (2, 5), "resnet20": (1.5, 0)}
FIRST_STEP_WORKLOADS = ["tabular", "mlp", "lenet", "convnet", "resnet20"]
FIRST_STEP_SECONDS, BUSY_SHARE = 2, 0.9
PEERS = ["torch eager", "torch reduce-overhead", "torch graph", "jax step", "jax loop"]
# For each of the peers' precisions: nbnn's that matches it, and a title.
PRECISIONS = {
    "float32": ("nbnn float32", "All in float32, without TF32:"),
    "default": ("nbnn tf32", 'Peers at their defaults, which allow TF32, and nbnn with precision="tf32":'),
}
CONTENDERS = [x for name, (ours, _) in PRECISIONS.items() for x in (ours, *(f"{peer} {name}" for peer in PEERS))]
# In bfloat16, as multiples of the speed of PyTorch's fastest way under autocast.
BFLOAT16_TARGETS = {"resnet18": 1, "minilm": 1, "long-text": 0}
BFLOAT16_CONTENDERS = [f"{each} bfloat16" for each in ["nbnn", *PEERS] if not each.startswith("jax")]
SECONDS_TO_MEASURE, LEAST_SECONDS_OF_A_HEAT = 15, 60
# An estimate, for the host's memory and for the GPU's.
BYTES_OF_A_CONTENDER = 2 * 2**30
MOST_FAILURES_SHOWN = 8

# A verdict, and lines of Markdown.
Result = tuple[str, list[str]]
# By workload and contender.
Times = dict[tuple[str, str], dict[str, float]]


class Process:
    """Python, through tests/backends/cuda/bare.py. Leaving its context ends it, and all that it has started."""

    def __init__(self, *arguments: str, under: Sequence[str] = (), **variables: str) -> None:
        self._folder = Path(tempfile.mkdtemp())
        self.log, self._output = self._folder / "log", self._folder / "output"
        self.log.touch()
        with self._output.open("w") as output:
            self._popen = subprocess.Popen(
                [*under, sys.executable, "-m", "tests.backends.cuda.bare", *arguments],
                cwd=ROOT,
                env=os.environ | {"NBNN_TEST_LOG": str(self.log)} | variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
        shutil.rmtree(self._folder)

    def end(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._popen.pid, signal.SIGKILL)

    @property
    def output(self) -> str:
        return self._output.read_text(errors="replace")

    @property
    def status(self) -> int | None:
        return self._popen.poll()

    def wait(self, deadline: float, word: str = "") -> str | None:
        """Until it ends or starts a line with `word`. Gives the rest of that line."""
        while True:
            is_over = self.status is not None or time.monotonic() > deadline
            for line in self.output.split("\n")[:-1] if word else ():
                if line.startswith(word):
                    return line.removeprefix(word)
            if is_over:
                return None
            time.sleep(0.05)

    def times(self, deadline: float) -> dict[str, float]:
        """Of benchmarks/gpu.py, once it is ready."""
        with suppress(BrokenPipeError):
            self._popen.stdin.close()
        return json.loads(self.wait(min(deadline, time.monotonic() + SECONDS_TO_MEASURE), "times ") or "{}")

    def trouble(self, name: str) -> list[str]:
        return [f"{name} " + ("ran out of time." if self.status is None else "failed:"), *quoted(self.output)]


def quoted(text: str, lines: int = 15) -> list[str]:
    return ["", "```text", *(line[:300] for line in text.strip().splitlines()[-lines:]), "```", ""] * bool(text.strip())


def machine(deadline: float) -> Result:
    with Process("benchmarks/gpu_machine.py") as process:
        process.wait(deadline)
        passes = process.status == 0 and "FAILED" not in process.output
        return "passed" if passes else "INCOMPLETE" if process.status is None else "FAILED", quoted(process.output, 60)


def run_tests(deadline: float, arguments: Sequence[str], shares: Sequence[str] = ("0/1",), under=()) -> Result:
    options = ["-m", "gpu", "-q", "--tb=short", "--maxfail=25", "-W", "default", "-p", "no:cacheprovider"]
    outcomes, lines = {}, []
    with ExitStack() as stack:
        processes = [
            stack.enter_context(Process("pytest", *options, *arguments, under=under, NBNN_TEST_SHARE=share))
            for share in shares
        ]
        for process in processes:
            process.wait(deadline)
            logged = process.log.read_text().split("\n")[:-1]
            outcomes |= {test: (outcome, detail) for test, outcome, detail in map(json.loads, logged)}
            # Status 1 stands for failed tests, which are listed, and 5 for a share without tests.
            if process.status not in (0, 1, 5, None) or (process.status == 1 and not logged):
                lines += process.trouble(f"A process (status {process.status})")
    counts = Counter(outcome for outcome, _ in outcomes.values())
    failed = [(test, detail) for test, (outcome, detail) in outcomes.items() if outcome == "failed"]
    unfinished = counts["cut short"] or counts["not reached"] or not counts["passed"]
    verdict = "FAILED" if failed or lines else "INCOMPLETE" if unfinished else "passed"
    lines += [f"- {outcome}: `{test}`" for test, (outcome, _) in outcomes.items() if outcome in ("failed", "cut short")]
    reasons = Counter(detail for outcome, detail in outcomes.values() if outcome == "skipped")
    lines += [f"- {count} skipped (tests or whole files): {reason}" for reason, count in reasons.items()]
    for test, detail in failed[:MOST_FAILURES_SHOWN]:
        lines += ["", f"`{test}`", *quoted(detail)]
    return verdict, [", ".join(f"{n} {outcome}" for outcome, n in counts.items()) or "No test ran.", "", *lines]


def tests(*arguments: str) -> Callable[[float], Result]:
    return lambda deadline: run_tests(deadline, arguments)


def in_shares(deadline: float, files: Sequence[str]) -> Result:
    """NVRTC takes most of a test's time, so each core takes a share. A rehearsal runs a sample."""
    count = min(CORES, 12)
    shares = ["0/20"] if "NBNN_REHEARSAL" in os.environ else [f"{place}/{count}" for place in range(count)]
    return run_tests(deadline, ["--continue-on-collection-errors", *files], shares)


def suite(deadline: float) -> Result:
    """Its own folder, and the files that use the fixtures `device` and `device_name`."""
    paths = (path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "device" in path.read_text())
    others = [path for path in paths if path.parent.name not in ("cuda", "browser", "examples", "server", "views")]
    files = [name for path in others if (name := str(path.relative_to(ROOT))) not in CORPUS]
    return in_shares(deadline, [CUDA_TESTS, f"--ignore={SHARING}", f"--ignore={GPU_DATA}", *files])


def corpus(deadline: float) -> Result:
    return in_shares(deadline, CORPUS)


def sanitizer(deadline: float) -> Result:
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if not program:
        return "not run", ["compute-sanitizer was not found."]
    verdicts, lines, tools = [], [], ["memcheck", "racecheck", "synccheck"]
    for place, tool in enumerate(tools):
        own_deadline = time.monotonic() + (deadline - time.monotonic()) / (len(tools) - place)
        # The libraries probe the driver with calls that may fail. A failure that matters raises in Python.
        under = [program, "--tool", tool, "--error-exitcode", "99", "--report-api-errors", "no"]
        verdict, found = run_tests(
            own_deadline,
            ["tests/backends/cuda/test_self_check.py", "tests/backends/cuda/test_schedule.py"],
            under=under,
        )
        verdicts.append(verdict)
        lines += [f"{tool}: {found[0]}", *found[1:]]
    return worst(verdicts), lines


def worst(verdicts: Sequence[str]) -> str:
    return min(verdicts, default="INCOMPLETE", key=["FAILED", "INCOMPLETE", "MISSED", "passed"].index)


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def head(*titles: str) -> list[str]:
    return [row(*titles), "|---" * len(titles) + "|"]


def first_steps(deadline: float) -> Result:
    verdicts, table, notes = [], head("workload", "import to first step, s"), []
    for name in filter(TARGETS.__contains__, FIRST_STEP_WORKLOADS):
        with tempfile.TemporaryDirectory() as cache:
            cold = {"CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
            with Process("benchmarks/gpu.py", name, "first", **cold) as process:
                seconds = process.times(deadline).get("first step")
                notes += [] if seconds else process.trouble(name)
        verdicts.append("INCOMPLETE" if not seconds else "passed" if seconds <= FIRST_STEP_SECONDS else "MISSED")
        table.append(row(name, f"{seconds:.2f}" if seconds else "-"))
    intro = f"In a new process with empty caches, the GPU's check included. The target is {FIRST_STEP_SECONDS} s."
    return worst(verdicts), [intro, "", *table, "", *notes]


def measured(entries: Sequence[tuple[str, str]], deadline: float, notes: list[str]) -> Times:
    """Workloads with their contenders. All compile at once, and then take turns on the GPU."""
    times = {}
    with ExitStack() as stack:
        waiting = {
            (name, contender): stack.enter_context(Process("benchmarks/gpu.py", name, *contender.split()))
            for name, contender in entries
        }
        compiled_by = max(deadline - 1.5 * len(waiting), (time.monotonic() + deadline) / 2)
        for (name, contender), process in list(waiting.items()):
            if process.wait(compiled_by, "ready") is None:
                notes += waiting.pop((name, contender)).trouble(f"{name}, {contender},")
                process.end()
        for (name, contender), process in waiting.items():
            if found := process.times(deadline):
                times[name, contender] = found
            else:
                notes += process.trouble(f"{name}, {contender},")
            process.end()
    return times


def room_for_contenders() -> int:
    """Each holds a context and its activations while it waits for its turn."""
    import psutil

    room = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):
        query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
        room.append(min(map(int, subprocess.run(query, capture_output=True, text=True).stdout.split())) * 2**20)
    return max(1, min(3 * CORES, min(room) // BYTES_OF_A_CONTENDER))


def race(deadline: float, names: Sequence[str], contenders: Sequence[str], tables: Callable[[Times], Result]) -> Result:
    if not names:
        return "not run", ["None of its workloads was chosen."]
    waiting, together, times, notes = list(itertools.product(names, contenders)), room_for_contenders(), {}, []
    while waiting and (left := deadline - time.monotonic()) > 0:
        # With even shares, a small machine would finish no workload. This way it finishes the first ones.
        seconds = min(left, max(left * together / len(waiting), LEAST_SECONDS_OF_A_HEAT))
        times |= measured(waiting[:together], time.monotonic() + seconds, notes)
        del waiting[:together]
    if waiting:
        unreached = " ".join(dict.fromkeys(name for name, _ in waiting))
        notes.insert(0, f"No time was left for some. Run it again with `--workloads {unreached}`.\n")
    verdict, lines = tables(times)
    return verdict, [*lines, "", *notes]


def speed(deadline: float) -> Result:
    return race(deadline, list(TARGETS), CONTENDERS, speed_tables)


def bfloat16(deadline: float) -> Result:
    return race(deadline, list(BFLOAT16_TARGETS), BFLOAT16_CONTENDERS, bfloat16_table)


def microseconds(times: Times, name: str, contenders: Sequence[str]) -> list[str]:
    return [f"{times[name, each]['step'] * 1e6:,.1f}" if (name, each) in times else "-" for each in contenders]


def bfloat16_table(times: Times) -> Result:
    lines = ["Microseconds of a step. PyTorch is under autocast. Targets are in brackets.", ""]
    lines += head("workload", "x the fastest peer", *BFLOAT16_CONTENDERS)
    verdicts = ["passed" if len(times) == len(BFLOAT16_TARGETS) * len(BFLOAT16_CONTENDERS) else "INCOMPLETE"]
    for name, target in BFLOAT16_TARGETS.items():
        ours, *peers = (times.get((name, each), {}).get("step") for each in BFLOAT16_CONTENDERS)
        ratio = min(filter(None, peers), default=0) / ours if ours else 0
        verdicts += ["MISSED"] * (0 < ratio < target)
        lines.append(row(name, beside_target(ratio, target), *microseconds(times, name, BFLOAT16_CONTENDERS)))
    return worst(verdicts), lines


def beside_target(figure: float, target: float) -> str:
    return f"{figure:.2f}" + f" ({target})" * bool(target) if figure else "-"


def speed_tables(times: Times) -> Result:
    steps = {key: found["step"] for key, found in times.items()}
    peers = ["x the fastest peer", "x PyTorch eager", "x the fastest peer at its defaults"]
    lines = ["A step of cross-entropy and Adam, with the data on the device. Targets are in brackets.", ""]
    lines += head("workload", *peers, "kept beside a busy cell", "the same, from step 1")
    verdicts = ["passed" if len(steps) == len(TARGETS) * len(CONTENDERS) else "INCOMPLETE"]
    for name in TARGETS:
        if ours := times.get((name, "nbnn float32")):
            matched, usual = (
                min(filter(None, (steps.get((name, f"{x} {each}")) for x in PEERS)), default=0) for each in PRECISIONS
            )
            figures = [each / ours["step"] for each in (matched, steps.get((name, f"{PEERS[0]} float32"), 0), usual)]
            figures += [ours["step"] / ours[each] for each in ("busy", "busy from the start")]
            pairs = list(zip(figures, [*TARGETS[name], 0, BUSY_SHARE, BUSY_SHARE], strict=True))
            verdicts += ["MISSED" for figure, target in pairs if figure < target]
            lines.append(row(name, *(beside_target(*pair) for pair in pairs)))
    for precision, (matching, title) in PRECISIONS.items():
        lines += ["", f"Microseconds. {title}", "", *head("workload", "nbnn", *PEERS)]
        contenders = [matching, *(f"{peer} {precision}" for peer in PEERS)]
        lines += (row(name, *microseconds(times, name, contenders)) for name in TARGETS)
    return worst(verdicts), lines


CUDA_TESTS = "tests/backends/cuda"
SHARING, GPU_DATA = f"{CUDA_TESTS}/test_sharing.py", f"{CUDA_TESTS}/test_gpu_data.py"
REPEATS = [f"{CUDA_TESTS}/test_host.py", f"{CUDA_TESTS}/test_kernels.py", SHARING, "-k", "replay or bit_for_bit"]
# The title of each part, its share of 570 seconds, and its work.
PARTS: dict[str, tuple[str, int, Callable[[float], Result]]] = {
    "machine": ("The machine, each form of kernel, and four training steps", 30, machine),
    "beside": ("A run beside the user's CuPy and PyTorch", 25, tests(SHARING, "-k", "beside")),
    "speed": ("Speed beside PyTorch and JAX, and beside a busy cell", 230, speed),
    "bfloat16": ("Speed in bfloat16, beside PyTorch", 60, bfloat16),
    "suite": ("The suite on the GPU", 70, suite),
    "repeats": ("Replay equals plain launches, and runs repeat bit for bit", 15, tests(*REPEATS)),
    "memory": ("Out of memory, and a smaller batch", 15, tests(SHARING, "-k", "memory")),
    "arrays": ("CuPy and DLPack arrays go in", 25, tests(SHARING, GPU_DATA, "-k", "arrays or gpu_data")),
    "sanitizer": ("compute-sanitizer", 40, sanitizer),
    "corpus": ("The MXNet corpus", 30, corpus),
    "first": ("Time to the first step", 30, first_steps),
}


def results(names: Sequence[str], seconds: float) -> Iterator[tuple[str, float, Result]]:
    deadline, total = time.monotonic(), sum(PARTS[name][1] for name in names)
    for name in names:
        title, share, work = PARTS[name]
        start, deadline = time.monotonic(), deadline + seconds * share / total
        result = work(deadline)
        yield title, time.monotonic() - start, result


def is_there(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu_report.md"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=float, default=570, help="the time for all parts together")
    parser.add_argument("--rehearse", action="store_true", help="without a GPU: the CPU shim, CPU peers and tiny sizes")
    workloads = list(TARGETS | BFLOAT16_TARGETS)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads, help="those to time")
    given = parser.parse_args()
    if missing := [package for module, package in NEEDED.items() if not is_there(module)]:
        sys.exit(f"The report needs packages that this Python lacks: {', '.join(missing)}.")
    for targets in (TARGETS, BFLOAT16_TARGETS):
        for name in targets.keys() - given.workloads:
            del targets[name]
    os.environ |= {"PYTHONPATH": str(ROOT), "NBNN_RUNS": "off", "NBNN_TEST_DEVICE": "cuda", "OMP_NUM_THREADS": "1"}
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    # A process that is ended, or crashes, still shows how far it came.
    os.environ |= {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    opening = ["# GPU report", ""]
    if given.rehearse:
        os.environ["NBNN_REHEARSAL"] = "1"
        opening = ["# REHEARSAL of the GPU report", "", "**No GPU was used. No figure here says anything of one.**", ""]
    summary, sections, verdicts = head("part", "verdict", "seconds"), [], []
    for title, seconds, (verdict, lines) in results(given.only, given.seconds):
        verdicts.append(verdict)
        summary.append(row(title, verdict, round(seconds)))
        sections += ["", f"## {title}", "", "\n".join(lines).strip()]
        given.output.write_text("\n".join([*opening, *summary, *sections, ""]))
        print(summary[-1], flush=True)
    print(f"The report is in {given.output}.")
    sys.exit(not set(verdicts) <= {"passed", "not run"})


if __name__ == "__main__":
    main()
