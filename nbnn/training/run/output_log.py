"""The end of what a run's callbacks have printed, and of what the run had to say itself."""

import sys

from nbnn.process.console import in_notebook

_LONGEST = 100_000


class OutputLog:
    def __init__(self) -> None:
        self.text = ""

    def write(self, text: str) -> None:
        self.text = (self.text + text)[-_LONGEST:]

    def warn(self, text: str) -> None:
        """A script has no view to show it in."""
        self.write(text)
        if not in_notebook():
            print(text, end="", file=sys.stderr)
