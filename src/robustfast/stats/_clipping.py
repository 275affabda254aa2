"""Iterative sigma clipping, with astropy's interface.

As in astropy, the last bounds decide which values are clipped, so a value can return if the bounds
widen. The exception is `axis=None` without a masked result, where a clipped value stays clipped.
"""

import math
import sys
from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from robustfast._kernels.stacks import Statistic
from robustfast._series.labeled import check_dims, get_core_axis, map_blocks
from robustfast._typing import Axis, Data
from robustfast._validation.arrays import FLOAT32, FLOAT64
from robustfast._validation.scalars import check_choice, check_scalar
from robustfast.stats._stack import (
    Stack,
    check_stack,
    get_float_dtype,
    reduce_labeled,
    reduce_stack,
    warn_as,
)

type Options = dict[str, Any]

_MAX_FLOAT32_INTEGER = 2**24
# The tolerances of `np.ma.masked_values`.
_MASK_ATOL, _MASK_RTOL = 1e-8, 1e-5


def sigma_clip(
    data: Data,
    sigma: float = 3.0,
    sigma_lower: float | None = None,
    sigma_upper: float | None = None,
    maxiters: int | None = 5,
    cenfunc: Literal["median", "mean"] | Callable[..., Any] = "median",
    stdfunc: Literal["std", "mad_std"] | Callable[..., Any] = "std",
    axis: Axis = None,
    masked: bool | None = True,
    return_bounds: bool | None = False,
    copy: bool | None = True,
    grow: Literal[False] | None = False,
    *,
    dim: Any = None,
) -> Any:
    """Clip the values that are far from the center, repeatedly, as astropy's function does.

    Parameters
    ----------
    data : array-like
        Masked values are omitted. NaN and infinity are clipped, with a warning.
    sigma : float, default=3.0
        The distance of both bounds from the center, in standard deviations.
    sigma_lower, sigma_upper : float, optional
        They replace `sigma` for one bound.
    maxiters : int or None, default=5
        The limit on the iterations. None continues until no value is clipped.
    cenfunc : {"median", "mean"}, default="median"
    stdfunc : {"std", "mad_std"}, default="std"
        "mad_std" is 1.4826 times the median absolute deviation. For both arguments, the functions
        of NumPy and astropy with these names stand for the strings. Others raise ValueError.
    axis : int, tuple of int or None, default=None
        The axes along which values are compared. None compares all.
    masked : bool, default=True
        Whether to return a masked array. Otherwise clipped values become NaN, or with
        ``axis=None`` are removed from the flattened array.
    return_bounds : bool, default=False
        Whether to return the last bounds too.
    copy : bool, default=True
        If False, the result shares the memory of `data`, which NaN then overwrites.
    grow : False
        Other values are not supported.
    dim : str or sequence of str, optional
        In place of `axis`, for xarray `data`. The results are then labeled, and lazy if `data` is.
        Clipped values become NaN in a copy, and NaN in `data` gives no warning.

    Returns
    -------
    array, or (array, lower, upper)

    Examples
    --------
    >>> from robustfast.stats import sigma_clip
    >>> print(sigma_clip([1, 2, 3, 4, 1000], sigma=2))
    [1 2 3 4 --]
    """
    options = _check_options(sigma, sigma_lower, sigma_upper, maxiters, cenfunc, stdfunc, grow)
    if dim is not None:
        dims = check_dims(data, dim, "data", axis=axis is not None)
        function = partial(_clip_block, dims, options, return_bounds=bool(return_bounds))
        return map_blocks(function, [(data, dims)], [dims, [], []] if return_bounds else [dims])
    stack = check_stack(data, "data", axis)
    values = stack.values
    bounds, has_invalid_value, _ = reduce_stack(stack, Statistic.CLIP_BOUNDS, FLOAT64, **options)
    if has_invalid_value:
        _warn_about_invalid_values()
    if axis is None and not masked and not _is_all_masked(stack):
        result = values[~_find_clipped(stack, *bounds[2:], has_invalid_value=has_invalid_value)]
    else:
        is_clipped = _find_clipped(stack, *bounds[:2], has_invalid_value=has_invalid_value)
        if masked:
            # A subclass, such as a Quantity or a MaskedColumn, remains the base of the result.
            base = data if isinstance(data, np.ndarray) and data.ndim else values
            result = np.ma.MaskedArray(base, is_clipped, copy=bool(copy), keep_mask=False)
        else:
            result = _replace_by_nan(values, is_clipped, copy=bool(copy))
    if not masked:
        result = stack.attach_unit(result)
    if not return_bounds:
        return result
    bounds = bounds[:2].astype(get_float_dtype(values) if axis is None else FLOAT64)
    return result, stack.attach_unit(bounds[0]), stack.attach_unit(bounds[1])


