"""What every back end offers."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from nbnn.compiler.loop import Step
from nbnn.compiler.plan import plan
from nbnn.data.lazy_rows import LazyRows
from nbnn.errors import DeviceError
from nbnn.graph.dtype import DType
from nbnn.graph.node import Array, Node
from nbnn.graph.program import Program
from nbnn.graph.shapes import Shape

# In bytes. Less is copied sooner than its address is looked up.
LEAST_LENT = 2**15


class Buffer(ABC):
    """A C-ordered array in a device's memory. Nobody may touch it while a program that uses it runs."""

    shape: Shape
    dtype: DType

    @abstractmethod
    def read(self) -> Array:
        """A copy on the host."""

    def peek(self) -> Array:
        """The contents on the host, which may be the buffer's own memory."""
        return self.read()

    @abstractmethod
    def write(self, values: Array) -> None:
        """Replace the contents with an array of the same shape."""

    def lend(self, values: Array) -> bool:
        """If it can, have programs read `values` in place of its contents, until the next write or `take_back`."""
        return False

    def take_back(self) -> None:  # noqa: B027
        """End a loan."""


class StopFlag:
    """Asks a running list of commands to return early. Native code reads it, so it acts without the GIL."""

    def __init__(self) -> None:
        self.word = ctypes.c_int64(0)

    def set(self) -> None:
        self.word.value = 1

    def clear(self) -> None:
        self.word.value = 0

    def is_set(self) -> bool:
        return bool(self.word.value)


class Executable:
    """A compiled program, bound to its buffers. One thread at a time may run it."""


# Executables of one device, each with the number of times to run it.
Commands = Sequence[tuple[Executable, int]]


class Device(ABC):
    """Holds buffers, and compiles and runs programs."""

    name: str
    """"cpu", "cuda" or "reference"."""
    description: str
    """The hardware, in words for users."""
    is_remote = False
    """Whether it is the workers of a cluster."""
    compiles = True
    """Whether a new program takes time to make."""
    gains_from_bfloat16 = gains_from_tf32 = False
    """Whether it multiplies factors that are rounded in that way faster than others."""

    @property
    def is_lost(self) -> bool:
        """Whether it has lost a worker, and with that all its buffers."""
        return False

    def lack_of_gain(self, precision: str) -> str | None:
        """What to tell a user who has chosen a precision that is no quicker here."""
        start, card = f'precision="{precision}" gains no speed here ({self.description})', "an Ampere or newer GPU"
        if precision == "tf32" and not self.gains_from_tf32:
            return f"{start}: that takes {card}. The run computes in float32."
        if precision == "bfloat16" and not self.gains_from_bfloat16:
            return (
                f"{start}: that takes a CPU with AVX-512 BF16 and llvmlite 0.45 or later, or {card}. "
                'The factors are rounded all the same, so "float32" is both quicker and more exact.'
            )
        return None

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DType) -> Buffer: ...

    def empty(self, shape: Shape, dtype: DType) -> Buffer:
        """A buffer that will be written before it is read."""
        return self.zeros(shape, dtype)

    def upload(self, values: Array) -> Buffer:
        """A new buffer with a copy of `values`, whose type must be one that graphs hold."""
        buffer = self.zeros(values.shape, values.dtype)
        buffer.write(values)
        return buffer

    def borrow(self, values: Array) -> Buffer:
        """A buffer for programs to read `values` from, in place where the device can."""
        return self.upload(values)

    def can_borrow(self, rows: LazyRows) -> bool:
        """Whether `borrow` takes data on disk, which is otherwise fed in blocks."""
        return False

    def read_all(self, buffers: Sequence[Buffer]) -> list[Array]:
        return [buffer.read() for buffer in buffers]

    def compile(
        self, program: Program, buffers: Mapping[Node, Buffer], constant_weights: Collection[Node] = ()
    ) -> Executable:
        """`buffers` has an entry for each variable of the program, and may have more.

        `constant_weights` marks a program for inference, and names the variables that seldom change between runs.
        """
        return self.compile_kernels(plan(program), buffers, constant_weights)

    def compile_kernels(
        self, kernels: Sequence[Step], buffers: Mapping[Node, Buffer], constant_weights: Collection[Node] = ()
    ) -> Executable:
        """A plan, or a part of one, as when kernels are timed one by one."""
        raise DeviceError(f'The device "{self.name}" runs no kernels, so it has none to time. Use "cpu" or "cuda".')

    @abstractmethod
    def run(self, commands: Commands, stop: StopFlag | None = None) -> int:
        """Run the commands, and return how many runs of their programs were made.

        That is all of them, unless `stop` was set. A run that has begun is always finished.
        """
