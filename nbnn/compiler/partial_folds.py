"""Cuts a long fold into partial folds that can run side by side, and a short one that combines them in order."""

from dataclasses import replace

from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.graph.shapes import contiguous_strides


def split_folds(kernel: Kernel, parts: int, op: str = "store") -> tuple[Kernel, Kernel]:
    """Two kernels. The first has the same loops and only folds: it writes, with `op`, row 0 of a new temporary of
    (parts, *outer) for each fold. The caller has each part run a stretch of the inner axes, and moves its writes on by
    one row. The second folds the rows, and then does the rest of the work. `parts` is at least 2.
    """
    row_size, *dense = contiguous_strides((parts, *kernel.outer))
    rank = len(kernel.outer)
    first, second = BodyBuilder(), BodyBuilder()
    moved = first.extend(kernel.body)
    partials = []
    for place in kernel.folds:
        dtype = kernel.body[place].dtype
        partials.append(Storage(parts * row_size, dtype))
        first.add(Instruction(op, dtype, (moved[place],), Access(partials[-1], 0, (*dense, *[0] * len(kernel.inner)))))

    pending = iter(partials)

    def from_partials(each: Instruction) -> Instruction:
        if each.op == "fold":
            load = Instruction("load", each.dtype, (), Access(next(pending), 0, (*dense, row_size)))
            return each._replace(args=(second.add(load),))
        return each._replace(access=each.access and each.access._replace(strides=(*each.access.strides[:rank], 0)))

    second.extend(kernel.body, from_partials)
    folding = first.finish(lambda write: write.access is not None and write.access.storage in partials)
    return replace(kernel, body=folding), replace(kernel, inner=(parts,), body=second.finish())
