"""Print the rejection rates of `mann_kendall` at the 5% level, as in docs/trends.md."""

import numpy as np
from scipy.signal import lfilter

import robustfast

SERIES_COUNT = 20_000
OPTIONS = None, "hamed_rao", "prewhiten"
#: Each has the length, the period and the fraction of missing values.
DESIGNS = {
    "15 points": (15, None, 0),
    "40 points": (40, None, 0),
    "40 points, 20% missing": (40, None, 0.2),
    "100 points": (100, None, 0),
    "120 points, `period=12`": (120, 12, 0),
}
CORRELATIONS = 0, 0.3, 0.6, 0.9
TREND_SIZE = 2  # The rise over the whole series, in standard deviations of the noise.


def simulate_noise(rng, shape, correlation):
    """Return stationary Gaussian AR(1) series of variance 1 along the last axis."""
    innovations = rng.normal(size=shape)
    innovations[..., 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], innovations)


def format_rejection_rates(y, period):
    results = [robustfast.mann_kendall(y, period=period, autocorrelation=o) for o in OPTIONS]
    return ", ".join(f"{100 * np.mean(result.pvalue < 0.05):.1f}" for result in results)


def print_rate_table(trend_size):
    rng = np.random.default_rng(0)
    print("| Series |", " | ".join(f"ρ = {value}" for value in CORRELATIONS), "|")
    print("|---" * (len(CORRELATIONS) + 1) + "|")
    for label, (length, period, missing_fraction) in DESIGNS.items():
        cells = []
        for correlation in CORRELATIONS:
            y = simulate_noise(rng, (SERIES_COUNT, length), correlation)
            y += np.linspace(0, trend_size, length)
            y[rng.random(y.shape) < missing_fraction] = np.nan
            cells.append(format_rejection_rates(y, period))
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    for title, trend_size in {"False alarms": 0, "Power": TREND_SIZE}.items():
        print(f"\n{title}, in percent, for autocorrelation in {OPTIONS}:\n")
        print_rate_table(trend_size)
