"""The corrected Mann–Kendall tests of one series, with all pairs listed."""

from typing import NamedTuple

import numpy as np
from scipy import stats


class CorrectedTest(NamedTuple):
    statistic: float
    z: float
    low_slope: float
    high_slope: float


def list_slopes(x, y, seasons):
    i, j = np.triu_indices(len(x), 1)
    is_pair = seasons[i] == seasons[j]
    return np.sort(((y[j] - y[i]) / (x[j] - x[i]))[is_pair])


def compute_variance(y, seasons):
    def sum_terms(counts):
        return np.sum(counts * (counts - 1) * (2 * counts + 5)) / 18

    groups = [y[seasons == season] for season in np.unique(seasons)]
    return sum(sum_terms(len(g)) - sum_terms(np.unique_counts(g).counts) for g in groups)


def estimate_variance_factor(residuals, critical_value):
    n, ranks = len(residuals), stats.rankdata(residuals) - (len(residuals) + 1) / 2
    correlations = np.correlate(ranks, ranks, "full")[n:] / (ranks @ ranks)
    correlations[abs(correlations) <= critical_value / np.sqrt(n)] = 0
    counts = n - np.arange(1.0, n)
    factor = 1 + 2 * (counts * (counts - 1) * (counts - 2)) @ correlations / (n * (n - 1) * (n - 2))
    return factor if factor > 0 else 1


def estimate_correlation(x, residuals):
    is_inlier = abs(residuals) <= 6 * np.median(abs(residuals))
    is_used = is_inlier[1:] & is_inlier[:-1]
    design = np.c_[residuals[:-1], x[1:], np.ones(len(x) - 1)][is_used]
    n, coefficient = len(design) + 1, np.linalg.lstsq(design, residuals[1:][is_used])[0][0]
    correlation = 0 if n < 5 else (n * coefficient + 2) / (n - 4)
    return 0 if -2 / np.sqrt(n) < correlation <= 0 else np.clip(correlation, 2 / n - 1, 1 - 2 / n)


def run_corrected_test(x, y, autocorrelation, seasons=None, level=0.95):
    """`x` is increasing, and no value is missing."""
    seasons = np.zeros(len(x)) if seasons is None else seasons
    critical_value, factor, correlation = stats.norm.ppf((1 + level) / 2), 1, 0
    slope = np.median(list_slopes(x, y, seasons))
    residuals = y - slope * (x - (2 * x[0] - x[1]))
    levels = np.array([np.median(residuals[seasons == season]) for season in seasons])
    if autocorrelation == "hamed_rao":
        factor = estimate_variance_factor(residuals - levels * seasons.any(), critical_value)
    elif correlation := estimate_correlation(x, residuals - levels):
        y = y[1:] - correlation * ((y - levels)[:-1] + slope * np.diff(x))
        x, seasons = x[1:], seasons[1:]
    slopes = list_slopes(x, y, seasons) / (1 - correlation)
    statistic, deviation = np.sign(slopes).sum(), np.sqrt(factor * compute_variance(y, seasons))
    statistic *= statistic * slope >= 0
    low_rank, high_rank = np.rint((len(slopes) + np.r_[-1, 1] * critical_value * deviation) / 2)
    low, high = slopes.take([int(low_rank) - 1, int(high_rank)], mode="clip")
    z = (statistic - np.sign(statistic)) / deviation
    return CorrectedTest(statistic, z, min(low, slope), max(high, slope))
