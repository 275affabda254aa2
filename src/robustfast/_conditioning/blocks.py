"""Standardized designs, and their rows as NumPy or SciPy matrices for the steps in Python."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from robustfast._kernels.design import Design, create_standardized_design
from robustfast._threads import get_thread_count
from robustfast._typing import Matrix, Vector
lazy from robustfast._validation.samples import Samples

BLOCK_ELEMENT_COUNT = 1 << 18  # A temporary float64 block then takes about 2 MiB.
_MIN_BLOCK_ROW_COUNT = 256  # Smaller blocks are dominated by Python overhead.
_MAX_BLOCK_ROW_COUNT = 4096  # The temporary arrays of a narrow block then stay in the cache.


def create_design(
    samples: Samples, *, fit_intercept: bool, spreads: Vector | None = None
) -> Design:
    X, weights, row_indices = samples.X, samples.weights, samples.active_row_indices
    return create_standardized_design(
        X, weights, row_indices, fit_intercept, get_thread_count(), spreads
    )


def get_spreads(inverse_scale: Vector) -> Vector:
    return 1 / np.where(inverse_scale, inverse_scale, np.inf)


def get_standardized_rows(
    samples: Samples, design: Design, row_slice: slice = slice(None)
) -> Matrix:
    """Return these rows of Z, with the intercept column first. A sparse X gives a CSR matrix."""
    X = samples.get_rows(row_slice)
    center, inverse_scale = design.center[1:], design.inverse_scale[1:]
    if isinstance(X, np.ndarray):
        # In column-major order, NumPy's loops run along the long axis even if X is narrow.
        rows = np.empty((len(X), design.shape[1]), order="F")
        rows[:, 0] = design.inverse_scale[0]
        np.subtract(X.T, center[:, None], out=rows.T[1:])
        rows[:, 1:] *= inverse_scale
        return rows
    intercept_column = np.full((X.shape[0], 1), design.inverse_scale[0])
    values = (X.data - center[X.indices]) * inverse_scale[X.indices]
    return sparse.hstack(
        [intercept_column, sparse.csr_array((values, X.indices, X.indptr), X.shape)]
    ).tocsr()


def iterate_standardized_blocks(samples: Samples, design: Design) -> Iterator[tuple[slice, Matrix]]:
    row_count, column_count = design.shape
    block_row_count = max(_MIN_BLOCK_ROW_COUNT, BLOCK_ELEMENT_COUNT // column_count)
    if isinstance(samples.X, np.ndarray):
        block_row_count = min(block_row_count, _MAX_BLOCK_ROW_COUNT)
    for start in range(0, row_count, block_row_count):
        row_slice = slice(start, start + block_row_count)
        yield row_slice, get_standardized_rows(samples, design, row_slice)
