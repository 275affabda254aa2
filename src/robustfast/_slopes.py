"""Theil–Sen's and Siegel's lines, with SciPy's interface."""

import warnings
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np
lazy from scipy.special import ndtri

from robustfast._kernels.slopes import fit_series_slopes
from robustfast._series.dates import convert_times_to_ticks
from robustfast._series.groups import GroupedResult, fit_grouped_lines
from robustfast._series.inputs import Series, check_axis, check_series
from robustfast._series.labeled import check_dims, fit_labeled_lines
from robustfast._series.time_axis import find_time_labels
from robustfast._threads import get_thread_count
from robustfast._typing import Axis, Data, Vector
from robustfast._validation.scalars import check_choice, check_scalar
from robustfast.exceptions import DegenerateDataWarning

# Indices along the first axis of the result of `fit_series_slopes`.
_SLOPE, _INTERCEPT, _POINT_COUNT = 0, 1, 4


class TheilslopesResult(NamedTuple):
    slope: Any
    intercept: Any
    low_slope: Any
    high_slope: Any


class SiegelslopesResult(NamedTuple):
    slope: Any
    intercept: Any


class GroupedTheilslopesResult(TheilslopesResult, GroupedResult):
    """The result with `groups`, which also has that attribute and `to_frame`."""


class GroupedSiegelslopesResult(SiegelslopesResult, GroupedResult):
    """The result with `groups`, which also has that attribute and `to_frame`."""


def theilslopes(
    y: Data,
    x: Data = None,
    alpha: float = 0.95,
    method: str = "separate",
    *,
    axis: Axis = None,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    per: Data = None,
    dim: Any = None,
    groups: Data = None,
) -> TheilslopesResult:
    """The median slope of all pairs of points with distinct x, and Sen's interval for it.

    Exact, in O(n log n) time and O(n) memory. Its breakdown point is 29%.

    Parameters
    ----------
    y : array-like
        Masked values are always omitted.
    x : array-like, optional
        By default the indices 0, 1, 2, …, counted before any omission. A 1-D `x` of length
        ``y.shape[axis]`` runs along `axis`; any other is broadcast against `y`.
    alpha : float, default=0.95
        The interval's confidence level. 0.05 and 0.95 mean the same.
    method : {"separate", "joint"}, default="separate"
        The intercept is ``median(y) - slope * median(x)``, or ``median(y - slope * x)``.
    axis : int, tuple of int or None, default=None
        The axis along which each series runs. None flattens the input, and a tuple those axes.
    nan_policy : {"propagate", "omit", "raise"}, default="propagate"
        For a series with a NaN: return NaN, omit that point, or raise `ValueError`.
    keepdims : bool, default=False
        Keep the series' axes in the result, with length 1.
    per : time span, optional
        The slope's unit, needed if `x` holds dates, such as ``np.timedelta64(1, "Y")``. If `x` is
        omitted, the time index of `y` is then used as `x`. The intercept is at the earliest time.
    dim : str or tuple of str, optional
        In place of `axis`, for an xarray `y`. The fields are then labeled, and lazy if `y` is. `x`
        can be the name of a coordinate.
    groups : array-like of shape (n,), optional
        The label of each row's series, for a 1-D `y`. The fields then have an entry for each label,
        and the result has the sorted labels as `groups`, and `to_frame()`.

    Returns
    -------
    TheilslopesResult
        `slope`, `intercept`, `low_slope` and `high_slope`. They are NaN, with a warning, for a
        series without two distinct x.

    Examples
    --------
    >>> from robustfast import theilslopes
    >>> result = theilslopes([1, 3, 5, 700, 9, 11])
    >>> print(result.slope, result.intercept)
    2.0 2.0
    """
    _check_method(method, "joint")
    if dim is not None or groups is not None:
        function = partial(theilslopes, alpha=alpha, method=method, nan_policy=nan_policy, per=per)
        types = TheilslopesResult, GroupedTheilslopesResult
        return fit_lines(
            function, *types, y, x, dim, groups, axis=axis is not None, keepdims=keepdims
        )
    series, slope_unit = _check_series_and_times(y, x, axis, per, keepdims=keepdims)
    z = compute_critical_value(alpha, "alpha")
    fields = fit_series(series, "theil", nan_policy, joint_intercept=method == "joint", z=z)
    fields = reshape_fields(fields, series)
    if per is not None:
        fields[[0, 2, 3]] *= slope_unit
    # Unpacking an array is slower, since its iterator ends with a formatted IndexError.
    return TheilslopesResult(fields[0], fields[1], fields[2], fields[3])


