"""The Hampel filter."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.ndimage import median_filter

from robustfast import hampel
from robustfast._kernels import univariate
from tests.processes import run_python
from tests.reference.hampel import apply_hampel_filter

# The second uses the tree of counts at every CPU level.
each_window_kind = pytest.mark.parametrize("half_window", [5, 900])


def make_series(seed, shape, *, missing_fraction=0.0, has_ties=False):
    rng = np.random.default_rng(seed)
    y = rng.standard_t(2, shape) + 0.1 * rng.normal(size=shape).cumsum(axis=-1)
    y[rng.random(shape) < missing_fraction] = np.nan
    return y.round() if has_ties else y


@given(
    st.integers(0, 9999),
    st.integers(1, 150),
    st.integers(0, 12) | st.sampled_from([50, 149, 10**30]),
    st.sampled_from([0, 0.5, 1, 3]),
    st.sampled_from([0, 0.1, 0.8]),
    st.booleans(),
)
def test_matches_the_reference(seed, n, half_window, n_sigma, missing_fraction, has_ties):
    y = make_series(seed, n, missing_fraction=missing_fraction, has_ties=has_ties)
    expected = apply_hampel_filter(y, min(half_window, n), n_sigma)
    assert_array_equal(hampel(y, half_window, n_sigma), expected)


@pytest.mark.parametrize("half_window", [3, 150, 850, 6000])
@pytest.mark.parametrize("has_ties", [False, True])
def test_long_series_matches_the_reference(half_window, has_ties):
    y = make_series(0, 5201, missing_fraction=0.1, has_ties=has_ties)
    y[1000:4400] = np.nan if has_ties else y[1000:4400]
    assert_array_equal(hampel(y, half_window, 1), apply_hampel_filter(y, half_window, 1))


@each_window_kind
def test_zero_threshold_gives_a_median_filter(half_window):
    y, interior = make_series(0, 30_000), slice(half_window, -half_window)
    expected = median_filter(y, 2 * half_window + 1)
    assert_array_equal(hampel(y, half_window, 0).filtered[interior], expected[interior])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_each_series_along_the_axis_is_filtered(axis):
    y = make_series(0, (9, 11, 7), missing_fraction=0.1)
    for index, actual in enumerate(hampel(y, 2, 1, axis=axis)):
        expected = np.apply_along_axis(lambda s, k=index: apply_hampel_filter(s, 2, 1)[k], axis, y)
        assert_array_equal(actual, expected, strict=True)


@each_window_kind
@given(st.integers(0, 9999))
def test_filter_commutes_with_reversal_and_scaling(half_window, seed):
    y = make_series(seed, 2000, missing_fraction=0.1)
    expected = hampel(y, half_window)
    actual = hampel(-(2.0**900) * y[::-1], half_window)
    assert_array_equal(actual.filtered[::-1], -(2.0**900) * expected.filtered)
    assert_array_equal(actual.outliers[::-1], expected.outliers)


@each_window_kind
def test_float32_stays_float32(half_window):
    y = make_series(0, 2000).astype(np.float32)
    expected = hampel(y.astype(float), half_window).filtered.astype(np.float32)
    assert_array_equal(hampel(y, half_window).filtered, expected, strict=True)


def test_large_integers_are_compared_exactly():
    y = np.array([0, 1, 2, 50, 1, 0, 2])
    filtered, outliers = hampel(2**60 + y, 3)
    assert_array_equal(outliers, y == 50)
    assert_array_equal(filtered, np.full(7, 2.0**60), strict=True)


def test_masked_values_stay_masked():
    y = np.ma.masked_equal([1, 2, -999, 400, 5, -999, 7, 6], -999)
    filtered, outliers = hampel(y, 3)
    assert_array_equal(filtered.filled(), [1, 2, -999, 5, 5, -999, 7, 6])
    assert_array_equal(filtered.mask, y.mask)
    assert not np.shares_memory(filtered.mask, y.mask)
    assert np.flatnonzero(outliers).tolist() == [3]


@each_window_kind
@pytest.mark.parametrize("magnitude", [np.inf, 9.97e36, sys.float_info.max])
def test_infinities_and_fill_values_are_outliers(half_window, magnitude):
    y, indices = make_series(0, 2000, missing_fraction=0.05), [0, 40, 41, 700, 1999]
    y[indices] = 1e6 * np.array([1, -1, 1, 1, -1])
    expected = hampel(y, half_window)
    y[indices] = magnitude * np.sign(y[indices])
    assert_array_equal(hampel(y, half_window), expected)
    assert expected.outliers[indices].all()


def test_window_with_an_infinite_median_spreads_no_infinity():
    y = np.array([1, np.inf, np.inf, 2, np.inf, np.inf, 3])
    assert_array_equal(hampel(y, 2), [np.where(np.isinf(y), np.nan, y), np.isinf(y)])


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0)])
def test_empty_input_gives_empty_results(shape):
    assert [field.shape for field in hampel(np.empty(shape), 2)] == [shape, shape]


@each_window_kind
@pytest.mark.parametrize("shape", [(50_000,), (13, 2000)])
def test_bits_do_not_depend_on_the_thread_count(half_window, shape):
    y = make_series(0, shape, missing_fraction=0.1, has_ties=True)
    serial, parallel = (univariate.apply_hampel_filter(y, half_window, 1, k) for k in (1, 3))
    assert [field.tobytes() for field in serial] == [field.tobytes() for field in parallel]


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
@pytest.mark.parametrize("half_window", [190, 300_000])
def test_signal_handler_runs_during_the_filter(half_window):
    # The first signal may precede the kernel. Without polling, the second would follow it.
    code = f"""
import signal, traceback
y, call_count = np.random.default_rng(0).normal(size=3 * 10**6), 0
def handle_signal(number, frame):
    global call_count
    if frame.f_code.co_name == "hampel":
        call_count += 1
        if call_count == 2:
            raise KeyboardInterrupt
rf.hampel(y[:9], 1)
signal.signal(signal.SIGALRM, handle_signal)
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
try:
    rf.hampel(y, {half_window})
except KeyboardInterrupt:
    print(traceback.format_exc())
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    assert "parallel_reduce" in run_python(code, OMP_NUM_THREADS="1")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"half_window": -1}, ValueError, "half_window"),
        ({"half_window": 2.5}, ValueError, "half_window"),
        ({"n_sigma": -1}, ValueError, "n_sigma"),
        ({"n_sigma": np.nan}, ValueError, "n_sigma"),
        ({"axis": None}, TypeError, "axis"),
        ({"axis": 1}, np.exceptions.AxisError, "axis"),
        ({"y": 1.0}, np.exceptions.AxisError, "axis"),
        ({"y": [1j, 2j]}, ValueError, "real numbers"),
    ],
)
def test_invalid_argument_raises(arguments, error, message):
    with pytest.raises(error, match=message):
        hampel(**{"y": [1.0, 2.0], "half_window": 1} | arguments)
