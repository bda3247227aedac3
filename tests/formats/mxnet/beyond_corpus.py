"""Operators and attributes that the corpus lacks, as cases for real MXNet to record."""

from nbnn.layers.mxnet.binary import ENTRIES as ONLY_IN_BMXNET
from nbnn.layers.mxnet.table import ALIASES, OPERATORS
from tests.formats.mxnet.symbols import symbol

MAP, LINE, VOLUME, STEPS = (2, 4, 7, 6), (2, 4, 9), (2, 2, 5, 4, 6), (4, 3, 2)
CASES = {}


def case(op, inputs, shapes, train=True, outputs=1, **attributes):
    """`shapes` are those of the first inputs. MXNet infers the others, which are parameters."""
    shapes = dict(zip(inputs.split(), shapes if isinstance(shapes, list) else [shapes], strict=False))
    document = symbol((op, "node", inputs, attributes), heads=[f"node:{index}" for index in range(outputs)])
    # In lower case, because some file systems would take `_minus` and `_Minus` for one folder.
    stem = f"{op.lower()}-"
    CASES[f"{stem}{sum(name.startswith(stem) for name in CASES)}"] = (document, {"shapes": shapes, "train": train})


def _takes_plain_operands(name, count):
    entry = OPERATORS[name]
    return not entry.attributes and entry.operands is None and len(entry.roles({}, 0)) == count


for name in [*(name for name in OPERATORS if name not in ONLY_IN_BMXNET), *ALIASES]:
    op = ALIASES.get(name, name)
    positive = "positive" if any(word in op for word in ("log", "sqrt", "power")) else "data"
    if op.endswith("_scalar"):
        case(name, positive, (3, 5), scalar=0.7)
    elif _takes_plain_operands(op, 1):
        case(name, positive, (3, 4, 5), train=op not in ("floor", "ceil", "round", "rint", "fix", "trunc"))
    elif _takes_plain_operands(op, 2):
        case(name, f"{positive} other", [(3, 4), (3, 1) if op.startswith("broadcast") else (3, 4)])

CONV = "data node_weight node_bias"
case("Convolution", CONV, VOLUME, kernel=(2, 3, 2), num_filter=4, stride=(2, 1, 2), pad=(1, 1, 0), num_group=2)
case("Convolution", CONV, LINE, kernel=(3,), num_filter=2, dilate=(2,), stride=(2,), pad=(3,), layout="NCW")
case("Convolution_v1", CONV, MAP, kernel=(3, 2), num_filter=2, pad=(1, 0))
case("Deconvolution", CONV, LINE, kernel=(4,), num_filter=6, stride=(3,), pad=(2,), adj=(2,), num_group=2, no_bias=0)
case("Deconvolution", "data node_weight", MAP, kernel=(2, 2), num_filter=3, stride=(3, 3), adj=(2, 1))
case("Deconvolution", "data node_weight", MAP, kernel=(4, 4), num_filter=3, stride=(2, 2), target_shape=(13, 14))
for pool_type in ("max", "avg", "sum"):
    for convention in ("valid", "full"):
        window = {"pool_type": pool_type, "pooling_convention": convention}
        case("Pooling", "data", VOLUME, kernel=(2, 3, 3), stride=(2, 2, 2), pad=(0, 1, 1), **window)
        case("Pooling", "data", MAP, kernel=(3, 3), stride=(3, 2), pad=(1, 1), count_include_pad=False, **window)
        case("Pooling", "data", MAP, kernel=(2, 2), stride=(2, 2), layout="NHWC", **window)
        case("Pooling_v1", "positive", MAP, kernel=(3, 3), stride=(2, 2), pad=(1, 1), **window)
    case("Pooling", "data", LINE, pool_type=pool_type, global_pool=True)
    case("Pooling_v1", "data", MAP, train=False, pool_type=pool_type, kernel=(3, 3), stride=(2, 2), pad=(1, 1))
