"""Recovery of valid rows that a robust fit rejects only because it extrapolates to them.

A few rows may determine a coefficient, as at the end of a spline basis. Rejecting them all barely
changes a robust objective, and leaves the inliers ill conditioned: the fit then predicts those rows
with a huge error. A row whose leverage relative to the inliers is h has a residual of variance
σ² (1 + h), so a large residual alone does not make it an outlier. Conversely, an inefficient
fit can pass through such a row although it is an outlier (row_selection.py).

The inliers grow outward, with a refit after each step, as in Atkinson and Riani (2000), "Robust
Diagnostic Regression Analysis".
"""

from typing import NamedTuple

import numpy as np

from robustfast._conditioning.whitening import Whitening, get_whitening_sample_size
from robustfast._kernels.design import Design, Target
from robustfast._kernels.subsets import (
    apply_row_mask,
    compute_squared_distances,
    compute_tail_spreads,
)
from robustfast._solvers.multistart.row_selection import fit_selection, improve_selection
from robustfast._typing import Indices, Mask, Vector

# A row is extrapolated if its leverage is between these. With a higher one, as for a fill value,
# the normal equations would lose the other rows.
_MIN_LEVERAGE, _MAX_LEVERAGE = 1, 1e10
# With few rows per parameter, every row has a high leverage, so it must also exceed the mean.
_MIN_LEVERAGE_OVER_MEAN = 20
_MIN_ERROR_OVER_SCALE = 3  # A smaller residual may be noise, and needs no correction.
# A row joins the inliers if its residual is within this many standard errors of the prediction. The
# margin allows for the bias of a basis that only approximates the true function.
_ADMISSION_CUTOFF = 4
_MIN_ADMITTED_LEVERAGE = 0.05  # Below it, the error of the prediction is negligible.
# The initial inliers were selected to agree with the fit, so its errors exceed its standard errors.
_INITIAL_CUTOFF = 10
# One step admits leverages up to this multiple of the lowest, so nearer rows test the farther ones.
_MAX_LEVERAGE_RATIO = 4
_MAX_STEP_COUNT = 100
# Among scattered outliers, a smaller fraction of the extrapolated rows is admitted by chance.
_MIN_ADMITTED_FRACTION = 0.5
# With this weight, a row outside the span of the inliers has a leverage of up to its reciprocal.
_OUTLIER_WEIGHT = 1e-8
# With Cauchy columns, the other rows then have leverages below about 0.05.
_DISTANT_ROWS_PER_COLUMN, _MAX_DISTANT_FRACTION = 20, 0.25
_MIN_CENTRAL_ROWS_PER_COLUMN = 3  # Fewer rows do not estimate σ well enough to test the others.
_COLUMN_GROUP_COUNT = 4
_SPREAD_SAMPLE_SIZE = 2000
_MAX_RESIDUAL = 1e100  # In units of σ. Its square does not overflow.


class _InlierFit(NamedTuple):
    """The least-squares fit to the inliers, with one entry per row."""

    residuals: Vector
    scale: float
    #: Relative to the inliers. It is 0 for them, and may be 0 below `min_leverage`.
    leverages: Vector
    #: `Whitening.inverse` of the inliers.
    inverse: Vector


class _Reselection(NamedTuple):
    mask: Mask
    #: Whether every extrapolated row has been tested.
    is_complete: bool


def extend_inliers(design: Design, target: Target, mask: Mask, radius: float) -> Mask | None:
    """Return `mask` plus the rows consistent with it, or None if `mask` needs no change.

    With heavy-tailed columns, inliers that other rows contradict are replaced first. `radius` is
    the maximum standardized residual of an inlier.
    """
    if np.count_nonzero(mask) <= design.shape[1]:  # No degrees of freedom remain to estimate σ.
        return None
    try:
        result, is_complete = mask, False
        # A row outweighs the n others in a column only if it is √n spreads from them. The ranges
        # are rounded, so they depend on the units, and only spare a large input the exact test.
        if len(mask) <= _SPREAD_SAMPLE_SIZE or (
            design.log_ranges is not None and 2 * design.log_ranges.max() > np.log2(len(mask))
        ):
            result, is_complete = _reselect_distant_rows(design, target, mask, radius)
        if not (is_complete or result.all()) and _may_extrapolate(design, result):
            result = _admit_rows(design, target, result, radius)
    except FloatingPointError:  # The squares of the inliers overflow.
        return None
    return None if result is mask else result


