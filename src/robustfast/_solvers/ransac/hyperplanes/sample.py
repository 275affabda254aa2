"""A sample of the points, on which a fit is refined to the core of its noise and is tested.

A core holds the points within the noise radius of the narrowest significant peak of the distances.
"""

import math
from typing import NamedTuple

import numpy as np

from robustfast._kernels.ransac import compute_scatter
from robustfast._kernels.subsets import draw_stratified_rows, draw_subsets
from robustfast._solvers.ransac.hyperplanes.backend import HyperplaneBackend
from robustfast._solvers.ransac.hyperplanes.peaks import (
    RADIUS_OVER_MEDIAN,
    estimate_noise_radius,
    find_grid_step,
    find_peak_radius,
)
from robustfast._typing import Indices, Mask, Vector

_SAMPLE_SIZE = 10_000
_PAIR_COUNT, _DIAMETER_OVER_MEDIAN = 255, 2.5  # The diameter comes from distances within pairs.
_SOLVER_ERROR = 2.0**-36  # It is relative to the diameter.
MAX_DISTANCE = 1e100  # It replaces larger distances, and those that overflow.
MAX_CORE_REFIT_COUNT, _MAX_CHANGE_FRACTION = 10, 0.01
# A core is flat if its spread along the hyperplane is at least this many times that across it.
_MIN_ASPECT_RATIO = 3
_AXIS_FIT_COUNT = 3  # Clutter tilts the first fit of the axes against a pole or an edge.
_MIN_STEP_RATIO = 1.1  # Rounding errors must not pass for a larger step.


class Core(NamedTuple):
    model: Vector
    radius: float
    #: The points of the sample within `radius` that no previous core has.
    mask: Mask


def find_distinct_rows(points: Vector) -> Indices:
    """Return the index of each point's first occurrence, in ascending order."""
    keys = np.ascontiguousarray(points + 0.0).view(f"V{points[0].nbytes}")  # -0.0 becomes 0.0.
    return np.sort(np.unique(keys, return_index=True)[1])


