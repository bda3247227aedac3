"""PyTorch's weights compute the same here, whatever is flattened or reshaped on the way, or they are refused."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.formats.torch import feature_order
from tests.support import assert_close

PICTURE, STEPS = (5, 4, 3), (6, 3)


class Twin(nn.ModuleDict):
    def __init__(self, forward, **modules):
        super().__init__(modules)
        self.function = forward
        with torch.no_grad():
            for name, value in self.state_dict().items():
                if "num_batches" not in name:
                    value.copy_(torch.rand(value.shape) + 0.5 if "var" in name else torch.randn(value.shape) / 2)
        self.eval()


class Block(nbnn.Layer):
    def __init__(self):
        self.conv, self.gn, self.fc = (
            L.Conv2D(6, 2, groups=3),
            L.GroupNormalization(2, epsilon=1e-5, center=False, scale=False),
            L.Dense(2),
        )

    def build(self, x):
        return self.fc(ops.reshape(self.gn(self.conv(x)), (x.shape[0], -1)))


def conv1(x):
    return L.Conv1D(4, 2, name="conv")(x)


def conv2(x, **settings):
    return L.Conv2D(4, 2, name="conv", **settings)(x)


def fc(x, units=2):
    return L.Dense(units, name="fc")(x)


def flat(x):
    return L.Flatten()(x)


def bn(x):
    return L.BatchNormalization(epsilon=1e-5, name="bn")(x)


def up(x):
    return L.Conv2DTranspose(2, 2, 2, name="up")(x)


def first(x):
    return x.movedim(-1, 1)


def last(x):
    return x.movedim(1, -1)


def c1():
    return nn.Conv1d(3, 4, 2)


def c2():
    return nn.Conv2d(3, 4, 2)


def t2():
    return nn.ConvTranspose2d(4, 2, 2, 2)


def flattening(m, x):
    return m.fc(m.conv(first(x)).flatten(1))


def decoding(m, x):
    return last(m.up(m.fc(x).view(-1, 4, 3, 2)))


CASES = {
    "1-D": (STEPS, lambda x: fc(flat(conv1(x))), lambda: Twin(flattening, conv=c1(), fc=nn.Linear(20, 2))),
    "2-D": (PICTURE, lambda x: fc(flat(conv2(x))), lambda: Twin(flattening, conv=c2(), fc=nn.Linear(48, 2))),
    "ops.reshape": (
        STEPS,
        lambda x: fc(ops.reshape(conv1(x), (-1, 20))),
        lambda: Twin(flattening, conv=c1(), fc=nn.Linear(20, 2)),
    ),
    "Permute to PyTorch's axes": (
        STEPS,
        lambda x: fc(flat(L.Permute((2, 1))(conv1(x)))),
        lambda: Twin(flattening, conv=c1(), fc=nn.Linear(20, 2)),
    ),
    "Permute that moves nothing": (
        PICTURE,
        lambda x: fc(flat(L.Permute((1, 2, 3))(conv2(x)))),
        lambda: Twin(lambda m, x: m.fc(last(m.conv(first(x))).flatten(1)), conv=c2(), fc=nn.Linear(48, 2)),
    ),
    "channels-first": (
        (3, 5, 4),
        lambda x: fc(flat(bn(conv2(x, data_format="channels_first")))),
        lambda: Twin(
            lambda m, x: m.fc(m.bn(m.conv(x)).flatten(1)), conv=c2(), bn=nn.BatchNorm2d(4), fc=nn.Linear(48, 2)
        ),
    ),
    "Flatten that moves the channels": (
        (3, 5, 4),
        lambda x: fc(L.Flatten("channels_first")(conv2(x, data_format="channels_first"))),
        lambda: Twin(lambda m, x: m.fc(m.conv(x).flatten(1)), conv=c2(), fc=nn.Linear(48, 2)),
    ),
    "pooling, dropout and a norm": (
        STEPS,
        lambda x: fc(L.ReLU()(bn(L.Dropout(0.5)(flat(L.MaxPooling1D(2)(L.ReLU()(conv1(x)))))))),
        lambda: Twin(
            lambda m, x: m.fc(m.bn(nn.MaxPool1d(2)(m.conv(first(x)).relu()).flatten(1)).relu()),
            conv=c1(),
            bn=nn.BatchNorm1d(8),
            fc=nn.Linear(8, 2),
        ),
    ),
    "a norm of the map, a layer norm after it": (
        STEPS,
        lambda x: fc(L.LayerNormalization(epsilon=1e-5, name="ln")(flat(bn(conv1(x))))),
        lambda: Twin(
            lambda m, x: m.fc(m.ln(m.bn(m.conv(first(x))).flatten(1))),
            conv=c1(),
            bn=nn.BatchNorm1d(4),
            ln=nn.LayerNorm(20),
            fc=nn.Linear(20, 2),
        ),
    ),
    "group norm": (
        PICTURE,
        lambda x: fc(flat(L.GroupNormalization(2, epsilon=1e-5, name="gn")(conv2(x)))),
        lambda: Twin(
            lambda m, x: m.fc(m.gn(m.conv(first(x))).flatten(1)), conv=c2(), gn=nn.GroupNorm(2, 4), fc=nn.Linear(48, 2)
        ),
    ),
    "shuffled channels": (
        STEPS,
        lambda x: fc(flat(L.Reshape((5, 4))(L.Permute((1, 3, 2))(L.Reshape((5, 2, 2))(conv1(x)))))),
        lambda: Twin(
            lambda m, x: m.fc(nn.ChannelShuffle(2)(m.conv(first(x))).flatten(1)), conv=c1(), fc=nn.Linear(20, 2)
        ),
    ),
    "concatenation": (
        STEPS,
        lambda x: fc(L.concatenate([x[:, 0], flat(y := conv1(x)), flat(L.MaxPooling1D(2)(y))])),
        lambda: Twin(
            lambda m, x: m.fc(
                torch.cat([x[:, 0], (y := m.conv(first(x))).flatten(1), nn.MaxPool1d(2)(y).flatten(1)], 1)
            ),
            conv=c1(),
            fc=nn.Linear(31, 2),
        ),
    ),
    "a Dense added to a flattened map": (
        PICTURE,
        lambda x: fc((y := flat(conv2(x))) + L.Dense(48, name="skip")(y)),
        lambda: Twin(
            lambda m, x: m.fc((y := m.conv(first(x)).flatten(1)) + m.skip(y)),
            conv=c2(),
            skip=nn.Linear(48, 48),
            fc=nn.Linear(48, 2),
        ),
    ),
    "a head with its own Input": (
        PICTURE,
        lambda x: nbnn.Sequential([nbnn.Input((48,)), L.Dense(2, name="fc")])(flat(conv2(x))),
        lambda: Twin(flattening, conv=c2(), fc=nn.Linear(48, 2)),
    ),
    "a picture": (
        PICTURE,
        lambda x: fc(flat(x)),
        lambda: Twin(lambda m, x: m.fc(first(x).flatten(1)), fc=nn.Linear(60, 2)),
    ),
    "a sequence": (STEPS, lambda x: fc(flat(x)), lambda: Twin(lambda m, x: m.fc(x.flatten(1)), fc=nn.Linear(18, 2))),
    "recurrent steps": (
        STEPS,
        lambda x: fc(flat(L.LSTM(3, return_sequences=True, name="rnn")(conv1(x)))),
        lambda: Twin(
            lambda m, x: m.fc(m.rnn(last(m.conv(first(x))))[0].flatten(1)),
            conv=c1(),
            rnn=nn.LSTM(4, 3, batch_first=True),
            fc=nn.Linear(15, 2),
        ),
    ),
    "a recurrent layer on a flattened map": (
        PICTURE,
        lambda x: L.GRU(3, name="rnn")(L.RepeatVector(2)(flat(conv2(x)))),
        lambda: Twin(
            lambda m, x: m.rnn(m.conv(first(x)).flatten(1)[:, None].repeat(1, 2, 1))[0][:, -1],
            conv=c2(),
            rnn=nn.GRU(48, 3, batch_first=True),
        ),
    ),
    "embedded grid": (
        (2, 3),
        lambda x: fc(flat(L.Embedding(2, 4, name="table")((x > 0).astype("int32")))),
        lambda: Twin(
            lambda m, x: m.fc(m.table((x > 0).long()).flatten(1)), table=nn.Embedding(2, 4), fc=nn.Linear(24, 2)
        ),
    ),
    "patches as steps": (
        PICTURE,
        lambda x: fc(L.Reshape((12, 4))(conv2(x))),
        lambda: Twin(lambda m, x: m.fc(last(m.conv(first(x)).flatten(2))), conv=c2(), fc=nn.Linear(4, 2)),
    ),
    "patches of a picture of any size": (
        (None, None, 3),
        lambda x: fc(L.GlobalAveragePooling1D()(L.Reshape((-1, 4))(conv2(x)))),
        lambda: Twin(lambda m, x: m.fc(m.conv(first(x)).mean((2, 3))), conv=c2(), fc=nn.Linear(4, 2)),
    ),
    "attention on a convolution": (
        STEPS,
        lambda x: fc(flat(L.MultiHeadAttention(2, 2, name="mha")(y := conv1(x), y))),
        lambda: Twin(
            lambda m, x: m.fc(m.mha(y := last(m.conv(first(x))), y, y)[0].flatten(1)),
            conv=c1(),
            mha=nn.MultiheadAttention(4, 2, batch_first=True),
            fc=nn.Linear(20, 2),
        ),
    ),
    "a gate on the channels": (
        STEPS,
        lambda x: fc(flat((y := conv1(x)) * L.Dense(4, name="gate")(y.mean(1))[:, None])),
        lambda: Twin(
            lambda m, x: m.fc(((y := m.conv(first(x))) * m.gate(y.mean(2))[..., None]).flatten(1)),
            conv=c1(),
            gate=nn.Linear(4, 4),
            fc=nn.Linear(20, 2),
        ),
    ),
    "decoder": (
        (5,),
        lambda x: up(L.Reshape((3, 2, 4))(fc(x, 24))),
        lambda: Twin(decoding, fc=nn.Linear(5, 24), up=t2()),
    ),
    "decoder spelt out": (
        (5,),
        lambda x: up(L.Permute((2, 3, 1))(L.Reshape((4, 3, 2))(fc(x, 24)))),
        lambda: Twin(decoding, fc=nn.Linear(5, 24), up=t2()),
    ),
    "decoder with a norm": (
        (5,),
        lambda x: up(L.UpSampling2D(2)(ops.reshape(L.ReLU()(bn(fc(x, 24))), (-1, 3, 2, 4)))),
        lambda: Twin(
            lambda m, x: last(m.up(nn.Upsample(scale_factor=2)(m.bn(m.fc(x)).relu().view(-1, 4, 3, 2)))),
            fc=nn.Linear(5, 24),
            bn=nn.BatchNorm1d(24),
            up=t2(),
        ),
    ),
    "1-D decoder": (
        (5,),
        lambda x: conv1(L.Reshape(STEPS)(fc(x, 18))),
        lambda: Twin(lambda m, x: last(m.conv(m.fc(x).view(-1, 3, 6))), fc=nn.Linear(5, 18), conv=c1()),
    ),
    "autoencoder": (
        PICTURE,
        lambda x: up(L.Reshape((3, 2, 4))(fc(flat(conv2(x)), 24))),
        lambda: Twin(lambda m, x: decoding(m, m.conv(first(x)).flatten(1)), conv=c2(), fc=nn.Linear(48, 24), up=t2()),
    ),
    "features made into steps": (
        (5,),
        lambda x: L.GRU(2, name="rnn")(L.Reshape(STEPS)(fc(x, 18))),
        lambda: Twin(
            lambda m, x: m.rnn(m.fc(x).view(-1, *STEPS))[0][:, -1],
            fc=nn.Linear(5, 18),
            rnn=nn.GRU(3, 2, batch_first=True),
        ),
    ),
    "boxes of a detector": (
        PICTURE,
        lambda x: L.Reshape((-1, 2))(conv2(x))[..., :1],
        lambda: Twin(lambda m, x: last(m.conv(first(x))).reshape(3, -1, 2)[..., :1], conv=c2()),
    ),
    "a layer of one's own": (
        PICTURE,
        Block(name="block"),
        lambda: Twin(
            lambda m, x: m.block.fc(m.block.gn(m.block.conv(first(x))).flatten(1)),
            block=nn.ModuleDict(
                {"conv": nn.Conv2d(3, 6, 2, groups=3), "gn": nn.GroupNorm(2, 6, affine=False), "fc": nn.Linear(72, 2)}
            ),
        ),
    ),
}

IN_DOUBT = {
    "rows of a map as steps": (PICTURE, lambda x: fc(L.Reshape((4, 12))(conv2(x)))),
    "a map that is transposed": (PICTURE, lambda x: fc(flat(L.Permute((2, 1, 3))(conv2(x))))),
    "a map in two steps": (PICTURE, lambda x: fc(flat(L.Reshape((12, 4))(conv2(x))))),
    "a layer norm on a map": (STEPS, lambda x: fc(flat(L.LayerNormalization(center=False, scale=False)(conv1(x))))),
    "a slice of a flattened map": (STEPS, lambda x: fc(flat(conv1(x))[:, :8])),
    "a constant for each feature": (STEPS, lambda x: fc(flat(conv1(x)) * np.arange(20.0))),
    "an input that may be channels-first": ((3, 8, 8), lambda x: fc(flat(x))),
    "an output that may be a picture": ((5,), lambda x: L.Reshape((2, 3, 4))(fc(x, 24))),
    "a flat input made into a map": ((60,), lambda x: conv2(L.Reshape(PICTURE)(x))),
    "part of a Dense made into a map": ((5,), lambda x: conv2(L.Reshape(PICTURE)(fc(x, 70)[:, :60]))),
}


def model_of(shape, wire):
    return nbnn.Model(x := nbnn.Input(shape), wire(x), seed=0, device="reference")


def assert_alike(model, twin):
    x = torch.randn(3, *(size or 5 for size in model.input.shape[1:]))
    assert_close(model.predict(x.numpy()), twin.function(twin, x).detach())


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("shape", "wire", "make_twin"), CASES.values(), ids=CASES)
def test_a_state_dict_computes_the_same(shape, wire, make_twin):
    model, twin = model_of(shape, wire), make_twin()

    model.set_params(twin.state_dict())

    assert_alike(model, twin)


def test_a_model_that_is_cut_after_the_flatten_takes_the_same_weights():
    shape, wire, make_twin = CASES["2-D"]
    model, twin = model_of(shape, wire), make_twin()

    for part in (nbnn.Model(model.input, model["conv"].output), nbnn.Model(model["fc"].input, model.output)):
        part.set_params(twin.state_dict(), partial=True)

    assert_alike(model, twin)


@pytest.mark.parametrize("case", ["1-D", "decoder"])
def test_every_way_in_reorders_once(case, tmp_path):
    shape, wire, make_twin = CASES[case]
    twin, models = make_twin(), [model_of(shape, wire) for _ in range(4)]
    save_file({f"net.{name}": each for name, each in twin.state_dict().items()}, path := tmp_path / "m.safetensors")

    models[0].load_params(path)
    models[1].load_params(path, names=lambda name: name.removeprefix("net.").replace(".", "_"))
    nbnn.Module(models[2], [(None, *shape)]).set_params(twin.state_dict())
    models[3].set_params(models[0].get_params())

    for model in models:
        assert_alike(model, twin)


@pytest.mark.parametrize(("shape", "wire"), IN_DOUBT.values(), ids=IN_DOUBT)
def test_an_order_that_cannot_be_told_is_refused(shape, wire, tmp_path):
    model = model_of(shape, wire)
    state = {name.replace("_", "."): torch.ones(each) for name, each in model.parameter_shapes().items()}
    save_file(state, path := tmp_path / "m.safetensors")

    with pytest.raises(nbnn.ShapeError, match=r"(?s)nothing tells how its features are ordered.*Permute"):
        model.set_params(state)

    assert not model.preview_params(path).fits_in_part
    assert all(each.value is None for each in model.all_parameters())


def own_name(name):
    return name.replace(".", "_")


@pytest.mark.parametrize("case", ["1-D", "decoder", "a head with its own Input"])
@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.numpy(), lambda x: x.numpy()[:]], ids=range(3))
def test_tensors_without_their_names_are_refused_where_the_order_differs(case, form):
    shape, wire, make_twin = CASES[case]
    model, state = model_of(shape, wire), make_twin().state_dict()
    renamed = {own_name(name): form(each) for name, each in state.items()}

    with pytest.raises(nbnn.ShapeError, match="do not have its names"):
        model.set_params(renamed)
    with pytest.raises(nbnn.ShapeError, match="do not have its names"):
        model.set_params({f"{name}!": each for name, each in renamed.items()}, names=lambda name: name[:-1])


def test_one_renamed_array_among_pytorchs_is_refused():
    shape, wire, make_twin = CASES["1-D"]
    state = {name: np.array(each.tolist()) for name, each in make_twin().state_dict().items()}
    state["fc_weight"] = state.pop("fc.weight")

    with pytest.raises(nbnn.ShapeError, match="do not have its names: fc_weight"):
        model_of(shape, wire).set_params(state)


def test_tensors_need_no_names_where_the_order_is_the_same():
    shape, wire, make_twin = CASES["2-D"]
    model, twin = model_of(shape, wire), make_twin()

    model.set_params({own_name(name): each for name, each in twin.state_dict().items()})

    assert_alike(model, twin)


def test_the_layers_that_spare_a_trace_reshape_nothing():
    image = nbnn.Input((8, 8, 4))
    x = L.MaxPooling2D()(L.ReLU()(L.BatchNormalization()(L.Conv2D(4, 3, groups=2)(image))))
    x = L.AveragePooling2D(1)(L.Dropout(0.5)(L.Dense(4)(x) + x))
    x = L.GlobalAveragePooling2D()(L.Merge(mode="concat")([x, L.Activation("softmax")(x)]))
    model = nbnn.Model(image, L.Merge(mode="cos")([x, L.Dense(8)(x)]))

    assert {type(layer) for layer in model.layers} >= feature_order._KEEPING_AXES
    assert all(map(feature_order._never_regroups, model.all_layers()))
    assert not any(map(feature_order._regroups, feature_order._Graph(model).nodes))
