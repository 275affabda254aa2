"""The plot of a contamination curve."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.ticker import PercentFormatter

from robustfast._typing import Data
from robustfast.evaluation._contamination import contamination_curve

# The axis labels show whole percentages if the largest fraction is at least this.
_MIN_FRACTION_FOR_INTEGER_LABELS = 0.1
_BAND_OPACITY = 0.15


class ContaminationDisplay:
    """Each estimator's median score over the splits, with a band between the quartiles.

    Plotting needs matplotlib.

    Parameters
    ----------
    fractions, scores
        As `contamination_curve` returns them.
    score_name : str, default=None
        The label of the y-axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_, fill_between_ : list of artists, one for each estimator
    """

    def __init__(
        self, fractions: Data, scores: Mapping[Any, Data], *, score_name: str | None = None
    ) -> None:
        self.fractions, self.scores, self.score_name = fractions, scores, score_name

    @classmethod
    def from_estimators(
        cls,
        estimators: Any,
        X: Data,
        y: Data,
        corrupt: Any,
        fractions: Data,
        *,
        ax: Any = None,
        negate_score: bool = False,
        score_name: str | None = None,
        line_kw: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Run `contamination_curve`, which takes the other options, and plot the result."""
        if score_name is None and isinstance(scoring := options.get("scoring"), str):
            if negate_score:
                is_negated = scoring.startswith("neg_")
                scoring = scoring.removeprefix("neg_") if is_negated else f"neg_{scoring}"
            score_name = scoring.replace("neg_", "negative_").replace("_", " ").capitalize()
        curve = contamination_curve(estimators, X, y, corrupt, fractions, **options)
        return cls(*curve, score_name=score_name).plot(
            ax, negate_score=negate_score, line_kw=line_kw
        )

    def plot(
        self, ax: Any = None, *, negate_score: bool = False, line_kw: dict[str, Any] | None = None
    ) -> Self:
        """Draw on `ax` or a new figure. `negate_score` converts a `neg_*` score to an error."""
        self.ax_ = ax = plt.subplots()[1] if ax is None else ax
        self.figure_, self.lines_, self.fill_between_ = ax.figure, [], []
        order = np.argsort(self.fractions)
        fractions, sign = np.asarray(self.fractions)[order], -1 if negate_score else 1
        for name, scores in self.scores.items():
            signed_scores = sign * np.asarray(scores)[order]
            low, median, high = np.quantile(signed_scores, [0.25, 0.5, 0.75], axis=1)
            (line,) = ax.plot(
                fractions, median, **{"label": name, "marker": ".", **(line_kw or {})}
            )
            band = ax.fill_between(
                fractions, low, high, color=line.get_color(), alpha=_BAND_OPACITY, lw=0
            )
            self.lines_.append(line)
            self.fill_between_.append(band)
        ax.locator_params("x", steps=[1, 2, 5, 10])
        decimals = 0 if fractions[-1] >= _MIN_FRACTION_FOR_INTEGER_LABELS else None
        ax.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=decimals))
        ax.set(xlabel="Training rows corrupted", ylabel=self.score_name or "Score")
        ax.legend()
        return self
