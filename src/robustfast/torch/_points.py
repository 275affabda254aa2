"""The points of `geometric_median`: validation, access in blocks, and the result's structure."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from robustfast._typing import Indices

type BlockIndex = tuple[int | slice, ...]


@dataclass(frozen=True)
class Entry:
    """The tensors that all points have under one key. Points that are tensors have one entry."""

    #: Several keys if the tensors are tied in all points, and `[None]` if the points are tensors.
    keys: list[Hashable]
    #: One tensor for each point, or one whose first dimension indexes the points.
    tensors: list[Tensor] | Tensor
    #: A tensor with the shape, dtype and device of the entry.
    template: Tensor
    #: The selected rows if `tensors` is a tensor, or None for all.
    row_indices: Tensor | None = None

    @property
    def point_count(self) -> int:
        return len(self.tensors if self.row_indices is None else self.row_indices)

    def select_points(self, indices: Indices) -> Self:
        """Return the entry of a subset of all points, without copying them."""
        if len(indices) == len(self.tensors):
            return self
        if isinstance(self.tensors, Tensor):
            return replace(self, row_indices=torch.tensor(indices, device=self.template.device))
        return replace(self, tensors=[self.tensors[i] for i in indices])

    def iterate_blocks(self, max_width: int) -> Iterator[tuple[BlockIndex, Tensor]]:
        """Yield the index of each block in a point, and its values as (point_count, width).

        The values may be a view of the input.
        """
        for index in _split_shape(self.template.shape, max_width):
            if not isinstance(self.tensors, Tensor):
                block = torch.stack([t[index] for t in self.tensors] if index else self.tensors)
            else:
                block = self.tensors[:, *index]
                if self.row_indices is not None:
                    block = block.index_select(0, self.row_indices)
            yield index, block.reshape(len(block), -1)


def _split_shape(shape: tuple[int, ...], max_size: int) -> Iterator[BlockIndex]:
    """Yield indices of at most `max_size` elements each that cover `shape` in row-major order.

    Flattening the tensors instead would copy all of them, unless they are contiguous.
    """
    if math.prod(shape) <= max_size:
        if 0 not in shape:
            yield ()
    elif step := max_size // math.prod(shape[1:]):
        for start in range(0, shape[0], step):
            yield (slice(start, start + step),)
    else:
        for i in range(shape[0]):
            for index in _split_shape(shape[1:], max_size):
                yield i, *index


def format_name(point_index: int, key: Hashable) -> str:
    return f"points[{point_index}]" + ("" if key is None else f"[{key!r}]")


def split_into_entries(points: Tensor | list[Any]) -> list[Entry]:
    """Return the entries of points that all have the same keys, shapes, dtypes and devices."""
    if (isinstance(points, Tensor) and points.ndim == 0) or len(points) == 0:
        raise ValueError("points must contain at least one point.")
    if isinstance(points, Tensor):
        _check_tensor(points, "points")
        return [Entry([None], points, points[0])]
    if not isinstance(points[0], Mapping):
        _check_matching_tensors(points, None)
        return [Entry([None], points, points[0])]
    _check_matching_keys(points)
    entries: dict[Hashable, Entry] = {}
    for key in points[0]:
        tensors = [point[key] for point in points]
        _check_matching_tensors(tensors, key)
        first = tensors[0]
        memory = (
            first.shape,
            first.dtype,
            first.device,
            *((t.data_ptr(), t.stride()) for t in tensors),
        )
        entries.setdefault(memory, Entry([], tensors, first)).keys.append(key)
    if not entries:
        raise ValueError("points[0] is an empty state_dict.")
    return list(entries.values())


def assemble_point(first_point: Any, entries: list[Entry], tensors: list[Tensor]) -> Any:
    """Return a point with the structure of `first_point`, and with `tensors` as its entries."""
    if not isinstance(first_point, Mapping):
        return tensors[0]
    values = {key: t for entry, t in zip(entries, tensors, strict=True) for key in entry.keys}
    point = {key: values[key] for key in first_point}
    if not isinstance(first_point, OrderedDict):
        return point
    state_dict = OrderedDict(point)
    # `load_state_dict` reads the versions of the modules from the attribute `_metadata`.
    vars(state_dict).update(vars(first_point))
    return state_dict


def _check_matching_keys(points: list[Any]) -> None:
    for i, point in enumerate(points):
        if not isinstance(point, Mapping):
            raise TypeError(
                f"points[{i}] must be a state_dict like points[0], not {type(point).__name__}."
            )
        if point.keys() != points[0].keys():
            missing_keys = [key for key in points[0] if key not in point]
            unexpected_keys = [key for key in point if key not in points[0]]
            raise ValueError(
                f"points[{i}] must have the keys of points[0], but has missing keys "
                f"{missing_keys} and unexpected keys {unexpected_keys}."
            )


def _check_matching_tensors(tensors: list[Any], key: Hashable) -> None:
    for i, tensor in enumerate(tensors):
        _check_tensor(tensor, format_name(i, key))
        for attribute in ("shape", "dtype", "device"):
            actual, expected = getattr(tensor, attribute), getattr(tensors[0], attribute)
            if actual != expected:
                raise ValueError(
                    f"{format_name(i, key)} has {attribute} {actual}, but {format_name(0, key)} "
                    f"has {attribute} {expected}."
                )


def _check_tensor(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}.")
    if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
        raise TypeError(
            f"{name} must be a dense tensor, not a sparse, nested, quantized or meta one."
        )
    if value.is_complex():
        raise TypeError(f"{name} has dtype {value.dtype}. Convert it with torch.view_as_real.")
