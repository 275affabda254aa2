"""Data with many equal rows, which the solver merges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from robustfast import QuantileRegressor
from tests.reference import quantile as reference

ROW_COUNT = 20_000
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, np.float32, sparse.csr_array]


def make_ratings(rng):
    X = (rng.random((ROW_COUNT, 7)) < 0.3).astype(float)
    return X, np.clip(np.round(3 + X @ rng.normal(0, 0.6, 7) + rng.normal(size=ROW_COUNT)), 1, 5)


def make_repeated_rows(rng):
    rows = rng.normal(size=(64, 13)).astype(np.float32)[rng.integers(64, size=ROW_COUNT)]
    return rows[:, 1:].astype(float), rows.sum(axis=1, dtype=float)


def make_partly_repeated_rows(rng):
    X, y = make_repeated_rows(rng)
    y[::100] += rng.normal(size=ROW_COUNT // 100)
    return X, y


GENERATORS = [make_ratings, make_repeated_rows, make_partly_repeated_rows]


def assert_objective_is_minimal(X, y, weights, coef, intercept, **params):
    """Compare with the linear program on the distinct rows and their total weights."""
    rows, indices = np.unique(np.c_[y, X], axis=0, return_inverse=True)
    X, y, params["weights"] = rows[:, 1:], rows[:, 0], np.bincount(indices, weights).astype(float)
    reference_fit = reference.solve_linear_program(X, y, fit_intercept=True, **params)
    expected = reference.compute_objective(X, y, *reference_fit, **params)
    assert reference.compute_objective(X, y, coef, intercept, **params) <= expected + 1e-12


@pytest.mark.parametrize("make_data", GENERATORS)
@pytest.mark.parametrize("alpha", [0, 0.02])
@pytest.mark.parametrize("seed", range(len(LAYOUTS)))
def test_objective_is_minimal(make_data, alpha, seed):
    rng = np.random.default_rng(seed)
    X, y = make_data(rng)
    weights = rng.integers(4, size=ROW_COUNT) if seed % 2 else None
    params = {"quantile": [0.5, 0.2, 0.9, 0.5][seed], "alpha": alpha}
    model = QuantileRegressor(**params).fit(LAYOUTS[seed](X), y, weights)
    assert_objective_is_minimal(X, y, weights, model.coef_, model.intercept_, **params)


@pytest.mark.parametrize("make_data", GENERATORS)
def test_each_decile_is_optimal(make_data):
    X, y = make_data(np.random.default_rng(0))
    deciles = np.arange(1, 10) / 10
    model = QuantileRegressor(quantile=deciles, alpha=0).fit(X, y)
    for quantile, coef, intercept in zip(deciles, model.coef_, model.intercept_, strict=True):
        assert_objective_is_minimal(X, y, None, coef, intercept, quantile=quantile, alpha=0)


def test_repeated_rows_match_integer_weights():
    rng = np.random.default_rng(0)
    X, y, counts = rng.normal(size=(64, 20)), rng.normal(size=64), rng.integers(1, 500, size=64)
    model = QuantileRegressor(alpha=0)
    expected = model.fit(X, y, counts).coef_
    assert_allclose(model.fit(X.repeat(counts, axis=0), y.repeat(counts)).coef_, expected)
