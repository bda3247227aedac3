"""The same model in plain JAX, on JAX's default device: Adam and cross-entropy, by steps or as one compiled loop."""

import math
import operator
from functools import partial

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

import nbnn
from nbnn import layers as L

_RATE, _BETA_1, _BETA_2, _EPSILON = 1e-3, 0.9, 0.999, 1e-8


def _start_of(layer, shape, random):
    """A layer's weights, and the averages that it keeps."""

    def kernel_and_bias(*sizes):
        limit = math.prod(sizes[:-1]) ** -0.5
        return random.uniform(-limit, limit, sizes).astype("f"), np.zeros(sizes[-1], "f")

    match layer:
        case L.Dense():
            return kernel_and_bias(shape[-1], layer.units), ()
        case L.Conv2D():
            return kernel_and_bias(*layer.kernel_size, shape[-1] // layer.groups, layer.filters), ()
        case L.BatchNormalization():
            ones, zeros = np.ones(shape[-1], "f"), np.zeros(shape[-1], "f")
            return (ones, zeros), (zeros, ones)
        case L.LayerNormalization():
            return (np.ones(shape[-1], "f"), np.zeros(shape[-1], "f")), ()
        case L.Embedding():
            return random.standard_normal((layer.input_dim, layer.output_dim), "f"), ()
        case L.GRU():
            return [kernel_and_bias(size, 3 * layer.units) for size in (shape[-1], layer.units)], ()
        case L.MultiHeadAttention():
            size = layer.num_heads * layer.key_dim
            return (kernel_and_bias(shape[-1], 3 * size), kernel_and_bias(size, shape[-1])), ()
    return (), ()


def _pair(size):
    return (size, size) if isinstance(size, int) else tuple(size)


def _padding(layer, before=(), after=()):
    if isinstance(layer.padding, str):
        return layer.padding.upper()
    return [*before, *map(_pair, _pair(layer.padding)), *after]


def _activated(y, layer):
    activations = {"relu": jax.nn.relu, "gelu": partial(jax.nn.gelu, approximate=False), "tanh": jnp.tanh}
    return activations[layer.activation](y) if layer.activation in activations else y


def _affine(x, weights):
    return x @ weights[0] + weights[1]


def _gru(layer, weights, x):
    def turn(state, given):
        new, old = (jnp.split(each, 3, -1) for each in (given, _affine(state, weights[1])))
        reset, update = (jax.nn.sigmoid(new[gate] + old[gate]) for gate in (0, 1))
        state = update * state + (1 - update) * jnp.tanh(new[2] + reset * old[2])
        return state, state

    last, states = lax.scan(turn, jnp.zeros((len(x), layer.units)), _affine(x, weights[0]).swapaxes(0, 1))
    return states.swapaxes(0, 1) if layer.return_sequences else last


def _self_attention(layer, weights, x):
    heads = jnp.split(_affine(x, weights[0]).reshape(*x.shape[:2], -1, layer.key_dim), 3, 2)
    mixed = jax.nn.dot_product_attention(*heads, is_causal=layer.use_causal_mask)
    return _affine(mixed.reshape(*x.shape[:2], -1), weights[1])


def _normalized(layer, weights, averages, x, training):
    axes = tuple(range(x.ndim - 1))
    mean, variance = now = (x.mean(axes), x.var(axes)) if training else averages
    y = (x - mean) * (weights[0] * lax.rsqrt(variance + layer.epsilon)) + weights[1]
    return y, tuple(new + (old - new) * layer.momentum for old, new in zip(averages, now, strict=True))


def _apply(layer, weights, inputs, key):
    """`key` is None outside training."""
    x = inputs[0]
    match layer:
        case L.Dense():
            return _activated(_affine(x, weights), layer)
        case L.Conv2D():
            options = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": layer.groups}
            y = lax.conv_general_dilated(x, weights[0], _pair(layer.strides), _padding(layer), **options)
            return _activated(y + weights[1], layer)
        case L.MaxPooling2D():
            window, strides = ((1, *_pair(each), 1) for each in (layer.pool_size, layer.strides or layer.pool_size))
            return lax.reduce_window(x, -np.inf, lax.max, window, strides, _padding(layer, [(0, 0)], [(0, 0)]))
        case L.GlobalAveragePooling2D():
            return x.mean((1, 2))
        case L.GlobalAveragePooling1D():
            return x.mean(1)
        case L.LayerNormalization():
            return jax.nn.standardize(x, epsilon=layer.epsilon) * weights[0] + weights[1]
        case L.Embedding():
            return weights[x]
        case L.GRU():
            return _gru(layer, weights, x)
        case L.MultiHeadAttention():
            return _self_attention(layer, weights, x)
        case L.ReLU():
            return jax.nn.relu(x)
        case L.Dropout():
            return x if key is None else x * jax.random.bernoulli(key, 1 - layer.rate, x.shape) / (1 - layer.rate)
        case L.Flatten():
            return x.reshape(len(x), -1)
        case L.Merge(mode="concat"):
            return jnp.concatenate(inputs, -1)
    return getattr(operator, layer.op)(*inputs)


class JaxTwin:
    """`x` and `y` may be JAX arrays, which saves a copy at each call. Each call waits for its work to end."""

    def __init__(self, model: nbnn.Model) -> None:
        calls, random = model.wiring.calls, np.random.default_rng(0)
        tensors = [*model.inputs, *(call.outputs[0] for call in calls)]
        self._layers = [(call.layer, [tensors.index(x) for x in call.inputs]) for call in calls]
        weights, averages = zip(*(_start_of(call.layer, call.inputs[0].shape, random) for call in calls), strict=True)
        zeros = jax.tree.map(np.zeros_like, weights)
        # The state is donated to each step, so no two of its arrays may share memory.
        self.state = jax.tree.map(jnp.array, (weights, averages, zeros, zeros, np.int32(0)))
        self._one_step = jax.jit(self._step, donate_argnums=0)
        self._many_steps = jax.jit(self._loop, donate_argnums=0)
        self._predict = jax.jit(lambda weights, averages, x: self._forward(weights, averages, x, None)[0])

    def fit(self, x, y, batch: int, steps: int) -> None:
        """With a call of `jit` for each step."""
        data = _shuffled(x, y, batch)
        for _ in range(steps):
            self.state = self._one_step(self.state, *data)
        jax.block_until_ready(self.state)

    def fit_in_one_loop(self, x, y, batch: int, steps: int) -> None:
        """With all steps in one `fori_loop`. Another number of steps needs no new compile."""
        self.state = jax.block_until_ready(self._many_steps(self.state, steps, *_shuffled(x, y, batch)))

    def predict(self, x) -> np.ndarray:
        return np.asarray(self._predict(*self.state[:2], x))

    def _forward(self, weights, averages, x, key):
        values, averages = [x], list(averages)
        for place, (layer, sources) in enumerate(self._layers):
            inputs = [values[source] for source in sources]
            if isinstance(layer, L.BatchNormalization):
                y, averages[place] = _normalized(layer, weights[place], averages[place], *inputs, key is not None)
            else:
                y = _apply(layer, weights[place], inputs, None if key is None else jax.random.fold_in(key, place))
            values.append(y)
        return values[-1], tuple(averages)

    def _loss(self, weights, averages, x, y, key):
        logits, averages = self._forward(weights, averages, x, key)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean(), averages

    def _step(self, state, x, y, order):
        weights, averages, first, second, count = state
        rows, key = order[count % len(order)], jax.random.key(count)
        slopes, averages = jax.grad(self._loss, has_aux=True)(weights, averages, x[rows], y[rows], key)
        count += 1
        first = jax.tree.map(lambda old, slope: _BETA_1 * old + (1 - _BETA_1) * slope, first, slopes)
        second = jax.tree.map(lambda old, slope: _BETA_2 * old + (1 - _BETA_2) * slope**2, second, slopes)
        return jax.tree.map(partial(_moved, count), weights, first, second), averages, first, second, count

    def _loop(self, state, steps, *data):
        return lax.fori_loop(0, steps, lambda _, state: self._step(state, *data), state)


def _moved(count, weight, first, second):
    return weight - _RATE / (1 - _BETA_1**count) * first / (jnp.sqrt(second / (1 - _BETA_2**count)) + _EPSILON)


def _shuffled(x, y, batch):
    """The data on the device, and the rows of each whole batch."""
    order = np.random.default_rng(0).permutation(len(x))[: len(x) // batch * batch].reshape(-1, batch)
    return jnp.asarray(x), jnp.asarray(y, jnp.int32), jnp.asarray(order, jnp.int32)
