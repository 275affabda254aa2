"""The base class of the linear estimators: prediction and the common fitted attributes."""

import warnings
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.metadata_routing import AutoRequestMixin

from robustfast._conditioning.leverage import find_leverage_points
from robustfast._conditioning.problem import Fit, Problem
from robustfast._kernels.design import DataSets, create_unscaled_design
from robustfast._regression.ties import format_rows, is_fitting_subsets
from robustfast._threads import get_thread_count
from robustfast._typing import Data, Matrix, Vector
from robustfast._validation.arrays import as_floats
from robustfast._validation.features import check_features, record_features
from robustfast._validation.samples import Samples
from robustfast.exceptions import ConvergenceWarning, LeverageWarning

# Up to this many elements, NumPy's matmul is faster than setting up the kernel.
_MAX_MATMUL_SIZE = 30_000
_OVERFLOWED_RESIDUAL = 1e300  # A row whose prediction overflows to NaN is an outlier.

#: While this is a list, each fit appends whether it converged, instead of issuing a warning.
convergence_log = ContextVar[list[bool] | None]("convergence_log", default=None)

STALL_ADVICE = "X is ill-conditioned: check it for extreme values or nearly dependent columns."


def compute_predictions(X: Matrix, coef: Vector, intercept: float) -> Vector:
    """Return X @ coef + intercept. Unlike `@`, the kernel does not copy float32 to float64."""
    if isinstance(X, np.ndarray) and X.size > _MAX_MATMUL_SIZE:
        return create_unscaled_design(as_floats(X), None, get_thread_count()).predict(
            np.r_[intercept, coef].astype(float)
        )
    fitted: Vector = X @ coef + intercept
    return fitted


def compute_input_residuals(samples: Samples, fit: Fit, unit: float) -> Vector | float:
    """Return all input rows' residuals over `unit`, for `Samples.expand_rows` if it needs them."""
    if samples.all_rows is None:
        return 0.0
    X, y, _ = samples.all_rows
    with np.errstate(all="ignore"):
        residuals = (y - compute_predictions(X, fit.coef, fit.intercept)) / unit
    return np.nan_to_num(residuals, copy=False, nan=_OVERFLOWED_RESIDUAL)


def predict_linear(owner: BaseEstimator, X: Data, model: Any) -> Vector:
    """Validate X against the fitted `owner`, and apply `coef_` and `intercept_` of `model`."""
    is_large = (
        type(X) is np.ndarray
        and X.size > _MAX_MATMUL_SIZE
        and np.ndim(getattr(model, "coef_", 0)) == 1
    )
    values = check_features(owner, X, must_be_finite=not is_large)
    if model.coef_.ndim == 1:
        fitted = compute_predictions(values, model.coef_, model.intercept_)
    else:
        fitted = values @ model.coef_.T + model.intercept_
    # NaN and infinity propagate to the result, so valid input needs no separate pass over X.
    if is_large and not np.isfinite(fitted).all():
        check_features(owner, X)
    return fitted


class LinearRegressor(AutoRequestMixin, RegressorMixin, BaseEstimator):
    fit_intercept: bool
    coef_: Vector
    intercept_: np.float64
    n_iter_: int

    def predict(self, X: Data) -> Vector:
        """Return ``X @ coef_ + intercept_``, in float64.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        """
        return predict_linear(self, X, self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _store_fit(self, problem: Problem, fit: Fit, advice: str, stacklevel: int = 3) -> None:
        """Store a finished fit. Nothing is stored earlier, so a failed fit changes nothing."""
        if (log := convergence_log.get()) is not None:
            log.append(fit.converged)
        elif not fit.converged:
            warnings.warn(
                f"{type(self).__name__} did not converge in {fit.n_iter} iterations. {advice}",
                ConvergenceWarning,
                stacklevel=stacklevel,
            )
        if (problem.suspect_columns or problem.code_intervals) and not is_fitting_subsets.get():
            self._warn_about_leverage(problem, fit, stacklevel + 1)
        samples = problem.samples
        record_features(self, samples.X.shape[1], samples.feature_names, samples.time_dtypes)
        self.coef_, self.n_iter_ = fit.coef, fit.n_iter
        self.intercept_ = np.float64(fit.intercept) + samples.compute_intercept_offset(fit.coef)

    def _solve_batch(self, data_sets: DataSets) -> None:
        """Solve as many data sets as the kernel can. `fit_many` calls `fit` on the others."""

    def _count_concurrent_fits(self, row_count: int, column_count: int) -> int:
        """Return the maximum number of threads on which `fit_many` calls `fit` at once."""
        return 1

    def _compute_penalty_slopes(self, problem: Problem, coef: Vector) -> Vector:
        """Return the penalty's derivatives, on the scale of the loss Σ w |r|."""
        return np.zeros(len(coef))

    def _warn_about_leverage(self, problem: Problem, fit: Fit, stacklevel: int) -> None:
        # The first of several quantiles represents them all.
        coef, intercept = fit.coef, fit.intercept
        if coef.ndim > 1:
            coef, intercept = coef[0], intercept[0]
        penalty_slopes = self._compute_penalty_slopes(problem, coef)
        if (points := find_leverage_points(problem, coef, intercept, penalty_slopes)) is None:
            return
        (j, rows), names = points, problem.samples.feature_names
        name = j if names is None else str(names[j])
        warnings.warn(
            f"Column {name!r} of X has isolated extreme values at the row indices "
            f"{format_rows(rows)}. They determine its coefficient, which the other rows "
            "contradict. If they are codes for missing values, drop or impute them, or use "
            "MMRegressor, which is robust to outliers in X.",
            LeverageWarning,
            stacklevel=stacklevel,
        )
