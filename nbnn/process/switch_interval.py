"""After each call that releases the GIL, a cell of pure Python keeps it for 5 ms. A run of such calls cannot wait."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_INTERVAL = 0.0002
# Python cuts an interval down to whole microseconds, so a rounding error would take one off each time.
_ROUNDING = 0.5e-6


@contextmanager
def hurried() -> Iterator[None]:
    """Of uses that overlap, the first one counts."""
    usual = sys.getswitchinterval()
    if usual <= _SWITCH_INTERVAL + _ROUNDING:
        yield
        return
    sys.setswitchinterval(_SWITCH_INTERVAL)
    short = sys.getswitchinterval()
    try:
        yield
    finally:
        # Unless the cell has set its own meanwhile.
        if sys.getswitchinterval() == short:
            sys.setswitchinterval(usual + _ROUNDING)
