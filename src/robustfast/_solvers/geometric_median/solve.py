"""Chooses the method for the geometric medians of a batch of point sets."""

import numpy as np

from robustfast._kernels.geometric_median import MedianResult, find_geometric_medians
from robustfast._kernels.selection import compute_median
from robustfast._threads import get_thread_count
from robustfast._typing import Matrix, Vector
lazy from robustfast._solvers.geometric_median.few_points import solve_in_span

# With more points, or a smaller n · d, a Gram matrix costs more than the passes that it saves.
MAX_GRAM_POINT_COUNT = 300
MIN_GRAM_INPUT_SIZE = 1 << 20
_MAX_PASS_COUNT = 1 << 30  # The limit must fit in a C integer.


def solve_geometric_medians(
    point_sets: Matrix,
    weights: Vector | None,
    tol: float,
    max_iter: int,
    *,
    omit_non_finite: bool,
) -> MedianResult:
    """Return the medians of `point_sets` of shape (batch, n, d), with `weights` of (batch, n)."""
    set_count, n, d = point_sets.shape
    tol, max_iter = float(tol), int(min(max_iter, _MAX_PASS_COUNT))
    thread_count = get_thread_count()
    if d == 1 and weights is None and set_count and np.isfinite(point_sets).all():
        values = np.ascontiguousarray(point_sets, np.float64)
        if set_count == 1:
            medians = np.array([[compute_median(values, thread_count)]])
        else:
            medians = np.median(values, axis=1)
        return MedianResult(medians, pass_count=1, unconverged_count=0)
    if set_count == 0 or n > MAX_GRAM_POINT_COUNT or n * d < MIN_GRAM_INPUT_SIZE:
        return find_geometric_medians(
            point_sets, weights, tol, max_iter, thread_count, omit_non_finite=omit_non_finite
        )
    results = []
    for k in range(set_count):
        set_weights = None if weights is None else weights[k : k + 1]
        results.append(
            solve_in_span(point_sets[k], set_weights, tol, max_iter, thread_count)
            or find_geometric_medians(
                point_sets[k : k + 1],
                set_weights,
                tol,
                max_iter,
                thread_count,
                omit_non_finite=omit_non_finite,
            )
        )
    return MedianResult(
        np.vstack([result.medians for result in results]),
        pass_count=max(result.pass_count for result in results),
        unconverged_count=sum(result.unconverged_count for result in results),
    )
