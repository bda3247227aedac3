"""A model's parameters on each device that they are asked for."""

from typing import Any

from nbnn.backends import selection, transfers
from nbnn.backends.device import Device
from nbnn.module.closable import Closable
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.runtime.store import DeviceParameters


class ParameterStore(Closable):
    """Keeps one copy of each parameter on each device, and renews it when the model's value has changed.

    CachedOps and Predictors that are given the same store share those copies, whatever their models.
    """

    def __init__(self, model: Network | None = None) -> None:
        if not (model is None or isinstance(model, Network)):
            raise TypeError(
                f"ParameterStore takes a model, but got {type(model).__name__}. "
                "To use arrays, give them to the model first: model.set_params(arrays)."
            )
        self._model, self._is_closed = model, False
        self._by_device: dict[Device, DeviceParameters] = {}

    def close(self) -> None:
        """Give its copies up. The models keep their parameters, and a second call does nothing."""
        self._is_closed, self._by_device = True, {}

    def require_open(self) -> None:
        if self._is_closed:
            raise self._closed_error()

    def on(self, device: Device) -> DeviceParameters:
        self.require_open()
        return self._by_device.get(device) or self._by_device.setdefault(device, DeviceParameters(device))

    @property
    def devices(self) -> list[str]:
        """Those that it has been used on."""
        return [device.name for device in list(self._by_device)]

    def get_value(self, name: str, device: str = "cpu") -> Any:
        """A copy of one of its model's parameters, in the layout of files. For the GPU it is a CuPy array."""
        if self._model is None:
            raise ValueError("This ParameterStore knows no names. Make it with a model: ParameterStore(model).")
        named, place = self._model.named_parameters(), self.on(selection.choose(device).device)
        if name not in named:
            raise KeyError(f"There is no parameter named {name!r}. The parameters are: {', '.join(named)}.")
        parameter = named[name].parameter
        settle([parameter], write=False)
        with place.up_to_date([parameter], self._model.initialize):
            value = parameter.to_public(place.buffers[parameter.node].read())
        return transfers.to_gpu(value) if place.device.name == "cuda" else value
