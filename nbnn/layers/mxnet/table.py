"""Every operator that nbnn knows, by its name in MXNet 1.9 or BMXNet 2, and the other names that files use."""

from nbnn.layers.mxnet import (
    binary,
    constants,
    detection,
    elementwise,
    heads,
    normalization,
    order,
    recurrent,
    reshaping,
    resizing,
    slicing,
    sums,
    windows,
)
from nbnn.layers.mxnet.entry import Entry

_ARRAYS = (constants, elementwise, order, reshaping, slicing, sums)
_NETWORKS = (binary, detection, heads, normalization, recurrent, resizing, windows)
OPERATORS: dict[str, Entry] = {name: entry for family in _ARRAYS + _NETWORKS for name, entry in family.ENTRIES.items()}

_OTHER_NAMES = {
    "BatchNorm": ("BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm"),
    "BlockGrad": ("stop_gradient",),
    "Cast": ("cast",),
    "Concat": ("concat",),
    "Convolution": ("Convolution_v1",),
    "Embedding": ("_contrib_SparseEmbedding",),
    "Flatten": ("flatten",),
    "Pad": ("pad",),
    "Reshape": ("reshape",),
    "SliceChannel": ("split",),
    "SoftmaxOutput": ("Softmax",),
    "SwapAxis": ("swapaxes",),
    "_contrib_MultiBoxDetection": ("MultiBoxDetection",),
    "_contrib_MultiBoxPrior": ("MultiBoxPrior",),
    "_contrib_MultiBoxTarget": ("MultiBoxTarget",),
    "_contrib_box_iou": ("box_iou",),
    "_contrib_box_nms": ("box_nms", "_contrib_box_non_maximum_suppression"),
    "_copy": ("identity",),
    "add_n": ("ElementWiseSum",),
    "broadcast_add": ("broadcast_plus",),
    "broadcast_axis": ("broadcast_axes",),
    "broadcast_sub": ("broadcast_minus",),
    "elemwise_add": ("_Plus", "_plus", "_add"),
    "elemwise_div": ("_Div", "_div"),
    "elemwise_mul": ("_Mul", "_mul"),
    "elemwise_sub": ("_Minus", "_minus", "_sub"),
    "max": ("max_axis",),
    "min": ("min_axis",),
    "reverse": ("flip",),
    "slice": ("crop",),
    "sum": ("sum_axis",),
    "_maximum": ("_Maximum",),
    "_minimum": ("_Minimum",),
    "_mod": ("_Mod",),
    "_power": ("_Power",),
    "_hypot": ("_Hypot",),
    "_equal": ("_Equal",),
    "_not_equal": ("_Not_Equal",),
    "_greater": ("_Greater",),
    "_greater_equal": ("_Greater_Equal",),
    "_lesser": ("_Lesser",),
    "_lesser_equal": ("_Lesser_Equal",),
    "_logical_and": ("_Logical_And",),
    "_logical_or": ("_Logical_Or",),
    "_logical_xor": ("_Logical_Xor",),
}
ALIASES = {other: name for name, others in _OTHER_NAMES.items() for other in others}


def _in_camel_case(name: str) -> str:
    """`_rminus_scalar` was `_RMinusScalar`."""
    reverse, words = ("R", name[2:]) if name.startswith("_r") else ("", name)
    return f"_{reverse}{words.title().replace('_', '')}"


ALIASES |= {_in_camel_case(name): name for name in OPERATORS if name.endswith("_scalar")}
