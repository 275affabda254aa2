"""The risks in plain torch operations, against the kernel and under torch's transforms."""

import ast
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from robustfast.torch import _tensor_risks, chi2_dro, cvar
from robustfast.torch._kernel_risks import risk_operator
from tests.risk.test_options import WEIGHT_KINDS, make_options
from tests.risk.test_risk import ALPHAS, LOSS_KINDS, make_losses

pytestmark = [
    pytest.mark.filterwarnings("ignore::robustfast.exceptions.SmallBatchWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
    pytest.mark.filterwarnings("ignore::FutureWarning:torch"),
]
parametrize_risks = pytest.mark.parametrize("risk", [cvar, chi2_dro])
parametrize_options = pytest.mark.parametrize(
    ("weight_kind", "group_count"), [("none", 0), ("counts", 0), ("survey", 3)]
)
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available.")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]


def make_tensor_options(n, weight_kind, group_count, seed=0, device="cpu"):
    options = make_options(n, weight_kind, group_count, seed)
    return {k: None if v is None else torch.tensor(v, device=device) for k, v in options.items()}


def make_batch(*shape, device="cpu"):
    losses = torch.rand(shape, dtype=torch.double, generator=torch.Generator().manual_seed(0))
    return losses.to(device).requires_grad_()


def evaluate(function, losses):
    losses = losses.detach().requires_grad_()
    risks = function(losses)
    return risks.detach().cpu(), torch.autograd.grad(risks.sum(), losses)[0].cpu()


def evaluate_both(risk, losses, alpha, eps, options, device):
    """Return the value and the gradient from the tensor operations, and those from the kernel."""
    weights, labels = (None if value is None else value.to(device) for value in options.values())
    function = partial(
        _tensor_risks.compute_risks, alpha=alpha, eps=eps, weights=weights, labels=labels,
        is_chi2=risk is chi2_dro,
    )  # fmt: skip
    expected = evaluate(partial(risk, alpha=alpha, eps=eps, dim=-1, **options), losses)
    return evaluate(function, losses.to(device)), expected


@parametrize_risks
@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=400)
@given(
    st.integers(1, 40), st.sampled_from(LOSS_KINDS), st.sampled_from(["none", *WEIGHT_KINDS]),
    st.sampled_from([0, 0, 1, 3]), st.integers(0, 999),
    st.sampled_from(ALPHAS) | st.floats(0.01, 1), st.sampled_from([0, 0.1, 0.29, 0.5, 0.999999]),
    st.sampled_from([1, -1, 1e-290, 1e280]),
)  # fmt: skip
def test_equals_the_kernel(
    risk, device, n, kind, weight_kind, group_count, seed, alpha, eps, scale
):
    losses = torch.tensor(make_losses(n, kind, seed) * scale)
    options = make_tensor_options(n, weight_kind, group_count, seed)
    actual, expected = evaluate_both(risk, losses, alpha, eps, options, device)
    assert_close(actual[0], expected[0], rtol=0, atol=1e-10 * float(expected[1] @ losses.abs()))
    assert_close(actual[1], expected[1], rtol=0, atol=1e-7)


@parametrize_risks
@parametrize_options
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", LOSS_KINDS)
def test_long_float32_batches_equal_the_kernel(risk, weight_kind, group_count, device, kind):
    losses = torch.stack([torch.tensor(make_losses(20_000, kind, k)).float() for k in range(2)])
    options = make_tensor_options(20_000, weight_kind, group_count)
    actual, expected = evaluate_both(risk, losses, 0.3, 0.1, options, device)
    assert_close(actual[0], expected[0], rtol=1e-5, atol=1e-7)
    assert_close(actual[1], expected[1], rtol=0, atol=1e-5 * float(expected[1].max()))


@parametrize_risks
@parametrize_options
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 3e38])
@pytest.mark.parametrize(("alpha", "eps"), [(0.5, 0), (0.5, 0.3), (1, 0)])
@pytest.mark.parametrize("count", [1, 25])
def test_nonfinite_losses(risk, weight_kind, group_count, device, value, alpha, eps, count):
    losses = make_batch(30).detach().float()
    losses[:count] = value
    options = make_tensor_options(30, weight_kind, group_count)
    actual, expected = evaluate_both(risk, losses, alpha, eps, options, device)
    assert_close(actual[0], expected[0], equal_nan=True)
    if not expected[0].isinf():
        assert_close(actual[1], expected[1], equal_nan=True)


@parametrize_risks
@pytest.mark.parametrize("weight", [-1, torch.nan, torch.inf])
@pytest.mark.parametrize("eps", [0.0, 0.4])
def test_invalid_weight_gives_nan_where_it_cannot_raise(risk, weight, eps):
    function = partial(risk, alpha=0.5, eps=eps, sample_weight=torch.tensor([1.0, weight, 2]))
    assert torch.vmap(function)(make_batch(2, 3)).isnan().all()
    with pytest.raises(ValueError, match="sample_weight"):
        function(make_batch(3))


