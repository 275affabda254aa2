"""Trials and total least squares for hyperplanes. A model is [offset, *unit normal]."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from robustfast._kernels.design import Design
from robustfast._kernels.ransac import InlierCounter, compute_scatter, fit_hyperplanes
from robustfast._kernels.subsets import draw_stratified_rows, draw_subsets
from robustfast._solvers.ransac.refit import MAX_TRIAL_REFIT_COUNT, Refit, refit_until_stable
from robustfast._solvers.ransac.trials import (
    LocalOptimizer,
    TrialBackend,
    TrialOptions,
    compute_required_trials,
    run_trials,
)
from robustfast._typing import Indices, Mask, Vector

# With `max_trials=None`, the limit of a search that finds nothing is within this range.
_MIN_TRIAL_LIMIT, MAX_TRIAL_LIMIT = 1000, 100_000
MIN_FRACTION = 0.03  # That limit does not suffice for a smaller fraction of the points in 3-D.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _BATCH_SIZE_PER_TRIAL = 64, 2048, 16
# A batch is counted on samples that grow by this ratio, while its fits decrease by the same ratio.
_FIRST_STAGE_SIZE, _STAGE_RATIO, _MIN_STAGE_FIT_COUNT = 512, 8, 12
# A fit is also discarded if its count is this many standard errors below that of the best trial.
_MAX_DEFICIT_Z_SCORE = 6


class HyperplaneBackend(TrialBackend):
    """The points are the rows of `design`, whose units the models and thresholds have too."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.row_count, self.dimension = design.shape[0], design.shape[1] - 1

    def take_rows(self, row_indices: Indices) -> HyperplaneBackend:
        return HyperplaneBackend(self.design.copy_rows(row_indices))

    def set_threshold(self, threshold: float) -> None:
        self._threshold, self._counter = threshold, self._create_counter(self.design, threshold)

    @staticmethod
    def _create_counter(design: Design, threshold: float) -> InlierCounter:
        return InlierCounter(design, None, [threshold], order=1)

    @cached_property
    def _stage_designs(self) -> list[Design]:
        sizes = (_FIRST_STAGE_SIZE * _STAGE_RATIO**k for k in itertools.count())
        return [
            self.design.copy_rows(draw_stratified_rows(self.row_count, size, seed=size))
            for size in itertools.takewhile(lambda size: 2 * size < self.row_count, sizes)
        ]

    def get_batch_size(self, trial_count: int, subset_size: int) -> int:
        return min(max(_MIN_BATCH_SIZE, _BATCH_SIZE_PER_TRIAL * trial_count), _MAX_BATCH_SIZE)

    def evaluate_subsets(self, subsets: Indices, min_inlier_count: int) -> list[int]:
        """Return the count of the best fit, and 0 for the others, which then need no refit."""
        self._fits = fits = fit_hyperplanes(self.design, subsets)
        indices, inlier_counts = np.arange(len(fits)), [0] * len(fits)
        for design in self._stage_designs:
            expected_count = min_inlier_count * design.shape[0] / self.row_count
            min_count = int(expected_count - _MAX_DEFICIT_Z_SCORE * math.sqrt(expected_count))
            counter = self._create_counter(design, self._threshold)
            counts = np.array(counter.count_inliers(fits[indices], 0))
            order = np.argsort(-counts, kind="stable")
            order = order[: max(_MIN_STAGE_FIT_COUNT, len(order) // _STAGE_RATIO)]
            if not len(indices := indices[order[counts[order] >= min_count]]):
                return inlier_counts
        full_counts = self._counter.count_inliers(fits[indices], min_inlier_count)
        best_count = max(full_counts)
        inlier_counts[indices[full_counts.index(best_count)]] = best_count
        return inlier_counts

    def get_model(self, batch_index: int) -> Vector:
        return np.asarray(self._fits[batch_index])

    def compute_score(self, model: Any, subset: Indices) -> float:
        """Return a constant, since a tie broken by rounding errors would depend on the axes."""
        return 0

    def find_inliers(self, model: Vector) -> Mask:
        return self._counter.compute_mask(model)

    def fit_inliers(self, mask: Mask) -> Vector:
        """Return the total least-squares fit: its normal is the axis of the least variance."""
        mean, scatter = compute_scatter(self.design, mask)
        model = np.empty(1 + self.dimension)
        model[1:] = normal = np.linalg.eigh(scatter).eigenvectors[:, 0]
        model[0] = -(normal @ mean)
        return model

    def optimize_locally(self, model: Vector) -> Refit:
        start = Refit(model, self.find_inliers(model))
        return refit_until_stable(self, start, max_refit_count=MAX_TRIAL_REFIT_COUNT)


@dataclass
class TrialRunner:
    """Runs the trial loop with the options of `ransac_hyperplane`, on new subsets each time."""

    max_trials: int | None
    stop_probability: float
    seeds: Iterator[int]

    def draw_subsets(self, backend: HyperplaneBackend, count: int) -> Indices:
        seed = next(self.seeds)
        return draw_subsets(backend.row_count, backend.dimension, count, seed, thread_count=1)

    def find_model(
        self,
        backend: HyperplaneBackend,
        optimize_locally: LocalOptimizer,
        min_inlier_count: float,
        default_limit: int = MAX_TRIAL_LIMIT,
    ) -> Any:
        """Return the best refit or None. The trials suffice for a model of `min_inlier_count`."""
        size, fraction = backend.dimension, min(1, min_inlier_count / backend.row_count)
        required_count = compute_required_trials(fraction, size, self.stop_probability)
        limit = self.max_trials or min(max(required_count, _MIN_TRIAL_LIMIT), default_limit)
        options = TrialOptions(size, limit, self.stop_probability)
        return run_trials(
            backend, options, lambda count: self.draw_subsets(backend, count), optimize_locally
        ).model
