"""The model outputs and targets that the attacks accept."""

import math
from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot
from torch.testing import assert_close

from robustfast.torch import adversarial_loss, fgsm, pgd
from tests.torch.test_attacks import FunctionModule
from tests.torch.test_tensor_risks import DEVICES

SOFTMAX_HEADS = [
    nn.Softmax(1),
    FunctionModule(lambda logits: torch.softmax(input=logits, dim=-1)),
    FunctionModule(lambda logits: torch.special.softmax(logits, 1).float().contiguous()),
    FunctionModule(lambda logits: logits.T.softmax(0).transpose(0, 1)),
    FunctionModule(lambda logits: logits.T.softmax(0).T),
    FunctionModule(lambda logits: {"logits": logits[:, None].softmax(2)[:, -1], "other": None}),
    nn.LogSoftmax(1),
]
SIGMOID_HEADS = [
    nn.Sigmoid(),
    nn.Sequential(nn.Sigmoid(), nn.Flatten(0)),
    FunctionModule(lambda logits: torch.special.expit(logits).squeeze(1)),
    FunctionModule(lambda logits: nn.functional.sigmoid(logits)[:, 0]),
    FunctionModule(lambda logits: logits.sigmoid()[:, 0]),
]
OUTPUT_WRAPPERS = [
    lambda logits: (logits, None),
    lambda logits: [logits],
    lambda logits: {"features": -logits, "logits": logits},
    lambda logits: {"out": logits},
    lambda logits: SimpleNamespace(logits=logits),
    lambda logits: namedtuple("Output", ["features", "logits"])(-logits, logits),
]


def make_confident_problem(output_count, device="cpu"):
    """Return a model whose probabilities round to 0 and 1, with its own predictions as y."""
    torch.manual_seed(0)
    model, x = nn.Linear(6, output_count, device=device), torch.randn(20, 6, device=device)
    model.weight.data *= 2000
    logits = model(x)
    return model, x, logits.argmax(1) if output_count > 1 else (logits[:, 0] > 0).long()


def test_saturated_softmax_is_attacked():
    attacked = fgsm(nn.Softmax(1), torch.tensor([[120.0, 0]]), torch.tensor([0]), 70.0)
    assert attacked.tolist() == [[50, 70]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("head", "output_count"),
    [(head, 4) for head in SOFTMAX_HEADS] + [(head, 1) for head in SIGMOID_HEADS],
)
def test_final_activation_changes_neither_attack_nor_loss(head, output_count, device):
    model, x, y = make_confident_problem(output_count, device)

    def compute_results(network):
        loss = adversarial_loss(network, x, y, 0.5, attack=fgsm)
        with torch.no_grad():
            validation_loss = adversarial_loss(network, x, y, 0.5, attack=fgsm)
        attacked = pgd(network, x, y, 0.5, random_start=False)
        return attacked, loss, validation_loss, torch.autograd.grad(loss, model.weight)

    assert_close(compute_results(nn.Sequential(model, head)), compute_results(model))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning")
@pytest.mark.parametrize("conversion", ["export", "compile"])
@pytest.mark.parametrize(
    ("head", "output_count"),
    [(nn.Identity(), 4), (SOFTMAX_HEADS[0], 4), (SIGMOID_HEADS[1], 1), (SIGMOID_HEADS[4], 1)],
)
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile reads it on any input.
def test_final_activation_is_found_in_a_graph(head, output_count, conversion):
    model, x, y = make_confident_problem(output_count)
    network = nn.Sequential(model, head)
    if conversion == "export":
        network = torch.export.export(network, (x,)).module()
    else:
        torch.compiler.reset()
        network = torch.compile(network, backend="aot_eager", fullgraph=True)
    options = {"eps": 0.5, "steps": 3, "random_start": False}
    assert_close(pgd(network, x, y, **options), pgd(model, x, y, **options))
    assert_close(
        adversarial_loss(network, x, y, **options), adversarial_loss(model, x, y, **options)
    )


@pytest.mark.parametrize(("activation", "output_count"), [(nn.Softmax(1), 3), (nn.Sigmoid(), 1)])
def test_final_activation_in_a_custom_autograd_function(activation, output_count):
    class Activation(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits):
            ctx.save_for_backward(logits)
            return activation(logits)

        @staticmethod
        def backward(ctx, gradient):
            return torch.autograd.functional.vjp(activation, ctx.saved_tensors[0], gradient)[1]

    torch.manual_seed(0)
    x, y = torch.randn(8, output_count), torch.randint(2, (8,))
    actual = adversarial_loss(FunctionModule(Activation.apply), x.requires_grad_(), y, 0.1)
    assert_close(actual, adversarial_loss(nn.Identity(), x, y, 0.1))


