"""Objects pickled by each release.

The files of 0.1.0 and 0.2.0 hold pairs of an estimator and its predictions. That of 0.2.1 holds the
result of `create_stored_objects` under that release, and the key "classifiers", which maps C to an
`AdversarialClassifier(0.1, C=C)` and its decision scores. That of 0.3.0 holds the results of
`create_many_fits`, `create_summary` and `create_series_results`, and the observation intervals of
that summary.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone, is_classifier

import robustfast
from robustfast.adversarial import AdversarialClassifier
from robustfast.evaluation import ContaminationDisplay, contamination_curve, wrong_units
from robustfast.torch import Chi2Loss, CVaRLoss
from tests.datasets import make_regression_data

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

X, y = make_regression_data(30, 2)
labels = y > np.median(y)


def load_pickle(release):
    return pickle.loads((Path(__file__).parent / "stored" / f"{release}.pickle").read_bytes())


def create_stored_objects():
    """Return the public objects that the earlier pickles lack, except for the classifiers."""
    corrupt = wrong_units(y=10, columns={0: 2})
    curve = contamination_curve(
        {"lad": robustfast.LADRegressor()}, X, y, corrupt, [0, 0.2], random_state=0
    )
    criterion = torch.nn.L1Loss(reduction="none")
    return {
        "summary": robustfast.summary(robustfast.MRegressor().fit(X, y), X, y),
        "theilslopes": robustfast.theilslopes(y),
        "siegelslopes": robustfast.siegelslopes(y),
        "mann_kendall": robustfast.mann_kendall(y),
        "curve": curve,
        "display": ContaminationDisplay(*curve, score_name="R²"),
        "wrong_units": corrupt,
        "cvar_loss": CVaRLoss(criterion, alpha=0.5, eps=0.1),
        "chi2_loss": Chi2Loss(criterion, alpha=0.5, eps=0.1),
    }


def create_many_fits():
    frame = pd.DataFrame(X, columns=["a", "b"])
    return robustfast.fit_many(robustfast.MRegressor(), frame, y, groups=["u", "v"] * 15)


def create_summary():
    return robustfast.summary(robustfast.QuantileRegressor(quantile=[0.4, 0.5]).fit(X, y), X, y)


def create_series_results():
    functions = robustfast.theilslopes, robustfast.siegelslopes, robustfast.mann_kendall
    results = {f.__name__: f(y, groups=["u", "v"] * 15) for f in functions}
    return results | {"hampel": robustfast.hampel(y, half_window=3)}


def assert_nested_close(actual, expected):
    """Compare tuples, dicts, attributes and leaves, recursively."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_nested_close(tuple(actual.values()), tuple(expected[key] for key in actual))
    elif isinstance(expected, tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_nested_close(actual_item, expected_item)
    elif hasattr(expected, "__dict__"):
        assert_nested_close(vars(actual), vars(expected))
    elif np.asarray(expected).dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-7)
    else:
        assert_equal(actual, expected)


@pytest.fixture(scope="module")
def stored_objects():
    return load_pickle("0.2.1")


@pytest.fixture(scope="module")
def current_objects():
    return create_stored_objects()


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_stored_estimators_predict_and_refit(release):
    frame = pd.DataFrame(X, columns=["a", "b"])
    for model, expected in load_pickle(release):
        assert_allclose(model.predict(frame), expected, rtol=1e-12)
        refitted = clone(model).fit(frame, labels if is_classifier(model) else y)
        assert vars(refitted).keys() == vars(model).keys()
        assert_allclose(refitted.predict(frame), expected, rtol=1e-3)


@pytest.mark.parametrize("name", ["theilslopes", "siegelslopes", "curve", "display"])
def test_stored_result_equals_current_result(stored_objects, current_objects, name):
    assert_nested_close(stored_objects[name], current_objects[name])


def test_summary_stored_without_covariance_keeps_its_table(stored_objects, current_objects):
    table = stored_objects["summary"]
    assert_allclose(table.coef, current_objects["summary"].coef, rtol=1e-7)
    assert_allclose(table.to_frame()["high"], table.coef + 1.959964 * table.stderr)
    assert table.title in str(table)
    assert table.title in table._repr_html_()
    with pytest.raises(ValueError, match="Call summary again"):
        table.wald("x0")


def test_stored_summary_gives_its_intervals_and_tests():
    stored = load_pickle("0.3.0")
    table = stored["summary"]
    assert_allclose(table.interval(X, "observation"), stored["summary_intervals"])
    assert_allclose(table.wald("x0").pvalue, table.pvalue[:, 1])


def test_stored_series_results_keep_their_fields_and_labels():
    actual, expected = load_pickle("0.3.0")["series"], create_series_results()
    assert_nested_close(actual, expected)
    assert actual["mann_kendall"].to_frame().index.tolist() == ["u", "v"]


def test_stored_trend_retains_its_separate_intercept(stored_objects, current_objects):
    expected = current_objects["mann_kendall"]._replace(intercept=robustfast.theilslopes(y)[1])
    assert_nested_close(stored_objects["mann_kendall"], expected)


@pytest.mark.parametrize("name", ["cvar_loss", "chi2_loss"])
def test_stored_loss_is_callable(stored_objects, current_objects, name):
    arguments = torch.tensor(y), torch.zeros(len(y))
    assert repr(stored_objects[name]) == repr(current_objects[name])
    assert stored_objects[name](*arguments) == current_objects[name](*arguments)


def test_stored_corruption_function_is_callable(stored_objects):
    actual = stored_objects["wrong_units"](np.ones((2, 2)), np.ones(2), np.array([True, False]))
    assert_equal(actual, ([[2, 1], [1, 1]], [10, 1]))


def test_stored_many_fits_predict():
    actual, expected = load_pickle("0.3.0")["many_fits"], create_many_fits()
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert_allclose(actual.predict(frame), expected.predict(frame), rtol=1e-6)
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())


def assert_same_classifier(actual, expected_scores):
    assert_allclose(actual.decision_function(X), expected_scores, atol=1e-6)
    assert_equal(actual.predict(X), expected_scores > 0)


def test_classifier_stored_with_default_C_refits_without_warning(stored_objects):
    model, expected_scores = stored_objects["classifiers"][1.0]
    assert model.get_params() == AdversarialClassifier(0.1).get_params()
    assert_same_classifier(model, expected_scores)
    assert_same_classifier(clone(model).fit(X, labels), expected_scores)


def test_classifier_stored_with_other_C_retains_it(stored_objects):
    model, expected_scores = stored_objects["classifiers"][0.25]
    assert model.get_params() == AdversarialClassifier(0.1, C=0.25).get_params()
    assert_same_classifier(model, expected_scores)
    with pytest.warns(FutureWarning, match="alpha=4.0"):
        assert_same_classifier(clone(model).fit(X, labels), expected_scores)
