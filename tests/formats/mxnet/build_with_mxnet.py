"""Run by the interpreter that has MXNet: writes whole graphs, as its own cells and its SSD example wire them."""

import json
import sys
from pathlib import Path

import mxnet as mx
from mxnet import rnn, sym
from mxnet.gluon import rnn as gluon
from mxnet.gluon.contrib import rnn as contrib


def stacked(package, cell):
    def made(name, units):
        return cell(units, prefix=f"node_{name}_")

    stack = package.SequentialRNNCell()
    stack.add(package.BidirectionalCell(package.ZoneoutCell(made("left", 2), 0.1, 0.2), made("right", 2)))
    stack.add(package.DropoutCell(0.3))
    stack.add(package.ZoneoutCell(package.ResidualCell(made("top", 4)), 0.2, 0.1))
    return stack


def unrolled(cell, layout, features=(4,), **options):
    outputs, states = cell.unroll(3, sym.var("data"), layout=layout, merge_outputs=True, **options)
    states = [state for each in states for state in (each if isinstance(each, list) else [each])]
    shapes = {"data": ((2, 3) if layout == "NTC" else (3, 2)) + features, **({"length": (2,)} if options else {})}
    graph = sym.Group([outputs, *states])
    return graph, {"shapes": shapes, "train": "Dropout" not in graph.tojson()}


def ssd(train):
    x, offsets, scores, anchors = sym.var("data"), [], [], []
    for level, sizes in enumerate([(0.2, 0.3), (0.5, 0.7)]):
        x = sym.tanh(sym.Convolution(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=3, name=f"node_{level}"))
        scale = sym.var(f"node_{level}_scale", shape=(1, 3, 1, 1), init=mx.init.Constant(20))
        features = sym.broadcast_mul(scale, sym.L2Normalization(x, mode="channel"))
        for found, name, width in ((offsets, "loc", 4), (scores, "cls", 3)):
            y = sym.Convolution(features, kernel=(1, 1), num_filter=4 * width, name=f"node_{level}_{name}")
            found.append(sym.Flatten(sym.transpose(y, (0, 2, 3, 1))))
        anchors.append(sym.Flatten(sym.contrib.MultiBoxPrior(features, sizes=sizes, ratios=(1, 2, 0.5))))
    offsets, anchors = sym.Concat(*offsets), sym.Reshape(sym.Concat(*anchors), shape=(0, -1, 4))
    scores = sym.transpose(sym.Reshape(sym.Concat(*scores), shape=(0, -1, 3)), (0, 2, 1))

    def detections(probabilities):
        return sym.contrib.MultiBoxDetection(probabilities, offsets, anchors, nms_threshold=0.45, nms_topk=30)

    if not train:
        return detections(sym.SoftmaxActivation(scores, mode="channel")), {"shapes": {"data": (3, 2, 12, 10)}}
    wanted, mask, classes = sym.contrib.MultiBoxTarget(anchors, sym.var("objects"), scores, negative_mining_ratio=3)
    probabilities = sym.SoftmaxOutput(scores, classes, use_ignore=True, multi_output=True, normalization="valid")
    loss = sym.MakeLoss(sym.smooth_l1(mask * (offsets - wanted), scalar=1), normalization="valid")
    watched = [sym.MakeLoss(each, grad_scale=0) for each in (classes, detections(probabilities))]
    shapes = {"data": (3, 2, 12, 10), "objects": (3, 4, 6)}
    return sym.Group([probabilities, loss, *watched]), {"shapes": shapes, "train": True}


def yolo():
    """A grid that is cut to the size of the map, and a row for each box and class."""
    y = sym.Convolution(sym.var("data"), kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=2 * 8, name="node_head")
    cells = sym.slice_like(sym.var("node_grid", shape=(1, 1, 9, 9, 2)), y, axes=(2, 3)).reshape((1, -1, 1, 2))
    raw = (y / 8).reshape((0, 0, -1)).transpose((0, 2, 1)).reshape((0, -1, 2, 8))
    centre, size, presence, classes = (raw.slice_axis(-1, *ends) for ends in ((0, 2), (2, 4), (4, 5), (5, None)))
    centre, size = sym.broadcast_add(centre.sigmoid(), cells), size.exp()
    boxes = sym.tile(sym.concat(centre - size, centre + size, dim=-1), reps=(3, 1, 1, 1, 1))
    scores = sym.broadcast_mul(classes.sigmoid(), presence.sigmoid()).transpose((3, 0, 1, 2)).expand_dims(-1)
    ids = sym.broadcast_add(scores * 0, sym.arange(3).reshape((0, 1, 1, 1, 1)))
    rows = sym.concat(ids, scores, boxes, dim=-1).transpose((1, 0, 2, 3, 4)).reshape((0, -1, 6))
    found = sym.contrib.box_nms(rows, overlap_thresh=0.45, valid_thresh=0.01, topk=12, id_index=0)
    return found.slice_axis(1, 0, 10), {"shapes": {"data": (3, 2, 12, 10)}}


def graphs():
    for layout in ("NTC", "TNC"):
        yield f"cells-{layout}", unrolled(stacked(rnn, rnn.LSTMCell), layout)
        yield f"gluon-cells-{layout}", unrolled(stacked(gluon, gluon.GRUCell), layout)
        yield f"lengths-{layout}", unrolled(gluon.LSTMCell(3, prefix="node_"), layout, valid_length=sym.var("length"))
        yield f"fused-{layout}", unrolled(rnn.FusedRNNCell(3, 2, get_next_state=True, prefix="node_"), layout)
    yield "variational", unrolled(contrib.VariationalDropoutCell(gluon.RNNCell(3, prefix="node_"), 0.1, 0.1), "NTC")
    yield "convolutional", unrolled(contrib.Conv1DLSTMCell((2, 4), 3, 3, 3, prefix="node_"), "NTC", (2, 4))
    yield "yolo", yolo()
    yield "ssd-deploy", ssd(train=False)
    yield "ssd-train", ssd(train=True)


if __name__ == "__main__":
    for name, (graph, spec) in graphs():
        folder = Path(sys.argv[1]) / f"graph-{name.lower()}"
        folder.mkdir()
        graph.save(str(folder / "model-symbol.json"))
        (folder / "spec.json").write_text(json.dumps({"train": False, **spec}))
