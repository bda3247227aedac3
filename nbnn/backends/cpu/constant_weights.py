"""Takes the work that depends on weights alone out of a loop, or out of inference until the weights change."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from nbnn.compiler.digests import digest, kernel_digest, table_digest
from nbnn.compiler.kernel import Access, Kernel, Storage
from nbnn.compiler.loop import Loop, Step, Window
from nbnn.graph.node import Node, variable

_MANY_RUNS = 1000


class Prepared(NamedTuple):
    """An array that is made from weights. Programs for several batch sizes share it."""

    recipe: str
    weights: tuple[Node, ...]


class Prologue:
    def __init__(self, steps: Sequence[Step] = (), storages: Iterable[Storage] = (), runs: int = 1) -> None:
        self.kernels: list[Kernel] = []
        self.storages = set(storages)
        """Those that stay the same from run to run."""
        self._runs = runs
        self._writers = Counter(each for step in steps if self.storages for each in step.written_storages)

    @classmethod
    def of_inference(cls, steps: Sequence[Step], weights: Collection[Node]) -> "Prologue":
        read = {each for step in steps if weights for each in step.read_storages}
        read.difference_update(*(step.written_storages for step in steps))
        return cls(steps, (each for each in read if each.table is not None or each.variable in weights), _MANY_RUNS)

    @classmethod
    def of_loop(cls, loop: Loop) -> "Prologue":
        return cls(loop.steps, (each for each, window in loop.windows.items() if not window.step), loop.turns)

    def runs_of(self, storage: Storage | None) -> int:
        """How many runs a copy of the storage would serve."""
        return self._runs if storage in self.storages else 1

    def before(self, loop: Loop) -> tuple[list[Kernel], Loop]:
        """Its kernels, to run ahead of the loop, and the loop with windows on their results."""
        results = {each: replace(each) for kernel in self.kernels for each in kernel.written_storages}
        windows = {**loop.windows, **{each: Window(whole, 0, 0) for each, whole in results.items()}}
        for each in results:
            each.variable = variable((each.size,), each.dtype)

        def outside(access: Access) -> Access:
            window = windows.get(access.storage) if access.storage else None
            return Access(window.whole, access.offset + window.offset, access.strides) if window else access

        return [kernel.with_accesses(outside) for kernel in self.kernels], replace(loop, windows=windows)

    def takes(self, kernel: Kernel) -> bool:
        alone = all(each.is_temporary and self._writers[each] < 2 for each in kernel.written_storages)
        if taken := bool(self.storages) and alone and self.storages.issuperset(kernel.read_storages):
            self.kernels.append(kernel)
            self.storages.update(kernel.written_storages)
        return taken

    def results(self, wanted: Collection[Storage]) -> dict[Node, Prepared]:
        """Make variables of those that are wanted."""
        made: dict[Storage, Prepared] = {}

        def origin_of(storage: Storage) -> Prepared:
            if storage.table is not None:
                return Prepared(table_digest(storage.table), ())
            return made.get(storage) or Prepared("", (cast(Node, storage.variable),))

        for kernel in self.kernels:
            origins, content = list(map(origin_of, kernel.read_storages)), kernel_digest(kernel)
            weights = tuple(dict.fromkeys(weight for each in origins for weight in each.weights))
            inputs = [(each.recipe, list(map(weights.index, each.weights))) for each in origins]
            for number, storage in enumerate(kernel.written_storages):
                made[storage] = Prepared(digest(content, inputs, number, storage.fill), weights)
        results = {}
        for storage in (each for each in made if each in wanted):
            storage.variable = variable((storage.size,), storage.dtype)
            results[storage.variable] = made[storage]
        return results
