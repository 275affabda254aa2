cimport numpy as cnp

cdef extern from *:
    ctypedef bint atomic_bint "_Atomic int"

# Why a solver stopped.
cpdef enum Status:
    CONVERGED
    ITERATION_LIMIT
    STALLED          # It made no more progress, before the iteration limit.
    UNBOUNDED        # The objective decreases without limit along some direction.


# workspace.pxi

cdef enum:
    CACHE_LINE_SIZE = 64

cdef struct MemoryBlock:
    MemoryBlock* previous

# The memory and the threads that a computation may use. One thread calls its functions at a time.
# All fields but `thread_count` start at 0.
cdef struct Workspace:
    int thread_count
    MemoryBlock* last_block    # The top of the stack of allocations.
    MemoryBlock* buffer_block  # It holds `buffer`, the sums and scratch of `parallel_reduce`.
    double* buffer
    Py_ssize_t buffer_size
    double unchecked_cost      # The cost of the reductions since the last check for signals.
    atomic_bint is_interrupted  # Set by `poll_interrupt`, which leaves the exception pending.

# Return a block that is aligned to a cache line, or raise MemoryError. `allocate_struct` and
# `allocate_zeros` zero it. It has no usable padding: AddressSanitizer reports any access past the
# requested size, so a caller whose vector loads overrun the data must request the excess.
cdef void* allocate_bytes(Workspace* workspace, Py_ssize_t byte_count) except NULL nogil
cdef void* allocate_struct(Workspace* workspace, Py_ssize_t byte_count) except NULL nogil
cdef double* allocate_doubles(Workspace* workspace, Py_ssize_t n) except NULL nogil
cdef double* allocate_zeros(Workspace* workspace, Py_ssize_t n) except NULL nogil
cdef Py_ssize_t* allocate_indices(Workspace* workspace, Py_ssize_t n) except NULL nogil
# Free the blocks that were allocated since `workspace.last_block` was `mark`.
cdef void release_blocks(Workspace* workspace, MemoryBlock* mark) noexcept nogil


# arena.pxi

# The owner of a workspace and of references to arrays, which stay valid for its lifetime.
# Python-facing classes that store raw pointers derive from it.
cdef class Arena:
    cdef Workspace workspace
    cdef list references

    # These allocate from `workspace`.
    cdef void* allocate_bytes(self, Py_ssize_t byte_count) except NULL
    cdef double* allocate_doubles(self, Py_ssize_t n) except NULL
    cdef double* allocate_zeros(self, Py_ssize_t n) except NULL
    cdef Py_ssize_t* allocate_indices(self, Py_ssize_t n) except NULL

    # Return the data of `array` and keep a reference to it. Raise TypeError unless it is aligned,
    # C-contiguous and has `n` elements of the right type. Writability is not checked.
    cdef void* borrow(self, array, int type_number, Py_ssize_t n) except NULL
    cdef double* borrow_doubles(self, array, Py_ssize_t n) except NULL
    cdef Py_ssize_t* borrow_indices(self, array, Py_ssize_t n) except NULL
    # Return a writable array view of `values[:n]` that keeps this arena alive.
    cdef cnp.ndarray create_view(self, double* values, Py_ssize_t n)


# Return a new float64 array of `n` zeros.
cdef cnp.ndarray create_vector(Py_ssize_t n)
# Return a new float64 array that holds `values[:n]`.
cdef cnp.ndarray copy_to_array(const double* values, Py_ssize_t n)
# Copy `array`, which is checked as by `Arena.borrow_doubles`, to `out[:n]`.
cdef int copy_from_array(double* out, array, Py_ssize_t n) except -1


# parallel.pxi

cdef enum:
    # The number of rows that kernels process at once, in buffers on the stack.
    BLOCK_SIZE = 128

cdef struct Chunk:
    Py_ssize_t start, stop
    double* sums     # Output: `sum_count` accumulators, which are 0 on entry.
    double* scratch  # `scratch_size` uninitialized values, private to the thread.

ctypedef void (*ChunkCallback)(void* raw_args, Chunk chunk) noexcept nogil

# Call `callback` on chunks that partition `row_count` rows, and return their merged sums, which are
# valid until the next reduction on `workspace`.
#
# `row_cost` estimates the multiply-adds per row, and determines the chunk and thread counts. Chunks
# start at multiples of `grain_size` (default BLOCK_SIZE). The first `maximum_count` of the
# `sum_count` accumulators are merged by maximum and the others by addition. The other optional
# arguments default to 0. The result has the same bits for any thread count.
#
# If the caller holds the GIL, it is released unless the total cost is small. It is acquired only to
# check for signals, about every 20 ms, and to raise FloatingPointError if a sum is not finite.
cdef double* parallel_reduce(
    Workspace* workspace, ChunkCallback callback, void* raw_args, Py_ssize_t row_count,
    double row_cost, Py_ssize_t sum_count=*, Py_ssize_t scratch_size=*, Py_ssize_t maximum_count=*,
    Py_ssize_t grain_size=*,
) except NULL nogil

# For a chunk callback that can run for long: add `cost` to the callback's own `unchecked_cost`, and
# return whether a signal handler has raised. It must then return, and `parallel_reduce` raises.
cdef bint poll_interrupt(Workspace* workspace, double* unchecked_cost, double cost) noexcept nogil

ctypedef void (*IndexCallback)(void* raw_args, Py_ssize_t index) noexcept nogil

# Call `callback(raw_args, i)` once for each 0 <= i < `count`, in any order, with no reduction.
cdef void parallel_for(
    IndexCallback callback, void* raw_args, Py_ssize_t count, int thread_count
) noexcept nogil

ctypedef int (*TaskCallback)(void* raw_args, Py_ssize_t index, Workspace* workspace) except -1 nogil

# Like `parallel_for`, for tasks that allocate or raise. It releases the GIL. Each thread has a
# single-threaded workspace, which is emptied after each task. An exception cancels the other tasks.
cdef int run_parallel_tasks(
    TaskCallback callback, void* raw_args, Py_ssize_t count, int thread_count
) except -1

# Acquire the GIL and run the pending signal handlers, which may raise KeyboardInterrupt.
cdef int check_signals() except -1 nogil