def _find_distant_rows(design: Design) -> Indices:
    """Return the rows with the largest norms, which can dominate a heavy-tailed column."""
    row_count, column_count = design.shape
    count = min(_DISTANT_ROWS_PER_COLUMN * column_count, int(_MAX_DISTANT_FRACTION * row_count))
    sample = design.read_rows(np.arange(0, row_count, max(1, row_count // _SPREAD_SAMPLE_SIZE)))
    # The design may scale such a column by its range, and its centers depend on the row order.
    spreads = compute_tail_spreads(sample, is_centered=bool(design.inverse_scale[0]))
    if len(sample) == row_count:
        sample /= spreads
        norms = np.vecdot(sample, sample)
    else:  # Sums over groups of columns preserve the norm of a row with one dominant value.
        groups = np.arange(column_count) % _COLUMN_GROUP_COUNT
        directions = (groups == np.arange(_COLUMN_GROUP_COUNT)[:, None]) / spreads
        norms = design.compute_squared_projections(directions)
    if norms.max() < row_count:  # No row outweighs the others, as in a spline basis.
        return np.empty(0, np.intp)
    return np.flatnonzero(norms > np.partition(norms, -count - 1)[-count - 1])


def _reselect_distant_rows(
    design: Design, target: Target, mask: Mask, radius: float
) -> _Reselection:
    """Choose the inliers among the distant rows again, and keep `mask` if the fit barely moves."""
    indices, is_central = _find_distant_rows(design), mask.copy()
    is_central[indices] = False
    central_count = np.count_nonzero(is_central)
    if not len(indices) or central_count < _MIN_CENTRAL_ROWS_PER_COLUMN * design.shape[1]:
        return _Reselection(mask, is_complete=False)
    fit = _fit_inliers(design, target, is_central, _MIN_LEVERAGE)
    is_testable, scale = fit.leverages[indices] < _MAX_LEVERAGE, min(fit.scale, radius)
    if not (scale > 0 and is_testable[mask[indices]].all()):
        return _Reselection(mask, is_complete=False)
    indices = indices[is_testable]
    is_extrapolated = fit.leverages[indices] > _MIN_LEVERAGE
    if not is_extrapolated.any():
        return _Reselection(mask, is_complete=False)
    basis = fit.inverse / np.sqrt(central_count)
    rows = design.read_rows(indices) @ basis
    with np.errstate(all="ignore"):
        residuals = np.nan_to_num(fit.residuals[indices] / scale, nan=_MAX_RESIDUAL)
    residuals = residuals.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    initial = fit_selection(rows, residuals, mask[indices])
    selection = improve_selection(rows, residuals, initial)
    if selection.mask[is_extrapolated].mean() < _MIN_ADMITTED_FRACTION:
        selection = fit_selection(rows, residuals, selection.mask & initial.mask)
        is_complete = False
    else:
        is_complete = np.count_nonzero(fit.leverages > _MIN_LEVERAGE) == is_extrapolated.sum()
    changes = np.abs(selection.residuals - initial.residuals)[selection.mask | initial.mask]
    if scale * changes.max(initial=0) > radius:
        with np.errstate(all="ignore"):
            mask = np.abs(fit.residuals - design.predict(scale * basis @ selection.step)) <= radius
        mask[indices] &= selection.mask
    return _Reselection(mask, bool(is_complete))


def _admit_rows(design: Design, target: Target, mask: Mask, radius: float) -> Mask:
    """Return `mask` plus the rows that successive refits admit, or `mask` itself."""
    fit = _fit_inliers(design, target, mask)
    mean_leverage = design.shape[1] / np.count_nonzero(mask)
    is_extrapolated = (
        _test_consistency(fit, radius, _INITIAL_CUTOFF)
        & (fit.leverages > max(_MIN_LEVERAGE, _MIN_LEVERAGE_OVER_MEAN * mean_leverage))
        & (np.abs(fit.residuals) > min(radius, _MIN_ERROR_OVER_SCALE * fit.scale))
        & ~mask
    )
    if not is_extrapolated.any():
        return mask
    extended_mask = mask.copy()
    for _ in range(_MAX_STEP_COUNT):
        is_consistent = _test_consistency(fit, radius, _ADMISSION_CUTOFF) & ~extended_mask
        is_consistent &= fit.leverages > _MIN_ADMITTED_LEVERAGE
        if not is_consistent.any():
            break
        max_leverage = max(1, _MAX_LEVERAGE_RATIO * fit.leverages[is_consistent].min())
        extended_mask |= is_consistent & (fit.leverages <= max_leverage)
        fit = _fit_inliers(design, target, extended_mask)
    extended_mask &= mask | (np.abs(fit.residuals) <= radius)
    is_valid = extended_mask[is_extrapolated].mean() >= _MIN_ADMITTED_FRACTION
    return extended_mask if is_valid else mask


def _may_extrapolate(design: Design, mask: Mask) -> bool:
    """Return whether a sample of the inliers leaves some other row with a high leverage."""
    inliers = apply_row_mask(design, mask, keep_weights=False)
    whitening = Whitening(inliers, get_whitening_sample_size(design))
    threshold, outlier_indices = _MIN_LEVERAGE * inliers.total_weight, (~mask).nonzero()[0]
    distances = compute_squared_distances(design, whitening.inverse, outlier_indices, threshold)
    return not whitening.has_full_rank or bool((distances > threshold).any())


def _whiten_inliers(design: Design, mask: Mask) -> Vector:
    """Return `Whitening.inverse`, with the directions that only the other rows determine."""
    whitening = Whitening(apply_row_mask(design, mask, keep_weights=False), len(mask))
    if whitening.has_full_rank:
        return whitening.inverse
    weights = np.where(mask, 1, _OUTLIER_WEIGHT)
    inverse = Whitening(design.copy_with_weights(weights), len(mask)).inverse
    return inverse if inverse.shape[1] > whitening.inverse.shape[1] else whitening.inverse


def _fit_inliers(
    design: Design, target: Target, mask: Mask, min_leverage: float = _MIN_ADMITTED_LEVERAGE
) -> _InlierFit:
    inlier_count, y = int(np.count_nonzero(mask)), target.get_values()
    inverse = _whiten_inliers(design, mask)
    leverages, row_indices = np.zeros(len(mask)), np.flatnonzero(~mask)
    leverages[row_indices] = compute_squared_distances(
        design, inverse, row_indices, min_leverage * inlier_count
    )
    with np.errstate(all="ignore"):
        moments = design.compute_transposed_product(y * mask) / inlier_count
        beta = np.einsum("jk,k->j", inverse, np.einsum("jk,j->k", inverse, moments))
        residuals = y - design.predict(beta)
        scale = np.sqrt(np.sum(residuals[mask] ** 2) / (inlier_count - inverse.shape[1]))
    return _InlierFit(residuals, scale, leverages / inlier_count, inverse)


def _test_consistency(fit: _InlierFit, radius: float, cutoff: float) -> Mask:
    """Return the mask of the rows whose residuals the fit's own error can explain."""
    with np.errstate(all="ignore"):
        variances = (cutoff * np.minimum(np.divide(fit.scale, radius), 1)) ** 2 * fit.leverages
        is_close: Mask = (np.abs(fit.residuals) / radius) ** 2 <= 1 + variances
    return is_close & (fit.leverages < _MAX_LEVERAGE)
