"""A bootstrap with exponential weights, which unlike resampling never empties a category."""

import math
from typing import Any

import numpy as np

from robustfast._inference.data import FitData
from robustfast._kernels.design import Resamples
from robustfast._kernels.huber import solve_huber_batch
from robustfast._kernels.irls import Criterion, Loss, solve_two_stage_batch
from robustfast._kernels.quantile import solve_quantile_batch
from robustfast._regression.huber import HuberRegressor
from robustfast._regression.lts import LTSRegressor
from robustfast._regression.m import MRegressor
from robustfast._regression.mm import MMRegressor
from robustfast._solvers.irls.consistency import (
    LTS_CUTOFF,
    compute_lts_scale_factor,
    compute_support_size,
)
from robustfast._solvers.irls.m_estimate import fit_m_estimates
from robustfast._typing import Vector

_MAX_BLOCK_SIZE = 1 << 21  # The weights in memory at once, unless the next limit needs more.
_MIN_BLOCK_REPLICATE_COUNT = 8
_MIN_WEIGHT = 1e-10  # The solvers need positive weights, and a gamma variate can underflow.
_TOLERANCE = 0.02  # In standard errors.
_MAX_ITER = 50
_WIDENING_POWER, _LTS_WIDENING_POWER = 1.5, 0.75
_MAX_FIXED_SCALE = 1e30  # In units of y. The loss is then quadratic for any noise.
_SINGLE_STEP_MAX_ITER = 2  # The last iteration only evaluates the residuals.
_CUTOFF_STEEPNESS = 1e-9  # Hampel's loss with so short a descent rejects rows as LTS does.

# The refits' standard deviation exceeds the fit's by about c p / n of it. Each pair has c for rows
# in separate categories and for normal rows, as calibrated by simulation with normal noise.
_OVERDISPERSION = {
    "quantile": (1.5, 2.3),
    "HuberRegressor": (0.5, 1.0),
    "convex": (0.1, 0.6),
    "redescending": (0.3, 1.3),
    "MMRegressor": (0.1, 1.6),
    "LTSRegressor": (0.2, 3.0),
}


def estimate_overdispersion(
    estimator: Any, data: FitData, quantile: float | None, overlap: float
) -> float:
    """Return the ratio of the refits' standard deviation to the fit's."""
    # With a scale of 0, an M-estimate is its LAD start.
    if quantile is not None or (isinstance(estimator, MRegressor) and not estimator.scale_):
        kind = "quantile"
    elif isinstance(estimator, MRegressor):
        kind = "convex" if estimator.loss == "huber" else "redescending"
    else:
        types = (base.__name__ for base in type(estimator).__mro__)
        kind = next(name for name in types if name in _OVERDISPERSION)
    return 1 + float(np.interp(overlap, [0, 1], _OVERDISPERSION[kind])) * data.rank / data.count


def compute_replicates(
    estimator: Any, data: FitData, residuals: Vector, quantile: float | None, count: int, seed: int
) -> Vector:
    """Return the standardized differences between `count` refits and the fit.

    The estimators are regression equivariant, so a fit to the residuals is that difference.
    """
    problem = data.problem.replace_target(residuals, quantile=quantile)
    origin = problem.standardize_fit(np.zeros(data.samples.X.shape[1]), intercept=0)
    rng, codes = np.random.default_rng(seed), data.cluster_codes
    block_count = max(_MIN_BLOCK_REPLICATE_COUNT, _MAX_BLOCK_SIZE // len(residuals))
    blocks = []
    for start in range(0, count, block_count):
        size = min(block_count, count - start)
        if codes is not None:
            weights = rng.standard_exponential((size, codes.max() + 1)).take(codes, axis=1)
            weights *= data.weights
        else:
            # The sum of k exponential weights has the gamma distribution of shape k.
            weights = rng.standard_gamma(data.counts, (size, len(residuals))) * data.copy_weights
        weights = np.maximum(weights * (len(residuals) / data.count), _MIN_WEIGHT)
        resamples = Resamples(problem.design, problem.target, weights)
        _solve_resamples(estimator, data, resamples, origin, quantile)
        blocks.append(resamples.fits)
    betas: Vector = (np.concatenate(blocks) - origin) * problem.target.unit
    return betas[:, data.columns]


def _solve_resamples(
    estimator: Any, data: FitData, resamples: Resamples, origin: Vector, quantile: float | None
) -> None:
    count, rank = max(round(data.effective_count), data.rank + 1), data.rank
    tol = _TOLERANCE / math.sqrt(count)  # In scales.
    # A refit follows its heaviest rows, so its scale is too small and would reject valid rows.
    power = _LTS_WIDENING_POWER if isinstance(estimator, LTSRegressor) else _WIDENING_POWER
    widening = (1 - rank / count) ** -power
    if quantile is not None:
        solve_quantile_batch(resamples, quantile)
    elif isinstance(estimator, HuberRegressor):
        solve_huber_batch(resamples, estimator.epsilon, _TOLERANCE, _MAX_ITER)
    elif isinstance(estimator, MMRegressor):
        criterion, loss = Criterion.create_s_scale(1 - rank / count), estimator._create_loss()
        solve_two_stage_batch(resamples, origin, criterion, loss.widen(widening), tol, _MAX_ITER)
    elif isinstance(estimator, LTSRegressor):
        support_size = compute_support_size(count, rank, estimator.support_fraction)
        factor = compute_lts_scale_factor(
            count, rank, support_size, has_intercept=estimator.fit_intercept
        )
        loss = Loss("hampel", 1, 1, 1 + _CUTOFF_STEEPNESS).widen(LTS_CUTOFF * factor * widening)
        criterion = Criterion.create_trimmed_scale(support_size / count)
        solve_two_stage_batch(resamples, origin, criterion, loss, 0, _SINGLE_STEP_MAX_ITER)
    else:
        loss, is_convex = estimator._create_loss(), estimator.loss == "huber"
        is_fixed = not isinstance(estimator.scale, str)
        fit_m_estimates(
            resamples,
            loss if is_fixed or is_convex else loss.widen(widening),
            is_convex=is_convex,
            scale=min(estimator.scale / data.unit, _MAX_FIXED_SCALE) if is_fixed else None,
            tol=tol,
            max_iter=_MAX_ITER,
        )
