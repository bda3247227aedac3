"""What the choice of kernels follows from, besides their shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from nbnn.compiler.kernel import Storage


class Form(StrEnum):
    """The quick ways of computing, in words for users. A plainer way can take the place of each."""

    LANES = "parallel sums"
    TILES = "tiled products"
    LARGE_TILES = "large tiles"
    BFLOAT16 = "tensor cores in bfloat16"
    TF32 = "tensor cores in TF32"
    ATTENTION = "fused attention"
    TENSOR_ATTENTION = "attention on tensor cores"
    ROW_SCATTERS = "parallel scatters"
    SHARED_LAUNCHES = "shared launches"
    GRAPHS = "graph replay"


TENSOR_FORMS = (Form.BFLOAT16, Form.TF32, Form.TENSOR_ATTENTION)


@dataclass(frozen=True)
class Card:
    multiprocessors: int = 132
    allows: Callable[[Form], bool] = lambda form: True
    """The first question about a form starts its check, so it is asked last, when the form is wanted."""
    unaligned: frozenset[Storage] = frozenset()
    """The windows of loops that do not always start at a multiple of 16 bytes, as all other arrays do."""
    has_tensor_cores: bool = True
    """For bfloat16 and TF32, as from Ampere on."""
