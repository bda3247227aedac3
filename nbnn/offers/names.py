"""What the notebook calls an object: a variable, or a short way from one, such as `form.runs[0].model`."""

import json
import keyword
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import singledispatch
from itertools import islice
from types import SimpleNamespace
from typing import Any

_MOST_PARTS, _MOST_STEPS, _MOST_EXAMINED = 200, 5, 20_000
_IPYTHONS_OWN = ("In", "Out")

Parts = Iterable[tuple[str, object]]


def running_shell() -> Any:
    """IPython's shell. In a script there is none, and IPython is not even imported."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def notebook_variables() -> dict[str, Any]:
    """A copy, since a cell may be running. A script has none."""
    shell = running_shell()
    return {} if shell is None else dict(shell.user_ns)


def name_of(value: object) -> str | None:
    return name_where(lambda each: each is value)


def variable_of(value: object, preferred: str = "") -> str | None:
    names = [name for name, each in notebook_variables().items() if each is value and _is_public(name)]
    return preferred if preferred in names else next(iter(names), None)


def name_where(matches: Callable[[object], bool], preferred: str = "") -> str | None:
    """The shortest expression whose value matches. What only a cell's output holds comes last."""
    variables = notebook_variables()
    if preferred in variables and matches(variables[preferred]):
        return preferred
    own = [(name, each) for name, each in variables.items() if _is_public(name) and name not in _IPYTHONS_OWN]
    outputs = variables.get("Out")
    shown = [(f"Out[{count}]", each) for count, each in dict(outputs).items()] if isinstance(outputs, dict) else []
    return next((name for roots in (own, shown) for name, each in _reachable(roots) if matches(each)), None)


def unused_name(stem: str, taken: Iterable[str] = ()) -> str:
    names = {*notebook_variables(), *taken}
    return next(name for count in range(1, len(names) + 2) if (name := stem + f"_{count}" * (count > 1)) not in names)


@singledispatch
def parts_of(value: object) -> Parts:
    """What it holds, each with the text that leads there. No property is read: one might wait, or do anything."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__ if isinstance(kind.__module__, str)}
    if type(value) is not SimpleNamespace and not packages & {"nbnn", "__main__"}:
        return ()
    attributes = dict(getattr(value, "__dict__", ()))
    return [(f".{name}", each) for name, each in attributes.items() if _is_public(name)]


@parts_of.register(list)
@parts_of.register(tuple)
def _items(value: list[object] | tuple[object, ...]) -> Parts:
    return [(f"[{place}]", each) for place, each in enumerate(islice(value, _MOST_PARTS))]


@parts_of.register(dict)
def _entries(value: dict[object, object]) -> Parts:
    entries = list(islice(dict.items(value), _MOST_PARTS))
    return [(f"[{json.dumps(key, ensure_ascii=False)}]", each) for key, each in entries if type(key) in (str, int)]


def _reachable(roots: Parts) -> Iterator[tuple[str, object]]:
    pending, seen = deque((name, each, 0) for name, each in roots), set[int]()
    while pending:
        name, value, steps = pending.popleft()
        yield name, value
        if steps < _MOST_STEPS and id(value) not in seen and len(seen) + len(pending) < _MOST_EXAMINED:
            seen.add(id(value))
            # By its true type, since asking a proxy for its class may wake it.
            parts = parts_of.dispatch(type(value))(value)
            pending += ((name + way, part, steps + 1) for way, part in parts if not is_literal(part))


def is_literal(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _is_public(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not (name.startswith("_") or keyword.iskeyword(name))
