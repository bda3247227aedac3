"""What the buttons of a run's view do: each makes one call on the run."""

from typing import Any

from nbnn.api.run import Run
from nbnn.offers.code import offered
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.views import files, others
from nbnn.views.messages import Command, Done, Outcome
from nbnn.views.parsing import typed_count, typed_rate
from nbnn.views.run.explanation import explained
from nbnn.views.run.messages import Fork, RetryRate, RunCode
from nbnn.views.run.report import report_of
from nbnn.views.view import DONE

_FORK_SETTINGS: dict[str, Any] = {
    "learning_rate": typed_rate,
    "optimizer": str,
    "batch_size": lambda text: typed_count(text, "The batch size"),
    "epochs": lambda text: typed_count(text, "Epochs"),
    "name": str,
}


def perform(command: Command, run: Run) -> Outcome:
    match command["kind"]:
        case "pause" | "resume" | "stop" | "replace_previous" | "restore_best":
            getattr(run, command["kind"])()
        case "stop_other":
            others.stop_other(run, command["key"])
        case "set_rate":
            run.learning_rate = typed_rate(command["text"])
        case "add_epochs":
            run.extend(epochs=typed_count(command["text"], "Epochs"))
        case "stop_early":
            run.stop_early(command["monitor"], typed_count(command["patience"], "The patience"))
        case "never_stop_early":
            run.stop_early(None)
        case "rewind":
            run.rewind(_typed_step(command["text"]))
        case "retry":
            run.retry(command["step"], typed_rate(text) if (text := command["learning_rate"].strip()) else None)
        case "find_retry_rate":
            search = run.find_learning_rate()
            return RetryRate(kind="retry_rate", rate=f"{search.rate:g}", reason=str(search))
        case "fork":
            return _fork(command, run)
        case "run_code":
            # The view shows a failure, which the code's first use of the weights would otherwise raise.
            SCHEDULER.take_failure(run._controller)
            return RunCode(kind="run_code", code=run.to_code())
        case "explain":
            if not command["row"].strip():
                raise ValueError("Click an example, or type a row, first.")
            return explained(run, typed_count(command["row"], "The row"), command["output"])
        case "report":
            return report_of(run, command["output"])
        case _:
            return files.perform(command, run.model, run)
    return DONE


def _typed_step(text: str) -> int:
    if not text.strip():
        raise ValueError("Click a curve, or type a step, first.")
    return typed_count(text, "The step")


def _fork(command: Fork, run: Run) -> Done:
    settings = {name: _FORK_SETTINGS[name](text.strip()) for name, text in command["settings"].items() if text.strip()}
    fork = run.fork(_typed_step(command["step"]), **settings)
    code = offered(f"run.forks[{run.forks.index(fork)}]", run=run)
    return Done(kind="done", message=f"{fork.name} is shown below. In Python it is {code}.")
