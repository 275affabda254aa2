"""Fits of one linear regressor to many data sets."""

import contextvars
import copy
import datetime
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
lazy import xarray as xr

from robustfast._conditioning.solve import OVERFLOW_MESSAGE
from robustfast._kernels.design import DataSets, Outcome
from robustfast._regression.base import LinearRegressor, convergence_log
from robustfast._regression.reweighted import draw_seed
from robustfast._series.labeled import check_dims, check_row_order, label_points, map_blocks
from robustfast._threads import get_thread_count, limit_threads
from robustfast._typing import Data, Mask, Vector
from robustfast._validation.arrays import as_dense, as_floats_with_nan
from robustfast._validation.containers import create_pandas_frame
from robustfast._validation.data_sets import Batch, check_batch
from robustfast._validation.features import check_features, record_features
from robustfast._validation.labels import encode_labels
from robustfast._validation.params import check_params
from robustfast.exceptions import ConvergenceWarning

_FIELD_COLUMNS = ("intercept", "scale", "n", "converged")
_FEATURE_DIM = "feature"


@dataclass(frozen=True, eq=False)
class ManyFits:
    """The result of `fit_many`. The leading axes of each field index the data sets.

    The fields are NumPy arrays, or DataArrays if `dim` was given.
    """

    #: Of shape (..., p). It is NaN for a data set with fewer rows than parameters.
    coef: Any
    intercept: Any
    #: NaN for an estimator without `scale_`.
    scale: Any
    #: The number of rows that have a value of y and a positive weight.
    n: Any
    converged: Any
    #: The sorted labels, or None for stacked data.
    groups: Any
    # The estimator, with only the fitted state that describes the columns of X.
    _template: LinearRegressor = field(repr=False)
    _axis: int = field(repr=False)
    # The dimension of the rows, if `dim` was given.
    _dim: Any = field(default=None, repr=False)

    def predict(self, X: Data, groups: Data = None) -> Any:
        """Return the predictions of every fit, or with `groups` that of each row's own fit.

        Parameters
        ----------
        X : array-like of shape (m, p), or (..., m, p) with one matrix for each data set
        groups : array-like of shape (m,), optional
            A label for each row. A label that `fit_many` did not see gives NaN.

        Returns
        -------
        ndarray
            For stacked data, the rows are along the same axis as in y. For long data, the shape is
            (number of groups, m), or (m,) with `groups`.
        """
        if self._dim is not None and groups is None:
            return self._predict_labeled(X)
        if groups is not None:
            return self._predict_by_group(check_features(self._template, X), groups)
        if len(X.shape if hasattr(X, "shape") else np.shape(X)) <= 2:
            X = check_features(self._template, X)
            products = (self.coef.reshape(-1, X.shape[1]) @ X.T).reshape(*self.n.shape, X.shape[0])
        elif (X := as_floats_with_nan(X, "X")).shape[-1] == self.coef.shape[-1]:
            products = np.matvec(X, self.coef)
        else:
            raise ValueError(
                f"X has shape {X.shape}, but the fits have {self.coef.shape[-1]} features."
            )
        predictions: Vector = products + self.intercept[..., None]
        return np.moveaxis(predictions, -1, self._axis)

    def _predict_labeled(self, X: Data) -> Any:
        feature_dim = self.coef.dims[-1]
        if isinstance(X, xr.DataArray) and feature_dim in X.dims:
            # The columns are matched by label, if both sides have labels.
            is_labeled = feature_dim in X.indexes and feature_dim in self.coef.indexes
            X = X.sel({feature_dim: self.coef[feature_dim]}) if is_labeled else X
        else:
            X = xr.DataArray(
                as_dense(check_features(self._template, X)), dims=[self._dim, feature_dim]
            )
        predictions = xr.dot(self.coef, X, dim=feature_dim) + self.intercept
        dims = list(self.n.dims)
        dims.insert(self._axis, ...)
        return predictions.transpose(*dims)

    def _predict_by_group(self, X: Any, groups: Data) -> Vector:
        if self.groups is None:
            raise ValueError("groups requires a result of fit_many(..., groups=...).")
        labels, codes = encode_labels(groups, X.shape[0])
        known_labels = encode_labels(self.groups, len(self.n))[0]
        indices = {_normalize_label(label): k for k, label in enumerate(known_labels)}
        rows = np.array([indices.get(_normalize_label(label), -1) for label in labels])[codes]
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        predictions: Vector = (X * self.coef[rows]).sum(axis=1) + self.intercept[rows]
        predictions[rows < 0] = np.nan
        return predictions

    def to_frame(self) -> Any:
        """Return a pandas frame with one row for each data set, indexed by label or by index."""
        column_count, (coef, *values) = self.coef.shape[-1], self._load_fields()
        default_names = map("x{}".format, range(column_count))
        names = getattr(self._template, "feature_names_in_", default_names)
        if self._dim is not None:
            names = self.coef.indexes.get(self.coef.dims[-1], names)
        names = [f"{name}_coef" if name in _FIELD_COLUMNS else name for name in names]
        columns = [
            *zip(_FIELD_COLUMNS, map(np.ravel, values), strict=True),
        ]
        columns[1:1] = zip(names, coef.reshape(-1, column_count).T, strict=True)
        index_levels: list[Any] = list(map(range, self.n.shape or (1,)))
        if self.groups is not None:
            index_levels = [self.groups]
        elif self._dim is not None and self.n.ndim:
            index_levels = list(map(self.n.get_index, self.n.dims))
        return create_pandas_frame(columns, index_levels)

    def _load_fields(self) -> list[Any]:
        fields = {name: getattr(self, name) for name in ("coef", *_FIELD_COLUMNS)}
        if self._dim is None:
            return list(fields.values())
        return [values.values for values in xr.Dataset(fields).compute().values()]


