"""The search for the minimum covariance determinant. `robustfast._kernels.mcd` has its steps."""

import math

import numpy as np

from robustfast._kernels.mcd import UNTIL_CONVERGED, Candidates
from robustfast._kernels.subsets import draw_subsets
from robustfast._solvers.multistart.mcd_data import StandardizedData
from robustfast._solvers.multistart.mcd_starts import (
    find_narrowest_window_mean,
    select_central_halves,
)
from robustfast._solvers.multistart.stages import (
    LARGE_ROW_COUNT,
    MIN_GROUP_SIZE,
    compute_default_start_count,
    get_deterministic_sample_size,
    select_candidates,
)
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Vector

_MAX_ABS_VALUE = 1e100  # In spreads, as in the kernels.

# With few columns, many random subsets are free of outliers, so one group of rows needs fewer.
_STARTS_PER_SQUARED_RANK = 4
# With many columns the steps are slow, so this over the rank limits the start count.
_START_RANK_PRODUCT, _MIN_START_LIMIT = 6000, 300
# The following counts fall with the square of the rank above this one.
_MAX_FULL_EFFORT_RANK = 30
_CANDIDATE_COUNT, _FINALIST_COUNT = 10, 2
_RESTART_COUNT, _LARGE_RESTART_COUNT = 8, 20  # More rows give more local minima near the best.
_CENTRAL_STEP_COUNT = 5
# A sample can hold more than its share of the outliers, so the first steps reduce the support by
# this many standard deviations of that count.
_SUPPORT_MARGIN = 2
# A candidate duplicates a better one if they share this fraction of their supports.
_MIN_DUPLICATE_FRACTION = 0.9
# A cost on m rows has a standard error of about √(p / m). A candidate that trails the best by this
# multiple of it is not tried on all rows.
_MAX_COST_GAP = 10


def find_mcd_support(data: StandardizedData, size: int, ridge: Vector | None = None) -> Indices:
    """Return the indices of the `size` rows whose covariance has the least determinant.

    `ridge` is added to the diagonal of each standardized covariance.
    """
    row_count, column_count = data.X.shape
    if size == row_count:
        return np.arange(row_count)
    if column_count == 1:
        return _find_univariate_support(data, size)
    return _McdSearch(data, size, ridge).find_support()


def find_central_support(data: StandardizedData, size: int, ridge: Vector | None) -> Indices:
    """Return the refined deterministic start whose mean is nearest to the median."""
    return _McdSearch(data, size, ridge).find_central_support()


def _find_univariate_support(data: StandardizedData, size: int) -> Indices:
    """Return the global minimum: the rows nearest to the mean of the narrowest window."""
    with np.errstate(over="ignore"):
        values = (data.X[:, 0] - data.center[0]) / data.spread[0]
    values.clip(-_MAX_ABS_VALUE, _MAX_ABS_VALUE, out=values).sort()
    mean = find_narrowest_window_mean(values, size)
    observations = data.create_observations(data.center)
    gram = observations.compute_grams(data.sample[None, :1])[0]
    gram[0, 1], gram[1, 1] = mean, mean**2 + 1  # Any variance gives the same order.
    return observations.select_support(gram, size)


