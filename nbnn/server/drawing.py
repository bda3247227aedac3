"""The program of the worker: it answers a line of JSON with a line of JSON."""

import json
import os
import sys
from pathlib import Path

import numpy as np

from nbnn.server import tables
from nbnn.server.graphs import drawn
from nbnn.server.messages import Draw, FileAnswer, Picture, Pictured, Refused
from nbnn.views.graph.figures import heat_map, weight_figure
from nbnn.views.view import describe


def answer(path: Path, question: Draw | Picture) -> FileAnswer:
    try:
        return drawn(path, question) if question["kind"] == "draw" else _pictured(path, question)
    except Exception as error:
        return Refused(kind="refused", message=describe(error))


def _pictured(path: Path, question: Picture) -> Pictured:
    file = tables.opened(path, question["version"])
    record = file.records.get(question["name"])
    if record is None or 0 in record.shape:
        raise ValueError("It holds no values.")
    array = file.read(record)
    image, caption, limit = heat_map(array)
    with np.errstate(over="ignore", invalid="ignore"):
        figure = weight_figure("values", array)
    return Pictured(kind="pictured", figure=figure, heat_map=image, caption=caption, limit=limit)


def main() -> None:
    # Whatever a library prints must not pass for an answer.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for line in sys.stdin.buffer:
            path, question = json.loads(line)
            print(json.dumps(answer(Path(path), question)), file=answers, flush=True)


if __name__ == "__main__":
    main()
