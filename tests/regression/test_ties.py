"""Warnings about fits that tied rows determine."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

import robustfast as rf
from robustfast.exceptions import DuplicateRowsWarning, ZeroScaleWarning

HIGH_BREAKDOWN = [rf.MMRegressor, rf.LTSRegressor, partial(rf.RANSACRegressor, random_state=0)]
WITH_SCALE = [*HIGH_BREAKDOWN, rf.HuberRegressor, rf.MRegressor, partial(rf.MRegressor, "bisquare")]


def get_slope(model):
    return getattr(model, "estimator_", model).coef_[0]


def make_line(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(5, 10, (500, 1))
    return X, 30 - 2 * X[:, 0] + rng.normal(size=500)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("estimator", HIGH_BREAKDOWN)
def test_placeholder_rows_are_rejected_or_counted(estimator, seed, convert, recwarn):
    X, y = make_line(seed)
    X[:200], y[:200] = 0, 0
    slope = get_slope(estimator().fit(convert(X), y))
    if slope != pytest.approx(-2, abs=0.15):
        warning = recwarn.pop(DuplicateRowsWarning)
        assert str(warning.message).startswith("200 of 500 rows are identical")
        assert warning.filename == __file__
    assert len(recwarn) == 0


@pytest.mark.parametrize("estimator", HIGH_BREAKDOWN)
def test_placeholder_rows_that_constrain_one_weak_coefficient(estimator, recwarn):
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(20, 70, 400), rng.normal(50, 10, 400), rng.integers(1, 6, 400)]
    y = X @ [1, 0.5, 3] + rng.normal(0, 5, 400)
    X[:100], y[:100] = -999, -999
    model = estimator().fit(X, y)
    if getattr(model, "estimator_", model).coef_[2] != pytest.approx(3, abs=0.6):
        assert "100 of 400" in str(recwarn.pop(DuplicateRowsWarning).message)
    assert len(recwarn) == 0


def test_ransac_does_not_pass_on_warnings_about_its_subsets():
    X, y = make_line(0)
    X[::5] = 9.97e36
    model = rf.RANSACRegressor(rf.HuberRegressor(), min_samples=5, random_state=0).fit(X, y)
    assert get_slope(model) == pytest.approx(-2, abs=0.15)


def test_ransac_warns_about_a_second_target_that_is_mostly_zero():
    X, y = make_line(0)
    Y = np.c_[y, np.random.default_rng(0).poisson(0.3, len(y))]
    with pytest.warns(ZeroScaleWarning, match="all have y = 0"):
        rf.RANSACRegressor(random_state=0).fit(X, Y)


def test_duplicate_rows_are_listed_by_their_input_indices():
    X, y = make_line(0)
    X[3:270], y[3:270] = -999, -999
    with pytest.warns(DuplicateRowsWarning, match="indices 5, 6, 7, 8, 9 and 260 more"):
        rf.MMRegressor().fit(X, y, sample_weight=np.arange(500) >= 5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("estimator", HIGH_BREAKDOWN)
def test_duplicates_on_the_line_do_not_warn(estimator, seed):
    X, y = make_line(seed)
    X[:150], y[:150] = 0, 30
    assert get_slope(estimator().fit(X, y)) == pytest.approx(-2, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("estimator", WITH_SCALE)
def test_mostly_constant_y_is_fitted_or_warns(estimator, seed, recwarn):
    X = np.arange(500.0)[:, None]
    y = np.round(20 + 0.0016 * X[:, 0] + np.random.default_rng(seed).normal(0, 0.2, 500))
    if get_slope(estimator().fit(X, y)) < 0.001:
        warning = recwarn.pop(ZeroScaleWarning)
        assert f"{np.sum(y == 20)} of 500 rows all have y = 20" in str(warning.message)
        assert warning.filename == __file__
    assert len(recwarn) == 0
    assert get_slope(rf.MRegressor(scale=1).fit(X, y)) == pytest.approx(0.002, abs=0.0005)


@pytest.mark.parametrize("estimator", WITH_SCALE)
def test_counts_with_mostly_zeros_warn(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = rng.poisson(np.exp(2 + 0.3 * X[:, 0])) * (rng.random(500) > 0.75)
    with pytest.warns(ZeroScaleWarning, match="all have y = 0"):
        estimator().fit(X, y)


@pytest.mark.parametrize("estimator", WITH_SCALE)
def test_exact_line_with_outliers_does_not_warn(estimator):
    X = np.arange(100.0)[:, None]
    y = np.where(np.arange(100) % 10 == 5, -999, 2 * X[:, 0])
    assert get_slope(estimator().fit(X, y)) == pytest.approx(2)
