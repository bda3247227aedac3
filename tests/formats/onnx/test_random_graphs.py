"""Mixtures of ops, and their gradients, which move elements in ways that no layer does."""

import os

import numpy as np
import pytest

import nbnn
from nbnn.graph.indexing import ScatterAdd
from nbnn.graph.node import Node, ancestry
from tests.compiler.random_graphs import RandomGraph
from tests.formats.onnx.checking import assert_agrees, exported, runner


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBNN_RANDOM_GRAPHS", "20"))))
def test_a_random_graph_gives_the_same_in_onnx_runtime(seed):
    graph = RandomGraph(seed)
    outputs = [y for y in graph.outputs if not any(x.primitive == ScatterAdd() for x in ancestry([y]))]

    class Replayed(nbnn.Layer):
        def build(self, *inputs):
            nodes = dict(zip(graph.values, inputs, strict=True))
            for x in ancestry(outputs):
                nodes.setdefault(x, Node(x.primitive, [nodes[each] for each in x.inputs], x.shape, x.dtype))
            return [nodes[y] for y in outputs]

    inputs = [nbnn.Input(x.shape[1:], batch_size=x.shape[0]) for x in graph.values]
    model = nbnn.Model(inputs, Replayed()(inputs), device="reference")

    assert_agrees(model, runner(exported(model)), list(map(np.asarray, graph.values.values())))
