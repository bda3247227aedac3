"""Takes the work that depends on weights alone out of a loop, or out of inference until the weights change."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import replace

from nbnn.backends.device import Buffer
from nbnn.backends.host import HostBuffer, aligned_zeros
from nbnn.compiler.kernel import Access, Kernel, Storage
from nbnn.compiler.loop import Loop, Step, Window
from nbnn.graph.node import Node, variable

_MANY_RUNS = 1000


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

    def keep(
        self, wanted: Collection[Storage], given: Mapping[Node, Buffer], shared: MutableMapping[Hashable, HostBuffer]
    ) -> dict[Node, Buffer]:
        """Make variables of its results. Programs for other batch sizes find them in `shared`, by their recipe."""
        recipes: dict[Storage | None, Hashable] = {None: None}
        buffers: dict[Node, Buffer] = {}

        def recipe_of(access: Access | None, writes: bool) -> Hashable:
            source = access and access.storage
            known = recipes.get(source) or (source and (source if source.variable is None else given[source.variable]))
            return access and (None if writes else known, *access[1:])

        for kernel in self.kernels:
            body = tuple((x.op, x.dtype, x.args, x.number, recipe_of(x.access, x.writes)) for x in kernel.body)
            for number, storage in enumerate(kernel.written_storages):
                recipe = recipes[storage] = (kernel.extents, body, number, storage.size, storage.dtype, storage.fill)
                if storage in wanted:
                    if (buffer := shared.get(recipe)) is None:
                        buffer = shared[recipe] = HostBuffer(aligned_zeros((storage.size,), storage.dtype))
                        buffer.array.fill(storage.fill or 0)
                    storage.variable = variable((storage.size,), storage.dtype)
                    buffers[storage.variable] = buffer
        return buffers
