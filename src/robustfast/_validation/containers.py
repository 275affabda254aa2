"""Conversions between NumPy and data frames, series or Python objects.

This is the only module that refers to narwhals, which reads the frames and series of any library.
Frames are converted by column, because a library's conversion of a whole frame casts to a common
dtype, which can lose missing values and time units. Wrapping takes as long as a small fit, so
containers that expose NumPy-like `dtype` or `dtypes` attributes are read directly where possible.

NumPy arrays and lists do not load narwhals.
"""

import datetime
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd

from robustfast._typing import Data, Indices, Matrix, Vector
from robustfast._validation.times import TimeDtypes, count_ticks

_FLOAT64, _FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)
_BUILTIN_TYPES = (np.ndarray, np.generic, list, tuple, range, int, float, type(None))
# The class names of the polars dtypes that `to_numpy` converts to numbers, with NaN for a null.
_REAL_DTYPE_NAMES = {"Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32"}
_MAX_SMALL_FRAME_SIZE = 2000  # Up to this size, a conversion that is discarded costs little.
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class Table(NamedTuple):
    #: A real array or a sparse matrix. An X that is not two-dimensional is returned unconverted.
    values: Matrix
    #: The indices of the float32 columns, if other columns have made `values` float64.
    float32_columns: Indices | None = None
    #: The dtype in whose ticks each datetime or timedelta column is counted.
    time_dtypes: TimeDtypes | None = None


def unwrap_container(values: Data) -> Data:
    """Return the native object of a narwhals frame or series, which scikit-learn can index."""
    return values.to_native() if hasattr(type(values), "to_native") else values


def compute_if_masked(values: Data) -> Data:
    """Compute a Dask array of masked arrays, whose mask `np.asarray` would drop."""
    is_lazy_masked = isinstance(getattr(values, "_meta", None), np.ma.MaskedArray)
    return values.compute() if is_lazy_masked else values


def wrap_frame(values: Data) -> Any:
    """Return a narwhals data frame, or None if `values` is not a data frame."""
    if isinstance(values, _BUILTIN_TYPES) or not nw.dependencies.is_into_dataframe(values):
        return None
    return nw.from_native(values, eager_only=True)


def has_nulls(values: Data) -> bool:
    """Return whether `values` is a series with a null, which `np.asarray` may not preserve."""
    return _is_series(values) and nw.from_native(values, series_only=True).null_count() > 0


def get_column_names(X: Data) -> Any:
    """Return the column names as an array of objects, or None if X is not a data frame."""
    frame = X if _exposes_dtypes(X.__class__) else wrap_frame(X)
    return None if frame is None else np.array(frame.columns, dtype=object)


def find_column_index(key: Any, names: Sequence[Any]) -> int:
    """Return the non-negative index of the column that has this index, or else this name."""
    if isinstance(key, int | np.integer) and -len(names) <= key < len(names):
        return int(key) % len(names)
    if key not in names:
        raise ValueError(f"X has no column {key!r}.")
    return names.index(key)


def extract_column(X: Data, index: int) -> Any:
    """Return one column of X in its own dtype."""
    if isinstance(X, list | tuple):
        return convert_to_array([row[index] for row in X], "X")
    frame = wrap_frame(X)
    return convert_to_array(_as_array(X)[:, index] if frame is None else frame[:, index], "X")


def take_rows(values: Data, rows: Indices) -> Data:
    """Return these entries of a 1-D container, with their labels and their time zone."""
    if _is_series(values):
        return nw.from_native(values, series_only=True)[rows].to_native()
    return values[rows] if hasattr(values, "shape") else [values[row] for row in rows.tolist()]


def convert_to_array(values: Data, name: str) -> Any:
    """Return an array, of datetime64 in UTC or of timedelta64 if `values` are times.

    A missing value becomes NaN or NaT. Text and unknown objects are not converted, except in a
    data frame, whose columns must be all numbers or all times.
    """
    dtype: Any = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) or type(dtype).__name__ in _REAL_DTYPE_NAMES:
        has_method = hasattr(type(values), "to_numpy")  # It is several times faster than asarray.
        return _convert_objects(np.asarray(values.to_numpy() if has_method else values))
    if _is_series(values):
        return _convert_series(nw.from_native(values, series_only=True))
    if table := _convert_real_frame(values, accept_sparse=False):
        return table.values
    if getattr(dtype, "kind", None) == "M" and hasattr(dtype, "base"):
        # Zoned times in a pandas index or array, or in xarray's `data`, would become objects.
        return np.asarray(getattr(values, "data", values), dtype.base)
    if (frame := wrap_frame(values)) is None or not frame.columns:
        return _convert_objects(np.asarray(values))
    columns = list(map(_convert_series, frame.iter_columns()))
    if not _are_times_of_one_kind(columns):
        columns = [
            convert_to_numbers(column, f"Column {label!r} of {name}", "Drop that column.")
            for label, column in zip(frame.columns, columns, strict=True)
        ]
    return np.array(columns).T


