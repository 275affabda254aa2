"""The risks in plain torch operations, for any device and any function transform.

`_kernels/risk` defines the risks. Here a sort or `topk` gives the two cutoffs, and comparisons with
them give each loss its weight, so that ties are exact. The risk is then a closed form in the
losses, whose derivatives of any order autograd computes.

No step reads a tensor's value on the host, so nothing synchronizes with the device. This module
imports only torch and uses no recent syntax, so that it can be copied to any machine with a GPU.
"""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# The relative rounding error of a decimal fraction times an integer, in units of a dtype's epsilon.
_INTEGER_TOLERANCE = 2
# The relative rounding error of a cumulative sum of weights, in float64 and in float32.
_WEIGHT_SUM_TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-6}
_MAX_FLOAT32_COUNT = 1 << 24
# After a larger scaled gap no loss is active. Its square does not overflow in float32.
_MAX_SCALED_GAP = 1e15


class _Cutoffs(NamedTuple):
    """Each tensor has the losses' shape, or length 1 along the last dimension."""

    #: The weight of each loss that remains after trimming. None stands for weights of 1.
    retained_weights: Tensor | None
    #: The total weight to average: that of the tail for CVaR, and all retained weight for χ².
    total_weight: Tensor | float
    #: The least loss with a nonzero gradient, and the largest retained loss.
    low: Tensor
    high: Tensor


def compute_risks(
    losses: Tensor,
    alpha: float,
    eps: float,
    weights: Tensor | None = None,
    labels: Tensor | None = None,
    *,
    is_chi2: bool,
) -> Tensor:
    """Return the risks along the last dimension of float32 or float64 `losses`.

    `weights` broadcasts to the losses, and `labels` has one integer for each sample. An invalid
    weight makes its risk NaN.
    """
    values, is_chi2 = losses.detach(), is_chi2 and alpha < 1
    # 1 + max_divergence is C². The bound keeps it finite for a tiny alpha.
    max_divergence = min((1 - alpha) / alpha, _MAX_SCALED_GAP) ** 2 if is_chi2 else None
    if weights is None and (labels is None or eps == 0):
        if values.shape[-1] > _MAX_FLOAT32_COUNT:
            values = values.to(_get_sum_dtype(values))
        cutoffs = _find_unweighted_cutoffs(values, alpha, eps, max_divergence)
    else:
        weights = torch.ones_like(values) if weights is None else weights.detach()
        weights = weights.to(_get_sum_dtype(values)).expand(values.shape)
        values = values.masked_fill(weights == 0, -math.inf)
        cutoffs = _find_weighted_cutoffs(values, weights, labels, alpha, eps, max_divergence)
    if max_divergence is not None:
        return _evaluate_chi2(losses, values, cutoffs, max_divergence)
    tail_weights = _take_weight(
        values > cutoffs.low, values == cutoffs.low, cutoffs.retained_weights, cutoffs.total_weight,
        values.dtype,
    )  # fmt: skip
    return _average(losses, (tail_weights / cutoffs.total_weight).to(losses.dtype))


def _get_sum_dtype(values: Tensor) -> torch.dtype:
    return torch.float32 if values.device.type == "mps" else torch.float64  # MPS has no float64.


def _sum_samples(values: Tensor) -> Tensor:
    return values.sum(-1, keepdim=True)


def _average(losses: Tensor, probabilities: Tensor) -> Tensor:
    """Return Σ probability · loss. A loss of probability 0 may be infinite or NaN."""
    return (losses.masked_fill(probabilities == 0, 0) * probabilities).sum(-1)


def _take_weight(
    is_beyond: Tensor,
    is_tied: Tensor,
    weights: Tensor | None,
    total_weight: Tensor | float,
    dtype: torch.dtype,
    sum_group: Callable[[Tensor], Tensor] = _sum_samples,
) -> Tensor:
    """Return the weights beyond a cutoff, and enough of the tied ones to complete the total.

    If the cutoff is NaN, nothing is tied with it, and the result is NaN.
    """
    beyond = is_beyond.to(dtype) if weights is None else is_beyond * weights
    tied = is_tied.to(dtype) if weights is None else is_tied * weights
    return torch.addcmul(beyond, tied, (total_weight - sum_group(beyond)) / sum_group(tied))


