"""Hands a job of one run to helpers without Python. Waking a thread takes longer than many a prediction.

A helper watches the board for a moment after each job, so in a loop of calls it is there for the next. The caller
returns only when the helpers have left, and so the job and its memory need not outlive the call.
"""

from nbnn.backends.cpu import driver
from nbnn.backends.cpu.code import Code, Value, word
from nbnn.backends.cpu.target import Target

PARAMETERS = "ptr %board, ptr %job"
# Who may post, the job that is posted, how many have been, and the helpers that may be inside it.
OWNER, POSTED, SERIAL, INSIDE = range(4)
WORDS = 4

# About a tenth of a millisecond.
_SPINS_OF_WATCHING = 4000
# After jobs of so many cycles, a helper goes to see whether it is being crowded out.
_CYCLES_OF_A_SHIFT = 200_000_000

_BOARD, _JOB = Value("ptr", 0, "%board"), Value("ptr", 0, "%job")


def _read(code: Code, index: int) -> Value:
    return code.let("i64", 0, f"load atomic i64, {code.offset(_BOARD, 'i64', index)} seq_cst, align 8")


def _change(code: Code, how: str, table: Value, index: int, value: Value) -> Value:
    """Gives the old value."""
    return code.let("i64", 0, f"atomicrmw {how} {code.offset(table, 'i64', index)}, {value} seq_cst")


def emit_lead(target: Target) -> Code:
    """Runs the job, with whoever is watching. If another caller has the board, alone."""
    code = Code()
    owns = code.binary("icmp eq", _change(code, "xchg", _BOARD, OWNER, word(1)), 0)
    with code.when(owns):
        _change(code, "xchg", _BOARD, POSTED, code.convert("ptrtoint", _JOB, "i64"))
        _change(code, "add", _BOARD, SERIAL, word(1))
    code.do(f"call void @drive({_JOB}, i64 0)")
    with code.when(owns):
        _change(code, "xchg", _BOARD, POSTED, word(0))
        driver.wait_until(code, target, lambda: code.binary("icmp eq", _read(code, INSIDE), 0))
        _change(code, "xchg", _BOARD, OWNER, word(0))
    return code


def emit_watch(target: Target) -> Code:
    """Helps with each job that is posted, and returns when none has been for a while. It takes no job of its own."""
    code = Code()
    leave, state, worked = code.label(), {"seen": word(-1), "idle": word(0)}, code.local("i64", 1)
    code.do(f"store i64 0, {worked}")
    with code.loop(2**62, state):
        serial = _read(code, SERIAL)
        is_new = code.binary("icmp ne", serial, state["seen"])
        with code.when(is_new):
            _change(code, "add", _BOARD, INSIDE, word(1))
            posted = _read(code, POSTED)
            with code.when(code.binary("icmp ne", posted, 0)):
                job = code.convert("inttoptr", posted, "ptr")
                seat = code.binary("add", _change(code, "add", job, driver.SEATS, word(1)), 1)
                with code.when(code.binary("icmp slt", seat, code.field(job, driver.THREADS))):
                    code.do(f"call void @drive({job}, {seat})")
                    code.do(
                        f"store {code.binary('add', code.field(worked, 0), code.field(job, driver.CYCLES))}, {worked}"
                    )
            _change(code, "sub", _BOARD, INSIDE, word(1))
        driver.pause(code, target)
        state |= {"seen": serial, "idle": code.select(is_new, word(0), code.binary("add", state["idle"], 1))}
        code.branch(code.binary("icmp sgt", state["idle"], _SPINS_OF_WATCHING), leave)
        code.branch(code.binary("icmp sgt", code.field(worked, 0), _CYCLES_OF_A_SHIFT), leave)
    code.jump(leave)
    code.enter(leave)
    return code