def get_axis_labels(values: Data, axis: int) -> Data:
    """Return the pandas index or xarray coordinate along `axis`, or None. Dates are datetimes."""
    if isinstance(values := unwrap_container(values), _BUILTIN_TYPES):
        return None
    if hasattr(type(values), "indexes"):
        labels = values.indexes.get(values.dims[axis])
    else:
        labels = values.axes[axis] if hasattr(type(values), "axes") else None
    if hasattr(labels, "to_timestamp"):
        return labels.to_timestamp()
    if getattr(labels, "inferred_type", None) in ("date", "datetime"):
        return convert_to_array(remove_time_zone(labels), "The index")
    return labels


def remove_time_zone(times: Data) -> Data:
    """Return zoned datetimes as the naive datetimes of their own zone, and others unchanged."""
    if _is_series(times):
        series = nw.from_native(times, series_only=True)
        if getattr(series.dtype, "time_zone", None):
            return series.dt.replace_time_zone(None)
    elif getattr(getattr(times, "dtype", None), "tz", None):
        # xarray's `data` is a pandas array.
        return (times.data if hasattr(times, "dims") else times).tz_localize(None)
    if (array := np.asarray(times)).dtype.kind != "O":
        return times
    items = [t.replace(tzinfo=None) if getattr(t, "tzinfo", None) else t for t in array.flat]
    return np.array(items, dtype=object).reshape(array.shape)


def convert_to_numbers(array: Any, name: str, advice: str = "") -> Any:
    """Return a real array unchanged, and objects or text as float64."""
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind not in "OSTU":
        cause = "Complex data not supported" if array.dtype.kind == "c" else "invalid dtype"
        raise ValueError(f"{name} must hold real numbers: {cause}, {array.dtype}. {advice}".strip())
    try:
        return array.astype(_FLOAT64)
    except (TypeError, ValueError) as error:
        raise _NonNumericError(
            f"{name} must hold real numbers: {error}. {advice}".strip()
        ) from error


class _NonNumericError(ValueError, TypeError):
    """Invalid input raises ValueError, but scikit-learn requires TypeError for unknown objects."""


def convert_to_table(
    X: Data,
    time_dtypes: TimeDtypes | None,
    column_indices: list[int] | None,
    advice: str,
    *,
    accept_sparse: bool,
) -> Table:
    """Convert X, or its columns at `column_indices`, to numbers.

    Times are counted in the ticks of `time_dtypes`, by default their own. `advice` ends the error
    message for a column that is not numeric.
    """
    if column_indices is not None and (frame := wrap_frame(X)) is not None:
        X, column_indices = frame[:, column_indices], None
    if table := _convert_real_frame(X, accept_sparse=accept_sparse):
        return table
    if (frame := wrap_frame(X)) is not None and frame.columns:
        columns = list(map(_convert_series, frame.iter_columns()))
        # The unit of `coef_` is that of the library's own conversion. If all columns are times,
        # pandas and polars cast them to the finest unit.
        has_common_unit = _are_times_of_one_kind(columns) and not frame.implementation.is_pyarrow()
        if time_dtypes is None and has_common_unit:
            time_dtypes = dict.fromkeys(range(len(columns)), np.result_type(*columns))
        return _stack_columns(columns, frame.columns, time_dtypes or {}, advice)
    array = _as_array(X)
    if array.ndim != 2 or array.size == 0:
        return Table(X if frame is None else array)
    array = array if column_indices is None else array[:, column_indices]
    if array.dtype.kind in "fiub":
        return Table(array)
    labels = column_indices or range(array.shape[1])
    return _stack_columns(list(map(_convert_objects, array.T)), labels, time_dtypes or {}, advice)


def create_frame_like(X: Data, values: Vector) -> Any:
    """Return `values` with the container type and the labels of X, if X is a data frame."""
    if (frame := wrap_frame(X)) is None:
        return values
    if (index := nw.maybe_get_index(frame)) is not None:
        # narwhals cannot create a frame with an index, or with names that are not strings.
        native = frame.to_native()
        result = nw.from_native(type(native)(values, index=index, columns=native.columns))
    else:
        result = nw.from_numpy(values, frame.columns, backend=frame.implementation)
    return result if frame is X else result.to_native()