@pytest.mark.parametrize(
    "function",
    [lambda x: x * x.sigmoid(), lambda x: 3 * x.softmax(1), lambda x: x.softmax(1)[:, 1]],
)
def test_inner_activation_is_kept(function):
    torch.manual_seed(0)
    x, y = torch.randn(8, 3, requires_grad=True), torch.randint(2, (8,))
    output = function(x)
    if output.ndim == 1:
        loss = binary_cross_entropy_with_logits(output, y.float())
    else:
        loss = cross_entropy(output, y)
    expected = x + 0.1 * torch.autograd.grad(loss, x)[0].sign()
    assert_close(fgsm(FunctionModule(function), x, y, 0.1), expected)


@pytest.mark.parametrize("dtype", [torch.float, torch.half, torch.long, torch.bool])
def test_one_hot_targets_equal_labels_for_a_confident_model(dtype):
    model, x, y = make_confident_problem(4)
    targets = one_hot(y, 4).to(dtype)
    assert_close(fgsm(model, x, targets, 0.5), fgsm(model, x, y, 0.5))
    assert_close(*(adversarial_loss(model, x, t, 0.5, attack=fgsm) for t in (targets, y)))


def test_hard_targets_among_soft_targets_are_attacked():
    x, y = torch.tensor([[200.0, 0], [0, 0]]), torch.tensor([[1, 0], [0.25, 0.75]])
    assert fgsm(nn.Identity(), x, y, 1.0).tolist() == [[199, 1], [1, -1]]
    x, y = torch.tensor([200.0, -200, 0, 2]), torch.tensor([1, 0, 0.75, 0.75])
    assert fgsm(nn.Identity(), x, y, 1.0).tolist() == [199, -199, -1, 3]


@pytest.mark.parametrize("position_shape", [(), (5,), (2, 3)])
@pytest.mark.parametrize("target_kind", ["labels", "padded", "probabilities"])
def test_direction_is_the_cross_entropy_gradient(target_kind, position_shape):
    torch.manual_seed(0)
    x = torch.randn(8, 4, *position_shape, dtype=torch.double, requires_grad=True)
    y = torch.randint(4, (8, *position_shape))
    if target_kind == "padded":
        y[0] = y.view(-1)[-1] = -100
    elif target_kind == "probabilities":
        y = torch.randn_like(x).softmax(1)
    (gradient,) = torch.autograd.grad(cross_entropy(x, y), x)
    expected = nn.functional.normalize(gradient.flatten(1)).view_as(x)
    assert_close(fgsm(nn.Identity(), x, y, 1.0, norm=2) - x, expected)


def test_confident_model_with_padded_sequences_is_attacked():
    x = torch.tensor([[[300.0, 300, 0], [0, 0, 0]]])
    attacked = fgsm(nn.Identity(), x, torch.tensor([[0, 0, -100]]), 1.0)
    assert attacked.tolist() == [[[299, 299, 0], [1, 1, 0]]]


@pytest.mark.parametrize("function", [fgsm, adversarial_loss])
@pytest.mark.parametrize(
    ("output_shape", "y"),
    [
        ((1, 3), [[1.0, 1, 0]]),
        ((1, 3), [[1, 1, 0]]),
        ((1, 3), [[0.0, 0, 0]]),
        ((1, 3), [[2.5, -1.5, 0]]),
        ((1, 3), [[math.nan, 1, 0]]),
        ((1, 3), [0.5]),
        ((1, 3), [3]),
        ((1, 3), [-1]),
        ((1, 3), [0, 1]),
        ((2, 1), [0.5, 2.5]),
        ((2, 1), [0.5, math.nan]),
        ((2, 1), [1]),
        ((1, 1, 2), [[[1.0, 1]]]),
    ],
)
def test_targets_that_are_not_classes_ask_for_criterion(output_shape, y, function):
    with pytest.raises(ValueError, match="pass criterion"):
        function(nn.Identity(), torch.zeros(output_shape), torch.tensor(y), 0.5)


def test_criterion_accepts_multilabel_targets():
    x, y = torch.tensor([[3.0, 1, -2]]), torch.tensor([[1.0, 1, 0]])
    attacked = fgsm(nn.Identity(), x, y, 0.5, criterion=nn.BCEWithLogitsLoss(reduction="none"))
    assert attacked.tolist() == [[2.5, 0.5, -1.5]]


@pytest.mark.parametrize("criterion", [None, nn.CrossEntropyLoss(), cross_entropy])
@pytest.mark.parametrize("wrapper", OUTPUT_WRAPPERS)
def test_logits_are_selected_from_structured_output(wrapper, criterion):
    torch.manual_seed(0)
    x, y = torch.randn(8, 3), torch.randint(3, (8,))
    actual, expected = (
        adversarial_loss(model, x, y, 0.1, criterion=criterion, random_start=False)
        for model in (FunctionModule(wrapper), nn.Identity())
    )
    assert_close(actual, expected)


def test_output_without_logits_needs_a_criterion():
    model = FunctionModule(lambda x: {"first": x, "second": -x})
    arguments = model, torch.zeros(1, 2), torch.ones(1, 2), 1.0
    with pytest.raises(TypeError, match="criterion"):
        fgsm(*arguments)
    assert fgsm(*arguments, criterion=lambda output, y: output["second"] * y).tolist() == [[-1, -1]]
