"""The loops over the slices."""

cdef enum:
    # Up to this length, sorting in lanes is faster than selection in each slice.
    MAX_SORTED_LENGTH = 128 * LANES
    # A tile costs the same however few slices it has, so a few long slices use selection.
    MAX_LENGTH_PER_SLICE = 64
    # A task has about this many values, which amortize the allocation of its buffers.
    TASK_SIZE = 1 << 15
    # Slices of this length are divided among the threads, so that only one is copied at a time.
    MIN_THREADED_LENGTH = 1 << 18

cdef double COPY_COST = 5

cdef struct ReductionArgs:
    Stack stack
    Options options
    bint propagates_nan
    const double* centers  # One for each slice, or NULL.
    char* out  # A matrix with one row for each output and one column for each slice.
    bint is_output_float32
    Py_ssize_t slices_per_task
    Offset* point_offsets
    atomic_bint has_invalid_value, has_empty_slice


def reduce_slices(
    cnp.ndarray values, cnp.ndarray mask, int kept_axis_count, Statistic statistic,
    int thread_count, *, bint is_output_float32=False, centers=None, bint omits_nan=False,
    double proportion=0, double tuning_constant=0, bint counts_only_inliers=False,
    double sigma_lower=0, double sigma_upper=0, double ddof=0, Py_ssize_t max_iterations=0,
    bint uses_mean=False, bint uses_mad=False, bint is_cumulative=False,
):
    """Compute `statistic` over all axes but the first `kept_axis_count`.

    `values` is a float32 or float64 array, and `mask` is None or a bool array of its shape.
    Clipping omits NaN and infinity. For the other statistics only NaN is invalid, and it gives NaN
    unless `omits_nan`. `Options` describes the other keywords.

    Return a matrix with a row for each output and a column for each slice, whether any unmasked
    value is invalid, and whether any slice has no value left.
    """
    cdef Arena arena = Arena(thread_count)
    cdef ReductionArgs args
    cdef bint is_clipping = statistic == CLIPPED_MOMENTS or statistic == CLIP_BOUNDS
    _describe_stack(&args.stack, values, mask, kept_axis_count)
    cdef Py_ssize_t n = args.stack.points.size, slice_count = args.stack.slices.size, i
    cdef cnp.npy_intp[2] shape = [_get_output_count(statistic), slice_count]
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(
        2, shape, cnp.NPY_FLOAT if is_output_float32 else cnp.NPY_DOUBLE, 0
    )
    if n == 0 or slice_count == 0:
        out.fill(NAN)
        return out, False, slice_count > 0
    args.stack.max_magnitude = DBL_MAX if is_clipping else INFINITY
    args.options = Options(
        statistic, proportion, tuning_constant, counts_only_inliers, sigma_lower, sigma_upper, ddof,
        max_iterations, uses_mean, uses_mad, is_cumulative,
    )
    args.propagates_nan = not (omits_nan or is_clipping)
    args.centers = NULL if centers is None else arena.borrow_doubles(centers, slice_count)
    args.out, args.is_output_float32 = cnp.PyArray_BYTES(out), is_output_float32
    args.has_invalid_value = args.has_empty_slice = False
    if n <= min(MAX_SORTED_LENGTH, MAX_LENGTH_PER_SLICE * (slice_count - 1)):
        args.point_offsets = <Offset*>arena.allocate_bytes(n * sizeof(Offset))
        for i in range(n):
            _locate_run(&args.stack.points, i, args.point_offsets + i)
        parallel_reduce(
            &arena.workspace, _reduce_tiles, &args, slice_count, row_cost=40 + 2 * n * log2(n),
            sum_count=0, scratch_size=n * TILE_WIDTH, maximum_count=0, grain_size=TILE_WIDTH,
        )
    elif n >= MIN_THREADED_LENGTH or n * slice_count <= TASK_SIZE or slice_count == 1:
        args.slices_per_task = slice_count
        with nogil:
            _reduce_long_slices(&args, 0, &arena.workspace)
    else:
        args.slices_per_task = max(1, TASK_SIZE // n)
        run_parallel_tasks(
            _reduce_long_slices, &args, (slice_count - 1) // args.slices_per_task + 1, thread_count
        )
    return out, <bint>args.has_invalid_value, <bint>args.has_empty_slice


cdef inline int _reduce_sample(
    ReductionArgs* args, const Sample* sample, vec masked_counts, vec invalid_counts,
    Py_ssize_t first_slice, Py_ssize_t slice_count,
) except -1 nogil:
    """Write the outputs of `slice_count` <= LANES slices."""
    cdef vec[MAX_OUTPUT_COUNT] results
    cdef double[LANES] lanes
    cdef vec center, zero = broadcast(0), count = broadcast(sample.n)
    cdef Py_ssize_t index, k, lane
    if is_any_positive(masked_counts + invalid_counts):
        invalid_counts = _exclude_masked(&args.stack, invalid_counts, masked_counts)
        count -= masked_counts if args.propagates_nan else masked_counts + invalid_counts
        # Reading first keeps the cache line shared between the threads.
        if not args.has_invalid_value and is_any_positive(invalid_counts):
            args.has_invalid_value = True
        if not args.has_empty_slice and is_any_positive(1 - count):
            args.has_empty_slice = True
        if args.propagates_nan:
            count = mask_equal(invalid_counts, zero, count)
    if args.centers:
        for lane in range(LANES):
            lanes[lane] = args.centers[first_slice + min(lane, slice_count - 1)]
        center = load_double(lanes)
    _compute_statistic(sample, &args.options, count, &center if args.centers else NULL, results)
    for k in range(_get_output_count(args.options.statistic)):
        index = k * args.stack.slices.size + first_slice
        # Adding 0 turns -0 into 0, since the order of equal values is arbitrary.
        store(lanes, results[k] + 0.0)
        if slice_count == LANES and args.is_output_float32:
            store_float(<float*>args.out + index, load_double(lanes))
        elif slice_count == LANES:
            store(<double*>args.out + index, load_double(lanes))
        else:
            for lane in range(slice_count):
                if args.is_output_float32:
                    (<float*>args.out)[index + lane] = <float>lanes[lane]
                else:
                    (<double*>args.out)[index + lane] = lanes[lane]
    return 0


cdef void _reduce_tiles(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ReductionArgs* args = <ReductionArgs*>raw_args
    cdef Py_ssize_t first, slice_count, j
    cdef double[TILE_WIDTH] masked_counts, invalid_counts
    cdef double* tile = chunk.scratch
    cdef Sample sample
    sample.n = args.stack.points.size
    for first from chunk.start <= first < chunk.stop by TILE_WIDTH:
        slice_count = min(TILE_WIDTH, chunk.stop - first)
        _load_tile(
            &args.stack, args.point_offsets, first, slice_count, tile, masked_counts, invalid_counts
        )
        if _uses_ranks(&args.options):
            sort_columns(tile, sample.n, TILE_WIDTH)
        for j from 0 <= j < slice_count by LANES:
            sample.rows = tile + j
            _reduce_sample(  # Only a long slice can raise.
                args, &sample, load_double(masked_counts + j), load_double(invalid_counts + j),
                first + j, min(LANES, slice_count - j),
            )


cdef int _reduce_long_slices(void* raw_args, Py_ssize_t task, Workspace* workspace) except -1 nogil:
    cdef ReductionArgs* args = <ReductionArgs*>raw_args
    cdef const Stack* stack = &args.stack
    cdef Py_ssize_t n = stack.points.size, first = task * args.slices_per_task, index
    cdef vec zero = broadcast(0), limit = broadcast(stack.max_magnitude)
    cdef SliceCopyArgs copy_args = SliceCopyArgs(stack, Offset(0, 0), out=NULL)
    cdef const double* counts
    cdef Sums sums
    cdef Sample sample
    sample.n, sample.rows, sample.workspace = n, NULL, workspace
    sample.selection = create_selection_workspace(workspace, n)
    for index in range(first, min(first + args.slices_per_task, stack.slices.size)):
        _locate_run(&stack.slices, index, &copy_args.offset)
        if not stack.mask and stack.points.last_axis == 0 and _is_contiguous(stack, &stack.points):
            sample.values = VectorView(stack.values + copy_args.offset.value, n, stack.is_float32)
            _sum_terms(&sample, POWERS, Terms(-limit, limit, zero, zero), &sums)
            if get_first_lane(sums.count) == n:
                _reduce_sample(args, &sample, zero, zero, index, slice_count=1)
                continue
        if not copy_args.out:
            copy_args.out = allocate_doubles(workspace, n + LANES)
        counts = parallel_reduce(
            workspace, _copy_slice_chunk, &copy_args, n, COPY_COST, sum_count=2
        )
        sample.values = VectorView(copy_args.out, n, is_float32=False)
        _reduce_sample(args, &sample, broadcast(counts[0]), broadcast(counts[1]), index, 1)
    return 0
