"""Quantile regression with an optional L1 penalty."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import d2_pinball_score
from sklearn.utils._param_validation import Interval, StrOptions

from robustfast._conditioning.problem import Fit, Problem
from robustfast._kernels.core import Status
from robustfast._kernels.design import DataSets
from robustfast._regression.base import STALL_ADVICE, LinearRegressor
from robustfast._solvers.quantile.solve import fit_quantile_batch, fit_quantiles
from robustfast._typing import Data, Vector
from robustfast._validation.params import check_params
from robustfast._validation.samples import check_samples
from robustfast._validation.scalars import check_scalar

_SOLVERS = {"auto", "highs", "highs-ds", "highs-ipm", "revised simplex", "interior-point"}


class QuantileRegressor(LinearRegressor, linear_model.QuantileRegressor):
    """Linear regression for a conditional quantile.

    Finds the exact minimum of::

        Σ wᵢ ρ(rᵢ) / Σ wᵢ + alpha ‖coef‖₁

    where ρ(r) is ``quantile * r`` for r ≥ 0, and ``(quantile - 1) * r`` otherwise.

    Parameters
    ----------
    quantile : float or sequence of floats, default=0.5
        Strictly between 0 and 1. Each quantile of a sequence gets its own exact fit.
    alpha : float, default=0.0
        Strength of the L1 penalty. scikit-learn's default is 1.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    solver : str, default="auto"
        scikit-learn's names ("highs", "highs-ds", "highs-ipm", "revised simplex") are accepted
        and all mean "auto".
    solver_options : dict, default=None
        Accepted and ignored: the solver has no tolerance to set.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_quantiles, n_features) for a sequence
        If columns are dependent, the optimum of minimum Euclidean norm.
    intercept_ : float, or ndarray of shape (n_quantiles,)
    quantiles_ : ndarray of shape (n_quantiles,)
        Defined only for a sequence.
    n_iter_ : int
        Number of solver iterations, including simplex pivots.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import QuantileRegressor
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [1, 2, 3, 10, 20, 30]
    >>> QuantileRegressor(quantile=0.9).fit(X, y).predict([[0], [1]])
    array([ 3., 30.])
    """

    quantiles_: Vector

    _parameter_constraints: ClassVar[dict[str, object]] = {
        **linear_model.QuantileRegressor._parameter_constraints,
        "quantile": [Interval(Real, 0, 1, closed="neither"), "array-like"],
        "solver": [StrOptions(_SOLVERS)],
    }

    def __init__(
        self,
        *,
        quantile: Any = 0.5,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        solver_options: dict[str, Any] | None = None,
    ) -> None:
        self.quantile = quantile
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.solver_options = solver_options

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative. A weight of k is equivalent to k copies of its row.
        """
        quantile, alpha, fit_intercept = self.quantile, self.alpha, self.fit_intercept
        check_params(self)
        if self.solver == "interior-point":
            # scikit-learn's tests match this message.
            raise ValueError("Solver interior-point is not anymore available in SciPy >= 1.11.0.")
        samples = check_samples(self, X, y, sample_weight, fit_intercept)
        quantiles = [float(quantile)] if isinstance(quantile, Real) else _check_quantiles(quantile)
        middle_quantile = sorted(quantiles)[len(quantiles) // 2]
        problem = Problem(samples, fit_intercept=fit_intercept, quantile=middle_quantile)
        fits = fit_quantiles(problem, quantiles, float(alpha))
        if isinstance(quantile, Real):
            self._store_fit(problem, fits[0], STALL_ADVICE)
            if hasattr(self, "quantiles_"):
                del self.quantiles_
            return self
        combined_fit = Fit(
            coef=np.array([fit.coef for fit in fits]),
            intercept=np.array([fit.intercept for fit in fits]),
            n_iter=sum(fit.n_iter for fit in fits),
            status=next((fit.status for fit in fits if not fit.converged), Status.CONVERGED),
            l1_norm=0,
        )
        self._store_fit(problem, combined_fit, STALL_ADVICE)
        self.quantiles_ = np.array(quantiles)
        return self

    def predict(self, X: Data) -> Vector:
        """Return ``X @ coef_ + intercept_``, in float64.

        For several quantiles there is a column for each. Where the fitted quantiles cross, a row's
        predictions are rearranged so that they increase with the quantile.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        """
        predictions = super().predict(X)
        if predictions.ndim == 1:
            return predictions
        sorted_quantiles, first_indices, inverse_indices = np.unique(
            self.quantiles_, return_index=True, return_inverse=True
        )
        if np.array_equal(sorted_quantiles, self.quantiles_):
            predictions.sort(axis=1)
            return predictions
        return np.sort(predictions[:, first_indices], axis=1)[:, inverse_indices]

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Return `d2_pinball_score` at the quantile, or its mean over several quantiles."""
        predictions = np.atleast_2d(self.predict(X).T)
        quantiles = getattr(self, "quantiles_", [self.quantile])
        return np.mean(
            [
                d2_pinball_score(y, column, sample_weight=sample_weight, alpha=quantile)
                for quantile, column in zip(quantiles, predictions, strict=True)
            ]
        )

    def _solve_batch(self, data_sets: DataSets) -> None:
        fit_quantile_batch(data_sets, self.quantile, self.alpha)

    def _compute_penalty_slopes(self, problem: Problem, coef: Vector) -> Vector:
        total_weight = problem.design.total_weight * problem.design.weight_unit
        return np.full_like(coef, 2 * float(self.alpha) * total_weight)


def _check_quantiles(quantile: Data) -> list[float]:
    quantiles = list(quantile) if np.iterable(quantile) else []
    if not quantiles:
        raise ValueError(
            f"quantile must be a number or a sequence of at least one number, not {quantile!r}."
        )
    for value in quantiles:
        check_scalar(value, "quantile", low=0, high=1, closed="neither")
    return list(map(float, quantiles))