for power in (1, 2, 3):
    case("Pooling", "positive", MAP, pool_type="lp", p_value=power, kernel=(2, 3), stride=(2, 1))

NORM = "data node_gamma node_beta"
STATES = f"{NORM} node_moving_mean node_moving_var"
case("BatchNorm", STATES, MAP, train=False, outputs=3, output_mean_var=True, fix_gamma=False)
case("BatchNorm", STATES, LINE, axis=0, fix_gamma=False, momentum=0.6)
case("BatchNorm_v1", STATES, MAP, fix_gamma=False)
case("_contrib_SyncBatchNorm", STATES, MAP, fix_gamma=False, key="bn")
case("LayerNorm", NORM, LINE, train=False, outputs=3, output_mean_var=True, axis=1)
case("GroupNorm", NORM, MAP, num_groups=2)
case("InstanceNorm", NORM, LINE, eps=0.1)
case("LeakyReLU", "data node_gamma", [MAP, (1,)], act_type="prelu")
case("LeakyReLU", "data node_gamma", [(5, 3), (3,)], act_type="prelu")
# MXNet takes the gradient from the sign of the output, which is wrong for a negative slope.
case("LeakyReLU", "data", MAP, train=False, slope=-0.5)
case("softmin", "data", LINE, axis=1, temperature=0.5)
case("log_softmax", "data", LINE, train=False, temperature=3)
case("hard_sigmoid", "data", LINE, alpha=0.4, beta=0.3)
case("smooth_l1", "data", LINE, scalar=1.5)
for dtype in ("int32", "float64", "int8"):
    case("Cast", "data", LINE, train=False, dtype=dtype)
case("where", "index a b", [(3, 4)] * 3)
case("where", "index a b", [(3,), (3, 4), (3, 4)])

for op in ("sum", "prod", "max"):
    case(op, "data", (3, 2, 3))
    case(op, "data", (3, 5, 2), axis=(0, 2), exclude=True, keepdims=True)
    case(op, "data", (3, 2), exclude=True)
case("norm", "data", LINE, axis=1, keepdims=True)
case("norm", "data", LINE, ord=1, axis=(1, 2))
case("argmax", "data", LINE, train=False, axis=1)
case("argmin", "data", LINE, train=False, axis=-1, keepdims=True)
case("dot", "a b", [(4,), (4,)])
case("dot", "a b", [(4, 2, 3), (5, 2, 4)], transpose_a=True, transpose_b=True)
case("batch_dot", "a b", [(2, 3, 4, 5), (2, 3, 6, 5)], transpose_b=True)

case("Reshape", "data", MAP, shape=(-4, -1, 2, -3, 0))
case("Reshape", "data", MAP, shape=(-1, 0, 0), reverse=True)
case("Reshape", "data", MAP, target_shape=(9, 0, 3), keep_highest=True)
case("reshape_like", "a b", [(6, 4), (2, 3, 4)])
case("reshape_like", "a b", [(5, 6), (2, 3, 7)], lhs_begin=-1, rhs_end=2)
case("tile", "data", (2, 3), reps=(2, 1, 2))
case("tile", "data", LINE, reps=(2,))
case("repeat", "data", (2, 3), repeats=2)
case("repeat", "data", LINE, repeats=3, axis=-2)
case("flip", "data", LINE, axis=(0, 2))
case("broadcast_to", "data", (2, 1, 3), shape=(0, 4, 3))
case("broadcast_axes", "data", (1, 2, 1), axis=(0, 2), size=(3, 4))
case("broadcast_like", "a b", [(1, 3), (4, 3)])
case("broadcast_like", "a b", [(2, 1), (5, 3, 2)], lhs_axes=(1,), rhs_axes=(0,))
case("depth_to_space", "data", (2, 8, 3, 2), block_size=2)
case("space_to_depth", "data", (2, 3, 4, 6), block_size=2)
case("squeeze", "data", (1, 1))
case("slice_like", "a b", [MAP, (1, 1, 3, 2)], axes=(2, -1))
case("slice_axis", "data", LINE, axis=2, begin=-3, end=None)
case("Crop", "a b", [MAP, (2, 1, 2, 3)], num_args=2, center_crop=True)
case("_split_v2", "data", LINE, outputs=3, indices=(0, 2, 5), axis=2)
case("_split_v2", "data", LINE, outputs=4, indices=(), sections=4, squeeze_axis=True)
for mode in ("edge", "reflect"):
    case("Pad", "data", VOLUME, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0, 2, 2))
