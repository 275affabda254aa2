"""Converts the weights, groups and axis of a risk to the arguments of `_kernels/risk`."""

from typing import Any

import numpy as np

from robustfast._kernels.risk import solve_risks
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Matrix, Vector
lazy from robustfast._validation.labels import sort_by_label


def compute_risks(
    losses: Matrix,
    alpha: float,
    eps: float,
    weights: Vector | None,
    labels: Indices | None,
    *,
    is_chi2: bool,
    omit_nan: bool = False,
    return_grad: bool,
) -> tuple[Any, Matrix | None]:
    """Return the risks along the last axis, as a float for one vector, and the gradient or None.

    `weights` are non-negative and broadcast to `losses`. `labels` has one integer per sample.
    """
    order = group_stops = None
    if weights is not None:
        # Weights of at most 1 cannot overflow in a sum.
        maxima = weights.max(axis=-1, keepdims=True).clip(min=np.finfo(weights.dtype).tiny)
        weights = np.broadcast_to(np.divide(weights, maxima, dtype=np.float64), losses.shape)
    if labels is not None and eps > 0:
        order, group_stops = sort_by_label(labels)
    gradient = np.empty(losses.shape, losses.dtype) if return_grad else None
    risks = solve_risks(
        losses, weights, order, group_stops, alpha, eps, get_thread_count(), gradient,
        is_chi2=is_chi2, omit_nan=omit_nan,
    )  # fmt: skip
    return risks, gradient
