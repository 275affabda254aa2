"""Thread counts, forks, signals and import order. Most tests need a new interpreter."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import robustfast
from robustfast import _kernels
from robustfast._kernels.cpu import get_openmp_version, get_supported_levels
from robustfast._threads import get_thread_count
from tests.datasets import make_regression_data
from tests.processes import PRELUDE, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and CPU affinity")
needs_openmp = pytest.mark.skipif(not get_openmp_version(), reason="needs OpenMP")

DIGEST = """
import hashlib, pickle
from scipy import sparse
digest = hashlib.sha256()
for shape in [(200_000, 3), (60_000, 12, "rare", "integer"), (7000, 150), (150, 900),
              (20_000, 6, "correlated"), (30_000, 40, "sparse")]:
    X, y = make_regression_data(*shape)
    y = y.round(6)  # BLAS computed y, and its last bits depend on the thread count.
    X = sparse.csr_array(X) if "sparse" in shape else X
    for model in rf.HuberRegressor(), rf.LADRegressor(), rf.QuantileRegressor(alpha=0.01):
        digest.update(pickle.dumps(vars(model.fit(X, y, 1 + np.arange(len(y)) % 3))))
from tests.datasets import SERIES_KINDS, make_series_data
for kind in SERIES_KINDS:
    x, y = make_series_data(30_000, kind)
    digest.update(pickle.dumps([rf.mann_kendall(y, x), rf.siegelslopes(y, x, "separate")]))
    digest.update(pickle.dumps(rf.mann_kendall(y.reshape(-1, 30))))
X, y = make_regression_data(300_000, 4, "rare")
digest.update(rf.TheilSenRegressor(random_state=0).fit(X, y.round(6)).coef_.tobytes())
for options in [{}, {"residual_threshold": "auto", "local_optimization": True}]:
    model = rf.RANSACRegressor(random_state=0, **options).fit(X, y.round(6))
    digest.update(pickle.dumps([model.estimator_.coef_, model.inlier_mask_, model.n_trials_]))
for model in rf.MRegressor(), rf.MMRegressor(random_state=0), rf.LTSRegressor(random_state=0):
    digest.update(pickle.dumps(vars(model.fit(X, y.round(6)))))
digest.update(rf.QuantileRegressor(quantile=[0.4, 0.5, 0.6], alpha=0).fit(X, y.round(6)).coef_)
for risk in rf.cvar, rf.chi2_dro:
    digest.update(pickle.dumps(risk(X[:, 0], 0.3, 0.1, return_grad=True)))
for shape in [(-1, 4), (-1, 20, 6), (20, -1)]:
    digest.update(rf.geometric_median(X.reshape(shape)).tobytes())
print(digest.hexdigest())
"""


def test_same_bits_on_any_thread_count():
    code = DIGEST + "rf.show_config()"
    environment = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
    outputs = {n: run_python(code, OMP_NUM_THREADS=n, **environment) for n in "125"}
    assert len({output.split()[0] for output in outputs.values()}) == 1
    assert [output[-1] for output in outputs.values()] == list(
        "125" if get_openmp_version() else "111"
    )


def test_threadpoolctl_limits_threads():
    with threadpool_limits(1, user_api="openmp"):
        assert get_thread_count() == 1


def test_fits_in_python_threads_leave_the_blas_limit():
    X, y = make_regression_data(60, 200)
    with threadpool_limits(2, user_api="blas"):
        robustfast.LADRegressor().fit(X, y)
        expected = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: robustfast.LADRegressor().fit(X, y), range(40)))
        assert threadpool_info() == expected


def test_cpu_quota_limits_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert run_python("rf.show_config()", LOKY_MAX_CPU_COUNT="1").split()[-2:] == ["threads:", "1"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_does_not_hang():
    code = """
import multiprocessing
X, y = make_regression_data(100_000, 10)
def fit(_): return rf.HuberRegressor().fit(X, y).scale_
expected = fit(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(fit, [0]).get(60) == [expected])
"""
    assert run_python(code, OMP_NUM_THREADS="2") == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_handler_is_registered_before_any_lazy_import():
    code = """
