"""The backend for least squares and ridge regression, on the compiled kernels."""

import math
from functools import cached_property

import numpy as np

from robustfast._conditioning.blocks import BLOCK_ELEMENT_COUNT
from robustfast._conditioning.problem import Problem
from robustfast._conditioning.transform import standardize_coefficients
from robustfast._kernels.design import GramFactor, Target, Targets
from robustfast._kernels.ransac import InlierCounter, compute_refit_residuals
from robustfast._kernels.subsets import fit_subsets
from robustfast._solvers.least_squares import (
    LeastSquaresOptions,
    LinearFit,
    compute_singular_values,
    fit_least_squares,
    fit_selected_rows,
    fit_subset_stack,
    get_dense_rows,
)
from robustfast._solvers.ransac.backend import RegressionBackend, Threshold
from robustfast._typing import Indices, Mask, Matrix, Vector
from robustfast._validation.samples import Samples

# Subsets that exceed both of these are faster to fit one at a time, by the normal equations.
_TALL_SUBSET_ASPECT_RATIO = 4
_TALL_SUBSET_ELEMENT_COUNT = 10_000
# LAPACK is faster than the batched kernel if the columns exceed a fixed number, or a linear
# function of the subset size.
_MAX_BATCHED_COLUMN_COUNT = 300
_MAX_BATCHED_COLUMNS_PER_ROW = 3
_MAX_BATCHED_EXTRA_COLUMN_COUNT = 8

# Batches start small and grow, so that few trials are computed beyond the last one needed.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 12, 240
_BATCH_SIZE_PER_TRIAL = 7
_MAX_BATCH_ELEMENT_COUNT = 4_000_000  # It limits the memory for subsets and coefficients.
# A subset fit is expensive if it takes more than this many operations and more than a pass.
_MIN_EXPENSIVE_FIT_COST = 10_000
_EXPENSIVE_FIT_BATCH_SIZE = 4
# With no lower eigenvalue in the inliers' standardized Gram matrix, rows have a low leverage.
_MIN_EIGENVALUE = 25
_RANK_TEST_ROWS_PER_COLUMN = 4  # If this sample has full rank, the problem needs no reduced copy.


