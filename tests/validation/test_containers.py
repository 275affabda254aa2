"""Data frames and series of every library give the result of the equivalent array."""

import decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import robustfast as rf
from robustfast._validation.samples import check_samples
from robustfast.adversarial import AdversarialClassifier, worst_case
from robustfast.evaluation import contamination_curve, group_scores, wrong_units
from robustfast.outliers import FilterThenFit, IQRDetector, TrimThenFit
from tests.processes import run_python
from tests.validation.inputs import DAYS, ESTIMATORS, FRAME_TYPES, NOISE


def make_columns(row_count):
    """Return columns of three dtypes, the equivalent array, and a target."""
    rng = np.random.default_rng(0)
    columns = {
        "a": rng.normal(size=row_count),
        "b": rng.integers(0, 9, row_count),
        "c": rng.random(row_count) < 0.5,
    }
    X = np.column_stack(list(columns.values()))
    return columns, X, X.sum(axis=1) + rng.normal(size=row_count)


def get_column(frame, name):
    return nw.from_native(frame)[name].to_numpy()


@pytest.mark.parametrize("row_count", [50, 2000])
def test_frame_equals_array(create_frame, row_count):
    columns, X, y = make_columns(row_count)
    frame, target = create_frame(columns), create_frame({"y": y})["y"]
    for create_estimator in ESTIMATORS.values():
        model = create_estimator().fit(frame, target)
        assert model.feature_names_in_.tolist() == ["a", "b", "c"]
        assert_allclose(model.predict(frame), create_estimator().fit(X, y).predict(X), atol=1e-8)
    assert_allclose(rf.geometric_median(frame), rf.geometric_median(X))
    assert_array_equal(rf.theilslopes(frame, target, axis=0), rf.theilslopes(X, y, axis=0))
    assert rf.cvar(target, 0.1) == rf.cvar(y, 0.1)


def test_meta_estimators_accept_frames(create_frame):
    columns, X, y = make_columns(50)
    frame, target = create_frame(columns), create_frame({"y": y})["y"]
    for model in (
        FilterThenFit(rf.LADRegressor(), IQRDetector(0.5, columns=[0]), on="both"),
        TrimThenFit(rf.LADRegressor(), 2),
    ):
        expected = model.fit(X, y).predict(X)
        assert_allclose(model.fit(frame, target).predict(frame), expected)
    actual, expected = (
        contamination_curve(
            {"lad": rf.LADRegressor()}, *data, wrong_units(2, {0: 9}), [0.2], random_state=0
        ).scores["lad"]
        for data in ((frame, target), (X, y))
    )
    assert_allclose(actual, expected)


def create_dictionary_table(values, other):
    return pa.table({"a": pa.array(values).dictionary_encode(), "b": other})


FRAMES_WITH_NULL = {
    "categorical": lambda a, b: pd.DataFrame({"a": pd.Categorical(a), "b": b}),
    "categorical, unnamed": lambda a, b: pd.DataFrame({0: pd.Categorical(a), 1: b}),
    "categorical, narwhals": lambda a, b: nw.from_native(
        pd.DataFrame({"a": pd.Categorical(a), "b": b})
    ),
    "categorical of bool": lambda a, b: pd.DataFrame(
        {"a": pd.Categorical([v if v is None else bool(v) for v in a]), "b": b > 0}
    ),
    "Int64": lambda a, b: pd.DataFrame({"a": pd.array(a, "Int64"), "b": b}),
    "boolean": lambda a, b: pd.DataFrame({"a": pd.array(a, "boolean"), "b": b}),
    "objects": lambda a, b: pd.DataFrame({"a": pd.array(a, "Int64").astype(object), "b": b}),
    "pandas arrow": lambda a, b: pd.DataFrame({"a": pd.array(a, "int8[pyarrow]"), "b": b}),
    "pandas dictionary": lambda a, b: create_dictionary_table(a, b).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": lambda a, b: pl.DataFrame({"a": a, "b": b}),
    "polars boolean": lambda a, b: pl.DataFrame({"a": pl.Series(a).cast(pl.Boolean), "b": b}),
    "pyarrow dictionary": create_dictionary_table,
}


