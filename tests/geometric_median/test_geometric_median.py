import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from robustfast import geometric_median
from tests.reference import geometric_median as reference

POINT_SET_KINDS = [
    "normal",
    "outliers",
    "heavy tails",
    "grid",
    "duplicates",
    "anisotropic",
    "collinear",
    "clusters",
]


def make_points(n, d, kind="outliers", seed=0):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(n, d))
    return {
        "normal": lambda: points,
        "outliers": lambda: points + 30 * (rng.random((n, 1)) < 0.3),
        "heavy tails": lambda: rng.standard_cauchy((n, d)) ** 3,
        "grid": lambda: np.round(points),
        "duplicates": lambda: points[rng.integers(0, n // 8 + 1, n)],
        "anisotropic": lambda: points * 10 ** rng.uniform(-6, 0, d),
        "collinear": lambda: points[:, :1] * rng.normal(size=d),
        "clusters": lambda: 1e-3 * points + rng.normal(size=(3, d))[rng.integers(0, 3, n)],
    }[kind]()


def assert_optimal(points, weights=None):
    median = geometric_median(points, weights)
    # The rounding error of the median rotates the unit vectors to nearby points.
    distances = np.linalg.norm(points - median, axis=1)
    rounding_sensitivity = np.average(
        np.linalg.norm(median) / np.where(distances > 0, distances, np.inf), weights=weights
    )
    assert (
        reference.compute_optimality_gap(points, median, weights)
        <= 1.001e-10 + 1e-15 * rounding_sensitivity
    )


@settings(max_examples=600)
@given(
    st.integers(1, 300),
    st.integers(1, 20),
    st.sampled_from(POINT_SET_KINDS),
    st.integers(0, 10**6),
    st.booleans(),
)
def test_optimality(n, d, kind, seed, is_weighted):
    weights = np.r_[1, np.random.default_rng(seed).integers(0, 4, n - 1) ** 3]
    assert_optimal(make_points(n, d, kind, seed), weights if is_weighted else None)


@pytest.mark.parametrize("kind", POINT_SET_KINDS)
@pytest.mark.parametrize(("n", "d"), [(70_000, 3), (4000, 70), (12, 100_000), (400, 3000)])
def test_optimality_on_large_point_sets(kind, n, d):
    points = make_points(n, d, kind)
    assert_optimal(points)
    assert_optimal(np.asfortranarray(points, np.float32), 1.0 + np.arange(n) % 3)


@pytest.mark.parametrize("excess", [1e-2, 1e-5, 1e-8])
def test_median_close_to_a_data_point(excess):
    points = np.r_[[[0, 0]], make_points(20, 2) + 5]
    gradient_norm = np.linalg.norm(
        (points[1:] / np.linalg.norm(points[1:], axis=1, keepdims=True)).sum(0)
    )
    assert_optimal(points, np.r_[gradient_norm * (1 - excess), np.ones(20)])
    assert_array_equal(
        geometric_median(points, np.r_[gradient_norm * (1 + excess), np.ones(20)]), 0
    )


def test_median_of_two_points_has_the_larger_weight():
    for excess in (0.1, 1e-3, 1e-6):
        assert geometric_median([[0.0], [1.0]], [1 + excess, 1]) == 0
        assert_array_equal(geometric_median([[0, 0], [1, 2]], [1, 1 + excess]), [1, 2])


def test_equals_weiszfeld():
    points = make_points(200, 5)
    assert_allclose(geometric_median(points), reference.run_weiszfeld(points), atol=1e-9)


def test_median_at_a_data_point():
    points = np.r_[np.zeros((51, 2)), np.c_[np.full(49, 10), np.linspace(-1, 1, 49)]]
    for seed in range(20):
        shuffled = np.random.default_rng(seed).permutation(points)
        assert_array_equal(geometric_median(shuffled + 0.1), 0.1)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e-300, 1e300])
def test_scale_equivariance(scale):
    points = np.random.default_rng(0).normal(size=(50, 2))
    points[:10] += 20
    assert_allclose(geometric_median(points * scale) / scale, [0.257124, 0.603517], atol=1e-6)
    points *= min(scale, 1)
    for points[0] in (1e300, 1.79e308):
        assert_allclose(geometric_median(points) / min(scale, 1), [0.2567, 0.6039], atol=1e-4)


def test_offset_and_huge_point_in_many_dimensions():
    points = make_points(11, 100_000)
    assert_allclose(geometric_median(points + 1e9) - 1e9, geometric_median(points), atol=1e-5)
    points[3] *= 1e200
    assert reference.compute_optimality_gap(points, geometric_median(points)) < 1.001e-10


@pytest.mark.parametrize(
    "kind", ["float64", "float32", "Fortran", "weights", "dominant columns", "at a point"]
)
def test_few_high_dimensional_points(kind):
    points = make_points(33, 70_001)
    weights = np.random.default_rng(0).uniform(size=33) if kind == "weights" else None
    if kind == "dominant columns":  # The sampled Gram matrix misses these columns.
        points[:, -3:] *= 1e4
    if kind == "at a point":
        points[:17] = points[0]
    points = np.asarray(
        points, "f" if kind == "float32" else "d", "F" if kind == "Fortran" else "C"
    )
    assert (
        reference.compute_optimality_gap(points, geometric_median(points, weights), weights)
        < 1.001e-10
    )


