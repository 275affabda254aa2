"""A fixed number of IRLS steps from each of many starts, in parallel over the starts."""

from collections import namedtuple

import numpy as np

from libc.math cimport fabs

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Arena, Chunk, MemoryBlock, Workspace, allocate_doubles, parallel_reduce,
    poll_interrupt, release_blocks,
)
from robustfast._kernels.core.simd cimport LANES, axpy, fill, round_up
from robustfast._kernels.design cimport (
    Design, DesignView, GramQueue, StandardizedTarget, Target, WeightedDesign, accumulate_rows,
    add_block_to_gram, estimate_gram_cost, estimate_row_cost, take_rows,
)
from robustfast._kernels.linalg cimport solve_in_place
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, get_leading_dimension
from robustfast._kernels.selection cimport SELECTION_PADDING, select_ranks
from robustfast._kernels.selection.ranking cimport rank_distinct_costs
from robustfast._kernels.selection.scalar cimport gather, median_of_three

cdef double MIN_MULTISTART_SCALE = 1e-14        # About the rounding error of a residual.
cdef double MULTISTART_PIVOT_TOLERANCE = 1e-11  # Relative to the diagonal entry of the Gram matrix.
# The weights need only an approximate S-scale. The final one ranks the starts.
cdef double WEIGHT_SCALE_TOLERANCE = 1e-2, RANKING_SCALE_TOLERANCE = 1e-6

cdef struct MultistartArgs:
    Workspace* workspace
    const DesignView* z
    const double* y
    const LossParameters* loss
    bint is_trimmed
    double rule_parameter
    Py_ssize_t step_count
    Py_ssize_t stride  # The length of a scratch vector, with the padding that `select_ranks` needs.
    double* betas      # In and out, of shape (start_count, p).
    double* scales     # Out, of shape (start_count,).

RefinedStarts = namedtuple("RefinedStarts", ["betas", "scales"])


def select_best_starts(
    Design design, Target target, Criterion criterion, row_indices, starts, *,
    Py_ssize_t step_count, Py_ssize_t max_count,
):
    """Refine a copy of `starts` on the given rows, and return the best β and their scales.

    They are in ascending order of the scale, without duplicates.
    """
    cdef Py_ssize_t n = len(row_indices), count = len(starts), kept_count
    cdef Arena arena = Arena()
    cdef const Py_ssize_t* indices = arena.borrow_indices(row_indices, n)
    betas, scales, order = starts.copy(), np.empty(count), np.empty(count, np.intp)
    cdef double* beta_values = arena.borrow_doubles(betas, count * design.data.z.p)
    cdef double* scale_values = arena.borrow_doubles(scales, count)
    cdef Py_ssize_t* kept_indices = arena.borrow_indices(order, count)
    cdef CriterionParameters parameters = _get_parameters(criterion)
    with nogil:
        refine_starts(
            design.data, target.data, &parameters, indices, n, beta_values, count, step_count,
            scale_values,
        )
        kept_count = rank_distinct_costs(
            &arena.workspace, scale_values, count, max_count, kept_indices
        )
    return RefinedStarts(betas.take(order[:kept_count], axis=0), scales[order[:kept_count]])


cdef int refine_starts(
    WeightedDesign* design, const StandardizedTarget* target, const CriterionParameters* criterion,
    const Py_ssize_t* row_indices, Py_ssize_t n, double* betas, Py_ssize_t start_count,
    Py_ssize_t step_count, double* scales,
) except -1 nogil:
    """Update each row of `betas` in place on the given rows, and write the resulting `scales`.

    The rule must be S_SCALE or TRIMMED. A coefficient that the weighted rows do not determine, such
    as that of a rare category, is left unchanged.
    """
    cdef Workspace* workspace = design.workspace
    cdef MemoryBlock* mark = workspace.last_block
    cdef Py_ssize_t leading_dimension = get_leading_dimension(design.z.p)
    cdef const DesignView* z = &take_rows(design, row_indices, n).z
    cdef const double* y = gather(allocate_doubles(workspace, n), target.values, row_indices, n)
    cdef MultistartArgs args = MultistartArgs(
        workspace, z, y, &criterion.loss, is_trimmed=criterion.rule == TRIMMED,
        rule_parameter=criterion.rule_parameter, step_count=step_count,
        stride=round_up(n, 8) + SELECTION_PADDING, betas=betas, scales=scales,
    )
    parallel_reduce(
        workspace, _refine_start_chunk, &args, start_count,
        row_cost=n * (step_count + 0.5) * (20 + 2 * estimate_row_cost(z) + estimate_gram_cost(z)),
        sum_count=0,
        scratch_size=3 * args.stride + leading_dimension * (leading_dimension + TILE_ROWS + 2),
        maximum_count=0, grain_size=1,
    )
    release_blocks(workspace, mark)
    return 0