def _normalize_label(label: Any) -> Any:
    """Return one hashable value for a date, whichever library's type it has."""
    if isinstance(label, datetime.date) and getattr(label, "tzinfo", None) is None:
        label = np.datetime64(label)
    return label.astype("datetime64[us]").item() if isinstance(label, np.datetime64) else label


def fit_many(
    estimator: Any,
    X: Data,
    y: Data,
    *,
    sample_weight: Data = None,
    axis: int = -1,
    groups: Data = None,
    dim: Any = None,
) -> ManyFits:
    """Fit a linear regressor to many data sets. Each fit equals the estimator's own on those rows.

    Parameters
    ----------
    estimator : estimator
        A Huber, LAD, quantile, M, MM or LTS regressor of robustfast. It is not modified.
    X : array-like of shape (n, p), or (..., n, p) with one matrix for each data set
    y : array-like
        Without `groups`, it has the n rows along `axis`, and one data set for each index of its
        other axes. With `groups`, it has shape (n,). NaN or a mask marks a missing value.
    sample_weight : array-like of shape (n,) or of the shape of y, optional
    axis : int, default=-1
    groups : array-like of shape (n,), optional
        The label of each row's data set, in any order.
    dim : str, optional
        In place of `axis`, for a DataArray y. The fields are then DataArrays, lazy if y is. X and
        `sample_weight` can be DataArrays too.

    Returns
    -------
    ManyFits
        With the fields `coef`, `intercept`, `scale`, `n`, `converged` and `groups`, and the methods
        `predict` and `to_frame`. A data set with fewer rows than parameters gets NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from robustfast import LADRegressor, fit_many
    >>> y = [[0, 1, 2, 3, 90], [0, 2, np.nan, 6, 8]]
    >>> fit_many(LADRegressor(), np.arange(5)[:, None], y).coef.round(9)
    array([[1.],
           [2.]])
    """
    template = _check_estimator(estimator)
    if dim is not None:
        [dim] = check_dims(y, [dim], "y", axis=axis != -1, groups=groups is not None)
        return _fit_labeled(template, X, y, sample_weight, dim)
    batch = check_batch(template, X, y, sample_weight, axis, groups)
    features = batch.features
    data_sets = _create_data_sets(batch, fit_intercept=template.fit_intercept)
    # The kernels' loop reads only dense X.
    if _has_builtin_fit(template) and not sparse.issparse(features.X):
        try:
            template._solve_batch(data_sets)
        except FloatingPointError as error:
            raise ValueError(OVERFLOW_MESSAGE) from error
    converged = _fit_pending(template, batch, data_sets)
    coef = data_sets.fits[:, 1:]
    intercept = data_sets.fits[:, 0] + features.compute_intercept_offset(coef)
    record_features(template, coef.shape[1], features.feature_names, features.time_dtypes)
    return ManyFits(
        coef=coef.reshape(*batch.shape, coef.shape[1]),
        intercept=intercept.reshape(batch.shape),
        scale=data_sets.scales.reshape(batch.shape),
        n=data_sets.row_counts.reshape(batch.shape),
        converged=converged.reshape(batch.shape),
        groups=batch.labels,
        _template=template,
        _axis=batch.axis if groups is None else -1,
    )


