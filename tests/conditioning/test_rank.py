"""Columns that are dependent only up to rounding get the minimum-norm fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.preprocessing import SplineTransformer

from robustfast import HuberRegressor, LADRegressor, MRegressor, summary

pytestmark = pytest.mark.parametrize("estimator", [HuberRegressor, LADRegressor, MRegressor])


def make_spline_data(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1000, 3))
    return SplineTransformer().fit_transform(x), np.sin(x).sum(axis=1) + rng.normal(0, 0.3, 1000)


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
def test_each_spline_basis_has_coefficients_that_sum_to_zero(estimator, convert):
    for seed in range(20):
        X, y = make_spline_data(seed)
        model = estimator().fit(convert(X), y)
        assert_allclose(model.coef_.reshape(3, -1).sum(axis=1), 0, atol=1e-4)
        assert model.score(X.astype(np.float32), y) > 0.9


def test_summary_names_the_columns_of_a_spline_basis(estimator):
    X, y = make_spline_data(seed=12)
    table = summary(estimator().fit(X, y), X, y, n_boot=20)
    assert "dependent: intercept, x0, x1, x2" in str(table)
    assert np.isfinite(table.interval(X)).all()


def test_float32_proportions(estimator):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.dirichlet(np.ones(4), 1000)
        y = X @ [1, 2, 3, 4] + rng.normal(0, 0.1, 1000)
        assert_allclose(estimator().fit(np.float32(X), y).coef_, [-1.5, -0.5, 0.5, 1.5], atol=0.07)


def test_float32_proportions_in_a_frame_with_a_float64_column(estimator):
    rng = np.random.default_rng(0)
    proportions, other = rng.dirichlet(np.ones(3), 1000), rng.normal(size=1000)
    frame = pd.DataFrame(np.float32(proportions), columns=list("abc")).assign(other=other)
    y = proportions @ [1, 2, 3] + other + rng.normal(0, 0.1, 1000)
    assert_allclose(estimator().fit(frame, y).coef_, [-1, 0, 1, 1], atol=0.07)


@pytest.mark.parametrize("offset", [0, 1e2, 1e4])
@pytest.mark.parametrize("density", [1, 0.05])
def test_float32_total_beside_its_parts(estimator, offset, density):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        parts = offset + rng.normal(size=(600, 2)) * (rng.random((600, 1)) < density)
        X = np.c_[parts, parts.sum(axis=1), rng.standard_cauchy(600)]
        y = X @ [1, -1, 0, 1] + rng.normal(0, 0.1, 600)
        assert_allclose(estimator().fit(np.float32(X), y).coef_, [1, -1, 0, 1], atol=0.1)


@pytest.mark.parametrize(("dtype", "difference"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_difference_above_the_rounding_error_is_fitted(estimator, dtype, difference):
    rng = np.random.default_rng(0)
    x, signal = rng.normal(size=(2, 500))
    X = np.c_[x, x + difference * signal].astype(dtype)
    assert estimator().fit(X, signal + rng.normal(0, 0.1, 500)).score(X, signal) > 0.99


@pytest.mark.filterwarnings("ignore::robustfast.exceptions.LeverageWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("unit", [1e-20, 1e-10, 1, 1e10])
def test_canceling_fill_values_in_any_unit(estimator, unit, dtype):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, is_filled = rng.normal(size=(200, 4)), np.arange(200) < 5
        y = X @ [2, -2, 1, 1] + rng.normal(size=200)
        X[is_filled, :2] = 0
        expected = estimator().fit(np.c_[X[:, 0] - X[:, 1], X[:, 2:], is_filled], y).coef_
        X[is_filled, :2] = 1e18
        actual = estimator().fit((X * unit).astype(dtype), y).coef_ * unit
        assert_allclose(actual, [expected[0], -expected[0], *expected[1:3]], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(3))
def test_rounded_dependency_in_more_rows_than_the_sample(estimator, dtype, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30_000, 3))
    y = np.sin(x).sum(axis=1) + rng.normal(0, 0.3, len(x))
    model = estimator().fit(SplineTransformer().fit_transform(x).astype(dtype), y)
    assert_allclose(model.coef_.reshape(3, -1).sum(axis=1), 0, atol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_one_row_that_breaks_a_rounded_dependency_is_fitted_exactly(estimator, convert):
    rng = np.random.default_rng(0)
    X = rng.dirichlet(np.ones(4), 30_000)
    y = X @ [1, 2, 3, 4] + rng.normal(0, 0.1, len(X))
    X[12_345] *= 0.9
    assert estimator().fit(convert(X), y).predict(X[[12_345]]) == pytest.approx(y[12_345])
