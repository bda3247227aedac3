"""PyTorch, on the better of one thread and all."""

import os
from pathlib import Path

import torch
from meters import TURN, call_timer, timer
from timing import workload_named
from torch.nn import functional as F
from twin import CORES, Twin, on_best_threads

# For images and for flat rows. Larger batches fall out of the caches.
_EVALUATED_ROWS = (256, 4096)


def _prepared(name: str, rows: int | None = None):
    workload = workload_named(name)
    model = workload.model()
    twin = Twin(model)
    workload.check_twin(twin.parameter_count())
    return twin, *(workload.data() if rows is None else workload.rows(rows)), workload.batch


def step(name: str):
    twin, *data = _prepared(name)
    return on_best_threads(timer(lambda steps: twin.fit(*data, steps), TURN * 2 / 3))


def compiled_step(name: str, one_thread: bool):
    """The thread count is compiled in, so it is given."""
    twin, *data = _prepared(name)
    torch.compiler.reset()
    torch.set_num_threads(1 if one_thread else CORES)
    twin.loss = torch.compile(twin.loss, dynamic=False, fullgraph=True)
    return timer(lambda steps: twin.fit(*data, steps))


def predict(name: str, rows: int):
    twin, x, *_ = _prepared(name, rows)
    return on_best_threads(call_timer(twin.predict, x))


def _evaluate(twin: Twin, x, y) -> tuple[float, float]:
    twin.eval()
    with torch.inference_mode():
        batches = torch.from_numpy(x).split(_EVALUATED_ROWS[x.ndim == 2])
        scores, labels = torch.cat([twin(batch) for batch in batches]), torch.from_numpy(y)
        return F.cross_entropy(scores, labels).item(), (scores.argmax(1) == labels).float().mean().item()


def evaluate(name: str, rows: int):
    twin, x, y, _ = _prepared(name, rows)
    return on_best_threads(call_timer(_evaluate, twin, x, y))


def validated_epoch(name: str, rows: int):
    twin, x, y, batch = _prepared(name, rows)
    return on_best_threads(call_timer(lambda: (twin.fit(x[:batch], y[:batch], batch, 1), _evaluate(twin, x, y))))


def _save(twin: Twin, path: str) -> None:
    """Flushed to the disk, as nbnn's files are."""
    with Path(path).open("wb") as file:
        torch.save(twin.state_dict(), file)
        file.flush()
        os.fsync(file.fileno())


def save(name: str, path: str):
    return call_timer(_save, _prepared(name, 1)[0], path)


def load(name: str, path: str):
    """Only the weights, into a model that exists. nbnn's `load` builds the model too."""
    twin = _prepared(name, 1)[0]
    _save(twin, path)
    return call_timer(lambda: twin.load_state_dict(torch.load(path)))
