"""The passes over X, at sizes above and below that from which rows are read in several streams."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from robustfast import HuberRegressor
from robustfast._kernels.design import create_standardized_design, create_unscaled_design
from robustfast._kernels.univariate import find_gaps


@pytest.fixture(scope="module")
def large_matrix():
    return np.random.default_rng(0).normal(size=(205_003, 21))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_streamed_products_match_numpy(large_matrix, dtype):
    X, beta = large_matrix.astype(dtype), np.linspace(-1, 1, 22)
    design = create_unscaled_design(X, None, 2)
    Z, weights = np.c_[np.ones(len(X)), X], 1.0 * (X[:, 0] > -0.5)
    assert_allclose(design.predict(beta), Z @ beta, atol=1e-13)
    assert_allclose(design.compute_weighted_gram(weights), (Z.T * weights) @ Z, atol=1e-7)


def test_streamed_huber_fit_matches_column_major_fit(large_matrix):
    X = large_matrix
    y = X.sum(axis=1) + np.random.default_rng(1).standard_cauchy(len(X)) * np.exp(X[:, 0])
    actual, expected = HuberRegressor().fit(X, y), HuberRegressor().fit(np.asfortranarray(X), y)
    assert_allclose(actual.coef_, expected.coef_, rtol=1e-10)
    assert_array_equal(actual.outliers_, expected.outliers_)


@pytest.mark.parametrize("row_index", [0, 1151, 1152, 100_000, 205_002])
@pytest.mark.parametrize("column_index", [0, 17, 20])
def test_streamed_scans_read_every_row(large_matrix, row_index, column_index):
    X = large_matrix.copy()
    X[row_index, column_index] = 1e9
    log_ranges = create_standardized_design(X, None, None, True, 2).log_ranges
    assert_array_equal(np.flatnonzero(log_ranges[1:] > 20), [column_index])


@pytest.mark.parametrize("row_count", [1, 2, 7, 301])
@pytest.mark.parametrize("column_count", [2, 4, 8, 9, 15])
def test_log_ranges_do_not_depend_on_the_layout(row_count, column_count):
    rng, shape = np.random.default_rng(0), (row_count, column_count)
    X = rng.lognormal(0, 9, shape) * (rng.random(shape) < 0.4)
    actual, expected = (
        create_standardized_design(values, None, None, True, 1).log_ranges
        for values in (X, np.asfortranarray(X))
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_gap_exponent_matches_frexp(convert):
    magnitudes = np.outer([1, -1.5], np.ldexp(1.0, np.arange(-1074, 1018))).ravel()
    X = np.outer([0, 1, 1, 32], magnitudes)
    design, columns = create_unscaled_design(convert(X), None, 1), list(range(len(magnitudes)))
    actual = find_gaps(design, columns, np.zeros(len(columns)), np.abs(X[-1]), 1, min_width=3)
    assert actual == dict(enumerate(np.frexp(magnitudes)[1]))


@pytest.mark.parametrize("column_count", range(1, 10))
@pytest.mark.parametrize("row_count", [3, 16, 37, 128, 301])
def test_column_major_products_match_numpy(row_count, column_count):
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.normal(3, 5, (row_count, column_count)))
    design = create_standardized_design(X, None, None, True, 1)
    Z = (np.c_[np.ones(row_count), X] - design.center) * design.inverse_scale
    beta, weights = rng.normal(size=column_count + 1), rng.integers(0, 3, row_count) / 2
    assert_allclose(design.predict(beta), Z @ beta, atol=1e-12)
    assert_allclose(design.compute_weighted_gram(weights), (Z.T * weights) @ Z, atol=1e-10)
