"""The native loop that every thread of a job runs. It plays tables of calls, so it is compiled once for all models.

Threads walk the same list of phases. In each they claim pieces, their own share first, and then wait until all pieces
are done. A thread holds no work while it waits, so one that comes late, or never, delays nobody.

All tables are 64-bit words:

    commands for each: program, repeats
    program  scratch, bytes of scratch a thread, number of phases; for each phase: pieces, their number, turn of a loop
    piece    calls, calls for the chain's last chunk, number of calls, first chunk, chunks, last chunk, piece number
    call     function, number of arguments; for each: start, step a chunk, step a piece, step a turn, 1 if in scratch,
             and the address of a further offset
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nbnn.backends.cpu.code import Code, Value, literal, word
from nbnn.backends.cpu.target import Target

PARAMETERS = "ptr %job, i64 %me"

# The words of a job. Those that threads write lie two cache lines apart.
LINE = 16
COMMANDS, ENTRIES, THREADS, STOP_FLAG, NAP, NAP_ARGUMENT, SPINS, RUN_LIMIT, CYCLES = range(9)
DONE, SEATS, CLAIMS = LINE, LINE + 1, 2 * LINE
PIECE_WORDS = 7

_JOB, _ME = Value("ptr", 0, "%job"), Value("i64", 0, "%me")


def emit_driver(target: Target) -> Code:
    code = Code()
    leave = code.label()
    with _denormals_flushed(code, target):
        count = {"runs": word(0), "pieces": word(0)}
        with code.loop(code.field(_JOB, ENTRIES), count) as entry:
            record = code.offset(code.field(_JOB, COMMANDS, "ptr"), "[2 x i64]", entry)
            program = code.field(record, 0, "ptr")
            scratch = code.binary("add", code.field(program, 0), code.binary("mul", code.field(program, 1), _ME))
            with code.loop(code.field(record, 1), count):
                code.branch(code.binary("icmp sge", count["runs"], _read(code, RUN_LIMIT)), leave)
                count["runs"] = code.binary("add", count["runs"], 1)
                with code.loop(code.field(program, 2), count) as number:
                    phase = code.offset(code.offset(program, "i64", 3), "[3 x i64]", number)
                    end = code.binary("add", count["pieces"], code.field(phase, 1))
                    with code.when(code.binary("icmp slt", _read(code, DONE), end)):
                        _work(code, phase, scratch, end, count["runs"])
                        wait_until(code, target, lambda: code.binary("icmp sge", _read(code, DONE), end))
                    count["pieces"] = end
        code.jump(leave)
        code.enter(leave)
    return code


def _read(code: Code, index: Value | int) -> Value:
    return code.let("i64", 0, f"load atomic i64, {code.offset(_JOB, 'i64', index)} acquire, align 8")


def _work(code: Code, phase: Value, scratch: Value, end: Value, runs: Value) -> None:
    """Own pieces first, then the others' from their far end, so that data stays with one core from step to step."""
    size, threads = code.field(phase, 1), code.field(_JOB, THREADS)
    home, next_home = (
        code.binary("udiv", code.binary("mul", code.binary("add", _ME, ahead), size), threads) for ahead in (0, 1)
    )
    own, finished = code.binary("sub", next_home, home), code.local("i64", 1)
    code.do(f"store i64 0, {finished}")
    with code.loop(size) as turn:
        backwards = code.binary("sub", code.binary("add", size, own), code.binary("add", turn, 1))
        ahead = code.select(code.binary("icmp ult", turn, own), turn, backwards)
        slot = code.binary("urem", code.binary("add", home, ahead), size)
        # A claim holds the end of the last phase in which the slot was taken.
        claim = code.binary("add", code.binary("mul", slot, LINE), CLAIMS)
        seen = _read(code, claim)
        with code.when(code.binary("icmp slt", seen, end)):
            swap = f"cmpxchg {code.offset(_JOB, 'i64', claim)}, {seen}, {end} acq_rel monotonic"
            with code.when(code.let("i1", 0, f"extractvalue {code.let('{i64, i1}', 0, swap)}, 1")):
                piece = code.offset(code.field(phase, 0, "ptr"), f"[{PIECE_WORDS} x i64]", slot)
                _run_piece(code, piece, code.field(phase, 2), scratch)
                code.do(f"store {code.binary('add', code.field(finished, 0), 1)}, {finished}")
    pieces = code.field(finished, 0)
    with code.when(code.binary("icmp ne", pieces, 0)):
        # The phase cannot end before this thread reports, so all threads see the limit before the next run.
        stop = code.let("i64", 0, f"load atomic i64, {code.field(_JOB, STOP_FLAG, 'ptr')} monotonic, align 8")
        with code.when(code.binary("icmp ne", stop, 0)):
            code.do(f"store atomic {runs}, {code.offset(_JOB, 'i64', RUN_LIMIT)} release, align 8")
        code.let("i64", 0, f"atomicrmw add {code.offset(_JOB, 'i64', DONE)}, {pieces} acq_rel")


