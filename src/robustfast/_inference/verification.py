"""The check that `summary` has the data and the parameters of the fit."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from robustfast._inference.data import FitData
from robustfast._inference.scores import get_loss, scale_residuals
from robustfast._regression.base import convergence_log
from robustfast._regression.lts import LTSRegressor
from robustfast._regression.mm import MMRegressor
from robustfast._regression.ties import is_fitting_subsets
from robustfast._typing import Data, Vector

_MAX_DIFFERENCE = 0.01  # Between the fit and a solution for the data, in standard errors.
_MAX_RESIDUAL_RATIO = 1e3  # The fitted value of a row that is rejected by more is not compared.
_LOSS_TOLERANCE = 1e-6  # Relative to the sum of the changes in the rows' losses.
_FIT_ROUNDING_TOLERANCE = 1e-8  # Relative to the spread of y.


def check_training_data(
    estimator: Any,
    data: FitData,
    arguments: tuple[Data, Data, Data],
    residuals: list[Vector],
    quantiles: list[float | None],
) -> None:
    """Raise ValueError unless the estimator is a solution for the `arguments` of `fit`.

    `residuals` and `quantiles` have an entry for each of the estimator's fits.
    """
    with convergence_log.set([]), is_fitting_subsets.set(True):
        refit = clone(estimator).fit(*arguments)
    is_solution = refit.coef_.shape == estimator.coef_.shape and (
        estimator.fit_intercept or not np.any(estimator.intercept_)
    )
    fits = zip(np.atleast_2d(refit.coef_), np.atleast_1d(refit.intercept_), strict=True)
    for fit, actual, quantile in zip(fits, residuals, quantiles, strict=False):
        expected = data.compute_residuals(*fit)
        is_solution = is_solution and (
            _is_same_fit(data, actual, expected, data.compute_rounding_error(fit[1]))
            or (quantile is not None and _has_same_loss(data, actual, expected, quantile))
            or (quantile is None and _is_local_solution(estimator, data, actual))
        )
    if not is_solution:
        raise ValueError(
            f"This {type(estimator).__name__} is not a fit to these data. Pass the X, y and "
            "sample_weight that fit received, and call fit again after set_params."
        )


def _is_same_fit(data: FitData, actual: Vector, expected: Vector, rounding_error: float) -> bool:
    magnitudes = np.abs(expected)
    scale = float(np.median(magnitudes))
    is_compared = np.minimum(magnitudes, np.abs(actual)) <= _MAX_RESIDUAL_RATIO * scale
    squares = data.compute_mean(((actual - expected) * is_compared) ** 2)
    tolerance = _MAX_DIFFERENCE * scale / data.effective_count**0.5
    return bool(squares**0.5 <= tolerance + rounding_error + _FIT_ROUNDING_TOLERANCE)


def _has_same_loss(data: FitData, actual: Vector, expected: Vector, quantile: float) -> bool:
    """The minimum of a quantile's loss can be attained by many fits."""
    changes = actual * (quantile - (actual < 0)) - expected * (quantile - (expected < 0))
    return data.compute_mean(changes) <= _LOSS_TOLERANCE * data.compute_mean(np.abs(changes))


def _is_local_solution(estimator: Any, data: FitData, residuals: Vector) -> bool:
    """Return whether a randomized search has solved its equations, at another local optimum."""
    scale = estimator.scale_ / data.unit
    if isinstance(estimator, MMRegressor) and scale:
        robustness_weights = get_loss(estimator).compute_weights(scale_residuals(residuals, scale))
    elif isinstance(estimator, MMRegressor | LTSRegressor):
        # A seeded LTS search is repeatable, and its equations do not involve its parameters.
        is_repeatable = isinstance(estimator.random_state, Integral) and scale
        robustness_weights = get_robustness_weights(estimator, data)
        if is_repeatable or len(robustness_weights) != len(residuals):
            return False
    else:
        return False
    weights = data.weights * robustness_weights
    if not weights.sum() > 0:
        return False
    if not scale:
        return not (weights * residuals).any()
    gradient = data.sum_rows(weights * residuals)
    step = np.linalg.lstsq(data.compute_gram(weights), gradient)[0]
    return bool(step @ gradient <= (_MAX_DIFFERENCE * scale) ** 2)


def get_robustness_weights(estimator: Any, data: FitData) -> Vector:
    """Return `weights_` for the rows with a positive sample weight."""
    weights: Vector = estimator.weights_
    all_rows = data.samples.all_rows
    return weights[all_rows[2]] if all_rows and len(all_rows[1]) == len(weights) else weights
