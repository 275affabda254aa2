"""Problems with more columns than rows, restated in the span of the rows.

The minimum-norm solution lies in that span, and an orthonormal basis of it preserves ‖coef‖₂. The
rows' coordinates in it are the Cholesky factor of their inner products, so the basis is formed only
if the columns differ too much in scale for that.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import lsmr

from robustfast._conditioning.blocks import BLOCK_ELEMENT_COUNT
from robustfast._conditioning.equilibration import equilibrate_sparse_matrix
from robustfast._kernels.design import Design
from robustfast._typing import Indices, Matrix, Vector
lazy from robustfast._validation.samples import Samples

# A row is dependent if less than this fraction of its squared norm is orthogonal to earlier pivots.
_MIN_PIVOT_RATIO = 1e-10
# A row is extreme if its norm exceeds this multiple of the median norm.
_MIN_EXTREME_NORM_RATIO = 1e3
# The coordinates are complete if they reproduce a product with X to this relative error.
_COMPLETENESS_TOLERANCE = 1e-9
# Up to this many columns per row an explicit basis is cheap, so it is formed at a smaller error.
_MAX_SMALL_BASIS_ASPECT_RATIO = 4
_SMALL_BASIS_TOLERANCE = 1e-13
# Each step of iterative refinement recovers digits that the inner products lost.
_REFINEMENT_STEP_COUNT = 3
# LSMR runs to machine precision or to an iteration limit, which is short in a first attempt.
_LSMR_TOLERANCE = 1e-16
_SHORT_LSMR_ITERATION_COUNT = 1000
_LSMR_ITERATIONS_PER_DIMENSION = 8
# A smaller entry of a null vector, whose largest entries are about 1, is an error of LSMR.
_MIN_NULL_COMPONENT = 1e-9
# A fit interpolates if no residual exceeds this fraction of the median magnitude of the values.
_INTERPOLATION_TOLERANCE = 1e-10
# About this many columns suffice to choose a row of small norm as the origin.
_ORIGIN_SAMPLE_COLUMN_COUNT = 64
_MIN_COLUMN_SCALE = 1e-300  # It avoids a division by 0 for an empty column.
_MIN_BLOCK_COLUMN_COUNT = 512  # Narrower blocks make the matrix products inefficient.


def factor_gram_matrix(products: Vector, min_pivot_ratio: float) -> tuple[Vector, Indices]:
    """Return rows whose Gram matrix is `products`, and the indices of the pivot rows.

    The pivot rows form a lower triangular matrix. `min_pivot_ratio` is the rank tolerance,
    relative to a row's squared norm. Overwrites `products`.
    """
    norms = np.sqrt(products.diagonal())
    norms[norms == 0] = 1
    # This makes extreme rows the first pivots, so that only the first coordinates are large.
    norms[norms > _MIN_EXTREME_NORM_RATIO * np.median(norms)] /= 2
    products /= norms
    products /= norms[:, None]
    factor, order, rank, _ = linalg.lapack.dpstrf(products.T, tol=min_pivot_ratio, lower=1)
    return np.tril(factor[:, :rank])[np.argsort(order)] * norms[:, None], order[:rank] - 1


def _to_dense(matrix: Matrix) -> Vector:
    dense: Vector = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense


class RowSpace:
    """The `coordinates` of the rows of `_ShiftedRows` in an orthonormal basis of their span."""

    _basis: Vector | None = None

    def __init__(self, samples: Samples, extreme_rows: Indices, *, fit_intercept: bool) -> None:
        self._rows = _ShiftedRows(samples, extreme_rows, fit_intercept=fit_intercept)
        products = np.zeros((len(samples.y),) * 2)
        for _, block in self._rows.iterate_column_blocks():
            products += _to_dense(block @ block.T)
        if not np.isfinite(products).all():  # Sparse products overflow without an error.
            products[:] = 0
        self.coordinates, self._pivots = factor_gram_matrix(products, _MIN_PIVOT_RATIO)
        self._triangular_factor = self.coordinates[self._pivots]
        if 0 < len(self._pivots) < len(samples.y) - fit_intercept:
            self._recover_lost_directions()

    @property
    def ranges(self) -> Vector:
        """Spreads for a design of `coordinates`, in which most entries of a column can be 0."""
        return np.append(1, np.abs(self.coordinates).max(axis=0))

    def _recover_lost_directions(self) -> None:
        """Form the basis explicitly if large columns hid others in the inner products."""
        scales = np.concatenate(
            [_to_dense(abs(block).max(axis=0)) for _, block in self._rows.iterate_column_blocks()]
        )
        inverse_scales = 1 / np.maximum(scales, _MIN_COLUMN_SCALE)
        is_small = len(scales) <= _MAX_SMALL_BASIS_ASPECT_RATIO * len(self.coordinates)
        tolerance = _SMALL_BASIS_TOLERANCE if is_small else _COMPLETENESS_TOLERANCE
        if self._reproduces_product(inverse_scales, tolerance):
            return
        # Scaling the columns changes the span of the rows, but not which rows are independent.
        products = np.zeros((len(self.coordinates),) * 2)
        for column_slice, block in self._rows.iterate_column_blocks():
            scaled = block * inverse_scales[column_slice]
            products += _to_dense(scaled @ scaled.T)
        pivots = factor_gram_matrix(products, _MIN_PIVOT_RATIO)[1]
        if len(pivots) < len(self._pivots):
            return
        # With pivoting and the largest rows first, Householder QR is accurate in the small ones.
        order = np.argsort(-scales, kind="stable")
        rows = np.hstack(
            [_to_dense(block[pivots]) for _, block in self._rows.iterate_column_blocks()]
        )
        basis, _, pivot_order = linalg.qr(rows.T[order], mode="economic", pivoting=True)
        self._basis, self._pivots = basis[np.argsort(order)], pivots[pivot_order]
        self.coordinates = self._rows.multiply(self._basis)
        self._triangular_factor = self.coordinates[self._pivots]

    def is_complete(self, design: Design) -> bool:
        """Return whether no direction was lost, as one can be if a few columns dominate X."""
        return len(self._pivots) > 0 and self._reproduces_product(
            design.inverse_scale[1:], _COMPLETENESS_TOLERANCE
        )

    def _reproduces_product(self, inverse_scales: Vector, tolerance: float) -> bool:
        """Return whether the coordinates span a generic combination of the scaled columns."""
        probe = self._rows.multiply(inverse_scales * np.cos(np.arange(len(inverse_scales))))
        reconstructed = self.coordinates @ self._solve_triangular(probe[self._pivots])
        return bool(np.abs(reconstructed - probe).max() <= tolerance * np.abs(probe).max())

    def expand_coefficients(self, coef: Vector) -> tuple[Vector, float]:
        """Return the coefficients of X with the same fit, and the offset of the intercept."""
        expanded, dual_coef = np.zeros(len(self._rows.origin)), np.zeros(len(self.coordinates))
        if self._basis is not None:
            expanded = self._basis @ coef
            return expanded, -float(self._rows.origin @ expanded)
        fitted = self._triangular_factor @ coef
        for _ in range(_REFINEMENT_STEP_COUNT):
            error = fitted - self._rows.multiply(expanded)[self._pivots]
            dual_coef[self._pivots] = self._solve_triangular(
                self._solve_triangular(error), trans="T"
            )
            expanded += self._rows.multiply_transposed(dual_coef)
        return expanded, -float(self._rows.origin @ expanded)

    def _solve_triangular(self, vector: Vector, *, trans: str = "N") -> Vector:
        solution: Vector = linalg.solve_triangular(
            self._triangular_factor, vector, trans, lower=True
        )
        return solution


def interpolate_values(
    samples: Samples,
    values: Vector,
    *,
    fit_intercept: bool,
    max_iter: int = _SHORT_LSMR_ITERATION_COUNT,
) -> tuple[Vector, float] | None:
    """Return the minimum-norm `(coef, intercept)` that fits `values` exactly, or None.

    X must be sparse.
    """
    rows = _ShiftedRows(samples, fit_intercept=fit_intercept)
    origin_value = float(values[rows.origin_index]) * fit_intercept
    coef = _solve_with_lsmr(rows.matrix, values - origin_value, max_iter)
    return None if coef is None else (coef, origin_value - float(rows.origin @ coef))


def project_to_row_space(
    samples: Samples, fit_intercept: bool, coef: Vector, intercept: float
) -> tuple[Vector, float] | None:
    """Return the minimum-norm fit with the same predictions on a sparse X, or None on failure."""
    X = samples.X
    if fit := interpolate_values(samples, X @ coef, fit_intercept=fit_intercept):
        return fit[0], fit[1] + intercept
    # LSMR is slow if the columns differ in scale, but scaling them would change the norm. Only the
    # coefficients of dependent columns can change, so the other columns can be left out.
    max_iter = _LSMR_ITERATIONS_PER_DIMENSION * min(X.shape)
    columns = _find_dependent_columns(samples, max_iter, fit_intercept=fit_intercept)
    if len(columns) == 0:
        return coef, intercept
    samples, coef = replace(samples, X=X[:, columns]), coef.copy()
    values = samples.X @ coef[columns]
    if fit := interpolate_values(samples, values, fit_intercept=fit_intercept, max_iter=max_iter):
        coef[columns] = fit[0]
        return coef, fit[1] + intercept
    return None


def _find_dependent_columns(samples: Samples, max_iter: int, *, fit_intercept: bool) -> Indices:
    """Return the support of a generic null vector of a sparse X, or all columns if LSMR fails."""
    X = _ShiftedRows(samples, fit_intercept=fit_intercept).matrix
    X = equilibrate_sparse_matrix(X).matrix
    X.data /= np.sqrt(np.bincount(X.indices, X.data**2))[X.indices]
    probe = np.random.default_rng(0).normal(size=X.shape[1])
    projection = _solve_with_lsmr(X, X @ probe, max_iter)
    if projection is None:
        return np.arange(X.shape[1])
    return np.flatnonzero(np.abs(probe - projection) > _MIN_NULL_COMPONENT)


def _solve_with_lsmr(X: Matrix, values: Vector, max_iter: int) -> Vector | None:
    """Return the minimum-norm solution of X @ coef = values, or None if LSMR finds none.

    See Fong and Saunders (2011), "LSMR: An iterative algorithm for sparse least-squares problems".
    """
    with np.errstate(all="ignore"):
        coef: Vector = lsmr(
            X, values, atol=_LSMR_TOLERANCE, btol=_LSMR_TOLERANCE, conlim=0, maxiter=max_iter
        )[0]
        typical_value = np.median(np.abs(values[values != 0])) if values.any() else 0
        is_exact = np.abs(X @ coef - values).max() <= _INTERPOLATION_TOLERANCE * typical_value
    return coef if is_exact else None


def merge_private_columns(X: Matrix) -> Matrix:
    """Return orthonormal columns whose span contains the rows of a sparse X.

    Empty columns are dropped. A column is private if only one row stores a value in it, as is
    common in text data. The private columns of each row are merged into one.
    """
    stored_counts, entries = np.bincount(X.indices, minlength=X.shape[1]), X.tocoo()
    is_private = (stored_counts[entries.col] == 1) & (entries.data != 0)
    merged_columns = np.unique(entries.row[is_private], return_inverse=True)[1]
    shared_columns = np.flatnonzero(stored_counts > 1)
    values = entries.data[is_private].astype(np.float64)
    values /= np.sqrt(np.bincount(merged_columns, values**2))[merged_columns]
    rows = np.r_[shared_columns, entries.col[is_private]]
    columns = np.r_[np.arange(len(shared_columns)), len(shared_columns) + merged_columns]
    shape = X.shape[1], columns.max() + 1
    return sparse.csr_array((np.r_[np.ones(len(shared_columns)), values], (rows, columns)), shape)


class _ShiftedRows:
    """X - `origin`, where `origin` is a row of X if there is an intercept, and otherwise 0.

    Like centering, this eliminates the intercept, but it keeps X sparse. The origin is a row of
    small norm, or for a sparse X the row with the fewest stored values that is not extreme.
    """

    def __init__(
        self, samples: Samples, extreme_rows: Indices | slice = slice(0), *, fit_intercept: bool
    ) -> None:
        self._samples, X = samples, samples.X
        self._block_column_count = max(
            _MIN_BLOCK_COLUMN_COUNT, BLOCK_ELEMENT_COUNT // len(samples.y)
        )
        #: The whole matrix, if it is sparse or fits in one block.
        self.matrix: Matrix = None
        self.origin_index = 0
        self.origin: Vector = np.zeros(X.shape[1])
        if isinstance(X, np.ndarray):
            if fit_intercept:
                column_step = X.shape[1] // _ORIGIN_SAMPLE_COLUMN_COUNT + 1
                subsample = X[:, ::column_step]
                if samples.active_row_indices is not None:
                    subsample = subsample[samples.active_row_indices]
                row_norms = np.abs(subsample).max(axis=1)
                row_norms[extreme_rows] = np.inf
                self.origin += samples.get_rows(np.argmin(row_norms, keepdims=True))[0]
            if X.shape[1] <= self._block_column_count:
                [(_, self.matrix)] = self.iterate_column_blocks()
            return
        self.matrix = X.astype(np.float64)
        if fit_intercept:
            row_norms = abs(self.matrix).max(axis=1).toarray()
            is_extreme = row_norms / _MIN_EXTREME_NORM_RATIO > np.median(row_norms)
            self.origin_index = int(np.argmin(np.where(is_extreme, np.inf, np.diff(X.indptr))))
            self.origin += X[[self.origin_index]].toarray()[0]
            self.matrix = self.matrix - self.matrix[np.full(X.shape[0], self.origin_index)]

    def iterate_column_blocks(self) -> Iterator[tuple[slice, Matrix]]:
        X, active_row_indices = self._samples.X, self._samples.active_row_indices
        if self.matrix is not None:
            yield slice(None), self.matrix
            return
        rows = slice(None) if active_row_indices is None else active_row_indices
        for start in range(0, X.shape[1], self._block_column_count):
            column_slice = slice(start, start + self._block_column_count)
            yield column_slice, X[rows, column_slice] - self.origin[column_slice]

    def multiply(self, coef: Vector) -> Vector:
        product: Vector = np.sum(
            [block @ coef[column_slice] for column_slice, block in self.iterate_column_blocks()],
            axis=0,
        )
        return product

    def multiply_transposed(self, values: Vector) -> Vector:
        return np.concatenate([block.T @ values for _, block in self.iterate_column_blocks()])
