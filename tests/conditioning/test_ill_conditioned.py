"""Fits on ill-conditioned input: offsets, extreme units, fill values and dependent columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from robustfast import (
    HuberRegressor,
    LADRegressor,
    MRegressor,
    QuantileRegressor,
    RANSACRegressor,
    summary,
)
from tests.datasets import get_coefficients, make_line_data, make_regression_data
from tests.reference import huber, quantile

pytestmark = pytest.mark.filterwarnings("ignore::robustfast.exceptions.LeverageWarning")

parametrize_line_slopes = pytest.mark.parametrize(
    ("model", "expected_slope"),
    [
        (HuberRegressor(), 1.990950),
        (LADRegressor(), 1.976784),
        (QuantileRegressor(alpha=0), 1.976784),
    ],
)


@parametrize_line_slopes
@pytest.mark.parametrize("offset", [0, 1e9])
def test_offset_in_x(model, expected_slope, offset):
    X, y = make_line_data()
    assert model.fit(X + offset, y).coef_[0] == pytest.approx(expected_slope, abs=1e-6)


def test_calendar_years():
    x = np.repeat(np.arange(2015, 2025), 10)
    y = 15 + 0.5 * (x - 2015) + np.random.default_rng(0).normal(0, 0.3, 100)
    assert HuberRegressor().fit(x[:, None], y).coef_[0] == pytest.approx(0.501486, abs=1e-6)


@parametrize_line_slopes
@pytest.mark.parametrize("unit", [1e-300, 1e-9, 1e9, 1e300])
def test_units(model, expected_slope, unit):
    X, y = make_line_data()
    assert model.fit(X, y * unit).coef_[0] / unit == pytest.approx(expected_slope, abs=1e-6)
    assert model.fit(X * unit, y).coef_[0] * unit == pytest.approx(expected_slope, abs=1e-6)


@parametrize_line_slopes
@pytest.mark.parametrize("value", [1e9, 9.97e36, 1e300])
def test_one_huge_value(model, expected_slope, value):
    X, y = make_line_data()
    y[0] = value
    assert model.fit(X, y).coef_[0] == pytest.approx(expected_slope, abs=1e-6)
    assert getattr(model, "scale_", 0.363120) == pytest.approx(0.363120, abs=1e-6)


@pytest.mark.parametrize("value", [9.97e36, -1e300])
@pytest.mark.parametrize("row_count", [200, 20_000])
def test_many_huge_values(regressor, value, row_count):
    X, y = make_regression_data(row_count, 8, response="heteroscedastic")
    expected = regressor().fit(X, np.where(np.arange(row_count) % 7, y, np.sign(value) * 1e5))
    model = regressor().fit(X, np.where(np.arange(row_count) % 7, y, value))
    assert_allclose(get_coefficients(model), get_coefficients(expected), atol=1e-7)


@pytest.mark.parametrize("value", [1e9, 1e15, 9.97e36, 1e300])
def test_huge_value_alone_in_its_category(regressor, value):
    X, y = make_line_data()
    X = np.c_[X, np.arange(100) == 50]
    expected = regressor().fit(X, y)
    y[50] = value
    model = regressor().fit(X, y)
    assert_allclose(get_coefficients(model)[:2], get_coefficients(expected)[:2], rtol=1e-7)
    assert model.predict(X)[50] == pytest.approx(value)


@pytest.mark.parametrize("value", [1e12, 9.97e36, 1e300])
def test_huge_value_in_x_forces_its_coefficient_to_zero(regressor, value):
    X, y = make_regression_data(300, 3)
    X[0, 2] = value
    expected = regressor().fit(np.c_[X[:, :2], np.arange(300) == 0], y)
    assert_allclose(regressor().fit(X, y).predict(X)[1:], expected.predict(X)[1:] - (
        expected.coef_[2] * X[1:, 2]
    ), atol=1e-7)  # fmt: skip


@pytest.mark.parametrize("value", [9.97e36, 1e300])
def test_row_of_fill_values_makes_the_coefficients_sum_to_zero(regressor, value):
    X, y = make_regression_data(300, 3)
    expected = regressor().fit(np.c_[X[:, :2] - X[:, 2:], np.arange(300) == 0], y).coef_[:2]
    X[0] = value
    assert_allclose(regressor().fit(X, y).coef_, [*expected, -expected.sum()], atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [-1e8, 1e14, 9.97e36, 1e300])
@pytest.mark.parametrize("filled_row_count", [1, 31])
@pytest.mark.parametrize("design", ["normal", "sparse"])
@pytest.mark.parametrize("estimator", [HuberRegressor, LADRegressor, MRegressor])
def test_rows_with_some_fill_values_act_as_a_category(
    estimator, design, filled_row_count, value, convert
):
    X, y = make_regression_data(301, 4, design)
    is_filled = np.arange(301) < filled_row_count
    X[is_filled, :2] = 0
    equivalent_X = np.c_[X[:, 0] - X[:, 1], X[:, 2:], is_filled]
    expected = estimator().fit(equivalent_X, y).coef_
    X[is_filled, :2] = value
    actual = estimator().fit(convert(X), y).coef_
    assert_allclose(actual, [expected[0], -expected[0], *expected[1:3]], atol=2e-6)


def test_two_patterns_of_fill_values():
    X, y = make_regression_data(300, 4)
    X[:5, 0], X[:5, 1], X[5:9, 1:3] = 9.97e36, -9999, 9.97e36
    equivalent_X = np.c_[X[:, 1] - X[:, 2], X[:, 3], X[:, :2] > 1e9]
    expected = LADRegressor().fit(equivalent_X, y).coef_
    actual = LADRegressor().fit(X, y).coef_
    assert_allclose(actual, [0, expected[0], -expected[0], expected[1]], atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [1e10, 1e18, 9.97e36])
@pytest.mark.parametrize("rows", [[0], [0, 5]])
def test_fill_values_in_a_wide_x(regressor, rows, value, convert):
    X, y = make_regression_data(20, 40)
    X[rows, 1] = value
    assert_allclose(np.delete(regressor().fit(convert(X), y).predict(X) - y, rows), 0, atol=1e-6)


def make_radial_basis_data(basis_count, width):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(size=400))
    X = np.exp(-(((x[:, None] - np.linspace(0, 1, basis_count)) / width) ** 2))
    return X, np.sin(7 * x) + rng.normal(0, 0.1, 400)


@pytest.mark.parametrize(("basis_count", "width"), [(10, 0.1), (5, 0.02)])
def test_standard_errors_on_radial_basis_functions(basis_count, width):
    X, y = make_radial_basis_data(basis_count, width)
    model, Z = MRegressor(c=1e6).fit(X, y), np.c_[np.ones(400), X]
    variance = np.sum((y - model.predict(X)) ** 2) / (400 - Z.shape[1])
    expected = np.sqrt(variance * np.linalg.inv(Z.T @ Z).diagonal())
    assert_allclose(summary(model, X, y, cov="iid").stderr, expected, rtol=1e-6)


def test_ransac_on_radial_basis_functions():
    X, y = make_radial_basis_data(basis_count=20, width=0.05)
    assert np.abs(RANSACRegressor(random_state=0).fit(X, y).predict(X) - y).mean() < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_narrow_radial_basis_functions(seed):
    rng = np.random.default_rng(seed)
    X = np.exp(-(((rng.uniform(size=(400, 1)) - np.linspace(0, 1, 6)) / 0.03) ** 2))
    y = X @ rng.normal(0, 5, 6) + rng.normal(0, 0.3, 400)
    model = HuberRegressor().fit(X, y)
    assert huber.compute_optimality_gap(X, y, model.coef_, model.intercept_, model.scale_) < 1e-8
    model = LADRegressor().fit(X, y)
    assert quantile.compute_optimality_gap(X, y, model.coef_, model.intercept_) < 1e-10


def test_ill_scaled_columns():
    t = np.arange(3000.0)
    u, X = t / 3000, np.c_[t, t**2, t**3]
    y = 50 + 20 * u - 60 * u**2 + 45 * u**3 + np.random.default_rng(0).exponential(1, 3000)
    model = QuantileRegressor(quantile=0.1, alpha=0).fit(X, y)
    loss = 3000 * quantile.compute_objective(X, y, model.coef_, model.intercept_, quantile=0.1)
    assert loss == pytest.approx(288.30669, abs=1e-5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_polynomial_in_years(regressor, convert):
    rng = np.random.default_rng(0)
    t = rng.integers(-40, 40, 500)
    y = np.sin(t / 20) + rng.normal(0, 0.1, 500)
    centered, uncentered = (np.vander(t + origin, 5)[:, :-1].astype(float) for origin in (0, 1980))
    expected = regressor().fit(centered, y).predict(centered)
    assert_allclose(
        regressor().fit(convert(uncentered), y).predict(uncentered), expected, atol=1e-6
    )


def test_skewed_large_values():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(15, 2, (50, 1))
        y = X[:, 0] * rng.lognormal(0, 0.3, 50)
        model = HuberRegressor().fit(X, y)
        assert (
            huber.compute_optimality_gap(X, y, model.coef_, model.intercept_, model.scale_) < 1e-8
        )
        model = LADRegressor().fit(X, y)
        assert quantile.compute_optimality_gap(X, y, model.coef_, model.intercept_) < 1e-10


@pytest.mark.parametrize("sigma", [4, 7])
def test_rows_of_huge_leverage(regressor, sigma):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, coef = rng.lognormal(0, sigma, (600, 20)), rng.normal(size=20)
        model = regressor().fit(X, X @ coef + rng.normal(size=600))
        assert_allclose(model.coef_, coef, atol=1e-3)
        assert 0.5 < getattr(model, "scale_", 0.6) < 0.8


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_dependent_column_under_unequal_weights(regressor, convert):
    for seed in (64, 123, *range(20)):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 30))
        X[:, -1] = 3 * X[:, 0]
        y = X @ rng.normal(size=30) + rng.normal(size=200)
        coef = regressor().fit(convert(X), y, 10 ** rng.uniform(-4, 4, 200)).coef_
        assert coef[-1] == pytest.approx(3 * coef[0], abs=1e-9)


@pytest.mark.parametrize("tail_probability", [1e-15, 1e-300])
def test_extreme_quantiles_give_the_envelope(tail_probability):
    X, y = make_regression_data(60, 3, "integer")
    expected = QuantileRegressor(quantile=1e-5, alpha=1e-7).fit(X, y)
    model = QuantileRegressor(quantile=tail_probability, alpha=tail_probability / 100).fit(X, y)
    assert_allclose(get_coefficients(model), get_coefficients(expected), atol=1e-10)


def test_weak_ridge_selects_among_lad_optima():
    # Every coefficient from 1 to 2 has the same absolute errors, and σ is 0.
    X = np.r_[np.zeros(2000), np.ones(2)][:, None]
    y = np.r_[np.zeros(2000), 1, 2]
    for start in (-5, 2, 5):
        model = HuberRegressor(alpha=0.03, fit_intercept=False, warm_start=True)
        assert model.fit(X, start * X[:, 0]).fit(X, y).coef_[0] == pytest.approx(1)


@pytest.mark.parametrize("model", [HuberRegressor(), LADRegressor()])
def test_dummy_columns(model):
    rng = np.random.default_rng(0)
    category = rng.integers(0, 12, 300)
    X, y = np.eye(12)[category], 100 + 10 * category + rng.normal(size=300)
    assert np.sqrt(np.mean((model.fit(X, y).predict(X) - 100 - 10 * category) ** 2)) < 0.5
    assert model.coef_.sum() == pytest.approx(0, abs=1e-10)


def test_zero_weights(regressor):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 100)
    y = 2 * x + rng.normal(0, 0.1, 100)
    y[:60] = 50 - 3 * x[:60]
    model = regressor().fit(x[:, None], y, np.arange(100) >= 60)
    assert_allclose(
        get_coefficients(model), get_coefficients(regressor().fit(x[60:, None], y[60:]))
    )


def test_zero_spread():
    X = np.random.default_rng(0).normal(size=(200, 10))
    y = np.maximum(0, X.sum(axis=1) - 0.8)
    model = HuberRegressor().fit(X, y)
    assert huber.compute_optimality_gap(X, y, model.coef_, model.intercept_, model.scale_) < 1e-8


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t[:, None],
        lambda t: t[:, None].astype(np.uint64),
        lambda t: t[:, None].tolist(),
        lambda t: pd.DataFrame({"time": t, "other": np.cos(np.arange(len(t)))}),
        lambda t: pd.DataFrame({"time": pd.array(t, dtype="Int64")}),
    ],
)
def test_integer_timestamps(regressor, convert):
    timestamps = 1_700_000_000_000_000_000 + 100 * np.arange(50)
    actual_slope = regressor().fit(convert(timestamps), np.arange(50.0)).coef_[0]
    assert actual_slope == pytest.approx(0.01, rel=1e-12)
    actual_slope = regressor().fit(np.arange(50.0)[:, None], timestamps).coef_[0]
    assert actual_slope == pytest.approx(100, rel=1e-12)


@pytest.mark.parametrize("model", [HuberRegressor(), LADRegressor(), QuantileRegressor(alpha=1)])
def test_constant_x(model):
    model.fit(np.full((9, 1), 3.0), np.arange(9.0))
    assert model.coef_[0] == 0
    assert model.intercept_ == pytest.approx(4)