def create_pandas_frame(columns: list[tuple[str, Any]], index_levels: list[Any]) -> Any:
    """Return a frame of named columns, indexed by the product of `index_levels`."""
    index = pd.MultiIndex.from_product(index_levels) if len(index_levels) > 1 else index_levels[0]
    frame = pd.DataFrame(dict(enumerate(values for _, values in columns)), index)
    return frame.set_axis([name for name, _ in columns], axis=1)


def scale_frame_column(X: Data, index: int, factors: Vector) -> Any:
    """Return a copy of the data frame X, with one column multiplied by `factors`."""
    frame = wrap_frame(X)
    label, backend = frame.columns[index], frame.implementation
    column = frame.get_column(label)
    if not (column.dtype.is_numeric() or column.dtype == nw.Duration):
        values = convert_to_numbers(_convert_series(column), f"Column {label!r} of X")
        column = nw.new_series(label, values.astype(_FLOAT64), backend=backend)
    scaled = frame.with_columns(column * nw.new_series(label, factors, backend=backend))
    return scaled if frame is X else scaled.to_native()


def find_time_dtypes(X: Data) -> TimeDtypes:
    """Return the dtypes of the time columns, by name in a data frame and otherwise by index."""
    if (frame := wrap_frame(X)) is not None:
        labels = [label for label, dtype in frame.schema.items() if dtype.is_temporal()]
        return {label: _convert_series(frame.get_column(label)).dtype for label in labels}
    first_item = X
    while isinstance(first_item, list | tuple) and first_item:
        first_item = first_item[0]
    dtype = getattr(first_item, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "mM":
        return {}
    array = _as_array(X)
    return dict.fromkeys(range(array[0].size), array.dtype) if array.dtype.kind in "mM" else {}


def cast_time_columns(X: Data, time_dtypes: TimeDtypes) -> Data:
    """Return X with its times in `time_dtypes`, the result of `find_time_dtypes` in `fit`."""
    current_dtypes = find_time_dtypes(X)
    if (frame := wrap_frame(X)) is None:
        kinds = {dtype.kind for dtype in current_dtypes.values()}
        fitted_dtypes = [dtype for dtype in time_dtypes.values() if dtype.kind in kinds]
        if not fitted_dtypes:
            return X
        return (X if hasattr(X, "astype") else np.asarray(X)).astype(np.result_type(*fitted_dtypes))
    for label, dtype in current_dtypes.items():
        fitted_dtype = time_dtypes.get(label, time_dtypes.get(frame.columns.index(label), dtype))
        if fitted_dtype != dtype and fitted_dtype.kind == dtype.kind:
            frame = frame.with_columns(_cast_time_series(frame.get_column(label), fitted_dtype))
    return frame.to_native()


def _cast_time_series(series: Any, dtype: Any) -> Any:
    """Return the times in `dtype`, or their tick counts if the library lacks that unit."""
    times, backend = _convert_series(series), series.implementation
    units = ("ms", "us", "ns") if backend.is_polars() else ("s", "ms", "us", "ns")
    if np.datetime_data(dtype)[0] not in units:
        ticks = count_ticks(times, dtype, f"Column {series.name!r} of X")
        return nw.new_series(series.name, ticks, backend=backend)
    result = nw.new_series(series.name, times.astype(dtype), backend=backend)
    zone = getattr(series.dtype, "time_zone", None)
    return result.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else result


@cache
def _exposes_dtypes(container_type: type) -> bool:
    """Return whether this is a data frame type that can be inspected without narwhals."""
    return all(hasattr(container_type, name) for name in ("columns", "dtypes", "to_numpy"))


def _is_series(values: Data) -> bool:
    return not isinstance(values, _BUILTIN_TYPES) and nw.dependencies.is_into_series(values)


def _as_array(X: Data) -> Any:
    """Return an array. Columns with no common dtype but text become objects."""
    with suppress(np.exceptions.DTypePromotionError):
        array = np.asarray(X)
        if array.dtype.kind != "U":
            return array
    return np.asarray(X, dtype=object)


def _convert_real_frame(X: Data, *, accept_sparse: bool) -> Table | None:
    """Convert a frame of plain real dtypes, without a copy if possible. Else return None."""
    X = unwrap_container(X)
    if not _exposes_dtypes(X.__class__):
        return None
    # Listing pandas' dtypes takes as long as a small fit. Its array is read-only if it is a view,
    # and then all columns have one dtype.
    row_count, column_count = X.shape
    is_small = column_count > 1 and 0 < row_count * column_count <= _MAX_SMALL_FRAME_SIZE
    if is_small and hasattr(type(X), "axes"):
        # A cast of mixed columns can fail, and is discarded in any case.
        with np.errstate(invalid="ignore"), suppress(TypeError, ValueError):
            values = X.to_numpy()
            if values.dtype.kind in "fiub" and not values.flags.writeable:
                return Table(values)
    dtypes = list(getattr(dtypes := X.dtypes, "values", dtypes))
    names = {type(dtype).__name__ for dtype in dtypes}
    if names == {"Float32"} or ("Float64" in names and names <= _REAL_DTYPE_NAMES):
        return Table(X.to_numpy())
    if not dtypes or not all(getattr(dtype, "kind", "O") in "fiub" for dtype in dtypes):
        return None
    distinct_dtypes = set(dtypes)
    if all(isinstance(dtype, np.dtype) for dtype in distinct_dtypes):
        values = X.to_numpy(np.result_type(*distinct_dtypes))
    elif accept_sparse and all(getattr(d, "fill_value", None) == 0 for d in distinct_dtypes):
        values = X.sparse.to_coo()
    else:
        values = X.to_numpy(_FLOAT64)  # Missing values become NaN.
    value_dtypes = [getattr(dtype, "subtype", dtype) for dtype in dtypes]
    return _create_table(values, [d.kind == "f" and d.itemsize == 4 for d in value_dtypes])


def _create_table(values: Matrix, is_float32: Sequence[bool]) -> Table:
    """Return float32 values if every column is float32, and float64 values if only some are."""
    if not any(is_float32):
        return Table(values)
    if all(is_float32):
        return Table(values.astype(_FLOAT32, copy=False))
    return Table(values.astype(_FLOAT64, copy=False), np.flatnonzero(is_float32))


def _convert_series(series: Any) -> Any:
    array = series.to_numpy()
    # pyarrow fills the nulls of a dictionary column with one of its categories.
    if series.dtype == nw.Categorical and series.null_count():
        missing = np.array("NaT", array.dtype) if array.dtype.kind in "mM" else np.nan
        array = np.where(series.is_null().to_numpy(), missing, array)
    return _convert_objects(array)


def _convert_objects(array: Any) -> Any:
    """Convert objects that are all numbers or all times. Else only replace pandas' NA by None."""
    if array.dtype.kind != "O":
        return array
    with suppress(TypeError, ValueError):
        numbers = array.astype(_FLOAT64)
        # NumPy's time scalars pass this cast, which discards their unit.
        if not isinstance(array.flat[np.isnan(numbers).argmin()], _TIME_TYPES):
            return numbers
    types = set(map(type, array.flat))
    pandas = sys.modules.get("pandas")
    if pandas and not types.isdisjoint([type(pandas.NA), type(pandas.NaT)]):
        array = np.where(pandas.isna(array), None, array)
    if not any(issubclass(item_type, _TIME_TYPES) for item_type in types):
        return array
    items = list(map(_convert_time_scalar, array.flat))
    times = [item for item in items if item is not None]
    if set(map(type, times)) not in ({np.datetime64}, {np.timedelta64}):
        return array
    items = ["NaT" if item is None else item for item in items]
    return np.array(items, np.asarray(times).dtype).reshape(array.shape)


def _convert_time_scalar(item: Any) -> Any:
    """Return a time as a NumPy scalar, NaN as None, and anything else unchanged."""
    match item:
        case datetime.datetime() | datetime.timedelta() if hasattr(item, "to_numpy"):
            return item.to_numpy()  # pandas' subclasses can hold nanoseconds.
        case float() if item != item:
            return None
        case datetime.datetime() if item.tzinfo is not None:
            return np.datetime64(item.astimezone(datetime.UTC).replace(tzinfo=None))
        case datetime.date():
            return np.datetime64(item)
        case datetime.timedelta():
            return np.timedelta64(item)
        case datetime.time() if item.tzinfo is None:
            # The time since midnight, in polars' unit.
            return np.datetime64(f"1970-01-01T{item}", "ns") - np.datetime64(0, "ns")
    return item


def _are_times_of_one_kind(columns: Iterable[Any]) -> bool:
    return {column.dtype.kind for column in columns} in ({"M"}, {"m"})


def _stack_columns(
    columns: list[Any], labels: Iterable[Any], time_dtypes: TimeDtypes, advice: str
) -> Table:
    values, used_time_dtypes = np.empty((len(columns[0]), len(columns)), order="F"), {}
    for j, (label, column) in enumerate(zip(labels, columns, strict=True)):
        name = f"Column {label!r} of X"
        if column.ndim != 1:
            raise ValueError(f"{name} must hold one number in each row. {advice}")
        if column.dtype.kind in "mM":
            used_time_dtypes[j] = time_dtypes.get(j, column.dtype)
            values[:, j] = count_ticks(column, used_time_dtypes[j], name)
        else:
            values[:, j] = convert_to_numbers(column, name, advice)
    table = _create_table(values, [column.dtype == _FLOAT32 for column in columns])
    return table._replace(time_dtypes=used_time_dtypes or None)
