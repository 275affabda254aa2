"""The training data of a fit, in the form that the covariance estimates need."""

from typing import Any

import numpy as np

from robustfast._conditioning.blocks import get_spreads
from robustfast._conditioning.problem import Problem
from robustfast._regression.base import compute_predictions
from robustfast._typing import Data, Indices, Vector
from robustfast._validation.labels import encode_labels
from robustfast._validation.samples import Samples

_ROUNDING_TOLERANCE = 1e-10  # Relative to the spread of y. A smaller residual or scale counts as 0.
_RESIDUAL_ULPS = 4  # So does one within this many roundings of the intercept.
_MAX_RESIDUAL = 1e100  # In units of y, so that sums of squares do not overflow.
# A linear function is identified if, relative to the magnitudes of its terms, it changes by less
# than this along each null vector. Those of float32 data are no more accurate.
_NULL_TOLERANCE = 1e-4
_MAX_RELATIVE_WEIGHT = 20  # To the median weight.


class FitData:
    """A row stands for `counts` independent copies, each of the weight `copy_weights`.

    Frequency weights are counts, and sampling weights are copy weights. Vectors of coefficients in
    the input's units are `[intercept, *coef]`. Standardized ones have an entry for each of the
    design's `columns` that is not masked.
    """

    def __init__(
        self, samples: Samples, groups: Data, *, fit_intercept: bool, has_frequency_weights: bool
    ) -> None:
        samples.check_finite()
        self.samples, ones = samples, np.ones(len(samples.y))
        self.weights = ones if samples.weights is None else samples.weights
        if has_frequency_weights:
            self.counts, self.copy_weights = self.weights, ones
        else:
            relative_weights = self.weights / self.weights.max()
            self.weights = relative_weights / relative_weights.mean()
            self.counts, self.copy_weights = ones, self.weights
        self.count = float(self.counts.sum())
        # A fit interpolates a row of dominant weight, which then says nothing about the noise.
        capped = self.copy_weights
        if capped.max() > _MAX_RELATIVE_WEIGHT * capped.min():
            capped = np.minimum(capped, _MAX_RELATIVE_WEIGHT * np.median(capped))
        #: The weights of the residuals in an estimate of the noise.
        self.noise_weights = self.counts * capped
        #: The number of equally weighted rows whose mean would be as precise as with those.
        self.effective_count = float(self.noise_weights.sum() ** 2 / (self.noise_weights @ capped))
        self.cluster_codes = None if groups is None else _encode_clusters(groups, samples)

        self.problem = problem = Problem(
            samples, fit_intercept=fit_intercept, resists_leverage=True
        )
        constant_columns = np.flatnonzero(problem.inverse_scale[1:] == 0)
        problem.reduce_to_full_rank()
        self.design, self.rank = problem.design, problem.rank
        #: A robust spread of y.
        self.unit = problem.target.unit * (problem.target.spread or 1)
        if min(self.count, len(ones)) <= max(self.rank, samples.X.shape[1]) or self.rank == 0:
            raise ValueError(
                "Standard errors require a column that is not 0, and a row count and a total "
                "sample weight above the parameter count, "
                f"{samples.X.shape[1] + fit_intercept}; got {len(ones)} and {self.count:.6g}."
            )
        self.columns = np.flatnonzero(self.design.inverse_scale)
        #: Maps standardized coefficients to the input's units, over `unit`.
        self.jacobian = self._remove_offset(problem.compute_jacobian()[self.columns])
        constant_fits = np.zeros((len(constant_columns), self.jacobian.shape[1]))
        for row, j in zip(constant_fits, constant_columns, strict=True):
            row[0], row[1 + j] = -samples.get_rows(slice(1))[0, j] * fit_intercept, 1
        #: Rows that span the changes of the coefficients that change no fitted value.
        self.null_fits = self._remove_offset(
            np.r_[self._drop_rounding_errors(problem.compute_null_fits()), constant_fits]
        )

    def _drop_rounding_errors(self, null_fits: Vector) -> Vector:
        """Set an intercept to 0 if it is what remains of terms that cancel."""
        spreads = get_spreads(self.problem.inverse_scale)
        errors = _ROUNDING_TOLERANCE * np.abs(self.problem.center) + _NULL_TOLERANCE * spreads
        null_fits[:, 0] *= np.abs(null_fits[:, 0]) > np.abs(null_fits[:, 1:]) @ errors[1:]
        return null_fits

    def _remove_offset(self, fits: Vector) -> Vector:
        if (offset := self.samples.x_offset) is not None:
            fits[:, 0] -= fits[:, 1:] @ offset
        return fits

    def compute_residuals(self, coef: Vector, intercept: float) -> Vector:
        """Return the residuals over `unit`, with 0 for those at the level of rounding errors."""
        samples = self.samples
        with np.errstate(over="ignore", invalid="ignore"):
            centered_intercept = intercept - samples.compute_intercept_offset(coef)
            predictions = compute_predictions(samples.X, coef, centered_intercept)
            if samples.active_row_indices is not None:
                predictions = predictions[samples.active_row_indices]
            residuals: Vector = (samples.y - predictions) / self.unit
        residuals = np.fmax(np.fmin(residuals, _MAX_RESIDUAL), -_MAX_RESIDUAL)
        residuals[np.abs(residuals) <= self.compute_rounding_error(intercept)] = 0
        return residuals

    def compute_rounding_error(self, intercept: float) -> float:
        return _ROUNDING_TOLERANCE + _RESIDUAL_ULPS * float(np.spacing(abs(intercept))) / self.unit

    def compute_gram(self, weights: Vector) -> Vector:
        return self.design.compute_weighted_gram(weights)[np.ix_(self.columns, self.columns)]

    def sum_rows(self, factors: Vector) -> Vector:
        return self.design.compute_transposed_product(factors)[self.columns]

    def expand_columns(self, betas: Vector) -> Vector:
        """Return standardized coefficients with a 0 for each masked column of the design."""
        expanded = np.zeros((*betas.shape[:-1], self.design.shape[1]))
        expanded[..., self.columns] = betas
        return expanded

    def compute_mean(self, values: Any) -> float:
        return float(self.weights @ values) / self.count

    def compute_quantiles(self, values: Vector, levels: Any) -> Any:
        weights = None if self.samples.weights is None else self.weights
        return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def is_identified(contrasts: Vector, null_fits: Vector) -> Any:
    """Return whether the data determine each row of `contrasts` times the coefficients."""
    changes, magnitudes = contrasts @ null_fits.T, np.abs(contrasts) @ np.abs(null_fits).T
    return (np.abs(changes) <= _NULL_TOLERANCE * magnitudes).all(axis=-1)


def _encode_clusters(groups: Data, samples: Samples) -> Indices:
    """Return consecutive integer codes of `groups`, for the rows with a positive weight."""
    if samples.all_rows is None:
        codes = encode_labels(groups, len(samples.y))[1]
    else:
        _, all_y, active_row_indices = samples.all_rows
        codes = encode_labels(groups, len(all_y))[1]
        codes = np.unique(codes[active_row_indices], return_inverse=True)[1]
    if not codes.any():
        raise ValueError("groups requires at least 2 distinct labels; got 1.")
    return codes
