"""The standard errors against references, their invariances, and the refusals."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from robustfast import (
    HuberRegressor,
    LADRegressor,
    LTSRegressor,
    MMRegressor,
    MRegressor,
    QuantileRegressor,
    TheilSenRegressor,
    summary,
)
from robustfast.exceptions import LeverageWarning
from tests.datasets import make_line_data, make_regression_data

MODELS = [
    HuberRegressor(), LADRegressor(), QuantileRegressor(quantile=0.8), MRegressor(),
    MRegressor("cauchy"), LTSRegressor(n_starts=20), MMRegressor(n_starts=20),
]  # fmt: skip
COVARIANCE_TYPES = ["iid", "sandwich", "cluster", "bootstrap"]
LEAST_SQUARES = MRegressor(c=1e6)


def fit_and_summarize(model, X, y, cov="auto", groups=None, weights=None, **options):
    groups = groups if cov == "cluster" else None
    model = clone(model).fit(X, y, weights)
    return summary(model, X, y, sample_weight=weights, cov=cov, groups=groups, **options)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("cov", "cov_type", "rtol"),
    [
        ("iid", "nonrobust", 1e-5),
        ("sandwich", "HC2", 1e-4),
        ("cluster", "cluster", 5e-3),
        ("bootstrap", "HC0", 0.05),
    ],
)
def test_quadratic_loss_matches_ols_standard_errors(cov, cov_type, rtol, fit_intercept):
    (X, y), groups = make_regression_data(2000, 3, "correlated"), np.arange(2000) % 17
    model = clone(LEAST_SQUARES).set_params(fit_intercept=fit_intercept)
    table = fit_and_summarize(model, X, y, cov, groups, n_boot=2000)
    expected = sm.OLS(y, sm.add_constant(X) if fit_intercept else X).fit(
        cov_type=cov_type, cov_kwds={"groups": groups} if cov == "cluster" else None
    )
    assert_allclose(table.stderr, expected.bse, rtol=rtol)
    assert_allclose(table.cov, expected.cov_params(), atol=2 * rtol * expected.bse.max() ** 2)
    if cov != "bootstrap":
        distribution = stats.t(table.df, expected.params, table.stderr)
        assert_allclose([table.low, table.high], distribution.interval(0.95), rtol=1e-5)
        tails = np.minimum(distribution.cdf(0), distribution.sf(0))
        assert_allclose(table.pvalue, 2 * tails, rtol=1e-5)


def test_two_groups_have_the_degrees_of_freedom_of_the_small_one():
    y, X = np.random.default_rng(0).normal(size=5000), (np.arange(5000) < 12)[:, None]
    assert fit_and_summarize(LEAST_SQUARES, X, y, "sandwich").df[1] == pytest.approx(11, abs=0.5)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_bootstrap_agrees_with_the_sandwich_under_skewed_noise(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1))
    y = X[:, 0] + rng.normal(size=3000) + 4 * (rng.random(3000) < 0.2) * (model is not MODELS[2])
    expected = fit_and_summarize(model, X, y, "sandwich").stderr
    assert_allclose(fit_and_summarize(model, X, y, "bootstrap").stderr, expected, rtol=0.25)


@pytest.mark.parametrize(
    ("row_count", "is_clustered", "is_discrete", "expected"),
    [
        (100, False, False, "bootstrap"),
        (5000, False, False, "sandwich"),
        (5000, True, False, "cluster"),
        (200_000, False, True, "bootstrap"),
    ],
)
def test_auto_reports_its_method(row_count, is_clustered, is_discrete, expected):
    X, y = np.random.default_rng(0).normal(size=(2, row_count, 1)).round(0 if is_discrete else 9)
    groups, y = np.arange(row_count) % 40 if is_clustered else None, y[:, 0]
    table = summary(LADRegressor().fit(X, y), X, y, groups=groups, n_boot=20)
    assert table.method == expected
    assert expected in table.title


@pytest.mark.parametrize("value", [15, 1e37, 1e300])
@pytest.mark.parametrize("cov", COVARIANCE_TYPES)
@pytest.mark.filterwarnings("ignore::robustfast.exceptions.LeverageWarning")
def test_rejected_leverage_points_do_not_change_standard_errors(value, cov):
    (X, y), groups = make_regression_data(400, 2), np.arange(400) % 50
    y[:10] += 1000
    expected = fit_and_summarize(MODELS[-1], X, y, cov, groups).stderr
    X[:10, 0] = value
    actual = fit_and_summarize(MODELS[-1], X, y, cov, groups).stderr
    # The refits stop at a tolerance, from a LAD start that those rows move.
    assert_allclose(actual, expected, rtol=0.02 if cov == "bootstrap" else 1e-3)
    if value > 15:
        with pytest.raises(ValueError, match="fill value"):
            fit_and_summarize(LADRegressor(), X, y, cov, groups)


@pytest.mark.parametrize("model", MODELS[:-2] + MODELS[-1:], ids=repr)
@pytest.mark.parametrize("cov", COVARIANCE_TYPES)
def test_frequency_weights_equal_repeated_rows(model, cov):
    (X, y), counts, groups = make_regression_data(201, 2), np.arange(201) % 4, np.arange(201) % 21
    repeated = X.repeat(counts, 0), y.repeat(counts), cov, groups.repeat(counts)
    expected = fit_and_summarize(model, *repeated, n_boot=1000)
    actual = fit_and_summarize(
        model, sparse.csr_array(X), y, cov, groups, counts, weight_kind="frequency", n_boot=1000
    )
    assert_allclose(actual.stderr, expected.stderr, rtol=0.15 if cov == "bootstrap" else 1e-5)
    assert_allclose(actual.df, expected.df, rtol=1e-3)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("cov", COVARIANCE_TYPES)
def test_scale_of_sampling_weights_does_not_matter(model, cov):
    (X, y), groups = make_regression_data(201, 2), np.arange(201) % 21
    weights = np.random.default_rng(0).uniform(500, 3000, 201)
    expected = fit_and_summarize(model, X, y, cov, groups, weights)
    actual = fit_and_summarize(model, X, y, cov, groups, weights / 2**20)
    assert_allclose([actual.low, actual.high], [expected.low, expected.high], rtol=1e-6)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("cov", "rtol"), [("sandwich", 1e-4), ("bootstrap", 0.02)])
def test_equivariance_with_fill_value_in_y(model, cov, rtol):
    X, y = make_regression_data(201, 1)
    y[0] = 1e3
    expected = fit_and_summarize(model, X, y, cov)
    y[0] = 1e100
    actual = fit_and_summarize(model, X + 1e7, y * 1e200, cov)
    assert actual.stderr[1] == pytest.approx(expected.stderr[1] * 1e200, rel=rtol)
    widths = np.subtract(*actual.interval(X[:5] + 1e7)), np.subtract(*expected.interval(X[:5]))
    # The degrees of freedom of a fitted value depend slightly on the origin of X.
    assert_allclose(widths[0] / 1e200, widths[1], rtol=0.03)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_many_fill_values_in_y_act_as_ordinary_outliers(model):
    X, y = make_regression_data(400, 2)
    y[:20] = 1e4
    expected = fit_and_summarize(model, X, y).stderr
    y[:20] = 9.97e36
    assert_allclose(fit_and_summarize(model, X, y).stderr, expected, rtol=0.02)


def test_one_dominant_row_in_a_large_table_selects_the_bootstrap():
    X, y = make_regression_data(50_000, 5)
    X[0, 0] = 200
    with warnings.catch_warnings(action="ignore", category=LeverageWarning):
        assert fit_and_summarize(HuberRegressor(), X, y, n_boot=20).method == "bootstrap"


def test_transformer_without_feature_names_gets_default_ones():
    X, y = make_regression_data(100, 2)
    columns = make_column_transformer((FunctionTransformer(np.tanh), [1, 0]))
    table = summary(make_pipeline(columns, HuberRegressor()).fit(X, y), X, y)
    assert table.names == ["intercept", "x0", "x1"]


def test_bootstrap_depends_on_the_seed_and_not_on_the_thread_count():
    X, y = make_regression_data(100, 2)
    with threadpool_limits(1):
        expected = fit_and_summarize(MODELS[-1], X, y).low
    with threadpool_limits(3, user_api="openmp"):
        assert_array_equal(fit_and_summarize(MODELS[-1], X, y).low, expected)
    assert (fit_and_summarize(MODELS[-1], X, y, random_state=1).low != expected).all()


@pytest.mark.parametrize("model", [HuberRegressor(), MMRegressor()], ids=repr)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_pipeline_with_dependent_columns_keeps_the_identified_intervals(model, is_sparse):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.choice(list("abc"), 900), "size": rng.integers(2, size=900)})
    y = (frame["shop"] == "b") + frame["size"] + rng.normal(size=900)
    tables = []
    for drop in "if_binary", "first":
        pipeline = make_pipeline(OneHotEncoder(drop=drop, sparse_output=is_sparse), clone(model))
        tables.append(summary(pipeline.fit(frame, y), frame, y, cov="sandwich"))
    actual, expected = tables
    assert actual.names == ["intercept", "shop_a", "shop_b", "shop_c", "size_1"]
    assert np.isnan([actual.stderr[:4], actual.pvalue[:4], actual.low[:4]]).all()
    assert "linearly dependent: intercept, shop_a, shop_b, shop_c." in str(actual)
    assert actual.stderr[4] == pytest.approx(expected.stderr[3], rel=1e-4)
    assert_allclose(actual.interval(frame), expected.interval(frame), atol=1e-3)
    assert actual.wald([0, -1, 1, 0, 0])[0] == pytest.approx(expected.wald("shop_b")[0], rel=1e-3)
    with pytest.raises(ValueError, match="not identified"):
        actual.wald("shop_b")


@pytest.mark.parametrize(
    ("value", "expected"), [(0, [False, False, True]), (7, [True, False, True])]
)
def test_constant_column_is_not_identified(value, expected):
    X, y = make_line_data()
    table = fit_and_summarize(HuberRegressor(), np.c_[X, np.full(100, value)], y)
    assert np.isnan(table.stderr).tolist() == expected


def test_nested_pipeline_equals_its_last_step():
    X, y = make_regression_data(100, 2)
    pipeline = make_pipeline(StandardScaler(), "passthrough", make_pipeline(MRegressor()))
    expected = fit_and_summarize(MRegressor(), StandardScaler().fit_transform(X), y)
    assert_allclose(summary(pipeline.fit(X, y), X, y).low, expected.low)


def test_sequence_of_quantiles_adds_a_leading_axis():
    X, y = make_regression_data(200, 2)
    table = fit_and_summarize(QuantileRegressor(quantile=[0.7, 0.3]), X, y)
    assert table.cov.shape == (2, 3, 3)
    for k, quantile in enumerate([0.7, 0.3]):
        expected = fit_and_summarize(QuantileRegressor(quantile=quantile), X, y)
        assert_allclose(table.to_frame().loc[quantile], expected.to_frame(), rtol=1e-6)
        assert_allclose(np.array(table.interval(X))[..., k], expected.interval(X))
        assert table.wald(["x0", "x1"]).pvalue[k] == pytest.approx(expected.wald(np.eye(3)[1:])[1])


@pytest.mark.parametrize(
    ("quantile", "expected"), [(0.99, [True] * 3), (0.9, [False, False, True]), (0.5, [False] * 3)]
)
def test_quantile_without_enough_rows_is_unbounded(quantile, expected):
    X, y = make_regression_data(200, 1)
    X = np.c_[X, np.arange(200) < 5]
    table = fit_and_summarize(QuantileRegressor(quantile=quantile), X, y)
    assert (table.low == -np.inf).tolist() == (table.high == np.inf).tolist() == expected
    assert (table.pvalue[expected] == 1).all()


def test_treatment_of_a_single_cluster_is_unbounded():
    (X, y), groups = make_regression_data(400, 1), np.arange(400) % 20
    table = fit_and_summarize(HuberRegressor(), np.c_[X, groups == 0], y, "cluster", groups)
    assert np.isinf(table.stderr).tolist() == [False, False, True]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("change", ["rows", "shuffled y", "weights", "intercept"])
def test_other_data_than_the_fit_s_are_refused(model, change):
    rng, (X, y) = np.random.default_rng(0), make_regression_data(200, 2)
    weights = rng.uniform(1, 3, 200) if change == "weights" else None
    model = clone(model).fit(X, y, weights)
    model.set_params(fit_intercept=change != "intercept")
    X, y = (X[:180], y[:180]) if change == "rows" else (X, y)
    with pytest.raises(ValueError, match="not a fit to these data"):
        summary(model, X, rng.permutation(y) if change == "shuffled y" else y)


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (HuberRegressor(), {"epsilon": 2}),
        (HuberRegressor(alpha=10), {"alpha": 0}),
        (QuantileRegressor(), {"quantile": 0.6}),
        (QuantileRegressor(), {"quantile": [0.5, 0.6]}),
        (MRegressor(), {"loss": "bisquare"}),
        (MRegressor(), {"scale": 5}),
        (MMRegressor(), {"efficiency": 0.85}),
        (LTSRegressor(), {"support_fraction": 1}),
        (LTSRegressor(reweight=False), {"reweight": True}),
    ],
    ids=repr,
)
def test_parameters_that_changed_since_the_fit_are_refused(model, params):
    X, y = make_regression_data(200, 2)
    with pytest.raises(ValueError, match="call fit again after set_params"):
        summary(model.fit(X, y).set_params(**params), X, y)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_own_data_are_accepted_when_a_refit_can_differ(model):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = np.eye(10)[np.arange(60) % 10, 1:], rng.standard_t(2, 60)
        fitted, order = clone(model), rng.permutation(60)
        if "random_state" in fitted.get_params():
            fitted.random_state = np.random.RandomState(seed)
        order = np.arange(60) if isinstance(model, LTSRegressor) else order
        table = summary(fitted.fit(X, y), X[order], y[order], n_boot=20)
        assert_array_equal(table.coef[1:], fitted.coef_)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (HuberRegressor(alpha=1), make_line_data(), {}, "penalized"),
        (QuantileRegressor(alpha=1), make_line_data(), {}, "penalized"),
        (TheilSenRegressor(), make_line_data(), {}, "not a robustfast TheilSenRegressor"),
        (LTSRegressor(reweight=False), make_line_data(), {}, "reweight=True"),
        (MRegressor(), make_regression_data(3, 2), {}, "parameter count, 3; got 3"),
        *[(model, (np.arange(50)[:, None], np.arange(50) / 3), {}, "exact") for model in MODELS],
        (
            LADRegressor(),
            (np.arange(99).reshape(-1, 1) % 2, np.arange(99) % 3),
            {"cov": "sandwich"},
            "tied.*Use cov='auto'",
        ),
        (MRegressor(), make_line_data(), {"cov": "cluster"}, "requires groups"),
        (MRegressor(), make_line_data(), {"cov": "iid", "groups": range(100)}, "groups requires"),
        (MRegressor(), make_line_data(), {"groups": [1] * 100}, "2 distinct labels"),
        (MRegressor(), make_line_data(), {"level": 95}, "level"),
        (MRegressor(), make_line_data(), {"n_boot": 1}, "n_boot"),
        (MRegressor(), make_line_data(), {"weight_kind": "survey"}, "weight_kind"),
    ],
)
def test_errors_name_their_cause(model, data, options, message):
    model = clone(model).fit(*data)
    with pytest.raises((ValueError, TypeError), match=message):
        summary(model, *data, **options)
