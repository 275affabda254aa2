"""The multistart search of FAST-LTS and fast-S."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import solve_conditioned
from robustfast._kernels.core import Status
from robustfast._kernels.design import GramFactor
from robustfast._kernels.irls import BestFit, Criterion, IrlsSolver, select_best_starts
from robustfast._kernels.subsets import apply_row_mask, draw_stratified_rows
from robustfast._solvers.irls.m_estimate import create_constant_start
from robustfast._solvers.least_squares import get_dense_rows, solve_least_squares
from robustfast._solvers.multistart.deterministic_starts import compute_deterministic_starts
from robustfast._solvers.multistart.stages import (
    LARGE_ROW_COUNT,
    MAX_FULL_BUDGET_RANK,
    MIN_GROUP_SIZE,
    compute_default_start_count,
    get_deterministic_sample_size,
    get_group_size,
    get_max_sample_size,
    select_candidates,
)
from robustfast._solvers.multistart.weights import convert_weights_to_counts
from robustfast._solvers.quantile.solve import fit_quantile
from robustfast._solvers.row_sample import (
    draw_row_sample,
    draw_weighted_rows,
    has_heavy_tailed_columns,
)
from robustfast._solvers.subsets import SubsetSampler
from robustfast._typing import Indices, Mask, Vector

MAX_ITER = 2000
FINAL_TOLERANCE = 1e-10
CANDIDATE_TOLERANCE = 1e-3  # Sufficient to rank the final candidates by scale.

# One well-conditioned subset is added for this many uniform ones.
_CONDITIONED_START_DIVISOR = 25

# In a large sample, a fit duplicates the best if this fraction of their predictions differ by at
# most the median absolute residual.
_MIN_DUPLICATE_FRACTION = 0.9
# Restarts end once several in a row reduce the scale by less than this fraction. That number grows
# with the rank, as the number of local minima does.
_MIN_RESTART_WINDOW, _MIN_RESTART_GAIN = 3, 1e-2
_MAX_MEAN_COPY_COUNT = 4  # The samples repeat weighted rows, at most this often on average.

# A column is an indicator if it has at most two values in a sample of this size, or this fraction
# of ties, as the product of a dummy and a feature has.
_INDICATOR_SAMPLE_SIZE, _MIN_INDICATOR_TIE_FRACTION = 200, 0.9
_OUTLIER_RATIO, _MAX_REJECTED_FRACTION = 4, 0.45  # The ratio is to the median absolute residual.

# The model of a fit's time in the kernels. Each start visits the rows of its group, and the later
# stages cost as much as this many visits to all rows.
_FINAL_VISITS = 20
_SECONDS_PER_VALUE, _GRAM_DOMINANT_RANK = 5e-9, 80
_PYTHON_SECONDS = 7e-4  # The time for which a fit holds the GIL.
# A longer fit uses its own threads well, and on a worker thread it would delay Ctrl-C.
_MAX_CONCURRENT_SECONDS = 0.1


def count_concurrent_fits(row_count: int, column_count: int, n_starts: int | None) -> int:
    """Return the number of threads that fits of this shape can occupy, with one for each fit.

    The Python stages of all fits share the GIL, so further threads would only compete for it.
    """
    rank = column_count + 1
    start_count = n_starts or compute_default_start_count(row_count, rank)
    if rank < MAX_FULL_BUDGET_RANK:
        start_count = min(start_count, math.comb(row_count, rank))
    visit_count = start_count * min(row_count, get_group_size(rank)) + _FINAL_VISITS * row_count
    seconds = visit_count * rank * (1 + rank / _GRAM_DOMINANT_RANK) * _SECONDS_PER_VALUE
    return 1 + int(seconds / _PYTHON_SECONDS) if seconds < _MAX_CONCURRENT_SECONDS else 1


class MultistartSearch:
    """Minimizes the S-scale or the trimmed scale. The design must have full rank."""

    def __init__(
        self, problem: Problem, n_starts: int | None, seed: int, *, allows_row_sample: bool = False
    ) -> None:
        design, target, rank = problem.design, problem.target, max(1, problem.rank)
        self.counts, self.total_count = convert_weights_to_counts(problem)
        counted_design = design if self.counts is None else design.copy_with_weights(self.counts)
        # The search's own samples give a close start, unless they miss rows that dominate a column.
        uses_row_sample = allows_row_sample and has_heavy_tailed_columns(problem)
        row_sample = draw_row_sample(problem, counted_design) if uses_row_sample else None
        #: After `minimize`, its last iterate is the best fit found.
        self.solver = IrlsSolver(counted_design, target, row_sample)
        self._problem, self._seed = problem, seed
        self._rank = rank
        self._sample = self._draw_sample()
        start_count = n_starts or compute_default_start_count(design.shape[0], rank)
        # The subsets are drawn from all rows, so that every start includes the rare categories.
        sampler = SubsetSampler(design, target, rank)
        starts = [sampler.fit_uniform_subsets(start_count, seed)]
        if start_count:
            starts.append(create_constant_start(problem)[None])
        self._is_exhaustive = sampler.list_subsets(start_count) is not None
        self._deterministic_starts = starts[0][:0]
        if not self._is_exhaustive:
            conditioned_count = start_count // _CONDITIONED_START_DIVISOR
            starts.append(sampler.fit_well_conditioned_subsets(conditioned_count, seed))
            rows = self._sample[: get_deterministic_sample_size(rank)]
            self._deterministic_starts = compute_deterministic_starts(design, target, rows)
        self._starts = np.concatenate(starts)

    def minimize(self, criterion: Criterion, tol: float, *, restart_count: int = 0) -> Status:
        """Search, and in a small sample restart from perturbations of the best fit so far."""
        problem, solver, sample = self._problem, self.solver, self._sample
        starts = self._select_candidates(criterion)
        best = BestFit(solver, criterion, starts[0], CANDIDATE_TOLERANCE, MAX_ITER)
        if len(starts) > 1:
            best.try_starts(starts)
        if restart_count and len(sample) <= LARGE_ROW_COUNT and not self._is_exhaustive:
            window = max(_MIN_RESTART_WINDOW, problem.rank // 2)
            best.try_restarts(
                sample,
                self._seed,
                max_count=restart_count,
                window=window,
                min_gain=_MIN_RESTART_GAIN,
            )
        status = solver.solve(
            criterion, best.beta, tol, MAX_ITER, starts_on_sample=math.isinf(best.cost)
        )
        if self._is_exhaustive or (restart := _refit_indicators(problem, solver)) is None:
            return status
        best = BestFit(solver, criterion, solver.beta, CANDIDATE_TOLERANCE, MAX_ITER)
        best.adopt_solver_cost()
        best.try_starts(restart[None])
        return solver.solve(criterion, best.beta, tol, MAX_ITER)

    def compute_min_start_scale(self, criterion: Criterion) -> float:
        """Return an upper bound on the minimum, from the unrefined starts on a sample."""
        design, target = self._problem.design, self._problem.target
        best = select_best_starts(
            design, target, criterion, self._sample, self._starts, step_count=0, max_count=1
        )
        return float(best.scales[0])

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def _draw_sample(self) -> Indices:
        """Return row indices in proportion to `counts`, shuffled if the search slices them."""
        size = row_count = self._problem.design.shape[0]
        max_size = get_max_sample_size(self._rank)
        if self.counts is not None:
            size = min(max(self.total_count, size), _MAX_MEAN_COPY_COUNT * size, max_size)
            sample = draw_weighted_rows(self.counts, size, self._rng.uniform(0.01, 0.99))
        elif max_size < row_count:
            sample = draw_stratified_rows(row_count, max_size, self._seed)
        else:
            sample = np.arange(row_count)
        return self._rng.permutation(sample) if size > MIN_GROUP_SIZE else sample

    def _select_candidates(self, criterion: Criterion) -> Vector:
        """Refine the starts on increasingly large samples of the rows, and return the best few."""
        design, target = self._problem.design, self._problem.target
        sample = self._sample

        def select_best(rows: Indices, starts: Vector, **counts: int) -> Vector:
            return select_best_starts(design, target, criterion, rows, starts, **counts).betas

        def drop_duplicates(betas: Vector) -> Vector:
            rows = sample[:MIN_GROUP_SIZE]
            fitted = np.einsum("kj,ij->ki", betas, design.read_rows(rows))
            radius = np.sort(np.abs(target.get_values()[rows] - fitted[0]))[len(rows) // 2]
            close_fractions = (np.abs(fitted[1:] - fitted[0]) <= radius).mean(axis=1)
            return betas[np.append(True, close_fractions < _MIN_DUPLICATE_FRACTION)]

        is_large = len(sample) > LARGE_ROW_COUNT
        betas = select_candidates(
            select_best,
            sample,
            self._starts,
            self._deterministic_starts,
            rank=self._rank,
            max_count=5 if is_large else 10,
        )
        if not is_large:
            return betas
        betas = select_best(np.sort(sample), drop_duplicates(betas), step_count=2, max_count=2)
        return drop_duplicates(betas)


def _refit_indicators(problem: Problem, solver: IrlsSolver) -> Vector | None:
    """Return β plus the LAD fit of its residuals on the indicator columns, or None if not needed.

    A start from a sample can fit a rare category to an outlier. The other rows of that category
    then have weight 0, so IRLS cannot correct it. LAD is robust here because a dummy column has no
    leverage points (Maronna and Yohai, 2000).
    """
    samples, target, row_count = problem.samples, problem.target, problem.design.shape[0]
    subsample = samples.take_rows(np.arange(0, row_count, 1 + row_count // _INDICATOR_SAMPLE_SIZE))
    values = np.sort(get_dense_rows(subsample), axis=0)
    if np.count_nonzero(is_distinct := values[1:] != values[:-1]) == is_distinct.size:
        return None
    columns = np.flatnonzero(
        (is_distinct.sum(axis=0) <= 1)
        | ((values == values[len(values) // 2]).mean(axis=0) > _MIN_INDICATOR_TIE_FRACTION)
    )
    if len(columns) == 0 or row_count <= problem.rank:
        return None
    # A regression of the outlier flags on X estimates the rejected fraction of each category.
    design = problem.design.copy_with_weights(np.ones(row_count))
    abs_residuals = np.abs(solver.residuals)
    is_outlier = abs_residuals > _OUTLIER_RATIO * np.median(abs_residuals)
    moments = design.compute_transposed_product(is_outlier.astype(np.float64))
    rejected_fractions = design.predict(GramFactor(design, row_count).solve(moments)[0])
    if rejected_fractions.max() < _MAX_REJECTED_FRACTION:
        return None
    indicator_samples = replace(samples.take_columns(columns), y=solver.residuals.copy())
    fit = solve_conditioned(
        Problem(indicator_samples, fit_intercept=problem.fit_intercept),
        partial(fit_quantile, alpha=0),
    )
    coef = np.zeros(samples.X.shape[1])
    coef[columns] = fit.coef * target.unit
    return solver.beta + problem.standardize_fit(coef, target.center + fit.intercept * target.unit)


def refit_least_squares(problem: Problem, solver: IrlsSolver, support: Mask) -> None:
    """Overwrite the solver's `beta` and `residuals` with the least-squares fit to `support`."""
    design = apply_row_mask(problem.design, support)
    # With a step from `beta`, the columns that `support` does not determine keep their values.
    step = solve_least_squares(design, GramFactor(design, len(support)), solver.residuals)
    solver.residuals[:] -= design.predict(step)
    solver.beta[:] += step
