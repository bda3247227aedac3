"""Takes out of a program the work that depends on the weights alone, to be done only when they have changed."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, MutableMapping, Sequence

from nbnn.backends.device import Buffer
from nbnn.backends.host import HostBuffer, aligned_zeros
from nbnn.compiler.kernel import Access, Kernel, Storage
from nbnn.compiler.loop import Step
from nbnn.graph.node import Node, variable


class Prologue:
    def __init__(self, steps: Sequence[Step] = (), steady: Collection[Node] = ()) -> None:
        self.kernels: list[Kernel] = []
        self._writers = Counter(storage for step in steps for storage in step.written_storages) if steady else Counter()
        read = (storage for step in steps for storage in step.read_storages if not self._writers[storage])
        self.storages = (
            {each for each in read if each.table is not None or each.variable in steady} if steady else set()
        )
        """Those that stay the same from run to run."""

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
                recipe = recipes[storage] = (kernel.extents, body, number, storage.size, storage.fill)
                if storage in wanted:
                    if (buffer := shared.get(recipe)) is None:
                        buffer = shared[recipe] = HostBuffer(aligned_zeros((storage.size,), storage.dtype))
                        buffer.array.fill(storage.fill or 0)
                    storage.variable = variable((storage.size,), storage.dtype)
                    buffers[storage.variable] = buffer
        return buffers
