"""Kernels without folds: a thread for each point."""

from nbnn.backends.cuda.source import Routine, Writer, threads_for
from nbnn.compiler.kernel import Kernel
from nbnn.graph.shapes import ceil_div


def map_routine(kernel: Kernel) -> Routine:
    """In a scatter each thread adds its own column of every row, in order, so it needs no atomics."""
    code = Writer(kernel)
    threads = threads_for(code.points)
    code.counter("point", f"({code.count})blockIdx.x * {threads} + threadIdx.x")
    code.line(f"if (point >= {code.points}) return;")
    if kernel.inner:
        with code.block(f"for ({code.count} term = 0; term < {code.terms}; term++)"):
            code.compute(kernel.epilogue, {"point": code.outer_axes, "term": code.inner_axes})
    else:
        code.compute(kernel.epilogue, {"point": code.outer_axes})
    return code.finish("scatter" if kernel.inner else "map", ceil_div(code.points, threads), threads)
