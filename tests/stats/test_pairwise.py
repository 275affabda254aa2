from functools import partial

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.robust import scale
from statsmodels.stats import stattools
from threadpoolctl import threadpool_limits

from robustfast.stats import hodges_lehmann, medcouple, qn_scale
from tests.reference import pairwise as reference

FUNCTIONS = [qn_scale, medcouple, hodges_lehmann]
DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(0, 3, n),
    "counts": lambda rng, n: 1.0 * rng.poisson(1.5, n),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.45),
    "fill values": lambda rng, n: np.where(rng.random(n) < 0.2, 9.97e36, rng.normal(size=n)),
    "constant": lambda rng, n: np.full(n, 3.0),
}


def assert_equal_to_references(x, y):
    assert qn_scale(x, c=1) == reference.compute_qn(x)
    assert hodges_lehmann(x) == reference.compute_hodges_lehmann(x)
    assert hodges_lehmann(x, y) == reference.compute_hodges_lehmann(x, y)
    for values in x, -x:
        expected = reference.compute_medcouple(values)
        assert medcouple(values, use_fast=False) == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize("draw", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_matches_the_list_of_all_pairs(draw):
    rng = np.random.default_rng(0)
    for n in [*range(1, 70), *rng.integers(70, 400, 20), 1000]:
        assert_equal_to_references(draw(rng, n), draw(rng, rng.integers(1, 2000)))


@given(*[st.lists(st.integers(-4, 4) | st.integers(-999, 999), min_size=1, max_size=90)] * 2)
def test_matches_the_list_of_all_pairs_with_ties(x, y):
    assert_equal_to_references(np.array(x, float), np.array(y, float))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_matches_statsmodels(axis):
    values = np.random.default_rng(0).lognormal(size=(11, 40, 12))
    assert_allclose(qn_scale(values, axis=axis), scale.qn_scale(values, axis=axis), rtol=1e-14)
    assert_allclose(medcouple(values, axis), stattools.medcouple(values, axis, False), atol=1e-14)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_long_input_is_consistent_for_any_thread_count(function):
    values = np.random.default_rng(0).normal(size=200_000)
    with threadpool_limits(1):
        expected = function(values)
    with threadpool_limits(3, user_api="openmp"):
        assert function(values) == expected
    assert expected == pytest.approx(float(function is qn_scale), abs=0.01)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_missing_values_masks_and_labels(function):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 400)).astype(np.float32)
    values[:, 1:][rng.random((30, 399)) < 0.3], values[:, -1] = np.nan, np.nan
    expected = [function(column[~np.isnan(column)].astype(float)) for column in values.T]
    assert np.isnan(expected).sum() == 1
    assert_array_equal(function(values, nan_policy="omit"), expected)
    assert_array_equal(function(np.ma.masked_invalid(values)), expected)
    assert_array_equal(function(values)[:2], [expected[0], np.nan])
    labeled = xr.DataArray(values, dims=["time", "x"]).chunk(x=150)
    assert_array_equal(function(labeled, dim="time", nan_policy="omit"), expected)
    with pytest.raises(ValueError, match="contains NaN"):
        function(values, nan_policy="raise")


def test_two_samples_broadcast():
    x, y = np.random.default_rng(0).normal(size=(2, 9, 4))
    expected = [reference.compute_hodges_lehmann(column, y[:5, 0]) for column in x.T]
    assert_array_equal(hodges_lehmann(x, y[:5, 0]), expected)
    x, y = xr.DataArray(x, {"t": range(9)}, ["t", "k"]), xr.DataArray(y[:5, 0], {"t": range(5)})
    assert_array_equal(hodges_lehmann(x.chunk(), y, dim="t"), expected)


@pytest.mark.parametrize("function", [*FUNCTIONS, partial(hodges_lehmann, y=[0, 1])])
def test_infinities_are_outliers(function):
    values = np.random.default_rng(0).normal(size=100)
    values[:10] = [1e30, -1e30] * 5
    expected = function(values)
    values[:10] *= np.inf
    assert function(values) == pytest.approx(expected, abs=1e-14)


def test_extreme_values():
    assert hodges_lehmann([np.inf, np.inf, 1]) == np.inf
    assert hodges_lehmann([1.5e308, 1.7e308]) == pytest.approx(1.6e308)
    timestamps = 1_700_000_000_000_000_000 + np.array([0, 10, 30, 70])
    assert qn_scale(timestamps, c=1) == 30
    assert hodges_lehmann(timestamps) == pytest.approx(1.7e18)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qn_scale(["a", "b"]), "^a must hold real numbers"),
        (lambda: qn_scale([1, 2], c=np.nan), "c must be a number"),
        (lambda: medcouple([1, 2], axis=1), "out of bounds"),
        (lambda: hodges_lehmann(np.ones((3, 2)), np.ones((3, 4))), "do not broadcast"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
