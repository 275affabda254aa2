"""A regression problem in the standardized, well-conditioned form that the kernels solve."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from robustfast._conditioning.blocks import create_design, get_spreads
from robustfast._conditioning.extreme_values import (
    find_extreme_values,
    get_ordinary_spreads,
    rescale_extreme_values,
)
from robustfast._conditioning.rank import Reduction, reduce_rank
from robustfast._conditioning.row_space import RowSpace, interpolate_values
from robustfast._conditioning.transform import standardize_coefficients, unstandardize_coefficients
from robustfast._kernels.core import Status
from robustfast._kernels.design import (
    MAX_ORDINARY_LOG_RANGE,
    GramFactor,
    Target,
)
from robustfast._kernels.univariate import find_code_columns
from robustfast._typing import Indices, Vector
from robustfast._validation.samples import Samples

# A larger dense factor takes gigabytes and minutes.
MAX_DENSE_FACTOR_SIZE = 6000
# This penalty forces a coefficient to 0, while its products stay finite.
_MAX_PENALTY = 1e150
# A column can have isolated values if its range is this many octaves above its spread.
_MIN_SUSPECT_LOG_RANGE = 5
_MAX_DENSE_RANK = 100_000  # A Gram matrix then takes 80 GB.
# Up to this many columns, `reduce_rank` is cheap enough without row-space coordinates.
_MAX_DIRECT_COLUMN_COUNT = 32
# Up to this many rows, factoring X Xᵀ is cheap enough without iterative interpolation.
_MAX_DIRECT_ROW_COUNT = 300


@dataclass(slots=True)
class Fit:
    """A solver's result, in the input's units."""

    coef: Vector
    intercept: Any  # a float, unless `coef` has a row for each of several fits
    n_iter: int
    status: Status
    #: The L1 norm of the standardized coefficients, which triggers deflation.
    l1_norm: float

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED


class Problem:
    """The `design` and `target` for a kernel, with conversions to and from the input's units.

    y is centered near `quantile`. `samples` may be a copy with rescaled extreme values, and
    `original_design` and `inverse_scale` are those of its columns, before any change of basis.
    Raises ValueError if X or y has NaN or infinity.
    """

    #: The indices of the rows with extreme values in X, possibly repeated.
    extreme_rows: Indices = np.zeros(0, np.intp)
    #: The columns of X in which isolated values may override a convex fit, most suspect first.
    suspect_columns: tuple[int, ...] = ()
    #: The result of `find_code_columns`, whose codes may also override it.
    code_intervals: dict[int, tuple[float, float]]
    _is_reduced = False
    _reduction: Reduction | None = None
    _row_space: RowSpace | None = None

    def __init__(
        self,
        samples: Samples,
        *,
        fit_intercept: bool,
        quantile: float = 0.5,
        resists_leverage: bool = False,
    ) -> None:
        self.samples, self.fit_intercept, self.quantile = samples, fit_intercept, quantile
        row_count, column_count = samples.X.shape
        if min(row_count, column_count) > _MAX_DENSE_RANK and isinstance(samples.X, np.ndarray):
            raise MemoryError(
                f"X has shape {samples.X.shape}, but a dense X needs at most {_MAX_DENSE_RANK:,} "
                "rows or at most as many columns, since its Gram matrix is stored."
            )
        self.design = create_design(samples, fit_intercept=fit_intercept)
        self._resists_leverage, log_ranges = resists_leverage, self.design.log_ranges
        try:
            if log_ranges is not None and max(log_ranges.tolist()) >= _MIN_SUSPECT_LOG_RANGE:
                self._examine_columns(log_ranges[1:])
            self.target = Target(self.design, self.samples.y, quantile)
        except FloatingPointError:  # y is not finite.
            samples.check_finite()
            raise
        self.code_intervals = {} if resists_leverage else find_code_columns(self.design)
        self.original_design, self.inverse_scale = self.design, self.design.inverse_scale

    def _examine_columns(self, log_ranges: Vector) -> None:
        samples, design = self.samples, self.design
        if np.inf in (ranges := log_ranges.tolist()):
            samples.check_finite()
        if values := find_extreme_values(samples, design):
            self.extreme_rows = values.rows
            self.samples = rescale_extreme_values(
                samples, design, values, resists_leverage=self._resists_leverage
            )
            spreads = get_ordinary_spreads(design, values) if self._resists_leverage else None
            self.design = create_design(
                self.samples, fit_intercept=self.fit_intercept, spreads=spreads
            )
        if self._resists_leverage:
            return
        columns = {
            j for j, r in enumerate(ranges) if _MIN_SUSPECT_LOG_RANGE <= r <= MAX_ORDINARY_LOG_RANGE
        }
        if values:
            columns.update(values.columns.tolist())
        self.suspect_columns = tuple(sorted(columns, key=lambda j: (-ranges[j], j)))

    @property
    def has_extreme_rows(self) -> bool:
        return len(self.extreme_rows) > 0

    @property
    def center(self) -> Vector:
        return self.original_design.center

    def replace_target(
        self, y: Vector, *, quantile: float | None = None, scale_by_range: bool = False
    ) -> Self:
        """Return the problem with another y. The options are those of `Target`."""
        problem = copy.copy(self)
        problem.samples, problem.quantile = replace(self.samples, y=y), quantile or self.quantile
        problem.target = Target(self.original_design, y, problem.quantile, scale_by_range)
        return problem

    def take_columns(self, columns: Indices | None) -> Self:
        """Return the problem, before any reduction, on a copy of these columns or on X itself."""
        problem, spreads = copy.copy(self), get_spreads(self.inverse_scale)
        problem._is_reduced, problem._reduction, problem._row_space = False, None, None
        if columns is not None:
            problem.samples = self.samples.take_columns(columns)
            spreads = np.append(1, spreads[1 + columns])
        design = create_design(problem.samples, fit_intercept=self.fit_intercept, spreads=spreads)
        problem.design = problem.original_design = design
        problem.inverse_scale = design.inverse_scale
        return problem

    def reduce_to_full_rank(self) -> None:
        """Mask or replace the dependent columns of `design`, keeping the minimum-norm solution."""
        if self._is_reduced:
            return
        samples, self._is_reduced = self.samples, True
        if samples.X.shape[1] > max(len(samples.y), _MAX_DIRECT_COLUMN_COUNT):
            with np.errstate(over="ignore", invalid="ignore"):
                row_space = RowSpace(samples, self.extreme_rows, fit_intercept=self.fit_intercept)
            if row_space.is_complete(self.design):
                self._row_space = row_space
                samples = Samples(row_space.coordinates, samples.y, samples.weights)
                self.design = create_design(
                    samples, fit_intercept=self.fit_intercept, spreads=row_space.ranges
                )
        self._reduction = reduce_rank(samples, self.design, resists_leverage=self._resists_leverage)
        if self._reduction is not None:
            self.design = self._reduction.design

    @property
    def rank(self) -> int:
        """After `reduce_to_full_rank`, the number of free parameters, the intercept included."""
        return int(np.count_nonzero(self.design.inverse_scale))

    def restore_coefficients(self, beta: Vector) -> tuple[Vector, float]:
        """Return `(coef, intercept)` in the input's units for a kernel's solution `beta`."""
        reduction = self._reduction
        if reduction is None:
            coef, intercept = self.target.restore_coefficients(
                beta, self.design.center, self.design.inverse_scale
            )
        else:
            beta = reduction.expand_coefficients(beta)
            coef, intercept = self.target.restore_coefficients(
                beta, reduction.center, reduction.inverse_scale
            )
        if self._row_space is not None:
            coef, intercept_offset = self._row_space.expand_coefficients(coef)
            intercept += intercept_offset
        return coef, intercept

    def compute_jacobian(self) -> Vector:
        """Return the derivative of `[intercept, *coef] / target.unit`, one row per entry of β."""
        source, betas = self._reduction or self.design, np.eye(self.design.shape[1])
        if self._reduction is not None:
            betas = self._reduction.expand_coefficients(betas).T
        return unstandardize_coefficients(betas, source.center, source.inverse_scale)

    def compute_null_fits(self) -> Vector:
        """Return rows `[intercept, *coef]` that span the null space of the design."""
        if self._reduction is None:
            return np.zeros((0, self.design.shape[1]))
        return unstandardize_coefficients(
            self._reduction.null_vectors.T, self._reduction.center, self._reduction.inverse_scale
        )

    def standardize_fit(self, coef: Vector, intercept: float) -> Vector:
        """Return the β whose predictions match `coef` and `intercept`."""
        design, target, samples = self.design, self.target, self.samples
        centered_intercept = intercept - target.center
        with np.errstate(over="ignore", invalid="ignore"):
            if self._reduction is None and self._row_space is None:
                return standardize_coefficients(
                    np.r_[centered_intercept, coef] / target.unit,
                    design.center,
                    design.inverse_scale,
                )
            fitted = (samples.get_rows() @ coef + centered_intercept) / target.unit
        if samples.weights is not None:
            fitted *= samples.weights / design.weight_unit
        solution: Vector = GramFactor(design, len(fitted)).solve(
            design.compute_transposed_product(fitted)
        )[0]
        return solution

    def build_ridge_penalty(self, alpha: float) -> Vector:
        """Return P, or its diagonal, such that βᵀPβ is alpha · ‖coef‖² in the kernel's units."""
        reduction = self._reduction
        inverse_scale = self.design.inverse_scale if reduction is None else reduction.inverse_scale
        factor = np.sqrt(alpha) * np.sqrt(self.target.unit) / np.sqrt(self.design.weight_unit)
        with np.errstate(over="ignore", under="ignore"):
            sqrt_diagonal: Vector = np.minimum(factor * inverse_scale, np.sqrt(_MAX_PENALTY))
        sqrt_diagonal[0] = 0
        if reduction is None:
            return sqrt_diagonal**2
        sqrt_penalty = sqrt_diagonal[:, None] * reduction.expand_coefficients(
            np.diag(np.sign(self.design.inverse_scale))
        )
        penalty: Vector = sqrt_penalty.T @ sqrt_penalty
        return penalty


def fit_exactly(problem: Problem) -> tuple[Vector, float] | None:
    """Return an interpolating `(coef, intercept)` if X is large, wide and sparse, else None."""
    samples = problem.samples
    if (
        isinstance(samples.X, np.ndarray)
        or not _MAX_DIRECT_ROW_COUNT < samples.X.shape[0] < samples.X.shape[1]
    ):
        return None
    return interpolate_values(samples, samples.y, fit_intercept=problem.fit_intercept)


def compute_l1_norm(beta: Vector) -> float:
    return float(sum(map(abs, beta.tolist())))
