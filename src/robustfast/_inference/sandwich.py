"""The covariance s² A⁻¹ B A⁻ᵀ of β, with the bread A = Σ wᵢ ψ′ᵢ zᵢ zᵢᵀ and the meat B.

B is the covariance of the scores wᵢ (ψᵢ zᵢ + ξᵢ g), where ξᵢ is the row's influence on log s and g
is the mean of z ∂ψ / ∂ log s. That term matters if the noise is skewed. Each function returns a
factor F of the covariance FᵀF.
"""

import numpy as np

from robustfast._inference.data import FitData
from robustfast._inference.leverage import (
    Leverage,
    compute_inverse_factor,
    compute_square_root,
    is_positive_definite,
)
from robustfast._inference.scores import Scores
from robustfast._typing import Vector


def compute_iid_factor(data: FitData, scores: Scores, robustness_weights: Vector) -> Vector:
    """Weight the rows of X, so that rejected outliers in X do not reduce the variance."""
    weights = data.weights * robustness_weights / data.compute_mean(robustness_weights)
    whitening = compute_inverse_factor(data.compute_gram(weights))
    meat = whitening.T @ data.compute_gram(weights * data.copy_weights) @ whitening
    factor: Vector = compute_square_root(scores.iid_factor * meat) @ whitening.T
    return factor * scores.scale


def compute_sandwich_factor(data: FitData, leverage: Leverage, scores: Scores) -> Vector | None:
    """Return the part that comes from the residuals, or None if the bread is singular."""
    h, whitening, effect = leverage.values, leverage.whitening, scores.scale_effect
    # The fit pulls a row of leverage h toward 0, so the mean of ψ′ replaces that fraction.
    mean_derivative = data.compute_mean(scores.psi_derivatives)
    derivatives = (1 - h) * scores.psi_derivatives + h * mean_derivative
    bread = data.compute_gram(data.weights * derivatives)
    if not is_positive_definite(bread):
        return None
    g, influences = np.zeros(data.rank), np.zeros(len(h))
    if effect is not None:
        g = data.sum_rows(data.weights * effect.psi_derivatives) / data.count
        influences = effect.influences
        if effect.influence_derivatives is not None:
            bread += np.outer(g, data.sum_rows(data.weights * effect.influence_derivatives))

    if (codes := data.cluster_codes) is None:
        # The residual's variance is 1 - h, and the pooled noise supplies h² of the total.
        factors = data.weights * data.copy_weights
        meat = data.compute_gram(factors * scores.psi**2 * (1 + h))
        cross_terms = np.outer(g, data.sum_rows(factors * scores.psi * influences))
        meat += cross_terms + cross_terms.T + np.outer(g, g) * (factors @ influences**2)
        meat = whitening.T @ meat @ whitening
    else:
        weighted_psi = data.weights * scores.psi
        sums = np.outer(g @ whitening, np.bincount(codes, data.weights * influences))
        for row, beta in zip(sums, data.expand_columns(whitening.T), strict=True):
            row += np.bincount(codes, weighted_psi * data.design.predict(beta))
        meat = sums @ sums.T
    whitened = np.linalg.solve(whitening.T @ bread @ whitening, compute_square_root(meat).T)
    factor: Vector = (whitening @ whitened).T * scores.scale
    return factor if codes is None else leverage.correct_cluster_bias(factor, power=1)
