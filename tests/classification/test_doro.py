import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from robustfast import DOROClassifier
from robustfast._classification import doro_objective
from robustfast.evaluation import worst_group_score
from robustfast.exceptions import ConvergenceWarning
from tests.reference import doro as reference

each_risk = pytest.mark.parametrize("risk", ["chi2", "cvar"])


def make_classes(row_count, column_count=4, class_count=2, signal=3.0, seed=0):
    """Return rows and labels from a multinomial logistic model, which does not depend on `seed`."""
    coef = np.random.default_rng(99).normal(size=(column_count, class_count))
    coef -= coef.mean(axis=1, keepdims=True)
    coef *= signal / np.linalg.norm(coef, axis=0)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    return X, (X @ coef + rng.gumbel(size=(row_count, class_count))).argmax(axis=1)


@each_risk
@pytest.mark.parametrize("eps", [0, 0.125])
@pytest.mark.parametrize(
    ("column_count", "class_count", "max_weight"), [(2, 2, 1), (3, 3, 4), (18, 2, 4)]
)
def test_objective_equals_the_reference_minimum(risk, eps, column_count, class_count, max_weight):
    row_count = 16 if column_count > 10 else 32
    X, y = make_classes(row_count, column_count, class_count)
    weights = np.random.default_rng(0).integers(1, max_weight + 1, row_count)
    model = DOROClassifier(0.4, eps, risk, l2_regularization=0.5).fit(X, y, weights)
    expected = reference.minimize_on_retained_rows(model, X, y, weights)
    assert_allclose(reference.compute_objective(model, X, y, weights), expected, rtol=3e-6)


@pytest.mark.parametrize("class_count", [2, 4])
def test_mean_risk_equals_logistic_regression(class_count):
    X, y = make_classes(300, class_count=class_count)
    scaled_X = X / reference.compute_scales(X, np.ones(300, int))
    expected = LogisticRegression(alpha=4, tol=1e-10).fit(scaled_X, y).predict_proba(scaled_X)
    model = DOROClassifier(1, 0, l2_regularization=4, tol=1e-12).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@each_risk
@pytest.mark.parametrize("seed", range(3))
def test_beats_logistic_regression_under_label_noise(risk, seed):
    (X, y), test_data = make_classes(2000, seed=seed), make_classes(5000, seed=10)
    # The wrong labels are in one region, where they rotate the boundary.
    y[(y == 1) & (X[:, 0] > np.quantile(X[y == 1, 0], 0.85))] = 0
    accuracy = DOROClassifier(eps=0.15, risk=risk).fit(X, y).score(*test_data)
    assert accuracy > LogisticRegression().fit(X, y).score(*test_data) + 0.01


def make_groups(row_count, seed):
    """The first column separates the classes of the majority, and the second those of the rest."""
    rng = np.random.default_rng(seed)
    y, is_minority = rng.integers(2, size=row_count), rng.random(row_count) < 0.2
    means = np.where(is_minority[:, None], [0, 3], [3, 0]) * (2 * y - 1)[:, None]
    return means + rng.normal(size=(row_count, 2)), y, is_minority


@each_risk
@pytest.mark.parametrize("seed", range(3))
def test_beats_logistic_regression_on_the_worst_group(risk, seed):
    (X, y, _), (test_X, test_y, groups) = make_groups(2000, seed), make_groups(10_000, 10)
    # In 3% of the rows, the second column is ten times too large and the label is wrong.
    X[:60, 1], y[:60] = 10 * X[:60, 1], 1 - y[:60]
    actual, baseline = (
        worst_group_score(test_y, model.fit(X, y).predict(test_X), groups)
        for model in (DOROClassifier(risk=risk), LogisticRegression())
    )
    assert actual > baseline + 0.05


@each_risk
def test_beats_logistic_regression_on_a_small_class(risk):
    rng = np.random.default_rng(0)
    y = (rng.random(8000) < 0.05).astype(int)
    X = rng.normal(size=(8000, 2)) + 1.5 * y[:, None]
    actual, baseline = (
        worst_group_score(y[4000:], model.fit(X[:4000], y[:4000]).predict(X[4000:]), y[4000:])
        for model in (DOROClassifier(risk=risk), LogisticRegression())
    )
    assert actual > baseline + 0.05


@each_risk
@pytest.mark.parametrize("fill_value", [-9999, 1e37])
def test_fill_values_are_dropped(risk, fill_value):
    (X, y), test_data = make_classes(1000), make_classes(5000, seed=10)
    expected = LogisticRegression().fit(X, y).score(*test_data)
    X[:30, :2] = fill_value
    model, weights = DOROClassifier(risk=risk).fit(X, y), np.ones(1000, int)
    assert model.score(*test_data) > expected - 0.01
    # The rows have a loss of 0 or are dropped, so the size of the value has no effect.
    X[:30, :2] = np.sign(fill_value) * 1e3
    expected_model = DOROClassifier(risk=risk).fit(X, y, weights)
    assert_allclose(model.coef_, expected_model.coef_, rtol=0.01)


