"""What is settled when a Module is made, and shared by all of its passes."""

from typing import Any

from nbnn.api.model import Model
from nbnn.backends.device import Device
from nbnn.module.binding import Binding
from nbnn.runtime.calls import CallCounter
from nbnn.runtime.gradients import Gradients, requests_by_name
from nbnn.runtime.store import DeviceParameters
from nbnn.training.objective.objective import make_objective


class Setup:
    def __init__(
        self, model: Model, binding: Binding, device: Device, loss: Any, grad_req: Any, modes: tuple[bool, bool]
    ) -> None:
        """`modes` says whether parameters, and whether inputs, get gradients."""
        self.model, self.binding, self.store = model, binding, DeviceParameters(device)
        self.network = network = model._as_wired()
        network._names_then = None  # It computes with the model's present weights, so it has their names too.
        self.parameters = {name: each.parameter for name, each in network.named_parameters().items()}
        self.counter = CallCounter(network.seed)
        for_training, self.inputs_need_grad = modes

        learned = [name for name, parameter in self.parameters.items() if parameter.kind == "learned"]
        requests, self.input_requests = requests_by_name(grad_req, learned, [*binding.data, *binding.label_names])
        self.gradients = Gradients(device, {self.parameters[name]: requests[name] for name in requests if for_training})
        self.skips_gradients = grad_req == "null"
        """Whether having none to compute is what was asked for."""

        self.objective = None if loss is None else make_objective(network, loss, [])
        if self.objective is not None and len(self.objective.heads) < len(network.outputs):
            raise ValueError("A Module needs a loss for each output. Leave the others out of the model, or use fit.")
