"""The losses that the attacks maximize: cross-entropy by default, or the caller's criterion."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from robustfast.torch._logits import has_single_score, predict_logits, select_scores
from robustfast.torch._perturbation import get_accumulation_dtype

type Criterion = Callable[[Any, Tensor], Tensor]

# This is the default `ignore_index` of torch's cross-entropy.
_IGNORED_LABEL = -100
# Class probabilities may have been rounded to half precision or to two decimals.
_PROBABILITY_SUM_TOLERANCE = 0.02
_TORCH_LOSS_MODULES = ("torch.nn.functional", "torch.nn.modules.loss")


class _Targets(NamedTuple):
    """Validated labels or probabilities, in the shape that cross-entropy takes."""

    values: Tensor
    is_ignored: Tensor | None = None


class CrossEntropyObjective:
    """Cross-entropy, or its binary form. The first call validates y against the logits."""

    def __init__(self, model: nn.Module, y: Tensor) -> None:
        self._model, self._y = model, y
        self._targets: _Targets | None = None
        self._compute_direction: Callable[[Tensor], Tensor] | None = None
        self._has_final_activation = True

    def compute_loss(self, x: Tensor) -> Tensor:
        logits, targets = self._predict(x)
        if has_single_score(logits):
            return nn.functional.binary_cross_entropy_with_logits(logits, targets.values)
        return nn.functional.cross_entropy(logits, targets.values)

    def compute_gradient(self, x: Tensor) -> Tensor:
        """Return each sample's gradient, times a positive factor that prevents its underflow."""
        logits, targets = self._predict(x.clone())  # A model may modify its input, but not a leaf.
        if self._compute_direction is None:
            self._compute_direction = _create_direction_function(logits, targets)
        return torch.autograd.grad(logits, x, self._compute_direction(logits.detach()))[0]

    def find_ignored_samples(self) -> Tensor | None:
        """Return a mask of the samples whose labels are all ignored, if any label is."""
        if self._targets is None or (is_ignored := self._targets.is_ignored) is None:
            return None
        return is_ignored.reshape(len(is_ignored), -1).all(1)

    def _predict(self, x: Tensor) -> tuple[Tensor, _Targets]:
        # The search for a final activation slows every operation, so it stops if there is none.
        if self._has_final_activation:
            logits, self._has_final_activation = predict_logits(self._model, x)
        else:
            logits = select_scores(self._model(x))
        if self._targets is None:
            self._targets = _check_targets(logits, self._y)
        return logits, self._targets


class CriterionObjective:
    """``criterion(model(x), y)``, with the interface of `CrossEntropyObjective`."""

    def __init__(self, model: nn.Module, y: Tensor, criterion: Criterion) -> None:
        self._model, self._y, self._criterion = model, y, criterion
        self._requires_tensor = getattr(criterion, "__module__", None) in _TORCH_LOSS_MODULES

    def compute_loss(self, x: Tensor) -> Tensor:
        output = self._model(x)
        return self._criterion(select_scores(output) if self._requires_tensor else output, self._y)

    def compute_gradient(self, x: Tensor) -> Tensor:
        loss = self.compute_loss(x.clone())
        return torch.autograd.grad(loss.sum() if loss.ndim else loss, x)[0]

    def find_ignored_samples(self) -> None:
        return None


def create_objective(
    model: nn.Module, y: Tensor, criterion: Criterion | None
) -> CrossEntropyObjective | CriterionObjective:
    if criterion is None:
        return CrossEntropyObjective(model, y)
    return CriterionObjective(model, y, criterion)


def _create_direction_function(logits: Tensor, targets: _Targets) -> Callable[[Tensor], Tensor]:
    """Return a function from logits to the cross-entropy's gradient, rescaled for each sample.

    The gradient is softmax(logits) - y. If y is one class, of predicted probability p, that equals
    (1 - p) · (softmax(logits of the other classes) - y), and only the first factor underflows.
    """
    dtype = get_accumulation_dtype(logits)
    y, is_ignored = targets
    if has_single_score(logits):
        y = y.to(dtype)
        offsets = torch.zeros_like(y).masked_fill_(y == 0, math.inf).masked_fill_(y == 1, -math.inf)
        return lambda logits: (logits + offsets).sigmoid_().sub_(y)

    if y.is_floating_point():
        y = y.to(dtype) / y.sum(1, keepdim=True, dtype=dtype)
    else:
        labels = y if is_ignored is None else y.clamp(min=0)
        y = torch.zeros_like(logits, dtype=dtype).scatter_(1, labels.unsqueeze(1), 1)
    offsets = torch.where(y == 1, -math.inf, 0)
    position_axes = tuple(range(2, logits.ndim))

    def compute_direction(logits: Tensor) -> Tensor:
        logits = logits.to(dtype)
        other_logits = logits + offsets
        direction = other_logits.softmax(1).sub_(y)
        if position_axes:
            # The pixels or tokens of a sample keep their relative factors 1 - p.
            log_factors = other_logits.logsumexp(1, True) - logits.logsumexp(1, True)
            if is_ignored is not None:
                log_factors.masked_fill_(is_ignored.unsqueeze(1), -math.inf)
            direction *= (log_factors - log_factors.amax(position_axes, keepdim=True)).exp()
        if is_ignored is not None:
            direction.masked_fill_(is_ignored.unsqueeze(1), 0)
        return direction

    return compute_direction


def _check_targets(logits: Tensor, y: Tensor) -> _Targets:
    """Raise ValueError unless y holds labels or probabilities of the classes in `logits`."""
    if has_single_score(logits):
        if y.numel() != logits.numel() or not ((y >= 0) & (y <= 1)).all():
            _raise_target_error(logits, y, "one number from 0 to 1 for each sample")
        return _Targets(y.to(get_accumulation_dtype(logits)).reshape_as(logits))

    class_count = logits.shape[1]
    if class_count == 1:
        _raise_target_error(logits, y, "classes, of which axis 1 of the output has only one")
    if y.shape == logits.shape:
        y = y if y.is_floating_point() else y.to(logits.dtype)
        sum_errors = (y.sum(1, keepdim=True) - 1).abs()
        if not ((y >= 0) & (sum_errors <= _PROBABILITY_SUM_TOLERANCE)).all():
            _raise_target_error(logits, y, "class probabilities that sum to 1 along axis 1")
        return _Targets(y)

    label_shape = logits.shape[:1] + logits.shape[2:]
    if not y.is_floating_point() and y.squeeze().shape == tuple(n for n in label_shape if n != 1):
        labels = y.long().reshape(label_shape)
        low, high = torch.stack(labels.aminmax()).tolist()
        if low >= 0 and high < class_count:
            return _Targets(labels)
        is_ignored = labels == _IGNORED_LABEL
        if high < class_count and (is_ignored | (labels >= 0)).all():
            return _Targets(labels, is_ignored)
    requirement = f"integer labels from 0 to {class_count - 1}, of shape {tuple(label_shape)}"
    _raise_target_error(logits, y, requirement)


def _raise_target_error(logits: Tensor, y: Tensor, requirement: str) -> NoReturn:
    value_range = f", from {y.min().item():g} to {y.max().item():g}" if y.numel() else ""
    raise ValueError(
        f"The default loss is cross-entropy. For a model output of shape {tuple(logits.shape)}, y "
        f"must hold {requirement}; got {y.dtype} of shape {tuple(y.shape)}{value_range}. For other "
        "targets pass criterion, such as torch.nn.MSELoss() or torch.nn.BCEWithLogitsLoss()."
    )
