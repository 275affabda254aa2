"""Validation of the arguments of `fit`: X, y and `sample_weight`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, check_consistent_length, check_X_y

from robustfast._typing import Data, Indices, Matrix, Vector
from robustfast._validation.arrays import (
    FLOAT64,
    MAX_EXACT_INTEGER,
    center_large_integers,
    check_weights,
    raise_if_masked,
)
from robustfast._validation.containers import (
    compute_if_masked,
    convert_to_array,
    convert_to_numbers,
    extract_column,
)
from robustfast._validation.features import (
    FLOAT_DTYPES,
    convert_features,
    convert_for_kernels,
    get_feature_names,
    is_real_matrix,
)
from robustfast._validation.times import TimeDtypes, count_ticks


@dataclass(slots=True)
class Samples:
    """Validated training data. Values may still be NaN or infinite, which `Problem` detects.

    Rows of weight 0 are removed from `y` and `weights`. A dense `X` is never copied to drop them:
    `active_row_indices` then lists the rows in use.
    """

    X: Matrix
    y: Vector
    weights: Vector | None = None
    active_row_indices: Indices | None = None
    #: Subtracted, before the conversion, from integers that float64 cannot represent exactly.
    x_offset: Vector | None = None
    y_offset: float = 0.0
    feature_names: Any = None
    #: If some weights are 0: X and y with all their rows, and the rows in use.
    all_rows: tuple[Matrix, Vector, Indices] | None = None
    #: The indices of the float32 columns of a data frame whose other columns made X float64.
    float32_columns: Indices | None = None
    #: The dtype in whose ticks each datetime or timedelta column is counted.
    time_dtypes: TimeDtypes | None = None

    def get_rows(self, selection: slice | Indices = slice(None)) -> Matrix:
        return self.X[
            selection if self.active_row_indices is None else self.active_row_indices[selection]
        ]

    def iterate_columns(self, columns: Indices) -> Iterator[Vector]:
        """Yield these columns of the rows in use, as dense float64 vectors."""
        if isinstance(self.X, np.ndarray):
            rows = slice(None) if self.active_row_indices is None else self.active_row_indices
            yield from (np.asarray(self.X[rows, j], FLOAT64) for j in columns)
        elif len(columns):
            yield from (column.toarray() for column in self.X[:, columns].T.tocsr().astype(FLOAT64))

    def expand_rows(self, values: Any, inactive_values: Any = 0) -> Any:
        """Return `values` for all input rows, with `inactive_values` in the rows of weight 0."""
        if self.all_rows is None:
            return values
        _, all_y, active_row_indices = self.all_rows
        expanded = np.full(len(all_y), inactive_values, values.dtype)
        expanded[active_row_indices] = values
        return expanded

    def take_rows(self, rows: Indices) -> Samples:
        """Return the samples at these indices. A dense X is not copied."""
        X, active_row_indices = self.X, None
        if isinstance(X, np.ndarray):
            active_row_indices = (
                rows if self.active_row_indices is None else self.active_row_indices[rows]
            )
        else:
            X = X[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Samples(
            X,
            self.y[rows],
            weights,
            active_row_indices,
            self.x_offset,
            self.y_offset,
            float32_columns=self.float32_columns,
        )

    def take_columns(self, columns: Indices) -> Samples:
        """Return the samples with a copy of these columns of X, for use by a solver."""
        float32_columns = self.float32_columns
        if float32_columns is not None:
            float32_columns = np.flatnonzero(np.isin(columns, float32_columns))
        return replace(self, X=self.X[:, columns], float32_columns=float32_columns)

    def compute_intercept_offset(self, coef: Vector) -> Any:
        """Return the term that adding back `x_offset` and `y_offset` adds to the intercept."""
        if self.x_offset is None:
            return self.y_offset
        return self.y_offset - (self.x_offset * coef).sum(axis=-1)

    def check_finite(self) -> None:
        """Raise ValueError, naming X or y, if either contains NaN or infinity."""
        assert_all_finite(self.X, input_name="X")
        assert_all_finite(self.y, input_name="y")


def check_samples(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    sample_weight: Data,
    center: bool,
    *,
    time_dtypes: TimeDtypes | None = None,
) -> Samples:
    """Validate the arguments of `fit` without modifying the estimator.

    With `center`, an offset is subtracted from large integers; it requires a fitted intercept.
    `time_dtypes` overrides the units of the time columns.
    """
    # Calls are skipped for a real matrix, since each adds about 1% to a small fit.
    values, float32_columns, used_time_dtypes, names = X, None, None, None
    if not (is_real := is_real_matrix(X) or _is_float_csr(X)):
        table = convert_features(X, time_dtypes, accept_sparse=True)
        values, float32_columns, used_time_dtypes = table
        names, is_real = get_feature_names(X), is_real_matrix(values)
    target: Any = None if y is None else _convert_to_float64(y, "y")
    if not is_real or target is None or target.shape != (values.shape[0],):
        values, target = check_X_y(
            values,
            target,
            accept_sparse="csr",
            dtype=FLOAT_DTYPES,
            ensure_all_finite=False,
            estimator=estimator,
        )
    samples = Samples(convert_for_kernels(values), target)
    samples.feature_names, samples.time_dtypes = names, used_time_dtypes
    samples.float32_columns = float32_columns
    if center:
        _center_integer_columns(samples, X, y)
    if sample_weight is not None:
        _attach_weights(samples, sample_weight)
    return samples


def _is_float_csr(X: Data) -> bool:
    is_csr = isinstance(X, sparse.csr_array | sparse.csr_matrix)
    return is_csr and X.ndim == 2 and 0 not in X.shape and X.dtype in FLOAT_DTYPES


def check_targets(
    estimator: BaseEstimator, X: Data, y: Data, sample_weight: Data, center: bool
) -> tuple[Samples, Vector, bool]:
    """Run `check_samples` for one target or several.

    Also return the targets, of shape (n_targets, n_samples), and whether y is one-dimensional.
    """
    if len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) != 2:
        samples = check_samples(estimator, X, y, sample_weight, center)
        if not np.isfinite(samples.y).all():
            samples.check_finite()
        return samples, samples.y[None], True
    columns = np.ascontiguousarray(check_target_matrix(y).T)
    samples = check_samples(estimator, X, columns[0], sample_weight, center)
    if samples.all_rows is not None:
        columns = columns.take(samples.all_rows[2], axis=1)
    return samples, columns, False


def check_target_matrix(y: Data) -> Vector:
    """Return finite targets of shape (n_samples, n_targets)."""
    targets: Vector = check_array(_convert_to_float64(y, "y"), ensure_2d=False, input_name="y")
    return targets.reshape(len(targets), -1)


class WrappedInput(NamedTuple):
    X: Matrix
    y: Any
    feature_names: Any
    time_dtypes: TimeDtypes | None


def check_wrapped_input(estimator: BaseEstimator, X: Data, y: Data) -> WrappedInput:
    """Convert X and y to numbers. The wrapped estimator checks the dtype and NaN in X."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    table, names = convert_features(X, accept_sparse=True), get_feature_names(X)
    X = check_array(table.values, "csr", ensure_all_finite=False, input_name="X")
    y = check_array(_convert_to_real(y, "y"), ensure_2d=False, input_name="y")
    check_consistent_length(X, y)
    return WrappedInput(X, y, names, table.time_dtypes)


