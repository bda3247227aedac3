"""ONNX Runtime, on the better of one thread and all."""

import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from meters import TURN, call_timer
from timing import workload_named
from twin import CORES, Twin


class ChannelsFirst(torch.nn.Module):
    """Takes images in the layout of ONNX's operators. The runtime cancels this transposition with the twin's."""

    def __init__(self, twin: Twin) -> None:
        super().__init__()
        self.twin = twin

    def forward(self, x):
        return self.twin(x.permute(0, 2, 3, 1))


def exported(network: torch.nn.Module, x: torch.Tensor) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (x,), file, input_names=["x"], dynamo=False)
    return file.getvalue()


def session_of(file: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def best_timer(file: bytes, x: np.ndarray, duration: float = TURN / 3):
    def timer_on(threads: int):
        session = session_of(file, threads)
        arguments = [session.get_outputs()[0].name], {session.get_inputs()[0].name: x}
        return call_timer(session.run, *arguments, duration=duration)

    # Only one session lives at a time, since each has threads that spin.
    return timer_on(min({1, CORES}, key=lambda threads: timer_on(threads)()))


def from_pytorch(name: str, rows: int):
    workload = workload_named(name)
    network, (x, _) = Twin(workload.model()), workload.rows(rows)
    if x.ndim == 4:
        network, x = ChannelsFirst(network), np.moveaxis(x, -1, 1).copy()
    return best_timer(exported(network.eval(), torch.from_numpy(x)), x)


def from_nbnn(name: str, rows: int):
    workload = workload_named(name)
    model, x = workload.ours(workload.rows(rows)[0])
    with tempfile.TemporaryDirectory() as folder:
        model.export_onnx(path := Path(folder, "model.onnx"))
        return best_timer(path.read_bytes(), x)
