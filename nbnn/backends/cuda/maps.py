"""Kernels without folds: a thread for each point."""

import math
from dataclasses import dataclass

from nbnn.backends.cuda.source import BLOCK, Routine, Writer
from nbnn.compiler.kernel import Kernel
from nbnn.graph.shapes import ceil_div


@dataclass(frozen=True)
class MapLayout:
    share: int = BLOCK
    """The points of one block."""
    parts = 1

    def waits(self, kernel: Kernel) -> float:
        return ceil_div(self.share, BLOCK) * math.prod(kernel.inner)

    def routine(self, kernel: Kernel) -> Routine:
        """In a scatter each thread adds its own column of every row, in order, so it needs no atomics."""
        code = Writer(kernel)
        with code.rounds(self.share, BLOCK, "threadIdx.x") as has_point, code.block(f"if ({has_point})"):
            if kernel.inner:
                with code.block(f"for ({code.count} term = 0; term < {code.terms}; term++)"):
                    code.compute(kernel.epilogue, {"point": code.outer_axes, "term": code.inner_axes})
            else:
                code.compute(kernel.epilogue, {"point": code.outer_axes})
        return code.finish("scatter" if kernel.inner else "map", ceil_div(code.points, self.share))
