"""Fewer threads while they lose time, as they do if other work competes for the cores.

A parallel region ends in a barrier. If the system deschedules one thread, the others wait for a
time slice, which is longer than a whole mid-size fit. No rule on the input's size can predict that,
so each region measures its gain: the time of its work minus its elapsed time.
"""

from libc.stdlib cimport atoi, getenv

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #else
    #define omp_get_wtime() 0.0
    #define omp_get_num_procs() 1
    #endif
    """
    double get_seconds "omp_get_wtime"()
    int omp_get_num_procs()
    # Concurrent regions may lose each other's updates, which only delays a backoff.
    ctypedef double atomic_double "_Atomic double"

# Gains offset later losses up to this many seconds, so that one stall does not cause a backoff.
cdef double MAX_BALANCE = 10e-3
cdef double MAX_DEFICIT = 1e-3
# A backoff lasts at least this multiple of the deficit, so the retries cost about 2% of the time.
cdef double BACKOFF_FACTOR = 50
# A retry also has a cost that no region measures: the workers spin for milliseconds afterwards, on
# cores that other work needs. Each backoff is therefore longer than the last, until the balance is
# full again.
cdef double BACKOFF_GROWTH = 4
cdef double MAX_BACKOFF_SECONDS = 1

cdef struct Backoff:
    atomic_double balance
    atomic_double thread_limit  # It applies until `deadline`.
    atomic_double deadline
    atomic_double duration      # Of the last backoff, or 0 if the threads have gained since.

cdef Backoff process_backoff
# More threads than processors always lose time, so an explicit request for them is followed.
cdef const char* requested_count = getenv("OMP_NUM_THREADS")
cdef bint is_backoff_enabled = not requested_count or atoi(requested_count) <= omp_get_num_procs()


cdef inline int limit_thread_count(Backoff* backoff, int thread_count, double now) noexcept nogil:
    return min(thread_count, <int>backoff.thread_limit) if now < backoff.deadline else thread_count


cdef void record_gain(Backoff* backoff, double gain, int thread_count, double now) noexcept nogil:
    """Add a region's gain to the balance, and halve its `thread_count` if that is in deficit."""
    cdef double balance = backoff.balance + gain, deadline = backoff.deadline
    cdef double duration = backoff.duration
    if balance < -MAX_DEFICIT:
        backoff.thread_limit = max(1, thread_count // 2)
        duration = max(BACKOFF_FACTOR * -balance, BACKOFF_GROWTH * duration)
        backoff.duration = duration = min(duration, MAX_BACKOFF_SECONDS)
        backoff.deadline = max(now, deadline) + duration
        balance = 0
    elif balance >= MAX_BALANCE and now >= deadline:
        backoff.duration = 0
    backoff.balance = min(balance, MAX_BALANCE)
