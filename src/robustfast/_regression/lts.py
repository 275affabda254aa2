"""Least trimmed squares."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

from sklearn.utils._param_validation import Interval

from robustfast._kernels.irls import flag_outliers
from robustfast._regression.base import STALL_ADVICE
from robustfast._regression.reweighted import ReweightedRegressor, draw_seed
from robustfast._solvers.irls.consistency import LTS_CUTOFF
from robustfast._solvers.multistart.lts import fit_lts
from robustfast._solvers.multistart.search import count_concurrent_fits
from robustfast._solvers.subsets import check_subset_limits
from robustfast._threads import get_thread_count
from robustfast._typing import Data
from robustfast._validation.params import check_params
from robustfast._validation.samples import check_samples


class LTSRegressor(ReweightedRegressor):
    """Minimizes the sum of the h smallest squared residuals, then refits on the inliers.

    It is robust to outliers in both X and y. It agrees with `ltsReg` of R's robustbase.

    Parameters
    ----------
    support_fraction : float, default=None
        h as a fraction of the rows, from 0.5 to 1. h is at least ⌊(n + p + 1) / 2⌋, where p is the
        number of parameters. None selects this minimum.
    reweight : bool, default=True
        Refit by least squares on the rows within 2.24 scales, which is much more efficient.
    fit_intercept : bool, default=True
    n_starts : int, default=None
        The number of random subsets to start from, besides the deterministic starts. None means
        300 to 3,000, and fewer above 40 features. At most 250,000,000 / (n_features + 1).
    random_state : int, RandomState instance or None, default=0

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        If the columns of X are linearly dependent, the minimum-norm solution.
    intercept_ : float
    scale_ : float
        Corrected for trimming and for small samples. 0 if h rows are fitted exactly.
    weights_ : ndarray of shape (n_samples,)
        1 for the rows in the final fit, and 0 for the others.
    outliers_ : ndarray of bool, of shape (n_samples,)
        True where the absolute residual of the final fit exceeds 2.24 times the scale.
    n_iter_ : int
        The number of concentration steps on all rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import LTSRegressor
    >>> model = LTSRegressor().fit([[0], [1], [2], [3], [400]], [1, 3, 5, 7, 0])
    >>> model.coef_.round(9), model.weights_
    (array([2.]), array([1., 1., 1., 1., 0.]))
    """

    _resists_leverage = True
    _parameter_constraints: ClassVar[dict[str, object]] = {
        "support_fraction": [Interval(Real, 0.5, 1, closed="both"), None],
        "reweight": ["boolean"],
        "fit_intercept": ["boolean"],
        "n_starts": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        support_fraction: float | None = None,
        reweight: bool = True,
        *,
        fit_intercept: bool = True,
        n_starts: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.support_fraction = support_fraction
        self.reweight = reweight
        self.fit_intercept = fit_intercept
        self.n_starts = n_starts
        self.random_state = random_state

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative. An integer weight of k acts as k copies of its row.
        """
        check_params(self)
        samples = check_samples(self, X, y, sample_weight, center=self.fit_intercept)
        check_subset_limits(samples.X.shape, "n_starts", self.n_starts or 1)
        fraction, seed = self.support_fraction, draw_seed(self.random_state)
        fit = self._solve_and_store(
            samples,
            lambda problem: fit_lts(problem, fraction, self.reweight, self.n_starts, seed),
            STALL_ADVICE,
        )
        assert fit.weights is not None
        self.weights_ = samples.expand_rows(fit.weights)
        self.outliers_ = flag_outliers(fit.residuals, LTS_CUTOFF, get_thread_count())
        return self

    def _count_concurrent_fits(self, row_count: int, column_count: int) -> int:
        return count_concurrent_fits(row_count, column_count, self.n_starts)
