"""What a run's view costs in a real JupyterLab, as the run grows. It needs Chromium and the test extra.

The browser shares the machine's cores with the run, so its drawing counts against the step rate too.
"""

import argparse
import base64
import statistics
from pathlib import Path

from notebooks import open_notebook

from tests.browser.lab import Notebook, eventually, expect_state, last_step_drawn

ROUNDS = 7
SECONDS = 3
# A view updates less often once its run is this old.
SECONDS_TO_SETTLE = 15
MILESTONES = (10**5, 10**6, 3 * 10**6)


def cells_for(workload: str) -> dict[str, str]:
    return {
        "setup": f"import sys, time\nsys.path.append({str(Path(__file__).parent.resolve())!r})\n"
        "from workloads import STANDARD\n"
        "def start(name):\n"
        "    workload = STANDARD[name]\n"
        "    settings = dict(loss='cross_entropy', batch_size=workload.batch, steps=10**9, validation_split=0.1)\n"
        "    return workload.model().fit(*workload.data(), **settings)",
        "long": "run = start('tabular')\nrun",
        "switch": f"run.stop()\nrun, watching = start({workload!r}), True\ntime.sleep({SECONDS_TO_SETTLE})",
        "view": "if watching := not watching:\n    display(run)",
        "rate": f"time.sleep(1)\nstep, start_time = run.step, time.perf_counter()\ntime.sleep({SECONDS})\n"
        "print((run.step - step) / (time.perf_counter() - start_time))",
        "stop": "run.stop()",
    }


def as_it_grows(notebook: Notebook) -> None:
    """The browser's time is all that its main thread does: scripts, layout and painting."""
    page, sizes = notebook.page, []
    session = page.context.new_cdp_session(page)
    session.on("Network.webSocketFrameReceived", lambda frame: sizes.append(_size_of(frame["response"])))
    session.send("Network.enable")
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_seconds() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    notebook.run("long")
    view = notebook.view("long", "run")
    print("| From step | Messages a second | Median, kB | Largest, kB | Browser, ms a message |\n|---|---|---|---|---|")
    for milestone in MILESTONES:
        while (step := last_step_drawn(view)) < milestone:
            page.wait_for_timeout(200)
        before = busy_seconds()
        sizes.clear()
        page.wait_for_timeout(1000 * SECONDS)
        each = 1000 * (busy_seconds() - before) / len(sizes)
        figures = [len(sizes) / SECONDS, statistics.median(sizes) / 1000, max(sizes) / 1000, each]
        print(f"| {step:,.0f} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)
    session.detach()


def cost_of_watching(notebook: Notebook, workload: str) -> None:
    """One run, whose view is opened and closed in turns. In its first seconds the view costs more."""
    notebook.run("switch")
    view, costs = notebook.view("view", "run"), []
    for _ in range(ROUNDS):
        notebook.run("view")
        unwatched = float(notebook.printed_by("rate"))
        notebook.run("view")
        expect_state(view, "running")
        eventually(lambda: last_step_drawn(view))
        costs.append(1 - float(notebook.printed_by("rate")) / unwatched)
    spread = f"{min(costs):.1%} to {max(costs):.1%}"
    print(f"\nStep rate lost to an open view, on {workload}: {statistics.median(costs):.1%} ({spread}). Goal: 3%.")


def _size_of(frame: dict) -> int:
    is_binary = frame["opcode"] == 2
    return len(base64.b64decode(frame["payloadData"]) if is_binary else frame["payloadData"].encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="mlp", help="one of workloads.STANDARD, for the step rate")
    workload = parser.parse_args().workload
    with open_notebook(cells_for(workload)) as notebook:
        notebook.run("setup")
        as_it_grows(notebook)
        cost_of_watching(notebook, workload)
        notebook.run("stop")
