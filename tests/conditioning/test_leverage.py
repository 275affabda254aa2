"""Codes for missing values in X cause a warning, and consistent extreme values do not."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import r2_score

from robustfast import HuberRegressor, LADRegressor, MMRegressor, MRegressor, QuantileRegressor
from robustfast.exceptions import LeverageWarning
from tests.datasets import make_regression_data

ESTIMATORS = [
    HuberRegressor(),
    LADRegressor(),
    MRegressor(),
    QuantileRegressor(quantile=0.8, alpha=0),
    QuantileRegressor(quantile=[0.3, 0.5], alpha=0),
]


def make_data(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 3))
    return X, X.sum(axis=1) + rng.normal(size=2000)


@pytest.mark.parametrize("model", ESTIMATORS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("code", "rows"), [(-9999, [0]), (-999, [3, 70, 900]), (9.97e36, [5, 6])])
def test_code_is_reported_with_its_column_and_rows(model, convert, code, rows):
    for seed in range(5):
        X, y = make_data(seed)
        X[rows, 1] = code
        row_list = ", ".join(map(str, rows))
        with pytest.warns(LeverageWarning, match=rf"Column 1 .* indices {row_list}\. .*MMRegr"):
            model.fit(convert(X * 10.0 ** (4 * seed - 8)), y)


def make_ages(seed, row_count):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=row_count), rng.integers(18, 91, row_count)]
    return X, X @ [1, 0.1] + rng.normal(size=row_count)


@pytest.mark.parametrize("model", ESTIMATORS[:3])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("codes", [[-99], [-99, -98, -97], [199]])
@pytest.mark.parametrize("row_count", [400, 10_000])
def test_code_near_the_other_values_is_reported(model, convert, codes, row_count):
    for seed in range(5):
        X, y = make_ages(seed, row_count)
        X[::10, 1] = np.resize(codes, row_count // 10)
        with pytest.warns(LeverageWarning, match="Column 1 .* indices 0, 10, 20, "):
            model.fit(convert(X), y)


@pytest.mark.parametrize("model", ESTIMATORS[:3])
def test_near_values_that_follow_the_model_cause_no_warning(model):
    for seed in range(20):
        X, y = make_ages(seed, row_count=400)
        y[::10] += 0.1 * (-99 - X[::10, 1])
        X[::10, 1] = -99
        assert model.fit(X, y).coef_[1] == pytest.approx(0.1, abs=0.01)


def test_warning_has_the_column_name_and_counts_rows_of_weight_zero():
    X, y = make_data(seed=0)
    X[50, 2] = -9999
    with pytest.warns(LeverageWarning, match=r"Column 'c' .* indices 50\. "):
        LADRegressor().fit(pd.DataFrame(X, columns=list("abc")), y, np.arange(2000) >= 10)


@pytest.mark.parametrize("model", [HuberRegressor(alpha=1e-4), QuantileRegressor(alpha=1e-3)])
def test_code_is_reported_under_a_weak_penalty(model):
    X, y = make_data(seed=0)
    X[:20, 1] = -999
    with pytest.warns(LeverageWarning, match="Column 1 "):
        model.fit(X, y)


@pytest.mark.parametrize("model", [HuberRegressor(alpha=1e7), QuantileRegressor(alpha=10)])
def test_a_strong_penalty_is_not_blamed_on_extreme_values(model):
    X, y = make_data(seed=0)
    X[0, 1], y[0] = 1e3, 1e3
    assert abs(model.fit(X, y).coef_[1]) < 0.01


def test_mm_ignores_the_code_without_a_warning():
    X, y = make_data(seed=0)
    X[0, 0] = -9999
    assert MMRegressor(random_state=0).fit(X, y).coef_ == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("model", ESTIMATORS[:4])
def test_extreme_values_that_follow_the_model_cause_no_warning(model):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.standard_cauchy(500), rng.lognormal(0, 4, 500), rng.normal(size=500)]
        X[:2, 2] = 1e4
        assert model.fit(X, X.sum(axis=1) + rng.normal(size=500)).coef_ == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("response", ["exact", "mostly exact", "heteroscedastic"])
@pytest.mark.parametrize("quantile", [0.1, 0.5])
def test_rounding_errors_and_unequal_variances_cause_no_warning(response, quantile):
    for seed in range(10):
        X, y = make_regression_data(3000, 4, "heavy-tailed", response, seed)
        assert r2_score(y, QuantileRegressor(quantile=quantile).fit(X, y).predict(X)) > 0.9


@pytest.mark.parametrize("nonzero_fraction", [1, 0.05, 0.001])
def test_code_among_more_rows_than_the_sample(nonzero_fraction):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 2))
    X[:, 1] *= rng.random(len(X)) < nonzero_fraction
    y = 3 * X.sum(axis=1) + rng.normal(size=len(X))
    X[[7, 200_001], 1] = -1e7
    with pytest.warns(LeverageWarning, match=r"Column 1 .* indices 7, 200001\."):
        HuberRegressor().fit(X, y)
