"""Where one version of Keras 3 computes otherwise than another. A model imports as the version that made it ran it."""

from typing import NamedTuple


class Version(NamedTuple):
    major: int
    minor: int

    @classmethod
    def of(cls, text: str) -> "Version":
        return cls(*map(int, text.split(".")[:2]))

    def __str__(self) -> str:
        return f"Keras {self.major}.{self.minor}"

    @property
    def notes_default_modes(self) -> bool:
        """Whether a call is noted with the default of `training`, which the mode of the run then replaces."""
        return self < (3, 16)

    @property
    def recurrence_keeps_masks(self) -> bool:
        """And `TimeDistributed` too."""
        return self < (3, 16)

    def has_known_masks(self, kind: str) -> bool:
        """Whether nbnn knows what this kind of layer does with a mask."""
        return _FIRST_KNOWN.get(kind, (3, 0)) <= self <= LATEST


LATEST = Version(3, 16)
_FIRST_KNOWN = dict.fromkeys(("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract"), (3, 5))
_FIRST_KNOWN |= {"Concatenate": (3, 5), "MultiHeadAttention": (3, 10)}
