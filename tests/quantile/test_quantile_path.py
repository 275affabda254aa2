import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import cross_val_score

from robustfast import QuantileRegressor
from tests.datasets import (
    DESIGN_KINDS,
    RESPONSE_KINDS,
    make_line_data,
    make_regression_data,
    regression_problems,
)

DECILES = np.arange(1, 10) / 10


def assert_each_quantile_is_optimal(quantiles, X, y, weights=None):
    model = QuantileRegressor(quantile=quantiles, alpha=0).fit(X, y, weights)
    raw_predictions = X @ model.coef_.T + model.intercept_
    for quantile, predictions in zip(quantiles, raw_predictions.T, strict=True):
        separate_model = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y, weights)
        actual = mean_pinball_loss(y, predictions, sample_weight=weights, alpha=quantile)
        expected = mean_pinball_loss(
            y, separate_model.predict(X), sample_weight=weights, alpha=quantile
        )
        assert actual == pytest.approx(expected, rel=1e-10, abs=1e-11 * abs(y).max())


@given(
    regression_problems(rows=(2, 600)), st.lists(st.floats(1e-4, 1 - 1e-4), min_size=1, max_size=5)
)
def test_each_quantile_is_optimal(data, quantiles):
    assert_each_quantile_is_optimal(quantiles, *data)


@pytest.mark.parametrize("design", DESIGN_KINDS)
@pytest.mark.parametrize("response", RESPONSE_KINDS)
def test_deciles_are_optimal_on_large_data(design, response):
    seed = len(design) + len(response)
    X, y = make_regression_data(8000, [2, 9][seed % 2], design, response, seed)
    weights = None if seed % 3 else np.arange(8000) % 4
    assert_each_quantile_is_optimal(
        DECILES, sparse.csr_array(X) if design == "sparse" else X, y, weights
    )


def test_matches_separate_fits_with_offset_and_fill_value():
    X, y = make_line_data()
    y[0] = 9.97e36
    for alpha in (0, 0.1):
        model = QuantileRegressor(quantile=(0.8, 0.33), alpha=alpha).fit(X + 1e9, y)
        expected = [QuantileRegressor(quantile=q, alpha=alpha).fit(X, y).coef_ for q in (0.8, 0.33)]
        assert_allclose(model.coef_, expected, rtol=1e-6)


def test_predictions_never_cross():
    X, y = make_regression_data(60, 2, response="heteroscedastic")
    model = QuantileRegressor(quantile=[0.9, 0.1, 0.5, 0.1], alpha=0).fit(X, y)
    extrapolated_X = 50 * X
    raw_predictions = extrapolated_X @ model.coef_.T + model.intercept_
    assert (raw_predictions[:, 0] < raw_predictions[:, 1]).any()
    assert_array_equal(
        model.predict(extrapolated_X), np.sort(raw_predictions[:, :3])[:, [2, 0, 1, 0]]
    )


def test_score_and_refit_with_a_scalar_quantile():
    model = QuantileRegressor(quantile=DECILES, alpha=0)
    assert (cross_val_score(model, *make_regression_data(300, 2, response="integer")) > 0.1).all()
    X, y = make_line_data()
    assert model.fit(X, y).set_params(quantile=0.5).fit(X, y).predict(X).shape == (100,)


@pytest.mark.parametrize("quantiles", [[], [0.5, 1], [np.nan], [[0.5]], ["a"]])
def test_invalid_quantiles_are_rejected(quantiles):
    with pytest.raises(ValueError, match="quantile"):
        QuantileRegressor(quantile=quantiles).fit(*make_line_data())


@pytest.mark.parametrize("seed", range(3))
def test_deciles_are_optimal_when_they_share_groups_of_ties(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (30_000, 20)).astype(float)
    assert_each_quantile_is_optimal(DECILES, X, np.round(X.sum(axis=1) + rng.normal(size=len(X))))


@pytest.mark.parametrize("column_count", [1, 10])
def test_deciles_are_optimal_when_the_sample_rejects_an_extrapolation(column_count):
    X, y = make_regression_data(60_000, column_count)
    assert_each_quantile_is_optimal(DECILES, X, y * np.exp(X[:, 0] / 2), np.arange(len(y)) % 3)
