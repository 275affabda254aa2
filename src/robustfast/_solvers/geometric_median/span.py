"""The coefficients of the geometric median of a few points, from their Gram matrix.

A factor of the Gram matrix gives n points at most n coordinates with the same distances. The median
in those coordinates is a convex combination of the points, and the same one in any basis. The
caller makes the passes over the points, which can therefore be on any device.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robustfast._conditioning.row_space import factor_gram_matrix
from robustfast._kernels.geometric_median import find_geometric_medians
from robustfast._typing import Matrix, Vector

ORIGIN_COLUMN_COUNT = 256  # This many columns suffice to choose a central point as the origin.

# A smaller relative pivot of the Gram matrix is rounding error.
_MIN_FLOAT64_PIVOT, _MIN_FLOAT32_PIVOT = 1e-14, 5e-7
# Cancellation makes a point's distance to the median inaccurate below this fraction of its distance
# to the origin. If the origin is the point nearest to the median, the fraction is at least 1/2.
_MIN_FLOAT64_DISTANCE_RATIO, _MIN_FLOAT32_DISTANCE_RATIO = 1e-2, 0.3


class Combination(NamedTuple):
    """The median is `origin + coefficients @ (points - origin)`."""

    origin_index: int
    coefficients: Vector
    coordinates: Vector
    pass_count: int = 0
    unconverged_count: int = 0

    @property
    def is_origin(self) -> bool:
        return bool(np.flatnonzero(self.coefficients).tolist() == [self.origin_index])


def select_origin(columns: Matrix, weights: Vector) -> int:
    """Return the index of the point nearest to the coordinate-wise median of a few `columns`."""
    columns = columns.astype(np.float64)
    with np.errstate(all="ignore"):
        distances = np.abs(columns - np.median(columns[weights > 0], axis=0)).sum(axis=1)
    return int(np.argmin(np.where(weights > 0, distances, np.inf)))


def compute_coordinates(gram: Vector, *, is_float32: bool) -> Vector:
    """Return rows whose Gram matrix is `gram`. `is_float32` is the precision of its products."""
    return factor_gram_matrix(gram, _MIN_FLOAT32_PIVOT if is_float32 else _MIN_FLOAT64_PIVOT)[0]


def compute_weiszfeld_coefficients(weights: Vector, distances: Vector) -> Vector:
    coefficients: Vector = weights * (distances.min() / distances)
    return coefficients / float(coefficients.sum())


def find_combination(
    get_coordinates: Callable[[int], Vector],
    origin_index: int,
    weights: Vector,
    tol: float,
    max_iter: int,
    *,
    is_float32: bool,
) -> Combination:
    """Return the median. `get_coordinates(i)` returns the coordinates of `points - points[i]`.

    If the initial origin is too far from the median, the nearest point replaces it. No point is the
    origin twice, and the last call of `get_coordinates` is for the origin of the result.
    """
    min_ratio = _MIN_FLOAT32_DISTANCE_RATIO if is_float32 else _MIN_FLOAT64_DISTANCE_RATIO
    used_origin_indices = set()
    while True:
        used_origin_indices.add(origin_index)
        coordinates = get_coordinates(origin_index)
        coefficients = np.zeros(len(weights))
        if not coordinates.any():
            coefficients[origin_index] = 1
            return Combination(origin_index, coefficients, coordinates)
        reduced = find_geometric_medians(
            coordinates[None], weights[None], tol, max_iter, thread_count=1, omit_non_finite=False
        )
        distances = _compute_norms(coordinates - reduced.medians)
        nearest_index = int(np.argmin(distances)) if distances[origin_index] else origin_index
        if (
            nearest_index in used_origin_indices
            or (distances > min_ratio * _compute_norms(coordinates)).all()
        ):
            break
        origin_index = nearest_index
    if distances[nearest_index] == 0:
        coefficients[nearest_index] = 1
    else:
        coefficients = compute_weiszfeld_coefficients(weights, distances)
    return Combination(
        origin_index, coefficients, coordinates, reduced.pass_count, reduced.unconverged_count
    )


def _compute_norms(rows: Vector) -> Vector:
    """Return the Euclidean norms, without overflow or underflow in the squares."""
    scales = np.abs(rows).max(axis=1, initial=np.finfo(np.float64).tiny)
    norms: Vector = scales * np.linalg.norm(rows / scales[:, None], axis=1)
    return norms
