import json

import numpy as np
import pytest
from nbnn.initializers import Constant, MSRAPrelu, Normal, Orthogonal, Uniform, Xavier, describe, get

SHAPE = (200, 50, 3, 3)
FAN_IN, FAN_OUT = 450, 1800

DEVIATIONS = {
    Constant(2): 0,
    Uniform(0.3): 0.3 / 3**0.5,
    Normal(0.2): 0.2,
    Xavier(): (1 / ((FAN_IN + FAN_OUT) / 2)) ** 0.5,
    Xavier("gaussian", "in", 2): (2 / FAN_IN) ** 0.5,
    Xavier("uniform", "out", 2.34): (2.34 / FAN_OUT / 3) ** 0.5,
    MSRAPrelu("in", 0.5): (2 / 1.25 / FAN_IN) ** 0.5,
    Orthogonal(2): 2 / FAN_IN**0.5,
}


@pytest.mark.parametrize("initializer", DEVIATIONS, ids=repr)
def test_values_spread_as_mxnet_defines(initializer):
    values = initializer(SHAPE, np.random.default_rng(0))

    assert values.shape == SHAPE
    assert values.std() == pytest.approx(DEVIATIONS[initializer], rel=0.01)


@pytest.mark.parametrize("initializer", [*DEVIATIONS, get("truncated_normal"), get("he_normal")], ids=repr)
def test_an_initializer_comes_back_from_json(initializer):
    assert get(json.loads(json.dumps(describe(initializer)))) == initializer


def test_a_function_has_no_description():
    assert describe(lambda shape, random: np.zeros(shape)) is None


def test_senseless_settings_are_refused_by_name():
    with pytest.raises(ValueError, match="factor_type 'mean'"):
        Xavier(factor_type="mean")
    with pytest.raises(ValueError, match="sigma"):
        Normal(-1)
    with pytest.raises(TypeError, match=r"Xavier\(\)"):
        get(Xavier)