def siegelslopes(
    y: Data,
    x: Data = None,
    method: str = "hierarchical",
    *,
    axis: Axis = None,
    nan_policy: str = "propagate",
    keepdims: bool = False,
    per: Data = None,
    dim: Any = None,
    groups: Data = None,
) -> SiegelslopesResult:
    """The repeated median: the median over the points of each one's median slope to the others.

    Exact, in O(n) memory. Its breakdown point is 50%.

    Parameters
    ----------
    y, x, axis, nan_policy, keepdims, per, dim, groups
        As for `theilslopes`.
    method : {"hierarchical", "separate"}, default="hierarchical"
        The intercept is ``median(y - slope * x)``, or the repeated median of the pairs' intercepts.

    Returns
    -------
    SiegelslopesResult
        `slope` and `intercept`. They are NaN, with a warning, for a series without two distinct x.

    Examples
    --------
    >>> from robustfast import siegelslopes
    >>> print(*siegelslopes([1, 3, 500, 700, 9, 11, 13]))
    2.0 1.0
    """
    _check_method(method, "hierarchical")
    if dim is not None or groups is not None:
        function = partial(siegelslopes, method=method, nan_policy=nan_policy, per=per)
        types = SiegelslopesResult, GroupedSiegelslopesResult
        return fit_lines(
            function, *types, y, x, dim, groups, axis=axis is not None, keepdims=keepdims
        )
    series, slope_unit = _check_series_and_times(y, x, axis, per, keepdims=keepdims)
    fields = fit_series(series, "siegel", nan_policy, joint_intercept=method == "hierarchical")
    fields = reshape_fields(fields, series)
    return SiegelslopesResult(fields[0] * slope_unit, fields[1])


def fit_lines[Result](
    function: partial[Result],
    result_type: type[Result],
    grouped_type: type[Result],
    y: Data,
    x: Data,
    dim: Any,
    groups: Data,
    **unused_options: bool,
) -> Result:
    """Apply a slope function along `dim` or by `groups`. The last keywords must all be False."""
    if dim is None:
        return cast(
            Result, fit_grouped_lines(function, grouped_type, y, x, groups, **unused_options)
        )
    dims = check_dims(y, dim, "y", groups=groups is not None, **unused_options)
    return cast(Result, fit_labeled_lines(function, result_type, y, x, dims))


def _check_series_and_times(
    y: Data, x: Data, axis: Axis, per: Data, *, keepdims: bool
) -> tuple[Series, float]:
    """Return the series with numeric x, and the difference in it that a slope is reported for."""
    slope_unit = 1.0
    if per is not None or not (x is None or (type(x) is np.ndarray and x.dtype.kind == "f")):
        times = find_time_labels(y, check_axis(axis)) if x is None else x
        x, slope_unit = convert_times_to_ticks(times, per)
    return check_series(y, x, axis, keepdims=keepdims), slope_unit


def compute_critical_value(level: float, name: str) -> float:
    """Return z for a two-sided normal interval at confidence max(level, 1 - level)."""
    if not (type(level) is float and 0 < level < 1):  # The general check is slower.
        check_scalar(level, name, low=0, high=1, closed="neither")
    return _compute_upper_quantile(float(level if level < 0.5 else 1 - level) / 2)


@lru_cache
def _compute_upper_quantile(tail_probability: float) -> float:
    return -float(ndtri(tail_probability))


def fit_series(
    series: Series,
    estimator: Literal["theil", "kendall", "siegel"],
    nan_policy: str,
    *,
    joint_intercept: bool,
    z: float = 0,
    period: int = 1,
    autocorrelation: str | None = None,
) -> Vector:
    """Return the fields of `fit_series_slopes`, with `nan_policy` applied and origins restored."""
    check_choice(nan_policy, "nan_policy", ("propagate", "omit", "raise"))
    try:
        fields = fit_series_slopes(
            series.y,
            series.x,
            estimator,
            joint_intercept=joint_intercept,
            z=z,
            period=period,
            autocorrelation=autocorrelation,
            thread_count=get_thread_count(),
        )
    except FloatingPointError:
        raise ValueError(f"{_find_invalid_argument(series, np.isinf)} contains infinity.") from None
    if series.x_origin is not None:
        fields[_INTERCEPT] -= fields[_SLOPE] * series.x_origin
    if series.y_origin is not None:
        fields[_INTERCEPT] += series.y_origin
    point_count, slope = fields[_POINT_COUNT], fields[_SLOPE]
    if fields.ndim == 1 and point_count == series.unmasked_count and slope == slope:
        return fields

    has_nan = (point_count < series.unmasked_count) & (nan_policy != "omit")
    if nan_policy == "raise" and has_nan.any():
        raise ValueError(
            f"{_find_invalid_argument(series, np.isnan)} contains NaN, and nan_policy is 'raise'."
        )
    is_undefined = np.isnan(slope) & ~has_nan
    # With more points than seasons, some season has a pair, whose x must then be equal.
    if (is_undefined & (point_count > period)).any():
        warnings.warn("All `x` coordinates are identical.", DegenerateDataWarning, stacklevel=3)
    if estimator != "kendall" and (is_undefined & (point_count < 2)).any():
        warnings.warn(
            "A series of y is too small: a slope requires 2 points, but it has "
            f"{point_count[is_undefined].min():.0f}.",
            DegenerateDataWarning,
            stacklevel=3,
        )
    nan_or_one = np.where(has_nan | is_undefined, np.nan, 1.0)
    fields[:_POINT_COUNT] *= nan_or_one
    fields[_POINT_COUNT + 1 :] *= nan_or_one
    return fields


def reshape_fields(fields: Vector, series: Series) -> Vector:
    return (
        fields
        if fields.shape[1:] == series.result_shape
        else fields.reshape(len(fields), *series.result_shape)
    )


def _find_invalid_argument(series: Series, is_invalid: np.ufunc) -> str:
    return "y" if is_invalid(series.y).any() else "x"


def _check_method(method: str, alternative: str) -> None:
    if not isinstance(method, str) or method not in (alternative, "separate"):
        # SciPy's tests match this message.
        raise ValueError(
            f"method must be either {alternative!r} or 'separate'. {method!r} is invalid."
        )
