"""Fit the trend of CO₂ at Mauna Loa, and of each pixel of a synthetic image stack.

Needs matplotlib and statsmodels, which includes the series (Keeling and Whorf).
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2

from robustfast import mann_kendall

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="trends.png", help="path of the plot file")
output_path = parser.parse_args().output

monthly_co2 = co2.load_pandas().data.co2.resample("MS").mean().dropna()
year = np.timedelta64(1, "Y")
co2_trend = mann_kendall(monthly_co2, period=12, per=year)
print(
    f"Mauna Loa: {co2_trend.slope:.3f} ppm per year, 95% interval {co2_trend.low_slope:.3f} to "
    f"{co2_trend.high_slope:.3f}, from {co2_trend.n} months"
)

# 40 yearly images, with one region of positive slope and one of negative slope. About 5% of the
# values are outliers, and 15% are missing.
rng = np.random.default_rng(0)
rows, columns = np.mgrid[:150, :200]
true_slopes = 0.1 * (
    np.exp(-((rows - 50) ** 2 + (columns - 60) ** 2) / 1500)
    - np.exp(-((rows - 100) ** 2 + (columns - 145) ** 2) / 1000)
)
stack = true_slopes * np.arange(40)[:, None, None] + rng.normal(0, 0.7, (40, 150, 200))
stack[rng.random(stack.shape) < 0.05] += 30
stack[rng.random(stack.shape) < 0.15] = np.nan
pixel_trends = mann_kendall(stack, axis=0)
is_significant = pixel_trends.pvalue < 0.01
print(f"Stack: {is_significant.mean():.0%} of {is_significant.size:,} pixels have p < 0.01")

figure, (co2_ax, slope_ax, significant_ax) = plt.subplots(
    1, 3, figsize=(14, 3.8), layout="constrained"
)
elapsed_years = (monthly_co2.index - monthly_co2.index[0]).days / 365.2425
co2_ax.plot(monthly_co2.index, monthly_co2, linewidth=0.8, label="Monthly mean")
fitted_co2 = co2_trend.intercept + co2_trend.slope * elapsed_years
co2_ax.plot(monthly_co2.index, fitted_co2, label=f"{co2_trend.slope:.2f} ppm per year")
co2_ax.set(title="Mauna Loa: seasonal Sen slope", ylabel="CO₂ (ppm)")
co2_ax.legend()
for ax, slopes, title in [
    (slope_ax, pixel_trends.slope, "Sen slope of each pixel"),
    (significant_ax, np.where(is_significant, pixel_trends.slope, np.nan), "Where p < 0.01"),
]:
    image = ax.imshow(slopes, cmap="RdBu_r", vmin=-0.1, vmax=0.1)
    ax.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=[slope_ax, significant_ax], label="Change per year")
figure.savefig(output_path, dpi=80)
print(f"Saved {output_path}")