def test_one_dimension_is_the_median():
    values = make_points(40, 1)
    assert geometric_median(values) == np.median(values)


def test_integer_weights_equal_repeated_points():
    points, counts = make_points(30, 3), np.arange(30) % 4
    expected = geometric_median(points.repeat(counts, axis=0))
    for scale in (1, 1e-300, 1e300):
        assert_allclose(geometric_median(points, counts * scale), expected, atol=1e-9)


def test_batches_with_missing_values():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(3, 4, 20, 5)), rng.uniform(size=(4, 20))
    points[rng.random(points.shape) < 0.02] = points[2, 1, :, 0] = np.nan
    medians = geometric_median(points, weights, nan_policy="omit")
    for index in np.ndindex(3, 4):
        is_complete = ~np.isnan(points[index]).any(axis=1)
        if index == (2, 1):
            assert np.isnan(medians[index]).all()
        else:
            expected = geometric_median(points[index][is_complete], weights[index[1]][is_complete])
            assert_allclose(medians[index], expected, atol=1e-9)
    masked = np.ma.masked_invalid(points)
    assert_array_equal(geometric_median(masked, weights, nan_policy="omit"), medians)
    propagated = geometric_median(points, nan_policy="propagate")
    assert_array_equal(np.isnan(propagated[..., 0]), np.isnan(points).any(axis=(2, 3)))
    assert geometric_median(points[:0], weights).shape == (0, 4, 5)


@pytest.mark.parametrize("d", [2, 3, 4, 9])
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda a: pd.DataFrame(a, dtype="Int64"),
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        *[lambda a, dtype=dtype: a.astype(dtype) for dtype in ("u1", "f4", ">f8")],
    ],
)
def test_input_types_and_layouts(convert, d):
    points = np.random.default_rng(0).integers(0, 250, (333, d)).astype(float)
    converted_points = convert(points.copy())
    assert_allclose(geometric_median(converted_points), geometric_median(points), atol=1e-7)
    assert_array_equal(np.asarray(converted_points, float), points)


@pytest.mark.parametrize("shape", [(20, 3), (40_000, 3), (11, 100_000)])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_non_finite_values_raise(shape, value, message):
    points = make_points(*shape)
    points[7, 1] = value
    for weights in (None, np.arange(shape[0]) != 8):
        with pytest.raises(ValueError, match=f"points contains {message}"):
            geometric_median(points, weights)


@pytest.mark.parametrize("shape", [(20, 1), (20, 3), (40_000, 3), (11, 100_000)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_non_finite_point_is_omitted_or_has_zero_weight(shape, value, dtype):
    points = make_points(*shape).astype(dtype)
    points[7, -1] = value
    weights = np.arange(shape[0]) != 7
    expected = geometric_median(points[weights])
    assert_allclose(geometric_median(points, nan_policy="omit"), expected, atol=1e-7)
    assert np.isnan(geometric_median(points, nan_policy="propagate")).all()
    assert np.isnan(geometric_median(points[7:8], nan_policy="omit")).all()
    for nan_policy in ("raise", "omit", "propagate"):
        actual = geometric_median(points, weights, nan_policy=nan_policy)
        assert_allclose(actual, expected, atol=1e-7)


def test_error_describes_a_point_of_positive_weight():
    with pytest.raises(ValueError, match="points contains infinity"):
        geometric_median([[np.nan, 0], [np.inf, 0], [0, 0]], [0, 1, 1])


@pytest.mark.parametrize("shape", [(30, 3), (70_000, 3), (30, 50_000), (33, 70_001), (400, 3000)])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "C"), ("f8", "F")])
def test_constant_coordinates_are_exact(shape, dtype, order):
    rng = np.random.default_rng(4)
    points = np.asarray(rng.normal(size=shape), dtype, order)
    points[:, [0, -1]] = 20, 1e9 / 7
    for weights in (None, rng.uniform(size=shape[0])):
        assert_array_equal(geometric_median(points, weights)[[0, -1]], points[0, [0, -1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": [1, 2]}, "points must have shape"),
        ({"points": np.zeros((0, 2))}, "points must have shape"),
        ({"points": [["a"]]}, "points must hold real"),
        ({"weights": [1, 2]}, "do not match"),
        ({"weights": [1, -1, 1]}, "Negative values in weights"),
        ({"weights": [0, 0, 0]}, "at least one non-zero"),
        ({"weights": [1, np.nan, 1]}, "weights contains NaN"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"nan_policy": "skip"}, "nan_policy must be"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        geometric_median(**{"points": np.eye(3), **arguments})


def test_warns_at_iteration_limit():
    with pytest.warns(ConvergenceWarning, match="max_iter=1 for 1 of 1 point sets"):
        geometric_median(make_points(50, 3), max_iter=1)


def test_overflow_of_all_distances_raises():
    rng = np.random.default_rng(0)
    points = np.where(rng.random((64, 70)) < 0.3, -1.7e308, 1e30 * rng.normal(size=(64, 70)))
    with pytest.raises(ValueError, match="too wide a range"):
        geometric_median(points)


@pytest.mark.parametrize("index", [0, 61_234, 99_999])
def test_optimal_point_is_found_in_any_chunk_of_a_large_set(index):
    points, weights = np.random.default_rng(0).normal(size=(100_000, 3)), np.ones(100_000)
    points[index], weights[index] = 0.3, 40_000
    assert np.array_equal(geometric_median(points, weights), points[index])
