"""Robust scale, skewness and location from all pairs of values, in O(n log n) time."""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from robustfast._kernels.pairwise import Statistic, compute_pairwise_statistics
from robustfast._series.inputs import Series, check_series
from robustfast._series.labeled import check_dims
from robustfast._threads import get_thread_count
from robustfast._typing import Axis, Data, Vector
from robustfast._validation.scalars import check_choice, check_scalar
from robustfast.stats._stack import reduce_labeled

_QN_CONSISTENCY_FACTOR = 1 / (2**0.5 * NormalDist().inv_cdf(5 / 8))
_MAX_BLOCK_SIZE = 1 << 18  # The samples are sorted in copies of this many values.
_MIN_MEDCOUPLE_COUNT = 3
# The kernel replaces infinity by the largest float, so a result above this is infinite.
_MAX_FINITE_RESULT = np.finfo(np.float64).max / 8


def qn_scale(
    a: Data,
    c: float = _QN_CONSISTENCY_FACTOR,
    axis: Axis = 0,
    *,
    nan_policy: str = "propagate",
    dim: Any = None,
) -> Any:
    """The Qn scale: `c` times about the first quartile of the distances between all pairs.

    Its breakdown point is 50%, and its efficiency for normal data is 82%.

    Parameters
    ----------
    a : array-like
        Masked values are omitted.
    c : float, default=2.2191
        The default makes Qn estimate the standard deviation of large normal samples.
    axis : int, tuple of int or None, default=0
    nan_policy : {"propagate", "omit", "raise"}, default="propagate"
    dim : str or tuple of str, optional
        In place of `axis`, for an xarray object.

    Examples
    --------
    >>> from robustfast.stats import qn_scale
    >>> print(qn_scale([1, 2, 4, 7, 1000], c=1))
    3.0
    """
    check_scalar(c, "c", -np.inf, closed="neither")
    if dim is not None:
        return _reduce_labeled(partial(qn_scale, c=c, nan_policy=nan_policy), a, "a", axis, dim)
    return c * _compute(Statistic.QN, {"a": _check_samples(a, "a", axis)}, nan_policy)


def medcouple(
    y: Data,
    axis: Axis = 0,
    use_fast: bool = True,
    *,
    nan_policy: str = "propagate",
    dim: Any = None,
) -> Any:
    """A skewness from -1 to 1, with a breakdown point of 25%.

    It is the median of (u - v) / (u + v) over all pairs of a distance u above the median and a
    distance v below it.

    Parameters
    ----------
    y : array-like
        Masked values are omitted.
    axis, nan_policy, dim
        As for `qn_scale`.
    use_fast : bool, default=True
        As in statsmodels, True gives NaN for fewer than 3 values. Both choices are exact and fast.

    Examples
    --------
    >>> from robustfast.stats import medcouple
    >>> print(medcouple([1, 2, 3, 5, 9]).round(6))
    0.333333
    """
    if dim is not None:
        function = partial(medcouple, use_fast=use_fast, nan_policy=nan_policy)
        return _reduce_labeled(function, y, "y", axis, dim)
    min_count = _MIN_MEDCOUPLE_COUNT if use_fast else 1
    return _compute(Statistic.MEDCOUPLE, {"y": _check_samples(y, "y", axis)}, nan_policy, min_count)


def hodges_lehmann(
    x: Data, y: Data = None, *, axis: Axis = 0, nan_policy: str = "propagate", dim: Any = None
) -> Any:
    """The median of (x[i] + x[j]) / 2 over i <= j, or with `y` that of all x[i] - y[j].

    Its breakdown point is 29%, and its efficiency for normal data is 95%.

    Parameters
    ----------
    x, y : array-like
        Masked values are omitted. Their lengths along `axis` may differ, and their other axes are
        broadcast.
    axis, nan_policy, dim
        As for `qn_scale`.

    Examples
    --------
    >>> from robustfast.stats import hodges_lehmann
    >>> print(hodges_lehmann([1, 2, 4, 1000]), hodges_lehmann([5, 6, 90], [1, 2]))
    3.5 4.5
    """
    if dim is not None:
        return _reduce_labeled(partial(hodges_lehmann, nan_policy=nan_policy), x, "x", axis, dim, y)
    samples = {"x": _check_samples(x, "x", axis)}
    if y is None:
        return _compute(Statistic.WALSH_MEDIAN, samples, nan_policy)
    samples["y"] = _check_samples(y, "y", axis)
    return _compute(Statistic.DIFFERENCE_MEDIAN, samples, nan_policy)


