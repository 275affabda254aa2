"""A linear classifier trained on the DORO risk of the log loss."""

import math
import warnings
from functools import partial
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils._param_validation import Interval, StrOptions

from robustfast._classification.base import LabeledSamples, LinearClassifier, LinearFit
from robustfast._classification.doro_objective import DoroObjective
from robustfast._classification.scaling import scale_columns
from robustfast._kernels.core import Status
from robustfast._solvers.continuation import minimize_objective
from robustfast._typing import Data, Matrix, Vector
from robustfast._validation.losses import check_risk_parameters
from robustfast.exceptions import ConvergenceWarning

# The start clips the scaled columns here, which is 2 standard deviations of a normal column.
_START_CLIPPING_BOUND = 3.0
# A value this far out has a loss of 0, is dropped, or forces its coefficient to about 0. A larger
# one has the same effect, but its rounding error would hide the other rows' losses.
_MAX_SCALED_VALUE = 1e5
_START_TOLERANCE = 1e-2
# A fit is constant unless it lowers the objective of a constant model by this fraction.
_MIN_RELATIVE_GAIN = 1e-3
# A relaxed `alpha` above this is replaced with 1, which ends the sequence.
_MAX_RELAXED_ALPHA = 0.95


class DOROClassifier(LinearClassifier):
    """Logistic regression that ignores outliers and gives more weight to poorly fitted groups.

    It finds a local minimum of::

        risk(log losses, alpha, eps, groups=y) + ½ l2_regularization ‖scale · coef‖² / Σ wᵢ

    where the risk is `chi2_dro` or `cvar`. Outliers are dropped within each class, so a rare class
    is never dropped entirely. `scale` is a robust spread of each column, and 1 for a dummy, so the
    predictions depend on no column's unit.

    Parameters
    ----------
    alpha : float, default=0.5
        The fraction of the rows in the smallest group to protect, with 0 < alpha ≤ 1. If the
        classes overlap so much that a constant model minimizes the risk, `alpha` is replaced with
        its square root until the minimum is not constant. See `alpha_`.
    eps : float, default=0.05
        The fraction of outliers in each class, with 0 ≤ eps < 1. Of a class with m rows, the
        ⌊eps·m⌋ with the highest losses are dropped.
    risk : {"chi2", "cvar"}, default="chi2"
    l2_regularization : float, default=1.0
        The strength of the ridge penalty, like `alpha` in `LogisticRegression`. It must be
        positive, since separable classes have no finite optimum otherwise.
    tol : float, default=1e-6
        The tolerance on the objective, relative to its value.
    max_iter : int, default=1000
        The maximum number of L-BFGS iterations for one value of `alpha`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,), or (1,)
    classes_ : ndarray of shape (n_classes,)
    alpha_ : float
        The value of `alpha` in the minimized risk.
    n_iter_ : int
        The number of L-BFGS iterations for `alpha_`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    The last row has a wrong label and an extreme value.

    >>> import numpy as np
    >>> from robustfast import DOROClassifier
    >>> X, y = np.r_[0:40, 9999].reshape(-1, 1), [0] * 20 + [1] * 20 + [0]
    >>> DOROClassifier().fit(X, y).predict([[15], [25]])
    array([0, 1])
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "alpha": [Interval(Real, 0, 1, closed="right")],
        "eps": [Interval(Real, 0, 1, closed="left")],
        "risk": [StrOptions({"chi2", "cvar"})],
        "l2_regularization": [Interval(Real, 0, None, closed="neither")],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        alpha: float = 0.5,
        eps: float = 0.05,
        risk: str = "chi2",
        *,
        l2_regularization: float = 1.0,
        tol: float = 1e-6,
        max_iter: int = 1000,
    ) -> None:
        self.alpha = alpha
        self.eps = eps
        self.risk = risk
        self.l2_regularization = l2_regularization
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative. Rows of weight 0 are excluded. From a class with m rows of positive
            weight, the fraction ⌊eps·m⌋ / m of the weight is dropped.
        """
        self._validate_params()
        samples = self._check_samples(X, y, sample_weight)
        try:
            with np.errstate(over="raise", invalid="raise"):
                fit, self.alpha_ = self._minimize_risk(samples)
        except FloatingPointError as error:
            raise ValueError(
                "The fit overflows float64: X or sample_weight has extreme values, or "
                f"l2_regularization={self.l2_regularization} is extreme."
            ) from error
        self._store_fit(samples, fit)
        return self

    def _minimize_risk(self, samples: LabeledSamples) -> tuple[LinearFit, float]:
        """Return the fit, and the value of `alpha` that it is for."""
        alpha, eps = check_risk_parameters(self.alpha, self.eps)
        design, centers, scales = scale_columns(samples.X, samples.weights)
        design = _clip_values(design, _MAX_SCALED_VALUE)
        penalty = float(self.l2_regularization / samples.weights.sum())
        # Two classes have the columns ±coef / 2, whose squared norm is half that of coef.
        penalty *= 2 if len(samples.classes) == 2 else 1
        create_objective = partial(
            DoroObjective, labels=samples.labels, weights=samples.weights, penalty=penalty,
            eps=eps, is_chi2=self.risk == "chi2",
        )  # fmt: skip
        objective = create_objective(_clip_values(design, _START_CLIPPING_BOUND), alpha=1.0)
        start = np.zeros(objective.shape)
        start = minimize_objective(objective, start, _START_TOLERANCE, self.max_iter).parameters
        while True:
            objective = create_objective(design, alpha=alpha)
            solution = minimize_objective(objective, start, self.tol, self.max_iter)
            if alpha == 1 or not _is_constant(objective, solution.parameters):
                break
            alpha = math.sqrt(alpha) if math.sqrt(alpha) <= _MAX_RELAXED_ALPHA else 1.0
        if solution.status != Status.CONVERGED:
            warnings.warn(
                f"DOROClassifier did not reach tol={self.tol} in {solution.n_iter} iterations, "
                f"with max_iter={self.max_iter}. Raise max_iter or l2_regularization.",
                ConvergenceWarning,
                stacklevel=3,
            )
        coef = solution.parameters[:-1].T / scales
        return LinearFit(coef, solution.parameters[-1] - coef @ centers, solution.n_iter), alpha


def _clip_values(design: Matrix, bound: float) -> Matrix:
    clipped = design.copy() if sparse.issparse(design) else design.copy(order="F")
    values = clipped.data if sparse.issparse(design) else clipped
    np.clip(values, -bound, bound, out=values)
    return clipped


def _is_constant(objective: DoroObjective, parameters: Vector) -> bool:
    """Compare the fit with its own intercepts, and with equal class probabilities."""
    intercepts_only = np.zeros_like(parameters)
    intercepts_only[-1] = parameters[-1]
    constant_value = min(
        objective.compute_exact_value(intercepts_only), math.log(objective.shape[1])
    )
    return objective.compute_exact_value(parameters) > (1 - _MIN_RELATIVE_GAIN) * constant_value
