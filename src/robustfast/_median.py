"""The geometric median."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from robustfast._solvers.geometric_median.solve import solve_geometric_medians
from robustfast._typing import Data, Mask, Vector
from robustfast._validation.points import NAN_POLICIES, check_points
from robustfast._validation.scalars import check_choice, check_scalar
lazy from robustfast._series.labeled import find_labeled_medians
lazy from robustfast.exceptions import ConvergenceWarning


def geometric_median(
    points: Data,
    weights: Data = None,
    *,
    tol: float = 1e-10,
    max_iter: int = 1000,
    nan_policy: str = "raise",
    dim: Any = None,
) -> Any:
    """The point m that minimizes ``Σ wᵢ ‖pᵢ - m‖``.

    It stays bounded while outliers have less than half of the weight. If it is one of the points,
    that point is returned exactly.

    Parameters
    ----------
    points : array-like of shape (..., n, d)
        Leading axes form a batch of point sets. float32 and float64 are read without a copy.
    weights : array-like of shape (n,) or (..., n), optional
        Non-negative. A point of weight 0 is ignored, whatever its values.
    tol : float, default=1e-10
        Stop when the weighted mean of the unit vectors to the points has at most this norm. The
        error is then about `tol` times the spread of the points.
    max_iter : int, default=1000
        The maximum number of passes over a point set. About 10 are typical.
    nan_policy : {"raise", "omit", "propagate"}, default="raise"
        "omit" drops the points that have a NaN, an infinity or a masked value; a set with no
        remaining point gives NaN. "propagate" gives NaN for a set that has any such point.
    dim : str or pair of str, optional
        For xarray `points`: the dimension of the points, and that of their coordinates, such as
        ``("time", "band")``. For a Dataset, the variables are the coordinates. The result is then
        labeled, and lazy if `points` is.

    Returns
    -------
    ndarray of shape (..., d), in float64

    Examples
    --------
    >>> from robustfast import geometric_median
    >>> geometric_median([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1e9]])
    array([0., 0.])
    """
    check_choice(nan_policy, "nan_policy", NAN_POLICIES)
    check_scalar(tol, "tol", low=0)
    check_scalar(max_iter, "max_iter", low=0, integer=True)
    if dim is not None:
        function = partial(geometric_median, tol=tol, max_iter=max_iter, nan_policy=nan_policy)
        return find_labeled_medians(function, points, weights, dim)
    point_sets, weights, result_shape = check_points(points, weights)
    omit_non_finite = nan_policy != "raise"
    try:
        result = solve_geometric_medians(
            point_sets, weights, tol, max_iter, omit_non_finite=omit_non_finite
        )
        medians = result.medians
        if not np.isfinite(medians).all():
            # A median that is not finite is an error, unless all points of its set were omitted.
            is_undefined = ~np.isfinite(medians).all(axis=1)
            is_finite = np.isfinite(point_sets[is_undefined]).all(axis=2)
            if _has_active_point(
                is_finite, None if weights is None else weights[is_undefined]
            ).any():
                raise FloatingPointError
    except FloatingPointError:
        message = _describe_invalid_points(point_sets, weights, omit_non_finite=omit_non_finite)
        raise ValueError(message) from None
    if nan_policy == "propagate":
        medians[_has_active_point(~np.isfinite(point_sets).all(axis=2), weights)] = np.nan
    if result.unconverged_count:
        warnings.warn(
            f"geometric_median did not converge to tol={tol} within max_iter={max_iter} for "
            f"{result.unconverged_count} of {len(point_sets)} point sets. Increase max_iter.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return medians.reshape(result_shape)


def _has_active_point(is_selected: Mask, weights: Vector | None) -> Mask:
    """Return whether each set has a selected point of positive weight."""
    return np.asarray((is_selected if weights is None else is_selected & (weights > 0)).any(axis=1))


def _describe_invalid_points(
    point_sets: Vector, weights: Vector | None, *, omit_non_finite: bool
) -> str:
    if not omit_non_finite:
        for name, is_invalid in ("NaN", np.isnan), ("infinity", np.isinf):
            if _has_active_point(is_invalid(point_sets).any(axis=2), weights).any():
                return f"points contains {name}. Pass nan_policy='omit' to drop those points."
    return "points spans too wide a range for float64: its differences overflow."
