"""Validation of the points and weights of `geometric_median`."""

from typing import NamedTuple

import numpy as np

from robustfast._typing import Data, Matrix, Vector
from robustfast._validation.arrays import FLOAT64, as_floats_with_nan, check_weights

NAN_POLICIES = ("raise", "omit", "propagate")


class PointBatch(NamedTuple):
    #: Of shape (batch, n, d).
    point_sets: Matrix
    #: Of shape (batch, n), with contiguous rows.
    weights: Vector | None
    result_shape: tuple[int, ...]


def check_points(points: Data, weights: Data) -> PointBatch:
    """Return the arguments with their leading axes flattened. The points may contain NaN."""
    points = as_floats_with_nan(points, "points")
    if points.ndim < 2 or 0 in points.shape[-2:]:
        raise ValueError(
            f"points must have shape (..., n, d) with n and d at least 1, not {points.shape}."
        )
    *batch_shape, n, d = points.shape
    if weights is not None:
        weights = np.require(as_floats_with_nan(weights, "weights"), FLOAT64, ["C", "A"])
        try:
            broadcast_weights = np.broadcast_to(weights, (*batch_shape, n))
        except ValueError:
            raise ValueError(
                f"weights of shape {weights.shape} do not match points of shape {points.shape}."
            ) from None
        if broadcast_weights.size:
            check_weights(np.atleast_1d(weights), "weights")
        weights = broadcast_weights.reshape(-1, n)
        if weights.strides[1] != weights.itemsize:
            weights = weights.copy()
    return PointBatch(points.reshape(-1, n, d), weights, (*batch_shape, d))
