"""Rewrites the code of an error's fixes in the notebook's own variables, so that it runs when pasted."""

import ast
import sys

from nbnn import layers
from nbnn.errors import Fix, ShapeError
from nbnn.views.graph.messages import Remedy
from nbnn.views.wording import variable_name


def remedies_of(error: ShapeError, model: object = None) -> list[Remedy]:
    """`model` is that of the view in which an edit was refused."""
    # Only an error that ended a cell can be reached from the next one.
    is_reachable = getattr(sys, "last_value", None) is error
    return [
        Remedy(description=fix.description, code=_pastable(fix, place if is_reachable else None, model))
        for place, fix in enumerate(error.fixes)
    ]


def _pastable(fix: Fix, place: int | None, model: object) -> str:
    values = {**fix.variables, **({} if model is None else {"model": model})}
    uses = [node for node in ast.walk(ast.parse(fix.code)) if isinstance(node, ast.Name)]
    used, taken = {node.id for node in uses}, set(vars(sys.modules["__main__"]))
    spelt, setup = {}, []
    if "L" in used:
        spelt["L"] = variable_name(layers, "nbnn.layers")
        if spelt["L"] == "nbnn.layers" and "nbnn" not in taken:
            setup.append("import nbnn")
    for name in (name for name in values if name in used):
        spelt[name] = variable_name(values[name], "") or name
        if place is not None and not variable_name(values[name], ""):
            while spelt[name] in taken:
                spelt[name] += "_"
            taken.add(spelt[name])
            setup += ["import sys", f'{spelt[name]} = sys.last_value.fixes[{place}].variables["{name}"]']
    # The parser counts columns in bytes. From the right, so that each replacement leaves the others in place.
    lines = fix.code.encode().splitlines()
    for node in sorted(uses, key=lambda node: -node.col_offset):
        line, name = lines[node.lineno - 1], spelt.get(node.id, node.id)
        lines[node.lineno - 1] = line[: node.col_offset] + name.encode() + line[node.end_col_offset :]
    return "\n".join([*dict.fromkeys(setup), *(line.decode() for line in lines)])