def _reduce_labeled(
    function: Callable[..., Any], values: Any, name: str, axis: Axis, dim: Any, other: Any = None
) -> Any:
    dims = check_dims(values, dim, name, axis=axis != 0)
    other_inputs = []
    if other is not None:  # The two samples are not paired, so their dimensions must differ.
        new_names = {old: f"{old}_other" for old in check_dims(other, dim, "y")}
        other_inputs.append((other.rename(new_names), list(new_names.values())))
    return reduce_labeled(function, values, dims, other_inputs=other_inputs)


def _check_samples(values: Data, name: str, axis: Axis) -> Series:
    try:
        return check_series(values, None, axis, keepdims=False)
    except ValueError as error:
        if str(error).startswith("y "):  # That is the name of the values in `check_series`.
            error.args = (name + str(error)[1:],)
        raise


def _compute(
    statistic: Statistic, samples: dict[str, Series], nan_policy: str, min_count: int = 1
) -> Any:
    check_choice(nan_policy, "nan_policy", ("propagate", "omit", "raise"))
    shapes = [series.result_shape for series in samples.values()]
    try:
        shape = shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"The other axes of x and y do not broadcast: {shapes}.") from None
    out = np.empty(shape).reshape(-1)
    block_size = 1 + _MAX_BLOCK_SIZE // (1 + sum(s.y.shape[-1] for s in samples.values()))
    for start in range(0, len(out), block_size):
        block = slice(start, start + block_size)
        rows = [_find_rows(series, shape, block) for series in samples.values()]
        values, is_undefined = [], False
        for (name, series), selection in zip(samples.items(), rows, strict=True):
            values.append(np.array(np.atleast_2d(series.y)[selection], np.float64, order="C"))
            values[-1].sort()
            counts = values[-1].shape[1] - np.count_nonzero(np.isnan(values[-1]), axis=1)
            expected = series.unmasked_count
            has_nan = counts < (np.ravel(expected)[selection] if np.ndim(expected) else expected)
            if nan_policy == "raise" and has_nan.any():
                raise ValueError(f"{name} contains NaN, and nan_policy is 'raise'.")
            is_undefined = is_undefined | (has_nan & (nan_policy != "omit")) | (counts < min_count)
        other = values[1] if len(values) > 1 else None
        results = compute_pairwise_statistics(statistic, values[0], other, get_thread_count())
        _restore_infinities(results, values)
        if statistic in (Statistic.WALSH_MEDIAN, Statistic.DIFFERENCE_MEDIAN):
            results += _compute_origins(list(samples.values()), rows)
        out[block] = np.where(is_undefined, np.nan, results)
    return out.reshape(shape)[()]


def _find_rows(series: Series, shape: tuple[int, ...], block: slice) -> Any:
    """Return the rows of `series` for a block of the flattened result, which has `shape`."""
    if series.result_shape == shape:
        return block
    indices = np.arange(len(np.atleast_2d(series.y))).reshape(series.result_shape)
    return np.broadcast_to(indices, shape).flat[block]


def _restore_infinities(results: Vector, samples: list[Vector]) -> None:
    for k in np.flatnonzero(np.abs(results) > _MAX_FINITE_RESULT):
        if any(np.isinf(values[k]).any() for values in samples):
            results[k] *= np.inf


def _compute_origins(samples: list[Series], rows: list[Any]) -> Any:
    """Return what the centering of large integers has removed from x, or from x - y."""
    origins = [
        0.0 if series.y_origin is None else np.ravel(series.y_origin)[selection]
        for series, selection in zip(samples, rows, strict=True)
    ]
    return origins[0] - sum(origins[1:])
