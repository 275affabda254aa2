"""The search for hyperplanes together with the radii of their noise, on a sample of the points.

1. Run trials at a radius that holds few points. Refit the best to their cores; keep the largest.
2. Repeat step 1 within that core for as long as it finds a much narrower one, since parallel
   hyperplanes or the whole scene form a peak too.
3. Keep the core if it is flat, unlike a cluster. Remove its points, and continue with the others.
"""

import math

import numpy as np

from robustfast._kernels.ransac import fit_hyperplanes
from robustfast._solvers.ransac.hyperplanes.backend import (
    MAX_TRIAL_LIMIT,
    MIN_FRACTION,
    HyperplaneBackend,
    TrialRunner,
)
from robustfast._solvers.ransac.hyperplanes.peaks import estimate_noise_radius
from robustfast._solvers.ransac.hyperplanes.sample import (
    MAX_CORE_REFIT_COUNT,
    MAX_DISTANCE,
    Core,
    HyperplaneSample,
)
from robustfast._solvers.ransac.trials import DEFAULT_TRIAL_LIMIT
from robustfast._typing import Mask, Vector

# The trials' radius holds this fraction of the points for a typical one of a few random fits. It
# holds at least this many for each dimension, unless that exceeds the second fraction.
_TRIAL_FRACTION, _TRIAL_ROWS_PER_DIMENSION, _MAX_TRIAL_FRACTION = 0.04, 3, 0.25
_PILOT_FIT_COUNT = 8
_MAX_NESTED_RADIUS_RATIO = 0.5
_MAX_CLUSTER_COUNT = 20  # The search ends after this many cores that are not flat.
# Beyond a grid's step, the trials would favor hyperplanes that are aligned with three layers.
_TRIAL_RADIUS_OVER_STEP = 0.7


class HyperplaneNoiseSearch:
    """The steps in this module's docstring."""

    def __init__(self, sample: HyperplaneSample, runner: TrialRunner) -> None:
        self._sample, self._runner = sample, runner

    def find_cores(self, model_count: int, min_fraction: float) -> list[Core]:
        """Return cores that include the `model_count` largest with `min_fraction` of the points."""
        sample, cluster_count = self._sample, 0
        min_count = max(min_fraction * len(sample.points), sample.backend.dimension + 1)
        if (core := self._find_exact_fit()) is not None:
            return [core]
        while (count := int(np.count_nonzero(sample.is_available))) >= min_count:
            if (core := self._find_next_core(max(min_count, MIN_FRACTION * count))) is None:
                break
            if sample.is_flat(core):
                sample.add_core(core.model, core.radius)
            elif (cluster_count := cluster_count + 1) < _MAX_CLUSTER_COUNT:
                sample.remove_cluster(core)
            else:
                break
            if len(sample.cores) >= model_count:
                counts = sorted(int(np.count_nonzero(core.mask)) for core in sample.cores)
                min_count = max(min_count, counts[-model_count])
        if not sample.cores and (core := self._find_majority()) is not None:
            return [core]
        return sample.cores

    def _find_exact_fit(self) -> Core | None:
        """Return the core of a hyperplane that holds every point, even if it is not unique."""
        sample, mask = self._sample, self._sample.is_available
        if not np.abs(sample.points).max() < MAX_DISTANCE:  # The squares might overflow.
            return None
        model = sample.backend.fit_inliers(mask)
        radius = sample.compute_resolution(model)
        is_exact = np.abs(sample.compute_distances(model)).max() <= radius
        return Core(model, radius, mask) if is_exact else None

    def _find_majority(self) -> Core | None:
        """Return a flat core of most points. Very few points cannot form a significant peak."""
        sample, backend = self._sample, self._sample.backend
        majority_count = (backend.row_count + backend.dimension + 1) // 2
        backend.set_threshold(self._compute_trial_radius(backend, majority_count - 1))
        model = self._runner.find_model(backend, backend.optimize_locally, majority_count)
        if model is None:
            return None
        for _ in range(MAX_CORE_REFIT_COUNT):
            distances = sample.compute_distances(model)
            radius = estimate_noise_radius(
                distances, sample.diameter, backend.dimension, sample.compute_resolution(model)
            )
            if np.count_nonzero(mask := np.abs(distances) <= radius) < majority_count:
                return None
            model = backend.fit_inliers(mask)
        core = Core(model, radius, mask)
        return core if sample.is_flat(core) else None

    def _find_next_core(self, min_count: float) -> Core | None:
        sample, core = self._sample, None
        sample.grid_step = 0
        while True:
            grid_step = sample.grid_step
            if core is None:
                nested = self._search(sample.is_available, math.inf, min_count, MAX_TRIAL_LIMIT)
            else:
                limit = DEFAULT_TRIAL_LIMIT if sample.is_flat(core) else MAX_TRIAL_LIMIT
                nested = self._search(
                    core.mask, _MAX_NESTED_RADIUS_RATIO * core.radius, min_count, limit
                )
            if sample.grid_step > grid_step:  # The trials were too narrow for this grid.
                core = None
            elif nested is None:
                return core
            else:
                core = nested

    def _search(
        self, mask: Mask, max_radius: float, min_count: float, trial_limit: int
    ) -> Core | None:
        """Return the core narrower than `max_radius` that has the most points of `mask`."""
        backend = self._sample.backend.take_rows(row_indices := np.flatnonzero(mask))
        n, dimension = backend.row_count, backend.dimension
        count = min(_TRIAL_ROWS_PER_DIMENSION * dimension, _MAX_TRIAL_FRACTION * n)
        rank = min(n - 1, dimension + int(max(count, _TRIAL_FRACTION * n)))
        if (radius := self._compute_trial_radius(backend, rank)) >= max_radius:
            return None
        backend.set_threshold(radius)

        def optimize_locally(model: Vector) -> tuple[Core | None, Mask]:
            core = self._sample.refit_core(backend.optimize_locally(model).model)
            if core is None or core.radius >= max_radius:
                return None, np.zeros(backend.row_count, bool)
            return core, core.mask[row_indices]

        core: Core | None = self._runner.find_model(
            backend, optimize_locally, min_count, trial_limit
        )
        return core

    def _compute_trial_radius(self, backend: HyperplaneBackend, rank: int) -> float:
        """Return the distance at `rank` from one of the better of a few random fits."""
        fits = fit_hyperplanes(backend.design, self._runner.draw_subsets(backend, _PILOT_FIT_COUNT))
        radii = [
            np.partition(np.abs(backend.design.predict(fit)), rank)[rank]
            + self._sample.compute_resolution(fit)
            for fit in fits
        ]
        # Degenerate fits give NaN, which sorts last.
        radius = np.fmin(np.sort(radii)[_PILOT_FIT_COUNT // 4], self._sample.diameter)
        return max(float(radius), _TRIAL_RADIUS_OVER_STEP * self._sample.grid_step)
