"""The thread of a run, with work that only counts."""

import threading

import pytest

from nbnn.training.run.run_thread import RunThread
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.states import StateMachine
from tests.api.samples import until


class Counting:
    """Each range of steps lasts until the stop flag ends it."""

    def __init__(self):
        self.states = StateMachine("counting")
        self.thread = RunThread(self.states)
        self.begun = self.ended = 0
        self.fault = self.caught = None

    def advance(self):
        if self.fault:
            raise self.fault
        if self.thread.begin_range(lambda: not self.fault):
            self.begun += 1
            until(self.thread.flag.is_set)
            self.ended += 1
            self.thread.end_range()

    def give_up(self, error):
        with SCHEDULER.changing():
            self.caught = error, threading.current_thread().name
            self.states.fail(str(error))


@pytest.fixture
def work():
    work = Counting()
    with SCHEDULER.changing():
        work.thread.start(work)
        work.states.start()
    until(lambda: work.begun)
    yield work
    with work.thread.between_steps():
        work.states.stop("command")
    work.thread.join()
    assert not work.thread.is_started


def test_a_command_ends_the_range_under_way_and_work_goes_on_after_it(work):
    with work.thread.between_steps():
        assert (work.begun, work.ended, work.thread.activity) == (1, 1, None)

    until(lambda: work.begun == 2)


def test_a_pause_keeps_the_thread_but_begins_no_range(work):
    with work.thread.between_steps():
        work.states.pause()

    with work.thread.between_steps():
        assert (work.begun, work.thread.is_started) == (1, True)
        work.states.resume()
    until(lambda: work.begun == 2)


def test_an_error_is_handed_over_on_the_same_thread_which_then_ends(work):
    with work.thread.between_steps():
        work.fault = KeyError("lost")

    work.thread.join()

    assert work.caught == (work.fault, "nbnn counting")
