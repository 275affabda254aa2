"""scikit-learn's estimator checks and installed tests, and the parity of the final estimates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import covariance
from sklearn.covariance.tests import test_elliptic_envelope, test_robust_covariance
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

from robustfast import EllipticEnvelope, MinCovDet
from tests.installed import collect_installed_tests

ESTIMATORS = [MinCovDet(), EllipticEnvelope()]
EXCLUDED_TESTS = {
    "test_mcd_increasing_det_warning",  # No step here increases the determinant.
    "test_fast_mcd_on_invalid_input",  # It tests a function that is not replaced.
}
TestInstalledMcd = collect_installed_tests(test_robust_covariance, EXCLUDED_TESTS)
TestInstalledEnvelope = collect_installed_tests(test_elliptic_envelope)

pytestmark = pytest.mark.filterwarnings("ignore:The covariance matrix .* is not full rank")


@pytest.fixture(params=[42, 0, 1])
def global_random_seed(request):
    return request.param


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_feature_names_and_parameter_validation(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    "options", [{}, {"assume_centered": True}, {"store_precision": False, "support_fraction": 1}]
)
def test_equal_subsets_give_equal_attributes_and_methods(options):
    X = np.random.default_rng(0).normal(size=(60, 3)) @ np.triu(np.ones((3, 3))) + 0.2
    X[:12] += 30
    options = {"support_fraction": 0.8, "random_state": 0} | options
    actual, expected = (
        cls(**options).fit(X) for cls in (EllipticEnvelope, covariance.EllipticEnvelope)
    )

    def assert_equal_attributes():
        for name, value in vars(expected).items():
            assert type(getattr(actual, name)) is type(value), name
            if value is not None:
                assert_allclose(getattr(actual, name), value, rtol=1e-9, err_msg=name)

    assert_equal_attributes()
    assert_allclose(actual.get_precision(), expected.get_precision())
    assert_allclose(actual.decision_function(X + 1), expected.decision_function(X + 1))
    assert_array_equal(actual.predict(X + 1), expected.predict(X + 1))
    assert_allclose(actual.error_norm(np.eye(3)), expected.error_norm(np.eye(3)))
    assert_allclose(MinCovDet.score(actual, X), covariance.MinCovDet.score(expected, X))
    assert_allclose(actual.correct_covariance(X), expected.correct_covariance(X))
    for pair in zip(actual.reweight_covariance(X), expected.reweight_covariance(X), strict=True):
        assert_allclose(*pair)
    assert_equal_attributes()
