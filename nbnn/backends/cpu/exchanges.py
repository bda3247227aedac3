"""A sum over a cluster's workers, as a phase of its own. The driver calls it like a kernel.

The first word of the link is the address of a function, `void sum(void *link, float *values, int64_t count)`.
"""

from nbnn.backends.cpu.chains import Chain, Task
from nbnn.backends.cpu.code import Code, Value, word
from nbnn.compiler.exchanges import Exchange
from nbnn.compiler.kernel import Access, Instruction, Kernel

EXCHANGE = "exchange"


def exchange_phase(exchange: Exchange) -> list[Chain]:
    link, values = (Instruction("load", each.dtype, (), Access(each, 0, ())) for each in exchange.storages)
    call = Instruction(EXCHANGE, values.dtype, (0, 1), number=exchange.storages[1].size)
    chain = Chain(0, 1, chunk=1, pieces=1)
    chain.add(Task(Kernel((), (), (link, values, call)), None, 1))
    return [chain]


def emit_exchange(code: Code, kernel: Kernel, link: Value, values: Value) -> None:
    code.do(f"call void {code.field(link, 0, 'ptr').name}({link}, {values}, {word(int(kernel.body[-1].number))})")
