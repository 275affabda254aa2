"""Quantile regression in the user's units, with or without an L1 penalty."""

from functools import partial

import numpy as np

from robustfast._conditioning.problem import Fit, Problem, compute_l1_norm, fit_exactly
from robustfast._conditioning.solve import solve_conditioned
from robustfast._kernels.core import Status
from robustfast._kernels.design import DataSets
from robustfast._kernels.quantile import (
    QuantileResult,
    solve_quantile,
    solve_quantile_batch,
    solve_quantiles,
)
from robustfast._solvers.quantile.highs import fit_with_highs, should_use_highs
from robustfast._solvers.quantile.lasso import fit_penalized
from robustfast._typing import Indices

_MIN_TAIL_PROBABILITY = 2.0**-36  # A smaller slope of the loss would be lost to rounding.

# The quantiles of a path share one standardization of y, which does not suit a more extreme
# quantile or a larger standardized β.
_MIN_PATH_TAIL = 1e-3
_MAX_PATH_L1_NORM = 1e5

_MIN_CORRECTION_ROWS = 8  # Fewer basis rows bias the count of negative residuals only slightly.
_MAX_RELATIVE_CORRECTION = 1e-14  # A larger shift of the intercept is not a rounding error.

# At a more extreme quantile, residuals whose sign is a rounding error are much of the loss.
_MIN_ORDINARY_TAIL = 1e-6
_MAX_INTERCEPT_SHIFT = 1e-6  # In spreads of y. A larger one comes from a fill value's rounding.


def fit_quantile(problem: Problem, alpha: float) -> Fit:
    """Minimize the mean weighted pinball loss + alpha · ‖coef‖₁."""
    fit = _fit_by_best_method(problem, alpha)
    if problem.fit_intercept and not _MIN_ORDINARY_TAIL < problem.quantile < 1 - _MIN_ORDINARY_TAIL:
        _optimize_intercept(problem, fit)
    return fit


def _fit_by_best_method(problem: Problem, alpha: float) -> Fit:
    X = problem.samples.X
    if alpha:
        return fit_penalized(problem, alpha)
    if (exact_fit := fit_exactly(problem)) is not None:
        return Fit(*exact_fit, n_iter=1, status=Status.CONVERGED, l1_norm=0)
    if should_use_highs(X, min(X.shape)) and (
        fit := fit_with_highs(problem.take_columns(None), penalty=np.zeros(X.shape[1] + 1))
    ):
        return fit
    problem.reduce_to_full_rank()
    return _create_fit(problem, solve_quantile(problem.design, problem.target, problem.quantile))


def fit_quantiles(problem: Problem, quantiles: list[float], alpha: float) -> list[Fit]:
    """Return the fit of each quantile. Unpenalized ones are computed along one path."""
    path = sorted({q for q in quantiles if _MIN_PATH_TAIL < q < 1 - _MIN_PATH_TAIL})
    X, fits = problem.samples.X, {}
    if (
        len(path) > 1
        and X.shape[0] >= X.shape[1]
        and not (alpha or should_use_highs(X, X.shape[1]))
    ):
        problem.reduce_to_full_rank()
        results = solve_quantiles(problem.design, problem.target, path)
        for quantile, result in zip(path, results, strict=True):
            is_accurate = compute_l1_norm(result.beta) < _MAX_PATH_L1_NORM
            if is_accurate and result.status == Status.CONVERGED:
                fits[quantile] = _create_fit(problem, result)
    return [fits.get(q) or _fit_one_quantile(problem, q, alpha) for q in quantiles]


def fit_quantile_batch(data_sets: DataSets, quantile: float, alpha: float) -> None:
    """Solve the data sets, unless a penalty or an extreme quantile needs further steps."""
    if not alpha and _MIN_ORDINARY_TAIL < quantile < 1 - _MIN_ORDINARY_TAIL:
        solve_quantile_batch(data_sets, quantile)


def _fit_one_quantile(problem: Problem, quantile: float, alpha: float) -> Fit:
    # At an extreme quantile the fit is an envelope of the points, and depends only on the ratio of
    # alpha to the tail probability. So clip the quantile, and preserve that ratio.
    clipped = min(max(quantile, _MIN_TAIL_PROBABILITY), 1 - _MIN_TAIL_PROBABILITY)
    alpha *= min(clipped, 1 - clipped) / min(quantile, 1 - quantile)
    if clipped != problem.quantile:
        problem = problem.replace_target(problem.samples.y, quantile=clipped)
    return solve_conditioned(problem, partial(fit_quantile, alpha=alpha), is_equivariant=alpha == 0)


def _create_fit(problem: Problem, result: QuantileResult) -> Fit:
    coef, intercept = problem.restore_coefficients(result.beta)
    fit = Fit(coef, intercept, result.n_iter, result.status, compute_l1_norm(result.beta))
    if problem.fit_intercept and len(result.basis_rows) >= _MIN_CORRECTION_ROWS:
        _correct_intercept(problem, fit, np.array(result.basis_rows))
    return fit


def _correct_intercept(problem: Problem, fit: Fit, basis_rows: Indices) -> None:
    """Remove the rounding error that unstandardizing leaves in `fit.intercept`.

    It would give the residuals of all basis rows one sign, and bias the count of negative ones.
    """
    samples = problem.samples
    with np.errstate(all="ignore"):
        linear_part = (samples.get_rows(basis_rows) * fit.coef).sum(axis=1)
        residuals = samples.y[basis_rows] - linear_part - fit.intercept
    shift = float(np.sort(residuals)[len(basis_rows) // 2])
    if abs(shift) < _MAX_RELATIVE_CORRECTION * problem.target.unit * fit.l1_norm:
        fit.intercept += shift


def _optimize_intercept(problem: Problem, fit: Fit) -> None:
    """Minimize the loss of the computed residuals over `fit.intercept`."""
    samples, target = problem.samples, problem.target
    with np.errstate(all="ignore"):
        residuals = samples.y - samples.get_rows() @ fit.coef - fit.intercept
    shift = np.quantile(residuals, problem.quantile, method="inverted_cdf", weights=samples.weights)
    if abs(shift) < _MAX_INTERCEPT_SHIFT * target.unit * target.spread:
        fit.intercept += float(shift)
