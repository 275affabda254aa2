"""Selection and sorting, against a full sort by NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from robustfast._kernels.selection import (
    compute_median,
    compute_median_and_mad,
    run_collect_largest,
    run_find_order_statistic,
    run_scalar_selection,
    run_select_by_weight,
    run_select_close_ranks,
    run_sort_columns,
    run_sort_distinct,
    run_vectorized_selection,
)
from tests.datasets import SERIES_KINDS, make_series_data

VALUE_GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "ascending": lambda rng, n: np.arange(float(n)),
    "descending": lambda rng, n: -np.arange(float(n)),
    "tied": lambda rng, n: rng.normal(size=n).round(),
    "binary": lambda rng, n: 1.0 * (rng.random(n) < 0.5),
    "constant": lambda rng, n: np.full(n, 2.5),
    "half zeros": lambda rng, n: rng.normal(size=n).clip(min=0),
    "infinite": lambda rng, n: rng.normal(size=n) + rng.choice([-np.inf, 0, np.inf], n),
}

value_kinds = st.sampled_from(list(VALUE_GENERATORS))
# The base case ends at 10, 20 or 40 values, depending on the CPU level, and the pivot rule
# changes at 100.
sizes = st.integers(1, 45) | st.integers(95, 105) | st.integers(1, 2000)
seeds = st.integers(0, 999)


def make_values(n, kind, seed=0):
    return VALUE_GENERATORS[kind](np.random.default_rng(seed), n)


def assert_order_statistics(values, ranks, center=None, thread_count=1):
    original = values.copy()
    keys = np.sort(values.astype(float) if center is None else abs(values.astype(float) - center))
    for rank in ranks:
        actual = run_find_order_statistic(values, center, rank, thread_count)
        assert actual["value"] == keys[rank]
        assert actual["lower_count"] == np.count_nonzero(keys < keys[rank])
        assert actual["equal_count"] == np.count_nonzero(keys == keys[rank])
        if rank + 1 < len(keys):
            assert actual["next_value"] == keys[rank + 1]
    assert_array_equal(values, original)


@given(sizes, value_kinds, seeds, st.floats(0, 0.999), st.sampled_from([0, 1, 2.5]))
def test_scalar_selection(n, kind, seed, fraction, center):
    values, rank = make_values(n, kind, seed), int(fraction * n)
    actual_value, actual_deviation = run_scalar_selection(values, rank, center, fraction)
    assert actual_value == np.sort(values)[rank]
    deviations = sorted(abs(values[values != center] - center)) or [0]
    assert actual_deviation == deviations[int(fraction * len(deviations))]


@pytest.mark.parametrize("nan_step", [1, 2, 7])
def test_scalar_selection_terminates_on_nan(nan_step):
    values = make_values(100, "normal")
    values[::nan_step] = np.nan
    actual, _ = run_scalar_selection(values, 50, center=0, fraction=0.5)
    assert np.isnan(actual) or actual in values


@pytest.mark.parametrize("kind", VALUE_GENERATORS)
def test_vectorized_selection_of_every_rank(kind):
    for n in [*range(1, 130), 50_001]:
        values = make_values(n, kind)
        assert_array_equal(run_vectorized_selection(values, np.arange(n))[0], np.sort(values))


@given(sizes, value_kinds, seeds, st.lists(st.floats(0, 0.999), min_size=1, max_size=6))
def test_vectorized_selection_of_some_ranks(n, kind, seed, fractions):
    values, ranks = make_values(n, kind, seed), (np.sort(fractions) * n).astype(np.intp)
    actual_values, actual_median = run_vectorized_selection(values, ranks)
    assert_array_equal(actual_values, np.sort(values)[ranks])
    with np.errstate(invalid="ignore"):  # The middle values can be -inf and inf.
        assert_array_equal(actual_median, np.median(values))


@pytest.mark.parametrize("kind", VALUE_GENERATORS)
@pytest.mark.parametrize(("n", "thread_count"), [(2999, 1), (3000, 1), (140_001, 2)])
def test_select_close_ranks(n, thread_count, kind):
    values = make_values(n, kind)
    expected = np.sort(values)
    for quantiles in [0], [1], [0.5], [0.4, 0.5, 0.5, 0.6], [0, 1], np.linspace(0.3, 0.4, 9):
        ranks = (np.array(quantiles) * (n - 1)).astype(np.intp)
        assert_array_equal(run_select_close_ranks(values, ranks, thread_count), expected[ranks])


@given(st.lists(st.floats(allow_nan=False), unique=True, max_size=120))
def test_sort_distinct_of_arbitrary_floats(values):
    assert run_sort_distinct(np.array(values), thread_count=1).tolist() == sorted(values)


@pytest.mark.parametrize("kind", ["normal", "ascending", "descending"])
@pytest.mark.parametrize(
    ("n", "thread_count"),
    [(41, 2), (1000, 1), (4095, 2), (4096, 2), (20_001, 1), (20_001, 3), (140_000, 32)],
)
def test_sort_distinct_of_long_vectors(n, thread_count, kind):
    values = make_values(n, kind)
    assert_array_equal(run_sort_distinct(values, thread_count), np.sort(values))


@pytest.mark.parametrize("kind", VALUE_GENERATORS)
@pytest.mark.parametrize("column_count", [8, 24])
def test_sort_columns(column_count, kind):
    for n in range(1, 70):
        matrix = make_values(n * column_count, kind).reshape(n, column_count)
        expected = np.sort(matrix, axis=0)
        run_sort_columns(matrix)
        assert_array_equal(matrix, expected)


@given(
    sizes | st.integers(2995, 3010) | st.integers(3000, 9000),
    value_kinds,
    seeds,
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([None, 0.0, 0.3]),
)
def test_order_statistics(n, kind, seed, dtype, center):
    ranks = [0, n - 1, *np.random.default_rng(seed).integers(n, size=4)]
    assert_order_statistics(make_values(n, kind, seed).astype(dtype), ranks, center)


@pytest.mark.parametrize("kind", ["tied", "binary", "half zeros", "infinite"])
def test_order_statistics_at_the_boundaries_of_ties(kind):
    values = make_values(5003, kind)
    _, starts, counts = np.unique(np.sort(values), return_index=True, return_counts=True)
    boundaries = np.r_[starts[counts > 1], (starts + counts)[counts > 1]]
    ranks = np.add.outer(boundaries, [-2, -1, 0, 1]).clip(0, len(values) - 1)
    assert_order_statistics(values, np.unique(ranks))


@pytest.mark.parametrize("kind", VALUE_GENERATORS)
@pytest.mark.parametrize("thread_count", [1, 2, 3])
def test_order_statistics_of_long_vectors(thread_count, kind):
    n = 200_003
    ranks = [0, 1, n // 4, n // 2, n - 2, n - 1]
    assert_order_statistics(make_values(n, kind), ranks, thread_count=thread_count)


def test_order_statistics_of_every_rank():
    assert_order_statistics(make_values(3001, "normal"), range(3001))


def get_sample_indices(n):
    """Return the indices that `_estimate_bracket` samples."""
    sample_size = int(4 * np.sqrt(n))
    bits = np.arange(1, sample_size + 1, dtype=np.uint32) * np.uint32(2654435761)
    bits = (bits ^ (bits >> 16)) * np.uint32(2246822519)
    bits = (bits ^ (bits >> 13)) * np.uint32(3266489917)
    jitter = ((bits ^ (bits >> 16)) >> 1) / 2**31
    return ((np.arange(sample_size) + jitter) * (n / sample_size)).astype(int)


@pytest.mark.parametrize("kind", ["normal", "tied", "constant"])
@pytest.mark.parametrize("offset", [-100, 100])
def test_order_statistics_when_the_bracket_misses_the_rank(offset, kind):
    values = make_values(3001, kind)
    values[get_sample_indices(3001)] += offset
    assert_order_statistics(values, range(0, 3001, 5))


@pytest.mark.parametrize("kind", SERIES_KINDS)
@pytest.mark.parametrize("n", [1, 2, 77, 3000, 3001, 200_002])
def test_median_and_mad(n, kind):
    y = make_series_data(n, kind)[1]
    median, mad = compute_median_and_mad(y, thread_count=2)
    assert median == compute_median(y, thread_count=2) == np.median(y)
    assert mad == np.median(abs(y - median))


@pytest.mark.parametrize("n", [5, 10_001])
@pytest.mark.parametrize("index", [0, 3, -1, slice(None, None, 2)])
def test_median_and_mad_propagate_nan(n, index):
    y = np.arange(float(n))
    y[index] = np.nan
    assert np.isnan(compute_median_and_mad(y, thread_count=1)).all()


@given(
    st.sampled_from(list(VALUE_GENERATORS)),
    st.integers(1, 600),
    st.floats(0, 1),
    st.integers(0, 99),
)
def test_select_by_weight_equals_a_cumulative_sum(kind, n, fraction, seed):
    rng = np.random.default_rng(seed)
    values, weights = VALUE_GENERATORS[kind](rng, n), rng.integers(1, 5, n).astype(float)
    target_weight, order = round(fraction * weights.sum()), np.argsort(values)
    index = np.searchsorted(np.cumsum(weights[order]), target_weight, side="right")
    value = values[order][min(index, n - 1)]
    assert run_select_by_weight(values, weights, target_weight) == {
        "value": value,
        "lower_weight": weights[values < value].sum(),
        "equal_weight": weights[values == value].sum(),
        "next_value": values[values > value].min(initial=np.inf),
    }


@given(
    st.sampled_from(list(VALUE_GENERATORS)), st.integers(40, 600), st.integers(1, 40),
    st.integers(0, 99),
)  # fmt: skip
def test_collect_largest_keeps_the_largest_values_and_their_ties(kind, n, count, seed):
    values = VALUE_GENERATORS[kind](np.random.default_rng(seed), n)
    actual = run_collect_largest(values, count)
    assert len(actual) >= count
    assert_array_equal(actual, values[values >= actual.min()])


def test_collect_largest_discards_most_values():
    assert len(run_collect_largest(np.random.default_rng(0).normal(size=250), 13)) < 50
