"""The rules that scale columns and find extreme values, tested on `Problem` itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from robustfast import HuberRegressor, LADRegressor, MMRegressor
from robustfast._conditioning.problem import Problem
from robustfast._validation.samples import check_samples
from tests.conditioning.designs import DESIGNS, make_dataset
from tests.datasets import make_regression_data

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sparse.csr_array]


def create_problem(X, **options):
    samples = check_samples(LADRegressor(), X, np.arange(X.shape[0]), None, center=True)
    return Problem(samples, fit_intercept=True, **options)


@pytest.mark.parametrize("design", DESIGNS)
def test_only_fill_values_are_extreme(design):
    for seed in range(10):
        problem = create_problem(make_dataset(design, seed).X)
        assert problem.has_extreme_rows == design.startswith("fill_values")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("design", ["splines", "radial_basis", "one_hot", "heavy_tailed_columns"])
def test_ordinary_x_is_not_copied(design, dtype):
    X = make_dataset(design, 0).X.astype(dtype)
    assert create_problem(X).samples.X is X


@pytest.mark.parametrize("convert", LAYOUTS)
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**-40, 1, 2.0**600])
@pytest.mark.parametrize("design", ["radial_basis", "one_hot", "counts", "pca"])
def test_fill_values_are_found_in_any_unit(design, unit, convert):
    X = make_dataset(design, 0).X.astype(float)
    rows = np.arange(3, len(X), 9)
    X[rows, 1] = 9.97e36
    problem = create_problem(convert(X * unit), resists_leverage=True)
    assert_array_equal(problem.extreme_rows, rows)
    ordinary_range = np.abs(np.delete(X[:, 1], rows) * unit - problem.center[2]).max()
    assert 0.25 < ordinary_range * problem.inverse_scale[2] <= 1


def test_a_single_fill_value_is_found_among_many_rows():
    X = np.random.default_rng(0).normal(size=(20_001, 2))
    X[12_346, 1] = -1e12
    assert_array_equal(create_problem(X).extreme_rows, [12_346])


@pytest.mark.parametrize("convert", LAYOUTS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("design", ["one_hot", "pca"])
def test_non_finite_values_are_rejected_in_any_row(design, value, convert):
    for row in (0, 13, 200, 399):
        X = make_dataset(design, 0).X
        X[row, row % X.shape[1]] = value
        with pytest.raises(ValueError, match="Input X contains"):
            create_problem(convert(X))


@pytest.mark.parametrize("sigma", [3, 6])
def test_mm_on_columns_that_span_many_magnitudes(sigma):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, coef = rng.lognormal(0, sigma, (600, 4)), rng.normal(size=4)
        model = MMRegressor(random_state=0).fit(X, X @ coef + rng.normal(size=600))
        assert_allclose(model.coef_, coef, atol=1e-3)
        assert 0.8 < model.scale_ < 1.2


@pytest.mark.parametrize("estimator", [HuberRegressor, LADRegressor])
def test_fill_values_outnumber_the_ones_of_two_dummies(estimator):
    X, y = make_regression_data(1000, 4)
    X[:, :2] = X[:, :2] > 2
    is_filled = np.arange(1000) % 8 == 0
    X[is_filled, :2] = 0
    equivalent_X = np.c_[X[:, 0] - X[:, 1], X[:, 2:], is_filled]
    expected = estimator().fit(equivalent_X, y).coef_
    X[is_filled, :2] = 9.97e36
    actual = estimator().fit(X, y).coef_
    assert_allclose(actual, [expected[0], -expected[0], *expected[1:3]], atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_mm_with_fill_values_in_40_percent_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 2))
    y = X.sum(axis=1) + rng.normal(0, 0.1, 500)
    X[rng.permutation(500)[:200], 0] = 9.97e36
    assert_allclose(MMRegressor().fit(X, y).coef_, 1, atol=0.03)
