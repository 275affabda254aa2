"""The inliers of one fit, and the inlier counts of many fits, one in each vector lane.

A fit `beta` holds the p standardized coefficients of each target in turn.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, nextafter

from robustfast._kernels.core cimport BLOCK_SIZE, Arena, Chunk, parallel_reduce
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, clip, count_greater, create_zero_counts, dot, fill, get_lane_count,
    lane_mask, load_double, round_up, sum_values, vec, vec_abs, vec_max,
)
from robustfast._kernels.design cimport (
    Design, DesignView, Targets, estimate_row_cost, predict_rows, read_rows,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS

cdef enum:
    # A microtile of this many rows and vectors of fits keeps its residuals in registers.
    MICROTILE_ROWS = 4
    MICROTILE_WIDTH = 3
    # Counting pauses between segments of rows to discard fits. These limit its overhead.
    MAX_SEGMENT_COUNT = 24
    MIN_SEGMENT_SIZE = 256

# The indices of the sums over the inliers that give R². All but the first repeat for each target.
cdef enum:
    INLIER_COUNT, SQUARED_RESIDUALS, SHIFTED_Y, SQUARED_SHIFTED_Y
    SUMS_PER_TARGET = 3

cdef double MAX_RESIDUAL = 1e140  # It keeps the sum of squares finite.

cdef double[BLOCK_SIZE] ZEROS

cdef struct InlierRule:
    const DesignView* z
    Py_ssize_t target_count
    const double** y      # NULL stands for one target of zeros.
    double* unit_factors  # They convert the targets' residuals to a common unit.
    bint is_squared, is_maximum
    double loss_limit     # An inlier's loss is strictly below it.

cdef struct CountArgs:
    InlierRule rule
    const double* packed_betas  # The shape is (target_count, p, leading_dimension), with fits last.
    Py_ssize_t leading_dimension, vector_count, first_row

cdef struct SingleFitArgs:
    InlierRule rule
    const double* beta
    unsigned char* mask
    Py_ssize_t reference_row


cdef class InlierCounter(Arena):
    """A row is an inlier if the norm of its residuals, divided by `radii`, is at most 1.

    `radii` has a value for each target. The `order` of the norm is 1, 2 or infinity. If
    `targets` is None, the residuals are Zβ: the distances from a hyperplane with a unit normal.
    """

    cdef Design design
    cdef Targets targets
    cdef InlierRule rule

    def __init__(self, Design design, Targets targets, list radii, *, double order):
        cdef Py_ssize_t k
        cdef double radius = max(radii)
        cdef list units = [1.0] if targets is None else [target.unit for target in targets.items]
        cdef bint is_squared = order == 2 and len(units) > 1
        cdef double unit = max(units)
        self.design, self.targets = design, targets
        self.rule = InlierRule(
            z=&design.data.z, target_count=len(units), y=NULL,
            unit_factors=self.allocate_doubles(len(units)), is_squared=is_squared,
            is_maximum=order == INFINITY,
            loss_limit=nextafter((radius / unit) * (radius / unit if is_squared else 1), INFINITY),
        )
        if targets is not None:
            self.rule.y = targets.values
        for k in range(len(units)):
            self.rule.unit_factors[k] = units[k] / unit
            if radii[k] != radius:
                self.rule.unit_factors[k] *= radius / radii[k]

    def compute_mask(self, beta):
        cdef Py_ssize_t n = self.rule.z.data_row_count, target_count = self.rule.target_count
        cdef cnp.ndarray mask = np.empty(n, dtype=bool)
        cdef Arena arena = Arena()
        cdef SingleFitArgs args = SingleFitArgs(
            rule=self.rule, beta=arena.borrow_doubles(beta, target_count * self.rule.z.p),
            mask=<unsigned char*>cnp.PyArray_DATA(mask), reference_row=0,
        )
        parallel_reduce(
            self.design.data.workspace, _write_mask, &args, n,
            row_cost=target_count * (4 + estimate_row_cost(self.rule.z)), sum_count=0,
            scratch_size=target_count * BLOCK_SIZE,
        )
        return mask

    def count_inliers(self, fits, Py_ssize_t min_inlier_count):
        """Return a list with a count for each fit. One below `min_inlier_count` may be too low."""
        cdef Py_ssize_t fit_count = len(fits)
        cdef const DesignView* z = self.rule.z
        cdef Py_ssize_t n = z.data_row_count, beta_size = self.rule.target_count * z.p
        cdef Py_ssize_t leading_dimension = round_up(fit_count, LANES)
        cdef Py_ssize_t active_count = fit_count, packed_count = 0, stop, j, k
        cdef Py_ssize_t segment_size = max(n // MAX_SEGMENT_COUNT, MIN_SEGMENT_SIZE)
        # The scratch holds the lane counts, then the losses of a tile, then its dense rows.
        cdef Py_ssize_t scratch_size = leading_dimension + TILE_ROWS * (
            MICROTILE_WIDTH * LANES + _get_tile_stride(z)
        )
        cdef Arena arena = Arena()
        cdef const double* betas = arena.borrow_doubles(fits, fit_count * beta_size)
        cdef Py_ssize_t* inlier_counts = arena.allocate_indices(fit_count)
        cdef double* packed_betas = arena.allocate_zeros(beta_size * leading_dimension)
        cdef Py_ssize_t* active_fits = arena.allocate_indices(fit_count)
        cdef CountArgs args = CountArgs(
            rule=self.rule, packed_betas=packed_betas, leading_dimension=leading_dimension,
            vector_count=0, first_row=0,
        )
        cdef double* sums
        for k in range(fit_count):
            active_fits[k], inlier_counts[k] = k, 0
        while args.first_row < n and active_count:
            for k in range(active_count if active_count != packed_count else 0):
                for j in range(beta_size):
                    packed_betas[j * leading_dimension + k] = betas[active_fits[k] * beta_size + j]
            packed_count, args.vector_count = active_count, round_up(active_count, LANES) // LANES
            # No fit can be discarded within the first n - min_inlier_count rows.
            stop = max(args.first_row, n - min_inlier_count) + segment_size
            stop = min(n, round_up(stop, BLOCK_SIZE))
            sums = parallel_reduce(
                self.design.data.workspace, _count_chunk, &args, stop - args.first_row,
                row_cost=estimate_row_cost(z) * (1 + self.rule.target_count * active_count / 6.0),
                sum_count=leading_dimension, scratch_size=scratch_size,
            )
            args.first_row, active_count = stop, 0
            for k in range(packed_count):
                inlier_counts[active_fits[k]] += <Py_ssize_t>sums[k]
                active_fits[active_count] = active_fits[k]
                active_count += inlier_counts[active_fits[k]] + n - stop >= min_inlier_count
        return [inlier_counts[k] for k in range(fit_count)]

    def compute_score(self, beta, Py_ssize_t reference_row):
        """Return R² on the inliers, as `sklearn.metrics.r2_score` defines it.

        y is shifted by its value in `reference_row`, which avoids cancellation if that row's y is
        close to the inliers'.
        """
        if self.targets is None:
            raise ValueError("R² is undefined if targets is None.")
        cdef Py_ssize_t target_count = self.rule.target_count, k
        cdef Arena arena = Arena()
        cdef SingleFitArgs args = SingleFitArgs(
            rule=self.rule, beta=arena.borrow_doubles(beta, target_count * self.rule.z.p),
            mask=NULL, reference_row=reference_row,
        )
        cdef double* sums = parallel_reduce(
            self.design.data.workspace, _sum_score_terms, &args, self.rule.z.data_row_count,
            row_cost=target_count * (8 + estimate_row_cost(self.rule.z)),
            sum_count=1 + SUMS_PER_TARGET * target_count, scratch_size=target_count * BLOCK_SIZE,
        )
        cdef double inlier_count = sums[INLIER_COUNT], score = 0, residual_squares, total_squares
        if inlier_count < 2:
            return NAN
        for k in range(target_count):
            residual_squares = sums[SQUARED_RESIDUALS]
            total_squares = (
                sums[SQUARED_SHIFTED_Y] - sums[SHIFTED_Y] * (sums[SHIFTED_Y] / inlier_count)
            )
            score += (
                1 - residual_squares / total_squares if total_squares > 0 else residual_squares == 0
            )
            sums += SUMS_PER_TARGET
        return score / target_count


cdef inline const double* _get_target_values(
    const InlierRule* rule, Py_ssize_t target_index, Py_ssize_t start
) noexcept nogil:
    """Return a target's values in up to BLOCK_SIZE rows from `start`."""
    return rule.y[target_index] + start if rule.y else &ZEROS[0]


