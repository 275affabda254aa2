"""The steps of a RANSAC regression, for each kind of `residual_threshold`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robustfast._solvers.ransac.backend import RegressionBackend, Threshold
from robustfast._solvers.ransac.noise import Consensus, NoiseSearch
from robustfast._solvers.ransac.refit import (
    MAX_TRIAL_REFIT_COUNT,
    Refit,
    are_moved_rows_inliers,
    compute_distances,
    recover_rows,
    refit_until_stable,
)
from robustfast._solvers.ransac.sampling import draw_sample, select_rows_by_weight
from robustfast._solvers.ransac.threshold import compute_mad_radius
from robustfast._solvers.ransac.trials import (
    MIN_TRIAL_COUNT,
    TrialOptions,
    TrialResult,
    run_seeded_trials,
)
from robustfast._typing import Indices, Mask

_AUTO_RADIUS_OVER_SCALE = 3  # It accepts 99.7% of normal errors.
# A trial suits the noise if it has all rows within the first fraction of the noise's radius, and
# none beyond the second.
_MIN_SUITABLE_DISTANCE, _MAX_SUITABLE_DISTANCE = 0.65, 1.25
_MAX_CHANGE_FRACTION = 0.01  # The refits of a sampled input end once no more of the rows change.
# At a fixed threshold, a refit has missed an outlier beyond this many radii, or radii of the noise.
_MIN_MISSED_DISTANCE, _MIN_MISSED_NOISE_DISTANCE = 4, 1.5
_MIN_SHARED_FRACTION = 0.97  # Another fit is of the same model if it is near this many inliers.
# The weights overrule the row count if the inliers' fraction of the weight is below this multiple
# of their fraction of the rows.
_MIN_WEIGHT_RATIO = 0.8
_MIN_WEIGHT_Z_SCORE, _MAX_THRESHOLD_RATIO = 4, 3


class RansacResult(NamedTuple):
    """`refit` is None if no trial was valid."""

    trials: TrialResult
    threshold: Threshold
    refit: Refit | None


@dataclass
class RansacSolver:
    """With `recovers_rows`, extrapolated rows also become inliers at a fixed threshold."""

    backend: RegressionBackend
    options: TrialOptions
    random_state: Any
    #: For the searches that scikit-learn lacks, which must not advance `random_state`.
    seed: int
    local_optimization: bool
    recovers_rows: bool

    def solve(self, threshold: float | str | None) -> RansacResult:
        """Return the consensus by row count, unless another one has most of the weight."""
        result, weights = self._solve_by_count(threshold), self.backend.weights
        if weights is None or result.refit is None:
            return result
        mask, weights = result.refit.inlier_mask, weights / weights.max()
        inlier_weight = weights[mask].sum()
        if inlier_weight >= min(0.5, _MIN_WEIGHT_RATIO * mask.mean()) * weights.sum():
            return result
        if len(row_indices := select_rows_by_weight(weights)) <= self.options.subset_size:
            return result
        solver = replace(self, backend=self.backend.take_rows(row_indices), random_state=self.seed)
        other = solver._solve_by_count(threshold if threshold != "mad" else result.threshold)
        if other.refit is None:
            return result
        # A much wider threshold gains weight from any clutter, so chance must not explain the lack.
        fraction = mask.mean()
        standard_error = np.sqrt(fraction * (1 - fraction) * np.sum(weights**2))
        is_chance = fraction * weights.sum() - inlier_weight < _MIN_WEIGHT_Z_SCORE * standard_error
        if is_chance and np.sum(other.threshold) > _MAX_THRESHOLD_RATIO * np.sum(result.threshold):
            return result
        self.backend.set_threshold(other.threshold)
        start = Refit(other.refit.model, self.backend.find_inliers(other.refit.model))
        refit = refit_until_stable(self.backend, start)
        is_better = 2 * weights[refit.inlier_mask].sum() > weights.sum()
        return RansacResult(result.trials, other.threshold, refit) if is_better else result

    def _solve_by_count(self, threshold: Threshold | str | None) -> RansacResult:
        if threshold is None:
            return self._solve_adaptively()
        if isinstance(threshold, str):
            threshold = self._compute_auto_radii() if threshold == "auto" else self._mad_threshold
        return self._refit_trial(self._run_trials(threshold, self.options), threshold)

    @cached_property
    def _mad_threshold(self) -> float:
        return _compute_mad_threshold(self.backend)

    @cached_property
    def _sample(self) -> tuple[RegressionBackend, Indices | slice]:
        """A backend on a sample of the rows, and their indices."""
        row_indices = draw_sample(self.backend, self.options.subset_size)
        sample = self.backend.take_rows(row_indices)
        return sample, slice(None) if row_indices is None else row_indices

    def _run_trials(self, threshold: Threshold, options: TrialOptions) -> TrialResult:
        backend = self.backend

        def optimize_locally(model: Any) -> Refit:
            start = Refit(model, backend.find_inliers(model))
            return refit_until_stable(backend, start, max_refit_count=MAX_TRIAL_REFIT_COUNT)

        backend.set_threshold(threshold)
        optimizer = optimize_locally if self.local_optimization else None
        return run_seeded_trials(backend, options, self.random_state, optimizer)

    def _refit_trial(self, trials: TrialResult, threshold: Threshold) -> RansacResult:
        """Fit the best trial's inliers. If that refit is invalid, keep the trial's model."""
        backend = self.backend
        backend.set_threshold(threshold)
        if trials.model is None or not (mask := backend.find_inliers(trials.model)).any():
            return RansacResult(trials, threshold, refit=None)
        model = backend.fit_inliers(mask)
        refit = Refit(trials.model if model is None else model, mask)
        if self.recovers_rows:
            refit = self._correct_extrapolation(refit, threshold)
        if self.local_optimization:
            start = Refit(refit.model, backend.find_inliers(refit.model))
            refit = refit_until_stable(backend, start)
        return RansacResult(trials, threshold, refit)

    def _correct_extrapolation(self, refit: Refit, threshold: Threshold) -> Refit:
        """Add the rows that `refit` misses by far, if the model from the noise fits them too."""
        backend, (model, mask) = self.backend, refit
        is_undetermined = backend.may_extrapolate(model)
        if not (is_undetermined or backend.has_distant_rows) or mask.all():
            return refit
        sample = self._sample[0]
        search = NoiseSearch(sample, replace(self.options, max_trials=0), self.seed)
        noise = search.find_consensus(start_residuals=None, trial_count=0)
        if noise is None:
            return refit
        if is_undetermined:  # The sample may lack the rows that determine the model.
            other_model = self._refit_consensus(noise).model
            backend.set_threshold(threshold)
        else:
            other_model = sample.fit_inliers(noise.inlier_mask)
        if other_model is None:
            return refit
        radii = threshold
        if not isinstance(radii, np.ndarray):
            radii = np.full(backend.residual_count, radii ** (1 / backend.loss_power))
        distances, new_distances = (
            compute_distances(backend.compute_residuals(fit), radii) for fit in (model, other_model)
        )
        limit = np.clip(
            _MIN_MISSED_NOISE_DISTANCE * np.max(noise.radii / radii), 1, _MIN_MISSED_DISTANCE
        )
        is_missed = ~mask & (distances > limit) & (new_distances <= 1)
        is_same_model = np.mean(new_distances[mask] <= _MIN_MISSED_DISTANCE) > _MIN_SHARED_FRACTION
        if not (
            is_same_model and is_missed.any() and are_moved_rows_inliers(distances, new_distances)
        ):
            return refit
        mask = mask | (new_distances <= 1)
        return refit if (model := backend.fit_inliers(mask)) is None else Refit(model, mask)

    def _compute_auto_radii(self) -> Threshold:
        search = NoiseSearch(self._sample[0], replace(self.options, max_trials=None), seed=0)
        if (noise := search.find_consensus(start_residuals=None, trial_count=0)) is None:
            return self._mad_threshold
        return _AUTO_RADIUS_OVER_SCALE * search.compute_scales(noise)

    def _solve_adaptively(self) -> RansacResult:
        backend, (sample, row_indices) = self.backend, self._sample
        is_sampled, options = sample.row_count < backend.row_count, self.options
        if options.max_trials is None:  # Further trials are more useful at the noise's radius.
            options = replace(options, max_trials=MIN_TRIAL_COUNT)
        trials, start_residuals = None, None
        if not is_sampled:
            trials = self._run_trials(self._mad_threshold, options)
            if trials.model is None:
                return RansacResult(trials, self._mad_threshold, refit=None)
            start_residuals = sample.compute_residuals(trials.model)
        search = NoiseSearch(sample, self.options, self.seed)
        noise = search.find_consensus(start_residuals, trials.trial_count if trials else 0)
        if trials is None and (noise is None or self._predict_suitable(search.trials.model, noise)):
            trials = self._run_trials(self._mad_threshold, options)
        if trials is not None:
            backend.set_threshold(self._mad_threshold)
            if noise is None or (
                trials.model is not None
                and _is_suitable(backend.find_inliers(trials.model)[row_indices], noise)
            ):
                return self._refit_trial(trials, self._mad_threshold)
        assert noise is not None
        if (refit := self._refit_consensus(noise)).model is None:  # No refit is valid.
            trials = trials or self._run_trials(self._mad_threshold, options)
            return self._refit_trial(trials, self._mad_threshold)
        return RansacResult(trials or search.trials, noise.radii, refit)

    def _predict_suitable(self, trial_model: Any, noise: Consensus) -> bool:
        """Return whether a trial on the sample suits the noise, as then one on all rows may."""
        sample = self._sample[0]
        sample.set_threshold(_compute_mad_threshold(sample))
        return trial_model is None or _is_suitable(sample.find_inliers(trial_model), noise)

    def _refit_consensus(self, noise: Consensus) -> Refit:
        """Return the fit to the inliers among all rows, at the radii found on the sample."""
        backend, sample = self.backend, self._sample[0]
        backend.set_threshold(noise.radii)
        if sample.row_count == backend.row_count:
            return refit_until_stable(backend, Refit(None, noise.inlier_mask))
        if (model := sample.fit_inliers(noise.inlier_mask)) is None:
            return Refit(None, noise.inlier_mask)
        max_change_count = int(_MAX_CHANGE_FRACTION * backend.row_count)
        refit = Refit(model, backend.find_inliers(model))
        refit = refit_until_stable(backend, refit, max_change_count=max_change_count)
        if not backend.accepts_weights or not backend.may_extrapolate(refit.model):
            return refit
        residuals = backend.compute_residuals(refit.model)
        # The few rows of a rare category in the sample may also have been outliers.
        for may_replace in False, True:
            mask = recover_rows(
                backend, residuals, refit.inlier_mask, noise.radii, may_replace_inliers=may_replace
            )
            if mask is not None:
                start = Refit(refit.model, mask)
                return refit_until_stable(backend, start, max_change_count=max_change_count)
        return refit


def _is_suitable(mask: Mask, noise: Consensus) -> bool:
    """Return whether the inliers of a trial are those of `noise`, except near its radius."""
    if len(noise.radii) > 1:  # With a tolerance, the result would depend on the targets' units.
        return np.array_equal(mask, noise.inlier_mask)
    distances = compute_distances(noise.residuals, noise.radii)
    limits = np.where(mask, _MAX_SUITABLE_DISTANCE, _MIN_SUITABLE_DISTANCE)
    return not np.count_nonzero(mask != (distances <= limits))


def _compute_mad_threshold(backend: RegressionBackend) -> float:
    radius = compute_mad_radius(backend.target_values.ravel())
    return radius * radius if backend.is_squared else radius
