"""examples/doro_accumulation.py."""

import pytest
import torch
from torch.testing import assert_close

from tests.test_examples import run_example


def test_accumulation_equals_one_batch_and_resists_wrong_tags(monkeypatch):
    variables = run_example("doro_accumulation.py", monkeypatch)
    accuracies = variables["accuracies"]
    assert accuracies["CVaR-DORO"] > max(accuracies["Mean loss"], accuracies["CVaR"])
    assert accuracies["CVaR-DORO"] == pytest.approx(accuracies["CVaR-DORO, one batch"], abs=0.005)
    model = torch.nn.Linear(6, 3).to(variables["device"])
    batch, gradients = variables["make_batch"](64, 0.1), []
    for name in ("accumulate_gradients", "compute_batch_gradients"):
        model.zero_grad()
        variables[name](model, *batch, 0.5, 0.15)
        gradients.append(model.weight.grad)
    assert_close(*gradients, rtol=0, atol=2e-3)  # Each micro-batch is rounded to bfloat16.
