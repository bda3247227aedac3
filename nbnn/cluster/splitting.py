"""Rewrites a program for one worker, which has some rows of the batch, so that all workers reach its results.

The rows are followed from the node that numbers them. It knows primitives and no layers. A sum over the rows is taken
over the worker's own, and then over the workers. For anything else that mixes rows, the workers put its inputs
together, and each computes all of it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nbnn.cluster.cuts import Cut, Share
from nbnn.cluster.places import stay_in_rows
from nbnn.cluster.sums import Summed, joined, packed, summed
from nbnn.cluster.tables import ShardedTable, found_in, sharded_tables
from nbnn.compiler.simplify import simplify
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather, ScatterAdd
from nbnn.graph.movement import Reshape, View
from nbnn.graph.node import Iota, Node, Primitive, ancestry, arange, topological, variable
from nbnn.graph.products import Contract
from nbnn.graph.program import Assignment, Program
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Body, Scan

Form = Cut | Literal["term"] | None
"""What a worker has of a node: a part, a term of the sum that the node is, or with None the whole."""

_Wanted = tuple[Node, Form | Share]
"""A `Share` asks for those rows of a table."""
_Way = tuple[Sequence[_Wanted], Callable[[list[Node]], Node]]


@dataclass(frozen=True)
class RowNumbers(Primitive):
    """0, 1, 2, ... for the rows of the batch."""


class Split(NamedTuple):
    program: Program
    repeated: float
    """The share of the other workers' multiply-adds that this one does too."""
    shards: dict[Node, tuple[Node, slice]]
    """For each variable of which the program has only some rows, the variable that stands for those."""


def split(program: Program, rank: int, workers: int, link: Node) -> Split:
    """`link` is the variable by which sums reach the collective library."""
    program = simplify(program)
    sources = [source for each in program for source in each.sources]
    order = ancestry(sources)
    numbers = [node for node in order if isinstance(node.primitive, RowNumbers)]
    is_shared = workers > 1 and len(numbers) == 1 and numbers[0].size > 1
    splitter = _Splitter(share := Share.of(numbers[0].size if is_shared else 1, rank, workers), {})
    shards: dict[Node, tuple[Node, slice]] = {}
    forms: dict[Node, Share] = {}
    if is_shared:
        splitter.forms[numbers[0]] = Cut(0)
        splitter.follow(order)
        for table in sharded_tables(program, order, rank, workers):
            rows = slice(table.share.start, table.share.start + table.share.own)
            shards |= {x: (shard, rows) for x, shard in splitter.take_shards(table).items()}
            forms |= dict.fromkeys(table.variables, table.share)
    results = packed(splitter.made((x, forms.get(each.target)) for each in program for x in each.sources), link)
    new, whole, fair = iter(results), _multiply_adds(sources), share.own / share.rows
    repeated = (_multiply_adds(results) / whole - fair) / (1 - fair) if is_shared and whole else 0
    targets = (shards[each.target][0] if each.target in shards else each.target for each in program)
    own = [
        Assignment(target, *(next(new) for _ in each.sources)) for target, each in zip(targets, program, strict=True)
    ]
    return Split(own, repeated, shards)


def _multiply_adds(roots: Sequence[Node], leaves: Collection[Node] = ()) -> int:
    order = [node for node in ancestry(roots, leaves) if node not in leaves]
    turns = {x.primitive.body: x.shape[0] for x in order if isinstance(x.primitive, Scan)}
    looped = sum(count * _multiply_adds(body.following, set(body.sources)) for body, count in turns.items())
    return looped + sum(x.primitive.count_terms(x) for x in order if isinstance(x.primitive, Contract))


