"""Standard errors, intervals and tests for linear functions of the coefficients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from robustfast._inference.data import is_identified
from robustfast._inference.noise import Noise
from robustfast._typing import Vector

# A few refits break down on contaminated data. Their differences are clipped to a multiple of this
# quantile, which for normal ones is 3.3 standard errors.
_CLIP_QUANTILE, _CLIP_FACTOR = 0.95, 1.7
# The bootstrap's variance for each side has this weight, and that for both sides has the rest.
_SIDE_WEIGHT = 0.75
_MIN_EIGENVALUE = 1e-14  # The correlation matrix of independent hypotheses has none below this.
_TINY = np.finfo(np.float64).tiny


class Spread(NamedTuple):
    """The errors of some linear functions: NaN if not identified, and infinite if unbounded."""

    stderr: Vector
    #: The standard errors toward lower and higher values, which differ only for the bootstrap.
    below: Vector
    above: Vector
    df: Vector

    def compute_margins(self, level: float) -> tuple[Vector, Vector]:
        """Return the distances from the estimates to the lower and upper confidence bounds."""
        critical_values = -special.stdtrit(np.fmax(self.df, 1), (1 - level) / 2)
        return critical_values * self.below, critical_values * self.above

    def compute_pvalues(self, differences: Vector) -> Vector:
        """Return the two-sided p-values of estimates that exceed their hypotheses by these."""
        with np.errstate(over="ignore"):
            t = np.abs(differences) / (np.where(differences > 0, self.below, self.above) + _TINY)
        pvalues: Vector = 2 * special.stdtr(np.fmax(self.df, 1), -t)
        return pvalues


@dataclass(frozen=True)
class Distribution:
    """The error of `[intercept, *coef]` has the covariance ownᵀ own + pooledᵀ pooled.

    These factors lose half as many digits as a covariance would to columns with a large offset.
    """

    #: From each row's or cluster's own residuals. For a bootstrap, its rows are the refits.
    own: Vector
    pooled: Vector
    #: Of `own`, for each coefficient. 0 marks one that the data do not bound.
    own_df: Vector
    pooled_df: float
    null_fits: Vector
    is_bootstrap: bool
    #: The ratio by which the refits' differences were divided.
    overdispersion: float
    has_clusters: bool
    noise: Noise

    def _project(self, contrasts: Vector) -> tuple[Vector, Vector, Vector]:
        """Return both factors with a column for each contrast, and the unit of that column."""
        own, pooled = self.own @ contrasts.T, self.pooled @ contrasts.T
        if self.is_bootstrap:
            limits = _CLIP_FACTOR * np.quantile(np.abs(own), _CLIP_QUANTILE, axis=0)
            own = np.clip(own, -limits, limits)
        units = np.maximum(np.abs(own).max(axis=0), np.abs(pooled).max(axis=0)) + _TINY
        return own / units, pooled / units, units

    def compute_spread(self, contrasts: Vector) -> Spread:
        own, pooled, units = self._project(contrasts)
        own_variances, pooled_variances = (own**2).sum(axis=0), (pooled**2).sum(axis=0)
        variances = own_variances + pooled_variances
        skews = _SIDE_WEIGHT * (own * np.abs(own)).sum(axis=0) * self.is_bootstrap
        # A contrast inherits 1 / df from the coefficients, in proportion to their variances in it.
        terms = np.abs(contrasts) * np.abs(np.r_[self.own, self.pooled]).max(axis=0)
        shares = (terms / (terms.max(axis=1, keepdims=True) + _TINY)) ** 2
        inverse_df = shares @ (1 / np.maximum(self.own_df, 1)) / np.maximum(shares.sum(axis=1), 1)
        inverse_df += self.is_bootstrap / len(own)
        # Satterthwaite's formula squares the fractions. It gives too many degrees of freedom when
        # the variance of a small group is low by chance.
        own_fractions = own_variances / (variances + _TINY)
        with np.errstate(divide="ignore"):
            df = 1 / (own_fractions * inverse_df + (1 - own_fractions) / self.pooled_df)
        is_unbounded = shares @ (self.own_df == 0) > 0
        is_known = is_identified(contrasts, self.null_fits)

        def mask(values: Vector, unbounded_value: float) -> Vector:
            return np.where(is_known, np.where(is_unbounded, unbounded_value, values), np.nan)

        errors = (units * np.sqrt(variances + shift) for shift in (0, -skews, skews))
        stderr, below, above = (mask(values, np.inf) for values in errors)
        return Spread(stderr, below, above, mask(np.minimum(df, self.pooled_df), 0))

    def compute_bounds(
        self, rows: Vector, fitted: Vector, level: float, *, includes_noise: bool
    ) -> tuple[Vector, Vector]:
        """Return the bounds at `rows` of `[1, X]`, whose predictions are `fitted`."""
        spread = self.compute_spread(rows)
        if includes_noise:  # Most of the variance is then that of the noise, which has its own t.
            spread = spread._replace(df=np.full(len(rows), np.inf))
        below, above = spread.compute_margins(level)
        if includes_noise:
            noise = self.noise
            scales = np.interp(fitted, noise.fitted_values, noise.scales)
            fitted = fitted + scales * noise.center
            below = np.hypot(below, scales * noise.below)
            above = np.hypot(above, scales * noise.above)
        return fitted - below, fitted + above

    def compute_covariance(self, contrasts: Vector) -> Vector:
        stderr = self.compute_spread(contrasts).stderr
        with np.errstate(over="ignore", invalid="ignore"):
            return self._compute_correlations(contrasts) * stderr * stderr[:, None]

    def _compute_correlations(self, contrasts: Vector) -> Vector:
        factor = np.concatenate(self._project(contrasts)[:2])
        factor /= np.linalg.norm(factor, axis=0) + _TINY
        return np.asarray(factor.T @ factor, np.float64)

    def test_contrasts(self, contrasts: Vector, differences: Vector) -> tuple[float, float, float]:
        """Return the F statistic, its denominator's degrees of freedom, and the p-value."""
        spread, count = self.compute_spread(contrasts), len(contrasts)
        if np.isnan(spread.stderr).any():
            raise ValueError(
                f"Row {np.isnan(spread.stderr).argmax()} of R is not identified, since the columns "
                "of X are linearly dependent. Test differences within a set of dummies instead."
            )
        if np.isinf(spread.stderr).any():
            return 0.0, 0.0, 1.0
        if count == 1:
            t = differences[0] / (spread.below if differences[0] > 0 else spread.above)[0]
            return float(t * t), float(spread.df[0]), float(spread.compute_pvalues(differences)[0])
        # The covariance is treated as a Wishart matrix, which gives Hotelling's T². For rows,
        # each direction has rows of its own, so only the diagonal of that matrix is noisy.
        inverse_df = float((1 / spread.df).mean())
        if not self.has_clusters:
            shared = self.is_bootstrap / len(self.own) + 1 / (self.pooled_df + count - 1)
            inverse_df = shared + inverse_df * 2 / (count + 1)
        df = 1 / inverse_df - count + 1 if inverse_df else np.inf
        eigenvalues, axes = np.linalg.eigh(self._compute_correlations(contrasts))
        if df <= 0:
            raise ValueError(
                f"R has {count} rows, but the covariance has only {1 / inverse_df:.3g} degrees of "
                "freedom. Test fewer hypotheses at once, or increase n_boot or the cluster count."
            )
        if eigenvalues[0] < _MIN_EIGENVALUE:
            raise ValueError("The rows of R must be linearly independent.")
        chi_square = float((((differences / spread.stderr) @ axes) ** 2 / eigenvalues).sum())
        # The correction for overdispersion is calibrated for one coefficient, and would make a
        # joint test reject too often.
        chi_square /= self.overdispersion**2
        statistic = chi_square / count * (1 - (count - 1) * inverse_df)
        if np.isinf(df):
            return statistic, df, float(special.chdtrc(count, chi_square))
        return statistic, df, float(special.fdtrc(count, df, statistic))
