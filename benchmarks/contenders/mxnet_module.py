"""MXNet 1.9.1's `Module`, on the symbol that nbnn exports. It needs an old NumPy, and so an interpreter of its own."""

import itertools

import mxnet as mx
import numpy as np
from meters import timer


def step(prefix: str, data_file: str, batch: int, parameters: int):
    (symbol, *weights), arrays = mx.model.load_checkpoint(prefix, 0), np.load(data_file)
    batches = mx.io.NDArrayIter(arrays["x"], arrays["y"].astype(np.float32), batch, shuffle=True)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(symbol, name="softmax", normalization="batch"))
    module.bind(batches.provide_data, batches.provide_label)
    module.set_params(*weights)
    module.init_optimizer(optimizer="adam")
    found = sum(each.size for each in module.get_params()[0].values())
    if found != parameters:
        raise ValueError(f"MXNet's model has {found} parameters, and nbnn's has {parameters}.")
    # Cut in advance, which favours MXNet: the others gather their rows at each step.
    endless = itertools.cycle(list(batches))

    def fit(steps: int) -> None:
        for each in itertools.islice(endless, steps):
            module.forward_backward(each)
            module.update()
        mx.nd.waitall()

    return timer(fit)
