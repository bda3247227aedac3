"""Exits, forks and failing disks."""

import errno
import os

import pytest

import nbnn
from nbnn.training.run import autosave
from tests.api.samples import assert_same_run, classifier, fit, until
from tests.process.test_scripts import script


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_process_forked_while_other_threads_compile_and_trace_can_train():
    result = script(
        "import os, signal\n"
        "from llvmlite.binding import ffi\n"
        "from nbnn.network.trace import STRUCTURE\n"
        "linear(2).predict([1])\n"
        "inside, forked = threading.Barrier(3), threading.Event()\n"
        "def linger():\n"
        "    ffi.unregister_lock_callback(linger, int); inside.wait(); time.sleep(0.2)\n"
        "def trace():\n"
        "    with STRUCTURE: inside.wait(); forked.wait()\n"
        "ffi.register_lock_callback(linger, int)\n"
        "for target in (lambda: classifier().predict(blobs()[0]), trace): threading.Thread(target=target).start()\n"
        "inside.wait()\n"
        "if not os.fork():\n"
        "    signal.alarm(PATIENCE // 2)\n"
        "    print(classifier().fit([blobs()], loss='cross_entropy').wait().state, flush=True); os._exit(0)\n"
        "forked.set(); os.wait()"
    )

    assert result.stdout == "finished\n"


def test_a_full_disk_changes_nothing_in_a_run_and_leaves_no_file(tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    undisturbed = fit(classifier(), epochs=3).wait()
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(os, "fsync", refuse)

    run = fit(classifier(), epochs=3, callbacks=lambda run: None).wait()

    until(lambda: "No space left" in run.progress().log)
    run.join()
    assert_same_run(run, undisturbed)
    assert list(tmp_path.iterdir()) == []
