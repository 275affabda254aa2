"""Least trimmed squares, with an optional least-squares refit on the inliers."""

import math
from functools import partial

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._kernels.irls import Criterion, flag_outliers
from robustfast._solvers.irls.consistency import (
    LTS_CUTOFF,
    compute_lts_scale_factor,
    compute_support_size,
)
from robustfast._solvers.irls.result import ReweightedFit, create_reweighted_fit, is_exact_fit
from robustfast._solvers.multistart.inlier_extension import extend_inliers
from robustfast._solvers.multistart.rounding import estimate_rounding_scale, get_zero_residual_mask
from robustfast._solvers.multistart.search import (
    FINAL_TOLERANCE,
    MultistartSearch,
    refit_least_squares,
)
from robustfast._threads import get_thread_count
from robustfast._typing import Mask

_RESTART_COUNT = 10  # The trimmed scale has many local minima near the global one.


def fit_lts(
    problem: Problem, fraction: float | None, reweight: bool, n_starts: int | None, seed: int
) -> ReweightedFit:
    """Return the LTS fit, whose `weights` are 1 on the rows that determine it and 0 elsewhere.

    `fraction` and `reweight` are `support_fraction` and `reweight` of `LTSRegressor`.
    """
    problem.reduce_to_full_rank()
    search = MultistartSearch(problem, n_starts, seed)
    solver, counts, total_count = search.solver, search.counts, search.total_count
    rank, target = problem.rank, problem.target
    support_size = compute_support_size(total_count, rank, fraction)
    compute_factor = partial(
        compute_lts_scale_factor,
        total_count,
        rank,
        support_size,
        has_intercept=problem.fit_intercept,
    )
    criterion = Criterion.create_trimmed_scale(support_size / total_count)
    status = search.minimize(criterion, FINAL_TOLERANCE, restart_count=_RESTART_COUNT)

    def refit_inliers(scale: float) -> tuple[Mask, float]:
        """Refit the rows within the cutoff, and return their mask and their corrected scale."""
        mask = ~flag_outliers(solver.residuals, LTS_CUTOFF * scale, get_thread_count())
        extended = extend_inliers(problem.design, target, mask, LTS_CUTOFF * scale)
        mask = mask if extended is None else extended
        refit_least_squares(problem, solver, mask)
        inlier_counts = mask if counts is None else counts * mask
        count = int(np.count_nonzero(mask)) if counts is None else round(inlier_counts.sum())
        squares = np.einsum("i,i,i->", inlier_counts, solver.residuals, solver.residuals)
        variance = squares / max(1, count - 1)
        return mask, math.sqrt(variance) * compute_factor(inlier_count=count)

    if is_exact_fit(solver):
        support, scale = get_zero_residual_mask(solver), 0.0
    elif reweight:
        support, scale = refit_inliers(solver.scale * compute_factor())
    else:
        abs_residuals, level = np.abs(solver.residuals), (support_size - 0.5) / total_count
        cutoff = np.quantile(abs_residuals, level, weights=counts, method="inverted_cdf")
        support, scale = abs_residuals <= cutoff, solver.scale * compute_factor()
    # The inliers can lie on a hyperplane even if they are fewer than `support_size`.
    is_refit_exact = reweight and is_exact_fit(solver, scale)
    if is_refit_exact and (rounding_scale := estimate_rounding_scale(problem, solver, counts)):
        support, scale = refit_inliers(rounding_scale)
    fit = create_reweighted_fit(problem, solver, scale, status)
    fit.weights = support.astype(np.float64)
    return fit
