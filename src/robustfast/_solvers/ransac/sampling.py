"""Deterministic selections of rows: a sample of a large input, a box in X, and rows by weight."""

import numpy as np
from scipy import sparse

from robustfast._kernels.subsets import draw_stratified_rows
from robustfast._solvers.ransac.backend import RegressionBackend
from robustfast._solvers.row_sample import draw_weighted_rows
from robustfast._typing import Indices, Mask, Vector
from robustfast._validation.arrays import as_dense

_MIN_SAMPLE_SIZE = 1000
_SAMPLE_ROWS_PER_PARAMETER = 12
_SAMPLE_ROWS_PER_SUBSET_ROW = 2
# A sample has up to this many more rows in which a column differs from its usual value.
_MIN_RARE_ROW_COUNT = 10
_BOX_MARGIN_FRACTION = 0.33  # A box omits up to this fraction of the rows at each end.
# The weights are capped at this quantile, so that a few rows cannot form a consensus.
_MAX_WEIGHT_QUANTILE = 0.9


def draw_sample(backend: RegressionBackend, subset_size: int) -> Indices | None:
    """Return the sorted indices of a sample that has the rare categories, or None for all rows."""
    size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_PARAMETER * backend.parameter_count)
    if not backend.has_fast_trials:  # Another estimator or a callback may need that many rows.
        size = max(size, _SAMPLE_ROWS_PER_SUBSET_ROW * subset_size)
    if backend.row_count <= 2 * size:
        return None
    row_indices = draw_stratified_rows(backend.row_count, size, seed=0)
    X = backend.get_rows(row_indices)
    if is_sparse := sparse.issparse(X):
        unusual_counts = np.bincount(X.indices, minlength=X.shape[1])
    else:
        usual_values = np.sort(X[: 2 * _MIN_RARE_ROW_COUNT + 1], axis=0)[_MIN_RARE_ROW_COUNT]
        unusual_counts = np.add.reduce(usual_values != X, axis=0, dtype=np.int32)
    if len(columns := np.flatnonzero(unusual_counts < _MIN_RARE_ROW_COUNT)) == 0:
        return row_indices
    values, parts = backend.get_columns(columns), [row_indices]
    is_unusual = sparse.csc_array(values if is_sparse else values != usual_values[columns])
    for rows in np.split(is_unusual.indices, is_unusual.indptr[1:-1]):
        parts.append(rows[:: max(1, len(rows) // _MIN_RARE_ROW_COUNT)])
    return np.unique(np.concatenate(parts))


def compute_local_fraction(backend: RegressionBackend, mask: Mask) -> float:
    """Return the fraction of `mask` among the rows in the box around the center of its X."""
    X = as_dense(backend.get_rows(slice(None)))
    ordered = np.sort(X[mask], axis=0)
    margin = int(_BOX_MARGIN_FRACTION * len(ordered) / X.shape[1])
    return float(mask[((ordered[margin] <= X) & (ordered[-1 - margin] >= X)).all(axis=1)].mean())


def select_rows_by_weight(weights: Vector) -> Indices:
    """Return a systematic sample, with a probability proportional to each row's capped weight."""
    probabilities = np.minimum(1, weights / np.quantile(weights, _MAX_WEIGHT_QUANTILE))
    return draw_weighted_rows(probabilities, int(probabilities.sum()))
