"""What `evaluate` gives."""

import dis
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

_UNPACKING = (dis.opmap["UNPACK_SEQUENCE"], dis.opmap["UNPACK_EX"])


class Scores(dict[str, float]):
    """The loss and the metrics by name. As with Keras's list, `loss, accuracy = scores` and `scores[0]` give values."""

    def __init__(self, values: Mapping[str, float], is_ordered: bool = True) -> None:
        super().__init__(values)
        self._is_ordered = is_ordered

    def __iter__(self) -> Iterator[Any]:
        # Only the caller's instruction tells unpacking from a loop, which gets the names as from any dict.
        caller = getattr(inspect.currentframe(), "f_back", None)
        is_unpacked = caller is not None and caller.f_code.co_code[caller.f_lasti] in _UNPACKING
        return iter(self._in_order()) if is_unpacked else super().__iter__()

    def __missing__(self, key: Any) -> float:
        if type(key) is not int:
            raise KeyError(key)
        return self._in_order()[key]

    def __format__(self, spec: str) -> str:
        """Without metrics, Keras gives the loss as a number."""
        return format(self["loss"], spec) if spec else super().__format__(spec)

    def _in_order(self) -> list[float]:
        if not self._is_ordered:
            raise TypeError(
                "With several outputs, take the results by name: "
                f'scores = model.evaluate(x, y), and then scores["loss"]. It has {", ".join(self.keys())}.'
            )
        return list(self.values())
