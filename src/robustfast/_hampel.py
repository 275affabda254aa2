"""The Hampel filter.

Pearson, Neuvo, Astola and Gabbouj (2016), "Generalized Hampel filters".
"""

import sys
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from robustfast._kernels.univariate import apply_hampel_filter
from robustfast._series.inputs import check_series
from robustfast._series.labeled import check_dims, filter_labeled
from robustfast._series.time_axis import find_time_axis
from robustfast._threads import get_thread_count
from robustfast._typing import Data
from robustfast._validation.scalars import check_scalar

# The standard deviation of a normal distribution in MADs, rounded as in the filter's definition.
_SIGMA_PER_MAD = 1.4826


class HampelResult(NamedTuple):
    filtered: Any
    outliers: Any


def hampel(
    y: Data,
    half_window: int,
    n_sigma: float = 3.0,
    *,
    axis: int | Literal["auto"] = "auto",
    dim: Any = None,
) -> HampelResult:
    """Replace the outliers of each series by the median of their window.

    A value is an outlier if it is further than ``n_sigma * 1.4826 * MAD`` from the median, where
    MAD is the median absolute deviation of its window.

    Parameters
    ----------
    y : array-like
        Any number of series, along `axis`. NaN and masked values are missing: windows skip them,
        and they stay missing. Infinity is always an outlier.
    half_window : int
        The window of index i runs from ``i - half_window`` to ``i + half_window``, inclusive. It
        shrinks at the ends of the series.
    n_sigma : float, default=3.0
        The threshold, in robust standard deviations. 0 gives a median filter.
    axis : int or "auto", default="auto"
        "auto" is the row axis of a data frame, the time dimension of an xarray object, and
        otherwise the last axis.
    dim : str, optional
        In place of `axis`, for an xarray `y`. The fields are then labeled, and lazy if `y` is.

    Returns
    -------
    HampelResult
        Both fields have the shape of `y`.

        filtered
            float32 if `y` is, and otherwise float64. A masked array if `y` is one.
        outliers
            True where a value was replaced.

    Examples
    --------
    >>> from robustfast import hampel
    >>> filtered, outliers = hampel([1, 2, 3, 400, 5, 6, 7], half_window=2)
    >>> print(filtered, outliers.nonzero()[0])
    [1. 2. 3. 5. 5. 6. 7.] [3]
    """
    check_scalar(half_window, "half_window", low=0, integer=True)
    check_scalar(n_sigma, "n_sigma", low=0)
    if dim is not None:
        check_dims(y, [dim], "y", axis=axis != "auto")
        function = partial(hampel, half_window=half_window, n_sigma=n_sigma)
        return HampelResult(*filter_labeled(function, y, dim))
    if isinstance(axis, str) and axis == "auto":
        axis = find_time_axis(y, x=None)
    if type(axis) is not int and not isinstance(axis, Integral):
        raise TypeError(f"axis must be an integer, not {axis!r}.")
    series = check_series(y, None, axis, keepdims=False)
    filtered, outliers = apply_hampel_filter(
        series.y,
        min(int(half_window), sys.maxsize),
        float(n_sigma) * _SIGMA_PER_MAD,
        get_thread_count(),
    )
    if series.y_origin is not None:
        filtered += series.y_origin[..., None]
    if filtered.ndim > 1:
        shape = *series.result_shape, filtered.shape[-1]
        filtered, outliers = (np.moveaxis(a.reshape(shape), -1, axis) for a in (filtered, outliers))
    if isinstance(y, np.ma.MaskedArray):
        fill_value = y.fill_value if y.dtype.kind in "fiu" else None
        filtered = np.ma.array(filtered, mask=np.ma.getmaskarray(y).copy(), fill_value=fill_value)
    return HampelResult(filtered, outliers)
