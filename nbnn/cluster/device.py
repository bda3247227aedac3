"""The workers of a Dask cluster as one device. Each holds every buffer, and computes its share of each batch.

Orders that give nothing back wait for the next one that does, so a range of steps is one round trip.
"""

import itertools
import threading
import weakref
from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import numpy as np

from nbnn.backends.device import Buffer, Commands, Device, Executable, StopFlag
from nbnn.cluster.crew import Crew
from nbnn.cluster.member import Answer, Order, Profile
from nbnn.cluster.shared_files import SharedFile
from nbnn.cluster.shipping import packed_program
from nbnn.data.lazy_rows import LazyRows, row_bytes, slices_of
from nbnn.errors import DeviceError
from nbnn.graph.dtype import DType
from nbnn.graph.node import Array, Node
from nbnn.graph.program import Program
from nbnn.graph.shapes import Shape
from nbnn.version import __version__

# Of a message, which passes through the scheduler.
_MOST_BYTES = 2**26
_MEMORY = 0.9

_HOW_TO_START = """\
Install PyTorch on each worker, for Gloo. Or `pip install "nbnn[mpi]"`, and start the workers as one MPI job:
    dask scheduler --scheduler-file cluster.json &
    mpiexec -n 2 dask-mpi --no-scheduler --scheduler-file cluster.json --worker-class distributed.Worker
Then give fit client=Client(scheduler_file="cluster.json")."""


class _Remote(Executable):
    """What the workers keep under a number, for as long as this lasts."""

    def __init__(self, device: "ClusterDevice") -> None:
        self.device, self.number = device, next(device.numbers)
        weakref.finalize(self, device.dropped.append, self.number)


class _RemoteBuffer(_Remote, Buffer):
    def __init__(self, device: "ClusterDevice", shape: Shape, dtype: DType) -> None:
        super().__init__(device)
        self.shape, self.dtype = shape, dtype

    def read(self) -> Array:
        return self.device.read_all([self])[0]

    def write(self, values: Array) -> None:
        self.device.order(("write", self.number, np.array(values, order="C")), values.nbytes)


