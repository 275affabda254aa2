"""Print each regressor's time on each design of the corpus, divided by its time on clean data.

The clean data is the benchmarks' synthetic data of the same shape. Fits run on one thread.
"""

import argparse
import sys
import warnings
from functools import cache, partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import pandas as pd

from benchmarks.datasets import Dataset
from benchmarks.timing import measure_time
from tests.conditioning import designs
from tests.conditioning.test_corpus import ESTIMATORS, RANDOMIZED_ESTIMATORS, is_applicable

BUDGET = 0.02  # seconds for each time
MAX_RATIO = 2
# With its default quantile, QuantileRegressor repeats LADRegressor's fit.
ESTIMATOR_NAMES = [name for name in ESTIMATORS if name != "quantile"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=designs.ROW_COUNT)
    for option, names in [("--designs", list(designs.DESIGNS)), ("--estimators", ESTIMATOR_NAMES)]:
        parser.add_argument(option, nargs="+", choices=names, default=names, metavar="NAME")
    return parser.parse_args()


def measure_fit(estimator, *data):
    params = {"random_state": 0} if estimator in RANDOMIZED_ESTIMATORS else {}
    return measure_time(partial(ESTIMATORS[estimator](**params).fit, *data), budget=BUDGET).seconds


@cache
def measure_clean_fit(estimator, shape):
    return measure_fit(estimator, *Dataset(shape).load_arguments())


def measure_ratios(design, estimators):
    dataset = designs.make_dataset(design, seed=0)
    data = [dataset.X, dataset.y] + ([] if dataset.weights is None else [dataset.weights])
    return {
        estimator: measure_fit(estimator, *data) / measure_clean_fit(estimator, dataset.X.shape)
        for estimator in estimators
        if is_applicable(design, estimator)
    }


if __name__ == "__main__":
    arguments = parse_arguments()
    designs.ROW_COUNT = designs.LARGE_ROW_COUNT = arguments.rows
    warnings.simplefilter("ignore")
    table = pd.DataFrame(
        {design: measure_ratios(design, arguments.estimators) for design in arguments.designs}
    ).T
    print(table.to_string(na_rep="", float_format="%.1f"))
    ratios = table.stack().dropna()
    print(
        f"Median {ratios.median():.1f}; {sum(ratios > MAX_RATIO)} of {len(ratios)} over {MAX_RATIO}"
    )
