"""Every control of a run's view, in a real JupyterLab. Screenshots are left in the test's temporary folder."""

import re

from playwright.sync_api import expect

from tests.browser.lab import click, eventually, expect_curve_to_grow, expect_state, last_step_drawn, notebook_of

STEPS_AN_EPOCH = 45
CELLS = {
    "data": """
import nbnn
import numpy as np
from nbnn import layers as L
from sklearn.datasets import load_digits

digits = load_digits()
x, y = digits.images[..., None] / 16, digits.target
settings = dict(loss="cross_entropy", validation_split=0.2)

def reader():
    return nbnn.Sequential([nbnn.Input((8, 8, 1)), L.Flatten(), L.Dense(32, activation="relu"), L.Dense(10)], seed=0)

model = reader()
""",
    "endless": """
nbnn.settings.runs_folder, nbnn.training.run.autosave.SECONDS_BETWEEN_SAVES = "kept", 1
run = model.fit(x, y, epochs=1_000_000, **settings)
run
""",
    "short": """
def tell(run):
    print("<b>epoch</b>", run.progress().epoch)

run = model.fit(x, y, epochs=30, callbacks=[tell], name="first", **settings)
run
""",
    "step": "print(run.state, run.step, run.learning_rate)",
    "compare": """
later = model.fit(x, y, epochs=10, batch_size=64, name="later", **settings).wait()
nbnn.compare(run, run.forks[0], later)
""",
    "diverge": """
line = nbnn.Sequential([nbnn.Input((64,)), L.Dense(16, name="hidden"), L.Dense(1)], seed=0)
fit = line.fit(digits.data / 16, y, loss="mse", optimizer=nbnn.optimizers.SGD(0.002), epochs=20,
               changes={200: {"learning_rate": 0.1}})
fit
""",
}


def start(open_notebook, cell):
    notebook = open_notebook(notebook_of(CELLS), "runs.ipynb")
    notebook.run("data", cell)
    return notebook, notebook.view(cell, "run").first


def open_tab(run, name):
    run.get_by_role("tab", name=name).click()
    return run.get_by_role("tabpanel", name=name)


def point_at(chart, share):
    area = chart.locator(".u-over")
    area.hover(position={"x": share * area.bounding_box()["width"], "y": 60})


def drawn(chart, fact):
    return float(chart.get_attribute(f"data-{fact}"))


def test_a_reload_in_mid_run_restores_the_whole_curve_and_the_controls(open_notebook):
    notebook, run = start(open_notebook, "endless")
    loss = run.get_by_role("figure", name="loss")
    eventually(lambda: last_step_drawn(run) > 5000)
    steer = open_tab(run, "Steer")
    steer.get_by_label("Learning rate").fill("0.0005")
    click(steer, "Set")
    expect(loss.locator(".nbnn-pin")).to_have_count(1)
    before = last_step_drawn(run)

    notebook.reload()

    eventually(lambda: last_step_drawn(run) > before)
    assert drawn(loss, "first-step") < last_step_drawn(run) / 200, "The curve starts where the run did."
    expect(run.locator(".nbnn-pin-list")).to_contain_text("0.0005")
    saved_to = run.get_by_text("Saved for nbnn.resume in").inner_text().partition(" in ")[2]
    assert (notebook.path.parent / saved_to).is_file()
    expect_curve_to_grow(run)
    click(run, "Pause")
    expect_state(run, "paused")
    assert notebook.printed_by("step") == f"paused {last_step_drawn(run):.0f} 0.0005"
    click(run, "Resume")
    steer = open_tab(run, "Steer")
    steer.get_by_label("Stop early on").select_option("val_accuracy")
    click(steer, "Apply")
    expect_state(run, "stopped")
    expect(steer).to_contain_text("Stops once val_accuracy")
    click(steer, "Turn off")
    expect(steer.get_by_text("Stops once")).to_be_hidden()


