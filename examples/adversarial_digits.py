"""Measure the accuracy of three digit classifiers under attack, with and without two defences.

Needs torch and matplotlib. The attack on the linear models is exact. The attack on the network is
PGD, which gives only an upper bound on its robust accuracy.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import fetch_openml, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC
from torch import nn

from robustfast.adversarial import AdversarialClassifier, worst_case
from robustfast.torch import adversarial_loss, pgd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mnist", action="store_true", help="download MNIST, and use 5,000 images")
parser.add_argument("--data", help="an .npz file with square images X, from 0 to 255, and labels y")
parser.add_argument("--eps", type=float, help="0.15 for scikit-learn's digits, and otherwise 0.1")
parser.add_argument("--epochs", type=int, default=18)
parser.add_argument("--output", default="digits.png", help="path of the plot file")
options = parser.parse_args()

if options.data:
    X, y = (np.load(options.data)[name] for name in "Xy")
elif options.mnist:
    X, y = (part[:5000] for part in fetch_openml("mnist_784", return_X_y=True, as_frame=False))
else:
    X, y = load_digits(return_X_y=True)
X, y = X.reshape(len(X), -1) / X.max(), y.astype(int)
width = round(X.shape[1] ** 0.5)
attack_params = {"eps": options.eps or (0.15 if width == 8 else 0.1), "clip": (0, 1)}
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)


def convert_to_images(rows):
    return torch.tensor(rows, dtype=torch.float32).reshape(-1, 1, width, width)


def train_and_attack_linear(baseline, loss, method):
    """Return the predict function and the attacked test rows. `method=None` trains `baseline`."""
    model = baseline
    if method is not None:
        model = AdversarialClassifier(loss=loss, method=method, tol=1e-3, **attack_params)
    return model.fit(X, y).predict, worst_case(model, X_test, y_test, **attack_params)


def train_and_attack_lenet(method):
    """Return the predict function and the attacked test rows. `method=None` uses no defence."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(16 * (width // 4) ** 2, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip
    optimizer = torch.optim.Adam(network.parameters(), lr=5e-3)
    images, labels = convert_to_images(X), torch.tensor(y)
    for epoch in range(options.epochs):
        if method == "augment" and epoch % 3 == 2:
            attacked_images = pgd(network, images[: len(y)], labels[: len(y)], **attack_params)
            images = torch.cat([images, attacked_images])
            labels = torch.cat([labels, labels[: len(y)]])
        for batch in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            if method == "objective":
                loss = adversarial_loss(
                    network, images[batch], labels[batch], steps=5, **attack_params
                )
            else:
                loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
    attacked_images = pgd(
        network, convert_to_images(X_test), torch.tensor(y_test), steps=40, **attack_params
    )
    X_attacked = attacked_images.flatten(1).numpy()
    return lambda rows: network(convert_to_images(rows)).argmax(1).numpy(), X_attacked


models = {
    "Logistic regression": lambda method: train_and_attack_linear(
        LogisticRegression(max_iter=999), "log_loss", method
    ),
    "Linear SVM": lambda method: train_and_attack_linear(LinearSVC(), "hinge", method),
    "LeNet": train_and_attack_lenet,
}
figure, axes = plt.subplots(3, 3, figsize=(13, 7), layout="constrained")
accuracies = {}
print(f"Test accuracy with each pixel perturbed by at most {attack_params['eps']}:\n")
print(f"{'model':22}{'defence':11}{'clean':>7}{'attacked':>10}")
for row_axes, (name, train_and_attack) in zip(axes, models.items(), strict=True):
    for ax, method in zip(row_axes, [None, "augment", "objective"], strict=True):
        predict, X_attacked = train_and_attack(method)
        predictions = predict(X_test), predict(X_attacked)
        accuracies[name, method] = np.mean(np.equal(predictions, y_test), axis=1)
        clean_accuracy, attacked_accuracy = accuracies[name, method]
        defence = method or "none"
        print(f"{name:22}{defence:11}{clean_accuracy:7.1%}{attacked_accuracy:10.1%}", flush=True)
        image_grid = np.array([X_test[:6], X_attacked[:6]]).reshape(2, 6, width, width)
        image_grid = np.pad(image_grid, [(0, 0), (0, 0), (width // 2, 0), (0, width // 4)])
        ax.imshow(np.block([list(images) for images in image_grid]), cmap="gray_r", vmin=0, vmax=1)
        for (i, j), prediction in np.ndenumerate(np.array(predictions)[:, :6]):
            color = "tab:green" if prediction == y_test[j] else "tab:red"
            position = 1.25 * width * (j + 0.3), 1.5 * width * (i + 0.25)
            ax.text(*position, prediction, color=color, size=13)
        ax.set_title(f"{name}, defence: {defence}")
        ax.set_xticks([])
        ax.set_yticks(
            [width, 2.5 * width],
            [f"clean\n{clean_accuracy:.0%}", f"attacked\n{attacked_accuracy:.0%}"],
        )
figure.savefig(options.output, dpi=80)
print(f"\nSaved {options.output}")
