"""Starts that need no outlier-free random subset, which is improbable with many columns.

LAD resists outliers in y, so it is fitted to all rows and to halves that have no outliers in X.
"""

import numpy as np

from robustfast._kernels.design import Design, Target
from robustfast._kernels.irls import Criterion, IrlsSolver, Loss
from robustfast._solvers.central_rows import generate_central_masks
from robustfast._solvers.row_sample import restore_beta
from robustfast._typing import Indices, Vector

# Huber's loss with so small a constant approximates LAD, and a start needs little precision.
_LAD_CRITERION = Criterion.create_mad_scale(Loss("huber", 0.3), min_initial_scale=0)
_LAD_TOLERANCE, _LAD_MAX_ITER = 1e-2, 30


def compute_deterministic_starts(design: Design, target: Target, row_indices: Indices) -> Vector:
    """Return up to three β from the given rows, of which it makes a dense copy."""
    support_size = (len(row_indices) + int(np.count_nonzero(design.inverse_scale)) + 1) // 2
    halves = generate_central_masks(design.read_rows(row_indices), support_size)
    starts = []
    for rows in [row_indices, *(row_indices[half] for half in halves if not half.all())]:
        subset = design.copy_rows(rows)
        subset_target = Target(subset, target.get_values()[rows], 0.5)
        solver, start = IrlsSolver(subset, subset_target), np.zeros(design.shape[1])
        solver.solve(_LAD_CRITERION, start, _LAD_TOLERANCE, _LAD_MAX_ITER)
        starts.append(restore_beta(solver.beta, subset_target))
    return np.array(starts)
