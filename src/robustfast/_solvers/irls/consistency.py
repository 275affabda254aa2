"""Constants that make robust estimates consistent or efficient under normal noise."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from scipy import optimize

_NORMAL = NormalDist()

LTS_CUTOFF = _NORMAL.inv_cdf(0.9875)  # In scales. 2.5% of normal residuals exceed it in magnitude.

# Pison, Van Aelst and Willems (2002), "Small sample corrections for LTS and MCD", fitted power laws
# c / xᵉ to the relative downward bias of the LTS scale. Each row has three pairs (c, e): in x = n
# for one feature, then in x = d, the feature count, at n = 3d² and at n = 5d². The keys are
# (is_reweighted, has_intercept), and the two rows are for support fractions of 0.5 and 0.875.
_BIAS_POWER_LAWS = {
    (False, False): (
        (0.9819865, 0.6976298, 0.4873383, 0.4055113, 0.3407621, 0.3797236),
        (0.7333569, 1.062416, 0.2517787, 0.8839669, 0.14666, 0.8629294),
    ),
    (False, True): (
        (1.879243, 0.6507893, 0.7469459, 0.5626494, 0.535478, 0.5433235),
        (1.759563, 1.030442, 0.4585802, 1.122361, 0.2671782, 1.102248),
    ),
    (True, False): (
        (1.883224, 1.403619, 0.4175748, 1.839589, 0.1757537, 1.831381),
        (0.5261121, 0.9263255, 0.2675229, 1.1756, 0.1612007, 1.21675),
    ),
    (True, True): (
        (4.884645, 1.463402, 0.7733657, 2.02014, 0.3375717, 2.020375),
        (1.479426, 1.031675, 0.4741748, 1.396817, 0.2766404, 1.425432),
    ),
}
_MAX_CORRECTION = 10  # The power laws are invalid at about two rows per column.

_SUPPORT_SIZE_TOLERANCE = 1e-9  # Prevents a product such as 0.57 * 100 from being truncated to 56.

_QUADRATURE_NODE_COUNT = 100
_MAX_QUADRATURE_BOUND = 12  # The normal density is negligible beyond it.
_BISQUARE_CONSTANT_BRACKET = 1, 1000  # Covers the efficiencies that MMRegressor accepts.


def compute_min_support_size(row_count: int, rank: int) -> int:
    """Return the h that gives LTS its highest breakdown point."""
    return (row_count + rank + 1) // 2


def compute_support_size(row_count: int, rank: int, fraction: float | None) -> int:
    """Return the h of LTS for the parameter `support_fraction`."""
    requested_size = int((fraction or 0) * row_count + _SUPPORT_SIZE_TOLERANCE)
    return min(row_count, max(compute_min_support_size(row_count, rank), requested_size))


@lru_cache(maxsize=4096)
def compute_lts_scale_factor(
    row_count: int,
    rank: int,
    support_size: int,
    *,
    has_intercept: bool,
    inlier_count: int | None = None,
) -> float:
    """Return the factor that corrects an LTS scale for trimming and for the sample size.

    It is for the raw fit, or for the least-squares refit on `inlier_count` rows if that is given.
    """
    fitted_count = support_size if inlier_count is None else inlier_count
    if fitted_count == row_count:
        return 1.0
    return _compute_truncation_factor(fitted_count / row_count) * _compute_small_sample_factor(
        row_count,
        rank,
        support_size,
        has_intercept=has_intercept,
        is_reweighted=inlier_count is not None,
    )


def _compute_truncation_factor(fraction: float) -> float:
    """Return 1 / σ for the standard normal truncated to its central `fraction`, which is < 1."""
    cutoff = _NORMAL.inv_cdf((1 + fraction) / 2)
    return 1 / math.sqrt(1 - 2 * cutoff * _NORMAL.pdf(cutoff) / fraction)


def _compute_small_sample_factor(
    n: int, rank: int, support_size: int, *, has_intercept: bool, is_reweighted: bool
) -> float:
    if support_size == n:
        return 1.0
    d, biases = rank - has_intercept, []
    for c1, e1, c3, e3, c5, e5 in _BIAS_POWER_LAWS[is_reweighted, bool(has_intercept)]:
        if d <= 1:
            biases.append(c1 / n**e1)
        else:
            # The power law in n that passes through the biases at n = 3d² and n = 5d².
            bias_3, bias_5 = c3 / d**e3, c5 / d**e5
            biases.append(bias_3 * (n / (3 * d * d)) ** math.log(bias_5 / bias_3, 5 / 3))
    min_support_size = compute_min_support_size(n, rank)
    support_fraction = 0.5 + 0.5 * (support_size - min_support_size) / (n - min_support_size)
    bias = float(np.interp(support_fraction, [0.5, 0.875, 1], [*biases, 0]))
    return 1 / max(1 - bias, 1 / _MAX_CORRECTION)


@lru_cache(maxsize=64)
def compute_bisquare_constant(efficiency: float) -> float:
    """Return the c for which (E ψ′)² / E ψ² equals `efficiency` under normal noise."""
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT)

    def compute_efficiency_error(c: float) -> float:
        bound = min(c, _MAX_QUADRATURE_BOUND)
        u = nodes * bound
        probabilities = weights * bound * np.exp(-u * u / 2) / math.sqrt(2 * math.pi)
        psi = u * (1 - (u / c) ** 2) ** 2
        # By Stein's identity, E ψ′ = E[u ψ].
        return float((probabilities @ (u * psi)) ** 2 / (probabilities @ psi**2) - efficiency)

    return float(optimize.brentq(compute_efficiency_error, *_BISQUARE_CONSTANT_BRACKET))
