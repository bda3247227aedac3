"""Cuts a step in two. The forward program saves what the backward program needs, so no layer is computed twice."""

from collections.abc import Sequence

from nbnn.compiler.layout import strides_like
from nbnn.compiler.residence import stored_nodes
from nbnn.compiler.simplify import simplify
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Assemble, Reshape, View, transpose
from nbnn.graph.node import Node, Variable, ancestry, made_by, topological, variable
from nbnn.graph.program import Assignment, Program
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import Shape, contiguous_strides


def split(forward: Program, backward: Program) -> tuple[Program, Program]:
    """Two programs that, one after the other, do what both given ones do at once."""
    changed = {each.target for each in forward}
    joint = simplify([*forward, *backward])
    first, second = ([each for each in joint if (each.target in changed) == early] for early in (True, False))
    results = _sources(joint)
    computed = ancestry(_sources(first))
    # What the compiler would keep in memory within one program is what is worth keeping between two.
    worth_saving = stored_nodes(ancestry(results), results).intersection(computed)
    strides = _likely_strides(computed)

    def is_saved(node: Node) -> bool:
        if isinstance(node.primitive, Variable):
            return node in changed
        # Moving data again costs no more than saving it would.
        return node in worth_saving and bool(node.inputs) and not isinstance(node.primitive, View | Reshape | Assemble)

    later: dict[Node, Node] = {}
    for node in topological(_sources(second), lambda node: () if is_saved(node) else node.inputs):
        with made_by(node.origin):
            if is_saved(node):
                saving, later[node] = _saved(node, strides.get(node, contiguous_strides(node.shape)))
                first.append(saving)
            elif node.inputs:
                later[node] = Node(node.primitive, [later[x] for x in node.inputs], node.shape, node.dtype)
            else:
                later[node] = node
    return first, [Assignment(each.target, *(later[x] for x in each.sources)) for each in second]


def _sources(program: Program) -> list[Node]:
    return [source for each in program for source in each.sources]


def _saved(node: Node, strides: Shape) -> tuple[Assignment, Node]:
    """Variables are in C order, so the axes are saved in the order that they have in memory. Nothing is transposed."""
    dense = strides_like(node.shape, strides)
    axes = sorted(range(node.ndim), key=lambda axis: -dense[axis])
    value = transpose(node, axes)
    target = variable(value.shape, value.dtype, "saved")
    return Assignment(target, value), transpose(target, [axes.index(axis) for axis in range(node.ndim)])


def _likely_strides(order: Sequence[Node]) -> dict[Node, Shape]:
    """The compiler lays a node out like its source. A wrong guess here costs time, and changes no value."""
    strides: dict[Node, Shape] = {}
    for node in order:
        match node.primitive:
            case View(_, walks):
                strides[node] = tuple(step and step * strides[node.inputs[0]][axis] for axis, step in walks)
            case Map() | Reduce() | Assemble(_, None):
                widest = max((strides[x] for x in node.inputs), key=lambda each: sum(map(bool, each)))
                strides[node] = strides_like(node.shape, widest)
            case _:
                strides[node] = contiguous_strides(node.shape) if node.inputs else _strides_of_leaf(node)
    return strides


def _strides_of_leaf(node: Node) -> Shape:
    return contiguous_strides(node.shape) if isinstance(node.primitive, Variable) else (0,) * node.ndim
