"""`ransac_hyperplane` and its kernels."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.linalg import null_space
from threadpoolctl import threadpool_limits

from robustfast import ransac_hyperplane
from robustfast._kernels.design import create_unscaled_design
from robustfast._kernels.ransac import InlierCounter, compute_scatter, fit_hyperplanes
from tests.ransac.scenes import SCENES, assert_recovered, make_scene, move_scene

THRESHOLD = 0.07
both_thresholds = pytest.mark.parametrize("threshold", [THRESHOLD, None])


def fit_total_least_squares(points):
    normal = np.linalg.svd(points - points.mean(axis=0), full_matrices=False).Vh[-1]
    normal *= np.sign(normal[np.abs(normal).argmax()])
    return normal, -normal @ points.mean(axis=0)


@given(st.integers(0, 9999), st.sampled_from([2, 3, 4, 9, 70]), st.integers(0, 300))
def test_kernels_equal_numpy(seed, dimension, extra_count):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(dimension + extra_count, dimension))
    points = np.array(points, rng.choice(["f4", "f8"]), order=rng.choice(["C", "F"]))
    design, points = create_unscaled_design(points, None, 1), points.astype(float)
    subsets = np.array([rng.permutation(len(points))[:dimension] for _ in range(5)])
    fits = fit_hyperplanes(design, subsets)
    for fit, subset in zip(fits, subsets, strict=True):
        [normal] = null_space(points[subset[1:]] - points[subset[0]]).T
        expected = np.append(-normal @ points[subset[0]], normal)
        assert_allclose(fit * np.sign(fit[1:] @ normal), expected, atol=1e-9)
    masks = np.abs(fits[:, :1] + fits[:, 1:] @ points.T) <= 0.5
    counter = InlierCounter(design, None, [0.5], order=1)
    assert counter.count_inliers(fits, 0) == masks.sum(axis=1).tolist()
    assert_array_equal(counter.compute_mask(fits[0]), masks[0])
    mean, scatter = compute_scatter(design, masks[0])
    assert_allclose(mean, points[masks[0]].mean(axis=0), atol=0.12)
    assert_allclose(scatter, np.cov(points[masks[0]].T) * (masks[0].sum() - 1), atol=1e-9)


def test_degenerate_subsets_have_no_fit():
    points = np.array([[0.0, 0, 0], [1, 2, 3], [2, 4, 6], [0, 0, 0], [1, 0, 0]])
    subsets = np.array([[0, 1, 2], [0, 3, 4], [0, 1, 4]])
    fits = fit_hyperplanes(create_unscaled_design(points, None, 1), subsets)
    assert np.isnan(fits).all(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize(("threshold", "seed_count"), [(THRESHOLD, 50), (None, 8)])
@pytest.mark.parametrize(("shift", "dtype"), [(5e6, np.float64), (100, np.float32)])
def test_three_planes_at_any_rotation(threshold, seed_count, shift, dtype):
    for seed in range(seed_count):
        scene = move_scene(make_scene(seed), seed, shift)
        points = scene.points.astype(dtype)
        result = ransac_hyperplane(points, threshold, max_models=3, random_state=seed)
        assert_recovered(result, scene, min_recall=0.95, max_angle=0.005)


@pytest.mark.parametrize("name", SCENES)
def test_default_threshold_finds_exactly_the_real_hyperplanes(name):
    scene = SCENES[name](0)
    assert_recovered(ransac_hyperplane(scene.points, max_models=10), scene)


@pytest.mark.parametrize("name", ["largest is noisiest", "parallel, close", "cluster"])
def test_single_model_is_the_largest(name):
    scene = SCENES[name](1)
    expected = scene._replace(normals=scene.normals[:1], labels=np.minimum(-scene.labels, 0))
    expected.labels[scene.labels < 0] = -1
    assert_recovered(ransac_hyperplane(scene.points), expected)


@pytest.mark.parametrize("name", ["room", "six planes", "parallel, no noise", "sphere", "lines"])
def test_given_threshold_finds_exactly_the_real_hyperplanes(name):
    scene = SCENES[name](1)
    assert_recovered(ransac_hyperplane(scene.points, THRESHOLD, max_models=10), scene)


@pytest.mark.parametrize("threshold", [0.01, 0.02, 0.04])
def test_tails_beyond_a_narrow_threshold_are_no_hyperplanes(threshold):
    scene = make_scene(0, row_count=10_000)
    result = ransac_hyperplane(scene.points, threshold, max_models=10)
    assert_recovered(result, scene, min_recall=0.3)


@both_thresholds
@pytest.mark.parametrize(
    "name", ["three planes", "some noise", "millimetre room", "voxel room, no noise", "pixels"]
)
def test_rigid_motion_changes_no_label(name, threshold):
    scene = SCENES[name](2)
    expected = ransac_hyperplane(scene.points, threshold, max_models=3).labels
    for seed, shift in enumerate([0, 5e6]):
        points = move_scene(scene, seed, shift).points
        assert_array_equal(ransac_hyperplane(points, threshold, max_models=3).labels, expected)


@both_thresholds
@pytest.mark.parametrize("unit", [1e-200, 1e3, 1e200])
def test_unit_changes_no_label(threshold, unit):
    points = make_scene(0).points
    expected = ransac_hyperplane(points, threshold, max_models=3)
    actual = ransac_hyperplane(points * unit, threshold and threshold * unit, max_models=3)
    assert_array_equal(actual.labels, expected.labels)
    assert_allclose(actual.offsets / unit, expected.offsets)


@both_thresholds
@pytest.mark.parametrize("max_models", [1, 3])
def test_each_model_is_the_total_least_squares_fit_to_its_points(threshold, max_models):
    points = make_scene(3, row_count=20_000).points
    normals, offsets, labels = ransac_hyperplane(points, threshold, max_models=max_models)
    for label in range(max_models):
        normal, offset = fit_total_least_squares(points[labels == label])
        assert_allclose(np.append(normals[label], offsets[label]), [*normal, offset], atol=0.12)
    if threshold is not None:
        distances = np.abs(points @ normals.T + offsets)
        expected = np.where(distances.min(axis=1) <= threshold, distances.argmin(axis=1), -1)
        assert_array_equal(labels, expected)


@pytest.mark.parametrize("seed", range(10))
def test_line_has_as_many_inliers_as_the_best_pair_of_points(seed):
    points = make_scene(seed, [0.3, 0.27], 0.01, dimension=2, row_count=60).points
    max_count = 0
    for first, second in itertools.combinations(points, 2):
        normal = (second - first)[::-1] * [1, -1] / np.linalg.norm(second - first)
        max_count = max(max_count, np.sum(np.abs((points - first) @ normal) <= 0.1))
    labels = ransac_hyperplane(points, 0.1, stop_probability=1).labels
    assert np.sum(labels == 0) >= max_count - 2  # The refit may release points at the threshold.


def test_default_threshold_is_3_5_standard_deviations():
    points = make_scene(0, [0.5], 0.02, row_count=100_000).points
    [normal], [offset], labels = ransac_hyperplane(points)
    assert_allclose(np.abs(points[labels == 0] @ normal + offset).max(), 0.07, rtol=0.05)


@both_thresholds
@pytest.mark.parametrize(("min_inliers", "expected_count"), [(200, 3), (400, 2), (3000, 0)])
def test_min_inliers(threshold, min_inliers, expected_count):
    points = make_scene(0).points
    result = ransac_hyperplane(points, threshold, max_models=5, min_inliers=min_inliers)
    assert result.normals.shape == (expected_count, 3)
    assert result.offsets.shape == (expected_count,)
    assert result.labels.max() == expected_count - 1


def test_min_inliers_replaces_the_tests_at_a_given_threshold():
    points = make_scene(0, []).points
    assert len(ransac_hyperplane(points, 0.5, max_models=3).normals) == 1
    assert len(ransac_hyperplane(points, 0.5, max_models=3, min_inliers=50).normals) == 3


def test_max_trials_limits_the_search():
    points = make_scene(0, [0.1], 0.001).points
    assert np.sum(ransac_hyperplane(points, 0.004, max_trials=3).labels == 0) < 50
    assert np.sum(ransac_hyperplane(points, 0.004).labels == 0) >= 200


@both_thresholds
@pytest.mark.parametrize(
    "points",
    [np.eye(3), np.ones((50, 3)), np.zeros((2, 2)), np.outer(np.arange(50), [1, 2, 3]) + 0.1],
    ids=["d points", "identical", "zeros", "collinear"],
)
def test_points_in_a_subspace_form_one_hyperplane(points, threshold):
    normals, offsets, labels = ransac_hyperplane(points, threshold, max_models=2)
    assert_array_equal(labels, 0)
    assert_allclose(np.linalg.norm(normals, axis=1), [1])
    assert_allclose(points @ normals.T + offsets, 0, atol=0.12)


@both_thresholds
@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.DataFrame, np.ndarray.tolist, np.int32, np.ma.array]
)
def test_containers_give_the_same_result(convert, threshold):
    points, threshold = np.round(1000 * make_scene(0).points), threshold and 1000 * threshold
    expected = ransac_hyperplane(points, threshold, max_models=2)
    actual = ransac_hyperplane(convert(points), threshold, max_models=2)
    assert_array_equal(actual.labels, expected.labels)
    assert_allclose(actual.normals, expected.normals, atol=0.12)


@both_thresholds
def test_thread_count_changes_no_bit(threshold):
    points, results = make_scene(0, row_count=200_000).points, []
    for thread_count in 1, 2:
        with threadpool_limits(thread_count):
            results.append(ransac_hyperplane(points, threshold, max_models=2))
    assert_equal(*results)


@pytest.mark.parametrize(
    "random_state", [None, np.uint32(2**32 - 1), np.random.default_rng(0), np.random.RandomState(0)]
)
def test_kinds_of_random_state(random_state):
    scene = make_scene(0, [0.6])
    options = {"random_state": random_state, "stop_probability": 1, "max_trials": 500}
    assert_recovered(ransac_hyperplane(scene.points, THRESHOLD, **options), scene)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.ones(5)}, "shape"),
        ({"points": np.ones((5, 1))}, "shape"),
        ({"points": np.ones((2, 3))}, "shape"),
        ({"points": np.ones((0, 3))}, "shape"),
        ({"points": [[0, 1], [np.nan, 2]]}, "NaN"),
        ({"points": [[0, 1], [-np.inf, 2]]}, "infinity"),
        ({"points": np.ma.masked_equal(np.eye(2), 1)}, "masked"),
        ({"points": np.eye(2) * 1j}, "real numbers"),
        *(({"threshold": value}, "threshold") for value in (0, -1, np.nan, np.inf, "auto")),
        *(({"max_models": value}, "max_models") for value in (0, 1.5, None)),
        *(({"min_inliers": value}, "min_inliers") for value in (0, 0.1)),
        *(({"max_trials": value}, "max_trials") for value in (0, np.inf)),
        *(({"stop_probability": value}, "stop_probability") for value in (0, 1.1)),
        *(({"random_state": value}, "random_state") for value in (-1, 2**32, 0.5)),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        ransac_hyperplane(**{"points": np.eye(3)} | arguments)


def test_stored_result_equals_current_result():
    path = Path(__file__).parents[1] / "stored" / "0.3.0-hyperplanes.pickle"
    points, expected = pickle.loads(path.read_bytes())
    actual = ransac_hyperplane(points, THRESHOLD, max_models=2)
    assert_array_equal(actual.labels, expected.labels)
    assert_allclose(actual.normals, expected.normals)
    assert_allclose(actual.offsets, expected.offsets)
