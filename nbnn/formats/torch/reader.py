"""Turns an exported graph into steps that change nothing in place.

PyTorch can do that too, but takes three times as long as for the export, and forgets where gradients stop.
"""

import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from nbnn.formats.importing.source import Ref, Step
from nbnn.formats.torch.exported import WRAPPED, Exported, quiet
from nbnn.formats.torch.formulas import Formula, Symbols, axes_in, renumbered
from nbnn.formats.torch.spellings import UNCHANGED, Call, is_empty, respelt
from nbnn.graph.node import Array
from nbnn.layers.aten.operator import TorchOperator
from nbnn.trees import leaves, mapped

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_IGNORED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "copy", "implicit", "generator"}
_IGNORED |= {"cudnn_enable", "cudnn_enabled", "out_dtype", "is_pinned"}
_ON_NUMBERS = {operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.truediv: "div"}
_KEEPING_ORDER = (UNCHANGED, "to", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "dropout")
_DATA_SIZED = "has a size that depends on data."


@dataclass(eq=False)
class Cell:
    """A tensor, whose present value is `ref`. A view has the `call` that makes it of its base, which is its `x`."""

    ref: Ref
    like: Any
    """A tensor without values, or a symbol for a number."""
    call: Call | None = None
    base_ref: Ref | None = None
    """What the base was when `ref` was worked out."""

    @property
    def shape(self) -> Any:
        return getattr(self.like, "shape", ())


@dataclass
class Reading:
    """What a module computes in one mode. The key of an input is its name, and that of a weight ("stored", name).

    Those keys, and those of sizes and constants, are the same in both modes.
    """

    steps: list[Step] = field(default_factory=list)
    constants: dict[Any, Array] = field(default_factory=dict)
    outputs: dict[tuple[str, ...], Ref] = field(default_factory=dict)
    changed: dict[str, Ref] = field(default_factory=dict)
    """The last value of each buffer that is changed in place."""
    shapes: dict[Step, object] = field(default_factory=dict)
    """Of each step's results."""
    is_time_major: bool = False


def as_array(x: torch.Tensor) -> Array:
    x = x.detach().cpu()
    return np.asarray((x.float() if x.is_floating_point() else x).numpy())


def _type_name(x: Any) -> str:
    names = {torch.float64: "float32", torch.int64: "int32"}
    return names.get(x.dtype, str(x.dtype).removeprefix("torch.")) if torch.is_tensor(x) else "float32"


def _shares_memory(a: Any, b: Any) -> bool:
    return torch.is_tensor(a) and torch.is_tensor(b) and a.untyped_storage()._cdata == b.untyped_storage()._cdata


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls.append((func, args, kwargs or {}, result))
        return result


