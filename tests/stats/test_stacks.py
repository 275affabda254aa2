"""The statistics of slices, against SciPy and astropy on float64 copies."""

import tracemalloc
import warnings
from functools import partial

import astropy.stats
import astropy.units as u
import numpy as np
import pytest
import scipy.stats
import xarray as xr
from astropy.utils.exceptions import AstropyUserWarning
from astropy.utils.masked import Masked
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from robustfast import stats
from tests.processes import run_python

pytestmark = pytest.mark.filterwarnings(
    "ignore:Input data contains invalid values", "ignore:A slice is too small"
)

REDUCTIONS = {
    "median_abs_deviation": partial(stats.median_abs_deviation, nan_policy="omit"),
    "trim_mean": partial(stats.trim_mean, proportiontocut=0.2, nan_policy="omit"),
    "biweight_location": partial(stats.biweight_location, ignore_nan=True),
    "biweight_scale": partial(stats.biweight_scale, ignore_nan=True),
    "sigma_clipped_stats": stats.sigma_clipped_stats,
}
for_each_reduction = pytest.mark.parametrize("function", REDUCTIONS.values(), ids=REDUCTIONS)
# Slices of these shapes are sorted in lanes, selected from, and selected from with a sample.
for_each_path = pytest.mark.parametrize("shape", [(25, 37), (700, 3), (4001, 2)])
LAYOUTS = [
    lambda a: a,
    lambda a: a.copy(order="F"),
    lambda a: np.flip(np.flip(a).copy()),
    lambda a: a.repeat(2, axis=-1)[..., ::2],
    lambda a: np.pad(a, 1)[(slice(1, -1),) * a.ndim],
    lambda a: a.astype(a.dtype.newbyteorder()),
    lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
]
flags = st.booleans()


def make_stack(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + rng.normal(0, 30, shape) * (rng.random(shape) < 0.05)


@st.composite
def stacks(draw, special_values=(np.nan, np.inf, -np.inf)):
    """Draw an array in any layout, its float64 copy, and `axis`."""
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    length = draw(st.integers(1, 70) | st.sampled_from([129, 257, 513, 3100]))
    shape = draw(st.sampled_from([(), (1,), (3,), (17,), (2, 9)][: 3 if length > 600 else 5]))
    shape = tuple(rng.permutation([length, *shape]))
    axis = shape.index(length)
    if draw(st.integers(0, 3)) == 0:
        axis = draw(st.sampled_from([None, -1, tuple(range(len(shape)))[::-2]]))
    values = make_stack(shape, rng).astype(np.float32)
    if draw(flags):
        values = np.round(draw(st.sampled_from([0.6, 3])) * values)
    for value in special_values:
        values[rng.random(shape) < draw(st.sampled_from([0, 0, 0.02, 0.2]))] = value
    array = draw(st.sampled_from(LAYOUTS))(values.astype(draw(st.sampled_from("fd"))))
    expected = values.astype(np.float64)
    if mask_fraction := draw(st.sampled_from([0, 0, 0.1, 0.8])):
        mask = rng.random(shape) < mask_fraction
        array, expected = np.ma.array(array, mask=mask), np.ma.array(expected, mask=mask)
    return array, expected, axis


def call_quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options)


def assert_matches(actual, expected):
    tolerance = 1e-6 if actual.dtype == np.float32 else 1e-11
    assert actual.shape == np.shape(expected)
    actual, expected = (np.ma.filled(values, np.nan) for values in (actual, expected))
    assert_allclose(actual, expected, rtol=tolerance, atol=1e-11)


@settings(max_examples=120)
@given(stacks(), st.sampled_from(["propagate", "omit"]), flags, st.data())
def test_order_statistics_match_scipy(stack, nan_policy, keepdims, data):
    array, copy, axis = stack
    proportion = data.draw(st.sampled_from([0, 0.1, 1 / 3, 0.49]))
    center = data.draw(st.sampled_from([None, None, np.min]))
    for name, options in [
        ("median_abs_deviation", {"center": center, "scale": "normal"}),
        ("trim_mean", {"proportiontocut": proportion}),
    ]:
        options |= {"axis": axis, "nan_policy": nan_policy, "keepdims": keepdims}
        actual = getattr(stats, name)(array, **options)
        assert actual.dtype.type is array.dtype.type
        assert_matches(actual, call_quietly(getattr(scipy.stats, name), copy, **options))


