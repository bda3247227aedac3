"""A symbol that is damaged, or asks for what nbnn does not implement."""

import json
import random
from contextlib import suppress

import pytest

from nbnn.errors import FormatError, NbnnError
from tests.formats.mxnet.beyond_corpus import CASES
from tests.formats.mxnet.symbols import model_of, symbol

DATA = {"op": "null", "name": "data", "inputs": []}
JUNK = [
    None,
    -1,
    0,
    7,
    1.5,
    "",
    "x",
    "0",
    "-1",
    "nan",
    "inf",
    "None",
    "()",
    "(0,)",
    "(1,-2)",
    "9" * 9,
    [],
    [0],
    [[9, 0]],
    {},
]


def after_data(inputs, **more):
    return {"nodes": [DATA, {"op": "relu", "name": "r", "inputs": inputs, **more}], "heads": [[1, 0]]}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], '"nodes" and "heads"'),
        ({"nodes": [DATA], "heads": []}, "lists no output"),
        ({"nodes": [{"op": 3}], "heads": [[0, 0]]}, 'node 0 needs the texts "op" and "name"'),
        (after_data([[1, 0]]), "refers to node 1, which is not among the 1 before it"),
        (after_data([[-1, 0]]), "refers to node -1"),
        (after_data([[0, 1]]), 'output 1 of "data"'),
        (after_data([0]), r"where \[node, output\] belongs"),
        (after_data([]), 'relu "r" takes 1 inputs, but has 0'),
        (after_data([[0, 0]], attrs=[]), '"attrs" of node "r"'),
        (symbol(("relu", "r", "data", {"slope": 2})), 'relu "r" has no attribute "slope"'),
        (symbol(("Activation", "a", "data", {})), 'needs the attribute "act_type"'),
        (symbol(("Activation", "a", "data", {"act_type": "mish"})), "cannot use act_type=mish"),
        (symbol(("softmax", "s", "data n", {"use_length": True})), "cannot use use_length=True"),
        (symbol(("Pooling", "p", "data", {"kernel": "(2, x)"})), "'x' is not an integer"),
        (symbol(("Pooling", "p", "data", {"kernel": (2, 2), "stride": (0, 1)})), "must be 1 or more"),
        (symbol(("Pooling", "p", "data", {"kernel": (2, 2), "pad": (1,)})), "needs 2 entries in pad"),
        (symbol(("Concat", "c", "a b", {"num_args": 3})), "takes 3 inputs, but has 2"),
        (symbol(("SliceChannel", "s", "data", {"num_outputs": 10**9})), "cannot use num_outputs"),
    ],
)
def test_the_error_names_the_file_and_the_fault(document, message):
    with pytest.raises(FormatError, match=f"^model.json: .*{message}"):
        model_of(document)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("op", sorted({name.partition("-")[0] for name in CASES})[::3])
def test_junk_anywhere_gives_one_of_nbnns_errors_or_a_model(op):
    chance = random.Random(op)
    cases = [each for name, each in CASES.items() if name.startswith(f"{op}-")]
    for _ in range(20):
        whole, spec = chance.choice(cases)
        document = json.loads(json.dumps(whole))
        container, key = chance.choice(list(places(document)))
        container[key] = chance.choice(JUNK)

        with suppress(FormatError):
            model = model_of(document)
            with suppress(NbnnError):
                model.require_runnable(spec["shapes"])
