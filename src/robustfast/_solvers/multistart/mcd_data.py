"""The standardization of X for the MCD, which makes it independent of units and origins."""

import math

import numpy as np

from robustfast._kernels.mcd import Observations
from robustfast._kernels.selection import compute_median
from robustfast._kernels.subsets import draw_stratified_rows, standardize_columns
from robustfast._solvers.multistart.stages import MIN_GROUP_SIZE, get_max_sample_size
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Matrix, Vector

# Bounds on the rounding error of a standardized value. The lower one covers that of a Gram matrix.
# Beyond the upper one, a coarse column would count as constant.
_MIN_ROUNDING_ERROR, _MAX_ROUNDING_ERROR = 1e-6, 1e-2
_MIN_SPREAD = 1e-300

# In a column with this fraction of ties, fill values can be most of the other values. They lie
# beyond a gap of this ratio, which leaves at least this fraction and number of the rows below it.
_MIN_TIE_FRACTION, _MIN_GAP_RATIO = 0.25, 100
_MIN_LEVEL_FRACTION, _MIN_LEVEL_COUNT = 0.01, 3
_MAX_FILL_VALUE = 1e6  # In spreads, as in `standardize_columns`.
_ROUNDING_RESIDUE_RANGE = 1e-18, 1e-13  # In spreads. Such deviations are ties with rounding errors.


class StandardizedData:
    """X, with robust centers and spreads from a shuffled sample of its rows.

    `float32_columns` indexes the columns of a float64 X that were rounded to float32.
    """

    def __init__(self, X: Matrix, float32_columns: Indices | None, seed: int) -> None:
        (row_count, column_count), self.X, self.seed = X.shape, X, seed
        size = min(row_count, get_max_sample_size(column_count + 1))
        self.sample = draw_stratified_rows(row_count, size, seed)
        if size > MIN_GROUP_SIZE:
            np.random.default_rng(seed).shuffle(self.sample)
        #: The standardized sample, of shape (column_count, size).
        self.columns = np.array(X[self.sample].T, np.float64, order="C")
        self.center, self.spread, tie_counts = standardize_columns(
            self.columns, is_centered=True, thread_count=get_thread_count()
        )
        #: The fraction of each column that equals its center.
        self.tie_fractions = tie_counts / size
        for j in np.flatnonzero(self.tie_fractions >= _MIN_TIE_FRACTION):
            if (factor := _find_spread_below_gap(self.columns[j])) < 1:
                self.spread[j] *= factor
                bound = _MAX_FILL_VALUE * factor
                self.columns[j] = self.columns[j].clip(-bound, bound) / factor
        if not self.spread.all():
            for j in np.flatnonzero(self.spread == 0):
                deviations = np.abs(X[:, j] / 2 - self.center[j] / 2)
                self.spread[j] = deviations.max() or abs(self.center[j]) or 1
        self.spread = np.maximum(self.spread, _MIN_SPREAD)
        errors = np.full(column_count, np.finfo(X.dtype).eps, np.float64)
        if float32_columns is not None:
            errors[float32_columns] = np.finfo(np.float32).eps
        errors *= 1 + np.abs(self.center) / self.spread
        self._rounding_variances = errors.clip(_MIN_ROUNDING_ERROR, _MAX_ROUNDING_ERROR) ** 2
        squared_norms = np.einsum("ji,ji->i", self.columns, self.columns)
        self._squared_radius = compute_median(squared_norms, get_thread_count())

    def compute_offset(self, mean: Vector) -> float:
        """Return the norm of a standardized `mean`, relative to the median norm of the rows."""
        return math.sqrt(float(mean @ mean) / self._squared_radius) if self._squared_radius else 0

    def create_observations(
        self, center: Vector, ridge: Vector | None = None, rows: Indices | None = None
    ) -> Observations:
        return Observations(
            self.X if rows is None else self.X[rows],
            center,
            1 / self.spread,
            get_thread_count(),
            rounding_variances=self._rounding_variances,
            ridge=ridge,
        )


def _find_spread_below_gap(column: Vector) -> float:
    """Return the median deviation below a gap in a standardized `column`, or 1 if it has none."""
    deviations, (low, high) = np.abs(column), _ROUNDING_RESIDUE_RANGE
    is_tie = (deviations == 0) | (low < deviations) & (deviations < high)
    deviations = np.sort(deviations[~is_tie])
    counts = 1 + np.flatnonzero(deviations[1:] > _MIN_GAP_RATIO * deviations[:-1])
    counts = counts[counts >= max(_MIN_LEVEL_COUNT, _MIN_LEVEL_FRACTION * len(column))]
    return min(1, float(deviations[counts[0] // 2])) if len(counts) else 1
