"""The geometric median of tensors or `state_dict`s: `nan_policy`, and the choice of method."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from robustfast._solvers.geometric_median.few_points import solve_in_span
from robustfast._solvers.geometric_median.solve import (
    MAX_GRAM_POINT_COUNT,
    MIN_GRAM_INPUT_SIZE,
    solve_geometric_medians,
)
from robustfast._threads import get_thread_count
from robustfast._typing import Mask, Matrix, Vector
from robustfast._validation.arrays import as_floats_with_nan, check_weights
from robustfast._validation.points import NAN_POLICIES
from robustfast._validation.scalars import check_choice
from robustfast.torch._gram_median import TensorMedian, get_block_width, solve_on_device
from robustfast.torch._points import Entry, assemble_point, format_name, split_into_entries
lazy from robustfast.exceptions import ConvergenceWarning

_TOLERANCE, _MAX_PASS_COUNT = 1e-10, 1000  # The defaults of `robustfast.geometric_median`.
# With fewer coordinates per point of the set, the Gram matrix is not much smaller than the points.
_MIN_GRAM_ASPECT_RATIO = 16
_NUMPY_DTYPES = (torch.float32, torch.float64)


@overload
def geometric_median(
    points: Tensor | Iterable[Tensor], weights: Any = None, *, nan_policy: str = "raise"
) -> Tensor: ...
@overload
def geometric_median(
    points: Iterable[Mapping[str, Tensor]], weights: Any = None, *, nan_policy: str = "raise"
) -> dict[str, Tensor]: ...
def geometric_median(points: Any, weights: Any = None, *, nan_policy: str = "raise") -> Any:
    """The point m that minimizes ``Σ wᵢ ‖pᵢ - m‖``, for tensors or the states of models.

    As an aggregate of clients' models, see Pillutla, Kakade and Harchaoui (2022), "Robust
    aggregation for federated learning".

    Parameters
    ----------
    points : tensor, or sequence of tensors or of state_dicts
        A tensor has one point at each index of its first dimension. The norm is over all
        floating-point values of a point, and counts tied tensors once. Integer and Boolean tensors
        get their elementwise weighted median, the lower one in a tie.
    weights : tensor or array-like of shape (n,), optional
        Non-negative. A point of weight 0 is ignored, whatever its values.
    nan_policy : {"raise", "omit", "propagate"}, default="raise"
        "omit" drops the points that have a NaN or an infinity, and gives NaN if none remains.
        "propagate" gives NaN if there is any such point.

    Returns
    -------
    tensor or state_dict
        A new point with the same keys, shapes, dtypes and devices. It has no gradient.

    Examples
    --------
    >>> import torch
    >>> from robustfast.torch import geometric_median
    >>> geometric_median([{"bias": torch.full((2,), value)} for value in (1.0, 2.0, 1e30)])
    {'bias': tensor([2., 2.])}
    """
    check_choice(nan_policy, "nan_policy", NAN_POLICIES)
    if isinstance(points, Mapping) or not isinstance(points, Iterable):
        raise TypeError(
            "points must be a tensor, or a sequence of tensors or of state_dicts, not "
            f"{type(points).__name__}."
        )
    points = points.detach() if isinstance(points, Tensor) else list(points)
    with torch.no_grad():
        entries = split_into_entries(points)
        weights = _check_point_weights(weights, len(points))
        try:
            median = _compute_median(entries, weights)
        except FloatingPointError:
            median = _apply_nan_policy(entries, weights, nan_policy)
    if not median.is_converged:
        message = f"geometric_median did not converge within {_MAX_PASS_COUNT} iterations."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return assemble_point(points[0], entries, median.tensors)


def _check_point_weights(weights: Any, point_count: int) -> Vector:
    """Return the weights in float64, scaled exactly so that their sum cannot overflow."""
    if weights is None:
        return np.ones(point_count)
    if isinstance(weights, Tensor):
        weights = weights.tolist()
    values = np.array(as_floats_with_nan(weights, "weights"), np.float64)
    if values.shape != (point_count,):
        raise ValueError(f"weights of shape {values.shape} do not match {point_count} points.")
    check_weights(values, "weights")
    scaled: Vector = np.ldexp(values, -np.frexp(values.max())[1])
    return scaled


def _apply_nan_policy(entries: list[Entry], weights: Vector, nan_policy: str) -> TensorMedian:
    """Return the median of points for which `_compute_median` raised FloatingPointError."""
    is_invalid = np.zeros(len(weights), bool)
    for entry in filter(_has_coordinates, entries):
        is_invalid |= ~_find_finite_points(entry) & (weights > 0)
        if nan_policy == "raise" and is_invalid.any():
            raise ValueError(
                f"{format_name(int(is_invalid.argmax()), entry.keys[0])} contains NaN or infinity. "
                "Pass nan_policy='omit' to drop such points."
            )
    valid_weights = np.where(is_invalid, 0, weights)
    if is_invalid.any() and (nan_policy == "propagate" or not valid_weights.any()):
        tensors = [
            torch.full_like(entry.template, torch.nan)
            if _has_coordinates(entry)
            else _compute_elementwise_median(entry, weights)
            for entry in entries
        ]
        return TensorMedian(tensors, is_converged=True)
    try:
        return _compute_median(entries, valid_weights)
    except FloatingPointError:
        raise ValueError(
            "points spans too wide a range for float64: its differences overflow."
        ) from None


def _has_coordinates(entry: Entry) -> bool:
    """Return whether the entry contributes to the distances."""
    return entry.template.is_floating_point() and entry.template.numel() > 0


def _find_finite_points(entry: Entry) -> Mask:
    sums = torch.zeros(entry.point_count, dtype=torch.float32, device=entry.template.device)
    for _, block in entry.iterate_blocks(get_block_width([entry])):
        sums += (block * 0).sum(1)  # Infinity times 0 is NaN.
    return (sums == 0).cpu().numpy()


def _compute_median(entries: list[Entry], weights: Vector) -> TensorMedian:
    """Return the median. A non-finite point of positive weight raises FloatingPointError."""
    indices = np.flatnonzero(weights)
    entries, weights = [entry.select_points(indices) for entry in entries], weights[indices]
    float_entries = list(filter(_has_coordinates, entries))
    median = (
        _compute_float_median(float_entries, weights)
        if float_entries
        else TensorMedian([], is_converged=True)
    )
    float_tensors = iter(median.tensors)
    tensors = [
        next(float_tensors)
        if _has_coordinates(entry)
        else _compute_elementwise_median(entry, weights)
        for entry in entries
    ]
    return median._replace(tensors=tensors)


def _compute_float_median(entries: list[Entry], weights: Vector) -> TensorMedian:
    """Use the kernels if the points are short or are an array, and otherwise torch operations."""
    n, d = len(weights), sum(entry.template.numel() for entry in entries)
    array = _view_as_array(entries)
    has_short_points = n * d < MIN_GRAM_INPUT_SIZE or d < _MIN_GRAM_ASPECT_RATIO * n
    kernel_weights = None if (weights == weights[0]).all() else weights[None]
    result = None
    if has_short_points or (array is not None and n > MAX_GRAM_POINT_COUNT):
        array = _copy_to_array(entries) if array is None else array
        result = solve_geometric_medians(
            array[None], kernel_weights, _TOLERANCE, _MAX_PASS_COUNT, omit_non_finite=False
        )
    elif array is not None:
        result = solve_in_span(
            array, kernel_weights, _TOLERANCE, _MAX_PASS_COUNT, get_thread_count()
        )
    if result is None:
        return solve_on_device(entries, weights, _TOLERANCE, _MAX_PASS_COUNT)
    if not np.isfinite(result.medians).all():
        raise FloatingPointError("The median is not finite.")
    sizes = [entry.template.numel() for entry in entries]
    parts = torch.split(torch.from_numpy(result.medians[0]), sizes)
    tensors = [
        torch.empty_like(entry.template).copy_(
            part.view(entry.template.shape).to(entry.template.dtype)
        )
        for entry, part in zip(entries, parts, strict=True)
    ]
    return TensorMedian(tensors, is_converged=not result.unconverged_count)


def _view_as_array(entries: list[Entry]) -> Matrix | None:
    """Return the points as an array of shape (n, d), or None if that requires a copy."""
    points = entries[0].tensors
    if (
        isinstance(points, Tensor)
        and entries[0].row_indices is None
        and points.is_cpu
        and points.dtype in _NUMPY_DTYPES
        and (points.ndim <= 2 or points.is_contiguous())
    ):
        return points.reshape(len(points), -1).numpy(force=True)
    return None


def _copy_to_array(entries: list[Entry]) -> Matrix:
    blocks = [
        block.cpu() if block.dtype in _NUMPY_DTYPES else block.cpu().float()
        for entry in entries
        for _, block in entry.iterate_blocks(entry.template.numel())
    ]
    return (torch.cat(blocks, dim=1) if len(blocks) > 1 else blocks[0]).numpy()


def _compute_elementwise_median(entry: Entry, weights: Vector) -> Tensor:
    """Return the lower weighted median. NumPy sorts all integer dtypes, on every platform."""
    median = torch.empty_like(entry.template)
    for index, block in entry.iterate_blocks(get_block_width([entry])):
        values = block.cpu().numpy()
        # Masks and index buffers are usually equal in all points, and then need no sort.
        if (values != values[0]).any():
            order = np.argsort(values, axis=0)
            cumulative_weights = weights[order].cumsum(axis=0)
            ranks = (2 * cumulative_weights < cumulative_weights[-1]).sum(axis=0, keepdims=True)
            values = np.take_along_axis(values, np.take_along_axis(order, ranks, 0), 0)
        output = median[index]
        output.copy_(torch.from_numpy(values[0]).view(output.shape))
    return median
