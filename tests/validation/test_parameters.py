"""Checks of scalar parameters, and the types of fitted scalar attributes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression

import robustfast as rf
from robustfast.outliers import IQRDetector
from tests.validation.inputs import DAYS, ESTIMATORS, NOISE


@pytest.mark.parametrize("name", ["huber", "m", "mm", "lts"])
def test_scale_is_a_numpy_scalar(name):
    assert type(ESTIMATORS[name]().fit(DAYS[:, None], NOISE).scale_) is np.float64


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if "ransac" not in name])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_intercept_is_a_numpy_scalar(name, fit_intercept):
    model = ESTIMATORS[name]().set_params(fit_intercept=fit_intercept).fit(DAYS[:, None], NOISE)
    assert type(model.intercept_) is type(LinearRegression().fit(DAYS[:, None], NOISE).intercept_)


@pytest.mark.parametrize(("fitted_columns", "columns"), [(None, [0]), ([1], None), ([1], [0])])
def test_detector_ignores_parameters_set_after_fit(fitted_columns, columns):
    X = np.c_[DAYS, DAYS == 0] if fitted_columns else np.c_[DAYS, NOISE]
    detector = IQRDetector(columns=fitted_columns).fit(X)
    expected = detector.decision_function(X)
    detector = pickle.loads(pickle.dumps(detector.set_params(columns=columns, factor=0)))
    assert_array_equal(detector.decision_function(X), expected)


@pytest.mark.parametrize("period", [40, 41, 10**30])
def test_period_must_be_less_than_the_length(period):
    with pytest.raises(ValueError, match=rf"length of the series, 40,.* period={period}\."):
        rf.mann_kendall(np.c_[DAYS, NOISE], period=period, axis=0)
    assert rf.mann_kendall(DAYS, period=39).slope == 39**2


@pytest.mark.parametrize("function", [rf.theilslopes, rf.siegelslopes, rf.mann_kendall])
def test_invalid_axis_is_named(function):
    for axis in 1.0, 0.0, "0", (0, 1.0):
        with pytest.raises(TypeError, match="axis must be an integer") as error:
            function(NOISE, axis=axis)
        assert repr(axis) in str(error.value)
    for axis in 1, 10**30:
        with pytest.raises(np.exceptions.AxisError, match=f"axis.{axis} is out of bounds"):
            function(NOISE, axis=axis)
    assert function(NOISE, axis=np.array(0)) == function(NOISE)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rf.QuantileRegressor(quantile=np.array(0.5)), r"quantile must be .* not array\(0.5\)"),
        (IQRDetector(columns=np.array(0)), r"columns must be .* not array\(0\)"),
    ],
)
def test_zero_dimensional_parameter_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(DAYS[:, None], NOISE)


def test_huge_iteration_limit_is_accepted():
    points = np.c_[DAYS, NOISE]
    assert_array_equal(rf.geometric_median(points, max_iter=10**30), rf.geometric_median(points))