class _Splitter:
    def __init__(self, share: Share, sources: Mapping[Node, Form]) -> None:
        """`sources` are those of a loop's body, with the form in which each arrives."""
        self._share, self._sources = share, sources
        self.forms = dict(sources)
        """In which each node comes about without an exchange."""
        self._uses = Counter[Node]()
        self._sent = {node: node.size for node, form in sources.items() if form}
        """The fewest numbers that must be exchanged to have each node whole."""
        self._ways: dict[_Wanted, _Way] = {}
        self._made: dict[_Wanted, Node] = {
            (x, form): variable(self._shape(x, form), x.dtype) for x, form in sources.items()
        }
        self._tables: dict[Node, ShardedTable] = {}
        """By their lookups and rowwise nodes."""
        self._loops: dict[tuple[Body, tuple[Node, ...]], _Loop] = {}

    def _shape(self, node: Node, form: Form) -> tuple[int, ...]:
        return self._share.shape(node.shape, form) if isinstance(form, Cut) else node.shape

    def follow(self, order: Iterable[Node]) -> None:
        new = [node for node in order if node not in self.forms]
        self._uses.update(x for node in new for x in node.inputs)
        for node in new:
            self.forms[node] = self._form_of(node)
            if self.forms[node]:
                is_cheap = isinstance(node.primitive, Map | View | Reshape | Gather)
                by_inputs = sum(self._sent.get(x, 0) for x in node.inputs) if is_cheap else node.size
                self._sent[node] = min(by_inputs, node.size)

    def _form_of(self, node: Node) -> Form:
        forms = [self.forms[x] for x in node.inputs]
        # Any cut gives the right result, so a guess is safe: noise with as many rows, as a generator's, is the batch's.
        is_noise = isinstance(node.primitive, Reshape) and isinstance(node.inputs[0].primitive, Iota)
        if is_noise and node.shape[:1] == (self._share.rows,):
            return Cut(0)
        if not any(forms):
            return None
        if isinstance(node.primitive, Scan):
            return self._follow_loop(node, node.primitive)
        if _is_linear(node) and all(self.forms[x] == "term" and self._uses[x] == 1 for x in node.inputs):
            return self._note(node, "term", forms)
        if isinstance(node.primitive, Gather | ScatterAdd) and (within := self._follow_places(node)):
            return within
        cuts = [(index, form) for index, form in enumerate(forms) if isinstance(form, Cut)]
        # Where inputs disagree, the smaller ones are put together.
        for index, cut in sorted(cuts, key=lambda each: -node.inputs[each[0]].size):
            if after := self._share.cut_after(node, index, cut):
                return after
            if node.dtype == FLOAT32 and (parts := _parts_of_a_term(node, index, cut)):
                return self._note(node, "term", parts)
            if isinstance(node.primitive, Reduce) and node.primitive.axes[1:]:
                self._reduce_within_rows_first(node, node.primitive, cut)
        return None

    def _note(self, node: Node, form: Form, inputs: Sequence[Form], primitive: Primitive | None = None) -> Form:
        """The node in that form is its primitive of its inputs in theirs."""
        shape, wanted = self._shape(node, form), list(zip(node.inputs, inputs, strict=True))
        self._ways[node, form] = wanted, lambda made: Node(primitive or node.primitive, made, shape, node.dtype)
        return form

    def _follow_places(self, node: Node) -> Cut | None:
        """Where a table is the flattened batch, and each row's indices point into that row."""
        (values, indices), share, gathers = node.inputs, self._share, isinstance(node.primitive, Gather)
        length, rest = divmod((values if gathers else node).shape[0], share.rows)
        table, cut = Cut(0, length), self.forms[indices]
        if cut is None and indices.ndim and indices.shape[0] % share.rows == 0:
            cut = Cut(0, indices.shape[0] // share.rows)
        if rest or not isinstance(cut, Cut) or self.forms[values] not in ([table] if gathers else [cut, None]):
            return None
        if not stay_in_rows(indices, cut, share, length):
            return None
        form = cut if gathers else table
        self._ways[node, form] = (
            [(values, table if gathers else cut), (indices, cut)],
            lambda x: Node(node.primitive, [x[0], x[1] - share.start * length], self._shape(node, form), node.dtype),
        )
        return form

    def _reduce_within_rows_first(self, node: Node, reduce: Reduce, cut: Cut) -> None:
        """A maximum or a count of the batch then takes one number a row from each worker."""
        source, within = node.inputs[0], tuple(axis for axis in reduce.axes if axis != cut.axis)
        shape = [1 if axis in within else size for axis, size in enumerate(source.shape)]
        self.forms[by_row := Node(Reduce(reduce.function, within), [source], shape, node.dtype)] = cut
        across = Reduce(reduce.function, (cut.axis,))
        self._ways[node, None] = [(by_row, None)], lambda made: Node(across, made, node.shape, node.dtype)

    def _follow_loop(self, node: Node, scan: Scan) -> Form:
        if (key := (scan.body, node.inputs)) not in self._loops:
            self._loops[key] = _Loop(self._share, scan.body, node.inputs, self.forms)
        loop = self._loops[key]
        if (found := loop.stacked(scan.value)) is None:
            return None
        return self._note(node, found[0], loop.forms, found[1])

    def take_shards(self, table: ShardedTable) -> dict[Node, Node]:
        """Gives the variable that stands for this worker's rows of each of the table's."""
        shards = {x: variable((table.share.own, *x.shape[1:])) for x in table.variables}
        self._made |= {(x, table.share): shard for x, shard in shards.items()}
        self._tables |= dict.fromkeys([*table.lookups, *table.rowwise], table)
        return shards

    def made(self, wanted: Iterable[_Wanted]) -> list[Node]:
        wanted = list(wanted)
        for each in topological(wanted, lambda each: () if each in self._made else self._way(*each)[0]):
            if each not in self._made:
                needs, make = self._ways[each]
                self._made[each] = make([self._made[need] for need in needs])
        return [self._made[each] for each in wanted]

    def _way(self, node: Node, form: Form | Share) -> _Way:
        if isinstance(form, Share):
            self._plan_shard(node, form)
        elif node in self._tables:
            self._plan_lookup(node, form, self._tables[node].share)
        elif (node, form) not in self._ways:
            if isinstance(form, Cut):
                self._plan_part(node, form)
            else:
                self._plan_whole(node)
        return self._ways[node, form]

    def _plan_whole(self, node: Node) -> None:
        share, own = self._share, self.forms.get(node)
        if isinstance(node.primitive, RowNumbers):
            self._ways[node, None] = (), lambda _: arange(node.size)
        elif isinstance(own, Cut) and self._sent.get(node, node.size) == node.size:
            self._ways[node, None] = [(node, own)], lambda made: joined(made[0], node.shape, own, share)
        elif own == "term":
            self._ways[node, None] = [(node, own)], lambda made: summed(made[0], share)
        elif node.inputs:
            self._note(node, None, [None] * len(node.inputs))
        else:
            self._ways[node, None] = (), lambda _: node

    def _plan_part(self, node: Node, cut: Cut) -> None:
        """Of what is the same on all workers too, such as dropout's mask, only the part is computed."""
        share, is_computed = self._share, self.forms.get(node) in (cut, None) and node not in self._sources
        if is_computed and isinstance(node.primitive, Iota | RowNumbers):
            self._ways[node, cut] = (), lambda _: share.counted(node.size, cut)
        elif is_computed and (cuts := share.cuts_before(node, cut)) is not None:
            self._note(node, cut, cuts, share.primitive(node, cuts))
        else:
            self._ways[node, cut] = [(node, None)], lambda made: share.sliced(made[0], cut)

    def _plan_shard(self, node: Node, rows: Share) -> None:
        """Only those rows are computed of a gradient, too, once the workers have what it follows from."""
        primitive, forms = node.primitive, list[Share | None]()
        if isinstance(primitive, Map) and (node in self._tables or not self.forms[node]):
            forms = [rows] * len(node.inputs)
        elif isinstance(primitive, Gather) and node.inputs[1].ndim and node not in self._tables:
            forms = [None, rows]
        elif isinstance(primitive, View) and not primitive.walks[0].step:
            forms = [None]
        if forms:
            wanted, shape = list(zip(node.inputs, forms, strict=True)), rows.shape(node.shape, Cut(0))
            self._ways[node, rows] = wanted, lambda made: Node(primitive, made, shape, node.dtype)
        else:
            self._ways[node, rows] = [(node, None)], lambda made: rows.sliced(made[0], Cut(0))

    def _plan_lookup(self, node: Node, form: Form, rows: Share) -> None:
        """Each worker gives the rows that it has, for the whole batch."""
        if isinstance(form, Cut):
            self._ways[node, form] = [(node, None)], lambda made: self._share.sliced(made[0], form)
        else:
            wanted: list[_Wanted] = [(node.inputs[0], rows), (node.inputs[1], None)]
            self._ways[node, form] = wanted, lambda made: summed(found_in(made[0], made[1], rows), rows)


def _is_linear(node: Node) -> bool:
    """And no larger than its inputs, so that it is better summed over the workers than they are."""
    match node.primitive:
        case Map("add") | Reduce("add") | Reshape() | View():
            return node.size <= node.inputs[0].size
    return False


def _parts_of_a_term(node: Node, index: int, cut: Cut) -> list[Cut | None] | None:
    """If the node sums over the axis along which that input is cut."""
    match node.primitive:
        case Reduce("add"):
            return [cut]
        case Contract(left, right):
            return Share.along_label((left, right)[index][cut.axis], cut.inner, left, right)
        # The rows of an embedding's gradient are usually far fewer than those of its table, and travel in its place.
        case ScatterAdd() if node.inputs[0].size >= node.size:
            return [cut, cut]
    return None


class _Loop:
    """The body of a scan, for a worker's rows. No exchange takes place inside."""

    def __init__(self, share: Share, body: Body, inputs: Sequence[Node], outside: Mapping[Node, Form]) -> None:
        self._sources: dict[Node, Form] = {}
        for source, x in zip(body.sources, inputs, strict=True):
            cut, turns = outside[x], x.ndim - source.ndim
            self._sources[source] = _moved(cut, -turns) if isinstance(cut, Cut) and cut.axis >= turns else None
        # A state may start from zeros, and takes on the rows after some turns.
        while True:
            self._inside = _Splitter(share, dict(self._sources))
            self._inside.follow(ancestry(body.following, self._sources))
            after = zip(body.states, map(self._inside.forms.get, body.following), strict=True)
            if not (taken := {x: cut for x, cut in after if isinstance(cut, Cut) and not self._sources[x]}):
                break
            self._sources |= taken
        pairs = zip(body.sources, inputs, strict=True)
        self.forms = [_moved(self._sources[source], x.ndim - source.ndim) for source, x in pairs]
        """Of the scan's inputs."""
        states, slices, constants = (
            tuple(self._inside.made((x, self._sources[x]) for x in each))
            for each in (body.states, body.slices, body.constants)
        )
        following = self._inside.made(zip(body.following, map(self._sources.get, body.states), strict=True))
        self._body = Body(states, tuple(following), slices, constants, body.reverse)

    def stacked(self, value: Node) -> tuple[Form, Scan] | None:
        """None if the body mixes rows."""
        self._inside.follow(ancestry([value], self._sources))
        [own] = self._inside.made([(value, form := self._inside.forms[value])])
        if any(isinstance(x.primitive, Summed) for x in ancestry([own, *self._body.following])):
            return None
        return _moved(form, 1), Scan(self._body, own)


def _moved(form: Form, axes: int) -> Form:
    return form._replace(axis=form.axis + axes) if isinstance(form, Cut) else form
