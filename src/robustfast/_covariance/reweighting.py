"""The inliers: the rows within the 97.5% ellipsoid of the raw MCD, after a consistency correction.

In two cases the least determinant does not identify the inliers, and another subset replaces it.

- If nearly h rows share a value in a dummy or a rating, the MCD collapses onto them. That says
  nothing about the other rows, and filling the subset from one level can force outliers into it. A
  second search follows, in which a ridge keeps the discrete columns from collapsing.
- A tight cluster of outliers, such as rows of fill values, shrinks every direction but one, so the
  MCD can prefer to include it. The mean then lies between the cluster and the other rows, far from
  the median. As in Olive's FCH estimator, a subset with a central mean is used instead, if
  it shows the cluster.

Olive (2017), "Robust multivariate analysis".
Croux and Haesbroeck (1999), "Influence function and efficiency of the minimum covariance
determinant scatter matrix estimator".
"""

from functools import partial

import numpy as np
from scipy.special import chdtr, chdtri

from robustfast._covariance.scatter import Scatter
from robustfast._solvers.multistart.mcd import find_central_support, find_mcd_support
from robustfast._typing import Mask, Matrix

INLIER_FRACTION = 0.975

# A column is discrete if this fraction and this number of the rows in a support share one value.
_MIN_TIE_FRACTION, _MIN_TIE_COUNT = 0.25, 3
_MAX_TIE_SAMPLE_SIZE = 1000
# In squared spreads. The spread of a discrete column is about the distance between its levels.
_DISCRETE_RIDGE = 0.5
# A column has collapsed if this fraction of a support is at its median, and the support has at most
# the given fraction of its share of the other values.
_MIN_COLLAPSED_FRACTION, _MAX_COLLAPSED_SHARE = 0.75, 0.5

# A central subset is sought if the offset of the mean exceeds this over the column count. With more
# columns, a smaller cluster suffices to attract the MCD.
_SUSPECT_OFFSET_PRODUCT = 2.5
# It replaces a support with this fraction of its rows beyond this multiple of its cutoff.
_MIN_CLUSTER_FRACTION, _CLUSTER_CUTOFF_RATIO = 0.05, 2


def compute_consistency_factor(rank: int, fraction: float) -> float:
    """Return the ratio of a normal covariance to that of the `fraction` nearest its center."""
    rank = max(1, rank)
    return fraction / float(chdtr(rank + 2, chdtri(rank, 1 - fraction)))


def compute_cutoff(rank: int) -> float:
    """Return the squared distance that contains `INLIER_FRACTION` of a normal distribution."""
    return float(chdtri(max(1, rank), 1 - INLIER_FRACTION))


def fit_inliers(raw: Scatter, *, assume_centered: bool) -> Scatter:
    """Return the scatter of the inliers, given that of the MCD's support."""
    if _has_collapsed_column(raw):
        is_discrete = _get_discrete_mask(raw)
    else:
        inliers = _reweight(raw, assume_centered=assume_centered)
        if not inliers.is_singular:
            return inliers
        is_discrete = _get_discrete_mask(inliers)
        if not _is_discrete_exact_fit(inliers, is_discrete):
            return inliers
    ridge = _DISCRETE_RIDGE * is_discrete
    support = find_mcd_support(raw.data, len(raw.support), ridge)
    regularized = Scatter(raw.data, support, assume_centered=assume_centered, ridge=ridge)
    return _reweight(regularized, assume_centered=assume_centered)


def _reweight(raw: Scatter, *, assume_centered: bool) -> Scatter:
    data, size = raw.data, len(raw.support)
    create_scatter = partial(Scatter, data, assume_centered=assume_centered)
    offset = data.compute_offset(raw.mean)
    min_offset = _SUSPECT_OFFSET_PRODUCT / len(raw.mean)
    # The mean of a minority need not be central.
    if size < len(data.X) <= 2 * size and offset > min_offset:
        central = create_scatter(find_central_support(data, size, raw.ridge), ridge=raw.ridge)
        is_far = ~_get_inlier_mask(central, _CLUSTER_CUTOFF_RATIO)[raw.support]
        if is_far.mean() >= _MIN_CLUSTER_FRACTION and data.compute_offset(central.mean) < offset:
            raw = central
    return create_scatter(np.flatnonzero(_get_inlier_mask(raw)))


def _get_inlier_mask(raw: Scatter, cutoff_ratio: float = 1) -> Mask:
    factor = compute_consistency_factor(raw.rank, len(raw.support) / len(raw.data.X))
    return raw.compute_distances() < cutoff_ratio * factor * compute_cutoff(raw.rank)


def _has_collapsed_column(raw: Scatter) -> bool:
    data = raw.data
    min_tie_count = max(_MIN_TIE_COUNT, _MIN_TIE_FRACTION * len(raw.support))
    if data.tie_fractions.max() * len(data.X) < min_tie_count:
        return False
    fractions = (_sample_support(raw) == data.center).mean(axis=0)
    is_underrepresented = 1 - fractions < _MAX_COLLAPSED_SHARE * (1 - data.tie_fractions)
    return bool((is_underrepresented & (fractions >= _MIN_COLLAPSED_FRACTION)).any())


def _is_discrete_exact_fit(scatter: Scatter, is_discrete: Mask) -> bool:
    """Return whether a hyperplane that involves a discrete column excludes some row."""
    has_discrete_term = (scatter.get_dependency_mask() & is_discrete).any(axis=1)
    columns = np.flatnonzero(scatter.is_dependent)[has_discrete_term]
    return len(columns) > 0 and scatter.has_rows_off_hyperplanes(columns)


def _sample_support(scatter: Scatter) -> Matrix:
    return scatter.data.X[scatter.support[:: 1 + len(scatter.support) // _MAX_TIE_SAMPLE_SIZE]]


def _get_discrete_mask(scatter: Scatter) -> Mask:
    values = np.sort(_sample_support(scatter), axis=0)
    lag = max(_MIN_TIE_COUNT, int(_MIN_TIE_FRACTION * len(values))) - 1
    is_discrete: Mask = (values[lag:] == values[:-lag]).any(axis=0)
    return is_discrete
