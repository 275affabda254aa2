import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import GridSearchCV

from robustfast import LADRegressor, QuantileRegressor
from tests.datasets import (
    DESIGN_KINDS,
    RESPONSE_KINDS,
    get_coefficients,
    make_regression_data,
    regression_problems,
)
from tests.reference import quantile as reference

QUANTILES = st.sampled_from([0.5, 0.01, 0.25, 0.9, 0.999])
MAX_OPTIMALITY_GAP = 1e-10


def assert_objective_is_optimal(model, X, y, weights=None):
    params = {"quantile": model.quantile, "alpha": model.alpha, "weights": weights}
    reference_fit = reference.solve_linear_program(
        X, y, fit_intercept=model.fit_intercept, **params
    )
    actual = reference.compute_objective(X, y, model.coef_, model.intercept_, **params)
    expected = reference.compute_objective(X, y, *reference_fit, **params)
    rounding_error = 1e-12 * np.mean(1 + np.abs(y) + abs(X) @ np.abs(reference_fit[0]))
    assert actual <= expected + rounding_error


@given(
    regression_problems(columns=(1, 40)), QUANTILES, st.sampled_from([0, 1e-6, 0.02]), st.booleans()
)
def test_objective_matches_the_reference_linear_program(data, quantile, alpha, fit_intercept):
    model = QuantileRegressor(quantile=quantile, alpha=alpha, fit_intercept=fit_intercept)
    assert_objective_is_optimal(model.fit(*data), *data)


@given(regression_problems(rows=(500, 6000)), QUANTILES)
def test_zero_is_a_subgradient(data, quantile):
    X, y, weights = data
    model = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y, weights)
    fit = model.coef_, model.intercept_
    gap = reference.compute_optimality_gap(X, y, *fit, quantile=quantile, weights=weights)
    assert gap < MAX_OPTIMALITY_GAP


def test_subgradient_check_rejects_a_suboptimal_fit():
    X, y = make_regression_data(2000, 3)
    subset_model = LADRegressor().fit(X[50:], y[50:])
    assert (
        reference.compute_optimality_gap(X, y, subset_model.coef_, subset_model.intercept_) > 1e-5
    )


@pytest.mark.parametrize("design", DESIGN_KINDS)
@pytest.mark.parametrize("quantile", [0.5, 0.01])
def test_zero_is_a_subgradient_on_large_data(design, quantile):
    X, y = make_regression_data(50_000, 12, design, "integer")
    model = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y)
    gap = reference.compute_optimality_gap(X, y, model.coef_, model.intercept_, quantile=quantile)
    assert gap < MAX_OPTIMALITY_GAP


@pytest.mark.parametrize("response", RESPONSE_KINDS)
def test_penalized_fit_on_a_preprocessing_band(response):
    X, y = make_regression_data(3000, 8, "rare", response)
    assert_objective_is_optimal(QuantileRegressor(quantile=0.7, alpha=0.003).fit(X, y), X, y)


@pytest.mark.parametrize("noise", [1e-7, 1e-9, 1e-11])
def test_noise_smaller_than_the_perturbation(noise):
    X, exact_y = make_regression_data(3000, 3, response="exact")
    errors = np.random.default_rng(1).normal(size=3000)
    actual = get_coefficients(LADRegressor().fit(X, exact_y + noise * errors))
    expected = get_coefficients(LADRegressor().fit(X, exact_y))
    expected += noise * get_coefficients(LADRegressor().fit(X, errors))
    # Residuals below 2⁻⁴⁴ times the scale of y count as ties.
    assert_allclose(actual, expected, rtol=0, atol=2.0**-44)


@pytest.mark.parametrize("solver_name", ["auto", "highs", "highs-ds", "highs-ipm"])
def test_equals_scikit_learn(solver_name):
    X, y = make_regression_data(201, 10)
    params = {"quantile": 0.8, "alpha": 0.03}
    actual = QuantileRegressor(solver=solver_name, **params).fit(X, y)
    expected = linear_model.QuantileRegressor(**params).fit(X, y)
    assert_allclose(get_coefficients(actual), get_coefficients(expected), atol=1e-9)
    assert_array_equal(actual.coef_ == 0, expected.coef_ == 0)
    assert 0 < np.count_nonzero(actual.coef_) < 10


def test_thousands_of_penalized_columns():
    X, y = make_regression_data(60, 3000)
    assert_objective_is_optimal(QuantileRegressor(alpha=0.05).fit(X, y), X, y)