cdef inline void _compute_losses(
    const SingleFitArgs* args, Py_ssize_t start, Py_ssize_t row_count, double* residuals,
    double* losses,
) noexcept nogil:
    """Write a block's `losses`, and its negated `residuals` as (target_count, BLOCK_SIZE)."""
    cdef const double* y
    cdef double unit_factor, distance
    cdef Py_ssize_t i, k
    fill(losses, 0, row_count)
    for k in range(args.rule.target_count):
        y, unit_factor = _get_target_values(&args.rule, k, start), args.rule.unit_factors[k]
        predict_rows(args.rule.z, start, row_count, args.beta + k * args.rule.z.p, residuals)
        for i in range(row_count):
            residuals[i] -= y[i]
            distance = fabs(residuals[i]) * unit_factor
            if args.rule.is_maximum:
                losses[i] = losses[i] if distance < losses[i] else distance
            else:
                losses[i] += distance * distance if args.rule.is_squared else distance
        residuals += BLOCK_SIZE


cdef void _write_mask(void* raw_args, Chunk chunk) noexcept nogil:
    cdef SingleFitArgs args = (<SingleFitArgs*>raw_args)[0]
    cdef double[BLOCK_SIZE] losses
    cdef Py_ssize_t start, row_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        _compute_losses(&args, start, row_count, residuals=chunk.scratch, losses=losses)
        for i in range(row_count):
            args.mask[start + i] = losses[i] < args.rule.loss_limit


