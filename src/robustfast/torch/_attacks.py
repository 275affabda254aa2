"""Gradient attacks on neural networks, and the loss for adversarial training.

References
----------
Goodfellow, Shlens and Szegedy (2015), "Explaining and harnessing adversarial examples".
Madry, Makelov, Schmidt, Tsipras and Vladu (2018), "Towards deep learning models resistant to
adversarial attacks".
"""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustfast._validation.scalars import check_scalar
from robustfast.exceptions import ZeroGradientWarning
from robustfast.torch._model_state import prepare_for_attack
from robustfast.torch._objectives import Criterion, create_objective
from robustfast.torch._perturbation import (
    Perturbation,
    compute_sample_norms,
    get_accumulation_dtype,
)

# The default steps add up to this multiple of eps, so they can cross the ball from any start.
_DEFAULT_PATH_LENGTH = 2.5


def fgsm(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float | Tensor,
    *,
    norm: float = math.inf,
    clip: Any = None,
    criterion: Criterion | None = None,
) -> Tensor:
    """The fast gradient sign method: one step of size `eps`. The parameters are those of `pgd`.

    It is a fast but weak attack, so the accuracy under it overestimates robustness.
    """
    return pgd(
        model, x, y, eps, norm=norm, clip=clip, criterion=criterion, steps=1, step_size=eps,
        random_start=False,
    )  # fmt: skip


def pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float | Tensor,
    *,
    norm: float = math.inf,
    clip: Any = None,
    criterion: Criterion | None = None,
    steps: int = 10,
    step_size: float | Tensor | None = None,
    random_start: bool = True,
) -> Tensor:
    """Projected gradient ascent on the loss, within `eps` of each sample.

    The model runs in evaluation mode. Its modes are restored, and its gradients are not modified.

    Parameters
    ----------
    model : module
        It returns logits, or probabilities from a final softmax or sigmoid. They may be the first
        item of a tuple, or the `logits` of a dict or object.
    x : tensor, with the samples along its first axis
    y : tensor
        The targets of `criterion`.
    eps : float, or tensor that broadcasts to x
        The maximum norm of a sample's perturbation: ``perturbation / eps`` has norm at most 1.
    norm : {math.inf, 2}, default=math.inf
    clip : (low, high), default=None
        The range of x, as numbers or as tensors that broadcast to it.
    criterion : callable, default=None
        Called as ``criterion(model(x), y)``. None means cross-entropy, or its binary form if the
        model returns one logit for each sample.
    steps : int, default=10
    step_size : float or tensor, default=None
        None means ``2.5 * eps / steps``.
    random_start : bool, default=True
        Start at a point drawn with torch's generator.

    Returns
    -------
    attacked : tensor like x, detached
        Rounding to its dtype can make the perturbation slightly exceed `eps`.

    Warns
    -----
    ZeroGradientWarning
        If a sample's gradient is zero in every step.

    Examples
    --------
    >>> import torch
    >>> from robustfast.torch import pgd
    >>> pgd(torch.nn.Identity(), torch.tensor([[1.0, 0.0]]), torch.tensor([0]), eps=0.25)
    tensor([[0.7500, 0.2500]])
    """
    if not isinstance(model, nn.Module) or not isinstance(y, Tensor):
        raise TypeError(
            f"model must be a torch module and y a tensor, not {type(model).__name__} and "
            f"{type(y).__name__}."
        )
    if not isinstance(x, Tensor) or not x.is_floating_point():
        actual = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"x must be a floating-point tensor, not {actual}.")
    if criterion is None and not (x.ndim and y.numel() >= len(x)):
        raise ValueError(
            f"x and y must have the samples along their first axis, but have the shapes "
            f"{tuple(x.shape)} and {tuple(y.shape)}. For one sample, pass x[None] and y[None]. "
            "For other targets, pass criterion."
        )
    if norm not in (2, math.inf):
        raise ValueError(f"norm must be 2 or math.inf, not {norm!r}.")
    check_scalar(steps, "steps", low=1, integer=True)
    eps = _check_length(eps, "eps", x)
    if step_size is None:
        step_size = _DEFAULT_PATH_LENGTH * eps / steps
    else:
        step_size = _check_length(step_size, "step_size", x)
    if x.numel() == 0:
        return x.detach().clone()

    with torch.inference_mode(False), torch.enable_grad():
        perturbation = Perturbation(x.detach(), eps, step_size, norm, clip)
        # Autograd cannot save a tensor that was created in inference mode.
        objective = create_objective(model, y.detach().clone(), criterion)
        gradient_norms = []
        with prepare_for_attack(model):
            if random_start:
                perturbation.randomize_offset()
            for _ in range(steps):
                gradient = objective.compute_gradient(perturbation.compute_input().requires_grad_())
                gradient_norms.append(compute_sample_norms(gradient, 1, x.ndim))
                perturbation.take_step(gradient, gradient_norms[-1])
        _check_gradients(gradient_norms, objective.find_ignored_samples(), norm)
        return perturbation.compute_result()


