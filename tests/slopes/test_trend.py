import datetime

import numpy as np
import pandas as pd
import polars as pl
import pymannkendall
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.datasets import co2, nile

from robustfast import mann_kendall, theilslopes
from robustfast._kernels.slopes import fit_series_slopes
from tests.datasets import SERIES_KINDS, make_series_data


def make_series_with_nan(n, seed, *, is_tied):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=n) + np.linspace(0, rng.normal(), n)
    y[np.flatnonzero(rng.random(n) < 0.1)[: n // 8]] = np.nan
    return np.round(2 * y) if is_tied else y


def assert_equals_pymannkendall(actual, expected):
    assert actual.statistic == expected.s
    assert_allclose(
        [actual.z, actual.tau, actual.slope],
        [expected.z, expected.Tau, expected.slope],
        rtol=1e-13,
        atol=1e-15,
    )
    if actual.n >= 10:
        assert_allclose(actual.pvalue, expected.p, rtol=1e-13, atol=1e-15)


@given(st.integers(3, 400), st.integers(0, 10**6), st.booleans())
def test_equals_pymannkendall(n, seed, is_tied):
    y = make_series_with_nan(n, seed, is_tied=is_tied)
    actual = mann_kendall(y)
    assert_equals_pymannkendall(actual, pymannkendall.original_test(y))
    assert actual[:4] == theilslopes(y, method="joint", nan_policy="omit")
    assert actual.n == np.isfinite(y).sum()


@given(st.integers(30, 1500), st.integers(0, 10**6), st.booleans(), st.integers(2, 12))
def test_seasonal_equals_pymannkendall(n, seed, is_tied, period):
    y = make_series_with_nan(n, seed, is_tied=is_tied)
    actual = mann_kendall(y, period=period)
    assert_equals_pymannkendall(actual, pymannkendall.seasonal_test(y, period))
    assert mann_kendall(y, np.arange(n) / period, period=period) == pytest.approx(actual, abs=1e-12)


@given(st.integers(2, 200), st.sampled_from(SERIES_KINDS), st.integers(0, 999), st.integers(1, 9))
def test_sweep_equals_listing(n, kind, seed, period):
    x, y = make_series_data(n, kind, seed)
    expected, actual = (
        fit_series_slopes(
            y,
            x,
            "kendall",
            joint_intercept=False,
            z=2,
            period=period,
            thread_count=1,
            max_listed_pairs=limit,
        )
        for limit in (10**6, 0)
    )
    assert_allclose(np.delete(actual, 1), np.delete(expected, 1), rtol=1e-14)


@pytest.mark.parametrize("n", [50, 5000])
def test_variance_with_ties_in_both(n):
    x, y = np.random.default_rng(0).integers(0, 4, (2, n))
    actual = mann_kendall(y, x)
    uncorrected_z = actual.z * actual.statistic / (actual.statistic - np.sign(actual.statistic))
    expected = stats.kendalltau(x, y, method="asymptotic").pvalue
    assert 2 * stats.norm.sf(abs(uncorrected_z)) == pytest.approx(expected, rel=1e-12)
    assert actual.tau == pytest.approx(stats.somersd(x, y).statistic, rel=1e-12)


def test_real_series():
    nile_volume = nile.load_pandas().data.volume.to_numpy()
    assert_equals_pymannkendall(mann_kendall(nile_volume), pymannkendall.original_test(nile_volume))
    assert_allclose(
        np.array(mann_kendall(nile_volume))[[0, 2, 3]], [-2.6, -3.62791, -1.42857], atol=5e-6
    )
    weekly_co2 = co2.load_pandas().data.co2
    result = mann_kendall(weekly_co2, weekly_co2.index, per=pd.Timedelta(weeks=1))
    assert_allclose(np.array(result)[[0, 2, 3]], [0.025896763, 0.0256937, 0.0260978], atol=5e-8)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_any_axis(axis, dtype):
    rng = np.random.default_rng(0)
    y = np.where(rng.random((9, 10, 11)) < 0.1, np.nan, rng.normal(size=(9, 10, 11))).astype(dtype)
    x = rng.uniform(size=y.shape[axis])
    expected = np.apply_along_axis(lambda row: np.array(mann_kendall(row, x)), axis, y)
    assert_array_equal(mann_kendall(y, x, axis=axis), np.moveaxis(expected, axis, 0))


def test_short_and_constant_series_do_not_affect_other_rows():
    result = mann_kendall([[np.nan] * 4, [np.nan, 1, np.nan, np.nan], [5] * 4, [1, 2, 3, 4]])
    assert np.isnan(np.array(result)[:-1, :2]).all()
    assert_array_equal(result.n, [0, 1, 4, 4])
    assert_array_equal(np.array(result)[:, 2], [0, 5, 0, 0, 0, 0, 0, 1, 4])
    assert_array_equal(np.array(result)[:, 3], mann_kendall([1, 2, 3, 4]))


DAYS = np.array([0, 3, 4, 10, 40, 41, 90])
DATES = np.datetime64("2024-02-20") + DAYS.astype("m8[D]")


@pytest.mark.parametrize(
    "x",
    [
        DATES,
        DATES.astype("M8[ns]"),
        DATES - DATES[0],
        DATES.tolist(),
        (DATES - DATES[0]).tolist(),
        list(pd.DatetimeIndex(DATES)),
        pd.Series(DATES),
        pd.DatetimeIndex(DATES).tz_localize("UTC").tz_convert("Europe/Oslo"),
        pd.Series(DATES).dt.tz_localize("UTC"),
        pl.Series(DATES),
    ],
)
@pytest.mark.parametrize("per", [np.timedelta64(1, "W"), datetime.timedelta(7), pd.Timedelta("7D")])
def test_datetimes(x, per):
    y = np.sqrt(DAYS)
    assert mann_kendall(y, x, per=per) == pytest.approx(mann_kendall(y, DAYS / 7), rel=1e-13)


def test_calendar_units_and_missing_times():
    year, months = np.timedelta64(1, "Y"), np.datetime64("2020-01") + np.arange(30).astype("m8[M]")
    assert mann_kendall(np.arange(30), months, per=year).slope == 12
    assert mann_kendall(DAYS, DATES, per=year).slope == pytest.approx(365.2425)
    dates_with_nat = np.where(DAYS == 4, np.datetime64("NaT", "D"), DATES)
    masked = np.ma.masked_array(DATES, DAYS == 4)
    for x in (
        dates_with_nat,
        dates_with_nat.tolist(),
        list(pd.Series(dates_with_nat)),
        pd.Series(dates_with_nat).dt.date,
        masked,
    ):
        assert mann_kendall(DAYS, x, per=np.timedelta64(1, "D"))[::8] == (1, 6)


def test_nanosecond_times():
    timestamps = np.datetime64("2024-01-01", "ns") + np.arange(50) * np.timedelta64(100, "ns")
    assert mann_kendall(np.arange(50), timestamps, per=np.timedelta64(1, "us")).slope == 10
    year_starts = pd.date_range("1700", periods=500, freq="YS", unit="ns")
    result = mann_kendall(np.arange(500), year_starts, per=np.timedelta64(300, "Y"))
    assert (result.slope, result.tau) == (pytest.approx(300, rel=1e-5), 1)


def test_y_is_not_broadcast_along_axis():
    with pytest.raises(ValueError, match="does not match"):
        mann_kendall(DAYS[:, None], DAYS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": DATES}, "requires per"),
        ({"x": DATES, "per": 7}, "requires per"),
        ({"x": DATES, "per": np.timedelta64(-1, "D")}, "requires per"),
        ({"x": DAYS, "per": np.timedelta64(1, "D")}, "requires a datetime x"),
        ({"period": 0}, "period must be"),
        ({"period": 1.5}, "period must be"),
        ({"level": 95}, "level must be"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        mann_kendall(DAYS, **arguments)
