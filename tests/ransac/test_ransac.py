"""RANSAC against scikit-learn's estimator, and against known results where the two differ."""

import warnings
from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Lasso, LinearRegression, Ridge, SGDRegressor
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.random import sample_without_replacement
from sklearn.utils.validation import check_is_fitted

from robustfast import RANSACRegressor
from robustfast._kernels.subsets import SubsetStream
from robustfast._solvers.least_squares import LeastSquaresOptions
from robustfast._solvers.ransac.compiled_backend import CompiledBackend
from robustfast._validation.samples import check_targets
from robustfast.exceptions import ZeroScaleWarning
from tests.datasets import get_coefficients, make_line_data, make_regression_data

COUNT_ATTRIBUTES = [
    "n_trials_",
    "n_skips_no_inliers_",
    "n_skips_invalid_data_",
    "n_skips_invalid_model_",
]


def accept_subset(*_):
    return True


@pytest.fixture(params=[{}, {"is_data_valid": accept_subset}], ids=["compiled", "estimator"])
def make_ransac(request):
    """Return a factory of estimators. A callback selects the estimator backend."""
    return lambda *args, **params: RANSACRegressor(
        *args, **request.param, **{"random_state": 0} | params
    )


def assert_matches_sklearn(params, X, y, weights=None, seed=0, *, convert=lambda X: X):
    random_states = [np.random.RandomState(seed), np.random.RandomState(seed)]
    actual = RANSACRegressor(**params, random_state=random_states[0])
    if actual.residual_threshold is None:
        actual.set_params(residual_threshold="mad")
    expected = linear_model.RANSACRegressor(**params, random_state=random_states[1])
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        expected.fit(X, y, weights)
    is_fitted = hasattr(expected, "estimator_")
    if is_fitted and actual.estimator is None and expected.inlier_mask_.mean() < 0.5:
        # scikit-learn has missed most valid rows, which the default estimator may recover.
        actual.set_params(estimator=LinearRegression())
    with (
        warnings.catch_warnings(),
        nullcontext() if is_fitted else pytest.raises(ValueError, match="consensus set"),
    ):
        warnings.filterwarnings("ignore", "RANSAC found a valid")
        actual.fit(convert(X), y, weights)
    assert [getattr(actual, name) for name in COUNT_ATTRIBUTES] == [
        getattr(expected, name) for name in COUNT_ATTRIBUTES
    ]
    if not is_fitted:
        return
    assert_array_equal(actual.inlier_mask_, expected.inlier_mask_)
    assert random_states[0].random() == random_states[1].random()
    assert type(actual.estimator_) is type(expected.estimator_)
    assert vars(actual.estimator_).keys() == vars(expected.estimator_).keys()
    for name in vars(expected.estimator_).keys() & {"coef_", "intercept_", "rank_"}:
        actual_value = getattr(actual.estimator_, name)
        expected_value = getattr(expected.estimator_, name)
        assert np.shape(actual_value) == np.shape(expected_value)
        assert_allclose(actual_value, expected_value, rtol=1e-8, atol=1e-8)
    if hasattr(expected.estimator_, "singular_"):
        singular_values = expected.estimator_.singular_
        assert_allclose(
            actual.estimator_.singular_, singular_values, atol=1e-7 * singular_values[0]
        )


