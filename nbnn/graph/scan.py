"""A loop along the first axis of some arrays, which carries states from each turn to the next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from nbnn.errors import ShapeError
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import is_float
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import View, broadcast_to
from nbnn.graph.node import Node, Primitive, Scalar, ancestry, full, variable
from nbnn.graph.op_listener import heard_as
from nbnn.graph.products import Contract, contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import may_equal, public


@dataclass(frozen=True, eq=False)
class Body:
    """The graph of one turn. It starts at its `sources`, whatever they are themselves computed from."""

    states: tuple[Node, ...]
    following: tuple[Node, ...]
    """The states of the next turn."""
    slices: tuple[Node, ...]
    constants: tuple[Node, ...]
    reverse: bool
    known_gradients: dict[tuple[Node, Node], list[Node]] = field(default_factory=dict)

    @property
    def sources(self) -> tuple[Node, ...]:
        return self.states + self.slices + self.constants


@dataclass(frozen=True)
class Scan(Primitive):
    """One node of a body at every turn, stacked. Nodes with the same body and inputs come from one run of the loop.

    The inputs follow the body's sources: the first states, the arrays that are sliced, and the constants.
    """

    body: Body
    value: Node

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        if (node, dy) not in self.body.known_gradients:
            self.body.known_gradients[node, dy] = _gradients(self.body, self.value, node.inputs, dy)
        return self.body.known_gradients[node, dy][index]


@heard_as("scan")
def scan(
    step: Callable[..., Node | Sequence[Node]], initial: Sequence[Node], inputs: Sequence[Node], reverse: bool = False
) -> list[Node]:
    """Call `step(*states, *slices)` for each slice along the first axis of `inputs`. It returns the new states.

    Gives each state after every slice, stacked along a new first axis. With `reverse`, the last slice is taken first,
    and results stay in the places of their slices. `step` is called once, and may use any node from outside.
    """
    if not (initial and inputs and all(x.ndim and may_equal(x.shape[0], inputs[0].shape[0]) for x in inputs)):
        shapes = [public(x.shape) for x in inputs]
        raise ShapeError(f"needs a state, and inputs whose first axes are equal, to scan. It got inputs of {shapes}.")
    states = [variable(x.shape, x.dtype) for x in initial]
    slices = {variable(x.shape[1:], x.dtype): x for x in inputs}
    result = step(*states, *slices)
    following = [result] if isinstance(result, Node) else list(result)
    before, after = ([(public(x.shape), x.dtype.name) for x in each] for each in (states, following))
    if before != after:
        raise ShapeError(f"has a step that must give states like those it takes, {before}, but it gives {after}.")
    loop = Loop.around(dict(zip(states, initial, strict=True)), following, slices, reverse)
    return [loop.stacked(each) for each in following]


@dataclass(frozen=True)
class Loop:
    body: Body
    inputs: Sequence[Node]

    @classmethod
    def around(
        cls,
        initial: Mapping[Node, Node],
        following: Sequence[Node],
        slices: Mapping[Node, Node],
        reverse: bool,
        others: Sequence[Node] = (),
    ) -> "Loop":
        """Whatever `following` and `others` need that is the same at each turn is computed once, outside."""
        varying = {*initial, *slices}
        used = [*following, *others]
        for node in ancestry(used, leaves=frozenset(varying)):
            if node not in varying and any(x in varying for x in node.inputs):
                varying.add(node)
                used += node.inputs
        constants = tuple(dict.fromkeys(x for x in used if x not in varying and not _is_number(x)))
        body = Body(tuple(initial), tuple(following), tuple(slices), constants, reverse)
        return cls(body, (*initial.values(), *slices.values(), *constants))

    def stacked(self, value: Node) -> Node:
        if value in self.body.slices:
            return self.inputs[self.body.sources.index(value)]
        shape = (self.inputs[len(self.body.states)].shape[0], *value.shape)
        if value in self.body.constants or _is_number(value):
            return broadcast_to(value, shape)
        return Node(Scan(self.body, value), self.inputs, shape, value.dtype)

    def summed(self, value: Node) -> Node:
        """Over all turns. The products of all turns become one, which is far quicker than many thin ones."""
        match value.primitive:
            case _ if value in self.body.sources:
                pass
            case Contract(left, right, result, "multiply"):
                a, b = map(self.stacked, value.inputs)
                # An inner loop's product has a label for its own turns already.
                turn = "turn " + max(left + right, key=len, default="")
                return contract(a, [turn, *left], b, [turn, *right], result)
            case Map("add") if _has_product(value):
                return self.summed(value.inputs[0]) + self.summed(value.inputs[1])
        return self.stacked(value).sum(0)


def _has_product(total: Node) -> bool:
    is_sum = total.primitive == Map("add")
    return isinstance(total.primitive, Contract) or (is_sum and any(map(_has_product, total.inputs)))


def _is_number(node: Node) -> bool:
    return isinstance(node.primitive, Scalar) or (isinstance(node.primitive, View) and _is_number(node.inputs[0]))


def _gradients(body: Body, value: Node, inputs: Sequence[Node], dy: Node) -> list[Node]:
    """A loop the other way carries the states' gradients. It looks sums up, and computes the rest again."""
    forward, leaves = Loop(body, inputs), frozenset(body.sources)
    carried = {place: variable(x.shape) for place, x in enumerate(body.states) if is_float(x.dtype)}
    arriving = variable(value.shape)
    seeds = [(value, arriving), *((body.following[place], each) for place, each in carried.items())]
    floats = [x for x in body.sources if is_float(x.dtype)]
    found = dict(zip(floats, gradients(seeds, floats, leaves), strict=True))
    shares = [found[x] if x in found else full(x.shape, 0) for x in body.sources]

    inner = [x for x in ancestry([value, *body.following], leaves) if x not in leaves]
    costly = (x for x in inner if isinstance(x.primitive, Reduce | Scan) or _has_product(x))
    kept = [*body.states, *body.slices, *costly]
    needed = set(ancestry(shares, frozenset(kept)))
    slices = {arriving: dy} | {x: forward.stacked(x) for x in kept if x in needed}
    initial = {each: full(each.shape, 0) for each in carried.values()}
    backward = Loop.around(initial, [shares[place] for place in carried], slices, not body.reverse, shares)

    states, sliced = len(body.states), len(body.states) + len(body.slices)
    return [
        *(backward.stacked(share)[-1 if body.reverse else 0] for share in shares[:states]),
        *map(backward.stacked, shares[states:sliced]),
        *map(backward.summed, shares[sliced:]),
    ]
