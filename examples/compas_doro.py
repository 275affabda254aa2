"""Train on ProPublica's COMPAS data with and without DORO, and compare worst-group accuracies.

Needs torch, pandas and matplotlib. The data come from "Machine Bias" (ProPublica, 2016), and the
experiment from Zhai, Dan, Kolter and Ravikumar (ICML 2021). The labels record re-arrests, with the
biases of policing: this is a test of training methods, not a model to use on people.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from robustfast import DOROClassifier
from robustfast.evaluation import worst_group_score
from robustfast.torch import Chi2Loss, CVaRLoss

URL = "https://raw.githubusercontent.com/propublica/compas-analysis/master/compas-scores-two-years.csv"
ALPHA, EPS = 0.5, 0.2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default=URL, help="path or URL of ProPublica's CSV file")
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--output", default="compas.png", help="path of the plot file")
parser.add_argument("--linear-only", action="store_true", help="skip the neural networks")
options = parser.parse_args()
torch.set_num_threads(1)  # the batches are too small to parallelize

frame = pd.read_csv(options.data)
is_white, is_female = frame["race"] == "Caucasian", frame["sex"] == "Female"
counts = frame[["juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"]]
X = np.c_[counts, frame["age"] / 10, frame["c_charge_degree"] == "F", is_female, is_white]
X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(frame["is_recid"].to_numpy())
train_rows, test_rows = train_test_split(np.arange(len(y)), test_size=0.3, random_state=42)
groups = pd.DataFrame(
    {"White": is_white, "Others": ~is_white, "Female": is_female, "Male": ~is_female}
).iloc[test_rows]

per_sample_loss = torch.nn.CrossEntropyLoss(reduction="none")
CRITERIA = {
    "ERM": torch.nn.CrossEntropyLoss(),
    "CVaR": CVaRLoss(per_sample_loss, ALPHA),
    "χ²": Chi2Loss(per_sample_loss, ALPHA),
    "CVaR-DORO": CVaRLoss(per_sample_loss, ALPHA, EPS),
    "χ²-DORO": Chi2Loss(per_sample_loss, ALPHA, EPS),
}


def compute_accuracy(y_true, y_pred):
    return np.mean(y_true == y_pred)


def train_network(criterion, rows, seed):
    """Return the network, and its average and worst-group test accuracy after each epoch."""
    torch.manual_seed(seed)
    network = torch.nn.Sequential(torch.nn.Linear(8, 10), torch.nn.ReLU(), torch.nn.Linear(10, 2))
    optimizer, history = torch.optim.ASGD(network.parameters(), lr=0.01), []
    for _ in range(options.epochs):
        for batch in rows[torch.randperm(len(rows))].split(128):
            optimizer.zero_grad()
            criterion(network(X[batch]), y[batch]).backward()
            optimizer.step()
        y_true, y_pred = y[test_rows].numpy(), network(X[test_rows]).argmax(1).numpy()
        worst_accuracy = worst_group_score(y_true, y_pred, groups, compute_accuracy)
        history.append([compute_accuracy(y_true, y_pred), worst_accuracy])
    return network, history


LINEAR_MODELS = {
    "LogisticRegression": LogisticRegression(),
    "DOROClassifier": DOROClassifier(ALPHA, EPS),
    "DOROClassifier, CVaR": DOROClassifier(ALPHA, EPS, risk="cvar"),
}
linear_accuracies = {}
print(f"{'test accuracy in %':22}{'average':>9}{'worst group':>13}")
for label, model in LINEAR_MODELS.items():
    model.fit(X[train_rows].numpy(), y[train_rows].numpy())
    y_true, y_pred = y[test_rows].numpy(), model.predict(X[test_rows].numpy())
    average, worst = compute_accuracy(y_true, y_pred), worst_group_score(y_true, y_pred, groups)
    linear_accuracies[label] = average, worst
    print(f"{label:22}{100 * average:9.1f}{100 * worst:13.1f}")
if options.linear_only:
    raise SystemExit

histories = {}
for seed in range(options.seeds):
    print(f"Seed {seed + 1} of {options.seeds}:", end=" ", flush=True)
    all_rows = trimmed_rows = torch.tensor(train_rows)
    for _ in range(5):
        network = train_network(CRITERIA["ERM"], trimmed_rows, seed)[0]
        losses = per_sample_loss(network(X[trimmed_rows]), y[trimmed_rows])
        trimmed_rows = trimmed_rows[losses.argsort()[:-200]]
    runs = [(name, name, all_rows) for name in CRITERIA]
    runs += [(f"{name}, trimmed", name, trimmed_rows) for name in list(CRITERIA)[:3]]
    for label, name, rows in runs:
        print(label, end="; " if label != runs[-1][0] else "\n", flush=True)
        histories.setdefault(label, []).append(train_network(CRITERIA[name], rows, seed)[1])

print("\nTest accuracy in % over the second half of the epochs. SD is the standard deviation")
print("of the worst-group accuracy over those epochs.\n")
print(f"{'method':16}{'average':>9}{'worst group':>13}{'SD':>7}")
figure, axes = plt.subplots(2, 2, figsize=(10, 7), sharex=True, sharey=True, layout="constrained")
for label, history in histories.items():
    accuracy_percent = 100 * np.array(history)
    second_half = accuracy_percent[:, options.epochs // 2 :]
    average_accuracy, worst_accuracy = second_half.mean(axis=(0, 1))
    worst_accuracy_std = second_half[..., 1].std(axis=1).mean()
    print(f"{label:16}{average_accuracy:9.1f}{worst_accuracy:13.1f}{worst_accuracy_std:7.1f}")
    for ax, curve in zip(axes[int("trimmed" in label)], accuracy_percent[0].T, strict=True):
        ax.plot(1 + np.arange(options.epochs), curve, label=label)
for ax, title in zip(axes[0], ["Average", "Worst group"], strict=True):
    ax.set_title(f"{title}, first seed")
for ax in axes[:, 0]:
    ax.set_ylabel("Test accuracy (%)")
    ax.legend(loc="lower right")
for ax in axes[1]:
    ax.set_xlabel("Epoch")
figure.savefig(options.output)
print(f"\nSaved {options.output}")
