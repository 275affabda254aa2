"""The base class of the meta-estimators that drop rows before they fit."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _check_method_params, check_is_fitted, validate_data

from robustfast._typing import Data, Indices
from robustfast._validation.arrays import check_weights
from robustfast._validation.containers import cast_time_columns, find_time_dtypes, unwrap_container
from robustfast._validation.features import get_time_dtypes
from robustfast._validation.samples import check_sample_weight
from robustfast.exceptions import DroppedClassWarning


@dataclass(slots=True)
class TrainingData:
    """The arguments of `fit`, in their original container types."""

    X: Data
    y: Data
    fit_params: dict[str, Any]

    def take_rows(self, row_indices: Indices) -> TrainingData:
        X, y = _safe_indexing(self.X, row_indices), _safe_indexing(self.y, row_indices)
        return TrainingData(X, y, _check_method_params(self.X, self.fit_params, row_indices))

    def fit_clone(self, estimator: BaseEstimator) -> Any:
        return clone(estimator).fit(self.X, self.y, **self.fit_params)


def _delegate_method(name: str) -> Callable[..., Any]:
    def method(self: Any, X: Data, *args: Any, **kwargs: Any) -> Any:
        X = self._convert_input(X)
        return getattr(self.estimator_, name)(X, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"Call `{name}` of `estimator_` on all rows of X."
    decorator = available_if(
        lambda self: hasattr(getattr(self, "estimator_", self.estimator), name)
    )
    wrapped: Callable[..., Any] = decorator(method)
    return wrapped


class DropThenFit(AutoRequestMixin, MetaEstimatorMixin, BaseEstimator, ABC):
    estimator: BaseEstimator

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    predict_log_proba = _delegate_method("predict_log_proba")
    decision_function = _delegate_method("decision_function")

    @abstractmethod
    def _select_inliers(self, data: TrainingData) -> Indices:
        """Return the row indices of the inliers, in ascending order."""

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **fit_params: Any) -> Self:
        """Select the inliers, and fit a clone of the estimator to them.

        Parameters
        ----------
        X, y : any input that the estimator accepts
            Data frames are passed to it without conversion.
        sample_weight : array-like of shape (n_samples,), default=None
            The inliers' weights are passed to the estimator. Rows of weight 0 are dropped first.
        **fit_params : dict
            Passed to the estimator. Those with one value per row are restricted to the inliers.
        """
        self._validate_params()
        X, y = unwrap_container(X), unwrap_container(y)
        # Fitting a copy leaves `self` unchanged if an exception is raised.
        fitted = copy.copy(self)
        validate_data(fitted, X, y, skip_check_array=True)
        X, y = indexable(
            *(v if hasattr(v, "__len__") or hasattr(v, "shape") else np.asarray(v) for v in (X, y))
        )
        row_count = np.shape(y)[0]
        data, active_row_indices = TrainingData(X, y, fit_params), np.arange(row_count)
        if sample_weight is not None:
            fit_params["sample_weight"] = sample_weight
        # A pipeline takes the weights as <step>__sample_weight.
        for name in [name for name in fit_params if name.split("__")[-1] == "sample_weight"]:
            fit_params[name] = weights = check_sample_weight(fit_params[name], row_count)
            if check_weights(weights, name):
                active_row_indices = np.flatnonzero(weights)
        if len(active_row_indices) < row_count:
            data = data.take_rows(active_row_indices)
        inlier_indices = fitted._select_inliers(data)
        fitted.estimator_ = data.take_rows(inlier_indices).fit_clone(self.estimator)
        if is_classifier(self) and np.ndim(y) == 1:
            dropped_classes = np.setdiff1d(np.asarray(data.y), fitted.estimator_.classes_)
            if dropped_classes.size:
                warnings.warn(
                    f"Every row of these classes was dropped: {dropped_classes.tolist()}.",
                    DroppedClassWarning,
                    stacklevel=2,
                )
        fitted.inlier_mask_ = np.zeros(row_count, dtype=bool)
        fitted.inlier_mask_[active_row_indices[inlier_indices]] = True
        # This library's estimators convert the units themselves, without truncation.
        if not get_time_dtypes(fitted.estimator_) and (time_dtypes := find_time_dtypes(X)):
            fitted._time_dtypes = time_dtypes
        else:
            fitted.__dict__.pop("_time_dtypes", None)
        self.__dict__ = fitted.__dict__
        return self

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Return the score of `estimator_` on all rows of X."""
        X = self._convert_input(X)
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.estimator_.score(X, unwrap_container(y), **params)

    def _convert_input(self, X: Data) -> Data:
        """Return X with its times in the units of `fit`, since `estimator_` may count ticks."""
        check_is_fitted(self)
        X, time_dtypes = unwrap_container(X), get_time_dtypes(self)
        return cast_time_columns(X, time_dtypes) if time_dtypes else X

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        return replace(
            tags, estimator_type=inner.estimator_type, classifier_tags=inner.classifier_tags,
            regressor_tags=inner.regressor_tags, input_tags=replace(inner.input_tags),
            target_tags=replace(inner.target_tags, required=True),
        )  # fmt: skip
