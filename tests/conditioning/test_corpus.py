"""Every regressor, with default settings, on every design of the corpus.

`check_estimator` runs all checks for one design, estimator and seed. `ci/corpus.py` calls it for
more seeds. The checks raise `CheckError`, whose message starts with the name of the check.
"""

import warnings
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.validation import has_fit_parameter

import robustfast as rf
from robustfast.exceptions import RobustfastWarning
from tests.conditioning.designs import DESIGNS, convert_to_float64, make_dataset
from tests.reference import huber, quantile

CONVEX_ESTIMATORS = {
    "huber": rf.HuberRegressor,
    "lad": rf.LADRegressor,
    "quantile": partial(rf.QuantileRegressor, alpha=0),
    "m": rf.MRegressor,
}
RANDOMIZED_ESTIMATORS = {
    "mm": rf.MMRegressor,
    "lts": rf.LTSRegressor,
    "ransac": rf.RANSACRegressor,
    "theil_sen": rf.TheilSenRegressor,
}
ESTIMATORS = CONVEX_ESTIMATORS | RANDOMIZED_ESTIMATORS

ROUNDING_ULPS = 32  # the error of an entry of X that a transformer has computed
MAX_OPTIMALITY_GAP = 1e-5  # HuberRegressor's default `tol`
MAX_NULL_FRACTION = 1e-4  # of ‖coef‖; the null space of a float32 X is accurate to about 1e-6
# The next two are in units of the noise, and exceed the effect of rounding X to float32.
ZERO_RESIDUAL_TOLERANCE = 1e-4
PREDICTION_TOLERANCE = 1e-3
MIN_EFFICIENCY = 0.25  # the variance of least squares, divided by that of a robust fit
MAX_RANDOM_STATE_COUNT = 10
M_THRESHOLD = 1.345
NORMAL_MAD = 0.6744897501960817


class CheckError(AssertionError):
    pass


class Span(NamedTuple):
    basis: np.ndarray  # orthogonal columns of mean 0 and variance 1
    null_space: np.ndarray  # orthonormal coefficient vectors that change only the intercept


class Fit(NamedTuple):
    predictions: np.ndarray
    coef: np.ndarray
    scale: float | None


def check_at_most(name, value, limit):
    if not value <= limit:
        raise CheckError(f"{name} {value:.3g} > {limit:.3g}")


def compute_rms(dataset, differences):
    """Return the root mean square over the valid rows, in units of the noise."""
    return np.sqrt(np.mean(differences[dataset.is_valid_row] ** 2)) / dataset.noise_scale


def get_weights(dataset):
    return np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights


def get_float_dtype(X):
    return np.float32 if X.dtype == np.float32 else np.float64


def compute_span(X):
    """Return the span of the centered X, without the directions that rounding can explain."""
    values = convert_to_float64(X)
    norms = np.linalg.norm(values, axis=0)
    centered = values - values.mean(axis=0)
    U, singular_values, Vt = np.linalg.svd(centered / norms, full_matrices=False)
    # Rounding changes each unit column by at most ROUNDING_ULPS * eps in norm.
    threshold = ROUNDING_ULPS * np.finfo(get_float_dtype(X)).eps * np.sqrt(len(norms))
    rank = np.count_nonzero(singular_values > threshold)
    return Span(U[:, :rank] * np.sqrt(len(U)), np.linalg.qr((Vt[rank:] / norms).T).Q)


def is_applicable(design, estimator):
    takes_weights = has_fit_parameter(ESTIMATORS[estimator](), "sample_weight")
    return takes_weights or make_dataset(design, 0).weights is None


def fit_estimator(estimator, dataset, random_state=0):
    """Fit, and raise any warning, except ours about data that has missing-value codes."""
    params = {"random_state": random_state} if estimator in RANDOMIZED_ESTIMATORS else {}
    fit_params = {} if dataset.weights is None else {"sample_weight": dataset.weights}
    with warnings.catch_warnings(action="error"):
        if dataset.has_missing_codes:
            warnings.simplefilter("ignore", RobustfastWarning)
        model = ESTIMATORS[estimator](**params).fit(dataset.X, dataset.y, **fit_params)
        predictions = model.predict(dataset.X)
    coef = getattr(model, "estimator_", model).coef_
    return Fit(predictions, coef, getattr(model, "scale_", None))


def check_minimum_norm(dataset, fit):
    null_norm = np.linalg.norm(fit.coef @ compute_span(dataset.X).null_space)
    check_at_most(
        "minimum norm: null component", null_norm, MAX_NULL_FRACTION * np.hypot.reduce(fit.coef)
    )


