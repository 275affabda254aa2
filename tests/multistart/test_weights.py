"""`sample_weight` in MM and LTS."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from robustfast import LTSRegressor, MMRegressor
from tests.datasets import get_coefficients, make_regression_data

ESTIMATORS = {
    "mm": MMRegressor,
    "lts": LTSRegressor,
    "raw_lts": partial(LTSRegressor, reweight=False),
}
pytestmark = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("row_count", [12, 40])
def test_integer_weights_act_as_copies(estimator, row_count, seed):
    X, y = make_regression_data(row_count, 2, seed=seed)
    counts = np.random.default_rng(seed).integers(1, 4, row_count)
    actual = estimator().fit(X, y, counts)
    expected = estimator().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(get_coefficients(actual), get_coefficients(expected), atol=1e-7)
    assert actual.scale_ == pytest.approx(expected.scale_, rel=1e-7)
    assert_array_equal(actual.outliers_.repeat(counts), expected.outliers_)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_zero_weight_excludes_a_row_that_still_gets_its_flags(estimator, convert):
    X, y = make_regression_data(60, 2)
    X = np.c_[X, np.arange(60) % 2]
    y[:10] = 1e3
    actual = estimator().fit(convert(X), y, np.arange(60) >= 10)
    expected = estimator().fit(X[10:], y[10:])
    assert_allclose(get_coefficients(actual), get_coefficients(expected), atol=1e-7)
    assert_allclose(actual.weights_, np.r_[np.zeros(10), expected.weights_], atol=1e-6)
    assert_array_equal(actual.outliers_, np.r_[[True] * 10, expected.outliers_])


@pytest.mark.parametrize("factor", [1e-300, 1 / 40, 1234.5, 1e300])
def test_scale_of_fractional_weights_does_not_matter(estimator, factor):
    X, y = make_regression_data(40, 2)
    weights = np.random.default_rng(0).uniform(0.5, 3, 40)
    actual, expected = estimator().fit(X, y, factor * weights), estimator().fit(X, y, weights)
    assert_allclose(get_coefficients(actual), get_coefficients(expected), atol=1e-7)
    assert actual.scale_ == pytest.approx(expected.scale_, rel=1e-7)


def test_equal_weights_that_sum_to_1_change_nothing(estimator):
    X, y = make_regression_data(40, 2)
    actual, expected = estimator().fit(X, y, np.full(40, 1 / 40)), estimator().fit(X, y)
    assert_allclose(get_coefficients(actual), get_coefficients(expected), atol=1e-7)
    assert actual.scale_ == pytest.approx(expected.scale_, rel=1e-7)


@pytest.mark.parametrize("row_count", [500, 20_000])
@pytest.mark.parametrize("kind", ["survey", "dominant row", "negligible majority"])
def test_weights_keep_the_fit_robust(estimator, kind, row_count):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(row_count, 3)), np.ones(row_count)
    y = X.sum(axis=1) + rng.normal(0, 0.1, row_count)
    X[: row_count // 10, 0] += 20
    if kind == "survey":
        weights = rng.integers(500, 3000, row_count)
    elif kind == "dominant row":
        weights[-1] = 10 * row_count
    else:
        y[row_count * 2 // 5 :] *= -1
        weights[row_count * 2 // 5 :] = 1e-9
    model = estimator().fit(X, y, weights)
    assert_allclose(model.coef_, 1, atol=0.1)
    assert 0.07 < model.scale_ < 0.2
