"""The few kinds of mark that a picture is made of. Their roles become CSS classes, by which a theme recolours them."""

import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from nbnn.views.graph.layout import Frame, Point, Size

Role = Literal["paper", "ink", "faint", "line", "accent", "on-accent", "alarm"]

LIGHT_THEME: dict[Role, str] = {
    "paper": "#ffffff",
    "ink": "#1f2328",
    "faint": "#59636e",
    "line": "#9aa3ad",
    "on-accent": "#ffffff",
    "alarm": "#cc3311",
}


@dataclass(frozen=True)
class Rectangle:
    frame: Frame
    radius: float
    fill: Role
    opacity: float = 1
    outline: Role | None = None
    thickness: float = 1
    dashed: bool = False
    part: str = ""
    """What the widget finds it by."""


@dataclass(frozen=True)
class Text:
    text: str
    at: Point
    """On the baseline."""
    size: float
    role: Role
    anchor: Literal["start", "middle", "end"] = "start"
    bold: bool = False
    stress: tuple[tuple[int, int], ...] = ()
    """The characters that stand out as an alarm."""
    part: str = ""

    def pieces(self) -> list[tuple[str, bool]]:
        """Each with whether it is stressed."""
        cuts = pairwise([0, *(end for span in self.stress for end in span), len(self.text)])
        return [(self.text[start:stop], place % 2 == 1) for place, (start, stop) in enumerate(cuts)]


@dataclass(frozen=True)
class Curve:
    points: list[Point]
    role: Role = "line"


@dataclass(frozen=True)
class Arrowhead:
    points: list[Point]
    role: Role = "line"


Mark = Rectangle | Text | Curve | Arrowhead


@dataclass(frozen=True)
class Group:
    kind: Literal["wires", "shape", "layer", "region", "heading"]
    marks: list[Mark]
    accent: str = LIGHT_THEME["line"]
    tooltip: str = ""
    key: str = ""
    """Of the part that it pictures. A shape has those of its two ends."""

    def colour(self, role: Role) -> str:
        return LIGHT_THEME.get(role, self.accent)


@dataclass(frozen=True)
class Picture:
    size: Size
    description: str
    groups: list[Group]


def text_width(text: str, size: float) -> float:
    """An estimate for Helvetica and its kin, on the wide side. The true font is known only to the browser."""
    return size * sum(map(_character_width, text))


def _character_width(character: str) -> float:
    if character in " ,.:;·()|!'ijlftI":
        return 0.32
    if character in "mwMW@%" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    if character in "+=\N{MULTIPLICATION SIGN}":  # As wide as in DejaVu Sans, which Linux often falls back on.
        return 0.84
    return 0.72 if character.isupper() else 0.58
