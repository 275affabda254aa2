"""Padding, class weights and dropped samples in `CVaRLoss` and `Chi2Loss`."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from robustfast.exceptions import SmallBatchWarning
from robustfast.torch import Chi2Loss, CVaRLoss, chi2_dro, cvar
from tests.torch.test_tensor_risks import DEVICES, requires_cuda

CLASS_WEIGHTS = torch.tensor([1.0, 19, 0])

pytestmark = [
    pytest.mark.parametrize("module", [CVaRLoss, Chi2Loss]),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
    pytest.mark.filterwarnings("ignore::FutureWarning:torch"),
]


def make_classification(*shape, device="cpu"):
    """Return logits of three classes, and targets of which about a third are -100."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(shape[0], 3, *shape[1:], generator=generator)
    targets = torch.randint(3, shape, generator=generator)
    targets[torch.rand(shape, generator=generator) < 0.3] = -100
    return logits.to(device).requires_grad_(), targets.to(device)


def assert_same_loss(actual, expected, inputs):
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, inputs))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(40,), (12, 7), (6, 4, 5)])
@pytest.mark.parametrize("weight", [None, CLASS_WEIGHTS])
@pytest.mark.parametrize(
    "create", [nn.CrossEntropyLoss, nn.NLLLoss, partial(partial, nn.functional.cross_entropy)]
)
def test_alpha_1_equals_the_criterions_mean(module, device, shape, weight, create):
    logits, targets = make_classification(*shape, device=device)
    weight = None if weight is None else weight.to(device)
    actual = module(create(weight=weight, reduction="none"), alpha=1)(logits, targets)
    assert_same_loss(actual, create(weight=weight)(logits, targets), logits)


@pytest.mark.parametrize(
    "create",
    [
        partial(nn.CrossEntropyLoss, CLASS_WEIGHTS),
        partial(nn.BCEWithLogitsLoss, pos_weight=CLASS_WEIGHTS + 1),
        partial(nn.BCEWithLogitsLoss, CLASS_WEIGHTS),
    ],
)
def test_alpha_1_equals_the_mean_for_probabilities(module, create):
    logits = make_classification(40)[0]
    targets = logits.detach().flip(0).softmax(1)
    actual = module(create(reduction="none"), alpha=1)(logits, target=targets)
    assert_same_loss(actual, create()(logits, targets), logits)


@pytest.mark.parametrize("ignore_index", [-100, 255])
def test_padding_changes_nothing(module, ignore_index):
    logits, targets = make_classification(29, 6)
    targets[:, 0] = 1
    targets[targets < 0] = ignore_index
    criterion = module(nn.CrossEntropyLoss(ignore_index=ignore_index, reduction="none"), 0.5, 0.1)
    padded_logits = nn.functional.pad(logits, (0, 9, 0, 0, 0, 20))
    padded_targets = nn.functional.pad(targets, (0, 9, 0, 20), value=ignore_index)
    assert_same_loss(criterion(padded_logits, padded_targets), criterion(logits, targets), logits)


@pytest.mark.parametrize("device", DEVICES)
def test_batch_of_only_padding_is_like_the_criterions_mean(module, device):
    logits, targets = make_classification(10, device=device)
    loss = module(nn.CrossEntropyLoss(reduction="none"), 0.5, 0.1)(logits, targets * 0 - 100)
    assert loss.isnan()
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_class_weights_and_sample_weights_multiply(module):
    logits, targets = make_classification(40)
    targets, weights = targets.clamp(0), torch.linspace(1, 2, 40)
    criterion = module(nn.CrossEntropyLoss(CLASS_WEIGHTS, reduction="none"), 0.5, 0.1)
    risk = cvar if module is CVaRLoss else chi2_dro
    expected = risk(
        nn.functional.cross_entropy(logits, targets, reduction="none"), 0.5, 0.1,
        sample_weight=weights * CLASS_WEIGHTS[targets], groups=targets,
    )  # fmt: skip
    actual = criterion(logits, targets, sample_weight=weights, groups=targets)
    assert_same_loss(actual, expected, logits)