@settings(max_examples=120)
@given(stacks(special_values=[np.nan]), flags, flags, st.sampled_from([None, 0.25]))
def test_biweight_matches_astropy(stack, ignore_nan, modify_sample_size, M):
    array, copy, axis = stack
    # astropy's result for NaN in a masked array depends on where NaN sorts.
    options = {"axis": axis, "M": M, "ignore_nan": ignore_nan or np.ma.isMaskedArray(array)}
    for name, extra in [
        ("biweight_location", {}),
        ("biweight_scale", {"modify_sample_size": modify_sample_size}),
    ]:
        actual = getattr(stats, name)(array, **options, **extra)
        filled = np.ma.filled(copy, np.nan)
        expected = call_quietly(getattr(astropy.stats, name), filled, **options, **extra)
        assert_matches(actual, expected)


@settings(max_examples=200)
@given(
    stacks(),
    st.fixed_dictionaries(
        {
            # With irrational factors, no tie is exactly on a bound, where rounding would decide.
            "sigma": st.sampled_from([np.pi, np.e / 2, np.e / 5]),
            "sigma_upper": st.sampled_from([None, None, np.pi / 10]),
            "maxiters": st.sampled_from([1, 2, 5, None]),
            "cenfunc": st.sampled_from(["median", "mean"]),
            "stdfunc": st.sampled_from(["std", "mad_std"]),
        }
    ),
    flags,
    st.integers(0, 1),
)
def test_clipping_matches_astropy(stack, options, masked, std_ddof):
    array, copy, axis = stack
    options["axis"] = axis
    clip_options = options | {"masked": masked, "return_bounds": True}
    actual = stats.sigma_clip(array, **clip_options)
    expected = call_quietly(astropy.stats.sigma_clip, copy, **clip_options)
    assert type(actual[0]) is type(expected[0])
    assert_matches(actual[0], expected[0])
    if not np.ma.getmaskarray(copy).all():
        assert_matches(actual[1], expected[1])
        assert_matches(actual[2], expected[2])
    actual = stats.sigma_clipped_stats(array, std_ddof=std_ddof, **options)
    expected = call_quietly(astropy.stats.sigma_clipped_stats, copy, std_ddof=std_ddof, **options)
    for actual_field, expected_field in zip(actual, expected, strict=True):
        assert_matches(actual_field, expected_field)
    assert_array_equal(np.ma.getmaskarray(array), np.ma.getmaskarray(copy))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "g", "u1", "i2", "i8"])
@pytest.mark.parametrize("axis", [None, 0])
def test_result_types_match(dtype, axis):
    values = abs(make_stack((30, 5))).astype(dtype)
    for name, function in REDUCTIONS.items():
        original = getattr(scipy.stats, name, None) or getattr(astropy.stats, name)
        options = getattr(function, "keywords", {})
        actual = function(values, axis=axis)
        expected = call_quietly(original, values, axis=axis, **options)
        assert type(actual) is type(expected)
        assert np.array(actual).dtype == np.array(expected).dtype
        assert_allclose(actual, expected, rtol=1e-2 if dtype == "f2" else 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(100,), (100, 5), (5000, 2)])
def test_fill_value_is_clipped(dtype, shape):
    values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    expected = astropy.stats.sigma_clipped_stats(values[1:].astype(float), maxiters=None, axis=0)
    for fill_value in 9.97e36, np.finfo(dtype).max, np.finfo(dtype).min:
        values[0] = fill_value
        actual = stats.sigma_clipped_stats(values, axis=0 if len(shape) > 1 else None)
        assert_allclose(actual, expected, rtol=1e-6)


@for_each_reduction
@for_each_path
@pytest.mark.parametrize("exponent", [-990, -520, 520, 1000])
def test_results_scale_with_the_unit(function, shape, exponent):
    values = make_stack(shape)
    actual = np.ldexp(function(np.ldexp(values, exponent), axis=0), -exponent)
    assert_allclose(actual, function(values, axis=0), rtol=1e-11)


@for_each_path
def test_offset_does_not_affect_the_standard_deviation(shape):
    values = np.round(make_stack(shape) * 1024) / 1024
    actual = stats.sigma_clipped_stats(values + 2.0**30, axis=0)[2]
    assert_allclose(actual, stats.sigma_clipped_stats(values, axis=0)[2], rtol=1e-13)


