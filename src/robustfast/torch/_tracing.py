"""The small-batch warning under `torch.compile`, where `warnings.warn` would break the graph."""

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from robustfast._validation.losses import warn_about_small_batch


def warn_while_tracing(sample_count: int, eps: float) -> None:
    """Warn once for each compilation. This specializes the graph on both arguments."""
    _call_with_constants(guard_scalar(sample_count), guard_scalar(eps))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _call_with_constants(sample_count: int, eps: float) -> None:
    warn_about_small_batch(sample_count, eps)
