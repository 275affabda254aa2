"""RANSAC."""

from functools import partial

import numpy as np
from sklearn.linear_model import Lasso, Ridge

from ..case import Workload, make_fit_baseline, make_fit_candidate
from ..datasets import FULL_GRID, WIDE_DATASET, make_datasets
from ..tables import make_comparison_table
from .regression import make_predict_cases

MIN_INLIER_RATIO = 0.9


def check_inliers(candidate, baseline, X, y, max_trials=None, **_):
    assert max_trials in (None, candidate.n_trials_), f"Only {candidate.n_trials_} trials ran."
    has_same_trial_count = candidate.n_trials_ == getattr(baseline, "n_trials_", None)
    has_same_threshold = candidate.residual_threshold is not None
    if has_same_trial_count and has_same_threshold and hasattr(baseline, "estimator_"):
        np.testing.assert_array_equal(candidate.inlier_mask_, baseline.inlier_mask_)
    else:  # The libraries differ in subsets or thresholds, so the inlier counts differ too.
        errors = (np.abs(y - model.predict(X)) for model in (candidate, baseline))
        ratio = np.divide(*(np.sum(e <= candidate.residual_threshold_) for e in errors))
        assert ratio > MIN_INLIER_RATIO, f"The inlier count is {ratio} times the baseline's."


def make_workload(name, **defaults):
    make_baseline = partial(make_fit_baseline, random_state=0, **defaults)
    replaced = [make_baseline("scikit-learn", "RANSACRegressor")]
    alternatives = [make_baseline("scm2cpp-learn", "LinearRANSAC")]
    alternatives += [make_baseline("polars-statistics", "RANSAC")]
    candidate = make_fit_candidate("RANSACRegressor", random_state=0, **defaults)
    return Workload(name, candidate, replaced, alternatives, check=check_inliers)


RANSAC = make_workload("ransac")
RANSAC_100 = make_workload("ransac_100_trials", max_trials=100)
RANSAC_LOCAL = Workload("ransac_local", RANSAC.candidate)  # No baseline has these options.

SIZES = make_datasets((200, 1), (10_000, 10), (1_000_000, 10))
FIXED_TRIALS = {"max_trials": 1000, "stop_probability": 1, "residual_threshold": 1.0}
GRID = [dataset for dataset in FULL_GRID if dataset != WIDE_DATASET]
ESTIMATORS = [{"estimator": model, "min_samples": 20} for model in (Ridge(), Lasso(0.01))]
CASES = [
    *RANSAC_100.make_cases(GRID, *ESTIMATORS, {"min_samples": 0.3}, {"loss": "squared_error"}),
    *RANSAC.make_cases(SIZES, **FIXED_TRIALS),
    *RANSAC_LOCAL.make_cases(SIZES, residual_threshold="auto", local_optimization=True),
    *make_predict_cases(RANSAC_100),
]
COMPARISON_CASES = {
    "RANSAC, defaults": RANSAC.make_cases(SIZES),
    "RANSAC, 1,000 trials": RANSAC.make_cases(SIZES[1:], **FIXED_TRIALS),
}
TABLES = {"ransac": make_comparison_table(COMPARISON_CASES)}
