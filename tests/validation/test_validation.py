"""Ordinary input in any format gives the same result; invalid input raises a clear error."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from robustfast import HuberRegressor, QuantileRegressor
from robustfast._validation.scalars import check_scalar
from tests.datasets import get_coefficients, make_regression_data


def make_integer_data(n, d):
    """Values that every numeric type holds exactly."""
    X, y = make_regression_data(n, d)
    return np.round(np.clip(50 + 12 * X, 0, 120)), np.round(np.clip(40 + 2 * y, 0, 120))


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def make_unaligned(array):
    out = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    out[...] = array
    return out


def make_column_names(array):
    return [f"x{j}" for j in range(array.shape[1])]


def convert_to_pandas(array, dtype=None):
    return (
        pd.Series(array, dtype=dtype)
        if array.ndim == 1
        else pd.DataFrame(array, None, make_column_names(array), dtype)
    )


def convert_to_mixed_frame(array):
    return (
        convert_to_pandas(array)
        if array.ndim == 1
        else convert_to_pandas(array).astype({"x0": "int16"})
    )


def convert_to_noncanonical_csr(array):
    """CSR with each value split in two entries, so not in canonical form."""
    if array.ndim == 1:
        return array
    half = sparse.csr_array(array / 2)
    return sparse.csr_array(
        (half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), array.shape
    )


CONVERTERS = {
    "list": lambda array: array.tolist(),
    "fortran": np.asfortranarray,
    "fortran float32": lambda array: np.asfortranarray(array, np.float32),
    "strided": lambda array: np.repeat(np.repeat(array, 2, 0), 2, -1)[::2][..., ::2],
    "padded rows": lambda array: np.concatenate([array, array], axis=-1)[..., : array.shape[-1]],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "read-only": make_read_only,
    "unaligned": make_unaligned,
    "pandas": convert_to_pandas,
    "pandas mixed": convert_to_mixed_frame,
    "pandas Int64": lambda array: convert_to_pandas(array, "Int64"),
    "pandas Float64": lambda array: convert_to_pandas(array, "Float64"),
    "polars": lambda array: (
        pl.Series(array)
        if array.ndim == 1
        else pl.DataFrame(array, make_column_names(array), orient="row")
    ),
    "csr duplicates": convert_to_noncanonical_csr,
    **{
        kind.__name__: lambda array, kind=kind: kind(array) if array.ndim == 2 else array
        for kind in (sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array)
    },
    **{
        dtype: lambda array, dtype=dtype: array.astype(dtype)
        for dtype in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 g >f8 >f4 >i4 O".split()  # noqa: SIM905
    },
}


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize(("n", "d"), [(131, 3), (2003, 11)])
def test_input_format_does_not_change_the_fit(regressor, converter, n, d):
    X, y = make_integer_data(n, d)
    for weights in (None, np.arange(n) % 5.0):
        expected = regressor().fit(X, y, weights)
        arguments = [CONVERTERS[converter](array) for array in (X, y, weights) if array is not None]
        originals = copy.deepcopy(arguments)
        model = regressor().fit(*arguments)
        assert_allclose(get_coefficients(model), get_coefficients(expected), atol=1e-8)
        assert_allclose(model.predict(arguments[0]), expected.predict(X), atol=1e-8)
        for actual, original in zip(arguments, originals, strict=True):
            if sparse.issparse(actual):
                assert (actual.nnz, (actual != original).nnz) == (original.nnz, 0)
            else:
                assert_array_equal(actual, original)


@pytest.mark.parametrize("d", [*range(1, 20), 25, 49, 53, 67])
def test_column_counts_in_both_layouts(regressor, d):
    X, y = make_regression_data(301, d)
    X = X.astype(np.float32)
    expected = get_coefficients(regressor().fit(sparse.csr_array(X), y))
    for equivalent_X in (X, X.astype(float), np.asfortranarray(X), np.asfortranarray(X, float)):
        assert_allclose(get_coefficients(regressor().fit(equivalent_X, y)), expected, atol=1e-8)


def test_boolean_features(regressor):
    X, y = make_regression_data(101, 3)
    expected = regressor().fit((X > 0) * 1.0, y)
    assert_array_equal(get_coefficients(regressor().fit(X > 0, y)), get_coefficients(expected))


def test_memory_map(regressor, tmp_path):
    X, y = make_regression_data(500, 6)
    np.save(tmp_path / "X.npy", X)
    model = regressor().fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert_array_equal(get_coefficients(model), get_coefficients(regressor().fit(X, y)))


def test_y_as_a_column_and_a_scalar_weight(regressor):
    X, y = make_regression_data(51, 2)
    with pytest.warns(UserWarning, match="column-vector"):
        model = regressor().fit(X, y[:, None], 2.5)
    assert_allclose(get_coefficients(model), get_coefficients(regressor().fit(X, y)))


def test_feature_names_follow_the_last_fit(regressor):
    X, y = make_regression_data(30, 2)
    model = regressor().fit(convert_to_pandas(X), y)
    assert model.feature_names_in_.tolist() == ["x0", "x1"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(convert_to_pandas(X)[["x1", "x0"]])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def inject_value(array, value, row=-1):
    array = array.astype(np.result_type(array, np.min_scalar_type(value)))
    array[(row, -1)[: array.ndim]] = value
    return array


X, y = make_regression_data(40, 2)
ONES = np.ones(40)
INVALID_INPUTS = {
    "X contains NaN": (inject_value(X, np.nan), y),
    "X contains inf": (inject_value(X, -np.inf), y),
    "X contains NaN.": (inject_value(X, np.nan), y, inject_value(ONES, 0)),
    "Input X contains NaN": (sparse.csr_array(inject_value(X, np.nan)), y),
    "X contains NaN.?": (convert_to_pandas(inject_value(X, np.nan), "Float64"), y),
    "y contains NaN": (X, inject_value(y, np.nan)),
    "y contains inf": (X, inject_value(y, np.inf)),
    "y contains NaN.": (X, [*y[1:], None]),
    "X contains NaT": (np.where(X > 1, "NaT", "2020").astype("M8[s]"), y),
    "y contains NaT": (X, np.where(y > 1, "NaT", "1").astype("m8[s]")),
    "X contains masked": (np.ma.masked_greater(X, 1), y),
    "y contains masked": (X, np.ma.masked_greater(y, 1)),
    "0 sample": (X[:0], y[:0]),
    "0 feature": (X[:, :0], y),
    "inconsistent numbers of samples": (X, y[1:]),
    "Expected 2D array": (y, y),
    "y should be a 1d array": (X, X),
    "sample_weight has shape": (X, y, ONES[1:]),
    "Negative values in sample_weight": (X, y, inject_value(ONES, -1)),
    "sample_weight must contain at least one": (X, y, 0 * ONES),
    "sample_weight contains NaN": (X, y, inject_value(ONES, np.nan)),
    "sample_weight must hold": (X, y, ["heavy-tailed"] * 40),
    "X must hold.*string": (np.full((40, 2), "a"), y),
    "y must hold.*string": (X, ["a"] * 40),
    "X must hold.*Complex": (X + 1j, y),
    "y must hold.*Complex": (X, y + 1j),
    "too wide a range": (X * 1e-200, y * 1e200),
}


@pytest.mark.parametrize("message", INVALID_INPUTS)
def test_invalid_input_leaves_the_estimator_unchanged(regressor, message):
    model = regressor()
    with pytest.raises(ValueError, match=message):
        model.fit(*INVALID_INPUTS[message])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    originals = dict(vars(model.fit(convert_to_pandas(X[:, :1]), y)))
    with pytest.raises(ValueError, match=message):
        model.fit(*INVALID_INPUTS[message])
    assert vars(model).keys() == originals.keys()
    assert all(vars(model)[name] is value for name, value in originals.items())


@pytest.mark.parametrize(
    "model", [HuberRegressor(), QuantileRegressor(alpha=1), QuantileRegressor()]
)
@pytest.mark.parametrize("design", ["normal", "dummies", "constant"])
@pytest.mark.parametrize(("n", "d"), [(20_000, 3), (3000, 130), (10, 50)])
def test_one_nan_anywhere_is_found(model, design, n, d):
    X, y = make_regression_data(n, d, design)
    X[:, -1] *= design != "constant"
    for row in (0, n // 3, n - 1):
        with pytest.raises(ValueError, match="X contains NaN"):
            model.fit(inject_value(X, np.nan, row), y)


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (HuberRegressor(), "epsilon", 0.9),
        (HuberRegressor(), "epsilon", [2]),
        (HuberRegressor(), "max_iter", 100.0),
        (HuberRegressor(), "alpha", np.nan),
        (QuantileRegressor(), "quantile", 1.0),
        (QuantileRegressor(), "solver", "magic"),
    ],
)
def test_validation_cache_does_not_accept_invalid_parameters(model, name, value):
    model.fit(X, y)
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        model.set_params(**{name: value}).fit(X, y)


def test_oversized_input_raises_memory_error(regressor):
    n = 2_000_000
    X = np.lib.stride_tricks.sliding_window_view(np.arange(2.0 * n - 1), n)
    with pytest.raises(MemoryError):
        regressor().fit(X, np.arange(float(n)))


@pytest.mark.parametrize("converter", [np.asarray, np.asfortranarray, np.float32, np.int16])
@pytest.mark.parametrize("d", [1, 3, 12])
def test_predict_on_many_rows(regressor, converter, d):
    X, y = make_regression_data(40_001, d, "integer")
    model = regressor().fit(X[:100], y[:100])
    assert_allclose(model.predict(converter(X)), X @ model.coef_ + model.intercept_, atol=1e-12)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.predict(X)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1, 0, 1.5, "1", None, [0.5], np.float32("nan")])
def test_check_scalar_rejects_values_outside_the_interval(value):
    with pytest.raises(ValueError, match="alpha must be a number with 0 < alpha <= 1, not"):
        check_scalar(value, "alpha", 0, 1, closed="right")


def test_check_scalar_requires_an_integer_type():
    check_scalar(np.int8(0), "max_iter", 0, integer=True)
    with pytest.raises(ValueError, match="max_iter must be an integer with 0 <= max_iter"):
        check_scalar(2.0, "max_iter", 0, integer=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_narrow_sparse_x_with_duplicate_entries_equals_dense(regressor, dtype):
    rng = np.random.default_rng(0)
    indices = rng.integers(0, 6, 30_000)
    X = sparse.csr_array((np.ones(30_000, dtype), indices, np.arange(0, 30_001, 3)))
    y = X @ np.arange(6.0) + rng.normal(size=10_000)
    assert_array_equal(regressor().fit(X, y).coef_, regressor().fit(X.toarray(), y).coef_)
    assert X.nnz == 30_000
