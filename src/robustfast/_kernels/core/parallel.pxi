"""The parallel loops. Their results do not depend on the thread count."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, isfinite

from robustfast._kernels.core.simd cimport asum, axpy, copy, fill, round_up

cdef extern from "Python.h":
    int run_signal_handlers "PyErr_CheckSignals"() noexcept

# Costs count multiply-adds on streamed data, of which about five take a nanosecond.
cdef double MIN_CHUNK_COST = 1e5
# Merging must remain a small fraction of the cost of a chunk.
cdef double MIN_CHUNK_COST_PER_SUM = 128
# Less work than this does not amortize the wake-up of the threads.
cdef double MIN_PARALLEL_COST = 3e5
# Chunks run in batches, with a merge and a signal poll after each. These limits per thread bound
# the latency of Ctrl-C, and keep the partial sums in the cache.
cdef double MAX_BATCH_COST = 1e8
cdef Py_ssize_t MAX_BATCH_SUM_COUNT = 1 << 15
# A signal check acquires the GIL, so it runs only after this cost, about 20 ms of CPU time.
cdef double SIGNAL_CHECK_COST = 1e8
# This accounts for the serial work around a reduction, so that tiny ones also lead to a check.
cdef double REDUCTION_OVERHEAD_COST = 1e4
# A chunk that takes longer than both of these was descheduled, so the excess is not work.
cdef double MIN_STALL_SECONDS = 5e-4
cdef double STALL_SECONDS_PER_COST = 2e-9

cdef enum:
    DOUBLES_PER_CACHE_LINE = CACHE_LINE_SIZE // 8
    CHUNK_COUNT_MULTIPLE = 16  # The usual thread counts then divide the chunks evenly.
    # A backoff can end long before the tasks do, so it is read again after this many per thread.
    BACKOFF_TASK_COUNT = 32

ctypedef void (*RegionCallback)(void* raw_args, Py_ssize_t index, int thread_index) noexcept nogil

cdef struct ChunkBatch:
    ChunkCallback callback
    void* raw_args
    Py_ssize_t first_row, row_count, chunk_size, sum_count, sum_stride, scratch_stride
    bint has_scratch_per_chunk
    double* sums
    double* scratch

cdef struct IndexLoop:
    IndexCallback callback
    void* raw_args


cdef double* parallel_reduce(
    Workspace* workspace, ChunkCallback callback, void* raw_args, Py_ssize_t row_count,
    double row_cost, Py_ssize_t sum_count=0, Py_ssize_t scratch_size=0, Py_ssize_t maximum_count=0,
    Py_ssize_t grain_size=BLOCK_SIZE,
) except NULL nogil:
    # The chunk boundaries fix the order of summation, so they must not use the thread count.
    cdef double cost = row_count * row_cost
    cdef double min_chunk_cost = max(MIN_CHUNK_COST, MIN_CHUNK_COST_PER_SUM * sum_count)
    cdef int thread_count = workspace.thread_count if cost >= MIN_PARALLEL_COST else 1
    # Strides of whole cache lines prevent false sharing.
    cdef Py_ssize_t sum_stride = round_up(sum_count, DOUBLES_PER_CACHE_LINE)
    cdef Py_ssize_t scratch_stride = round_up(scratch_size, DOUBLES_PER_CACHE_LINE)
    cdef Py_ssize_t chunk_count = 1, chunk_size = row_count, batch_size = 1
    if cost >= 2 * min_chunk_cost:  # A small reduction is faster than these divisions.
        chunk_count = <Py_ssize_t>(cost / min_chunk_cost)
        chunk_count = round_up(
            chunk_count, CHUNK_COUNT_MULTIPLE if chunk_count > CHUNK_COUNT_MULTIPLE // 2 else 2
        )
        chunk_size = round_up(max(1, round_up(row_count, chunk_count) // chunk_count), grain_size)
        chunk_count = max(1, round_up(row_count, chunk_size) // chunk_size)
        batch_size = min(chunk_count, thread_count * <Py_ssize_t>max(1, min(
            MAX_BATCH_COST / (chunk_size * row_cost), MAX_BATCH_SUM_COUNT // (sum_stride + 1)
        )))

    # The buffer holds the totals, the sums of each chunk of a batch, and each thread's scratch.
    cdef Py_ssize_t slot_count = 1 if chunk_count == 1 else 1 + batch_size
    cdef Py_ssize_t scratch_count = min(thread_count, chunk_count)
    cdef Py_ssize_t buffer_size = slot_count * sum_stride + scratch_count * scratch_stride + 1
    if buffer_size > workspace.buffer_size:
        _free_buffer(workspace)
        workspace.buffer = <double*>_push_block(
            &workspace.buffer_block, buffer_size * sizeof(double)
        )
        workspace.buffer_size = buffer_size
    cdef double* totals = workspace.buffer
    cdef double* partial_sums = totals + sum_stride
    cdef double* scratch = totals + slot_count * sum_stride

    cdef ChunkBatch batch = ChunkBatch(
        callback, raw_args, 0, row_count, chunk_size, sum_count, sum_stride, scratch_stride,
        scratch_count == chunk_count, partial_sums, scratch,
    )
    cdef double stall_seconds = STALL_SECONDS_PER_COST * chunk_size * row_cost
    cdef Py_ssize_t batch_start = 0, batch_chunk_count, k
    if cost < MIN_CHUNK_COST:
        # Reacquiring the GIL could take longer than the work itself.
        _run_chunk(callback, raw_args, 0, row_count, totals, sum_count, scratch)
    elif chunk_count == 1:
        with nogil:
            _run_chunk(callback, raw_args, 0, row_count, totals, sum_count, scratch)
    while chunk_count > 1 and batch_start < chunk_count:
        batch_chunk_count = min(batch_size, chunk_count - batch_start)
        with nogil:
            batch.first_row = batch_start * chunk_size
            _run_region(
                _run_batch_chunk, &batch, batch_chunk_count, thread_count, is_dynamic=False,
                max_task_seconds=max(MIN_STALL_SECONDS, stall_seconds),
            )
            for k in range(batch_chunk_count):
                if batch_start + k == 0:
                    copy(totals, partial_sums, sum_count)
                else:
                    _merge_sums(totals, partial_sums + k * sum_stride, sum_count, maximum_count)
        batch_start += batch_chunk_count
        _poll_signals(workspace, batch_chunk_count * chunk_size * row_cost)
    _poll_signals(workspace, REDUCTION_OVERHEAD_COST + (cost if chunk_count == 1 else 0))
    if not isfinite(asum(totals, sum_count)):
        with gil:
            raise FloatingPointError("A sum over the rows is not finite.")
    return totals


cdef void parallel_for(
    IndexCallback callback, void* raw_args, Py_ssize_t count, int thread_count
) noexcept nogil:
    cdef IndexLoop loop = IndexLoop(callback, raw_args)
    _run_region(_run_index, &loop, count, thread_count, is_dynamic=True, max_task_seconds=INFINITY)


cdef void _run_region(
    RegionCallback callback, void* raw_args, Py_ssize_t count, int thread_count, bint is_dynamic,
    double max_task_seconds,
) noexcept nogil:
    """Run `count` tasks on the threads that the backoff allows, and record the gain.

    The team keeps its size even for fewer tasks, because GNU OpenMP would end the surplus threads
    and create them again for the next region.
    """
    cdef double start = get_seconds() if thread_count > 1 else 0, work = 0
    cdef Py_ssize_t k
    thread_count = limit_thread_count(&process_backoff, thread_count, start)
    if min(thread_count, count) <= 1:
        for k in range(count):
            callback(raw_args, k, 0)
        return
    if is_dynamic:
        for k in prange(count, num_threads=thread_count, schedule="dynamic"):
            work += min(_time_task(callback, raw_args, k, threadid()), max_task_seconds)
    else:  # Each thread keeps its rows in its cache from one region to the next.
        for k in prange(count, num_threads=thread_count, schedule="static"):
            work += min(_time_task(callback, raw_args, k, threadid()), max_task_seconds)
    _record_region(start, work, thread_count)


cdef void _record_region(double start, double work_seconds, int thread_count) noexcept nogil:
    cdef double now = get_seconds()
    if is_backoff_enabled and thread_count > 1:
        record_gain(&process_backoff, work_seconds - (now - start), thread_count, now)


cdef inline double _time_task(
    RegionCallback callback, void* raw_args, Py_ssize_t index, int thread_index
) noexcept nogil:
    cdef double start = get_seconds()
    callback(raw_args, index, thread_index)
    return get_seconds() - start


cdef void _run_batch_chunk(void* raw_args, Py_ssize_t index, int thread_index) noexcept nogil:
    cdef const ChunkBatch* batch = <ChunkBatch*>raw_args
    cdef Py_ssize_t start = batch.first_row + index * batch.chunk_size
    cdef Py_ssize_t scratch_index = index if batch.has_scratch_per_chunk else thread_index
    _run_chunk(
        batch.callback, batch.raw_args, start, min(start + batch.chunk_size, batch.row_count),
        batch.sums + index * batch.sum_stride, batch.sum_count,
        batch.scratch + scratch_index * batch.scratch_stride,
    )


cdef void _run_index(void* raw_args, Py_ssize_t index, int thread_index) noexcept nogil:
    cdef const IndexLoop* loop = <IndexLoop*>raw_args
    loop.callback(loop.raw_args, index)


cdef int run_parallel_tasks(
    TaskCallback callback, void* raw_args, Py_ssize_t count, int thread_count
) except -1:
    thread_count = thread_count if count > 1 else 1
    cdef list arenas = [Arena() for _ in range(thread_count)]
    cdef Arena arena = Arena()
    workspaces = <Workspace**>arena.allocate_bytes(thread_count * sizeof(Workspace*))
    cdef Py_ssize_t first = 0, stop, k
    cdef double start, task_start, work
    cdef int team_size
    for k in range(thread_count):
        workspaces[k] = &(<Arena>arenas[k]).workspace
    while first < count:
        start, work = get_seconds(), 0
        team_size = limit_thread_count(&process_backoff, thread_count, start)
        stop = min(count, first + team_size * BACKOFF_TASK_COUNT)
        stop = count if team_size == thread_count else stop
        for k in prange(first, stop, nogil=True, num_threads=team_size, schedule="dynamic"):
            task_start = get_seconds()
            callback(raw_args, k, workspaces[threadid()])
            release_blocks(workspaces[threadid()], mark=NULL)
            work += get_seconds() - task_start
        _record_region(start, work, team_size)
        first = stop
    return 0


cdef inline int _poll_signals(Workspace* workspace, double cost) except -1 nogil:
    if workspace.is_interrupted:
        workspace.is_interrupted = False
        return -1
    workspace.unchecked_cost += cost
    if workspace.unchecked_cost < SIGNAL_CHECK_COST or threadid() > 0:
        return 0
    workspace.unchecked_cost = 0
    return check_signals()


cdef bint poll_interrupt(Workspace* workspace, double* unchecked_cost, double cost) noexcept nogil:
    unchecked_cost[0] += cost
    # Handlers run only on the calling thread, where the exception stays set after the region.
    if unchecked_cost[0] >= SIGNAL_CHECK_COST and threadid() == 0 and not workspace.is_interrupted:
        unchecked_cost[0] = 0
        with gil:
            if run_signal_handlers():
                workspace.is_interrupted = True
    return workspace.is_interrupted


cdef int check_signals() except -1 nogil:
    with gil:
        return PyErr_CheckSignals()


cdef inline void _run_chunk(
    ChunkCallback callback, void* raw_args, Py_ssize_t start, Py_ssize_t stop,
    double* sums, Py_ssize_t sum_count, double* scratch,
) noexcept nogil:
    fill(sums, 0, sum_count)
    callback(raw_args, Chunk(start, stop, sums, scratch))


cdef inline void _merge_sums(
    double* totals, const double* sums, Py_ssize_t sum_count, Py_ssize_t maximum_count
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(maximum_count):
        totals[j] = max(totals[j], sums[j])
    axpy(totals + maximum_count, 1, sums + maximum_count, sum_count - maximum_count)
