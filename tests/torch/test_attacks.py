import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from robustfast.exceptions import ZeroGradientWarning
from robustfast.torch import adversarial_loss, fgsm, pgd
from tests.torch.test_tensor_risks import DEVICES


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def model_and_batch():
    torch.manual_seed(0)
    layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(12, 3)), torch.rand(40, 2, 5), torch.randint(3, (40,))


def test_fgsm_is_one_signed_step(model_and_batch):
    model, x, y = model_and_batch
    attacked = fgsm(model, x, y, 0.1, clip=(0, 1))
    nn.functional.cross_entropy(model.eval()(x.requires_grad_()), y).backward()
    assert_close(attacked, (x + 0.1 * x.grad.sign()).clamp(0, 1))


@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize("attack", [fgsm, pgd])
def test_attack_increases_the_loss_within_the_norm_ball(model_and_batch, attack, norm):
    model, x, y = model_and_batch
    attacked = attack(model, x, y, 0.2, norm=norm)
    assert (attacked - x).flatten(1).norm(norm, dim=1).max() == pytest.approx(0.2, rel=1e-5)
    clean_losses, attacked_losses = (
        nn.functional.cross_entropy(model.eval()(inputs), y, reduction="none")
        for inputs in (x, attacked)
    )
    assert (attacked_losses > clean_losses).all()


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("attack", [fgsm, pgd])
def test_attack_does_not_modify_model_or_input(model_and_batch, attack, grad_mode):
    model, x, y = model_and_batch
    model[3].eval()
    model[0].bias.grad = torch.ones(4)
    state, original_x = copy.deepcopy(model.state_dict()), x.clone()
    with grad_mode():
        assert not attack(model, x + 0, y + 0, 0.1).requires_grad
    assert [layer.training for layer in model] == [True, True, True, False, True, True]
    assert (model[0].weight.grad, model[0].bias.grad.tolist()) == (None, [1] * 4)
    assert_close((model.state_dict(), x), (state, original_x), rtol=0, atol=0)


def test_adversarial_loss_is_a_weighted_sum(model_and_batch):
    model, x, y = model_and_batch
    criterion = nn.CrossEntropyLoss()
    loss = adversarial_loss(model.eval(), x, y, 0.1, weight=0.5, attack=fgsm)
    assert_close(loss, criterion(model(x), y) + 0.5 * criterion(model(fgsm(model, x, y, 0.1)), y))
    assert loss.requires_grad


@pytest.mark.parametrize("dtype", [torch.half, torch.float])
def test_attack_perturbs_input_of_saturated_model(dtype):
    model = nn.Linear(2, 2, bias=False, dtype=dtype)
    nn.init.eye_(model.weight)
    x = torch.tensor([[200, 0]], dtype=dtype)
    assert fgsm(model, x, torch.tensor([0]), 1.0).tolist() == [[199, 1]]


def test_scalar_tensors_are_accepted_as_numbers(model_and_batch):
    expected = adversarial_loss(
        model_and_batch[0].eval(), *model_and_batch[1:], 0.25, weight=0.5, attack=fgsm
    )
    actual = adversarial_loss(
        *model_and_batch, torch.tensor(0.25), weight=torch.tensor(0.5), attack=fgsm
    )
    assert_close(actual, expected)


def test_single_logit_uses_binary_loss():
    model, x = nn.Linear(3, 1), torch.zeros(2, 3)
    signs = model.weight.detach().sign()
    assert_close(fgsm(model, x, torch.tensor([0, 1]), 1.0), torch.cat([signs, -signs]))
    with pytest.raises(ValueError, match="from 0 to 1"):
        fgsm(model, x, torch.tensor([-1, 1]), 1.0)


@pytest.mark.parametrize("options", [{"eps": -1}, {"norm": 1}, {"steps": 0}, {"clip": (0, 0.5)}])
def test_invalid_options_raise(model_and_batch, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pgd(*model_and_batch, **{"eps": 0.1, **options})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_half_precision_steps_accumulate(dtype, norm, device):
    x = torch.full((1000, 1), 0.75, dtype=dtype, device=device)
    y = torch.zeros(1000, device=device)
    attacked = pgd(nn.Identity(), x, y, 8 / 255, norm=norm, steps=100, random_start=False)
    assert_close(attacked, torch.full_like(x, 0.75 + 8 / 255), rtol=0, atol=0)


@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.float, torch.double])
def test_result_is_within_clip(dtype, norm):
    torch.manual_seed(0)
    x, y = (0.6 * torch.rand(500, 3) - 0.3).to(dtype), torch.randint(3, (500,))
    attacked = pgd(nn.Identity(), x, y, 0.5, norm=norm, clip=(-0.3, 0.3))
    assert attacked.dtype == dtype
    assert attacked.abs().max() == torch.tensor(0.3, dtype=dtype)


