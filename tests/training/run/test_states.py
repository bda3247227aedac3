"""The state machine of a run, with no model and no thread."""

import pytest

from nbnn.errors import TrainingError
from nbnn.training.run.states import StateMachine

WAYS = {
    "queued": [],
    "running": ["start"],
    "paused": ["start", "pause"],
    "finished": ["start", "finish"],
    "stopped": ["start", "stop"],
    "failed": ["start", "fail"],
}
ARGUMENTS = {"stop": ["command"], "fail": ["The device is gone."]}
# What each command leads to, from the states in the order above. None is a refusal.
OUTCOMES = {
    "pause": [None, "paused", "paused", "finished", "stopped", "failed"],
    "resume": ["queued", "running", "running", "finished", None, None],
    "stop": ["stopped", "stopped", "stopped", "finished", "stopped", "failed"],
}


def send(machine, command):
    getattr(machine, command)(*ARGUMENTS.get(command, ()))


def machine_in(state):
    machine = StateMachine("mine")
    for command in WAYS[state]:
        send(machine, command)
    assert machine.state == state
    return machine


@pytest.mark.parametrize(
    ("command", "before", "after"),
    [(command, *pair) for command, row in OUTCOMES.items() for pair in zip(WAYS, row, strict=True)],
)
def test_each_command_in_each_state(command, before, after):
    machine = machine_in(before)

    if after is None:
        with pytest.raises(TrainingError, match=f'"mine" (is|has) {before}'):
            send(machine, command)
    else:
        send(machine, command)

    assert machine.state == (after or before)
    assert machine.is_active == (machine.state in ("queued", "running", "paused"))


@pytest.mark.parametrize("state", ["finished", "stopped", "failed"])
def test_an_ended_run_is_queued_again_without_the_reason_for_its_end(state):
    machine = machine_in(state)

    machine.enqueue()

    assert (machine.state, machine.error, machine.stop_cause) == ("queued", None, None)


def test_the_first_reason_to_stop_is_kept():
    machine = machine_in("running")

    machine.stop("early stopping")
    machine.stop("command")

    assert machine.stop_cause == "early stopping"


@pytest.mark.parametrize("command", ["pause", "resume", "stop"])
def test_any_command_takes_over_a_pause_that_a_rewind_made(command):
    machine = machine_in("running")
    machine.pause(by_rewind=True)
    assert machine.is_held_by_rewind

    send(machine, command)

    assert not machine.is_held_by_rewind