cdef void _refine_start_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const MultistartArgs* args = <MultistartArgs*>raw_args
    cdef Py_ssize_t n = args.z.data_row_count, step, i, k
    cdef Py_ssize_t cutoff_rank = compute_support_size(args.rule_parameter, n) - 1
    cdef double* residuals = chunk.scratch
    cdef double* abs_residuals = residuals + args.stride
    cdef double* selection_scratch = abs_residuals + args.stride
    cdef double* step_scratch = selection_scratch + args.stride
    cdef double* beta
    cdef double scale  # For TRIMMED, it is the cutoff.
    fill(residuals + n, 0, LANES)
    for k in range(chunk.start, chunk.stop):
        beta, scale = args.betas + k * args.z.p, 0
        for step in range(args.step_count + 1):
            fill_residuals(args.z, args.y, beta, start=0, stop=n, out=residuals)
            if args.is_trimmed:
                for i in range(n):
                    abs_residuals[i] = fabs(residuals[i])
                select_ranks(abs_residuals, n, &cutoff_rank, 1, &scale, selection_scratch)
            else:
                scale = scale or median_of_three(
                    fabs(residuals[0]), fabs(residuals[n // 2]), fabs(residuals[n - 1])
                )
                scale = compute_s_scale(
                    NULL, residuals, NULL, n, args.rule_parameter * n / 2, scale,
                    MIN_MULTISTART_SCALE,
                    WEIGHT_SCALE_TOLERANCE if step < args.step_count else RANKING_SCALE_TOLERANCE,
                )
            if step < args.step_count:
                _take_step(args, residuals, max(scale, MIN_MULTISTART_SCALE), beta, step_scratch)
        if args.is_trimmed:
            scale = compute_trimmed_scale(NULL, residuals, n, cutoff_rank + 1, scale)
        args.scales[k] = scale


cdef void _take_step(
    const MultistartArgs* args, const double* residuals, double scale, double* beta, double* scratch
) noexcept nogil:
    """Add the solution δ of (ZᵀWZ) δ = ZᵀWr to `beta`, on one thread."""
    cdef Py_ssize_t n = args.z.data_row_count, p = args.z.p, start, row_count, i
    cdef Py_ssize_t leading_dimension = get_leading_dimension(p)
    cdef double* gram = scratch
    cdef double* step = gram + leading_dimension * leading_dimension  # Holds ZᵀWr until the solve.
    cdef double* inverse_diagonal = step + leading_dimension
    cdef double* tile = inverse_diagonal + leading_dimension
    cdef double[BLOCK_SIZE] weights
    cdef GramQueue queue
    cdef double unchecked_cost = 0, block_cost = BLOCK_SIZE * estimate_gram_cost(args.z)
    queue.count = 0
    fill(gram, 0, leading_dimension * leading_dimension + p)
    for start from 0 <= start < n by BLOCK_SIZE:
        if poll_interrupt(args.workspace, &unchecked_cost, block_cost):
            return
        row_count = min(BLOCK_SIZE, n - start)
        fill_weights(args.loss[0], residuals + start, row_count, scale, weights)
        add_block_to_gram(
            &queue, args.z, start, row_count, weights, gram, tile, is_last=start + BLOCK_SIZE >= n
        )
        for i in range(row_count):
            weights[i] *= residuals[start + i]
        accumulate_rows(args.z, start, row_count, weights, step)
    solve_in_place(gram, p, MULTISTART_PIVOT_TOLERANCE, inverse_diagonal, step)
    axpy(beta, 1, step, p)
