"""Keras's `fit`, on the back end that KERAS_BACKEND names."""

import inspect
import math
import operator

import keras
from meters import TURN, timer
from timing import workload_named

import nbnn


def _twin_of(layer: nbnn.Layer):
    """nbnn's layers have the names and the arguments of Keras's."""
    kind = getattr(keras.layers, type(layer).__name__, None)
    if kind is None:
        return getattr(operator, layer.op)
    wanted = ("units", "filters", "kernel_size", "pool_size", "strides", "padding", "groups", "activation")
    settings = {name: getattr(layer, name) for name in wanted if name in inspect.signature(kind).parameters}
    if not isinstance(settings.get("padding", ""), str):
        # It gives the same sizes as padding by half the kernel.
        settings["padding"] = "same"
    return kind(**settings)


def _model_of(model: nbnn.Model) -> keras.Model:
    tensors, values = [model.input], [keras.Input(model.input.shape[1:])]
    for call in model.wiring.calls:
        values.append(_twin_of(call.layer)(*(values[tensors.index(x)] for x in call.inputs)))
        tensors.append(call.outputs[0])
    return keras.Model(values[0], values[-1])


def step(name: str):
    workload = workload_named(name)
    # Long epochs, since each has a fixed cost.
    model, batch, (x, y) = _model_of(workload.model()), workload.batch, workload.data(workload.batches(4096))
    workload.check_twin(sum(math.prod(each.shape) for each in model.trainable_weights))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # Several steps make one loop in XLA, whose convolutions are many times slower there.
    together = 1 if x.ndim == 4 else 32
    model.compile("adam", loss, steps_per_execution=together, jit_compile=True)

    def fit(steps: int) -> None:
        for left in range(steps * batch, 0, -len(x)):
            model.fit(x[:left], y[:left], batch_size=batch, verbose=0)

    # Whole groups of steps and single ones compile apart.
    fit(together)
    return timer(fit, 2 * TURN)
