"""Refits at a fixed threshold: local optimization, and the recovery of extrapolated rows."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from robustfast._solvers.ransac.backend import RegressionBackend
from robustfast._typing import Mask, Vector

MAX_TRIAL_REFIT_COUNT = 3  # A few refits are enough to rank the trials.
_MAX_REFIT_COUNT = 30  # The inliers can cycle, so the final iteration needs a limit too.
_MAX_RECOVERY_STEP_COUNT = 10
# Both are in radii. Recovery continues while it reduces some residual by the first, and is valid
# if most rows whose residuals change by the second become inliers.
_MIN_RECOVERY_PROGRESS, _MIN_RECOVERY_CHANGE = 0.5, 1
# New inliers may raise the χ² of the previous ones by this much, plus 1 for each degree of freedom.
_MAX_CHI_SQUARE_INCREASE = 12


class Refit(NamedTuple):
    model: Any
    inlier_mask: Mask


class RefitBackend(Protocol):
    def fit_inliers(self, mask: Mask) -> Any:
        """Return the fit to the rows in `mask`, or None if it is invalid."""

    def find_inliers(self, model: Any) -> Mask: ...


def refit_until_stable(
    backend: RefitBackend, start: Refit, *, max_refit_count: int = _MAX_REFIT_COUNT,
    max_change_count: int = 0,
) -> Refit:  # fmt: skip
    """Return the last valid refit or `start`, once at most `max_change_count` rows change."""
    for _ in range(max_refit_count):
        mask = start.inlier_mask
        if not np.count_nonzero(mask) or (model := backend.fit_inliers(mask)) is None:
            break
        start = Refit(model, backend.find_inliers(model))
        if np.count_nonzero(mask != start.inlier_mask) <= max_change_count:
            break
    return start


def compute_distances(residuals: Vector, radii: Vector) -> Vector:
    """Return each row's largest residual, in units of the `radii` of the targets."""
    if len(residuals) == 1:
        return np.asarray(residuals[0] / radii[0])
    return np.asarray((residuals / radii[:, None]).max(axis=0))


def are_moved_rows_inliers(distances: Vector, new_distances: Vector) -> bool:
    """Return whether most rows that a new fit moves become inliers. In clutter, few of them do."""
    has_moved = np.abs(distances - new_distances) > _MIN_RECOVERY_CHANGE
    return bool(2 * np.count_nonzero(new_distances[has_moved] <= 1) > np.count_nonzero(has_moved))


def is_consistent_extension(
    distances: Vector, new_distances: Vector, mask: Mask, parameter_count: int
) -> bool:
    """Return whether a new fit has more inliers, and passes a likelihood-ratio test on `mask`."""
    inlier_count = int(np.count_nonzero(mask))
    added_count = int(np.count_nonzero(new_distances <= 1)) - inlier_count
    if added_count <= 0 or inlier_count <= parameter_count:
        return False
    squares, new_squares = np.square(distances[mask]).sum(), np.square(new_distances[mask]).sum()
    max_increase = _MAX_CHI_SQUARE_INCREASE + min(added_count, parameter_count)
    return bool(new_squares <= squares * (1 + max_increase / (inlier_count - parameter_count)))


def recover_rows(
    backend: RegressionBackend,
    residuals: Vector,
    mask: Mask,
    radii: Vector,
    *,
    may_replace_inliers: bool = False,
) -> Mask | None:
    """Return `mask` plus the rows that its fit rejects only because it extrapolates, or None.

    Such rows, as of a rare category or at the end of a spline basis, determine a direction that the
    inliers do not. Weights of 1 / distance² let them move the fit in that direction, but barely in
    the others. With `may_replace_inliers` the weights are Huber's, so that a few inliers cannot
    hold the fit against many other rows.
    """
    if not backend.accepts_weights or np.count_nonzero(mask) == len(mask):
        return None
    distances = new_distances = compute_distances(residuals, radii)
    for step in range(_MAX_RECOVERY_STEP_COUNT):
        if may_replace_inliers:
            weights = np.fmin(1, np.fmax(0, 1 / new_distances))
        else:
            weights = np.fmin(1, np.fmax(mask, 1 / np.square(new_distances)))
        if (new_residuals := backend.compute_refit_residuals(weights)) is None:
            return None
        previous_distances, new_distances = new_distances, compute_distances(new_residuals, radii)
        if not np.count_nonzero(previous_distances - new_distances > _MIN_RECOVERY_PROGRESS):
            if step == 0:
                return None
            break
    # Only rows that have moved are admitted, so that those near the threshold stay as they are.
    has_moved = np.abs(distances - new_distances) > _MIN_RECOVERY_PROGRESS
    new_mask = mask | (has_moved & (new_distances <= 1))
    if may_replace_inliers:
        mask = mask & (~has_moved | (new_distances <= 1))
        new_mask &= mask | (new_distances <= 1)
    if (new_residuals := backend.compute_refit_residuals(new_mask)) is None:
        return None
    new_distances = compute_distances(new_residuals, radii)
    if not are_moved_rows_inliers(distances, new_distances):
        return None
    is_valid = is_consistent_extension(distances, new_distances, mask, backend.parameter_count)
    return new_mask if is_valid else None