def _fit_labeled(template: LinearRegressor, X: Data, y: Any, weights: Data, dim: Any) -> ManyFits:
    if not isinstance(y, xr.DataArray):
        raise TypeError("With dim, y must be a DataArray. Select one variable of the Dataset.")
    inputs, feature_dim, shared_X = {"y": (y, [dim])}, _FEATURE_DIM, X
    if isinstance(X, xr.DataArray):
        X = label_points(X, "X", y, [dim])
        feature_dims = [name for name in X.dims if name not in y.dims]
        if len(feature_dims) != 1:
            raise ValueError(
                f"X needs exactly one dimension that y lacks, for its columns; got {X.dims}."
            )
        [feature_dim] = feature_dims
        inputs["X"], shared_X = (
            (X, [dim, feature_dim]),
            np.zeros((y.sizes[dim], X.sizes[feature_dim])),
        )
    else:
        check_row_order(X, "X", y, dim)
    if weights is not None:
        inputs["sample_weight"] = label_points(weights, "sample_weight", y, [dim]), [dim]
    # A fit to no data sets records the columns of X.
    template = fit_many(template, shared_X, np.empty((0, y.sizes[dim])))._template
    coef, *fields = map_blocks(
        partial(_fit_block, template, None if "X" in inputs else X, list(inputs)),
        list(inputs.values()),
        [[feature_dim], *[[]] * len(_FIELD_COLUMNS)],
        {} if "X" in inputs else {feature_dim: template.n_features_in_},
    )
    if hasattr(template, "feature_names_in_"):
        coef = coef.assign_coords({feature_dim: template.feature_names_in_})
    named_fields = {
        name: values.rename(name)
        for name, values in zip(("coef", *_FIELD_COLUMNS), (coef, *fields), strict=True)
    }
    axis = y.dims.index(dim)
    return ManyFits(**named_fields, groups=None, _template=template, _axis=axis, _dim=dim)


def _fit_block(template: LinearRegressor, X: Data, names: list[str], *blocks: Any) -> Any:
    result = fit_many(template, **{"X": X} | dict(zip(names, blocks, strict=True)))
    return tuple(getattr(result, name) for name in ("coef", *_FIELD_COLUMNS))


def _check_estimator(estimator: Any) -> LinearRegressor:
    """Return an unfitted copy with valid parameters."""
    if not isinstance(estimator, LinearRegressor):
        raise TypeError(
            "estimator must be an instance of a robustfast linear regressor, such as "
            f"HuberRegressor(), not {estimator!r}."
        )
    template: LinearRegressor = clone(estimator)
    check_params(template)
    if not isinstance(quantile := getattr(template, "quantile", 0.5), Real):
        raise ValueError(f"fit_many takes one quantile, not {quantile!r}. Call it for each.")
    return template


