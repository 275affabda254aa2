"""Lines, planes and hyperplanes in point clouds."""

import itertools
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from robustfast._solvers.ransac.hyperplanes.backend import TrialRunner
from robustfast._solvers.ransac.hyperplanes.solve import HyperplaneSolver
from robustfast._typing import Data, Indices, Matrix, Vector
from robustfast._validation.arrays import as_floats_with_nan
from robustfast._validation.scalars import check_scalar

# Each batch of trials takes the next seed, so each `random_state` gets a range of this many.
_SEED_COUNT = 2**32


class HyperplaneResult(NamedTuple):
    normals: Vector
    offsets: Vector
    labels: Indices


def ransac_hyperplane(
    points: Data,
    threshold: float | None = None,
    *,
    max_models: int = 1,
    min_inliers: int | None = None,
    max_trials: int | None = None,
    stop_probability: float = 0.99,
    random_state: Any = 0,
) -> HyperplaneResult:
    """Find lines in 2-D, planes in 3-D or hyperplanes, by orthogonal distance, largest first.

    Each hyperplane is the total least-squares fit to the points with its label. Rotating or moving
    the points changes no label.

    Parameters
    ----------
    points : array-like of shape (n, d)
        Finite coordinates in one unit, with n >= d >= 2. float32 and float64 are read in place.
    threshold : float, optional
        The maximum distance of an inlier. By default it is estimated for each hyperplane, as 3.5
        standard deviations of its noise.
    max_models : int, default=1
        The maximum number of hyperplanes. Fewer are returned if the other points are clutter.
    min_inliers : int, optional
        The minimum number of points of a hyperplane. By default a hyperplane must be significantly
        denser than the space on both sides, except for the first one at a given `threshold`. If
        both `threshold` and `min_inliers` are given, the count replaces that test.
    max_trials : int, optional
        The maximum number of random subsets in each search. The default is at most 100,000.
    stop_probability : float, default=0.99
        A search ends once it has drawn a subset of the best hyperplane's inliers with this
        probability.
    random_state : int, Generator, RandomState or None, default=0
        The seed of the subsets. None gives other subsets in each call.

    Returns
    -------
    normals : ndarray of shape (k, d)
        Unit vectors whose largest component is positive, for 0 <= k <= `max_models`.
    offsets : ndarray of shape (k,)
        The points x of hyperplane i satisfy ``normals[i] @ x + offsets[i] == 0``.
    labels : ndarray of shape (n,)
        The index of each point's hyperplane, or -1. A point within the thresholds of several
        belongs to the nearest, in units of those thresholds.

    Examples
    --------
    >>> from robustfast import ransac_hyperplane
    >>> ransac_hyperplane([[2, 0], [2, 1], [7, 1], [2, 3], [2, 4]], threshold=0.1).labels
    array([ 0,  0, -1,  0,  0])
    """
    if threshold is not None:
        check_scalar(threshold, "threshold", low=0, closed="neither")
        threshold = float(threshold)
    check_scalar(max_models, "max_models", low=1, integer=True)
    for name, count in ("min_inliers", min_inliers), ("max_trials", max_trials):
        if count is not None:
            check_scalar(count, name, low=1, integer=True)
    check_scalar(stop_probability, "stop_probability", low=0, high=1, closed="right")
    points = _check_points(points)
    seeds = itertools.count(_SEED_COUNT * _draw_seed(random_state))
    runner = TrialRunner(max_trials, float(stop_probability), seeds)
    try:
        with np.errstate(all="ignore"):  # The distances of extreme points may overflow.
            result = HyperplaneSolver(points, runner, max_models, min_inliers).solve(threshold)
        if not np.isfinite(result.offsets).all():
            raise FloatingPointError
    except FloatingPointError:
        raise ValueError("points spans too wide a range for float64: its sums overflow.") from None
    return HyperplaneResult(*result)


def _check_points(points: Data) -> Matrix:
    array = as_floats_with_nan(points, "points")
    if array.ndim != 2 or not array.shape[0] >= array.shape[1] >= 2:
        raise ValueError(f"points must have shape (n, d) with n >= d >= 2, not {array.shape}.")
    if not -np.inf < array.min() <= array.max() < np.inf:
        name = "NaN or masked values" if np.isnan(array).any() else "infinity"
        raise ValueError(f"points contains {name}. Drop those rows first.")
    return array


def _draw_seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(_SEED_COUNT))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(_SEED_COUNT, dtype=np.int64))
    if isinstance(random_state, Integral) and 0 <= int(random_state) < _SEED_COUNT:
        return int(random_state)
    raise ValueError(
        "random_state must be None, a Generator, a RandomState or an integer from 0 to 2**32 - 1, "
        f"not {random_state!r}."
    )
