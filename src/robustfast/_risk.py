"""Distributionally robust risks, and their outlier-robust form (DORO). See `_kernels/risk`."""

from typing import Any

import numpy as np

from robustfast._solvers.risk import compute_risks
from robustfast._typing import Data
from robustfast._validation.arrays import as_floats_with_nan, check_weights
from robustfast._validation.losses import (
    check_loss_axis,
    check_risk_parameters,
    get_weight_shape,
    is_small_batch,
    warn_about_small_batch,
)
from robustfast._validation.scalars import check_choice
lazy from robustfast._validation.labels import convert_to_integer_labels


def cvar(
    losses: Data,
    alpha: float,
    eps: float = 0.0,
    *,
    sample_weight: Data = None,
    groups: Data = None,
    axis: int | None = None,
    nan_policy: str = "propagate",
    return_grad: bool = False,
) -> Any:
    """Return the conditional value at risk, the mean of the highest fraction `alpha` of losses.

    It is the minimum over η of ``η + mean(max(losses - η, 0)) / alpha``. The expected shortfall of
    returns at 95% is ``cvar(-returns, 0.05)``.

    Parameters
    ----------
    losses : array-like of shape (n,), or of any shape with `axis`
    alpha : float
        The fraction of the samples in the smallest group to protect, with 0 < alpha ≤ 1. With
        alpha=1 the risk is the mean.
    eps : float, default=0.0
        The fraction of outliers, with 0 ≤ eps < 1. The ⌊eps·n⌋ highest losses are dropped first.
    sample_weight : array-like of shape (n,) or of the shape of `losses`, optional
        Non-negative. A loss of weight 0 does not count, not even in n. The other weights are
        normalized to mean 1, and a weight of ⌊eps·n⌋ is dropped.
    groups : array-like of shape (n,), optional
        A label for each sample. The highest losses are then dropped within each label.
    axis : int, optional
        The axis of the samples. There is one risk for each index of the other axes.
    nan_policy : {"propagate", "omit", "raise"}, default="propagate"
        For a NaN or masked loss: return a NaN risk, omit that loss, or raise `ValueError`.
    return_grad : bool, default=False
        Whether to also return the gradient with respect to `losses`.

    Returns
    -------
    risk : float, or float64 ndarray of the shape of `losses` without `axis`
    gradient : ndarray of the shape of `losses`
        Only with `return_grad`. The worst-case distribution, which sums to 1. Tied losses get
        values in proportion to their weights. It is float32 for float32 losses, and else float64.

    Examples
    --------
    >>> from robustfast import cvar
    >>> cvar(range(1, 11), alpha=0.5), cvar(range(1, 11), alpha=0.5, eps=0.2)
    (8.0, 6.5)
    >>> cvar([[1, 2, 3, 4], [0, 0, 0, 8]], alpha=0.5, axis=1)
    array([3.5, 4. ])
    """
    return _compute_risk(
        losses, alpha, eps, sample_weight, groups, axis, nan_policy,
        is_chi2=False, return_grad=return_grad,
    )  # fmt: skip


def chi2_dro(
    losses: Data,
    alpha: float,
    eps: float = 0.0,
    *,
    sample_weight: Data = None,
    groups: Data = None,
    axis: int | None = None,
    nan_policy: str = "propagate",
    return_grad: bool = False,
) -> Any:
    """Return the maximum weighted mean loss over a χ² ball around the sample weights.

    It is the minimum over η of ``η + C * sqrt(mean(max(losses - η, 0) ** 2))``, with
    C² = 1 + (1/alpha - 1)². The parameters and results are those of `cvar`.

    Examples
    --------
    >>> from robustfast import chi2_dro
    >>> round(chi2_dro(range(1, 11), alpha=0.5), 6)
    8.264911
    """
    return _compute_risk(
        losses, alpha, eps, sample_weight, groups, axis, nan_policy,
        is_chi2=True, return_grad=return_grad,
    )  # fmt: skip


def _compute_risk(
    losses: Data,
    alpha: float,
    eps: float,
    sample_weight: Data,
    groups: Data,
    axis: int | None,
    nan_policy: str,
    *,
    is_chi2: bool,
    return_grad: bool,
) -> Any:
    alpha, eps = check_risk_parameters(alpha, eps)
    if nan_policy != "propagate":
        check_choice(nan_policy, "nan_policy", ("propagate", "omit", "raise"))
    values = as_floats_with_nan(losses, "losses")
    shape, weights = values.shape, None
    is_vector = len(shape) == 1 and axis is None and shape[0] > 0
    sample_axis = 0 if is_vector else check_loss_axis(shape, axis, "axis")
    if sample_weight is not None:
        weights = as_floats_with_nan(sample_weight, "sample_weight")
        weights = weights.reshape(get_weight_shape(weights.shape, shape, sample_axis))
        weights = np.moveaxis(weights, sample_axis, -1)
        if weights.size:
            check_weights(weights, "sample_weight")
    if not is_vector:
        values = np.moveaxis(values, sample_axis, -1)
    sample_count = shape[sample_axis]
    labels = None if groups is None else convert_to_integer_labels(groups, sample_count)
    if is_small_batch(sample_count, eps):
        warn_about_small_batch(sample_count, eps)
    risk, gradient = compute_risks(
        values, alpha, eps, weights, labels,
        is_chi2=is_chi2, omit_nan=nan_policy == "omit", return_grad=return_grad,
    )  # fmt: skip
    if nan_policy == "raise" and np.isnan(risk).any():
        raise ValueError("losses contains NaN. Pass nan_policy='omit' to drop those losses.")
    if len(shape) > 1:
        risk = risk.item() if axis is None else risk
        gradient = None if gradient is None else np.moveaxis(gradient, -1, sample_axis)
    return (risk, gradient) if return_grad else risk
