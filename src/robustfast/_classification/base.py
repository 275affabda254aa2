"""The base class of the linear classifiers: validation of the training data, and prediction."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_X_y

from robustfast._typing import Data, Indices, Matrix, Vector
from robustfast._validation.arrays import check_weights
from robustfast._validation.features import (
    check_features,
    convert_features,
    get_feature_names,
    record_features,
)
from robustfast._validation.samples import check_sample_weight
from robustfast._validation.times import TimeDtypes


class LabeledSamples(NamedTuple):
    """The training rows of positive weight."""

    X: Matrix  # float64, dense or CSR
    labels: Indices  # indices into `classes`
    weights: Vector
    classes: Any
    feature_names: Any
    time_dtypes: TimeDtypes | None


class LinearFit(NamedTuple):
    coef: Vector  # a row for each class, even if there are only two
    intercept: Vector
    n_iter: int


class LinearClassifier(AutoRequestMixin, ClassifierMixin, BaseEstimator):
    def decision_function(self, X: Data) -> Vector:
        """Return a score for each class, or for two classes the score of the second."""
        scores: Vector = check_features(self, X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def predict(self, X: Data) -> Any:
        """Return the class with the highest score."""
        class_indices = self._compute_class_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_proba(self, X: Data) -> Vector:
        """Return the softmax of the scores. It is not calibrated, since the loss is not a mean."""
        probabilities: Vector = special.softmax(self._compute_class_scores(X), axis=1)
        return probabilities

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _compute_class_scores(self, X: Data) -> Vector:
        scores = self.decision_function(X)
        return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores

    def _check_samples(self, X: Data, y: Data, sample_weight: Data) -> LabeledSamples:
        table, feature_names = convert_features(X, accept_sparse=True), get_feature_names(X)
        X, y = check_X_y(table.values, y, accept_sparse="csr", dtype=np.float64, estimator=self)
        check_classification_targets(y)
        weights = check_sample_weight(1 if sample_weight is None else sample_weight, len(y))
        if check_weights(weights, "sample_weight"):
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            rows = "" if sample_weight is None else " among the rows of positive sample_weight"
            raise ValueError(
                f"y must have at least two classes{rows}, but has one class: {classes[0]}."
            )
        return LabeledSamples(X, labels, weights, classes, feature_names, table.time_dtypes)

    def _store_fit(self, samples: LabeledSamples, fit: LinearFit) -> None:
        coef, intercept, self.n_iter_ = fit
        if len(samples.classes) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        self.coef_, self.intercept_, self.classes_ = coef, intercept, samples.classes
        record_features(self, samples.X.shape[1], samples.feature_names, samples.time_dtypes)
