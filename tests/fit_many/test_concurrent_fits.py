"""The parallel loop of `fit_many` over calls of `fit`, which MM and LTS use."""

import signal
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import robustfast as rf
from robustfast._kernels.design import DataSets
from robustfast._solvers.multistart.search import count_concurrent_fits
from robustfast._threads import get_thread_count
from robustfast.exceptions import ZeroScaleWarning
from tests.fit_many.test_fit_many import assert_equals_own_fit, make_series

ESTIMATORS = [rf.MMRegressor(), rf.LTSRegressor()]


@pytest.fixture(autouse=True)
def loop_thread_counts(monkeypatch):
    """Request two threads on any machine, and record the thread count of each parallel loop."""
    thread_counts = []

    class RecordingDataSets(DataSets):
        def map_pending(self, function, thread_count):
            thread_counts.append(thread_count)
            super().map_pending(function, thread_count)

    monkeypatch.setattr("robustfast._fit_many.get_thread_count", lambda: 2)
    monkeypatch.setattr("robustfast._fit_many.DataSets", RecordingDataSets)
    return thread_counts


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("has_weights", [False, True])
def test_concurrent_fits_equal_single_fits(estimator, has_weights, loop_thread_counts):
    X, y = make_series((8,))
    y[3, 2:] = np.nan
    weights = np.random.default_rng(1).integers(0, 4, y.shape) if has_weights else [None] * 8
    result = rf.fit_many(estimator, X, y, sample_weight=weights if has_weights else None)
    assert loop_thread_counts == [2]
    assert np.isnan(result.coef[3]).all()
    assert not result.converged[3]
    for k in np.delete(np.arange(8), 3):
        assert_equals_own_fit(result, k, estimator, X, y[k], weights[k])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_unsorted_groups_equal_single_fits(convert, loop_thread_counts):
    X, y = make_series((), 400)
    groups = np.random.default_rng(1).integers(0, 4, 400)
    result = rf.fit_many(rf.MMRegressor(), convert(X), y, groups=groups)
    assert loop_thread_counts == [2]
    for k in range(4):
        assert_equals_own_fit(result, k, rf.MMRegressor(), convert(X[groups == k]), y[groups == k])


def test_only_a_large_group_has_its_own_threads(monkeypatch):
    X, y = make_series((), 140_000)
    groups, fit, thread_counts = np.minimum(np.arange(140_000) // 60, 3), rf.MMRegressor.fit, {}

    def record_thread_count(self, X, y):
        thread_counts[len(y) > 60] = get_thread_count()
        return fit(self, X, y)

    record_thread_count.__module__ = fit.__module__
    monkeypatch.setattr(rf.MMRegressor, "fit", record_thread_count)
    assert rf.fit_many(rf.MMRegressor(), X, y, groups=groups).converged.all()
    assert thread_counts == {False: 1, True: get_thread_count()}


@pytest.mark.parametrize(
    ("row_count", "column_count", "n_starts"), [(20, 1, None), (60, 3, 20), (120, 5, 1_000_000)]
)
def test_very_short_and_long_fits_are_not_concurrent(row_count, column_count, n_starts):
    assert count_concurrent_fits(row_count, column_count, n_starts) == 1


def test_random_state_instance_gives_each_fit_the_same_seed():
    X, y = make_series((4,))
    estimator = rf.LTSRegressor(random_state=np.random.RandomState(5), reweight=False)
    result = rf.fit_many(estimator, X, y)
    for k, rows in enumerate(~np.isnan(y)):
        assert_allclose(result.coef[k], clone(estimator).fit(X[rows], y[k, rows]).coef_, rtol=1e-12)


def test_error_names_the_first_invalid_data_set():
    X, y = make_series((12,))
    y[5:, 0] = np.inf
    with pytest.raises(ValueError, match=r"y contains infinity(.|\n)*index \(5,\)"):
        rf.fit_many(rf.MMRegressor(), X, y)


def test_warning_filters_apply_in_all_threads():
    X, y = make_series((6,))
    y[:, :45] = 0
    with pytest.warns(ZeroScaleWarning) as record:
        result = rf.fit_many(rf.MMRegressor(), X, y)
    assert len(record) == 6
    assert_array_equal(result.scale, 0)
    with warnings.catch_warnings(action="error"), pytest.raises(ZeroScaleWarning):
        rf.fit_many(rf.MMRegressor(), X, y)


def test_memory_does_not_grow_with_the_fit_count():
    def measure_peak_size(fit_count):
        X, y = make_series((fit_count,))
        tracemalloc.start()
        rf.fit_many(rf.MMRegressor(), X, y)
        peak_size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_size

    # The peak varies by up to a factor of two, with the overlap of the two threads' fits.
    assert measure_peak_size(100) < 3 * measure_peak_size(4)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_signal_interrupts_the_loop(estimator):
    X, y = make_series(())
    y = np.broadcast_to(y, (200_000, 60))  # These fits would take minutes.
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            rf.fit_many(estimator, X, y)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)
