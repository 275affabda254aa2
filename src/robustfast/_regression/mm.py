"""MM-estimates."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

from sklearn.utils._param_validation import Interval

from robustfast._kernels.irls import Loss
from robustfast._regression.base import STALL_ADVICE
from robustfast._regression.reweighted import ReweightedRegressor, draw_seed
from robustfast._solvers.irls.consistency import compute_bisquare_constant
from robustfast._solvers.multistart.mm import fit_mm
from robustfast._solvers.multistart.search import count_concurrent_fits
from robustfast._solvers.subsets import check_subset_limits
from robustfast._typing import Data
from robustfast._validation.params import check_params
from robustfast._validation.samples import check_samples


class MMRegressor(ReweightedRegressor):
    """An S-estimate with a 50% breakdown point, then a bisquare M-estimate at its scale.

    It is robust to outliers in both X and y, needs no tuning, and is nearly as efficient as least
    squares on clean data. It agrees with `lmrob` of R's robustbase.

    Parameters
    ----------
    efficiency : float, default=0.95
        Relative to least squares under normal noise, from 0.3 to 0.9999. A lower value, such as
        0.85, reduces the influence of moderate outliers.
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
        The S-scale, which solves Σρ / (n - p) = ½. 0 if about half the rows are fitted exactly.
    weights_ : ndarray of shape (n_samples,)
        The bisquare weight of each row, from 0 to 1.
    outliers_ : ndarray of bool, of shape (n_samples,)
        True where the absolute residual exceeds 2.5 times the scale.
    n_iter_ : int
        The number of reweighting iterations on all rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import MMRegressor
    >>> model = MMRegressor().fit([[0], [1], [2], [3], [400]], [1, 3, 5, 7, 0])
    >>> model.coef_.round(9), model.outliers_
    (array([2.]), array([False, False, False, False,  True]))
    """

    _resists_leverage = True
    _parameter_constraints: ClassVar[dict[str, object]] = {
        "efficiency": [Interval(Real, 0.3, 0.9999, closed="both")],
        "fit_intercept": ["boolean"],
        "n_starts": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        efficiency: float = 0.95,
        *,
        fit_intercept: bool = True,
        n_starts: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.efficiency = efficiency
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
        loss, seed = self._create_loss(), draw_seed(self.random_state)
        fit = self._solve_and_store(
            samples, lambda problem: fit_mm(problem, loss, self.n_starts, seed), STALL_ADVICE
        )
        self._store_weights_and_outliers(fit, loss)
        return self

    def _create_loss(self) -> Loss:
        return Loss("bisquare", compute_bisquare_constant(float(self.efficiency)))

    def _count_concurrent_fits(self, row_count: int, column_count: int) -> int:
        return count_concurrent_fits(row_count, column_count, self.n_starts)
