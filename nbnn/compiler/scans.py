"""Turns the scans of one body into a loop. The body is a program of its own, whose variables are windows."""

from collections.abc import Callable, Sequence
from typing import Protocol

from nbnn.compiler.kernel import Storage
from nbnn.compiler.layout import Home, Homes
from nbnn.compiler.loop import Loop, Step, Window
from nbnn.graph.node import Node, ancestry, made_by, variable
from nbnn.graph.program import Assignment, Program
from nbnn.graph.scan import Scan
from nbnn.graph.shapes import Shape, contiguous_strides


class Copier(Protocol):
    homes: Homes

    def snapshot(self, node: Node) -> Home: ...

    def copy(self, node: Node, find_home: Callable[[Shape], Home]) -> None: ...


def together(node: Node, order: Sequence[Node]) -> dict[Node, Scan]:
    """The nodes that come from the same run of a loop as this one."""
    scans = {x: x.primitive for x in order if isinstance(x.primitive, Scan) and x.inputs == node.inputs}
    return {x: scan for x, scan in scans.items() if scan.body is scans[node].body}


def lower_scans(scans: dict[Node, Scan], copier: Copier, plan_body: Callable[[Program], list[Step]]) -> Loop:
    """Each state has a row for every turn and one more, so that a turn reads one row and writes its neighbour."""
    first = next(iter(scans))
    body, turns, inputs = scans[first].body, first.shape[0], first.inputs
    windows: dict[Node, Window] = {}

    def seen_through(value: Node, storage: Storage, offset: int, step: int) -> Node:
        window = variable(value.shape, value.dtype)
        windows[window] = (
            Window(storage, offset + (turns - 1) * step, -step) if body.reverse else Window(storage, offset, step)
        )
        return window

    stand_ins: dict[Node, Node] = {}
    results: list[tuple[Node, Node]] = []
    stacks: dict[Node, tuple[Storage, int]] = {}
    for state, following, initial in zip(body.states, body.following, inputs, strict=False):
        rows = Storage((turns + 1) * state.size, state.dtype)
        read, written = (state.size, 0) if body.reverse else (0, state.size)
        start = Home(rows, turns * read, contiguous_strides(state.shape))
        copier.copy(initial, lambda wish, start=start: start)  # type: ignore[misc]
        stand_ins[state] = seen_through(state, rows, read, state.size)
        results.append((seen_through(state, rows, written, state.size), following))
        stacks |= {state: (rows, read), following: (rows, written)}
    for source, x in list(zip(body.sources, inputs, strict=True))[len(body.states) :]:
        home = _dense(x, source.ndim, copier)
        stand_ins[source] = seen_through(source, *home[:2], home.strides[0] if x.ndim > source.ndim else 0)
    for node, scan in scans.items():
        if scan.value not in stacks:
            stacks[scan.value] = Storage(node.size, node.dtype), 0
            results.append((seen_through(scan.value, *stacks[scan.value], scan.value.size), scan.value))
        copier.homes.of[node] = Home(*stacks[scan.value], contiguous_strides(node.shape))

    for node in ancestry((value for _, value in results), set(stand_ins)):
        with made_by(node.origin):
            stand_ins.setdefault(
                node, Node(node.primitive, [stand_ins.get(x, x) for x in node.inputs], node.shape, node.dtype)
            )
    steps = plan_body([Assignment(target, stand_ins[value]) for target, value in results])
    used = {each: windows[each.variable] for step in steps for each in step.storages if each.variable is not None}
    return Loop(turns, tuple(steps), used)


def _dense(node: Node, rank: int, copier: Copier) -> Home:
    """A home in which the last `rank` axes are in C order."""
    home, sizes = copier.homes.in_place(node), node.shape[node.ndim - rank :]
    if home is not None:
        axes = zip(sizes, home.strides[node.ndim - rank :], contiguous_strides(sizes), strict=True)
        if all(size == 1 or stride == dense for size, stride, dense in axes):
            return home
    return copier.snapshot(node)