class ClusterDevice(Device):
    """Any thread may use it. A run and its forks take turns."""

    name, is_remote = "cluster", True

    def __init__(self, client: Any, name: str) -> None:
        """`name` is that of the device which each worker opens."""
        if name == "reference":
            raise DeviceError('A cluster trains on the device "cpu" or "cuda", but the model has "reference".')
        self._crew, self._lock = Crew(client), threading.RLock()
        self.numbers, self.dropped = itertools.count(), deque[int]()
        self._orders: list[Order] = []
        self._bytes, self._playing, self._exchanging = 0, 0.0, 0.0
        self._data: dict[int, tuple[object, int]] = {}
        """By the identity of each array that the workers have, which is kept so that it stays its own."""
        self.workers, self.repeated = self._crew.workers, 0.0
        """The share of the others' multiply-adds that a worker does too, in the program that splits worst."""
        profiles = [Profile(*answer.results[0]) for answer in self._ask(("open", name))]
        self.library = self._library_for(profiles)
        self._places: list[int] | None = [(each.place_in_mpi_job or (0,))[0] for each in profiles]
        """Until the workers have met."""
        self._room = min(each.room for each in profiles) if profiles[0].device == "cpu" else 0
        kinds = Counter(each.description for each in profiles).items()
        self.description = " and ".join(f"{count} \N{MULTIPLICATION SIGN} {kind}" for kind, count in kinds)
        self.gains_from_bfloat16, self.gains_from_tf32 = map(all, zip(*(each.gains for each in profiles), strict=True))

    def _library_for(self, profiles: Sequence[Profile]) -> str:
        for worker, (version, device, *_) in zip(self.workers, profiles, strict=True):
            if version != __version__:
                raise self._crew.lost(f"The worker {worker} has nbnn {version}, but this process has {__version__}.")
            if device != profiles[0].device:
                raise self._crew.lost('Only some workers have a GPU. Give the model device="cpu".')
        if not profiles[1:]:
            return ""
        places = {each.place_in_mpi_job for each in profiles if each.place_in_mpi_job}
        if profiles[0].device == "cpu" and len(places) == len(profiles) and len({size for _, size in places}) == 1:
            return "MPI"
        if all(each.has_library for each in profiles):
            return "Gloo" if profiles[0].device == "cpu" else "NCCL"
        remedy = _HOW_TO_START if profiles[0].device == "cpu" else "Install NCCL for CuPy on each worker."
        raise self._crew.lost(f"The workers have no library by which to add up their gradients.\n{remedy}")

    @property
    def is_lost(self) -> bool:
        return self._crew.is_lost

    @property
    def exchange_share(self) -> float | None:
        """Of the workers' time in recent steps. It includes their waiting for the slowest."""
        return self._exchanging / self._playing if self._playing else None

    def order(self, order: Order, nbytes: int = 0) -> None:
        with self._lock:
            self._orders.append(order)
            self._bytes += nbytes
            is_full = self._bytes >= _MOST_BYTES
        if is_full:
            self._ask()

    def _ask(self, *last: Order) -> list[Answer]:
        with self._lock:
            dropped = [("drop", self.dropped.popleft()) for _ in range(len(self.dropped))]
            orders, self._orders, self._bytes = [*self._orders, *last, *dropped], [], 0
            waiting = self._crew.tell(orders)
        answers = waiting()
        if playing := sum(each.seconds_playing for each in answers):
            self._exchanging = self._exchanging * _MEMORY + sum(each.seconds_exchanging for each in answers)
            self._playing = self._playing * _MEMORY + playing
        return answers

    def _meet(self) -> None:
        """Not sooner than it has to, since importing a library takes seconds."""
        with self._lock:
            if self._places is not None:
                [[invitation]] = self._ask(("take_place", self.library, self.workers))[0].results
                self.order(("join", invitation, self._places))
                self._places = None

    def zeros(self, shape: Shape, dtype: DType) -> Buffer:
        self._meet()
        buffer = _RemoteBuffer(self, shape, dtype)
        self.order(("zeros", buffer.number, shape, dtype.name))
        return buffer

    def borrow(self, values: Array) -> Buffer:
        """The workers keep it for as long as the device lasts, so forks and replays do not send it again."""
        if id(values) not in self._data:
            number = next(self.numbers)
            for part in slices_of([values]):
                rows = np.asarray(values[part])
                self.order(("receive", number, values.shape, part.start, rows), rows.nbytes)
            self._data[id(values)] = values, number
        buffer = _RemoteBuffer(self, values.shape, values.dtype)
        buffer.number = self._data[id(values)][1]
        return buffer

    def can_borrow(self, rows: LazyRows) -> bool:
        """Whether all workers can read its file, or else have room for it."""
        if id(rows) in self._data or not self._room:
            return id(rows) in self._data
        if file := SharedFile.of(rows):
            answers = self._ask(("map", number := next(self.numbers), file))
            if all(answer.results[0] for answer in answers):
                self._data[id(rows)] = rows, number
                return True
            self.dropped.append(number)
        if fits := (nbytes := len(rows) * row_bytes([rows])) <= self._room:
            self._room -= nbytes
            self.borrow(cast(Array, rows))
        return fits

    def read_all(self, buffers: Sequence[Buffer]) -> list[Array]:
        arrays: list[Array] = []
        totals = np.cumsum([np.prod(each.shape, dtype=int) * each.dtype.itemsize for each in buffers]) // _MOST_BYTES
        for _, group in itertools.groupby(zip(totals, buffers, strict=True), lambda pair: pair[0]):
            arrays += self._ask(("read", [cast(_Remote, each).number for _, each in group]))[0].results[0]
        return [np.array(array, each.dtype) for array, each in zip(arrays, buffers, strict=True)]

    def compile(
        self, program: Program, buffers: Mapping[Node, Buffer], constant_weights: Collection[Node] = ()
    ) -> Executable:
        executable, numbers = _Remote(self), {node: cast(_Remote, each).number for node, each in buffers.items()}
        answers = self._ask(("compile", executable.number, packed_program(program, numbers)))
        (exchanges, repeated), *others = (answer.results[0] for answer in answers)
        self.repeated = max(self.repeated, repeated)
        if any(each != exchanges for each, _ in others):
            raise self._crew.lost("The workers would exchange different sums. They must have the same code of nbnn.")
        return executable

    def run(self, commands: Commands, stop: StopFlag | None = None) -> int:
        """All workers must end on the same step, so a stop acts between calls."""
        if stop is not None and stop.is_set():
            return 0
        self.order(("run", [(cast(_Remote, executable).number, count) for executable, count in commands]))
        return sum(count for _, count in commands)


class Cluster:
    """Gives a run and its forks a device, and after a loss another, of the workers that are there then."""

    def __init__(self, client: Any, name: str) -> None:
        self._client, self._name, self._lock = client, name, threading.Lock()
        self.latest = ClusterDevice(client, name)

    def device(self) -> ClusterDevice:
        with self._lock:
            if self.latest.is_lost:
                self.latest = ClusterDevice(self._client, self._name)
            return self.latest