def sigma_clipped_stats(
    data: Data,
    mask: Data = None,
    mask_value: float | None = None,
    sigma: float = 3.0,
    sigma_lower: float | None = None,
    sigma_upper: float | None = None,
    maxiters: int | None = 5,
    cenfunc: Literal["median", "mean"] | Callable[..., Any] = "median",
    stdfunc: Literal["std", "mad_std"] | Callable[..., Any] = "std",
    std_ddof: int = 0,
    axis: Axis = None,
    grow: Literal[False] | None = False,
    *,
    dim: Any = None,
) -> tuple[Any, Any, Any]:
    """Return statistics of the values that `sigma_clip` keeps, as astropy's function does.

    Parameters
    ----------
    data, sigma, sigma_lower, sigma_upper, maxiters, cenfunc, stdfunc, axis, grow
        As in `sigma_clip`.
    mask : array-like of bool, optional
        True for each value to omit.
    mask_value : float, optional
        A value to omit. Floats are compared as by `numpy.ma.masked_values`.
    std_ddof : int, default=0
        The returned standard deviation divides by the count minus `std_ddof`.
    dim : str or sequence of str, optional
        In place of `axis`, for xarray `data`. The results are then labeled, and lazy if `data` is.
        NaN then gives no warning, and `mask` may be a DataArray that broadcasts to `data`.

    Returns
    -------
    mean, median, std
        Scalars or arrays, with NaN for a slice without values. If all of `data` is masked, each
        is `numpy.ma.masked`.

    Examples
    --------
    >>> from robustfast.stats import sigma_clipped_stats
    >>> print(*sigma_clipped_stats([1, 1, 3, 3, 1000], sigma=2))
    2.0 2.0 1.0
    """
    options = _check_options(sigma, sigma_lower, sigma_upper, maxiters, cenfunc, stdfunc, grow)
    if type(std_ddof) is not int or std_ddof:
        check_scalar(std_ddof, "std_ddof", low=-math.inf, closed="neither")
        options["ddof"] = std_ddof
    if dim is not None:
        dims = check_dims(data, dim, "data", axis=axis is not None)
        if mask is not None:
            data = data.where(np.logical_not(mask))
        function = partial(_summarize_block, mask_value=mask_value, options=options)
        return reduce_labeled(function, data, dims, output_count=3)  # type: ignore[no-any-return]
    stack = check_stack(data, "data", axis)
    if mask is not None or mask_value is not None:
        _extend_mask(stack, mask, mask_value)
    if stack.is_masked_array and (_is_all_masked(stack) or not stack.values.size):
        return np.ma.masked, np.ma.masked, np.ma.masked
    dtype = get_float_dtype(stack.values) if axis is None else _get_nan_dtype(stack.values)
    outputs, has_invalid_value, _ = reduce_stack(
        stack, Statistic.CLIPPED_MOMENTS, dtype, is_cumulative=axis is None, **options
    )
    if has_invalid_value:
        _warn_about_invalid_values()
    outputs = stack.attach_unit(outputs)
    return outputs[0], outputs[1], outputs[2]


def _check_options(
    sigma: Any,
    sigma_lower: Any,
    sigma_upper: Any,
    maxiters: Any,
    cenfunc: Any,
    stdfunc: Any,
    grow: Any,
) -> Options:
    """Return the keywords of the kernel. As in astropy, 0 is the same as None."""
    if grow:
        raise NotImplementedError(f"grow={grow!r} is not supported. Dilate the mask afterward.")
    if cenfunc not in ("median", "mean") or stdfunc not in ("std", "mad_std"):
        cenfunc, stdfunc = _get_function_name(cenfunc), _get_function_name(stdfunc)
        check_choice(cenfunc, "cenfunc", ("median", "mean"))
        check_choice(stdfunc, "stdfunc", ("std", "mad_std"))
    if type(sigma) not in (int, float) or not sigma > 0 or sigma_lower or sigma_upper:
        for name, value in ("sigma_lower", sigma_lower), ("sigma_upper", sigma_upper):
            if (value or sigma) != math.inf:
                check_scalar(value or sigma, name if value else "sigma", low=0)
    if not maxiters or maxiters == math.inf:
        maxiters = sys.maxsize
    elif type(maxiters) is not int or not 0 < maxiters < sys.maxsize:
        check_scalar(maxiters, "maxiters", low=0)
        maxiters = min(math.ceil(maxiters), sys.maxsize)
    return {
        "sigma_lower": sigma_lower or sigma,
        "sigma_upper": sigma_upper or sigma,
        "max_iterations": maxiters,
        "uses_mean": cenfunc == "mean",
        "uses_mad": stdfunc == "mad_std",
    }


