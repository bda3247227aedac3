"""Places in the source of the notebook's cells, and edits of source that keep its layout and comments."""

import ast
import sys
import weakref
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from types import FrameType, TracebackType
from typing import Any, NamedTuple

import executing
from asttokens import ASTText

from nbnn.offers.names import running_shell


class Replacement(NamedTuple):
    start: int
    end: int
    text: str


class Site(NamedTuple):
    """An expression in a cell. Its node, and each above it, has a `parent`."""

    cell: ASTText
    node: Any


_ORIGINS: weakref.WeakKeyDictionary[object, Site] = weakref.WeakKeyDictionary()


def site_of(place: FrameType | TracebackType) -> Site | None:
    """What is being evaluated there, if that was written in the notebook."""
    frame, last = (place.tb_frame, place.tb_lasti) if isinstance(place, TracebackType) else (place, place.f_lasti)
    if (shell := running_shell()) is None or frame.f_globals is not shell.user_global_ns:
        return None
    # By its columns, since `Source.executing` gives up on a cell's line that has several statements.
    return _site_at(executing.Source.for_frame(frame), next(islice(frame.f_code.co_positions(), last // 2, None)))


@lru_cache(maxsize=64)
def _site_at(source: executing.Source, position: tuple[int | None, ...]) -> Site | None:
    """Remembered, since a loop may make thousands of layers in one place."""
    line, end_line, column, end_column = position
    nodes = (node for each in source.statements_at_line(end_line or 0) for node in ast.walk(each))
    operations = (node for node in nodes if isinstance(node, ast.Call | ast.BinOp))
    ending = [node for node in operations if (node.end_lineno, node.end_col_offset) == (end_line, end_column)]
    # Python takes a method's call over several lines to begin at the method's name.
    exact = [node for node in ending if (node.lineno, node.col_offset) == (line, column)]
    found = exact or [node for node in ending if isinstance(node, ast.Call) and node.lineno != line]
    return Site(source.asttext(), found[0]) if found else None


def note_origin(made: object) -> None:
    """Remember the call that is making it. The constructor must call this itself."""
    if (site := site_of(sys._getframe(2))) is not None and isinstance(site.node, ast.Call):
        _ORIGINS[made] = site


def origin_of(made: object) -> Site | None:
    return _ORIGINS.get(made)


def span_of(source: ASTText, node: ast.AST) -> tuple[int, int]:
    """Before Python 3.12, that of a part of an f-string is empty."""
    return source.get_text_range(node, padded=False)


def replacing(source: ASTText, node: ast.AST, text: str) -> Replacement:
    return Replacement(*span_of(source, node), text)


def edited(text: str, replacements: Iterable[Replacement], offset: int = 0) -> str:
    """`text` is the part of the source from `offset` on. Those that lie outside it are passed over."""
    inside = [each for each in replacements if offset <= each.start <= each.end <= offset + len(text)]
    # From the right, so that each leaves the others in place. Insertions at one place keep their order.
    for start, end, new in sorted(inside, key=lambda each: each[:2])[::-1]:
        text = text[: start - offset] + new + text[end - offset :]
    return text
