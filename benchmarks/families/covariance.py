"""`MinCovDet` and `EllipticEnvelope`, against scikit-learn and robustcov."""

import numpy as np
lazy from sklearn import covariance

lazy import robustfast

from ..case import Baseline, Workload, make_fit_candidate
from ..datasets import REAL_DATASETS, make_datasets
from ..tables import make_comparison_table


def compute_log_determinant(rows):
    return np.linalg.slogdet(np.cov(rows.T, bias=True)).logabsdet


def check_determinant(candidate, baseline, X):
    """Compare at the candidate's subset size, after one concentration step of the baseline."""
    centered = X - baseline.raw_location_
    distances = np.sum(centered @ np.linalg.inv(baseline.raw_covariance_) * centered, axis=1)
    support = distances.argsort()[: candidate.raw_support_.sum()]
    actual = compute_log_determinant(X[candidate.raw_support_])
    assert actual <= compute_log_determinant(X[support]) + 1e-9


def check_scores(candidate, baseline, model, X):
    np.testing.assert_allclose(candidate, baseline, rtol=1e-9)


def fit_envelope(X):
    return robustfast.EllipticEnvelope(random_state=0).fit(X[:1000]), X


def copy_to_scikit_learn(model, X):
    baseline = covariance.EllipticEnvelope()
    vars(baseline).update(vars(model))
    return baseline, X


def score_samples(model, X):
    return model.score_samples(X)


SCIKIT_LEARN = Baseline(
    "scikit-learn",
    lambda _, X: covariance.MinCovDet(random_state=0).fit(X),
    accepts_shape=lambda shape: shape[0] <= 100_000,
)
ROBUSTCOV = Baseline("robustcov", lambda module, X: module.FastMCD(quality="fast", n_jobs=1).fit(X))
MCD = Workload(
    "mcd",
    make_fit_candidate("MinCovDet", random_state=0),
    replaced=[SCIKIT_LEARN],
    alternatives=[ROBUSTCOV],
    check=check_determinant,
    prepare=lambda X, *_: (X,),
)
SCORES = Workload(
    "elliptic_envelope_scores",
    score_samples,
    replaced=[
        Baseline("scikit-learn", lambda _, *args: score_samples(*args), copy_to_scikit_learn)
    ],
    check=check_scores,
    prepare=fit_envelope,
)

DATASETS = make_datasets((100, 1), (100_000, 1), (1000, 30), (1_000_000, 3), source="points")
DATASETS += make_datasets((20_000, 12), transforms=["float32", "Fortran", "DataFrame", "unscaled"])
DATASETS += [*make_datasets((20_000, 12), source="ratings"), REAL_DATASETS[0]]
COMPARISON_DATASETS = make_datasets((200, 3), (10_000, 10), (100_000, 10), source="points")

CASES = MCD.make_cases(DATASETS)
COMPARISON_CASES = {
    "`MinCovDet`": MCD.make_cases(COMPARISON_DATASETS),
    "`EllipticEnvelope.score_samples`": SCORES.make_cases(
        make_datasets((100, 3), (100_000, 10), source="points")
    ),
}
TABLES = {"covariance": make_comparison_table(COMPARISON_CASES)}