for mode in ("clip", "wrap"):
    case("take", "data index", [(3, 2, 4), (2, 5)], train=mode == "wrap", axis=1, mode=mode)
    case("pick", "data index", [(3, 2, 4), (3, 4)], axis=1, mode=mode)
case("one_hot", "index", (3, 4), train=False, depth=2, on_value=3, off_value=-1)
for op in ("SequenceMask", "SequenceLast", "SequenceReverse"):
    case(op, "data", STEPS)
    case(op, "data length", [STEPS, (3,)], use_sequence_length=True)
case("SequenceMask", "data length", [STEPS, (4,)], use_sequence_length=True, axis=1, value=-3)
case("SequenceLast", "data length", [STEPS, (4,)], use_sequence_length=True, axis=1)

for scale in (2, 3):
    case("UpSampling", "data node_weight", MAP, sample_type="bilinear", scale=scale, num_filter=4, num_args=2)
case(
    "UpSampling",
    "a b",
    [(1, 2, 2, 3), (1, 2, 4, 6)],
    sample_type="nearest",
    scale=4,
    num_args=2,
    multi_input_mode="sum",
)
for size in ((), (3,), (4, 5), (9, 2)):
    case("_contrib_AdaptiveAvgPooling2D", "data", MAP, output_size=size)
RESIZE = "_contrib_BilinearResize2D"
for align_corners in (True, False):
    case(RESIZE, "data", MAP, height=11, width=4, align_corners=align_corners)
case(RESIZE, "data", MAP, scale_height=1.5, scale_width=0.5)
case(RESIZE, "data", MAP, scale_height=2, scale_width=2, mode="odd_scale")
case(RESIZE, "data like", [MAP, (2, 1, 3, 9)], mode="like")
for mode in ("to_even_down", "to_even_up", "to_odd_down", "to_odd_up"):
    case(RESIZE, "data", MAP, mode=mode)
ANCHORS = {"train": False, "sizes": (0.2, 0.5), "ratios": (1.5, 2, 0.5)}
case("_contrib_MultiBoxPrior", "data", MAP, **ANCHORS)
case("_contrib_MultiBoxPrior", "data", MAP, clip=True, steps=(0.1, 0.2), offsets=(0.3, 0.6), **ANCHORS)
case("_contrib_arange_like", "data", (3, 4), train=False, start=1, step=0.5, repeat=2)
case("_contrib_arange_like", "data", (3, 4), train=False, axis=-1)

case("SoftmaxOutput", "data label", [(4, 3), (4, 3)], normalization="batch", grad_scale=2)
case("SoftmaxOutput", "data label", [(4, 3), (4,)], normalization="valid", ignore_label=1)
case("SoftmaxOutput", "data label", [(4, 3, 2), (4, 3)], preserve_shape=True, normalization="batch")
case(
    "SoftmaxOutput",
    "data label",
    [(4, 3, 2), (4, 2)],
    multi_output=True,
    use_ignore=True,
    ignore_label=2,
    smooth_alpha=0.1,
)
case("SoftmaxOutput", "data label", [(4, 3), (4,)], smooth_alpha=0.3, use_ignore=True, ignore_label=0)
case("LinearRegressionOutput", "data label", [STEPS, STEPS])
RNN = "data node_parameters state"
case("RNN", RNN, [STEPS], mode="rnn_relu", state_size=3, num_layers=1, bidirectional=True)
case("RNN", RNN, [STEPS], outputs=2, mode="gru", state_size=3, num_layers=2, bidirectional=True, state_outputs=True)
case("RNN", f"{RNN} cell", [STEPS], mode="lstm", state_size=2, num_layers=3)

