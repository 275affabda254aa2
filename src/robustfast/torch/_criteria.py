"""Per-sample losses and sample weights from a torch criterion."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robustfast._validation.losses import get_weight_shape
from robustfast.torch._kernel_risks import is_plain_cpu_tensor

_DEFAULT_IGNORE_INDEX = -100
_CLASS_LOSS_PARAMETERS = ("input", "target", "weight", "size_average", "ignore_index")
_BINARY_LOSS_PARAMETERS = (*_CLASS_LOSS_PARAMETERS[:4], "reduce", "reduction", "pos_weight")


class SampleLosses(NamedTuple):
    losses: Tensor
    weights: Tensor | None
    #: The floating-point dtype of the criterion's output.
    dtype: torch.dtype


def compute_sample_losses(
    criterion: Callable[..., Tensor],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    sample_weight: Tensor | None,
) -> SampleLosses:
    """Call `criterion`. The weighted mean of the result equals that of torch's reduction."""
    # On the host it is cheaper to test the losses than to gate the gradient of every call.
    if args and isinstance(args[0], Tensor) and is_plain_cpu_tensor(args[0]):
        result = _average_samples(criterion, args, kwargs, sample_weight)
        if not result.losses.requires_grad or math.isfinite(result.losses.detach().sum()):
            return result
    gates: list[Tensor] = []
    losses, weights, dtype = _average_samples(
        criterion,
        tuple([_attach_gate(value, gates) for value in args]),
        {name: _attach_gate(value, gates) for name, value in kwargs.items()},
        sample_weight,
    )
    for gate in gates:
        if gate.shape == losses.shape:
            losses = losses + gate.to(losses.dtype)
    return SampleLosses(losses, weights, dtype)


def _average_samples(
    criterion: Callable[..., Tensor],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    sample_weight: Tensor | None,
) -> SampleLosses:
    recorder = _LossCallRecorder()
    with recorder:
        losses = criterion(*args, **kwargs)
    if not isinstance(losses, Tensor):
        raise TypeError(f"criterion must return a tensor, not a {type(losses).__name__}.")
    if losses.ndim == 0:
        raise ValueError(
            'criterion returned a scalar. It needs reduction="none", and a batch of samples.'
        )
    dtype = losses.dtype if losses.is_floating_point() else torch.get_default_dtype()
    if losses.dtype not in (torch.float32, torch.float64):
        # Half precision could overflow in the sum over a sequence.
        losses = losses.to(torch.promote_types(losses.dtype, torch.float32))
    weights, factor = None, 1.0
    if len(recorder.calls) == 1:
        target, options = recorder.calls[0]
        weights, factor = _read_target_weights(target, options, losses)
    elif len(args) > 1 and getattr(criterion, "ignore_index", None) is not None:
        options = {"ignore_index": criterion.ignore_index}  # type: ignore[attr-defined]
        weights, factor = _read_target_weights(args[1], options, losses)
    # From here on, each loss includes its weight as a factor.
    if sample_weight is not None and losses.ndim > 1 and sample_weight.shape == losses.shape:
        entry_weights, sample_weight = sample_weight.to(losses.dtype), None
        losses = losses * entry_weights
        weights = entry_weights if weights is None else weights * entry_weights
    if weights is None:
        losses = losses.flatten(1).mean(1) if losses.ndim > 1 else losses
    else:
        losses = losses.masked_fill(weights == 0, 0)
        if losses.ndim > 1:
            losses, weights = losses.flatten(1).sum(1), weights.flatten(1).sum(1)
        losses = losses * (factor / weights.masked_fill(weights == 0, 1))
    if sample_weight is not None:
        shape = get_weight_shape(sample_weight.shape, losses.shape, axis=0)
        weights = sample_weight.reshape(shape) * (1 if weights is None else weights)
    return SampleLosses(losses, weights, dtype)


class _LossCallRecorder(TorchFunctionMode):
    """Records the targets and options of torch's classification losses.

    The criterion may be a function or a subclass that shifts or flattens the targets first.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Tensor, dict[str, Any]]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.cross_entropy or func is functional.nll_loss:
            options = dict(zip(_CLASS_LOSS_PARAMETERS, args, strict=False)) | kwargs
            self.calls.append((options["target"], options))
        elif func is functional.binary_cross_entropy_with_logits:
            options = dict(zip(_BINARY_LOSS_PARAMETERS, args, strict=False)) | kwargs
            self.calls.append((options["target"], {"pos_weight": options.get("pos_weight")}))
        return func(*args, **kwargs)


def _read_target_weights(
    target: Any, options: dict[str, Any], losses: Tensor
) -> tuple[Tensor | None, Any]:
    """Return the weight of each entry of `losses` or None, and a factor for the risk.

    torch divides by the total weight for class indices, but by the count for other targets. The
    factor is then the mean weight.
    """
    class_weights, is_index = options.get("weight"), False
    if not isinstance(target, Tensor):
        return None, 1.0
    if options.get("pos_weight") is not None:
        weights = 1 + (options["pos_weight"] - 1) * target
    elif target.is_floating_point():
        if class_weights is None:
            return None, 1.0
        weights = (target.movedim(1, -1) * class_weights).sum(-1)
    else:
        ignore_index, is_index = options.get("ignore_index", _DEFAULT_IGNORE_INDEX), True
        is_readable = class_weights is None and is_plain_cpu_tensor(target)
        if is_readable and ignore_index not in target.numpy():
            return None, 1.0
        weights = target.long() != ignore_index
        if class_weights is not None:
            weights = class_weights[target.long() * weights] * weights
    # The criterion may have flattened its input, and restored the shape of the losses afterward.
    is_flattened = weights.ndim == 1 and weights.numel() == losses.numel()
    if not (is_flattened or weights.shape == losses.shape):
        return None, 1.0
    weights = weights.detach().to(losses.dtype).reshape(losses.shape)
    return weights, 1.0 if is_index else weights.mean()


def _attach_gate(value: Any, gates: list[Tensor]) -> Any:
    """Return `value`, behind a `_GradientGate` if it needs a gradient. Append the gate's output."""
    if not (isinstance(value, Tensor) and value.requires_grad and value.ndim > 0):
        return value
    # torch.compile does not trace a function that defines `jvp`.
    function = _GradientGate if torch.compiler.is_compiling() else _ForwardModeGradientGate
    value, gate = function.apply(value)
    gates.append(gate)
    return value


class _GradientGate(torch.autograd.Function):
    """Blocks the gradient of the samples that do not count in the risk.

    The backward pass of a criterion computes 0 × inf for a dropped infinite loss. This function
    returns its input, and zeros to add to the losses. The gradient of those zeros is that of the
    risk, so it tells which samples count.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor) -> tuple[Tensor, Tensor]:
        dtype = torch.promote_types(values.real.dtype, torch.float32)
        return values.view_as(values), values.new_zeros(len(values), dtype=dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, loss_gradient: Tensor) -> Tensor:
        # Only NaN is replaced, since an unused gate also gets a gradient of 0.
        is_dropped = (loss_gradient == 0).view(-1, *[1] * (gradient.ndim - 1))
        return gradient.masked_fill(is_dropped & gradient.isnan(), 0)


class _ForwardModeGradientGate(_GradientGate):
    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> tuple[Tensor, Tensor]:
        return _GradientGate.forward(tangent)