@for_each_path
def test_biweight_gives_infinity_no_weight(shape):
    values = make_stack(shape)
    values[:2] = [[-1e30], [1e30]]
    expected = astropy.stats.biweight_location(values, axis=0)
    values[:2] *= np.inf
    assert_allclose(stats.biweight_location(values, axis=0), expected, rtol=1e-11)


@for_each_path
@pytest.mark.parametrize("offset", [0.1, 2.0**30])
def test_clipping_about_the_mean_is_exact(shape, offset):
    assert not stats.sigma_clip(np.full(shape, offset), 0.5, cenfunc="mean", axis=0).mask.any()
    values = make_stack(shape)
    expected = astropy.stats.sigma_clip(values, cenfunc="mean", axis=0).mask
    for factor in 1e-200, 1, 1e200:
        actual = stats.sigma_clip((values + offset) * factor, cenfunc="mean", axis=0)
        assert_array_equal(actual.mask, expected)


@pytest.mark.parametrize("mask_value", [-9999, 0.1, np.inf])
def test_mask_value(mask_value):
    values = make_stack((25, 4)).astype(np.float32)
    values[::3] = mask_value
    assert_array_equal(
        stats.sigma_clipped_stats(values, mask=values < -1, mask_value=mask_value, axis=0),
        stats.sigma_clipped_stats(np.ma.masked_less(np.delete(values, np.s_[::3], 0), -1), axis=0),
    )


def test_copy_option():
    values = make_stack((25, 4))
    assert not np.shares_memory(stats.sigma_clip(values, axis=0), values)
    assert np.shares_memory(stats.sigma_clip(values, axis=0, copy=False), values)
    assert stats.sigma_clip(values, axis=0, masked=False, copy=False) is values
    assert np.isnan(values).any()


def test_large_integers_keep_their_digits():
    values = 2**40 + np.arange(9)[:, None].repeat(2, axis=1)
    assert_array_equal(stats.sigma_clipped_stats(values, axis=0)[0], 2**40 + 4)


@for_each_reduction
def test_slice_does_not_depend_on_its_neighbors(function):
    values = make_stack((25, 200))
    values[values > 1.8] = np.nan
    order = np.random.default_rng(0).permutation(200)
    expected = np.array(function(values, axis=0))[..., order]
    assert_array_equal(function(values[:, order], axis=0), expected)


@for_each_reduction
def test_empty_input(function):
    assert np.shape(function(np.empty((3, 0)), axis=0))[-1] == 0
    assert_array_equal(np.isnan(function(np.empty((0, 3)), axis=0)).all(axis=-1), True)


@for_each_reduction
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stack_is_not_copied(function, layout):
    values = layout(make_stack((60, 50, 100)).astype(np.float32))
    function(values[:, :2], axis=0)
    tracemalloc.start()
    function(values, axis=0)
    peak_size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_size < values.nbytes / 4


@for_each_reduction
def test_quantity_keeps_its_unit(function):
    values = make_stack((25, 4))
    expected = function(np.ma.masked_greater(values, 1), axis=0)
    actual = u.Quantity(function(Masked(values * u.m, values > 1), axis=0))
    assert_array_equal(actual.to_value(u.m), expected)


@for_each_reduction
@pytest.mark.parametrize("dim", ["time", ("time", "x")])
def test_labeled_input(function, dim):
    values = make_stack((6, 25, 4)).astype(np.float32)
    values[values > 1.5] = np.nan
    cube = xr.DataArray(values, {"y": np.arange(6)}, ("y", "time", "x"))
    expected = function(values, axis=cube.get_axis_num(dim))
    for data in cube, cube.chunk(y=2, time=5):
        actual = function(data, dim=dim)
        for field in actual if isinstance(actual, tuple) else [actual]:
            assert field.dims == cube.mean(dim).dims
            assert (field.chunks is None) == (data.chunks is None)
            assert field.dtype == np.array(expected).dtype
        assert_allclose(actual, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="either dim or axis"):
        function(cube, dim=dim, axis=1)


