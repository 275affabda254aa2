"""Inputs with enough rows for a fit to start on a weighted row sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

from robustfast import HuberRegressor, LADRegressor, LTSRegressor, MMRegressor, MRegressor
from tests.datasets import get_coefficients
from tests.reference import huber

ROW_COUNT, COLUMN_COUNT = 30_001, 5
NORMAL_MAD = 0.6744897501960817
HEAVY_TAILED_KINDS = ["cauchy", "lognormal"]


def make_data(kind, seed, row_count=ROW_COUNT):
    """Return X, y and weights, for coefficients of 1, unit noise and 15% outliers."""
    rng, shape = np.random.default_rng(seed), (row_count, COLUMN_COUNT)
    X, weights = rng.normal(size=shape), None
    if kind == "cauchy":
        X = rng.standard_cauchy(shape)
    elif kind == "lognormal":
        X = rng.lognormal(0, 3, shape)
    elif kind == "rare":
        X[:, 1:] = np.arange(row_count)[:, None] // 7 == np.arange(COLUMN_COUNT - 1)
    elif kind == "sparse":
        X = sparse.csr_array(X * (X > 1))
    elif kind == "pareto weights":
        weights = 1 + rng.pareto(1, row_count)
    noise = rng.normal(size=row_count) + 30 * (rng.random(row_count) < 0.15)
    return X, X.sum(axis=1) + noise, weights


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "kind", [*HEAVY_TAILED_KINDS, "normal", "rare", "sparse", "pareto weights"]
)
def test_m_estimate_solves_the_equations_of_all_rows(kind, seed):
    X, y, weights = make_data(kind, seed)
    model = MRegressor().fit(X, y, weights)
    residuals = y - model.predict(X)
    weights = np.ones(len(y)) if weights is None else weights
    median = np.quantile(abs(residuals), 0.5, weights=weights, method="inverted_cdf")
    assert model.scale_ == pytest.approx(median / NORMAL_MAD, rel=1e-8)
    Z = np.c_[np.ones(len(y)), X.toarray() if kind == "sparse" else X]
    scores = weights * np.clip(residuals / model.scale_, -1.345, 1.345)
    assert_allclose(scores @ Z / np.sqrt(weights.sum() * (weights @ Z**2)), 0, atol=1e-8)
    assert model.n_iter_ < 100


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("row_count", [2500, 30_000])
@pytest.mark.parametrize("max_weight", [1, 4])
@pytest.mark.parametrize("has_ties", [False, True])
def test_scale_is_the_median_of_the_repeated_rows(has_ties, max_weight, row_count, seed):
    X, y, _ = make_data("normal", seed, row_count)
    if has_ties:
        X, y = np.sign(X), y.round()
    counts = np.random.default_rng(seed).integers(1, max_weight + 1, row_count)
    model = MRegressor().fit(X, y, counts if max_weight > 1 else None)
    median = np.median(np.repeat(abs(y - model.predict(X)), counts))
    assert model.scale_ == pytest.approx(median / NORMAL_MAD, rel=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tailed_weights_need_few_passes(seed):
    X, y, weights = make_data("pareto weights", seed, row_count=200_000)
    # A single row with a large fraction of the weight can still slow the convergence.
    assert MRegressor().fit(X, y, np.minimum(weights, 1e4)).n_iter_ <= 12


@pytest.mark.parametrize("seed", range(3))
def test_a_dominant_row_gives_the_lad_fit_in_few_passes(seed):
    X, y, weights = make_data("pareto weights", seed)
    weights[0] = 20 * weights.sum()
    model = MRegressor().fit(X, y, weights)
    assert model.scale_ == 0
    assert model.n_iter_ <= 12
    assert_allclose(model.coef_, LADRegressor().fit(X, y, weights).coef_, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [*HEAVY_TAILED_KINDS, "normal", "rare"])
def test_bisquare_reaches_the_limit_of_plain_irls(kind, seed):
    X, y, _ = make_data(kind, seed, row_count=1000)
    Z, residuals = np.c_[np.ones(len(y)), X], y - LADRegressor().fit(X, y).predict(X)
    for _ in range(200):
        cutoff = 4.685 * np.median(abs(residuals)) / NORMAL_MAD
        sqrt_weights = np.maximum(0, 1 - (residuals / cutoff) ** 2)
        beta = np.linalg.lstsq(Z * sqrt_weights[:, None], y * sqrt_weights)[0]
        residuals = y - Z @ beta
    assert_allclose(MRegressor("bisquare").fit(X, y).coef_, beta[1:], atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("alpha", [0, 100])
@pytest.mark.parametrize("kind", HEAVY_TAILED_KINDS)
def test_huber_reaches_the_optimum(kind, alpha, seed):
    X, y, _ = make_data(kind, seed)
    model = HuberRegressor(alpha=alpha).fit(X, y)
    fit = model.coef_, model.intercept_, model.scale_
    assert huber.compute_optimality_gap(X, y, *fit, alpha=alpha) < 1e-7


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", HEAVY_TAILED_KINDS)
def test_mm_fits_good_leverage_points_and_rejects_bad_ones(kind, seed):
    X, y, _ = make_data(kind, seed)
    y[:300] -= 2 * X[:300].sum(axis=1)
    model = MMRegressor(random_state=0).fit(X, y)
    assert_allclose(model.coef_, 1, atol=1e-3)
    assert abs(model.intercept_) < 0.05


@pytest.mark.parametrize(
    "model",
    [HuberRegressor(), MRegressor(), MMRegressor(random_state=0), LTSRegressor(random_state=0)],
)
def test_bits_are_independent_of_the_thread_count(model):
    X, y, _ = make_data("cauchy", seed=0, row_count=300_000)
    results = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count, user_api="openmp"):
            results.append([*get_coefficients(model.fit(X, y)), model.scale_])
    assert_array_equal(*results)
