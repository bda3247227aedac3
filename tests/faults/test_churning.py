from nbnn.backends.cpu import jit
from tests.api.samples import until
from tests.faults.churning import held, use_a_model


def test_models_that_are_dropped_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(jit, "_MOST_CACHED_KERNELS", 4)
    for number in range(5):
        use_a_model(number)
    before = held()

    for number in range(21, 28):
        use_a_model(number)

    # Each cached kernel may keep a library of its own. Threads take a moment to end.
    limits = {name: before[name] for name in ("models and runs", "threads", "files")}
    limits["libraries"] = before["libraries"] + 4
    until(lambda: all(count <= limits.get(name, count) for name, count in held().items()))
