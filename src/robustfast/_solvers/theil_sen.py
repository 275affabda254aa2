"""The Theil–Sen estimate of a linear model, in the units of X and y.

`fit_pairwise` is the classical line, from `_kernels/slopes`. `fit_spatial_median` extends it to
several features: Dang, Peng, Wang and Zhang (2009), "Theil-Sen estimators in a multiple linear
regression model". `fit_standardized` depends on no unit or origin. It computes two medians, for the
reason given in subsets.py, and returns the one with the lower bisquare loss:

1. Of fits to uniform subsets, on columns scaled by their median deviations. It tolerates outliers
   in X.
2. Of fits to well-conditioned subsets, on whitened columns. It is accurate on any basis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robustfast._conditioning.problem import Fit, Problem, compute_l1_norm
from robustfast._conditioning.transform import standardize_coefficients, unstandardize_coefficients
from robustfast._kernels.core import Status
from robustfast._kernels.design import create_unscaled_design
from robustfast._kernels.selection import compute_median
from robustfast._kernels.slopes import fit_series_slopes
from robustfast._kernels.subsets import draw_stratified_rows, standardize_columns
from robustfast._solvers.constants import NORMAL_MAD
from robustfast._solvers.geometric_median.solve import solve_geometric_medians
from robustfast._solvers.subsets import SubsetSampler, drop_singular_fits, get_singular_mask
from robustfast._threads import get_thread_count
from robustfast._typing import Matrix, Vector
from robustfast._validation.arrays import as_dense
from robustfast._validation.samples import Samples

_NORM_SAMPLE_SIZE = 99  # This many subset fits suffice to estimate their typical L1 norm.
_SCALING_SAMPLE_SIZE = 2000
_LOSS_SAMPLE_SIZE = 20_000  # Fits whose losses these rows cannot tell apart are equally good.
# Fits to well-conditioned subsets vary much less, so they get the smaller part of the subsets.
_WELL_CONDITIONED_FRACTION = 0.05
_MIN_WELL_CONDITIONED_COUNT = 500
# The bisquare constant for 95% efficiency, in units of the median absolute residual.
_BISQUARE_CUTOFF = 4.685 / NORMAL_MAD
_MAX_BLOCK_COST = 200_000  # A product with more multiplications would wake the threads of BLAS.
_MAX_RESIDUAL = 1e307  # It replaces a residual that overflows, and keeps the cutoff finite.


@dataclass(frozen=True, slots=True)
class TheilSenOptions:
    subset_size: int
    subset_count: int
    seed: int
    tol: float
    max_iter: int


def fit_pairwise(samples: Samples, *, fit_intercept: bool) -> Fit:
    """Return the line with the median pairwise slope, or with slope 0 if there is no pair."""
    x, y = as_dense(samples.X)[:, 0], samples.y
    if fit_intercept:
        slope, intercept = fit_series_slopes(
            y, x, "theil", joint_intercept=True, z=0, period=1, thread_count=get_thread_count()
        )[:2]
        if np.isnan(slope):
            slope, intercept = 0.0, np.median(y)
    else:  # Each point forms a pair with the origin.
        slope, intercept = np.median(y[x != 0] / x[x != 0]) if x.any() else 0.0, 0.0
    return Fit(np.array([slope]), float(intercept), n_iter=1, status=Status.CONVERGED, l1_norm=0)


def fit_spatial_median(problem: Problem, options: TheilSenOptions) -> Fit:
    """Return the geometric median of the least-squares fits to subsets of the rows."""
    problem.reduce_to_full_rank()
    sampler = SubsetSampler(problem.design, problem.target, options.subset_size)
    betas = sampler.fit_uniform_subsets(options.subset_count, options.seed)
    return _compute_coefficient_median(problem, betas, options, standardize=False)


def fit_standardized(problem: Problem, options: TheilSenOptions) -> Fit:
    """Return the better of the two medians that the module's docstring describes."""
    problem.reduce_to_full_rank()
    sampler = SubsetSampler(problem.design, problem.target, options.subset_size)
    count, weights = options.subset_count, None
    if (subsets := sampler.list_subsets(count)) is None:
        conditioned_count = min(
            count // 2, max(_MIN_WELL_CONDITIONED_COUNT, int(_WELL_CONDITIONED_FRACTION * count))
        )
        uniform_betas = sampler.fit_uniform_subsets(count - conditioned_count, options.seed)
        conditioned_betas = sampler.fit_well_conditioned_subsets(conditioned_count, options.seed)
    else:  # Weights replace the random selection, so that the result depends on no seed.
        betas = sampler.fit_subsets(subsets)
        uniform_betas = conditioned_betas = drop_singular_fits(betas)
        if len(conditioned_betas) > 1:
            weights = sampler.compute_volumes(subsets[~get_singular_mask(betas)])
    uniform_fit = _compute_coefficient_median(problem, uniform_betas, options, standardize=True)
    if len(conditioned_betas) <= 1 or problem.rank == 0:
        return uniform_fit

    whitening = sampler.whitening
    points = conditioned_betas @ whitening.factor.T
    median = _compute_geometric_median(points, weights, options)
    beta = (whitening.inverse * median.point).sum(axis=1)
    fit = Fit(
        *problem.restore_coefficients(beta), median.n_iter, median.status, compute_l1_norm(beta)
    )
    return _select_by_loss(problem.samples, [uniform_fit, fit])


