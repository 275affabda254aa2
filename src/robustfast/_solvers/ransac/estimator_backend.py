"""The backend for any estimator, loss or callback. It evaluates one subset at a time."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.utils.validation import _check_method_params

from robustfast._kernels.subsets import draw_subsets
from robustfast._solvers.least_squares import LeastSquaresOptions, fit_least_squares, store_fit
from robustfast._solvers.ransac.backend import RegressionBackend, Threshold
from robustfast._solvers.ransac.trials import INVALID_DATA, INVALID_MODEL, MIN_TRIAL_COUNT
from robustfast._typing import Indices, Mask, Matrix, Vector
from robustfast._validation.samples import check_targets


@dataclass
class EstimatorBackend(RegressionBackend):
    """`estimator` is None for least squares with the rank determined from scaled columns."""

    estimator: Any
    X: Matrix
    y: Any
    weights: Vector | None
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    loss: Any
    is_data_valid: Callable[..., bool] | None
    is_model_valid: Callable[..., bool] | None
    is_linear: bool

    def __post_init__(self) -> None:
        self.row_count, self.accepts_weights = len(self.y), self.estimator is None
        self.target_values = np.ascontiguousarray(self.y.reshape(len(self.y), -1).T, np.float64)
        self.is_squared = self.loss == "squared_error"
        # Other models are cross-fitted, as are linear ones that could interpolate the rows.
        is_in_sample = self.is_linear and self.X.shape[1] + 1 < self.row_count
        self.parameter_count = self.X.shape[1] + 1 if is_in_sample else 0

    @cached_property
    def loss_power(self) -> float:  # type: ignore[override]
        if not callable(self.loss):
            return 2 if self.is_squared else 1
        # The degree of a callable is measured by doubling a residual of a typical size.
        step = np.median(np.abs(self.y - np.median(self.y, axis=0)), axis=0)
        with np.errstate(all="ignore"):
            single, double = (np.median(self.loss(self.y, self.y + k * step)) for k in (1, 2))
            power = float(np.log2(double / single))
        return power if 0 < power < math.inf else 1

    @property
    def residual_count(self) -> int:
        return 1 if callable(self.loss) else len(self.target_values)

    def set_threshold(self, threshold: Threshold) -> None:
        self._threshold = threshold

    def get_batch_size(self, trial_count: int, subset_size: int) -> int:
        return 1  # The estimator and the callbacks may draw from the generator of the subsets.

    def evaluate_subsets(self, subsets: Indices, min_inlier_count: int) -> list[int]:
        (subset,) = subsets
        if self.is_data_valid and not self.is_data_valid(self.X[subset], self.y[subset]):
            return [INVALID_DATA]
        self._model = self._fit_estimator(subset)
        if self._model is None:
            return [INVALID_MODEL]
        return [int(np.count_nonzero(self.find_inliers(self._model)))]

    def get_model(self, batch_index: int) -> Any:
        return copy.deepcopy(self._model)

    def compute_score(self, model: Any, subset: Indices) -> float:
        row_indices = np.flatnonzero(self.find_inliers(model))
        if len(row_indices) < 2:  # R² is undefined, and scikit-learn would warn.
            return math.nan
        params = _check_method_params(self.X, self.score_params, row_indices)
        return float(model.score(self.X[row_indices], self.y[row_indices], **params))

    def find_inliers(self, model: Any) -> Mask:
        if isinstance(self._threshold, np.ndarray):
            return np.asarray((self._threshold >= self.compute_residuals(model).T).all(axis=1))
        predictions = model.predict(self.X)
        if callable(self.loss):
            return np.asarray(self.loss(self.y, predictions) <= self._threshold)
        losses = self._convert_to_residuals(predictions) ** self.loss_power
        return np.asarray(losses.sum(axis=0) <= self._threshold)

    def has_valid_subset(self, mask: Mask, subset_size: int) -> bool:
        row_indices = np.flatnonzero(mask)
        if self.is_data_valid is None or len(row_indices) < subset_size:
            return self.is_data_valid is None
        subsets = draw_subsets(len(row_indices), subset_size, MIN_TRIAL_COUNT, 0, thread_count=1)
        return any(self.is_data_valid(self.X[rows], self.y[rows]) for rows in row_indices[subsets])

    def get_rows(self, row_indices: Indices | slice) -> Matrix:
        return self.X[row_indices]

    def get_columns(self, column_indices: Indices) -> Matrix:
        return self.X[:, column_indices]

    def take_rows(self, row_indices: Indices | None) -> EstimatorBackend:
        backend = replace(self, estimator=copy.deepcopy(self.estimator))
        if row_indices is None:
            return backend
        return replace(
            backend,
            X=self.X[row_indices],
            y=self.y[row_indices],
            weights=None if self.weights is None else self.weights[row_indices],
            fit_params=_check_method_params(self.X, self.fit_params, row_indices),
            score_params=_check_method_params(self.X, self.score_params, row_indices),
        )

    def fit_inliers(self, mask: Mask) -> Any:
        return copy.deepcopy(self._fit_estimator(np.flatnonzero(mask)))

    def compute_residuals(self, model: Any) -> Vector:
        return self._convert_to_residuals(model.predict(self.X))

    def compute_refit_residuals(self, weights: Vector | Mask) -> Vector | None:
        row_indices = np.flatnonzero(weights)
        if self.parameter_count:
            model = self._fit_estimator(row_indices, weights)
            return None if model is None else self.compute_residuals(model)
        # A flexible model, such as a tree, has residuals of 0 on its own rows. So the even rows
        # are predicted from the odd ones, and conversely.
        predictions = np.empty(self.y.shape)
        for parity in 0, 1:
            other_indices = row_indices[row_indices % 2 != parity]
            if len(other_indices) == 0:
                return None
            if (model := self._fit_estimator(other_indices, weights)) is None:
                return None
            fold = predictions[parity::2]
            fold[:] = np.reshape(model.predict(self.X[parity::2]), fold.shape)
        return self._convert_to_residuals(predictions)

    def _convert_to_residuals(self, predictions: Any) -> Vector:
        if callable(self.loss):
            losses = np.abs(np.reshape(self.loss(self.y, predictions), (1, -1)), dtype=np.float64)
            return np.asarray(losses ** (1 / self.loss_power))
        differences = self.target_values - np.reshape(predictions, (self.row_count, -1)).T
        return np.ascontiguousarray(np.abs(differences))

    def _fit_estimator(self, row_indices: Indices, factors: Vector | Mask | None = None) -> Any:
        """Return the estimator, fitted in place, or None if `is_model_valid` rejects it.

        `factors` times the mean sample weight replace the sample weights.
        """
        estimator, X, y = self.estimator, self.X[row_indices], self.y[row_indices]
        params = _check_method_params(self.X, self.fit_params, row_indices)
        weights = self.fit_params.get("sample_weight")
        if factors is not None and (weights is not None or factors.dtype != bool):
            mean_weight = 1 if weights is None else np.mean(weights)
            params["sample_weight"] = mean_weight * factors[row_indices]
        if estimator is not None:
            estimator.fit(X, y, **params)
        else:
            estimator, weights = LinearRegression(), params.get("sample_weight")
            samples, target_values, is_y_1d = check_targets(estimator, X, y, weights, center=False)
            fit = fit_least_squares(samples, target_values, LeastSquaresOptions())
            store_fit(estimator, fit, samples, is_y_1d=is_y_1d)
        is_valid = self.is_model_valid is None or self.is_model_valid(estimator, X, y)
        return estimator if is_valid else None
