"""Weights that span many orders of magnitude, so that a few rows determine the fit."""

import numpy as np
import pytest
from scipy import sparse

from robustfast import HuberRegressor, LADRegressor, QuantileRegressor
from tests.reference import huber, quantile

MAX_ZERO_SCALE = 1e-8


def make_weighted_data(seed, distribution, shape=(20_000, 10)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    y = X.sum(axis=1) + rng.normal(size=len(X))
    name, *params = distribution
    return X, y, getattr(rng, name)(*params, len(X))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("distribution", "shape"),
    [
        (("pareto", 0.5), (20_000, 10)),
        (("lognormal", 0, 8), (20_000, 10)),
        (("lognormal", 0, 15), (1000, 40)),
    ],
)
def test_huber_reaches_the_optimum(seed, distribution, shape):
    X, y, weights = make_weighted_data(seed, distribution, shape)
    model = HuberRegressor().fit(X, y, weights)
    if model.scale_ > MAX_ZERO_SCALE:
        fit = model.coef_, model.intercept_, model.scale_
        assert huber.compute_optimality_gap(X, y, *fit, weights=weights) < 1e-7
    else:
        # At σ = 0 the objective is that of LAD.
        actual, expected = (
            quantile.compute_objective(X, y, fit.coef_, fit.intercept_, weights=weights)
            for fit in (model, LADRegressor().fit(X, y, weights))
        )
        assert actual <= expected + 1e-11


@pytest.mark.parametrize("seed", range(6))
def test_dominant_rows_need_few_iterations(seed):
    X, y, weights = make_weighted_data(seed, ("pareto", 0.5), (2000, 4))
    assert HuberRegressor().fit(X, y, weights).n_iter_ <= 10


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_wide_fit_interpolates_all_rows_for_any_weights(seed, convert):
    X, y, weights = make_weighted_data(seed, ("lognormal", 0, 100), (40, 90))
    assert HuberRegressor().fit(convert(X), y, weights).predict(X) == pytest.approx(y, abs=1e-8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_quantile_regression_reaches_the_optimum(seed, level):
    X, y, weights = make_weighted_data(seed, ("pareto", 0.5))
    model = QuantileRegressor(quantile=level, alpha=0).fit(X, y, weights)
    fit = model.coef_, model.intercept_
    assert quantile.compute_optimality_gap(X, y, *fit, quantile=level, weights=weights) < 1e-10
