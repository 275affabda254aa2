"""The seasons, order and axis that `mann_kendall` derives from x and from the labels of y."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from robustfast import mann_kendall

YEAR = np.timedelta64(1, "Y")
MONTH_STARTS = pd.date_range("2000", periods=240, freq="MS")


def assert_uses_seasons(x, seasons, period, *, seed_count=3, **options):
    """Compare with all pairs of equal `seasons`, on all rows and on shuffled subsets."""
    seasons = np.asarray(seasons)
    times = (x - x[0]) / pd.Timedelta(days=365.2425) if options else x
    for seed, fraction in itertools.product(range(seed_count), [1, 0.9, 0.6]):
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(x))[: int(fraction * len(x))]
        rows = np.sort(rows) if seed == 0 else rows
        y, t = rng.normal(size=len(rows)), np.asarray(times, float)[rows]
        i, j = np.nonzero((seasons[rows, None] == seasons[rows]) & (t[:, None] < t))
        slopes = (y[j] - y[i]) / (t[j] - t[i])
        actual = mann_kendall(y, x[rows], period=period, **options)
        assert (actual.statistic, actual.n) == (np.sign(slopes).sum(), len(rows))
        assert actual.slope == pytest.approx(np.median(slopes), rel=1e-8)


def create_dates(frequency, count, start="2000", **options):
    return pd.date_range(start, periods=count, freq=frequency, **options)


def draw_times(day_count, unit):
    offsets = pd.to_timedelta(np.random.default_rng(0).uniform(0, day_count, 300), "D")
    return (pd.Timestamp("2000") + offsets).floor(unit).sort_values()


def encode_date(dates):
    return 100 * dates.month + dates.day


DATE_CASES = {
    "month starts": (MONTH_STARTS, 12, "month"),
    "month ends": (create_dates("ME", 100), 12, "month"),
    "zoned months": (create_dates("MS", 100, tz="Europe/London"), 12, "month"),
    "months of weekly data": (create_dates("W", 300), 12, "month"),
    "months of daily data": (create_dates("D", 800), 12, "month"),
    "months of irregular data": (draw_times(4000, "D"), 12, "month"),
    "summer months": (MONTH_STARTS[MONTH_STARTS.month.isin([6, 7, 8])], 3, "month"),
    "no January": (MONTH_STARTS[MONTH_STARTS.month > 1], 12, "month"),
    "sparse quarters": (create_dates("QS", 400)[np.arange(400) % 7 % 4 == 0], 4, "quarter"),
    "quarters": (create_dates("QE", 80), 4, "quarter"),
    "quarters of monthly data": (MONTH_STARTS, 4, "quarter"),
    "half years": (draw_times(4000, "D"), 2, lambda x: x.month > 6),
    "half months": (create_dates("SMS", 240), 24, encode_date),
    "five months": (MONTH_STARTS, 5, lambda x: np.arange(240) % 5),
    "eleven years": (create_dates("YS", 100, "1900"), 11, lambda x: x.year % 11),
    "weeks": (
        create_dates("W", 500), 52,
        lambda x: (x.day_of_year - 1 - (x.is_leap_year & (x.day_of_year > 59))) * 52 // 365,
    ),
    "8-day composites": (
        pd.DatetimeIndex(np.concat([create_dates("8D", 46, str(k)) for k in range(2000, 2009)])),
        46, "day_of_year",
    ),
    "days": (create_dates("D", 1200), 365, lambda x: encode_date(x) - (encode_date(x) == 229)),
    "leap days": (create_dates("D", 1600), 366, encode_date),
    "ten days": (create_dates("D", 500), 10, lambda x: np.arange(500) % 10),
    "weekdays": (create_dates("D", 200), 7, "day_of_week"),
    "business days": (create_dates("B", 200), 5, "day_of_week"),
    "irregular weekdays": (draw_times(200, "s"), 7, "day_of_week"),
    "hours": (create_dates("h", 300), 24, "hour"),
    "zoned hours": (create_dates("h", 300, "2000-03-20", tz="Europe/Oslo"), 24, "hour"),
    "business hours": (create_dates("bh", 200), 8, "hour"),
    "irregular hours": (draw_times(20, "s"), 24, "hour"),
    "two hours": (create_dates("2h", 200), 12, "hour"),
    "seconds": (create_dates("s", 400, unit="ns"), 60, "second"),
    "four sites": (create_dates("QS", 30).repeat(4), 4, "quarter"),
}  # fmt: skip


@pytest.mark.parametrize("name", DATE_CASES)
def test_seasons_of_dates(name):
    x, period, field = DATE_CASES[name]
    assert_uses_seasons(x, field(x) if callable(field) else getattr(x, field), period, per=YEAR)


STEPS = np.arange(240)
IRREGULAR_YEARS = np.sort(np.random.default_rng(0).uniform(2000, 2020, 240))
NUMBER_CASES = {
    "indices": (STEPS, STEPS % 12),
    "scaled indices": (0.37 * STEPS - 5, STEPS % 12),
    "replicates": (STEPS // 2, STEPS // 2 % 12),
    "large steps": (1e9 + 1e6 * STEPS, STEPS % 12),
    "large indices": (2_000_000 + STEPS, STEPS % 12),
    "jitter": (STEPS + np.random.default_rng(0).uniform(-0.1, 0.1, 240), STEPS % 12),
    "fractional years": (2000 + STEPS / 12, STEPS % 12),
    "rounded years": (np.round(2000 + STEPS / 12, 2), STEPS % 12),
    "float32 years": (np.float32(2000 + STEPS / 12), STEPS % 12),
    "years of weekly data": (2000 + STEPS / 52, STEPS * 12 // 52 % 12),
    "irregular years": (IRREGULAR_YEARS, np.floor(IRREGULAR_YEARS * 12) % 12),
    "day counts": ((MONTH_STARTS - MONTH_STARTS[0]).days.to_numpy(), STEPS % 12),
    "long gap": (
        np.round(2000 + (STEPS + 125 * (STEPS > 99)) / 12, 2),
        (STEPS + 125 * (STEPS > 99)) % 12,
    ),
    "year and month codes": (200001 + STEPS // 12 * 100 + STEPS % 12, STEPS % 12),
}


@pytest.mark.parametrize("name", NUMBER_CASES)
def test_seasons_of_numbers(name):
    assert_uses_seasons(*NUMBER_CASES[name], period=12, seed_count=10)


@pytest.mark.parametrize("seed", range(10))
def test_seasonal_trend_survives_dropped_and_shuffled_rows(seed):
    rng = np.random.default_rng(seed)
    y = 10 * np.sin(2 * np.pi * STEPS / 12) + 0.03 * STEPS / 12 + rng.normal(0, 0.3, 240)
    series = pd.Series(y, MONTH_STARTS).iloc[rng.permutation(240)[:216]]
    expected = mann_kendall(series.reindex(MONTH_STARTS).to_numpy(), period=12)
    assert expected.slope == pytest.approx(0.03, abs=0.012)
    assert expected.pvalue < 1e-6
    for y in series, series.to_period("M"):
        assert mann_kendall(y, period=12) == pytest.approx(expected, rel=1e-2, abs=0.01)
        assert mann_kendall(y, period=12).slope == pytest.approx(expected.slope)
    actual = mann_kendall(series.to_numpy(), series.index, period=12, per=YEAR)
    assert actual[4:] == pytest.approx(expected[4:])
    assert actual.slope == pytest.approx(expected.slope, rel=1e-2)


@pytest.mark.parametrize(
    "convert", [pd.Series, lambda x: pl.Series(x.to_pydatetime().tolist()), list, xr.DataArray]
)
def test_seasons_are_in_the_time_zone_of_x(convert):
    x = create_dates("D", 800, tz="Asia/Tokyo")
    y = np.random.default_rng(0).normal(size=800)
    expected = mann_kendall(y, x.tz_localize(None), period=12, per=YEAR)
    assert mann_kendall(y, convert(x), period=12, per=YEAR) == pytest.approx(expected)


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("has_dates", [True, False])
def test_stack_equals_its_series(is_shared, has_dates):
    rng = np.random.default_rng(0)
    rows = np.array([rng.permutation(60)[:50] for _ in range(4)]).T
    x = (MONTH_STARTS.to_numpy() if has_dates else STEPS)[rows[:, [0] * 4] if is_shared else rows]
    x = np.ma.masked_array(x, rng.random(x.shape) < 0.1)
    y = np.where(rng.random(x.shape) < 0.1, np.nan, rng.normal(size=x.shape))
    options = {"period": 12, "per": YEAR if has_dates else None}
    expected = np.transpose([mann_kendall(y[:, k], x[:, k], **options) for k in range(4)])
    actual = mann_kendall(y, x, axis=0, **options)
    assert_allclose(np.delete(actual, 1, axis=0), np.delete(expected, 1, axis=0), rtol=1e-12)


def test_padding_is_not_a_missing_value():
    x = np.array([0, 12, 24, 1, 13, 5.0])
    assert mann_kendall(2 * x, x, period=12, nan_policy="raise")[::8] == (2, 6)
    x[0] = np.nan
    assert np.isnan(mann_kendall(np.ones(6), x, period=12, nan_policy="propagate").slope)
    with pytest.raises(ValueError, match="x contains NaN"):
        mann_kendall(np.ones(6), x, period=12, nan_policy="raise")


def test_cycle_numbers_need_complete_cycles():
    y, years = np.random.default_rng(0).normal(size=240), 2000 + STEPS // 12
    assert mann_kendall(y, years, period=12).slope == pytest.approx(mann_kendall(y, period=12)[0])
    with pytest.raises(ValueError, match="Cannot derive period=12 seasons"):
        mann_kendall(np.delete(y, 50), np.delete(years, 50), period=12)


def test_x_without_seasons_raises():
    y, x = np.random.default_rng(0).normal(size=(2, 300))
    with pytest.raises(ValueError, match="Cannot derive period=12 seasons"):
        mann_kendall(y, x, period=12)
    with pytest.raises(ValueError, match="x contains infinity"):
        mann_kendall(y, np.r_[np.inf, 1:300], period=12)
    with pytest.raises(ValueError, match="Cannot derive period=17 seasons"):
        mann_kendall(y, draw_times(4000, "s"), period=17, per=YEAR)
    for period in 400, 10**30:
        with pytest.raises(ValueError, match=f"season has two points; got period={period}"):
            mann_kendall(y, np.arange(300) / 7, period=period)


@pytest.mark.parametrize(
    "index",
    [
        MONTH_STARTS,
        MONTH_STARTS.to_period(),
        MONTH_STARTS.date,
        MONTH_STARTS.strftime("%Y-%m"),
        MONTH_STARTS.strftime("%Y-%m-%d"),
        MONTH_STARTS.tz_localize("Europe/Oslo").astype(str),
        pd.CategoricalIndex(MONTH_STARTS.astype(str)),
        MONTH_STARTS.tz_localize("Europe/Oslo"),
        MONTH_STARTS - MONTH_STARTS[0],
    ],
)
def test_time_index_gives_the_order(index):
    rng = np.random.default_rng(0)
    series = pd.Series(0.1 * STEPS + rng.normal(size=240), index)
    expected = mann_kendall(series.to_numpy())
    for y in series, series.iloc[::-1], series.sample(frac=1, random_state=0):
        assert mann_kendall(y) == expected
        assert_array_equal(np.ravel(mann_kendall(y.to_frame())), expected)
        assert_array_equal(np.ravel(mann_kendall(y.to_frame().T, axis=1)), expected)
        assert mann_kendall(y, per=YEAR).slope == pytest.approx(12 * expected.slope, rel=1e-3)


@pytest.mark.parametrize("dtype", [int, float, "Int64", "category", str])
@pytest.mark.parametrize("name", ["year", "Time", "day"])
def test_numeric_index_with_a_time_name_gives_the_order(name, dtype):
    series = pd.Series(np.sqrt(STEPS), pd.Index(STEPS, name=name).astype(dtype))
    for y in series.iloc[::-1], series.sample(frac=1, random_state=0):
        assert mann_kendall(y) == mann_kendall(np.sqrt(STEPS))
        assert_array_equal(np.ravel(mann_kendall(y.to_frame())), mann_kendall(y))


YEAR_MONTH_INDEX = pd.MultiIndex.from_product(
    [range(2000, 2020), range(1, 13)], names=["year", "month"]
)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        *[
            (MONTH_STARTS.strftime(pattern), "not in ISO 8601 format")
            for pattern in ["%d/%m/%Y", "%d.%m.%y", "%b %Y", "%d-%b-%y", "%m/%Y", "%YQ1"]
        ],
        (pd.Index(MONTH_STARTS.month, name="month"), "'month' of y restarts"),
        (YEAR_MONTH_INDEX[::-1], "not sorted by the time levels"),
        (pd.MultiIndex.from_arrays([MONTH_STARTS.to_period()[::-1], STEPS]), "not sorted"),
    ],
)
def test_ambiguous_time_index_raises(index, message):
    with pytest.raises(ValueError, match=message):
        mann_kendall(pd.Series(STEPS, index))


@pytest.mark.parametrize(
    "index",
    [
        YEAR_MONTH_INDEX,
        YEAR_MONTH_INDEX[::-1].set_names(["site", "depth"]),
        [f"sample {k}" for k in STEPS[::-1]],
        STEPS[::-1].astype(str),
    ],
)
def test_row_order_is_kept(index):
    assert mann_kendall(pd.Series(STEPS, index)) == mann_kendall(STEPS)


@pytest.mark.parametrize("convert", [pd.Index, pd.Series, pd.array, list])
@pytest.mark.parametrize("period", [None, 12])
def test_periods_as_x(convert, period):
    y, dates = np.random.default_rng(0).normal(size=240), MONTH_STARTS.where(STEPS != 0)
    x = convert(dates.to_period("M"))
    assert mann_kendall(y, x, period=period, per=YEAR) == pytest.approx(
        mann_kendall(y, dates, period=period, per=YEAR)
    )
    with pytest.raises(ValueError, match="requires per"):
        mann_kendall(y, x, period=period)


def encode_datetimes(dates, encoding):
    if encoding.startswith("%"):
        return dates.strftime(encoding).astype(int).to_numpy()
    return dates.as_unit(encoding).asi8


@pytest.mark.parametrize(
    "encoding", ["%Y%m%d", "%Y%j", "%Y%m%d%H", "%Y%m%d%H%M%S", "s", "ms", "ns"]
)
@pytest.mark.parametrize(
    ("dates", "period", "field"),
    [
        (create_dates("D", 800), 12, "month"),
        (create_dates("D", 800, "1969"), 12, "month"),
        (create_dates("W", 200, "1950"), 4, "quarter"),
        (create_dates("B", 200), 5, "day_of_week"),
        (MONTH_STARTS, 12, "month"),
        (draw_times(4000, "s"), 12, "month"),
    ],
)
def test_seasons_of_encoded_dates(dates, period, field, encoding):
    x = encode_datetimes(dates, encoding)
    assert_uses_seasons(x, getattr(dates, field), period, seed_count=2)
    y = np.random.default_rng(0).normal(size=len(x))
    expected = mann_kendall(y, x, period=period)
    assert_array_equal(np.transpose(mann_kendall([y, y], [x, x], period=period))[1], expected)
    assert mann_kendall(y, np.ma.masked_equal(x, x[0]), period=period).n == (x != x[0]).sum()


def test_seasons_of_month_codes():
    dates = MONTH_STARTS[MONTH_STARTS.month > 1]
    assert_uses_seasons(encode_datetimes(dates, "%Y%m"), dates.month, 12)
    assert_uses_seasons(encode_datetimes(dates, "%Y%m"), dates.quarter, 4)


def test_encoded_index_and_timedeltas_have_calendar_seasons():
    dates, y = create_dates("D", 700, "2001"), np.random.default_rng(0).normal(size=700)
    expected = mann_kendall(pd.Series(y, dates), period=12)
    for index in encode_datetimes(dates, "%Y%m%d"), dates.astype(str), dates - dates[0]:
        assert mann_kendall(pd.Series(y, pd.Index(index, name="date")), period=12) == expected


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.r_[encode_datetimes(MONTH_STARTS, "%Y%m%d"), 20200230], "20200230 is not a valid date"),
        (np.r_[encode_datetimes(MONTH_STARTS, "%Y%m%d"), 0], " 0 is not a valid date"),
        (encode_datetimes(create_dates("D", 800, "2016"), "%y%m%d"), "Cannot derive"),
        (encode_datetimes(create_dates("W", 200), "%G%V"), "Cannot derive"),
        (20001 + STEPS // 4 * 10 + STEPS % 4, "Cannot derive"),
    ],
)
def test_codes_without_seasons_raise(x, message):
    with pytest.raises(ValueError, match=message):
        mann_kendall(np.arange(len(x)), x, period=12)


def test_tied_and_missing_labels():
    index = pd.to_datetime(["2003", "2001", None, "2001", "2002"])
    y = [5, 1, 9, 2, 3]
    assert mann_kendall(pd.Series(y, index)) == mann_kendall(y, [2, 0, np.nan, 0, 1])
    assert mann_kendall(pd.Series(y, [4, 3, 2, 1, 0])) == mann_kendall(y)


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("column_count", [1, 3])
def test_frame_is_tested_down_its_rows(frame_type, column_count):
    y = np.random.default_rng(0).normal(size=(30, column_count))
    assert_array_equal(mann_kendall(frame_type(y)), mann_kendall(y, axis=0))
    assert_array_equal(mann_kendall(frame_type(y), axis=-1), mann_kendall(y))


@pytest.mark.parametrize(
    ("dim", "labels"), [("time", None), ("valid", MONTH_STARTS[:30]), ("year", 1990 + STEPS[:30])]
)
def test_xarray_is_tested_along_time(dim, labels):
    y = np.random.default_rng(0).normal(size=(30, 4, 5))
    cube = xr.DataArray(y, None if labels is None else {dim: labels}, (dim, "y", "x"))
    expected = mann_kendall(y, axis=0)
    assert_array_equal(mann_kendall(cube), expected)
    assert_array_equal(mann_kendall(cube.transpose("y", dim, "x")), expected)
    assert_array_equal(mann_kendall(cube, axis=-1), mann_kendall(y))
    if labels is not None:
        assert_array_equal(mann_kendall(cube[::-1]), expected)


def test_xarray_without_time_needs_axis_or_x():
    y = np.random.default_rng(0).normal(size=(30, 4))
    cube = xr.DataArray(y, dims=("depth", "site"))
    with pytest.raises(ValueError, match=r"time dimension among \('depth', 'site'\)"):
        mann_kendall(cube)
    assert_array_equal(mann_kendall(cube, cube.depth), mann_kendall(y, axis=0))


@pytest.mark.parametrize("n", range(2, 10))
def test_pvalue_of_few_points_is_exact(n):
    y = np.random.default_rng(n).normal(size=(40, n)) + np.arange(n) / 3
    expected = [stats.kendalltau(np.arange(n), row, method="exact").pvalue for row in y]
    assert_allclose(mann_kendall(y).pvalue, expected, rtol=1e-12)
    assert_allclose(mann_kendall(np.c_[np.full((40, 9), np.nan), y]).pvalue, expected, rtol=1e-12)
    assert mann_kendall(y[0]).pvalue == pytest.approx(expected[0], rel=1e-12)


@pytest.mark.parametrize("x", [None, [0, 3, 6, 9, 1, 4, 2]])
def test_seasonal_pvalue_of_few_points_is_exact(x):
    result = mann_kendall(list(itertools.permutations(range(7))), x, period=3)
    magnitudes = np.abs(result.statistic)
    for magnitude in np.unique(magnitudes):
        assert_allclose(result.pvalue[magnitudes == magnitude], np.mean(magnitudes >= magnitude))


@pytest.mark.parametrize(
    ("y", "x"), [([1, 2, 2, 4, 5], None), ([1, 2, 3, 4, 5], [0, 1, 1, 2, 3]), (range(10), None)]
)
def test_pvalue_with_ties_or_ten_points_is_from_z(y, x):
    result = mann_kendall(y, x)
    assert result.pvalue == pytest.approx(2 * stats.norm.sf(result.z))


@pytest.mark.parametrize("seed", range(10))
def test_line_has_half_of_the_points_on_each_side(seed):
    x = np.r_[0:10, 100:111]
    y = 0.1 * x + np.random.default_rng(seed).normal(size=21)
    result = mann_kendall(y, x)
    assert result.intercept == pytest.approx(np.median(y - result.slope * x))
