"""nbnn, through its public API."""

import itertools
from functools import partial

from avx2 import use_device
from meters import TURN, call_timer, timer
from timing import seconds_a_step, workload_named

import nbnn


def hold_to_avx2() -> None:
    use_device(avx2=True)


def _prepared(name: str, rows: int | None = None):
    workload = workload_named(name)
    x, y = workload.data() if rows is None else workload.rows(rows)
    return *workload.ours(x), y, workload.batch


def step(name: str, precision: str = "float32"):
    model, *data = _prepared(name)
    model.precision = precision
    return partial(seconds_a_step, model, *data, duration=1.5 * TURN)


def module_step(name: str):
    model, x, y, batch = _prepared(name)
    module, starts = nbnn.Module(model, x[:batch].shape, loss="cross_entropy"), itertools.cycle(range(0, len(x), batch))
    module.init_optimizer("adam")

    def train(steps: int) -> None:
        for start in itertools.islice(starts, steps):
            module.forward(x[start : start + batch], y[start : start + batch])
            module.backward()
            module.update()

    return timer(train, TURN / 2)


def predict(name: str, rows: int):
    model, x, *_ = _prepared(name, rows)
    return call_timer(model.predict, x)


def predictor(name: str, rows: int):
    model, x, *_ = _prepared(name, rows)
    model.initialize()
    return call_timer(nbnn.Predictor(model).predict, x)


def evaluate(name: str, rows: int):
    model, x, y, _ = _prepared(name, rows)
    return call_timer(partial(model.evaluate, x, y, loss="cross_entropy", metrics=["accuracy"]))


def validated_epoch(name: str, rows: int):
    """One step, and then the validation of all rows."""
    model, x, y, batch = _prepared(name, rows)
    settings = {"loss": "cross_entropy", "metrics": ["accuracy"], "batch_size": batch, "validation_data": (x, y)}
    run = model.fit(x[:batch], y[:batch], **settings).wait()
    return timer(lambda epochs: run.extend(epochs=epochs).wait())


def save(name: str, path: str):
    return call_timer(workload_named(name).model().save, path)


def load(name: str, path: str):
    workload_named(name).model().save(path)
    return call_timer(nbnn.load, path)
