"""The compared methods. Each returns `(estimate, low, high)` for the counted coefficients."""

import io
import os
import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import statsmodels.api as sm

import robustfast as rf

R_SCRIPT = """
suppressMessages({{library(robustbase); library(quantreg)}})
input <- file("stdin", "rb")
while (length(shape <- readBin(input, "double", 2))) {{
  table <- matrix(readBin(input, "double", prod(shape)), shape[1], byrow = TRUE)
  y <- table[, 1]; w <- table[, 2]; X <- table[, -(1:2), drop = FALSE]
  failure <- function(error) matrix(NA, ncol(X) + 1, 3)
  write(t(tryCatch(suppressWarnings({{ {call} }}), error = failure)), "", 3)
}}
"""
LMROB_CALL = "fit <- lmrob(y ~ X, weights = w); cbind(coef(fit), confint(fit))"
# As by default, the intervals invert a rank test up to 1,000 rows, and use a sandwich above.
RQ_CALL = """
fit <- rq(y ~ X, weights = w, method = if (length(y) > 1000) "fn" else "br")
if (length(y) > 1000) {
  table <- coef(summary(fit)); table[, 1] + outer(table[, 2], c(0, -1.96, 1.96))
} else coef(summary(fit, alpha = 0.05))
"""


class Method(NamedTuple):
    #: Maps a list of samples to an array of shape (3, sample count, counted coefficients).
    compute_intervals: Callable
    #: Maps a sample to the robustfast estimator that has the same true coefficients.
    create_estimator: Any


def run_summary(create_estimator, samples):
    intervals = []
    for seed, sample in enumerate(samples):
        model = create_estimator(sample).fit(sample.X, sample.y, sample.sample_weight)
        options = {"sample_weight": sample.sample_weight, "groups": sample.groups}
        table = rf.summary(model, sample.X, sample.y, **options, random_state=seed)
        intervals.append(np.array([table.coef, table.low, table.high])[:, sample.indices])
    return np.stack(intervals, axis=1)


def run_rlm(samples):
    if samples[0].sample_weight is not None or samples[0].groups is not None:
        return None
    fits = [sm.RLM(sample.y, sm.add_constant(sample.X)).fit() for sample in samples]
    return np.stack([np.c_[fit.params, fit.conf_int()][samples[0].indices].T for fit in fits], 1)


def run_r(call, samples):
    if samples[0].groups is not None:
        return None
    data = io.BytesIO()
    for sample in samples:
        weights = np.ones(len(sample.y)) if sample.sample_weight is None else sample.sample_weight
        table = np.c_[sample.y, weights, sample.X].astype(np.float64)
        data.write(np.r_[table.shape, table.ravel()].tobytes())
    output = subprocess.check_output(
        ["Rscript", "-e", R_SCRIPT.format(call=call).strip()],
        input=data.getvalue(),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    rows = np.array(output.decode().replace("NA", "NaN").split(), float).reshape(-1, 3)
    tables = np.split(rows, np.cumsum([1 + sample.X.shape[1] for sample in samples])[:-1])
    return np.stack([table[samples[0].indices].T for table in tables], axis=1)


ESTIMATORS = {
    "Huber": lambda _: rf.HuberRegressor(),
    "LAD": lambda _: rf.LADRegressor(),
    "Quantile": lambda sample: rf.QuantileRegressor(quantile=sample.quantile),
    "M": lambda _: rf.MRegressor(),
    "Bisquare": lambda _: rf.MRegressor("bisquare"),
    "MM": lambda _: rf.MMRegressor(),
    "LTS": lambda _: rf.LTSRegressor(),
}
METHODS = {
    **{name: Method(partial(run_summary, create), create) for name, create in ESTIMATORS.items()},
    "`RLM`": Method(run_rlm, ESTIMATORS["M"]),
    "`lmrob`": Method(partial(run_r, LMROB_CALL), ESTIMATORS["MM"]),
    "`rq`": Method(partial(run_r, RQ_CALL), ESTIMATORS["LAD"]),
}
