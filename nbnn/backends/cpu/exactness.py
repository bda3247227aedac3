"""Finds the products whose rounding decides something, as when ReLU's gradient asks if a sum of zeros is above zero."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum

from nbnn.compiler.kernel import Kernel, Storage
from nbnn.compiler.loop import Loop, Step

_DECIDING = {"less", "less_equal", "equal", "not_equal", "floor", "cast"}


class Need(IntEnum):
    """What the users of a value ask of it, before another sum blurs it."""

    NOTHING = 0
    CLOSENESS = 1
    """Small integers must stay exact."""
    UNKNOWN = 2
    """It is kept for another program, which may compare it."""
    ZEROS = 3
    """A sum of zeros must be 0."""
    TIES = 4
    """Equal terms must give equal sums."""


def needs_of(steps: Sequence[Step], of_results: Need) -> dict[Step, Need]:
    """What is asked of each product. `of_results` is what is asked of the values that variables are given."""
    stored: defaultdict[Storage | None, Need] = defaultdict(lambda: Need.NOTHING)
    found: dict[Step, Need] = {}
    signs = {storage for step in steps if isinstance(step, Kernel) for storage in _stored_signs(step)}
    for kernel in reversed(steps):
        if isinstance(kernel, Loop):
            # Any turn may compare what it reads.
            stored.update(dict.fromkeys(kernel.read_storages if kernel.steps else (), Need.TIES))
            continue
        needs = [Need.NOTHING] * len(kernel.body)
        for place, each in reversed(list(enumerate(kernel.body))):
            storage, need = each.access and each.access.storage, needs[place]
            if each.op == "load":
                stored[storage] = max(stored[storage], need)
            elif each.writes:
                need = max(stored[storage], Need.NOTHING if storage and storage.is_temporary else of_results)
            elif each.op in _DECIDING:
                need = Need.ZEROS if any(kernel.body[arg].op == "literal" for arg in each.args) else Need.TIES
            elif need == Need.UNKNOWN and (each.number if each.op == "fold" else each.op) in ("maximum", "minimum"):
                need = Need.TIES  # A backward program will ask which one it was.
            elif each.op == "fold" and each.number == "add":
                # A binary layer must give the integers that its packed form counts, whoever uses them.
                least = Need.NOTHING if signs.isdisjoint(kernel.read_storages) else Need.CLOSENESS
                found[kernel], need = max(need, least), Need.NOTHING
            elif each.op == "subtract" and need == Need.ZEROS and _is_computed(kernel, each.args[1]):
                need = Need.CLOSENESS  # Less the batch's mean, zeros are no longer special.
            for arg in each.args if need else ():
                needs[arg] = max(needs[arg], need)
    return found


def _stored_signs(kernel: Kernel) -> Iterator[Storage | None]:
    """The storages that it fills with a choice between two numbers."""
    for write in map(kernel.body.__getitem__, kernel.writes):
        value = kernel.body[write.args[0]]
        if value.op == "where" and all(kernel.body[arg].op == "literal" for arg in value.args[1:]):
            yield write.access and write.access.storage


def _is_computed(kernel: Kernel, place: int) -> bool:
    access = kernel.body[place].access
    return bool(access and access.storage and access.storage.is_temporary)