def _round_if_near_integer(value: float) -> float:
    """Remove the rounding error of a product such as 0.29 × 100, which is just below 29."""
    nearest = math.floor(value + 0.5)
    is_near = abs(value - nearest) <= _INTEGER_TOLERANCE * sys.float_info.epsilon * value
    return nearest if is_near else value


def _find_unweighted_cutoffs(
    values: Tensor, alpha: float, eps: float, max_divergence: float | None
) -> _Cutoffs:
    sample_count = values.shape[-1]
    dropped_count = min(sample_count - 1, math.floor(_round_if_near_integer(eps * sample_count)))
    retained_count = sample_count - dropped_count
    # NaN sorts as the largest value. `amin` propagates it to the cutoff.
    if max_divergence is None:
        total_weight = max(1, _round_if_near_integer(alpha * retained_count))
        top = values.topk(dropped_count + math.ceil(total_weight), sorted=False).values
        high = low = top.amin(-1, keepdim=True)
        if dropped_count:
            high = top.topk(dropped_count + 1, sorted=False).values.amin(-1, keepdim=True)
    else:
        total_weight, ordered = retained_count, values.sort(descending=True).values
        high = ordered[..., : dropped_count + 1].amin(-1, keepdim=True)
        ordered = ordered[..., dropped_count:]
        fractions = torch.linspace(
            1 / retained_count,
            1,
            retained_count,
            dtype=_get_sum_dtype(values),
            device=values.device,
        )
        pivot_index = min(math.floor(retained_count / (1 + max_divergence)), retained_count - 1)
        pivot = ordered[..., pivot_index : pivot_index + 1]
        low = _find_chi2_cutoff(ordered, fractions, high, pivot, max_divergence)
    if not dropped_count:
        return _Cutoffs(None, total_weight, low, high)
    retained = _take_weight(values < high, values == high, None, retained_count, values.dtype)
    return _Cutoffs(retained, total_weight, low, high)


def _find_weighted_cutoffs(
    values: Tensor,
    weights: Tensor,
    labels: Tensor | None,
    alpha: float,
    eps: float,
    max_divergence: float | None,
) -> _Cutoffs:
    ordered, order = values.sort(descending=True)
    # The clamp is NaN if any loss is, and otherwise 0.
    unit = weights.amax(-1, keepdim=True) + ordered[..., :1].clamp(0, 0)
    weights = (weights.masked_fill(weights < 0, math.nan) / unit).gather(-1, order)
    if eps > 0 and labels is None:
        weights = _trim_groups(ordered, weights, eps, None)
    elif eps > 0 and labels is not None:
        sorted_labels, group_order = labels.expand(order.shape).gather(-1, order).sort(stable=True)
        grouped = ordered.gather(-1, group_order), weights.gather(-1, group_order)
        weights = weights.scatter(-1, group_order, _trim_groups(*grouped, eps, sorted_labels))
    cumulative_weights = weights.cumsum(-1)
    total_weight = cumulative_weights[..., -1:]
    high = _find_value(ordered, cumulative_weights, torch.zeros_like(total_weight))
    max_fraction = 1 - _WEIGHT_SUM_TOLERANCES[weights.dtype]
    if max_divergence is None:
        total_weight = total_weight * max(alpha, torch.finfo(values.dtype).tiny ** 0.5)
        low = _find_value(ordered, cumulative_weights, total_weight * max_fraction)
    else:
        pivot_weight = total_weight * (max_fraction / (1 + max_divergence))
        pivot = _find_value(ordered, cumulative_weights, pivot_weight)
        fractions = cumulative_weights / total_weight
        last_weight = total_weight * (1 - torch.finfo(weights.dtype).eps)
        lowest = _find_value(ordered, cumulative_weights, last_weight)
        low = _find_chi2_cutoff(ordered.clamp(lowest, high), fractions, high, pivot, max_divergence)
    return _Cutoffs(weights.scatter(-1, order, weights), total_weight, low, high)


def _find_value(ordered: Tensor, cumulative_weights: Tensor, target_weights: Tensor) -> Tensor:
    """Return the first of the `ordered` values at which the cumulative weight exceeds a target."""
    indices = torch.searchsorted(cumulative_weights, target_weights, right=True)
    return ordered.gather(-1, indices.clamp(max=ordered.shape[-1] - 1))


