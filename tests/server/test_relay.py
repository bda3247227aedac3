"""Both ends of the status files, in one process."""

import os
import shutil
import sys

import psutil
import pytest

from nbnn import display, mailbox_files
from nbnn.server.mailboxes import Mailboxes
from nbnn.views.relay.mailbox import Mailbox
from nbnn.views.relay.reporter import Reporter
from tests.api.samples import assert_same_run, classifier, fit, full_run, paused_run, until


class Relay:
    def __init__(self, folder):
        self.server = Mailboxes(folder / "runtime", folder)
        # A kernel lives if its id is in its command line.
        self.mailbox = Mailbox(self.server.folder, kernel_id=psutil.Process().cmdline()[0])
        self.reporter = Reporter(self.mailbox)

    def reports(self):
        return {run["report"]["name"]: run["report"] for run in self.server.overview()["runs"]}

    def wait_for(self, name, state):
        until(lambda: self.reports().get(name, {}).get("state") == state)

    def order(self, kind, name):
        self.server.send(self.mailbox.name, {"kind": kind, "key": self.reports()[name]["key"]})


@pytest.fixture
def relay(tmp_path, monkeypatch):
    made = Relay(tmp_path)
    monkeypatch.setattr(display, "report_run", lambda run: made.reporter.follow(run, None))
    yield made
    made.reporter._steps.close()
    made.reporter._states.close()
    made.reporter._orders.listen(False)
    until(lambda: sys.getswitchinterval() > 0.0003)


def test_reports_and_orders_change_no_bit_of_a_run(relay, monkeypatch):
    pauses = []

    def be_paused(run):
        if run.progress().epoch in (2, 5):
            relay.wait_for("watched", "running")
            relay.order("pause", "watched")
            until(lambda: run.state == "paused")
            pauses.append(run.step)

    watched = full_run(name="watched", callbacks=[be_paused])
    for step in (6, 15):
        until(lambda step=step: step in pauses)
        relay.wait_for("watched", "paused")
        relay.order("resume", "watched")
    relay.wait_for("watched", "finished")
    monkeypatch.setattr(display, "report_run", lambda run: None)

    assert_same_run(watched, full_run())
    assert relay.reports()["watched"]["curve"] == watched.history["step_loss"].tolist()


def test_the_end_of_a_long_run_is_reported_after_many_shorter_ones(relay):
    long, model = paused_run(classifier(), name="long"), classifier(device="reference")
    for number in range(10):
        fit(model, steps=1, name=f"short {number}")
        relay.wait_for(f"short {number}", "finished")

    long.stop()
    until(lambda: len(relay.reports()) == 10)

    assert relay.reports().keys() == {"long", *(f"short {number}" for number in range(1, 10))}


def test_a_kernel_whose_files_were_deleted_makes_them_again_and_obeys(relay):
    run = paused_run(classifier(), name="first")
    relay.wait_for("first", "paused")
    with relay.reporter._lock:
        shutil.rmtree(relay.server.folder)

    run.changed.emit()
    relay.wait_for("first", "paused")
    relay.order("stop", "first")

    relay.wait_for("first", "stopped")
    assert {path.stat().st_mode & 0o077 for path in (relay.server.folder, relay.mailbox.folder)} == {0}


def test_a_kernel_keeps_one_still_for_each_of_its_latest_views(relay, monkeypatch):
    monkeypatch.setattr("nbnn.views.relay.mailbox._MOST_STILLS", 2)

    for view, edition in (("a", 1), ("b", 1), ("a", 2), ("c", 1)):
        relay.mailbox.keep_still(view, edition, ({"text/plain": view}, {}))

    assert {path.name for path in relay.mailbox.folder.glob("*.still")} == {"a.2.still", "c.1.still"}


def test_a_mailbox_that_cannot_be_read_is_deleted_once_it_is_old(relay):
    old, new = relay.server.folder / "aa", relay.server.folder / "bb"
    for folder in (old, new):
        folder.mkdir()
        (folder / mailbox_files.STATUS).touch()
    os.utime(old, (0, 0))

    relay.server.overview()

    assert (old.exists(), new.exists()) == (False, True)


def test_an_order_leaves_the_switch_interval_as_it_was(relay):
    paused_run(classifier(), name="first")
    relay.wait_for("first", "paused")
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0004)
    chosen = sys.getswitchinterval()
    try:
        relay.order("stop", "first")
        relay.wait_for("first", "stopped")
        until(lambda: sys.getswitchinterval() > 0.0003)

        assert sys.getswitchinterval() == chosen
    finally:
        sys.setswitchinterval(usual)


def leave_dead_kernel(relay, name, **fields):
    """A mailbox whose process is gone, with one run."""
    report = {"key": name, "name": name, "state": "running", "began": 0, "step": 9, "saved_to": None}
    mailbox = Mailbox(relay.server.folder, kernel_id="gone for good")
    mailbox.report([report | {"resumed_from": None} | fields])


def test_a_dead_kernel_keeps_its_ended_runs_and_its_last_save_until_that_is_resumed(relay, tmp_path):
    run = paused_run(classifier(), name="saved")
    run.save(path := tmp_path / "a.nbnn-run")
    leave_dead_kernel(relay, "ended", state="finished")
    leave_dead_kernel(relay, "cut off", saved_to=str(path))

    def saves():
        return {
            each["report"]["name"]: each["save"] for each in relay.server.overview()["runs"] if not each["kernel_lives"]
        }

    last = {"step": run.step, "time": path.stat().st_mtime}
    assert saves() == {"ended": None, "cut off": last}
    leave_dead_kernel(relay, "resumed", began=1, saved_to=str(path), resumed_from=str(path))
    assert saves() == {"ended": None, "resumed": last}


def test_a_renamed_notebook_is_remembered_after_its_session(relay):
    leave_dead_kernel(relay, "cut off")

    relay.server.overview({"gone for good": "new.ipynb"})

    assert [run["notebook"] for run in relay.server.overview()["runs"]] == ["new.ipynb"]
