"""Agreement with statsmodels, and its installed tests run on robustfast's function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.nonparametric.smoothers_lowess import lowess as statsmodels_lowess
from statsmodels.nonparametric.tests import test_lowess as installed_tests

from robustfast import lowess
from tests.installed import collect_installed_tests

TestInstalledFunctions = collect_installed_tests(installed_tests)
TestInstalledLowess = collect_installed_tests(installed_tests.TestLowess)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("option", ["default", "unsorted", "delta", "xvals"])
def test_random_series_match_statsmodels(option, seed):
    rng = np.random.default_rng(seed)
    point_count = int(np.exp(rng.uniform(np.log(25), np.log(900))))
    x = rng.uniform(0, 10, point_count).round(rng.choice([1, 2, 15]))
    y = np.sin(x) + 0.3 * rng.standard_t(3, point_count)
    if seed % 2:
        x[rng.integers(point_count, size=2)] = np.nan, -np.inf
        y[rng.integers(point_count, size=2)] = np.nan, np.inf
    options = {"frac": rng.uniform(max(20 / point_count, 0.06), 1), "it": seed % 5} | {
        "default": {},
        "unsorted": {"return_sorted": False},
        "delta": {"delta": rng.choice([0.05, 0.5, 20])},
        "xvals": {"xvals": np.r_[rng.uniform(-1, 11, 40), x[:5], x[:2], np.nan]},
    }[option]
    expected = statsmodels_lowess(y, x, **options)
    assert_allclose(lowess(y, x, **options), expected, rtol=0, atol=1e-9, strict=True)


@pytest.mark.parametrize("point_count", [2, 3, 4, 10, 50])
@pytest.mark.parametrize("neighbor_count", [0, 2, 3])
def test_shortest_windows_match_statsmodels(point_count, neighbor_count):
    x, y = np.random.default_rng(point_count).normal(size=(2, point_count))
    frac = min(neighbor_count / point_count, 1)
    assert_allclose(lowess(y, x, frac), statsmodels_lowess(y, x, frac), rtol=0, atol=1e-9)


@pytest.mark.parametrize("it", [1, 3])
@pytest.mark.parametrize("kind", ["shifted", "lognormal", "step", "growth", "mostly zero"])
def test_skewed_series_are_not_treated_as_fill_values(kind, it):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 10, 400), rng.normal(size=400)
    y = {
        "shifted": noise + 30 * (rng.random(400) < 0.15),
        "lognormal": np.exp(2 * noise),
        "step": noise + 200 * (x > 7),
        "growth": np.exp(x) + 100 * noise * (x > 4),
        "mostly zero": np.maximum(noise - 0.3, 0),
    }[kind]
    assert_allclose(lowess(y, x, 0.5, it), statsmodels_lowess(y, x, 0.5, it), rtol=1e-9, atol=1e-9)