def _trim_groups(ordered: Tensor, weights: Tensor, eps: float, labels: Tensor | None) -> Tensor:
    """Return the retained weights. The losses descend within each run of the sorted `labels`."""
    cumulative_weights, sum_group = weights.cumsum(-1), _sum_samples
    preceding_weight: Tensor | float = 0.0
    if labels is not None:
        starts = torch.searchsorted(labels, labels)
        preceding_weight = (cumulative_weights - weights).gather(-1, starts)

        def sum_group(values: Tensor) -> Tensor:
            return torch.zeros_like(values).scatter_add(-1, starts, values).gather(-1, starts)

    counts, group_weights = sum_group(weights.sign()), sum_group(weights)
    rounded_eps = eps * (1 + _INTEGER_TOLERANCE * torch.finfo(weights.dtype).eps)
    dropped_weight = (rounded_eps * counts).floor().minimum(counts - 1) * group_weights / counts
    targets = (preceding_weight + dropped_weight) * (1 + _WEIGHT_SUM_TOLERANCES[weights.dtype])
    high = _find_value(ordered, cumulative_weights, targets)
    retained = _take_weight(
        ordered < high, ordered == high, weights, group_weights - dropped_weight, weights.dtype,
        sum_group,
    )  # fmt: skip
    # A group in which nothing is dropped keeps its weights, even if they are 0 or negligible.
    return torch.where(dropped_weight > 0, retained, weights)


def _find_chi2_cutoff(
    ordered: Tensor, fractions: Tensor, high: Tensor, pivot: Tensor, max_divergence: float
) -> Tensor:
    """Return the least loss above η. `fractions` are the cumulative weights, which end at 1.

    `pivot` is the loss at the fraction 1 / C², which is always above η.

    A loss t is above η if the dual objective increases at t: if C² A² ≤ B, with A = E(loss - t)₊
    and B = E(loss - t)₊². From one loss to the next, both grow by a multiple of the gap. Their
    cumulative sums therefore have no cancellation.
    """
    # If the largest losses are tied with the pivot, the gaps are NaN, and the pivot is the cutoff.
    gaps = (ordered.to(fractions.dtype).diff() / (pivot - high)).abs().clamp(max=_MAX_SCALED_GAP)
    increments = gaps * fractions[..., :-1]
    first_moments = increments.cumsum(-1)
    half_second_moments = (gaps * first_moments.sub(increments, alpha=0.5)).cumsum(-1)
    is_active = (1 + max_divergence) / 2 * first_moments.square() <= half_second_moments
    return ordered.gather(-1, _sum_samples(is_active)).minimum(pivot)


def _evaluate_chi2(
    losses: Tensor, values: Tensor, cutoffs: _Cutoffs, max_divergence: float
) -> Tensor:
    """Return mean + √(variance · slack) of the active losses, as in the kernel."""
    retained, total_weight, low, high = cutoffs
    retained = torch.ones_like(values) if retained is None else retained
    weights = (values >= low) * retained
    active_weight = _sum_samples(weights)
    probabilities = (weights / active_weight).to(losses.dtype)
    # Summing the inactive weight avoids a cancellation, which would matter for alpha near 1.
    slack = (max_divergence * active_weight - _sum_samples(retained - weights)) / total_weight
    # If the active losses are tied or infinite, the risk is their mean. Otherwise the unit is below
    # their spread, so that neither the squares nor the terms of the backward pass overflow.
    spread = (high - low).nan_to_num(0, 0).to(losses.dtype)
    is_degenerate = spread == 0
    unit = (spread + is_degenerate).pow(0.75)
    scaled = (losses - high.to(losses.dtype)).masked_fill((weights == 0) | is_degenerate, 0) / unit
    deviations = scaled - _sum_samples(probabilities * scaled)
    variance = _sum_samples(probabilities * deviations.square())
    factor = (unit * slack.clamp(min=0).sqrt().to(losses.dtype)).masked_fill(is_degenerate, 0)
    return _average(losses, probabilities) + (factor * (variance + is_degenerate).sqrt()).squeeze(
        -1
    )