def _get_function_name(function: Any) -> Any:
    """Return the name for a function such as `np.nanmean`, and anything else unchanged."""
    package = str(getattr(function, "__module__", None)).partition(".")[0]
    name = getattr(function, "__name__", "").removeprefix("nan")
    is_known = package in ("numpy", "astropy") and name in ("median", "mean", "std", "mad_std")
    return name if is_known else function


def _extend_mask(stack: Stack, mask: Data, mask_value: float | None) -> None:
    values, masks = stack.values, [] if stack.mask is None else [stack.mask]
    if mask is not None:
        mask = np.asarray(mask, bool)
        if mask.size not in (1, values.size):
            raise np.ma.MaskError(f"mask has {mask.size} values, but data has {values.size}.")
        is_scalar = mask.size == 1
        masks.append(np.broadcast_to(mask.item(), values.shape) if is_scalar else mask)
    if mask_value is not None:
        if hasattr(type(mask_value), "to_value"):
            mask_value = mask_value.to_value(stack.unit)  # type: ignore[attr-defined]
        if values.dtype.kind == "f" and np.isfinite(mask_value):
            # Unlike `np.isclose`, two comparisons need no temporary copy of the values.
            tolerance = _MASK_ATOL + _MASK_RTOL * abs(np.float64(mask_value))
            masks.append((values >= mask_value - tolerance) & (values <= mask_value + tolerance))
        else:
            masks.append(values == mask_value)
    stack.mask = reduce(np.logical_or, (mask.reshape(values.shape) for mask in masks))
    stack.is_masked_array = True


def _is_all_masked(stack: Stack) -> bool:
    return stack.mask is not None and bool(stack.mask.all())


def _get_nan_dtype(values: Any) -> Any:
    """Return the dtype of floats. Integers give float32, as in astropy, unless that rounds them."""
    if values.dtype.kind == "f":
        return get_float_dtype(values)
    is_exact = values.itemsize <= 2 or (
        max(-int(values.min(initial=0)), int(values.max(initial=0))) <= _MAX_FLOAT32_INTEGER
    )
    return FLOAT32 if is_exact else FLOAT64


def _find_clipped(stack: Stack, lower: Any, upper: Any, *, has_invalid_value: bool) -> Any:
    values = stack.values
    if values.dtype.char == "g":  # The bounds are those of the values rounded to float64.
        values = values.astype(FLOAT64)
    if lower.ndim:
        index = tuple(None if axis in stack.axes else slice(None) for axis in range(values.ndim))
        lower, upper = lower[index], upper[index]
    is_clipped = values < lower
    is_clipped |= values > upper
    if has_invalid_value:
        is_clipped |= ~np.isfinite(values)
    if stack.mask is not None:
        is_clipped |= stack.mask
    return is_clipped


def _replace_by_nan(values: Any, is_clipped: Any, *, copy: bool) -> Any:
    if values.dtype.kind == "f":
        result = values.copy(order="K") if copy else values
    elif copy or is_clipped.all():
        result = values.astype(_get_nan_dtype(values))
    else:
        raise ValueError(f"NaN cannot replace {values.dtype} values in place. Pass copy=True.")
    np.copyto(result, np.nan, where=is_clipped)
    return result


def _clip_block(dims: list[Hashable], options: Options, data: Any, *, return_bounds: bool) -> Any:
    stack = check_stack(data, "data", get_core_axis(dims))
    bounds, has_invalid_value, _ = reduce_stack(stack, Statistic.CLIP_BOUNDS, FLOAT64, **options)
    is_clipped = _find_clipped(stack, *bounds[:2], has_invalid_value=has_invalid_value)
    result = np.where(is_clipped, np.nan, stack.values)
    return (result, *bounds[:2]) if return_bounds else result


def _summarize_block(data: Any, axis: Axis, mask_value: float | None, options: Options) -> Any:
    stack = check_stack(data, "data", axis)
    if mask_value is not None:
        _extend_mask(stack, None, mask_value)
    dtype = get_float_dtype(stack.values)
    return tuple(reduce_stack(stack, Statistic.CLIPPED_MOMENTS, dtype, **options)[0])


def _warn_about_invalid_values() -> None:
    # Filters in existing code match the start of astropy's message.
    message = "Input data contains invalid values (NaNs or infs), which were automatically clipped."
    warn_as("astropy.utils.exceptions", "AstropyUserWarning", message)