@pytest.mark.parametrize("row_count", [20, 3000])
@pytest.mark.parametrize("kind", FRAMES_WITH_NULL)
def test_missing_value_is_nan(kind, row_count):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 2, (2, row_count))
    frame = FRAMES_WITH_NULL[kind]([*a[:-1].tolist(), None], b)
    X, y = np.c_[np.r_[a[:-1], np.nan], b], rng.normal(size=row_count)
    detector = IQRDetector(columns=[0, 1])
    expected_scores = detector.fit(X).score_samples(X)
    assert_allclose(detector.fit(frame).score_samples(frame), expected_scores)
    for model in (create() for create in ESTIMATORS.values()):
        with pytest.raises(ValueError, match="X contains NaN"):
            model.fit(frame, y)
    with pytest.raises(ValueError, match="X contains NaN"):
        AdversarialClassifier(0.1).fit(frame, y > 0)
    model = rf.LADRegressor().fit(FRAMES_WITH_NULL[kind](a.tolist(), b), y)
    with pytest.raises(ValueError, match="X contains NaN"):
        model.predict(frame)
    assert_array_equal(rf.mann_kendall(frame, axis=0), rf.mann_kendall(X, axis=0))
    assert_allclose(
        rf.geometric_median(frame, nan_policy="omit"), rf.geometric_median(X[:-1]), atol=1e-8
    )
    column = frame[nw.from_native(frame).columns[0]]
    assert_array_equal(rf.mann_kendall(column), rf.mann_kendall(X[:, 0]))
    with pytest.raises(ValueError, match="y contains NaN"):
        rf.LADRegressor().fit(X[:, 1:], column)
    with pytest.raises(ValueError, match="missing labels"):
        group_scores(b, b, column)


def test_decimals_and_numeric_text_are_numbers():
    numbers = [decimal.Decimal(day) for day in DAYS.tolist()]
    expected = rf.LADRegressor().fit(DAYS[:, None], NOISE).coef_
    for X in pl.DataFrame({"a": numbers}), pd.DataFrame({"a": DAYS.astype(str)}):
        assert_allclose(rf.LADRegressor().fit(X, NOISE).coef_, expected)


def test_text_column_is_named(create_frame):
    frame = create_frame({"size": NOISE, "city": ["Oslo"] * 40})
    for create_estimator in ESTIMATORS.values():
        with pytest.raises(ValueError, match=r"Column 'city' of X .*Oslo.*OneHotEncoder"):
            create_estimator().fit(frame, NOISE)
    for detector in IQRDetector(), IQRDetector(columns=[1]):
        with pytest.raises(ValueError, match=r"Column 'city' of X .*columns="):
            detector.fit(frame)
    with pytest.raises(ValueError, match=r"Column 'city' of points .*Drop"):
        rf.geometric_median(frame)
    with pytest.raises(ValueError, match=r"Column 'city' of y .*Drop"):
        rf.mann_kendall(frame, axis=0)
    with pytest.raises(ValueError, match="Column 'city' of X"):
        wrong_units(columns={"city": 2})(frame, NOISE, NOISE > 0)


def test_frame_without_columns_is_rejected(create_frame):
    with pytest.raises(ValueError, match=r"shape=\(0, 0\)"):
        rf.LADRegressor().fit(create_frame({}), [])


def test_text_column_of_a_list_is_named_by_index():
    with pytest.raises(ValueError, match="Column 1 of X"):
        rf.LADRegressor().fit([[True, "a"], [2.5, "b"]], [1, 2])


