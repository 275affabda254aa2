"""The rows nearest the median of X, which have no leverage points and so make a safe start.

The selection follows Hubert, Rousseeuw and Verdonck (2012), "A deterministic algorithm for robust
location and scatter".
"""

from collections.abc import Iterator

import numpy as np

from robustfast._kernels.subsets import standardize_columns
from robustfast._threads import get_thread_count
from robustfast._typing import Mask, Matrix, Vector
from robustfast._validation.arrays import as_dense

# A column with this fraction of its values at the median, such as a dummy, is discrete. Only its
# deviations beyond the bound, in spreads, count in a distance: rare levels are not outliers.
_MIN_DISCRETE_FRACTION, _MAX_DISCRETE_DEVIATION = 0.25, 10
# More columns need more refinements of the axes. With very few, random subsets suffice.
_COLUMNS_PER_ROTATION, _MAX_ROTATION_COUNT = 6, 3
_MAX_ROTATED_COLUMN_COUNT = 1000  # A larger eigendecomposition would delay Ctrl-C by seconds.


def generate_central_masks(X: Matrix, count: int) -> Iterator[Mask]:
    """Yield one or two masks of the `count` rows nearest the median, in robust units.

    The first measures along the columns. The second measures along the principal axes of the
    central rows, which reveals rows that violate a correlation but are ordinary in each column.
    """
    if not isinstance(X, np.ndarray):  # Dense copies of the other columns could exhaust memory.
        X = X[:, np.flatnonzero((X != 0).sum(axis=0) > _MIN_DISCRETE_FRACTION * X.shape[0])]
    values, thread_count = np.array(as_dense(X).T, np.float64, order="C"), get_thread_count()
    tie_counts = standardize_columns(values, is_centered=True, thread_count=thread_count)[2]
    is_discrete, offsets = tie_counts > _MIN_DISCRETE_FRACTION * X.shape[0], 0.0
    if np.count_nonzero(is_discrete):
        is_wide = np.maximum(values.max(axis=1), -values.min(axis=1)) > _MAX_DISCRETE_DEVIATION
        excess = np.maximum(np.abs(values[is_discrete & is_wide]) - _MAX_DISCRETE_DEVIATION, 0)
        values, offsets = values[~is_discrete], np.square(excess).sum(axis=0)

    def select_nearest(coordinates: Vector) -> Mask:
        distances = np.einsum("ji,ji->i", coordinates, coordinates) + offsets
        is_near: Mask = distances <= np.sort(distances)[min(count, len(distances)) - 1]
        return is_near

    yield (mask := select_nearest(values))
    if _COLUMNS_PER_ROTATION <= len(values) <= _MAX_ROTATED_COLUMN_COUNT:
        for _ in range(min(_MAX_ROTATION_COUNT, len(values) // _COLUMNS_PER_ROTATION)):
            central = values[:, mask]
            rotated = np.linalg.eigh(central @ central.T)[1].T @ values
            standardize_columns(rotated, is_centered=True, thread_count=thread_count)
            mask = select_nearest(rotated)
        yield mask
