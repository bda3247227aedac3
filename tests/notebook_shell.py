"""A notebook without a kernel: IPython's own shell, in which the usual names are decoys."""

import sys
from contextlib import contextmanager

from IPython.core.interactiveshell import InteractiveShell
from numpy.testing import assert_equal
from traitlets.config import Config

DECOYS = """\
import numpy as np
import nbnn
from nbnn import layers as L

random = np.random.default_rng(0)
x, y = random.normal(size=(30, 4)), random.integers(3, size=30)
model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3)], name="decoy", seed=9, device="reference")
run = model.fit(x, y, loss="cross_entropy", steps=2).wait()
inputs, labels = random.normal(size=(40, 4)), random.integers(3, size=40)
net = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3)], name="net", seed=0, device="reference")
"""


class NotebookShell:
    def __init__(self, shell):
        self._shell, self.variables = shell, shell.user_ns
        shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: None
        self.run(DECOYS)
        self._decoys = {name: self[name] for name in ("model", "run", "x", "y")}
        self._weights = self["model"].get_params()

    def __getitem__(self, name):
        return self.variables[name]

    def error_of(self, cell):
        """The semicolon keeps a last expression from being displayed."""
        result = self._shell.run_cell(f"{cell.rstrip()}\n0;", store_history=True)
        return result.error_before_exec or result.error_in_exec

    def run(self, cell):
        if (error := self.error_of(cell)) is not None:
            raise AssertionError(f"This failed:\n{cell}") from error

    def assert_decoys_are_untouched(self):
        assert all(self[name] is value for name, value in self._decoys.items())
        assert_equal(self["model"].get_params(), self._weights)


@contextmanager
def notebook_shell():
    main, hook = sys.modules["__main__"], sys.excepthook
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    try:
        yield NotebookShell(shell)
    finally:
        shell.cleanup()
        InteractiveShell.clear_instance()
        sys.modules["__main__"], sys.excepthook = main, hook
