"""The perturbation of an attack: its ascent steps, and its projection on the allowed set."""

import math
from typing import Any

import torch
from torch import Tensor

# Data that were scaled to the range `clip` can exceed it by a float32 rounding error.
_CLIP_TOLERANCE = 1e-6


class Perturbation:
    """An offset from x, in at least float32, since half precision rounds a small step to zero.

    The constructor computes all that the steps share, because each operation of a step costs a
    kernel launch on a GPU.
    """

    def __init__(
        self, x: Tensor, eps: float | Tensor, step_size: float | Tensor, norm: float, clip: Any
    ) -> None:
        self._dtype, self._norm, self._eps = x.dtype, norm, eps
        self._clip = None if clip is None else _check_clip(x, clip)
        self._x = x = x.to(get_accumulation_dtype(x))
        self._offset = torch.zeros_like(x)
        self._step_size = _convert_to_tensor(step_size, x)
        self._bounds: list[Any] = [] if self._clip is None else [end - x for end in self._clip]
        if norm == math.inf:
            radii: list[Any] = [-eps, eps]
            self._bounds = [bound.clamp_(*radii) for bound in self._bounds] or radii
            return
        # The allowed set is the unit ball of offset / eps, an ellipsoid if eps varies in a sample.
        # The step size is measured along its longest semi-axis.
        self._tiny = torch.finfo(x.dtype).tiny
        semi_axes = _convert_to_tensor(eps, x)
        self._divisors = semi_axes.clamp(min=self._tiny)
        self._axis_ratios = semi_axes / compute_sample_norms(self._divisors, math.inf, x.ndim)
        longest_steps = compute_sample_norms(self._step_size, math.inf, x.ndim)
        self._step_size = longest_steps * self._axis_ratios

    def randomize_offset(self) -> None:
        if isinstance(self._eps, Tensor):
            self._offset.uniform_(-1, 1).mul_(self._eps)
        else:
            self._offset.uniform_(-self._eps, self._eps)
        self._project_offset()

    def take_step(self, gradient: Tensor, gradient_norms: Tensor) -> None:
        """Step along the steepest ascent. `gradient_norms` has each sample's 1-norm."""
        if self._norm == math.inf:
            direction = gradient.sign()
        else:
            # Scaling by the 1-norm prevents the squares of a small gradient from underflowing.
            divisors = gradient_norms.clamp(min=self._tiny)
            direction = (gradient / divisors).mul_(self._axis_ratios)
            direction /= compute_sample_norms(direction, 2, direction.ndim).clamp_(min=self._tiny)
        self._offset.addcmul_(direction, self._step_size)
        self._project_offset()

    def compute_input(self) -> Tensor:
        return (self._x + self._offset).to(self._dtype)

    def compute_result(self) -> Tensor:
        """Return the input, without the rounding error by which it can exceed `clip`."""
        attacked = self.compute_input()
        return attacked if self._clip is None else attacked.clamp_(*self._clip)

    def _project_offset(self) -> None:
        if self._norm == 2:
            norms = compute_sample_norms(self._offset / self._divisors, 2, self._x.ndim)
            self._offset /= norms.clamp_(min=1)
        if self._bounds:
            self._offset.clamp_(*self._bounds)


def get_accumulation_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def compute_sample_norms(values: Tensor, norm: float, ndim: int) -> Tensor:
    """Return each sample's norm, with `values` and the result broadcasting to `ndim` axes."""
    axes = tuple(range(-min(values.ndim, ndim - 1), 0))
    dtype = get_accumulation_dtype(values)
    if not axes:
        return values.abs().to(dtype)
    norms: Tensor = torch.linalg.vector_norm(values, norm, axes, keepdim=True, dtype=dtype)
    return norms


def _convert_to_tensor(value: Any, x: Tensor) -> Tensor:
    """Use x's dtype and device. Filling with a number avoids a blocking copy from the host."""
    if isinstance(value, int | float):
        return x.new_full((), value)
    return torch.as_tensor(value, dtype=x.dtype, device=x.device).detach()


def _check_clip(x: Tensor, clip: Any) -> tuple[Tensor, Tensor]:
    try:
        low, high = (_convert_to_tensor(end, x) for end in clip)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"clip must be (low, high), not {clip!r}. Use math.inf for no bound."
        ) from error
    clipped = x.clamp(low, high)
    if not torch.equal(clipped, x) and not torch.allclose(clipped, x, atol=_CLIP_TOLERANCE):
        raise ValueError(f"x has NaN or values outside clip={clip!r}. Scale x, or widen clip.")
    return low, high
