"""The estimating equations Σ wᵢ ψ(rᵢ / s) zᵢ = 0 of each estimator, and those of its scale s."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from robustfast._inference.data import FitData
from robustfast._kernels.irls import Loss
from robustfast._regression.huber import HuberRegressor
from robustfast._regression.lts import LTSRegressor
from robustfast._regression.mm import MMRegressor
from robustfast._solvers.constants import NORMAL_MAD
from robustfast._solvers.irls.consistency import (
    LTS_CUTOFF,
    compute_lts_scale_factor,
    compute_support_size,
)
from robustfast._typing import Vector

_NORMAL = NormalDist()

_MAX_SCALED_RESIDUAL = 1e100  # Its square does not overflow.
_MAX_KERNEL_ARGUMENT = 15  # In bandwidths. The kernel is negligible there, and does not underflow.

_CRITICAL_VALUE = 1.96  # The Hall-Sheather bandwidth is the one for 95% intervals.
_MAX_TAIL_FRACTION = 0.8  # Keeps quantile ± bandwidth inside (0, 1).
_TIE_TOLERANCE = 1e-7  # Relative to the width of the window.

_MAD_STEP_WIDTH = 0.01  # One row lies on the step of χ, where rounding would decide its side.
_BANDWIDTH_FACTOR = 0.7  # The bandwidth at a step of ψ or χ is this times n^(-1/5) scales.
_S_TUNING_CONSTANT = 1.54764
_MODE_STEP_COUNT, _MAX_MODE_SAMPLE_SIZE = 20, 5000


class ScaleEffect(NamedTuple):
    """Each row's part in the first-order effect of an estimated scale."""

    #: The error of log s is the weighted mean of these.
    influences: Vector
    #: Their derivatives in u, or None if the scale does not depend on the fit.
    influence_derivatives: Vector | None
    #: The derivatives of ψ in log s.
    psi_derivatives: Vector


@dataclass(slots=True)
class Scores:
    """ψ(u) and ψ′(u) for each row, where u = residual / `scale`."""

    psi: Vector
    psi_derivatives: Vector
    #: With iid noise, the covariance of β is scale² · iid_factor · (ZᵀWZ)⁻¹.
    iid_factor: float
    scale: float
    scale_effect: ScaleEffect | None = None


def get_loss(estimator: Any) -> Loss:
    if isinstance(estimator, HuberRegressor):
        return Loss("huber", estimator.epsilon)
    loss: Loss = estimator._create_loss()
    return loss


def scale_residuals(residuals: Vector, scale: float) -> Vector:
    return np.clip(residuals, -_MAX_SCALED_RESIDUAL * scale, _MAX_SCALED_RESIDUAL * scale) / scale


def compute_scores(
    estimator: Any, data: FitData, residuals: Vector, quantile: float | None
) -> Scores | None:
    """Return None if so many residuals are tied at 0 that the estimate is far from normal."""
    if quantile is not None:
        return _compute_quantile_scores(data, residuals, quantile)
    scale = estimator.scale_ / data.unit
    is_exact = scale <= data.compute_rounding_error(estimator.intercept_)
    if is_exact or data.compute_mean(residuals == 0) > 0.5:
        return None
    u = scale_residuals(residuals, scale)
    effect: ScaleEffect | None
    if isinstance(estimator, LTSRegressor):
        psi, derivatives, effect = _compute_lts_scores(estimator, data, u)
    else:
        loss = get_loss(estimator)
        psi, derivatives = loss.compute_weights(u) * u, loss.compute_psi_derivatives(u)
        effect = _compute_scale_effect(estimator, data, u, psi - derivatives * u)
    mean_derivative = data.compute_mean(derivatives)
    if not mean_derivative > 0:
        return None
    # This is the H1 estimator of Huber (1981).
    relative_variance = data.compute_mean((derivatives / mean_derivative - 1) ** 2)
    correction = 1 + data.rank / data.count * relative_variance
    variance = data.compute_mean(psi**2) * data.count / (data.count - data.rank)
    return Scores(psi, derivatives, (correction / mean_derivative) ** 2 * variance, scale, effect)


def _create_kernel(data: FitData) -> Callable[[Vector], Vector]:
    bandwidth = _BANDWIDTH_FACTOR * data.effective_count**-0.2

    def evaluate_kernel(x: Vector) -> Vector:
        z = np.minimum(np.abs(x) / bandwidth, _MAX_KERNEL_ARGUMENT)
        densities: Vector = np.exp(-z * z / 2) * (_NORMAL.pdf(0) / bandwidth)
        densities[z == _MAX_KERNEL_ARGUMENT] = 0
        return densities

    return evaluate_kernel


