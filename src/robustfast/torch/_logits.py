"""Extraction of the logits from a model's output, also if it ends in softmax or sigmoid."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Functions are matched by name, which covers their method, functional and operator forms.
_SOFTMAX_NAMES = frozenset({"softmax", "_softmax", "special_softmax"})
_SIGMOID_NAMES = frozenset({"sigmoid", "special_expit"})
# These select, rearrange or cast elements, so they commute with the recovery of the logits.
_LAYOUT_NAMES = frozenset({
    "T", "__getitem__", "_to_copy", "clone", "contiguous", "cpu", "double", "flatten", "float",
    "mT", "movedim", "permute", "ravel", "reshape", "reshape_as", "select", "slice", "squeeze",
    "t", "to", "transpose", "type_as", "unsqueeze", "view", "view_as",
})  # fmt: skip
_ORIGIN_ATTRIBUTE = "_robustfast_origin"


class Prediction(NamedTuple):
    logits: Tensor
    has_final_activation: bool


class _Origin(NamedTuple):
    """The input of a softmax or sigmoid, and the layout operations applied to its result."""

    logits: Tensor
    is_softmax: bool
    operations: tuple[tuple[Callable[..., Tensor], tuple[Any, ...], dict[str, Any]], ...]


class _OriginRecorder(TorchFunctionMode):
    """Attach an `_Origin` to each tensor of probabilities, so that both are freed together."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor):
            return result
        name = getattr(func, "__name__", "").partition(".")[0]
        if name == "__get__":
            # The access to a property, such as `T`, arrives as a method of its descriptor.
            name = getattr(func.__self__, "__name__", "")
        source: Any = args[0] if args else kwargs.get("input")
        if name in _SOFTMAX_NAMES or name in _SIGMOID_NAMES:
            setattr(result, _ORIGIN_ATTRIBUTE, _Origin(source, name in _SOFTMAX_NAMES, ()))
        elif name in _LAYOUT_NAMES and args and hasattr(source, _ORIGIN_ATTRIBUTE):
            logits, is_softmax, operations = getattr(source, _ORIGIN_ATTRIBUTE)
            operations += ((func, args[1:], kwargs),)
            setattr(result, _ORIGIN_ATTRIBUTE, _Origin(logits, is_softmax, operations))
        return result


def predict_logits(model: nn.Module, x: Tensor) -> Prediction:
    """Call the model, and return the input of its final softmax or sigmoid if it has one.

    The logarithm of the output is no substitute: a confident model's probabilities round to 0
    and 1, and their gradient to 0.
    """
    with _OriginRecorder():
        output = model(x)
    scores = select_scores(output)
    origin = getattr(scores, _ORIGIN_ATTRIBUTE, None)
    # One column of a softmax depends on the logits of the other columns too.
    if origin is None or (origin.is_softmax and has_single_score(scores)):
        return Prediction(scores, has_final_activation=False)
    logits = origin.logits
    if scores.requires_grad and not logits.requires_grad:
        # A custom autograd function ran the activation, so only its result is differentiable.
        limits = torch.finfo(scores.dtype)
        logits = scores.clamp(limits.tiny).log() if origin.is_softmax else scores.logit(limits.eps)
        return Prediction(logits, has_final_activation=True)
    for function, args, kwargs in origin.operations:
        logits = function(logits, *args, **kwargs)
    # Distributed wrappers need the backward pass to go through the output that they returned.
    return Prediction(logits.add(scores, alpha=0), has_final_activation=True)


def select_scores(output: Any) -> Tensor:
    """Return the tensor of class scores in a model's output."""
    if isinstance(output, Tensor):
        return output
    scores = None
    if isinstance(output, Mapping):
        scores = next(iter(output.values())) if len(output) == 1 else output.get("logits")
    elif hasattr(output, "logits"):
        scores = output.logits
    elif isinstance(output, tuple | list) and output:
        scores = output[0]
    if not isinstance(scores, Tensor):
        raise TypeError(
            "model must return a tensor, a tuple that starts with one, or a dict or object with "
            f"`logits`; got {type(output).__name__}. For other outputs, pass as criterion your own "
            "function of the output and y."
        )
    return scores


def has_single_score(scores: Tensor) -> bool:
    """Return whether each sample has one score, as in binary classification."""
    return scores.shape[1:].numel() == 1
