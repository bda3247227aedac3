import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

import nbnn
from nbnn import layers as L
from tests.support import ROOT

LIST = {"kind": "list"}
ROUTES = [
    ("nbnn/files/a.params", LIST, "read contents"),
    ("nbnn/runs", None, "read kernels"),
    ("nbnn/stills/ab/cd", None, "read kernels"),
    ("nbnn/orders/ab", {"kind": "stop", "key": "cd"}, "execute kernels"),
]


@pytest.fixture(autouse=True)
def _weights(server):
    (server.folder / ".hidden").mkdir(exist_ok=True)
    for name in ("a.params", "../outside.params", ".secret.params", ".hidden/a.params"):
        nbnn.write_params(server.folder / name, {"w": np.ones(3, np.float32)})


@pytest.mark.parametrize(("route", "body", "right"), ROUTES)
def test_every_route_needs_the_token_and_the_right(server, route, body, right):
    assert server.request(route, body)[0] in (200, 404)
    assert server.request(route, body, token=False)[0] == 403
    assert server.request(route, body, forbid=right)[0] == 403


@pytest.mark.parametrize("name", ["../outside.params", ".secret.params", ".hidden/a.params", "missing.params", "."])
def test_only_files_that_jupyter_serves_are_opened(server, name):
    comparison = {"kind": "compare", "version": server.ask("a.params", "list")["version"], "other": name, "first": 0}

    assert server.request(f"nbnn/files/{name}", LIST)[0] == 404
    assert server.request(f"nbnn/files/{name.replace('/', '%2F').replace('.', '%2E')}", LIST)[0] == 404
    assert server.request("nbnn/files/a.params", comparison)[0] == 404


def test_links_reach_only_what_jupyter_itself_serves(server):
    (elsewhere := server.folder.parent / "elsewhere").mkdir()
    nbnn.write_params(elsewhere / "a.params", {"w": np.ones(3, np.float32)})
    for link in ("link", ".link"):
        (server.folder / link).symlink_to(elsewhere)

    for name, status in (("link/a.params", 200), (".link/a.params", 404), ("link/../outside.params", 404)):
        assert server.request(f"api/contents/{name}")[0] == status
        assert server.request(f"nbnn/files/{name}", LIST)[0] == status


def test_a_pipe_is_no_file(server):
    os.mkfifo(server.folder / "pipe.params")

    assert server.request("nbnn/files/pipe.params", LIST)[0] == 404


@pytest.mark.parametrize("body", [[1], {"kind": "dance"}, {"kind": "measure"}, {"kind": "verify", "version": 3}])
def test_a_malformed_message_is_refused(server, body):
    assert server.request("nbnn/files/a.params", body)[0] == 400


def test_a_file_that_changed_asks_to_be_reloaded_and_names_no_path_of_the_server(server):
    version = server.ask("a.params", "list")["version"]
    nbnn.write_params(server.folder / "a.params", {"w": np.ones(4, np.float32)})

    answer = server.ask("a.params", "measure", version=version, first=0)

    assert answer == {"kind": "refused", "message": "a.params has changed since it was opened. Reload it."}


def test_a_graph_is_drawn_again_after_its_worker_died_and_cannot_write_files(server):
    nbnn.Sequential([nbnn.Input((4,)), L.Dense(2, name="scores")]).save(server.folder / "m.nbnn")

    def draw(command):
        return server.ask("m.nbnn", "draw", viewer="v", shapes={}, command=command)

    assert draw({"kind": "save", "path": "x.params"})["outcome"]["kind"] == "failed"
    (worker,) = [each for each in psutil.Process().children(True) if "nbnn.server.drawing" in each.cmdline()]
    assert not [each for each in worker.memory_maps() + worker.parent().memory_maps() if "llvmlite" in each.path]
    worker.kill()

    # A question that meets the dying process is refused.
    assert "scores" in max((draw(None) for _ in range(2)), key=len)["state"]["drawing"]["svg"]


def test_a_damaged_graph_gets_its_error(server):
    (server.folder / "cut-symbol.json").write_text('{"nodes": [')

    answer = server.ask("cut-symbol.json", "draw", viewer="v", shapes={}, command=None)

    assert answer["kind"] == "refused"
    assert answer["message"].startswith("Cannot load cut-symbol.json")


def test_a_script_that_inherits_the_variable_writes_no_status_files(tmp_path):
    model = "nbnn.Sequential([nbnn.Input((1,)), nbnn.layers.Dense(1)])"
    script = f"import nbnn; {model}.fit([[1.]], [[1.]], loss='mse', steps=1)"
    environment = os.environ | {"NBNN_STATUS_FOLDER": str(tmp_path)}

    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True)

    assert list(tmp_path.iterdir()) == []


def test_an_error_names_no_folder_of_the_server(server):
    (server.folder / "junk-symbol.json").write_text("{")
    (server.folder / "junk.params").write_text("junk")

    answers = [
        server.ask("junk-symbol.json", "draw", viewer="v", shapes={}, command=None),
        server.ask("junk.params", "list"),
    ]

    assert [answer["kind"] for answer in answers] == ["refused"] * 2
    assert not any(server.folder.parent.name in answer["message"] for answer in answers)