def _convert_to_real(values: Data, name: str) -> Any:
    """Return a real array of any shape. Times are counted in their own ticks."""
    values = compute_if_masked(values)
    array = convert_to_array(values, name)
    if isinstance(values, np.ndarray):
        raise_if_masked(**{name: values})
    if array.dtype.kind in "mM":
        return count_ticks(array, array.dtype, name)
    if array.ndim == 0 and sparse.issparse(values):
        raise TypeError(f"{name} must be dense, not a {type(values).__name__}.")
    return convert_to_numbers(array, name)


def _convert_to_float64(values: Data, name: str) -> Vector:
    """Return contiguous, aligned float64 values, without a copy if they already are."""
    array: Vector = values
    if type(array) is not np.ndarray or array.dtype != FLOAT64:
        array = _convert_to_real(values, name)
    array = np.asarray(array, FLOAT64, "C")
    return array if array.flags.aligned else array.copy()


def _center_integer_columns(samples: Samples, X: Data, y: Data) -> None:
    """Center and convert again the integer columns, such as timestamps, that lost digits."""
    if abs(samples.y.item(0)) >= MAX_EXACT_INTEGER:
        samples.y, samples.y_offset = _center_column(convert_to_array(y, "y").ravel(), samples.y)
    if not isinstance(samples.X, np.ndarray) or samples.X is X:
        return
    first_row = samples.X[0].tolist()
    large_columns = [j for j, value in enumerate(first_row) if abs(value) >= MAX_EXACT_INTEGER]
    if large_columns:
        samples.X, samples.x_offset = samples.X.astype(FLOAT64), np.zeros(samples.X.shape[1])
        for j in large_columns:
            column = extract_column(X, j)
            if samples.time_dtypes is not None and j in samples.time_dtypes:
                column = column.astype(samples.time_dtypes[j])
            samples.X[:, j], samples.x_offset[j] = _center_column(column, samples.X[:, j])


def _center_column(exact: Any, rounded: Vector) -> tuple[Vector, float]:
    if exact.dtype.kind in "mM":
        exact = exact.view(np.int64)
    if exact.dtype.kind not in "iu":
        return rounded, 0.0
    centered, origin = center_large_integers(exact)
    return centered, float(origin)


def check_sample_weight(sample_weight: Data, row_count: int) -> Vector:
    """Return the weights as a vector of length `row_count`. `check_weights` checks the values."""
    weights = _convert_to_float64(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {row_count} rows.")
    return weights


def _attach_weights(samples: Samples, sample_weight: Data) -> None:
    weights = check_sample_weight(sample_weight, len(samples.y))
    samples.weights = weights
    if check_weights(weights, "sample_weight"):
        # No kernel reads the rows of weight 0, so they are checked for NaN here.
        with np.errstate(all="ignore"):
            sums = samples.X @ np.ones(samples.X.shape[1], samples.X.dtype) + samples.y
        if not np.isfinite(sums).all():
            samples.check_finite()
        active_row_indices = np.flatnonzero(weights > 0)
        samples.all_rows = samples.X, samples.y, active_row_indices
        samples.y, samples.weights = samples.y[active_row_indices], weights[active_row_indices]
        if isinstance(samples.X, np.ndarray):
            samples.active_row_indices = active_row_indices
        else:
            samples.X = samples.X[active_row_indices]
