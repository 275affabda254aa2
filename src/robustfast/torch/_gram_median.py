"""The passes of `_solvers/geometric_median/span.py` over tensors, on their device.

The usual case takes two passes, one for the Gram matrix and one for the weighted sum, and only the
Gram matrix and a few columns go to the host. If a squared norm overflows or underflows, two more
passes find a scale for each point and repeat the Gram matrix.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustfast._solvers.geometric_median.span import (
    ORIGIN_COLUMN_COUNT,
    compute_coordinates,
    find_combination,
    select_origin,
)
from robustfast._typing import Vector
from robustfast.torch._points import BlockIndex, Entry

# In elements. A block fits in a CPU's cache. On an accelerator it amortizes the kernel launches,
# and grows to the size of two points.
_CPU_BLOCK_SIZE, _MIN_DEVICE_BLOCK_SIZE, _DEVICE_BLOCK_POINT_COUNT = 1 << 20, 1 << 24, 2
# The Gram matrix is a sum over chunks of this many columns. That bounds the rounding error of
# float32 sums, and the batch of chunks occupies a GPU, which one small product would not.
_MIN_CHUNK_WIDTH = 512
_MAX_SCALE = 1e290  # Coordinates are up to √d times the scales, and must not overflow.


class TensorMedian(NamedTuple):
    tensors: list[Tensor]
    is_converged: bool


def get_block_width(entries: list[Entry]) -> int:
    """Return the maximum number of columns in a block, which is a multiple of the chunk width."""
    size, point_count = _CPU_BLOCK_SIZE, entries[0].point_count
    if not entries[0].template.is_cpu:
        dimension = sum(entry.template.numel() for entry in entries)
        size = max(_MIN_DEVICE_BLOCK_SIZE, _DEVICE_BLOCK_POINT_COUNT * dimension)
    chunk_width = max(_MIN_CHUNK_WIDTH, point_count)
    return max(1, size // point_count // chunk_width) * chunk_width


def solve_on_device(
    entries: list[Entry], weights: Vector, tol: float, max_iter: int
) -> TensorMedian:
    """Return the median of floating-point entries. NaN or infinity raises FloatingPointError."""
    passes = _Passes(entries)
    origin_index = select_origin(passes.sample_columns(), weights)
    with ExitStack() as stack:
        for device_type in {entry.template.device.type for entry in entries}:
            stack.enter_context(torch.autocast(device_type, enabled=False))
        combination = find_combination(
            passes.compute_coordinates,
            origin_index,
            weights,
            tol,
            max_iter,
            is_float32=passes.dtype == torch.float32,
        )
        tensors = passes.combine_points(combination.origin_index, combination.coefficients)
    return TensorMedian(tensors, is_converged=not combination.unconverged_count)


def _requires_float64(tensor: Tensor) -> bool:
    """Return whether float32 products are too inexact for the dtype, or use TF32 or bfloat16.

    Turning TF32 off instead would change a global setting, which other threads read.
    """
    backend = torch.backends.cuda if tensor.is_cuda else torch.backends.mkldnn
    return tensor.dtype == torch.float64 or (
        not tensor.is_mps and backend.matmul.fp32_precision in ("tf32", "bf16")
    )


class _Passes:
    """Reductions over the offsets of the points from one of them, the origin."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries, self._point_count = entries, entries[0].point_count
        self._block_width, self._device = get_block_width(entries), entries[0].template.device
        templates = [entry.template for entry in entries]
        self.dtype = torch.float64 if any(map(_requires_float64, templates)) else torch.float32
        self._sum_dtype = torch.float32 if any(t.is_mps for t in templates) else torch.float64
        #: If not None, the offsets are divided by twice these.
        self._scales: Tensor | None = None

    def sample_columns(self) -> Vector:
        entry = max(self._entries, key=lambda entry: entry.template.numel())
        _, block = next(entry.iterate_blocks(self._block_width))
        step = max(1, block.shape[1] // ORIGIN_COLUMN_COUNT)
        return _copy_to_host(block[:, ::step])

    def compute_coordinates(self, origin_index: int) -> Vector:
        """Return coordinates of the offsets in their span, up to a common factor."""
        self._scales, is_float32 = None, self.dtype == torch.float32
        gram, limits = self._compute_gram_matrix(origin_index), torch.finfo(self.dtype)
        squared_norms = np.delete(gram.diagonal(), origin_index)
        # The square roots of the limits leave a margin for the terms, and for the coefficients.
        is_in_range = (limits.tiny**0.5 < squared_norms) & (squared_norms < limits.max**0.5)
        if is_in_range.all() and np.isfinite(gram).all():
            return compute_coordinates(gram, is_float32=is_float32)
        maxima = self._compute_max_offsets(origin_index)
        scales = _copy_to_host(maxima)
        if not np.isfinite(scales).all():
            raise FloatingPointError("The points contain NaN or infinity.")
        if (is_in_range | (np.delete(scales, origin_index) == 0)).all():
            return compute_coordinates(gram, is_float32=is_float32)  # The origin has duplicates.
        self._scales = maxima.masked_fill(maxima == 0, 1)
        gram = self._compute_gram_matrix(origin_index)
        scales /= max(1, scales.max() / _MAX_SCALE)
        return compute_coordinates(gram, is_float32=is_float32) * scales[:, None]

    def combine_points(self, origin_index: int, coefficients: Vector) -> list[Tensor]:
        """Return the convex combination. `origin_index` is that of the last coordinates."""
        if self._scales is not None:
            coefficients = coefficients * _copy_to_host(self._scales)
        factors = torch.tensor(coefficients, dtype=self.dtype, device=self._device)
        tensors = [torch.empty_like(entry.template) for entry in self._entries]
        for entry, tensor in zip(self._entries, tensors, strict=True):
            for index, origin, offsets in self._iterate_offsets(entry, origin_index):
                step = factors.to(offsets.device) @ offsets
                values = origin.add(step, alpha=1 if self._scales is None else 2)
                output = tensor[index]
                output.copy_(values.view(output.shape))
        return tensors

    def _iterate_offsets(
        self, entry: Entry, origin_index: int
    ) -> Iterator[tuple[BlockIndex, Tensor, Tensor]]:
        """Yield the index of each block, the origin's values in it, and the offsets."""
        for index, block in entry.iterate_blocks(self._block_width):
            block = block.to(self.dtype)
            origin = block[origin_index]
            if self._scales is None:
                yield index, origin, block - origin
            else:
                # A difference of halves cannot overflow.
                offsets = (block / 2).sub_(origin / 2)
                yield index, origin, offsets.div_(self._scales.to(block.device)[:, None])

    def _compute_gram_matrix(self, origin_index: int) -> Vector:
        n = self._point_count
        gram = torch.zeros(n, n, dtype=self._sum_dtype, device=self._device)
        chunk_width = max(_MIN_CHUNK_WIDTH, n)
        for entry in self._entries:
            for _, _, offsets in self._iterate_offsets(entry, origin_index):
                chunk_count = offsets.shape[1] // chunk_width
                if chunk_count:
                    chunks = offsets.unfold(1, chunk_width, chunk_width).transpose(0, 1)
                    gram += torch.bmm(chunks, chunks.mT).sum(0).to(gram.device)
                if offsets.shape[1] % chunk_width:
                    remainder = offsets[:, chunk_count * chunk_width :]
                    gram += (remainder @ remainder.T).to(gram.device)
        return _copy_to_host(gram)

    def _compute_max_offsets(self, origin_index: int) -> Tensor:
        """Return half of each point's largest absolute offset."""
        maxima = torch.zeros(self._point_count, dtype=self.dtype, device=self._device)
        self._scales = torch.ones_like(maxima)
        for entry in self._entries:
            for _, _, offsets in self._iterate_offsets(entry, origin_index):
                maxima = torch.maximum(maxima, offsets.abs_().amax(1).to(self._device))
        self._scales = None
        return maxima


def _copy_to_host(tensor: Tensor) -> Vector:
    return tensor.cpu().to(torch.float64, copy=True).numpy()