def check_optimality(estimator, dataset, fit):
    """Check the first-order conditions on the residuals, in an orthogonal basis of the span."""
    basis, weights = compute_span(dataset.X).basis, get_weights(dataset)
    residuals, zero_coef = dataset.y - fit.predictions, np.zeros(basis.shape[1])
    tolerance = ZERO_RESIDUAL_TOLERANCE * dataset.noise_scale
    if fit.scale is None or fit.scale <= tolerance:
        # As the scale tends to 0, the Huber loss tends to the absolute loss.
        rounded = np.where(np.abs(residuals) <= tolerance, 0, residuals)
        gap = quantile.compute_optimality_gap(basis, rounded, zero_coef, 0, weights=weights)
    elif estimator == "huber":
        gap = huber.compute_optimality_gap(
            basis, residuals, zero_coef, 0, fit.scale, weights=weights
        )
    else:
        Z = np.c_[np.ones(len(basis)), basis]
        scores = weights * np.clip(residuals / fit.scale, -M_THRESHOLD, M_THRESHOLD)
        gap = np.max(np.abs(scores @ Z) / (weights @ np.abs(Z)))
    check_at_most("optimality: gap", gap, MAX_OPTIMALITY_GAP)
    if estimator == "m":
        # The scale is a weighted median, so neither side of it has over half the weight.
        excess = np.abs(residuals) - NORMAL_MAD * fit.scale
        fraction = max(np.average(sign * excess > tolerance, weights=weights) for sign in (1, -1))
        check_at_most("optimality: weight on one side of the scale", fraction, 0.5)


def check_error(dataset, fit):
    """Bound the error against the signal, relative to least squares on the valid rows.

    The squared error may be that of least squares at MIN_EFFICIENCY, plus the noise variance. A
    larger one would more than double the mean squared error of predictions for new observations.
    """
    rows = dataset.is_valid_row
    basis = compute_span(dataset.X[rows]).basis
    Z, sqrt_weights = np.c_[np.ones(len(basis)), basis], np.sqrt(get_weights(dataset)[rows])
    coef = np.linalg.lstsq(Z * sqrt_weights[:, None], dataset.y[rows] * sqrt_weights)[0]
    baseline = np.mean((Z @ coef - dataset.signal[rows]) ** 2) / dataset.noise_scale**2
    error = compute_rms(dataset, fit.predictions - dataset.signal)
    check_at_most("error: RMS / noise", error, np.sqrt(1 + baseline / MIN_EFFICIENCY))


TRANSFORMATIONS = ("origin", "unit", "row order", "column order")


def fit_transformed(estimator, dataset, transformations, seed, random_state=0):
    """Fit to transformed X and y, and return the predictions and scale for the original data."""
    rng = np.random.default_rng([seed, 1])
    values = np.c_[convert_to_float64(dataset.X), dataset.y]
    row_count, column_count = dataset.X.shape
    # The new origin is near the data, even if the old one is far away, as that of dates is.
    valid = values[dataset.is_valid_row]
    shifts = rng.uniform(-10, 10, column_count + 1) * valid.std(axis=0) - valid.mean(axis=0)
    shifts *= "origin" in transformations
    units = 10 ** (rng.uniform(-6, 6, column_count + 1) * ("unit" in transformations))
    rows, columns = rng.permutation(row_count), rng.permutation(column_count)
    rows = rows if "row order" in transformations else np.sort(rows)
    columns = columns if "column order" in transformations else np.sort(columns)

    values = ((values + shifts) * units)[rows]
    X = values[:, columns].astype(get_float_dtype(dataset.X))
    transformed = replace(
        dataset,
        X=type(dataset.X)(X) if sparse.issparse(dataset.X) else X,
        y=values[:, -1],
        weights=None if dataset.weights is None else dataset.weights[rows],
    )
    fit = fit_estimator(estimator, transformed, random_state)
    return fit._replace(
        predictions=fit.predictions[np.argsort(rows)] / units[-1] - shifts[-1],
        scale=None if fit.scale is None else fit.scale / units[-1],
    )


def check_convex_invariance(estimator, dataset, fit, seed, transformations):
    """Require the same predictions, or another optimum: LAD's is seldom unique with dummies."""
    actual = fit_transformed(estimator, dataset, transformations, seed)
    change = compute_rms(dataset, actual.predictions - fit.predictions)
    if dataset.equivalent_X is not None:
        check_at_most("change / noise", change, PREDICTION_TOLERANCE)
    elif not change <= PREDICTION_TOLERANCE:
        check_optimality(estimator, dataset, actual)


