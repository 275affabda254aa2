"""Outlier detection by robust Mahalanobis distances."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import covariance
from sklearn.metrics import accuracy_score
from sklearn.utils._param_validation import Interval

from robustfast._covariance.min_cov_det import MinCovDet
from robustfast._typing import Data, Indices, Vector


class EllipticEnvelope(MinCovDet, covariance.EllipticEnvelope):
    """Flags the rows that are furthest from the center of a `MinCovDet` fit.

    It replaces scikit-learn's `EllipticEnvelope`, and has the parameters and attributes of
    `MinCovDet` besides the following.

    Parameters
    ----------
    contamination : float, default=0.1
        The fraction of the training rows to flag, in (0, 0.5].

    Attributes
    ----------
    offset_ : float
        The `contamination` quantile of the training rows' `score_samples`.

    Examples
    --------
    >>> from robustfast import EllipticEnvelope
    >>> X = [[0, 0], [0, 2], [2, 0], [2, 2], [1, 1], [50, -9999]]
    >>> EllipticEnvelope().fit_predict(X)
    array([ 1,  1,  1,  1,  1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        **MinCovDet._parameter_constraints,
        "contamination": [Interval(Real, 0, 0.5, closed="right")],
    }

    def __init__(
        self,
        *,
        store_precision: bool = True,
        assume_centered: bool = False,
        support_fraction: float | None = None,
        contamination: float = 0.1,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            store_precision=store_precision,
            assume_centered=assume_centered,
            support_fraction=support_fraction,
            random_state=random_state,
        )
        self.contamination = contamination

    def fit(self, X: Data, y: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        """
        super().fit(X)
        self.offset_ = np.percentile(-self.dist_, 100.0 * self.contamination)
        return self

    def score_samples(self, X: Data) -> Vector:
        """Return minus the squared Mahalanobis distance of each row."""
        distances = self.mahalanobis(X)
        return np.negative(distances, out=distances)

    def decision_function(self, X: Data) -> Vector:
        """Return ``score_samples(X) - offset_``, which is negative for an outlier."""
        scores = self.score_samples(X)
        scores -= self.offset_
        return scores

    def predict(self, X: Data) -> Indices:
        """Return 1 for each inlier and -1 for each outlier."""
        return np.where(self.mahalanobis(X) <= -self.offset_, 1, -1)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """Return the accuracy of `predict` against the labels `y`, which are 1 or -1."""
        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))
