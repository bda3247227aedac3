"""Pickles a program for the workers. It holds primitives only: no layer, and no code of the user's."""

import pickle
from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any

import numpy as np

from nbnn.cluster.splitting import RowNumbers
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.axes import BATCH_ROWS, operands
from nbnn.graph.node import Node, topological
from nbnn.graph.program import Assignment, Program
from nbnn.graph.scan import Body, Scan


def packed_program(program: Program, buffers: Mapping[Node, int]) -> bytes:
    """`buffers` are the numbers by which the workers know those of the variables."""
    roots = [node for each in program for node in (each.target, *each.sources)]
    order = topological(roots, _referred_to)
    pickler = _Pickler(file := BytesIO(), {node: number for number, node in enumerate(order)})
    pickler.dump(len(order))
    # One at a time, since a graph is deeper than pickle can go.
    for node in order:
        primitive, inputs = node.primitive, operands(node)
        if isinstance(primitive, CustomGradient):
            is_rows = primitive.name == BATCH_ROWS
            primitive, inputs = (RowNumbers(), ()) if is_rows else (CustomGradient((), primitive.name), inputs)
        pickler.dump((primitive, inputs, node.shape, node.dtype.name))
    pickler.dump(([(each.target, *each.sources) for each in program], {x: buffers[x] for x in order if x in buffers}))
    return file.getvalue()


def unpacked_program(packed: bytes) -> tuple[Program, dict[Node, int]]:
    unpickler = _Unpickler(BytesIO(packed))
    for _ in range(unpickler.load()):
        primitive, inputs, shape, dtype = unpickler.load()
        unpickler.nodes.append(Node(primitive, inputs, shape, np.dtype(dtype)))
    assignments, buffers = unpickler.load()
    return [Assignment(*each) for each in assignments], buffers


def _referred_to(node: Node) -> Iterable[Node]:
    if isinstance(scan := node.primitive, Scan):
        return (*node.inputs, *scan.body.sources, *scan.body.following, scan.value)
    return operands(node)


class _Pickler(pickle.Pickler):
    def __init__(self, file: BytesIO, numbers: Mapping[Node, int]) -> None:
        super().__init__(file)
        self._numbers = numbers

    def persistent_id(self, value: object) -> int | None:
        return self._numbers[value] if isinstance(value, Node) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Body):  # Without the gradients that it has noted.
            return Body, (value.states, value.following, value.slices, value.constants, value.reverse)
        # Types are compared by identity, which NumPy's own way of pickling them loses.
        return (np.dtype, (value.name,)) if isinstance(value, np.dtype) else NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BytesIO) -> None:
        super().__init__(file)
        self.nodes: list[Node] = []

    def persistent_load(self, number: int) -> Node:
        return self.nodes[number]