@parametrize_risks
@parametrize_options
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("alpha", "eps"), [(0.5, 0.2), (0.05, 0), (1, 0.1)])
def test_first_and_second_derivatives(risk, weight_kind, group_count, device, alpha, eps):
    options = make_tensor_options(15, weight_kind, group_count, device=device)
    function = partial(risk, alpha=alpha, eps=eps, dim=0, **options)
    losses = make_batch(15, 2, device=device)
    assert gradcheck(function, losses, check_forward_ad=True, nondet_tol=1e-14)
    assert gradgradcheck(function, losses, nondet_tol=1e-14)
    assert gradgradcheck(lambda x: function(x.exp()[:, 0]), losses, nondet_tol=1e-14)


@parametrize_risks
@parametrize_options
def test_function_transforms(risk, weight_kind, group_count):
    options = make_tensor_options(20, weight_kind, group_count)
    function = partial(risk, alpha=0.5, eps=0.2, **options)
    losses = make_batch(3, 20).detach()
    expected, gradient = evaluate(partial(function, dim=1), losses)
    assert_close(torch.vmap(function)(losses), expected)
    assert_close(torch.vmap(torch.func.grad(function))(losses), gradient)
    assert_close(torch.func.functionalize(function)(losses[1]), expected[1])
    assert_close(make_fx(lambda x: function(x))(losses[0])(losses[1]), expected[1])
    hessian = torch.autograd.functional.hessian(function, losses[0])
    assert_close(torch.func.hessian(function)(losses[0]), hessian)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(*losses[:2]))).tangent
    assert_close(tangent, gradient[0] @ losses[1])


@parametrize_risks
def test_vmap_over_weights_and_groups(risk):
    def compute_risk(losses, weights, groups):
        return risk(losses, 0.5, 0.2, sample_weight=weights, groups=groups)

    arguments = make_batch(3, 20), make_batch(4, 20)[1:], (make_batch(5, 20)[2:] * 2).long()
    expected = torch.stack(list(map(compute_risk, *arguments, strict=True)))
    assert_close(torch.vmap(compute_risk)(*arguments), expected)


@parametrize_risks
@parametrize_options
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_meta_device(risk, weight_kind, group_count, dtype):
    losses = torch.empty(30, 4, dtype=dtype, device="meta", requires_grad=True)
    options = make_tensor_options(30, weight_kind, group_count, device="meta")
    actual = risk(losses, 0.5, 0.2, dim=0, **options)
    actual.sum().backward()
    assert (actual.shape, actual.dtype, actual.is_meta) == ((4,), dtype, True)
    assert losses.grad.shape == losses.shape


@parametrize_risks
@parametrize_options
@pytest.mark.parametrize("device", ["meta", *DEVICES])
def test_compiles_without_a_graph_break(risk, weight_kind, group_count, device):
    torch.compiler.reset()
    compiled = torch.compile(risk, fullgraph=True, backend="aot_eager")
    for n in (20, 33, 47):
        options = make_tensor_options(n, weight_kind, group_count, device=device)
        losses = make_batch(n, 2, device=device)
        actual, expected = (f(losses, 0.5, 0.2, dim=0, **options) for f in (compiled, risk))
        assert_close(actual, expected)
        assert_close(*(torch.autograd.grad(risks.sum(), losses) for risks in (actual, expected)))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck reads it on its own clones.
@pytest.mark.parametrize("is_chi2", [False, True])
@parametrize_options
@pytest.mark.parametrize("shape", [(20,), (3, 20)])
def test_opcheck(is_chi2, weight_kind, group_count, shape):
    parameters = torch.tensor(0.5, dtype=torch.double), torch.tensor(0.2, dtype=torch.double)
    options = make_tensor_options(20, weight_kind, group_count).values()
    results = torch.library.opcheck(
        risk_operator, (make_batch(*shape), *parameters, *options, is_chi2)
    )
    assert set(results.values()) == {"SUCCESS"}


@requires_cuda
@parametrize_risks
@parametrize_options
@pytest.mark.parametrize("n", [128, 100_000])
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_cuda_graph_without_synchronization(risk, weight_kind, group_count, n):
    options = make_tensor_options(n, weight_kind, group_count, device="cuda")
    function = partial(risk, alpha=0.5, eps=0.2, **options)
    values, graph = make_batch(n, device="cuda").detach(), torch.cuda.CUDAGraph()

    def run_step():
        losses = values.detach().requires_grad_()
        return torch.autograd.grad(function(losses), losses)[0]

    torch.cuda.set_sync_debug_mode("error")
    try:
        run_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph):
        gradient = run_step()
    values.copy_(values.flip(0).square())
    graph.replay()
    assert_close(gradient, run_step())


def test_module_needs_only_torch_and_python_3_10():
    tree = ast.parse(Path(_tensor_risks.__file__).read_text("utf-8"), feature_version=(3, 10))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert not any("robustfast" in ast.unparse(node) for node in imports)
