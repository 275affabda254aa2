"""The small-sample corrections that depend only on X, as derived for least squares."""

from functools import cached_property

import numpy as np

from robustfast._inference.data import FitData
from robustfast._typing import Mask, Vector

_MIN_EIGENVALUE = 1e-12  # A matrix with a unit diagonal counts as singular below this.
# Each coefficient has at least 1 / max(h) degrees of freedom. From here on, t is as good as normal.
_LARGE_DEGREES_OF_FREEDOM = 500
_MAX_CORRECTED_CLUSTER_COUNT = 100  # The clusters of lower leverage have a negligible bias.
# If the fit absorbs more of the clusters' variance, as a dummy for one cluster does, the residuals
# do not bound a coefficient.
_MAX_CLUSTER_BIAS = 0.8
_OVERLAP_SAMPLE_SIZE = 200
_DETERMINING_FRACTION = 0.9  # The rows with this fraction of its variance determine a coefficient.


class Leverage:
    """The geometry of the rows that `is_used` selects."""

    def __init__(self, data: FitData, is_used: Mask) -> None:
        self._data, self._copy_weights = data, data.copy_weights * is_used
        self.weights = data.weights * is_used
        #: R such that R Rᵀ is the inverse of the Gram matrix. Z R has orthonormal columns.
        self.whitening = compute_inverse_factor(data.compute_gram(self.weights))
        projections = data.design.compute_squared_projections(data.expand_columns(self.whitening.T))
        #: The leverage of one copy of each row.
        self.values = np.minimum(np.where(is_used, projections, 0) * self._copy_weights, 1)
        #: The largest leverage that one of the other rows would have, relative to those in use.
        self.max_unused_value = float((projections * data.copy_weights)[~is_used].max(initial=0))
        # Each row is the direction of one coefficient, in whitened coordinates.
        directions = data.jacobian.T @ self.whitening
        directions /= np.abs(directions).max(axis=1, keepdims=True) + np.finfo(np.float64).tiny
        self._directions = directions / np.maximum(np.linalg.norm(directions, axis=1), 1)[:, None]

    def compute_pooled_factor(self) -> Vector:
        """Return F such that FᵀF is the covariance of β if each row's noise has the variance h²."""
        gram = self._data.compute_gram(self.weights * self._copy_weights * self.values**2)
        root = compute_square_root(self.whitening.T @ gram @ self.whitening)
        return np.asarray(root @ self.whitening.T, np.float64)

    def _compute_variance_terms(self, index: int) -> Vector:
        """Return each copy's term in the variance of coefficient `index`, up to a factor."""
        beta = self._data.expand_columns(self.whitening @ self._directions[index])
        influence = np.where(self._copy_weights, self._data.design.predict(beta), 0)
        return (influence * self._copy_weights) ** 2

    def compute_degrees_of_freedom(self) -> Vector:
        """Return the effective number of independent terms in each variance, minus 1.

        It is 0 for a coefficient that the clusters do not bound.
        """
        data, codes = self._data, self._data.cluster_codes
        max_df = max(1, data.effective_count - data.rank)
        df = np.full(len(self._directions), max_df, np.float64)
        if codes is None and self.values.max() * _LARGE_DEGREES_OF_FREEDOM < 1:
            return df
        own_fractions = 1 - self.values**2
        for j in range(len(df)):
            terms, counts = self._compute_variance_terms(j) * own_fractions, data.counts
            if codes is not None:
                terms = np.bincount(codes, counts * terms)
                counts = np.ones(len(terms))
            if squares := counts @ terms**2:
                df[j] = np.clip((counts @ terms) ** 2 / squares - 1, 1, max_df)
        if codes is not None:
            biases = (self._directions @ self._cluster_bias * self._directions).sum(axis=1)
            df[biases > _MAX_CLUSTER_BIAS] = 0
        return df

    def count_determining_rows(self, index: int) -> float:
        """Return the size of a group whose mean depends on its rows as this coefficient does."""
        terms, counts = self._compute_variance_terms(index), self._data.counts
        order = np.argsort(-terms)
        sums = np.cumsum(np.r_[0, (terms * counts)[order]])
        count = np.interp(
            _DETERMINING_FRACTION * sums[-1], sums, np.cumsum(np.r_[0, counts[order]])
        )
        return float(count) / _DETERMINING_FRACTION if sums[-1] else np.inf

    @cached_property
    def _cluster_bias(self) -> Vector:
        """Return Σ H², where H is a cluster's whitened Gram matrix.

        With iid noise, the whitened scores summed by cluster have the covariance I - Σ H².
        """
        data, codes = self._data, self._data.cluster_codes
        assert codes is not None
        bias = np.zeros((data.rank, data.rank))
        cluster_leverages = np.bincount(codes, data.counts * self.values)
        for code in np.argsort(-cluster_leverages)[:_MAX_CORRECTED_CLUSTER_COUNT]:
            rows = np.flatnonzero((codes == code) & (self.weights > 0))
            if len(rows):
                gram = data.design.copy_rows(rows).compute_weighted_gram(self.weights[rows])
                gram = self.whitening.T @ gram[np.ix_(data.columns, data.columns)] @ self.whitening
                bias += gram @ gram
        return bias

    def correct_cluster_bias(self, deviations: Vector, *, power: float) -> Vector:
        """Divide the variance of the rows of `deviations` by (1 - bias) ** power."""
        biases, axes = np.linalg.eigh(self._cluster_bias)
        factors = (1 - np.minimum(biases, _MAX_CLUSTER_BIAS)) ** (-power / 2)
        return self._scale_axes(deviations, axes, factors)

    def correct_group_bias(self, deviations: Vector) -> Vector:
        """Enlarge the bootstrap's `deviations` along the directions that few rows determine.

        Reweighting m rows gives their mean only (m - 1) / (m + 1) of its variance.
        """
        data = self._data
        gram = self.whitening.T @ data.compute_gram(self.weights * self.values) @ self.whitening
        leverages, axes = np.linalg.eigh(gram)
        return self._scale_axes(deviations, axes, (1 + leverages) / (1 + data.rank / data.count))

    def estimate_overlap(self) -> float:
        """Return how evenly each row affects the others' fits: 1 for normal X, 0 for categories."""
        data, rows = self._data, np.flatnonzero(self.weights)
        if len(rows) > _OVERLAP_SAMPLE_SIZE:
            rows = np.random.default_rng(0).choice(rows, _OVERLAP_SAMPLE_SIZE, replace=False)
        whitened = data.design.read_rows(rows)[:, data.columns] @ self.whitening
        whitened /= np.linalg.norm(whitened, axis=1, keepdims=True) + np.finfo(np.float64).tiny
        entries = np.abs(whitened @ whitened.T)[np.triu_indices(len(rows), 1)]
        if not entries.any():
            return 0.0
        # For normal entries, the squared mean magnitude is 2 / π of the mean square.
        return min(1.0, float(entries.mean() ** 2 / (entries**2).mean()) * np.pi / 2)

    def _scale_axes(self, deviations: Vector, axes: Vector, factors: Vector) -> Vector:
        whitened = np.linalg.solve(self.whitening, deviations.T).T
        corrected: Vector = whitened @ (axes * factors) @ axes.T @ self.whitening.T
        return corrected


def _compute_diagonal_scales(matrix: Vector) -> Vector:
    return np.asarray(np.sqrt(np.abs(matrix.diagonal()) + np.finfo(np.float64).tiny)[:, None])


def is_positive_definite(matrix: Vector) -> bool:
    scales = _compute_diagonal_scales(matrix)
    return bool(np.linalg.eigvalsh(matrix / scales / scales.T)[0] >= _MIN_EIGENVALUE)


def compute_inverse_factor(matrix: Vector) -> Vector:
    """Return R such that R Rᵀ is the inverse of the positive definite `matrix`."""
    scales = _compute_diagonal_scales(matrix)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scales / scales.T)
    if eigenvalues[0] < _MIN_EIGENVALUE:
        raise ValueError(
            "Standard errors require a positive definite weighted Gram matrix; got a minimum "
            f"eigenvalue of {eigenvalues[0]:.3g}. The inliers do not determine every coefficient, "
            "as when a category contains only outliers."
        )
    return np.asarray(eigenvectors / np.sqrt(eigenvalues) / scales, np.float64)


def compute_square_root(matrix: Vector) -> Vector:
    """Return F such that FᵀF is the positive semidefinite `matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.asarray((eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T, np.float64)