def _has_builtin_fit(estimator: LinearRegressor) -> bool:
    """Return False for a subclass's own `fit`, which may do anything."""
    module_name: str = type(estimator).fit.__module__
    return module_name.startswith("robustfast.")


def _create_data_sets(batch: Batch, *, fit_intercept: bool) -> DataSets:
    X = batch.features.X
    has_float32_precision = X.dtype == np.float32 or batch.features.float32_columns is not None
    if sparse.issparse(X):  # Only its shape is read.
        X = np.broadcast_to(0.0, (*batch.y.shape, X.shape[1]))
    return DataSets(
        X, batch.y, batch.weights, batch.order, batch.stops, fit_intercept, has_float32_precision,
        get_thread_count(),
    )  # fmt: skip


def _create_model_factory(template: LinearRegressor) -> Callable[[], LinearRegressor]:
    """Return a function that creates an unfitted copy of `template`."""
    if not _has_builtin_fit(template):
        return partial(copy.deepcopy, template)
    params = template.get_params(deep=False)
    if "random_state" in params:  # Threads would draw from a shared generator in any order.
        params["random_state"] = draw_seed(copy.deepcopy(params["random_state"]))
    return partial(type(template), **params)


def _choose_thread_count(template: LinearRegressor, batch: Batch) -> int:
    """Return the number of concurrent calls of `fit`. With 1, each fit has its own threads."""
    count, (row_count, column_count) = math.prod(batch.shape), batch.features.X.shape[-2:]
    if count < 2 or not _has_builtin_fit(template):
        return 1
    mean_row_count = row_count if batch.stops is None else row_count // count
    max_count = template._count_concurrent_fits(mean_row_count, column_count)
    thread_count = min(max_count, get_thread_count())
    return thread_count if thread_count <= count else 1


def _fit_pending(template: LinearRegressor, batch: Batch, data_sets: DataSets) -> Mask:
    """Call `fit` on the data sets that the kernel has left. Return which of all fits converged."""
    outcomes, converged = data_sets.outcomes, data_sets.outcomes == Outcome.SOLVED
    create_model = _create_model_factory(template)
    errors: dict[int, ValueError] = {}

    def fit_data_set(k: int) -> None:
        X, y, weights = batch.get_data_set(k)
        data_sets.row_counts[k] = len(y)
        if len(y) < X.shape[1] + template.fit_intercept:
            outcomes[k] = Outcome.UNDERDETERMINED
            return
        fit_params = {} if weights is None else {"sample_weight": weights}
        log: list[bool] = []
        try:
            with convergence_log.set(log):
                model = create_model().fit(X, y, **fit_params)
        except ValueError as error:
            index = tuple(map(int, np.unravel_index(k, batch.shape)))
            name = f"index {index}" if batch.labels is None else f"label {batch.labels[k]}"
            error.add_note(f"This is the data set with the {name}.")
            errors[k] = error
            raise
        data_sets.fits[k], outcomes[k] = (model.intercept_, *model.coef_), Outcome.SOLVED
        data_sets.scales[k], converged[k] = getattr(model, "scale_", np.nan), all(log)

    if (thread_count := _choose_thread_count(template, batch)) > 1:
        with limit_threads(1):
            context = contextvars.copy_context()
        try:
            data_sets.map_pending(lambda k: context.copy().run(fit_data_set, k), thread_count)
        except ValueError as error:
            # Of several errors, that of the first data set does not depend on the thread count.
            first_error = errors[min(errors)] if errors else error
            raise first_error from first_error.__cause__
    for k in np.flatnonzero(outcomes == Outcome.PENDING):
        fit_data_set(int(k))
    if failure_count := np.count_nonzero((outcomes == Outcome.SOLVED) & ~converged):
        warnings.warn(
            f"{failure_count} of {len(converged)} fits of {type(template).__name__} did not "
            "converge. The result's field `converged` is False for them.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return converged
