"""Runs lists of commands. Programs that run often become CUDA graphs, each of which holds many runs."""

import math
from collections.abc import Sequence
from typing import Any

from nbnn.backends.cuda.gpu import Gpu
from nbnn.backends.cuda.graphs import Call, Graph, ReadyGraph
from nbnn.backends.cuda.launches import Launch
from nbnn.backends.cuda.source import Routine
from nbnn.backends.device import Executable, StopFlag
from nbnn.process.switch_interval import hurried

# Beside a busy cell each CUDA call waits about 5 ms for the GIL, so work is queued in helpings that last longer.
# Two are in the queue at a time, and a stop has to wait for them.
_HELPING_SECONDS = 0.02
_MOST_NODES = 4096
# Building a graph costs about as much as launching its nodes, so it holds at most this share of the runs made so far.
_RUNS_PER_RECORDED_RUN = 4

# Guesses for a middling card. They size the helpings, and have no bearing on results.
_LAUNCH_SECONDS = 1.5e-6
_ROUTINE_SECONDS = 5e-7
_TILED_TERM_SECONDS = 2.5e-13
_ACCESS_SECONDS = 5e-12


def _guess_seconds(launch: Launch) -> float:
    def of_routine(routine: Routine) -> float:
        is_tiled = routine.form in ("product", "attention")
        each = _TILED_TERM_SECONDS if is_tiled else _ACCESS_SECONDS * len(routine.kernel.storages)
        return _ROUTINE_SECONDS + each * math.prod(routine.kernel.extents)

    return _LAUNCH_SECONDS + sum(strand.turns * sum(map(of_routine, strand.routines)) for strand in launch.strands)


class CudaExecutable(Executable):
    """Its calls keep alive the functions and the memory that its graphs point to."""

    def __init__(self, gpu: Gpu, calls: Sequence[Call], replays: bool) -> None:
        self._gpu, self._calls, self._replays = gpu, calls, replays and bool(calls)
        self.seconds = max(_LAUNCH_SECONDS, sum(_guess_seconds(call.launch) for call in calls))
        self._longest = max(1, min(int(_HELPING_SECONDS / self.seconds), _MOST_NODES // max(1, len(calls))))
        self._graphs: dict[int, ReadyGraph] = {}
        self._one_run: Graph | None = None
        self._runs = 0

    def queue(self, stream: Any, wanted: int, stop: StopFlag) -> int:
        """Queue some of the wanted runs, and return how many. That is 0 only if `stop` was set meanwhile."""
        most = min(wanted, self._longest, self._runs // _RUNS_PER_RECORDED_RUN)
        # Powers of two make up any count from few graphs.
        length = (1 << most.bit_length()) // 2
        if length and length not in self._graphs and self._replays:
            with hurried():
                self._record(length, stop)
            if stop.is_set():
                return 0
        runs = max((each for each in self._graphs if each <= wanted), default=1)
        if runs in self._graphs:
            self._graphs[runs].launch(stream)
        else:
            with hurried():
                self._launch()
        self._runs += runs
        return runs

    def _launch(self) -> None:
        for launch, function, arrays in self._calls:
            function((launch.blocks,), (launch.threads,), arrays)

    def _record(self, runs: int, stop: StopFlag) -> None:
        if self._one_run is None:
            one_run = Graph(self._gpu)
            for call in self._calls:
                one_run.add_call(call)
            self._one_run = one_run
        graph = Graph(self._gpu)
        for _ in range(runs):
            if stop.is_set():
                return
            graph.add_copy_of(self._one_run)
        self._graphs[runs] = graph.instantiate()


def play(gpu: Gpu, commands: Sequence[tuple[CudaExecutable, int]], stop: StopFlag) -> int:
    """All that is queued is also waited for, so the count is exact."""
    done, queued_seconds, earlier_helping = 0, 0.0, None
    with gpu.for_launches() as stream:
        for executable, repeats in commands:
            goal = done + repeats
            while done < goal:
                if queued_seconds >= _HELPING_SECONDS:
                    helping = stream.record(gpu.cupy.cuda.Event(block=True, disable_timing=True))
                    if earlier_helping is not None:
                        earlier_helping.synchronize()
                    queued_seconds, earlier_helping = 0.0, helping
                if stop.is_set():
                    return done
                runs = executable.queue(stream, goal - done, stop)
                done += runs
                queued_seconds += runs * executable.seconds
    return done