@pytest.mark.parametrize("clip", [None, (0, 1)])
@pytest.mark.parametrize("norm", [2, math.inf])
def test_eps_for_each_sample_equals_separate_attacks(model_and_batch, norm, clip):
    model, x, y = model_and_batch
    model, x, y = model.double(), x[:4].double(), y[:4]
    eps = torch.tensor([0, 0.125, 0.25, 2]).reshape(4, 1, 1)
    options = {"norm": norm, "clip": clip, "random_start": False}
    expected = [pgd(model, x[[i]], y[[i]], eps[i].item(), **options) for i in range(4)]
    assert_close(pgd(model, x, y, eps, **options), torch.cat(expected))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize(
    ("attack", "options"), [(fgsm, {}), (pgd, {"steps": 30, "step_size": 2.0})]
)
def test_eps_for_each_feature_reaches_the_linear_optimum(attack, options, norm, device):
    torch.manual_seed(0)
    model, eps = nn.Linear(4, 1, device=device), torch.tensor([0, 0.1, 0.5, 2])
    x, y = torch.zeros(3, 4, device=device), torch.zeros(3, device=device)
    scaled_weights = model.weight.detach().cpu() * eps
    direction = scaled_weights / scaled_weights.norm() if norm == 2 else scaled_weights.sign()
    attacked = attack(model, x, y, eps, norm=norm, **options)
    assert_close(attacked.cpu(), (eps * direction).expand(3, 4))


@pytest.mark.parametrize(
    "eps",
    [torch.ones(40), torch.ones(2, 40, 2, 5)]
    + [torch.tensor([[0.1], [value]]) for value in (-1, math.nan, math.inf)],
)
def test_invalid_eps_tensor_raises(model_and_batch, eps):
    with pytest.raises(ValueError, match="eps"):
        pgd(*model_and_batch, eps)


@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize("nan_step", [0, 1, 2])
def test_nan_gradient_in_any_step_raises(nan_step, norm):
    factors = iter(math.nan if step == nan_step else 1 for step in range(3))
    model = FunctionModule(lambda x: x * next(factors))
    with pytest.raises(ValueError, match="contains NaN"):
        pgd(model, torch.zeros(2, 2), torch.tensor([0, 1]), 0.1, norm=norm, steps=3)
    assert model.training


def test_infinite_gradient_has_a_sign_but_no_direction():
    arguments = FunctionModule(torch.sqrt), torch.zeros(1, 1), torch.zeros(1), 0.5
    assert fgsm(*arguments).item() == 0.5
    with pytest.raises(ValueError, match="contains inf"):
        fgsm(*arguments, norm=2)


@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize("criterion", [None, nn.BCEWithLogitsLoss()])
def test_zero_gradient_of_one_sample_warns(criterion, norm):
    x, y = torch.tensor([[1.0], [-1.0]]), torch.zeros(2, 1)
    with pytest.warns(ZeroGradientWarning) as records:
        attacked = fgsm(nn.ReLU(), x, y, 0.5, norm=norm, criterion=criterion)
    assert attacked.tolist() == [[1.5], [-1]]
    assert records[0].filename == __file__


def test_zero_gradient_in_later_steps_does_not_warn():
    assert pgd(nn.ReLU(), torch.ones(1, 1), torch.ones(1), 4.0, random_start=False).item() == 0


def test_empty_batch_is_returned(model_and_batch):
    model, x, y = model_and_batch
    assert pgd(model, x[:0], y[:0], 0.1).shape == (0, 2, 5)


@pytest.mark.parametrize("norm", [2, math.inf])
def test_steps_do_not_read_tensor_values(model_and_batch, norm):
    class ReadCounter(TorchDispatchMode):
        read_count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            self.read_count += isinstance(result, bool | int | float)
            return result

    def count_reads(steps):
        with ReadCounter() as counter:
            pgd(*model_and_batch, 0.1, norm=norm, clip=(0, 1), steps=steps)
        return counter.read_count

    assert count_reads(1) == count_reads(5) > 0


def test_model_with_an_inplace_first_layer():
    x, y = torch.tensor([[1.0, 0.5]]), torch.tensor([0])
    assert fgsm(torch.nn.ReLU(inplace=True), x, y, 0.25).tolist() == [[0.75, 0.75]]


@pytest.mark.parametrize("y", [torch.tensor(1), torch.tensor([0.0, 1, 0])])
def test_sample_without_a_batch_axis_raises(y):
    with pytest.raises(ValueError, match=r"x\[None\]"):
        fgsm(torch.nn.Linear(4, 3), torch.zeros(4), y, 0.1, norm=2)
