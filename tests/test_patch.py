"""`patch` and `python -m robustfast`. `tests/installed.py` runs the libraries' tests under it."""

import copy
import pickle
import subprocess
import sys
from pkgutil import resolve_name
from types import ModuleType

import joblib
import numpy as np
import pytest
from astropy import stats as astropy_stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import covariance, linear_model
from sklearn.base import clone

import robustfast
from robustfast import _patch, patch, unpatch
from tests.datasets import make_line_data

PATHS = [
    f"{module}:{name}" for (module, _), names in _patch.REPLACED_NAMES.items() for name in names
]
ESTIMATOR_PATHS = [path for path in PATHS if path.startswith("sklearn")]


@pytest.fixture(autouse=True)
def _undo_patches():
    yield
    unpatch()


def is_patched():
    return linear_model.HuberRegressor is robustfast.HuberRegressor


def fit_estimator(cls):
    X, y = make_line_data()
    X = np.c_[X, np.random.default_rng(0).normal(size=len(X))]
    estimator = cls()
    if hasattr(estimator, "random_state"):
        estimator.set_params(random_state=0)
    return estimator.fit(X, y), X, y


def compute_output(estimator, X):
    return getattr(estimator, "mahalanobis" if hasattr(estimator, "dist_") else "predict")(X)


def test_every_public_and_defining_module_is_patched_and_restored():
    paths = [*PATHS, "statsmodels.api:nonparametric.lowess"]
    paths += [f"{resolve_name(path).__module__}:{path.partition(':')[2]}" for path in PATHS]
    originals = [resolve_name(path) for path in paths]
    with patch():
        for path, original in zip(paths, originals, strict=True):
            replacement, name = resolve_name(path), original.__name__
            assert replacement is not original
            if not name.startswith("sigma_clip"):
                module = robustfast if name in robustfast.__all__ else robustfast.stats
                assert replacement is getattr(module, name)
    assert [resolve_name(path) for path in paths] == originals


def test_nested_and_overlapping_calls():
    with patch():
        with patch():
            assert is_patched()
        assert is_patched()
    assert not is_patched()
    first, second = patch(), patch()
    first.undo()
    first.undo()
    assert is_patched()
    second.undo()
    assert not is_patched()
    patch(), patch()
    unpatch()
    assert not is_patched()
    with pytest.raises(KeyError), patch():
        raise KeyError
    assert not is_patched()


def create_module(monkeypatch, name, source):
    module = ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    exec(source, vars(module))
    return module


def test_bindings_of_other_modules(monkeypatch):
    source = "from sklearn.linear_model._huber import HuberRegressor as Model"
    original = linear_model.HuberRegressor
    early = create_module(monkeypatch, "early", source)
    explicit = create_module(monkeypatch, "explicit", "from robustfast import HuberRegressor")
    with patch():
        late = create_module(monkeypatch, "sklearn.late", source)
        assert early.Model is late.Model is robustfast.HuberRegressor
    assert early.Model is late.Model is original
    assert explicit.HuberRegressor is robustfast.HuberRegressor


def test_existing_subclass_keeps_its_base(monkeypatch):
    source = """
from sklearn.linear_model import HuberRegressor
class Model(HuberRegressor):
    def fit(self, X, y):
        return HuberRegressor.fit(self, X, y)
"""
    model_class = create_module(monkeypatch, "subclassing", source).Model
    expected = fit_estimator(model_class)[0].coef_
    with patch():
        assert_array_equal(fit_estimator(model_class)[0].coef_, expected)


def test_missing_library_is_skipped(monkeypatch):
    monkeypatch.setattr(_patch, "_load_substitutions", _patch._load_substitutions.__wrapped__)
    monkeypatch.setitem(sys.modules, "astropy", None)
    original = astropy_stats.biweight_scale
    with patch():
        assert is_patched()
        assert astropy_stats.biweight_scale is original


@pytest.mark.parametrize("path", ESTIMATOR_PATHS)
def test_estimator_from_the_patch_works_without_it(path):
    with patch():
        estimator, X, y = fit_estimator(resolve_name(path))
        stored, expected = pickle.dumps(estimator), compute_output(estimator, X)
    loaded = pickle.loads(stored)
    assert type(loaded).__module__.startswith("robustfast")
    assert isinstance(loaded, resolve_name(path))
    assert_array_equal(compute_output(loaded, X), expected)
    assert_array_equal(compute_output(clone(loaded).fit(X, y), X), expected)