@pytest.mark.parametrize("seed", range(400))
def test_same_as_scikit_learn(seed):
    rng = np.random.default_rng(seed)

    def choose_one(*choices):
        return choices[rng.integers(len(choices))]

    n, d, n_targets = (
        choose_one(60, 150, 700, 3100),
        choose_one(1, 2, 3, 5, 9),
        choose_one(1, 1, 1, 2, 3),
    )
    design = choose_one("normal", "normal", "integer", "dummies", "rare", "collinear", "sparse")
    X, y = make_regression_data(n, d, design, seed=seed)
    X = X.astype(np.float32).astype(float) if design != "collinear" else X
    if n_targets > 1:
        y = y[:, None] * [1, 0.1, -2][:n_targets] + rng.normal(size=(n, n_targets))
    has_full_rank = design == "normal"
    estimator = choose_one(
        None if has_full_rank else LinearRegression(), LinearRegression(),
        LinearRegression(fit_intercept=False), Ridge(0.5), Ridge(3, fit_intercept=False),
    )  # fmt: skip
    loss = choose_one("absolute_error", "squared_error")
    subset_sizes = [d + 1, d + 1, d + 4, max(1, d - 1), 0.4, n - 1]
    params = {
        "estimator": estimator,
        "min_samples": choose_one(*subset_sizes),
        "loss": loss,
        "residual_threshold": choose_one(
            2.5 * n_targets, None if loss[0] == "a" else 6.0 * n_targets
        ),
        "max_trials": choose_one(7, 30, 45),
        **choose_one({}, {}, {"max_skips": 9}, {"stop_n_inliers": n // 2}, {"stop_score": 0.7}),
        "stop_probability": choose_one(0.99, 0.99, 1, 0.3),
    }
    if params["residual_threshold"] is None and design in ("dummies", "sparse") and d < 3:
        params["residual_threshold"] = 2.0  # The MAD of y would tie with a residual.
    converters = [np.asarray, np.asfortranarray, sparse.csr_array, pd.DataFrame]
    converters += [lambda X: X.astype(np.float32)] * (design != "collinear")
    assert_matches_sklearn(
        params, X, y, choose_one(None, rng.lognormal(size=n)), seed, convert=choose_one(*converters)
    )


@pytest.mark.parametrize("shape", [(400, 40), (700, 310)])
@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge()])
@pytest.mark.parametrize("size", [5, 0.9])
def test_many_columns(shape, estimator, size):
    X, y = make_regression_data(*shape)
    assert_matches_sklearn({"estimator": estimator, "min_samples": size, "max_trials": 5}, X, y)


@pytest.mark.parametrize("ratio", [1e3, 3e5, 1e8])
def test_explicit_estimator_uses_its_own_rank_cutoff(ratio):
    X, y = make_regression_data(200, 3)
    assert_matches_sklearn(
        {"estimator": LinearRegression(), "max_trials": 40}, X * [ratio, 1, 1], y
    )


@pytest.mark.parametrize(
    "params",
    [
        {"estimator": DecisionTreeRegressor(max_depth=2), "min_samples": 20},
        {"estimator": SGDRegressor(tol=0.1), "min_samples": 30},
        {"estimator": Lasso(0.1), "min_samples": 5},
        {"estimator": LinearRegression(positive=True)},
        {"loss": lambda y, predictions: np.abs(y - predictions) ** 1.5},
        {"is_data_valid": lambda X, y: y.max() < 20},
        {"is_model_valid": lambda model, X, y: model.intercept_ > 0.5},
    ],
)
def test_other_estimators_and_callbacks(params):
    assert_matches_sklearn({**params, "max_trials": 25}, *make_regression_data(200, 2))


@given(st.integers(1, 600), st.floats(0, 1) | st.floats(0, 0.02), st.integers(0, 99), st.booleans())
def test_subset_stream_matches_the_sklearn_sampler(n, fraction, seed, uses_pcg64):
    size = max(1, round(fraction * n))
    actual_state, expected_state = (
        np.random.RandomState(np.random.PCG64(seed) if uses_pcg64 else seed) for _ in range(2)
    )
    stream = SubsetStream(actual_state, n, size, is_shared=True)
    subsets = stream.draw(5)
    stream.return_unused_subsets(used_count=3)
    expected = [sample_without_replacement(n, size, random_state=expected_state) for _ in range(3)]
    assert_array_equal(subsets[:3], expected)
    assert actual_state.randint(10**6) == expected_state.randint(10**6)


def test_ill_scaled_columns(make_ransac):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) * [1e7, 1]
    model = make_ransac().fit(X, X @ [1e-7, 5] + rng.normal(0, 0.1, 200))
    assert_allclose(model.estimator_.coef_, [1e-7, 5], rtol=0.02)
    assert type(model.estimator_) is LinearRegression


@pytest.mark.parametrize("threshold", [None, "mad"])
def test_many_trials_are_needed(threshold):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 20))
    y = X.sum(1) + rng.normal(0, 0.1, 1000)
    y[:300] += rng.normal(50, 10, 300)
    model = RANSACRegressor(residual_threshold=threshold, random_state=0).fit(X, y)
    assert_allclose(model.estimator_.coef_, 1, atol=0.01)
    assert model.inlier_mask_.sum() == 700


def test_both_backends_run_the_same_trials():
    X, y = make_regression_data(300, 8, response="mostly exact")
    y[:60] += 50
    random_states = [np.random.RandomState(1), np.random.RandomState(1)]
    actual, expected = (
        RANSACRegressor(residual_threshold=0.05, random_state=state, is_data_valid=callback).fit(
            X, y
        )
        for state, callback in zip(random_states, [None, accept_subset], strict=True)
    )
    assert actual.n_trials_ == expected.n_trials_ > 100
    assert_array_equal(actual.inlier_mask_, expected.inlier_mask_)
    assert random_states[0].random() == random_states[1].random()


