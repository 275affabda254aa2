"""`fit_many`, against the estimators' own fits."""

import pickle
import signal
import tracemalloc

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import robustfast as rf
from robustfast.exceptions import ConvergenceWarning, LeverageWarning
from tests.conditioning.designs import DESIGNS, make_dataset

BATCHED_ESTIMATORS = [
    rf.HuberRegressor(),
    rf.HuberRegressor(epsilon=2, fit_intercept=False),
    rf.LADRegressor(),
    rf.QuantileRegressor(quantile=0.9),
    rf.MRegressor(),
    rf.MRegressor("bisquare"),
    rf.MRegressor("huber", scale=2),
]
ESTIMATORS = [
    *BATCHED_ESTIMATORS,
    rf.HuberRegressor(alpha=3),
    rf.QuantileRegressor(alpha=0.05),
    rf.MMRegressor(n_starts=50),
    rf.LTSRegressor(n_starts=50),
]


def make_series(shape, row_count=60, column_count=3, seed=0):
    """Return a shared X, and y of shape (*shape, row_count) with outliers and 20% missing."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    y = rng.normal(size=(*shape, column_count)) @ X.T + rng.standard_t(2, (*shape, row_count))
    return X, np.where(rng.random(y.shape) < 0.2, np.nan, y)


def assert_equals_own_fit(result, index, estimator, X, y, weights=None):
    rows = ~np.isnan(y)
    expected = clone(estimator).fit(X[rows], y[rows], None if weights is None else weights[rows])
    tolerances = {"rtol": 1e-6, "atol": 1e-6 * np.abs(expected.coef_).max()}
    assert_allclose(result.coef[index], expected.coef_, **tolerances)
    assert_allclose(result.intercept[index], expected.intercept_, **tolerances)
    assert_allclose(result.scale[index], getattr(expected, "scale_", np.nan), rtol=1e-6)
    assert result.n[index] == (rows if weights is None else rows & (weights > 0)).sum()
    assert result.converged[index]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("column_count", [1, 9])
def test_stacked_fits_equal_single_fits(estimator, has_weights, column_count):
    X, y = make_series((2, 3), 90, column_count)
    weights = np.random.default_rng(1).integers(0, 4, y.shape) if has_weights else None
    result = rf.fit_many(estimator, X, y, sample_weight=weights)
    assert (result.coef.shape, result.groups) == ((2, 3, column_count), None)
    for index in np.ndindex(2, 3):
        row_weights = weights[index] if has_weights else None
        assert_equals_own_fit(result, index, estimator, X, y[index], row_weights)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_unsorted_groups_equal_single_fits(estimator):
    X, y = make_series((), 400)
    rng = np.random.default_rng(1)
    groups, weights = rng.choice(["b", "a", "d", "c"], 400), rng.uniform(500, 3000, 400)
    result = rf.fit_many(estimator, X, y, sample_weight=weights, groups=groups)
    assert result.groups.tolist() == ["a", "b", "c", "d"]
    for k, label in enumerate(result.groups):
        rows = groups == label
        assert_equals_own_fit(result, k, estimator, X[rows], y[rows], weights[rows])


@pytest.mark.filterwarnings("ignore::robustfast.exceptions.LeverageWarning")
@pytest.mark.parametrize("estimator", [rf.HuberRegressor(), rf.LADRegressor(), rf.MRegressor()])
@pytest.mark.parametrize("design", DESIGNS)
def test_corpus_predictions_equal_those_of_single_fits(estimator, design):
    dataset = make_dataset(design, 0)
    X, y, rows = dataset.X, dataset.y, dataset.is_valid_row
    actual = rf.fit_many(estimator, X, [y], sample_weight=dataset.weights).predict(X)[0]
    expected = clone(estimator).fit(X, y, dataset.weights).predict(X)
    assert_allclose(actual[rows], expected[rows], rtol=0, atol=1e-5 * dataset.noise_scale)


@pytest.mark.parametrize("estimator", BATCHED_ESTIMATORS)
def test_ordinary_data_stays_in_the_kernel_for_any_thread_count(estimator, monkeypatch):
    X, y = make_series((200,))
    monkeypatch.setattr("robustfast._conditioning.problem.Problem.__init__", None)
    with threadpool_limits(1):
        expected = rf.fit_many(estimator, X, y)
    assert_array_equal(rf.fit_many(estimator, X, y).coef, expected.coef)


@pytest.mark.parametrize("estimator", [rf.HuberRegressor(), rf.LADRegressor(), rf.MRegressor()])
def test_awkward_data_sets_disturb_no_other(estimator):
    X, y = make_series((8,))
    X = np.repeat(X[None], 8, axis=0)
    y[0], y[1, 3:] = np.nan, np.nan
    y[2, 9:] = np.nan
    X[3, :, 2] = X[3, :, 0]
    X[4, :, 1] = 7
    y[5, :3] = 9.97e36
    X[6, np.isnan(y[6])] = np.nan
    result = rf.fit_many(estimator, X, y)
    assert np.isnan(np.c_[result.coef, result.intercept, result.scale][:2]).all()
    assert not result.converged[:2].any()
    assert result.n[0] == 0
    for k in range(2, 8):
        assert_equals_own_fit(result, k, estimator, X[k], y[k])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_axis_and_mask(axis, dtype):
    X, y = make_series((4, 5))
    y, weights = y.astype(dtype), np.linspace(1, 2, 60)
    expected = rf.fit_many(rf.HuberRegressor(), X, y.astype(float), sample_weight=weights)
    moved = np.moveaxis(y, -1, axis).copy()
    masked = np.ma.array(np.nan_to_num(moved, nan=-999), mask=np.isnan(moved))
    for values in (moved, masked, dask.array.from_array(masked)):
        actual = rf.fit_many(rf.HuberRegressor(), X, values, sample_weight=weights, axis=axis)
        assert_array_equal(actual.coef, expected.coef)
    assert_array_equal(actual.predict(X), np.moveaxis(expected.predict(X), -1, axis))
    assert_allclose(actual.predict(np.broadcast_to(X, (4, 5, 60, 3))), actual.predict(X))


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
def test_long_table(create_frame):
    X, y = make_series((), 200, 2)
    table = create_frame({"a": X[:, 0], "n": X[:, 1], "y": y, "shop": ["v", "u"] * 100})
    result = rf.fit_many(rf.LADRegressor(), table[["a", "n"]], table["y"], groups=table["shop"])
    frame = pickle.loads(pickle.dumps(result)).to_frame()
    assert list(frame.columns) == ["intercept", "a", "n_coef", "scale", "n", "converged"]
    assert frame.loc["v", "a"] == result.coef[1, 0]
    all_predictions = result.predict(table[["a", "n"]])
    assert_allclose(all_predictions, result.coef @ X.T + result.intercept[:, None])
    actual = result.predict(table[["a", "n"]][:3], groups=["v", "u", "unseen"])
    assert_allclose(actual, [all_predictions[1, 0], all_predictions[0, 1], np.nan])
    with pytest.raises(ValueError, match="feature names"):
        result.predict(table[["n", "a"]])


@pytest.mark.parametrize(
    "convert", [pd.Series, pl.Series, list, lambda days: np.array(days, "M8[D]")]
)
def test_dates_of_any_type_are_the_same_labels(convert):
    X, y = make_series(())
    times = pd.date_range("2020", periods=2).repeat(30)
    result = rf.fit_many(rf.LADRegressor(), X, y, groups=convert(times.date.tolist()))
    assert np.isfinite(result.predict(X, times)).all()
    assert_array_equal(result.predict(X, times.date), result.predict(X, times))


def test_frame_of_stacked_fits_is_indexed_by_the_axes():
    result = rf.fit_many(rf.LADRegressor(), *make_series((2, 3)))
    assert result.to_frame().loc[(1, 2), "x1"] == result.coef[1, 2, 1]


def test_sparse_X_equals_dense_X():
    X, y = make_series((), 200)
    groups = np.arange(200) % 3
    actual, expected = (
        rf.fit_many(rf.LADRegressor(), values, y, groups=groups)
        for values in (sparse.csr_array(X), X)
    )
    assert_allclose(actual.coef, expected.coef)
    assert_allclose(actual.predict(sparse.csr_matrix(X), groups), expected.predict(X, groups))


def test_no_data_sets():
    result = rf.fit_many(rf.LADRegressor(), *make_series((0,)))
    assert (result.coef.shape, result.predict(np.ones((5, 3))).shape) == ((0, 3), (0, 5))


def test_unconverged_fits_cause_one_warning():
    with pytest.warns(ConvergenceWarning, match="5 of 5 fits") as record:
        result = rf.fit_many(rf.MRegressor(max_iter=2), *make_series((5,)))
    assert [warning.filename for warning in record] == [__file__]
    assert not result.converged.any()


def test_code_in_X_causes_the_estimators_warning():
    X, y = make_series((), 2000, seed=2)
    X[0, 0], y[0] = -9999, 0
    with pytest.warns(LeverageWarning):
        rf.fit_many(rf.HuberRegressor(), X, y)


def test_subclass_keeps_its_fit():
    class Doubled(rf.LADRegressor):
        def fit(self, X, y):
            return super().fit(X, 2 * y)

    X, y = make_series((2,))
    assert_allclose(
        rf.fit_many(Doubled(), X, y).coef, 2 * rf.fit_many(rf.LADRegressor(), X, y).coef
    )


def test_memory_beyond_the_result_does_not_grow():
    X, y = make_series((2000,), 200)
    tracemalloc.start()
    result = rf.fit_many(rf.HuberRegressor(), X, y)
    peak_size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.coef.nbytes < peak_size < y.nbytes / 5


def test_signal_interrupts_the_loop():
    X, y = make_series((), 500)
    # These fits would take minutes.
    y = np.broadcast_to(y, (3_000_000, 500))
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            rf.fit_many(rf.HuberRegressor(), X, y)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimator": rf.HuberRegressor}, "instance"),
        ({"estimator": rf.RANSACRegressor()}, "linear regressor"),
        ({"estimator": rf.HuberRegressor(epsilon=0)}, "epsilon"),
        ({"estimator": rf.QuantileRegressor(quantile=[0.1, 0.9])}, "one quantile"),
        ({"axis": 0}, "2 rows along axis 0"),
        ({"axis": 2}, "axis 2 is out of bounds"),
        ({"axis": None}, "axis must be an integer"),
        ({"X": np.ones(60)}, "2D array"),
        ({"X": np.ones((3, 60, 1))}, "X has shape"),
        ({"X": np.full((60, 1), np.nan)}, r"X contains NaN(.|\n)*index \(0,\)"),
        ({"y": np.full((2, 60), np.inf)}, "y contains infinity"),
        ({"y": 1.0}, "at least one axis"),
        ({"groups": np.arange(60)}, "one axis if groups"),
        ({"y": np.ones(60), "groups": [1, 2]}, "groups has shape"),
        ({"sample_weight": np.ones(59)}, "sample_weight must have shape"),
        ({"sample_weight": -np.ones(60)}, "Negative"),
    ],
)
def test_invalid_input_raises(changes, message):
    X, y = make_series((2,))
    with pytest.raises((TypeError, ValueError), match=message):
        rf.fit_many(**{"estimator": rf.HuberRegressor(), "X": X, "y": y} | changes)
