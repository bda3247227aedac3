"""Each operator's values at several sizes, and its gradients. One module has many, since exporting is slow."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import nbnn
from tests.formats.torch.comparing import Wired, assert_imports, normal


def places(x, limit):
    return (x.detach().abs() * 100).long() % limit


def kernel(x, *shape):
    return x[0, 0, 0, 0] * torch.arange(math.prod(shape)).sin().view(shape)


def changed(change):
    def function(x):
        y = x * 1
        change(y, x)
        return y

    return function


def stale_view(x):
    y = x * 1
    early, flat = y[:, 1:], y.view(y.size(0), -1)
    y.transpose(1, 2)[:, 0].mul_(2)
    flat.add_(1)
    return early, flat, y


def without_gradients(x):
    with torch.no_grad():
        scale = x.abs().mean(1, keepdim=True)
    y = x * 1
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
    return x * scale, y, x * x.detach() * x.data


UNARY = "abs neg ceil floor round trunc frac sign sgn square exp exp2 expm1 sin cos atan sinh cosh asinh"
UNARY += " tanh erf erfc sigmoid"
POSITIVE = "log log2 log10 log1p sqrt rsqrt reciprocal tan asin acos atanh logit"
ACTIVATIONS = "relu relu6 selu silu mish hardsigmoid hardswish gelu elu celu leaky_relu hardtanh"
ACTIVATIONS += " softplus softsign logsigmoid tanhshrink hardshrink softshrink glu"

# Each takes (batch, steps, 6).
ON_SEQUENCES = {
    "unary": [
        *(getattr(torch, name) for name in UNARY.split()),
        *(lambda x, name=name: getattr(torch, name)(x.sigmoid()) for name in POSITIVE.split()),
        lambda x: (torch.acosh(x * x + 2), x.round(decimals=1), x.isnan(), x.isinf(), x.isfinite()),
        lambda x: torch.nan_to_num(x.detach().log(), 3.0),
    ],
    "activations": [
        *(lambda x, name=name: getattr(F, name)(x * 4) for name in ACTIVATIONS.split()),
        lambda x: (F.gelu(x, approximate="tanh"), F.elu(x, 0.3), F.celu(x, 2.0), F.softplus(x, 3, 2)),
        lambda x: (F.threshold(x, 0.2, 7.0), F.prelu(x.mT, x[0, 0].detach().abs() * 0 + 0.3), F.leaky_relu(x, -0.1)),
        lambda x: (x.softmax(1), x.log_softmax(-1), F.softmin(x, 0), F.normalize(x, dim=-1), F.normalize(x, 1.0, 1)),
    ],
    "arithmetic": [
        lambda x: (torch.add(x, x.flip(1), alpha=2), torch.sub(x, 1, alpha=3), 2 - x, 2 / (x * x + 1), x**3, 2**x),
        lambda x: (x % 0.7, x.detach() // 0.7, torch.fmod(x, 0.7), torch.div(x, 0.3, rounding_mode="trunc")),
        lambda x: (places(x, 9) // 2, (places(x, 9) - 4) % 3, places(x, 9) ** 2, places(x, 9) / 2, -places(x, 9)),
        lambda x: (
            x.clamp(-0.5, 0.5),
            x.clamp(min=0),
            x.clamp_max(0.1),
            x.clip(x.flip(2), None),
            places(x, 9).clamp(2, 5),
        ),
        lambda x: (torch.maximum(x, -x * 2), torch.min(x, x.flip(2)), torch.atan2(x, x.flip(2)), x.logaddexp(x * 2)),
        lambda x: (torch.lerp(x, x * x, 0.3), torch.addcmul(x, x, x, value=2), torch.addcdiv(x, x, x * x + 1)),
        lambda x: (torch.where(x > 0, x, 0.5), x.masked_fill(x < 0, -math.inf).softmax(-1).nan_to_num().detach()),
        lambda x: ((x > 0) & (x < 1), (x > 1) | ~(x > 0), (x > 0) ^ (x > 1), (x > 0) + (x > 1), (x > 0) * x, x == x),
        lambda x: (
            x.long(),
            x.bool(),
            x.double().float(),
            x.half().float().detach(),
            (x > 0).type_as(x),
            x.int() * 0.5,
        ),
        lambda x: (x / x.shape[1], x / x.size(1) ** 0.5, x * (x.numel() // 2), x * x.mean().item()),
    ],
    "reductions": [
        lambda x: (
            x.sum(),
            x.sum((0, 2)),
            x.mean(1, keepdim=True),
            x.prod(2),
            x.amax((1, 2)),
            x.amin(1),
            x.logsumexp(1),
        ),
        lambda x: (x.max(), x.max(1), x.min(-1, keepdim=True), x.relu().max(2).values, x.argmax(), x.argmin(1)),
        lambda x: (
            x.var(),
            x.var(1, unbiased=False),
            x.std((1, 2), keepdim=True),
            torch.var_mean(x, 2),
            torch.std_mean(x),
        ),
        lambda x: (x.norm(), x.norm(1, 1), x.norm(3, 2), torch.linalg.norm(x, dim=-1), x.norm(math.inf, 2)),
        lambda x: ((x > 0).any(), (x > -1).all(1), (x > 0).sum(1), x.cumsum(1), x.cumprod(2), (x > 0).cumsum(1)),
        lambda x: (x.topk(2), x.topk(2, 1, largest=False), x.sort(1), x.argsort(2, descending=True)),
        lambda x: (F.cosine_similarity(x, x.flip(1) + 1, -1), torch.cdist(x, x + 1), F.pairwise_distance(x, x * x)),
        lambda x: (torch.hypot(x, x + 1), x[0].trace()),
        lambda x: (x.median(), x.median(1), torch.histc(x.detach(), 5, -0.5, 0.5)),
        lambda x: (
            x.diff(dim=1),
            F.mse_loss(x, x * x),
            F.l1_loss(x, x * x),
            F.cross_entropy(x.flatten(0, 1), places(x, 6)[..., 0].flatten()),
            torch.count_nonzero(x > 0, 1),
        ),
    ],
    "movement": [
        lambda x: (
            x.view(x.size(0), -1),
            x.view(x.size(0), -1, 2),
            x.reshape(-1, 3),
            x.flatten(1),
            x.unflatten(2, (2, -1)),
        ),
        lambda x: (
            x[:, None].squeeze(1),
            x[..., :1].squeeze(),
            x.squeeze(2),
            x.permute(2, 0, 1),
            x.mT,
            x[0].t(),
            x[0].T,
        ),
        lambda x: (x.movedim(0, 2), x.swapaxes(0, 1), x[:, :1].expand(-1, 4, -1), x[:1].expand_as(x), x.view_as(x)),
        lambda x: (x.repeat(1, 2, 1), x.tile((2,)), x.repeat_interleave(2, 1), x.flip(1, 2), x.roll(2, 1), x.roll(-1)),
        lambda x: (x[:, -1], x[:, 1:-1], x[:, ::2, -4:], x[:, :3], x.narrow(2, -2, 2), x[:, x.shape[1] // 2]),
        lambda x: (x.chunk(4, 2), x.split(4, 2), x.split([1, 5], 2), x.unbind(2), x.tensor_split(4, 2), x.roll(1, 2)),
        lambda x: (
            torch.cat([x, x[:, :1]], 1),
            torch.stack([x, -x], -1),
            torch.cat([x[:, :0], x], 1),
            torch.hstack([x, x]),
        ),
        lambda x: (
            x.unfold(1, 2, 1),
            x.diagonal(1, 1, 2),
            x.diagonal(-1, 2, 1),
            x.tril(),
            x.triu(1),
            torch.diag_embed(x),
        ),
        *(lambda x, mode=mode: F.pad(x, (2, 1), mode) for mode in ("constant", "reflect", "replicate", "circular")),
        lambda x: (F.pad(x, (-1, 2, 1, 0), value=3.0), torch.broadcast_tensors(x, x[:1])),
    ],
    "indexing": [
        lambda x: (
            x[:, [0, 2]],
            x[:, :, [5, -1]],
            x[torch.arange(x.size(0)), places(x[:, 0, 0], 3)],
            x[[0, 1], :, [2, 3]],
        ),
        lambda x: (
            x.gather(2, places(x, 6)),
            x.gather(1, places(x[:, :2, :3], 3)),
            x.index_select(2, places(x[0, 0], 6)),
        ),
        lambda x: (
            x.take_along_dim(places(x[..., :1], 6), 2),
            F.one_hot(places(x, 4), 4),
            F.embedding(places(x, 3), x[0], 1),
        ),
        lambda x: (
            x.scatter(2, places(x[..., :1], 6), 1.5),
            x.scatter(2, x.argsort(2), x),
            x.scatter_add(2, places(x, 6), x),
        ),
        lambda x: (x.index_add(2, torch.tensor([1, 1]), x[..., :2]), x.index_fill(2, torch.tensor([1, 3]), 2.0)),
        lambda x: (x.masked_scatter(x > 0, x * 2), x.index_copy(2, torch.tensor([3, 1]), x[..., :2])),
        lambda x: [
            F.embedding_bag(places(x[..., 0], 3), x[0, :3], mode=mode, padding_idx=1) for mode in ("sum", "mean")
        ],
        lambda x: [x.scatter_reduce(2, places(x, 6), x * x, how, include_self=False) for how in ("mean", "amax")],
        lambda x: (torch.bucketize(x, torch.tensor([-1.0, 0.0, 1.0])), torch.isin(places(x, 6), torch.tensor([1, 4]))),
    ],
    "creation": [
        lambda x: (
            torch.zeros_like(x),
            x.new_ones(x.shape[:2]),
            torch.full((x.size(0), 2), 1.5),
            torch.full_like(x, 2),
        ),
        lambda x: (torch.arange(x.size(1)), torch.arange(1, x.size(1), 0.5), torch.linspace(0, 1, 7)),
        lambda x: (torch.eye(x.size(1)) @ x, x * torch.tensor([1.0, 2, 3, 4, 5, 6]), x.new_zeros(()) + x),
        lambda x: torch.meshgrid(torch.arange(3), torch.arange(x.size(1)), indexing="xy"),
    ],
    "products": [
        lambda x: (
            x @ x.mT,
            x.bmm(x.mT),
            x[0].mm(x[1].t()),
            x @ x[0, 0],
            torch.outer(x[0, 0], x[1, 1]),
            x[0, 0].dot(x[1, 0]),
        ),
        lambda x: (torch.addmm(x[0, 0], x[0].T, x[1], beta=2, alpha=3), torch.baddbmm(x[:, :1], x.mT, x, beta=0)),
        lambda x: (
            torch.einsum("btd,bsd->bts", x, x),
            torch.einsum("...d,...d", x, x[:1]),
            torch.tensordot(x, x[0].T, 1),
        ),
        lambda x: (F.linear(x, x[0]), F.bilinear(x, x, x[:2, 0, :, None] * x[0, 1])),
        lambda x: F.scaled_dot_product_attention(x, x, x * 2, is_causal=True),
        lambda x: F.scaled_dot_product_attention(x, x, x, x[:, None, :, 0] > 0, scale=0.3),
        lambda x: F.scaled_dot_product_attention(
            x[:, None].repeat(1, 4, 1, 1), *[torch.stack([x, -x], 1)] * 2, enable_gqa=True
        ),
    ],
    "in place": [
        changed(lambda y, x: y.add_(x).mul_(2).clamp_(max=1).relu_()),
        changed(lambda y, x: y[:, 0].zero_()),
        changed(lambda y, x: y.__setitem__((..., slice(0, None, 2)), x[..., 1::2].sin())),
        changed(lambda y, x: y.__setitem__((slice(None), slice(1, None)), x[:, :-1])),
        changed(lambda y, x: y.__setitem__(x > 0, 0.5)),
        changed(lambda y, x: y.__setitem__((slice(None), [0, 2]), x[:, :2] * 3)),
        changed(lambda y, x: y.masked_fill_(x < 0, 2.0)),
        changed(lambda y, x: y.permute(2, 0, 1)[-1].fill_(4)),
        changed(lambda y, x: y.diagonal(0, 1, 2).mul_(3)),
        changed(lambda y, x: y.addcmul_(x, x)),
        stale_view,
        without_gradients,
    ],
}

# Each takes (batch, 4, height, width).
ON_MAPS = {
    "pooling": [
        lambda x: (
            F.max_pool2d(x, 2),
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, 3, 2, ceil_mode=True),
            F.max_pool2d(x, 2, 1, 0, 2),
        ),
        lambda x: (
            F.avg_pool2d(x, 2),
            F.avg_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.lp_pool2d(x, 2, 2),
        ),
        lambda x: (
            F.max_pool1d(x[:, 0], 2),
            F.avg_pool1d(x[:, 0], 3, 1, 1),
            F.max_pool3d(x[:, None], 2),
            F.avg_pool3d(x, 2),
        ),
        lambda x: (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_avg_pool1d(x[:, 0], 5)),
        lambda x: (
            F.avg_pool2d(x, x.shape[2:]),
            F.max_pool1d(x[:, 0], x.size(3)),
            F.max_pool1d(x[:, 0], 3, 2, 1, 1, True),
        ),
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        lambda x: (F.adaptive_max_pool2d(x, 1), F.adaptive_max_pool2d(x, (3, 2)), F.adaptive_max_pool1d(x[:, 0], 1)),
    ],
    "resizing": [
        *(
            lambda x, mode=mode: F.interpolate(x, scale_factor=2, mode=mode)
            for mode in ("nearest", "bilinear", "bicubic")
        ),
        *(lambda x, mode=mode: F.interpolate(x, (5, 14), mode=mode) for mode in ("nearest", "nearest-exact", "area")),
        lambda x: (F.interpolate(x, scale_factor=1.7), F.interpolate(x, scale_factor=0.6, mode="bilinear")),
        lambda x: (
            F.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
            F.interpolate(x[:, 0], 11, mode="linear"),
        ),
        lambda x: [F.interpolate(x, (3, 4), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")],
        lambda x: F.interpolate(x[..., ::2, ::2], x.shape[2:], mode="bilinear"),
        lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False),
        lambda x: F.fold(F.unfold(x, 3), x.shape[2:], 3),
        lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2), F.unfold(x, 3, 1, 1)),
    ],
    "convolutions and norms": [
        lambda x: F.conv2d(x, kernel(x, 2, 4, 2, 3), x[0, :2, 0, 0], padding="same", dilation=(1, 2)),
        lambda x: (F.conv2d(x, kernel(x, 2, 2, 3, 3), None, 2, 1, groups=2), F.conv1d(x[:, :, 0], kernel(x, 2, 4, 3))),
        lambda x: (F.conv_transpose2d(x, kernel(x, 4, 1, 3, 3), None, 2, 1, 1), F.conv2d(x[0], kernel(x, 2, 4, 3, 3))),
        lambda x: (F.group_norm(x, 2, x[0, :, 0, 0]), F.instance_norm(x), F.batch_norm(x, None, None, training=True)),
        lambda x: (F.layer_norm(x, x.shape[2:]), F.rms_norm(x.movedim(1, -1), [4]), F.local_response_norm(x, 3)),
    ],
}


def all_of(functions, *scales):
    """A learned factor comes first, so that the gradient of each function shows."""
    return Wired(
        lambda self, x: [each(x * self.scale) for each in (torch.clone, *functions)],
        scale=nn.Parameter(normal(*scales) + 2),
    )


def assert_free(functions, scales, example, other):
    model = assert_imports(all_of(functions, *scales), example, other)
    assert [size is None for size in model.input.shape] == [
        a != b for a, b in zip(example.shape, other.shape, strict=True)
    ], model.input.shape


@pytest.mark.parametrize("family", ON_SEQUENCES)
def test_operators_on_sequences(family):
    assert_free(ON_SEQUENCES[family], [6], normal(2, 4, 6) / 2, normal(3, 5, 6, seed=1) / 2)


@pytest.mark.parametrize("family", ON_MAPS)
def test_operators_on_maps(family):
    assert_free(ON_MAPS[family], [4, 1, 1], normal(2, 4, 8, 10), normal(3, 4, 12, 14, seed=1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: x.gather(1, index),
        lambda x, index: x.index_select(1, index[0]),
        lambda x, index: x.scatter(1, index, 1.0),
        lambda x, index: x.scatter_add(1, index, x),
        lambda x, index: x.index_add(1, index[0], x[:, :1]),
    ],
)
def test_a_negative_index_is_an_error_where_it_is_one_in_pytorch(function):
    class Picking(nn.Module):
        def forward(self, x, index):
            return function(x, index)

    x, index = normal(2, 4), torch.tensor([[3], [0]])
    model = nbnn.from_torch(Picking(), (x, index))

    with pytest.raises((RuntimeError, IndexError), match="out of"):
        function(x, index - 4)
    with pytest.raises(nbnn.DataError, match="out of range"):
        model.predict([x.numpy(), index.numpy() - 4])
