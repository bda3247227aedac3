import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import nbnn
from nbnn.views.files import transfers
from nbnn.views.graph.view import GraphView
from nbnn.views.outputs import live_bundle
from nbnn.views.run.view import RunView


@pytest.fixture
def buttons(model, connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return connect(GraphView, model)


def save(view, path, **changes):
    return view.ask(
        "save", **{"folder": "", "suffix": ".params", "best": False, "overwrite": False} | changes, path=path
    )


def load(view, path, partial=False):
    return view.ask("load", folder="", path=path, partial=partial)


def start_upload(view, name, size, folder="", overwrite=False):
    return view.ask("start_upload", folder=folder, name=name, size=size, overwrite=overwrite)


@pytest.mark.parametrize("suffix", [".params", ".safetensors", ".nbnn"])
def test_saved_weights_load_back_and_the_load_is_undone(model, buttons, suffix):
    saved = model.get_params()

    assert save(buttons, " mine ", suffix=suffix)["message"] == f"Saved 15 parameters to mine{suffix}."
    model.set_params(changed := {name: value + 1 for name, value in saved.items()})
    assert load(buttons, "mine")["kind"] == "done"
    assert_equal(model.get_params(), saved)

    assert buttons.ask("list_files", folder="")["can_undo"]
    buttons.ask("undo_load")
    assert_equal(model.get_params(), changed)


def test_a_load_shows_and_restores_the_vocabulary(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lookups = [nbnn.layers.IntegerLookup(vocabulary=each, output_mode="one_hot", name="ids") for each in ([1], [2, 3])]
    saved, model = (nbnn.Sequential([nbnn.Input((1,), dtype="int32"), each, nbnn.layers.Dense(2)]) for each in lookups)
    saved.save_params("m.params")
    view = connect(GraphView, model)

    preview = view.ask("preview", folder="", path="m.params")
    assert (preview["loads"], preview["groups"][-1]["names"]) == ("all", ["ids"])
    load(view, "m.params")
    assert lookups[1].vocabulary == (1,)
    view.ask("undo_load")

    assert lookups[1].vocabulary == (2, 3)


def test_a_file_is_replaced_only_with_consent(buttons):
    (path := Path("old.params")).write_text("precious")

    assert save(buttons, "old") == start_upload(buttons, "old.params", 1) == {"kind": "exists", "path": "old.params"}
    assert path.read_text() == "precious"
    save(buttons, "old", overwrite=True)

    assert "arg:dense1_weight" in nbnn.read_params(path)


@pytest.mark.parametrize(
    ("click", "path", "message"),
    [
        (save, " ", "Type the name of a file"),
        (save, ".", "is a folder"),
        (save, "nowhere/a.params", "no folder nowhere"),
        (load, "absent.params", "absent.params"),
        (load, "damaged.params", "damaged.params"),
    ],
)
def test_a_bad_path_is_explained_and_changes_nothing(model, buttons, click, path, message):
    Path("damaged.params").write_bytes(b"\x12\x01")
    before = model.get_params()

    outcome = click(buttons, path)

    assert outcome["kind"] == "failed"
    assert message in outcome["message"]
    assert_equal(model.get_params(), before)


def test_a_folder_lists_its_folders_and_its_newest_weights_first(buttons, tmp_path):
    for age, name in enumerate(["new.nbnn", "old.params", "sub/a.params", ".hidden/a.params", "notes.txt"]):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(bytes(age))
        os.utime(name, (0, 10**9 - age))

    listing = buttons.ask("list_files", folder="")
    (folder,) = listing["folders"]
    inner = buttons.ask("list_files", folder=folder["path"])

    assert [(each["name"], each["size"]) for each in listing["files"]] == [("new.nbnn", 0), ("old.params", 1)]
    assert ([each["name"] for each in inner["trail"]], inner["parent"]) == ([tmp_path.name, "sub"], listing["folder"])
    assert save(buttons, "b", folder=inner["folder"])["message"].endswith(f"to {Path('sub/b.params')}.")


def test_a_preview_offers_a_partial_load(model, buttons):
    nbnn.write_params("part.params", {"dense1_bias": np.ones(3), "stray": np.ones(1)})

    fit = buttons.ask("preview", folder="", path="part")
    load(buttons, "part", partial=True)

    groups = {group["label"]: group["names"] for group in fit["groups"]}
    assert groups == {"matched": ["dense1_bias"], "missing": ["dense1_weight"], "unused": ["stray"]}
    assert (fit["loads"], model.get_params()["dense1_bias"].tolist()) == ("part", [1, 1, 1])


def test_a_file_with_another_hidden_width_gets_the_offer_of_a_partial_load_and_no_python(connect, buttons):
    def built(width, seed):
        layers = [nbnn.Input((4,)), *map(nbnn.layers.Dense, (width, 5, 3))]
        return nbnn.Sequential(layers, seed=seed, device="reference")

    (theirs := built(6, seed=1)).save_params("wide.params")
    before, view = (mine := built(2, seed=2)).get_params(), connect(GraphView, mine)

    assert load(view, "wide")["loads"] == "part"
    assert load(view, "wide", partial=True)["message"] == "Loaded 3 arrays from wide.params, and left 3 as before."

    expected = before | {name: theirs.get_params()[name] for name in ("dense2_bias", "dense3_weight", "dense3_bias")}
    np.testing.assert_equal(dict(mine.get_params()), dict(expected))


def test_undoing_a_load_after_training_asks_first(model, data, buttons):
    before = model.get_params()
    nbnn.write_params("ones.params", {name: np.ones_like(each) for name, each in before.items()})
    load(buttons, "ones")
    trained = model.fit(*data, loss="cross_entropy").model.get_params()

    assert buttons.ask("undo_load") == {"kind": "would_discard"}
    np.testing.assert_equal(model.get_params(), trained)
    buttons.ask("undo_load_anyway")
    np.testing.assert_equal(model.get_params(), before)
    calls = 'model.load_params("ones.params")\nmodel.undo_load(discard_training=True)'
    assert calls in live_bundle(buttons.view)[0]["text/plain"]


def test_commands_that_come_again_after_a_cut_act_once_and_any_upload_is_listed(buttons):
    token = start_upload(buttons, "up.data", 6)["token"]

    for offset, piece in [(0, b"abcd"), (0, b"abcd"), (4, b"ef"), (0, b"abcd")]:
        buttons.ask("put_piece", token=token, offset=offset, data=piece)
    outcomes = [buttons.ask("finish_upload", token=token)["kind"] for _ in range(2)]
    buttons.ask("close_transfer", token=token)

    assert (outcomes, Path("up.data").read_bytes()) == (["done", "done"], b"abcdef")
    assert [each["name"] for each in buttons.ask("list_files", folder="")["files"]] == ["up.data"]


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"<html>404 Not Found</html>", 'text that begins "<html>404 Not Found</html>"'),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "it is empty"),
        (bytes(range(200, 250)), "does not begin as"),
    ],
)
def test_a_file_that_holds_no_weights_is_called_what_it_is(buttons, content, told):
    Path("a.safetensors").write_bytes(content)

    message = load(buttons, "a")["message"]

    assert message.startswith("Cannot read a.safetensors as weights")
    assert told in message


