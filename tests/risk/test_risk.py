import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from robustfast import chi2_dro, cvar
from tests.reference import risk as reference

LOSS_KINDS = [
    "exponential",
    "normal",
    "tied",
    "binary",
    "constant",
    "sorted",
    "heavy-tailed",
    "one outlier",
    "offset",
    "nearly constant",
]
ALPHAS = [1e-300, 1e-9, 0.003, 0.1, 1 / 3, 0.5, 0.9, 1 - 1e-9, 1]

pytestmark = pytest.mark.filterwarnings("ignore::robustfast.exceptions.SmallBatchWarning")
parametrize_risks = pytest.mark.parametrize("risk", [cvar, chi2_dro])


def make_losses(n, kind, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.exponential(size=n)
    return {
        "exponential": x,
        "normal": rng.normal(size=n),
        "tied": np.round(x) - 1,
        "binary": 1.0 * (x > 1),
        "constant": np.full(n, 0.1),
        "sorted": np.sort(x),
        "heavy-tailed": rng.standard_cauchy(n) ** 3,
        "one outlier": x + 1e7 * (np.arange(n) == n // 3),
        "offset": x + 1e9,
        "nearly constant": 1 + x * 2.0**-50,
    }[kind]


def assert_valid_weights(losses, value, weights):
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    assert weights @ losses == pytest.approx(value, rel=0, abs=1e-11 * (weights @ abs(losses)))
    order = np.argsort(losses)
    assert not np.diff(weights[order])[np.diff(losses[order]) == 0].any()


@parametrize_risks
@settings(max_examples=300)
@given(
    st.integers(1, 40), st.sampled_from(LOSS_KINDS), st.integers(0, 999),
    st.sampled_from(ALPHAS) | st.floats(0.01, 1), st.sampled_from([0, 0, 0.05, 0.2, 0.5, 0.999999]),
    st.sampled_from([1, 1e-150, 1e150, -1, 1e-290, 1e280]),
)  # fmt: skip
def test_equals_direct_minimization(risk, n, kind, seed, alpha, eps, scale):
    losses = make_losses(n, kind, seed) * scale
    value, weights = risk(losses, alpha, eps, return_grad=True)
    expected = getattr(reference, risk.__name__)(losses, alpha, eps)
    assert value == pytest.approx(
        expected, rel=0, abs=1e-13 * (weights @ abs(losses)) + 1e-17 * abs(scale)
    )
    assert_valid_weights(losses, value, weights)


@parametrize_risks
@pytest.mark.parametrize("kind", LOSS_KINDS)
@pytest.mark.parametrize("n", [3001, 150_003])
@pytest.mark.parametrize(
    ("alpha", "eps"), [(0.5, 0.2), (0.5, 0), (0.01, 0), (0.97, 1e-4), (1, 0.9)]
)
def test_long_vectors_have_zero_duality_gap(risk, kind, n, alpha, eps):
    losses = make_losses(n, kind)
    value, weights = risk(losses, alpha, eps, return_grad=True)
    assert_valid_weights(losses, value, weights)
    retained = np.sort(losses)[: n - int(eps * n)]
    if risk is cvar or alpha == 1:
        tail_weights = np.clip(alpha * len(retained) - np.arange(len(retained)), 0, 1)
        assert value == pytest.approx(np.average(retained[::-1], weights=tail_weights), rel=1e-11)
        return
    # Find η - max(loss) by bisection on the derivative of the dual objective.
    shifted, c = retained - retained[-1], np.hypot(1, 1 / alpha - 1)
    low, high = 100 * shifted[0], 0
    for _ in range(130 if low else 0):
        excess = np.maximum(shifted - (low + high) / 2, 0)
        is_increasing = c * excess.mean() <= np.sqrt(np.mean(excess**2))
        low, high = (low, (low + high) / 2) if is_increasing else ((low + high) / 2, high)
    expected = retained[-1] + low + c * np.sqrt(np.mean(np.maximum(shifted - low, 0) ** 2))
    assert value == pytest.approx(expected, rel=0, abs=1e-11 * (abs(retained[-1]) + abs(low)))


@pytest.mark.parametrize(
    ("risk", "losses", "alpha", "eps", "expected"),
    [
        (cvar, range(1, 11), 0.5, 0, 8),
        (cvar, range(1, 11), 0.5, 0.2, 6.5),
        (chi2_dro, range(1, 11), 0.5, 0, 8.26491106406735),
        (chi2_dro, range(1, 11), 0.5, 0.2, 6.707106781186548),
        (cvar, range(1, 6), 0.5, 0, 4.2),
        (cvar, [1] * 8, 0.2, 0.05, 1),
        (cvar, range(1, 9), 0.1, 0, 8),
        (cvar, range(1, 101), 1e-9, 0.29, 71),
        (cvar, range(1, 101), 1e-9, np.float32(0.29), 71),
        (chi2_dro, [0, 0, -1e20], 0.585786437626905, 0, 0),
        (chi2_dro, [3] * 7, 0.5, 0.2, 3),
        (chi2_dro, [1, 2, 3], 0.1, 0, 3),
        (chi2_dro, [-1e308, 1e308, 1.5e308], 0.1, 0, 1.5e308),
        (cvar, [-1e308, 1.7e308, 1.5e308], 2 / 3, 0, 1.6e308),
        (chi2_dro, [-1e300, -1e100, *range(1, 9)], 0.5, 0, 6.26491106406735),
    ],
)
def test_known_values(risk, losses, alpha, eps, expected):
    value, weights = risk(losses, alpha, eps, return_grad=True)
    assert value == pytest.approx(expected, rel=1e-14)
    assert weights.sum() == pytest.approx(1, rel=1e-14)


@parametrize_risks
@pytest.mark.parametrize("n", [10, 30_000])
def test_nonfinite_losses(risk, n):
    def append_loss(value):
        return np.r_[np.arange(1.0, n), value]

    value, weights = risk(append_loss(np.nan), 0.5, 0.2, return_grad=True)
    assert np.isnan(value)
    assert np.isnan(weights).all()
    value, weights = risk(append_loss(np.inf), 0.5, return_grad=True)
    assert (value, weights.sum()) == (np.inf, pytest.approx(1))
    value, weights = risk(append_loss(np.inf), 0.5, 0.2, return_grad=True)
    assert (value, weights[-1]) == (pytest.approx(risk(append_loss(n), 0.5, 0.2)), 0)
    assert risk(append_loss(-np.inf), 0.5) == pytest.approx(risk(append_loss(0), 0.5))
    assert risk(append_loss(-np.inf), 1) == risk([-np.inf] * 3 + [0], 0.5) == -np.inf


@parametrize_risks
@pytest.mark.parametrize(
    "convert",
    [
        list, pl.Series, lambda x: pd.Series(x, dtype="Int64"), lambda x: x.astype("u1"),
        lambda x: x.astype(">f8"), lambda x: x.astype("f4"), lambda x: x[:, None],
        lambda x: x[::-1].copy()[::-1], lambda x: np.broadcast_to(x, x.shape),
    ],
)  # fmt: skip
def test_input_containers_and_dtypes(risk, convert):
    losses = np.round(20 * make_losses(301, "exponential"))
    converted = convert(losses.copy())
    value, weights = risk(converted, 0.3, 0.1, return_grad=True)
    expected_value, expected_weights = risk(losses, 0.3, 0.1, return_grad=True)
    assert value == expected_value
    assert weights.shape == np.shape(converted)
    assert_allclose(weights.ravel(), expected_weights, rtol=np.finfo(weights.dtype).eps)
    assert_array_equal(np.ravel(converted), losses)


@parametrize_risks
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[(([1], alpha), "alpha") for alpha in (0, -1, 1.01, np.nan, "0.5", None)],
        *[(([1], 0.5, eps), "eps") for eps in (1, -0.1, np.nan)],
        (([], 0.5), "empty"),
        ((3.0, 0.5), "scalar"),
        ((np.ones((3, 2)), 0.5), "one value for each sample"),
        ((["a"], 0.5), "real numbers"),
        (([1j], 0.5), "real numbers"),
    ],
)
def test_invalid_input_raises(risk, arguments, message):
    with pytest.raises(ValueError, match=message):
        risk(*arguments)
