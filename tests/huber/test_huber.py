import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from robustfast import HuberRegressor, LADRegressor
from robustfast._kernels.huber import Method
from tests.datasets import (
    DESIGN_KINDS,
    get_coefficients,
    make_line_data,
    make_regression_data,
    regression_problems,
)
from tests.reference import huber as reference

SOLVER_MODULE = "robustfast._solvers.huber.solve"


def get_solution(model):
    return reference.Solution(model.coef_, model.intercept_, model.scale_)


def select_only(monkeypatch, method):
    """Make `method` the only one, with the iteration limits that apply without a fallback."""
    monkeypatch.setattr(f"{SOLVER_MODULE}._select_methods", lambda *_, **__: [method])
    monkeypatch.setattr(f"{SOLVER_MODULE}.MAX_DENSE_FACTOR_SIZE", 0)


def assert_optimal(model, X, y, weights=None):
    params = {"epsilon": model.epsilon, "alpha": model.alpha, "weights": weights}
    assert reference.compute_optimality_gap(X, y, *get_solution(model), **params) < 2e-8
    distances = np.abs(y - model.predict(X))
    assert_array_equal(model.outliers_, distances > model.epsilon * model.scale_)


@given(
    regression_problems(),
    st.sampled_from([1, 1.05, 1.35, 2, 100]),
    st.sampled_from([0, 0, 1e-4, 10]),
    st.booleans(),
)
def test_objective_is_at_most_the_reference(problem, epsilon, alpha, fit_intercept):
    X, y, weights = problem
    params = {"epsilon": epsilon, "alpha": alpha}
    model = HuberRegressor(fit_intercept=fit_intercept, **params).fit(X, y, weights)
    reference_fit = reference.fit_huber(
        X, y, weights=weights, fit_intercept=fit_intercept, **params
    )
    weights = 1.0 if weights is None else weights
    actual, expected = (
        reference.compute_objective(X, y, *fit, weights=weights, **params)
        for fit in (get_solution(model), reference_fit)
    )
    assert actual <= expected + 1e-10 * np.sum(
        weights * (1 + np.abs(y) + np.abs(X) @ abs(reference_fit.coef))
    )


@given(
    regression_problems(
        rows=(150, 6000), responses=["outliers", "heavy-tailed", "heteroscedastic"]
    ),
    st.booleans(),
)
def test_gradient_vanishes(problem, penalized):
    X, y, weights = problem
    assert_optimal(HuberRegressor(alpha=3.0 * penalized).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("design", DESIGN_KINDS)
@pytest.mark.parametrize(("n", "d"), [(60_000, 9), (9000, 140)])
def test_gradient_vanishes_on_large_data(design, n, d):
    X, y = make_regression_data(n, d, design)
    assert_optimal(HuberRegressor().fit(X, y), X, y)


def test_equals_the_reference():
    X, y = make_regression_data(300, 5)
    actual = get_solution(HuberRegressor().fit(X, y))
    assert_allclose(np.hstack(actual), np.hstack(reference.fit_huber(X, y)), rtol=1e-10)


@pytest.mark.parametrize("alpha", [1e-4, 20])
def test_equals_scikit_learn_where_it_converges(alpha):
    X, y = make_regression_data(500, 4)
    weights = np.linspace(0.5, 2, 500)
    actual = HuberRegressor(alpha=alpha).fit(X, y, weights)
    expected = linear_model.HuberRegressor(alpha=alpha).fit(X, y, weights)
    assert_allclose(np.hstack(get_solution(actual)), np.hstack(get_solution(expected)), atol=1e-4)
    assert_array_equal(actual.outliers_, expected.outliers_)


def test_epsilon_of_one_is_lad():
    X, y = make_regression_data(301, 4)
    actual, lad = HuberRegressor(epsilon=1).fit(X, y), LADRegressor().fit(X, y)
    assert_allclose(get_coefficients(actual), get_coefficients(lad), atol=1e-9)


def test_mostly_exact_fit_flags_only_nonzero_residuals():
    X, y = make_regression_data(400, 3, response="exact")
    y[::5] += 1
    model = HuberRegressor().fit(X, y)
    assert model.scale_ < 1e-11
    assert_array_equal(np.flatnonzero(model.outliers_), np.arange(0, 400, 5))


@pytest.mark.parametrize("alpha", [0, 1])
def test_thousands_of_sparse_columns(alpha):
    rng = np.random.default_rng(0)
    n, level_counts = 20_000, (300, 1500)
    X = sparse.hstack(
        [sparse.eye_array(k).tocsr()[rng.integers(0, k, n)] for k in level_counts]
    ).tocsr()
    y = X @ rng.normal(size=sum(level_counts)) + rng.normal(size=n) + 30 * (rng.random(n) < 0.1)
    model = HuberRegressor(alpha=alpha).fit(X, y)
    clipped = np.clip((y - model.predict(X)) / model.scale_, -1.35, 1.35)
    assert np.abs(X.T @ clipped - alpha * model.coef_).max() < 1e-5
    assert np.mean(clipped**2) == pytest.approx(1, abs=1e-7)
    # The intercept can absorb each factor's mean, so the minimum-norm levels sum to 0.
    assert_allclose([model.coef_[:300].sum(), model.coef_[300:].sum()], 0, atol=1e-8)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 1e-4, 1, 30])
