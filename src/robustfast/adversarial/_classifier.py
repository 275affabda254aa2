"""A linear classifier trained against worst-case perturbations."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils._param_validation import Hidden, Interval, Options, StrOptions
from sklearn.utils.metaestimators import available_if

from robustfast._classification.base import LinearClassifier, LinearFit
from robustfast._kernels.core import Status
from robustfast._solvers.continuation import minimize_objective
from robustfast._typing import Data, Indices, Vector
from robustfast._validation.arrays import as_dense
from robustfast.adversarial._attack import AttackProblem, perturb_rows
from robustfast.adversarial._objective import SmoothedObjective
from robustfast.adversarial._threat_model import ThreatModel
from robustfast.exceptions import ConvergenceWarning

# Each round of augmentation is only one term of an average, so it needs little accuracy.
_MIN_ROUND_TOLERANCE = 1e-2


class _TrainingSet(NamedTuple):
    X: Vector
    labels: Indices
    weights: Vector


class AdversarialClassifier(LinearClassifier):
    """A linear classifier that is robust to perturbations whose norm is at most `eps`.

    With ``method="objective"`` it minimizes::

        ½ alpha ‖coef‖² + Σ wᵢ (worst-case lossᵢ + clean_weight · clean lossᵢ)

    The worst-case loss is exact for the hinge and for two classes. For the multiclass log loss it
    is an upper bound, which allows a separate perturbation for each incorrect class.

    Parameters
    ----------
    eps : float
        The maximum norm of a row's perturbation.
    loss : {"log_loss", "hinge"}, default="log_loss"
        For several classes, the multinomial loss or the hinge of Crammer and Singer.
    method : {"objective", "augment"}, default="objective"
        "augment" fits the clean loss, then adds each row's `worst_case` to the data and fits
        again, `n_rounds` times. The model is the mean of the fits. It is slower and less robust.
    norm : {np.inf, 2}, default=np.inf
    clip : (low, high), default=None
        The range of X, to which perturbed rows are restricted. Requires ``norm=np.inf``.
    alpha : float, default=1.0
        The strength of the penalty, as in `LogisticRegression`. It must be positive.
    C : float, default="deprecated"
        The deprecated form of ``1 / alpha``. Set at most one of the two.
    clean_weight : float, default=0.0
        A larger value trades accuracy under attack for accuracy on unperturbed rows.
    n_rounds : int, default=5
        The number of refits with ``method="augment"``.
    tol : float, default=1e-4
        The tolerance on the objective, relative to its value. "augment" uses at least 0.01.
    max_iter : int, default=5000
        The maximum number of L-BFGS iterations in one fit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,), or (1,)
    classes_ : ndarray of shape (n_classes,)
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    The second feature separates the classes, but with a margin below `eps`.

    >>> from robustfast.adversarial import AdversarialClassifier
    >>> X, y = [[-1, -0.05], [-2, -0.05], [1, 0.05], [2, 0.05]], [0, 0, 1, 1]
    >>> abs(AdversarialClassifier(eps=0.1).fit(X, y).coef_).round(2)
    array([[1.01, 0.  ]])
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "eps": [Interval(Real, 0, None, closed="left")],
        "loss": [StrOptions({"log_loss", "hinge"})],
        "method": [StrOptions({"objective", "augment"})],
        "norm": [Options(Real, {2, np.inf})],
        "clip": ["array-like", None],
        "alpha": [Interval(Real, 0, None, closed="neither")],
        "C": [Interval(Real, 0, None, closed="neither"), Hidden(StrOptions({"deprecated"}))],
        "clean_weight": [Interval(Real, 0, None, closed="left")],
        "n_rounds": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        eps: float,
        *,
        loss: str = "log_loss",
        method: str = "objective",
        norm: float = np.inf,
        clip: Any = None,
        alpha: float = 1.0,
        C: float | str = "deprecated",
        clean_weight: float = 0.0,
        n_rounds: int = 5,
        tol: float = 1e-4,
        max_iter: int = 5000,
    ) -> None:
        self.eps = eps
        self.loss = loss
        self.method = method
        self.norm = norm
        self.clip = clip
        self.alpha = alpha
        self.C = C
        self.clean_weight = clean_weight
        self.n_rounds = n_rounds
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Sparse X is converted to a dense array, since perturbed rows are dense.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative. A weight of k acts as k copies of its row.
        """
        self._validate_params()
        self._check_deprecated_C()
        samples = self._check_samples(X, y, sample_weight)
        threat_model = ThreatModel(self.eps, self.norm, self.clip, samples.X.shape[1])
        training_set = _merge_duplicate_rows(as_dense(samples.X), samples.labels, samples.weights)
        train = self._fit_worst_case if self.method == "objective" else self._fit_augmented
        try:
            with np.errstate(over="raise", invalid="raise"):
                fit = train(training_set, threat_model)
        except FloatingPointError as error:
            raise ValueError(
                f"The fit overflows float64: X, eps={self.eps} or 1 / alpha="
                f"{self._get_inverse_alpha()} is too large."
            ) from error
        self._store_fit(samples, fit)
        return self

    @available_if(lambda self: self.loss == "log_loss")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Data) -> Vector:
        """Return the softmax of the scores. Adversarial training makes it underconfident."""
        return super().predict_proba(X)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A 0.2 pickle has no `alpha`. Its default, C=1.0, maps to the defaults, which do not warn.
        if "alpha" not in state:
            C = state["C"]
            state = state | {"alpha": 1.0, "C": "deprecated" if C == 1 else C}
        super().__setstate__(state)

    def _check_deprecated_C(self) -> None:
        if self.C == "deprecated":
            return
        if self.alpha != 1:
            raise ValueError(
                f"Set alpha or the deprecated C, but not both; got alpha={self.alpha} and "
                f"C={self.C}. To unset C, pass C='deprecated'."
            )
        warnings.warn(
            f"C is deprecated. Replace C={self.C} with alpha={1 / float(self.C)}, its reciprocal.",
            FutureWarning,
            stacklevel=3,
        )

    def _get_inverse_alpha(self) -> float:
        return 1 / float(self.alpha) if isinstance(self.C, str) else self.C

    def _fit_worst_case(self, training_set: _TrainingSet, threat_model: ThreatModel) -> LinearFit:
        X, labels, weights = training_set
        midpoints, radii = X, np.full((len(X), 1), threat_model.eps)
        if threat_model.clip is not None:
            lower, upper = threat_model.compute_bounds(X)
            midpoints, radii = (upper + lower) / 2, (upper - lower) / 2
        if self.clean_weight:
            midpoints, radii = np.vstack([midpoints, X]), np.vstack([radii, 0 * radii])
            labels, weights = np.tile(labels, 2), np.r_[weights, self.clean_weight * weights]
        return self._fit_perturbation_sets(midpoints, radii, labels, weights, self.tol)

    def _fit_augmented(self, training_set: _TrainingSet, threat_model: ThreatModel) -> LinearFit:
        """Run fictitious play: fit all attacks so far, then attack the mean of all fits so far.

        Attacking only the last fit cycles, because each fit learns to infer the label from the
        previous perturbation.
        """
        X, labels, weights = training_set
        copies, fits = [X], []
        for copy_count in range(1, self.n_rounds + 2):
            is_clean = np.arange(copy_count) == 0
            copy_weights = np.full(copy_count, 1 / copy_count) + self.clean_weight * is_clean
            fits.append(
                self._fit_perturbation_sets(
                    midpoints=np.vstack(copies),
                    radii=np.zeros((copy_count * len(X), 1)),
                    labels=np.tile(labels, copy_count),
                    weights=np.outer(copy_weights, weights).ravel(),
                    tol=max(self.tol, _MIN_ROUND_TOLERANCE),
                )
            )
            coef = np.mean([fit.coef for fit in fits], axis=0)
            intercept = np.mean([fit.intercept for fit in fits], axis=0)
            copies.append(perturb_rows(AttackProblem(coef, intercept, X, labels, threat_model)))
        return LinearFit(coef, intercept, sum(fit.n_iter for fit in fits))

    def _fit_perturbation_sets(
        self, midpoints: Vector, radii: Vector, labels: Indices, weights: Vector, tol: float
    ) -> LinearFit:
        """Minimize the worst-case loss over the box or ball that surrounds each midpoint."""
        order, class_count = np.argsort(labels, kind="stable"), int(labels.max()) + 1
        inverse_alpha = self._get_inverse_alpha()
        # Two classes have the columns ±coef / 2, whose penalty is half that of coef.
        costs = weights[order] * (inverse_alpha / 2 if class_count == 2 else inverse_alpha)
        objective = SmoothedObjective(
            midpoints[order], radii[order], labels[order], costs, class_count,
            is_hinge=self.loss == "hinge", is_euclidean=self.norm == 2,
        )  # fmt: skip
        start = np.zeros(objective.shape)
        parameters, n_iter, status = minimize_objective(objective, start, tol, self.max_iter)
        if status != Status.CONVERGED:
            warnings.warn(
                f"AdversarialClassifier did not reach tol={tol} in {n_iter} iterations, with "
                f"max_iter={self.max_iter}. Scale the features, or raise alpha or max_iter.",
                ConvergenceWarning,
                stacklevel=4,
            )
        intercept = parameters[-1] - objective.center @ parameters[:-1]
        return LinearFit(parameters[:-1].T.copy(), intercept - intercept.mean(), n_iter)


def _merge_duplicate_rows(X: Vector, labels: Indices, weights: Vector) -> _TrainingSet:
    """Return the distinct rows, sorted, so that the fit is invariant to order and duplication."""
    labeled_rows = np.ascontiguousarray(np.c_[labels, X])
    keys = labeled_rows.view(np.dtype((np.void, labeled_rows.strides[0]))).ravel()
    _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    merged_weights = np.asarray(np.bincount(inverse_indices, weights), np.float64)
    return _TrainingSet(X[first_indices], labels[first_indices], merged_weights)
