"""Qn, the medcouple and the Hodges-Lehmann estimate, against R's robustbase."""

import numpy as np

lazy from robustfast import stats

from ..case import Workload
from ..datasets import Dataset, make_datasets
from ..tables import make_comparison_table
from .m_estimators import RBaseline

# R's Qn has a finite-sample factor, and its medcouple takes the lower of two middle values.
RTOL = 1e-4


def check_value(candidate, baseline, *_):
    np.testing.assert_allclose(candidate, baseline, rtol=RTOL)


def make_workload(name, *r_calls):
    baselines = [
        RBaseline(f"R's `{call.partition('(')[0]}`", f"list(coefficients = {call})")
        for call in r_calls
    ]
    return Workload(
        name, lambda X, y: getattr(stats, name)(y), alternatives=baselines, check=check_value
    )


WORKLOADS = [
    make_workload("qn_scale", "Qn(y)"),
    make_workload("medcouple", "mc(y, doScale = FALSE)"),
    make_workload("hodges_lehmann"),
]
DATASETS = make_datasets((100,), (10_000,)) + make_datasets((100_000,), transforms=["ties in y"])

CASES = [case for workload in WORKLOADS for case in workload.make_cases(DATASETS)]
COMPARISON_CASES = {f"`{w.name}`": w.make_cases([Dataset((1_000_000,))]) for w in WORKLOADS}
TABLES = {"pairwise": make_comparison_table(COMPARISON_CASES)}