@each_risk
@pytest.mark.parametrize("fill_value", [-9999, 1e37, 1e200])
def test_more_fill_values_than_eps_leave_the_other_columns_usable(risk, fill_value):
    (X, y), (test_X, test_y) = make_classes(1000), make_classes(5000, seed=10)
    expected = LogisticRegression().fit(X[200:, 2:], y[200:]).score(test_X[:, 2:], test_y)
    X[:200, :2] = fill_value
    assert DOROClassifier(risk=risk).fit(X, y).score(test_X, test_y) > expected - 0.01


@each_risk
def test_overlapping_classes_do_not_give_a_constant_model(risk):
    (X, y), test_data = make_classes(2000, signal=0.5), make_classes(5000, signal=0.5, seed=10)
    model = DOROClassifier(risk=risk).fit(X, y)
    assert model.alpha_ > model.alpha
    assert model.score(*test_data) > LogisticRegression().fit(X, y).score(*test_data) - 0.01


@each_risk
def test_rare_class_survives(risk):
    X, y = make_classes(1000)
    X[:20, 0], y[:20] = X[:20, 0] + 6, 2
    assert np.mean(DOROClassifier(eps=0.1, risk=risk).fit(X, y).predict(X[:20]) == 2) >= 0.85


@each_risk
def test_separable_classes(risk):
    X, y = make_classes(300, signal=1e9)
    X += 0.5 * np.outer(2 * y - 1, X[y == 1].mean(axis=0))
    assert DOROClassifier(risk=risk, l2_regularization=1e-3).fit(X, y).score(X, y) == 1


@each_risk
def test_units_origins_and_constant_columns_have_no_effect(risk):
    X, y = make_classes(500, class_count=3)
    transformed = np.c_[X * [1e-9, 1, 1e9, 1] + [0, 1e6, 0, 0], np.full(500, 7.0)]
    expected = DOROClassifier(risk=risk).fit(X, y).predict_proba(X)
    actual = DOROClassifier(risk=risk).fit(transformed, y).predict_proba(transformed)
    assert_allclose(actual, expected, atol=1e-4)


def test_duplicate_columns_share_their_coefficient():
    X, y = make_classes(500)
    model = DOROClassifier().fit(np.c_[X, X], y)
    expected = DOROClassifier(l2_regularization=0.5).fit(X, y).coef_ / 2
    assert_allclose(model.coef_, np.c_[expected, expected], atol=1e-3)


@pytest.mark.parametrize("max_weight", [1, 3])
@pytest.mark.parametrize("max_hessian_order", [0, 1000])
def test_sparse_input_equals_dense_input(monkeypatch, max_weight, max_hessian_order):
    monkeypatch.setattr(doro_objective, "_MAX_HESSIAN_ORDER", max_hessian_order)
    X, y = make_classes(400, 8, class_count=3)
    rng = np.random.default_rng(0)
    X *= rng.random(X.shape) < np.linspace(0, 1, 8)
    X[:, -1] += 1000
    weights, sparse_X = rng.integers(1, max_weight + 1, 400), sparse.csr_array(X)
    expected = DOROClassifier().fit(X, y, weights).predict_proba(X)
    actual = DOROClassifier().fit(sparse_X, y, weights).predict_proba(sparse_X)
    assert_allclose(actual, expected, atol=1e-3)
    assert_array_equal(sparse_X.toarray(), X)


@each_risk
def test_diagonal_preconditioner_reaches_the_convex_minimum(monkeypatch, risk):
    (X, y), weights = make_classes(200, class_count=3), np.ones(200, int)
    expected = reference.compute_objective(DOROClassifier(0.5, 0, risk).fit(X, y), X, y, weights)
    monkeypatch.setattr(doro_objective, "_MAX_HESSIAN_ORDER", 0)
    actual = reference.compute_objective(DOROClassifier(0.5, 0, risk).fit(X, y), X, y, weights)
    assert_allclose(actual, expected, rtol=3e-6)


def test_iteration_limit_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        DOROClassifier(max_iter=2).fit(*make_classes(200))


def test_stored_classifier_predicts_and_refits():
    path = Path(__file__).parents[1] / "stored" / "0.3.0-classification.pickle"
    X, y, model, probabilities = pickle.loads(path.read_bytes())
    assert_allclose(model.predict_proba(X), probabilities)
    assert_allclose(model.fit(X, y).predict_proba(X), probabilities, atol=1e-3)