@pytest.mark.parametrize("row_count", [20, 3000])
@pytest.mark.parametrize("library", ["pandas", "pandas arrow", "polars", "pyarrow"])
def test_float32_columns_are_recorded(library, row_count):
    a = np.arange(row_count, dtype=np.float32) / 7

    def convert_columns(**columns):
        return check_samples(rf.LADRegressor(), FRAME_TYPES[library](columns), a, None, True)

    samples = convert_columns(a=a, b=a)
    assert (samples.X.dtype, samples.float32_columns) == (np.float32, None)
    assert convert_columns(a=a.astype(float), b=a.astype(int)).float32_columns is None
    for other in a.astype(float), a.astype(np.int8), a.astype(int).astype("M8[ms]"):
        samples = convert_columns(a=a, b=other, c=a)
        assert (samples.X.dtype, samples.float32_columns.tolist()) == (np.float64, [0, 2])
        assert samples.take_rows(np.arange(3)).float32_columns.tolist() == [0, 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_homogeneous_pandas_frame_is_not_copied(dtype):
    X, y = make_columns(50)[1].astype(dtype), np.arange(50.0)
    frame = pd.DataFrame(X, columns=["a", "b", "c"], copy=False)
    for container in frame, nw.from_native(frame), pd.DataFrame(X, copy=False):
        assert np.shares_memory(check_samples(rf.LADRegressor(), container, y, None, True).X, X)


def test_sparse_pandas_frame_stays_sparse():
    X, y = make_columns(50)[1:]
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, 0))
    samples = check_samples(rf.LADRegressor(), frame, y, None, True)
    assert sparse.issparse(samples.X)
    assert_array_equal(samples.X.toarray(), X)
    assert_array_equal(IQRDetector().fit(frame).iqr_, IQRDetector().fit(X).iqr_)


def test_arrays_and_lists_do_not_load_narwhals():
    code = """
import sys, numpy as np, robustfast as rf
y, dates = [1, None, 3, 2], np.arange(4).astype("M8[D]")
rf.mann_kendall(y, dates, per=np.timedelta64(1, "D")), rf.theilslopes(np.arange(4), range(4))
rf.geometric_median(np.eye(3), [1, 2, 3]), rf.cvar(np.ones(3, int), 0.5)
print("narwhals" in sys.modules)
"""
    assert run_python(code).split() == ["False"]


def test_detector_selects_columns_of_any_frame(create_frame):
    frame = create_frame({"city": list("abcde"), "size": [1, 2, 3, 4, 50]})
    for columns in ["size"], [-1], np.array([False, True]):
        assert IQRDetector(columns=columns).fit_predict(frame).tolist() == [1, 1, 1, 1, -1]


def test_wrong_units_returns_the_same_frame_type(create_frame):
    frame, mask = create_frame({"city": ["Oslo"] * 40, "day": DAYS}), NOISE > 0
    actual = wrong_units(columns={"day": 0.5})(frame, NOISE, mask)[0]
    assert type(actual) is type(frame)
    assert_array_equal(get_column(actual, "day"), np.where(mask, DAYS / 2, DAYS))
    assert_array_equal(get_column(frame, "day"), DAYS)


def test_wrong_units_keeps_pandas_labels():
    frame = pd.DataFrame({7: pd.Categorical([1, None, 3]), 0: [1, 2, 3]}, index=[2, 0, 2])
    actual = wrong_units(columns={7: 10, 1: 2})(frame, None, np.array([True, True, False]))[0]
    expected = pd.DataFrame({7: [10, np.nan, 3], 0: [2.0, 4, 3]}, index=[2, 0, 2])
    pd.testing.assert_frame_equal(actual, expected)


def test_worst_case_returns_the_same_frame_type(create_frame):
    columns, X, y = make_columns(50)
    frame, labels = create_frame(columns), y > 4
    classifier = LogisticRegression().fit(pd.DataFrame(X, columns=list(columns)), labels)
    actual = worst_case(classifier, frame, labels, 0.5)
    assert type(actual) is type(frame)
    assert_allclose(get_column(actual, "a"), X[:, 0] + np.where(labels, -0.5, 0.5))


def test_group_scores_of_a_frame_of_masks(create_frame):
    masks = create_frame({"first": [True, True, False], "last": [False, False, True]})
    assert group_scores([0, 1, 1], [0, 0, 1], masks) == {"first": 0.5, "last": 1}
