"""Remembers what follows from a kernel's form: its loops, its body, and what kind of storages it has.

So a model's equal blocks are worked out once, and so are those that an edit has left alone. A function here is given a
stand-in that is made from the key, and therefore cannot depend on more than the key holds.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from nbnn.compiler.kernel import Access, Instruction, Kernel, Storage
from nbnn.graph.node import variable

T = TypeVar("T")

_MOST_KNOWN = 2048
_ANY_VARIABLE: dict[str, Any] = {"variable": variable(()), "table": None}

_known: dict[Hashable, Any] = {}


def renew(compiler: str) -> None:
    """Forget what a compiler with another digest has found, as one with other thresholds has."""
    if compiler not in _known or len(_known) > _MOST_KNOWN:
        _known.clear()
        _known[compiler] = None


def by_form(function: Callable[..., T], kernel: Kernel, *settings: Hashable) -> T:
    """`function(kernel, *settings)`, where that refers to no storage."""
    return _found(function, kernel, settings)[1]  # type: ignore[no-any-return]


def rewritten_by_form(
    function: Callable[..., Sequence[Sequence[Kernel]]], kernel: Kernel, *settings: Hashable
) -> list[list[Kernel]]:
    """The same for lists of kernels that do the work of the one given. Each use gets temporaries of its own."""
    stand_in, lists = _found(function, kernel, settings)
    own: dict[Storage | None, Storage | None] = dict(zip(stand_in.storages, kernel.storages, strict=True))

    def for_this_use(made: Kernel) -> Kernel:
        own.update({each: replace(each) for each in made.storages if each not in own})
        body = made.with_accesses(lambda x: Access(own.get(x.storage), x.offset, x.strides)).body
        result = Kernel(made.outer, made.inner, body, kernel.origins)
        vars(result)["form"] = made.form
        return result

    return [[kernel if each is stand_in else for_this_use(each) for each in made] for made in lists]


def _found(function: Callable[..., Any], kernel: Kernel, settings: tuple[Hashable, ...]) -> tuple[Kernel, Any]:
    # Storages can change, so they are looked at each time.
    kinds = tuple([tuple((vars(x) if x.is_temporary else vars(x) | _ANY_VARIABLE).values()) for x in kernel.storages])
    if (found := _known.get(key := (function, kernel.form, kinds, settings))) is None:
        storages, (outer, inner, body) = [*(Storage(*kind) for kind in kinds), None], kernel.form
        instructions = (
            Instruction(op, dtype, args, at and Access(storages[at[0]], *at[1:]), number)
            for op, dtype, args, at, number in body
        )
        stand_in = Kernel(outer, inner, tuple(instructions))
        found = _known[key] = stand_in, function(stand_in, *settings)
    return found
