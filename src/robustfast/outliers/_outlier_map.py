"""The outlier map of a regression.

Rousseeuw and van Zomeren (1990), "Unmasking multivariate outliers and leverage points".
"""

import math
import warnings
from contextlib import suppress
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
lazy import matplotlib.pyplot as plt

from robustfast._regression.reweighted import OUTLIER_CUTOFF
from robustfast._solvers.constants import NORMAL_MAD
from robustfast._typing import Data, Vector
from robustfast._validation.arrays import as_floats_with_nan
from robustfast._validation.features import convert_features
lazy from robustfast._covariance.min_cov_det import MinCovDet
lazy from robustfast._covariance.reweighting import compute_cutoff

# A residual up to this fraction of the median magnitude of y is a rounding error.
_ROUNDING_TOLERANCE = 1e-12
# An axis that extends to more than this multiple of its cutoff is logarithmic beyond the cutoff.
_MAX_LINEAR_RATIO = 20


class OutlierMapDisplay:
    """The scaled residual of each row against its robust distance in X, with a cutoff on each.

    A row beyond the residual cutoff alone is a vertical outlier. One beyond the distance cutoff
    alone is a good leverage point, and one beyond both is a bad one. Plotting needs matplotlib.

    Parameters
    ----------
    distances : array-like of shape (n_samples,)
        Robust Mahalanobis distances, which are not squared.
    residuals : array-like of shape (n_samples,)
        Residuals divided by a robust scale.
    distance_cutoff : float
    residual_cutoff : float, default=2.5

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    scatter_ : matplotlib PathCollection
    lines_ : list of the three cutoff lines
    annotations_ : list of the row labels
    """

    def __init__(
        self,
        distances: Data,
        residuals: Data,
        distance_cutoff: float,
        residual_cutoff: float = OUTLIER_CUTOFF,
    ) -> None:
        self.distances, self.residuals = np.asarray(distances), np.asarray(residuals)
        self.distance_cutoff, self.residual_cutoff = distance_cutoff, residual_cutoff

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Data,
        y: Data,
        *,
        ax: Any = None,
        max_labels: int = 10,
        scatter_kw: dict[str, Any] | None = None,
        random_state: Any = 0,
        support_fraction: float | None = None,
    ) -> Self:
        """Plot the residuals of a fitted regressor against the distances of a `MinCovDet` of X.

        The scale is the normalized median absolute residual, for any regressor. If X has text or
        missing values, the distances are those of the features that the last step of a `Pipeline`
        receives. The distance cutoff is the root of the 97.5% quantile of χ². `random_state` and
        `support_fraction` are those of `MinCovDet`, and the other options are those of `plot`.
        """
        predictions = np.ravel(model.predict(X))
        target = as_floats_with_nan(y, "y").ravel()
        if not len(target) == len(predictions) == np.shape(X)[0]:
            raise ValueError(
                f"y and the predictions must have one value for each of the {np.shape(X)[0]} rows "
                f"of X; got {len(target)} and {len(predictions)}."
            )
        if not np.isfinite(target).all():
            raise ValueError("y contains NaN or infinity.")
        features = _select_features(model, X)
        with warnings.catch_warnings():  # The cutoff allows for dependent columns.
            warnings.filterwarnings("ignore", "The covariance matrix .* is not full rank")
            mcd = MinCovDet(support_fraction=support_fraction, random_state=random_state).fit(
                features.toarray() if hasattr(features, "toarray") else features
            )
        display = cls(
            np.sqrt(mcd.dist_),
            _scale_residuals(target - predictions, target),
            math.sqrt(compute_cutoff(mcd._rank)),
        )
        return display.plot(ax, max_labels=max_labels, scatter_kw=scatter_kw)

    def plot(
        self, ax: Any = None, *, max_labels: int = 10, scatter_kw: dict[str, Any] | None = None
    ) -> Self:
        """Draw on `ax` or a new figure.

        Up to `max_labels` of the rows furthest beyond a cutoff are labeled with their indices.
        `scatter_kw` is passed to matplotlib's `scatter`.
        """
        self.ax_ = ax = plt.subplots()[1] if ax is None else ax
        self.figure_ = ax.figure
        distance_ratios = self.distances / self.distance_cutoff
        residual_ratios = np.abs(self.residuals) / self.residual_cutoff
        if distance_ratios.max() > _MAX_LINEAR_RATIO:
            ax.set_xscale("symlog", linthresh=self.distance_cutoff)
        if residual_ratios.max() > _MAX_LINEAR_RATIO:
            ax.set_yscale("symlog", linthresh=self.residual_cutoff)
        self.scatter_ = ax.scatter(
            self.distances, self.residuals, **{"alpha": 0.7, **(scatter_kw or {})}
        )
        style = {"color": "0.4", "linestyle": "--", "linewidth": 1}
        self.lines_ = [ax.axvline(self.distance_cutoff, **style)]
        self.lines_ += [ax.axhline(sign * self.residual_cutoff, **style) for sign in (-1, 1)]
        ratios = np.maximum(distance_ratios, residual_ratios)
        self.annotations_ = [
            ax.annotate(
                str(i), (self.distances[i], self.residuals[i]), (4, 3), textcoords="offset points"
            )
            for i in np.argsort(-ratios, kind="stable")[:max_labels]
            if ratios[i] > 1
        ]
        ax.set(xlabel="Robust distance", ylabel="Scaled residual")
        ax.set_xlim(left=0)
        return self


def _select_features(model: Any, X: Data) -> Data:
    """Prefer X, since splines or powers of it are far from elliptical even without outliers."""
    for name in "best_estimator_", "estimator_":
        model = getattr(model, name, model)
    if not isinstance(model, Pipeline) or len(model) == 1 or sparse.issparse(X):
        return X
    with suppress(ValueError):  # X has text.
        if np.isfinite(convert_features(X).values).all():
            return X
    return model[:-1].transform(X)


def _scale_residuals(residuals: Vector, y: Vector) -> Vector:
    """Divide by the robust scale or, in an exact fit, by the rounding error."""
    magnitude = np.median(np.abs(y)) or np.abs(y).max() or 1
    scale = max(np.median(np.abs(residuals)) / NORMAL_MAD, _ROUNDING_TOLERANCE * magnitude)
    scaled: Vector = residuals / scale
    return scaled
