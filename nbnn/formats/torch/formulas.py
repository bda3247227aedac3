"""PyTorch's symbolic sizes, and what it has assumed of them, as formulas of the inputs' axes."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from traceback import FrameSummary
from typing import Any, NamedTuple

import sympy
import torch

from nbnn.formats.torch.example import Axis
from nbnn.formats.torch.substitutes import OWN_FOLDERS
from nbnn.graph.node import variable
from nbnn.graph.sizes import free_axis
from nbnn.layers.imported.operator import worked_out

Formula = Any
"""As `TableOperator` reads them."""

_FOLDED = {"Add": "add", "Mul": "mul", "Max": "max", "Min": "min", "And": "min", "Or": "max"}
_NAMED = {
    **dict.fromkeys(["FloorDiv", "CleanDiv"], "floordiv"),
    **dict.fromkeys(["Mod", "PythonMod"], "mod"),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], "pow"),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], "truediv"),
    **dict.fromkeys(["FloorToInt", "floor"], "floor"),
    **dict.fromkeys(["CeilToInt", "ceiling"], "ceil"),
    "RoundToInt": "round",
    "ToFloat": "float",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "Abs": "abs",
    "Equality": "eq",
    "LessThan": "le",
}
_SPELT: dict[str, Callable[..., Formula]] = {
    "Identity": lambda x: x,
    "Not": lambda x: ("sub", 1, x),
    "Unequality": lambda a, b: ("sub", 1, ("eq", a, b)),
    "GreaterThan": lambda a, b: ("le", b, a),
    "StrictLessThan": lambda a, b: ("sub", 1, ("le", b, a)),
    "StrictGreaterThan": lambda a, b: ("sub", 1, ("le", a, b)),
    "TruncToInt": lambda x: ("where", ("le", 0, x), ("floor", x), ("ceil", x)),
}


class Condition(NamedTuple):
    formula: Formula
    wording: str
    is_users: bool
    """Whether it comes from the module's own code, and not from PyTorch's."""
    is_doubtful: bool
    """Whether it may make no difference: it only excludes a size of 1, or a coincidence in the layout of memory."""


def axes_in(formula: Formula) -> set[Axis]:
    if not isinstance(formula, tuple):
        return set()
    return {formula[1:]} if formula[0] == "axis" else set().union(*map(axes_in, formula[1:]))


def renumbered(formula: Formula, places: Sequence[int]) -> Formula:
    """For a list of just the inputs at these places."""
    if not isinstance(formula, tuple):
        return formula
    name, *parts = formula
    return (
        (name, places.index(parts[0]), parts[1]) if name == "axis" else (name, *(renumbered(x, places) for x in parts))
    )


def holds(condition: Condition, tensors: Sequence[Any]) -> bool:
    return bool(worked_out(condition.formula, tensors))


class Symbols:
    """Those of one exported graph."""

    def __init__(self, inputs: Sequence[Any], names: Sequence[str]) -> None:
        self._ranks = {name: x.ndim for name, x in zip(names, inputs, strict=True)}
        self._environment = inputs[0].fake_mode.shape_env
        sizes = {(place, axis): size for place, x in enumerate(inputs) for axis, size in enumerate(x.shape)}
        self._sizes = {axis: size.node for axis, size in sizes.items() if isinstance(size, torch.SymInt)}
        self._formulas: dict[Any, Formula] = {}
        for axis, size in self._sizes.items():
            self._formulas.setdefault(size._expr, ("axis", *axis))
        for axis, size in self._sizes.items():
            # A size that is known to be a multiple of 16 may have become 16 times a new symbol.
            if len(unknown := size.expr.free_symbols - self._formulas.keys()) == 1:
                times, offset = map(int, sympy.Poly(size.expr, *unknown).all_coeffs())
                self._formulas[unknown.pop()] = ("floordiv", ("sub", ("axis", *axis), offset), times)

    @property
    def free(self) -> dict[Axis, Formula]:
        """The axes that have stayed free, each with its formula. Equal ones have the same."""
        return {axis: self.formula(size.expr) for axis, size in self._sizes.items() if size.expr.free_symbols}

    def formula(self, size: Any) -> Formula:
        """It raises LookupError for a size that depends on data."""
        size = sympy.sympify(size.node.expr if hasattr(size, "node") else size)
        if size.is_Number or size in (sympy.true, sympy.false):
            return int(size) if size.is_Integer else float(size) if size.is_Number else int(bool(size))
        if size.is_Symbol:
            return self._formulas[size]
        kind, parts = type(size).__name__, [self.formula(each) for each in size.args]
        if kind in _FOLDED:
            return reduce(lambda a, b: (_FOLDED[kind], a, b), parts)
        return (_NAMED[kind], *parts) if kind in _NAMED else _SPELT[kind](*parts)

    def conditions(self) -> Iterator[Condition]:
        """What the graph was traced for, but for what PyTorch itself checks of its arguments or their layout."""
        fixed = {size._expr: size.expr for size in self._sizes.values() if not size.expr.free_symbols}
        for guard in self._environment.guards:
            test, frame = guard.expr.xreplace(fixed), guard.sloc.framework_loc
            if not test.free_symbols or not test.free_symbols <= self._formulas.keys():
                continue
            is_users = isinstance(frame, FrameSummary) and not frame.filename.startswith(OWN_FOLDERS)
            if is_users or not ("shape_check" in str(frame) or "Indicator" in str(test)):
                wording = self._worded(test)
                wording += f" (line {frame.lineno} of {Path(frame.filename).name})" if is_users else ""
                is_doubtful = _only_excludes_one(test) or (isinstance(test, sympy.Ne) and not is_users)
                yield Condition(self.formula(test), wording, is_users, is_doubtful)

    def _worded(self, test: Any) -> str:
        if isinstance(test, sympy.Rel):
            return f"{self._worded(test.lhs)} {test.rel_op} {self._worded(test.rhs)}"
        labels = [[f"{name}.shape[{axis}]" for axis in range(rank)] for name, rank in self._ranks.items()]
        return str(worked_out(self.formula(test), [variable(list(map(free_axis, each))) for each in labels]))


def _only_excludes_one(test: Any) -> bool:
    if not isinstance(test, sympy.Rel):
        return False
    test = test.reversed if test.lhs.is_number else test
    return (test.rel_op, test.rhs) in (("!=", 0), ("!=", 1), (">", 0), (">", 1), (">=", 1), (">=", 2))
