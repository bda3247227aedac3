"""Connectionist temporal classification (Graves et al., 2006). The class 0 is the blank, and pads the labels."""

import math

import numpy as np

from nbnn.data.arrays import refuse_where
from nbnn.graph import ops
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array, Node

# The logarithm of 0. A true infinity would turn gradients into NaN.
_NEVER = -1e30


def ctc(labels: Node, logits: Node) -> Node:
    """For labels of (rows, length) and logits of (rows, steps, classes): the negative log-likelihood of each row."""
    labels, (rows, _, classes) = labels.astype(INT32), logits.shape
    # An alignment goes through these in order: a blank, the first label, a blank, ..., a blank.
    path = ops.pad(ops.reshape(ops.stack([labels * 0, labels], axis=2), (rows, -1)), [(0, 0), (0, 1)])
    places = ops.arange(path.shape[1])
    may_skip = ops.not_equal(path, _shifted(path, 2, 0)) & (path > 0)
    emitted = ops.einsum("ntc,npc->tnp", ops.maximum(ops.log_softmax(logits), _NEVER), ops.one_hot(path, classes))

    def advance(before: Node, emission: Node) -> Node:
        skipping = ops.where(may_skip, _shifted(before, 2, _NEVER), _NEVER)
        return _log_of_sum(before, _shifted(before, 1, _NEVER), skipping) + emission

    start = ops.broadcast_to(ops.where(places < 1, 0.0, _NEVER), path.shape)
    last, end = ops.scan(advance, [start], [emitted])[0][-1], 2 * (labels > 0).sum(1, keepdims=True)
    loss = -ops.logsumexp(ops.where((places <= end) & (places >= end - 1), last, _NEVER), axis=1)
    return ops.where(loss > -_NEVER / 2, math.inf, loss)


def with_blank_padding(logits: Node, mask: Node) -> Node:
    """A step that is sure to be blank changes no likelihood."""
    return ops.where(mask[:, :, None], logits, ops.where(ops.arange(logits.shape[2]) < 1, 0.0, _NEVER))


def check_alignable(labels: Array, steps: int, label: str) -> None:
    is_real = labels > 0
    is_early = np.pad(~is_real[:, :-1] & is_real[:, 1:], [(0, 0), (0, 1)])
    refuse_where(is_early, labels, label, "before a label, but 0 is the blank and only pads. Number the labels from 1")
    needed = is_real.sum(1) + (is_real[:, 1:] & (labels[:, 1:] == labels[:, :-1])).sum(1)
    refuse_where(needed > steps, needed, label, f"labels and blanks between repeats, but the output has {steps} steps")


def _shifted(x: Node, by: int, fill: float) -> Node:
    return ops.pad(x[:, :-by], [(0, 0), (by, 0)], fill)


def _log_of_sum(a: Node, b: Node, c: Node) -> Node:
    top = ops.stop_gradient(ops.maximum(ops.maximum(a, b), c))
    return top + ops.log(ops.exp(a - top) + ops.exp(b - top) + ops.exp(c - top))
