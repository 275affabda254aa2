"""M-estimates with a choice of losses."""

import math
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from robustfast._kernels.design import DataSets
from robustfast._kernels.irls import Loss
from robustfast._regression.reweighted import ReweightedRegressor
from robustfast._solvers.irls.m_estimate import fit_m_estimate, fit_m_estimates
from robustfast._typing import Data
from robustfast._validation.params import check_params
from robustfast._validation.samples import check_samples

# The tuning constants of each loss. The overview of _kernels/irls explains how to add a loss.
_DEFAULT_CONSTANTS = {
    "huber": (1.345,),
    "bisquare": (4.685,),
    "hampel": (2.0, 4.0, 8.0),
    "andrews": (1.339,),
    "cauchy": (2.3849,),
}
_POSITIVE = Interval(Real, 0, None, closed="neither")
_MAX_ITER_LIMIT = 1 << 30  # A larger `max_iter` is clipped to fit the kernel's integer type.


class MRegressor(ReweightedRegressor):
    """An M-estimate: solves ``Σ wᵢ ψ(rᵢ / scale) xᵢ = 0`` by reweighted least squares.

    It is robust to outliers in y, but not to outliers in X. It agrees with statsmodels' `RLM`
    iterated to convergence.

    Parameters
    ----------
    loss : {"huber", "bisquare", "hampel", "andrews", "cauchy"}, default="huber"
        All except "huber" are redescending: large outliers have little or no influence. These
        losses start from the LAD fit.
    c : float, or three floats for "hampel", default=None
        The tuning constants. None means, in that order, 1.345, 4.685, (2, 4, 8), 1.339 and 2.3849.
    scale : "mad" or float, default="mad"
        "mad" is ``median(|r|) / 0.6745``, updated at each iteration. A number fixes the scale, so
        that ``c=δ, scale=1`` is the textbook Huber loss with threshold δ.
    fit_intercept : bool, default=True
    tol : float, default=1e-9
        Stop when a step changes the fitted values by less than `tol` times the scale.
    max_iter : int, default=1000

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        If the columns of X are linearly dependent, the minimum-norm solution.
    intercept_ : float
    scale_ : float
        0 if more than half the rows are fitted exactly.
    weights_ : ndarray of shape (n_samples,)
        ψ(u)/u of each scaled residual, from 0 to 1. It does not include the sample weights.
    outliers_ : ndarray of bool, of shape (n_samples,)
        True where the absolute residual exceeds 2.5 times the scale.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import MRegressor
    >>> model = MRegressor("bisquare").fit([[0], [1], [2], [3], [4]], [1, 3, 500, 7, 9])
    >>> model.coef_.round(9), model.weights_.round(3)
    (array([2.]), array([1., 1., 0., 1., 1.]))
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "loss": [StrOptions(set(_DEFAULT_CONSTANTS))],
        "c": [_POSITIVE, "array-like", None],
        "scale": [StrOptions({"mad"}), _POSITIVE],
        "fit_intercept": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        loss: str = "huber",
        c: Any = None,
        scale: float | str = "mad",
        *,
        fit_intercept: bool = True,
        tol: float = 1e-9,
        max_iter: int = 1000,
    ) -> None:
        self.loss = loss
        self.c = c
        self.scale = scale
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative. A weight of k acts as k copies of its row.
        """
        check_params(self)
        loss, is_convex = self._create_loss(), self.loss == "huber"
        scale = None if isinstance(self.scale, str) else float(self.scale)
        max_iter = min(self.max_iter, _MAX_ITER_LIMIT)
        samples = check_samples(self, X, y, sample_weight, center=self.fit_intercept)
        fit = self._solve_and_store(
            samples,
            lambda problem: fit_m_estimate(
                problem, loss, is_convex=is_convex, scale=scale, tol=self.tol, max_iter=max_iter
            ),
            advice="Increase max_iter.",
        )
        self.scale_ = np.float64(scale or fit.scale)
        self._store_weights_and_outliers(fit, loss)
        return self

    def _solve_batch(self, data_sets: DataSets) -> None:
        scale = None if isinstance(self.scale, str) else float(self.scale)
        fit_m_estimates(
            data_sets, self._create_loss(), is_convex=self.loss == "huber", scale=scale,
            tol=self.tol, max_iter=self.max_iter,
        )  # fmt: skip

    def _create_loss(self) -> Loss:
        defaults = _DEFAULT_CONSTANTS[self.loss]
        if self.c is None:
            return Loss(self.loss, *defaults)
        c = np.ravel(self.c).tolist()
        is_valid = len(c) == len(defaults) and all(
            isinstance(value, Real) and 0 < float(value) < math.inf for value in c
        )
        if not is_valid or (len(c) == 3 and not c[0] <= c[1] < c[2]):
            expected = (
                "three numbers with 0 < a <= b < c" if self.loss == "hampel" else "one number > 0"
            )
            raise ValueError(f"For loss={self.loss!r}, c must be {expected}, not {self.c!r}.")
        return Loss(self.loss, *c)