def check_randomized_invariance(estimator, dataset, fit_original, seed, transformations):
    """Require a fit to transformed data that is as near the first fit as another seed's is.

    Both sides get more random states until that holds. If their distributions are equal, all ten
    transformed fits are farther than all ten others with a probability of 1 / C(20, 10) = 5e-6.
    """
    expected = fit_original(0).predictions
    min_change, limit = np.inf, PREDICTION_TOLERANCE
    for random_state in range(1, MAX_RANDOM_STATE_COUNT + 1):
        actual = fit_transformed(estimator, dataset, transformations, seed, random_state)
        min_change = min(min_change, compute_rms(dataset, actual.predictions - expected))
        if min_change > limit:
            seed_change = compute_rms(dataset, fit_original(random_state).predictions - expected)
            limit = max(limit, seed_change + PREDICTION_TOLERANCE)
        if min_change <= limit:
            break
    check_at_most("change / noise", min_change, limit)


def check_invariance(check_transformations):
    """Check all transformations at once. After a failure, find one that fails by itself."""
    try:
        check_transformations(TRANSFORMATIONS)
    except CheckError as combined_error:
        for transformation in TRANSFORMATIONS:
            try:
                check_transformations([transformation])
            except CheckError as error:
                raise CheckError(f"{transformation}: {error}") from None
        raise CheckError(f"combined transformations: {combined_error}") from None


def check_estimator(design, estimator, seed):
    dataset = make_dataset(design, seed)
    fit_original = cache(partial(fit_estimator, estimator, dataset))
    fit = fit_original(0)
    if dataset.equivalent_X is None:
        check_minimum_norm(dataset, fit)
    if estimator in RANDOMIZED_ESTIMATORS:
        check_error(dataset, fit)
        check_invariance(
            partial(check_randomized_invariance, estimator, dataset, fit_original, seed)
        )
        return
    if dataset.equivalent_X is None:
        check_optimality(estimator, dataset, fit)
    else:
        equivalent = replace(dataset, X=dataset.equivalent_X)
        expected = fit_estimator(estimator, equivalent)
        check_optimality(estimator, equivalent, expected)
        distance = compute_rms(dataset, fit.predictions - expected.predictions)
        check_at_most("optimality: distance / noise", distance, PREDICTION_TOLERANCE)
    check_invariance(partial(check_convex_invariance, estimator, dataset, fit, seed))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("design", "estimator"),
    [
        (design, estimator)
        for design in DESIGNS
        for estimator in ESTIMATORS
        if is_applicable(design, estimator)
    ],
)
def test_corpus(design, estimator, seed):
    check_estimator(design, estimator, seed)


@pytest.mark.parametrize(
    ("design", "estimator", "seed"),
    [
        ("lognormal_weights", "m", 49),
        ("pareto_weights", "mm", 71),
        ("pareto_weights", "ransac", 71),
    ],
)
def test_two_rows_with_most_of_the_weight(design, estimator, seed):
    check_estimator(design, estimator, seed)


@pytest.mark.parametrize("seed", [6, 48, 79])
def test_search_for_distant_rows_does_not_depend_on_units(seed):
    check_estimator("heavy_tailed_columns", "lts", seed)


@pytest.mark.parametrize(
    ("design", "rank"),
    [("splines", 18), ("float32_splines", 18), ("float32_proportions", 3), ("year_powers", 3)],
)
def test_span_has_the_rank_of_exact_arithmetic(design, rank):
    assert compute_span(make_dataset(design, 0).X).basis.shape[1] == rank


@pytest.mark.parametrize("estimator", CONVEX_ESTIMATORS)
def test_optimality_check_rejects_a_perturbed_fit(estimator):
    dataset = make_dataset("pca", 0)
    fit = fit_estimator(estimator, dataset)
    perturbation = 0.01 * dataset.noise_scale * compute_span(dataset.X).basis[:, -1]
    with pytest.raises(CheckError, match="optimality"):
        check_optimality(
            estimator, dataset, fit._replace(predictions=fit.predictions + perturbation)
        )


def test_minimum_norm_check_rejects_a_null_component():
    dataset = make_dataset("proportions", 0)
    fit = fit_estimator("huber", dataset)
    with pytest.raises(CheckError, match="minimum norm"):
        check_minimum_norm(dataset, fit._replace(coef=fit.coef + 0.01))


def test_error_check_rejects_a_slope_that_is_3_percent_off():
    dataset = make_dataset("idle_sensor", 0)
    coef = np.array([2.06, 0.1])
    with pytest.raises(CheckError, match="error"):
        check_error(dataset, Fit(dataset.X @ coef, coef, None))


def test_invariance_check_rejects_a_fit_that_depends_on_the_origin(monkeypatch):
    spatial_median = partial(rf.TheilSenRegressor, method="spatial_median")
    monkeypatch.setitem(ESTIMATORS, "theil_sen", spatial_median)
    with pytest.raises(CheckError, match="origin"):
        check_estimator("yearly_totals", "theil_sen", 10)
