"""Tells whether a model still has the layers that its run was made for."""

from nbnn.errors import TrainingError
from nbnn.network.network import Network


class EditGuard:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._frozen = self._frozen_now()

    def has_same_layers(self) -> bool:
        return not self._network._was_edited() and self._frozen_now() == self._frozen

    def require_unedited(self, run: str, action: str) -> None:
        if self._network._was_edited():
            raise TrainingError(
                f'The model was edited after the run "{run}", so the run cannot {action}.\n'
                "Call fit() again, or undo() the edits."
            )

    def require_same_layers(self, run: str, action: str) -> None:
        self.require_unedited(run, action)
        if self._frozen_now() != self._frozen:
            raise TrainingError(f'Layers were frozen or thawed since the run "{run}". Call fit() again.')

    def _frozen_now(self) -> list[object]:
        return [layer for layer in self._network.all_layers() if not layer.trainable]