@pytest.mark.parametrize("alpha", [0, 0.001])
def test_highs_matches_the_kernel_on_sparse_input(monkeypatch, alpha):
    X, y = make_regression_data(400, 30, "dummies")
    X, y = sparse.csr_array(X), y + np.random.default_rng(0).normal(size=400)
    weights = np.random.default_rng(1).uniform(1, 2, 400)
    expected = QuantileRegressor(quantile=0.3, alpha=alpha).fit(X, y, weights)
    monkeypatch.setattr("robustfast._solvers.quantile.highs._MAX_DENSE_BASIS_COLUMNS", 10)
    model = QuantileRegressor(quantile=0.3, alpha=alpha).fit(X, y, weights)
    assert_objective_is_optimal(model, X, y, weights)
    assert_allclose(get_coefficients(model), get_coefficients(expected), atol=1e-9)


def test_duplicate_penalized_columns_split_the_coefficient_equally():
    X, y = make_regression_data(101, 3)
    original = QuantileRegressor(alpha=0.01).fit(X, y)
    duplicated = QuantileRegressor(alpha=0.01).fit(np.c_[X, -X[:, 1]], y)
    first, second, third = original.coef_
    assert second != 0
    assert_allclose(duplicated.coef_, [first, second / 2, third, -second / 2], atol=1e-12)
    assert duplicated.intercept_ == pytest.approx(original.intercept_)


def test_ties_between_optima_do_not_depend_on_row_order():
    X, y = np.repeat(np.eye(4)[:, 1:], 6, axis=0), np.random.default_rng(0).normal(size=24)
    expected = get_coefficients(LADRegressor().fit(X, y))
    for seed in range(10):
        permutation = np.random.default_rng(seed).permutation(24)
        assert_allclose(
            get_coefficients(LADRegressor().fit(X[permutation], y[permutation])),
            expected,
            atol=1e-12,
        )


@pytest.mark.parametrize("seed", range(10))
def test_default_has_no_penalty(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 3))
    y = X @ [3, 2, 1] + rng.normal(size=500)
    assert QuantileRegressor().fit(X, y).coef_ == pytest.approx([3, 2, 1], abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_score_selects_the_fit_of_the_quantile(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.random((4000, 1)), np.arange(4000)
    y = (1 + 9 * X[:, 0]) * rng.normal(size=4000)
    search = GridSearchCV(QuantileRegressor(quantile=0.95), {"alpha": [0, 0.01, 1]}).fit(X, y)
    model = search.best_estimator_
    assert model.coef_[0] == pytest.approx(14.8, abs=1.5)
    expected = d2_pinball_score(y, model.predict(X), sample_weight=weights, alpha=0.95)
    assert model.score(X, y, weights) == expected


@pytest.mark.parametrize("alpha", [0.05, 0.005, 1e-6])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("design", DESIGN_KINDS)
def test_penalized_fit_with_more_columns_than_rows_is_optimal(alpha, fit_intercept, design):
    X, y = make_regression_data(40, 300, design)
    X = sparse.csr_array(X) if design == "sparse" else X
    weights = np.arange(40) % 4 if fit_intercept else None
    model = QuantileRegressor(quantile=0.3, alpha=alpha, fit_intercept=fit_intercept)
    assert_objective_is_optimal(model.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("design", DESIGN_KINDS)
def test_zero_is_a_subgradient_with_sampled_gram_matrices(design):
    X, y = make_regression_data(4000, 60, design)
    model = LADRegressor().fit(X, y)
    gap = reference.compute_optimality_gap(X, y, model.coef_, model.intercept_)
    assert gap < MAX_OPTIMALITY_GAP


@pytest.mark.parametrize("design", ["normal", "integer", "correlated"])
@pytest.mark.parametrize("quantile", [0.5, 0.05])
def test_zero_is_a_subgradient_with_many_columns_and_an_inner_band(design, quantile):
    X, y = make_regression_data(9000, 100, design)
    model = QuantileRegressor(quantile=quantile).fit(X, y)
    gap = reference.compute_optimality_gap(X, y, model.coef_, model.intercept_, quantile=quantile)
    assert gap < MAX_OPTIMALITY_GAP


def test_wide_fit_needs_fewer_iterations_than_columns():
    X, y = make_regression_data(3000, 200)
    assert LADRegressor().fit(X, y).n_iter_ < X.shape[1]
