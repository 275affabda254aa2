"""The deterministic starts of the MCD, which need no outlier-free random subset.

Hubert, Rousseeuw and Verdonck (2012), "A deterministic algorithm for robust location and scatter".
Their Gnanadesikan–Kettenring start is omitted, since it takes O(p²) selections.
"""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from robustfast._kernels.subsets import standardize_columns
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Vector


def select_central_halves(columns: Vector) -> Indices:
    """Return six subsets of half of the rows, given the standardized `columns` of shape (p, n).

    The first has the rows nearest the median. For the others, each of five bounded transforms of
    the rows gives principal axes, and the distance is in robust units along these axes.
    """
    column_count, row_count = columns.shape
    half_size = min(row_count, (row_count + column_count + 2) // 2)
    ranks, (uniform_scores, normal_scores) = columns.argsort().argsort(), _get_scores(row_count)
    norms = np.sqrt(np.einsum("ji,ji->i", columns, columns))
    is_central = norms <= np.partition(norms, half_size - 1)[half_size - 1]
    transforms = np.array(
        [
            np.tanh(columns),
            uniform_scores[ranks],
            normal_scores[ranks],
            columns / np.where(norms > 0, norms, 1),
            columns * is_central,
        ]
    )
    rotated = np.linalg.eigh(transforms @ transforms.mT)[1].mT @ columns
    standardize_columns(
        rotated.reshape(-1, row_count), is_centered=True, thread_count=get_thread_count()
    )
    distances = np.einsum("kji,kji->ki", rotated, rotated)
    return np.vstack([norms, distances]).argpartition(half_size - 1)[:, :half_size]


@lru_cache(maxsize=8)
def _get_scores(row_count: int) -> Vector:
    """Return the centered uniform and normal scores of the ranks, as two rows."""
    levels = (np.arange(row_count) + 2 / 3) / (row_count + 1 / 3)
    return np.array([levels - 0.5, ndtri(levels)])


def find_narrowest_window_mean(values: Vector, size: int) -> float:
    """Return the mean of the `size` sorted `values` of least variance, which are consecutive."""

    def sum_windows(terms: Vector) -> Vector:
        # The sums run outward from the median, so an extreme value affects only its own windows.
        sums, middle = np.zeros(len(terms) + 1), len(terms) // 2
        terms[middle:].cumsum(out=sums[middle + 1 :])
        sums[:middle] = -terms[:middle][::-1].cumsum()[::-1]
        return sums[size:] - sums[:-size]

    totals = sum_windows(values)
    return float(totals[(sum_windows(values**2) - totals**2 / size).argmin()] / size)
