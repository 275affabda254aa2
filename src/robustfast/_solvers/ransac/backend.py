"""What RANSAC for regression needs from a model, beyond the trials."""

from abc import abstractmethod
from typing import Any

from robustfast._solvers.ransac.trials import TrialBackend
from robustfast._typing import Indices, Mask, Matrix, Vector

#: A number is the maximum loss of an inlier. An array holds radii: the maximum absolute residual
#: of each target, so that no target's unit affects the inliers.
type Threshold = float | Vector


class RegressionBackend(TrialBackend):
    """Residuals are absolute, of shape (n_targets, n_samples), like `target_values`.

    With a callable loss they have one row, the loss to the power 1 / `loss_power`. The methods that
    fit return None if `is_model_valid` rejects the result.
    """

    target_values: Vector
    weights: Vector | None
    is_squared: bool
    #: The degree of the loss: 1 for the absolute error, and 2 for the squared error.
    loss_power: float
    #: The degrees of freedom that `compute_refit_residuals` removes from the residuals.
    parameter_count: int
    #: Whether `compute_refit_residuals` takes weights other than a mask.
    accepts_weights: bool
    has_fast_trials = False
    #: Whether some rows of X are known to be many spreads from the others.
    has_distant_rows = False

    @property
    def residual_count(self) -> int:
        return len(self.target_values)

    @abstractmethod
    def set_threshold(self, threshold: Threshold) -> None: ...

    @abstractmethod
    def get_rows(self, row_indices: Indices | slice) -> Matrix: ...

    @abstractmethod
    def get_columns(self, column_indices: Indices) -> Matrix: ...

    @abstractmethod
    def take_rows(self, row_indices: Indices | None) -> RegressionBackend:
        """Return a backend on these rows, or on all, whose fits change no random state of this."""

    def has_valid_subset(self, mask: Mask, subset_size: int) -> bool:
        """Return whether `is_data_valid` would let a trial find a model with these inliers."""
        return True

    def may_extrapolate(self, model: Any) -> bool:
        """Return False if the rows of this refit are known to determine it at every row of X."""
        return True

    @abstractmethod
    def fit_inliers(self, mask: Mask) -> Any: ...

    @abstractmethod
    def compute_residuals(self, model: Any) -> Vector: ...

    @abstractmethod
    def compute_refit_residuals(self, weights: Vector | Mask) -> Vector | None:
        """Return the residuals of all rows from a fit with `weights` times the mean weight.

        The search counts rows, so its fits must not follow a few rows with a high sample weight.
        """
