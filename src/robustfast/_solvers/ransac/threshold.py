"""RANSAC's default thresholds. Each is a radius: the maximum norm of an inlier's residuals."""

import math

import numpy as np
from sklearn.linear_model import LinearRegression

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import solve_conditioned
from robustfast._kernels.selection import compute_median, compute_median_and_mad
from robustfast._solvers.multistart.lts import fit_lts
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Matrix, Vector
from robustfast._validation.samples import check_samples

# The residuals of an exact fit have two sources of error.
_REPRESENTATION_ERROR = 2.0**-46  # It is relative to the median of y.
_SOLVER_ERROR = 2.0**-36  # It is relative to the spread of y.
# That spread is a low quantile, and is capped, since all values off the median may be outliers.
_SPREAD_QUANTILE_DIVISOR = 10
_MAX_SPREAD_OVER_CENTER = 2.0**10

# The sample for the LTS fit grows with the columns, so that its scale estimate stays accurate.
_BASE_SAMPLE_SIZE = 1000
_SAMPLE_ROWS_PER_COLUMN = 10
_RADIUS_OVER_SCALE = 3  # It accepts 99.7% of normal errors.


def compute_mad_radius(y: Vector) -> float:
    """Return the median absolute deviation of y, or its rounding error if the MAD is negligible."""
    center, mad = compute_median_and_mad(y, get_thread_count())
    return mad if mad > _REPRESENTATION_ERROR * abs(center) else _estimate_rounding_error(y, center)


def _estimate_rounding_error(y: Vector, center: float) -> float:
    """Return a bound on the residuals of an exact fit to y, whose median is `center`."""
    distances = np.abs(y - center)
    distances = distances[distances > 0]
    rank = len(distances) // _SPREAD_QUANTILE_DIVISOR
    spread = np.partition(distances, rank)[rank] if len(distances) else 0
    if center:
        spread = min(spread, _MAX_SPREAD_OVER_CENTER * abs(center))
    return float(
        max(_REPRESENTATION_ERROR * abs(center), _SOLVER_ERROR * spread, np.finfo(np.float64).tiny)
    )


def compute_residual_radius(
    X: Matrix,
    target_values: Vector,
    active_row_indices: Indices | None,
    *,
    fit_intercept: bool,
    is_squared: bool,
) -> float:
    """Return three robust standard deviations of the residuals of an LTS fit to a row sample.

    `target_values` has shape (n_targets, n_samples). The targets' radii are combined by the 2-norm
    if `is_squared`, and by the 1-norm otherwise.
    """
    row_count, column_count = target_values.shape[1], X.shape[1]
    sample_size = min(row_count, _BASE_SAMPLE_SIZE + _SAMPLE_ROWS_PER_COLUMN * column_count)
    row_indices = np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False))
    X = X[row_indices if active_row_indices is None else active_row_indices[row_indices]]
    radii = []
    for y in target_values[:, row_indices]:
        samples = check_samples(LinearRegression(), X, y, sample_weight=None, center=fit_intercept)
        fit = solve_conditioned(
            Problem(samples, fit_intercept=fit_intercept, resists_leverage=True),
            lambda problem: fit_lts(problem, fraction=None, reweight=True, n_starts=None, seed=0),
        )
        # `fit.scale` is too large, since it treats the outliers as the tail of a normal
        # distribution. The inliers' residuals, which are in units of it, correct that.
        residuals = fit.residuals[np.asarray(fit.weights) > 0]
        degrees_of_freedom = max(1, len(residuals) - column_count - 1)
        scale = fit.scale * math.sqrt(np.sum(residuals**2) / degrees_of_freedom)
        center = compute_median(samples.y, thread_count=1)
        radii.append(max(_RADIUS_OVER_SCALE * scale, _estimate_rounding_error(samples.y, center)))
    return math.hypot(*radii) if is_squared else sum(radii)
