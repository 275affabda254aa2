"""`lowess` against its definition, on inputs that statsmodels gets wrong, and on batches."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from robustfast import lowess
from tests.processes import run_python
from tests.reference.lowess import UndeterminedLineError, compute_lowess

FILL_VALUES = [-9999, 9.97e36, -1.7e308]
X_GENERATORS = {
    "uniform": lambda rng, n: rng.random(n),
    "grid": lambda rng, n: np.linspace(0, 1, n),
    "ties": lambda rng, n: rng.integers(0, 200, n),
    "Unix times": lambda rng, n: 1.7e9 + rng.random(n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "lognormal": lambda rng, n: rng.lognormal(0, 5, n),
    "two clusters": lambda rng, n: rng.integers(0, 2, n) + 1e-7 * rng.normal(size=n),
    "five clusters": lambda rng, n: rng.integers(0, 5, n) + 1e-9 * rng.normal(size=n),
    "two scales": lambda rng, n: (1 + rng.random(n)) * rng.choice([1, 1e20], n),
}
seeds = st.integers(0, 9999)


def compute_fits(y, x, *arguments, **options):
    return lowess(y, x, *arguments, return_sorted=False, **options)


def make_sine_data(point_count=100, seed=0):
    x = np.arange(point_count) * 100 / point_count
    return np.sin(x / 15) + np.random.default_rng(seed).normal(0, 0.05, point_count), x


@pytest.mark.parametrize("frac", [0.1, 0.35, 2 / 3, 1])
@pytest.mark.parametrize("kind", X_GENERATORS)
def test_fits_equal_the_reference(kind, frac):
    rng = np.random.default_rng(0)
    x, y = X_GENERATORS[kind](rng, 500), rng.normal(size=500)
    assert_allclose(compute_fits(y, x, frac, 1), compute_lowess(y, x, frac, 1), rtol=0, atol=1e-11)


@pytest.mark.parametrize("frac", [0.01, 2 / 3])
@pytest.mark.parametrize("kind", X_GENERATORS)
def test_long_series_equal_the_reference(kind, frac):
    rng = np.random.default_rng(0)
    x, y = X_GENERATORS[kind](rng, 50_000), rng.normal(size=50_000)
    indices = x.argsort()[np.linspace(0, len(x) - 1, 12, dtype=int)]
    expected = compute_lowess(y, x, frac, 0, x[indices])
    assert_allclose(compute_fits(y, x, frac, 0)[indices], expected, rtol=0, atol=1e-11)


@given(seeds, st.sampled_from(list(X_GENERATORS)), st.integers(8, 300), st.floats(0.05, 1))
def test_generated_series_equal_the_reference(seed, kind, point_count, frac):
    rng = np.random.default_rng(seed)
    x, y = X_GENERATORS[kind](rng, point_count), rng.standard_t(4, point_count)
    xvals = rng.choice(x, 20) if seed % 2 else None
    try:
        expected = compute_lowess(y, x, frac, seed % 3, xvals)
    except UndeterminedLineError:
        reject()
    assert_allclose(compute_fits(y, x, frac, seed % 3, xvals=xvals), expected, 1e-9, 1e-9)


@given(seeds, st.integers(1, 400), st.sampled_from([2, 10, 1000]), st.floats(0, 1))
def test_row_order_does_not_matter(seed, point_count, distinct_count, frac):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(distinct_count, size=point_count), rng.standard_cauchy(point_count)
    order = rng.permutation(point_count)
    expected = compute_fits(y, x, frac, 1)[order]
    assert_allclose(compute_fits(y[order], x[order], frac, 1), expected, 1e-9, 1e-9)


@given(seeds, st.sampled_from([1e-300, 1e-7, -1, 1e300]), st.sampled_from([1e-300, -1e9, 1e307]))
def test_units_do_not_matter(seed, x_unit, y_unit):
    y, x = make_sine_data(400, seed)
    actual = compute_fits(y * y_unit, x * x_unit, 0.3) / y_unit
    assert_allclose(actual, compute_fits(y, x, 0.3), rtol=0, atol=1e-11)


def test_large_integers_keep_their_low_digits():
    (y, _), x, origin = make_sine_data(), np.arange(100), 1_700_000_000 * 10**9
    assert_allclose(compute_fits(y, x + origin), compute_fits(y, x), atol=1e-13)
    assert_allclose(lowess(y, x + origin, xvals=x[:3] + origin), lowess(y, x)[:3, 1], atol=1e-13)
    assert_allclose(lowess(y, x + origin)[:, 0], x + origin, rtol=1e-15)


@pytest.mark.parametrize("frac", [0.03, 0.1, 2 / 3])
@pytest.mark.parametrize("slope", [0, 1e8])
@pytest.mark.parametrize("point_count", [100, 3000])
def test_line_is_reproduced_in_small_units(point_count, slope, frac):
    x = np.linspace(0, 1e-7, point_count)
    assert_allclose(compute_fits(0.1 + slope * x, x, frac), 0.1 + slope * x, rtol=0, atol=1e-12)


@pytest.mark.parametrize("spike", [10, *FILL_VALUES])
@pytest.mark.parametrize("frac", [0.1, 0.3])
@pytest.mark.parametrize("point_count", [100, 5000])
@pytest.mark.parametrize("position", [0, 0.03, 0.5, 0.99])
def test_spike_is_rejected(spike, frac, point_count, position):
    y, x = make_sine_data(point_count)
    expected = compute_fits(y, x, frac)
    y[int(position * point_count)] = spike
    assert_allclose(compute_fits(y, x, frac), expected, rtol=0, atol=0.08)
    assert_allclose(lowess(y, x, frac, xvals=x), expected, rtol=0, atol=0.08)


@pytest.mark.parametrize("it", [1, 2, 3])
def test_spike_on_a_steep_line_is_rejected(it):
    x = np.arange(100.0)
    y = x + np.random.default_rng(0).normal(0, 0.001, 100) + 3 * (x == 50)
    assert_allclose(compute_fits(y, x, 0.1, it), x, rtol=0, atol=0.02)


@pytest.mark.parametrize("fill_value", FILL_VALUES)
@pytest.mark.parametrize(
    ("point_count", "frac", "indices"),
    [(100, 1, range(20)), (100, 0.05, [40, 41]), (12, 2 / 3, [5, 6]), (100, 0.2, range(0, 100, 4))],
)
def test_fill_values_that_mask_each_other_are_rejected(point_count, frac, indices, fill_value):
    x = np.arange(point_count)
    y = 0.1 * x + np.random.default_rng(0).normal(0, 0.01, point_count)
    y[list(indices)] = fill_value
    assert_allclose(compute_fits(y, x, frac), 0.1 * x, rtol=0, atol=0.05)


def test_fill_value_does_not_affect_other_windows():
    y, x = make_sine_data(5000)
    expected = compute_fits(y, x, 0.1, 0)
    y[1000] = 9.97e36
    is_distant = abs(x - x[1000]) > 5.1
    assert_allclose(compute_fits(y, x, 0.1, 0)[is_distant], expected[is_distant], atol=1e-13)


@pytest.mark.parametrize("spike", [30, *FILL_VALUES])
@pytest.mark.parametrize("frac", [0.05, 0.3, 0.5])
def test_ties_give_the_robust_mean_of_each_group(frac, spike):
    x, rng = np.repeat([0, 1, 2], 20), np.random.default_rng(0)
    y = x**2 + rng.normal(0, 0.1, 60)
    assert_allclose(compute_fits(y, x, frac, 0)[::20], y.reshape(3, 20).mean(axis=1), atol=1e-14)
    y[20] = spike
    fits = compute_fits(y, x, frac)
    assert_allclose(fits, x**2, rtol=0, atol=0.08)
    expected = [fits[0], (fits[0] + fits[20]) / 2, fits[20], fits[40]]
    assert_allclose(lowess(y, x, frac, xvals=[0, 0.5, 1, 3]), expected, atol=1e-14)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("options", [{}, {"delta": 0.2}, {"xvals": [0.5, np.nan, -1, 0.5]}])
@pytest.mark.parametrize("is_masked", [False, True])
def test_batch_equals_each_series(axis, options, is_masked):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(20, 15, 12)).astype(np.float32)
    x = np.r_[rng.normal(size=y.shape[axis] - 1).round(1), np.nan]
    mask = rng.random(y.shape) < 0.2
    mask[0, 0] = mask[0, :, 0] = mask[:, 0, 0] = True
    y_with_nan = np.where(mask, np.nan, y)
    expected = np.apply_along_axis(compute_fits, axis, y_with_nan, x, **options)
    actual = lowess(np.ma.array(y, mask=mask) if is_masked else y_with_nan, x, axis=axis, **options)
    assert_array_equal(actual, expected, strict=True)


def test_series_with_fewer_than_two_points():
    assert lowess([], []).shape == lowess([np.nan], [1]).shape == (0, 2)
    assert lowess(np.empty((0, 3)), [1, 2, 3], axis=1).shape == (0, 3)
    assert lowess([1, 2], [1, 2], xvals=[]).shape == (0,)
    assert_array_equal(lowess([], [], xvals=[1]), [np.nan])
    assert_array_equal(lowess([5], [2], delta=1), [[2, 5]])
    assert_array_equal(lowess([5], [2], xvals=[0, 2, 3]), [5, 5, 5])


def test_containers_and_unsorted_input_with_is_sorted():
    y, x = make_sine_data()
    expected = lowess(np.delete(y, 3), np.delete(x, 3))
    assert_array_equal(lowess(pd.Series(y, dtype="Float64").mask(x == 3), list(x)), expected)
    assert_array_equal(lowess(y[::-1], np.ma.masked_equal(x, 3)[::-1], is_sorted=True), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frac": 1.1}, "frac must be"),
        ({"frac": np.nan}, "frac must be"),
        ({"it": -1}, "it must be"),
        ({"it": 1.5}, "it must be"),
        ({"delta": -1}, "delta must be"),
        ({"delta": 1, "xvals": [1]}, "xvals requires delta=0"),
        ({"missing": "omit"}, "missing must be"),
        ({"xvals": [[1]]}, "xvals must be 1-D"),
        ({"exog": [[1, 2, 3]]}, "exog must be 1-D"),
        ({"endog": [[1, 2, 3]]}, "endog must be 1-D unless axis"),
        ({"endog": [[1, 2, 3]], "axis": 0}, "exog has 3 values, but endog has 1"),
        ({"axis": 1}, "out of bounds"),
        ({"endog": [1j, 2, 3]}, "endog must hold real numbers"),
        ({"endog": [1, np.nan, 3], "missing": "raise"}, "endog contains NaN"),
        ({"exog": [1, np.inf, 3], "missing": "none"}, "exog contains NaN"),
        ({"xvals": [np.nan], "missing": "raise"}, "xvals contains NaN"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        lowess(**{"endog": [1, 2, 4], "exog": [1, 2, 3]} | options)


def test_same_bits_on_any_thread_count():
    code = """
import hashlib
rng, digest = np.random.default_rng(0), hashlib.sha256()
x, y = rng.standard_cauchy((2, 40_000))
for options in {}, {"frac": 0.001}, {"delta": 0.01}, {"xvals": y}:
    digest.update(rf.lowess(y, x.round(4), **options).tobytes())
for length in 50, 20_000:
    digest.update(rf.lowess(y.reshape(-1, length), x[:length], axis=1).tobytes())
print(digest.hexdigest())
"""
    assert len({run_python(code, OMP_NUM_THREADS=n, OMP_WAIT_POLICY="passive") for n in "13"}) == 1


@pytest.mark.parametrize("shape", [(1, 50), (1, 50_000), (200, 50)])
def test_ctrl_c_interrupts_the_kernel(shape):
    code = f"""
import signal
y = np.random.default_rng(0).normal(size={shape})
rf.lowess(y[0], y[0])
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try: rf.lowess(y, np.arange(y.shape[1]), it=10**9, axis=1)
except KeyboardInterrupt: print("interrupted")
"""
    assert run_python(code, OMP_NUM_THREADS="1") == "interrupted"
