"""Clusters, fill values, units, dependent and discrete columns, containers and bad input."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from robustfast import EllipticEnvelope, MinCovDet
from tests.reference.mcd import compute_log_determinant

RANK_WARNING = "The covariance matrix .* is not full rank"


def make_cluster_data(row_count=600, column_count=3, fraction=0.2, shift=10, spread=1, seed=0):
    """Return normal rows, of which the first `fraction` form a cluster, and their mask."""
    X = np.random.default_rng(seed).normal(size=(row_count, column_count))
    is_outlier = np.arange(row_count) < fraction * row_count
    X[is_outlier] = shift + spread * X[is_outlier]
    return X, is_outlier


def assert_separates(model, is_outlier):
    assert not model.support_[is_outlier].any()
    assert model.support_[~is_outlier].mean() > 0.93


@pytest.mark.parametrize("seed", range(10))
def test_cluster_that_needs_many_starts(seed):
    X, is_outlier = make_cluster_data(400, 10, 0.3, seed=1)
    model = MinCovDet(random_state=seed).fit(X)
    assert_separates(model, is_outlier)
    assert compute_log_determinant(X[model.raw_support_]) == pytest.approx(-2.65, abs=0.005)


@pytest.mark.parametrize(
    "arguments",
    [
        (1000, 1, 0.4),
        (200, 3, 0.45),
        (1500, 25, 0.4),
        (30_000, 5, 0.48),
        (400, 10, 0.35, 5, 0.1),
        (1000, 10, 0.4, -9999, 0),
        (1000, 20, 0.1, 3, 0),
        (1000, 5, 0.3, 9.97e36, 0),
        (1000, 5, 0.3, -1.7e308, 0),
        (1000, 1, 0.3, -1.7e308, 0),
    ],
    ids=str,
)
def test_clusters_and_rows_of_fill_values(arguments):
    for seed in range(3):
        X, is_outlier = make_cluster_data(*arguments, seed=seed)
        assert_separates(MinCovDet(random_state=seed).fit(X), is_outlier)


def test_scattered_fill_values_in_float32():
    rng = np.random.default_rng(0)
    is_filled = rng.random((1000, 8)) < 0.05
    X = np.where(is_filled, 9.97e36, rng.normal(size=(1000, 8))).astype(np.float32)
    assert_separates(MinCovDet(random_state=0).fit(X), is_filled.any(axis=1))


@pytest.mark.parametrize(
    ("units", "origins"), [(1e-4, 0), ([1e9, 1], 0), ([1e-100, -1e100], 0), (1, [1.7e9, -1e6])]
)
def test_units_and_origins(units, origins):
    X = np.random.default_rng(0).normal(size=(300, 2))
    X[:30, 1] += 10
    expected = MinCovDet(random_state=0).fit(X)
    actual = MinCovDet(random_state=0).fit(X * units + origins)
    assert not actual.support_[:30].any()
    assert_array_equal(actual.raw_support_, expected.raw_support_)
    assert_allclose(actual.dist_, expected.dist_, atol=1e-4)
    assert_allclose(actual.precision_ * np.outer(units, units), expected.precision_, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("weights", [[0, 0, 0], [0, 1, 0], [1, 1, 1]], ids=str)
def test_dependent_column_changes_no_inlier(weights, dtype):
    X = make_cluster_data()[0] + [1000, 0, 0]
    expected = MinCovDet(support_fraction=0.6, random_state=0).fit(X)
    extended = np.c_[X @ weights + 0.1, X].astype(dtype)
    with pytest.warns(UserWarning, match=RANK_WARNING):
        actual = MinCovDet(support_fraction=0.6, random_state=0).fit(extended)
    assert_array_equal(actual.support_, expected.support_)
    assert_allclose(actual.dist_, expected.dist_, rtol=1e-3, atol=1e-2)
    assert_allclose(actual.precision_, np.linalg.pinv(actual.covariance_, rtol=1e-7), atol=1e-4)
    assert actual.mahalanobis(extended[-1:] + np.eye(4)[0]) > 1e4


def test_rows_off_an_exact_fit_are_outliers():
    x, is_outlier = np.random.default_rng(0).normal(size=200), np.arange(200) < 50
    X = np.c_[x, 2 * x + 0.01 * is_outlier * np.cos(np.arange(200) % 7)]
    model = EllipticEnvelope(contamination=0.25, random_state=0).fit(X)
    assert_separates(model, is_outlier)
    assert_array_equal(model.predict(X) == -1, is_outlier)


DISCRETE_COLUMNS = {
    "balanced dummy": lambda rng, n: rng.random(n) < 0.5,
    "dummy": lambda rng, n: rng.random(n) < 0.45,
    "rare dummy": lambda rng, n: rng.random(n) < 0.05,
    "ten dummies": lambda rng, n: rng.random((n, 10)) < 0.3,
    "one-hot": lambda rng, n: np.eye(5)[rng.integers(5, size=n)],
    "ratings": lambda rng, n: rng.choice(5, (n, 2), p=[0.05, 0.05, 0.1, 0.25, 0.55]),
    "counts": lambda rng, n: rng.poisson(0.5, n),
}


@pytest.mark.filterwarnings(f"ignore:{RANK_WARNING}")
@pytest.mark.parametrize("name", DISCRETE_COLUMNS)
def test_levels_of_discrete_columns_are_not_outliers(name):
    for seed in range(3):
        X, is_outlier = make_cluster_data(seed=seed)
        X = np.c_[X, DISCRETE_COLUMNS[name](np.random.default_rng(seed + 10), len(X))]
        X[-5:, -1], is_outlier[-5:] = -9999, True
        model = MinCovDet(random_state=seed).fit(X)
        assert_separates(model, is_outlier)
        assert np.diag(model.covariance_).min() > 0.02


@pytest.mark.parametrize("fill_value", [-9999, 9.97e36])
def test_fill_values_that_outnumber_a_level(fill_value):
    X, is_outlier = make_cluster_data(fraction=0.15, shift=0)
    X[:, 0] = np.where(is_outlier, fill_value, np.arange(600) % 10 == 0)
    assert_separates(MinCovDet(random_state=0).fit(X), is_outlier)


def test_raw_estimates_are_the_exact_fit_to_a_dummy():
    X = np.c_[make_cluster_data()[0], np.arange(600) % 4 == 0]
    model = MinCovDet(random_state=0).fit(X)
    assert not X[model.raw_support_, -1].any()
    assert_allclose(model.raw_covariance_, np.cov(X[model.raw_support_].T, bias=True))


@pytest.mark.filterwarnings(f"ignore:{RANK_WARNING}")
@pytest.mark.parametrize("shape", [(2, 1), (3, 1), (2, 2), (4, 3), (5, 40)])
def test_few_rows_are_all_inliers(shape):
    X = np.random.default_rng(0).normal(size=shape)
    model = MinCovDet().fit(X)
    assert model.support_.all()
    assert_allclose(model.location_, X.mean(axis=0))


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.DataFrame, np.ndarray.tolist, np.asfortranarray, np.int32, np.float32],
)
def test_containers(convert):
    X = np.round(100 * make_cluster_data()[0])
    expected = EllipticEnvelope(random_state=0).fit(X)
    actual = EllipticEnvelope(random_state=0).fit(convert(X))
    assert_array_equal(actual.decision_function(convert(X)), expected.decision_function(X))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([[0, 1], [np.nan, 2], [3, 4]], ValueError, "contains NaN"),
        ([[0, 1]], ValueError, "minimum of 2"),
        ([[1, 1]] * 7 + [[0, 3], [4, 5]], ValueError, "6 of the 9 rows of X are identical"),
        (np.ma.masked_equal(np.eye(3), 1), ValueError, "masked"),
        (sparse.csr_array(np.eye(3)), TypeError, "dense data is required"),
        (1e200 * make_cluster_data()[0], ValueError, "covariance of the 302 rows .* overflows"),
        (1e-200 * make_cluster_data()[0], ValueError, "inverse of the covariance of X overflows"),
    ],
)
def test_bad_input_changes_nothing(X, error, message):
    model = MinCovDet()
    with pytest.raises(error, match=message):
        model.fit(X)
    assert vars(model) == vars(MinCovDet())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_stored_estimators():
    path = Path(__file__).parents[1] / "stored" / "0.3.0-covariance.pickle"
    X, mcd, envelope, display = pickle.loads(path.read_bytes())
    assert_allclose(mcd.mahalanobis(X), mcd.dist_)
    assert_allclose(mcd.get_precision() @ mcd.covariance_, np.eye(2), atol=1e-12)
    assert_allclose(envelope.decision_function(X), -envelope.dist_ - envelope.offset_)
    assert_allclose(display.distances**2, mcd.dist_)
