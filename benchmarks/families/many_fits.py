"""`fit_many`, against a Python loop over the same estimator."""

import numpy as np

lazy import robustfast

from ..case import Baseline, Workload
from ..datasets import make_datasets
from ..tables import make_comparison_table

COEF_ATOL = 1e-5
ESTIMATORS = {
    "Huber": lambda: robustfast.HuberRegressor(),
    "bisquare": lambda: robustfast.MRegressor("bisquare"),
    "LAD": lambda: robustfast.LADRegressor(),
    "MM": lambda: robustfast.MMRegressor(),
    "LTS": lambda: robustfast.LTSRegressor(),
}


def fit_in_one_call(X, y, groups, *, model):
    return robustfast.fit_many(ESTIMATORS[model](), X, y, groups=groups).coef


def fit_in_a_loop(X, y, groups, *, model):
    estimator = ESTIMATORS[model]()
    if groups is None:
        selections = ((~np.isnan(series), series) for series in y)
    else:
        order = np.argsort(groups, kind="stable")
        selections = ((rows, y) for rows in np.split(order, np.bincount(groups).cumsum()[:-1]))
    return np.array([estimator.fit(X[rows], values[rows]).coef_ for rows, values in selections])


def check_coefficients(candidate, baseline, *_, **__):
    np.testing.assert_allclose(candidate, baseline, atol=COEF_ATOL)


FIT_MANY = Workload(
    "fit_many",
    fit_in_one_call,
    alternatives=[Baseline("robustfast in a loop", fit_in_a_loop)],
    check=check_coefficients,
)
STACKED = make_datasets((20_000, 120, 5), source="stacked")
GROUPED = make_datasets((5000, 3), source="grouped")

CASES = FIT_MANY.make_cases(make_datasets((10, 120, 5), source="stacked"), model="Huber")
for name in ("MM", "LTS"):
    CASES += FIT_MANY.make_cases(make_datasets((200, 120, 5), source="stacked"), model=name)
COMPARISON_CASES = {
    f"{name}, stacked": FIT_MANY.make_cases(STACKED, model=name)
    for name in ("Huber", "bisquare", "LAD")
}
COMPARISON_CASES["Huber, groups"] = FIT_MANY.make_cases(GROUPED, model="Huber")
TABLES = {"many-fits": make_comparison_table(COMPARISON_CASES)}
