"""Milliseconds that minilm waits for a second `fit` and for new lengths, with compiled code on disk and without."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from meters import seconds_of
from report import header, ms, row
from workers import in_new_process

import nbnn

# Each of the first is beyond the capacity of those before it, and so needs a program. The others share those.
LENGTHS, NEAR_LENGTHS = (20, 36, 52), (21, 37, 53)
ROWS, BATCHES, SHORTEST, LONGEST = 16, 40, 16, 64
PROMPT, TOKENS = 8, 120


def export(folder: str) -> None:
    from large_models import LARGE

    for name, module in (("model", LARGE["minilm"].module()), ("causal", causal_minilm())):
        nbnn.from_torch(module, LARGE["minilm"].data(1)[0][:2]).save(Path(folder, f"{name}.nbnn"))


def causal_minilm():
    from large_models import Transformer

    return Transformer(30_522, 384, 6, 12, causal=True)


def until_first_step(model: nbnn.Model, x: np.ndarray) -> float:
    """Up to the moment at which the device is given the step."""
    device, starts = nbnn.backends.selection.choose("cpu").device, []
    device.run = lambda *arguments: starts.append(time.perf_counter()) or type(device).run(device, *arguments)
    called = time.perf_counter()
    model.fit(x, np.zeros(len(x), int), loss="cross_entropy", batch_size=len(x), steps=1).wait()
    del device.run
    return starts[0] - called


def waits(folder: str) -> list[float]:
    nbnn.settings.cache_folder = folder
    model, ids = nbnn.load(Path(folder, "model.nbnn"), device="cpu"), np.ones((16, 64), np.int32)
    fits = [until_first_step(model, ids) for _ in range(4)]
    new_fits = [until_first_step(model, ids[:, :length]) for length in LENGTHS[:2]]
    model.predict(ids[:1])
    predictions = [[seconds_of(model.predict, ids[:1, :n]) for n in each] for each in (LENGTHS, NEAR_LENGTHS, LENGTHS)]
    return [fits[0], *map(statistics.median, (fits[1:], new_fits, *predictions))]


def padded_batches() -> list[tuple[np.ndarray, np.ndarray]]:
    """As a DataLoader with dynamic padding gives them: each as long as its longest row."""
    random = np.random.default_rng(0)
    lengths = random.integers(SHORTEST, LONGEST + 1, BATCHES)
    return [(random.integers(30_522, size=(ROWS, n)), random.integers(10, size=ROWS)) for n in lengths]


def generate(predict) -> None:
    """The whole input is computed again for each token, with no cache of keys."""
    ids = np.ones((1, PROMPT), np.int32)
    for _ in range(TOKENS):
        ids = np.append(ids, predict(ids).argmax(1, keepdims=True).astype(np.int32), 1)


def jobs_in_nbnn(folder: str) -> list[float]:
    nbnn.settings.cache_folder = folder
    model, causal = (nbnn.load(Path(folder, f"{name}.nbnn"), device="cpu") for name in ("model", "causal"))
    training = seconds_of(lambda: model.fit(padded_batches(), loss="cross_entropy", optimizer="adam").wait())
    return [training, seconds_of(generate, causal.predict)]


def jobs_in_pytorch() -> list[float]:
    import torch
    from large_models import LARGE

    module, causal = LARGE["minilm"].module(), causal_minilm().eval()
    optimizer = torch.optim.Adam(module.parameters(), fused=True)

    def train() -> None:
        for x, y in padded_batches():
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(torch.from_numpy(x)), torch.from_numpy(y)).backward()
            optimizer.step()

    training = seconds_of(train)
    with torch.inference_mode():
        return [training, seconds_of(generate, lambda ids: causal(torch.from_numpy(ids)).numpy())]


if __name__ == "__main__":
    predictions = ("`predict`, new length", "`predict`, near length", "`predict`, again")
    header("folder", "first `fit`", "second `fit`", "`fit`, new length", *predictions)
    with tempfile.TemporaryDirectory() as place:
        in_new_process("waits", "export", place)
        for state in ("empty", "warm"):
            row(state, *map(ms, in_new_process("waits", "waits", place)))
        shutil.rmtree(Path(place, "kernels"))
        times = [in_new_process("waits", "jobs_in_nbnn", place) for _ in range(2)]
    header("job", "nbnn, empty folder", "nbnn, warm", "PyTorch eager")
    training = f"{BATCHES} steps on {ROWS} rows of {SHORTEST} to {LONGEST} ids"
    jobs = training, f"{TOKENS} tokens after {PROMPT}, one call each"
    for job, *seconds in zip(jobs, *times, in_new_process("waits", "jobs_in_pytorch"), strict=True):
        row(job, *map(ms, seconds))
