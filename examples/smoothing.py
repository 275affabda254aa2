"""Despike, smooth and test two real series: weekly CO₂ at Mauna Loa, and the Nile's yearly flow.

Needs matplotlib and statsmodels, which includes the series (Keeling and Whorf; Cobb).
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2, nile

from robustfast import hampel, lowess, mann_kendall

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="smoothing.png", help="path of the plot file")
output_path = parser.parse_args().output

# The weekly series has gaps. Twelve simulated sensor faults are added to it.
weekly = co2.load_pandas().data.co2["1962":"1971"].copy()
rng = np.random.default_rng(0)
fault_indices = rng.choice(np.flatnonzero(weekly.notna()), 12, replace=False)
weekly.iloc[fault_indices] += rng.choice([-1, 1], 12) * rng.uniform(6, 12, 12)
is_outlier = hampel(weekly, half_window=5).outliers
seasonal, trend = (lowess(weekly, weekly.index, frac, return_sorted=False) for frac in (0.04, 0.5))
print(f"hampel flags {is_outlier.sum()} weeks, with {is_outlier[fault_indices].sum()} of 12 faults")

flow = nile.load_pandas().data
pvalues = {
    option: mann_kendall(flow.volume, flow.year, autocorrelation=option).pvalue
    for option in (None, "hamed_rao", "prewhiten")
}
for option, pvalue in pvalues.items():
    print(f"Nile, autocorrelation={option!r}: p = {pvalue:.2g}")

figure, (co2_ax, nile_ax) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
co2_ax.plot(weekly, ".", color="0.65", markersize=3, label="Weekly mean")
co2_ax.plot(weekly[is_outlier], "x", color="C3", label="Flagged by hampel")
co2_ax.plot(weekly.index, seasonal, linewidth=1, label="lowess, frac=0.04")
co2_ax.plot(weekly.index, trend, label="lowess, frac=0.5")
co2_ax.set(title="Mauna Loa, with simulated faults", ylabel="CO₂ (ppm)")
co2_ax.legend(ncols=2, loc="lower right")
co2_ax.margins(y=0.2)
nile_ax.plot(flow.year, flow.volume, ".", color="0.65", label="Yearly flow")
nile_ax.plot(*lowess(flow.volume, flow.year, frac=0.3).T, label="lowess, frac=0.3")
nile_ax.set(
    title=f"The Nile at Aswan: p = {pvalues[None]:.1g}, or {pvalues['prewhiten']:.1g} prewhitened",
    ylabel="Volume (10⁸ m³)",
)
nile_ax.legend()
figure.savefig(output_path, dpi=80)
print(f"Saved {output_path}")