def test_warns_at_the_default_trial_limit():
    with pytest.warns(ConvergenceWarning, match="do not reach stop_probability"):
        model = RANSACRegressor(residual_threshold=0.1, random_state=0).fit(
            *make_regression_data(300, 12)
        )
    assert model.n_trials_ == 10_000


def test_zero_weights(make_ransac):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (100, 1))
    y = 2 * X[:, 0] + rng.normal(0, 0.1, 100)
    y[:60] = 50 - 3 * X[:60, 0]
    model, expected = (
        make_ransac().fit(X, y, np.arange(100) >= 60),
        make_ransac().fit(X[60:], y[60:]),
    )
    assert_allclose(
        get_coefficients(model.estimator_), get_coefficients(expected.estimator_), rtol=1e-10
    )
    assert_array_equal(model.inlier_mask_, np.r_[[False] * 60, expected.inlier_mask_])


@pytest.mark.parametrize("offset", [0, 0.1, 1e9 + 0.1])
def test_zero_mad(make_ransac, offset):
    X = np.random.default_rng(0).normal(size=(200, 10))
    y = np.maximum(0, X.sum(1) - 0.8)
    with pytest.warns(ZeroScaleWarning):
        assert_array_equal(make_ransac().fit(X, y + offset).inlier_mask_, y == 0)


def test_dummy_columns(make_ransac):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 12, 300)
    X, y = np.eye(12)[level], 100 + 10 * level + rng.normal(size=300)
    model = make_ransac().fit(X, y)
    assert np.sqrt(np.mean((model.predict(X) - 100 - 10 * level) ** 2)) < 0.5
    assert abs(model.estimator_.coef_.sum()) < 1e-9  # The solution has minimum norm.


@pytest.mark.parametrize(("excluded_period", "rank"), [(7, 4), (4, 3)])
def test_refit_with_dependent_columns_has_the_minimum_norm(excluded_period, rank):
    rng, indices = np.random.default_rng(0), np.arange(400)
    X = np.c_[np.eye(4)[indices % 4], rng.normal(size=400)] * [1, 2, 3, 4, 5]
    Y, mask = rng.normal([3, 100], [1, 50], (400, 2)), indices % excluded_period > 0
    samples, target_values, _ = check_targets(RANSACRegressor(), X, Y, None, center=False)
    backend = CompiledBackend(samples, target_values, LeastSquaresOptions(), is_squared=False)
    actual, expected = backend.fit_inliers(mask), LinearRegression().fit(X[mask], Y[mask])
    assert actual.rank == expected.rank_ == rank
    assert_allclose(actual.coef, expected.coef_, atol=1e-9)
    assert_allclose(actual.intercept, expected.intercept_)


@pytest.mark.parametrize("threshold", [None, "mad"])
def test_rare_dummy(make_ransac, threshold):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=200), np.arange(200) < 10]
    y = X @ [1, 50] + rng.normal(0, 0.01, 200)
    model = make_ransac(residual_threshold=threshold, random_state=3).fit(X, y)
    assert_allclose(model.estimator_.coef_, [1, 50], atol=0.02)


@pytest.mark.parametrize("options", [{}, {"loss": "squared_error"}, {"residual_threshold": "auto"}])
@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e9), (0, 1e-9)])
def test_offsets_and_units(make_ransac, options, shift, unit):
    X, y = make_line_data()
    model, expected = (
        make_ransac(**options).fit(X + shift, y * unit),
        make_ransac(**options).fit(X, y),
    )
    assert_array_equal(model.inlier_mask_, expected.inlier_mask_)
    assert_allclose(model.estimator_.coef_ / unit, expected.estimator_.coef_, rtol=1e-6)


@pytest.mark.parametrize("value", [1e9, 9.97e36, 1e300])
@pytest.mark.parametrize("in_y", [True, False])
@pytest.mark.parametrize("threshold", [None, "auto"])
def test_one_extreme_value(value, in_y, threshold):
    X, y = make_line_data()
    (y if in_y else X)[0] = value
    model = RANSACRegressor(residual_threshold=threshold, random_state=0).fit(X, y)
    assert not model.inlier_mask_[:10].any()
    assert model.estimator_.coef_ == pytest.approx(2, abs=0.03)


