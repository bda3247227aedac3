import sys
from types import ModuleType

import pytest

import nbnn
from nbnn.views.graph.remedies import remedies_of

START = "import nbnn\nfrom nbnn import layers\nx = nbnn.Input((4,))\n"


@pytest.fixture
def fail(monkeypatch):
    """Runs a cell that ends in a ShapeError. Gives the notebook's variables, and the code of each fix."""

    def run(cell):
        monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
        with pytest.raises(nbnn.ShapeError) as raised:
            exec(START + cell, vars(notebook))
        monkeypatch.setattr(sys, "last_value", raised.value, raising=False)
        return vars(notebook), [each["code"] for each in remedies_of(raised.value)]

    return run


def test_a_fix_uses_the_names_that_the_notebook_has(fail):
    _, codes = fail("left, right = layers.Dense(6)(x), layers.Dense(3)(x)\nlayers.Add(name='层 dense1')([left, right])")

    assert codes[0] == 'right.layer.configure(units=6)\nlayers.Merge(name="层 dense1")([left, right])'


@pytest.mark.parametrize(
    "cell",
    [
        "dense1 = 'mine'\nnbnn.merge([layers.Dense(6)(x), layers.Dense(3)(x)])",
        "dense2, dense1 = layers.Dense(6)(x), layers.Dense(3)(x)\nnbnn.merge([dense2, dense1])",
        "head = nbnn.Sequential([nbnn.Input((8,)), layers.Dense(2)])\nhead(layers.Dense(5)(x))",
        "a, b = layers.Dense(4)(x), layers.Dense(4)(x)\nnet = nbnn.Model(x, a + b)\na.layer.configure(units=5)",
    ],
)
def test_every_fix_runs_when_pasted_and_overwrites_no_variable(fail, cell):
    for place in range(max(len(fail(cell)[1]), 1)):
        variables, codes = fail(cell)
        before = dict(variables)

        exec(codes[place], variables)

        assert all(variables[name] is value for name, value in before.items())