cdef void _sum_score_terms(void* raw_args, Chunk chunk) noexcept nogil:
    cdef SingleFitArgs args = (<SingleFitArgs*>raw_args)[0]
    cdef double[BLOCK_SIZE] is_inlier, inlier_residuals, inlier_y
    cdef const double* y
    cdef double* target_sums
    cdef double residual, shifted_y
    cdef Py_ssize_t start, row_count, i, k
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        _compute_losses(&args, start, row_count, residuals=chunk.scratch, losses=is_inlier)
        for i in range(row_count):
            is_inlier[i] = 1 if is_inlier[i] < args.rule.loss_limit else 0
        chunk.sums[INLIER_COUNT] += sum_values(is_inlier, row_count)
        for k in range(args.rule.target_count):
            y, target_sums = args.rule.y[k], chunk.sums + SUMS_PER_TARGET * k
            for i in range(row_count):
                residual = clip(chunk.scratch[k * BLOCK_SIZE + i], MAX_RESIDUAL)
                shifted_y = y[start + i] - y[args.reference_row]
                inlier_residuals[i] = residual if is_inlier[i] else 0
                inlier_y[i] = shifted_y * is_inlier[i]
            target_sums[SQUARED_RESIDUALS] += dot(inlier_residuals, inlier_residuals, row_count)
            target_sums[SHIFTED_Y] += sum_values(inlier_y, row_count)
            target_sums[SQUARED_SHIFTED_Y] += dot(inlier_y, inlier_y, row_count)


cdef inline Py_ssize_t _get_tile_stride(const DesignView* z) noexcept nogil:
    """Return the row stride of a tile of dense rows, or 0 for sparse rows, which need no copy."""
    return 0 if z.row_pointers else round_up(z.p, LANES)


cdef inline void _count_microtile(
    const InlierRule* rule, Py_ssize_t target_index, const vec* residuals, vec* losses,
    lane_mask* counts, int height, int width, bint is_single_target,
) noexcept nogil:
    """Add one target's term to `losses`. After the last target, add the inliers to `counts`."""
    cdef vec loss_limit = broadcast(rule.loss_limit), loss, previous
    cdef int i, k
    if is_single_target:
        for k in range(width):
            for i in range(height):
                loss = vec_abs(residuals[i * MICROTILE_WIDTH + k])
                counts[k] = count_greater(counts[k], loss_limit, loss)
        return
    for i in range(height):
        for k in range(width):
            loss = vec_abs(residuals[i * MICROTILE_WIDTH + k]) * broadcast(
                rule.unit_factors[target_index]
            )
            if rule.is_squared:
                loss = loss * loss
            if target_index:
                previous = losses[i * MICROTILE_WIDTH + k]
                loss = vec_max(previous, loss) if rule.is_maximum else previous + loss
            losses[i * MICROTILE_WIDTH + k] = loss
            if target_index == rule.target_count - 1:
                counts[k] = count_greater(counts[k], loss_limit, loss)


cdef inline void _count_dense_rows(
    const CountArgs* args, const InlierRule* rule, Py_ssize_t target_index, const double* betas,
    const double* tile, const double* y, Py_ssize_t row_count, vec* losses, lane_mask* counts,
    int width, bint is_single_target,
) noexcept nogil:
    cdef vec[MICROTILE_ROWS * MICROTILE_WIDTH] residuals
    cdef vec[MICROTILE_WIDTH] coefficients
    cdef vec entry
    cdef Py_ssize_t p = rule.z.p, tile_stride = round_up(p, LANES), first_row, j
    cdef int i, k
    for first_row from 0 <= first_row < row_count by MICROTILE_ROWS:
        for i in range(MICROTILE_ROWS):
            for k in range(width):
                residuals[i * MICROTILE_WIDTH + k] = (
                    load_double(betas + k * LANES) - broadcast(y[first_row + i])
                )
        for j in range(1, p):
            for k in range(width):
                coefficients[k] = load_double(betas + j * args.leading_dimension + k * LANES)
            for i in range(MICROTILE_ROWS):
                entry = broadcast(tile[(first_row + i) * tile_stride + j])
                for k in range(width):
                    residuals[i * MICROTILE_WIDTH + k] += entry * coefficients[k]
        _count_microtile(
            rule, target_index, residuals, losses + first_row * MICROTILE_WIDTH, counts,
            height=MICROTILE_ROWS, width=width, is_single_target=is_single_target,
        )


