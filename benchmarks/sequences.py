"""Times a training step of sequence models through `fit`, beside PyTorch with fused Adam."""

from collections.abc import Callable

import numpy as np
import torch
from timing import alternating, seconds_a_step, seconds_each
from torch import nn
from torch.nn import functional as F

import nbnn
from nbnn import layers as L

BATCH, STEPS, SYMBOLS, WIDTH, UNITS, HEADS = 32, 64, 96, 64, 128, 4


def recurrent(kind: type[nbnn.Layer]) -> nbnn.Model:
    ids = nbnn.Input((None,), dtype="int32")
    return nbnn.Model(ids, L.Dense(2)(kind(UNITS)(L.Embedding(SYMBOLS, WIDTH)(ids))))


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.Module]) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(SYMBOLS, WIDTH), nn.Linear(UNITS, 2)
        self.read = kind(WIDTH, UNITS, batch_first=True)

    def forward(self, ids):
        return self.head(self.read(self.embed(ids))[0][:, -1])


def transformer() -> nbnn.Model:
    ids = nbnn.Input((None,), dtype="int32")
    x = L.Embedding(SYMBOLS, WIDTH)(ids)
    x = x + L.PositionEmbedding(STEPS)(x)
    for _ in range(2):
        y = L.LayerNormalization()(x)
        x = x + L.MultiHeadAttention(HEADS, WIDTH // HEADS)(y, y, use_causal_mask=True)
        x = x + L.Dense(WIDTH)(L.Dense(4 * WIDTH, "relu")(L.LayerNormalization()(x)))
    return nbnn.Model(ids, L.Dense(SYMBOLS)(L.LayerNormalization()(x)))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Embedding(SYMBOLS, WIDTH), nn.Parameter(torch.randn(STEPS, WIDTH))
        block = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(block, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.head, self.later = nn.Linear(WIDTH, SYMBOLS), nn.Transformer.generate_square_subsequent_mask(STEPS)

    def forward(self, ids):
        return self.head(self.blocks(self.embed(ids) + self.places, self.later, is_causal=True))


def matcher() -> nbnn.Model:
    def tower() -> nbnn.Model:
        embed, convolve = L.Embedding(SYMBOLS, WIDTH, mask_zero=True), L.Conv1D(UNITS, 3, 1, "same", activation="relu")
        return nbnn.Sequential(
            [nbnn.Input((None,), dtype="int32"), embed, convolve, L.GlobalMaxPooling1D(), L.Dense(WIDTH)]
        )

    return nbnn.Sequential([L.Merge([tower(), tower()], mode="cos"), L.Flatten(), L.Dense(2)])


class Tower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(SYMBOLS, WIDTH, padding_idx=0), nn.Linear(UNITS, WIDTH)
        self.convolve = nn.Conv1d(WIDTH, UNITS, 3, padding=1)

    def forward(self, ids):
        return self.head((self.convolve(self.embed(ids).mT).relu() * (ids > 0)[:, None]).amax(2))


class Matcher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.left, self.right, self.head = Tower(), Tower(), nn.Linear(1, 2)

    def forward(self, left, right):
        return self.head(F.cosine_similarity(self.left(left), self.right(right))[:, None])


MODELS = {
    "LSTM": (lambda: recurrent(L.LSTM), lambda: Recurrent(nn.LSTM)),
    "GRU": (lambda: recurrent(L.GRU), lambda: Recurrent(nn.GRU)),
    "transformer": (transformer, Transformer),
    "two-tower matcher": (matcher, Matcher),
}


def data_for(model: nbnn.Model) -> tuple[list[np.ndarray], np.ndarray]:
    random, rows = np.random.default_rng(0), 32 * BATCH
    x = [random.integers(SYMBOLS, size=(rows, STEPS)) for _ in model.inputs]
    return x, random.integers(model.output.shape[-1], size=(rows, STEPS)[: model.output.ndim - 1])


def trainer(twin: nn.Module, x: list[np.ndarray], y: np.ndarray) -> Callable[[int], None]:
    optimizer = torch.optim.Adam(twin.parameters(), fused=True)
    *inputs, labels = map(torch.tensor, (*x, y))

    def train(steps: int) -> None:
        for _ in range(steps):
            rows = torch.randint(len(labels), (BATCH,))
            optimizer.zero_grad()
            F.cross_entropy(twin(*(each[rows] for each in inputs)).flatten(0, -2), labels[rows].flatten()).backward()
            optimizer.step()

    train(2)
    return train


def compare(model: nbnn.Model, twin: nn.Module) -> list[float]:
    x, y = data_for(model)
    train = trainer(twin, x, y)

    def pytorch(threads: int) -> float:
        torch.set_num_threads(threads)
        return seconds_each(train, 0.25)

    threads = min({1, CORES}, key=pytorch)
    return alternating(lambda: seconds_a_step(model, x, y, BATCH), lambda: pytorch(threads))


CORES = torch.get_num_threads()

if __name__ == "__main__":
    print("| model | nbnn, ms | PyTorch, ms | ratio |\n|---|---|---|---|")
    for name, (build, build_twin) in MODELS.items():
        ours, theirs = compare(build(), build_twin())
        print(f"| {name} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f} |", flush=True)
