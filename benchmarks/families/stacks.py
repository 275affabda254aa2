"""Statistics of image stacks and of long vectors, against SciPy, astropy and reducers."""

import os

import numpy as np

lazy from robustfast import stats

from ..case import Baseline, Workload
from ..datasets import make_datasets
from ..tables import make_comparison_table

# threadpoolctl cannot limit the threads of reducers, which reads this variable on its first call.
os.environ.setdefault("RAYON_NUM_THREADS", "1")

# The baselines round intermediate results to float32.
TOLERANCE = 1e-4
# That rounding can move a clipping bound across a value, in this fraction of the pixels.
MAX_MISMATCH_FRACTION = 1e-4


def check_values(candidate, baseline, values, **options):
    if isinstance(candidate, tuple) and not isinstance(baseline, tuple):
        candidate = candidate[0]  # reducers returns only the mean.
    is_close = np.isclose(candidate, baseline, rtol=TOLERANCE, atol=TOLERANCE)
    assert np.mean(~is_close) <= MAX_MISMATCH_FRACTION


def combine_with_reducers(module, values, axis=None):
    function = module.sigclip_combine_1d if axis is None else module.sigclip_combine
    return function(values, combine="mean", clip_cen="mean")


def make_workload(name, library, *arguments, alternatives=()):
    def run(module, values, **options):
        return getattr(module, name)(values, *arguments, **options)

    return Workload(
        name,
        lambda values, **options: run(stats, values, **options),
        replaced=[Baseline(library, run, accepts_shape=lambda shape: True)],
        alternatives=alternatives,
        check=check_values,
    )


REDUCERS = Baseline("reducers", combine_with_reducers, accepts_shape=lambda shape: True)
CLIPPED_STATS = make_workload("sigma_clipped_stats", "astropy", alternatives=[REDUCERS])
COMPARED_WORKLOADS = [
    CLIPPED_STATS,
    make_workload("median_abs_deviation", "SciPy"),
    make_workload("trim_mean", "SciPy", 0.1),
    make_workload("biweight_location", "astropy"),
]
WORKLOADS = [
    *COMPARED_WORKLOADS,
    make_workload("biweight_scale", "astropy"),
    make_workload("sigma_clip", "astropy"),
]

IMAGE_STACK = make_datasets((25, 1000, 1000), source="images")
VECTORS = make_datasets((1000,), (4_000_000,), source="images")
DATASETS = make_datasets((25, 200, 200), (200, 5000), (2000, 500), source="images") + VECTORS

CASES = [case for workload in WORKLOADS for case in workload.make_cases(DATASETS, axis=0)]
COMPARISON_CASES = {
    f"`{workload.name}`, `axis=0`": workload.make_cases(IMAGE_STACK, axis=0)
    for workload in COMPARED_WORKLOADS
} | {"`sigma_clipped_stats`": CLIPPED_STATS.make_cases(VECTORS)}
TABLES = {"stacks": make_comparison_table(COMPARISON_CASES)}
