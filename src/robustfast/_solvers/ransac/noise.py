"""The search for a model together with the radius of its noise, without a threshold.

1. Start from a Huber fit, from the trial with the most rows within a narrow radius, and, unless the
   trials suffice, from the fits to the halves nearest the medians of y and of X.
2. Concentrate each start on half of the rows, and grow those to its core: the rows within three
   robust standard deviations. Keep the core with the lowest bisquare loss.
3. If it contains a much narrower core of fewer rows, take that one: the rest is clutter.
4. Widen the core to the tails of the noise, and recover the rows to which it only extrapolates.

References:

- Rousseeuw and Van Driessen (2006), "Computing LTS regression for large data sets", for the
  concentration steps.
- Wang, Chin and Suter (2012), "Simultaneously fitting and segmenting multiple-structure data with
  outliers", for a scale that is iterated on its own inliers.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from robustfast._kernels.ransac import ResidualRanker
from robustfast._kernels.subsets import draw_subsets
from robustfast._solvers.central_rows import generate_central_masks
from robustfast._solvers.constants import NORMAL_MAD
from robustfast._solvers.ransac.backend import RegressionBackend, Threshold
from robustfast._solvers.ransac.refit import (
    compute_distances,
    is_consistent_extension,
    recover_rows,
)
from robustfast._solvers.ransac.sampling import compute_local_fraction
from robustfast._solvers.ransac.threshold import compute_mad_radius, describe_target
from robustfast._solvers.ransac.trials import (
    DEFAULT_TRIAL_LIMIT,
    MIN_TRIAL_COUNT,
    TrialOptions,
    TrialResult,
    compute_required_trials,
    run_trials,
)
from robustfast._typing import Mask, Vector

# The core of a fit is within 3 standard deviations, estimated from the core's median residual.
_CORE_OVER_MEDIAN = 3 / NORMAL_MAD
# The inliers are within this many root mean squares of their own residuals.
_RADIUS_OVER_RMS = 4
# A wider radius may add this fraction of the core, and this many rows. More are no tail of noise.
_MAX_TAIL_FRACTION, _MAX_EXTRA_TAIL_COUNT = 0.12, 3
# Student's quantile at 4σ is about 1 + this / df times the normal one.
_SMALL_SAMPLE_CORRECTION = 5
# Candidates are ranked by the bisquare loss, cut off at this many of the least median residual.
_LOSS_CUTOFF = 3.1

_MAX_STEP_COUNT = 10
_MIN_CONCENTRATION_GAIN = 0.1  # Concentration ends at a step that lowers log(radius) by less.
_MAX_CORE_STEP_COUNT = 2
_MAX_HUBER_STEP_COUNT = 20
_HUBER_THRESHOLD, _MAX_HUBER_CHANGE = 0.2, 0.1  # Both are in radii of the core.
_MAX_DUPLICATE_DIFFERENCE = 0.02  # Cores that differ in this fraction of the rows are one model.
_MAX_CHANGE_FRACTION = 0.002  # Refits end once no more of the rows change.

# A majority's core has at least this fraction of half the rows.
_MIN_MAJORITY_FRACTION = 0.95
_MAX_DOUBTFUL_FRACTION = 0.7  # of all rows
# A smaller core reflects unequal noise if the next band of equal width has over the first fraction
# of its rows, and its fraction of the rows is this many times higher in its region of X.
_MAX_GAP_FRACTION, _MIN_REGION_RATIO = 0.15, 1.3

# Fast trials also search for a model of a minority of the rows. Small subsets always get
# MIN_TRIAL_COUNT for each of their rows. Larger ones get enough for _MINORITY_FRACTION, if the best
# core is wider than _MIN_CLUTTER_RADIUS times the MAD of y, and so explains little of y.
_MAX_SMALL_SUBSET_SIZE, _MAX_MINORITY_SUBSET_SIZE = 4, 7
_MINORITY_FRACTION, _MIN_CLUTTER_RADIUS = 0.35, 1.5
# The trials' radius holds this many rows of the best fit, within these fractions of all rows.
# A narrow one is more selective, but its counts are noisier.
_TRIAL_ROWS_PER_SUBSET_ROW, _MIN_TRIAL_FRACTION, _MAX_TRIAL_FRACTION = 20, 0.06, 0.25
_MAX_SMALL_ROW_COUNT = 100  # With no more rows, those counts are too noisy to find every majority.
_MIN_PEAK_RATIO = 1.3  # A trial with this multiple of those rows may have found a minority.
# The core of a minority must exceed the next band of equal width by this many standard errors, and
# by this factor.
_MIN_MINORITY_Z_SCORE, _MIN_MINORITY_CONTRAST = 4, 3
# It is no minority if, in its region of X, it has this fraction of the rows, or this multiple of
# its overall fraction. It is then a compact cluster, or the part of a model with the least noise.
_MAX_LOCAL_FRACTION, _MAX_LOCAL_RATIO = 0.7, 2


class Consensus(NamedTuple):
    """A fit's residuals, the radii of its targets, and the mask of the rows within them."""

    residuals: Vector
    radii: Vector
    inlier_mask: Mask


