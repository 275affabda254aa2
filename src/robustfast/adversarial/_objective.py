"""The worst-case loss of a linear classifier, smoothed from below.

For a row of class y, let D = W[:, k] - W[:, y]. The maximum over all perturbations of the score of
class k minus that of class y is

    z[k] = midpoint · D + radius · |D|,

where `midpoint` and `radius` describe the box of perturbed rows. Under the 2-norm the last term is
radius · ‖D‖. Smoothing replaces |D| with √(D² + μ²) - μ, and the hinge's maximum with a shifted
log-sum-exp. Neither increases the loss, so the smoothed minimum is a lower bound on the exact one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg

from robustfast._classification.softmax import compute_logsumexp
from robustfast._typing import Indices, Vector

# Beyond either limit, the preconditioner uses only the Hessian's diagonal block for each feature.
_MAX_HESSIAN_COST = 2e9  # multiply-adds
_MAX_HESSIAN_ORDER = 2000
# The intercept has no penalty, so its block needs this curvature, relative to the smallest cost.
_INTERCEPT_DAMPING = 1e-4
# These relative increments of the diagonal preserve definiteness under rounding.
_BLOCK_DAMPING = 1e-13
_INITIAL_HESSIAN_DAMPING = 1e-11
_DAMPING_GROWTH_FACTOR = 100
# The number of iterations for which each kind of preconditioner is reused.
_FULL_HESSIAN_UPDATE_INTERVAL = 5
_BLOCK_DIAGONAL_UPDATE_INTERVAL = 10


@dataclass(slots=True)
class Evaluation:
    """The smoothed objective at `parameters`, and the terms that the preconditioner reuses.

    The last three arrays are indexed by true class, feature and other class. Their feature axis has
    length 1 if it is constant.
    """

    parameters: Vector  # W, with a column for each class and the intercepts in the last row
    value: float
    gradient: Vector
    probabilities: Vector  # the softmax of z, for each row
    norm_gradients: Vector  # the derivative of the loss with respect to |D|
    norm_slopes: Vector  # the derivative of the smoothed |D| with respect to D
    smoothed_norms: Vector  # √(D² + μ²)


class SmoothedObjective:
    """½‖W‖² + Σ cost · loss(z), for rows sorted by label. The intercepts have no penalty.

    `radii` has the shape of `midpoints`, or one column if it is the same for every feature.
    """

    def __init__(
        self,
        midpoints: Vector,
        radii: Vector,
        labels: Indices,
        costs: Vector,
        class_count: int,
        *,
        is_hinge: bool,
        is_euclidean: bool,
    ) -> None:
        # The intercepts absorb the centering, so it only improves the conditioning.
        self.center = np.average(midpoints, axis=0, weights=costs)
        self.design = np.c_[midpoints - self.center, np.ones(len(midpoints))]
        self.radii, self.labels, self.costs = radii, labels, costs
        self.is_hinge, self.is_euclidean = is_hinge, is_euclidean
        class_boundaries = np.searchsorted(labels, np.arange(class_count + 1))
        self.class_slices = [slice(*ends) for ends in pairwise(class_boundaries)]
        self.shape = self.design.shape[1], class_count
        # It is 0 for a row's true class and 1 for the others, which is also the hinge's margin.
        self.is_other_class = 1.0 - np.eye(class_count)[labels]
        order = self.shape[0] * class_count
        self.uses_full_hessian = (
            len(midpoints) * order**2 < _MAX_HESSIAN_COST and order < _MAX_HESSIAN_ORDER
        )
        self.preconditioner_interval = (
            _FULL_HESSIAN_UPDATE_INTERVAL
            if self.uses_full_hessian
            else _BLOCK_DIAGONAL_UPDATE_INTERVAL
        )
        self.set_smoothing(1.0)

    def set_smoothing(self, level: float) -> None:
        """Choose μ and the temperature so that each changes a loss by about `level` at most."""
        max_radii = self.radii.max(axis=0) * np.ones(self.shape[0] - 1)
        total_radius = max_radii[0] if self.is_euclidean else max_radii.sum()
        self.mu = level / (total_radius or 1)
        self.temperature = level if self.is_hinge else 1.0

    def _compute_scores(self, parameters: Vector, norms: Vector) -> Vector:
        """Return z for each row and class, plus the hinge's margin, with `norms` as |D|."""
        scores: Vector = self.design @ parameters
        if self.radii.shape[1] == 1:
            norms = norms.sum(axis=1, keepdims=True)
        for y, rows in enumerate(self.class_slices):
            scores[rows] += self.radii[rows] @ norms[y] - scores[rows, y, None]
        if self.is_hinge:
            scores += self.is_other_class
        return scores

    def _compute_differences(self, parameters: Vector) -> tuple[Vector, Vector]:
        """Return D, and D² or ‖D‖², indexed by true class, feature and other class."""
        differences = parameters[None, :-1] - parameters.T[:, :-1, None]
        squares = differences * differences
        return differences, squares.sum(axis=1, keepdims=True) if self.is_euclidean else squares

    def compute_exact_value(self, parameters: Vector) -> float:
        """Return the objective without smoothing."""
        scores = self._compute_scores(parameters, np.sqrt(self._compute_differences(parameters)[1]))
        losses = scores.max(axis=1) if self.is_hinge else compute_logsumexp(scores)[0]
        return float(np.sum(parameters[:-1] ** 2) / 2 + self.costs @ losses)

    def evaluate(self, parameters: Vector) -> Evaluation:
        differences, squares = self._compute_differences(parameters)
        smoothed_norms = np.sqrt(squares + self.mu**2)
        scores = self._compute_scores(parameters, smoothed_norms - self.mu)
        losses, probabilities = compute_logsumexp(scores / self.temperature)
        if self.is_hinge:
            losses = self.temperature * (losses - np.log(self.shape[1]))
        score_gradients = probabilities * self.costs[:, None] * self.is_other_class
        norm_gradients = np.array(
            [self.radii[rows].T @ score_gradients[rows] for rows in self.class_slices]
        )
        # The true class's score is subtracted in every z[k].
        score_gradients[np.arange(len(scores)), self.labels] = -score_gradients.sum(axis=1)
        norm_slopes = differences / smoothed_norms
        difference_gradients = norm_gradients * norm_slopes
        gradient = (score_gradients.T @ self.design).T
        gradient[:-1] += (
            parameters[:-1] + difference_gradients.sum(axis=0) - difference_gradients.sum(axis=2).T
        )
        value = float(np.sum(parameters[:-1] ** 2) / 2 + self.costs @ losses)
        return Evaluation(
            parameters, value, gradient, probabilities, norm_gradients, norm_slopes, smoothed_norms
        )

    def build_preconditioner(self, evaluation: Evaluation) -> Callable[[Vector], Vector]:
        """Return a function that solves with an approximate Hessian, for flattened parameters."""
        column_count, class_count = self.shape
        # Each |D| couples two classes in one feature. Its curvature is μ² / norm³, but the larger
        # μ / norm² prevents a step from going far past D = 0.
        couplings = np.zeros((column_count, class_count, class_count))
        curvatures = evaluation.norm_gradients * self.mu / evaluation.smoothed_norms**2
        couplings[:-1] = curvatures.transpose(1, 0, 2)
        if not self.uses_full_hessian:
            for y, rows in enumerate(self.class_slices):
                probabilities = evaluation.probabilities[rows]
                weights = probabilities * self.costs[rows, None] / self.temperature
                couplings[:, y] += (self.design[rows] ** 2).T @ (weights * (1 - probabilities))
        # Each feature's block is the graph Laplacian of its couplings, plus the penalty.
        couplings = couplings + couplings.swapaxes(1, 2)
        blocks = -couplings
        diagonal = np.einsum("jkk->jk", blocks)  # a writable view
        diagonal += couplings.sum(axis=2)
        diagonal[:-1] += 1
        diagonal[-1] += _INTERCEPT_DAMPING * self.costs.min()
        diagonal *= 1 + _BLOCK_DAMPING
        if not self.uses_full_hessian:
            inverses = np.linalg.inv(blocks)
            return lambda vector: (inverses @ vector.reshape(*self.shape, 1)).ravel()
        hessian = self._compute_loss_hessian(evaluation)
        np.einsum("jkjl->jkl", hessian)[...] += blocks
        matrix = hessian.reshape(column_count * class_count, -1)
        # At a low temperature, rounding can make the matrix indefinite.
        damping, info = _INITIAL_HESSIAN_DAMPING * (1 + np.abs(matrix.diagonal())), 1
        while info:
            factor, info = linalg.lapack.dpotrf(matrix + np.diag(damping))
            damping *= _DAMPING_GROWTH_FACTOR
        return lambda vector: linalg.lapack.dpotrs(factor, vector)[0]

    def _compute_loss_hessian(self, evaluation: Evaluation) -> Vector:
        """Return Σ cost / temperature · (the covariance of ∇z[k] under the row's probabilities)."""
        hessian = np.zeros(self.shape * 2)
        means = np.zeros((len(self.labels), *self.shape))
        row_scales = np.sqrt(self.costs / self.temperature)[:, None]
        for y, rows in enumerate(self.class_slices):
            for k in set(range(self.shape[1])) - {y}:
                # ∇z[k] is the perturbed row in column k, and its negative in column y.
                perturbed = self.design[rows].copy()
                perturbed[:, :-1] += self.radii[rows] * evaluation.norm_slopes[y, :, k]
                perturbed *= row_scales[rows]
                means[rows, :, k] = perturbed * evaluation.probabilities[rows, k, None]
                second_moment = perturbed.T @ means[rows, :, k]
                for i, j in ((y, y), (k, k), (y, k), (k, y)):
                    hessian[:, i, :, j] += second_moment if i == j else -second_moment
            means[rows, :, y] = -means[rows].sum(axis=2)
        flat_means = means.reshape(len(means), -1)
        hessian -= (flat_means.T @ flat_means).reshape(hessian.shape)
        return hessian
