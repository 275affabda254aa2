"""The risks as differentiable functions of a tensor of losses, and as loss modules."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from robustfast._validation.arrays import as_floats_with_nan
from robustfast._validation.losses import (
    check_loss_axis,
    check_risk_parameters,
    get_weight_shape,
    is_small_batch,
    warn_about_small_batch,
)
from robustfast.torch._criteria import compute_sample_losses
from robustfast.torch._kernel_risks import compute_risks
lazy from robustfast._validation.labels import convert_to_integer_labels

_NATIVE_DTYPES = (torch.float32, torch.float64)


def cvar(
    losses: Tensor,
    alpha: float,
    eps: float = 0.0,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    dim: int | None = None,
) -> Tensor:
    """Return `robustfast.cvar` of a tensor of per-sample losses, as a differentiable tensor.

    `dim` is that function's `axis`. The result has the losses' dtype and device. `sample_weight`
    is a constant, which gets no gradient. If `sample_weight` and `groups` are tensors on the
    losses' device, the call does not synchronize with it.

    Examples
    --------
    >>> import torch
    >>> from robustfast.torch import cvar
    >>> losses = torch.tensor([1.0, 2.0, 3.0, 4.0, 99.0], requires_grad=True)
    >>> cvar(losses, alpha=0.5, eps=0.2).backward()
    >>> losses.grad
    tensor([0.0000, 0.0000, 0.5000, 0.5000, 0.0000])
    """
    return _compute_risk(losses, alpha, eps, sample_weight, groups, dim, is_chi2=False)


def chi2_dro(
    losses: Tensor,
    alpha: float,
    eps: float = 0.0,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    dim: int | None = None,
) -> Tensor:
    """Return `robustfast.chi2_dro` of a tensor of losses. The parameters are those of `cvar`."""
    return _compute_risk(losses, alpha, eps, sample_weight, groups, dim, is_chi2=True)


def _compute_risk(
    losses: Tensor,
    alpha: float,
    eps: float,
    sample_weight: Any,
    groups: Any,
    dim: int | None,
    *,
    is_chi2: bool,
) -> Tensor:
    alpha, eps = check_risk_parameters(alpha, eps)
    if not isinstance(losses, Tensor):
        raise TypeError(f"losses must be a tensor, not a {type(losses).__name__}.")
    shape, dtype, weights, labels = losses.shape, losses.dtype, None, None
    is_vector = len(shape) == 1 and dim is None and shape[0] > 0
    axis = 0 if is_vector else check_loss_axis(shape, dim, "dim")
    if dtype not in _NATIVE_DTYPES:
        if losses.is_complex():
            raise ValueError(f"losses must be real, but has dtype {dtype}.")
        dtype = dtype if losses.is_floating_point() else torch.get_default_dtype()
        losses = losses.to(torch.promote_types(dtype, torch.float32))
    if sample_weight is not None:
        weights = _convert_weights(sample_weight, losses.device)
        weights = weights.reshape(get_weight_shape(weights.shape, shape, axis)).movedim(axis, -1)
    if groups is not None:
        labels = _convert_labels(groups, shape[axis], losses.device)
    if not is_vector:
        losses = losses.movedim(axis, -1)
    if is_small_batch(shape[axis], eps):
        _warn_about_small_batch(shape[axis], eps)
    risks = compute_risks(losses, alpha, eps, weights, labels, is_chi2=is_chi2)
    if dim is None and not is_vector:
        risks = risks.reshape(())
    return risks if risks.dtype is dtype else risks.to(dtype)


def _warn_about_small_batch(sample_count: int, eps: float) -> None:
    if torch.compiler.is_compiling():
        # This module loads the compiler, which takes a second.
        from robustfast.torch._tracing import warn_while_tracing

        warn_while_tracing(sample_count, eps)
    else:
        warn_about_small_batch(sample_count, eps)


def _convert_weights(sample_weight: Any, device: torch.device | None) -> Tensor:
    if not isinstance(sample_weight, Tensor):
        values = torch.from_numpy(as_floats_with_nan(sample_weight, "sample_weight").copy())
        sample_weight = values.float() if device and device.type == "mps" else values
    if sample_weight.is_complex():
        raise ValueError(f"sample_weight must be real, but has dtype {sample_weight.dtype}.")
    weights: Tensor = sample_weight.detach().to(device=device)
    return weights


def _convert_labels(groups: Any, sample_count: int, device: torch.device) -> Tensor:
    if not isinstance(groups, Tensor):
        groups = torch.from_numpy(convert_to_integer_labels(groups, sample_count).astype("i8"))
    if groups.shape not in ((sample_count,), (sample_count, 1)):
        raise ValueError(
            f"groups has shape {tuple(groups.shape)}, but there are {sample_count} samples."
        )
    labels: Tensor = groups.detach().to(device).reshape(-1)
    if labels.is_floating_point():
        # Equal labels, such as binary targets, have equal bits once -0.0 is 0.0.
        labels = (labels.to(torch.promote_types(labels.dtype, torch.float32)) + 0.0).contiguous()
        labels = labels.view(torch.int64 if labels.dtype is torch.float64 else torch.int32)
    return labels.long()


class _RiskLoss(torch.nn.Module):
    _is_chi2: ClassVar[bool]

    def __init__(self, criterion: Callable[..., Tensor], alpha: float, eps: float = 0.0) -> None:
        super().__init__()
        if not callable(criterion) or isinstance(criterion, type):
            raise TypeError(f"criterion must be a loss function or instance, not {criterion!r}.")
        check_risk_parameters(alpha, eps)
        self.criterion, self.alpha, self.eps = criterion, alpha, eps

    def forward(
        self, *args: Any, sample_weight: Any = None, groups: Any = None, **kwargs: Any
    ) -> Tensor:
        if sample_weight is not None:
            tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            sample_weight = _convert_weights(sample_weight, tensors[0].device if tensors else None)
        losses, weights, dtype = compute_sample_losses(self.criterion, args, kwargs, sample_weight)
        risk = _compute_risk(
            losses, self.alpha, self.eps, weights, groups, dim=None, is_chi2=self._is_chi2
        )
        return risk if risk.dtype is dtype else risk.to(dtype)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}, eps={self.eps}"


class CVaRLoss(_RiskLoss):
    """The `cvar` of a criterion's losses. Multiple losses of one sample are averaged first.

    Call it with the criterion's arguments, and optionally with `sample_weight` and `groups`, which
    have one entry for each sample. `sample_weight` may also have one for each loss. Targets equal
    to the criterion's `ignore_index` are omitted, and its class weights are sample weights of the
    risk. With ``alpha=1`` and ``eps=0``, a cross-entropy therefore gives its usual mean.

    Parameters
    ----------
    criterion : callable
        A loss with ``reduction="none"``.
    alpha, eps : float
        As for `robustfast.cvar`.

    Examples
    --------
    >>> import torch
    >>> from robustfast.torch import CVaRLoss
    >>> criterion = CVaRLoss(torch.nn.L1Loss(reduction="none"), alpha=0.5, eps=0.2)
    >>> criterion(torch.tensor([1.0, 2.0, 3.0, 4.0, 99.0]), torch.zeros(5))
    tensor(3.5000)
    """

    _is_chi2 = False


class Chi2Loss(_RiskLoss):
    """The `chi2_dro` of a criterion's losses. The parameters are those of `CVaRLoss`."""

    _is_chi2 = True