class NoiseSearch:
    """`trials` is the result of the last run of the trial loop."""

    def __init__(self, backend: RegressionBackend, options: TrialOptions, seed: int) -> None:
        self.backend, self.options, self._seeds = backend, options, itertools.count(seed)
        self.trials = TrialResult()
        target_values = backend.target_values[: backend.residual_count]
        medians, self._resolutions = np.array([*map(describe_target, target_values)]).T.copy()
        self._ranker = ResidualRanker(backend.row_count, self._resolutions)
        self._deviations = np.abs(target_values - medians[:, None])
        self._parameter_count = backend.parameter_count
        self._majority_count = (backend.row_count + self._parameter_count + 1) // 2
        self._core_factor = _CORE_OVER_MEDIAN * self._compute_correction(backend.row_count)
        self._refits: dict[bytes, Vector | None] = {}

    def find_consensus(self, start_residuals: Vector | None, trial_count: int) -> Consensus | None:
        """Return the best valid model's inliers, or None.

        `start_residuals` are those of the best of `trial_count` trials that have already run.
        """
        backend = self.backend
        if backend.row_count <= self._parameter_count + 1:  # The residuals cannot show the noise.
            return None
        huber, count = self._fit_huber(), self._majority_count
        has_small_subsets = self.options.subset_size <= _MAX_SMALL_SUBSET_SIZE
        # Concentration can drop whole categories, so the Huber fit also competes without it.
        cores = [self._find_core(huber, count), self._grow_core(huber, count)]
        # Hundreds of small subsets find a majority as surely as the central halves do.
        has_many_trials = backend.has_fast_trials and self.options.max_trials is None
        if not (has_small_subsets and has_many_trials and backend.row_count > _MAX_SMALL_ROW_COUNT):
            central_y_mask = self._ranker.select_nearest_rows(self._deviations, count)[0]
            central_x_mask = next(generate_central_masks(backend.get_rows(slice(None)), count))
            for mask in central_y_mask, central_x_mask:
                cores.append(self._find_core(self._refit(mask), count))
        if (best := self._compare_trial(self._select_best(cores), start_residuals)) is None:
            return None
        fraction = _TRIAL_ROWS_PER_SUBSET_ROW * self.options.subset_size / backend.row_count
        fraction = min(max(fraction, _MIN_TRIAL_FRACTION), _MAX_TRIAL_FRACTION)
        # Near 0, the row count is proportional to the radius, and the median has half the rows.
        radii = (2 * fraction) ** (1 / len(best.radii)) / _CORE_OVER_MEDIAN * best.radii
        trial_limit = self._compute_trial_limit(best)
        # As many earlier trials suffice, unless a narrower radius could reveal a minority.
        is_needed = trial_limit > trial_count or has_small_subsets
        minority = None
        if is_needed and (residuals := self._run_trials(radii, trial_limit)) is not None:
            best = self._compare_trial(best, residuals) or best
            if self.trials.inlier_count > _MIN_PEAK_RATIO * fraction * backend.row_count:
                minority = self._find_minority(residuals, self.trials.inlier_count // 2, best)
        # A core of about half the rows may be a large minority plus the clutter nearest to it.
        core_count = int(np.count_nonzero(best.inlier_mask))
        if minority is None and core_count < _MAX_DOUBTFUL_FRACTION * backend.row_count:
            minority = self._find_minority(best.residuals, core_count // 3, best)
            best = self._widen_if_heteroscedastic(best)
        if minority is not None:
            return self._add_tail(minority)
        best = self._add_tail(best)
        # A fit to half of the rows can lose a region of X, which the Huber fit still has.
        if huber is not None:
            best = self._extend(best, self._ranker.compute_mask(huber, best.radii))
        extension = recover_rows(backend, best.residuals, best.inlier_mask, best.radii)
        return best if extension is None else self._extend(best, extension)

    def _compare_trial(self, best: Consensus | None, residuals: Vector | None) -> Consensus | None:
        """Return `best` or the core that a trial leads to. Skip a trial with the same rows."""
        if best is not None and residuals is not None:
            mask = self._measure_core(residuals, self._majority_count).inlier_mask
            if np.count_nonzero(mask != best.inlier_mask) <= _MAX_DUPLICATE_DIFFERENCE * len(mask):
                return best
        return self._select_best([best, self._find_core(residuals, self._majority_count)])

    def _refit(self, mask: Mask) -> Vector | None:
        """Return the residuals of the fit to `mask`. Most starts converge to the same masks."""
        if (key := mask.tobytes()) not in self._refits:
            is_empty = not np.count_nonzero(mask)
            self._refits[key] = None if is_empty else self.backend.compute_refit_residuals(mask)
        return self._refits[key]

    def _compute_trial_limit(self, best: Consensus) -> float:
        """Return `max_trials`, or by default the trials that a model with as many inliers needs."""
        backend, options, size = self.backend, self.options, self.options.subset_size
        if size >= backend.row_count:
            return 0
        if options.max_trials is not None and options.max_trials < math.inf:
            return options.max_trials
        limit = MIN_TRIAL_COUNT
        fraction = int(np.count_nonzero(best.inlier_mask)) / backend.row_count
        if backend.has_fast_trials and size <= _MAX_SMALL_SUBSET_SIZE:
            limit *= size
        elif backend.has_fast_trials and size <= _MAX_MINORITY_SUBSET_SIZE:
            mad = compute_mad_radius(backend.target_values[0])
            fraction = _MINORITY_FRACTION if best.radii[0] > _MIN_CLUTTER_RADIUS * mad else fraction
        required_count = compute_required_trials(fraction, size, options.stop_probability)
        return max(limit, required_count) if required_count <= DEFAULT_TRIAL_LIMIT else limit

    def _run_trials(self, radii: Threshold, trial_limit: float) -> Vector | None:
        """Return the residuals of the trial with the most rows within `radii`."""
        backend, size = self.backend, self.options.subset_size
        backend.set_threshold(radii)
        self.trials = run_trials(
            backend,
            TrialOptions(size, trial_limit, self.options.stop_probability),
            lambda batch_size: draw_subsets(
                backend.row_count, size, batch_size, next(self._seeds), thread_count=1
            ),
        )
        model = self.trials.model
        return None if model is None else backend.compute_residuals(model)

    def _fit_huber(self) -> Vector | None:
        """Return the residuals of a Huber fit, or of an ordinary one if weights are unsupported."""
        residuals = self._refit(np.ones(self.backend.row_count, bool))
        if residuals is None or not self.backend.accepts_weights:
            return residuals
        for _ in range(_MAX_HUBER_STEP_COUNT):
            radii = self._measure_core(residuals, self._majority_count).radii
            weights = np.fmin(1, _HUBER_THRESHOLD / compute_distances(residuals, radii))
            if (refit := self.backend.compute_refit_residuals(weights)) is None:
                break
            changes, residuals = compute_distances(np.abs(refit - residuals), radii), refit
            if not np.count_nonzero(changes > _MAX_HUBER_CHANGE):
                break
        return residuals

    def _find_core(self, residuals: Vector | None, row_count: int) -> Consensus | None:
        """Concentrate a fit on `row_count` rows, and then grow those to its core."""
        if residuals is None:
            return None
        return self._grow_core(self._concentrate(residuals, row_count), row_count)

    def _concentrate(self, residuals: Vector, row_count: int) -> Vector:
        """Return the residuals after repeated fits to the `row_count` nearest rows."""
        previous_log_radius, ranker = math.inf, self._ranker
        for _ in range(_MAX_STEP_COUNT):
            mask, log_radius = ranker.select_nearest_rows(residuals, row_count)
            if previous_log_radius - log_radius < _MIN_CONCENTRATION_GAIN:
                break
            if (refit := self._refit(mask)) is None:
                break
            residuals, previous_log_radius = refit, log_radius
        return residuals

    def _grow_core(self, residuals: Vector | None, row_count: int) -> Consensus | None:
        if residuals is None:
            return None
        core = self._measure_core(residuals, row_count)
        for _ in range(_MAX_CORE_STEP_COUNT):
            if (refit := self._refit(core.inlier_mask)) is None or refit is core.residuals:
                break
            core = self._measure_core(refit, row_count)
        is_valid = self.backend.has_valid_subset(core.inlier_mask, self.options.subset_size)
        return core if is_valid else None

    def _measure_core(self, residuals: Vector, row_count: int, min_count: int = 0) -> Consensus:
        """Return the widest core of a majority, or the core nearest to another `row_count`."""
        if row_count == self._majority_count:
            row_count, min_count = self.backend.row_count, int(_MIN_MAJORITY_FRACTION * row_count)
        # The fit can make `parameter_count` residuals 0, so the median omits that many.
        radii, mask = self._ranker.find_core(
            residuals, row_count, min_count, self._parameter_count, self._core_factor
        )
        return Consensus(residuals, radii, mask)

    def _compute_correction(self, row_count: int) -> float:
        """Return the factor by which a radius from `row_count` residuals must grow.

        It allows for the error of their scale, and for that of the fit at a row that it omits.
        """
        excess_count = _SMALL_SAMPLE_CORRECTION + self._parameter_count / 2
        return 1 + excess_count / max(1, row_count - self._parameter_count)

    def _select_best(self, cores: list[Consensus | None]) -> Consensus | None:
        if not (candidates := [core for core in cores if core is not None]):
            return None
        narrowest = min(candidates, key=lambda core: sum(map(math.log, core.radii.tolist())))
        radii = _LOSS_CUTOFF / self._core_factor * narrowest.radii
        return max(candidates, key=lambda core: self._ranker.compute_fitness(core.residuals, radii))

    def _find_minority(
        self, residuals: Vector, row_count: int, best: Consensus
    ) -> Consensus | None:
        """Return a much narrower core of fewer rows within `best`, which is then mostly clutter."""
        row_count = max(row_count, 2 * self._parameter_count + _MIN_MINORITY_Z_SCORE)
        if 2 * row_count > self._majority_count:
            return None
        # The nearest rows of a tilted fit confirm its tilt, so a wider selection comes first.
        core = self._find_core(self._concentrate(residuals, 2 * row_count), row_count)
        if core is None or not self._is_minority(core, best):
            return None
        # Of several such models, the one with the most inliers at this radius is the result.
        row_count = int(np.count_nonzero(core.inlier_mask))
        trial_residuals = self._run_trials(core.radii, self._compute_trial_limit(core))
        return self._select_best([core, self._find_core(trial_residuals, row_count // 2)])

    def _is_minority(self, core: Consensus, best: Consensus) -> bool:
        mask = core.inlier_mask
        row_count = int(np.count_nonzero(mask))
        count_ratio = row_count / np.count_nonzero(best.inlier_mask)
        if not (core.radii < min(count_ratio, 0.5) ** 2 * best.radii).all():
            return False
        band_count = self._count_band_rows(core)
        excess_count = row_count - self._parameter_count - band_count
        y = self.backend.target_values[0, mask]
        return bool(
            excess_count > _MIN_MINORITY_Z_SCORE * math.sqrt(row_count + band_count)
            and row_count > _MIN_MINORITY_CONTRAST * band_count
            and 2 * np.count_nonzero(best.inlier_mask[mask]) > row_count
            # A repeated value of y, such as a placeholder or the 0 of a count, is not a model.
            and 2 * np.count_nonzero(y == np.median(y)) < row_count
            and compute_local_fraction(self.backend, mask)
            < min(_MAX_LOCAL_FRACTION, _MAX_LOCAL_RATIO * mask.mean())
        )

    def _count_band_rows(self, core: Consensus) -> int:
        """Return the number of rows between one and two radii."""
        wide_mask = self._ranker.compute_mask(core.residuals, 2 * core.radii)
        return int(np.count_nonzero(wide_mask > core.inlier_mask))

    def _widen_if_heteroscedastic(self, core: Consensus) -> Consensus:
        """Take the median of all rows if `core` is only the region of X with the least noise."""
        residuals, mask, n = core.residuals, core.inlier_mask, self.backend.row_count
        has_gap = self._count_band_rows(core) < _MAX_GAP_FRACTION * np.count_nonzero(mask)
        if has_gap or compute_local_fraction(self.backend, mask) < _MIN_REGION_RATIO * mask.mean():
            return core
        return self._measure_core(residuals, n, min_count=n)

    def _add_tail(self, core: Consensus) -> Consensus:
        """Widen the core to the tails of the noise, which least squares needs to be efficient."""
        row_count, best = int(np.count_nonzero(core.inlier_mask)), core
        max_count = (1 + _MAX_TAIL_FRACTION) * row_count + _MAX_EXTRA_TAIL_COUNT
        for _ in range(_MAX_STEP_COUNT):
            if (residuals := self._refit(best.inlier_mask)) is None:
                break
            factor = _RADIUS_OVER_RMS * self._compute_correction(row_count)
            factor /= math.sqrt(self._count_degrees_of_freedom(best))
            radii = self._ranker.compute_radii(residuals, best.inlier_mask, core.radii, factor)
            mask = self._ranker.compute_mask(residuals, radii)
            if np.count_nonzero(mask) > max_count:
                return core
            change_count = np.count_nonzero(mask != best.inlier_mask)
            best = Consensus(residuals, radii, mask)
            if change_count <= _MAX_CHANGE_FRACTION * row_count:
                break
        return best

    def _count_degrees_of_freedom(self, consensus: Consensus) -> int:
        return max(1, int(np.count_nonzero(consensus.inlier_mask)) - self._parameter_count)

    def compute_scales(self, consensus: Consensus) -> Vector:
        """Return the standard deviation of each target's residuals among the inliers."""
        factor = 1 / math.sqrt(self._count_degrees_of_freedom(consensus))
        residuals, _, mask = consensus
        return self._ranker.compute_radii(residuals, mask, self._resolutions, factor)

    def _extend(self, best: Consensus, mask: Mask) -> Consensus:
        """Return the consensus that refits of `mask` lead to, if it consistently extends `best`."""
        if not np.count_nonzero(mask > best.inlier_mask):
            return best
        for _ in range(_MAX_CORE_STEP_COUNT):
            if (residuals := self._refit(mask)) is None:
                return best
            mask = self._ranker.compute_mask(residuals, best.radii)
            extension = Consensus(residuals, best.radii, mask)
        new_distances = compute_distances(extension.residuals, best.radii)
        distances = compute_distances(best.residuals, best.radii)
        is_valid = is_consistent_extension(
            distances, new_distances, best.inlier_mask, max(1, self._parameter_count)
        )
        return extension if is_valid else best
