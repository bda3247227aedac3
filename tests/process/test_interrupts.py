"""Ctrl-C may come between any two lines, and must harm no run."""

import signal
import sys
import threading
from itertools import count

import pytest

from nbnn import Module
from tests.api.samples import ENDLESS, PATIENCE, blobs, classifier, fit, until

_WATCHED = tuple(
    f"{name}.py"
    for name in ("threading", "contextlib", "scheduler", "controller", "run_thread", "steering", "interrupts", "store")
)


def was_interrupted(action, moment):
    """Sends SIGINT as the function with this number among those that handle locks begins."""
    calls = count()

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_filename.endswith(_WATCHED) and next(calls) == moment:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(watch)
    try:
        action()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
    return None


def works_on_another_thread(action):
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return not thread.is_alive()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("command", ["rate", "snapshot", "predict"])
def test_an_interrupt_at_any_moment_leaves_no_lock_held(command):
    model, other, x = classifier(), classifier(), blobs()[0]
    other.predict(x)
    run = fit(model, epochs=ENDLESS)
    actions = {
        "rate": lambda: setattr(run, "learning_rate", 1e-3),
        "snapshot": run.snapshot,
        "predict": lambda: other.predict(x),
    }
    until(lambda: run.step)

    # A notebook keeps the traceback, and with it any generator that was left suspended.
    kept = [was_interrupted(actions[command], moment) for moment in range(60)]

    assert any(kept)
    assert works_on_another_thread(actions[command])
    step = run.step
    until(lambda: run.step > step)
    run.stop()


def test_an_interrupt_while_the_progress_bar_is_built_stays_an_interrupt(monkeypatch):
    monkeypatch.setattr("tqdm.tqdm", lambda **_: signal.raise_signal(signal.SIGINT))
    run = fit(classifier(), epochs=ENDLESS)

    with pytest.raises(KeyboardInterrupt):
        run.wait()

    assert run in run.model.active_runs()
    run.stop()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_leaves_a_module_free_for_other_threads():
    module = Module(classifier(device="reference"), {"x": (50, 4)})
    module.forward(blobs()[0])

    kept = [was_interrupted(module.get_params, moment) for moment in range(20)]

    assert works_on_another_thread(module.get_params), kept
