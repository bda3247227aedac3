"""An error's fixes as code to paste. For a failed connection, that is the user's own code with the fix made in it."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any

from asttokens import ASTText

from nbnn.errors import Fix, ShapeError
from nbnn.formats.native.python_source import Speller, Unspellable
from nbnn.inspection.fixes import ConnectionFix
from nbnn.network.chain import Chain
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor
from nbnn.offers.code import offered
from nbnn.offers.names import name_of, unused_name
from nbnn.offers.source import Replacement, Site, edited, origin_of, replacing, site_of, span_of
from nbnn.views.graph.messages import Remedy

_LOOPS = (ast.For, ast.While)
_REPEATERS = (*_LOOPS, ast.ListComp, ast.GeneratorExp)


def remedies_of(error: ShapeError) -> list[Remedy]:
    return [_remedy(fix, error) for fix in error.fixes]


def _remedy(fix: Fix, error: ShapeError) -> Remedy:
    if isinstance(fix, ConnectionFix):
        with suppress(Unspellable):
            return _Rewrite(fix, error).remedy()
    return Remedy(description=fix.description, code=offered(fix.code, **fix.variables))


class _Rewrite:
    """The statement that failed, after the function that it failed in. Raises Unspellable if it sees no way."""

    def __init__(self, fix: ConnectionFix, error: ShapeError) -> None:
        entries = list(_entries(error.__traceback__))
        # nbnn may have called the user's code, as it does a model's constructor. Deeper still is a layer's `build`.
        inferring = (place for place, each in enumerate(entries) if each.tb_frame.f_locals.get("call") is fix.call)
        entries = entries[: next(inferring, 0)]
        callers = [each for each in entries if not _is_nbnns(each)]
        sites = [site_of(each) for each in callers]
        if not sites or (failed := sites[-1]) is None:
            raise Unspellable
        self._fix, self._failed, self._locals = fix, failed, callers[-1].tb_frame.f_locals
        self._in_chain = any(
            each.tb_frame.f_code is Chain.add.__code__ for each in entries[entries.index(callers[-1]) :]
        )
        first = next(filter(None, sites))
        # A loop has changed variables on its way, so it runs again from the top of its cell.
        self._repeats_cell = any(isinstance(each, _LOOPS) for each in _upwards(first.node))
        self._statements = [Site(first.cell, _top_statement(first.node))]
        if self._repeats_cell:
            body = self._statements[0].node.parent.body
            self._statements[:0] = [Site(first.cell, each) for each in body[: body.index(self._statements[0].node)]]
        if (definition := Site(failed.cell, _top_statement(failed.node))) not in self._statements:
            self._statements.insert(0, definition)
        # Where two shapes have to agree, and the line joins other tensors too, which may agree already.
        is_pair = len(error.shapes) == 2 and len(set(map(len, error.shapes))) == 1 and not self._in_chain
        is_adapted = is_pair and len(fix.adapters) == 1 and not fix.changes
        is_in_loop = any(isinstance(each, _LOOPS) for each in _upwards(failed.node))
        is_repeated = (is_in_loop or any(map(_may_repeat, filter(None, sites[:-1])))) and _takes_lines(failed.node)
        self._tested_axes = [axis % len(error.shapes[0]) for axis in error.axes] if is_adapted and is_repeated else []
        self._first_lines: list[str] = []
        self._edits: dict[ASTText, list[Replacement]] = {each.cell: [] for each in self._statements}

    def remedy(self) -> Remedy:
        self._change_settings()
        self._add_adapters()
        pieces = []
        for cell, node in self._statements:
            start, end = span_of(cell, node)
            # A decorator comes before the span of its function.
            start = min([start, *(span_of(cell, each)[0] - 1 for each in getattr(node, "decorator_list", ()))])
            text = edited(cell._text[start:end], self._edits[cell], start)
            pieces.append(text + "\n" * hasattr(node, "name"))
        function = next((each.name for each in _upwards(self._failed.node) if isinstance(each, ast.FunctionDef)), None)
        scope = f", in every call of {function}" if function and any(self._edits.values()) else ""
        scope = ", wherever the shapes at this line differ" if self._tested_axes else scope
        return Remedy(description=self._fix.description + scope, code="\n".join([*self._first_lines, *pieces]))

    def _change_settings(self) -> None:
        changes, call = dict(self._fix.changes), self._fix.call
        for layer in list(changes):
            if not (self._is_made_here(layer) or self._repeats_cell) and name_of(layer):
                line = f"layer.configure({Speller().arguments(**changes.pop(layer))})"
                self._first_lines.append(offered(line, layer=layer))
        if (self._fix.changes or self._fix.twin is None) and all(map(self._is_made_here, changes)):
            for layer, settings in changes.items():
                self._edit_constructor(layer, settings)
        elif self._fix.twin is not None:
            inputs = [self._text(each) for each in self._arguments()]
            arriving = f"[{', '.join(inputs)}]" if call.inputs[1:] else inputs[0]
            self._replace(self._failed.node, f"{self._made(self._fix.twin)}({arriving})")
        else:
            self._configure_on_the_way(changes)

    def _is_made_here(self, layer: Layer) -> bool:
        """Whether the offered code has the call of its constructor, with each argument written out."""
        if (origin := origin_of(layer)) is None:
            return False
        is_plain = all(each.arg for each in origin.node.keywords) and ast.Starred not in map(type, origin.node.args)
        return is_plain and Site(origin.cell, _top_statement(origin.node)) in self._statements

    def _edit_constructor(self, layer: Layer, settings: Mapping[str, Any]) -> None:
        cell, call = origin_of(layer) or self._failed
        given = dict(zip(inspect.signature(type(layer)).parameters, call.args, strict=False))
        given |= {each.arg: each.value for each in call.keywords}
        edits = [replacing(cell, given[name], Speller().value(settings[name])) for name in settings if name in given]
        if added := {name: value for name, value in settings.items() if name not in given}:
            end = max((span_of(cell, each)[1] for each in given.values()), default=span_of(cell, call)[1] - 1)
            edits.append(Replacement(end, end, ", " * bool(given) + Speller().arguments(**added)))
        # A constructor in a loop has made several of the layers.
        self._edits[cell] += [each for each in edits if each[:2] not in (old[:2] for old in self._edits[cell])]

    def _configure_on_the_way(self, changes: Mapping[Layer, Mapping[str, Any]]) -> None:
        """For layers that other code makes: each is reached from a variable, just before the call that failed."""
        tensors = {each: name for name, each in self._locals.items() if isinstance(each, Tensor) and name[0] != "_"}
        for layer, settings in changes.items():
            way = next((name for x, name in tensors.items() if x.layer is layer), None)
            for x, node in zip(self._fix.call.inputs, self._arguments(), strict=True) if way is None else ():
                if way is None and (back := _way_back(x, layer)) is not None:
                    if x not in tensors:
                        tensors[x] = unused_name(Speller().variable(x.layer.kind), [*self._locals, *tensors.values()])
                        self._insert_line(f"{tensors[x]} = {self._text(node)}")
                        self._replace(node, tensors[x])
                    way = tensors[x] + back
            if way is None:
                raise Unspellable
            self._insert_line(f"{way}.layer.configure({Speller().arguments(**settings)})")

    def _add_adapters(self) -> None:
        adapters, call, (cell, node) = self._fix.adapters, self._fix.call, self._failed
        if self._tested_axes:
            self._adapt_where_needed()
            return
        if adapters and not self._in_chain:
            for x, argument in zip(call.inputs, self._arguments(), strict=True):
                if x in adapters:
                    self._replace(argument, f"{self._made(adapters[x])}({self._text(argument)})")
            return
        for adapter in adapters.values():
            origin = origin_of(call.layer)
            if getattr(getattr(node, "func", None), "attr", None) == "add":
                self._insert_line(f"{self._text(node.func)}({self._made(adapter)})")
            elif origin is not None and self._is_made_here(call.layer) and isinstance(origin.node.parent, ast.List):
                start = span_of(cell := origin.cell, origin.node)[0]
                indent = _line_before(cell, start)
                gap = " " if indent.strip() else f"\n{indent}"
                self._edits[cell].append(Replacement(start, start, f"{self._made(adapter)},{gap}"))
            else:
                raise Unspellable

    def _adapt_where_needed(self) -> None:
        ((x, adapter),) = self._fix.adapters.items()
        inputs, arguments = self._fix.call.inputs, self._arguments()
        names = [self._as_variable(node, stem) for node, stem in zip(arguments, ("first", "second"), strict=True)]
        place = next(place for place, each in enumerate(inputs) if each is x)
        own, other = names[place], names[1 - place]
        low, high = min(self._tested_axes), max(self._tested_axes)
        axes = f"{low}" if low == high else f"{low}:{high + 1}"
        # A projection takes its width from the other tensor, which has another in the next pass.
        width = rf"\b(Conv\dD|Dense)\({inputs[1 - place].shape[-1]}\b"
        made = re.sub(width, rf"\1({other}.shape[-1]", self._made(adapter))
        adapted = f"{made}({own}) if {own}.shape[{axes}] != {other}.shape[{axes}] else {own}"
        # The user's own variable may be needed as it is further on.
        fitted = unused_name("fitted", self._locals)
        self._insert_line(f"{fitted} = {adapted}")
        for node, name in zip(arguments, [fitted if each == own else each for each in names], strict=True):
            self._replace(node, name)

    def _as_variable(self, node: ast.expr, stem: str) -> str:
        if isinstance(node, ast.Name):
            return node.id
        name = unused_name(stem, self._locals)
        self._insert_line(f"{name} = {self._text(node)}")
        return name

    def _arguments(self) -> list[ast.expr]:
        """The expression of each input of the call that failed."""
        node = self._failed.node
        given = [node.left, node.right] if isinstance(node, ast.BinOp) else getattr(node, "args", [])
        found = [item for each in given for item in (each.elts if isinstance(each, ast.List | ast.Tuple) else [each])]
        if self._in_chain or len(found) != len(self._fix.call.inputs) or ast.Starred in map(type, found):
            raise Unspellable
        return found

    def _made(self, layer: Layer) -> str:
        *imports, made = offered(Speller().layer(layer)).split("\n")
        self._first_lines[:0] = [each for each in imports if each not in self._first_lines]
        return made

    def _text(self, node: ast.AST) -> str:
        return self._failed.cell.get_text(node, padded=False)

    def _replace(self, node: ast.AST, text: str) -> None:
        self._edits[self._failed.cell].append(replacing(self._failed.cell, node, text))

    def _insert_line(self, line: str) -> None:
        """Before the statement that failed."""
        cell, above = self._failed.cell, list(_upwards(self._failed.node))
        place = next(place for place, each in enumerate(above) if isinstance(each, ast.stmt))
        if not _takes_lines(self._failed.node):
            raise Unspellable
        start = span_of(cell, above[place])[0]
        indent = "" if above[place] is above[-2] else _line_before(cell, start)
        self._edits[cell].append(Replacement(start, start, f"{line}; " if indent.strip() else f"{line}\n{indent}"))


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _is_nbnns(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).startswith("nbnn.")


def _may_repeat(site: Site) -> bool:
    """Whether it stands in a loop, or calls a function that its cell calls elsewhere too."""
    *inner, cell = _upwards(site.node)
    name = getattr(getattr(site.node, "func", None), "id", None)
    calls = [each for each in ast.walk(cell) if isinstance(each, ast.Call) and getattr(each.func, "id", "") == name]
    return len(calls) > 1 or any(isinstance(each, _REPEATERS) for each in inner)


def _takes_lines(node: ast.AST) -> bool:
    """A lambda or a comprehension has variables that no statement can reach."""
    return not any(isinstance(each, ast.Lambda) or hasattr(each, "generators") for each in _upwards(node))


def _upwards(node: Any) -> Iterator[Any]:
    while node is not None:
        yield node
        node = getattr(node, "parent", None)


def _top_statement(node: ast.AST) -> Any:
    return list(_upwards(node))[-2]


def _line_before(cell: ASTText, offset: int) -> str:
    return cell._text[:offset].rpartition("\n")[2]


def _way_back(x: Tensor, layer: Layer) -> str | None:
    """The attributes that lead from a tensor to an earlier one that the layer gave."""
    ways = {x: ""}
    for each in (pending := [x]):
        if each.layer is layer:
            return ways[each]
        for place, earlier in enumerate(each.call.inputs):
            if earlier not in ways:
                ways[earlier] = f"{ways[each]}.call.inputs[{place}]"
                pending.append(earlier)
    return None
