"""The peak memory of fine-tuning 109 million parameters, beside PyTorch, in a new process for each figure."""

import tempfile
from pathlib import Path

import numpy as np
from meters import peak_bytes
from report import header, row
from workers import in_new_process

WORDS, BATCH, LENGTH, STEPS = 30_522, 8, 128, 4
X, Y = np.random.default_rng(0).integers(WORDS, size=(BATCH, LENGTH)), np.arange(BATCH)


def module():
    from large_models import Transformer

    return Transformer(WORDS, 768, 12, 12)


def fine_tune(model, folder: str) -> int:
    """With a checkpoint and a save half way, as a long run has them."""

    def save_once(run):
        if run.step == STEPS // 2:
            run.save(Path(folder, "run.nbnn"))

    model.fit(X, Y, loss="cross_entropy", batch_size=BATCH, steps=STEPS, callbacks=[save_once]).wait()
    model.predict(X)
    return peak_bytes()


def export(folder: str) -> None:
    import nbnn

    nbnn.from_torch(module(), X[:2]).save(Path(folder, "model.nbnn"))


def from_file(folder: str) -> int:
    import nbnn

    return fine_tune(nbnn.load(Path(folder, "model.nbnn")), folder)


def from_torch(folder: str) -> int:
    import nbnn

    return fine_tune(nbnn.from_torch(module(), X[:2]), folder)


def with_pytorch(_: str) -> int:
    import torch

    network = module()
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for _step in range(STEPS):
        torch.nn.functional.cross_entropy(network(torch.tensor(X)), torch.tensor(Y)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return peak_bytes()


if __name__ == "__main__":
    header("the model comes", "peak, MB")
    with tempfile.TemporaryDirectory() as place:
        in_new_process("large_memory", "export", place)
        for title, name in [("from a file", "from_file"), ("from_torch", "from_torch"), ("PyTorch", "with_pytorch")]:
            row(title, f"{in_new_process('large_memory', name, place) / 1e6:,.0f}")