def adversarial_loss(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float | Tensor,
    *,
    weight: float = 1.0,
    attack: Callable[..., Tensor] = pgd,
    criterion: Criterion | None = None,
    **options: Any,
) -> Tensor:
    """Return the loss on x + `weight` · the loss on ``attack(model, x, y, eps, **options)``.

    Both losses are computed in the model's current mode, training or evaluation.
    """
    _check_non_negative(weight, "weight")
    attacked = attack(model, x, y, eps, criterion=criterion, **options)
    objective = create_objective(model, y, criterion)
    return objective.compute_loss(x) + weight * objective.compute_loss(attacked)


def _check_gradients(gradient_norms: list[Tensor], is_ignored: Tensor | None, norm: float) -> None:
    """Check the samples' gradient norms of all steps at once, with one host synchronization."""
    maxima = torch.stack(gradient_norms).amax(0).flatten()
    if is_ignored is not None:
        maxima = maxima + is_ignored
    low, high = torch.stack(maxima.aminmax()).tolist()
    # An infinite gradient has a sign, but cannot be normalized.
    if math.isnan(high) or (high == math.inf and norm == 2):
        raise ValueError(
            f"The gradient of the loss contains {'NaN' if math.isnan(high) else 'inf'}. Check x "
            "and the model."
        )
    if low == 0:
        # The text has no counts, so that a training loop shows it once.
        warnings.warn(
            "The gradient of the loss is zero in every step for some samples of x, so they were "
            "not attacked and the model may appear robust. Check the model and criterion for "
            "saturated activations, rounding and other operations with a zero derivative.",
            ZeroGradientWarning,
            skip_file_prefixes=(str(Path(__file__).parent),),
        )


def _check_length(value: Any, name: str, x: Tensor) -> float | Tensor:
    """Return a finite length >= 0 as a float, or as a tensor that broadcasts to x."""
    if math.prod(getattr(value, "shape", ())) == 1:
        return _check_non_negative(value, name)
    lengths = torch.as_tensor(value, dtype=get_accumulation_dtype(x), device=x.device).detach()
    try:
        lengths.expand_as(x)
    except RuntimeError as error:
        raise ValueError(
            f"{name} has shape {tuple(lengths.shape)}, which does not broadcast to x's shape "
            f"{tuple(x.shape)}. One value for each sample has shape "
            f"{(*x.shape[:1], *[1] * (x.ndim - 1))}."
        ) from error
    if lengths.numel():
        for extreme in torch.stack(lengths.aminmax()).tolist():
            _check_non_negative(extreme, name)
    return lengths


def _check_non_negative(value: Any, name: str) -> float:
    """Accept a finite number >= 0, also as a tensor or array with one element."""
    number = value.item() if hasattr(value, "item") else value
    check_scalar(number, name, low=0)
    return float(number)