import multiprocessing, torch
torch.rand(2_000_000).exp()  # This starts the OpenMP threads, which robustfast shares.
def compute_risk(_): return rf.cvar(np.ones(2_000_000), 0.5)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(compute_risk, [0]).get(60))
"""
    assert run_python(code, OMP_NUM_THREADS="2") == "[1.0]"


@linux_only
def test_import_after_a_fork_does_not_hang():
    code = """
import multiprocessing, numpy, torch
torch.rand(2_000_000).exp()
def compute_risk(_):
    import robustfast
    return robustfast.cvar(numpy.ones(2_000_000), 0.5)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(compute_risk, [0]).get(60))
"""
    assert run_python(code, prelude="", OMP_NUM_THREADS="2") == "[1.0]"


@linux_only
@needs_openmp
@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_workers_keep_their_threads(start_method):
    code = f"""
import multiprocessing
from robustfast._threads import get_thread_count
rf.cvar(np.ones(2_000_000), 0.5)
multiprocessing.set_forkserver_preload(["robustfast"])
with multiprocessing.get_context("{start_method}").Pool(1) as pool:
    print(pool.apply(get_thread_count))
"""
    assert run_python(code, OMP_NUM_THREADS="2") == "2"


@linux_only
def test_bound_threads_are_all_used(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    expected = len(os.sched_getaffinity(0)) if get_openmp_version() else 1
    assert run_python("rf.show_config()", OMP_PROC_BIND="true").split()[-1] == str(expected)


@linux_only
def test_affinity_set_after_a_call_limits_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = """
import os
rf.cvar(np.ones(10), 0.5)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
rf.show_config()
"""
    assert run_python(code).split()[-2:] == ["threads:", "1"]


def test_variable_set_after_importing_torch_limits_threads():
    prelude = "import os, torch\nos.environ['OMP_NUM_THREADS'] = '1'\n" + PRELUDE
    assert run_python("rf.show_config()", prelude=prelude, OMP_NUM_THREADS="2").split()[-1] == "1"


@pytest.mark.parametrize("torch_first", [True, False])
def test_torch_does_not_change_results_or_thread_count(torch_first):
    code = """
import torch
X, y = make_regression_data(100_000, 10)
first = rf.HuberRegressor().fit(X, y).scale_
torch.ones(500, 500) @ torch.ones(500, 500)
print(rf.HuberRegressor().fit(X, y).scale_ == first, torch.get_num_threads())
"""
    threads = run_python("print(torch.get_num_threads())", prelude="import torch")
    assert run_python(code, prelude="import torch\n" * torch_first + PRELUDE) == f"True {threads}"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("torch_first", [True, False])
def test_risks_in_a_forked_data_loader(torch_first):
    code = """
import torch, robustfast.torch
losses = torch.rand(500_000)
def compute_risk(_): return rf.torch.chi2_dro(losses, 0.5, 0.2)
expected = compute_risk(0)
loader = torch.utils.data.DataLoader(
    [0], collate_fn=compute_risk, num_workers=1, multiprocessing_context="fork", timeout=60
)
print(list(loader) == [expected])
"""
    assert (
        run_python(code, prelude="import torch\n" * torch_first + PRELUDE, OMP_NUM_THREADS="2")
        == "True"
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_ctrl_c_stops_ransac():
    code = """
import signal
model = rf.RANSACRegressor(max_trials=10**7, residual_threshold=0.01)
X, y = make_regression_data(20_000, 20)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    model.fit(X, y)
except KeyboardInterrupt:
    print(hasattr(model, "n_trials_"))
"""
    assert run_python(code) == "False"


def test_unknown_cpu_level_raises_import_error():
    code = "try: import robustfast\nexcept ImportError as error: print(error)"
    assert "'avx9000'" in run_python(code, prelude="", ROBUSTFAST_CPU_LEVEL="avx9000")


def test_show_config(capsys):
    robustfast.show_config()
    report = capsys.readouterr().out
    assert robustfast.__version__ in report
    assert f"CPU level:    {os.environ.get('ROBUSTFAST_CPU_LEVEL', _kernels.LEVEL)} " in report


@linux_only
def test_no_detected_level_exceeds_the_cpu():
    flags = Path("/proc/cpuinfo").read_text(encoding="utf-8").split()
    for level, flag in {"avx2": "avx2", "avx512": "avx512f"}.items():
        assert level not in get_supported_levels() or flag in flags
