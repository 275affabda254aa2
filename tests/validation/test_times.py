"""Dates and durations give the same result in every unit, time zone and container."""

import datetime
import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import robustfast as rf
from robustfast.adversarial import AdversarialClassifier
from robustfast.outliers import FilterThenFit, IQRDetector, TrimThenFit
from tests.validation.inputs import DATES, DAYS, ESTIMATORS, FRAME_TYPES, NOISE


def create_date_frames():
    """Yield frames that hold the same instants in different units, zones and libraries."""
    for unit in "s", "ms", "us", "ns":
        frame = pd.DataFrame({"day": DATES.astype(f"M8[{unit}]"), "z": NOISE})
        zoned = frame.assign(day=frame.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
        yield from (frame, zoned, pl.from_pandas(zoned), pa.table(zoned))
    for name in "pandas arrow", "polars", "pyarrow":
        yield FRAME_TYPES[name]({"day": DATES, "z": NOISE})
    yield pd.DataFrame({"day": DATES.tolist(), "z": NOISE})


@pytest.mark.parametrize("name", ESTIMATORS)
def test_predictions_do_not_depend_on_time_unit_or_zone(name):
    y, frames = 0.5 * DAYS + 2 * NOISE + np.sin(DAYS), list(create_date_frames())
    for training_frame in frames[::3]:
        model = pickle.loads(pickle.dumps(ESTIMATORS[name]().fit(training_frame, y)))
        expected = model.predict(training_frame)
        assert np.median(np.abs(expected - y)) < 1.5
        for frame in frames:
            assert_array_equal(model.predict(frame), expected)


def test_summary_and_classifier_do_not_depend_on_time_unit_or_zone():
    y, frames = 0.5 * DAYS + np.sin(DAYS), list(create_date_frames())
    regressor = rf.HuberRegressor().fit(frames[-1], y)
    classifier = AdversarialClassifier(0.1).fit(frames[-1], y > 200)
    expected_stderr = rf.summary(regressor, frames[-1], y).stderr
    expected_scores = classifier.decision_function(frames[-1])
    for frame in frames:
        assert_allclose(rf.summary(regressor, frame, y).stderr, expected_stderr)
        assert_allclose(classifier.decision_function(frame), expected_scores)


@pytest.mark.parametrize("columns", [None, ["day"]])
def test_detector_scores_do_not_depend_on_time_unit_or_zone(columns):
    frames = list(create_date_frames())
    detector = IQRDetector(columns=columns).fit(frames[8])
    for frame in frames:
        assert_array_equal(detector.score_samples(frame), detector.score_samples(frames[8]))


@pytest.mark.parametrize(
    ("fit_dtype", "time", "expected_ticks"),
    [
        ("M8[D]", np.datetime64("1970-01-03T06", "ns"), 2.25),
        ("M8[D]", np.datetime64("1969-12-31T18", "h"), -0.25),
        ("M8[D]", np.datetime64("1970-03"), 59),
        ("M8[M]", np.datetime64("1970-02-15"), 1.5),
        ("M8[M]", np.datetime64("1970-02-15", "ns"), 1.5),
        ("M8[Y]", np.datetime64("1972-07"), 2.5),
        ("M8[ns]", np.datetime64("2970-01-01"), 365_243 * 86_400e9),
        ("m8[h]", np.timedelta64(90, "m"), 1.5),
    ],
)
def test_times_are_counted_in_the_fitted_unit(fit_dtype, time, expected_ticks):
    model = rf.LADRegressor().fit(DAYS[:, None].astype(fit_dtype), DAYS)
    for X in np.array([[time]]), [[time]]:
        assert model.predict(X) == pytest.approx([expected_ticks], rel=1e-12)


def test_coefficient_is_per_tick_of_the_column(create_frame):
    frame = create_frame({"day": DATES.astype("M8[ms]"), "z": NOISE})
    assert_allclose(rf.LADRegressor().fit(frame, DAYS + NOISE).coef_, [1 / 86_400e3, 1])


@pytest.mark.parametrize(
    ("create_frame", "ticks_per_day"),
    [(pd.DataFrame, 86_400e6), (pl.DataFrame, 86_400e6), (pa.table, 86_400e3)],
)
def test_unit_of_a_frame_with_only_datetimes(create_frame, ticks_per_day):
    frame = create_frame({"a": DATES.astype("M8[ms]"), "b": (DAYS % 7).astype("M8[us]")})
    assert rf.LADRegressor().fit(frame, DAYS).coef_[0] * ticks_per_day == pytest.approx(1)


def test_nanoseconds_beside_floats_lose_no_digits(create_frame):
    times = np.datetime64("2024", "ns") + DAYS.astype("m8[ns]")
    model = rf.LADRegressor().fit(create_frame({"t": times, "z": NOISE}), DAYS + NOISE)
    assert_allclose(model.coef_, [1, 1])


def test_rows_of_time_scalars_and_floats():
    model = rf.LADRegressor().fit(list(zip(DATES, NOISE, strict=True)), DAYS + NOISE)
    rows = list(zip(DATES.astype("M8[s]"), NOISE, strict=True))
    assert_allclose(model.predict(rows), DAYS + NOISE, atol=1e-9)


META_ESTIMATORS = {
    "filter": FilterThenFit,
    "trim": lambda estimator: TrimThenFit(estimator, 1, n_rounds=1),
}


@pytest.mark.parametrize("name", META_ESTIMATORS)
@pytest.mark.parametrize("origin", [np.datetime64("2020-01-01"), np.timedelta64(0, "D")])
def test_wrapped_estimator_does_not_depend_on_time_unit(name, origin):
    times = origin + DAYS.astype("m8[D]")
    days, seconds, milliseconds, microseconds = (
        times.astype(f"{times.dtype.kind}8[{unit}]") for unit in ("D", "s", "ms", "us")
    )
    arrays = [values[:, None] for values in (days, seconds, microseconds)]
    arrays.append([[value] for value in milliseconds])
    frames = [pd.DataFrame({"t": seconds})]
    if days.dtype.kind == "M":
        frames.append(pl.DataFrame({"t": days}))
    for create_frame in pd.DataFrame, pl.DataFrame:
        frames += [create_frame({"t": milliseconds}), create_frame({"t": microseconds})]
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    for containers in arrays, frames:
        for training_X in containers:
            model = META_ESTIMATORS[name](pipeline).fit(training_X, DAYS)
            model = pickle.loads(pickle.dumps(model))
            for X in containers:
                assert_allclose(model.predict(X), DAYS, atol=1e-6)
                assert model.score(X, DAYS) == pytest.approx(1)
    # A fit to numbers discards the units of the previous fit.
    assert_allclose(model.fit(arrays[1].astype(int), DAYS).predict(arrays[1]), DAYS, atol=1e-6)


def test_wrapped_pipeline_receives_times_in_the_fitted_unit_and_their_own_zone(create_frame):
    def extract_features(frame):
        times = nw.from_native(frame)["t"]
        return np.c_[times.to_numpy().astype(np.int64) / 1e11, times.dt.hour().to_numpy()]

    times = pd.DatetimeIndex(DAYS.astype("M8[h]")).tz_localize("UTC").tz_convert("Asia/Tokyo")
    y = DAYS + times.hour.to_numpy()
    pipeline = make_pipeline(FunctionTransformer(extract_features), LinearRegression())
    model = TrimThenFit(pipeline, 1).fit(create_frame({"t": times.as_unit("us"), "z": NOISE}), y)
    assert_allclose(model.predict(create_frame({"z": NOISE, "t": times.as_unit("ms")})), y)


@pytest.mark.parametrize("name", META_ESTIMATORS)
def test_wrapped_robust_estimator_keeps_fractions_of_the_fitted_unit(name):
    model = META_ESTIMATORS[name](rf.LADRegressor()).fit(DAYS[:, None].astype("M8[D]"), DAYS)
    assert model.predict(np.array([[54]], "M8[h]")) == pytest.approx([2.25])


def test_time_units_follow_the_last_fit():
    microseconds, seconds = DATES[:, None].astype("M8[us]"), DATES[:, None].astype("M8[s]")
    model = rf.LADRegressor().fit(microseconds, DAYS)
    with pytest.raises(ValueError, match=r"Column 0 of X has dtype timedelta64.*in fit"):
        model.predict(seconds - seconds[0])
    assert_allclose(model.predict(microseconds.astype(int)), DAYS, atol=1e-9)
    # Like an estimator stored by 0.2, one fitted to numbers counts times in their own unit.
    assert_allclose(model.fit(seconds.astype(int), DAYS).predict(seconds), DAYS, atol=1e-9)


DATES_WITH_NULL = [None, *DATES[1:].tolist()]
ZONED_DATES = pd.DatetimeIndex(DATES_WITH_NULL).tz_localize("UTC").tz_convert("America/Lima")


@pytest.mark.parametrize(
    "x",
    [
        xr.DataArray(ZONED_DATES),
        ZONED_DATES.array,
        pd.Categorical(ZONED_DATES),
        pd.Series(DATES_WITH_NULL, dtype="date32[pyarrow]"),
        pa.array(DATES_WITH_NULL),
        pa.chunked_array([DATES_WITH_NULL]),
        pa.chunked_array([pa.array(DATES_WITH_NULL).dictionary_encode()]),
        pl.Series(DATES_WITH_NULL),
        nw.from_native(pd.Series(ZONED_DATES), series_only=True),
    ],
)
def test_trend_omits_null_dates(x):
    actual = rf.mann_kendall(NOISE, x, per=datetime.timedelta(days=1))
    assert actual == pytest.approx(rf.mann_kendall(NOISE[1:], DAYS[1:] - 1))


def test_null_date_in_features_is_named():
    for library in "pandas", "pandas arrow", "polars", "pyarrow":
        with pytest.raises(ValueError, match="Column 'day' of X contains NaT"):
            rf.LADRegressor().fit(FRAME_TYPES[library]({"day": DATES_WITH_NULL, "z": NOISE}), DAYS)
