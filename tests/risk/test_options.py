"""Sample weights, groups, axes and missing values."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from robustfast import chi2_dro, cvar
from robustfast.exceptions import SmallBatchWarning
from tests.reference import risk as reference
from tests.risk.test_risk import ALPHAS, LOSS_KINDS, make_losses

WEIGHT_KINDS = ["none", "counts", "survey", "heavy-tailed"]

ignore_small_batches = pytest.mark.filterwarnings("ignore::robustfast.exceptions.SmallBatchWarning")
pytestmark = pytest.mark.parametrize("risk", [cvar, chi2_dro])


def make_options(n, weight_kind, group_count, seed):
    rng = np.random.default_rng([seed, 1])
    weights = {
        "none": None,
        "counts": np.r_[1, rng.integers(0, 4, n - 1)] / 4,
        "survey": rng.uniform(500, 3000, n),
        "heavy-tailed": rng.lognormal(0, 3, n),
    }[weight_kind]
    groups = rng.integers(-1, group_count - 1, n) if group_count else None
    return {"sample_weight": weights, "groups": groups}


@ignore_small_batches
@settings(max_examples=300)
@given(
    st.integers(1, 30), st.sampled_from(LOSS_KINDS), st.sampled_from(WEIGHT_KINDS),
    st.integers(0, 3), st.integers(0, 999), st.sampled_from(ALPHAS) | st.floats(0.01, 1),
    st.sampled_from([0, 0.1, 0.2, 0.5, 0.999999]),
)  # fmt: skip
def test_equals_direct_minimization(risk, n, kind, weight_kind, group_count, seed, alpha, eps):
    losses, options = make_losses(n, kind, seed), make_options(n, weight_kind, group_count, seed)
    value, gradient = risk(losses, alpha, eps, **options, return_grad=True)
    expected = getattr(reference, risk.__name__)(losses, alpha, eps, **options)
    tolerance = 1e-10 * (gradient @ abs(losses)) + 1e-17
    assert value == pytest.approx(expected, rel=0, abs=tolerance)
    assert gradient @ losses == pytest.approx(expected, rel=0, abs=tolerance)
    assert gradient.min() >= 0
    assert gradient.sum() == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("kind", LOSS_KINDS)
@pytest.mark.parametrize("n", [50, 120_001])
def test_integer_weights_equal_repeated_losses(risk, kind, n):
    losses, counts = make_losses(n, kind), np.random.default_rng(1).integers(0, 4, n)
    actual = risk(losses, 0.3, sample_weight=counts)
    assert actual == pytest.approx(risk(np.repeat(losses, counts), 0.3), rel=1e-11)


@pytest.mark.parametrize("weight", [0.1, 1e-300, 1e308])
@pytest.mark.parametrize("outlier", [1e30, np.inf])
def test_rounding_of_weights_retains_nothing_of_a_dropped_loss(risk, weight, outlier):
    for n in range(10, 200, 10):
        losses = np.r_[np.full(n // 5, outlier), np.arange(n - n // 5)]
        weights = weight * np.tile([1, 0.3], n // 2)
        expected = risk(losses[n // 5 :], 0.5, sample_weight=weights[n // 5 :])
        assert risk(losses, 0.5, 0.2, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.parametrize("padding", [0, np.nan, np.inf, -np.inf])
def test_zero_weights_count_nowhere(risk, padding):
    losses = make_losses(19, "exponential")
    expected, expected_gradient = risk(losses, 0.5, 0.1, return_grad=True)
    actual, gradient = risk(
        np.r_[losses, [padding] * 30], 0.5, 0.1, sample_weight=np.arange(49) < 19, return_grad=True
    )
    assert actual == pytest.approx(expected, rel=1e-14)
    assert_allclose(gradient, np.r_[expected_gradient, np.zeros(30)], atol=1e-15)


@pytest.mark.parametrize("convert", [np.array, list, pd.Categorical])
def test_groups_retain_a_rare_class(risk, convert):
    losses, groups = np.r_[np.linspace(0, 1, 95), np.full(5, 9)], ["common"] * 95 + ["rare"] * 5
    assert not risk(losses, 0.5, 0.1, return_grad=True)[1][95:].any()
    gradient = risk(losses, 0.5, 0.1, groups=convert(groups), return_grad=True)[1]
    assert gradient[95:].all()
    assert not gradient[86:95].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("weight_kind", ["none", "counts", "full"])
@pytest.mark.parametrize("group_count", [0, 2])
def test_axis_equals_a_loop(risk, dtype, axis, weight_kind, group_count):
    rng = np.random.default_rng(0)
    losses = rng.normal(size=(11, 26, 70)).round(1).astype(dtype)[:, ::-2]
    options = make_options(losses.shape[axis], weight_kind.replace("full", "none"), group_count, 0)
    if weight_kind == "full":
        options["sample_weight"] = rng.random(losses.shape)
    actual, gradient = risk(losses, 0.1, 0.1, axis=axis, **options, return_grad=True)
    assert_allclose(risk(losses, 0.1, 0.1, axis=axis, **options), actual, rtol=1e-14)
    assert (gradient.shape, gradient.dtype) == (losses.shape, dtype)
    for index in np.ndindex(actual.shape):
        row_options = options.copy()
        if weight_kind == "full":
            row_options["sample_weight"] = np.moveaxis(options["sample_weight"], axis, -1)[index]
        row = np.moveaxis(losses, axis, -1)[index].copy()
        expected, expected_gradient = risk(row, 0.1, 0.1, **row_options, return_grad=True)
        assert actual[index] == expected
        assert_array_equal(np.moveaxis(gradient, axis, -1)[index], expected_gradient)


@pytest.mark.parametrize("shape", [(3000, 250), (3, 200_000), (17, 160_000)])
def test_thread_count_changes_no_bit(risk, shape):
    losses = np.random.default_rng(0).normal(size=shape)
    with threadpool_limits(1):
        expected = risk(losses, 0.05, 0.01, axis=1)
    assert_array_equal(risk(losses, 0.05, 0.01, axis=1), expected)
    assert expected[-1] == pytest.approx(risk(losses[-1], 0.05, 0.01), rel=1e-13)


def test_sliding_windows_are_not_copied(risk):
    returns = np.random.default_rng(0).normal(size=(2000, 3))
    windows = sliding_window_view(returns, 250, axis=0)
    tracemalloc.start()
    actual = risk(windows, 0.05, axis=-1)
    peak_size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_size < windows.nbytes / 10
    assert actual[7, 2] == risk(returns[7:257, 2], 0.05)


def test_empty_batch(risk):
    assert risk(np.zeros((0, 5)), 0.5, axis=1).shape == (0,)


@ignore_small_batches
def test_nan_policy(risk):
    losses = np.array([[1, np.nan, 2, 9, 4, 3], [np.nan] * 6, [1, 2, 3, 4, 5, 6]])
    assert_array_equal(np.isnan(risk(losses, 0.5, 0.2, axis=1)), [True, True, False])
    for missing in losses, np.ma.masked_invalid(losses):
        actual, gradient = risk(missing, 0.5, 0.2, axis=1, nan_policy="omit", return_grad=True)
        assert_allclose(actual, [risk([1, 2, 3, 4], 0.5), np.nan, risk([1, 2, 3, 4, 5], 0.5)])
        assert (gradient[0, 1], gradient[0].sum()) == (0, pytest.approx(1))
    with pytest.raises(ValueError, match="NaN"):
        risk(losses, 0.5, axis=1, nan_policy="raise")


@pytest.mark.parametrize("index", [0, 100, 249])
def test_nan_outside_a_short_tail_propagates(risk, index):
    losses = make_losses(250, "normal")
    losses[index] = np.nan
    assert np.isnan(risk(losses, 0.05))


def test_batch_too_small_to_trim_warns(risk):
    with pytest.warns(SmallBatchWarning, match=r"eps=0.1 .* batch size of 8.* least 10") as record:
        risk(range(8), 0.5, 0.1)
    assert record[0].filename == __file__
    assert risk(range(49), 1, 1 / 49) == 23.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, 2]}, "sample_weight must have shape"),
        ({"sample_weight": 1}, "sample_weight must have shape"),
        ({"sample_weight": [1, -1, 1]}, "Negative"),
        ({"sample_weight": [1, np.nan, 1]}, "NaN"),
        ({"sample_weight": [0, 0, 0]}, "non-zero"),
        ({"groups": [1, 2]}, "groups has shape"),
        ({"groups": [1, None, 2]}, "missing labels"),
        ({"axis": 1}, "axis=1 is out of bounds"),
        ({"axis": 0.0}, "axis must be an integer"),
        ({"nan_policy": "drop"}, "nan_policy"),
    ],
)
def test_invalid_options_raise(risk, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        risk([1, 2, 3], 0.5, **options)