def test_a_run_is_explored_steered_rewound_forked_and_compared(open_notebook, tmp_path):
    notebook, run = start(open_notebook, "short")
    expect_state(run, "finished")
    expect(run.locator(".nbnn-fault")).to_be_hidden()
    expect(run.locator(".nbnn-log")).to_contain_text("<b>epoch</b> 30")
    # The last still rebuilds the view.
    notebook.run("step")

    explore_the_curve(run, tmp_path)
    steer_and_rewind(notebook, run)
    fork(notebook, run)
    notebook.cell("short").screenshot(path=tmp_path / "fork.png")
    copy_the_code(notebook, run)
    keep_the_best(notebook, run)

    examples = open_tab(run, "Examples")
    expect(examples.get_by_role("img").first).to_be_visible()
    assert sum(int(text or 0) for text in examples.locator("td").all_inner_texts()) == 359
    notebook.run("compare")
    comparison = notebook.view("compare", "comparison")
    expect(comparison.get_by_role("row", name="batch_size")).to_have_text(re.compile("32.*32.*64"))
    expect(comparison.locator(".nbnn-pin-list")).to_contain_text("later continues first")
    for theme in ("Dark", "Light"):
        notebook.choose_theme(f"JupyterLab {theme}")
        run.screenshot(path=tmp_path / f"run-{theme.lower()}.png")
        comparison.screenshot(path=tmp_path / f"comparison-{theme.lower()}.png")
    stay_inside_a_narrow_page(notebook, run, tmp_path)


def stay_inside_a_narrow_page(notebook, run, tmp_path):
    notebook.page.set_viewport_size({"width": 760, "height": 4400})
    click(run, "Save…")
    for name in ("Steer", "Rewind", "Code", "Examples"):
        open_tab(run, name)
        eventually(lambda: run.evaluate("card => card.scrollWidth <= card.clientWidth"))
        run.screenshot(path=tmp_path / f"narrow-{name.lower()}.png")


def explore_the_curve(run, tmp_path):
    loss, mouse = run.get_by_role("figure", name="loss"), run.page.mouse
    point_at(loss, 0.5)
    expect(loss.get_by_role("tooltip")).to_contain_text(re.compile(r"step 6\d\d.*each step.*validation"))
    run.get_by_label("Smoothing").select_option("100")
    expect(loss.locator(".nbnn-key")).to_contain_text("each step")
    expect(loss.locator(".nbnn-key")).to_contain_text("smoothed over 100 steps")
    click(run, "Log scale")
    point_at(loss, 0.5)
    run.screenshot(path=tmp_path / "hover.png")

    point_at(loss, 0.2)
    mouse.down()
    point_at(loss, 0.3)
    mouse.up()
    eventually(lambda: drawn(loss, "rows") < 200)
    steps = drawn(loss, "rows")
    assert steps > 120, "The range has a point for each of its steps, where the whole curve has one for every four."
    expect(run.get_by_role("tabpanel")).to_have_count(0)
    click(run, "Reset zoom")
    eventually(lambda: drawn(loss, "rows") > 200)


def steer_and_rewind(notebook, run):
    steer = open_tab(run, "Steer")
    steer.get_by_label("Learning rate").fill("fast")
    click(steer, "Set")
    expect(run.get_by_role("alert")).to_contain_text("must be a number")
    steer.get_by_label("More epochs").fill("2")
    click(steer, "Add")
    eventually(lambda: last_step_drawn(run) == 32 * STEPS_AN_EPOCH)
    expect_state(run, "finished")
    expect(run.get_by_role("figure", name="loss").locator(".nbnn-pin")).to_have_count(1)
    # The last still rebuilds the view.
    notebook.run("step")

    step = pick_a_step(run, 0.5)
    click(run.get_by_role("tabpanel"), "Rewind")
    expect_state(run, "paused")
    eventually(lambda: last_step_drawn(run) == step)
    assert notebook.printed_by("step") == f"paused {step} 0.001"
    steer = open_tab(run, "Steer")
    steer.get_by_label("Learning rate").fill("0.01")
    steer.get_by_label("Learning rate").press("Enter")
    expect(run.locator(".nbnn-pin-list")).to_contain_text(f"step {step} ")
    click(run, "Resume")
    expect_state(run, "finished")
    # The last still rebuilds the view.
    notebook.run("step")


