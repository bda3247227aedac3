"""Another thread closes and drops things, or Ctrl-C comes, while a call is under way."""

import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn.backends.cpu.device import CpuDevice
from nbnn.module.closable import ClosedError
from tests.api.samples import PATIENCE
from tests.faults.test_odd_arrays import WIDTHS, linear, numbers

WIDTH = WIDTHS[1]


def expected(model, x):
    weight, bias = model.get_params().values()
    return x @ weight.T + bias


def opened(kind, model):
    """The object, and its call."""
    if kind is nbnn.Module:
        module = kind(model, {model.input_names[0]: (None, WIDTH)})
        return module, lambda x: module.forward(x) or module.get_outputs()[0]
    made = kind(model)
    return made, made if kind is nbnn.Predictor else lambda x: made(x)[0]


@pytest.mark.parametrize("kind", [nbnn.Module, nbnn.CachedOp, nbnn.Predictor])
def test_a_call_that_is_closed_under_gives_the_right_answer_or_says_so(kind, monkeypatch):
    model, entered, dropped = linear(WIDTH), threading.Event(), threading.Event()
    want, (made, call), run = expected(model, numbers(WIDTH)), opened(kind, model), CpuDevice.run
    call(numbers(WIDTH))

    def held_run(*arguments):
        entered.set()
        dropped.wait(0.1)  # A Module makes `close` wait for the call instead.
        gc.collect(1)
        return run(*arguments)

    monkeypatch.setattr(CpuDevice, "run", held_run)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(lambda: call(numbers(WIDTH)))
        assert entered.wait(PATIENCE)
        made.close()
        del model
        dropped.set()

    if kind is not nbnn.Module or not isinstance(answer.exception(), ClosedError):
        assert_allclose(answer.result(), want, atol=1e-4)
    with pytest.raises(ClosedError):
        call(numbers(WIDTH))


def is_interrupted(action, moment):
    """Sends SIGINT at the event with this number: the start or the end of any function."""
    events = count()
    sys.setprofile(lambda *_: next(events) == moment and signal.raise_signal(signal.SIGINT))
    try:
        action()
        sys.setprofile(None)
    except KeyboardInterrupt:
        pass
    return next(events) > moment


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_of_predict_leaves_no_stale_weights_or_inputs():
    model, x = linear(WIDTH), numbers(WIDTH)
    model.predict(x)

    for moment in count():
        model.set_params({"d_weight": np.full((2, WIDTH), moment + 1)}, partial=True)
        was_reached = is_interrupted(lambda: model.predict(x + 1), moment)

        assert_allclose(model.predict(x), expected(model, x), rtol=1e-5)
        if not was_reached:
            break
    assert moment > 50


def test_threads_that_predict_while_the_weights_change_see_one_set_of_them():
    model, x = linear(WIDTH), np.ones((16, WIDTH), np.float32)

    def change_and_predict(value):
        model.set_params({"d_weight": np.full((2, WIDTH), value)}, partial=True)
        return np.unique(model.predict(x[: 1 + value % 2 * 15]) / WIDTH).tolist()

    with ThreadPoolExecutor(3) as pool:
        seen = list(pool.map(change_and_predict, range(200)))

    assert all(len(each) == 1 and each[0] in range(200) for each in seen)
    assert change_and_predict(301) == [301]
