"""Fits in other threads and processes, under a memory cap, and under Ctrl-C."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

import robustfast as rf
from tests.datasets import make_regression_data
from tests.processes import run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, timers and rlimits")


def compute_all_results(seed):
    X, y = make_regression_data(20_000, 4, seed=seed)
    y, seeded = y.round(6), {"random_state": seed}
    models = [
        rf.HuberRegressor(), rf.LADRegressor(), rf.MRegressor(), rf.MMRegressor(**seeded),
        rf.LTSRegressor(**seeded), rf.TheilSenRegressor(**seeded),
    ]  # fmt: skip
    results = [model.fit(X, y).coef_ for model in models]
    results += [rf.RANSACRegressor(**seeded).fit(X, y).inlier_mask_, rf.geometric_median(X)]
    return pickle.dumps([*results, rf.mann_kendall(y), rf.siegelslopes(y), rf.chi2_dro(y, 0.5)])


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(
    "kind", ["threads", "joblib", "spawn", pytest.param("fork", marks=linux_only)]
)
def test_workers_match_the_parent_bitwise(kind):
    expected = list(map(compute_all_results, range(4)))
    if kind == "threads":
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(compute_all_results, [0, 1, 2, 3] * 3)) == expected * 3
    elif kind == "joblib":
        assert joblib.Parallel(2)(map(joblib.delayed(compute_all_results), range(4))) == expected
    else:
        with multiprocessing.get_context(kind).Pool(2) as pool:
            assert pool.map_async(compute_all_results, range(4)).get(200) == expected


CALLS = """
seeded = {"random_state": 0}
def fit(model): return lambda: model.fit(X, y)
calls = [
    fit(rf.HuberRegressor()), fit(rf.QuantileRegressor(quantile=[0.3, 0.5], alpha=0)),
    fit(rf.MRegressor()), fit(rf.MMRegressor()), fit(rf.LTSRegressor()), fit(rf.RANSACRegressor()),
    lambda: rf.theilslopes(y), lambda: rf.siegelslopes(y), lambda: rf.mann_kendall(y),
    lambda: rf.chi2_dro(y, 0.5, return_grad=True),
]
"""


@linux_only
def test_memory_cap_raises_memory_error():
    code = """
import resource
X, y = make_regression_data(100_000, 1)
for call in calls: call()  # This starts the threads before the limit is set.
X, y = np.tile(X, (200, 1)), np.tile(y, 200)
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**26,) * 2)
for call in [*calls, fit(rf.TheilSenRegressor()), lambda: rf.geometric_median(X.astype("i1"))]:
    try: call()
    except MemoryError: print("MemoryError")
"""
    assert run_python(CALLS + code).split() == ["MemoryError"] * 12


@linux_only
def test_ctrl_c_interrupts_each_kernel():
    # A kernel's own frames are in the traceback only if it checked for the signal. It checks
    # after about 20 ms of work, so the fastest kernels get a larger input.
    code = """
import re, signal, traceback
X, y = make_regression_data(400_000, 8)
large_X, large_y = make_regression_data(250_000, 100)
calls[0] = lambda: rf.HuberRegressor().fit(large_X, large_y)
calls[-1] = lambda: rf.chi2_dro(large_X.ravel(), 0.5, return_grad=True)
calls += [fit(rf.TheilSenRegressor(max_subpopulation=1e5)), lambda: rf.geometric_median(large_X)]
signal.signal(signal.SIGALRM, signal.default_int_handler)
def is_interrupted_in_kernel(call, delay):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while True: call()
    except KeyboardInterrupt:
        return re.search(r"\\.p(yx|xi)", traceback.format_exc())
delays = np.geomspace(0.003, 2, 60)
print(*(any(is_interrupted_in_kernel(call, delay) for delay in delays) for call in calls))
"""
    assert run_python(CALLS + code).split() == ["True"] * 12


@linux_only
@pytest.mark.parametrize("function", ["fit_subsets", "draw_independent_subsets"])
def test_ctrl_c_interrupts_one_large_subset(function):
    # Only a kernel that polls inside a subset can run the handler four times before it ends.
    code = f"""
import signal
from robustfast._kernels import design, subsets
X = np.random.default_rng(0).normal(size=(1201, 1200))
Z, rows = design.create_standardized_design(X, None, None, True, 1), np.arange(1201)
arguments = {{
    "fit_subsets": (Z, design.Targets([design.Target(Z, X[:, 0].copy(), 0.5)]), rows[None]),
    "draw_independent_subsets": (Z, np.eye(1201), 0, rows[:0], 1201, 1, 0),
}}
events = []
def handle_alarm(*_):
    events.append(None)
    if len(events) == 4: raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, 0.001)
signal.signal(signal.SIGALRM, handle_alarm)
signal.setitimer(signal.ITIMER_REAL, 0.001)
try: subsets.{function}(*arguments["{function}"])
except KeyboardInterrupt: print("interrupted", Z.predict(np.zeros(1201)).any())
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    assert run_python(code) == "interrupted False"
