"""Every op, inside a user's layer, on a map whose batch, height and width are free."""

import numpy as np
import pytest

import nbnn
from nbnn import ops
from tests.formats.onnx.checking import assert_exports, model_of

KERNEL = np.random.default_rng(0).normal(size=(3, 2, 3, 4)).astype(np.float32)
ON_ANY = """stop_gradient negative abs sign square exp tanh erf floor expm1 relu relu6 leaky_relu elu selu gelu sigmoid
hard_sigmoid silu softplus softsign softmax log_softmax det_sign approx_sign round_ste gradient_cancel
ceil round sin cos log_sigmoid zeros_like ones_like tril triu"""
ON_POSITIVE = "sqrt log rsqrt log1p"
ON_PAIRS = "add subtract multiply divide maximum minimum less less_equal equal not_equal floor_divide mod"
ALONG_AXES = "sum max min mean flip var std logsumexp"


def key():
    return ops.full((), 7, "int32")


def running_sums(x):
    steps = ops.moveaxis(x, 1, 0)
    first = ops.full(steps.shape[1:], 0)

    def step(total, count, row):
        return ops.tanh(total + row * x.mean(1)) / x.shape[1], count + 1

    both = [ops.scan(step, [first, ops.full((), 0, "int32")], [steps], reverse=each) for each in (False, True)]
    return [ops.moveaxis(total, 0, 1) + ops.reshape(count, (-1, 1, 1)) for total, count in both]


