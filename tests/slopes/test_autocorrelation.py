"""`mann_kendall` with a correction for autocorrelation."""

import numpy as np
import pymannkendall
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.false_alarms import simulate_noise
from robustfast import mann_kendall
from robustfast._kernels.slopes import fit_series_slopes
from tests.reference.autocorrelation import run_corrected_test

OPTIONS = ["prewhiten", "hamed_rao"]
each_option = pytest.mark.parametrize("option", OPTIONS)
seeds = st.integers(0, 9999)


def assert_matches_reference(result, expected):
    assert_allclose([getattr(result, name) for name in expected._fields], expected, rtol=1e-8)


@each_option
@given(seeds, st.integers(8, 90) | st.just(250), st.sampled_from([0.8, 0.95]), st.booleans())
def test_uneven_shuffled_series_with_gaps_matches_the_reference(option, seed, n, level, has_spike):
    rng = np.random.default_rng(seed)
    x = np.cumsum(rng.uniform(0.5, 2, n))
    y = simulate_noise(rng, n, rng.uniform(-0.8, 0.9)) + rng.normal(0, 0.02) * x
    y[n // 2] += 1000 * has_spike
    y[rng.integers(n, size=n // 8)] = np.nan
    order, is_used = rng.permutation(n), ~np.isnan(y)
    result = mann_kendall(y[order], x[order], level=level, autocorrelation=option)
    assert_matches_reference(
        result, run_corrected_test(x[is_used], y[is_used], option, level=level)
    )
    plain = mann_kendall(y, x)
    assert (result.slope, result.intercept, result.n) == (plain.slope, plain.intercept, plain.n)


@each_option
@pytest.mark.parametrize("n", [1499, 1500, 2048, 2049])
def test_long_series_matches_the_reference(option, n):
    x, y = np.arange(float(n)), simulate_noise(np.random.default_rng(n), n, 0.8)
    result = mann_kendall(y, autocorrelation=option)
    assert_matches_reference(result, run_corrected_test(x, y, option))


@each_option
@given(seeds, st.sampled_from([2, 4, 12]))
def test_seasonal_series_with_missing_rows_matches_the_reference(option, seed, period):
    rng = np.random.default_rng(seed)
    steps = np.sort(rng.choice(120, 100, replace=False))
    y = simulate_noise(rng, 120, 0.6)[steps] + 10 * rng.normal(size=period)[steps % period]
    order = rng.permutation(100)
    result = mann_kendall(y[order], steps[order], period=period, autocorrelation=option)
    assert_matches_reference(result, run_corrected_test(1.0 * steps, y, option, steps % period))


@given(seeds, st.integers(5, 80), st.booleans(), st.sampled_from([0.05, 0.2]))
def test_hamed_rao_matches_pymannkendall(seed, n, has_ties, alpha):
    y = 3 * simulate_noise(np.random.default_rng(seed), n, 0.6) + 0.05 * np.arange(n)
    y = y.round() if has_ties else y
    with np.errstate(invalid="ignore"):
        expected = pymannkendall.hamed_rao_modification_test(y, alpha)
    result = mann_kendall(y, 1990 + np.arange(n), level=1 - alpha, autocorrelation="hamed_rao")
    assert (result.statistic, result.slope) == (expected.s, expected.slope)
    if expected.var_s > 0:
        assert_allclose([result.z, result.pvalue], [expected.z, expected.p], atol=1e-10)
    else:
        assert result.z == mann_kendall(y).z


@each_option
@pytest.mark.parametrize(
    "y", [np.arange(20.0), 0.1 * np.arange(20), [1, 3, 0, 5, 4, 5, 7, 6, 10, 7]]
)
def test_trend_is_found_where_the_variance_estimate_is_not_positive(option, y):
    result = mann_kendall(y, autocorrelation=option)
    assert result.pvalue < 0.05
    assert 0 < result.low_slope <= result.slope <= result.high_slope


@pytest.mark.parametrize("correlation", [0, 0.2, 0.4, 0.6])
@pytest.mark.parametrize("replacement", [None, np.nan, 1e37])
def test_prewhitening_keeps_false_alarms_under_nine_percent(correlation, replacement):
    y = simulate_noise(np.random.default_rng(0), (10_000, 40), correlation)
    if replacement is not None:
        y[:, 17] = replacement
    assert 0.02 < np.mean(mann_kendall(y, autocorrelation="prewhiten").pvalue < 0.05) < 0.09


@pytest.mark.parametrize("correlation", [0, 0.3, 0.6])
def test_prewhitening_keeps_false_alarms_low_on_mostly_zero_values(correlation):
    y = np.maximum(simulate_noise(np.random.default_rng(0), (10_000, 40), correlation) - 0.5, 0)
    assert np.mean(mann_kendall(y, autocorrelation="prewhiten").pvalue < 0.05) < 0.075


def test_prewhitened_interval_covers_the_slope():
    y = simulate_noise(np.random.default_rng(0), (5000, 40), 0.5) + 0.3 * np.arange(40)
    result = mann_kendall(y, autocorrelation="prewhiten")
    assert 0.91 < np.mean((result.low_slope < 0.3) & (result.high_slope > 0.3)) < 0.97


@each_option
def test_interval_agrees_with_the_test(option):
    y = simulate_noise(np.random.default_rng(0), (5000, 40), 0.5) + 0.03 * np.arange(40)
    result = mann_kendall(y, autocorrelation=option)
    excludes_zero = (result.low_slope > 0) | (result.high_slope < 0)
    # The ranks of the interval are rounded, so it can differ from the test by one pair.
    assert (result.pvalue[excludes_zero] < 0.05).all()
    assert (result.pvalue[~excludes_zero] > 0.04).all()


def test_prewhitening_does_not_reverse_a_saturating_trend():
    result = mann_kendall(1 - np.exp(-np.arange(40) / 5), autocorrelation="prewhiten")
    assert result.slope > 0
    assert result.z >= 0


@each_option
@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_units_do_not_change_the_test(option, scale):
    y, x = simulate_noise(np.random.default_rng(0), (50, 40), 0.6), np.arange(40)
    expected = mann_kendall(y, autocorrelation=option).z
    assert_array_equal(mann_kendall(scale * y, autocorrelation=option).z, expected)
    assert_array_equal(mann_kendall(y, scale * x, autocorrelation=option).z, expected)


@each_option
def test_degenerate_series_do_not_affect_the_others(option):
    y = simulate_noise(np.random.default_rng(0), (7, 30), 0.6)
    y[0], y[1, 1:], y[2], y[3, 2:], y[4, 3:] = np.nan, np.nan, 5, np.nan, np.nan
    result = mann_kendall(y, autocorrelation=option)
    assert_array_equal(result.pvalue[:4], [np.nan, np.nan, 1, 1])
    assert result.z[4] == mann_kendall(y[4]).z
    for row in 5, 6:
        assert_array_equal(np.array(result)[:, row], mann_kendall(y[row], autocorrelation=option))


def test_points_with_tied_x_keep_their_input_order():
    x, y = np.arange(60) // 3, simulate_noise(np.random.default_rng(0), 60, 0.7)
    order = np.argsort(-x, kind="stable")
    for option in OPTIONS:
        expected = mann_kendall(y, x, autocorrelation=option)
        assert expected.z != mann_kendall(y, x).z
        assert_allclose(mann_kendall(y[order], x[order], autocorrelation=option), expected)


@each_option
@pytest.mark.parametrize("shape", [(500, 40), (30_000,)])
def test_bits_do_not_depend_on_the_thread_count(option, shape):
    y = simulate_noise(np.random.default_rng(0), shape, 0.6)
    options = {"joint_intercept": True, "z": 2, "period": 1, "autocorrelation": option}
    results = [fit_series_slopes(y, None, "kendall", thread_count=k, **options) for k in (1, 3)]
    assert_array_equal(*results)


@pytest.mark.parametrize("option", ["yue_wang", True, 0.5])
def test_unknown_option_raises(option):
    with pytest.raises(ValueError, match="autocorrelation must be one of"):
        mann_kendall([1, 2, 3], autocorrelation=option)
