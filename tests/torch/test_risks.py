import pytest
import torch
from torch.testing import assert_close

import robustfast
from robustfast.torch import Chi2Loss, CVaRLoss, chi2_dro, cvar

pytestmark = pytest.mark.filterwarnings("ignore::robustfast.exceptions.SmallBatchWarning")
parametrize_risks = pytest.mark.parametrize("risk", [cvar, chi2_dro])
parametrize_modules = pytest.mark.parametrize(
    ("module", "risk"), [(CVaRLoss, cvar), (Chi2Loss, chi2_dro)]
)


def make_random_tensor(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()


@parametrize_risks
@pytest.mark.parametrize("n", [1, 2, 16, 51])
@pytest.mark.parametrize(("alpha", "eps"), [(0.3, 0), (0.5, 0.2), (1, 0.1)])
def test_gradcheck(risk, n, alpha, eps):
    assert torch.autograd.gradcheck(
        lambda x: 3 * risk(x, alpha, eps), make_random_tensor(n, dtype=torch.double)
    )


@parametrize_risks
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double])
def test_equals_numpy_in_the_losses_dtype(risk, dtype):
    leaf = make_random_tensor(200, 2, dtype=dtype)
    actual = risk(leaf[:, :1], 0.4, 0.1)
    actual.backward()
    losses = leaf[:, 0].detach().double().numpy()
    value, weights = getattr(robustfast, risk.__name__)(losses, 0.4, 0.1, return_grad=True)
    assert_close(actual, torch.tensor(value, dtype=dtype))
    assert_close(leaf.grad[:, 0], torch.tensor(weights, dtype=dtype))


@parametrize_risks
def test_dropped_infinity_has_no_effect(risk):
    losses = torch.tensor([1, 1, 1, 1, torch.inf], requires_grad=True)
    actual = risk(losses, 0.5, 0.2)
    actual.backward()
    assert (actual.item(), losses.grad.tolist()) == (1, [0.25] * 4 + [0])


@parametrize_risks
def test_inference_mode(risk):
    with torch.inference_mode():
        assert risk(torch.arange(5), 1.0).item() == 2


@parametrize_modules
def test_modules_average_each_sample(module, risk):
    outputs, targets = make_random_tensor(30, 4), torch.zeros(30, 4)
    criterion = module(torch.nn.MSELoss(reduction="none"), 0.5, 0.1)
    assert_close(criterion(outputs, targets), risk((outputs**2).mean(1), 0.5, 0.1))
    with pytest.raises(ValueError, match='reduction="none"'):
        module(torch.nn.MSELoss(), 0.5)(outputs, targets)


@parametrize_risks
def test_autocast(risk):
    losses = make_random_tensor(100)
    with torch.autocast("cpu"):
        actual = risk(losses, 0.5)
    assert_close(actual, risk(losses, 0.5), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@parametrize_modules
def test_compiled_step_has_one_graph(module, risk):
    criterion = module(torch.nn.L1Loss(reduction="none"), 0.5, 0.2)
    step = torch.compile(lambda x: criterion(x * x, 0 * x), fullgraph=True, backend="aot_eager")
    for n in (20, 33):
        x = make_random_tensor(n)
        actual, expected = step(x), risk(x * x, 0.5, 0.2)
        assert_close(actual, expected)
        assert_close(torch.autograd.grad(actual, x), torch.autograd.grad(expected, x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_alpha_schedule_stays_within_the_recompile_limit():
    step = torch.compile(lambda x, alpha: cvar(x, alpha), fullgraph=True, backend="aot_eager")
    x = make_random_tensor(16)
    for k in range(12):
        assert_close(step(x, 0.3 + k / 50), cvar(x, 0.3 + k / 50))


@pytest.mark.parametrize(
    ("losses", "error"),
    [([1.0], TypeError), (torch.ones(0), ValueError), (torch.ones(3, 2), ValueError),
     (torch.tensor(1.0), ValueError), (torch.tensor([1j]), ValueError)],
)  # fmt: skip
def test_invalid_losses_raise(losses, error):
    with pytest.raises(error, match="losses"):
        cvar(losses, 0.5)
