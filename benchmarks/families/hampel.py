"""The Hampel filter, against SciPy's median filter, which computes the median alone."""

import numpy as np
lazy from scipy.ndimage import median_filter

lazy import robustfast

from ..case import Baseline, Workload
from ..datasets import Dataset, make_datasets
from ..tables import make_comparison_table


def check_replacements(candidate, medians, y, half_window):
    """Compare the replaced values, except at the ends, where SciPy reflects the series."""
    indices = half_window + np.flatnonzero(candidate.outliers[half_window:-half_window])
    assert len(indices)
    np.testing.assert_array_equal(candidate.filtered[indices], medians[indices])


SCIPY = Baseline("`median_filter`", lambda y, half_window: median_filter(y, 2 * half_window + 1))
HAMPEL = Workload(
    "hampel",
    lambda y, half_window: robustfast.hampel(y, half_window),
    alternatives=[SCIPY],
    check=check_replacements,
    prepare=lambda X, y: (y,),
)
HAMPEL_BATCH = Workload("hampel_batch", lambda y, axis: robustfast.hampel(y, 5, axis=axis))

LONG_SERIES = Dataset((1_000_000,))
SERIES = make_datasets((100,), (10_000,))
SERIES += make_datasets((100_000,), transforms=["ties in y", "collinear", "fill values of 1e37"])
BATCH_TRANSFORMS = ["float32", "axis=0", "10% NaN"]

CASES = [
    *HAMPEL.make_cases(SERIES, half_window=5),
    *HAMPEL.make_cases(SERIES, half_window=5000),
    *HAMPEL_BATCH.make_cases(
        make_datasets((20_000, 40), source="batch", transforms=BATCH_TRANSFORMS)
    ),
]
COMPARISON_CASES = {
    f"`hampel`, window of {2 * size + 1:,}": HAMPEL.make_cases([LONG_SERIES], half_window=size)
    for size in (5, 50, 5000)
}
TABLES = {"hampel": make_comparison_table(COMPARISON_CASES)}
