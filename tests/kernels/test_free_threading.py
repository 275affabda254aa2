"""The kernels run in several Python threads at once, and leave the GIL disabled."""

import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import robustfast as rf
from robustfast import stats
from tests.datasets import make_regression_data
from tests.processes import run_python


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_importing_the_kernels_leaves_the_gil_disabled():
    code = """
import importlib, pkgutil, sys
from robustfast import _kernels
for module in pkgutil.iter_modules(_kernels.__path__):
    importlib.import_module(f"robustfast._kernels.{module.name}")
print("robustfast._kernels.huber" in sys.modules, sys._is_gil_enabled())
"""
    assert run_python(code, prelude="") == "True False"


def test_concurrent_calls_on_shared_arrays_match_a_serial_call():
    X, y = make_regression_data(2000, 4)

    def run_kernel_families(_):
        regressors = [rf.HuberRegressor(), rf.LADRegressor()] + [
            regressor(random_state=0)
            for regressor in (rf.MMRegressor, rf.RANSACRegressor, rf.TheilSenRegressor)
        ]
        results = [regressor.fit(X, y).predict(X) for regressor in regressors] + [
            rf.MinCovDet(random_state=0).fit(X).covariance_,
            rf.theilslopes(y, X[:, 0]).slope,
            rf.geometric_median(X),
            rf.cvar(y, 0.1),
            rf.lowess(y, X[:, 0]),
            rf.hampel(y, 5)[0],
            stats.sigma_clipped_stats(y),
            stats.qn_scale(y),
        ]
        return [np.asarray(result).tobytes() for result in results]

    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(run_kernel_families, range(8)))
    assert results == [run_kernel_families(0)] * 8