for shape in ((5,), (5, 3), (4, 3, 2), (2, 3, 4, 2)):
    for normalization in ("null", "batch", "valid"):
        case("MakeLoss", "ties", shape, normalization=normalization, grad_scale=2, valid_thresh=0.5)
        scaled = {"normalization": normalization, "use_ignore": True, "ignore_label": 1, "grad_scale": 2}
        if len(shape) > 1:
            case("SoftmaxOutput", "data label", [shape, shape[:1] + shape[2:]], multi_output=True, **scaled)
            case("SoftmaxOutput", "data label", [(*shape, 3), shape], preserve_shape=True, **scaled)
    for op in ("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"):
        case(op, "ties label", [shape, shape], grad_scale=2)
for use_linear in (True, False):
    case("SVMOutput", "data label", [(5, 3), (5,)], use_linear=use_linear, margin=0.8, regularization_coefficient=0.3)
# MXNet normalizes the last axis, but takes the gradient as if it had normalized all but the first.
case("SoftmaxActivation", "data", LINE, train=False)
case("hard_sigmoid", "ties", LINE, alpha=0.5)
case("Cast", "data", LINE, train=False, dtype="uint8")
case("BatchNorm", STATES, LINE, axis=-3)
case("FullyConnected", CONV, (4,), num_hidden=3, flatten=False)

case("sort", "ties", (2, 37), train=False)
case("sort", "data", LINE, train=False, axis=1, is_ascend=False)
case("argsort", "data", LINE, train=False, axis=1, is_ascend=False)
case("topk", "data", (2, 101), k=3, ret_typ="value")
case("topk", "data", LINE, train=False, outputs=2, k=2, axis=1, ret_typ="both", is_ascend=True)
case("topk", "data", LINE, train=False, k=4, ret_typ="mask")
NMS = "_contrib_box_nms"
case(NMS, "boxes", (2, 203, 6), topk=12, id_index=0, valid_thresh=0.1, overlap_thresh=0.3)
case(NMS, "boxes", (1, 30, 6), id_index=0, background_id=1, force_suppress=True)
case(NMS, "boxes", (2, 2, 9, 5), train=False, score_index=0, coord_start=1, in_format="center")
case(NMS, "boxes", (2, 30, 6), train=False, out_format="center", topk=400)
for box_format in ("corner", "center"):
    case("_contrib_box_iou", "boxes other_boxes", [(2, 3, 4), (5, 4)], format=box_format)
    case("_contrib_box_decode", "data boxes", [(2, 5, 4), (1, 5, 4)], format=box_format, std0=0.1, std3=0.3, clip=0.4)
ENCODED = [(2, 5), (2, 5), (2, 5, 4), (2, 3, 4), (4,), (4,)]
case("_contrib_box_encode", "ties index boxes other_boxes means positive", ENCODED, train=False, outputs=2)
for settings in ({}, {"nms_topk": 4, "clip": False, "force_suppress": True}, {"threshold": 0.7, "nms_threshold": 0}):
    case("_contrib_MultiBoxDetection", "scores data boxes", [(2, 3, 40), (2, 160), (1, 40, 4)], **settings)
for settings in ({}, {"negative_mining_ratio": 1.5, "ignore_label": -2}, {"overlap_threshold": 0}):
    case("_contrib_MultiBoxTarget", "boxes objects data", [(1, 40, 4), (3, 4, 5), (3, 4, 40)], outputs=3, **settings)
case(RESIZE, "data", MAP, height=1, width=7, scale_width=2, align_corners=False)
case("Cast", "data", LINE, train=False, dtype="float16")