class _McdSearch:
    def __init__(self, data: StandardizedData, support_size: int, ridge: Vector | None) -> None:
        self._data, self._support_size, self._ridge = data, support_size, ridge
        self._observations = data.create_observations(data.center, ridge)
        self._row_count, self._rank = len(data.X), len(data.center) + 1

    def find_support(self) -> Indices:
        sample, grams = self._data.sample, self._select_candidates()
        if (count := self._scale_effort(len(grams))) < len(grams):
            grams = self._select_after_steps(sample, grams, step_count=2, max_count=count)
        if len(sample) == self._row_count:
            rows = sample
            count = self._scale_effort(_FINALIST_COUNT)
            grams = self._select_best(rows, grams, UNTIL_CONVERGED, count).grams
        else:
            rows, grams = None, self._select_for_all_rows(grams)
        count = _LARGE_RESTART_COUNT if self._row_count > LARGE_ROW_COUNT else _RESTART_COUNT
        best = self._select_best(
            rows, grams, UNTIL_CONVERGED, 1, restart_count=self._scale_effort(count)
        )
        return self._observations.select_support(best.grams[0], self._support_size)

    def find_central_support(self) -> Indices:
        starts = self._compute_deterministic_starts()
        grams = self._select_best(self._data.sample, starts, _CENTRAL_STEP_COUNT, len(starts)).grams
        sums = grams[:, 0, 1 : self._rank]
        gram = grams[np.square(sums).sum(axis=1).argmin()]
        return self._observations.select_support(gram, self._support_size)

    def _compute_deterministic_starts(self) -> Vector:
        columns = self._data.columns[:, : get_deterministic_sample_size(self._rank)]
        return self._observations.compute_grams(self._data.sample[select_central_halves(columns)])

    def _select_candidates(self) -> Vector:
        data, rank = self._data, self._rank
        start_count = compute_default_start_count(self._row_count, rank)
        start_count = min(start_count, max(_MIN_START_LIMIT, _START_RANK_PRODUCT // rank))
        if self._row_count <= MIN_GROUP_SIZE:
            factor = _STARTS_PER_SQUARED_RANK * MIN_GROUP_SIZE / self._row_count
            start_count = min(start_count, int(factor * rank**2))
        size = min(rank, self._row_count)
        subsets = draw_subsets(self._row_count, size, start_count, data.seed, get_thread_count())
        return select_candidates(
            self._select_after_steps,
            data.sample,
            self._observations.compute_grams(subsets),
            self._compute_deterministic_starts(),
            rank=rank,
            max_count=_CANDIDATE_COUNT,
        )

    def _select_for_all_rows(self, grams: Vector) -> Vector:
        """Return the best candidate, as a stack of one. All rows decide if the sample cannot."""
        sample = self._data.sample
        grams = self._select_after_steps(sample, grams, step_count=2, max_count=len(grams))
        grams = self._drop_duplicates(grams)
        grams, costs = self._select_best(sample, grams, UNTIL_CONVERGED, len(grams))
        max_cost = costs[0] + _MAX_COST_GAP * math.sqrt(self._rank / len(sample))
        grams = self._drop_duplicates(grams[costs <= max_cost])
        return (
            grams if len(grams) == 1 else self._select_best(None, grams, UNTIL_CONVERGED, 1).grams
        )

    def _drop_duplicates(self, grams: Vector) -> Vector:
        if len(grams) == 1:
            return grams
        rows = self._data.sample[: get_deterministic_sample_size(self._rank)]
        observations = self._data.create_observations(self._data.center, self._ridge, rows)
        size = self._scale_support_size(len(rows))
        masks = np.zeros((len(grams), len(rows)), bool)
        for mask, gram in zip(masks, grams, strict=True):
            mask[observations.select_support(gram, size)] = True
        is_close = (masks[:, None] & masks).sum(axis=2) >= _MIN_DUPLICATE_FRACTION * size
        return grams[~np.tril(is_close, -1).any(axis=1)]

    def _scale_effort(self, count: int) -> int:
        return math.ceil(count * min(1.0, (_MAX_FULL_EFFORT_RANK / self._rank) ** 2))

    def _scale_support_size(self, row_count: int) -> int:
        return math.ceil(self._support_size * row_count / self._row_count)

    def _select_best(
        self,
        rows: Indices | None,
        starts: Vector,
        step_count: int,
        max_count: int,
        *,
        restart_count: int = 0,
    ) -> Candidates:
        return self._observations.select_best_starts(
            rows,
            starts,
            support_size=self._support_size
            if rows is None
            else self._scale_support_size(len(rows)),
            step_count=step_count,
            max_count=max_count,
            restart_count=restart_count,
        )

    def _select_after_steps(
        self, rows: Indices, starts: Vector, *, step_count: int, max_count: int
    ) -> Vector:
        """The first step only converts a start to a subset of these rows, so it is not counted."""
        size, fraction = self._scale_support_size(len(rows)), self._support_size / self._row_count
        variance = size * (1 - fraction) * (1 - len(rows) / self._row_count)
        size = max(size - int(_SUPPORT_MARGIN * math.sqrt(variance)), min(size, 2 * self._rank))
        return self._observations.select_best_starts(
            rows, starts, support_size=size, step_count=step_count + 1, max_count=max_count
        ).grams
