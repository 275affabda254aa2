"""Attacks on models with special modes, backward passes or wrappers."""

import copy
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from robustfast.torch import adversarial_loss, fgsm, pgd
from tests.torch.test_attacks import FunctionModule
from tests.torch.test_tensor_risks import DEVICES, requires_cuda

RANK_COUNT = 2


class LowRankAdapter(nn.Module):
    """A layer that merges its update into the frozen weight in evaluation mode."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randn(3, 3))
        self.update = nn.Parameter(torch.randn(3, 3))
        self.is_merged = False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight += self.update.detach() * (-1 if mode else 1)
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return x @ (self.weight if self.is_merged else self.weight + self.update)


class RecurrentClassifier(nn.Module):
    def __init__(self, layer_type):
        super().__init__()
        self.recurrent = layer_type(3, 4, num_layers=2, dropout=0.5, batch_first=True)
        self.dropout = nn.Dropout()

    def forward(self, x):
        return self.dropout(self.recurrent(x)[0][:, -1])


class NoisyLSTM(nn.LSTM):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x, training=self.training))


def make_batch(*shape, device="cpu"):
    torch.manual_seed(0)
    return torch.randn(8, *shape, device=device), torch.randint(3, (8,), device=device)


def get_modes(model):
    return [module.training for module in model.modules()]


def test_adapter_is_unmerged_and_receives_its_gradient():
    x, y = make_batch(3)
    model = nn.Sequential(LowRankAdapter(), nn.Sequential(LowRankAdapter().eval()))
    reference = copy.deepcopy(model)
    adversarial_loss(model, x, y, 0.1, attack=fgsm).backward()
    assert (model[0].is_merged, model[1][0].is_merged) == (False, True)
    assert get_modes(model) == get_modes(reference)
    attacked = fgsm(copy.deepcopy(reference), x, y, 0.1)
    sum(nn.functional.cross_entropy(reference(inputs), y) for inputs in (x, attacked)).backward()
    assert_close(model[0].update.grad, reference[0].update.grad)


def test_shared_and_mixed_modes_are_restored():
    shared = LowRankAdapter()
    model = nn.Sequential(nn.Sequential(shared), nn.Sequential(shared)).eval()
    model[1].train()
    shared.eval()
    modes = get_modes(model)
    pgd(model, *make_batch(3), 0.1)
    assert get_modes(model) == modes
    assert shared.is_merged


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("layer_type", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layer_is_attacked_without_dropout(layer_type, is_training, device):
    x, y = make_batch(5, 3)
    model, x = RecurrentClassifier(layer_type).double().eval(), x.double()
    expected = x
    for _ in range(3):
        inputs = expected.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(inputs), y), inputs)
        expected = (expected + 0.04 * gradient.sign()).clamp(x - 0.1, x + 0.1)
    model.to(device).train(is_training)
    options = {"steps": 3, "step_size": 0.04, "random_start": False}
    assert_close(pgd(model, x.to(device), y.to(device), 0.1, **options).cpu(), expected)
    assert (get_modes(model), model.recurrent.dropout) == ([is_training] * 3, 0.5)


@pytest.mark.parametrize("device", DEVICES)
def test_recurrent_subclass_stays_in_evaluation_mode(device):
    x, y = make_batch(5, 3, device=device)
    model = RecurrentClassifier(NoisyLSTM).to(device)
    reference = RecurrentClassifier(nn.LSTM).to(device)
    reference.load_state_dict(model.state_dict())
    with torch.backends.cudnn.flags(enabled=False):
        assert_close(fgsm(model, x, y, 0.1), fgsm(reference, x, y, 0.1))


@requires_cuda
def test_recurrent_subclass_error_names_the_cudnn_flag():
    with pytest.raises(RuntimeError, match="enabled=False"):
        pgd(RecurrentClassifier(NoisyLSTM).cuda(), *make_batch(5, 3, device="cuda"), 0.1)


def test_checkpoint_must_not_be_reentrant():
    x, y = make_batch(3)
    layers = nn.Sequential(nn.Linear(3, 3), nn.Softmax(1))
    model = FunctionModule(lambda x: checkpoint(layers, x, use_reentrant=False))
    assert_close(fgsm(model, x, y, 0.1), fgsm(layers[0], x, y, 0.1))
    model = FunctionModule(lambda x: checkpoint(layers, x, use_reentrant=True))
    with pytest.raises(RuntimeError, match=r"^Pass use_reentrant=False"):
        fgsm(model, x, y, 0.1)
    assert model.training
    assert layers[0].weight.grad is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning")
@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3)])
def test_exported_module_must_be_in_evaluation_mode(layer):
    x, y = make_batch(3)
    model = nn.Sequential(nn.Linear(3, 3), layer)
    with pytest.raises(ValueError, match=r"model\.eval\(\) before"):
        fgsm(torch.export.export(model.train(), (x,)).module(), x, y, 0.1)
    exported = torch.export.export(model.eval(), (x,)).module()
    for network in exported, nn.Sequential(nn.Dropout(), exported, nn.Dropout()):
        modes = get_modes(network)
        assert_close(fgsm(network, x, y, 0.1), fgsm(model, x, y, 0.1))
        assert get_modes(network) == modes


def compare_distributed_gradients(rank, store_path):
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore(store_path, RANK_COUNT),
        rank=rank,
        world_size=RANK_COUNT,
        timeout=timedelta(seconds=60),
    )
    x, y = make_batch(3)
    options = {"eps": 0.1, "steps": 3, "random_start": False}
    for wrapper_options in {}, {"static_graph": True}, {"find_unused_parameters": True}:
        for head, is_nested in (nn.Identity(), False), (nn.Softmax(1), False), (nn.Tanh(), True):
            reference = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5).eval(), nn.Linear(5, 3))
            reference.append(head)
            model = DistributedDataParallel(copy.deepcopy(reference), **wrapper_options)
            model = nn.Sequential(model) if is_nested else model
            # A static graph is recorded in the first iteration, and its buckets in the second.
            for _ in range(3):
                model.zero_grad()
                reference.zero_grad()
                rows = slice(rank, None, RANK_COUNT)
                adversarial_loss(model, x[rows], y[rows], **options).backward()
                adversarial_loss(reference, x, y, **options).backward()
                assert_close(*([p.grad for p in m.parameters()] for m in (model, reference)))
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="torch.distributed is not available.")
def test_distributed_gradients_equal_those_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store_path = str(tmp_path / "store")
    torch.multiprocessing.spawn(compare_distributed_gradients, (store_path,), nprocs=RANK_COUNT)
