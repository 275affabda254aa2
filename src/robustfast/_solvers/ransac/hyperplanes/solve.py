"""The steps of `ransac_hyperplane`."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robustfast._kernels.design import create_unscaled_design
from robustfast._kernels.ransac import standardize_isotropically
from robustfast._kernels.subsets import draw_stratified_rows
from robustfast._solvers.ransac.hyperplanes.backend import (
    MIN_FRACTION,
    HyperplaneBackend,
    TrialRunner,
)
from robustfast._solvers.ransac.hyperplanes.noise import HyperplaneNoiseSearch
from robustfast._solvers.ransac.hyperplanes.sample import HyperplaneSample, find_distinct_rows
from robustfast._solvers.ransac.refit import Refit, refit_until_stable
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Mask, Matrix, Vector

# The center and the unit only limit rounding errors and overflow, so a small sample suffices.
_STANDARDIZATION_SAMPLE_SIZE = 63
_MAX_UNIT_EXPONENT = 1020  # The unit and its reciprocal are then normal numbers.
_MAX_REFIT_COUNT = 100  # A threshold below the noise converges slowly.
# At a given threshold, the search ends after this many consecutive slices of clutter or of noise.
_MAX_REJECTION_COUNT = 10
_TIE_TOLERANCE = 1e-6  # Distances that differ by this fraction of the threshold are equal.
_SAMPLE_COUNT_MARGIN = 0.5  # A model's fraction of the sample may be this far below that of all.


class Hyperplanes(NamedTuple):
    normals: Vector
    offsets: Vector
    labels: Indices


class JointBackend:
    """Refits several hyperplanes. A model has a row for each, and a mask holds 1 + the labels."""

    def __init__(
        self, backend: HyperplaneBackend, thresholds: list[float], resolutions: list[float]
    ) -> None:
        self._backend, self._thresholds, self._resolutions = backend, thresholds, resolutions

    def find_inliers(self, models: Vector) -> Mask:
        """Assign each point to the nearest hyperplane, in units of the thresholds."""
        self._models, row_count = models, self._backend.row_count
        labels = np.zeros(row_count, np.min_scalar_type(len(models)))
        min_ratios = np.full(row_count, np.inf)
        for index, model in enumerate(models):
            threshold, resolution = self._thresholds[index], self._resolutions[index]
            distances = self._backend.design.predict(model)
            row_indices = np.flatnonzero(np.abs(distances, out=distances) <= threshold)
            # Rounding errors must not assign the points of an intersection, so the first one wins.
            ratios = np.maximum(distances[row_indices] - resolution, 0) / threshold
            is_nearer = ratios < min_ratios[row_indices]
            row_indices = row_indices[is_nearer]
            labels[row_indices] = index + 1
            min_ratios[row_indices] = ratios[is_nearer] - _TIE_TOLERANCE
        return labels

    def fit_inliers(self, labels: Mask) -> Vector:
        """Return the refits. A hyperplane without points stays as it is."""
        models = self._models.copy()
        for index in range(len(models)):
            if (mask := labels == index + 1).any():
                models[index] = self._backend.fit_inliers(mask)
        return models


class HyperplaneSolver:
    """Works on (points - center) / unit, without a copy of the finite array `points`."""

    def __init__(
        self, points: Matrix, runner: TrialRunner, max_models: int, min_inliers: int | None
    ) -> None:
        self._points, self._runner = points, runner
        self._max_models, self._min_inliers = max_models, min_inliers
        self._min_count = max(min_inliers or 0, points.shape[1])
        size = min(len(points), _STANDARDIZATION_SAMPLE_SIZE)
        rows = points[draw_stratified_rows(len(points), size, seed=0)].astype(np.float64)
        rows = rows[find_distinct_rows(rows)]  # A fill value can be most of the points.
        self._center = np.sort(rows, axis=0)[len(rows) // 2]
        deviations = np.sort(np.abs(rows - self._center).max(axis=1))
        deviations = deviations[deviations > 0]
        spread = deviations[len(deviations) // 4] if len(deviations) else np.abs(self._center).max()
        exponent = max(-_MAX_UNIT_EXPONENT, min(math.frexp(spread)[1], _MAX_UNIT_EXPONENT))
        self._unit = math.ldexp(1, exponent)
        self._backend = self._create_backend(None)

    def _create_backend(self, row_indices: Indices | None) -> HyperplaneBackend:
        design = create_unscaled_design(self._points, row_indices, get_thread_count())
        standardize_isotropically(design, self._center, self._unit)
        return HyperplaneBackend(design)

    @cached_property
    def _sample(self) -> HyperplaneSample:
        epsilon = float(np.finfo(self._points.dtype).eps)
        return HyperplaneSample(self._backend, self._center / self._unit, epsilon)

    def solve(self, threshold: float | None) -> Hyperplanes:
        if threshold is None:
            min_fraction = _SAMPLE_COUNT_MARGIN * (self._min_inliers or 0) / len(self._points)
            search = HyperplaneNoiseSearch(self._sample, self._runner)
            cores = search.find_cores(self._max_models, min_fraction)
            return self._refit_jointly([c.model for c in cores], [c.radius for c in cores])
        threshold /= self._unit
        refits = self._find_at_threshold(threshold)
        if len(refits) == 1:  # It is stable already.
            return self._restore_units([refits[0].model], refits[0].inlier_mask.astype(np.intp) - 1)
        return self._refit_jointly([refit.model for refit in refits], [threshold] * len(refits))

    def _find_at_threshold(self, threshold: float) -> list[Refit]:
        """Return each model with its inliers among the points that the previous ones leave."""
        refits: list[Refit] = []
        backend, row_indices, rejection_count = self._backend, None, 0
        needs_test = self._min_inliers is None
        while backend.row_count >= self._min_count:
            backend.set_threshold(threshold)
            model = self._runner.find_model(backend, backend.optimize_locally, self._min_count)
            if model is None:  # Every subset is degenerate, so one hyperplane may hold all points.
                model = backend.fit_inliers(np.ones(backend.row_count, bool))
            refit = Refit(model, backend.find_inliers(model))
            if needs_test and refits and not self._sample.is_hyperplane(model):
                # A cluster or the tail of a hyperplane's noise can outnumber the next hyperplane.
                rejection_count, fraction = rejection_count + 1, refit.inlier_mask.mean()
                if rejection_count == _MAX_REJECTION_COUNT or fraction < MIN_FRACTION:
                    break
            else:
                refit = refit_until_stable(backend, refit, max_refit_count=_MAX_REFIT_COUNT)
                if np.count_nonzero(refit.inlier_mask) < self._min_count:
                    break
                refits.append(refit)
                if len(refits) == self._max_models:
                    break
                if needs_test:
                    self._sample.add_core(refit.model, threshold)
                rejection_count = 0
            is_left = ~refit.inlier_mask
            row_indices = np.flatnonzero(is_left) if row_indices is None else row_indices[is_left]
            backend = self._create_backend(row_indices)
        return refits

    def _refit_jointly(self, models: list[Vector], thresholds: list[float]) -> Hyperplanes:
        """Return the largest hyperplanes that keep enough points when all are refitted together."""
        while models:
            resolutions = [self._sample.compute_resolution(model) for model in models]
            backend, fits = JointBackend(self._backend, thresholds, resolutions), np.array(models)
            refit = Refit(fits, backend.find_inliers(fits))
            if len(models) <= self._max_models:
                refit = refit_until_stable(backend, refit, max_refit_count=_MAX_REFIT_COUNT)
            counts = np.bincount(refit.inlier_mask, minlength=len(models) + 1)[1:]
            order = np.argsort(-counts, kind="stable")
            order = order[counts[order] >= self._min_count][: self._max_models]
            if len(order) == len(models):
                labels = np.append(-1, np.argsort(order))[refit.inlier_mask]
                return self._restore_units(list(refit.model[order]), labels)
            models, thresholds = list(refit.model[order]), [thresholds[k] for k in order]
        return self._restore_units([], np.full(len(self._points), -1, np.intp))

    def _restore_units(self, models: list[Vector], labels: Indices) -> Hyperplanes:
        """Also orient each normal so that its largest component is positive."""
        oriented = [model * np.sign(model[1 + np.abs(model[1:]).argmax()]) for model in models]
        fits = np.array(oriented).reshape(-1, 1 + len(self._center))
        normals = fits[:, 1:] + 0.0  # This turns -0.0 into 0.0.
        return Hyperplanes(normals, self._unit * fits[:, 0] - normals @ self._center + 0.0, labels)
