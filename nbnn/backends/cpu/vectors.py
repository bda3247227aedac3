"""Moves vectors between memory and registers. Lanes beyond `active` are never touched in memory."""

from collections.abc import Callable, Sequence

from nbnn.backends.cpu.code import Code, Value, literal, vector, vector_type
from nbnn.backends.cpu.target import Target


def free_all_registers(code: Code, target: Target) -> None:
    """Otherwise LLVM keeps an epilogue's constants in registers throughout, and spills a product's totals instead."""
    name = {16: "zmm", 8: "ymm", 4: "xmm"}[target.lanes] if target.is_x86 else "v"
    clobbered = ",".join(f"~{{{name}{number}}}" for number in range(target.registers))
    code.do(f'call void asm sideeffect "", "{clobbered}"()')


def mask(active: int, lanes: int) -> Value:
    return vector([lane < active for lane in range(lanes)], "i1")


def _zeros(element: str, lanes: int) -> Value:
    return Value(element, lanes, "zeroinitializer")


def load(code: Code, pointer: Value, element: str, lanes: int, active: int | None) -> Value:
    """From one pointer, consecutive elements, or without `active` one for all lanes. From many pointers, one each."""
    if active is None:
        return code.splat(code.let(element, 0, f"load {element}, {pointer}, align 1"), lanes)
    if active == lanes and not pointer.lanes:
        return code.let(element, lanes, f"load {vector_type(element, lanes)}, {pointer}, align 1")
    rest = _zeros(element, lanes)
    name = f"masked.{'gather' if pointer.lanes else 'load'}.{rest.suffix}.{pointer.suffix}"
    return code.intrinsic(name, element, lanes, pointer, _alignment(element), mask(active, lanes), rest)


def store(code: Code, pointer: Value, x: Value, active: int) -> None:
    if active == x.lanes and not pointer.lanes:
        code.do(f"store {x}, {pointer}, align 1")
    else:
        name = f"masked.{'scatter' if pointer.lanes else 'store'}.{x.suffix}.{pointer.suffix}"
        code.intrinsic(name, "void", 0, x, pointer, _alignment(x.element), mask(active, x.lanes))


def _alignment(element: str) -> Value:
    return literal({"i8": 1, "i16": 2}.get(element, 4), "i32")


def transposed(code: Code, rows: Sequence[Value]) -> list[Value]:
    """The columns of a block. Missing rows count as zeros."""
    lanes, half = rows[0].lanes, rows[0].lanes // 2
    block = [*rows, *[_zeros(rows[0].element, lanes)] * (lanes - len(rows))]
    zips = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
    # Zipping the upper half of the rows with the lower rotates the bits of (row, column) by one.
    for _ in range(lanes.bit_length() - 1):
        block = [code.shuffle(block[row], block[row + half], order) for row in range(half) for order in zips]
    return block


def folded(code: Code, rows: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Lane i holds all lanes of row i, combined. Two rows share each step, so it takes about one step a row."""
    lanes, level = rows[0].lanes, list(rows)
    width = lanes
    while width := width // 2:
        lower = [lane // width * 2 * width + lane % width for lane in range(lanes)]
        pairs = zip(level[::2], [*level[1::2], level[-1]], strict=False)
        level = [combine(code.shuffle(a, b, lower), code.shuffle(a, b, [x + width for x in lower])) for a, b in pairs]
    return level[0]
