"""Theil–Sen regression."""

from functools import partial
from typing import Any, ClassVar, Self

from sklearn import linear_model
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import StrOptions

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import solve_conditioned
from robustfast._regression.base import LinearRegressor
from robustfast._solvers.subsets import check_subset_limits
from robustfast._solvers.theil_sen import (
    TheilSenOptions,
    fit_pairwise,
    fit_spatial_median,
    fit_standardized,
)
from robustfast._threads import limit_threads
from robustfast._typing import Data
from robustfast._validation.params import check_params
from robustfast._validation.samples import check_samples


class TheilSenRegressor(LinearRegressor, linear_model.TheilSenRegressor):
    """The geometric median of least-squares fits to small subsets of the rows.

    It resists outliers in both X and y, up to the fraction `breakdown_`, which decreases with the
    number of features: 29% for one, 11% for five and 3% for twenty.

    Parameters
    ----------
    fit_intercept : bool, default=True
    max_subpopulation : int or float, default=1e4
        The maximum number of subsets. If more exist, this many are drawn at random. Their number
        times ``n_features + 1`` may not exceed 250,000,000.
    n_subsamples : int, default=None
        The number of rows in a subset, by default the number of parameters. Larger subsets are
        more efficient and less robust; all rows give least squares.
    max_iter : int, default=300
        The maximum number of iterations for the geometric median.
    tol : float, default=1e-3
        The tolerance of the geometric median, relative to the spread of the fits.
    random_state : int, RandomState instance or None, default=None
        The seed for sampling the subsets.
    n_jobs : int, default=None
        The maximum number of threads. None keeps the current limit.
    verbose : bool, default=False
        Print the breakdown point and the number of subsets.
    method : {"auto", "standardized", "pairwise", "spatial_median"}, default="auto"
        "auto" is "pairwise" for one feature if `n_subsamples` is None, and "standardized"
        otherwise. "standardized" takes one median on robustly scaled features, and one of
        well-conditioned subsets on whitened features, and returns the better fit. "pairwise", for
        one feature, is the classical line: the median slope m of all pairs with distinct x, and the
        median of ``y - m * x``. It uses no subsets. "spatial_median" takes the median of the
        intercepts and coefficients unscaled, like scikit-learn. Only it depends on the features'
        origins and units.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        If columns are dependent, the minimum-norm solution among those with the same predictions.
    intercept_ : float
    breakdown_ : float
        The fraction of outliers at which half of the subsets contain one.
    n_iter_ : int
    n_subpopulation_ : int
        The number of subsets, or of pairs.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import TheilSenRegressor
    >>> model = TheilSenRegressor().fit([[0], [1], [2], [3], [400]], [1, 3, 5, 7, 9])
    >>> model.coef_.round(9), round(model.intercept_, 9)
    (array([2.]), np.float64(1.0))
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        **linear_model.TheilSenRegressor._parameter_constraints,
        "method": [StrOptions({"auto", "standardized", "pairwise", "spatial_median"})],
    }

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        max_subpopulation: float = 1e4,
        n_subsamples: int | None = None,
        max_iter: int = 300,
        tol: float = 1e-3,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        method: str = "auto",
    ) -> None:
        self.fit_intercept = fit_intercept
        self.max_subpopulation = max_subpopulation
        self.n_subsamples = n_subsamples
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.method = method

    def fit(self, X: Data, y: Data) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        """
        check_params(self)
        samples = check_samples(self, X, y, sample_weight=None, center=self.fit_intercept)
        row_count, n_features = samples.X.shape
        method = self.method
        if method == "auto":
            method = "pairwise" if n_features == 1 and self.n_subsamples is None else "standardized"
        if method != "pairwise":
            subset_size, subset_count = map(int, self._check_subparams(row_count, n_features))
            check_subset_limits(samples.X.shape, "max_subpopulation", subset_count)
        elif n_features == 1:
            subset_size = min(row_count, 2 if self.fit_intercept else 1)
            subset_count = row_count * (row_count - 1) // 2 if subset_size == 2 else row_count
        else:
            raise ValueError(f"method='pairwise' requires 1 feature, but X has {n_features}.")
        breakdown = (
            1
            - (0.5 ** (1 / subset_size) * (row_count - subset_size + 1) + subset_size - 1)
            / row_count
        )
        if self.verbose:
            print(
                f"{subset_count} subsets of {subset_size} of {row_count} rows; "
                f"breakdown point {breakdown:.3f}"
            )

        with limit_threads(self.n_jobs):
            problem = Problem(samples, fit_intercept=self.fit_intercept, resists_leverage=True)
            if method == "pairwise":
                fit = fit_pairwise(samples, fit_intercept=self.fit_intercept)
            else:
                seed = int(check_random_state(self.random_state).randint(2**62, dtype="int64"))
                options = TheilSenOptions(subset_size, subset_count, seed, self.tol, self.max_iter)
                solve = fit_standardized if method == "standardized" else fit_spatial_median
                fit = solve_conditioned(
                    problem, partial(solve, options=options), is_equivariant=False
                )
        self._store_fit(problem, fit, "Increase max_iter or tol.")
        self.breakdown_, self.n_subpopulation_ = breakdown, subset_count
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Under `patch`, scikit-learn's pickles load as this class. They have no `method`.
        super().__setstate__({"method": "spatial_median"} | state)
