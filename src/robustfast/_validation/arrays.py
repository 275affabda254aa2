"""Conversions to float arrays, shared by every kind of input."""

from typing import Any

import numpy as np

from robustfast._typing import Data, Mask, Matrix, Vector
from robustfast._validation.containers import (
    compute_if_masked,
    convert_to_array,
    convert_to_numbers,
)

FLOAT64, FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)
MAX_EXACT_INTEGER = 2.0**53


def as_floats(array: Any) -> Matrix:
    """Return native, aligned float32 or float64 values, without a copy if they already are."""
    if array.dtype in (FLOAT64, FLOAT32) and array.flags.aligned:
        return array
    return array.astype(FLOAT64)


def as_dense(X: Matrix) -> Vector:
    return np.asarray(X if isinstance(X, np.ndarray) else X.toarray(), np.float64)


def as_numbers(values: Data, name: str) -> tuple[Any, Mask | None]:
    """Return an array of a real dtype, and its mask or None. None and pandas' NA become NaN."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values, None
    if isinstance(values, list | tuple) and any(
        issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))
    ):
        values = np.ma.stack(values)
    values = compute_if_masked(values)
    is_masked = isinstance(values, np.ma.MaskedArray) and values.mask.any()
    mask = np.ma.getmaskarray(values) if is_masked else None
    array = convert_to_array(values, name)
    if array.dtype.kind not in "fiubO":
        raise ValueError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return convert_to_numbers(array, name), mask


def as_floats_with_nan(values: Data, name: str) -> Matrix:
    """Return a float array with NaN for each missing or masked value."""
    array, mask = as_numbers(values, name)
    return as_floats(array if mask is None else np.where(mask, np.nan, array))


def raise_if_masked(**arguments: Data) -> None:
    for name, values in arguments.items():
        if isinstance(values, np.ma.MaskedArray) and values.mask.any():
            raise ValueError(f"{name} contains masked values. Drop or fill them first.")


def center_large_integers(integers: Any) -> tuple[Vector, Vector]:
    """Subtract the median along the last axis exactly; return the differences and the medians.

    Converting the differences instead of the integers preserves the low digits of timestamps.
    """
    # The origin is the median because the first value may be a sentinel. Unsigned distances cannot
    # overflow.
    middle = integers.shape[-1] // 2
    origin = np.partition(integers, middle)[..., middle, None]
    distances = (np.maximum(integers, origin) - np.minimum(integers, origin)).astype(np.uint64)
    return np.where(integers < origin, -1.0, 1.0) * distances, origin[..., 0].astype(FLOAT64)


def check_weights(weights: Vector, name: str, *, allows_all_zero: bool = False) -> bool:
    """Return whether any weight is 0.

    Weights must be finite and non-negative. Unless `allows_all_zero`, each slice along the last
    axis must have a positive one.
    """
    minimum, maxima = weights.min(), weights.max(axis=-1)
    if not -np.inf < minimum <= (maxima if weights.ndim == 1 else maxima.max()) < np.inf:
        raise ValueError(f"{name} contains NaN or infinity.")
    if minimum < 0:
        raise ValueError(f"Negative values in {name} are not allowed.")
    if minimum == 0 and not (allows_all_zero or maxima.all()):
        raise ValueError(f"{name} must contain at least one non-zero weight.")
    return bool(minimum == 0)
