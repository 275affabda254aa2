"""The risks of CPU tensors, from the compiled kernel, in eager mode and under `torch.compile`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from robustfast._solvers import risk as solver
from robustfast._validation.arrays import check_weights
from robustfast._validation.losses import check_risk_parameters
from robustfast.torch import _tensor_risks

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


class _Arguments(NamedTuple):
    alpha: float
    eps: float
    weights: Tensor | None
    labels: Tensor | None
    is_chi2: bool


def is_plain_cpu_tensor(tensor: Tensor) -> bool:
    """Return whether `tensor` has values on the host, and nothing transforms or traces it."""
    return (
        tensor.is_cpu
        and not torch.compiler.is_compiling()
        and type(tensor) in _PLAIN_TYPES
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._is_tracing()
        and torch.autograd.forward_ad._current_level < 0
    )


def compute_risks(
    losses: Tensor,
    alpha: float,
    eps: float,
    weights: Tensor | None,
    labels: Tensor | None,
    *,
    is_chi2: bool,
) -> Tensor:
    """Return `_tensor_risks.compute_risks`, from the kernel where that is possible."""
    if is_plain_cpu_tensor(losses):
        if losses.ndim == 1:
            return _compute_vector_risk(losses, _Arguments(alpha, eps, weights, labels, is_chi2))
    elif (
        not (losses.is_cpu and torch.compiler.is_dynamo_compiling())
        or torch.compiler.is_exporting()  # An exported program must load without the operator.
        or torch._C._are_functorch_transforms_active()
    ):
        return _tensor_risks.compute_risks(losses, alpha, eps, weights, labels, is_chi2=is_chi2)
    # Passing alpha and eps as tensors avoids a recompilation each time that they change.
    one = torch.ones((), dtype=torch.float64, device="cpu")
    risks: Tensor = risk_operator(losses, one * alpha, one * eps, weights, labels, is_chi2)[0]
    return risks


def _compute_vector_risk(losses: Tensor, arguments: _Arguments) -> Tensor:
    """Return the same as `risk_operator`, whose dispatch takes longer than a minibatch's risk."""
    risk, gradient = _run_kernel(losses, arguments)
    # A dot product has the correct gradient. Its backward pass does not read its value, so we
    # overwrite that with the kernel's risk, which is summed in float64 and avoids 0 × inf.
    result = losses.dot(gradient)
    result.numpy(force=True)[()] = risk
    if arguments.is_chi2 and result.grad_fn is not None:
        result.grad_fn.register_hook(
            lambda _, outputs: (
                (_build_gradient_graph(losses, arguments, outputs[0]), None)
                if torch.is_grad_enabled() and outputs[0] is not None
                else None
            )
        )
    return result


def _run_kernel(losses: Tensor, arguments: _Arguments) -> tuple[Any, Tensor]:
    alpha, eps, weights, labels, is_chi2 = arguments
    weight_values = None if weights is None else weights.double().numpy(force=True)
    if weight_values is not None and weight_values.size:
        # A batch of nothing but padding is valid, and its risk is NaN, as torch's mean is.
        check_weights(weight_values, "sample_weight", allows_all_zero=True)
    risks, gradient = solver.compute_risks(
        losses.numpy(force=True), alpha, eps, weight_values,
        None if labels is None else labels.numpy(), is_chi2=is_chi2, return_grad=True,
    )  # fmt: skip
    return risks, torch.from_numpy(gradient)


def _build_gradient_graph(losses: Tensor, arguments: _Arguments, output_gradient: Tensor) -> Tensor:
    """Return the χ² gradient as a function of the losses, for a higher derivative."""
    alpha, eps, weights, labels, _ = arguments
    risks = _tensor_risks.compute_risks(
        losses, float(alpha), float(eps), weights, labels, is_chi2=True
    )
    return torch.autograd.grad(risks, losses, output_gradient, create_graph=True)[0]


@torch.library.custom_op("robustfast::risk", mutates_args=())
def risk_operator(
    losses: Tensor,
    alpha: Tensor,
    eps: Tensor,
    weights: Tensor | None,
    labels: Tensor | None,
    is_chi2: bool,
) -> tuple[Tensor, Tensor]:
    """Return the risks and their gradient, as an operator that `torch.compile` does not trace."""
    parameters = check_risk_parameters(alpha.item(), eps.item())
    risks, gradient = _run_kernel(losses, _Arguments(*parameters, weights, labels, is_chi2))
    return losses.new_tensor(risks), gradient


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.arguments = _Arguments(*inputs[1:])


def _backpropagate(ctx: Any, output_gradient: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    losses, gradient = ctx.saved_tensors
    if ctx.arguments.is_chi2 and torch.is_grad_enabled():
        gradient = _build_gradient_graph(losses, ctx.arguments, output_gradient)
    else:
        gradient = gradient * output_gradient[..., None]
    return gradient, *[None] * len(ctx.arguments)


risk_operator.register_fake(
    lambda losses, *_: (losses.new_empty(losses.shape[:-1]), losses.new_empty(losses.shape))
)
risk_operator.register_autograd(_backpropagate, setup_context=_save_context)
