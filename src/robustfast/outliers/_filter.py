"""Drop the rows that a detector flags, then fit."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import check_array, get_tags
from sklearn.utils._param_validation import HasMethods, StrOptions

from robustfast._typing import Data, Indices
from robustfast._validation.features import convert_features
from robustfast._validation.samples import check_target_matrix
from robustfast.outliers._base import DropThenFit, TrainingData
from robustfast.outliers._iqr import IQRDetector, select_columns

# A pickle without this key is from 0.2, where `detector=None` meant `IQRDetector()`.
_FORMAT_KEY = "_format_version"


class FilterThenFit(DropThenFit):
    """Drops the training rows that an outlier detector flags, then fits.

    Prediction and scoring use all rows.

    Parameters
    ----------
    estimator : regressor or classifier
    detector : outlier detector, default=None
        An estimator whose `fit_predict` returns -1 or 1, such as `IsolationForest` or
        `OneClassSVM`. None means ``IQRDetector(factor=3, skew_adjusted=True)``. It does not receive
        the sample weights.
    on : {"X", "y", "both"}, default="X"
        The input of the detector. For "both", y is appended to X as its last columns. The
        `columns` of an `IQRDetector` refer to X only. A classifier requires "X".

    Attributes
    ----------
    estimator_, detector_ : estimator
        The fitted clones.
    inlier_mask_ : ndarray of bool, of shape (n_samples,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from robustfast.outliers import FilterThenFit
    >>> X, y = [[0], [1], [2], [3], [4]], [1, 3, 5, 7, 900]
    >>> FilterThenFit(LinearRegression(), on="y").fit(X, y).estimator_.coef_.round(9)
    array([2.])
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "estimator": [HasMethods(["fit", "predict"])],
        "detector": [HasMethods(["fit_predict"]), None],
        "on": [StrOptions({"X", "y", "both"})],
    }

    def __init__(
        self, estimator: BaseEstimator, detector: BaseEstimator | None = None, on: str = "X"
    ) -> None:
        self.estimator = estimator
        self.detector = detector
        self.on = on

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _FORMAT_KEY: 1}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop(_FORMAT_KEY, None) is None and state["detector"] is None:
            state["detector"] = IQRDetector()
        super().__setstate__(state)

    def _get_detector(self) -> Any:
        return IQRDetector(factor=3, skew_adjusted=True) if self.detector is None else self.detector

    def _select_inliers(self, data: TrainingData) -> Indices:
        self.detector_ = clone(self._get_detector())
        labels = self.detector_.fit_predict(self._build_detector_input(data))
        if not np.isin(labels, (-1, 1)).all():
            raise ValueError(
                f"detector={self.detector_!r} must return -1 for outliers and 1 for inliers."
            )
        inlier_indices = np.flatnonzero(np.asarray(labels) != -1)
        if len(inlier_indices) == 0:
            raise ValueError(f"The detector flags all {len(labels)} samples, leaving none to fit.")
        return inlier_indices

    def _build_detector_input(self, data: TrainingData) -> Data:
        if self.on == "X":
            return data.X
        if is_classifier(self.estimator):
            raise ValueError(f"on={self.on!r} requires a regressor, but estimator is a classifier.")
        X, y = data.X, check_target_matrix(data.y)
        if isinstance(self.detector_, IQRDetector):
            # Apply `columns` here, so that the detector also uses the appended columns of y.
            if self.on == "both":
                X = select_columns(self.detector_, X, self.detector_.columns).values
            self.detector_.set_params(columns=None)
        if self.on == "y":
            return y
        X = convert_features(X, accept_sparse=True).values
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
        return sparse.hstack([X, y], format="csr") if sparse.issparse(X) else np.hstack([X, y])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.on != "y":
            detector_tags = get_tags(self._get_detector()).input_tags
            tags.input_tags.sparse &= detector_tags.sparse
            tags.input_tags.allow_nan &= detector_tags.allow_nan
        return tags
