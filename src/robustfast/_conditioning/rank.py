"""Turns a design with dependent or nearly dependent columns into a well-conditioned one.

Dependent columns are masked, and the solution is then moved along the null space to the minimum
norm. A nearly dependent column is replaced by its residual from a regression on the others, which
is Cholesky QR applied only where it is needed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from robustfast._conditioning.blocks import create_design, iterate_standardized_blocks
from robustfast._conditioning.extreme_values import (
    find_extreme_values,
    get_ordinary_spreads,
    get_wide_columns,
)
from robustfast._conditioning.null_space import create_tolerances, find_null_space
from robustfast._kernels.design import (
    Design,
    GramFactor,
    multiply_magnitudes,
    refine_null_vectors,
    verify_null_vectors,
)
from robustfast._typing import Indices, Matrix, Vector
from robustfast._validation.samples import Samples

# The rank sample has p + p // 8 rows and this many more, so that it is rarely singular by chance.
_EXTRA_SAMPLE_ROW_COUNT = 60
_MAX_ORTHOGONALIZATION_COUNT = 5
# Up to this row norm, the weight 1 / norm² does not underflow.
_MAX_ROW_NORM = 1e150


@dataclass
class Reduction:
    """A full-rank design, and the map from its coefficients to those of the original design."""

    design: Design
    #: The standardization of the original design, before any masking.
    center: Vector
    inverse_scale: Vector
    #: Columns that span the null space of the original design.
    null_vectors: Vector
    #: The new design is the original times this matrix. None if columns were only masked.
    transform: Vector | None = None

    def expand_coefficients(self, beta: Vector) -> Vector:
        """Return the minimum-norm original coefficients for `beta`, or for each of its columns."""
        if self.transform is not None:
            beta = self.transform @ beta
        if self.null_vectors.shape[1] == 0:
            return beta
        basis, triangular_factor = self.null_space_qr
        projection = (basis.T * self.inverse_scale[1:]) @ beta[1:]
        steps = blas.dtrsm(1.0, triangular_factor, projection.reshape(len(projection), -1))
        expanded: Vector = beta - self.null_vectors @ steps.reshape(projection.shape)
        return expanded

    @cached_property
    def null_space_qr(self) -> tuple[Vector, Vector]:
        """The QR factors of the null vectors, in the input's units and without the intercept.

        Only the upper triangle of the second factor is valid.
        """
        unscaled = self.inverse_scale[1:, None] * self.null_vectors[1:]
        # With the largest rows first, Householder QR stays accurate in the small ones.
        order = np.argsort(-np.abs(unscaled).max(axis=1), kind="stable")
        # The wrappers of scipy.linalg would take longer than a small fit.
        packed, reflectors = lapack.dgeqrf(unscaled[order])[:2]
        return lapack.dorgqr(packed, reflectors)[0][np.argsort(order)], packed[: len(reflectors)]


def reduce_rank(samples: Samples, design: Design, *, resists_leverage: bool) -> Reduction | None:
    """Return the reduction of `design`, or None if it needs none. May mask its columns in place."""
    row_count, column_count = design.shape
    sample_size = column_count + column_count // 8 + _EXTRA_SAMPLE_ROW_COUNT
    # A sample could miss a row that dominates the Gram matrix.
    needs_all_rows = (
        design.log_ranges is not None and not resists_leverage and len(get_wide_columns(design)) > 0
    )
    factor = GramFactor(design, row_count if needs_all_rows else sample_size)
    if not factor.dependent_columns:
        return None
    sample_factor = GramFactor(design, sample_size) if needs_all_rows else factor
    if null_space := find_null_space(samples, design, sample_factor, sample_size):
        columns = factor.dependent_columns if needs_all_rows else null_space.dependent_columns
        if len(columns) == len(null_space.dependent_columns):
            reduction = Reduction(design, design.center, design.inverse_scale, null_space.vectors)
            design.mask_columns(columns)
            return reduction if columns else None
    return _orthogonalize(samples, design, resists_leverage=resists_leverage)


def _orthogonalize(samples: Samples, design: Design, *, resists_leverage: bool) -> Reduction | None:
    """Return a reduction from all rows that drops null directions and orthogonalizes the rest."""
    row_count, column_count = design.shape
    original_design, tolerances = design, create_tolerances(samples)
    reduction = Reduction(design, design.center, design.inverse_scale, np.zeros((column_count, 0)))
    # The first stage finds the rank with all rows scaled to the same norm, so that rounding errors
    # in large rows are not mistaken for information. The second uses the sample weights, and only
    # improves the conditioning.
    row_norms = multiply_magnitudes(design, np.ones(column_count))
    sample_weights = (
        np.ones(row_count) if samples.weights is None else samples.weights / design.weight_unit
    )
    equalizing_weights = 1 / np.minimum(1 + row_norms, _MAX_ROW_NORM) ** 2
    for weights in (equalizing_weights, sample_weights):
        for _ in range(_MAX_ORTHOGONALIZATION_COUNT):
            weighted_design = design.copy_with_weights(weights)
            factor = GramFactor(weighted_design, row_count)
            if not factor.dependent_columns:
                break
            vectors = refine_null_vectors(factor, weighted_design)
            transform = np.eye(column_count) if reduction.transform is None else reduction.transform
            candidates, is_null = vectors @ transform.T, np.zeros(len(vectors), dtype=bool)
            if weights is equalizing_weights:
                is_null = verify_null_vectors(
                    original_design, original_design, tolerances, candidates
                )
                reduction.null_vectors = np.hstack([reduction.null_vectors, candidates[is_null].T])
            if is_null.all():
                design.mask_columns(factor.dependent_columns)
                break
            is_independent = design.inverse_scale != 0
            is_independent[factor.dependent_columns] = False
            kept_columns = is_independent.nonzero()[0]
            X = _change_basis(samples, design, kept_columns, vectors[~is_null])
            samples = Samples(X, samples.y, samples.weights)
            # The old intercept column is now an ordinary column, so the new column 0 is masked.
            design = create_design(samples, fit_intercept=False)
            if resists_leverage and (values := find_extreme_values(samples, design)):
                spreads = get_ordinary_spreads(design, values)
                design = create_design(samples, fit_intercept=False, spreads=spreads)
            reduction.design = design
            parts = np.zeros((column_count, 1)), transform[:, kept_columns], candidates[~is_null].T
            reduction.transform = np.concatenate(parts, axis=1) * design.inverse_scale
    return reduction if reduction.transform is not None or reduction.null_vectors.size else None


def _change_basis(samples: Samples, design: Design, columns: Indices, vectors: Vector) -> Matrix:
    """Return these `columns` of Z, followed by Z @ vectors.T. The result is sparse if X is."""
    if isinstance(samples.X, np.ndarray):
        dense = np.concatenate((np.eye(design.shape[1])[:, columns], vectors.T), axis=1)
        blocks = iterate_standardized_blocks(samples, design)
        return np.concatenate([block @ dense for _, block in blocks])
    identity = sparse.eye_array(design.shape[1], format="csc")
    basis_change = sparse.hstack([identity[:, columns], vectors.T], format="csr")
    product = sparse.vstack(
        [block @ basis_change for _, block in iterate_standardized_blocks(samples, design)]
    ).tocsr()
    product.sum_duplicates()
    return product
