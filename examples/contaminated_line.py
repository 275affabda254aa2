"""Fit a line of 70 points in which a growing fraction of y is multiplied by 10.

Needs matplotlib.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LinearRegression

import robustfast
from robustfast.evaluation import ContaminationDisplay, wrong_units

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="line.png", help="path of the plot file")
output_path = parser.parse_args().output

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, (70, 1))
y = 5 + 2 * X[:, 0] + rng.normal(0, 1, 70)
corrupt = wrong_units(y=10)
models = {
    "OLS": LinearRegression(),
    "Theil–Sen": robustfast.TheilSenRegressor(random_state=0),
    "RANSAC": robustfast.RANSACRegressor(residual_threshold=3.0, random_state=0),
    "LAD": robustfast.LADRegressor(),
    "Huber": robustfast.HuberRegressor(),
    "MM": robustfast.MMRegressor(random_state=0),
    "LTS": robustfast.LTSRegressor(random_state=0),
}

figure, axes = plt.subplot_mosaic("abcd;eeee", figsize=(12, 8), layout="constrained")
corruption_ranks, X_endpoints = rng.permutation(70), np.array([[0], [10]])
for panel, fraction in zip("abcd", [0.2, 0.4, 0.6, 0.8], strict=True):
    y_corrupted = corrupt(X, y, corruption_ranks < fraction * 70)[1]
    axes[panel].scatter(X, y_corrupted, s=8, color="gray")
    for model in models.values():
        axes[panel].plot(X_endpoints, model.fit(X, y_corrupted).predict(X_endpoints))
    axes[panel].set(title=f"{fraction:.0%} corrupted", xlabel="x", ylim=(-10, 260))

display = ContaminationDisplay.from_estimators(
    models, X, y, corrupt, np.linspace(0, 0.8, 17), ax=axes["e"], random_state=0,
    scoring="neg_root_mean_squared_error", negate_score=True, score_name="Test RMSE",
)  # fmt: skip
axes["e"].set_yscale("log")
figure.savefig(output_path, dpi=80)

print("Largest fraction of corrupted rows with a median test RMSE below 2 (the noise SD is 1):")
for name, scores in display.scores.items():
    accurate_count = np.argmin(np.r_[-np.median(scores, axis=1) < 2, False])
    print(f"{name:10}{display.fractions[accurate_count - 1]:5.0%}")
print(f"Saved {output_path}")
