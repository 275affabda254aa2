"""Every compiled entry point, on generated shapes, layouts, types, values and parameters.

Ordinary values give the result of a C-contiguous float64 copy; they may raise only the errors that
the test lists. Extreme values give a finite result or a ValueError.
"""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge

import robustfast as rf
from robustfast import stats
from robustfast.adversarial import AdversarialClassifier, robust_accuracy
from robustfast.outliers import FilterThenFit, IQRDetector, TrimThenFit
from robustfast.stats import hodges_lehmann, medcouple, qn_scale

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::RuntimeWarning",
)

EXTREME_VALUES = [
    0,
    5e-324,
    1e-300,
    -1e-160,
    1e19,
    9.97e36,
    -1e160,
    1e300,
    -1.7e308,
    np.inf,
    np.nan,
]
LAYOUTS = [
    lambda a: a,
    np.asfortranarray,
    lambda a: np.flip(np.flip(a).copy()),
    lambda a: a.repeat(3, axis=-1)[..., 1::3],
    lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
]
fractions = st.sampled_from([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-9])
sizes = st.integers(1, 40) | st.sampled_from([63, 64, 65, 127, 129, 257, 700, 3100])


@st.composite
def arrays(draw, *shape):
    """Draw an array, and whether its values are ordinary: floats from a normal distribution."""
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    dtype = np.dtype(draw(st.sampled_from(["f8", "f8", "f8", "f4", ">f8", "i1", "u8", "?"])))
    values, is_ordinary = rng.normal(size=shape), dtype.kind == "f"
    if not is_ordinary:
        values = abs(np.round(2 * values))
    elif draw(st.integers(0, 2)) == 0:
        is_ordinary = False
        values *= draw(st.sampled_from([1, 1, 1e-300, 1e-30, 1e30, 1e300]))
        for value in draw(st.lists(st.sampled_from(EXTREME_VALUES), max_size=2)):
            values[rng.random(shape) < draw(st.sampled_from([0.03, 0.3, 1]))] = value
    return draw(st.sampled_from(LAYOUTS))(values.astype(dtype)), is_ordinary


def call_or_return_error(function, arguments):
    try:
        return np.array(function(*arguments), float)
    except np.linalg.LinAlgError:  # It derives from ValueError, but does not name the cause.
        raise
    except ValueError as error:
        return error


def check_call(function, *inputs, allowed_errors=None, may_be_nan=False):
    """Compare the call with one on float64 copies. `allowed_errors` is a pattern of messages."""
    arguments = [array for array, _ in inputs]
    original_bytes = [array.tobytes() for array in arguments]
    actual = call_or_return_error(function, arguments)
    assert [array.tobytes() for array in arguments] == original_bytes
    if all(is_ordinary for _, is_ordinary in inputs):
        copies = [np.array(array, np.float64, order="C") for array in arguments]
        expected = call_or_return_error(function, copies)
        assert type(actual) is type(expected)
        if isinstance(actual, ValueError):
            assert allowed_errors is not None, actual
            assert re.search(allowed_errors, str(actual)), actual
        else:
            assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    elif not isinstance(actual, ValueError) and not may_be_nan:
        assert all(np.isfinite(array).all() for array in arguments)
        assert np.isfinite(actual).all()


flags = st.booleans()
REGRESSORS = {
    "huber": st.builds(rf.HuberRegressor, alpha=st.sampled_from([0, 1]), fit_intercept=flags),
    "lad": st.builds(rf.LADRegressor, fit_intercept=flags),
    "quantile": st.builds(
        rf.QuantileRegressor, quantile=fractions | st.lists(fractions, min_size=1, max_size=3),
        alpha=st.sampled_from([0, 0.01]), fit_intercept=flags,
    ),
    "theil-sen": st.builds(
        rf.TheilSenRegressor, max_subpopulation=st.just(50), random_state=st.just(0),
        tol=st.just(1e-9),
        method=st.sampled_from(["spatial_median", "standardized", "pairwise"]), fit_intercept=flags,
    ),
    "ransac": st.builds(
        rf.RANSACRegressor, st.sampled_from([None, LinearRegression(), Ridge()]),
        min_samples=st.sampled_from([0.3, 0.7]), max_trials=st.integers(1, 30),
        residual_threshold=st.sampled_from([1.5, "auto", None]), random_state=st.just(0),
        loss=st.sampled_from(["absolute_error", "squared_error"]), local_optimization=flags,
    ),
    "m": st.builds(
        rf.MRegressor, st.sampled_from(["huber", "bisquare", "hampel", "andrews", "cauchy"]),
        scale=st.sampled_from(["mad", 1.0]), fit_intercept=flags,
    ),
    "mm": st.builds(
        rf.MMRegressor, n_starts=st.integers(1, 30), random_state=st.just(0), fit_intercept=flags
    ),
    "lts": st.builds(
        rf.LTSRegressor, st.sampled_from([None, 0.8, 1]), flags, n_starts=st.integers(1, 30),
        random_state=st.just(0), fit_intercept=flags,
    ),
}  # fmt: skip
ALLOWED_ERRORS = {"theil-sen": "method='pairwise'", "ransac": "valid consensus set"}


