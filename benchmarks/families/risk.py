"""The CVaR and χ² risks. No library provides DORO, so the baselines are written here."""

from functools import partial

import numpy as np
from scipy.optimize import brent
lazy import torch

lazy import robustfast
lazy from robustfast import torch as torch_risks

from ..case import Baseline, Case, Workload
from ..datasets import DENSE_GRID, Dataset, make_datasets
from ..tables import Table, make_comparison_table, measure_seconds
from ..timing import format_time

ALPHA, EPS = 0.5, 0.2
SHORTFALL_ALPHA = 0.05
CHI2_FACTOR = float(np.hypot(1, 1 / ALPHA - 1))
FLOAT32_RTOL = 1e-4


def compute_numpy_cvar(losses, alpha=ALPHA, eps=EPS):
    trimmed = np.sort(losses)[: len(losses) - int(eps * len(losses))]
    return trimmed[int((1 - alpha) * len(trimmed)) :].mean()


def compute_numpy_chi2(losses, alpha=ALPHA, eps=EPS):
    trimmed = np.sort(losses)[: len(losses) - int(eps * len(losses))]
    factor = np.hypot(1, 1 / alpha - 1)
    return brent(lambda eta: eta + factor * np.sqrt(np.mean(np.maximum(trimmed - eta, 0) ** 2)))


def compute_argsort_cvar(losses):
    start = int(EPS * len(losses))
    stop = start + int(ALPHA * (len(losses) - start))
    return losses[torch.argsort(losses, descending=True)[start:stop]].mean()


def compute_argsort_chi2(losses):
    def compute_dual(eta, values):
        return eta + CHI2_FACTOR * torch.relu(values - eta).square().mean().sqrt()

    trimmed = losses[torch.argsort(losses, descending=True)[int(EPS * len(losses)) :]]
    values = trimmed.detach()
    return compute_dual(brent(lambda eta: compute_dual(eta, values).item(), brack=(0, 1)), trimmed)


def compute_partition_cvar(losses):
    values, count = losses.detach().numpy(), len(losses) - int(EPS * len(losses))
    tail_count = int(ALPHA * count)
    trimmed = np.partition(values, count - 1)[:count]
    lower = np.partition(trimmed, count - tail_count)[count - tail_count]
    weights = ((values >= lower) & (values <= trimmed[-1])) / np.float32(tail_count)
    return losses.dot(torch.from_numpy(weights))


def compute_partition_chi2(losses):
    values, count = losses.detach().numpy(), len(losses) - int(EPS * len(losses))
    active = np.partition(values, count - 1)[:count]
    upper, size = active[-1], 0
    while len(active) != size:
        size = len(active)
        eta = active.mean() - np.sqrt(active.var() / np.float32(CHI2_FACTOR**2 * size / count - 1))
        active = active[active > eta]
    weights = np.maximum(values - eta, 0) * (values <= upper)
    return losses.dot(torch.from_numpy(weights / weights.sum()))


def run_forward_and_backward(compute_risk, losses):
    losses.grad = None
    risk = compute_risk(losses)
    risk.backward()
    return risk


def check_risk(candidate, baseline, losses):
    # The baselines round the counts down, which changes the risk by O(1 / n).
    np.testing.assert_allclose(candidate.item(), baseline.item(), FLOAT32_RTOL + 2 / len(losses))


def make_torch_cases(name, argsort_risk, partition_risk):
    workload = Workload(
        f"torch_{name}",
        partial(run_forward_and_backward, lambda x: getattr(torch_risks, name)(x, ALPHA, EPS)),
        [Baseline("argsort", partial(run_forward_and_backward, argsort_risk))],
        [Baseline("`np.partition`", partial(run_forward_and_backward, partition_risk))],
        check=check_risk,
        prepare=lambda losses: (torch.tensor(losses, dtype=torch.float32, requires_grad=True),),
    )
    return workload.make_cases(make_datasets((128,), (1_000_000,), source="losses"))