def test_rare_class_with_a_class_weight_is_learned(module):
    generator = torch.Generator().manual_seed(0)
    targets = (torch.arange(1000) < 50).long()
    features = torch.randn(1000, 1, generator=generator) + 3 * targets[:, None]
    features = torch.cat([features, torch.ones(1000, 1)], dim=1)
    coefficients = torch.zeros(2, 2, requires_grad=True)
    criterion = module(nn.CrossEntropyLoss(CLASS_WEIGHTS[:2], reduction="none"), 1, 0.1)
    optimizer = torch.optim.SGD([coefficients], lr=0.3)
    for _ in range(100):
        optimizer.zero_grad()
        criterion(features @ coefficients, targets).backward()
        optimizer.step()
    assert (features[:50] @ coefficients).argmax(1).float().mean() > 0.8


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("shape", [(10,), (10, 3)])
def test_dropped_infinite_loss_has_a_zero_gradient(module, device, is_compiled, shape):
    outputs = torch.linspace(0, 1, torch.Size(shape).numel(), device=device).view(shape)
    targets = torch.zeros_like(outputs.requires_grad_())
    targets[0] = 3e38
    criterion = module(nn.MSELoss(reduction="none"), 0.5, 0.1)
    if is_compiled:
        torch.compiler.reset()
        criterion = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    expected = module(nn.MSELoss(reduction="none"), 0.5)(outputs[1:], targets[1:])
    assert_same_loss(criterion(outputs, targets), expected, outputs)


def test_nan_gradient_of_a_retained_sample_is_not_hidden(module):
    outputs = torch.tensor([0.0, 1, torch.inf], requires_grad=True)
    module(lambda x: x.square().sqrt(), alpha=1, eps=1 / 3)(outputs).backward()
    assert outputs.grad.isnan().tolist() == [True, False, False]


def test_derivatives_and_transforms(module):
    logits, targets = make_classification(20)
    logits = logits.double()
    criterion = module(nn.CrossEntropyLoss(CLASS_WEIGHTS.double(), reduction="none"), 0.5, 0.2)
    function = partial(criterion, target=targets)
    assert torch.autograd.gradgradcheck(function, logits)
    expected = torch.autograd.functional.hessian(function, logits)
    assert_close(torch.func.hessian(function)(logits), expected)
    gradients = torch.vmap(torch.func.grad(function))(torch.stack([logits, -logits]))
    assert_close(gradients[0], torch.autograd.grad(function(logits), logits)[0])


@pytest.mark.parametrize("device", ["meta", *DEVICES])
def test_weighted_criterion_compiles_without_a_graph_break(module, device):
    torch.compiler.reset()
    criterion = module(nn.CrossEntropyLoss(CLASS_WEIGHTS, reduction="none"), 0.5, 0.2).to(device)
    compiled = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    for n in (20, 31):
        logits, targets = make_classification(n, 4, device=device)
        actual, expected = (f(logits, targets, groups=targets[:, 0]) for f in (compiled, criterion))
        assert_same_loss(actual, expected, logits)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_batch_too_small_to_trim_warns(module, is_compiled):
    criterion = module(nn.L1Loss(reduction="none"), 0.5, 0.1)
    if is_compiled:
        torch.compiler.reset()
        criterion = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    criterion(torch.ones(10), torch.zeros(10))
    with pytest.warns(SmallBatchWarning, match=r"eps=0.1 .* batch size of 8"):
        criterion(torch.ones(8), torch.zeros(8))


@requires_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_synchronization_under_autocast(module):
    logits, targets = make_classification(64, 9, device="cuda")
    criterion = module(nn.CrossEntropyLoss(CLASS_WEIGHTS, reduction="none"), 0.5, 0.2).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda"):
            loss = criterion(logits.half(), targets, groups=targets[:, 0])
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.grad.isfinite().all()


class ShiftedCrossEntropy(nn.CrossEntropyLoss):
    def forward(self, logits, targets):
        return super().forward(logits[..., :-1], targets[:, 1:])


def compute_flattened_loss(logits, targets, reduction):
    losses = nn.functional.cross_entropy(
        logits.mT.flatten(0, 1), targets.flatten(), CLASS_WEIGHTS, reduction=reduction
    )
    return losses.view_as(targets) if reduction == "none" else losses


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "create",
    [partial(ShiftedCrossEntropy, CLASS_WEIGHTS), partial(partial, compute_flattened_loss)],
)
def test_criterion_that_rearranges_its_targets(module, create, is_compiled):
    logits, targets = make_classification(12, 7)
    criterion = module(create(reduction="none"), alpha=1)
    if is_compiled:
        torch.compiler.reset()
        criterion = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    assert_same_loss(criterion(logits, targets), create(reduction="mean")(logits, targets), logits)


def test_mask_as_sample_weight_equals_ignore_index(module):
    logits, targets = make_classification(30, 7)
    expected = module(nn.CrossEntropyLoss(reduction="none"), 0.5, 0.1)(logits, targets)
    criterion = module(lambda x, y: -x.log_softmax(1).gather(1, y[:, None])[:, 0], 0.5, 0.1)
    actual = criterion(logits, targets.clamp(0), sample_weight=targets >= 0)
    assert_same_loss(actual, expected, logits)
