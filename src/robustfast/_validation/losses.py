"""Validation of the arguments of the risk functions."""

import math
import operator
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robustfast._validation.scalars import check_scalar
from robustfast.exceptions import SmallBatchWarning

_PRODUCT_TOLERANCE = 2 * sys.float_info.epsilon  # 49 × (1 / 49) is just below 1.


def check_risk_parameters(alpha: float, eps: float) -> tuple[float, float]:
    """Return `alpha` and `eps` as Python floats, or raise ValueError."""
    # A risk of one minibatch takes microseconds, so valid floats skip the function calls.
    if type(alpha) is float and type(eps) is float and 0 < alpha <= 1 and 0 <= eps < 1:
        return alpha, eps
    check_scalar(alpha, "alpha", 0, 1, closed="right")
    check_scalar(eps, "eps", 0, 1)
    return _convert_to_float(alpha), _convert_to_float(eps)


def _convert_to_float(value: float) -> float:
    # Converting a float32 through its decimal representation keeps ⌊0.29 × 100⌋ equal to 29.
    return float(str(value)) if isinstance(value, np.floating) else float(value)


def check_loss_axis(shape: Sequence[int], axis: Any, name: str) -> int:
    """Return the non-negative axis of the samples. `name` is that of the parameter `axis`.

    None requires that at most one axis is longer than 1.
    """
    shape, ndim = tuple(shape), len(shape)
    if ndim == 0:
        raise ValueError(
            'losses is a scalar, but must hold one value for each sample. Use reduction="none".'
        )
    if axis is None:
        if sum([size != 1 for size in shape]) > 1:
            raise ValueError(
                f"losses must hold one value for each sample, but has shape {shape}. Pass {name} "
                "for one risk per slice, average over each sample's values, or flatten it."
            )
        axis = shape.index(math.prod(shape)) if ndim > 1 else 0
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"{name} must be an integer or None, not {axis!r}.") from None
    if not -ndim <= index < ndim:
        raise ValueError(f"{name}={index} is out of bounds for losses of shape {shape}.")
    if shape[index] == 0:
        raise ValueError(f"losses is empty, with shape {shape}.")
    return index % ndim


def get_weight_shape(shape: Sequence[int], loss_shape: Sequence[int], axis: int) -> tuple[int, ...]:
    """Return the shape in which `sample_weight` broadcasts to the losses, or raise ValueError."""
    shape, loss_shape = tuple(shape), tuple(loss_shape)
    # A column of weights, such as a data frame, also fits a vector of losses.
    if len(shape) == 1 or (len(loss_shape) == 1 and loss_shape[0] in shape):
        result = (1,) * axis + (math.prod(shape),) + (1,) * (len(loss_shape) - axis - 1)
    else:
        result = shape
    if not (
        len(result) == len(loss_shape)
        and result[axis] == loss_shape[axis]
        and all([size in (1, limit) for size, limit in zip(result, loss_shape, strict=True)])
    ):
        raise ValueError(
            f"sample_weight must have shape ({loss_shape[axis]},) or the shape of losses, "
            f"{loss_shape}, not {shape}."
        )
    return result


def is_small_batch(sample_count: int, eps: float) -> bool:
    """Return whether `eps` asks to drop losses, but drops none."""
    return 0 < eps * sample_count < 1 - _PRODUCT_TOLERANCE


def warn_about_small_batch(sample_count: int, eps: float) -> None:
    warnings.warn(
        f"eps={eps:g} drops no loss at a batch size of {sample_count}. Use batches of at least "
        f"{math.ceil((1 - _PRODUCT_TOLERANCE) / eps)} samples; gradient accumulation does not "
        "enlarge a batch.",
        SmallBatchWarning,
        skip_file_prefixes=(str(Path(__file__).parents[1]),),
    )
