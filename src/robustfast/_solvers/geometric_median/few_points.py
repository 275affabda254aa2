"""The geometric median of a few high-dimensional points, as a convex combination of them.

`span.py` finds the coefficients from a Gram matrix. That of a sample of the columns is much
cheaper, and a few passes with the exact distances remove its error.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from robustfast._kernels.design import create_unscaled_design
from robustfast._kernels.geometric_median import (
    MedianResult,
    compute_convex_combination,
    estimate_gram_matrix,
)
from robustfast._solvers.geometric_median.span import (
    ORIGIN_COLUMN_COUNT,
    Combination,
    compute_coordinates,
    compute_weiszfeld_coefficients,
    find_combination,
    select_origin,
)
from robustfast._typing import Matrix, Vector

# A sampled Gram matrix reads every 16th block of columns. On smaller inputs, refining costs more.
_SAMPLE_STRIDE = 16
_MIN_SAMPLED_POINT_COUNT = 32
_MIN_SAMPLED_DIMENSION = 1 << 16

# Outside this range, inner products may have underflowed or overflowed.
_MIN_INNER_PRODUCT, _MAX_INNER_PRODUCT = 1e-200, 1e280

# The refinement is abandoned unless each pass divides the gradient bound by this factor.
_MIN_ERROR_REDUCTION = 20
_INITIAL_ERROR = 3.0  # The first pass is compared with this.
# Between two passes, the approximate problem is solved to this fraction of the gradient bound.
_INNER_TOLERANCE = 1e-5
_MAX_INNER_ITERATIONS = 100


def solve_in_span(
    points: Matrix, weights: Vector | None, tol: float, max_iter: int, thread_count: int
) -> MedianResult | None:
    """Return the median of `points` of shape (n, d), or None if inner products are too inexact.

    `weights` has shape (1, n).
    """
    n, d = points.shape
    relative_weights = np.ones(n) if weights is None else weights[0] / weights.max()
    origin_index = select_origin(points[:, :: d // ORIGIN_COLUMN_COUNT], relative_weights)
    use_sampling = (
        n >= _MIN_SAMPLED_POINT_COUNT
        and d >= _MIN_SAMPLED_DIMENSION
        and points.strides[1] == points.itemsize
    )
    columns = create_unscaled_design(points.T, None, thread_count)

    def estimate_coordinates(origin_index: int, block_stride: int) -> Vector:
        gram = estimate_gram_matrix(columns, origin_index, block_stride)
        if not _MIN_INNER_PRODUCT < np.abs(gram).max() < _MAX_INNER_PRODUCT:
            raise FloatingPointError("The Gram matrix is out of range.")
        return compute_coordinates(gram, is_float32=False)

    for block_stride in (_SAMPLE_STRIDE, 1) if use_sampling else (1,):
        with suppress(FloatingPointError):
            get_coordinates = partial(estimate_coordinates, block_stride=block_stride)
            combination = find_combination(
                get_coordinates, origin_index, relative_weights, tol, max_iter, is_float32=False
            )
            origin_index = combination.origin_index
            if block_stride == 1:
                median = _combine_points(points, combination, thread_count)
                return MedianResult(
                    median[None], combination.pass_count, combination.unconverged_count
                )
            if not combination.is_origin:
                refined = _refine_median(points, relative_weights, combination, tol, thread_count)
                if refined is not None:
                    return MedianResult(refined[None], combination.pass_count, unconverged_count=0)
    return None


def _combine_points(points: Matrix, combination: Combination, thread_count: int) -> Vector:
    if combination.is_origin:
        return np.array(points[combination.origin_index], np.float64)
    design = create_unscaled_design(points, None, thread_count)
    return compute_convex_combination(
        design, combination.origin_index, combination.coefficients, with_distances=False
    )[0]


def _refine_median(
    points: Matrix, weights: Vector, start: Combination, tol: float, thread_count: int
) -> Vector | None:
    """Return the median to within `tol`, or None if the coordinates of `start` are too inexact.

    Each pass computes the exact squared distances. Weiszfeld's algorithm then runs on the sampled
    ones, shifted to agree with the exact ones at that pass.
    """
    coordinates, coefficients = start.coordinates, start.coefficients

    def estimate_squared_distances(coefficients: Vector) -> Vector:
        offsets = coordinates - coefficients @ coordinates
        squared_norms: Vector = np.einsum("ij,ij->i", offsets, offsets)
        return squared_norms

    def bound_gradient_norm(coefficients: Vector, distances: Vector) -> float:
        # Since Σ cᵢ (pᵢ - m) = 0, the negative gradient is Σ (wᵢ / dᵢ - s cᵢ) (pᵢ - m) for any s.
        # Take s = Σ wᵢ / dᵢ, and apply the triangle inequality.
        terms = weights - (weights / distances).sum() * coefficients * distances
        return float(np.abs(terms).sum() / weights.sum())

    design, previous_error = create_unscaled_design(points, None, thread_count), _INITIAL_ERROR
    with np.errstate(all="raise", under="ignore"):
        while True:
            median, squared_distances = compute_convex_combination(
                design, start.origin_index, coefficients, with_distances=True
            )
            error = bound_gradient_norm(coefficients, np.sqrt(squared_distances))
            if error <= tol:
                return median
            if error > previous_error / _MIN_ERROR_REDUCTION:
                return None
            previous_error = error
            shifts = squared_distances - estimate_squared_distances(coefficients)
            for _ in range(_MAX_INNER_ITERATIONS):
                distances = np.sqrt(estimate_squared_distances(coefficients) + shifts)
                if bound_gradient_norm(coefficients, distances) < _INNER_TOLERANCE * error:
                    break
                coefficients = compute_weiszfeld_coefficients(weights, distances)
