"""Validation of the stacked or long data of `fit_many`."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import sparse
from sklearn.base import BaseEstimator

from robustfast._typing import Data, Indices, Matrix, Vector
from robustfast._validation.arrays import FLOAT64, as_floats_with_nan, check_weights
from robustfast._validation.labels import split_by_label
from robustfast._validation.samples import Samples, check_samples


@dataclass(slots=True)
class Batch:
    """The arguments of `_kernels.design.DataSets`, and what the result needs to describe them."""

    #: X with its names and units. It is broadcast to the leading axes of y, unless it is sparse.
    features: Samples
    y: Matrix
    weights: Vector | None
    #: The axis of the rows in the input's y.
    axis: int
    labels: Any = None
    order: Indices | None = None
    stops: Indices | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.y.shape[:-1]) if self.stops is None else (len(self.stops),)

    def get_data_set(self, k: int) -> tuple[Matrix, Vector, Vector | None]:
        """Return X, y and the weights of data set k, without the rows that do not count."""
        X, y, weights = self.features.X, self.y, self.weights
        if self.order is None or self.stops is None:
            index, rows = np.unravel_index(k, self.shape), np.arange(y.shape[-1])
        else:
            index, rows = (), self.order[self.stops[k - 1] if k else 0 : self.stops[k]]
        is_used = ~np.isnan(y[index][rows])
        rows = rows[is_used if weights is None else is_used & (weights[index][rows] > 0)]
        X = X if sparse.issparse(X) else X[index]
        return (
            X if len(rows) == X.shape[0] else X[rows],
            y[index][rows],
            None if weights is None else weights[index][rows],
        )


def check_batch(
    estimator: BaseEstimator, X: Data, y: Data, sample_weight: Data, axis: Any, groups: Data
) -> Batch:
    y = as_floats_with_nan(y, "y")
    if groups is not None and y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 0 or (groups is not None and y.ndim > 1):
        expected = "at least one axis" if groups is None else "one axis if groups is given"
        raise ValueError(f"y must have {expected}, but has shape {y.shape}.")
    try:
        axis = normalize_axis_index(operator.index(axis), y.ndim, "y")
    except TypeError:
        raise TypeError(f"axis must be an integer, not {axis!r}.") from None
    weights = None if sample_weight is None else _check_weights(sample_weight, y.shape, axis)
    y_shape, y = y.shape, np.moveaxis(y, axis, -1)
    features = _check_features(estimator, X)
    X_shape = features.X.shape
    try:
        if X_shape[-2] != y.shape[-1]:
            raise ValueError
        if not sparse.issparse(features.X):
            features.X = np.broadcast_to(features.X, (*y.shape, X_shape[-1]))
    except ValueError:
        raise ValueError(
            f"X has shape {X_shape}, but y has shape {y_shape}, with {y.shape[-1]} rows along axis "
            f"{axis}. X must have shape ({y.shape[-1]}, p), optionally after the other axes of y."
        ) from None
    batch = Batch(features, y, weights, axis)
    if groups is not None:
        batch.labels, batch.order, batch.stops = split_by_label(groups, len(y))
    return batch


def _check_features(estimator: BaseEstimator, X: Data) -> Samples:
    """Validate X of shape (n, p) as `fit` does, or convert one of shape (..., n, p)."""
    shape = X.shape if hasattr(X, "shape") else np.shape(X)
    if len(shape) <= 2:
        y = np.zeros(shape[0] if shape else 1)
        return check_samples(estimator, X, y, None, center=estimator.fit_intercept)
    if 0 in shape[-2:]:
        raise ValueError(f"X must have at least one row and one column, but has shape {shape}.")
    return Samples(as_floats_with_nan(X, "X"), np.zeros(0))


def _check_weights(sample_weight: Data, y_shape: tuple[int, ...], axis: int) -> Vector:
    """Return float64 weights that are broadcast to y, with the rows along the last axis."""
    weights = np.asarray(as_floats_with_nan(sample_weight, "sample_weight"), FLOAT64)
    if np.isnan(weights).any():
        raise ValueError("sample_weight has missing values. Give those rows the weight 0.")
    if weights.size:
        check_weights(np.atleast_1d(weights), "sample_weight", allows_all_zero=True)
    shape = weights.shape
    if weights.ndim == 1 or len(y_shape) == 1:
        weights = weights.reshape(-1, *[1] * (len(y_shape) - axis - 1))
    try:
        return np.moveaxis(np.broadcast_to(weights, y_shape), axis, -1)
    except ValueError:
        raise ValueError(
            f"sample_weight must have shape ({y_shape[axis]},) or the shape of y, {y_shape}, not "
            f"{shape}."
        ) from None