@pytest.mark.parametrize("name", REGRESSORS)
@settings(max_examples=150)
@given(st.data(), sizes, st.integers(1, 11))
def test_regressors(name, data, n, d):
    model = data.draw(REGRESSORS[name])

    def fit(X, y, *weights):
        linear = getattr(model.fit(X, y, *weights), "estimator_", model)
        return np.r_[np.ravel(linear.intercept_), np.ravel(linear.coef_)]

    inputs = [data.draw(arrays(n, d)), data.draw(arrays(n))]
    if name not in ("theil-sen", "mm", "lts") and data.draw(flags):
        weights, is_ordinary = data.draw(arrays(n))
        inputs.append((abs(weights), is_ordinary))
    check_call(fit, *inputs, allowed_errors=ALLOWED_ERRORS.get(name))


@given(st.data(), sizes, st.integers(1, 4), st.sampled_from(["iid", "sandwich", "auto"]))
def test_summary(data, n, d, cov):
    model = data.draw(REGRESSORS["m"] | REGRESSORS["lad"])
    inputs = data.draw(arrays(n, d)), data.draw(arrays(n))

    def compute_identified_pvalues(X, y):
        table = rf.summary(model.fit(X, y), X, y, cov=cov, n_boot=20)
        return table.pvalue[~np.isnan(table.stderr)]

    check_call(
        compute_identified_pvalues, *inputs, allowed_errors="residuals|above the parameter count"
    )


@pytest.mark.parametrize("function", [rf.theilslopes, rf.siegelslopes, rf.mann_kendall])
@settings(max_examples=150)
@given(st.data(), sizes, st.integers(1, 3), st.sampled_from(["omit", "propagate", "raise"]))
def test_slopes(function, data, n, count, policy):
    inputs = data.draw(arrays(count, n)), data.draw(arrays(n))
    check_call(lambda y, x: function(y, x, axis=1, nan_policy=policy), *inputs, may_be_nan=True)


@pytest.mark.parametrize("option", ["prewhiten", "hamed_rao"])
@settings(max_examples=150)
@given(st.data(), sizes, st.integers(1, 3))
def test_autocorrelation(option, data, n, count):
    inputs = data.draw(arrays(count, n)), data.draw(arrays(n))
    check_call(lambda y, x: rf.mann_kendall(y, x, autocorrelation=option), *inputs, may_be_nan=True)


@settings(max_examples=150)
@given(st.data(), sizes, st.integers(1, 5), sizes, st.sampled_from([0, 1]))
def test_hampel(data, n, count, half_window, axis):
    def call(y):
        filtered, outliers = rf.hampel(y, half_window, axis=axis)
        assert not np.isinf(filtered).any()
        assert_array_equal(filtered[~outliers], y[~outliers])
        return filtered, outliers

    check_call(call, data.draw(arrays(count, n)), may_be_nan=True)


@pytest.mark.parametrize("function", [qn_scale, medcouple, hodges_lehmann])
@given(st.data(), sizes, st.integers(1, 3))
def test_pairwise_statistics(function, data, n, count):
    check_call(function, data.draw(arrays(n, count)), may_be_nan=True)


@pytest.mark.filterwarnings("ignore:Input data contains invalid values")
@settings(max_examples=150)
@given(st.data(), sizes, st.integers(1, 20), st.sampled_from([0, 1, None]))
def test_stack_statistics(data, n, count, axis):
    def call(values):
        return np.array([
            stats.median_abs_deviation(values, axis), stats.trim_mean(values, 0.2, axis),
            stats.biweight_location(values, axis=axis), stats.biweight_scale(values, axis=axis),
            *stats.sigma_clipped_stats(values, axis=axis),
            stats.sigma_clip(values, axis=axis).count(axis),
        ])  # fmt: skip

    check_call(call, data.draw(arrays(count, n)), may_be_nan=True)


@settings(max_examples=200)
@given(st.data(), sizes, st.integers(1, 3), fractions, st.integers(0, 3), st.sampled_from([0, 0.2]))
def test_lowess(data, n, count, frac, it, delta):
    inputs = [data.draw(arrays(count, n)), data.draw(arrays(n))]
    if not delta and data.draw(flags):
        inputs.append(data.draw(arrays(data.draw(sizes))))

    def smooth(y, x, xvals=None):
        fits = rf.lowess(y, x, frac, it, delta, xvals, missing="raise", axis=1)
        assert not np.isnan(fits).any()
        return np.nan_to_num(fits)  # A line can leave the range of float64.

    check_call(smooth, *inputs)


