"""The coverage and the median width of one method's intervals on one design."""

import warnings
from typing import NamedTuple

import numpy as np

import robustfast as rf

from .designs import DESIGNS
from .methods import METHODS


class Coverage(NamedTuple):
    #: An interval that a method fails to return counts as a miss.
    fraction: float
    median_width: float


def compute_true_coefficients(method, samples, estimates):
    first = samples[0]
    model = METHODS[method].create_estimator(first)
    is_quantile = isinstance(model, rf.LADRegressor | rf.QuantileRegressor)
    if first.get_truth is not None and (is_quantile or not first.is_skewed):
        return first.get_truth(getattr(model, "quantile", 0.5))[first.indices]
    if is_quantile:
        model.fit(*(np.concatenate([getattr(sample, name) for sample in samples]) for name in "Xy"))
        return np.r_[model.intercept_, model.coef_][first.indices]
    return np.nanmean(estimates, axis=0)


def measure_coverage(design, method, seed_count):
    """Return None if the method does not take the design's weights or clusters."""
    samples = [DESIGNS[design](np.random.default_rng(seed)) for seed in range(seed_count)]
    with warnings.catch_warnings(action="ignore"):
        if (intervals := METHODS[method].compute_intervals(samples)) is None:
            return None
        estimates, low, high = intervals
        truth = compute_true_coefficients(method, samples, estimates)
        return Coverage(np.mean((low <= truth) & (truth <= high)), np.nanmedian(high - low))
