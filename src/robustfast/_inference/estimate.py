"""The choice of a method, and the distribution of one fit by that method."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from robustfast._conditioning.solve import OVERFLOW_MESSAGE
from robustfast._inference.bootstrap import compute_replicates, estimate_overdispersion
from robustfast._inference.data import FitData
from robustfast._inference.distribution import Distribution
from robustfast._inference.leverage import Leverage, is_positive_definite
from robustfast._inference.noise import estimate_noise
from robustfast._inference.sandwich import compute_iid_factor, compute_sandwich_factor
from robustfast._inference.scores import Scores, compute_scores, get_loss, scale_residuals
from robustfast._regression.lts import LTSRegressor
from robustfast._regression.mm import MMRegressor
from robustfast._typing import Mask, Vector

# In spreads of a column. The rounding errors of a larger row dominate a Gram matrix.
_EXTREME_ROW_THRESHOLD = 1e11
_LTS_LEVERAGE_CUTOFF = 5  # In scales. A nearer row is an inlier of some refits.

# The sandwich covers if the sample has this size, and each coefficient these degrees of freedom.
_MIN_SANDWICH_COUNT, _MIN_SANDWICH_DF = 300, 80
# Above this many values in X, the bootstrap takes seconds, and is reserved for worse cases.
_MAX_CHEAP_SIZE, _MIN_LARGE_SANDWICH_DF = 200_000, 20
# Above this n p², it takes minutes, and is used only where the sandwich is undefined.
_MAX_GRAM_COST = 2e8
# With few distinct residuals, a cutoff or a median of them jumps, which no derivative describes.
_MAX_TIED_FRACTION, _MIN_DISTINCT_FRACTION = 0.1, 0.25
_TIE_SAMPLE_SIZE, _TIE_DIGITS = 1000, 8

# Refits vary within the clusters too, so they need half the correction of the sandwich.
_BOOTSTRAP_CLUSTER_POWER = 0.5
# The rows that determine a coefficient do not bound a quantile if the probability that all are on
# one side of it exceeds that for the median by this.
_MAX_ONE_SIDED_EXCESS = 0.15


class FitAnalysis:
    """One fit. `quantile` is None for the other losses, and `residuals` are over `data.unit`."""

    def __init__(
        self, estimator: Any, data: FitData, residuals: Vector, quantile: float | None
    ) -> None:
        self._estimator, self._data = estimator, data
        self._residuals, self._quantile = residuals, quantile
        self._row_weights = self._compute_row_weights()
        is_used, is_extreme = self._row_weights > 0, self._check_extreme_rows()
        # A fit can reject every row of a rare category. Only those rows then bound its coefficient.
        if not (is_used.all() or is_positive_definite(data.compute_gram(data.weights * is_used))):
            is_used = ~is_extreme
        self._leverage = Leverage(data, is_used)
        self._df = self._leverage.compute_degrees_of_freedom()

    def _compute_row_weights(self) -> Vector:
        """Return the robustness weights of an estimator that resists leverage, and otherwise 1."""
        estimator, residuals = self._estimator, self._residuals
        if not isinstance(estimator, MMRegressor | LTSRegressor):
            return np.ones(len(residuals))
        if not (scale := estimator.scale_ / self._data.unit):
            return 1.0 * (residuals == 0)
        u = scale_residuals(residuals, scale)
        if isinstance(estimator, MMRegressor):
            return get_loss(estimator).compute_weights(u)
        return 1.0 * (np.abs(u) <= _LTS_LEVERAGE_CUTOFF)

    def _check_extreme_rows(self) -> Mask:
        """Return the mask of the rows with an extreme value in X, which must all be rejected."""
        design = self._data.design
        # One product detects extreme rows. The distinct coefficients make cancellation unlikely.
        products = design.predict(np.cos(np.arange(design.shape[1]) / 7))
        is_extreme = np.abs(products) > _EXTREME_ROW_THRESHOLD
        if (is_invalid := is_extreme & (self._row_weights > 0)).any():
            row = int(is_invalid.argmax())
            if (all_rows := self._data.samples.all_rows) is not None:
                row = int(all_rows[2][row])
            raise ValueError(
                f"Row {row} of X has an extreme value, such as a fill value, so rounding errors "
                "dominate the standard errors. Drop the row, or use MMRegressor."
            )
        return is_extreme

    @cached_property
    def _scores(self) -> Scores | None:
        return compute_scores(self._estimator, self._data, self._residuals, self._quantile)

    @cached_property
    def _sandwich_factor(self) -> Vector | None:
        if self._scores is None:
            return None
        return compute_sandwich_factor(self._data, self._leverage, self._scores)

    def needs_bootstrap(self) -> bool:
        """Return whether the sandwich, by cluster if there are any, may not cover."""
        data, residuals = self._data, self._residuals
        is_cheap = len(residuals) * data.rank <= _MAX_CHEAP_SIZE
        if data.cluster_codes is None and len(residuals) * data.rank**2 <= _MAX_GRAM_COST:
            # A quantile rests on the rows in its tail.
            tail = 1 if self._quantile is None else min(self._quantile, 1 - self._quantile)
            # A rejected row of high leverage would determine a slightly different fit.
            inverse_df = max(1 / self._df.min(), self._leverage.max_unused_value)
            min_df = _MIN_SANDWICH_DF if is_cheap else _MIN_LARGE_SANDWICH_DF
            if data.effective_count * tail < _MIN_SANDWICH_COUNT or inverse_df * min_df > 1:
                return True
        sample = residuals[:: 1 + len(residuals) // _TIE_SAMPLE_SIZE].round(_TIE_DIGITS)
        counts = np.unique_counts(sample).counts
        has_ties = bool(
            counts.max() - data.rank > _MAX_TIED_FRACTION * len(sample)
            or len(counts) < _MIN_DISTINCT_FRACTION * len(sample)
        )
        return (is_cheap and has_ties) or self._sandwich_factor is None

    def estimate_distribution(
        self, method: str, level: float, *, replicate_count: int, seed: int, rounding_error: float
    ) -> Distribution:
        data, leverage, df = self._data, self._leverage, self._df.copy()
        noise = estimate_noise(data, self._residuals, level)
        # The rounding errors keep the intervals of a discrete y from having a width of 0.
        pooled = rounding_error * math.sqrt(data.count) * leverage.whitening.T
        pooled_df = max(1, data.effective_count - data.rank)
        overdispersion = 1.0
        if method == "bootstrap":
            if data.cluster_codes is None:
                overlap = leverage.estimate_overlap()
                overdispersion = estimate_overdispersion(
                    self._estimator, data, self._quantile, overlap
                )
            own = self._compute_bootstrap_factor(replicate_count, seed) / overdispersion
        elif self._scores is None:
            raise ValueError(
                f"cov={method!r} requires a density of the residuals at 0, but too many are tied "
                "there, as with a discrete y or an exact fit. Use cov='auto' or 'bootstrap'."
            )
        elif method == "iid":
            own = compute_iid_factor(data, self._scores, self._row_weights)
            df[:], pooled_df = np.inf, np.inf
        elif self._sandwich_factor is None:
            raise ValueError(
                f"cov={method!r} is undefined, since the loss has no curvature along some "
                "coefficient, which few rows determine. Use cov='auto' or 'bootstrap'."
            )
        else:
            own = self._sandwich_factor
        if method != "iid":
            pooled = np.r_[pooled, leverage.compute_pooled_factor() * (noise.deviation / data.unit)]
        if self._quantile is not None:
            self._mark_unbounded(df, max(self._quantile, 1 - self._quantile), level)
        with np.errstate(over="ignore", invalid="ignore"):
            own, pooled = (factor @ data.jacobian * data.unit for factor in (own, pooled))
        if not (np.isfinite(own).all() and np.isfinite(pooled).all()):
            raise ValueError(OVERFLOW_MESSAGE)
        return Distribution(
            own,
            pooled,
            df,
            pooled_df,
            data.null_fits,
            is_bootstrap=method == "bootstrap",
            overdispersion=overdispersion,
            has_clusters=data.cluster_codes is not None,
            noise=noise,
        )

    def _compute_bootstrap_factor(self, count: int, seed: int) -> Vector:
        data, quantile = self._data, self._quantile
        factor = compute_replicates(self._estimator, data, self._residuals, quantile, count, seed)
        factor /= math.sqrt(count)
        if data.cluster_codes is not None:
            return self._leverage.correct_cluster_bias(factor, power=_BOOTSTRAP_CLUSTER_POWER)
        return self._leverage.correct_group_bias(factor) if quantile is None else factor

    def _mark_unbounded(self, df: Vector, side_probability: float, level: float) -> None:
        """Set `df` to 0 where the rows are too few to bound the quantile."""
        if side_probability**self._data.effective_count > (1 - level) / 2:
            df[:] = 0
        # A coefficient has more determining rows than degrees of freedom.
        for j in np.flatnonzero(side_probability**self._df > _MAX_ONE_SIDED_EXCESS):
            count = self._leverage.count_determining_rows(int(j))
            if side_probability**count - 0.5**count > _MAX_ONE_SIDED_EXCESS:
                df[j] = 0
