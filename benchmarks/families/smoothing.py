"""LOWESS, on one series and on a batch."""

import numpy as np

lazy import robustfast

from ..case import Baseline, Workload
from ..datasets import DENSE_GRID, SERIES_TRANSFORMS, make_datasets
from ..tables import make_comparison_table
from .slopes import BATCHES, select_first_column

MAX_EXACT_LENGTH = 10_000  # The exact fits of the baselines need O(n²) time.
DELTA_FRACTION = 0.01  # The `delta` of fastlowess on longer series, relative to the range of x.
EXACT_TOLERANCE = 1e-7  # fastlowess is up to 2e-9 from statsmodels.
INTERPOLATION_TOLERANCE = 1e-3


def check_fits(candidate, baseline, y, x, **_):
    tolerance = EXACT_TOLERANCE if len(x) <= MAX_EXACT_LENGTH else INTERPOLATION_TOLERANCE
    np.testing.assert_allclose(candidate, baseline, rtol=0, atol=tolerance)


def smooth_series(y, x, **options):
    return robustfast.lowess(y, x, return_sorted=False, **options)


def smooth_batch(y, axis):
    return robustfast.lowess(y, np.arange(y.shape[axis]), axis=axis)


def run_fastlowess(module, y, x, frac=2 / 3):
    delta = 0.0 if len(x) <= MAX_EXACT_LENGTH else DELTA_FRACTION * np.ptp(x)
    model = module.Lowess(
        fraction=frac, iterations=3, delta=delta, boundary_policy="noboundary",
        scaling_method="mar", parallel=False,
    )  # fmt: skip
    return model.fit(x, y).y


STATSMODELS = Baseline(
    "statsmodels",
    lambda module, y, x, **kw: module.nonparametric.lowess(y, x, return_sorted=False, **kw),
    accepts_shape=lambda shape: shape[0] <= MAX_EXACT_LENGTH,
)
FASTLOWESS = Baseline("fastlowess", run_fastlowess)
LOWESS = Workload(
    "lowess", smooth_series, [STATSMODELS], [FASTLOWESS], check_fits, select_first_column
)

SERIES = DENSE_GRID + make_datasets((100_000,), transforms=SERIES_TRANSFORMS)
SERIES += [make_datasets((100_000, 1), source=source)[0] for source in ("Cauchy", "lognormal")]
OPTION_SETS = {"frac": 0.001}, {"frac": 0.05}, {"it": 0}, {"delta": 0.1}

CASES = [
    *LOWESS.make_cases(SERIES, *OPTION_SETS),
    *Workload("lowess_batch", smooth_batch).make_cases(BATCHES),
]
COMPARISON_CASES = {
    "`lowess`": LOWESS.make_cases(make_datasets((200,), (10_000,), (1_000_000,))),
    "`lowess`, `frac=0.05`": LOWESS.make_cases(make_datasets((10_000,)), frac=0.05),
}
TABLES = {"smoothing": make_comparison_table(COMPARISON_CASES)}