class CompiledBackend(RegressionBackend):
    """A model is a `LinearFit`, or for a trial the standardized coefficients of each target."""

    accepts_weights = has_fast_trials = True
    _last_fit: LinearFit | None = None

    def __init__(
        self,
        samples: Samples,
        target_values: Vector,
        fit_options: LeastSquaresOptions,
        *,
        is_squared: bool,
    ) -> None:
        self.samples, self.target_values, self.fit_options = samples, target_values, fit_options
        self.weights, self.loss_power, self.is_squared = samples.weights, 1 + is_squared, is_squared
        self.row_count = len(samples.y)
        self.parameter_count = samples.X.shape[1] + fit_options.fit_intercept
        self._problem = Problem(
            samples, fit_intercept=fit_options.fit_intercept, resists_leverage=True
        )
        self._is_well_conditioned = True
        self.has_distant_rows = self._problem.design.log_ranges is not None
        self.design, targets = self._problem.design, [self._problem.target]
        targets += [Target(self.design, y, quantile=0.5) for y in target_values[1:]]
        self.targets = Targets(targets)

    def set_threshold(self, threshold: Threshold) -> None:
        if isinstance(threshold, np.ndarray):
            radii, order = threshold.tolist(), math.inf
        else:
            order = self.loss_power
            radii = [math.sqrt(threshold) if order == 2 else threshold] * len(self.target_values)
        self._counter = InlierCounter(self.design, self.targets, radii, order=order)

    def get_batch_size(self, trial_count: int, subset_size: int) -> int:
        p = self.design.shape[1]
        if subset_size * min(subset_size, p) > max(self.row_count, _MIN_EXPENSIVE_FIT_COST):
            return _EXPENSIVE_FIT_BATCH_SIZE
        max_size = 1 + _MAX_BATCH_ELEMENT_COUNT // (len(self.target_values) * p + subset_size)
        size = max(_MIN_BATCH_SIZE, _BATCH_SIZE_PER_TRIAL * trial_count)
        return min(size, _MAX_BATCH_SIZE, max_size)

    def evaluate_subsets(self, subsets: Indices, min_inlier_count: int) -> list[int]:
        self._betas = self._fit_subsets(subsets)
        return self._counter.count_inliers(self._betas, min_inlier_count)

    def get_model(self, batch_index: int) -> Vector:
        return np.asarray(self._betas[batch_index])

    def compute_score(self, model: LinearFit | Vector, subset: Indices) -> float:
        return self._counter.compute_score(self._get_beta(model), reference_row=subset[0])

    def find_inliers(self, model: LinearFit | Vector) -> Mask:
        return self._counter.compute_mask(self._get_beta(model))

    def get_rows(self, row_indices: Indices | slice) -> Matrix:
        return self.samples.get_rows(row_indices)

    def get_columns(self, column_indices: Indices) -> Matrix:
        return self.samples.take_columns(column_indices).get_rows()

    def may_extrapolate(self, model: LinearFit) -> bool:
        if model.centered_factor is None:
            return not self.fit_options.alpha
        rank = self._problem.rank
        if model.rank + self.fit_options.fit_intercept < rank:
            rank = self._reduced_problem[0].rank
        values = compute_singular_values(model.centered_factor * self._problem.inverse_scale[1:])
        values = values[: rank - self.fit_options.fit_intercept]
        return len(values) > 0 and values[-1] ** 2 < _MIN_EIGENVALUE * self.design.weight_unit

    def take_rows(self, row_indices: Indices | None) -> CompiledBackend:
        if row_indices is None:
            return self
        subset, Y = self.samples.take_rows(row_indices), self.target_values.take(row_indices, 1)
        subset.X, subset.active_row_indices = self.get_rows(row_indices), None
        return CompiledBackend(subset, Y, self.fit_options, is_squared=self.is_squared)

    def fit_inliers(self, mask: Mask) -> LinearFit:
        if self._is_well_conditioned:
            betas = np.empty((len(self.target_values), self.design.shape[1]))
            fit = fit_selected_rows(
                self._problem, lambda: self._reduced_problem[0], self.targets.items, mask,
                self.fit_options, betas,
            )  # fmt: skip
            if fit is not None:
                self._last_fit, self._last_betas = fit, betas
                return fit
            self._is_well_conditioned = False
        return self._fit_rows(mask.nonzero()[0])

    def _fit_rows(self, row_indices: Indices) -> LinearFit:
        subset, Y = self.samples.take_rows(row_indices), self.target_values
        Y = subset.y[None] if len(Y) == 1 else Y.take(row_indices, axis=1)
        return fit_least_squares(subset, Y, self.fit_options)

    def compute_residuals(self, model: LinearFit | Vector) -> Vector:
        betas = self._get_beta(model).reshape(len(self.target_values), -1)
        residuals = np.empty(self.target_values.shape)
        for k, y in enumerate(self.targets.items):
            residuals[k] = y.unit * (y.get_values() - self.design.predict(betas[k]))
        return np.abs(residuals, out=residuals)

    def compute_refit_residuals(self, weights: Vector | Mask) -> Vector:
        problem, penalty = self._reduced_problem
        return compute_refit_residuals(problem.design, self.targets, weights, penalty)

    @cached_property
    def _reduced_problem(self) -> tuple[Problem, Vector | None]:
        """A problem of full rank, and its ridge penalty. The trials need the original columns."""
        problem, alpha = self._problem, self.fit_options.alpha
        size = _RANK_TEST_ROWS_PER_COLUMN * self.design.shape[1]
        if size > self.row_count or GramFactor(self.design, size).dependent_columns:
            problem = problem.take_columns(None)
            problem.reduce_to_full_rank()
        return problem, problem.build_ridge_penalty(alpha / problem.target.unit) if alpha else None

    def _get_beta(self, model: LinearFit | Vector) -> Vector:
        if model is self._last_fit:
            return self._last_betas
        if isinstance(model, LinearFit):
            return self._standardize_fit(model.coef, model.intercept)
        return model

    def _standardize_fit(self, coef: Vector, intercept: Vector) -> Vector:
        """Return β. `coef` is (..., n_targets, n_features) and `intercept` is (..., n_targets)."""
        centers, units = np.array([(y.center, y.unit) for y in self.targets.items]).T
        fits = np.concatenate([(intercept - centers)[..., None], coef], axis=-1) / units[:, None]
        return standardize_coefficients(fits, self.design.center, self.design.inverse_scale)

    def _fit_subsets(self, subsets: Indices) -> Vector:
        """Return one row of standardized coefficients for each row of `subsets`."""
        (subset_count, subset_size), p = subsets.shape, self.design.shape[1]
        if subset_size > max(_TALL_SUBSET_ASPECT_RATIO * p, _TALL_SUBSET_ELEMENT_COUNT / p):
            return np.array([self._get_beta(self._fit_rows(s)).ravel() for s in np.sort(subsets)])
        column_limit = _MAX_BATCHED_COLUMNS_PER_ROW * subset_size + _MAX_BATCHED_EXTRA_COLUMN_COUNT
        if p > min(_MAX_BATCHED_COLUMN_COUNT, column_limit):
            betas = np.full((subset_count, len(self.target_values) * p), np.nan)
        else:
            betas = fit_subsets(
                self.design,
                self.targets,
                subsets,
                is_weighted=True,
                alpha=self.fit_options.alpha,
                min_singular_value_ratio=self.fit_options.tol,
            )
        # The kernel returns NaN for the subsets that may be singular.
        unsolved_indices = np.isnan(betas[:, 0]).nonzero()[0]
        block_size = 1 + BLOCK_ELEMENT_COUNT // (subset_size * p)
        for start in range(0, len(unsolved_indices), block_size):
            block = unsolved_indices[start : start + block_size]
            betas[block] = self._fit_singular_subsets(subsets[block]).reshape(len(block), -1)
        return betas

    def _fit_singular_subsets(self, subsets: Indices) -> Vector:
        rows = self.samples.take_rows(subsets.ravel())
        X, Y = get_dense_rows(rows).reshape(*subsets.shape, -1), self.target_values.T[subsets]
        weights = None if rows.weights is None else rows.weights.reshape(subsets.shape)
        fits = fit_subset_stack(X, Y, weights, self.fit_options, self.design.inverse_scale[1:])
        return self._standardize_fit(*fits)