cdef inline void _count_sparse_rows(
    const CountArgs* args, const InlierRule* rule, Py_ssize_t target_index, const double* betas,
    Py_ssize_t start, const double* y, Py_ssize_t row_count, vec* losses, lane_mask* counts,
    int width,
) noexcept nogil:
    cdef const DesignView* z = rule.z
    cdef vec[MICROTILE_WIDTH] residuals
    cdef Py_ssize_t i, j
    cdef int k
    for i in range(row_count):
        for k in range(width):
            residuals[k] = load_double(betas + k * LANES) - broadcast(y[i])
        for j in range(z.row_pointers[start + i], z.row_pointers[start + i + 1]):
            for k in range(width):
                residuals[k] += broadcast((<const double*>z.values)[j]) * load_double(
                    betas + z.column_indices[j] * args.leading_dimension + k * LANES
                )
        _count_microtile(
            rule, target_index, residuals, losses + i * MICROTILE_WIDTH, counts, height=1,
            width=width, is_single_target=rule.target_count == 1,
        )


cdef inline void _count_tile(
    const CountArgs* args, Py_ssize_t first_vector, const double* tile, Py_ssize_t start,
    Py_ssize_t row_count, vec* losses, lane_mask* total_counts, int width,
) noexcept nogil:
    """Add the inliers among up to TILE_ROWS rows to `total_counts`, for `width` vectors of fits."""
    cdef InlierRule rule = args.rule
    cdef lane_mask[MICROTILE_WIDTH] counts
    cdef double[TILE_ROWS] padded_y
    cdef const double* betas
    cdef const double* y
    cdef Py_ssize_t target_index, i
    cdef int k
    for k in range(width):
        counts[k] = total_counts[first_vector + k]
    for target_index in range(rule.target_count):
        betas = (
            args.packed_betas + target_index * rule.z.p * args.leading_dimension
            + first_vector * LANES
        )
        y = _get_target_values(&rule, target_index, start)
        if row_count % MICROTILE_ROWS:
            # A padding row has a NaN loss, so it is never an inlier.
            for i in range(TILE_ROWS):
                padded_y[i] = y[i] if i < row_count else NAN
            y = padded_y
        if rule.z.row_pointers:
            _count_sparse_rows(
                args, &rule, target_index, betas, start, y, row_count, losses, counts, width
            )
        elif rule.target_count == 1:  # A constant flag frees registers for the residuals.
            _count_dense_rows(
                args, &rule, 0, betas, tile, y, row_count, losses, counts, width,
                is_single_target=True,
            )
        else:
            _count_dense_rows(
                args, &rule, target_index, betas, tile, y, row_count, losses, counts, width,
                is_single_target=False,
            )
    for k in range(width):
        total_counts[first_vector + k] = counts[k]


cdef void _count_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    """Write each fit's inlier count."""
    cdef const CountArgs* args = <CountArgs*>raw_args
    cdef const DesignView* z = args.rule.z
    cdef lane_mask* counts = <lane_mask*>chunk.scratch
    cdef vec* losses = <vec*>(chunk.scratch + args.leading_dimension)
    cdef double* tile = <double*>(losses + TILE_ROWS * MICROTILE_WIDTH)
    cdef Py_ssize_t[TILE_ROWS] row_indices
    cdef Py_ssize_t tile_stride = _get_tile_stride(z), start, row_count, k
    for k in range(args.vector_count):
        counts[k] = create_zero_counts()
    fill(tile, 0, TILE_ROWS * tile_stride)
    for start from args.first_row + chunk.start <= start < args.first_row + chunk.stop by TILE_ROWS:
        row_count = min(TILE_ROWS, args.first_row + chunk.stop - start)
        if not z.row_pointers:
            for k in range(row_count):
                row_indices[k] = start + k
            read_rows(z, row_indices, row_count, tile, tile_stride)
        for k from 0 <= k < args.vector_count by MICROTILE_WIDTH:
            # A constant `width` lets the compiler unroll the loops.
            if args.vector_count - k == 1:
                _count_tile(args, k, tile, start, row_count, losses, counts, width=1)
            elif args.vector_count - k == 2:
                _count_tile(args, k, tile, start, row_count, losses, counts, width=2)
            else:
                _count_tile(args, k, tile, start, row_count, losses, counts, width=MICROTILE_WIDTH)
    for k in range(args.vector_count * LANES):
        chunk.sums[k] = get_lane_count(counts[k // LANES], k % LANES)
