import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.datasets import co2, nile

from robustfast import siegelslopes, theilslopes
from robustfast._kernels.slopes import fit_series_slopes
from tests.datasets import SERIES_KINDS, make_line_data, make_series_data
from tests.reference import slopes as reference

ROUNDING_RTOL = 2e-15  # A few units in the last place.
series_strategy = st.builds(
    make_series_data, st.integers(2, 400), st.sampled_from(SERIES_KINDS), st.integers(0, 10**6)
)
parametrize_function = pytest.mark.parametrize("function", [theilslopes, siegelslopes])


def fit_by_sweep(x, y, estimator, *, joint_intercept, z=0.0):
    """Use the algorithm for long series at any length."""
    return fit_series_slopes(
        y,
        x,
        estimator,
        joint_intercept=joint_intercept,
        z=z,
        period=1,
        thread_count=1,
        max_listed_pairs=0,
    )


@settings(max_examples=400)
@given(series_strategy, st.sampled_from([0.95, 0.5, 0.01]), st.sampled_from(["separate", "joint"]))
def test_theil_equals_scipy(data, alpha, method):
    x, y = data
    assume(np.ptp(x) > 0)
    with np.errstate(invalid="ignore"):
        expected = np.array(stats.theilslopes(y, x, alpha, method))
    z = -stats.norm.ppf(min(alpha, 1 - alpha) / 2)
    sweep_result = fit_by_sweep(x, y, "theil", joint_intercept=method == "joint", z=z)
    for actual in theilslopes(y, x, alpha, method), sweep_result:
        slope_indices = [0] if np.isnan(expected[2]) else [0, 2, 3]
        assert_allclose(
            np.array(actual)[slope_indices], expected[slope_indices], rtol=ROUNDING_RTOL
        )
        assert actual[2] <= actual[0] <= actual[3]
        atol = ROUNDING_RTOL * abs(expected[0]) * np.abs(x).max()
        assert_allclose(actual[1], expected[1], rtol=ROUNDING_RTOL, atol=atol)


@settings(max_examples=400)
@given(series_strategy)
def test_siegel_equals_scipy(data):
    x, y = data
    assume(np.ptp(x) > 0)
    slope, hierarchical = stats.siegelslopes(y, x)
    separate = reference.compute_repeated_medians(x, y)[1]
    atol = 4 * ROUNDING_RTOL * (abs(slope) * np.abs(x).max() + np.median(np.abs(y)))
    for method, intercept in ("hierarchical", hierarchical), ("separate", separate):
        sweep_result = fit_by_sweep(x, y, "siegel", joint_intercept=method != "separate")
        for actual in siegelslopes(y, x, method), sweep_result:
            assert_allclose(actual[0], slope, rtol=ROUNDING_RTOL)
            assert_allclose(actual[1], intercept, rtol=ROUNDING_RTOL, atol=atol)


@pytest.mark.parametrize("n", [30, 301])
def test_separate_intercept_equals_scipy(n):
    x, y = make_series_data(n, "tied x")
    assert_allclose(
        siegelslopes(y, x, "separate"), stats.siegelslopes(y, x, "separate"), rtol=1e-13
    )


@pytest.mark.parametrize("kind", SERIES_KINDS)
def test_slope_has_median_rank(kind):
    x, y = make_series_data(21_003, kind)
    slope = theilslopes(y, x).slope
    counts = reference.count_slopes_around(x, y, slope)
    assert counts.below <= counts.total // 2 <= counts.not_above


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["walk", "step", "lattice", "half collinear", "two lines"])
def test_slopes_with_irregular_density_equal_scipy(kind, seed):
    # Ties and jumps in the density of the slopes make interpolated pivots miss their ranks.
    rng, x = np.random.default_rng(seed), np.arange(2101.0)
    noise = rng.normal(size=len(x))
    y = {
        "walk": noise.cumsum(),
        "step": (x > 1050) + 1e-3 * noise,
        "lattice": 1000 * x + np.round(30 * noise),
        "half collinear": 2 * x + 100 * noise * rng.integers(2, size=len(x)),
        "two lines": x * rng.choice([-1, 1], len(x)) + noise,
    }[kind]
    actual, expected = theilslopes(y, x), stats.theilslopes(y, x)
    for name in "slope", "low_slope", "high_slope":
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=ROUNDING_RTOL)
    slope, intercept = reference.compute_repeated_medians(x, y)
    actual = siegelslopes(y, x, "separate")
    assert_allclose(actual.slope, slope, rtol=ROUNDING_RTOL)
    assert_allclose(actual.intercept, intercept, rtol=0, atol=4 * ROUNDING_RTOL * abs(y).max())