def make_value_cases(name, numpy_risk):
    def compute_risk(losses, alpha=ALPHA, eps=EPS):
        return getattr(robustfast, name)(losses, alpha, eps)

    replaced = [Baseline("NumPy", numpy_risk)]
    workload = Workload(name, compute_risk, replaced, prepare=lambda X, y: (np.asarray(X)[:, 0],))
    return workload.make_cases(DENSE_GRID, {"eps": 0}, {"alpha": 0.01})


def compute_partition_shortfall(losses, axis):
    rank = losses.shape[axis] - round(SHORTFALL_ALPHA * losses.shape[axis])
    return np.moveaxis(np.partition(losses, rank, axis), axis, 0)[rank:].mean(axis=0)


def check_shortfall(candidate, baseline, losses, axis):
    # The baseline rounds the tail of 12.5 losses to 12.
    np.testing.assert_allclose(candidate, baseline, rtol=1 / (SHORTFALL_ALPHA * losses.shape[axis]))


def make_option_workload(name, option, draw_values):
    return Workload(
        f"{name}_{option}",
        lambda x, values: getattr(robustfast, name)(
            x, ALPHA, EPS, return_grad=True, **{option: values}
        ),
        prepare=lambda losses: (losses, draw_values(np.random.default_rng(1), len(losses))),
    )


SHORTFALL = Workload(
    "cvar_axis",
    lambda losses, axis: robustfast.cvar(losses, SHORTFALL_ALPHA, axis=axis),
    alternatives=[Baseline("`np.partition`", compute_partition_shortfall)],
    check=check_shortfall,
)
OPTIONS = {
    "sample_weight": lambda rng, n: rng.uniform(500, 3000, n),
    "groups": lambda rng, n: rng.integers(10, size=n),
}
GRADIENTS = [
    Workload("cvar_gradient", lambda x: robustfast.cvar(x, ALPHA, EPS, return_grad=True)),
    Workload("chi2_dro_gradient", lambda x: robustfast.chi2_dro(x, ALPHA, EPS, return_grad=True)),
]
INPUTS = make_datasets((100,), (10**4,), (10**5,), (10**6,), (10**7,), source="losses")
INPUT_TRANSFORMS = ["sorted", "constant", "ties", "float32"]
INPUTS += make_datasets((10**6,), source="losses", transforms=INPUT_TRANSFORMS)
TIES = make_datasets((128,), (10**5,), (10**7,), source="losses", transforms=["ties"])

CASES = make_value_cases("cvar", compute_numpy_cvar)
CASES += make_value_cases("chi2_dro", compute_numpy_chi2)
CASES += [Case(w, d) for w in GRADIENTS for d in make_datasets((128,), source="losses") + TIES]
COMPARISON_CASES = {
    "CVaR-DORO": make_torch_cases("cvar", compute_argsort_cvar, compute_partition_cvar),
    "χ²-DORO": make_torch_cases("chi2_dro", compute_argsort_chi2, compute_partition_chi2),
    "`cvar` with `axis`": SHORTFALL.make_cases(
        make_datasets((100_000, 250), source="batch")
        + make_datasets((100_000, 250), source="batch", transforms=["axis=0", "windows"])
    ),
}
TABLES = {
    "risk": make_comparison_table(COMPARISON_CASES),
    "risk-inputs": Table(
        ["Losses", "`cvar`", "`cvar`, 2 threads", "`chi2_dro`", "`chi2_dro`, 2 threads"],
        {(d.format_label(),): [Case(workload, d) for workload in GRADIENTS] for d in INPUTS}
        | {
            (f"1,000,000, `{option}`",): [
                Case(make_option_workload(name, option, draw_values), Dataset((10**6,), "losses"))
                for name in ("cvar", "chi2_dro")
            ]
            for option, draw_values in OPTIONS.items()
        },
        lambda *cases: [format_time(measure_seconds(c, count)) for c in cases for count in (1, 2)],
    ),
}