@pytest.mark.parametrize("kind", ["unweighted", "repeated rows", "weights", "fill value"])
def test_wide_sparse_fit_equals_the_dense_one(monkeypatch, kind, alpha, fit_intercept):
    rng = np.random.default_rng(0)
    X = sparse.random_array((320, 1000), density=0.01, rng=rng, format="csr")
    X = X[rng.integers(0, 320, 320)] if kind == "repeated rows" else X
    y = 3 + X @ rng.normal(size=1000) + rng.normal(size=320) + 30 * (rng.random(320) < 0.1)
    weights = rng.lognormal(size=320) if kind in ("weights", "repeated rows") else np.ones(320)
    if kind == "fill value":
        X, y[0] = X[np.r_[1, 1, 1, 3:320]], 1e37
    model = HuberRegressor(alpha=alpha, fit_intercept=fit_intercept)
    expected = get_solution(model.fit(X.toarray(), y, weights))
    select_only(monkeypatch, Method.MATRIX_FREE_INTERIOR_POINT)
    actual = get_solution(model.fit(X, y, weights))
    assert_array_equal(model.outliers_, np.abs(y - model.predict(X)) > 1.35 * model.scale_)
    actual_objective, expected_objective = (
        reference.compute_objective(X, np.minimum(y, 1e3), *fit, alpha=alpha, weights=weights)
        for fit in (actual, expected)
    )
    assert actual_objective <= expected_objective * (1 + 1e-9) + 1e-6
    if kind in ("unweighted", "weights"):
        assert_allclose(actual.coef, expected.coef, atol=1e-4)


@pytest.mark.parametrize(
    ("fill_value", "weight_log_spread", "epsilon"),
    [(1e300, 0, 1.35), (0, 100, 1.35), (0, 0, 1e300)],
)
def test_wide_sparse_fit_interpolates_extreme_inputs(fill_value, weight_log_spread, epsilon):
    rng = np.random.default_rng(0)
    X = sparse.random_array((320, 700), density=0.03, rng=rng, format="csr")
    y, weights = np.r_[fill_value, rng.normal(size=319)], rng.lognormal(0, weight_log_spread, 320)
    model = HuberRegressor(epsilon=epsilon).fit(X, y, weights)
    row = np.argmax(weights)
    assert model.predict(X)[row] == pytest.approx(y[row], rel=1e-9, abs=1e-6)