def _run_piece(code: Code, piece: Value, loop_turn: Value, scratch: Value) -> None:
    """A call's arguments are put together at the start of the thread's scratch."""
    arguments, number = code.convert("inttoptr", scratch, "ptr"), code.field(piece, 6)
    with code.loop(code.field(piece, 4)) as turn:
        chunk = code.binary("add", code.field(piece, 3), turn)
        fresh = code.convert("zext", code.binary("icmp eq", turn, 0), "i64")
        is_last = code.binary("icmp eq", chunk, code.field(piece, 5))
        cursor = {"call": code.select(is_last, code.field(piece, 1, "ptr"), code.field(piece, 0, "ptr"))}
        with code.loop(code.field(piece, 2), cursor):
            call = cursor["call"]
            count, records = code.field(call, 1), code.offset(call, "i64", 2)
            with code.loop(count) as index:
                record = code.offset(records, "[6 x i64]", index)
                value = code.binary("add", code.field(record, 0), code.field(code.field(record, 5, "ptr"), 0))
                for place, factor in enumerate((chunk, number, loop_turn, scratch), start=1):
                    value = code.binary("add", value, code.binary("mul", code.field(record, place), factor))
                code.do(f"store {value}, {code.offset(arguments, 'i64', index)}")
            code.do(f"call void {code.field(call, 0, 'ptr').name}({arguments}, {fresh})")
            cursor["call"] = code.offset(records, "[6 x i64]", count)


def pause(code: Code, target: Target) -> None:
    if target.is_x86:
        code.intrinsic("x86.sse2.pause", "void", 0)
    else:
        code.intrinsic("aarch64.isb", "void", 0, literal(15, "i32"))


def wait_until(code: Code, target: Target, condition: Callable[[], Value]) -> None:
    over = code.label()
    with code.loop(2**62) as spins:
        code.branch(condition(), over)
        pause(code, target)
        # Yielding in place of sleeping would take a third of a busy cell's core.
        with code.when(code.binary("icmp uge", spins, code.field(_JOB, SPINS))):
            code.do(f"call void {code.field(_JOB, NAP, 'ptr').name}({code.field(_JOB, NAP_ARGUMENT)})")
    code.jump(over)
    code.enter(over)


@contextmanager
def _denormals_flushed(code: Code, target: Target) -> Iterator[None]:
    """An optimizer's moments decay into denormals, which are slow. The mode is put back before Python runs again."""
    if target.is_x86:
        slot = code.local("i32", 1)

        def set_mode(mode: Value) -> None:
            code.do(f"store {mode}, {slot}")
            code.intrinsic("x86.sse.ldmxcsr", "void", 0, slot)

        code.intrinsic("x86.sse.stmxcsr", "void", 0, slot)
        saved, flush = code.field(slot, 0, "i32"), 0x8040
    else:

        def set_mode(mode: Value) -> None:
            code.intrinsic("aarch64.set.fpcr", "void", 0, mode)

        saved, flush = code.intrinsic("aarch64.get.fpcr", "i64", 0), 1 << 24
    set_mode(code.binary("or", saved, flush))
    yield
    set_mode(saved)
