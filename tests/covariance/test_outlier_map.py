"""`OutlierMapDisplay`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from robustfast import LADRegressor, MinCovDet, MMRegressor
from robustfast.outliers import OutlierMapDisplay


def make_data():
    """Row 0 is a vertical outlier, row 1 a good leverage point and row 2 a bad one."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(200, 2))
    X[1:3] += 8
    y = X.sum(axis=1) + rng.uniform(-0.1, 0.1, 200)
    y[[0, 2]] += 1
    return X, y


def create_display(model, X, y, **options):
    return OutlierMapDisplay.from_estimator(model, X, y, ax=Figure().subplots(), **options)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, np.ndarray.tolist, sparse.csr_array])
def test_coordinates_cutoffs_and_labels(convert):
    X, y = make_data()
    model = MMRegressor().fit(X, y)
    display, residuals = create_display(model, convert(X), y, max_labels=3), y - model.predict(X)
    distances = np.sqrt(MinCovDet(random_state=0).fit(X).dist_)
    scale = np.median(abs(residuals)) / stats.norm.ppf(0.75)
    assert_allclose(display.scatter_.get_offsets(), np.c_[distances, residuals / scale])
    assert_allclose(display.lines_[0].get_xdata(), np.sqrt(stats.chi2.ppf(0.975, 2)))
    assert [line.get_ydata()[0] for line in display.lines_[1:]] == [-2.5, 2.5]
    assert {label.get_text() for label in display.annotations_} == {"0", "1", "2"}
    assert display.ax_.get_xscale() == display.ax_.get_yscale() == "linear"


def test_pipeline_with_categories():
    X, y = make_data()
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(kind=list("uvww") * 50)
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    display = create_display(make_pipeline(encoder, MMRegressor()).fit(frame, y), frame, y)
    assert np.flatnonzero(display.distances > display.distance_cutoff).tolist() == [1, 2]
    assert display.distance_cutoff == pytest.approx(np.sqrt(stats.chi2.ppf(0.975, 4)))


def test_distances_are_those_of_a_numeric_X_for_any_pipeline():
    X, y = make_data()
    pipeline = make_pipeline(SplineTransformer(), Ridge())
    for model in pipeline, GridSearchCV(pipeline, {}, cv=2):
        display = create_display(model.fit(X, y), X, y)
        assert display.distances**2 == pytest.approx(MinCovDet(random_state=0).fit(X).dist_)


@pytest.mark.filterwarnings("ignore::robustfast.exceptions.LeverageWarning")
def test_exact_fit_has_finite_residuals_on_a_logarithmic_axis():
    X = make_data()[0]
    y = X.sum(axis=1) + (np.arange(200) == 0)
    display = create_display(LADRegressor().fit(X, y), X, y)
    assert np.flatnonzero(abs(display.residuals) > 2.5).tolist() == [0]
    assert np.isfinite(display.residuals).all()
    assert display.ax_.get_yscale() == "symlog"


def test_invalid_target():
    X, y = make_data()
    model = MMRegressor().fit(X, y)
    with pytest.raises(ValueError, match="each of the 200 rows of X; got 199"):
        create_display(model, X, y[1:])
    with pytest.raises(ValueError, match="y contains NaN"):
        create_display(model, X, np.r_[np.nan, y[1:]])
