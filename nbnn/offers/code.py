"""Turns a template into code that runs as it stands in the notebook."""

import ast
import re
import sys
from typing import NamedTuple

from asttokens import ASTText

from nbnn.offers.expressions import Expression
from nbnn.offers.names import name_where, notebook_variables, running_shell, unused_name, variable_of
from nbnn.offers.source import edited, replacing

_MODULES = {"nbnn": "nbnn", "L": "nbnn.layers", "ops": "nbnn.ops", "np": "numpy"}
_LONGEST_REMINDER = 60

UNKNOWN = object()
"""For a name in a template whose value nbnn does not have."""


class Successor(NamedTuple):
    """For a name that a template assigns: it takes over the variable that holds `value`, if one does."""

    value: object


def offered(template: str, /, **values: object) -> str:
    """`template` is Python, and each of `values` is what one of its names stands for: an object or an `Expression`.

    One that the notebook cannot name becomes a placeholder such as `<x>`. That is a syntax error, so no line of the
    code runs until it is filled in. Other names that the template assigns replace no variable of the notebook's.
    `nbnn`, `L`, `ops` and `np` are imported if need be. A script gets the template.
    """
    if running_shell() is None:
        return template
    source = ASTText(template)
    nodes = list(ast.walk(source.tree))
    uses = [each for each in nodes if isinstance(each, ast.Name)]
    imported = {each.asname or each.name for each in nodes if isinstance(each, ast.alias)}
    assigned = {each.id for each in uses if isinstance(each.ctx, ast.Store)}
    used, spelt, imports = dict.fromkeys(each.id for each in uses), dict[str, str](), []
    for name in used:
        value = values.get(name, Successor(UNKNOWN) if name in assigned else None)
        if isinstance(value, Successor):
            spelt[name] = variable_of(value.value, name) or unused_name(name, {*used, *spelt.values()} - {name})
        elif name in values:
            spelt[name] = _spelled(value, name)
        elif name in _MODULES and name not in imported:
            spelt[name], lines = _module(name)
            imports += lines
    code = edited(template, [replacing(source, each, spelt[each.id]) for each in uses if each.id in spelt])
    header = re.match(r"(#.*\n)*", code)
    assert header is not None
    return header[0] + "\n".join([*dict.fromkeys(imports), code[header.end() :]])


def _spelled(value: object, name: str) -> str:
    if not isinstance(value, Expression):
        return name_where(lambda each: each is value, name) or f"<{name}>"
    was = " ".join(value.source.split())[:_LONGEST_REMINDER]
    return value.spelled() or (f"<{name}: what {was} was>" if was not in ("", name) else f"<{name}, as it was>")


def _module(name: str) -> tuple[str, list[str]]:
    """Its expression, and the import that that needs."""
    package, dot, part = _MODULES[name].partition(".")
    if own := variable_of(sys.modules[_MODULES[name]], name):
        return own, []
    if own := variable_of(sys.modules[package], package):
        return own + dot + part, []
    alias = unused_name(package) if package in notebook_variables() else package
    return alias + dot + part, [f"import {package}" + f" as {alias}" * (alias != package)]
