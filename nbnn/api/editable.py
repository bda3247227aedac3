"""The calls that edit a model, and take edits back."""

from collections.abc import Mapping, Sequence
from typing import Any

from nbnn.network.edits import edit, structure
from nbnn.network.edits.edit import Edit
from nbnn.network.edits.structure import Place
from nbnn.network.layer import Layer
from nbnn.network.network import Network


class Editable(Network):
    """After each edit shapes flow on, and weights that still fit are kept. One that fails changes nothing."""

    def configure_layers(self, settings: Mapping[str, Mapping[str, Any]]) -> Edit:
        """`configure` several layers, by name, in one edit. That is how the two sides of a sum change together."""
        if not settings:
            raise ValueError('configure_layers needs settings by layer name, such as {"conv1": {"filters": 32}}.')
        return edit.configure({self[name]: each for name, each in settings.items()})

    def insert(self, layer: Layer, after: Place | Sequence[Place], *, before: str | Layer | None = None) -> Edit:
        """Put a layer behind another. All that took that output now takes the new one, or only the layer `before`.

        After several, as for a Merge, it goes on in place of the first that leads to none of the others.
        """
        return structure.insert(self, layer, after, before)

    def remove(self, name: str | Layer, *, keep: Place | None = None) -> Edit:
        """Take a layer out, so that its input goes on in its place. Of several inputs, `keep` names that one."""
        return structure.remove(self, name, keep)

    def replace(self, name: str | Layer, layer: Layer) -> Edit:
        """Put another layer in the place of one."""
        return structure.replace(self, name, layer)

    def branch(self, layer: Layer, after: Place | Sequence[Place]) -> Edit:
        """Start a branch, which `fit` refuses until `insert` joins it to a layer or `cut` keeps it as an output."""
        return structure.branch(self, layer, after)

    def cut(self, after: Place | Sequence[Place]) -> Edit:
        """End the model at this layer, or at several."""
        return structure.cut(self, after)

    def freeze(self, up_to: str | Layer) -> Edit:
        """Freeze a layer and all that lead to it."""
        return edit.configure({layer: {"trainable": False} for layer in structure.leading_to(self, up_to)})

    @property
    def edits(self) -> list[Edit]:
        """Those that `undo` can take back, oldest first."""
        return list(self._edits)

    def undo(self, *, discard_training: bool = False) -> Edit | None:
        """Take back the last edit, with the weights that it reset. If their successors were trained, that raises."""
        return edit.undo(self, discard_training)

    def redo(self) -> Edit | None:
        """Make the last edit that was undone again, with the weights that it had. A new edit ends that."""
        return edit.redo(self)
