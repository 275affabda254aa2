"""Validation of X, and the state that `fit` records about its columns.

`containers` converts X. scikit-learn raises the errors about shapes, names and non-finite values.
It is called only if a cheaper test fails, since it takes longer than a small fit.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import (
    _check_feature_names,
    _check_n_features,
    _get_feature_names,
    check_is_fitted,
)

from robustfast._typing import Data, Matrix
from robustfast._validation.arrays import FLOAT32, FLOAT64, as_floats, raise_if_masked
from robustfast._validation.containers import (
    Table,
    compute_if_masked,
    convert_to_table,
    get_column_names,
    unwrap_container,
)
from robustfast._validation.times import TimeDtypes

FLOAT_DTYPES = [FLOAT64, FLOAT32]
# Loops over a few stored values per row do not vectorize, so a narrow sparse X with at least one
# value in this many is faster as a dense copy. Below the size, validation dominates either way.
_MAX_DENSIFIED_RATIO, _MAX_DENSIFIED_COLUMN_COUNT, _MIN_DENSIFIED_SIZE = 8, 32, 50_000
_ENCODING_ADVICE = "Encode that column as numbers, for example with OneHotEncoder, or drop it."


def convert_features(
    X: Data,
    time_dtypes: TimeDtypes | None = None,
    *,
    column_indices: list[int] | None = None,
    accept_sparse: bool = False,
    advice: str = _ENCODING_ADVICE,
) -> Table:
    """Run `convert_to_table`, except on the types that scikit-learn converts or rejects."""
    X = compute_if_masked(X)
    if isinstance(X, np.ndarray):
        if (column_indices is None and is_real_matrix(X)) or isinstance(X, np.matrix):
            return Table(X)
        raise_if_masked(X=X)
    elif sparse.issparse(X):
        return Table(X)
    return convert_to_table(X, time_dtypes, column_indices, advice, accept_sparse=accept_sparse)


def is_real_matrix(X: Data) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"


def get_feature_names(X: Data) -> Any:
    """Return the value of `feature_names_in_` for X, or None."""
    if (names := get_column_names(X)) is None:
        return None
    distinct_names = set(names.tolist())
    if len(distinct_names) == len(names) and set(map(type, distinct_names)) == {str}:
        return names
    return _get_feature_names(unwrap_container(X))


def check_matrix(
    estimator: BaseEstimator,
    X: Data,
    *,
    must_be_finite: bool = True,
    accept_sparse: bool = True,
    allow_nan: bool = False,
) -> Matrix:
    """Validate the result of `convert_features`, and return it as floats."""
    if is_real_matrix(X) and (not must_be_finite or np.isfinite(X).all()):
        return as_floats(X)
    formats = accept_sparse and ["csr", "csc", "coo"]
    return check_array(
        X,
        formats,
        dtype=FLOAT_DTYPES,
        estimator=estimator,
        input_name="X",
        ensure_all_finite="allow-nan" if allow_nan else True,
    )


def check_features(estimator: BaseEstimator, X: Data, *, must_be_finite: bool = True) -> Matrix:
    """Convert the X of `predict`, and validate it against the state that `fit` recorded."""
    if not hasattr(estimator, "n_features_in_"):
        check_is_fitted(estimator)
    check_feature_names(estimator, X)
    values = X
    if not is_real_matrix(X):
        values = convert_features(X, get_time_dtypes(estimator), accept_sparse=True).values
    values = check_matrix(estimator, values, must_be_finite=must_be_finite)
    check_feature_count(estimator, X, values.shape[1])
    return values


def check_feature_names(estimator: BaseEstimator, X: Data) -> None:
    """Raise or warn if the column names differ from those in `fit`."""
    names = None if type(X) is np.ndarray else get_column_names(X)
    fitted_names = getattr(estimator, "feature_names_in_", None)
    if names is None and fitted_names is None:
        return
    if names is None or fitted_names is None or names.tolist() != list(fitted_names):
        _check_feature_names(estimator, unwrap_container(X), reset=False)


def check_feature_count(estimator: BaseEstimator, X: Data, column_count: int) -> None:
    if column_count != getattr(estimator, "n_features_in_", None):
        _check_n_features(estimator, X, reset=False)


def record_features(
    estimator: BaseEstimator, n_features: int, names: Any, time_dtypes: TimeDtypes | None = None
) -> None:
    estimator.n_features_in_ = n_features
    if names is not None:
        estimator.feature_names_in_ = names
    else:
        vars(estimator).pop("feature_names_in_", None)
    if time_dtypes is not None:
        estimator._time_dtypes = time_dtypes
    else:
        vars(estimator).pop("_time_dtypes", None)


def get_time_dtypes(estimator: BaseEstimator) -> TimeDtypes | None:
    """Return the dtypes of the time columns in `fit`, or None if none were recorded."""
    return getattr(estimator, "_time_dtypes", None)


def convert_for_kernels(X: Matrix) -> Matrix:
    """Return native, aligned floats in any layout, or a CSR array in canonical format."""
    if isinstance(X, np.ndarray):
        return as_floats(X)
    X = sparse.csr_array(X)
    X.check_format()
    if _MIN_DENSIFIED_SIZE <= X.shape[0] * X.shape[1] <= _MAX_DENSIFIED_RATIO * X.nnz and (
        X.shape[1] <= _MAX_DENSIFIED_COLUMN_COUNT
    ):
        return X.toarray()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
