"""Matrix products, attention and recurrent cells."""

from collections.abc import Sequence
from typing import Any, Literal

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.shapes import broadcast_shapes
from nbnn.layers.aten.elementwise import scaled
from nbnn.layers.imported.attention import attention
from nbnn.layers.imported.entry import Entry
from nbnn.layers.sequence.cells import Cell, GRUCell, LSTMCell

CellName = Literal["lstm", "gru", "rnn_tanh", "rnn_relu"]


def _linear(x: Node, weight: Node, bias: Node | None = None) -> Node:
    y = x @ weight.T
    return y if bias is None else y + bias


def _matmul(x: Node, other: Node) -> Node:
    return x @ other


def _addmm(x: Node, mat1: Node, mat2: Node, beta: float, alpha: float) -> Node:
    product = scaled(mat1 @ mat2, alpha)
    return product + scaled(x, beta) if beta else product


def _grouped_mm(x: Node, offs: Node, weight: Node) -> Any:
    """The rows up to each offset meet one of the matrices. Since sizes are static, all rows pay for all of them."""
    rows, starts = ops.arange(x.shape[0])[:, None], ops.pad(offs, [(1, 0)])[:-1]
    spread = ops.where(((rows >= starts) & (rows < offs))[:, :, None], x[:, None], 0)
    return ops.reshape(spread, (x.shape[0], -1)) @ ops.reshape(weight, (-1, weight.shape[-1]))


def _bilinear(input1: Node, input2: Node, weight: Node, bias: Node | None = None) -> Any:
    y = ops.einsum("...i,oij,...j->...o", input1, weight, input2)
    return y if bias is None else y + bias


def _einsum(equation: str, tensors: Sequence[Node], path: Any = None) -> Any:
    """Unlike NumPy's, it stretches any axis of size 1."""
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    labels = [_labels(term, x.ndim) for term, x in zip(terms, tensors, strict=True)]
    sizes: dict[Any, tuple[int, ...]] = {}
    for names, x in zip(labels, tensors, strict=True):
        for name, size in zip(names, x.shape, strict=True):
            sizes[name] = broadcast_shapes([sizes.get(name, ()), (size,)])
    shapes = ([sizes[name][0] for name in names] for names in labels)
    return ops.einsum(equation, *map(ops.broadcast_to, tensors, shapes))


def _labels(term: str, rank: int) -> list[Any]:
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


def _attention(
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Node:
    return attention(query, key, value, attn_mask, scale, is_causal, dropout_p)


def _recurrent(
    x: Node,
    cell: CellName,
    hidden: Node | None,
    memory: Node | None,
    weight_ih: Node,
    weight_hh: Node,
    bias_ih: Node | None,
    bias_hh: Node | None,
    weight_hr: Node | None,
    reverse: bool,
) -> list[Node]:
    """One layer in one direction, on (batch, steps, features): the outputs in the order of reading, and the states."""
    weights = weight_ih.T, weight_hh.T, [bias for bias in (bias_ih, bias_hh) if bias is not None]
    states = [ops.zeros((x.shape[0], weight_hh.shape[1])) if hidden is None else hidden]
    made: Cell = GRUCell(*weights) if cell == "gru" else Cell(*weights, ops.relu if cell == "rnn_relu" else ops.tanh)
    if cell == "lstm":
        made = LSTMCell(*weights, projection=None if weight_hr is None else weight_hr.T)
        states.append(ops.zeros((x.shape[0], weight_hh.shape[0] // 4)) if memory is None else memory)
    outputs, last = made.sweep(ops.moveaxis(x, 1, 0), states, reverse)
    return [ops.moveaxis(ops.flip(outputs, 0) if reverse else outputs, 0, 1), *last]


ENTRIES = {
    "linear": Entry(_linear, "dense"),
    "addmm": Entry(_addmm, "dense"),
    "bilinear": Entry(_bilinear, "dense"),
    "grouped_mm": Entry(_grouped_mm, "dense"),
    "matmul": Entry(_matmul),
    "einsum": Entry(_einsum),
    "scaled_dot_product_attention": Entry(_attention, "attention"),
    "recurrent": Entry(_recurrent, "recurrent"),
}
