"""The minimum covariance determinant, by enumeration."""

from itertools import combinations

import numpy as np


def compute_log_determinant(rows):
    """Return that of the covariance of `rows`, which may have leading axes."""
    centered = rows - rows.mean(axis=-2, keepdims=True)
    return np.linalg.slogdet(centered.mT @ centered / rows.shape[-2]).logabsdet


def compute_min_log_determinant(X, size):
    return compute_log_determinant(X[list(combinations(range(len(X)), size))]).min()


def compute_distances(X, rows):
    centered = X - rows.mean(axis=0)
    covariance = np.atleast_2d(np.cov(rows.T, bias=True))
    return np.sum(centered * np.linalg.solve(covariance, centered.T).T, axis=1)
