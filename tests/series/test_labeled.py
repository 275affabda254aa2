"""`dim=` gives the result of `axis=`, with labels, and leaves a Dask array lazy."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from robustfast import (
    HuberRegressor,
    fit_many,
    geometric_median,
    hampel,
    lowess,
    mann_kendall,
    siegelslopes,
    theilslopes,
)

YEAR = np.timedelta64(1, "Y")
SLOPE_FUNCTIONS = [theilslopes, siegelslopes, mann_kendall]


def make_cube():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4, 36, 5)) + 0.1 * np.arange(36)[:, None]
    values[rng.random(values.shape) < 0.1] = np.nan
    times = pd.date_range("2000", periods=36, freq="MS")
    coords = {"lat": [1, 2, 3, 4], "time": times, "lon": list("abcde")}
    cube = xr.DataArray(values, coords, name="rain", attrs={"units": "mm"})
    return cube.assign_coords(step=("time", np.arange(36) ** 2), height=2)


def raise_on_compute(*_, **__):
    raise AssertionError("The input was computed.")


@pytest.fixture(params=[None, {"lat": 3}, {"time": 7, "lon": 2}], ids=str)
def chunk(request):
    return lambda values: values if request.param is None else values.chunk(request.param)


@pytest.mark.parametrize("function", SLOPE_FUNCTIONS)
@pytest.mark.parametrize("x_kind", ["none", "name", "array", "dates", "index"])
def test_slopes_equal_those_of_the_array(function, x_kind, chunk):
    cube, per = make_cube(), YEAR if x_kind in ("dates", "index") else None
    x = {"name": "step", "array": cube.step.values, "dates": cube.time}.get(x_kind)
    expected_x = None if x_kind == "none" else cube["time" if per else "step"].values
    expected = function(cube.values, expected_x, axis=1, nan_policy="omit", per=per)
    chunked = chunk(cube)
    if x_kind != "name":  # A chunked coordinate is loaded, as it is shared by all series.
        with dask.config.set(scheduler=raise_on_compute):
            function(chunked, x, dim="time", nan_policy="omit", per=per)
    actual = function(chunked, x, dim="time", nan_policy="omit", per=per)
    assert type(actual) is type(expected)
    for name, field in actual._asdict().items():
        assert bool(field.chunks) == bool(chunked.chunks)
        labeled = cube.isel(time=0, drop=True).copy(data=getattr(expected, name))
        xr.testing.assert_identical(field.compute(), labeled.rename(name).drop_attrs())


@pytest.mark.parametrize("function", SLOPE_FUNCTIONS)
def test_time_coordinate_gives_the_order(function):
    cube = make_cube().fillna(0)
    actual = function(cube.isel(time=slice(None, None, -1)), dim="time")
    assert_allclose(actual.slope, function(cube.values, axis=1).slope)


def test_seasons_come_from_the_coordinate(chunk):
    cube = make_cube().drop_isel(time=[3, 4])
    actual = mann_kendall(chunk(cube), dim="time", period=12)
    assert_array_equal(actual, mann_kendall(cube, period=12))


def test_dates_of_each_pixel_share_one_origin(chunk):
    cube = make_cube()
    x = cube.time.reset_coords(drop=True) + cube.lat * np.timedelta64(100, "D")
    expected = mann_kendall(
        cube.values, x.transpose("lat", "time").values[..., None], axis=1, per=YEAR
    )
    assert_allclose(mann_kendall(chunk(cube), x, dim="time", per=YEAR), expected, atol=1e-12)


def test_dataset_gives_datasets_and_several_dims_form_one_series():
    cube = make_cube()
    dataset = xr.Dataset({"rain": cube, "snow": 2 * cube, "area": cube.lat * 1.0})
    slopes = theilslopes(dataset.chunk(lat=2), "step", dim=("lon", "time"), nan_policy="omit").slope
    expected = theilslopes(cube.values, cube.step.values[:, None], axis=(1, 2), nan_policy="omit")
    assert list(slopes) == ["rain", "snow"]
    assert_allclose(slopes["snow"] / 2, expected.slope)


def test_joined_chunks_are_no_larger_than_the_input_s():
    cube = xr.DataArray(
        dask.array.zeros((64, 128, 128), chunks=(1, -1, -1)), dims=["time", "y", "x"]
    )
    assert 64 * np.prod(mann_kendall(cube, dim="time").slope.data.chunksize) <= 128 * 128


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.zeros((2, 3)), {}, "dim requires y to be an xarray"),
        (make_cube(), {"dim": "depth"}, "not among the dimensions"),
        (make_cube(), {"dim": ("time", "lon")}, "gives the points no order"),
        (make_cube(), {"x": make_cube().step.to_series()[::-1]}, "in another order"),
        (make_cube(), {"axis": 0}, "either dim or axis"),
        (make_cube(), {"x": "depth"}, "not among the coordinates"),
        (make_cube(), {"x": np.arange(5)}, "shape of dim"),
        (make_cube(), {"x": make_cube().step[::-1]}, "cannot align"),
        (make_cube().chunk(), {"level": 3}, "level"),
        (make_cube().chunk(), {"x": "time"}, "requires per"),
    ],
)
def test_invalid_arguments_raise_before_computing(y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mann_kendall(y, **{"dim": "time"} | options)


def test_hampel_keeps_the_labels_and_the_attributes(chunk):
    cube = make_cube().astype(np.float32)
    expected = hampel(cube.values, 3, 1, axis=1)
    filtered, outliers = hampel(chunk(cube), 3, 1, dim="time")
    assert filtered.dtype == np.float32
    xr.testing.assert_identical(filtered.compute(), cube.copy(data=expected.filtered))
    assert_array_equal(outliers, expected.outliers)


def test_hampel_follows_the_time_axis_and_its_order():
    cube, order = make_cube(), np.random.default_rng(0).permutation(36)
    expected = hampel(cube.values, 3, 1, axis=1).filtered
    assert_array_equal(hampel(cube, 3, 1).filtered, expected)
    assert_array_equal(hampel(cube[0].to_pandas(), 3, 1).filtered, expected[0])
    assert_array_equal(hampel(cube[:, order], 3, 1, dim="time").filtered, expected[:, order])


def test_empty_time_selection_of_a_chunked_cube():
    assert (mann_kendall(make_cube()[:, :0].chunk(), dim="time").n == 0).all()


@pytest.mark.parametrize("exog", [None, "step"])
def test_lowess(exog, chunk):
    cube = make_cube()
    x = cube[exog or "time"].values
    actual = lowess(chunk(cube), exog, 0.3, dim="time")
    assert bool(actual.chunks) == bool(chunk(cube).chunks)
    expected = cube.copy(data=lowess(cube.values, x.astype(float), 0.3, axis=1))
    xr.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)
    actual = lowess(chunk(cube), exog, 0.3, xvals=x[::5], dim="time")
    assert_array_equal(actual.time, x[::5])
    assert_allclose(actual, lowess(cube.values, x, 0.3, xvals=x[::5], axis=1))


def test_geometric_median(chunk):
    cube, weights = make_cube().rename(lat="band"), np.arange(36.0)
    points = cube.transpose("lon", "time", "band").values
    expected = geometric_median(points, weights, nan_policy="omit").T
    chunked = chunk(make_cube()).rename(lat="band")
    for dim in "time", ("time", "band"):
        actual = geometric_median(chunked, weights, dim=dim, nan_policy="omit")
        xr.testing.assert_allclose(actual, cube.isel(time=0, drop=True).copy(data=expected))
    actual = geometric_median(chunked.to_dataset("band"), weights, dim="time", nan_policy="omit")
    assert_allclose(actual.to_dataarray(), expected)
    with pytest.raises(ValueError, match="that of their coordinates"):
        geometric_median(make_cube(), dim="time")


@pytest.mark.parametrize("X_kind", ["frame", "labeled", "per pixel"])
def test_fit_many(X_kind, chunk):
    cube, rng = make_cube(), np.random.default_rng(0)
    values = rng.normal(size=(4, 1, 36, 2) if X_kind == "per pixel" else (36, 2))
    X = pd.DataFrame(values, columns=["u", "v"]) if X_kind == "frame" else None
    if X is None:
        dims = ["lat", "time", "feature"][-values.squeeze().ndim :]
        X = xr.DataArray(values.squeeze(), {"feature": ["u", "v"]}, dims)
    weights = rng.uniform(1, 2, 36)
    expected = fit_many(HuberRegressor(), values, cube.values, sample_weight=weights, axis=1)
    chunked = chunk(cube)
    with dask.config.set(scheduler=raise_on_compute):
        actual = fit_many(HuberRegressor(), X, chunked, sample_weight=weights, dim="time")
        predictions = actual.predict(X)
    assert list(actual.to_frame())[1:3] == ["u", "v"]
    assert actual.coef.dims == ("lat", "lon", "feature")
    assert_allclose(actual.coef.sel(feature="v"), expected.coef[..., 1])
    assert_array_equal(actual.n, expected.n)
    assert predictions.dims == cube.dims
    assert_allclose(predictions, expected.predict(values))
    assert_allclose(
        actual.to_frame().loc[2, "c"].to_numpy(float), expected.to_frame().loc[1, 2].to_numpy(float)
    )
