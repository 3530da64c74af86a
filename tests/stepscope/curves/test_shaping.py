import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepscope.curves import downsample, smooth

VALUES = st.lists(st.floats(0, 1e6) | st.just(math.nan), max_size=200)


@given(VALUES, st.floats(0, 0.999))
def test_smoothing_equals_the_average_taken_point_by_point(values, weight):
    expected, last, count = [], 0.0, 0
    for value in values:
        if not math.isnan(value):
            last, count = last * weight + (1 - weight) * value, count + 1
        expected.append(math.nan if math.isnan(value) else last / (1 - weight**count))
    np.testing.assert_allclose(smooth(values, weight), expected, rtol=1e-9, atol=1e-200)


@pytest.mark.parametrize("weight", [1, -0.1, math.nan])
def test_a_weight_out_of_range(weight):
    with pytest.raises(ValueError, match="weight"):
        smooth([1.0], weight)


@given(VALUES.filter(len), st.integers(2, 40), st.booleans())
def test_thinning_keeps_real_points_the_ends_and_the_extremes(values, limit, log_x):
    y = np.array(values)
    kept_x, kept_y = downsample(np.arange(len(y)), y, limit, log_x=log_x)
    assert len(kept_x) <= limit
    assert (kept_x[0], kept_x[-1]) == (0, len(y) - 1)
    assert (np.diff(kept_x) > 0).all()
    np.testing.assert_array_equal(kept_y, y[kept_x.astype(int)])
    if limit >= 5 and np.isfinite(y).any():
        assert (np.nanmin(kept_y), np.nanmax(kept_y)) == (np.nanmin(y), np.nanmax(y))
        assert np.isnan(kept_y).any() == np.isnan(y).any()


def test_local_spikes_gaps_and_early_detail_survive():
    x = np.arange(100_000)
    y = np.linspace(10, 2, len(x))
    y[[30_001, 60_001, 80_001]] += [1, -1, np.nan]
    assert {30_001, 60_001, 80_001} <= set(downsample(x, y, 300)[0])
    assert set(range(10)) <= set(downsample(x, y, 300, log_x=True)[0])
