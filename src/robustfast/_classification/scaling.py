"""Centers and scales columns in a way that resists outliers, and keeps a sparse X sparse."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from robustfast._typing import Matrix, Vector

# A smaller deviation from the median, relative to that median, is a rounding error.
_MIN_RELATIVE_DEVIATION = 4 * np.finfo(np.float64).eps
# The margin selects the lower median even if rounding lowers a cumulative weight of ½.
_MEDIAN_FRACTION = 0.5 - 1e-8


class ScaledColumns(NamedTuple):
    design: Matrix  # (X - centers) / scales, and a last column of ones
    centers: Vector
    scales: Vector


def scale_columns(X: Matrix, weights: Vector) -> ScaledColumns:
    """Subtract each column's median, and divide by the median of its nonzero deviations.

    A dummy gets the scale 1, so a rare category is penalized like a frequent one.
    """
    fractions = weights / weights.sum()
    return _scale_sparse(X, fractions) if sparse.issparse(X) else _scale_dense(X, fractions)


def _scale_dense(X: Vector, fractions: Vector) -> ScaledColumns:
    design = np.ones((len(X), X.shape[1] + 1), order="F")
    design[:, :-1] = X
    centers, scales = np.zeros(X.shape[1]), np.ones(X.shape[1])
    for j, column in enumerate(design.T[:-1]):
        centers[j] = _compute_median(column, fractions)
        column -= centers[j]
        deviations = np.abs(column)
        is_nonzero = deviations > _MIN_RELATIVE_DEVIATION * abs(centers[j])
        if is_nonzero.any():
            scales[j] = _compute_median(deviations[is_nonzero], fractions[is_nonzero])
        column *= is_nonzero / scales[j]
    return ScaledColumns(design, centers, scales)


def _scale_sparse(X: Matrix, fractions: Vector) -> ScaledColumns:
    original = sparse.csc_array(X, copy=True)
    original.sum_duplicates()
    original.eliminate_zeros()
    nonzero_fractions = fractions @ original.astype(bool)
    scales = _compute_stored_medians(abs(original), fractions, nonzero_fractions)
    # Only these columns can have a nonzero median, and they are at least half full.
    is_dense, centers = nonzero_fractions >= _MEDIAN_FRACTION, np.zeros(len(scales))
    dense_design, centers[is_dense], scales[is_dense] = _scale_dense(
        original[:, is_dense].toarray(), fractions
    )
    sparse_design = original[:, ~is_dense] @ sparse.diags_array(1 / scales[~is_dense])
    design = sparse.hstack([sparse_design, sparse.csc_array(dense_design)], format="csc")
    column_indices = np.r_[np.flatnonzero(~is_dense), np.flatnonzero(is_dense), len(scales)]
    return ScaledColumns(design[:, np.argsort(column_indices)].tocsr(), centers, scales)


def _compute_stored_medians(X: Matrix, fractions: Vector, column_totals: Vector) -> Vector:
    """Return the lower weighted median of each CSC column's stored values, or 1 if it has none."""
    counts, medians = np.diff(X.indptr), np.ones(X.shape[1])
    column_indices = np.repeat(np.arange(X.shape[1]), counts)
    order = np.lexsort((X.data, column_indices))
    # Each column that is not empty adds 1 to the cumulative sum.
    cumulative = np.cumsum(fractions[X.indices[order]] / column_totals[column_indices])
    indices = np.searchsorted(cumulative, np.arange(np.count_nonzero(counts)) + _MEDIAN_FRACTION)
    medians[counts > 0] = X.data[order[indices]]
    return medians


def _compute_median(values: Vector, fractions: Vector) -> float:
    """Return the lower weighted median. Equal weights need no sort."""
    if fractions.min() == fractions.max():
        index = (len(values) - 1) // 2
        return float(np.partition(values, index)[index])
    return float(np.quantile(values, _MEDIAN_FRACTION, weights=fractions, method="inverted_cdf"))
