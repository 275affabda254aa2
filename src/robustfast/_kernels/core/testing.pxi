"""Python entry points for the tests of the parallel loops."""

cdef struct TraceArgs:
    const double* values
    Py_ssize_t* visit_counts
    Py_ssize_t* chunk_starts


def run_parallel_reduce(
    values, visit_counts, chunk_starts, double row_cost, Py_ssize_t grain_size, int thread_count
):
    """Return the maximum and the sum of `values`. Record each row's visits and chunk start."""
    cdef Py_ssize_t n = len(values)
    process_backoff.deadline = 0
    cdef Arena arena = Arena(thread_count)
    cdef TraceArgs args = TraceArgs(
        arena.borrow_doubles(values, n), arena.borrow_indices(visit_counts, n),
        arena.borrow_indices(chunk_starts, n),
    )
    cdef double* totals = parallel_reduce(
        &arena.workspace, _trace_chunk, &args, n, row_cost, sum_count=2, scratch_size=0,
        maximum_count=1, grain_size=grain_size,
    )
    return totals[0], totals[1]


def run_backoff(regions, int thread_count):
    """Return the thread count of each region, given its time and its gain if it is parallel."""
    cdef Backoff backoff
    backoff.balance = backoff.deadline = backoff.duration = 0
    thread_counts = []
    for now, gain in regions:
        thread_counts.append(limit_thread_count(&backoff, thread_count, now))
        if thread_counts[len(thread_counts) - 1] > 1:
            record_gain(&backoff, gain, limit_thread_count(&backoff, thread_count, now), now)
    return thread_counts


def run_parallel_for(visit_counts, int thread_count):
    """Increment `visit_counts[i]` for each callback with index i."""
    cdef Py_ssize_t n = len(visit_counts)
    process_backoff.deadline = 0
    cdef Arena arena = Arena()
    parallel_for(_count_visit, arena.borrow_indices(visit_counts, n), n, thread_count)


cdef void _trace_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef TraceArgs* args = <TraceArgs*>raw_args
    cdef Py_ssize_t i
    for i in range(chunk.start, chunk.stop):
        args.visit_counts[i] += 1
        args.chunk_starts[i] = chunk.start
        chunk.sums[0] = args.values[i] if i == chunk.start else max(chunk.sums[0], args.values[i])
        chunk.sums[1] += args.values[i]


cdef void _count_visit(void* visit_counts, Py_ssize_t index) noexcept nogil:
    (<Py_ssize_t*>visit_counts)[index] += 1
