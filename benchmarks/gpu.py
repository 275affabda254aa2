"""Time robustfast.torch on a CUDA device, against the few lines of torch that it replaces."""

import time
from functools import partial

lazy import torch

lazy from robustfast import torch as robustfast_torch

from .families import risk
from .timing import MIN_CALL_COUNT, format_time

BUDGET = 0.3  # seconds for each time
STEP_COUNT = 10
LOSS_COUNTS = [128, 1_000_000, 16_000_000]


def measure_device_time(function):
    """Return the minimum time of a call, including the work that it queues on the device."""
    function()
    times, deadline = [], time.perf_counter() + BUDGET
    while len(times) < MIN_CALL_COUNT or time.perf_counter() < deadline:
        torch.cuda.synchronize()
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def iterate_risk_cases():
    for label, name, baseline in [
        ("CVaR-DORO", "cvar", risk.compute_argsort_cvar),
        ("χ²-DORO", "chi2_dro", risk.compute_argsort_chi2),
    ]:
        candidate = partial(getattr(robustfast_torch, name), alpha=risk.ALPHA, eps=risk.EPS)
        for count in LOSS_COUNTS:
            losses = torch.empty(count, device="cuda").exponential_().requires_grad_()
            risk.check_risk(candidate(losses), baseline(losses), losses)
            calls = [
                partial(risk.run_forward_and_backward, f, losses) for f in (candidate, baseline)
            ]
            yield f"{label}, {count:,}", *calls


def run_weiszfeld(points):
    median = points.mean(0)
    for _ in range(STEP_COUNT):
        weights = 1 / (points - median).norm(dim=1)
        median = weights @ points / weights.sum()
    return median


def run_pgd(model, x, y, eps):
    attacked = x + torch.empty_like(x).uniform_(-eps, eps)
    for _ in range(STEP_COUNT):
        loss = torch.nn.functional.cross_entropy(model(attacked.requires_grad_()), y)
        step = 2.5 * eps / STEP_COUNT * torch.autograd.grad(loss, attacked)[0].sign()
        attacked = x + (attacked.detach() + step - x).clamp(-eps, eps)
    return attacked


def create_lenet():
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip


def iterate_cases():
    """Yield the label, the candidate call and the baseline call of each case."""
    yield from iterate_risk_cases()
    points = torch.randn(100, 10_000_000, device="cuda")
    calls = [partial(f, points) for f in (robustfast_torch.geometric_median, run_weiszfeld)]
    yield "`geometric_median`, 100 × 10,000,000", *calls
    x, y = torch.rand(256, 1, 28, 28, device="cuda"), torch.randint(10, (256,), device="cuda")
    model = create_lenet().cuda()
    calls = [partial(f, model, x, y, 0.1) for f in (robustfast_torch.pgd, run_pgd)]
    yield "`pgd`, LeNet, 256 images", *calls


def print_device_times():
    print(f"| Benchmark on {torch.cuda.get_device_name()} | robustfast | By hand | Speedup |")
    for label, *calls in iterate_cases():
        candidate, baseline = map(measure_device_time, calls)
        times = f"{format_time(candidate)} | {format_time(baseline)}"
        print(f"| {label} | {times} | {baseline / candidate:.1f}× |", flush=True)