@settings(max_examples=150)
@given(st.data(), st.integers(1, 3), sizes, st.sampled_from([1, 2, 3, 9, 70]))
def test_geometric_median(data, count, n, d):
    check_call(rf.geometric_median, data.draw(arrays(count, n, d)))


@pytest.mark.filterwarnings("ignore::robustfast.exceptions.SmallBatchWarning")
@pytest.mark.parametrize("risk", [rf.cvar, rf.chi2_dro])
@settings(max_examples=200)
@given(st.data(), sizes | st.just(20_001), fractions, fractions)
def test_risks(risk, data, n, alpha, eps):
    def call(losses):
        value, weights = risk(losses, alpha, eps, return_grad=True)
        if not np.isnan(losses).any():
            assert weights.sum(dtype=float) == pytest.approx(1, rel=1e-6)
            assert value == pytest.approx(np.clip(value, losses.min(), losses.max()), rel=1e-12)
        return np.r_[value, weights]

    check_call(call, data.draw(arrays(n)), may_be_nan=True)


@pytest.mark.filterwarnings("ignore:The covariance matrix .* is not full rank")
@settings(max_examples=200)
@given(st.data(), sizes, st.integers(1, 11), st.sampled_from([None, None, 0.3, 0.8, 1]), flags)
def test_elliptic_envelope(data, n, d, fraction, assume_centered):
    model = rf.EllipticEnvelope(
        support_fraction=fraction, assume_centered=assume_centered, random_state=0
    )

    def fit(X):
        assert_array_equal(model.fit(X).score_samples(X), -model.dist_)
        assert np.isfinite(np.r_[model.dist_, model.offset_, model.precision_.ravel()]).all()
        return np.r_[model.location_, model.covariance_.ravel(), model.support_]

    check_call(fit, data.draw(arrays(n, d)), allowed_errors="minimum of 2|is equal to 0")


@given(st.data(), st.integers(2, 60), st.integers(1, 4))
def test_filters_and_attacks(data, n, d):
    X, labels = data.draw(arrays(n, d)), np.arange(n) % 2
    check_call(lambda X: IQRDetector().fit(X).decision_function(X) < 0, X)
    for model in FilterThenFit(rf.LADRegressor()), TrimThenFit(rf.HuberRegressor(), 1, 1):
        check_call(lambda X, model=model: model.fit(X, labels).inlier_mask_.sum(), X)
    model = AdversarialClassifier(0.1, max_iter=50)
    check_call(lambda X: robust_accuracy(model.fit(X, labels), X, labels, 0.1), X)


@pytest.mark.parametrize("order", "CF")
def test_offsets_past_two_to_the_31(order, tmp_path):
    """X is a strided view of a sparse file, so its element offsets exceed 32 bits."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(64, 5)).astype(np.float32), rng.normal(size=64)
    mapped_file = np.memmap(tmp_path / "holes", np.float32, "w+", shape=2**32 + 2**30)
    strided_X = (
        mapped_file.reshape(64, -1)[:, :5] if order == "C" else mapped_file.reshape(5, -1)[:, :64].T
    )
    strided_X[:] = X
    strided_X, seeded = np.asarray(strided_X), {"random_state": 0}
    for model in (
        rf.HuberRegressor(), rf.LADRegressor(), rf.MRegressor(), rf.MMRegressor(**seeded),
        rf.TheilSenRegressor(**seeded), rf.RANSACRegressor(max_trials=50, **seeded),
    ):  # fmt: skip
        assert_allclose(model.fit(strided_X, y).predict(X), model.fit(X, y).predict(X), atol=1e-7)
    assert_allclose(rf.geometric_median(strided_X), rf.geometric_median(X), atol=1e-8)
    assert_array_equal(rf.mann_kendall(strided_X, axis=0), rf.mann_kendall(X, axis=0))


@settings(max_examples=100)
@given(st.data(), sizes, st.integers(2, 5), st.sampled_from([None, 0.3]), st.integers(1, 3))
def test_ransac_hyperplane(data, n, dimension, threshold, max_models):
    def call(points):
        result = rf.ransac_hyperplane(points, threshold, max_models=max_models, max_trials=200)
        assert_allclose(np.linalg.norm(result.normals, axis=1), 1)
        assert result.labels.max() == len(result.offsets) - 1 < max_models
        return np.concatenate([result.normals.ravel(), result.offsets, result.labels])

    check_call(call, data.draw(arrays(n, dimension)), allowed_errors="n >= d")
