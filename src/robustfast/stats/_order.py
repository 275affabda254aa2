"""The median absolute deviation and the trimmed mean, with SciPy's interface.

Hampel (1974), "The influence curve and its role in robust estimation".
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from robustfast._kernels.stacks import Statistic
from robustfast._series.labeled import check_dims
from robustfast._solvers.constants import NORMAL_MAD
from robustfast._typing import Axis, Data
from robustfast._validation.scalars import check_choice, check_scalar
from robustfast.stats._stack import (
    Stack,
    check_stack,
    get_float_dtype,
    reduce_labeled,
    reduce_stack,
    warn_as,
)

type NanPolicy = Literal["propagate", "omit", "raise"]


def median_abs_deviation(
    x: Data,
    axis: Axis = 0,
    center: Callable[..., Any] | None = None,
    scale: Data = 1.0,
    nan_policy: NanPolicy = "propagate",
    *,
    keepdims: bool = False,
    dim: Any = None,
) -> Any:
    """Return the median of the absolute deviations from the median, as SciPy's function does.

    Parameters
    ----------
    x : array-like
        Masked values are omitted.
    axis : int, tuple of int or None, default=0
        The axes to reduce. None reduces all.
    center : callable, optional
        Replaces the median. It is called as ``center(values, axis=-1)``, without missing values.
    scale : float or "normal", default=1.0
        Divides the result. "normal" makes it estimate the standard deviation of normal data.
    nan_policy : {"propagate", "omit", "raise"}, default="propagate"
    keepdims : bool, default=False
        Whether the reduced axes remain, with length 1.
    dim : str or sequence of str, optional
        In place of `axis`, for an xarray `x`. The result is then labeled, and lazy if `x` is.

    Returns
    -------
    scalar or ndarray
        Of the float dtype of `x`, or float64. A slice without values gives NaN and a warning.

    Examples
    --------
    >>> from robustfast.stats import median_abs_deviation
    >>> print(median_abs_deviation([1, 2, 4, 7, 1000]))
    3.0
    """
    if center is not None and not callable(center):
        raise TypeError(f"center must be callable, not {center!r}.")
    if isinstance(scale, str):
        if scale.lower() != "normal":
            raise ValueError(f"{scale} is not a valid scale value. Pass a number or 'normal'.")
        scale = NORMAL_MAD
    if dim is not None:
        dims = check_dims(x, dim, "x", axis=axis != 0, keepdims=keepdims)
        function = partial(median_abs_deviation, center=center, scale=scale, nan_policy=nan_policy)
        return reduce_labeled(function, x, dims)
    stack = check_stack(x, "x", axis)
    centers = None
    if center is not None and center is not np.median and stack.values.size:
        centers = _compute_centers(stack, center)
    mad = _reduce_with_policy(stack, Statistic.MAD, nan_policy, centers=centers)
    if type(scale) is not float or scale != 1:
        mad = mad / scale
    return stack.attach_unit(np.expand_dims(mad, stack.axes) if keepdims else mad)


def trim_mean(
    a: Data,
    proportiontocut: float,
    axis: Axis = 0,
    *,
    nan_policy: NanPolicy = "propagate",
    keepdims: bool = False,
    dim: Any = None,
) -> Any:
    """Return the mean without the lowest and highest values, as SciPy's function does.

    Parameters
    ----------
    a : array-like
        Masked values are omitted.
    proportiontocut : float
        Of n values, ``int(proportiontocut * n)`` are removed from each end.
    axis, nan_policy, keepdims, dim
        As in `median_abs_deviation`.

    Returns
    -------
    scalar or ndarray
        Of the float dtype of `a`, or float64. A slice without values gives NaN and a warning.

    Examples
    --------
    >>> from robustfast.stats import trim_mean
    >>> print(trim_mean([1, 2, 4, 6, 1000], 0.2))
    4.0
    """
    if isinstance(proportiontocut, np.ndarray):
        proportiontocut = proportiontocut[()]
    check_scalar(proportiontocut, "proportiontocut", low=0)
    if dim is not None:
        dims = check_dims(a, dim, "a", axis=axis != 0, keepdims=keepdims)
        function = partial(trim_mean, proportiontocut=proportiontocut, nan_policy=nan_policy)
        return reduce_labeled(function, a, dims)
    stack = check_stack(a, "a", axis)
    if proportiontocut >= 0.5 and stack.values.size:
        _check_remaining_counts(stack, proportiontocut, omits_nan=nan_policy == "omit")
    mean = _reduce_with_policy(
        stack, Statistic.TRIMMED_MEAN, nan_policy, proportion=proportiontocut
    )
    return stack.attach_unit(np.expand_dims(mean, stack.axes) if keepdims else mean)


def _reduce_with_policy(
    stack: Stack, statistic: Statistic, nan_policy: NanPolicy, **options: Any
) -> Any:
    check_choice(nan_policy, "nan_policy", ("propagate", "omit", "raise"))
    outputs, has_nan, has_empty_slice = reduce_stack(
        stack, statistic, get_float_dtype(stack.values), omits_nan=nan_policy == "omit", **options
    )
    if has_nan and nan_policy == "raise":
        raise ValueError("The input contains nan values, and nan_policy is 'raise'.")
    # SciPy does not warn about a batch in which masks alone leave slices empty.
    is_silent = (
        stack.mask is not None and outputs.ndim > 1 and not (has_nan and nan_policy == "omit")
    )
    if has_empty_slice and not is_silent:
        _warn_about_small_sample("A slice is too small: it has no values, so its result is NaN.")
    return outputs[0]


def _warn_about_small_sample(message: str) -> None:
    warn_as("scipy.stats._axis_nan_policy", "SmallSampleWarning", message)


def _find_missing(stack: Stack) -> Any:
    is_nan = np.isnan(stack.values)
    return is_nan if stack.mask is None else is_nan | stack.mask


def _check_remaining_counts(stack: Stack, proportion: float, *, omits_nan: bool) -> None:
    """Raise if the trimmed ends of a slice overlap, and warn if they meet."""
    is_missing = _find_missing(stack) if omits_nan else stack.mask
    counts = math.prod(stack.values.shape[axis] for axis in stack.axes)
    counts = np.unique(counts if is_missing is None else counts - is_missing.sum(stack.axes))
    counts = counts[counts > 0]
    least_count = (counts - 2 * np.floor(float(proportion) * counts)).min(initial=1)
    if least_count < 0:
        raise ValueError(f"Proportion too big. proportiontocut={proportion} exceeds 0.5.")
    if least_count == 0:
        _warn_about_small_sample(f"proportiontocut={proportion} leaves no values, which gives NaN.")


def _compute_centers(stack: Stack, center: Callable[..., Any]) -> Any:
    """Call `center` on all slices at once, or on each one if values are missing."""
    rows, is_missing = (
        np.moveaxis(array, stack.axes, range(-len(stack.axes), 0)).reshape(*stack.result_shape, -1)
        for array in (stack.values, _find_missing(stack))
    )
    if not is_missing.any():
        return center(rows, axis=-1)
    centers = np.full(stack.result_shape, np.nan)
    for index in np.ndindex(centers.shape):
        if (values := rows[index][~is_missing[index]]).size:
            centers[index] = center(values, axis=-1)
    return centers
