import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_array_equal

from nbnn.backends.cpu import emit, handover
from nbnn.backends.cpu.calls import call_for
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.jit import driver_functions, object_code
from nbnn.backends.cpu.schedule import schedule
from nbnn.backends.cpu.target import Target, host
from nbnn.backends.device import StopFlag
from nbnn.backends.reference import ReferenceDevice
from nbnn.compiler.plan import plan
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import full, variable
from nbnn.graph.normalization import normalize
from nbnn.graph.program import Assignment
from tests.graph.cases import CASES
from tests.support import assert_close


def training_step(batch=37):
    """Large enough to be cut by rows, by panels and into partial sums, with a remainder in each."""
    x, count = variable((batch, 14, 14, 3)), variable((), INT32)
    weights = [variable(shape) for shape in [(3, 3, 3, 17), (17,), (17,), (3, 3, 17, 24), (7 * 7 * 24, 150), (150, 5)]]
    first, gamma, beta, second, wide, last = weights
    y = ops.gelu(normalize(ops.conv(x, first, padding="same"), (0, 1, 2), 1e-3, gamma, beta).value)
    y = ops.reshape(ops.average_pool(ops.conv(y, second, padding="same"), 2), (batch, -1))
    loss = -ops.log_softmax(ops.tanh(y @ wide) @ last)[:, 0].mean()
    steps = gradients([(loss, full((), 1))], weights)
    program = [Assignment(count, count + 1), *(Assignment(w, w - step) for w, step in zip(weights, steps, strict=True))]
    random = np.random.default_rng(0)
    return program, {count: np.array(0, INT32)} | {v: random.standard_normal(v.shape, "f") * 0.1 for v in [x, *weights]}


def load(device, program, values):
    buffers = {node: device.upload(value) for node, value in values.items()}
    return device.compile(program, buffers), list(buffers.values())


def after(device, steps, program, values):
    executable, buffers = load(device, program, values)
    device.run([(executable, steps)])
    return [buffer.read() for buffer in buffers]


def test_a_step_that_is_cut_into_pieces_matches_the_reference():
    step = training_step()
    tasks = [task for phase in schedule(plan(step[0]), host()) for chain in phase for task in chain.tasks]
    assert any(task.combiner for task in tasks)
    assert any(task.chain.private for task in tasks)

    for got, want in zip(after(CpuDevice(), 2, *step), after(ReferenceDevice(), 2, *step), strict=True):
        assert_close(got, want)


def test_the_number_of_threads_changes_no_bit():
    step = training_step()

    alone, *teams = (after(CpuDevice(threads=threads), 20, *step) for threads in (1, 2, 5))

    for team in teams:
        for got, want in zip(team, alone, strict=True):
            assert_array_equal(got, want)


def test_a_stop_flag_ends_commands_between_steps_and_changes_no_bit():
    step, device, stop = training_step(), CpuDevice(threads=3), StopFlag()
    executable, buffers = load(device, *step)
    made = 0
    while made < 30:
        stop.clear()
        timer = threading.Timer(0.003, stop.set)
        timer.start()
        made += device.run([(executable, 10**9)], stop)
        timer.join()
        assert buffers[0].read() == made

    for buffer, want in zip(buffers, after(device, made, *step), strict=True):
        assert_array_equal(buffer.read(), want)


def test_numpy_keeps_its_denormals_after_a_run():
    after(CpuDevice(), 1, *training_step(batch=1))

    assert np.float32(1e-38) / np.float32(100) > 0


def test_a_buffer_of_the_wrong_size_never_reaches_native_code():
    x, device = variable((100,)), CpuDevice()

    with pytest.raises(ValueError, match="does not match"):
        device.compile([Assignment(x, x + 1)], {x: device.zeros((10,), x.dtype)})


@pytest.mark.parametrize(
    "target",
    [
        Target("aarch64-unknown-linux-gnu", "neoverse-n1"),
        Target("arm64-apple-darwin", "apple-m1"),
        Target("x86_64-pc-windows-msvc", "haswell", lanes=8, registers=16),
        Target("x86_64-unknown-linux-gnu", "x86-64-v2", registers=16),
    ],
    ids=lambda target: target.triple,
)
@pytest.mark.wide
def test_every_op_compiles_for_other_processors_and_needs_no_library(target):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    programs = [training_step()[0]]
    for case in CASES:
        inputs = [variable(shape) for shape in case.shapes]
        y = case.ours(*inputs)
        programs.append([Assignment(variable(z.shape), z) for z in [y, *gradients([(y, variable(y.shape))], inputs)]])
    functions = driver_functions(target)
    for program in programs:
        for task in (task for phase in schedule(plan(program), target) for chain in phase for task in chain.tasks):
            kernel = call_for(task, task.chain.chunk, {}).kernel
            functions[f"kernel{len(functions)}"] = (emit.PARAMETERS, emit.emit(kernel, target))

    code = object_code(functions, target)

    assert all(name.encode() in code for name in functions)
    assert not any(name in code for name in (b"memset", b"memcpy", b"chkstk", b"floorf", b"sqrtf", b"fmaf"))


@pytest.mark.parametrize("threads", [2, 5])
def test_callers_that_share_the_watching_helpers_each_get_their_own_results(threads):
    device, x, weight = CpuDevice(threads=threads), variable((96, 64)), variable((64, 256))
    y = variable((96, 256))

    def call_often(seed):
        random = np.random.default_rng(seed)
        weights = random.integers(-3, 4, weight.shape).astype(np.float32)
        for _ in range(10):
            # A new program each time, so that a helper that stayed too long would be in freed memory.
            buffers = {node: device.zeros(node.shape, node.dtype) for node in (x, weight, y)}
            buffers[weight].write(weights)
            executable = device.compile([Assignment(y, x @ weight)], buffers, [weight])
            batches = random.integers(-3, 4, (20, *x.shape)).astype(np.float32)
            results = []
            for batch in batches:
                buffers[x].write(batch)
                device.run([(executable, 1)])
                results.append(buffers[y].read())
            assert_array_equal(results, batches @ weights)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call_often, range(3)))
    call_often(3)

    assert device.team.board[handover.SERIAL] >= 200
    assert [device.team.board[each] for each in (handover.OWNER, handover.POSTED, handover.INSIDE)] == [0, 0, 0]


def test_programs_that_write_one_buffer_share_their_temporaries_and_others_do_not():
    device, total, apart = CpuDevice(), variable(()), variable(())
    squares = [variable((size, size)) for size in (40, 200, 90)]
    buffers = {each: device.upload(np.full(each.shape, each in squares, "f")) for each in (total, apart, *squares)}
    programs = []
    for x in squares:
        programs.append(device.compile([Assignment(total, total + ((x @ x) @ x).max())], buffers))
        device.run([(each, 1) for each in programs])
    other = device.compile([Assignment(apart, ((x @ x) @ x).max())], buffers)

    assert buffers[total].read() == 3 * 40**2 + 2 * 200**2 + 90**2
    assert {each.heap.nbytes for each in programs} == {programs[1].heap_bytes}
    assert programs[1].heap_bytes >= 4 * 200**2
    assert other.heap is not programs[0].heap