CASES = {
    **{name: lambda x, name=name: getattr(ops, name)(x * 3) for name in ON_ANY.split()},
    **{name: lambda x, name=name: getattr(ops, name)(abs(x)) for name in ON_POSITIVE.split()},
    **{
        name: lambda x, name=name: [
            getattr(ops, name)(x, x[:, ::-1, :1]),
            getattr(ops, name)(ops.cast(x * 3, "int32"), 2),
        ]
        for name in ON_PAIRS.split()
    },
    **{
        name: lambda x, name=name: [getattr(ops, name)(x, axis) for axis in (1, -1, (1, 2))]
        for name in ALONG_AXES.split()
    },
    "constant": lambda x: x * ops.constant(np.array([1, 2, 3])),
    "full": lambda x: [ops.full(x.shape, 2.5), ops.full(x.shape[:2], x.shape[2], "int32")],
    "arange": lambda x: x + ops.arange(x.shape[2])[:, None] + ops.arange(3),
    "random_uniform": lambda x: ops.random_uniform(key(), x.shape),
    "fold_in": lambda x: ops.random_uniform(ops.fold_in(key(), 3), x.shape),
    "custom_gradient": lambda x: ops.custom_gradient(x * 2, {x: lambda dy: dy}),
    "scan": running_sums,
    "clip": lambda x: [ops.clip(x, -0.5, high) for high in (x[:, :1] ** 2, 1, -1)],
    "logical_and": lambda x: ops.logical_and(x > 0, x[:, :1] > 0),
    "logical_or": lambda x: ops.logical_or(x > 0, x[:, :1]),
    "logical_not": lambda x: ops.logical_not(x > 0),
    "where": lambda x: [ops.where(x > 0, x, -np.inf), ops.where(x[..., :1] > 0, 1, 2)],
    "cast": lambda x: [ops.cast(x * 9, "int32"), ops.cast(x, "bool"), ops.cast(abs(x) * 9, "uint8")],
    "power": lambda x: [x**3, abs(x) ** 1.7, 2**x, x**-11],
    "argmax": lambda x: [ops.argmax(x), ops.argmax(ops.floor(x), 1)],
    "reshape": lambda x: [
        ops.reshape(x, (x.shape[0], -1)),
        ops.reshape(x, (x.shape[0], x.shape[2], x.shape[1] * 3)),
        ops.reshape(ops.reshape(x, (-1, 3)) @ KERNEL[0, 0], (*x.shape[:3], 2, 2)),
    ],
    "expand_dims": lambda x: ops.expand_dims(ops.moveaxis(x, 3, 1), 2),
    "squeeze": lambda x: ops.squeeze(x[:, :1], 1),
    "transpose": lambda x: ops.transpose(x[..., :1], (0, 3, 2, 1)),
    "moveaxis": lambda x: ops.moveaxis(x, 1, -1),
    "broadcast_to": lambda x: ops.broadcast_to(x[:, :1, None], (x.shape[0], 2, x.shape[1], x.shape[2], 3))[:, 1, 1:],
    "subscript": lambda x: [
        *(x[:, each] for each in (0, -1, slice(1, -1), slice(None, None, 2), slice(-3, None), slice(-2, 0, -2))),
        *(x[:, :, each].mean(2) for each in (slice(8), slice(-8, None), slice(x.shape[2] // 2, None))),
    ],
    "pad": lambda x: [
        ops.pad(x, [(0, 0), (1, 2), (-1, 1), (0, 0)], 7),
        ops.pad(x > 0, [(0, 0), (0, -x.shape[1] % 4), (x.shape[1], 0), (0, 0)]),
    ],
    "concatenate": lambda x: ops.concatenate([x, ops.moveaxis(x, 1, 2)[:, :1, :1] + x, x[:, 1:]], 1),
    "stack": lambda x: ops.stack([x, -x], 2),
    "narrow types": lambda x: [x.astype("float16") * 3, x.astype("bfloat16") + x, (x * 200).astype("int8")],
    "take": lambda x: ops.take(KERNEL, x * 3, from_end=False),
    "one_hot": lambda x: ops.one_hot(ops.cast(x * 2, "int32"), 3),
    "matmul": lambda x: [x @ KERNEL[0, 0], x @ KERNEL[0, 0, 0, :3], x @ ops.moveaxis(x, -1, -2)],
    "zeros": lambda x: ops.zeros(x.shape[:2]),
    "ones": lambda x: ops.ones((x.shape[0], x.shape[1] * 2 + 1), "int32"),
    "eye": lambda x: ops.eye(x.shape[2]) @ x,
    "random_normal": lambda x: ops.random_normal(key(), x.shape),
    "isnan": lambda x: ops.isnan(ops.log(x)),
    "binary_crossentropy": lambda x: [ops.binary_crossentropy(x > 0, ops.sigmoid(x), each) for each in (False, True)],
    "categorical_crossentropy": lambda x: ops.categorical_crossentropy(ops.softmax(-x), x, True),
    "sparse_categorical_crossentropy": lambda x: ops.sparse_categorical_crossentropy(ops.argmin(x), abs(x)),
    "argmin": lambda x: ops.argmin(x, 2, keepdims=True),
    "norm": lambda x: [ops.norm(x, order, 1) for order in (1, 2, np.inf)],
    "normalize": lambda x: ops.normalize(x),
    "cumsum": lambda x: [ops.cumsum(x, 1), ops.cumsum(x > 0, 2)],
    "argsort": lambda x: ops.argsort(ops.cast(x * 2, "int32"), descending=True),
    "sort": lambda x: ops.sort(x[:, :, 0], 1),
    "top_k": lambda x: ops.top_k(ops.moveaxis(x, 1, -1), 2),
    "in_top_k": lambda x: ops.in_top_k(ops.cast(x[..., 0] > 0, "int32"), x, 2),
    "any": lambda x: ops.any(x > 1, 1),
    "all": lambda x: ops.all(x > -1, 2),
    "swapaxes": lambda x: ops.swapaxes(x, 1, 2),
    "split": lambda x: [*ops.split(x, 3, -1), *ops.split(x, [2, -1], 1)],
    "tile": lambda x: ops.tile(x, (2, 3, 1)),
    "repeat": lambda x: ops.repeat(x, 2, 1),
    "take_along_axis": lambda x: ops.take_along_axis(x, ops.argmax(x, 1, keepdims=True) - 1, 1),
    "einsum": lambda x: [ops.einsum("bhwc,bkwd->bkhdc", x, x), ops.einsum("...c,ijcd->...jd", x, KERNEL)],
    "conv": lambda x: (
        [
            ops.conv(x, ops.constant(KERNEL), strides, padding, dilation)
            for strides, dilation in ((1, 1), (2, 1), (1, 2))
            for padding in ("valid", "same", [(1, 2), (0, 1)])
        ]
        + [ops.conv(x, KERNEL), ops.conv(x[:, 0], ops.constant(KERNEL[:, 0, :1, :3]), groups=3)]
    ),
    "conv_transpose": lambda x: [
        ops.conv_transpose(x, ops.constant(KERNEL.swapaxes(2, 3)), strides, cropping, (1, 2))
        for strides in ((1, 1), (2, 3))
        for cropping in ([(0, 0), (1, 2)], [(1, -1), (0, 0)], [(-1, 0), (0, -3)])
    ],
    **{
        name: lambda x, name=name: [
            getattr(ops, name)(x, size, strides, padding)
            for size, strides in ((2, None), (3, 2), (3, 1))
            for padding in ("valid", "same", 1)
        ]
        for name in ("max_pool", "average_pool")
    },
}


class Own(nbnn.Layer):
    case: str

    def build(self, x):
        return CASES[self.case](x)


def test_every_op_has_a_case():
    assert sorted(CASES) == sorted([*ops.BY_NAME, "narrow types"])


@pytest.mark.parametrize("case", CASES)
def test_an_op_gives_the_same_in_onnx_runtime(case):
    assert_exports(model_of(Own(case), (None, None, 3)))
