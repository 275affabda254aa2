"""Sparse problems whose scales do not suit the absolute tolerances of HiGHS."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

from robustfast import LADRegressor, QuantileRegressor
from tests.reference import quantile as reference

MODULE = "robustfast._solvers.quantile.highs"


@pytest.fixture(autouse=True)
def _use_highs_on_small_data(monkeypatch):
    monkeypatch.setattr(f"{MODULE}._MAX_DENSE_BASIS_COLUMNS", 10)


def make_sparse_data(rng, shape=(400, 80), density=0.04):
    X = sparse.random_array(shape, density=density, rng=rng, format="csr")
    return X, X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])


def compute_sparse_and_dense_losses(model, X, y, weights=None):
    params = {"quantile": model.quantile, "alpha": model.alpha, "weights": weights}
    losses = []
    for matrix in (X, X.toarray()):
        model.fit(matrix, y, weights)
        losses.append(reference.compute_objective(X, y, model.coef_, model.intercept_, **params))
    return losses


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("alpha", [0, 1e-9])
@pytest.mark.parametrize("kind", ["huge row", "huge entries", "weights"])
def test_refinement_reaches_the_optimum(monkeypatch, kind, alpha, seed):
    monkeypatch.setattr(f"{MODULE}.MAX_DENSE_FACTOR_SIZE", 0)
    rng = np.random.default_rng(seed)
    X, y = make_sparse_data(rng)
    weights = rng.lognormal(0, 6, len(y)) if kind == "weights" else None
    if kind == "huge row":
        start = X.indptr[np.argmax(np.diff(X.indptr))]
        X.data[start : start + 3] = 1e10
    elif kind == "huge entries":
        X.data[::200] = 1e10
    model = QuantileRegressor(alpha=alpha)
    actual, expected = compute_sparse_and_dense_losses(model, X, y, weights)
    assert actual <= expected * (1 + 1e-7)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("quantile", [1e-11, 1 - 1e-11])
def test_extreme_quantile_on_wide_data(monkeypatch, quantile, seed):
    monkeypatch.setattr(f"{MODULE}.MAX_DENSE_FACTOR_SIZE", 0)
    X, y = make_sparse_data(np.random.default_rng(seed), (100, 120), density=0.015)
    # The loss is about 1e-11, so residuals at rounding level change its fourth digit.
    model = QuantileRegressor(quantile=quantile, alpha=0)
    actual, expected = compute_sparse_and_dense_losses(model, X, y)
    assert actual == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.fixture
def _return_suboptimal_solutions(monkeypatch):
    linprog = optimize.linprog
    monkeypatch.setattr(optimize, "linprog", lambda costs, **params: linprog(0 * costs, **params))


@pytest.mark.usefixtures("_return_suboptimal_solutions")
@pytest.mark.parametrize("alpha", [0, 1e-4])
def test_kernel_replaces_a_suboptimal_solution(alpha):
    X, y = make_sparse_data(np.random.default_rng(0))
    model = QuantileRegressor(alpha=alpha)
    expected = model.fit(X.toarray(), y).coef_
    assert_allclose(model.fit(X, y).coef_, expected, atol=1e-9)


@pytest.mark.usefixtures("_return_suboptimal_solutions")
def test_suboptimal_solution_warns_without_a_fallback(monkeypatch):
    monkeypatch.setattr(f"{MODULE}.MAX_DENSE_FACTOR_SIZE", 0)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        LADRegressor().fit(*make_sparse_data(np.random.default_rng(0)))