class HyperplaneSample:
    """Distinct points, since the repetitions of any d points would be an exact hyperplane.

    `center` and `epsilon` give the rounding errors: the origin of the standardized points in their
    unit, and the machine epsilon of the input. `cores` are the hyperplanes found so far, and
    `grid_step` is the largest spacing of layers that `refit_core` has found since it was reset.
    """

    def __init__(self, backend: HyperplaneBackend, center: Vector, epsilon: float) -> None:
        size = min(backend.row_count, _SAMPLE_SIZE)
        row_indices = draw_stratified_rows(backend.row_count, size, seed=0)
        points = backend.design.read_rows(row_indices)[:, 1:]
        distinct_indices = find_distinct_rows(points)
        self.backend = backend.take_rows(row_indices[distinct_indices])
        self.points = points = points[distinct_indices]
        self.diameter = 1.0
        if len(points) > 1:
            pairs = points[draw_subsets(len(points), 2, _PAIR_COUNT, seed=0, thread_count=1)]
            pair_distances = np.fmin(np.hypot.reduce(pairs[:, 0] - pairs[:, 1], 1), MAX_DISTANCE)
            self.diameter = _DIAMETER_OVER_MEDIAN * float(np.median(pair_distances))
        self._rounding_errors = epsilon * (np.abs(center) + self.diameter)
        self.cores: list[Core] = []
        self.is_available = np.ones(len(points), bool)
        self._cluster_indices = np.zeros(0, np.intp)
        # Dithering by the step of a grid turns its layers into a continuous distribution.
        self._dither = np.random.default_rng(0).uniform(-0.5, 0.5, len(points))
        self.grid_step = 0.0

    def compute_distances(self, model: Vector) -> Vector:
        """Return the signed distances. Removed clusters are far away, so they form no peak."""
        distances = self.backend.design.predict(model)
        distances[self._cluster_indices] = MAX_DISTANCE
        return np.fmax(np.fmin(distances, MAX_DISTANCE), -MAX_DISTANCE)

    def compute_resolution(self, model: Vector) -> float:
        """Return a bound on the distances of points that lie on `model` except for rounding."""
        return float(np.abs(model[1:]) @ self._rounding_errors + _SOLVER_ERROR * self.diameter)

    def refit_core(self, model: Vector) -> Core | None:
        """Alternate between the core of a model and the fit to that core."""
        core = None
        for _ in range(MAX_CORE_REFIT_COUNT):
            previous_core, core = core, self._measure_core(model)
            if core is None:
                return None
            if previous_core is not None:
                change_count = np.count_nonzero(core.mask != previous_core.mask)
                if change_count <= _MAX_CHANGE_FRACTION * np.count_nonzero(core.mask):
                    break
            model = self.backend.fit_inliers(core.mask)
        return core

    def _measure_core(self, model: Vector) -> Core | None:
        distances, resolution = self.compute_distances(model), self.compute_resolution(model)
        if (core := self._find_core(model, distances, resolution)) is not None:
            step = find_grid_step(distances, core.radius, self.points)
            # Diagonal layers are closer than the grid's step, so the largest spacing applies.
            if step > _MIN_STEP_RATIO * self.grid_step:
                self.grid_step = step
        if not self.grid_step:
            return core
        # The sign of the normal is arbitrary, so the dither must change with it.
        dither = math.copysign(self.grid_step, self._dither @ np.tanh(distances)) * self._dither
        if (core := self._find_core(model, distances + dither, resolution)) is None:
            return None
        mask = self.is_available & (np.abs(distances) <= core.radius)
        return core._replace(mask=mask) if mask.any() else None

    def _find_core(self, model: Vector, distances: Vector, resolution: float) -> Core | None:
        """Return the core of the narrowest peak, unless there is none or it has a known one."""
        dimension, ordered = self.backend.dimension, np.sort(distances)
        if len(distances) <= dimension:
            return None
        if (radius := find_peak_radius(ordered, dimension, resolution, self.diameter)) is None:
            return None
        radius = estimate_noise_radius(ordered, radius, dimension, resolution)
        mask = np.abs(distances) <= radius
        # Such a peak is the tail of that core's noise, or the clutter around it.
        if any(2 * np.count_nonzero(mask & c.mask) > np.count_nonzero(c.mask) for c in self.cores):
            return None
        mask &= self.is_available
        return Core(model, radius, mask) if np.count_nonzero(mask) > dimension else None

    def is_flat(self, core: Core) -> bool:
        return not len(self._find_cluster(core))

    def remove_cluster(self, core: Core) -> None:
        """Remove the points that keep a core from being flat. Its others may be of a hyperplane."""
        self._cluster_indices = np.append(self._cluster_indices, self._find_cluster(core))
        self.is_available[self._cluster_indices] = False

    def _find_cluster(self, core: Core) -> Indices:
        """Return the indices of most of a core if they are near a subspace of its hyperplane."""
        row_indices, mask = np.flatnonzero(core.mask), core.mask.copy()
        points, resolution = self.points[row_indices], self.compute_resolution(core.model)
        for _ in range(_AXIS_FIT_COUNT):
            scatter = compute_scatter(self.backend.design, mask)[1]
            positions = points @ np.linalg.eigh(scatter).eigenvectors[:, :2]
            deviations = np.abs(positions - np.median(positions, axis=0))
            thickness, width = np.maximum(np.median(deviations, axis=0), resolution)
            mask[row_indices] = deviations[:, 1] <= RADIUS_OVER_MEDIAN * width
        return row_indices[:0] if width > _MIN_ASPECT_RATIO * thickness else np.flatnonzero(mask)

    def is_hyperplane(self, model: Vector) -> bool:
        """Return whether a model at a given threshold is more than a slice of other points."""
        self.grid_step = 0
        core = self.refit_core(model)
        return core is not None and self.is_flat(core)

    def add_core(self, model: Vector, radius: float) -> None:
        mask = self.is_available & (np.abs(self.compute_distances(model)) <= radius)
        self.cores.append(Core(model, radius, mask))
        self.is_available &= ~mask
