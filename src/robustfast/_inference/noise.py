"""The noise of a new row that is not an outlier. Its scale may depend on the fitted value."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from robustfast._inference.data import FitData
from robustfast._typing import Vector

_MAX_SAMPLE_SIZE = 20_000
_MIN_BIN_SIZE, _MAX_BIN_COUNT = 30, 20
_LOG_MEDIAN_VARIANCE = 1.36  # Of the log of the median of m normal magnitudes, times m.
_MIN_RELATIVE_SCALE = 1e-3  # Of a bin, to the median nonzero magnitude.
# A larger residual, such as that of a fill value, is an outlier even if its bin has many like it.
_MAX_RELATIVE_MAGNITUDE = 300
_OUTLIER_CUTOFF = 8  # In median absolute deviations, which is 5.4 σ.


@dataclass(frozen=True)
class Noise:
    """The noise is a scale, interpolated at the fitted value, times a standardized variable."""

    fitted_values: Vector
    scales: Vector
    #: The variable's median, and the distances from it to the ends of its central interval.
    center: float
    below: float
    above: float
    #: The root mean square of the noise, over all rows.
    deviation: float


def estimate_noise(data: FitData, residuals: Vector, level: float) -> Noise:
    """Return the noise in the units of y."""
    rows = np.arange(len(residuals))
    if len(rows) > _MAX_SAMPLE_SIZE:
        rows = np.random.default_rng(0).integers(len(rows), size=_MAX_SAMPLE_SIZE)
    magnitudes = np.abs(residuals[rows])
    if magnitudes.any():
        rows = rows[magnitudes <= _MAX_RELATIVE_MAGNITUDE * np.median(magnitudes[magnitudes > 0])]
    residuals, weights = residuals[rows], data.noise_weights[rows]
    count = min(data.effective_count, _MAX_SAMPLE_SIZE)
    with np.errstate(over="ignore", invalid="ignore"):
        fitted = np.nan_to_num(data.samples.y[rows] / data.unit - residuals)
    knots, scales = _estimate_scales(fitted, np.abs(residuals), weights, count)
    u = residuals / np.interp(fitted, knots, scales)
    order = np.argsort(u)
    u, residuals, weights = u[order], residuals[order], weights[order]
    center = _compute_median(u, weights)
    # The fit draws `rank` residuals toward 0, so a higher quantile stands for their median.
    distances, median_level = np.abs(u - center), 0.5 + 0.5 * data.rank / data.count
    spread = np.quantile(distances, median_level, weights=weights, method="inverted_cdf")
    is_inlier = distances <= _OUTLIER_CUTOFF * max(spread, spread == 0)
    count *= np.average(is_inlier, weights=weights)
    u, residuals, weights = u[is_inlier], residuals[is_inlier], weights[is_inlier]
    df = max(1, data.effective_count - data.rank)
    inflation = math.sqrt(1 + data.rank / df)

    # The kth of m sorted values has the expected level k / (m + 1).
    levels = ((np.cumsum(weights) - weights / 2) / weights.sum() * count + 0.5) / (count + 1)
    tail = (1 - level) / 2
    low, center, high = np.interp([tail, 0.5, 1 - tail], levels, u)
    below, above = center - low, high - center
    if tail * (count + 1) < 1:
        # The interval extends past the data, so the noise is taken as normal.
        deviation = math.sqrt(np.average((u - center) ** 2, weights=weights))
        normal_width = -special.stdtrit(df, tail) * deviation
        below, above = max(below, normal_width), max(above, normal_width)
    deviation = inflation * math.sqrt(np.average(residuals**2, weights=weights))
    with np.errstate(over="ignore"):
        knots = knots * data.unit + data.samples.y_offset
    return Noise(
        knots,
        scales * data.unit,
        center=float(center),
        below=float(inflation * below),
        above=float(inflation * above),
        deviation=deviation * data.unit,
    )


def _compute_median(values: Vector, weights: Vector) -> float:
    order = np.argsort(values)
    sums = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(sums, sums[-1] / 2)]])


def _estimate_scales(
    fitted: Vector, magnitudes: Vector, weights: Vector, count: float
) -> tuple[Vector, Vector]:
    """Return the median fitted value and the median magnitude in bins of the fitted values."""
    is_nonzero = magnitudes > 0
    fitted, magnitudes, weights = fitted[is_nonzero], magnitudes[is_nonzero], weights[is_nonzero]
    if not len(fitted):
        return np.zeros(1), np.ones(1)
    count = min(count * is_nonzero.mean(), len(fitted))
    bin_count = int(np.clip(count // _MIN_BIN_SIZE, 1, _MAX_BIN_COUNT))
    bins = np.array_split(np.argsort(fitted), bin_count)
    medians = np.array([_compute_median(magnitudes[rows], weights[rows]) for rows in bins])
    overall_median = _compute_median(magnitudes, weights)
    log_ratios = np.log(np.maximum(medians / overall_median, _MIN_RELATIVE_SCALE))
    # Shrinkage removes the variation that chance would give, so constant noise has a constant band.
    chance_squares = 2 * (bin_count - 1) * _LOG_MEDIAN_VARIANCE * bin_count / count
    squares = log_ratios @ log_ratios
    log_ratios *= 1 - chance_squares / squares if squares > chance_squares else 0
    return fitted[[rows[len(rows) // 2] for rows in bins]], overall_median * np.exp(log_ratios)
