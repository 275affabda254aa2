"""The biweight location and scale, with astropy's interface.

Beers, Flynn and Gebhardt (1990), "Measures of location and scale for velocities in clusters of
galaxies: a robust approach".
"""

from functools import partial
from typing import Any

import numpy as np

from robustfast._kernels.stacks import Statistic
from robustfast._series.labeled import check_dims
from robustfast._typing import Axis, Data
from robustfast._validation.arrays import FLOAT64, as_floats_with_nan
from robustfast._validation.scalars import check_scalar
from robustfast.stats._stack import Stack, check_stack, reduce_labeled, reduce_stack


def biweight_location(
    data: Data,
    c: float = 6.0,
    M: Data = None,
    axis: Axis = None,
    *,
    ignore_nan: bool | None = False,
    dim: Any = None,
) -> Any:
    """Return one biweight step from the median, as astropy's function does.

    With u = (x − M) / (c · MAD), it is the mean with the weights (1 − u²)² where `|u| < 1`.

    Parameters
    ----------
    data : array-like
        Masked values are omitted. Infinity has weight 0.
    c : float, default=6.0
        The tuning constant, in MADs.
    M : float or array-like, optional
        Replaces the median as the initial location. An array has the shape of the result.
    axis : int, tuple of int or None, default=None
        The axes to reduce. None reduces all.
    ignore_nan : bool, default=False
        Whether NaN is omitted. Otherwise it makes the result of its slice NaN.
    dim : str or sequence of str, optional
        In place of `axis`, for xarray `data`. The result is then labeled, and lazy if `data` is.
        `M` must be a scalar or a DataArray.

    Returns
    -------
    float64 or ndarray
        It is M where the MAD is 0. For masked `data`, an array is masked instead of NaN.

    Examples
    --------
    >>> from robustfast.stats import biweight_location
    >>> print(biweight_location([1, 2, 3, 4, 5, 1000]).round(3))
    3.05
    """
    statistic = Statistic.BIWEIGHT_LOCATION
    return _compute_biweight(data, M, axis, dim, statistic, c, omits_nan=bool(ignore_nan))


def biweight_scale(
    data: Data,
    c: float = 9.0,
    M: Data = None,
    axis: Axis = None,
    modify_sample_size: bool | None = False,
    *,
    ignore_nan: bool | None = False,
    dim: Any = None,
) -> Any:
    """Return the square root of the biweight midvariance, as astropy's function does.

    With u = (x − M) / (c · MAD) and sums over `|u| < 1`, it is
    `√(n Σ (x − M)² (1 − u²)⁴) / |Σ (1 − u²) (1 − 5 u²)|`.

    Parameters
    ----------
    data, M, axis, ignore_nan, dim
        As in `biweight_location`.
    c : float, default=9.0
        The tuning constant, in MADs.
    modify_sample_size : bool, default=False
        Whether n counts only the values with `|u| < 1`.

    Returns
    -------
    float64 or ndarray
        It is 0 where the MAD is 0. For masked `data`, an array is masked instead of NaN.

    Examples
    --------
    >>> from robustfast.stats import biweight_scale
    >>> print(biweight_scale([1, 2, 3, 4, 5, 1000]).round(2))
    1.69
    """
    options = {"omits_nan": bool(ignore_nan), "counts_only_inliers": bool(modify_sample_size)}
    return _compute_biweight(data, M, axis, dim, Statistic.BIWEIGHT_SCALE, c, **options)


def _compute_biweight(
    data: Data, M: Data, axis: Axis, dim: Any, statistic: Statistic, c: float, **options: bool
) -> Any:
    check_scalar(c, "c", low=0, closed="neither")
    if dim is not None:
        dims = check_dims(data, dim, "data", axis=axis is not None)
        function = partial(_compute_block, statistic=statistic, c=c, **options)
        if hasattr(M, "dims"):
            if not set(M.dims) <= set(data.dims) - set(dims):
                raise ValueError(f"M has the dimensions {M.dims}, which the result must have too.")
            return reduce_labeled(function, data, dims, other_inputs=[(M, [])])
        if np.ndim(M):
            raise ValueError("With dim, M must be a scalar or a DataArray.")
        return reduce_labeled(partial(function, M=M), data, dims)
    stack = check_stack(data, "data", axis)
    centers = None if M is None else _check_centers(M, stack, axis)
    outputs, _, _ = reduce_stack(stack, statistic, FLOAT64, centers, tuning_constant=c, **options)
    result = outputs[0]
    if stack.is_masked_array and stack.unit is None:
        if result.ndim:
            return np.ma.MaskedArray(result, np.isnan(result))
        if stack.mask is not None and stack.mask.all():
            return np.ma.masked
    return stack.attach_unit(result)


def _compute_block(data: Any, M: Data, axis: Any, **options: Any) -> Any:
    if np.ndim(M):
        M = np.broadcast_to(M, data.shape[: data.ndim - np.size(axis)])
    return _compute_biweight(data, M, axis, dim=None, **options)


def _check_centers(M: Data, stack: Stack, axis: Axis) -> Any:
    if hasattr(type(M), "to_value"):
        M = M.to_value("" if stack.unit is None else stack.unit)
    centers = as_floats_with_nan(M, "M")
    if centers.ndim and axis is None:
        raise ValueError("M must be a scalar when axis is None.")
    if centers.ndim and centers.shape != stack.result_shape:
        raise ValueError(
            f"M must be a scalar or an array with shape {stack.result_shape}, got {centers.shape}."
        )
    return centers
