"""LOWESS by its definition: one weighted least-squares line per target, in extended precision."""

import numpy as np

MIN_WEIGHT = 1e-12
MIN_RELATIVE_CUTOFF = 2.0**-44


class UndeterminedLineError(Exception):
    """A window has fewer than two distinct x with weight, and they are not the target."""


def fit_local_line(y, x, robustness_weights, target, neighbor_count):
    offsets = x - target
    radius = np.partition(abs(offsets), neighbor_count - 1)[neighbor_count - 1]
    margins = np.maximum(radius - abs(offsets), 0) / radius if radius else offsets == 0
    weights = (1 - (1 - margins) ** 3) ** 3 * robustness_weights
    support = np.unique(offsets[weights > MIN_WEIGHT])
    if support.tolist() == [0]:
        return np.average(y, weights=weights * (offsets == 0))
    if len(support) < 2:
        raise UndeterminedLineError
    mean_offset, mean_y = np.average(offsets, weights=weights), np.average(y, weights=weights)
    weighted_offsets = weights * (offsets - mean_offset)
    slope = weighted_offsets @ (y - mean_y) / (weighted_offsets @ (offsets - mean_offset))
    return mean_y - slope * mean_offset


def compute_lowess(y, x, frac=2 / 3, it=3, xvals=None):
    """Return the fits at `xvals`, or else at `x`, in their order."""
    x, y = np.asarray(x, np.longdouble), np.asarray(y, np.longdouble)
    neighbor_count = min(max(int(frac * len(x) + 1e-10), 2), len(x))
    weights = np.ones_like(x)

    def fit_targets(targets):
        return np.array([fit_local_line(y, x, weights, t, neighbor_count) for t in targets])

    for _ in range(it):
        residuals = abs(y - fit_targets(x))
        cutoffs = np.maximum(6 * np.median(residuals), MIN_RELATIVE_CUTOFF * abs(y))
        weights = (1 - np.minimum(residuals / cutoffs, 1) ** 2) ** 2
    return fit_targets(x if xvals is None else xvals).astype(float)
