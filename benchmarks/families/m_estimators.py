"""M, MM and LTS regression, and `summary`."""

import os
import shutil
import subprocess
import tempfile

import numpy as np
from scipy import sparse

lazy import robustfast

from ..case import Baseline, Workload, make_fit_candidate
from ..datasets import (
    DENSE_GRID,
    FULL_GRID,
    HEAVY_TAILED_DATASETS,
    SPARSE_DATASET,
    WIDE_DATASET,
    make_datasets,
)
from ..tables import make_comparison_table
from ..timing import Measurement

M_COEF_ATOL = 1e-6
MM_COEF_ATOL = 1e-4
LTS_OBJECTIVE_RTOL = 1e-3  # Both searches are random, and many optima are nearly equal.
RLM_NORMS = {"huber": "HuberT", "bisquare": "TukeyBiweight", "andrews": "AndrewWave"}
R_SCRIPT = """
suppressMessages(library(robustbase)); set.seed(0)
table <- matrix(readBin("{path}", "double", {size}), {row_count}, byrow = TRUE)
X <- table[, -1]; y <- table[, 1]; best <- Inf
for (k in 1:5) {{ t <- Sys.time(); fit <- {call}; best <- min(best, Sys.time() - t) }}
beta <- if (is.null(fit$raw.coefficients)) coef(fit) else fit$raw.coefficients
cat(sprintf("%.17g", c(best, beta)))
"""


class RBaseline(Baseline):
    """`run` is a robustbase call, which R times. The result is the intercept and coefficients."""

    def measure_time(self, case, **_):
        if not shutil.which("Rscript"):
            print(f"Skipping {self.name}: Rscript is not on PATH.")
            return None
        X, y = case.load_arguments()
        with tempfile.NamedTemporaryFile() as file:
            np.c_[y, X].tofile(file.name)
            size, env = X.size + y.size, os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            script = R_SCRIPT.format(path=file.name, size=size, row_count=len(y), call=self.run)
            output = subprocess.check_output(["Rscript", "-"], input=script, text=True, env=env)
        seconds, *beta = map(float, output.split())
        return Measurement(seconds, np.array(beta))


def prepare_rlm(X, y, weights=None, loss="huber", **_):
    """Return y, a dense X with an intercept column, and the LAD start of a redescending loss."""
    lad = robustfast.LADRegressor().fit(X, y)
    start = None if loss == "huber" else np.r_[lad.intercept_, lad.coef_]
    return y, np.c_[np.ones(len(y)), X.toarray() if sparse.issparse(X) else X], start


def fit_rlm(module, y, X, start, loss="huber", **_):
    return module.RLM(y, X, getattr(module.robust.norms, RLM_NORMS[loss])()).fit(start_params=start)


def fit_and_summarize(X, y, weights=None, model="MRegressor", cov="auto"):
    groups = np.arange(len(y)) % 50 if cov == "cluster" else None
    fitted = getattr(robustfast, model)().fit(X, y, weights)
    return robustfast.summary(fitted, X, y, sample_weight=weights, cov=cov, groups=groups)


def check_m_coefficients(candidate, baseline, *_, **__):
    np.testing.assert_allclose(candidate.coef_, baseline.params[1:], atol=M_COEF_ATOL)


def check_mm_coefficients(candidate, baseline, *_):
    np.testing.assert_allclose(candidate.coef_, baseline[1:], atol=MM_COEF_ATOL)


def check_lts_objective(candidate, baseline, X, y):
    """Compare the trimmed sums of squares of the two fits before reweighting."""
    predictions = fit_lts(X, y, reweight=False).predict(X), baseline[0] + X @ baseline[1:]
    support_size = (sum(X.shape) + 2) // 2
    sums = [np.sort((y - predicted) ** 2)[:support_size].sum() for predicted in predictions]
    np.testing.assert_array_less(sums[0] / sums[1], 1 + LTS_OBJECTIVE_RTOL)


RLM = Baseline("statsmodels", fit_rlm, prepare_rlm)
RLM_INTERVALS = Baseline("statsmodels", lambda *args, **_: fit_rlm(*args).conf_int(), prepare_rlm)
LMROB = RBaseline("R's `lmrob`", "lmrob(y ~ X)")
LTSREG = RBaseline("R's `ltsReg`", "ltsReg(X, y, mcd = FALSE)")
M = Workload("m", make_fit_candidate("MRegressor"), [RLM], check=check_m_coefficients)
fit_mm, fit_lts = (make_fit_candidate(f"{name}Regressor", random_state=0) for name in ("MM", "LTS"))
MM = Workload("mm", fit_mm, alternatives=[LMROB], check=check_mm_coefficients)
LTS = Workload("lts", fit_lts, alternatives=[LTSREG], check=check_lts_objective)
SUMMARY = Workload("summary", fit_and_summarize, [RLM_INTERVALS])

SIZES = make_datasets((1000, 5), (10_000, 20), (100_000, 10))
FULL_RANK = [d for d in FULL_GRID if d != WIDE_DATASET and "one-hot" not in d.source]
CASES = [
    *M.make_cases(FULL_GRID + SIZES, {"loss": "bisquare"}, {"loss": "andrews"}),
    *M.make_cases(SIZES, loss="bisquare"),
    *MM.make_cases([*DENSE_GRID, SPARSE_DATASET]),
    *LTS.make_cases([*DENSE_GRID, SPARSE_DATASET], {"support_fraction": 0.9}),
    *M.make_cases(HEAVY_TAILED_DATASETS),
    *MM.make_cases(HEAVY_TAILED_DATASETS),
    *SUMMARY.make_cases(FULL_RANK, {"cov": "iid"}, {"cov": "cluster"}, {"model": "LADRegressor"}),
]
COMPARISON_CASES = {
    "`MRegressor`, huber": M.make_cases([SIZES[1]]),
    "`MRegressor`, bisquare": M.make_cases([SIZES[1]], loss="bisquare"),
    "`MMRegressor`": MM.make_cases(SIZES),
    "`LTSRegressor`": LTS.make_cases(SIZES),
}
TABLES = {"m-estimators": make_comparison_table(COMPARISON_CASES)}
