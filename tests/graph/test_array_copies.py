import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbnn.graph.array_copies import in_c_order


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((), ()),
        ((301, 299), (1, 0)),
        ((70, 131, 3, 3), (2, 3, 1, 0)),
        ((3, 2, 90, 131), (3, 2, 0, 1)),
        ((1, 1, 300, 231), (3, 2, 0, 1)),
        ((70000, 1, 2), (2, 0, 1)),
    ],
)
def test_a_transposed_array_is_copied_whole(shape, order):
    source = np.random.default_rng(0).integers(0, 1000, shape).transpose(order)

    copy = in_c_order(source, np.dtype(np.float32))

    assert copy.flags.c_contiguous
    assert_array_equal(copy, source)
