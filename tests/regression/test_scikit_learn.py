"""scikit-learn's estimator checks, and its installed tests run on robustfast's classes."""

import pickle
from functools import partial

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.linear_model.tests import test_huber, test_quantile, test_ransac, test_theil_sen
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

from robustfast import (
    DOROClassifier,
    HuberRegressor,
    LADRegressor,
    LTSRegressor,
    MMRegressor,
    MRegressor,
    QuantileRegressor,
    RANSACRegressor,
    TheilSenRegressor,
)
from robustfast.adversarial import AdversarialClassifier
from robustfast.outliers import FilterThenFit, IQRDetector, TrimThenFit
from tests.datasets import make_line_data
from tests.installed import collect_installed_tests

ESTIMATORS = [
    HuberRegressor(),
    LADRegressor(),
    LTSRegressor(),
    MMRegressor(),
    MRegressor(),
    MRegressor("bisquare"),
    QuantileRegressor(),
    QuantileRegressor(alpha=0.01),
    RANSACRegressor(),
    RANSACRegressor(LinearRegression(), max_trials=100),
    RANSACRegressor(residual_threshold="auto", local_optimization=True, max_trials=100),
    AdversarialClassifier(0.05),
    AdversarialClassifier(0.05, loss="hinge", norm=2),
    AdversarialClassifier(0.05, method="augment", n_rounds=1),
    DOROClassifier(),
    FilterThenFit(LinearRegression()),
    FilterThenFit(LogisticRegression()),
    # Three checks expect outliers in data that lie entirely within the default fences.
    IQRDetector(factor=0.5),
    TrimThenFit(LinearRegression(), 0.02),
    TrimThenFit(LogisticRegression(), 1, 2),
    TheilSenRegressor(),
    TheilSenRegressor(method="standardized"),
]

EXCLUDED_TESTS = {
    "test_huber_max_iter",  # It expects the warning text of scikit-learn's L-BFGS solver.
    "test_incompatible_solver_for_sparse_input",  # It expects one solver to reject sparse X.
}

TestInstalledHuber = collect_installed_tests(test_huber, EXCLUDED_TESTS)
TestInstalledRansac = collect_installed_tests(test_ransac, EXCLUDED_TESTS)
TestInstalledTheilSen = collect_installed_tests(test_theil_sen, EXCLUDED_TESTS)


class TestInstalledQuantile(collect_installed_tests(test_quantile, EXCLUDED_TESTS)):
    @pytest.fixture(autouse=True)
    def _restore_default_alpha(self, monkeypatch):
        monkeypatch.setattr(test_quantile, "QuantileRegressor", partial(QuantileRegressor, alpha=1))


# scikit-learn's tests were not written to run with warnings as errors.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X_y_data = test_quantile.X_y_data


@pytest.fixture(params=[42, 0, 1])
def global_random_seed(request):
    return request.param


def get_expected_failures(estimator):
    if not isinstance(estimator, RANSACRegressor | FilterThenFit | TrimThenFit):
        return {}
    name = "check_sample_weight_equivalence_on_{}_data"
    return {
        name.format(kind): "repeating a row changes which rows are selected"
        for kind in ("dense", "sparse")
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_feature_names_and_parameter_validation(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    "model",
    [
        HuberRegressor(),
        LADRegressor(),
        MRegressor(),
        QuantileRegressor(),
        FilterThenFit(LADRegressor()),
        TrimThenFit(make_pipeline(LinearRegression()), 2),
    ],
)
def test_weights_are_routed_without_a_request(model):
    (X, y), weights = make_line_data(), np.arange(100.0) ** 4
    scaled_X = StandardScaler().fit_transform(X, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        expected = clone(model).fit(scaled_X, y, sample_weight=weights)
        pipeline = make_pipeline(StandardScaler(), clone(model)).fit(X, y, sample_weight=weights)
        assert_array_equal(pipeline.predict(X), expected.predict(scaled_X))
        assert pipeline.score(X, y, sample_weight=weights) == expected.score(scaled_X, y, weights)
        pipeline[-1].set_fit_request(sample_weight=False)
        pipeline.fit(X, y, sample_weight=weights)
        assert_array_equal(pipeline.predict(X), clone(model).fit(scaled_X, y).predict(scaled_X))


def test_classifier_requests_weights():
    (X, y), weights = make_line_data(), np.arange(100.0) ** 4
    labels = y > np.median(y)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(AdversarialClassifier(0.1)).fit(X, labels, sample_weight=weights)
    assert_array_equal(pipeline[-1].coef_, AdversarialClassifier(0.1).fit(X, labels, weights).coef_)


def test_pickles_hold_no_kernel_objects(regressor):
    assert b"_kernels" not in pickle.dumps(regressor().fit(*make_line_data()))