class _Median(NamedTuple):
    point: Vector
    n_iter: int
    status: Status


def _compute_geometric_median(
    points: Vector, weights: Vector | None, options: TheilSenOptions
) -> _Median:
    result = solve_geometric_medians(
        points[None],
        None if weights is None else weights[None],
        options.tol,
        options.max_iter,
        omit_non_finite=False,
    )
    status = Status.ITERATION_LIMIT if result.unconverged_count else Status.CONVERGED
    return _Median(result.medians[0], min(result.pass_count, options.max_iter), status)


def _compute_coefficient_median(
    problem: Problem, betas: Vector, options: TheilSenOptions, *, standardize: bool
) -> Fit:
    """Return the median of `betas` in the input's units, or on robustly scaled columns."""
    if len(betas) == 0:
        raise FloatingPointError(
            f"No subset of {options.subset_size} rows has a finite, unique fit."
        )
    if len(betas) == 1:
        return Fit(
            *problem.restore_coefficients(betas[0]),
            n_iter=1,
            status=Status.CONVERGED,
            l1_norm=compute_l1_norm(betas[0]),
        )
    l1_norm = float(np.median(np.abs(betas[:_NORM_SAMPLE_SIZE]).sum(axis=1)))
    # The median is equivariant under translation, so the center of y is added last. The other
    # conversions are linear, and are composed before they are applied to the many fits.
    with np.errstate(over="raise", invalid="raise"):
        transform = problem.compute_jacobian() * problem.target.unit
    null_basis = problem.compute_null_fits()
    if standardize:
        center, inverse_scale = _compute_robust_scaling(
            problem.samples.X, fit_intercept=problem.fit_intercept
        )
        transform = _project_to_minimum_norm(
            standardize_coefficients(transform, center, inverse_scale),
            standardize_coefficients(null_basis, center, inverse_scale),
        )
    first_column = 0 if problem.fit_intercept else 1
    fits = _multiply_in_blocks(betas, transform[:, first_column:])
    median = _compute_geometric_median(fits, weights=None, options=options)
    fit = np.concatenate([np.zeros(first_column), median.point])[None]
    if standardize:
        fit = _project_to_minimum_norm(
            unstandardize_coefficients(fit, center, inverse_scale), null_basis
        )
    intercept = float(fit[0, 0] + problem.target.center)
    return Fit(fit[0, 1:], intercept, median.n_iter, median.status, l1_norm)


def _multiply_in_blocks(rows: Vector, matrix: Vector) -> Vector:
    """Return `rows @ matrix`. Raises FloatingPointError if it overflows."""
    product, step = np.empty((len(rows), matrix.shape[1])), 1 + _MAX_BLOCK_COST // matrix.size
    with np.errstate(over="raise", invalid="raise"):
        for start in range(0, len(rows), step):
            np.matmul(rows[start : start + step], matrix, out=product[start : start + step])
    return product


def _select_by_loss(samples: Samples, fits: list[Fit]) -> Fit:
    """Return the first fit with the lowest bisquare loss, at the least median absolute residual."""
    if (row_count := len(samples.y)) > _LOSS_SAMPLE_SIZE:
        samples = samples.take_rows(draw_stratified_rows(row_count, _LOSS_SAMPLE_SIZE, seed=0))
    design = create_unscaled_design(samples.X, samples.active_row_indices, get_thread_count())
    with np.errstate(all="ignore"):
        predictions = (design.predict(np.append(fit.intercept, fit.coef)) for fit in fits)
        residuals = [np.fmin(np.abs(samples.y - values), _MAX_RESIDUAL) for values in predictions]
    scale = min(compute_median(values, get_thread_count()) for values in residuals)
    cutoff = max(_BISQUARE_CUTOFF * scale, np.finfo(np.float64).tiny)
    # The loss of a row is 1 - (1 - u²)³.
    terms = (1 - (np.minimum(values, cutoff) / cutoff) ** 2 for values in residuals)
    return fits[np.argmax([(values * values * values).sum() for values in terms])]


def _compute_robust_scaling(X: Matrix, *, fit_intercept: bool) -> tuple[Vector, Vector]:
    """Return the centers and 1 / median nonzero deviations, with the intercept's first."""
    sample, row_count = X, X.shape[0]
    if row_count > _SCALING_SAMPLE_SIZE:
        sample = X[draw_stratified_rows(row_count, _SCALING_SAMPLE_SIZE, seed=0)]
    columns = np.array(as_dense(sample).T, np.float64, order="C")
    center, scale, _ = standardize_columns(
        columns, is_centered=fit_intercept, thread_count=get_thread_count()
    )
    for j in np.flatnonzero(scale == 0):  # The sample may lack a rare category.
        deviations = as_dense(X[:, j : j + 1]).reshape(1, -1).astype(np.float64) - center[j]
        scale[j] = standardize_columns(deviations, is_centered=False, thread_count=1)[1, 0] or 1
    return np.append(0, center), np.append(1, 1 / scale)


def _project_to_minimum_norm(fits: Vector, null_basis: Vector) -> Vector:
    """Return the fits with the same predictions whose coefficients have the minimum norm."""
    if len(null_basis) == 0:
        return fits
    null_basis = null_basis / np.abs(null_basis[:, 1:]).max(axis=1, keepdims=True)
    projected: Vector = fits - fits[:, 1:] @ np.linalg.pinv(null_basis[:, 1:]) @ null_basis
    return projected
