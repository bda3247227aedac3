"""Prints the kernel launches of one training step for each standard workload. It needs neither a GPU nor CuPy."""

from collections import Counter

from benchmarks.workloads import STANDARD
from nbnn.backends.cuda.routines import routines
from nbnn.training import optimizers
from nbnn.training.objective import make_objective
from nbnn.training.recipe import Recipe, training_examples
from nbnn.training.step import StepGraph
from nbnn.training.timetable import Batch


def step_program(workload):
    """What `fit` compiles for cross-entropy and Adam, with no metrics."""
    objective = make_objective(workload.model(), "cross_entropy", [])
    examples = training_examples(objective, *workload.data(2), {}, None, None)
    recipe = Recipe(objective, optimizers.get("adam"), *examples, workload.batch, 0)
    return StepGraph(recipe, recipe.timetable(1, None)).program(Batch(True, workload.batch))


if __name__ == "__main__":
    print("| workload | batch | launches | products | folds | maps | distinct kernels |\n" + "|---" * 7 + "|")
    for name, workload in STANDARD.items():
        launches = routines(step_program(workload))
        forms, distinct = Counter(each.form for each in launches), {each.name for each in launches}
        row = (name, workload.batch, len(launches), forms["product"], forms["fold"], forms["map"], len(distinct))
        print("|", " | ".join(map(str, row)), "|")
