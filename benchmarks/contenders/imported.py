"""One PyTorch module, in PyTorch and in each engine that imports it."""

import sys
from functools import partial

import numpy as np
import torch
from drawn_modules import large_named
from large_models import resnet18
from meters import call_timer, timer
from timing import seconds_a_step
from twin import CORES

import nbnn
from contenders.onnx_runtime import best_timer, exported

_TURN = 2.0
_BATCHES = 8


def _imported(module: torch.nn.Module, x: np.ndarray, precision: str) -> nbnn.Model:
    model = nbnn.from_torch(module, x[:2])
    model.precision = precision
    return model


def our_step(name: str, precision: str):
    large = large_named(name)
    x, y = large.data(_BATCHES)
    return partial(seconds_a_step, _imported(large.module(), x, precision), x, y, large.shape[0], duration=_TURN)


def torch_step(name: str, precision: str, compiled: bool):
    large = large_named(name)
    module, (x, y) = large.module(), map(torch.tensor, large.data(_BATCHES))
    if x.ndim == 4:
        module, x = (each.to(memory_format=torch.channels_last) for each in (module, x))
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    batches = list(zip(x.chunk(_BATCHES), y.chunk(_BATCHES), strict=True))

    def loss_of(x, y):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return torch.nn.functional.cross_entropy(module(x), y)

    torch.compiler.reset()
    loss = torch.compile(loss_of, dynamic=False, fullgraph=True, disable=not compiled)

    def train(steps: int) -> None:
        for step in range(steps):
            optimizer.zero_grad()
            loss(*batches[step % _BATCHES]).backward()
            optimizer.step()

    train(1)
    return timer(train, _TURN / 2)


class _MiniLM(torch.nn.Module):
    """Hugging Face's BERT, in the sizes of all-MiniLM-L6-v2. It gives the mean over the tokens that are not padding."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
        self.bert = BertModel(sizes, add_pooling_layer=False)

    def forward(self, ids):
        is_real = (ids != 0).long()
        weights = is_real.unsqueeze(-1).float()
        return (self.bert(ids, attention_mask=is_real).last_hidden_state * weights).sum(1) / weights.sum(1)


def _served(name: str, rows: int) -> tuple[torch.nn.Module, np.ndarray]:
    random = np.random.default_rng(0)
    if name == "minilm":
        return _MiniLM().eval(), random.integers(1000, 30_000, (rows, 64))
    return resnet18().eval(), random.standard_normal((rows, 3, 224, 224), np.float32)


def our_prediction(name: str, rows: int, precision: str):
    module, x = _served(name, max(rows, 2))
    return call_timer(_imported(module, x, precision).predict, x[:rows], duration=_TURN / 4)


def onnx_runtime_prediction(name: str, rows: int):
    module, x = _served(name, rows)
    return best_timer(exported(module, torch.from_numpy(x)), x, _TURN / 4)


def openvino_prediction(name: str, rows: int, precision: str):
    sys.modules["openvino_telemetry"] = None  # Otherwise the import reports home.
    import openvino

    module, x = _served(name, rows)
    core, hint = openvino.Core(), {"float32": "f32", "bfloat16": "bf16"}[precision]
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": CORES}
    compiled = core.compile_model(core.read_model(exported(module, torch.from_numpy(x))), "CPU", settings)
    return call_timer(compiled.create_infer_request().infer, [x], True, duration=_TURN / 4)
