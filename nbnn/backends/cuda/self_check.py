"""Before a form of kernel is first used, a small program in that form must give the results of the reference."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nbnn.backends.cuda.card import TENSOR_FORMS, Card, Form
from nbnn.backends.cuda.device import CudaDevice
from nbnn.backends.cuda.gpu import Gpu, GpuMemoryError
from nbnn.backends.device import Buffer, Device, Executable
from nbnn.backends.reference import ReferenceDevice
from nbnn.compiler.precision import in_precision
from nbnn.errors import DeviceError
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array, Node, Variable, ancestry, arange, made_by, variable
from nbnn.graph.program import Assignment, Program
from nbnn.graph.random import uniform

# Enough for a graph that holds several runs.
_RUNS_FOR_GRAPHS = 10
_TOLERANCE = 1e-4
# Where weights are rounded after they are computed. A fragment in the wrong place is off by far more.
_TOLERANCE_OF_ROUNDING = 1e-2


class CheckedDevice(CudaDevice):
    """It does without the forms that fail on its card, and its description names them."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu, Card(gpu.multiprocessors, self.allows, has_tensor_cores=gpu.has_tensor_cores))
        self.faults: dict[Form, str | None] = {}
        """For each form that has been checked, what went wrong."""

    def verdict(self, form: Form) -> str:
        if form in TENSOR_FORMS and not self._card.has_tensor_cores:
            return "not on this card"
        return "passed" if self.allows(form) else f"FAILED: {self.faults[form]}"

    def allows(self, form: Form) -> bool:
        if form not in self.faults:
            try:
                self.faults[form] = None if self.agrees_with_reference(form) else "Its results were wrong."
            except GpuMemoryError:
                raise
            except Exception as error:
                # Another version of CuPy or of the driver's bindings can raise anything.
                self.faults[form] = str(error) if isinstance(error, DeviceError) else repr(error)
            if failed := [each for each in Form if self.faults.get(each)]:
                self.description = f"{self._gpu.name} (not used, after a failed check: {', '.join(failed)})"
        return not self.faults[form]

    def agrees_with_reference(self, form: Form | None) -> bool:
        """None stands for the plain forms, which nothing could replace."""
        trial = CudaDevice(self._gpu, trial_card(form, self._card))
        program, runs = trial_program(form), _RUNS_FOR_GRAPHS if form is Form.GRAPHS else 1
        error = difference(results_of(trial, program, runs), results_of(ReferenceDevice(), program, runs))
        return error <= (_TOLERANCE_OF_ROUNDING if form is Form.TENSOR_ATTENTION else _TOLERANCE)


def trial_card(form: Form | None, card: Card) -> Card:
    """It has the form, and those before it that the real card allows. It is so small that small products fill it."""
    earlier = [] if form in (None, Form.GRAPHS) else list(Form)[: list(Form).index(form)]
    return replace(card, multiprocessors=4, allows=lambda each: each is form or (each in earlier and card.allows(each)))


def _plain() -> Program:
    key, table = variable((), INT32), variable((19, 21))
    noise = uniform(key, (37, 19)) - 0.5
    hidden = ops.tanh(noise @ table)
    [spread] = gradients([(ops.take(table, ops.argmax(noise)), hidden)], [table])
    updates = [Assignment(key, key + 1), Assignment(table, table + ops.exp(spread * 0.01) * 0.1)]
    return [*updates, *_keeping(ops.pad(hidden, [(1, 0), (0, 1)], -1))]


def _lanes() -> Program:
    """Along rows and columns, in a warp and beyond, and in parts."""
    x = variable((1201, 37))
    return _keeping(x.sum(0), ops.max(x, 1), ops.abs(x).sum())


def _products(rows: int, terms: int, columns: int) -> Program:
    """Loads of four along the terms and along the columns, and then single loads, in parts. All leave remainders."""
    whole = variable((rows, terms)) @ variable((terms, columns)) + variable((columns,))
    return _keeping(ops.relu(whole), variable((1031, rows // 4 * 2 - 1)).T @ variable((columns - 1, 1031)).T)


def _on_tensor_cores(precision: str) -> Program:
    """Each factor lies each way, in vectors and singly. Their few digits fit both precisions, so the sums are exact."""

    def factor(*shape: int) -> Node:
        return ops.floor(variable(shape) * 8)

    with made_by("a layer"):
        products = factor(248, 40) @ factor(40, 248), factor(45, 123).T @ factor(125, 45).T
    return in_precision(_keeping(*products), precision)


def _attention(precision: str, backwards: bool = False) -> Program:
    """It is causal, so that tiles are skipped, and leaves remainders."""
    q, k, v = variable((7, 130, 24)), variable((7, 150, 24)), variable((7, 150, 24))
    with made_by("a layer"):
        scores = ops.where(arange(150) <= arange(130)[:, None], q @ ops.swapaxes(k, 1, 2) * 0.2, -np.inf)
        y = ops.softmax(scores) @ v
    return in_precision(_keeping(y, *(gradients([(y, ops.tanh(y))], [k]) if backwards else ())), precision)


def _row_scatter() -> Program:
    table, rows = variable((19, 21)), ops.cast(ops.abs(variable((301,))) * 5, INT32) % 19
    return _keeping(*gradients([(ops.take(table, rows), variable((301, 21)))], [table]))


def _shared_launches() -> Program:
    """A chain, a loop, and a product beside them."""
    x, weights = variable((37, 19)), variable((19, 19))
    [turned] = ops.scan(lambda state, row: ops.tanh(state @ weights * 0.1 + row), [x[:3]], [x[:5]])
    return _keeping(ops.softmax(x), turned, variable((260, 68)) @ variable((68, 8)), variable((12, 401)).sum(1))


_TRIALS: dict[Form | None, Callable[[], Program]] = {
    None: _plain,
    Form.LANES: _lanes,
    Form.TILES: lambda: _products(37, 20, 28),
    Form.LARGE_TILES: lambda: _products(251, 20, 252),
    Form.BFLOAT16: lambda: _on_tensor_cores("bfloat16"),
    Form.TF32: lambda: _on_tensor_cores("tf32"),
    Form.ATTENTION: lambda: _attention("float32", backwards=True),
    Form.TENSOR_ATTENTION: lambda: [*_attention("bfloat16"), *_attention("tf32")],
    Form.ROW_SCATTERS: _row_scatter,
    Form.SHARED_LAUNCHES: _shared_launches,
    Form.GRAPHS: _plain,
}


def trial_program(form: Form | None) -> Program:
    return _TRIALS[form]()


def _keeping(*results: Node) -> Program:
    return [Assignment(variable(result.shape), result) for result in results]


def load(device: Device, program: Program) -> tuple[Executable, dict[Node, Buffer]]:
    """With the same random values in its variables each time."""
    random, nodes = np.random.default_rng(0), ancestry([x for each in program for x in (each.target, each.value)])
    variables = [node for node in nodes if isinstance(node.primitive, Variable)]
    buffers = {node: device.upload(np.asarray(random.standard_normal(node.shape), node.dtype)) for node in variables}
    return device.compile(program, buffers), buffers


def results_of(device: Device, program: Program, runs: int) -> dict[Node, Array]:
    executable, buffers = load(device, program)
    device.run([(executable, runs)])
    return {each.target: buffers[each.target].read() for each in program}


def difference(got: dict[Node, Array], wanted: dict[Node, Array]) -> float:
    """The largest, as a share of its array's largest value. NaN if there is one."""
    return float(np.max([np.abs(got[node] - want).max() / np.abs(want).max() for node, want in wanted.items()]))
