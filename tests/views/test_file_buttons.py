import os
from pathlib import Path

import pytest
from numpy.testing import assert_equal

import nbnn
from nbnn.views.graph.view import GraphView
from nbnn.views.run.view import RunView


@pytest.fixture
def buttons(model, connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return connect(GraphView, model)


def test_saved_weights_load_back(model, buttons):
    saved = model.get_params()

    assert buttons.ask("save", path=" mine ", overwrite=False)["message"] == "Saved 15 parameters to mine.params."
    model.set_params({name: value + 1 for name, value in saved.items()})
    assert buttons.ask("load", path="mine")["kind"] == "done"

    assert_equal(model.get_params(), saved)


def test_a_file_is_replaced_only_with_consent(buttons):
    (path := Path("old.params")).write_text("precious")

    assert buttons.ask("save", path="old", overwrite=False) == {"kind": "exists", "path": "old.params"}
    assert path.read_text() == "precious"
    buttons.ask("save", path="old", overwrite=True)

    assert "arg:dense1_weight" in nbnn.read_params(path)


@pytest.mark.parametrize(
    ("command", "path", "message"),
    [
        ("save", " ", "Type the name of a file"),
        ("save", ".", "is a folder"),
        ("save", "nowhere/a.params", "no folder nowhere"),
        ("load", "absent.params", "absent.params"),
        ("load", "damaged.params", "damaged.params"),
    ],
)
def test_a_bad_path_is_explained_and_changes_nothing(model, buttons, command, path, message):
    Path("damaged.params").write_bytes(b"\x12\x01")
    before = model.get_params()

    outcome = buttons.ask(command, path=path, overwrite=False)

    assert outcome["kind"] == "failed"
    assert message in outcome["message"]
    assert_equal(model.get_params(), before)


def test_nearby_files_are_listed_newest_first(buttons):
    for age, name in enumerate(["sub/new.params", "old.params", ".hidden/a.params", "notes.txt"]):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(bytes(age))
        os.utime(name, (0, 10**9 - age))

    assert buttons.ask("list_files")["files"] == [
        {"path": "sub/new.params", "size": 0},
        {"path": "old.params", "size": 1},
    ]


def test_no_button_waits_for_a_run(model, data, buttons, connect):
    run = model.fit(*data, loss="cross_entropy", steps=10**9, name="endless")
    part = connect(GraphView, nbnn.Model(model.inputs, model.outputs))

    for view in (buttons, connect(RunView, run)):
        assert "of endless" in view.ask("save", path="a", overwrite=True)["message"]
        assert "endless is running" in view.ask("load", path="a")["message"]
    assert "in another model" in part.ask("save", path="b", overwrite=True)["message"]
    assert run.state == "running"


def test_a_name_with_a_dot_is_saved_where_the_list_finds_it(buttons):
    buttons.ask("save", path="run.v1", overwrite=False)

    assert [each["path"] for each in buttons.ask("list_files")["files"]] == ["run.v1.params"]
    assert buttons.ask("load", path="run.v1")["kind"] == "done"
