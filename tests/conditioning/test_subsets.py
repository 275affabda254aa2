"""The estimators that fit subsets, on designs where most uniform subsets are nearly singular."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.preprocessing import SplineTransformer

from robustfast import LTSRegressor, MMRegressor, RANSACRegressor, TheilSenRegressor
from robustfast._conditioning.whitening import Whitening
from robustfast._kernels.design import Target, create_standardized_design
from robustfast._kernels.subsets import (
    compute_squared_distances,
    draw_independent_subsets,
    draw_stratified_rows,
    solve_minimum_norm,
    standardize_columns,
)
from robustfast._solvers.subsets import SubsetSampler

parametrize_estimators = pytest.mark.parametrize(
    "estimator", [TheilSenRegressor, MMRegressor, LTSRegressor, RANSACRegressor]
)


def make_spline_data(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1000, 3))
    y = np.sin(x).sum(1) + 0.3 * rng.normal(size=1000)
    return SplineTransformer(include_bias=False).fit_transform(x), y


def create_design(X):
    return create_standardized_design(
        X, weights=None, active_row_indices=None, fit_intercept=True, thread_count=2
    )


@parametrize_estimators
def test_splines(estimator):
    # With seed 61, no RANSAC trial has an inlier in the support of one basis function.
    for seed in [*range(30), 61]:
        X, y = make_spline_data(seed)
        assert estimator(random_state=seed).fit(X, y).score(X, y) > 0.88, seed


@parametrize_estimators
def test_radial_basis_functions(estimator):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.random((2000, 1))
        X = np.exp(-((x - np.linspace(0, 1, 20)) ** 2) / 0.0032)
        y = 10 * np.sin(12 * x[:, 0]) + rng.normal(size=2000)
        assert estimator(random_state=seed).fit(X, y).score(X, y) > 0.95, seed


@pytest.mark.parametrize("estimator", [TheilSenRegressor, MMRegressor, LTSRegressor])
def test_mostly_idle_sensor(estimator):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = np.r_[rng.normal(0, 0.01, 300), rng.uniform(10, 100, 60)]
        X = np.c_[x, rng.normal(20, 3, 360)]
        y = X @ [2, 0.1] + rng.normal(0, 0.5, 360)
        assert estimator(random_state=seed).fit(X, y).coef_[0] == pytest.approx(2, abs=0.01), seed


@pytest.mark.parametrize("estimator", [MMRegressor, LTSRegressor])
def test_recovered_rows_exclude_outliers_in_x(estimator):
    for seed in range(10):
        X, y = make_spline_data(seed)
        x = np.random.default_rng([seed, 1]).normal(size=1000)
        X, y = np.c_[X, np.where(np.arange(1000) < 30, -999, x)], y + x
        model = estimator(random_state=seed).fit(X, y)
        assert model.outliers_[:30].all(), seed
        assert model.score(X[30:], y[30:]) > 0.9, seed


def test_no_outliers_are_recovered_with_few_rows_per_parameter():
    errors = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(30, 8))
        y = X.sum(1) + rng.normal(size=30) + 8 * (np.arange(30) < 5)
        errors.append(
            np.linalg.norm(LTSRegressor(n_starts=200, random_state=seed).fit(X, y).coef_ - 1)
        )
    assert np.mean(errors) < 0.8


@pytest.mark.parametrize("count", [100, 350])
def test_ransac_recovers_no_rows_from_clutter_around_a_short_segment(count):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X, y = rng.uniform(0, 100, (400, 1)), rng.uniform(0, 100, 400)
        X[:count] = rng.uniform(48, 52, (count, 1))
        y[:count] = X[:count, 0] + rng.normal(0, 0.1, count)
        params = {"residual_threshold": 0.3, "max_trials": 100, "random_state": seed}
        assert_array_equal(
            RANSACRegressor(**params).fit(X, y).inlier_mask_,
            linear_model.RANSACRegressor(**params).fit(X, y).inlier_mask_,
        )


def test_ransac_inliers_are_those_of_the_locally_optimized_fit():
    X, y = make_spline_data(4)
    model = RANSACRegressor(local_optimization=True, random_state=4).fit(X, y)
    assert model.score(X, y) > 0.88
    assert_array_equal(model.inlier_mask_, abs(y - model.predict(X)) <= model.residual_threshold_)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_each_row_is_far_from_the_span_of_the_previous_ones(convert):
    X = make_spline_data(0)[0]
    design, whitened = create_design(convert(X)), np.linalg.qr(np.c_[np.ones(1000), X]).Q
    inverse, all_rows = Whitening(design, 1000).inverse, np.arange(1000)
    assert_allclose(
        compute_squared_distances(design, inverse, all_rows), 1000 * (whitened**2).sum(axis=1)
    )
    distances = compute_squared_distances(design, inverse, all_rows)
    screened = compute_squared_distances(design, inverse, all_rows, threshold=100)
    assert_array_equal(screened > 100, distances > 100)
    subsets, incomplete_count = draw_independent_subsets(design, inverse, 0.5, all_rows, 25, 40, 0)
    assert incomplete_count == 0
    for rows in subsets:
        assert len(set(rows)) == 25
        distances = np.linalg.qr(whitened[rows[:19]].T).R.diagonal()
        assert (1000 * distances**2 > 0.5 * np.arange(19, 0, -1)).all()


def test_subsets_reach_all_rows_of_a_rare_category():
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.normal(size=50_000), np.zeros(50_000)], np.zeros(50_000)
    X[:5, 1], y[:5] = 1, np.arange(1, 6)
    design = create_design(X)
    target = Target(design, y, quantile=0.5)
    sampler = SubsetSampler(design, target, size=3)
    for betas in sampler.fit_uniform_subsets(200, 0), sampler.fit_well_conditioned_subsets(200, 0):
        effects = betas[:, 2] * design.inverse_scale[2] * target.unit
        assert len(effects) == 200
        assert set(effects.round(6)) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (TheilSenRegressor(max_subpopulation=1e9), "max_subpopulation"),
        (MMRegressor(n_starts=10**12), "n_starts"),
        (LTSRegressor(n_starts=10**12), "n_starts"),
    ],
)
def test_too_many_subsets_are_refused(model, name):
    with pytest.raises(ValueError, match=rf"{name} must be at most 13,157,894 .* \(1000, 18\)"):
        model.fit(*make_spline_data(0))


def test_max_subpopulation_may_exceed_the_limit_if_few_subsets_exist():
    model = TheilSenRegressor(max_subpopulation=1e9).fit(np.eye(5)[:, :2], np.arange(5))
    assert model.n_subpopulation_ == 10


@pytest.mark.parametrize("estimator", [TheilSenRegressor, MMRegressor, LTSRegressor])
def test_too_many_columns_are_refused(estimator):
    with pytest.raises(ValueError, match=r"X has shape \(200000, 20000\)"):
        estimator().fit(sparse.eye_array(200_000, 20_000), np.zeros(200_000))


@pytest.mark.parametrize("is_centered", [False, True])
def test_standardize_columns(is_centered):
    rng = np.random.default_rng(0)
    columns = np.array([rng.standard_cauchy(200), rng.poisson(1, 200), np.zeros(200)])
    values = columns.copy()
    centers, spreads, tie_counts = standardize_columns(values, is_centered, thread_count=1)
    deviations = columns - is_centered * np.median(columns, axis=1, keepdims=True)
    expected_spreads = [np.median(np.abs(row[row != 0])) for row in deviations[:2]]
    np.testing.assert_allclose(centers, is_centered * np.median(columns, axis=1))
    np.testing.assert_allclose(spreads, [*expected_spreads, 0])
    np.testing.assert_array_equal(tie_counts, (deviations == 0).sum(axis=1))
    np.testing.assert_allclose(values, deviations / np.c_[[*expected_spreads, 1]])


@pytest.mark.parametrize(("row_count", "size"), [(7, 7), (10, 3), (100_000, 999)])
def test_stratified_rows_have_one_index_in_each_stratum(row_count, size):
    edges = np.arange(size + 1) * row_count // size
    strata = np.searchsorted(edges, draw_stratified_rows(row_count, size, seed=0), side="right")
    np.testing.assert_array_equal(strata, np.arange(1, size + 1))


@pytest.mark.parametrize("unit", [1e-250, 1, 1e250])
@pytest.mark.parametrize(
    ("row_count", "column_count", "rank"),
    [(1, 1, 1), (5, 4, 0), (5, 4, 2), (3, 17, 3), (22, 21, 15), (40, 6, 6)],
)
def test_minimum_norm_solutions_match_the_pseudoinverse(row_count, column_count, rank, unit):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(20, row_count, rank)) @ rng.normal(size=(20, rank, column_count))
    B = rng.normal(size=(20, row_count, 3))
    expected = np.linalg.pinv(A, rtol=1e-11) @ B
    assert_allclose(solve_minimum_norm(A * unit, B * unit, 1e-11), expected, rtol=1e-9, atol=1e-11)


def test_independent_subsets_do_not_depend_on_the_row_cache():
    rng = np.random.default_rng(0)
    X = np.eye(40)[rng.integers(0, 40, 1000), 1:]
    design = create_standardized_design(X, None, None, True, 1)
    arguments = design, np.eye(40), 0, np.arange(1000), 40
    uncached_subsets, _ = draw_independent_subsets(*arguments, 5, 0)
    cached_subsets, incomplete_count = draw_independent_subsets(*arguments, 100, 0)
    assert incomplete_count == 0
    assert_array_equal(cached_subsets[:5], uncached_subsets)
    assert (X[cached_subsets].sum(axis=1) == 1).all()


@pytest.mark.parametrize("seed", range(3))
def test_ransac_refits_powers_of_years_by_least_squares(seed):
    rng = np.random.default_rng(seed)
    years = rng.integers(1980, 2025, 3000).astype(float)
    t = (years - 2000) / 10
    y = t**3 - 2 * t**2 + rng.normal(0, 0.5, 3000) + 30 * (rng.random(3000) < 0.1)
    X, basis = np.vander(years, 4), np.vander(t, 4)
    model = RANSACRegressor(residual_threshold=2.0, random_state=seed).fit(X, y)
    mask = model.inlier_mask_
    expected = basis @ np.linalg.lstsq(basis[mask], y[mask])[0]
    assert_allclose(model.predict(X), expected, atol=1e-6)
