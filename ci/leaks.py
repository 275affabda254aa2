"""Fail if ten thousand calls of any entry point leave memory allocated.

The kernels take all their memory from NumPy or Python, which report it to tracemalloc.
"""

import contextlib
import gc
import tracemalloc

import numpy as np

import robustfast as rf
from robustfast import stats

rng = np.random.default_rng(0)
X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
X_with_nan = np.where(np.arange(30)[:, None] == 7, np.nan, X)
models = [
    rf.HuberRegressor(),
    rf.QuantileRegressor(quantile=[0.3, 0.5], alpha=0),
    rf.TheilSenRegressor(max_subpopulation=8),
    rf.RANSACRegressor(max_trials=8),
    rf.MRegressor(),
    rf.MMRegressor(n_starts=2),
    rf.LTSRegressor(n_starts=2),
]
calls = {type(model).__name__: lambda model=model: model.fit(X, y) for model in models} | {
    "a failing fit": lambda: rf.LADRegressor().fit(X_with_nan, y),
    "mann_kendall": lambda: rf.mann_kendall(y),
    "siegelslopes": lambda: rf.siegelslopes(y),
    "lowess": lambda: rf.lowess(y, X[:, 0]),
    "hampel": lambda: rf.hampel(y, 3),
    "sigma_clipped_stats": lambda: stats.sigma_clipped_stats(X, axis=0),
    "qn_scale": lambda: stats.qn_scale(X),
    "geometric_median": lambda: rf.geometric_median(X),
    "cvar": lambda: rf.cvar(y, 0.5, return_grad=True),
    "chi2_dro": lambda: rf.chi2_dro(y, 0.5, 0.1, return_grad=True),
}


def measure_allocated_bytes(call, count):
    for _ in range(count):
        with contextlib.suppress(ValueError):
            call()
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


tracemalloc.start()
for name, call in calls.items():
    before = measure_allocated_bytes(call, 1000)  # This run fills the caches.
    growth = measure_allocated_bytes(call, 10_000) - before
    print(f"{name:20}{growth:8} bytes", flush=True)
    # The smallest Python object takes 16 bytes.
    assert growth < 8 * 10_000, f"{name} leaks"
