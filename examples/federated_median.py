"""Federated averaging on scikit-learn's digits, with 4 Byzantine clients among 20.

Needs torch. Each client has an uneven mixture of the classes. In each round the clients train the
server's model on their own images, and the server aggregates their `state_dict`s.
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from robustfast.torch import geometric_median

CLIENT_COUNT, BYZANTINE_COUNT = 20, 4
ROUND_COUNT, LOCAL_STEP_COUNT, LEARNING_RATE = 25, 3, 0.5
CLASS_CONCENTRATION = 0.5  # The Dirichlet parameter. A smaller one makes the clients less alike.
SIGN_FLIP_FACTOR = 5
ATTACKS = ("none", "noise", "sign flip")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
seed = parser.parse_args().seed

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = map(
    torch.tensor, train_test_split(X.astype("f4") / 16, y, stratify=y, random_state=seed)
)
rng = np.random.default_rng(seed)
class_fractions = rng.dirichlet(np.full(CLIENT_COUNT, CLASS_CONCENTRATION), size=10)
client_indices = torch.tensor([rng.choice(CLIENT_COUNT, p=class_fractions[label]) for label in y])
datasets = [(X[client_indices == i], y[client_indices == i]) for i in range(CLIENT_COUNT)]


def copy_state(model):
    return {key: tensor.clone() for key, tensor in model.state_dict().items()}


def train_client(model, server_state, images, labels):
    model.load_state_dict(server_state)
    for _ in range(LOCAL_STEP_COUNT):
        model.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        for parameter in model.parameters():
            parameter.detach().sub_(parameter.grad, alpha=LEARNING_RATE)
    return copy_state(model)


def corrupt_state(state, server_state, attack):
    """Add standard normal noise to the client's update, or reverse and amplify it."""
    if attack == "noise":
        return {key: tensor + torch.randn_like(tensor) for key, tensor in state.items()}
    return {key: server_state[key].lerp(tensor, -SIGN_FLIP_FACTOR) for key, tensor in state.items()}


def compute_mean(states):
    return {key: torch.stack([state[key] for state in states]).mean(0) for key in states[0]}


def compute_coordinate_median(states):
    return {key: torch.stack([s[key] for s in states]).quantile(0.5, dim=0) for key in states[0]}


def train_server(aggregate, attack):
    """Return the test accuracy after the last round."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    server_state = copy_state(model)
    for _ in range(ROUND_COUNT):
        states = [train_client(model, server_state, *dataset) for dataset in datasets]
        for i in range(0 if attack == "none" else BYZANTINE_COUNT):
            states[i] = corrupt_state(states[i], server_state, attack)
        server_state = aggregate(states)
    model.load_state_dict(server_state)
    return (model(X_test).argmax(1) == y_test).float().mean().item()


accuracies = {}
print(f"{'Attack':24}" + "".join(f"{attack:>11}" for attack in ATTACKS))
for name, aggregate in {
    "Mean": compute_mean,
    "Coordinate-wise median": compute_coordinate_median,
    "Geometric median": geometric_median,
}.items():
    accuracies |= {(name, attack): train_server(aggregate, attack) for attack in ATTACKS}
    print(f"{name:24}" + "".join(f"{accuracies[name, attack]:11.1%}" for attack in ATTACKS))
