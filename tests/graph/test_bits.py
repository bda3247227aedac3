import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from nbnn.graph.bits import differing_conv, differing_dense, pack_bits
from nbnn.graph.dtype import BOOL
from nbnn.graph.movement import moveaxis
from nbnn.graph.node import variable
from tests.support import compute


def random_bits(*shapes):
    random = np.random.default_rng(0)
    return {variable(shape, BOOL): random.random(shape) < 0.5 for shape in shapes}


@pytest.mark.parametrize("count", [1, 17, 32, 50, 96])
def test_bits_pack_as_in_numpy(device, count):
    [(x, bits)] = (values := random_bits((3, 5, count))).items()

    (words,) = compute(device, [pack_bits(x)], values)

    padded = np.pad(bits, [(0, 0), (0, 0), (0, -count % 32)])
    assert_array_equal(words, np.packbits(padded, axis=-1, bitorder="little").view("<i4"))


@pytest.mark.parametrize(("rows", "count", "units"), [(1, 700, 50), (33, 17, 3), (70, 1500, 130)])
def test_a_dense_product_counts_the_bits_that_differ(device, rows, count, units):
    values = random_bits((rows, count), (units, count))
    (x, a), (weight, b) = values.items()

    [counts] = compute(device, [differing_dense(pack_bits(x), pack_bits(weight).T)], values)

    assert_array_equal(counts, (a[:, None] != b).sum(-1))


@pytest.mark.parametrize(("channels", "filters", "stride", "padding"), [(3, 17, 1, 1), (50, 3, 2, 2), (128, 64, 1, 0)])
def test_a_convolution_matches_pytorch_on_signs_padded_with_minus_one(device, channels, filters, stride, padding):
    values = random_bits((2, 9, 8, channels), (3, 3, filters, channels))
    (x, a), (kernel, b) = values.items()

    y = differing_conv(pack_bits(x), moveaxis(pack_bits(kernel), -1, -2), stride, padding)
    [counts] = compute(device, [y], values)

    signs = torch.nn.functional.pad(torch.tensor(a * 2.0 - 1).movedim(3, 1), [padding] * 4, value=-1)
    dots = torch.nn.functional.conv2d(signs, torch.tensor(b * 2.0 - 1).permute(2, 3, 0, 1), stride=stride)
    assert_array_equal(9 * channels - 2 * counts, dots.movedim(1, 3))
