"""Times a training step through `fit`, beside the peers at their best settings.

The five standard workloads meet every peer, and the others PyTorch eager. MXNet takes part if the variable
NBNN_MXNET_PYTHON names an interpreter that has it.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
from avx2 import target
from floor import floor_seconds, peak_rate
from report import header, ms, ratio, row, summary
from timing import first_workers, parser_of, workloads_in
from workers import Worker, race
from workloads import STANDARD, Workload

from nbnn.backends.cpu.cores import usable_cores

PEERS = {
    "compile": ("`torch.compile`", Worker("contenders.pytorch", TORCHINDUCTOR_COMPILE_THREADS="1")),
    "jax": ("JAX, by steps", Worker("contenders.jax_jit", JAX_PLATFORMS="cpu")),
    # On convolutions this takes seconds a step.
    "jax-loop": ("JAX, whole loop", Worker("contenders.jax_jit", limit=15, JAX_PLATFORMS="cpu")),
    "keras": ("Keras", Worker("contenders.keras_fit", KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")),
}
if python := os.environ.get("NBNN_MXNET_PYTHON"):
    # By default, it takes half of the cores.
    PEERS["mxnet"] = ("MXNet", Worker("contenders.mxnet_module", python, OMP_NUM_THREADS=str(usable_cores())))


def for_mxnet(workload: Workload, folder: str) -> tuple:
    """A channels-first model and its data, so that MXNet transposes nothing."""
    x, y = workload.data()
    model = workload.channels_first() if x.ndim == 4 else workload.model(name="data")
    np.savez(data := Path(folder, "data.npz"), x=np.moveaxis(x, -1, 1), y=y)
    file, _ = model.export_mxnet(prefix := Path(folder, "model"))
    if x.ndim == 4:
        # The pooling that only states the layout would cost MXNet time.
        symbol = json.loads(file.read_text())
        next(node for node in symbol["nodes"] if node["op"] == "Pooling").update(op="_copy", attrs={})
        file.write_text(json.dumps(symbol))
    return str(prefix), str(data), workload.batch, workload.parameter_count()


def arguments_for(peer: str, name: str, folder: str) -> tuple:
    if peer == "mxnet":
        return for_mxnet(STANDARD[name], folder)
    return (name, *{"compile": [name == "tabular"], "jax": [False], "jax-loop": [True], "keras": []}[peer])


if __name__ == "__main__":
    parser = parser_of(__doc__, avx2=True)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="besides PyTorch eager")
    parser.add_argument(
        "--precision", choices=["float32", "bfloat16"], default="float32", help="nbnn's. The peers keep float32"
    )
    chosen = parser.parse_args()
    workloads, (ours, pytorch) = workloads_in(chosen.names), first_workers(chosen.avx2)
    peers = chosen.peers if workloads.keys() & STANDARD.keys() and not chosen.avx2 else []
    rates = [peak_rate(target(chosen.avx2), cores) for cores in (1, usable_cores())]
    print(f"Milliseconds a step. Peak: {rates[0] * 2e-9:.0f} GFLOP/s on one core, {rates[1] * 2e-9:.0f} on all.")

    for group in (workloads.keys() & STANDARD.keys(), workloads.keys() - STANDARD.keys()):
        if not group:
            continue
        ratios, rivals = {}, {peer: PEERS[peer] for peer in peers if group <= STANDARD.keys()}
        titles = [title for title, _ in rivals.values()]
        header("workload", "nbnn", "PyTorch eager", *titles, "ratio", "floor", "floor / nbnn")
        for name in filter(group.__contains__, workloads):
            entries = {"nbnn": (ours, "step", name, chosen.precision), "eager": (pytorch, "step", name)}
            with tempfile.TemporaryDirectory() as folder:
                for peer, (_, worker) in rivals.items():
                    entries[peer] = (worker, "compiled_step" if peer == "compile" else "step")
                    entries[peer] += arguments_for(peer, name, folder)
                times = list(race(entries).values())
            ratios[name], floor = ratio(*times), floor_seconds(workloads[name], *rates)
            row(name, *map(ms, times), f"{ratios[name]:.2f}", ms(floor), f"{floor / times[0]:.0%}")
        summary(ratios)
