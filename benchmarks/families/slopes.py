"""The Theil–Sen and Siegel slopes and the Mann–Kendall test, on one series and on a batch."""

import numpy as np

lazy import robustfast

from ..case import Baseline, Case, Workload
from ..datasets import DENSE_GRID, SERIES_TRANSFORMS, Dataset, make_datasets
from ..tables import Table, make_comparison_table, measure_seconds
from ..timing import format_time

RESULT_RTOL = 1e-12
MAX_SCIPY_LENGTH = 10_000  # SciPy needs O(n²) memory or time.
MIN_Z_CORRELATION = 0.95


def check_equal(candidate, baseline, *_):
    np.testing.assert_allclose(candidate, baseline, rtol=RESULT_RTOL)


def check_equal_where_defined(candidate, baseline, *_):
    """The baselines give NaN for a negative variance estimate."""
    is_defined = np.isfinite(baseline)
    assert np.isfinite(candidate).all()
    check_equal(candidate[is_defined], np.asarray(baseline)[is_defined])


def check_correlated(candidate, baseline, *_):
    """skyborn prewhitens with another estimate of the correlation, so its z is only similar."""
    assert np.corrcoef(candidate, baseline)[0, 1] > MIN_Z_CORRELATION


def run_pymannkendall_hamed_rao(module, y, axis):
    return [module.hamed_rao_modification_test(series).z for series in np.moveaxis(y, axis, 1)]


def make_skyborn_baseline(test):
    return Baseline("skyborn", lambda m, y, axis: m.mann_kendall_multidim(y, axis, test=test)["z"])


def select_first_column(X, y):
    return y, np.asarray(X)[:, 0]


def fit_polars_slope(module, y, X):
    return module.TheilSen(random_state=0).fit(X, y).coefficients[0]


def make_series_workload(name, alternatives=()):
    def compute_slope(module, y, x, **options):
        return getattr(module, name)(y, x, **options).slope

    def run_candidate(y, x, **options):
        return getattr(robustfast, name)(y, x, **options).slope

    scipy = Baseline("SciPy", compute_slope, accepts_shape=lambda s: s[0] <= MAX_SCIPY_LENGTH)
    return Workload(name, run_candidate, [scipy], alternatives, check_equal, select_first_column)


def make_batch_workload(name, alternatives=()):
    def run_candidate(y, axis, **options):
        return getattr(robustfast, name)(y, axis=axis, **options).slope

    scipy = Baseline("SciPy", lambda m, y, axis, **kw: getattr(m, name)(y, axis=axis, **kw).slope)
    return Workload(f"{name}_batch", run_candidate, [scipy], alternatives, check_equal)


def make_input_rows(datasets, *workloads):
    options = {"nan_policy": "omit"}
    return {(d.format_label(),): [Case(w, d, options) for w in workloads] for d in datasets}


POLARS = Baseline("polars-statistics", fit_polars_slope, prepare=lambda y, x: (y, x[:, None]))
POLARS_LOOP = Baseline(
    "polars-statistics in a loop",
    lambda module, y, X: [fit_polars_slope(module, series, X) for series in y],
    prepare=lambda y, axis: (np.moveaxis(y, axis, 1), np.arange(float(y.shape[axis]))[:, None]),
)
PYMANNKENDALL = Baseline(
    "pymannkendall in a loop",
    lambda module, y, axis: [module.original_test(series).z for series in np.moveaxis(y, axis, 1)],
)
THEIL, SIEGEL = make_series_workload("theilslopes", [POLARS]), make_series_workload("siegelslopes")
THEIL_BATCH = make_batch_workload("theilslopes", [POLARS_LOOP])
SIEGEL_BATCH = make_batch_workload("siegelslopes")
KENDALL = Workload(
    "mann_kendall", lambda *a, **kw: robustfast.mann_kendall(*a, **kw), prepare=select_first_column
)
SEASONAL_KENDALL = Workload(
    "mann_kendall_seasonal", lambda X, y, period=12: robustfast.mann_kendall(y, period=period)
)
KENDALL_BATCH = Workload(
    "mann_kendall_batch",
    lambda y, axis: robustfast.mann_kendall(y, axis=axis, nan_policy="omit").z,
    [PYMANNKENDALL],
    [make_skyborn_baseline("original")],
    check=check_equal,
)
HAMED_RAO_BATCH = Workload(
    "mann_kendall_hamed_rao",
    lambda y, axis: robustfast.mann_kendall(y, axis=axis, autocorrelation="hamed_rao").z,
    [Baseline("pymannkendall in a loop", run_pymannkendall_hamed_rao)],
    [make_skyborn_baseline("hamed_rao")],
    check=check_equal_where_defined,
)
PREWHITEN_BATCH = Workload(
    "mann_kendall_prewhiten",
    lambda y, axis: robustfast.mann_kendall(y, axis=axis, autocorrelation="prewhiten").z,
    alternatives=[make_skyborn_baseline("pre_whitening")],
    check=check_correlated,
)

