"""`DOROClassifier`, against the logistic regression that it replaces."""

import numpy as np
from sklearn.linear_model import LogisticRegression

lazy import robustfast

from ..case import Baseline, Workload
from ..datasets import FULL_GRID, LONG_DATASET

DORO = Workload(
    "doro_classifier",
    lambda *data, **options: robustfast.DOROClassifier(**options).fit(*data),
    [Baseline("LogisticRegression", lambda *data, **_: LogisticRegression().fit(*data))],
    prepare=lambda X, y, *weights: (X, y > np.median(y), *weights),
)
GRID = [dataset for dataset in FULL_GRID if dataset != LONG_DATASET]

CASES = DORO.make_cases(GRID, {"risk": "cvar"})
TABLES = {}
