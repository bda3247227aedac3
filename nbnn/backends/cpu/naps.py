"""The short sleep of a thread that waits. Code gets the system's functions by address, and so links to nothing."""

import ctypes
import sys
from typing import Any, cast

from nbnn.backends.cpu.code import Code, Value

MICROSECONDS = 50
PARAMETERS = "ptr %calls"
WINDOWS_CALLS = ("CreateWaitableTimerExW", "SetWaitableTimer", "WaitForSingleObject", "CloseHandle", "SwitchToThread")
_HIGH_RESOLUTION, _TIMER_ALL_ACCESS, _FOR_EVER = 2, 0x1F0003, -1


def address_of(function: Any) -> int:
    return cast(int, ctypes.cast(function, ctypes.c_void_p).value)


class Nap:
    """A native function and its one argument."""

    def __init__(self, on_timer: int) -> None:
        """`on_timer` is the address of the code that `emit_timer_nap` gives."""
        if sys.platform == "win32":
            calls = [address_of(ctypes.windll.kernel32[name]) for name in WINDOWS_CALLS]
            self._calls = (ctypes.c_int64 * len(calls))(*calls)
            self.function, self.argument = on_timer, ctypes.addressof(self._calls)
        else:
            self.function, self.argument = address_of(ctypes.CDLL(None).usleep), MICROSECONDS


def emit_timer_nap() -> Code:
    """For Windows, whose `Sleep` lasts to the next tick, up to 15.6 ms. Before version 1803 it only yields."""
    code = Code()
    create, set_timer, wait, close, switch = (
        code.field(Value("ptr", 0, "%calls"), place, "ptr").name for place in range(len(WINDOWS_CALLS))
    )
    timer = code.let(
        "i64", 0, f"call i64 {create}(ptr null, ptr null, i32 {_HIGH_RESOLUTION}, i32 {_TIMER_ALL_ACCESS})"
    )
    with code.when(code.binary("icmp eq", timer, 0)):
        code.let("i32", 0, f"call i32 {switch}()")
    with code.when(code.binary("icmp ne", timer, 0)):
        # In tenths of a microsecond, and negative for a time from now.
        code.do(f"store i64 {-10 * MICROSECONDS}, {(due := code.local('i64', 1))}")
        is_set = code.let("i32", 0, f"call i32 {set_timer}({timer}, {due}, i32 0, ptr null, ptr null, i32 0)")
        with code.when(code.binary("icmp ne", is_set, 0)):
            code.let("i32", 0, f"call i32 {wait}({timer}, i32 {_FOR_EVER})")
        code.let("i32", 0, f"call i32 {close}({timer})")
    return code
