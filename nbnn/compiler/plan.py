"""The passes from a program to the kernels that every compiled back end starts from."""

from nbnn.compiler.fusion import fuse
from nbnn.compiler.kernel import Kernel
from nbnn.compiler.loop import Step
from nbnn.compiler.lowering import lower
from nbnn.compiler.simplify import simplify
from nbnn.graph.program import Program


def plan(program: Program) -> list[Step]:
    """Steps that carry out the program when they run in this order. The kernels' axes are not yet coalesced."""
    return fuse(lower(simplify(program), plan))


def describe(kernel: Kernel) -> str:
    """A kernel as text, for people who work on the compiler."""
    lines = [f"for {kernel.outer}" + (f" over {kernel.inner}" if kernel.inner else "")]
    for place, each in enumerate(kernel.body):
        words = [f"  {place:3}", each.op, *(f"%{arg}" for arg in each.args)]
        if each.access is not None:
            storage, offset, strides = each.access
            words.append(f"{'#' + str(kernel.storages.index(storage)) if storage else ''}[{offset} + {strides}]")
        lines.append(" ".join(words + [str(each.number)] * (each.op in ("literal", "fold") or each.row is not None)))
    return "\n".join(lines)
