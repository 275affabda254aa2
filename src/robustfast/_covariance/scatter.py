"""The mean and covariance of a subset of the rows, and the distances from them."""

import numpy as np

from robustfast._solvers.multistart.mcd_data import StandardizedData
from robustfast._typing import Indices, Mask, Vector

# In squared spreads. The kernels clip the values far above this bound.
_MAX_VARIANCE = 1e150
# A smaller coefficient of a linear dependency, relative to its largest, is a rounding error.
_MIN_DEPENDENCY_COEFFICIENT = 1e-6


class Scatter:
    """The moments of the rows `support`, about their mean or, with `assume_centered`, about 0.

    `ridge` is added to the diagonal of the standardized covariance, but only for the distances.
    """

    def __init__(
        self,
        data: StandardizedData,
        support: Indices,
        *,
        assume_centered: bool,
        ridge: Vector | None = None,
    ) -> None:
        self.data, self.support, self.ridge = data, support, ridge
        self._center = np.zeros_like(data.center) if assume_centered else data.center
        self._observations = data.create_observations(self._center, ridge)
        gram = self._observations.compute_grams(support[None])[0]
        order = len(self._center) + 1
        #: The mean of the standardized rows, also with `assume_centered`.
        self.mean = gram[0, 1:order] / len(support)
        if assume_centered:
            self.mean -= data.center / data.spread
            gram[0, 1:] = 0
        #: The rows of `whitening` for the dependent columns define the hyperplanes of `support`.
        self.whitening, self.is_dependent = self._observations.factor_gram(gram)
        self.rank = order - 1 - int(np.count_nonzero(self.is_dependent))
        self._moments: Vector = gram[:order, :order] / len(support)

    @property
    def is_singular(self) -> bool:
        return self.rank < len(self.is_dependent)

    def compute_location(self) -> Vector:
        location: Vector = self._center + self._moments[0, 1:] * self.data.spread
        return location

    def compute_covariance(self) -> Vector:
        means, products, spread = self._moments[0, 1:], self._moments[1:, 1:], self.data.spread
        indices = np.arange(len(means))
        covariance: Vector = np.where(indices[:, None] < indices, products, products.T)
        covariance -= means[:, None] * means
        covariance[indices, indices] = variances = np.maximum(covariance.diagonal(), 0)
        with np.errstate(over="ignore", invalid="ignore"):
            covariance *= spread[:, None] * spread
        if not (variances.max() < _MAX_VARIANCE and np.isfinite(covariance).all()):
            raise ValueError(
                f"The covariance of the {len(self.support)} rows of X in the support overflows. "
                "Rescale X, remove its fill values, or reduce support_fraction."
            )
        return covariance

    def compute_precision(self) -> Vector:
        """Return the Moore–Penrose inverse of the covariance, with a rank that has no units."""
        factor = self.whitening[:, 1:] / self.data.spread
        if self.is_singular:
            normals = np.where(self.get_dependency_mask(), factor[self.is_dependent], 0)
            basis = np.linalg.qr((normals / np.abs(normals).max(axis=1, keepdims=True)).T).Q
            factor = factor[~self.is_dependent]
            factor -= factor @ basis @ basis.T
        with np.errstate(over="ignore", invalid="ignore"):
            precision: Vector = factor.T @ factor
        if not np.isfinite(precision).all():
            raise ValueError(
                "The inverse of the covariance of X overflows, since a column has a spread of "
                f"{self.data.spread.min():.3g}. Rescale X."
            )
        return precision

    def compute_distances(self) -> Vector:
        return self._observations.compute_distances(self.whitening)

    def get_dependency_mask(self) -> Mask:
        """Return, for each dependent column, the mask of the columns in its dependency."""
        sizes = np.abs(self.whitening[self.is_dependent, 1:])
        mask: Mask = sizes > _MIN_DEPENDENCY_COEFFICIENT * sizes.max(axis=1, keepdims=True)
        return mask

    def has_rows_off_hyperplanes(self, dependent_columns: Indices) -> bool:
        """Return whether any row of X violates the dependency of one of these columns."""
        whitening = np.zeros_like(self.whitening)
        whitening[dependent_columns] = self.whitening[dependent_columns]
        return bool(self._observations.compute_distances(whitening).max() > 1)
