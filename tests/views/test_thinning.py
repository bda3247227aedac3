import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbnn.views.run.thinning import MOST_BUCKETS, ThinCurve


def thinned(values):
    curve = ThinCurve()
    curve.extend(np.arange(len(values)) + 1, values)
    return curve.rows()


def test_a_short_curve_keeps_every_point():
    assert_array_equal(thinned([5, 3, 4]), [[1, 5, 5, 5], [2, 3, 3, 3], [3, 4, 4, 4]])


def test_millions_of_points_keep_their_spikes_and_their_end_in_few_rows():
    values = np.ones(3_000_000, np.float32)
    values[[1_234_567, 2_000_001, -1]] = 90, -7, 0.5

    steps, low, high, _ = (rows := thinned(values)).T

    assert len(rows) <= MOST_BUCKETS + 1
    assert (high.max(), low.min()) == (90, -7)
    assert abs(steps[high.argmax()] - 1_234_568) <= len(values) / MOST_BUCKETS
    assert_array_equal(rows[-1], [3_000_000, 0.5, 0.5, 0.5])


def test_a_nan_leaves_a_gap_in_the_mean_and_keeps_the_range():
    values = np.arange(2.0 * MOST_BUCKETS)
    values[0] = np.nan

    assert_array_equal(thinned(values)[0], [1.5, 1, 1, np.nan])


@pytest.mark.parametrize("largest_piece", [3, 400, 5000])
def test_splicing_the_changed_rows_equals_thinning_all_at_once(largest_piece):
    random, curve = np.random.default_rng(largest_piece), ThinCurve()
    values, spliced = random.normal(size=2000 + 20 * largest_piece), np.empty((0, 4))

    while curve.count < len(values):
        places = np.arange(curve.count, min(curve.count + random.integers(1, largest_piece), len(values)))
        offset = curve.extend(places + 1, values[places])
        spliced = np.concatenate([spliced[:offset], curve.rows(offset)])

    assert_allclose(spliced, thinned(values), rtol=1e-6)
