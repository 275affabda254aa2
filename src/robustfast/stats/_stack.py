"""Passes an array, with its mask and its axes, to the `stacks` kernel without a copy."""

import os
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from robustfast._kernels.stacks import Statistic, reduce_slices
from robustfast._series.inputs import check_axis
from robustfast._series.labeled import get_core_axis, map_blocks
from robustfast._threads import get_thread_count
from robustfast._typing import Axis, Data, Mask
from robustfast._validation.arrays import FLOAT32, FLOAT64, as_numbers
from robustfast._validation.containers import compute_if_masked
from robustfast.exceptions import DegenerateDataWarning

_PACKAGE_DIRECTORY = os.path.dirname(__file__)


@dataclass(slots=True)
class Stack:
    #: A plain array of any real dtype.
    values: Any
    #: It has the shape of `values`, and is None if no value is masked.
    mask: Mask | None
    #: The reduced axes, which are not negative.
    axes: tuple[int, ...]
    is_masked_array: bool = False
    #: The unit of an astropy Quantity.
    unit: Any = None

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(n for axis, n in enumerate(self.values.shape) if axis not in self.axes)

    def attach_unit(self, result: Any) -> Any:
        return result if self.unit is None else result << self.unit


def check_stack(data: Data, name: str, axis: Axis) -> Stack:
    """Convert `data` to an array with at least one axis."""
    # A plain array with at most one `axis` is the common case, and needs no conversion.
    if type(data) is np.ndarray and data.ndim and data.dtype.kind in "fiub":
        if axis is None:
            return Stack(data, None, tuple(range(data.ndim)))
        if type(axis) is int and -data.ndim <= axis < data.ndim:
            return Stack(data, None, (axis % data.ndim,))
    unit = None
    data = compute_if_masked(data)
    if hasattr(type(data), "to_value"):
        data, unit = data.value, data.unit
    if hasattr(type(data), "unmasked"):  # astropy has its own class of masked arrays.
        data = np.ma.MaskedArray(data.unmasked, data.mask)
    elif isinstance(getattr(data, "mask", None), np.ndarray):
        data = np.asanyarray(data)
    values, mask = as_numbers(data, name)
    if values.ndim == 0:
        values, mask = values[None], None if mask is None else mask[None]
    axis = check_axis(axis)
    try:
        axes = range(values.ndim) if axis is None else normalize_axis_tuple(axis, values.ndim)
    except OverflowError:
        raise np.exceptions.AxisError(f"axis={axis} is out of bounds for {name}.") from None
    is_masked_array = mask is not None or isinstance(data, np.ma.MaskedArray)
    return Stack(values, mask, tuple(axes), is_masked_array, unit)


def reduce_stack(
    stack: Stack, statistic: Statistic, dtype: Any, centers: Any = None, **options: Any
) -> tuple[Any, bool, bool]:
    """Return the results of `reduce_slices`, with outputs of `dtype` and the shape of the result.

    `centers` broadcasts to that shape.
    """
    values, mask, kept_axes = stack.values, stack.mask, []
    if values.dtype.char not in "fd":
        values = values.astype(FLOAT32 if values.itemsize <= 2 else FLOAT64)
    if values.ndim > 1 or not stack.axes:
        # Both groups of axes are traversed in memory order.
        order = list(range(values.ndim))
        if not values.flags.c_contiguous:
            order.sort(key=lambda axis: -abs(values.strides[axis]))
        kept_axes = [axis for axis in order if axis not in stack.axes]
        order = kept_axes + [axis for axis in order if axis in stack.axes]
        values, mask = values.transpose(order), None if mask is None else mask.transpose(order)
    if centers is not None:
        centers = np.expand_dims(np.broadcast_to(centers, stack.result_shape), stack.axes)
        centers = np.array(centers.transpose(order) if kept_axes else centers, FLOAT64, order="C")
    outputs, has_invalid_value, has_empty_slice = reduce_slices(
        values,
        mask,
        len(kept_axes),
        statistic,
        get_thread_count(),
        is_output_float32=dtype is FLOAT32,
        centers=centers,
        **options,
    )
    if len(kept_axes) > 1:
        outputs = outputs.reshape(len(outputs), *values.shape[: len(kept_axes)])
        outputs = outputs.transpose(0, *(1 + kept_axes.index(axis) for axis in sorted(kept_axes)))
    elif not kept_axes:
        outputs = outputs.ravel()
    if outputs.dtype is not dtype:
        outputs = outputs.astype(dtype)
    return outputs, has_invalid_value, has_empty_slice


def get_float_dtype(values: Any) -> Any:
    """Return the native dtype of floats, or float64 for integers."""
    return np.dtype(values.dtype.type) if values.dtype.kind == "f" else FLOAT64


def reduce_labeled(
    function: Callable[..., Any],
    data: Any,
    dims: Sequence[Hashable],
    output_count: int = 1,
    other_inputs: Sequence[tuple[Any, Sequence[Hashable]]] = (),
) -> Any:
    """Apply `function`, which takes `axis`, along the `dims` of an xarray object."""
    function = partial(function, axis=get_core_axis(dims))
    return map_blocks(function, [(data, dims), *other_inputs], [[]] * output_count)


def warn_as(module_name: str, category_name: str, message: str) -> None:
    """Warn in a category of the replaced library, so that existing filters apply.

    No filter can name the category unless its module is loaded. Ours is used in that case.
    """
    category = getattr(sys.modules.get(module_name), category_name, DegenerateDataWarning)
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