def test_constant_x(make_ransac):
    model = make_ransac().fit(np.full((9, 1), 3.0), np.arange(9.0))
    assert model.estimator_.coef_ == 0
    assert model.estimator_.intercept_ == pytest.approx(np.flatnonzero(model.inlier_mask_).mean())


def test_automatic_threshold(make_ransac):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, (500, 1))
    y = 2 * X[:, 0] + rng.normal(0, 0.5, 500) + 30 * (np.arange(500) < 100)
    assert make_ransac(residual_threshold="mad").fit(X, y).inlier_mask_[:100].all()
    model = make_ransac(residual_threshold="auto").fit(X, y)
    assert not model.inlier_mask_[:100].any()
    assert model.inlier_mask_[100:].mean() > 0.9
    assert model.residual_threshold_ == pytest.approx(1.5, rel=0.15)


@pytest.mark.parametrize("estimator", [None, Ridge(0.1), Lasso(0.001, max_iter=10**6)])
def test_local_optimization(make_ransac, estimator):
    X, y = make_regression_data(500, 5)
    options = {"residual_threshold": 2.5, "min_samples": 6, "max_trials": 30}
    model = make_ransac(estimator, local_optimization=True, **options).fit(X, y)
    assert_array_equal(model.inlier_mask_, abs(y - model.predict(X)) <= 2.5)
    assert model.inlier_mask_.sum() > make_ransac(estimator, **options).fit(X, y).inlier_mask_.sum()


@pytest.mark.parametrize("option", [{"local_optimization": True}, {"residual_threshold": "auto"}])
def test_options_that_need_a_linear_model(option):
    with pytest.raises(ValueError, match="needs a linear estimator"):
        RANSACRegressor(DecisionTreeRegressor(), min_samples=5, **option).fit(*make_line_data())


def test_failed_fit_sets_only_the_counts(make_ransac):
    model = make_ransac(min_samples=10, residual_threshold=1e-9)
    with pytest.raises(ValueError, match="could not find a valid consensus set"):
        model.fit(*make_line_data())
    assert model.n_trials_ == model.n_skips_no_inliers_ == 100
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["X", "y"])
@pytest.mark.parametrize("row", [0, 1234, -1])
def test_non_finite_values_raise(make_ransac, value, name, row):
    X, y = make_regression_data(5001, 3)
    (X[:, 1] if name == "X" else y)[row] = value
    with pytest.raises(ValueError, match=f"{name} contains (NaN|inf)"):
        make_ransac().fit(X, y)


def test_automatic_threshold_with_fill_values_and_a_callable_loss():
    X, y = make_regression_data(200, 3)
    model = RANSACRegressor(residual_threshold="auto", random_state=0)
    baseline_threshold = model.fit(X, y).residual_threshold_
    model.set_params(loss=lambda y, predictions: 100 * abs(y - predictions))
    assert model.fit(X, y).residual_threshold_ == pytest.approx(100 * baseline_threshold)
    X[:10, 0] = 1e300
    model.set_params(loss="absolute_error")
    assert model.fit(X, y).residual_threshold_ == pytest.approx(baseline_threshold, rel=0.2)


def test_predict_validates_input_like_fit():
    X, y = pd.DataFrame({"day": pd.date_range("2020", periods=50)}), np.arange(50.0)
    assert RANSACRegressor(random_state=0).fit(X, y).score(X, y) == pytest.approx(1)
    with pytest.raises(ValueError, match="masked"):
        RANSACRegressor().fit(*make_line_data()).predict(np.ma.masked_less([[0.0], [2.0]], 1))


def test_weights_are_routed_to_fit_and_score():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = LinearRegression().set_fit_request(sample_weight=True)
        estimator.set_score_request(sample_weight=True)
        assert_matches_sklearn(
            {"estimator": estimator, "max_trials": 20}, *make_line_data(), 1 + np.arange(100.0)
        )


def test_subsets_that_overflow():
    X, y = make_regression_data(100, 3, "integer")
    X[:3], X[3:6] = 1.7e308, -1.7e308
    model = RANSACRegressor(min_samples=20, max_trials=100, random_state=0)
    assert model.fit(X, y).inlier_mask_[6:].mean() > 0.5
    # This estimator's rank cutoff ignores the other rows' variation, so huge rows become inliers.
    with pytest.raises(ValueError, match="too wide a range"):
        model.set_params(estimator=LinearRegression(), residual_threshold="mad").fit(X, y)