def _compute_scale_effect(
    estimator: Any, data: FitData, u: Vector, psi_derivatives: Vector
) -> ScaleEffect | None:
    """Linearize the equation of the scale, which sets the mean of χ(u) to a constant."""
    if isinstance(estimator, HuberRegressor):
        chi = np.minimum(u * u, estimator.epsilon**2)
        slopes = 2 * u * (chi < estimator.epsilon**2)
    elif isinstance(estimator, MMRegressor):
        u = u - _find_mode(data, u)
        t = 1 - np.minimum(np.abs(u) / _S_TUNING_CONSTANT, 1) ** 2
        chi, slopes = 1 - t * t * t, 6 / _S_TUNING_CONSTANT**2 * u * t * t
    elif isinstance(estimator.scale, str):
        chi = np.clip((np.abs(u) - NORMAL_MAD) / _MAD_STEP_WIDTH, -0.5, 0.5)
        slopes = np.sign(u) * _create_kernel(data)(np.abs(u) - NORMAL_MAD)
    else:
        return None
    if not (response := data.compute_mean(slopes * u)) > 0:
        return None
    # The S-estimate minimizes its scale, which is therefore stationary in the coefficients.
    derivatives = None if isinstance(estimator, MMRegressor) else slopes / response
    return ScaleEffect((chi - data.compute_mean(chi)) / response, derivatives, psi_derivatives)


def _find_mode(data: FitData, u: Vector) -> float:
    """Return the S-estimate of location. With skewed noise, it locates the initial fit."""
    stride = 1 + len(u) // _MAX_MODE_SAMPLE_SIZE
    u, weights, mode = u[::stride], data.weights[::stride], 0.0
    loss = Loss("bisquare", _S_TUNING_CONSTANT)
    for _ in range(_MODE_STEP_COUNT):
        factors = weights * loss.compute_weights(u - mode)
        mode = float(factors @ u / factors.sum()) if factors.any() else mode
    return mode


def _compute_lts_scores(
    estimator: LTSRegressor, data: FitData, u: Vector
) -> tuple[Vector, Vector, ScaleEffect]:
    """Return scores with the influence function of least squares on the initial fit's inliers."""
    count, kernel = max(round(data.count), data.rank + 1), _create_kernel(data)
    support_size = compute_support_size(count, data.rank, estimator.support_fraction)
    fraction, initial = support_size / count, u - _find_mode(data, u)
    magnitudes = np.abs(initial)
    radius = float(data.compute_quantiles(magnitudes, fraction))
    is_support = magnitudes <= radius
    variance = data.compute_mean(is_support * initial**2) / fraction
    cutoff = LTS_CUTOFF * variance**0.5
    cutoff *= compute_lts_scale_factor(
        count, data.rank, support_size, has_intercept=estimator.fit_intercept
    )
    is_inlier, edge_terms = magnitudes <= cutoff, u * kernel(magnitudes - cutoff)
    derivatives = is_inlier - np.abs(edge_terms)
    inlier_fraction, slope = data.compute_mean(is_inlier), data.compute_mean(derivatives)
    # The initial fit's slope is a difference of nearly equal terms, so it has a lower bound: its
    # value for normal noise, which is the χ² distribution function with 3 degrees of freedom.
    initial_slope = max(
        fraction - radius * data.compute_mean(kernel(magnitudes - radius)),
        special.chdtr(3, special.chdtri(1, 1 - fraction)),
    )
    psi = u * is_inlier + (inlier_fraction - slope) / initial_slope * initial * is_support
    chi, factor = np.minimum(magnitudes, radius) ** 2, slope / inlier_fraction
    influences = (chi - data.compute_mean(chi)) / (2 * fraction * variance or np.inf)
    return factor * psi, derivatives, ScaleEffect(influences, None, factor * cutoff * edge_terms)


def _compute_quantile_scores(data: FitData, residuals: Vector, quantile: float) -> Scores | None:
    """Replace ψ′, which is a delta function, by a kernel, as in Powell (1991).

    The scale is the width of the window between the residuals' quantiles at `quantile` ± the
    Hall-Sheather bandwidth.
    """
    z = _NORMAL.inv_cdf(quantile)
    shape = _CRITICAL_VALUE**2 * 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    bandwidth = min(
        (shape / data.effective_count) ** (1 / 3), _MAX_TAIL_FRACTION * min(quantile, 1 - quantile)
    )
    # The fit interpolates `rank` rows. Their zero residuals would bias the density, so remove one
    # copy of each.
    interpolated = np.argpartition(np.abs(residuals), data.rank - 1)[: data.rank]
    weights = data.weights.copy()
    weights[interpolated] = np.maximum(weights - data.copy_weights, 0)[interpolated]
    levels = [quantile - bandwidth, quantile + bandwidth]
    if data.samples.weights is None:
        low, high = np.quantile(residuals[weights > 0], levels, method="inverted_cdf")
    else:
        low, high = np.quantile(residuals, levels, weights=weights, method="inverted_cdf")
    width = high - low
    is_zero = np.abs(residuals) <= _TIE_TOLERANCE * width
    if np.average(is_zero, weights=weights) > bandwidth or not width > 0:
        return None
    u = np.clip(residuals, -_MAX_KERNEL_ARGUMENT * width, _MAX_KERNEL_ARGUMENT * width) / width
    # The Gaussian kernel has twice the variance of the uniform window. A narrower one gives a
    # noisier density, and intervals whose coverage is too low.
    derivatives = np.exp(-3 * u**2) * np.sqrt(3 / np.pi)
    # An interpolated row gets the root mean square of ψ and the mean of ψ′.
    psi = np.where(is_zero, np.sqrt(quantile * (1 - quantile)), quantile - (u < 0))
    derivatives[is_zero] = 2 * bandwidth
    if data.cluster_codes is not None:  # Sums by cluster need signed scores.
        psi[is_zero] = quantile - 0.5
    return Scores(psi, derivatives, quantile * (1 - quantile) / (2 * bandwidth) ** 2, width)