def pick_a_step(run, share):
    point_at(run.get_by_role("figure", name="loss"), share)
    run.page.mouse.down()
    run.page.mouse.up()
    step = int(run.get_by_role("tabpanel", name="Rewind").get_by_label("Step").input_value())
    assert abs(step / last_step_drawn(run) - share) < 0.02
    return step


def fork(notebook, run):
    step, tab = pick_a_step(run, 0.25), run.get_by_role("tabpanel")
    tab.get_by_label("Learning rate").fill("0.0002")
    tab.get_by_label("Name").fill("slower")
    click(tab, "Fork")

    branch = notebook.view("short", "run").nth(1)
    expect(branch.locator(".nbnn-bar")).to_contain_text("slower")
    expect_state(branch, "finished")
    expect(branch.locator(".nbnn-pin-list")).to_contain_text(f"step {step} Forked from")
    expect(run.get_by_text("run.forks[0]")).to_be_visible()


def copy_the_code(notebook, run):
    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    code = open_tab(run, "Code")
    expect(code.locator("pre")).to_contain_text('"learning_rate": 0.01')
    expect(code.get_by_text("Insert as cell")).to_be_hidden()  # Only the extension can.
    click(code, "Copy")
    expect(code.get_by_role("button")).to_have_text("Copied")
    expect(code.get_by_role("button")).to_have_text("Copy")
    assert notebook.page.evaluate("navigator.clipboard.readText()") == code.locator("pre").text_content()


def keep_the_best(notebook, run):
    click(run, "Save…")
    run.get_by_label("Which weights").select_option("best")
    click(run, "Save")
    expect(run.get_by_text("at its best to weights.params")).to_be_visible()
    best = (notebook.path.parent / "weights.params").read_bytes()

    steer = open_tab(run, "Steer")
    steer.get_by_label("Learning rate").fill("1")
    click(steer, "Set")
    click(steer, "Add")
    eventually(lambda: last_step_drawn(run) == 34 * STEPS_AN_EPOCH)
    click(steer, "Restore the best weights")
    expect(run.locator(".nbnn-pin-list")).to_contain_text("Restored the weights of step")
    # The last still rebuilds the view.
    notebook.run("step")

    tab = open_tab(run, "Rewind")
    tab.get_by_role("button", name="Pick the best").click()
    click(tab, "Rewind")
    expect_state(run, "paused")
    run.get_by_label("Which weights").select_option("latest")
    run.get_by_label("Name of the file").fill("now")
    click(run, "Save")
    expect(run.get_by_text("to now.params")).to_be_visible()
    assert (notebook.path.parent / "now.params").read_bytes() == best
    click(run, "Save…")
    click(run, "Stop")


def test_a_divergence_is_marked_on_the_graph_and_rewound_with_a_lower_rate(open_notebook, tmp_path):
    notebook, run = start(open_notebook, "diverge")
    expect_state(run, "failed")
    graph = run.locator(".nbnn-fault")
    expect(graph.locator(".layer", has_text="diverged")).to_be_in_viewport()
    notebook.cell("diverge").screenshot(path=tmp_path / "diverged.png")

    run.get_by_role("button", name="and go on").click()

    expect_state(run, "finished")
    expect(graph).to_be_hidden()
    examples = open_tab(run, "Examples")
    expect(examples.get_by_role("region", name="Predicted against true").locator("circle").first).to_be_visible()
    run.screenshot(path=tmp_path / "regression.png")
