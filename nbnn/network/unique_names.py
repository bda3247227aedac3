"""Makes a name unique by numbering it."""

from collections.abc import Container
from itertools import count


def numbered(name: str, *avoided: Container[str]) -> str:
    """The first of name_2, name_3 and so on that is in none of them."""
    candidates = (f"{name}_{number}" for number in count(2))
    return next(each for each in candidates if not any(each in names for names in avoided))
