"""The temporary state of a model during an attack."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

_RECURRENT_FORWARD_METHODS = (nn.RNN.forward, nn.LSTM.forward, nn.GRU.forward)
# Each key is part of an error message of torch, and its value says what the caller can change.
_BACKWARD_ERROR_REMEDIES = {
    "use_reentrant": "Pass use_reentrant=False to torch.utils.checkpoint in the model: a reentrant "
    "checkpoint cannot compute the gradient of x alone.",
    "RNN backward can only be called in training mode": "Run the attack inside `with "
    "torch.backends.cudnn.flags(enabled=False)`: cuDNN cannot differentiate a custom or "
    "exported recurrent layer in evaluation mode.",
}


@contextmanager
def prepare_for_attack(model: nn.Module) -> Iterator[None]:
    """Put the model in a differentiable evaluation mode, and restore its state afterwards."""
    # A shared module is listed under each parent, because each parent's `train` changes it.
    modes = [(module, module.training) for _, module in model.named_modules(remove_duplicate=False)]
    with ExitStack() as stack:
        if any(is_training for _, is_training in modes):
            stack.callback(_restore_modes, modes)
            _set_evaluation_mode(model)
        for module, _ in modes:
            if isinstance(module, DistributedDataParallel):
                stack.enter_context(_bypass_reducer(module))
            elif isinstance(module, torch.fx.GraphModule):
                _check_graph_mode(module)
            elif isinstance(module, nn.RNNBase):
                stack.enter_context(_enable_recurrent_backward(module))
        try:
            yield
        except RuntimeError as error:
            for message_part, remedy in _BACKWARD_ERROR_REMEDIES.items():
                if message_part in str(error):
                    raise RuntimeError(remedy) from error
            raise


def _set_evaluation_mode(module: nn.Module) -> None:
    try:
        module.eval()
    except NotImplementedError:
        # An exported module has a fixed mode. Its error interrupts `eval` before its siblings.
        for child in module.children():
            _set_evaluation_mode(child)


def _restore_modes(modes: list[tuple[nn.Module, bool]]) -> None:
    """Call `train`, which a module may override, on parents before their children.

    A child's mode can differ from its parent's, as that of a frozen batch norm does.
    """
    for index, (module, is_training) in enumerate(modes):
        if index == 0 or module.training != is_training:
            with suppress(NotImplementedError):
                module.train(is_training)
            module.training = is_training


@contextmanager
def _enable_recurrent_backward(layer: nn.RNNBase) -> Iterator[None]:
    """Use training mode without dropout, since cuDNN has no backward pass in evaluation mode.

    The outputs are the same in torch's own `forward` methods. A subclass's may depend on the mode.
    """
    state = layer.training, layer.dropout
    if type(layer).forward in _RECURRENT_FORWARD_METHODS:
        layer.training, layer.dropout = True, 0.0
    try:
        yield
    finally:
        layer.training, layer.dropout = state


@contextmanager
def _bypass_reducer(wrapper: DistributedDataParallel) -> Iterator[None]:
    """Call the wrapped module directly, or the reducer counts each step as a training iteration."""

    def call_module(*args: Any, **kwargs: Any) -> Any:
        if wrapper.device_ids:
            args = tuple(arg.to(wrapper.device) if isinstance(arg, Tensor) else arg for arg in args)
        return wrapper.module(*args, **kwargs)

    attributes = vars(wrapper)
    previous_forward = attributes.get("forward")
    attributes["forward"] = call_module
    try:
        yield
    finally:
        del attributes["forward"]
        if previous_forward is not None:
            attributes["forward"] = previous_forward


def _check_graph_mode(module: torch.fx.GraphModule) -> None:
    """Reject an exported graph that would drop units or update batch statistics in an attack."""
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is None or not ("dropout" in schema.name or "batch_norm" in schema.name):
            continue
        names = (argument.name for argument in schema.arguments)
        arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
        has_training_flag = arguments.get("train") or arguments.get("training")
        has_state = arguments.get("p") or arguments.get("running_mean") is not None
        if has_training_flag and has_state:
            raise ValueError(
                f"model was exported with {schema.name} in training mode, which an attack cannot "
                "switch off. Call model.eval() before torch.export.export."
            )