@pytest.mark.parametrize("path", ESTIMATOR_PATHS)
def test_original_estimator_works_under_the_patch(path):
    original, X, y = fit_estimator(resolve_name(path))
    stored, expected = pickle.dumps(original), compute_output(original, X)
    with patch():
        loaded = pickle.loads(stored)
        assert isinstance(loaded, resolve_name(path))
        assert_allclose(compute_output(loaded, X), expected)
        assert_allclose(compute_output(copy.deepcopy(loaded), X), expected)
        assert type(clone(loaded).fit(X, y)) is resolve_name(path)
        assert_array_equal(compute_output(clone(original).fit(X, y), X), expected)
        stored = pickle.dumps(original)
        copies = [pickle.loads(stored), copy.copy(original), copy.deepcopy(original)]
    for duplicate in *copies, pickle.loads(stored):
        assert type(duplicate) is type(original)
        assert_array_equal(compute_output(duplicate, X), expected)


def test_original_pickles_keep_their_settings():
    names = ["HuberRegressor", "QuantileRegressor", "TheilSenRegressor", "RANSACRegressor"]
    stored = pickle.dumps([getattr(linear_model, name)() for name in names])
    with patch():
        huber, quantile, theil_sen, ransac = pickle.loads(stored)
        assert linear_model.QuantileRegressor().alpha == 0
    assert (huber.alpha, quantile.alpha, theil_sen.method) == (1e-4, 1, "spatial_median")
    assert (ransac.residual_threshold, ransac.max_trials) == ("mad", 100)


def test_original_covariance_pickle_without_precision():
    original, X, _ = fit_estimator(lambda: covariance.EllipticEnvelope(store_precision=False))
    stored = pickle.dumps(original)
    with patch():
        loaded = pickle.loads(stored)
    assert_array_equal(loaded.predict(X), original.predict(X))
    assert_allclose(loaded.correct_covariance(X), original.correct_covariance(X))


@pytest.mark.parametrize("options", [{"grow": 1}, {"stdfunc": np.nanvar}])
def test_refused_clipping_arguments_go_to_astropy(options):
    values = np.r_[np.sin(np.arange(30)), 50]
    expected = astropy_stats.sigma_clipped_stats(values, **options)
    with patch():
        assert astropy_stats.sigma_clipped_stats(values, **options) == expected
        # Only robustfast rejects a negative sigma.
        with pytest.raises(ValueError, match="sigma"):
            astropy_stats.sigma_clipped_stats(values, sigma=-1)


def test_joblib_workers_follow_the_patch():
    def get_class_module():
        # An unpatched worker has not imported scikit-learn, which saves seconds.
        module = sys.modules.get("sklearn.linear_model")
        return module and module.HuberRegressor.__module__

    def run_in_worker():
        return joblib.Parallel(n_jobs=2)([joblib.delayed(get_class_module)()])[0]

    replacement_module = robustfast.HuberRegressor.__module__
    assert run_in_worker() != replacement_module
    with patch():
        assert run_in_worker() == replacement_module
    assert run_in_worker() != replacement_module


SCRIPT = """
import multiprocessing, sys
from sklearn.linear_model import QuantileRegressor
import atexit, os, pickle, sibling

def print_alpha():
    print(QuantileRegressor(quantile=0.5).fit([[0], [1], [2]], [0, 1, 2]).alpha)

if __name__ == "__main__":
    print(sys.argv[1:], flush=True)
    if "--spawn" in sys.argv:
        multiprocessing.get_context("spawn").Process(target=print_alpha).start()
    else:
        print_alpha()
    assert os.path.isabs(__file__)
    atexit.register(pickle.dumps, print_alpha)
    sys.exit(3)
"""


def run_module(directory, *arguments):
    command = [sys.executable, "-m", "robustfast", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("is_module", [False, True])
def test_command_runs_the_program(tmp_path, is_module):
    (tmp_path / "program.py").write_text(SCRIPT)
    (tmp_path / "sibling.py").touch()
    arguments = ["-h", "--", "-m", "x"] if is_module else ["--spawn", "-m", "x"]
    if is_module:
        result = run_module(tmp_path, "-m", "program", *arguments)
    else:
        result = run_module(tmp_path.parent, f"{tmp_path.name}/program.py", *arguments)
    assert (result.stdout, result.stderr, result.returncode) == (f"{arguments}\n0.0\n", "", 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "is required"),
        (["missing.py"], "'missing.py' does not exist"),
        (["-m", "missing.child"], "'missing.child' does not exist"),
    ],
)
def test_command_rejects_a_missing_program(tmp_path, arguments, message):
    result = run_module(tmp_path, *arguments)
    assert result.returncode == 2
    assert message in result.stderr
