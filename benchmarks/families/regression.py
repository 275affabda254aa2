"""Huber, LAD and quantile regression."""

from functools import partial
from itertools import batched

import numpy as np
from numpy.testing import assert_array_less
from sklearn import linear_model

from ..case import Baseline, Case, Workload, make_fit_baseline, make_fit_candidate
from ..datasets import (
    FULL_GRID,
    HEAVY_TAILED_DATASETS,
    REAL_DATASETS,
    WIDE_SPARSE_DATASETS,
    Dataset,
    make_datasets,
)
from ..tables import Table, make_comparison_table, measure_seconds
from ..timing import format_time

MAX_RATIO = 1 + 1e-12  # Of the candidate's objective to the baseline's.
DECILES = np.arange(1, 10) / 10


def check_huber_objective(candidate, baseline, X, y):
    def compute_objective(model):
        errors = np.abs(y - X @ model.coef_ - model.intercept_)
        clipped = np.minimum(errors, 1.35 * model.scale_)
        return np.sum(model.scale_ + clipped**2 / model.scale_ + 2.7 * (errors - clipped))

    assert_array_less(compute_objective(candidate) / compute_objective(baseline), MAX_RATIO)


def check_lad_objective(candidate, baseline, X, y):
    def compute_objective(fit):  # Some baselines return an array that starts with the intercept.
        beta = np.r_[fit.intercept_, fit.coef_] if hasattr(fit, "coef_") else np.ravel(fit)
        return np.abs(y - X @ beta[1:] - beta[0]).sum()

    assert_array_less(compute_objective(candidate) / compute_objective(baseline), MAX_RATIO)


def add_intercept(X, y):
    return y, np.asfortranarray(np.c_[np.ones(len(y)), X])


def fit_with_preprocessing(module, y, X):
    return module.QuantReg(y, X).fit_preproc_ipm(0.5, np.random.default_rng(0))


def make_predict_cases(workload):
    """Return cases that time `predict` of the workload's estimator and of scikit-learn's."""

    def predict(model, X):
        return model.predict(X)

    def prepare(fit, X):
        return fit(*Dataset((100, X.shape[1])).load_arguments()), X

    fit_baseline = partial(workload.replaced[0].run, linear_model)
    baseline = Baseline("scikit-learn's predict", predict, lambda _, X: prepare(fit_baseline, X))
    name, fit = f"{workload.name}_predict", workload.candidate
    workload = Workload(name, predict, [baseline], prepare=lambda X, _: prepare(fit, X))
    shapes = [(1, 12), (1000, 12), (10**6, 12)]
    return workload.make_cases(Dataset(s, transforms=t) for s in shapes for t in [(), ("float32",)])


def make_input_cases(dataset):
    """Pair each model's case on `dataset` with its case on synthetic data of the same shape."""
    pair = [dataset, Dataset(dataset.shape)]
    cases = HUBER.make_cases(pair) + LAD_INPUTS.make_cases(pair)
    return cases + [Case(QUANTILE, d, {"quantile": q}) for q in (0.01, 0.99) for d in pair]


def measure_input_cells(*cases):
    pairs = batched(map(measure_seconds, cases), 2, strict=True)
    return [f"{format_time(seconds)} ({seconds / reference:.1f})" for seconds, reference in pairs]


def measure_decile_cells(case):
    seconds = measure_seconds(case)
    singles = [measure_seconds(Case(QUANTILE, case.dataset, {"quantile": q})) for q in DECILES]
    return [format_time(seconds), f"{seconds / np.mean(singles):.1f}"]


HUBER = Workload(
    "huber",
    make_fit_candidate("HuberRegressor"),
    [make_fit_baseline("scikit-learn", "HuberRegressor")],
    [make_fit_baseline("scm2cpp-learn", "LBFGSHuberRegressor")],
    check=check_huber_objective,
)
LAD = Workload(
    "lad",
    make_fit_candidate("LADRegressor"),
    [
        make_fit_baseline("scikit-learn", "QuantileRegressor", max_row_count=10_000, alpha=0),
        Baseline("statsmodels", lambda m, y, X: m.QuantReg(y, X).fit().params, add_intercept),
    ],
    [
        Baseline("pyqreg2", lambda m, y, X: m.QuantReg(y, X).fit_ipm(0.5), add_intercept),
        Baseline("pyqreg2", fit_with_preprocessing, add_intercept, lambda shape: shape[0] >= 10**4),
        Baseline("pinball-qr", lambda m, X, y: m.QuantileRegressor(0.5, method="pfn").fit(X, y)),
    ],
    check=check_lad_objective,
)
LAD_INPUTS = Workload("lad_inputs", LAD.candidate)  # statsmodels takes no weights or sparse X.
HIGHS = make_fit_baseline("scikit-learn", "QuantileRegressor", max_row_count=1000, alpha=0)
QUANTILE = Workload("quantile", make_fit_candidate("QuantileRegressor", alpha=0), [HIGHS])
PATH = Workload("deciles", make_fit_candidate("QuantileRegressor", quantile=DECILES, alpha=0))

GRID = FULL_GRID + WIDE_SPARSE_DATASETS
SIZES = make_datasets((200, 3), (10_000, 20), (10**6, 20), (20_000, 200), (10**6, 1), (10**5, 20))
INPUT_TRANSFORMS = ["Fortran", "float32", "weights", "ties", "DataFrame"]
INPUTS = make_datasets((100_000, 20), transforms=INPUT_TRANSFORMS) + REAL_DATASETS
SPARSE_INPUTS = make_datasets((100_000, 20), transforms=["sparse"])
DECILE_INPUTS = make_datasets((200, 3), (1000, 5), (10_000, 20), (100_000, 10), (100_000, 1))
DECILE_INPUTS += make_datasets((100_000, 10), transforms=["heteroscedastic", "ties"])
DUPLICATE_INPUTS = [Dataset((10**6, 10), "ratings"), Dataset((10**6, 20), "repeated rows")]

CASES = [
    *HUBER.make_cases(GRID, {"alpha": 1}, {"epsilon": 3}, {"fit_intercept": False}),
    *LAD_INPUTS.make_cases(SPARSE_INPUTS + DUPLICATE_INPUTS),
    *PATH.make_cases(DUPLICATE_INPUTS),
    *(Case(QUANTILE, Dataset((400, 2000)), {"alpha": alpha}) for alpha in (0.05, 0.01, 0.005)),
    *HUBER.make_cases(SIZES + SPARSE_INPUTS + HEAVY_TAILED_DATASETS),
    *QUANTILE.make_cases(GRID, {"alpha": 0.01}, {"quantile": 0.02}),
    *QUANTILE.make_cases(SIZES, quantile=0.99),
    *QUANTILE.make_cases(SIZES, alpha=0.01),
    *make_predict_cases(HUBER),
    *make_predict_cases(QUANTILE),
]
COMPARISON_CASES = {"Huber": HUBER.make_cases(SIZES[:4]), "LAD": LAD.make_cases(SIZES[:5])}
TABLES = {
    "regression": make_comparison_table(COMPARISON_CASES),
    "regression-inputs": Table(
        ["Data", "Input", "Huber", "LAD", "Quantile 0.01", "Quantile 0.99"],
        {(d.source or "synthetic", d.format_label()): make_input_cases(d) for d in INPUTS},
        measure_input_cells,
    ),
    "deciles": Table(
        ["Input", "Nine deciles", "Ratio to one quantile"],
        {(dataset.format_label(),): PATH.make_cases([dataset]) for dataset in DECILE_INPUTS},
        measure_decile_cells,
    ),
}
