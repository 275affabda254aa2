"""The minimum covariance determinant estimator."""

import math
import warnings
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg
from sklearn import covariance as sklearn_covariance
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from robustfast._covariance.reweighting import (
    INLIER_FRACTION,
    compute_consistency_factor,
    compute_cutoff,
    fit_inliers,
)
from robustfast._covariance.scatter import Scatter
from robustfast._kernels.mcd import Observations
from robustfast._regression.reweighted import draw_seed
from robustfast._solvers.multistart.mcd import find_mcd_support
from robustfast._solvers.multistart.mcd_data import StandardizedData
from robustfast._threads import get_thread_count
from robustfast._typing import Data, Indices, Mask, Matrix, Vector
from robustfast._validation.arrays import as_floats
from robustfast._validation.features import (
    check_feature_count,
    check_feature_names,
    check_matrix,
    convert_features,
    get_feature_names,
    get_time_dtypes,
    record_features,
)
from robustfast._validation.params import check_params


class MinCovDet(sklearn_covariance.MinCovDet):
    """A robust mean and covariance, from the h rows whose covariance has the least determinant.

    The final estimates are those of the rows within the 97.5% ellipsoid of that subset. It replaces
    scikit-learn's `MinCovDet`, and does not depend on the units or origins of the columns.

    Parameters
    ----------
    store_precision : bool, default=True
        If False, `precision_` is None. `get_precision` still returns the matrix.
    assume_centered : bool, default=False
        Compute the covariances about 0. The search still centers each subset on its mean.
    support_fraction : float, default=None
        h as a fraction of the rows, in (0, 1]. None selects ⌈(n_samples + n_features + 1) / 2⌉,
        which resists the most outliers.
    random_state : int, RandomState instance or None, default=None

    Attributes
    ----------
    raw_location_ : ndarray of shape (n_features,)
    raw_covariance_ : ndarray of shape (n_features, n_features)
        The mean and covariance of the h rows, without a consistency factor.
    raw_support_ : ndarray of bool, of shape (n_samples,)
        The mask of the h rows.
    location_ : ndarray of shape (n_features,)
    covariance_ : ndarray of shape (n_features, n_features)
        The mean and covariance of the inliers. It is consistent at the normal distribution.
    precision_ : ndarray of shape (n_features, n_features) or None
        The pseudo-inverse of `covariance_`.
    support_ : ndarray of bool, of shape (n_samples,)
        The mask of the inliers.
    dist_ : ndarray of shape (n_samples,)
        The result of `mahalanobis` for the training rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import MinCovDet
    >>> model = MinCovDet().fit([[0, 0], [0, 2], [2, 0], [2, 2], [1, 1], [50, -9999]])
    >>> model.location_, model.support_
    (array([1., 1.]), array([ True,  True,  True,  True,  True, False]))
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "store_precision": ["boolean"],
        "assume_centered": ["boolean"],
        "support_fraction": [Interval(Real, 0, 1, closed="right"), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        store_precision: bool = True,
        assume_centered: bool = False,
        support_fraction: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.store_precision = store_precision
        self.assume_centered = assume_centered
        self.support_fraction = support_fraction
        self.random_state = random_state

    def fit(self, X: Data, y: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        """
        check_params(self)
        table, names = convert_features(X), get_feature_names(X)
        values = as_floats(check_matrix(self, table.values, accept_sparse=False))
        row_count, column_count = values.shape
        if row_count < 2:
            raise ValueError(
                f"Found array with 1 sample(s) (shape={values.shape}) while a minimum of 2 is "
                f"required by {type(self).__name__}."
            )
        if self.support_fraction is None:
            size = min(row_count, (row_count + column_count + 2) // 2)
        else:
            size = max(1, int(self.support_fraction * row_count))
        data = StandardizedData(values, table.float32_columns, draw_seed(self.random_state))
        raw = Scatter(data, find_mcd_support(data, size), assume_centered=self.assume_centered)
        raw_covariance = raw.compute_covariance()
        if raw.rank == 0 and size < row_count:
            raise ValueError(
                "The covariance matrix of the support data is equal to 0, try to increase "
                f"support_fraction: at least {size} of the {row_count} rows of X are identical."
            )
        inliers = fit_inliers(raw, assume_centered=self.assume_centered)
        if inliers.is_singular and not inliers.has_rows_off_hyperplanes(
            np.flatnonzero(inliers.is_dependent)
        ):
            warnings.warn(
                "The covariance matrix associated to your dataset is not full rank: X has "
                f"{column_count} columns and rank {inliers.rank}.",
                stacklevel=2,
            )
        self._store_inliers(inliers)
        self.raw_location_, self.raw_covariance_ = raw.compute_location(), raw_covariance
        self.raw_support_ = _create_mask(raw.support, row_count)
        record_features(self, column_count, names, table.time_dtypes)
        return self

    def mahalanobis(self, X: Data) -> Vector:
        """Return the squared Mahalanobis distance of each row from `location_`.

        If `covariance_` is singular, a row outside its span has a very large, finite distance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        """
        return self._compute_distances(self._check_features(X))

    def get_precision(self) -> Vector:
        """Return the pseudo-inverse of `covariance_`."""
        precision: Vector = self._precision if self.precision_ is None else self.precision_
        return precision

    def correct_covariance(self, data: Data) -> Vector:
        """Return `raw_covariance_` times a consistency factor, and divide `dist_` by that factor.

        As in scikit-learn, the factor is for the fraction of the rows in `support_`, and `data` is
        ignored.
        """
        factor = compute_consistency_factor(self._rank, float(self.support_.mean()))
        self.dist_ /= factor
        return self.raw_covariance_ * factor

    def reweight_covariance(self, data: Data) -> tuple[Vector, Vector, Mask]:
        """Refit to the training rows `data` whose `dist_` is within the 97.5% quantile of χ².

        Return the new `location_`, the covariance without its consistency factor, and `support_`.
        """
        values = self._check_features(data)
        if len(values) != len(self.dist_):
            raise ValueError(
                f"data must have {len(self.dist_)} rows, as in fit; got {len(values)}."
            )
        support = np.flatnonzero(self.dist_ < compute_cutoff(self._rank))
        inliers = Scatter(
            StandardizedData(values, None, seed=0), support, assume_centered=self.assume_centered
        )
        self._store_inliers(inliers)
        return self.location_, inliers.compute_covariance(), self.support_

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Under `patch`, a fit that scikit-learn pickled loads as this class.
        if "covariance_" in state and "_whitening" not in state:
            self._precision, self._rank = linalg.pinvh(self.covariance_), len(self.covariance_)

    def _store_inliers(self, inliers: Scatter) -> None:
        """Set the final estimates, or raise ValueError without changing any."""
        factor, X = compute_consistency_factor(inliers.rank, INLIER_FRACTION), inliers.data.X
        covariance, precision = inliers.compute_covariance(), inliers.compute_precision()
        self.covariance_, self._precision = covariance * factor, precision / factor
        self.precision_ = self._precision if self.store_precision else None
        self.location_, self._rank = inliers.compute_location(), inliers.rank
        # The triangular factor of the standardized precision, after a column of zero offsets.
        self._whitening = inliers.whitening / math.sqrt(factor)
        self._whitening[:, 0] = 0
        self._inverse_spread = 1 / inliers.data.spread
        self.support_, self.dist_ = (
            _create_mask(inliers.support, len(X)),
            self._compute_distances(X),
        )

    def _check_features(self, X: Data) -> Matrix:
        if not hasattr(self, "n_features_in_"):
            check_is_fitted(self)
        check_feature_names(self, X)
        values = convert_features(X, get_time_dtypes(self)).values
        values = as_floats(check_matrix(self, values, accept_sparse=False))
        check_feature_count(self, X, values.shape[1])
        return values

    def _compute_distances(self, X: Matrix) -> Vector:
        if not hasattr(self, "_whitening"):  # The fit is scikit-learn's.
            deviations = X - self.location_
            distances: Vector = np.vecdot(deviations @ self.get_precision(), deviations)
            return distances
        location = np.ascontiguousarray(self.location_, np.float64)
        observations = Observations(X, location, self._inverse_spread, get_thread_count())
        return observations.compute_distances(self._whitening)


def _create_mask(indices: Indices, size: int) -> Mask:
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask
