"""Times `export_onnx` beside `torch.onnx.export`, and ONNX Runtime on the two files."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from timing import alternating, seconds_each
from torch import nn
from twin import Twin
from workloads import STANDARD

import nbnn
from nbnn import layers as L

ROWS, STEPS, WIDTH = 32, 100, 128


class Reader(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def encoder_block(x):
    x = L.LayerNormalization()(x + L.MultiHeadAttention(4, WIDTH // 4)(x, x))
    return L.LayerNormalization()(x + L.Dense(WIDTH)(L.Dense(4 * WIDTH, "gelu")(x)))


def pairs() -> Iterator[tuple[str, nbnn.Model, nn.Module]]:
    for name in ("mlp", "convnet", "resnet20"):
        model = STANDARD[name].model()
        yield name, model, Twin(model)
    x = nbnn.Input((STEPS, WIDTH))
    yield "lstm", nbnn.Model(x, L.LSTM(WIDTH, return_sequences=True)(x)), Reader(WIDTH, WIDTH, batch_first=True)
    block = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, activation="gelu", batch_first=True)
    yield "transformer", nbnn.Model(x, encoder_block(x)), nn.Sequential(block)


def seconds_a_call(function) -> float:
    function()
    return seconds_each(lambda calls: [function() for _ in range(calls)], 0.1)


def running(path: Path, x: np.ndarray) -> float:
    session = onnxruntime.InferenceSession(path)
    return seconds_a_call(partial(session.run, None, {session.get_inputs()[0].name: x}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| model | job | nbnn, ms | PyTorch, ms | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "nbnn.onnx"), Path(folder, "torch.onnx")
        for name, model, module in pairs():
            x = np.random.default_rng(0).random((ROWS, *model.input.shape[1:]), np.float32)
            # PyTorch's newer exporter needs onnxscript, so this is the one that traces.
            settings = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": [0]}}
            exports = (
                partial(model.export_onnx, files[0]),
                partial(torch.onnx.export, module.eval(), (torch.tensor(x[:1]),), files[1], **settings),
            )
            jobs = {
                "export": [partial(seconds_a_call, each) for each in exports],
                f"ONNX Runtime, {ROWS} rows": [partial(running, each, x) for each in files],
            }
            for job, contenders in jobs.items():
                ours, theirs = alternating(*contenders)
                print(f"| {name} | {job} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f} |", flush=True)
