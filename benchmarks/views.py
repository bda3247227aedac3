"""How soon graphs appear in a real JupyterLab, and what watching costs a run. It needs Chromium and the test extra.

Each time runs on the browser's clock, from the key that is pressed until the picture has been painted.
"""

import argparse
import statistics
from pathlib import Path

from notebooks import open_notebook
from playwright.sync_api import Locator, expect

from tests.browser.lab import Notebook

ROUNDS = 5
WATCH_SECONDS = 4
STOPWATCH = Path(__file__).with_name("stopwatch.js").read_text()


IMPORTED = ("unet", "minilm", "gpt2", "vit")
IMPORTS = f"""\
import sys, torch, transformers as T
sys.path.append({str(Path(__file__).resolve().parent.parent)!r})
from tests.views.test_graph_overview import unet
unet, ids = unet(4), torch.ones(2, 8, dtype=torch.long)
bert = T.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
minilm = nbnn.from_torch(T.BertModel(bert), dict(input_ids=ids, attention_mask=ids.clone()))
gpt2 = nbnn.from_torch(T.GPT2Model(T.GPT2Config(use_cache=False, n_embd=96)), ids)
vit = nbnn.from_torch(T.ViTModel(T.ViTConfig(hidden_size=96, intermediate_size=384)), torch.ones(2, 3, 224, 224))"""


def cells_for(resnet: Path, inception: Path, workload: str) -> dict[str, str]:
    load = f"nbnn.load({str(resnet)!r}, input_shapes={{'data': (1, 3, 224, 224)}})"
    return {
        "start": "import numpy as np\nimport nbnn\nfrom nbnn import layers as L",
        "load": f"resnet = {load}\n"
        f"inception = nbnn.load({str(inception)!r}, input_shapes={{'data': (1, 3, 299, 299)}})",
        "inception": "inception",
        "resnet": "resnet",
        "load_and_show": load,
        "imports": IMPORTS,
        **{name: name for name in IMPORTED},
        "fifty": "nbnn.Sequential([nbnn.Input((8,)), *(L.Dense(16 + each) for each in range(50))])",
        "chain": "widths = np.random.default_rng(0).integers(1, 1000, 5000).tolist()\n"
        "nbnn.Sequential([nbnn.Input((8,)), *map(L.Dense, widths)])",
        "workload": f"import sys, time\nsys.path.append({str(Path(__file__).resolve().parent)!r})\n"
        "from timing import seconds_a_step\nfrom workloads import STANDARD\n"
        f"workload = STANDARD[{workload!r}]\nmodel, (x, y) = workload.model(), workload.data()\nwatching = True",
        "view": "if watching := not watching:\n    display(model)",
        "rate": f"print(seconds_a_step(model, x, y, workload.batch, lambda: time.sleep({WATCH_SECONDS})))",
    }


def seconds_until_drawn(cell: Locator, keys: str, text: str) -> float:
    """From the keys until the cell has a new picture with this text."""
    watch = cell.evaluate_handle(STOPWATCH, text)
    cell.page.keyboard.press(keys)
    return watch.evaluate("watch => watch.seconds")


def seconds_to_show(notebook: Notebook, name: str) -> float:
    notebook.cell(name).locator(".cm-content").click()
    return seconds_until_drawn(notebook.cell(name), "ControlOrMeta+Enter", "(batch, ")


def seconds_to_edit(notebook: Notebook) -> list[float]:
    notebook.run("fifty")
    graph, times = notebook.view("fifty", "graph"), []
    graph.get_by_label("Find a layer").fill("dense2")
    graph.page.keyboard.press("Enter")
    for units in range(100, 100 + ROUNDS):
        graph.get_by_label("units").fill(str(units))
        times.append(seconds_until_drawn(notebook.cell("fifty"), "Enter", f"(batch, {units})"))
        expect(graph.locator(".nbnn-inspector header")).to_contain_text(f"Dense {units}")
    return times


def cost_of_watching(notebook: Notebook) -> list[float]:
    """Runs with and without an open graph take turns. A watched one compiles its probe within the time measured."""
    notebook.run("workload")
    costs = []
    for _ in range(ROUNDS):
        notebook.run("view")
        unwatched = float(notebook.printed_by("rate"))
        notebook.run("view")
        watched = float(notebook.printed_by("rate"))
        expect(notebook.view("view", "graph").locator(".nbnn-legend")).to_contain_text("gradient size")
        costs.append(1 - unwatched / watched)
    return costs


def report(what: str, values: list[float], goal: float, form: str = "{:.3f} s") -> None:
    spread = f"{form.format(min(values))} to {form.format(max(values))}" if len(values) > 1 else "once"
    print(f"| {what} | {form.format(statistics.median(values))} | {spread} | {form.format(goal)} |", flush=True)


def measure(notebook: Notebook, workload: str) -> None:
    notebook.run("start", "load", "imports")
    print("| What | Median | Range | Goal |\n|---|---|---|---|")
    report("ResNet-152, as the kernel's first view", [seconds_to_show(notebook, "resnet")], 1)
    for what, name, goal in [
        ("ResNet-152", "resnet", 1),
        ("ResNet-152, with `load`", "load_and_show", 1),
        *((name, name, 1) for name in ("inception", *IMPORTED)),
        ("Building and drawing 5,000 layers that do not repeat", "chain", 3),
    ]:
        report(what, [seconds_to_show(notebook, name) for _ in range(ROUNDS)], goal)
    report("An edit of 50 layers that do not repeat", seconds_to_edit(notebook), 0.15)
    report(f"Step rate lost to watching, on {workload}", cost_of_watching(notebook), 0.03, "{:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("resnet", type=Path, help="MXNet's resnet-152-symbol.json")
    parser.add_argument("inception", type=Path, help="the symbol file of an Inception v3")
    parser.add_argument("--workload", default="mlp", help="one of workloads.STANDARD")
    given = parser.parse_args()
    with open_notebook(cells_for(given.resnet.resolve(), given.inception.resolve(), given.workload)) as notebook:
        measure(notebook, given.workload)


if __name__ == "__main__":
    main()
