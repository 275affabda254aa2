"""Huber regression with a jointly estimated scale."""

from typing import Self

import numpy as np
from sklearn import linear_model

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import solve_conditioned
from robustfast._kernels.design import DataSets
from robustfast._kernels.huber import solve_huber_batch
from robustfast._regression.base import STALL_ADVICE, LinearRegressor, compute_input_residuals
from robustfast._regression.ties import warn_about_ties
from robustfast._solvers.huber.solve import WarmStart, fit_huber
from robustfast._typing import Data, Mask, Vector
from robustfast._validation.params import check_params
from robustfast._validation.samples import check_samples

_MAX_ZERO_SCALE = 1e-9  # In units of y. A smaller scale stands for σ = 0.
_MAX_ITERATION_COUNT = 1 << 30  # The kernel's pass limits must fit in a C integer.


class HuberRegressor(LinearRegressor, linear_model.HuberRegressor):
    """Linear regression that is quadratic in small residuals and linear in large ones.

    Finds the coefficients and the scale σ that jointly minimize::

        Σ wᵢ (σ + σ H(rᵢ / σ)) + alpha ‖coef‖²

    where H(z) is z² for ``|z| ≤ epsilon``, and ``2 epsilon |z| - epsilon²`` otherwise. It is
    robust to outliers in y, but not to outliers in X.

    Parameters
    ----------
    epsilon : float, default=1.35
        Rows whose absolute residual exceeds ``epsilon * scale_`` are outliers. It must be at
        least 1, and smaller values are more robust.
    max_iter : int, default=100
        The maximum number of iterations. Most fits need fewer than 10.
    alpha : float, default=0.0
        Strength of the ridge penalty. scikit-learn's default is 1e-4.
    warm_start : bool, default=False
        Start from the previous fit.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    tol : float, default=1e-5
        Stop when the optimum is within this many standard errors. It is dimensionless.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        If the columns are linearly dependent, the minimum-norm solution.
    intercept_ : float
    scale_ : float
        The fitted σ. It is at rounding level if the optimum has σ = 0, as in an exact fit.
    outliers_ : ndarray of shape (n_samples,)
        True for the training rows whose absolute residual exceeds ``epsilon * scale_``.
    n_iter_ : int
        The number of iterations on all rows, excluding those on row samples.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> import numpy as np
    >>> from robustfast import HuberRegressor
    >>> X = np.arange(10.0).reshape(-1, 1)
    >>> y = np.array([1, 3, 5, 7, 900, 11, 13, 15, 17, 19])
    >>> model = HuberRegressor().fit(X, y)
    >>> model.coef_.round(6), np.flatnonzero(model.outliers_)
    (array([2.]), array([4]))
    """

    scale_: float
    outliers_: Mask

    def __init__(
        self,
        *,
        epsilon: float = 1.35,
        max_iter: int = 100,
        alpha: float = 0.0,
        warm_start: bool = False,
        fit_intercept: bool = True,
        tol: float = 1e-5,
    ) -> None:
        self.epsilon = epsilon
        self.max_iter = max_iter
        self.alpha = alpha
        self.warm_start = warm_start
        self.fit_intercept = fit_intercept
        self.tol = tol

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of k is equivalent to k copies of its row.
        """
        epsilon, alpha, tol, max_iter = self.epsilon, self.alpha, self.tol, self.max_iter
        check_params(self)
        epsilon, alpha, max_iter = float(epsilon), float(alpha), min(max_iter, _MAX_ITERATION_COUNT)
        samples = check_samples(self, X, y, sample_weight, center=self.fit_intercept)
        warm_start = None
        if self.warm_start and np.shape(getattr(self, "coef_", 0)) == samples.X.shape[1:]:
            warm_start = WarmStart(
                self.coef_,
                self.intercept_ - samples.compute_intercept_offset(self.coef_),
                self.scale_,
            )
        problem = Problem(samples, fit_intercept=self.fit_intercept)
        fit = solve_conditioned(
            problem,
            lambda problem: fit_huber(problem, epsilon, alpha, tol, max_iter, warm_start),
            is_equivariant=alpha == 0,
        )
        if fit.scale < _MAX_ZERO_SCALE * problem.target.unit:
            warn_about_ties(samples, fit.outlier_mask, model=None, is_exact=False, stacklevel=2)
        self._store_fit(
            problem, fit, "Increase max_iter." if fit.n_iter >= max_iter else STALL_ADVICE
        )
        self.scale_ = np.float64(fit.scale)
        self.outliers_ = fit.outlier_mask
        if samples.all_rows is not None:
            is_outlier = np.abs(compute_input_residuals(samples, fit, fit.scale)) > epsilon
            self.outliers_ = samples.expand_rows(fit.outlier_mask, is_outlier)
        return self

    def _compute_penalty_slopes(self, problem: Problem, coef: Vector) -> Vector:
        return float(self.alpha) * np.abs(coef)

    def _solve_batch(self, data_sets: DataSets) -> None:
        if not self.alpha:
            max_iter = min(self.max_iter, _MAX_ITERATION_COUNT)
            solve_huber_batch(data_sets, self.epsilon, self.tol, max_iter)