def test_the_loss_that_evaluate_suggests_after_a_load_works(model, data):
    with pytest.raises(ValueError, match='such as loss="cross_entropy"'):
        model.evaluate(*data)

    assert "accuracy" in model.evaluate(*data, loss="cross_entropy")


def test_no_button_waits_for_a_run(model, data, buttons, connect):
    run = model.fit(*data, loss="cross_entropy", steps=10**9, name="endless")
    part = connect(GraphView, nbnn.Model(model.inputs, model.outputs))

    for view in (buttons, connect(RunView, run)):
        assert "of endless" in save(view, "a", overwrite=True)["message"]
        assert view.ask("preview", folder="", path="a")["loads"] == "all"
        assert "endless is running" in load(view, "a")["message"]
        assert "endless is running" in view.ask("undo_load")["message"]
    assert "in another model" in save(part, "b")["message"]
    assert run.state == "running"


def test_a_name_with_a_dot_is_saved_where_the_list_finds_it(buttons):
    save(buttons, "run.v1")

    assert [each["name"] for each in buttons.ask("list_files", folder="")["files"]] == ["run.v1.params"]
    assert load(buttons, "run.v1")["kind"] == "done"


def test_an_upload_spares_a_file_that_was_saved_meanwhile(buttons):
    token = start_upload(buttons, "up.params", 2)["token"]
    buttons.ask("put_piece", token=token, offset=0, data=b"ab")
    (path := Path("up.params")).write_text("precious")

    assert "is kept" in buttons.ask("finish_upload", token=token)["message"]
    assert path.read_text() == "precious"


def test_an_upload_appears_only_once_it_is_whole(buttons):
    token = start_upload(buttons, "up.params", 6)["token"]

    for offset, piece in [(0, b"abcd"), (4, b"ef")]:
        buttons.ask("put_piece", token=token, offset=offset, data=piece)
        assert not Path("up.params").exists()
    buttons.ask("finish_upload", token=token)

    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"up.params": b"abcdef"}


@pytest.mark.parametrize(
    "ending",
    [
        {"kind": "close_transfer"},
        {"kind": "finish_upload"},
        {"kind": "put_piece", "offset": 3, "data": b"def"},
        {"kind": "put_piece", "offset": 2, "data": b"too long"},
    ],
)
def test_a_broken_upload_leaves_the_folder_as_it_was(buttons, ending):
    Path("up.params").write_bytes(b"old")
    token = start_upload(buttons, "up.params", 6, overwrite=True)["token"]
    buttons.ask("put_piece", token=token, offset=0, data=b"ab")

    buttons.ask(**ending, token=token)

    assert "has ended" in buttons.ask("finish_upload", token=token)["message"]
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"up.params": b"old"}


@pytest.mark.parametrize("name", ["../out.params", "..\\out.params", "{outside}", "..", "", "a\0b", "link.params"])
def test_the_name_of_an_upload_cannot_leave_the_folder(buttons, tmp_path, name):
    (folder := tmp_path / "chosen").mkdir()
    (folder / "link.params").symlink_to(outside := tmp_path / "out.params")

    outcome = start_upload(buttons, name.format(outside=outside), 0, folder=str(folder), overwrite=True)

    assert outcome["kind"] == "failed"


def test_a_download_keeps_to_one_version_of_a_file(buttons, monkeypatch):
    monkeypatch.setattr(transfers, "PIECE_SIZE", 50)
    save(buttons, "a")
    first = Path("a.params").read_bytes()
    transfer = buttons.ask("start_download", folder="", path="a.params")

    nbnn.write_params("a.params", {})
    offsets = range(0, transfer["size"], transfer["piece_size"])
    pieces = [buttons.ask("get_piece", token=transfer["token"], offset=offset)["data"] for offset in offsets]
    buttons.ask("close_transfer", token=transfer["token"])

    assert b"".join(pieces) == first
