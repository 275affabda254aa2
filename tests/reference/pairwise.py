"""Qn, the medcouple and the Hodges-Lehmann estimates, from a list of all pairs."""

import numpy as np


def compute_qn(x):
    h = len(x) // 2 + 1
    distances = np.abs(np.subtract.outer(x, x))[np.triu_indices(len(x), 1)]
    return np.sort(distances)[h * (h - 1) // 2 - 1] if len(x) > 1 else 0.0


def compute_medcouple(x):
    deviations = np.sort(x - np.median(x))
    upper, lower = deviations[deviations >= 0, None], deviations[deviations <= 0]
    with np.errstate(invalid="ignore"):
        kernel = (upper + lower) / (upper - lower)
    if tie_count := np.count_nonzero(deviations == 0):
        indices = np.arange(tie_count)
        kernel[:tie_count, -tie_count:] = np.sign(indices[:, None] - indices)
    return np.median(kernel)


def compute_hodges_lehmann(x, y=None):
    if y is None:
        return np.median(np.add.outer(x, x)[np.triu_indices(len(x))] / 2)
    return np.median(np.subtract.outer(x, y))
