"""The tests that SciPy, statsmodels and astropy install, run on robustfast's functions."""

import inspect

import numpy as np
import pytest
from astropy.stats.tests import test_biweight, test_sigma_clipping
from scipy.stats.tests import test_correlation, test_stats
from statsmodels.robust.tests import test_scale
from statsmodels.stats.tests import test_statstools

from robustfast import stats
from tests.installed import collect_installed_tests

# These expect the warnings of statsmodels' fast algorithm, or its results on degenerate samples.
FAST_MEDCOUPLE_TESTS = {
    "test_medcouple_consistency_fast_vs_legacy",
    "test_medcouple_even_hcount_regression",
    "test_medcouple_int",
    "test_medcouple_nonzero",
    "test_medcouple_r_reference_majority_tied",
    "test_medcouple_r_reference_ties",
    "test_medcouple_short_input",
    "test_medcouple_symmetric",
}


def collect_relevant_tests(source, excluded_names=()):
    """Collect only the tests that call a function of `robustfast.stats`."""
    unrelated_names = {
        name
        for name, test in vars(source).items()
        if name.startswith("test_")
        and set(stats.__all__).isdisjoint(inspect.unwrap(test).__code__.co_names)
    }
    return collect_installed_tests(source, {*unrelated_names, *excluded_names})


TestInstalledBiweight = collect_relevant_tests(test_biweight)
TestInstalledSigmaClipping = collect_relevant_tests(test_sigma_clipping)
TestInstalledMad = collect_installed_tests(test_stats.TestMedianAbsDeviation)
TestInstalledTrimMean = collect_installed_tests(test_stats.TestTrimMean)
# These expect a renumbered default x after a masked value, and a NaN interval for tied data.
TestInstalledTheilslopes = collect_installed_tests(
    test_correlation.TestTheilslopes, {"test_mask", "test_degenerate"}
)
TestInstalledSiegelslopes = collect_installed_tests(test_correlation.TestSiegelslopes)
TestInstalledQn = collect_installed_tests(test_scale.TestQn)
TestInstalledQnAxes = collect_installed_tests(test_scale.TestQnAxes)
TestInstalledMedcouple = collect_relevant_tests(test_statstools.TestStattools, FAST_MEDCOUPLE_TESTS)

# SciPy does not warn about a constant x.
pytestmark = pytest.mark.filterwarnings("ignore:All `x` coordinates are identical")


@pytest.fixture
def xp():
    return np