BATCHES = BATCH, TRANSPOSED_BATCH, NAN_BATCH, TRANSPOSED_NAN_BATCH = [
    Dataset((20_000, 40), "batch", transforms)
    for transforms in [(), ("axis=0",), ("10% NaN",), ("axis=0", "10% NaN")]
]
SERIES = DENSE_GRID + make_datasets((100,), (2000,), (10_000,))
SERIES += make_datasets((100_000,), transforms=SERIES_TRANSFORMS)
SERIES += [Dataset((40_001,), transforms=("step",))]
INPUTS = make_datasets((10,), (30,), (300,), (1000,), (30_000,), (100_000,))
INPUTS += make_datasets((1_000_000,), transforms=SERIES_TRANSFORMS)
CORRECTED_SERIES = make_datasets((100,), (2000,), (1_000_000,))

CASES = [
    *THEIL.make_cases(SERIES),
    *SIEGEL.make_cases(SERIES, {"method": "separate"}),
    *KENDALL.make_cases(DENSE_GRID),
    *SEASONAL_KENDALL.make_cases([], {"period": 12}),
    *THEIL_BATCH.make_cases(BATCHES, nan_policy="omit"),
    *SIEGEL_BATCH.make_cases(BATCHES, nan_policy="omit"),
    *KENDALL_BATCH.make_cases(BATCHES),
    *HAMED_RAO_BATCH.make_cases(BATCHES),
    *PREWHITEN_BATCH.make_cases(BATCHES),
    *KENDALL.make_cases(CORRECTED_SERIES, autocorrelation="hamed_rao"),
    *KENDALL.make_cases(CORRECTED_SERIES, autocorrelation="prewhiten"),
]
COMPARISON_CASES = {
    "`theilslopes`": THEIL.make_cases(make_datasets((100,), (10_000,), (1_000_000,))),
    "`theilslopes`, batch": THEIL_BATCH.make_cases([BATCH]),
    "`siegelslopes`": SIEGEL.make_cases(make_datasets((2000,), (1_000_000,))),
    "`siegelslopes`, batch": SIEGEL_BATCH.make_cases([BATCH]),
    "`mann_kendall`, batch": KENDALL_BATCH.make_cases([TRANSPOSED_BATCH, TRANSPOSED_NAN_BATCH]),
    "`mann_kendall`, Hamed–Rao": HAMED_RAO_BATCH.make_cases([TRANSPOSED_BATCH]),
    "`mann_kendall`, prewhitened": PREWHITEN_BATCH.make_cases([TRANSPOSED_BATCH]),
}
TABLES = {
    "slopes": make_comparison_table(COMPARISON_CASES),
    "slopes-inputs": Table(
        ["Series", "`theilslopes`", "`siegelslopes`"],
        make_input_rows(INPUTS, THEIL, SIEGEL)
        | make_input_rows([TRANSPOSED_BATCH, NAN_BATCH], THEIL_BATCH, SIEGEL_BATCH),
        lambda *cases: [format_time(measure_seconds(case)) for case in cases],
    ),
}