def test_labeled_options():
    values = make_stack((25, 6))
    cube = xr.DataArray(values, dims=("time", "x")).chunk(x=2)
    actual = stats.sigma_clip(cube, dim="time", return_bounds=True)
    expected = stats.sigma_clip(values, axis=0, masked=False, return_bounds=True)
    for actual_field, expected_field in zip(actual, expected, strict=True):
        assert_array_equal(actual_field, expected_field)
    assert_array_equal(
        stats.biweight_location(cube, M=cube.mean("time"), dim="time"),
        stats.biweight_location(values, M=cube.mean("time").values, axis=0),
    )
    assert_array_equal(
        stats.sigma_clipped_stats(cube, mask=cube.time < 3, dim="time"),
        stats.sigma_clipped_stats(values[3:], axis=0),
    )
    actual = stats.trim_mean(cube.to_dataset(name="flux"), 0.1, dim="time")
    assert_array_equal(actual.flux, stats.trim_mean(values, 0.1))


@pytest.mark.parametrize(
    ("function", "options", "error_type", "message"),
    [
        (stats.sigma_clip, {"grow": 1}, NotImplementedError, "grow=1"),
        (stats.sigma_clip, {"cenfunc": lambda x, axis: 0}, ValueError, "cenfunc must be one of"),
        (stats.sigma_clip, {"stdfunc": np.var}, ValueError, "stdfunc must be one of"),
        (stats.sigma_clip, {"sigma": np.nan}, ValueError, "sigma must be"),
        (stats.sigma_clip, {"sigma_lower": -1}, ValueError, "sigma_lower must be"),
        (stats.sigma_clip, {"maxiters": -1}, ValueError, "maxiters must be"),
        (stats.sigma_clip, {"axis": 1}, np.exceptions.AxisError, "axis 1"),
        (stats.sigma_clipped_stats, {"mask": [True, False]}, np.ma.MaskError, "mask has 2"),
        (stats.biweight_scale, {"c": 0}, ValueError, "c must be"),
        (stats.trim_mean, {"proportiontocut": -0.1}, ValueError, "proportiontocut must be"),
        (stats.median_abs_deviation, {"nan_policy": "raise"}, ValueError, "contains nan"),
        (stats.median_abs_deviation, {"nan_policy": "drop"}, ValueError, "nan_policy must be"),
        (stats.median_abs_deviation, {"scale": "unit"}, ValueError, "not a valid scale"),
    ],
)
def test_invalid_arguments(function, options, error_type, message):
    with pytest.raises(error_type, match=message):
        function([1, 2, np.nan], **options)


@for_each_path
def test_only_unmasked_invalid_values_warn(shape):
    values = make_stack(shape)
    values[3, 1] = np.inf
    with pytest.warns(AstropyUserWarning, match="invalid values") as records:
        stats.sigma_clipped_stats(values, axis=0)
    assert records[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        stats.sigma_clipped_stats(values, mask=np.isinf(values), axis=0)


def test_threads_give_the_same_bits_and_no_other_library_is_loaded():
    code = """
import hashlib, sys, numpy as np
from robustfast import stats
values, digest = np.random.default_rng(0).standard_cauchy(600_000), hashlib.sha256()
for array in values, values[::2], values.reshape(25, -1), values.reshape(1000, -1):
    digest.update(np.array([
        *stats.sigma_clipped_stats(array, axis=0), stats.trim_mean(array, 0.1),
        stats.median_abs_deviation(array), stats.biweight_scale(array, axis=0),
    ]))
loaded_names = {"sklearn", "astropy", "xarray", "scipy.stats"} & set(sys.modules)
print(digest.hexdigest(), sorted(loaded_names))
"""
    outputs = {run_python(code, prelude="", OMP_NUM_THREADS=count) for count in "12"}
    assert len(outputs) == 1
    assert outputs.pop().endswith("[]")


@pytest.mark.parametrize("shape", [(100, 10**8), (5000, 10**7), (300_000, 10**6)])
def test_ctrl_c_interrupts_the_kernel(shape):
    code = f"""
import signal, numpy as np
from robustfast.stats import median_abs_deviation
values = np.broadcast_to(np.random.default_rng(0).normal(size=({shape[0]}, 1)), {shape})
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try: median_abs_deviation(values)
except KeyboardInterrupt: print("interrupted")
"""
    assert run_python(code, prelude="", OMP_NUM_THREADS="1") == "interrupted"
