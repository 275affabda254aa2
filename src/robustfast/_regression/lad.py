"""Least absolute deviations."""

from typing import ClassVar, Self

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import solve_conditioned
from robustfast._kernels.design import DataSets
from robustfast._regression.base import STALL_ADVICE, LinearRegressor
from robustfast._solvers.quantile.solve import fit_quantile, fit_quantile_batch
from robustfast._typing import Data
from robustfast._validation.params import check_params
from robustfast._validation.samples import check_samples


class LADRegressor(LinearRegressor):
    """Median regression: finds the exact minimum of ``Σ wᵢ |rᵢ|``, with no penalty.

    It is robust to outliers in y, but not to outliers in X.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        If columns are dependent, the optimum of minimum Euclidean norm.
    intercept_ : float
    n_iter_ : int
        Number of solver iterations, including simplex pivots.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import LADRegressor
    >>> model = LADRegressor().fit([[0], [1], [2], [3], [4]], [1, 3, 500, 7, 9])
    >>> model.coef_, model.intercept_
    (array([2.]), np.float64(1.0))
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {"fit_intercept": ["boolean"]}

    def __init__(self, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative. A weight of k is equivalent to k copies of its row.
        """
        check_params(self)
        samples = check_samples(self, X, y, sample_weight, self.fit_intercept)
        problem = Problem(samples, fit_intercept=self.fit_intercept)
        fit = solve_conditioned(problem, lambda problem: fit_quantile(problem, alpha=0))
        self._store_fit(problem, fit, STALL_ADVICE)
        return self

    def _solve_batch(self, data_sets: DataSets) -> None:
        fit_quantile_batch(data_sets, 0.5, alpha=0)