def test_unconverged_matrix_free_method_falls_back_to_a_factor(monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((320, 700), density=0.03, rng=rng, format="csr")
    y = rng.normal(size=320)
    expected = HuberRegressor(alpha=5).fit(X.toarray(), y)
    monkeypatch.setattr(f"{SOLVER_MODULE}._MAX_PRODUCT_COUNT", 1)
    assert_allclose(HuberRegressor(alpha=5).fit(X, y).coef_, expected.coef_, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_penalized_wide_fit_with_a_huge_range_of_weights(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 300))
    y, weights = X.sum(axis=1) + rng.normal(size=200), rng.lognormal(0, 8, 200)
    model = HuberRegressor(alpha=1).fit(X, y, weights)
    # With σ = 0, the optimality conditions are Xᵀ(w s) = coef and Σ w s = 0, with |s| ≤ ε, and
    # s = ε sign(r) in the rows that are not interpolated.
    design = np.c_[np.ones(200), X]
    forces = np.linalg.lstsq(design.T, np.r_[0, model.coef_])[0]
    residuals = y - model.predict(X)
    is_outlier = np.abs(residuals) > 1e-4
    assert_allclose(design.T @ forces, np.r_[0, model.coef_], atol=1e-9)
    assert (np.abs(forces) <= 1.35 * weights + 1e-7).all()
    assert_allclose(
        forces[is_outlier], (1.35 * weights * np.sign(residuals))[is_outlier], atol=1e-6
    )


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_incremental_steps_read_rows_of_high_leverage(layout):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, size=(50_000, 6))
    y, weights = X.sum(axis=1) + rng.standard_t(2, 50_000), rng.integers(0, 3, 50_000)
    assert_optimal(HuberRegressor().fit(layout(X), y, weights), X, y, weights)


def test_penalized_wide_objective_is_at_most_the_reference():
    X, y = make_regression_data(30, 200)
    model = HuberRegressor(alpha=50).fit(X, y)
    reference_fit = reference.fit_huber(X, y, alpha=50, n_iter=100)
    actual, expected = (
        reference.compute_objective(X, y, *fit, alpha=50)
        for fit in (get_solution(model), reference_fit)
    )
    assert actual <= expected * (1 + 1e-10)


@pytest.mark.parametrize("design", ["normal", "dummies", "correlated"])
def test_warm_start_resumes(design):
    X, y = make_regression_data(200, 4, design)
    expected = HuberRegressor().fit(X, y)
    model = HuberRegressor(warm_start=True, max_iter=1)
    with pytest.warns(ConvergenceWarning, match="Increase max_iter"):
        model.fit(X, y)
    assert model.n_iter_ == 1
    model.set_params(max_iter=100).fit(X, y)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-8)
    assert model.fit(X, y).n_iter_ == 0


@pytest.mark.parametrize("factor", [1e-9, 1e9, -1e30, 1e300])
def test_warm_start_from_unrelated_data(factor):
    X, y = make_line_data()
    model = HuberRegressor(warm_start=True).fit(X, y * factor).fit(X, y)
    assert model.coef_[0] == pytest.approx(1.990950, abs=1e-6)


def test_outlier_mask_includes_rows_of_weight_zero():
    X, y = make_line_data()
    weights = np.arange(100) % 2
    assert_optimal(HuberRegressor().fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("alpha", [0, 3])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_rows_of_high_leverage_take_few_iterations(seed, alpha, convert):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(8000, 1)) + 0.01 * rng.normal(size=(8000, 4))
    y = X @ [1, 30, -30, 2] + rng.standard_t(3, 8000)
    X[rng.choice(8000, 12), rng.integers(4, size=12)] -= 5
    weights = rng.integers(4, size=8000) if seed % 2 else None
    model = HuberRegressor(alpha=alpha).fit(convert(X), y, weights)
    assert_optimal(model, X, y, weights)
    assert model.n_iter_ <= 12
