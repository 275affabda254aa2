"""The penalized DORO risk of the multinomial log loss, and a smooth approximation of it.

Let r be the distribution of the retained rows. A risk is the maximum of Σ qᵢ ℓᵢ over the
distributions q = r · u with u ≤ 1 / alpha (CVaR), or with Σ rᵢ (uᵢ - 1)² ≤ ρ = (1 / alpha - 1)²
(χ²). Its gradient is the maximizer. Smoothing subtracts ½ μ Σ rᵢ (uᵢ - 1)², which gives

    uᵢ = clip(1 + (ℓᵢ - η) / μ, 0, 1 / alpha),  with η such that Σ qᵢ = 1.

For χ² there is no upper bound, and the smoothing adds ½ μ ρ. If the exact u has a slope in ℓ below
1 / μ, it is also the smoothed maximizer, and both values are equal. So the χ² risk changes only
where the losses are nearly tied, as they are at a minimum with more columns than rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from robustfast._classification.softmax import compute_logsumexp
from robustfast._kernels.risk import solve_risks
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Matrix, Vector
from robustfast._validation.arrays import as_dense
from robustfast._validation.labels import sort_by_label

# With more free parameters, the preconditioner is diagonal.
_MAX_HESSIAN_ORDER = 1000
# A Hessian costs about as much as one iteration for each of this many free parameters.
_PARAMETERS_PER_ITERATION = 10
_MIN_PRECONDITIONER_INTERVAL = 3
# This relative increment of the diagonal preserves definiteness under rounding.
_HESSIAN_DAMPING = 1e-10
# The tolerance on η, relative to μ. The equation is piecewise linear, so accuracy is cheap.
_THRESHOLD_TOLERANCE = 1e-14


class _Risk(NamedTuple):
    """A smoothed risk, and its derivatives with respect to the losses.

    The Hessian is diag(curvatures) - Σ v vᵀ over the vectors v in `corrections`.
    """

    value: float
    distribution: Vector  # q, the gradient
    curvatures: Vector
    corrections: list[Vector]


@dataclass(slots=True)
class Evaluation:
    """The smoothed objective at `parameters`, and the terms that the preconditioner reuses."""

    parameters: Vector  # a column for each class, with the intercepts in the last row
    value: float
    gradient: Vector
    probabilities: Vector
    risk: _Risk


class DoroObjective:
    """risk(losses) + ½ penalty ‖W‖². The last column of `design` is the unpenalized intercept's."""

    def __init__(
        self,
        design: Matrix,
        labels: Indices,
        weights: Vector,
        penalty: float,
        alpha: float,
        eps: float,
        *,
        is_chi2: bool,
    ) -> None:
        self.design, self.penalty = design, penalty
        self.alpha, self.eps, self.is_chi2 = alpha, eps, is_chi2
        self.weights = weights / weights.max() if np.ptp(weights) else None
        self.order, self.class_stops = sort_by_label(labels)
        self.shape = design.shape[1], len(self.class_stops)
        # Arrays of rows by classes are column-major, so that sums over the classes vectorize.
        self.indicators = (np.arange(self.shape[1])[:, None] == labels).T.astype(np.float64)
        # The loss ignores a shift that is common to all classes, so steps are orthogonal to it.
        self.contrasts = linalg.helmert(self.shape[1]).T
        order = self.shape[0] * (self.shape[1] - 1)
        self.uses_full_hessian = order <= _MAX_HESSIAN_ORDER
        self.preconditioner_interval = max(
            _MIN_PRECONDITIONER_INTERVAL,
            order // _PARAMETERS_PER_ITERATION if self.uses_full_hessian else 0,
        )
        self.mu = 1.0

    def set_smoothing(self, level: float) -> None:
        """Choose μ so that the smoothing changes the risk by less than `level` / 2."""
        self.mu = level * self.alpha ** (2 if self.is_chi2 else 1)

    def compute_exact_value(self, parameters: Vector) -> float:
        losses, _ = self._compute_losses(parameters)
        return self._compute_risk(losses, self.alpha, None) + self._compute_penalty(parameters)

    def evaluate(self, parameters: Vector) -> Evaluation:
        losses, probabilities = self._compute_losses(parameters)
        risk = self._compute_smoothed_risk(losses)
        gradient = self.design.T @ ((probabilities - self.indicators) * risk.distribution[:, None])
        gradient[:-1] += self.penalty * parameters[:-1]
        value = risk.value + self._compute_penalty(parameters)
        return Evaluation(parameters, value, gradient, probabilities, risk)

    def build_preconditioner(self, evaluation: Evaluation) -> Callable[[Vector], Vector]:
        """Return a function that solves with the Hessian or its diagonal, for flat parameters."""
        probabilities, risk = evaluation.probabilities, evaluation.risk
        if self.uses_full_hessian:
            factors = linalg.lu_factor(self._compute_hessian(probabilities, risk))
        else:
            weights = risk.distribution[:, None] * probabilities * (1 - probabilities)
            weights += risk.curvatures[:, None] * (probabilities - self.indicators) ** 2
            diagonal = (self.design**2).T @ weights + self.penalty

        def precondition(vector: Vector) -> Vector:
            columns: Vector = vector.reshape(self.shape) @ self.contrasts
            if self.uses_full_hessian:
                columns = linalg.lu_solve(factors, columns.ravel()).reshape(columns.shape)
            else:
                columns = (columns @ self.contrasts.T / diagonal) @ self.contrasts
            return np.ravel(columns @ self.contrasts.T)

        return precondition

    def _compute_hessian(self, probabilities: Vector, risk: _Risk) -> Vector:
        """Return the Hessian with respect to the contrasts, with a penalty on the intercept too."""
        column_count, contrast_count = self.shape[0], self.shape[1] - 1
        # The log loss has the Hessian diag(p) - p pᵀ, which is a covariance under p.
        means = probabilities @ self.contrasts
        residuals = (probabilities - self.indicators) @ self.contrasts
        blocks = np.empty((column_count, contrast_count) * 2)
        for j, k in combinations_with_replacement(range(contrast_count), 2):
            covariances = np.sum(
                probabilities.T
                * (self.contrasts[:, j, None] - means[:, j])
                * (self.contrasts[:, k, None] - means[:, k]),
                axis=0,
            )
            weights = risk.distribution * covariances
            weights += risk.curvatures * residuals[:, j] * residuals[:, k]
            block = as_dense(self.design.T @ (self.design * weights[:, None]))
            blocks[:, j, :, k] = blocks[:, k, :, j] = block
        hessian = blocks.reshape(column_count * contrast_count, -1)
        hessian += np.diag(self.penalty + _HESSIAN_DAMPING * hessian.diagonal())
        for correction in risk.corrections:
            vector = self.design.T @ (residuals * correction[:, None])
            hessian -= np.outer(vector, vector)
        return hessian

    def _compute_penalty(self, parameters: Vector) -> float:
        return self.penalty * float(np.sum(parameters[:-1] ** 2)) / 2

    def _compute_losses(self, parameters: Vector) -> tuple[Vector, Vector]:
        """Return each row's log loss and class probabilities."""
        if sparse.issparse(self.design):
            scores = np.asfortranarray(self.design @ parameters)
        else:
            scores = (parameters.T @ self.design.T).T
        scores -= (scores * self.indicators).sum(axis=1, keepdims=True)
        return compute_logsumexp(scores)

    def _compute_risk(self, losses: Vector, alpha: float, gradient: Vector | None) -> float:
        risk = solve_risks(
            losses, self.weights, self.order, self.class_stops, alpha, self.eps,
            get_thread_count(), gradient, is_chi2=self.is_chi2, omit_nan=False,
        )  # fmt: skip
        return float(risk)

    def _compute_smoothed_risk(self, losses: Vector) -> _Risk:
        retained, distribution = np.empty_like(losses), np.empty_like(losses)
        mean = self._compute_risk(losses, 1.0, retained)
        if self.alpha == 1:
            return _Risk(mean, retained, np.zeros_like(losses), [])
        if not self.is_chi2:
            return self._maximize_smoothed(losses, retained, mean, max_ratio=1 / self.alpha)
        value = self._compute_risk(losses, self.alpha, distribution)
        is_active = (distribution > 0) & (retained > 0)
        loss_range = np.ptp(losses[is_active])
        ratio_range = np.ptp(distribution[is_active] / retained[is_active])
        if loss_range <= self.mu * ratio_range:
            risk = self._maximize_smoothed(losses, retained, mean, max_ratio=np.inf)
            return risk._replace(value=risk.value + self.mu * (1 / self.alpha - 1) ** 2 / 2)
        # The distribution does not change if the active losses are shifted or scaled.
        curvatures = retained * is_active * (ratio_range / loss_range)
        deviations = losses - np.average(losses, weights=retained * is_active)
        corrections = _compute_corrections(curvatures, [is_active, deviations])
        return _Risk(value, distribution, curvatures, corrections)

    def _maximize_smoothed(
        self, losses: Vector, retained: Vector, mean: float, max_ratio: float
    ) -> _Risk:
        # Centering on the mean keeps the bracket of η / μ finite and accurate.
        scaled_losses = np.where(retained > 0, losses - mean, 0) / self.mu

        def compute_ratios(threshold: float) -> Vector:
            return np.clip(scaled_losses + (1 - threshold), 0, max_ratio)

        threshold = optimize.brentq(
            lambda threshold: retained @ compute_ratios(threshold) - 1,
            2 * scaled_losses.min() - 1,
            2 * scaled_losses.max() + 1,
            xtol=_THRESHOLD_TOLERANCE,
            disp=False,
        )
        ratios = compute_ratios(threshold)
        terms = ratios * (scaled_losses - threshold) - (ratios - 1) ** 2 / 2
        value = mean + self.mu * (threshold + float(retained @ terms))
        is_interior = (ratios > 0) & (ratios < max_ratio)
        curvatures = retained * is_interior / self.mu
        corrections = _compute_corrections(curvatures, [is_interior])
        return _Risk(value, retained * ratios, curvatures, corrections)


def _compute_corrections(curvatures: Vector, directions: list[Any]) -> list[Vector]:
    """Return the vectors that cancel the curvature along mutually conjugate `directions`."""
    products = [curvatures * direction for direction in directions]
    return [
        product / np.sqrt(curvature)
        for product, direction in zip(products, directions, strict=True)
        if (curvature := product @ direction) > 0
    ]
