"""`groups=` gives each group's own result, and all kinds of dates give the same slopes."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from robustfast import lowess, mann_kendall, siegelslopes, theilslopes

DAY, YEAR = np.timedelta64(1, "D"), np.timedelta64(1, "Y")
SLOPE_FUNCTIONS = [theilslopes, siegelslopes, mann_kendall]
WITH_DAILY_DATES = pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2000", periods=30, tz="UTC"),
        pd.period_range("2000", periods=30, freq="D"),
        pd.date_range("2000", periods=30).date.tolist(),
        xr.date_range("0850", periods=30, calendar="noleap", use_cftime=True),
    ],
    ids=["zoned", "periods", "objects", "cftime"],
)


def make_long_table():
    rng, months = np.random.default_rng(0), pd.date_range("2000", periods=80, freq="MS")
    table = pd.concat(
        pd.DataFrame({"site": site, "date": rng.choice(months, size, replace=False)})
        for site, size in zip("edcba", [40, 30, 40, 55, 30], strict=True)
    ).sample(frac=1, random_state=0, ignore_index=True)
    values = np.where(rng.random(len(table)) < 0.1, np.nan, rng.normal(size=len(table)))
    return table.assign(value=values, number=table["date"].astype("int64") * 1000)


@pytest.mark.parametrize("function", SLOPE_FUNCTIONS)
@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(("x", "per"), [(None, None), ("number", None), ("date", YEAR)])
def test_groups_equal_separate_calls(function, container, x, per):
    table = make_long_table()
    columns = container(table)
    options = {"per": per, "nan_policy": "omit"}
    actual = function(columns["value"], x and columns[x], groups=columns["site"], **options)
    expected = [
        function(rows["value"], rows.get(x), **options) for _, rows in table.groupby("site")
    ]
    assert_allclose(np.transpose(actual), expected, rtol=1e-12)
    frame = pickle.loads(pickle.dumps(actual)).to_frame()
    assert frame.index.tolist() == list("abcde")
    assert_array_equal(frame["slope"], actual.slope)


@pytest.mark.parametrize("period", [None, 12])
@pytest.mark.parametrize("x", [None, "date"])
def test_groups_use_their_own_index_and_seasons(period, x):
    table = make_long_table().set_index("date", drop=False).rename_axis(None)
    options = {"period": period, "per": x and DAY}
    actual = mann_kendall(table["value"], table.get(x), groups=table["site"], **options)
    expected = [
        mann_kendall(rows["value"], rows.get(x), **options) for _, rows in table.groupby("site")
    ]
    assert_array_equal(np.transpose(actual), expected)


@pytest.mark.parametrize("x", [None, [0, 1, 2, 0, 1]])
def test_group_that_is_too_short_for_seasons_disturbs_no_other(x):
    result = mann_kendall([1, 2, 4, 1, 2], x, groups=[0, 0, 0, 1, 1], period=2)
    assert_array_equal(result.statistic, [1, np.nan])
    assert_array_equal(result.n, [3, 2])


def test_masked_values_and_a_single_row():
    y = np.ma.masked_equal([0, 5, 2, -999, 6, 9], -999)
    with pytest.warns(RuntimeWarning, match="too small"):
        assert_array_equal(theilslopes(y, groups=[1, 0, 1, 1, 1, 2]).slope, [np.nan, 2, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "one label for each of 3 rows"),
        ({"groups": [1, None, 2]}, "missing labels"),
        ({"groups": [1, 1, 1], "x": [1, 2]}, "x has shape"),
        ({"groups": [1, 1, 1], "axis": 0}, "either groups or axis"),
        ({"x": pd.date_range("2000", periods=3)}, "requires per"),
        ({"per": DAY}, "requires a datetime x"),
    ],
)
def test_errors_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        theilslopes([1, 2, 3], **options)


@pytest.mark.parametrize("function", SLOPE_FUNCTIONS)
@WITH_DAILY_DATES
def test_daily_dates_equal_day_numbers(function, dates):
    y = np.random.default_rng(0).normal(size=30)
    assert_allclose(function(y, dates, per=DAY), function(y))
    assert_allclose(function(pd.Series(y, dates)[::-1], per=DAY), function(y))


@WITH_DAILY_DATES
def test_lowess_on_daily_dates_equals_that_on_day_numbers(dates):
    y, days = np.random.default_rng(0).normal(size=30), np.arange(30)
    expected = lowess(y, days, delta=2.5)[:, 1]
    assert_allclose(lowess(y, dates, delta=np.timedelta64(60, "h"))[:, 1], expected)
    assert_allclose(lowess(y, dates, xvals=dates[3:6]), lowess(y, days, xvals=days[3:6]))


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "all_leap"])
def test_model_calendar_has_its_own_years_and_months(calendar):
    times = xr.date_range("2000", "2006", calendar=calendar, use_cftime=True)[:-1:5]
    day_count = {"360_day": 360, "noleap": 365, "all_leap": 366}[calendar]
    years = 5 * np.arange(len(times)) / day_count
    y = xr.DataArray(np.outer([1, 2], 3 * years), {"member": [0, 1], "valid": times})
    assert_allclose(theilslopes(y.chunk(), dim="valid", per=YEAR).slope, [3, 6])
    result = mann_kendall(y, period=12, per=YEAR)
    sizes = np.bincount(times.month)
    assert_allclose(result.slope, [3, 6])
    assert_array_equal(result.statistic, (sizes * (sizes - 1) // 2).sum())
