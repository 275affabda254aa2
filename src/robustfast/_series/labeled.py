"""`dim=`: applies a function on NumPy arrays to an xarray object, lazily if Dask backs it."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import xarray as xr

from robustfast._series.dates import convert_times_to_ticks
from robustfast._series.time_axis import find_time_labels, rank_labels
from robustfast._typing import Data, Indices
from robustfast._validation.containers import get_axis_labels
from robustfast._validation.scalars import check_unused_options

_COORDINATE_DIM_NAMES = "band", "bands", "channel", "variable", "feature", "component"


def check_dims(values: Data, dim: Any, name: str, **unused_options: bool) -> list[Hashable]:
    """Return `dim` as a list. Each of `unused_options` tells whether the caller has set it."""
    if not type(values).__module__.startswith("xarray") and not hasattr(values, "coords"):
        raise TypeError(
            f"dim requires {name} to be an xarray DataArray or Dataset, not a "
            f"{type(values).__name__}. Pass axis instead."
        )
    check_unused_options("dim", unused_options)
    dims = list(dim) if isinstance(dim, list | tuple) else [dim]
    if not dims or len(set(dims)) < len(dims) or not set(dims) <= set(values.dims):
        raise ValueError(
            f"dim={dim!r} is not among the dimensions of {name}, {tuple(values.dims)}."
        )
    return dims


def label_points(values: Data, name: str, y: Any, dims: Sequence[Hashable]) -> Any:
    """Return a DataArray for the name of a coordinate of y, or for values along `dims`."""
    if isinstance(values, str):
        if values not in y.coords:
            raise ValueError(f"{name}={values!r} is not among the coordinates {tuple(y.coords)}.")
        values = y.coords[values]
    expected_shape = tuple(y.sizes[dim] for dim in dims)
    if isinstance(values, xr.DataArray):
        if set(dims).isdisjoint(values.dims):
            raise ValueError(f"{name} has the dimensions {values.dims}, but needs {tuple(dims)}.")
        return values.expand_dims({dim: y.sizes[dim] for dim in dims if dim not in values.dims})
    check_row_order(values, name, y, dims[0])
    if np.shape(values) != expected_shape:
        raise ValueError(
            f"{name} must be a DataArray or have the shape of dim, {expected_shape}, not "
            f"{np.shape(values)}."
        )
    return xr.DataArray(values, dims=dims)


def check_row_order(values: Data, name: str, y: Any, dim: Hashable) -> None:
    """Raise if the pandas index of `values` has the labels of `dim` in another order."""
    index, expected = get_axis_labels(values, axis=0), get_axis_labels(y[dim], axis=0)
    if index is None or expected is None or list(index) == list(expected):
        return
    # Row numbers are no labels, so they may be in any order.
    if list(index) != list(range(len(index))) and set(index) == set(expected):
        raise ValueError(f"The index of {name} has the labels of {dim!r} in another order.")


def map_blocks(
    function: Callable[..., Any],
    inputs: Sequence[tuple[Any, Sequence[Hashable]]],
    output_dims: Sequence[Sequence[Hashable]],
    output_sizes: dict[Hashable, int] | None = None,
) -> Any:
    """Return the outputs of `function`, which are a tuple if there are several, with labels.

    Each input comes with its core dimensions, which `function` receives whole, as the last axes.
    The variables of a Dataset that lack them are dropped.
    """
    (first, first_dims), *others = [(_merge_chunks(values, dims), dims) for values, dims in inputs]
    if isinstance(first, xr.Dataset):
        results = {
            name: map_blocks(function, [(variable, first_dims), *others], output_dims, output_sizes)
            for name, variable in first.data_vars.items()
            if set(first_dims) <= set(variable.dims) and variable.dtype.kind in "fiub"
        }
        if len(output_dims) == 1:
            return xr.Dataset(results)
        return tuple(
            xr.Dataset({name: outputs[k] for name, outputs in results.items()})
            for k in range(len(output_dims))
        )
    arrays, core_dims = zip((first, first_dims), *others, strict=True)
    dtypes = None
    if any(array.chunks for array in arrays):
        # A call on no series checks the arguments now, and not when the result is computed.
        blocks = [
            array.transpose(*dims).values
            if k and array.ndim == len(dims)
            else np.empty((0, *(array.sizes[dim] for dim in dims)), array.dtype)
            for k, (array, dims) in enumerate(zip(arrays, core_dims, strict=True))
        ]
        outputs = function(*blocks)
        dtypes = [output.dtype for output in (outputs if len(output_dims) > 1 else [outputs])]
    result = xr.apply_ufunc(
        function,
        *arrays,
        input_core_dims=core_dims,
        output_core_dims=output_dims,
        dask="parallelized",
        output_dtypes=dtypes,
        dask_gufunc_kwargs={"output_sizes": output_sizes or {}},
        keep_attrs=False,
    )

    def restore_order(output: Any) -> Any:
        ordered = output.transpose(*(dim for dim in first.dims if dim in output.dims), ...)
        # Values along the input's dimensions have its units. A reduction may have other units.
        is_same_kind = set(output.dims) >= set(first.dims) and output.dtype.kind == "f"
        ordered = ordered.assign_coords(
            {name: c for name, c in first.coords.items() if set(c.dims) <= set(output.dims)}
        )
        return ordered.rename(first.name).assign_attrs(first.attrs if is_same_kind else {})

    return tuple(map(restore_order, result)) if len(output_dims) > 1 else restore_order(result)


def _merge_chunks(values: Any, dims: Sequence[Hashable]) -> Any:
    """Join the chunks along `dims`, and split the others so that a chunk keeps its size."""
    if isinstance(values, xr.Dataset) or not values.chunks:
        return values
    if not values.size:  # Dask cannot divide an empty array.
        return values.compute()
    if all(len(values.chunksizes[dim]) == 1 for dim in dims):
        return values
    chunks = tuple(-1 if dim in dims else "auto" for dim in values.dims)
    byte_count = values.dtype.itemsize * int(np.prod(values.data.chunksize))
    return values.copy(data=values.data.rechunk(chunks, block_size_limit=byte_count))


def get_core_axis(dims: Sequence[Hashable]) -> Any:
    return -1 if len(dims) == 1 else tuple(range(-len(dims), 0))


def fit_labeled_lines(
    function: partial[Any], result_type: Any, y: Any, x: Data, dims: Sequence[Hashable]
) -> Any:
    """Apply a slope function, whose keywords are `function.keywords`, along `dims`."""
    inputs, labels = [(y, dims)], None
    if x is None:
        if len(dims) > 1:
            raise ValueError(
                f"dim={tuple(dims)} gives the points no order. Pass x, such as a coordinate's name."
            )
        if dims[0] in y.indexes:
            labels = find_time_labels(y.coords[dims[0]], axis=0)
    elif (x := label_points(x, "x", y, dims)).ndim > len(dims):
        inputs += [(x, dims), (x.min(), [])] if x.dtype.kind in "mM" else [(x, dims)]
    else:
        xr.align(y, x, join="exact", copy=False)
        x = x.transpose(*dims).compute()
    # A 1-D x is not an input, since its conversion to NumPy would lose the time zone.
    shared_x = x if len(inputs) == 1 else None
    index = None
    if labels is not None and function.keywords["per"] is not None:
        shared_x = labels
    elif labels is not None and "period" in function.keywords:
        index = y.indexes[dims[0]]
    elif labels is not None:
        shared_x = rank_labels(labels)
    fit_block = partial(_fit_block, function, get_core_axis(dims), shared_x, index)
    fields = map_blocks(fit_block, inputs, [[]] * len(result_type._fields))
    if isinstance(y, xr.DataArray):
        fields = [
            field.rename(name) for name, field in zip(result_type._fields, fields, strict=True)
        ]
    return result_type(*fields)


def _fit_block(
    function: partial[Any],
    axis: Any,
    shared_x: Data,
    index: Any,
    y: Any,
    x: Any = None,
    earliest_time: Any = None,
) -> Any:
    if index is not None:  # The trend test reads the order and the seasons from the labels.
        dims = [*(f"{index.name}_{k}" for k in range(y.ndim - 1)), index.name]
        y = xr.DataArray(y, {index.name: index}, dims)
    result = function(y, shared_x if x is None else x, axis=axis)
    if earliest_time is not None and x.size:
        # The intercept must not be at the earliest time of this block alone.
        times = np.array([np.ravel(earliest_time)[0], np.fmin.reduce(x, axis=None)])
        ticks, unit = convert_times_to_ticks(times, function.keywords["per"])
        result = result._replace(intercept=result.intercept - result.slope * (ticks[1] / unit))
    return tuple(result)


def filter_labeled(function: Callable[..., Any], y: Any, dim: Any) -> Any:
    """Apply `hampel`, with the windows in date order if `dim` has a time index."""
    labels = find_time_labels(y[dim], axis=0)
    if labels is None or (ranks := rank_labels(labels)) is None:
        return map_blocks(function, [(y, [dim])], [[dim], [dim]])
    order = np.argsort(ranks, kind="stable")
    return map_blocks(partial(_filter_in_order, function, order), [(y, [dim])], [[dim], [dim]])


def _filter_in_order(function: Callable[..., Any], order: Indices, y: Any) -> Any:
    return tuple(field[..., np.argsort(order)] for field in function(y[..., order]))


def smooth_labeled(function: Callable[..., Any], y: Any, x: Data, targets: Data, dim: Any) -> Any:
    """Apply `lowess`. With `targets`, they become the coordinate of `dim`."""
    x = y[dim] if x is None else label_points(x, "exog", y, [dim])
    if x.ndim > 1:
        raise ValueError(f"exog must have only the dimension {dim!r}, but has {x.dims}.")
    xr.align(y, x, join="exact", copy=False)
    function = partial(function, exog=x.compute(), xvals=targets)
    if targets is None:
        return map_blocks(function, [(y, [dim])], [[dim]])
    # The new dimension has another name until it replaces the old one, whose length differs.
    name = f"{dim}_xvals"
    result = map_blocks(function, [(y, [dim])], [[name]], {name: len(targets)}).rename({name: dim})
    order = [other for other in y.dims if other in result.dims]
    return result.assign_coords({dim: xr.DataArray(targets).data}).transpose(*order)


def find_labeled_medians(function: Callable[..., Any], points: Any, weights: Data, dim: Any) -> Any:
    """Apply `geometric_median`. The variables of a Dataset are the coordinates of its points."""
    dims = check_dims(points, dim, "points")
    if isinstance(points, xr.Dataset) and len(dims) == 1:
        names = [name for name, values in points.data_vars.items() if dims[0] in values.dims]
        array = points[names].to_dataarray("variable")
        return find_labeled_medians(function, array, weights, [*dims, "variable"]).to_dataset(
            "variable"
        )
    if len(dims) == 1:
        other_dims = [other for other in points.dims if other != dims[0]]
        named_dims = [other for other in other_dims if str(other).lower() in _COORDINATE_DIM_NAMES]
        dims += other_dims if len(other_dims) == 1 else named_dims
    if len(dims) != 2:
        raise ValueError(
            "dim must name the dimension of the points and that of their coordinates, such as "
            f"('time', 'band'); got dim={dim!r} for the dimensions {tuple(points.dims)}."
        )
    inputs = [(points, dims)]
    if weights is not None:
        inputs.append((label_points(weights, "weights", points, dims[:1]), dims[:1]))
    return map_blocks(partial(_find_block_medians, function), inputs, [dims[1:]])


def _find_block_medians(function: Callable[..., Any], points: Any, weights: Any = None) -> Any:
    if weights is not None and weights.ndim > 1:
        weights = np.broadcast_to(weights, points.shape[:-1])
    return function(points, weights)
