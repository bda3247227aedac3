"""Turns the chains of a schedule into calls: a kernel for one chunk, and how its arguments move between chunks."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nbnn.backends.cpu.chains import Chain, Task, row_size
from nbnn.backends.cpu.emit import argument
from nbnn.compiler.kernel import Access, Kernel, Storage


class Argument(NamedTuple):
    """In elements. Without a storage, it is a number and not an address."""

    storage: Storage | None
    start: int
    per_chunk: int
    per_piece: int


class Call(NamedTuple):
    kernel: Kernel
    arguments: list[Argument]


def private_storages(chains: Sequence[Chain], used_by_loops: Container[Storage]) -> dict[Storage, Storage]:
    """For each temporary that never leaves its chunk, a smaller one that each thread keeps for itself."""
    users: defaultdict[Storage, list[Task]] = defaultdict(list)
    for task in (task for chain in chains for task in chain.tasks):
        for storage in task.kernel.storages:
            users[storage].append(task)
    private = {}
    for storage, tasks in users.items():
        chain = tasks[0].chain
        if storage.is_temporary and storage not in used_by_loops and all(task.chain is chain for task in tasks):
            if storage in chain.private or chain.extent == 1:
                private[storage] = replace(storage)
            elif (size := row_size(storage, tasks)) and size * chain.extent == storage.size:
                private[storage] = replace(storage, size=size * chain.chunk)
    return private


def call_for(task: Task, rows: int, private: Mapping[Storage, Storage]) -> Call:
    """The call that runs a chunk of so many rows."""
    kernel, axis, chain = task.kernel, task.axis, task.chain
    partials = kernel.written_storages if task.combiner else ()
    numbers: dict[tuple[Storage | None, tuple[int, ...]], int] = {}
    arguments: list[Argument] = []

    def to_argument(access: Access) -> Access:
        storage, offset, strides = access
        number = numbers.setdefault((storage, strides), len(numbers))
        if number == len(arguments):
            per_chunk = 0 if axis is None or storage in private else strides[axis] * chain.chunk
            per_piece = storage.size // chain.pieces if storage and storage in partials else 0
            arguments.append(Argument(storage and private.get(storage, storage), offset, per_chunk, per_piece))
        return Access(argument(number, storage and storage.dtype), offset - arguments[number].start, strides)

    kernel = kernel.with_accesses(to_argument)
    return Call((kernel if axis is None else kernel.resized(axis, rows)).coalesced(), arguments)
