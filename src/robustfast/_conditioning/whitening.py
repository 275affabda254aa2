"""A basis in which the columns of a design are orthonormal, and so free of units and origins."""

import math

import numpy as np
from scipy.linalg import lapack

from robustfast._kernels.design import Design, GramFactor

_MIN_SAMPLE_SIZE = 2000
_SAMPLE_ROWS_PER_COLUMN = 20


class Whitening:
    """The factor R of the weighted mean RᵀR of zzᵀ over `row_count` rows, and its inverse.

    Z @ `inverse` has orthonormal columns, and ‖Rβ‖ is the root mean square of the predictions Zβ.
    Masked and dependent columns of Z have no row in R.
    """

    def __init__(self, design: Design, row_count: int) -> None:
        gram_factor = GramFactor(design, row_count)
        self.has_full_rank = not gram_factor.dependent_columns
        factor = gram_factor.compute_triangular_factor() / math.sqrt(design.total_weight)
        columns = factor.diagonal().nonzero()[0]
        self.factor, self.inverse = factor[columns], np.zeros((len(factor), len(columns)))
        if len(columns):
            self.inverse[columns] = lapack.dtrtri(self.factor[:, columns])[0]


def get_whitening_sample_size(design: Design) -> int:
    """Return a row count that suffices to whiten the directions that many rows determine."""
    return max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_COLUMN * design.shape[1])
