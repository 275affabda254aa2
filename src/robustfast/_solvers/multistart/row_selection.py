"""The choice of the inliers among a few distant rows, given the fit to the central inliers.

A fit that passes through an outlier of high leverage rejects the valid rows that contradict it, so
no test of a single row finds the error. This compares whole selections by one cost: the sum of the
squared residuals of their least-squares fit, plus a penalty for each rejected row.

All residuals are in units of σ. The rows are in a basis in which the central inliers have the
identity as their Gram matrix, so those add ‖δ‖² to the cost of a step δ from their own fit.
"""

from typing import NamedTuple

import numpy as np

from robustfast._typing import Mask, Vector

_REJECTION_COST = 16  # A row is selected if it is within 4 standard errors of the other rows' fit.
_MIN_GAIN = 1  # A smaller decrease of the cost is no evidence for another selection.
_MIN_EXCHANGED_LEVERAGE = 0.1  # A selected row with a lower one cannot mask another row.
_MIN_RESIDUAL_VARIANCE = 1e-12  # Bounds 1 - h, which rounding can make negative.
_LEVERAGE_RATIO = 4  # Between the bounds of successive steps of the forward search.
_MAX_MOVE_COUNT = 100


class Selection(NamedTuple):
    mask: Mask
    step: Vector
    cost: float
    residuals: Vector
    #: The inner product of two of these rows is their entry in the hat matrix.
    whitened_rows: Vector


def fit_selection(rows: Vector, residuals: Vector, mask: Mask) -> Selection:
    """Return the least-squares fit to the central inliers and the `rows` in `mask`."""
    stacked = np.concatenate([np.eye(rows.shape[1]), rows[mask]])
    inverse = np.linalg.inv(np.linalg.qr(stacked, mode="r"))
    whitened = rows @ inverse
    step = inverse @ (residuals[mask] @ whitened[mask])
    residuals = residuals - rows @ step
    cost = step @ step + np.sum(np.where(mask, residuals**2, _REJECTION_COST))
    return Selection(mask, step, float(cost), residuals, whitened)


def improve_selection(rows: Vector, residuals: Vector, initial: Selection) -> Selection:
    """Return the better local minimum, from `initial` or from a forward search."""
    best = _exchange_rows(rows, residuals, initial)
    other = _exchange_rows(rows, residuals, _search_forward(rows, residuals))
    return other if other.cost < best.cost - _MIN_GAIN else best


def _search_forward(rows: Vector, residuals: Vector) -> Selection:
    """Select rows in the order of their leverage, so that nearer rows test the farther ones."""
    fit = Selection(np.zeros(len(rows), dtype=bool), np.zeros(rows.shape[1]), 0, residuals, rows)
    for _ in range(_MAX_MOVE_COUNT):
        leverages = np.square(fit.whitened_rows).sum(axis=1)
        is_consistent = ~fit.mask & (fit.residuals**2 < _REJECTION_COST * (1 + leverages))
        if not is_consistent.any():
            break
        max_leverage = max(1, _LEVERAGE_RATIO * leverages[is_consistent].min())
        fit = fit_selection(rows, residuals, fit.mask | is_consistent & (leverages <= max_leverage))
    return fit if fit.mask.any() else fit_selection(rows, residuals, fit.mask)


def _exchange_rows(rows: Vector, residuals: Vector, fit: Selection) -> Selection:
    """Add, remove or exchange one row at a time, while that decreases the cost."""
    for _ in range(_MAX_MOVE_COUNT):
        leverages, signs = np.square(fit.whitened_rows).sum(axis=1), np.where(fit.mask, -1, 1)
        variances = np.maximum(1 + signs * leverages, _MIN_RESIDUAL_VARIANCE)
        changes = signs * (fit.residuals**2 / variances - _REJECTION_COST)
        move = [changes.argmin()]
        if changes[move[0]] > -_MIN_GAIN:
            removed = np.flatnonzero(fit.mask & (leverages > _MIN_EXCHANGED_LEVERAGE))[:, None]
            added = np.flatnonzero(~fit.mask)
            # Removing row i adds h_ij r_i / (1 - h_ii) to r_j, and h_ij² / (1 - h_ii) to h_jj.
            products = fit.whitened_rows[removed[:, 0]] @ fit.whitened_rows[added].T
            factors = products / variances[removed]
            squares = (fit.residuals[added] + factors * fit.residuals[removed]) ** 2
            changes = changes[removed] + squares / (variances[added] + factors * products)
            if changes.min(initial=np.inf) - _REJECTION_COST > -_MIN_GAIN:
                break
            i, j = np.unravel_index(changes.argmin(), changes.shape)
            move = [removed[i, 0], added[j]]
        mask = fit.mask.copy()
        mask[move] ^= True
        if not (candidate := fit_selection(rows, residuals, mask)).cost < fit.cost:
            break
        fit = candidate
    return fit
