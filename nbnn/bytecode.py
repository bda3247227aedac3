"""Reads from a function's bytecode which variables and attributes it uses."""

import dis
from functools import lru_cache
from operator import or_
from types import CodeType
from typing import NamedTuple

_ADDING = {"append", "appendleft", "extend", "insert", "add", "update"}
_CHANGING = {
    *_ADDING,
    "setdefault",
    "pop",
    "popleft",
    "popitem",
    "remove",
    "clear",
    "reverse",
    "sort",
    "rotate",
    "fill",
}
_STORES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


class Uses(NamedTuple):
    """With those of the functions inside it."""

    names: frozenset[str]
    """Of variables and of attributes."""
    globals: frozenset[str]
    assigned: frozenset[str]
    filled: frozenset[str]
    """The variables whose objects it writes to, which others may be reading."""
    read: frozenset[str]
    """The attributes that it loads for more than to add to them, as `self.count += 1` and `self.log.append(x)` do."""
    written: frozenset[str]
    """The attributes that it assigns or adds to."""
    needs_its_globals: bool
    has_effects: bool
    """Whether it may change an object, or imports."""


@lru_cache(maxsize=1024)
def variables_read_by(code: CodeType) -> Uses:
    steps = list(dis.get_instructions(code))

    def named(*kinds: str, at: set[object] | None = None) -> frozenset[str]:
        return frozenset(x.argval for x in steps if x.opname in kinds and (at is None or _start_of(x) in at))

    def starts(methods: set[str]) -> set[object]:
        """In `log.append(x)`, `counts[0] += 1` and `state.seen = x`, the write begins where the variable does."""
        return {_start_of(x) for x in steps if x.opname in _STORES or (x.opname in _ATTRIBUTES and x.argval in methods)}

    changes, additions, loaded = starts(_CHANGING), starts(_ADDING), named("LOAD_GLOBAL", "LOAD_NAME")
    assigned = named("STORE_DEREF", "STORE_GLOBAL")
    is_in_place = any(x.opname == "BINARY_OP" and x.argrepr.endswith("=") for x in steps)
    uses = Uses(
        names=frozenset(code.co_names),
        globals=loaded,
        assigned=assigned,
        filled=named("LOAD_GLOBAL", "LOAD_DEREF", at=changes),
        read=named(*_ATTRIBUTES, at=set(map(_start_of, steps)) - additions),
        written=named(*_ATTRIBUTES, "STORE_ATTR", at=additions),
        needs_its_globals="globals" in loaded or bool(named("STORE_GLOBAL")),
        has_effects=bool(changes or assigned or named("IMPORT_NAME")) or is_in_place,
    )
    for each in code.co_consts:
        uses = joined(uses, variables_read_by(each)) if isinstance(each, CodeType) else uses
    return uses


def joined(first: Uses, second: Uses) -> Uses:
    return Uses._make(map(or_, first, second))


def _start_of(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


NO_USES = variables_read_by((lambda: None).__code__)