@pytest.mark.parametrize("kind", SERIES_KINDS)
def test_long_repeated_median(kind):
    x, y = make_series_data(2500, kind)
    assert_allclose(
        siegelslopes(y, x).slope, reference.compute_repeated_medians(x, y)[0], rtol=ROUNDING_RTOL
    )


@pytest.mark.parametrize("n", [301, 1001])
@pytest.mark.parametrize("spacing", ["index", "centered", "random", "tied"])
@pytest.mark.parametrize(("trend", "noise"), [(0, 0), (0.3, 0), (0, 1e-6), (-2, 1e-3)])
@pytest.mark.parametrize("height", [1, -50])
def test_repeated_median_between_middle_slopes(n, spacing, trend, noise, height):
    # A central step splits the slopes of each point on its longer side into two equal clusters.
    rng, index = np.random.default_rng(n), np.arange(float(n))
    x = {
        "index": index,
        "centered": index - n // 3,
        "random": np.sort(rng.normal(size=n)),
        "tied": np.where(index < 30, index // 3, index),
    }[spacing]
    y = height * (index > n // 2) + trend * x + noise * rng.normal(size=n)
    slope, intercept = reference.compute_repeated_medians(x, y)
    shuffled = rng.permutation(n)
    actual = siegelslopes(y[shuffled], x[shuffled], "separate")
    assert_allclose(actual.slope, slope, rtol=ROUNDING_RTOL)
    assert_allclose(actual.intercept, intercept, rtol=0, atol=4 * ROUNDING_RTOL * abs(y).max())


def test_repeated_median_of_long_step():
    # The medians of the lower 20,001 points are 1 / (2 d), where d is the distance to the last
    # point, from 20,000 to 40,000. The upper points have medians above 1 / 40,000.
    n = 40_001
    lower_medians = 0.5 / np.arange(n // 2, n)
    upper_indices = np.arange(n // 2 + 1, n)
    upper_medians = (1 / upper_indices + 1 / (upper_indices - 1)) / 2
    expected = np.median(np.r_[lower_medians, upper_medians])
    assert siegelslopes(1.0 * (np.arange(n) > n // 2)).slope == expected


@parametrize_function
@pytest.mark.parametrize("kind", SERIES_KINDS)
def test_counts_beyond_32_bits(function, kind):
    # Negating y negates the slopes, but makes the search choose different pivots.
    x, y = make_series_data(150_000, kind)
    negated, result = function(-y, x, method="separate"), function(y, x, method="separate")
    assert_allclose(-negated.slope, result.slope, rtol=ROUNDING_RTOL)
    assert_allclose(
        -negated.intercept, result.intercept, atol=4 * ROUNDING_RTOL * np.median(abs(y))
    )


@pytest.mark.parametrize("kind", SERIES_KINDS)
@pytest.mark.parametrize(("estimator", "period"), [("theil", 1), ("kendall", 3), ("siegel", 1)])
def test_result_is_independent_of_thread_count(kind, estimator, period):
    x, y = make_series_data(21_003, kind)
    options = {"joint_intercept": False, "z": 2.0, "period": period}
    expected = fit_series_slopes(y, x, estimator, thread_count=1, **options)
    for thread_count in 2, 7:
        actual = fit_series_slopes(y, x, estimator, thread_count=thread_count, **options)
        assert_array_equal(actual, expected)


def test_threads_within_one_point_median():
    x, y = make_series_data(600_000, "normal")
    options = {"joint_intercept": True, "z": 0.0, "period": 1}
    assert_array_equal(
        fit_series_slopes(y, x, "siegel", thread_count=6, **options),
        fit_series_slopes(y, x, "siegel", thread_count=1, **options),
    )


@pytest.mark.parametrize(("function", "slope"), [(theilslopes, 1.991295), (siegelslopes, 1.982352)])
def test_slope_is_scale_equivariant_and_resists_an_outlier(function, slope):
    X, y = make_line_data()
    x = X[:, 0]
    assert function(y, x + 1e9).slope == pytest.approx(slope, abs=1e-6)
    for scale in (1e-300, 1e-9, 1, 1e9, 1e300):
        assert function(y * scale, x).slope / scale == pytest.approx(slope, abs=1e-6)
    for value in (1e9, 9.97e36, 1e300):
        y[0] = value
        expected = getattr(stats, function.__name__)(y, x).slope
        assert function(y, x).slope == expected == pytest.approx(slope, abs=0.01)


def test_real_series():
    nile_result = theilslopes(nile.load_pandas().data.volume)
    assert_allclose(np.array(nile_result)[[0, 2, 3]], [-2.6, -3.62791, -1.42857], atol=5e-6)
    co2_result = theilslopes(co2.load_pandas().data.co2, nan_policy="omit")
    assert co2_result.slope == pytest.approx(0.025896763, abs=5e-10)
    assert_allclose(co2_result[2:], [0.0256937, 0.0260978], atol=5e-8)


@parametrize_function
def test_omitted_values_do_not_shift_default_x(function):
    y = 2.0 * np.arange(20)
    masked = np.ma.masked_array(y + 100 * (y % 4), y % 4 > 0)
    assert function(masked)[:2] == (2, 0)
    assert function(masked.filled(np.nan), nan_policy="omit")[:2] == (2, 0)
    assert function(pd.Series(masked.filled(np.nan), dtype="Float64"), nan_policy="omit")[0] == 2


@pytest.mark.parametrize("seed", [1, 0])
def test_ties_in_x_and_y_give_a_finite_interval(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 2, 60), rng.random(60) < 0.05
    assert theilslopes(y, x)[2:] == (0, 0)


@parametrize_function
def test_integer_timestamps(function):
    timestamps = 1_700_000_000_000_000_000 + 100 * np.arange(50)
    assert function(np.arange(50), timestamps)[:2] == pytest.approx((0.01, -1.7e16), rel=1e-15)
    assert function(timestamps)[:2] == (100, 1.7e18)


@parametrize_function
@pytest.mark.parametrize("n", [9, 900])
def test_constant_x(function, n):
    with pytest.warns(RuntimeWarning, match="identical"):
        assert np.isnan(function(np.arange(n), np.full(n, 3.0))).all()


@parametrize_function
@pytest.mark.parametrize("y", [[], [1.0], np.ones((3, 1))])
def test_too_few_points(function, y):
    with pytest.warns(RuntimeWarning, match="too small"):
        assert np.isnan(function(y, axis=-1)).all()


@parametrize_function
@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_axis_and_nan_policy_match_scipy(function, axis, keepdims, nan_policy):
    x, y = np.random.default_rng(0).normal(size=(2, 6, 7, 8))
    y[1, 2, 3] = x[4, 0, 0] = np.nan
    options = {"axis": axis, "keepdims": keepdims, "nan_policy": nan_policy}
    for x_input in [x] if axis is None else [x, x[:1]][: 1 + (axis != 0)]:
        expected = getattr(stats, function.__name__)(y, x_input, **options)
        assert_allclose(function(y, x_input, **options), expected, rtol=1e-13, strict=True)


@parametrize_function
@pytest.mark.parametrize("shape", [(9, 9), (12, 5), (300, 3)])
def test_1d_x_is_shared_along_axis(function, shape):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape[0]), rng.normal(size=shape)
    assert_array_equal(function(y, x, axis=0), np.transpose([function(row, x) for row in y.T]))


@parametrize_function
def test_nan_propagates_in_masked_array(function):
    y = np.ma.masked_equal([[0, 1, -9, 3], [0, np.nan, -9, 3]], -9)
    assert_array_equal(function(y, axis=1).slope, [1, np.nan])


@parametrize_function
@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Series,
        pl.Series,
        lambda a: pd.Series(a, dtype="Int64"),
        lambda a: a[:, None],
        lambda a: np.repeat(a[::-1], 2)[::-2],
        lambda a: np.broadcast_to(a, a.shape),
        *[lambda a, dtype=dtype: a.astype(dtype) for dtype in ("u1", "i2", "f2", "f4", ">f8", "O")],
    ],
)
def test_input_types_and_layouts(function, convert):
    x, y = np.random.default_rng(0).integers(0, 250, (2, 300)).astype(float)
    y_input = convert(y.copy())
    assert function(y_input, convert(x)) == function(y, x)
    assert_array_equal(np.ravel(y_input), y)


@parametrize_function
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, np.inf, 2]}, "y contains infinity"),
        ({"x": [1, -np.inf, 2]}, "x contains infinity"),
        ({"y": np.r_[np.arange(30_000), np.inf]}, "y contains infinity"),
        ({"x": [1, np.nan, 2], "nan_policy": "raise"}, "x contains NaN"),
        ({"x": [1, 2]}, "x has 2 values"),
        ({"x": [1, 2], "axis": 0}, "does not match"),
        ({"y": ["a", "b"]}, "y must hold real"),
        ({"x": [1j, 2, 3]}, "x must hold real"),
        ({"axis": 1}, "axis 1 is out of bounds"),
        ({"method": "both"}, "method must be either"),
        ({"nan_policy": "skip"}, "nan_policy must be one of"),
    ],
)
def test_invalid_input_raises(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(**{"y": [1, 2, 4], **arguments})


@pytest.mark.parametrize("alpha", [0, 1, 95, np.nan, "high"])
def test_invalid_alpha_raises(alpha):
    with pytest.raises(ValueError, match="alpha must be"):
        theilslopes([1, 2, 4], alpha=alpha)


@parametrize_function
@pytest.mark.parametrize("n", [20, 3000])
def test_slopes_that_overflow_do_not_hang(function, n):
    rng = np.random.default_rng(0)
    x, y = rng.choice([-1, 1], (2, n)) * 10 ** rng.uniform(-308, 308.2, (2, n))
    with np.errstate(all="ignore"):
        expected = getattr(stats, function.__name__)(y, x).slope
    assert function(y, x).slope == pytest.approx(expected, rel=1e-9, abs=1e-300)


@pytest.mark.parametrize("n", [40, 151])
def test_separate_intercept_at_extreme_scales(n):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = rng.normal(size=n)
        expected = stats.siegelslopes(y, method="separate").intercept
        for scale in (1e-300, 1e300):
            assert siegelslopes(y * scale, method="separate")[1] / scale == pytest.approx(expected)
        y[rng.random(n) < 0.2] = 9.97e36
        for x in np.logspace(-20, 20, n), rng.normal(size=n):
            # SciPy's intercepts suffer from cancellation here, so compute them directly.
            dx = np.where(np.eye(n), np.nan, x - x[:, None])
            intercepts = np.nanmedian((y[:, None] * x - y * x[:, None]) / dx, axis=1)
            expected = stats.siegelslopes(y, x).slope, np.median(intercepts)
            assert_allclose(siegelslopes(y, x, "separate"), expected, rtol=1e-12)


@parametrize_function
def test_list_of_masked_arrays_and_masked_large_integers(function):
    row = np.ma.masked_equal([1, 2, 3, -9999, -9999], -9999)
    assert_array_equal(function([row, row], axis=1).slope, [1, 1])
    timestamps = np.ma.masked_equal([0] * 30 + [17 * 10**17 + 100 * i for i in range(20)], 0)
    assert function(np.arange(50), timestamps).slope == 0.01
    rows = np.add.outer([0, 2**60], np.arange(6))
    assert_array_equal(function(rows, axis=1)[:2], [[1, 1], [0, 2**60]])


@parametrize_function
def test_axes_are_flattened_in_the_order_given(function):
    y = np.arange(24.0).reshape(2, 3, 4) ** 2
    assert_allclose(function(y, axis=(2, 0)), getattr(stats, function.__name__)(y, axis=(2, 0)))


@pytest.mark.parametrize("period", [1, 7, 3001])
def test_long_seasonal_series_with_nan_matches_its_seasons(period):
    # The seasons straddle the chunks in which threads load the series and sample its pairs.
    x, y = make_series_data(21_003, "tied x")
    y[np.random.default_rng(0).random(len(y)) < 0.1] = np.nan
    options = {"joint_intercept": False, "z": 2.0}
    actual = fit_series_slopes(
        y, x, "kendall", period=period, thread_count=3, max_listed_pairs=0, **options
    )
    expected = sum(
        fit_series_slopes(
            y[k::period], x[k::period], "kendall", period=1, thread_count=1, **options
        )
        for k in range(period)
    )
    assert_allclose(actual[4:], expected[4:], rtol=1e-12)  # The counts, S and its variance add up.
