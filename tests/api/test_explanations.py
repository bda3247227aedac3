"""Class activation maps against PyTorch, and shares against Shapley's formula."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(5, 12, 16, 3)).astype(np.float32)
TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(60) == 3, np.nan, RANDOM.normal(size=60).round(2)),
        "kind": RANDOM.choice(["x", "y", "z"], 60),
        "day": pd.date_range("2024-01-01", periods=60)[RANDOM.permutation(60)],
        "id": np.arange(60),
        "time": 1.7e9 + RANDOM.integers(0, 50, 60) * 1000,
    }
)


def convnet(units=4, activation=None, data_format="channels_last", device="reference"):
    shape = (12, 16, 3) if data_format == "channels_last" else (3, 12, 16)
    body = nbnn.Sequential(
        [
            nbnn.Input(shape),
            L.Conv2D(6, 3, 2, activation="relu", data_format=data_format, name="early"),
            L.Conv2D(5, 2, activation="tanh", data_format=data_format, name="late"),
        ]
    )
    head = [L.GlobalAveragePooling2D(data_format=data_format), L.Dense(units, activation=activation, name="head")]
    return nbnn.Sequential([nbnn.Input(shape), body, *head], seed=1, device=device)


def grad_cam(model, classes, layer="late", sign=1):
    p = {name: torch.tensor(value) for name, value in model.get_params().items()}
    x = torch.tensor(IMAGES).permute(0, 3, 1, 2).requires_grad_()
    early = F.conv2d(x, p["early_weight"], p["early_bias"], 2).relu()
    late = F.conv2d(early, p["late_weight"], p["late_bias"]).tanh()
    logits, features = (
        F.linear(late.mean((2, 3)), p["head_weight"], p["head_bias"]),
        {"early": early, "late": late}[layer],
    )
    (slopes,) = torch.autograd.grad(sign * logits[range(5), classes].sum(), features)
    maps = F.interpolate((slopes.mean((2, 3), True) * features).sum(1, True).relu(), (12, 16), mode="bilinear")[:, 0]
    return (maps / maps.amax((1, 2), True).clamp(min=1e-30)).detach().numpy()


@pytest.mark.parametrize(("activation", "data_format"), [(None, "channels_last"), ("softmax", "channels_first")])
def test_a_class_activation_map_is_grad_cam(activation, data_format, device_name):
    model = convnet(4, activation, data_format, device_name)
    x = IMAGES if data_format == "channels_last" else IMAGES.transpose(0, 3, 1, 2)
    model.classes = list("abcd")

    assert_allclose(model.class_activation_map(x), grad_cam(model, model.predict(x).argmax(1)), atol=1e-4)
    assert_allclose(model.class_activation_map(x, "c", layer="early"), grad_cam(model, 2, "early"), atol=1e-4)


def test_one_score_speaks_for_the_first_class_where_it_falls():
    model = convnet(1, "sigmoid")

    assert_allclose(model.class_activation_map(IMAGES, 0), grad_cam(model, 0, sign=-1), atol=1e-4)
    assert_allclose(model.class_activation_map(IMAGES, 1), grad_cam(model, 0), atol=1e-4)


def test_the_shares_of_a_linear_model_are_its_terms():
    x = RANDOM.normal(size=(50, 6))
    model = nbnn.Sequential([nbnn.Input((6,), name="x"), L.Dense(1)], seed=0, device="cpu")

    found = model.column_shares(x[:3], background=x)

    assert_allclose(found.shares, (x[:3] - x.mean(0)) * model.get_params()["dense1_weight"], atol=1e-5)
    assert found.to_frame().columns[0] == "x[0]"


def fitted():
    layers = [L.TableEncoder(TABLE), L.Dense(8, activation="tanh"), L.Dense(2)]
    labels = np.where((TABLE["kind"] == "x") ^ (TABLE["size"] > 0), "on", "off")
    adam = nbnn.optimizers.Adam(0.05)
    return nbnn.Sequential(layers, seed=0, device="cpu").fit(
        TABLE, labels, loss="cross_entropy", epochs=30, optimizer=adam
    )


def test_shares_are_shapley_values_of_the_tables_own_columns():
    model, row = fitted().model, TABLE.iloc[7].to_dict()
    columns = ["size", "day", "time", "kind"]

    found = model.column_shares(row, TABLE, label="on")

    def worth(known):
        return model.predict_proba(TABLE.assign(**{name: row[name] for name in known}))[:, 1].mean()

    def shapley(name):
        teams = (team for n in range(4) for team in combinations(set(columns) - {name}, n))
        return sum((worth([*team, name]) - worth(team)) / (4 * math.comb(3, len(team))) for team in teams)

    assert found.columns == columns
    assert_allclose(found.shares[0], list(map(shapley, columns)), atol=0.02)
    assert_allclose(
        [found.base, found.base + found.shares.sum(), found.prediction],
        [[worth([])], *[[worth(columns)]] * 2],
        atol=1e-5,
    )


def test_a_run_explains_a_row_as_its_model_does():
    run = fitted().wait()

    found, row = run.explain(3), TABLE.iloc[3]

    assert_array_equal(found.shares.shares, run.model.column_shares(TABLE.iloc[[3]], TABLE).shares)
    assert found.label == run.model.predict_classes(TABLE)[3]
    assert found.values == ["missing", str(row["day"].date()), f"{row['time']:.6g}", row["kind"]]

    run = convnet().fit(IMAGES, [0, 1, 2, 3, 0], loss="cross_entropy").wait()
    assert_allclose(run.explain(4).activation_map, run.model.class_activation_map(IMAGES)[4], atol=1e-5)


def test_each_input_of_one_value_is_a_column():
    kind, size = nbnn.Input((1,), name="kind", dtype="string"), nbnn.Input((1,), name="time")
    joined = L.concatenate([L.StringLookup(output_mode="one_hot")(kind), L.Normalization()(size)])
    model = nbnn.Model([kind, size], L.Dense(1)(joined), seed=0, device="reference")
    model.fit(TABLE, np.arange(60) / 60, loss="mse")

    found = model.column_shares(TABLE[:4], TABLE)

    assert found.columns == ["kind", "time"]
    assert_allclose(found.base + found.shares.sum(1), model.predict(TABLE[:4])[:, 0], atol=1e-5)


def test_mistakes_are_named():
    table = nbnn.Sequential([nbnn.Input((2,)), L.Dense(2)], device="reference")
    with pytest.raises(nbnn.ShapeError, match="needs a layer that gives a map"):
        table.class_activation_map([[1, 2]])
    with pytest.raises(ValueError, match="background"):
        table.column_shares([[1, 2]])
    with pytest.raises(ValueError, match=r'gives a map: .*"late"'):
        convnet().class_activation_map(IMAGES, layer="head")
    with pytest.raises(ValueError, match="label must be one of"):
        convnet().class_activation_map(IMAGES, "cat")
