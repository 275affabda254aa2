"""The tables, tests, bands and plots of a `Summary`."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from robustfast import MRegressor, QuantileRegressor, summary
from tests.datasets import make_line_data, make_regression_data

MARKUP_NAME = "<script>$a & \\b$</script>"


def summarize_line(name, model=None, **options):
    X, y = make_line_data()
    X = pd.DataFrame(X, columns=[name])
    return summary((model or MRegressor()).fit(X, y), X, y, **options)


def test_text_table():
    lines = str(summarize_line("distance", level=0.9)).splitlines()
    assert lines[0] == "MRegressor, 100 rows, bootstrap standard errors"
    assert lines[1].split() == ["coef", "stderr", "p-value", "5%", "95%"]
    assert lines[3].split()[:2] == ["distance", "1.99394"]
    assert len(set(map(len, lines[1:]))) == 1


def test_html_table_escapes_names():
    rows = ElementTree.fromstring(summarize_line(MARKUP_NAME)._repr_html_()).findall(".//tbody/tr")
    assert [cell.text for cell in rows[1]][:2] == [MARKUP_NAME, "1.99394"]


def test_frame_has_the_fields():
    table = summarize_line("distance")
    assert table.to_frame().index.tolist() == ["intercept", "distance"]
    for name, column in table.to_frame().items():
        assert_array_equal(column, getattr(table, name))


def test_wald_test_and_mean_band_match_least_squares():
    X, y = make_regression_data(3000, 3)
    table = summary(MRegressor(c=1e6).fit(X, y), X, y, cov="sandwich")
    fit = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC2", use_t=True)
    R = np.array([[0, 1, -1, 0], [1, 0, 0, 2]])
    value = R @ fit.params + [0.3, -0.2]
    actual, expected = table.wald(R, value), fit.f_test((R, value))
    assert_allclose(actual[:3], [expected.fvalue, expected.pvalue, 2], rtol=5e-3)
    bounds = fit.get_prediction(sm.add_constant(X)).conf_int().T
    assert_allclose(np.subtract(*table.interval(X)), np.subtract(*bounds), rtol=2e-3)


def test_bootstrap_tests_and_bands_agree_with_the_table():
    table = summarize_line("x")
    for value in table.low[1], table.high[1]:
        assert table.wald("x", value).pvalue == pytest.approx(0.05)
    assert table.wald([1, 0]).pvalue == pytest.approx(table.pvalue[0])
    bounds = table.interval(pd.DataFrame({"x": [0]}))
    assert_allclose(np.ravel(bounds), [table.low[0], table.high[0]])


def test_table_is_independent_of_later_fits_and_can_be_pickled():
    model, rows = MRegressor(), pd.DataFrame({"x": [1, 5]})
    table = summarize_line("x", model)
    expected = table.interval(rows, "observation")
    model.fit(*make_regression_data(30, 2))
    assert_array_equal(pickle.loads(pickle.dumps(table)).interval(rows, "observation"), expected)


@pytest.mark.parametrize(
    ("R", "value", "message"),
    [
        ([1, 0, 0], 0, "a column for each of the table's 2 rows"),
        ("z", 0, "'z', which is not in the table"),
        ([0, 0], 0, "no row of zeros"),
        ([[0, 1], [0, 2]], 0, "linearly independent"),
        ([0, 1], [1, 2], "value must be one finite number"),
    ],
)
def test_invalid_hypotheses_are_refused(R, value, message):
    with pytest.raises(ValueError, match=message):
        summarize_line("x").wald(R, value)


def test_plot_shows_the_intervals():
    table, figure = summarize_line(MARKUP_NAME), Figure()
    ax = table.plot(figure.subplots())
    figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == table.names
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0].T, [table.low, table.high])


def test_plot_of_quantiles_has_a_panel_for_each_coefficient():
    table, figure = summarize_line("x", QuantileRegressor(quantile=[0.6, 0.4, 0.999])), Figure()
    axes = table.plot(figure.subplots(2))
    figure.draw_without_rendering()
    assert [ax.get_title() for ax in axes] == table.names
    assert_allclose(axes[1].lines[0].get_ydata(), table.coef[[1, 0, 2], 1])
