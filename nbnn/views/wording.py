"""Small pieces of text that several views need."""

import re
import sys

# XML and DOT cannot carry these at all, and a line break would spill out of its box.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def variable_name(value: object, default: str) -> str:
    """What the user's notebook calls an object, so that the code that a view shows can be pasted into a cell."""
    variables = vars(sys.modules["__main__"]).copy()
    names = [name for name, each in variables.items() if each is value and not name.startswith("_")]
    return default if default in names or not names else names[0]