class Reader:
    """`name_of` gives the name under which a parameter or a buffer is stored, or None for a constant."""

    def __init__(
        self, program: Exported, symbols: Symbols, names: Sequence[str], name_of: Callable[[torch.Tensor], str | None]
    ) -> None:
        self._program, self._symbols, self._names, self._name_of = program, symbols, names, name_of
        self._reading, self._sizes = Reading(), set[object]()
        self._path, self._has_gradients = "", True
        self._stored: dict[str, Cell] = {}

    def read(self) -> Reading:
        graph, reading = self._program.graph_module, self._reading
        likes = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
        lifted = [self._lifted(x, like) for (_, x), like in zip(self._program.lifted, likes, strict=False)]
        inputs = [Cell(Ref(name), like) for name, like in zip(self._names, self._program.inputs, strict=True)]
        outputs = self._walked(graph, [*lifted, *inputs])
        reading.outputs = dict(zip(self._program.output_paths, map(self._value, outputs), strict=True))
        reading.changed = {name: x.ref for name, x in self._stored.items() if x.ref != Ref(("stored", name))}
        return reading

    def _lifted(self, x: torch.Tensor, like: Any) -> Cell:
        if (name := self._name_of(x)) is not None:
            return self._stored.setdefault(name, Cell(Ref(("stored", name)), like))
        array = as_array(x).copy()
        key = ("constant", array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).digest())
        self._reading.constants[key] = array
        return Cell(Ref(key), like)

    def _walked(self, module: Any, inputs: Sequence[Any]) -> Any:
        values: dict[Any, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                path = next(reversed(node.meta.get("nn_module_stack", {}).values()), [""])[0]
                self._path = path.partition("@")[0].removeprefix(WRAPPED).lstrip(".")
                values[node] = self._called(node.target, args, kwargs, node.meta.get("val"))
        return args[0]  # Those of the last node, which is the output.

    def _called(self, target: Any, args: Any, kwargs: Any, result: Any) -> Any:
        name = getattr(target, "__name__", str(target)).partition(".")[0]
        if target is operator.getitem:
            return args[0][args[1]]
        if name == "wrap_with_autocast":
            return self._walked(args[4], args[5:])
        if name == "wrap_with_set_grad_enabled":
            return self._with_gradients(args[0], args[1], args[2:])
        if not any(torch.is_tensor(each) for _, each in leaves(result)):
            return self._number(target, name, args, result)
        if not isinstance(target, torch._ops.OpOverload):
            return self._emitted(Call(name, {"operands": [x for _, x in leaves(args) if isinstance(x, Cell)]}), result)
        arguments, written = _bound(target._schema, args, kwargs)
        name = name if written is None else name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
        calls = respelt(name, arguments, result)
        if isinstance(calls, list):
            return [self._emitted(*pair) for pair in zip(calls, result, strict=True)]
        y = None if _is_known(calls.op) else self._decomposed(name, target, args, kwargs)
        y = self._emitted(calls, result, may_be_view=written is None) if y is None else y
        if written is None:
            return y
        self._write(written, self._value(y), is_tracked=self._has_gradients)
        return written

    def _number(self, target: Any, name: str, args: Any, result: Any) -> Any:
        """A size stays a symbol. What `item` gives is computed with as a tensor."""
        operands = [x for x in args if isinstance(x, Cell)]
        if not (isinstance(result, _SYMBOLIC) and operands) or name.startswith("sym_s") or name == "sym_numel":
            return result
        if name in ("item", "_local_scalar_dense"):
            return Cell(self._step("detach", {"x": self._step("reshape", {"x": operands[0], "shape": ()})}), result)
        if target in _ON_NUMBERS:
            return Cell(self._step(_ON_NUMBERS[target], dict(zip(("x", "other"), args, strict=True))), result)
        return Cell(self._step(name, {"operands": operands}), result)

    def _with_gradients(self, enabled: bool, module: Any, inputs: Sequence[Any]) -> Any:
        outer, self._has_gradients = self._has_gradients, enabled
        results = self._walked(module, inputs)
        self._has_gradients = outer

        def detached(y: Any) -> Any:
            is_new = isinstance(y, Cell) and y not in inputs and torch.is_tensor(y.like) and y.like.is_floating_point()
            return self._emitted(Call("detach", {"x": y}), y.like) if is_new and not enabled else y

        return mapped(detached, results)

    def _decomposed(self, name: str, target: Any, args: Any, kwargs: Any) -> Any:
        """The result by way of simpler operators, if PyTorch has a way and the table has those."""
        functional = getattr(getattr(torch.ops.aten, name, None), target._overloadname, target)
        rule = functional.decompose if functional._can_decompose() else decomposition_table.get(functional)
        cells = {x.like: x for _, x in leaves((args, kwargs)) if isinstance(x, Cell) and torch.is_tensor(x.like)}
        if rule is None or functional._schema.is_mutable:
            return None
        count, (args, kwargs) = len(self._reading.steps), mapped(lambda x: getattr(x, "like", x), (args, kwargs))

        def cells_of(tree: Any) -> Any:
            return mapped(lambda x: cells[x] if torch.is_tensor(x) else x, tree)

        try:
            # In inference mode, operators arrive whole.
            with self._program.inputs[0].fake_mode, torch.inference_mode(), quiet(), _Recorder() as recorder:
                results = rule(*args, **kwargs)
            if any(func is functional for func, *_ in recorder.calls):
                return None
            for func, positional, named, result in recorder.calls:
                made = self._called(func, cells_of(positional), cells_of(named), result)
                pairs = zip(leaves(result), leaves(made), strict=True)
                cells.update({like: cell for (_, like), (_, cell) in pairs if torch.is_tensor(like)})
            results = cells_of(results)
        except Exception:
            return None
        return results if all(_is_known(step.op) for step in self._reading.steps[count:]) else None

    def _emitted(self, call: Call, result: Any, may_be_view: bool = True) -> Any:
        self._note_time_axis(call)
        if isinstance(result, list | tuple):
            refs = self._steps(call.op, call.arguments, result)
            return [Cell(ref, like) for ref, like in zip(refs, result, strict=True)]
        x, ref = call.arguments.get("x"), self._result(call, result)
        if may_be_view and isinstance(x, Cell) and _shares_memory(x.like, result):
            return Cell(ref, result, call, x.ref)
        return Cell(ref, result)

    def _note_time_axis(self, call: Call) -> None:
        role, axis = {"recurrent": ("x", 1), "scaled_dot_product_attention": ("key", -2)}.get(call.op, ("", 0))
        if role and isinstance(rows := self._program.inputs[0].shape[0], torch.SymInt):
            self._reading.is_time_major |= str(call.arguments[role].shape[axis]) == str(rows)

    def _result(self, call: Call, like: Any) -> Ref:
        x = call.arguments.get("x")
        if call.op == UNCHANGED or (call.op == "to" and _type_name(x.like) == _type_name(like)):  # type: ignore[union-attr]
            return self._value(x)  # type: ignore[no-any-return]
        operands = [each.like for _, each in leaves(call.arguments) if isinstance(each, Cell)]
        is_plain = operands and {_type_name(each) for each in (*operands, like)} == {"float32"}
        return self._steps(call.op, call.arguments | ({} if is_plain else {"dtype": _type_name(like)}), [like])[0]

    def _step(self, op: str, arguments: Mapping[str, Any]) -> Ref:
        return self._steps(op, arguments, [None])[0]

    def _steps(self, op: str, arguments: Mapping[str, Any], results: Sequence[Any]) -> list[Ref]:
        refusal, tensors = None, [y for y in results if torch.is_tensor(y)]

        def settled(leaf: Any) -> Any:
            nonlocal refusal
            try:
                return self._value(leaf)
            except LookupError:
                refusal = _DATA_SIZED
                return None

        attributes = mapped(settled, dict(arguments))
        if not all(_has_hint(size) for y in tensors for size in y.shape):
            refusal = _DATA_SIZED
        if not all(_has_hint(size) for _, x in leaves(dict(arguments)) if isinstance(x, Cell) for size in x.shape):
            refusal = None  # An earlier step is to blame.
        if any(y.is_complex() for y in tensors):
            refusal = "computes with complex numbers."
        refs = [Ref(object()) for _ in results]
        self._reading.steps.append(Step(op, (), attributes, [ref.key for ref in refs], self._path, refusal))
        shapes = (
            tuple(size.node.expr if isinstance(size, torch.SymInt) else size for size in y.shape) for y in tensors
        )
        self._reading.shapes[self._reading.steps[-1]] = tuple(shapes)
        return refs

    def _value(self, x: Any) -> Any:
        """What an argument is now, as a step holds it."""
        if isinstance(x, _SYMBOLIC):
            return self._size(self._symbols.formula(x))
        if not isinstance(x, Cell):
            return x if isinstance(x, Ref | bool | int | float | str | None) else str(x)
        if x.call is not None and (base := self._value(x.call.arguments["x"])) != x.base_ref:
            x.ref, x.base_ref = self._result(x.call, x.like), base
        return x.ref

    def _size(self, formula: Formula) -> Any:
        if not isinstance(formula, tuple):
            return formula
        if (key := ("size", formula)) not in self._sizes:
            places = sorted({place for place, _ in axes_in(formula)})
            attributes = {
                "formula": renumbered(formula, places),
                "tensors": [Ref(self._names[each]) for each in places],
            }
            self._reading.steps.append(Step("size", (), attributes, [key]))
            self._sizes.add(key)
        return Ref(key)

    def _write(self, x: Cell, value: Ref, is_tracked: bool) -> None:
        """A view passes the change on to its base, where all other views see it."""
        if is_empty(x):
            return
        if x.call is None:
            name = next((name for name, cell in self._stored.items() if cell is x), None)
            if name is not None and self._program.is_training:  # A prediction changes no state.
                value = self._step(
                    "assign", {"buffer": Ref(("stored", name)), "value": self._step("detach", {"x": value})}
                )
            elif not is_tracked and x.like.is_floating_point():
                value = self._step("overwrite", {"x": x, "value": value})
            x.ref = value
            return
        base, is_tracked = x.call.arguments["x"], is_tracked and x.call.op != "detach"
        self._write(base, self._put_back(x.call, base, value), is_tracked)
        if is_tracked:
            x.ref, x.base_ref = value, base.ref

    def _put_back(self, view: Call, base: Cell, value: Ref) -> Ref:
        if view.op in (UNCHANGED, "to", "detach"):
            return value
        if view.op in _KEEPING_ORDER:
            return self._step("reshape", {"x": value, "shape": base.shape})
        if view.op == "transpose":
            return self._step("transpose", view.arguments | {"x": value})
        if view.op in ("slice", "select"):
            return self._result(Call(f"{view.op}_scatter", view.arguments | {"src": value}), base.like)
        places = self._step(view.op, view.arguments | {"x": self._step("positions", {"x": base})})
        return self._result(Call("put", {"x": base, "index": places, "source": value}), base.like)


def _has_hint(size: Any) -> bool:
    return not isinstance(size, torch.SymInt) or size.node.hint is not None


def _is_known(op: str) -> bool:
    return op == UNCHANGED or op in TorchOperator.table


def _bound(schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Cell | None]:
    """All arguments by name, and the one that is changed in place."""
    arguments, written = {}, None
    for place, each in enumerate(schema.arguments):
        value = args[place] if place < len(args) else kwargs.get(each.name, each.default_value)
        if each.alias_info is not None and each.alias_info.is_write and isinstance(value, Cell) and written is None:
            written = value
        if not each.is_out and each.name not in _IGNORED:
            arguments["x" if each.name in ("self", "input") else each.name] = value
    return arguments, written
