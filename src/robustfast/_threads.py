"""The number of threads that a kernel may use. The kernels themselves run small inputs serially."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

lazy import joblib

from robustfast._fork import HAS_INHERITED_OPENMP
from robustfast._kernels import cpu

_UNLIMITED = 1 << 30

_context_thread_limit = ContextVar("context_thread_limit", default=_UNLIMITED)


def _read_fixed_limit() -> int | None:
    """Return the limit that replaces the core count, or None."""
    if HAS_INHERITED_OPENMP:
        return 1
    value = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    # OpenMP has missed the variable if another library, such as torch, loaded it before it was set.
    if value.isdecimal() and 0 < int(value) < cpu.get_openmp_max_threads():
        return int(value)
    return _UNLIMITED if value or cpu.has_bound_threads() else None


_fixed_limit = _read_fixed_limit()

# A forked child has no workers, and GNU OpenMP would wait for them forever.
if hasattr(os, "register_at_fork") and not HAS_INHERITED_OPENMP:
    os.register_at_fork(before=cpu.stop_openmp_threads)


@cache
def _count_cores(processor_count: int) -> int:
    """Return the physical cores within the CPU affinity and quota, once for each affinity size."""
    return min(processor_count, int(joblib.cpu_count(only_physical_cores=True)))


def get_thread_count() -> int:
    """Return the current thread limit, which `threadpoolctl` or the affinity can change."""
    limit = _fixed_limit or _count_cores(cpu.count_processors())
    return min(cpu.get_openmp_max_threads(), limit, _context_thread_limit.get())


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit the kernels to an estimator's `n_jobs` threads. None keeps the current limit."""
    limit = _context_thread_limit.get() if n_jobs is None else joblib.effective_n_jobs(n_jobs)
    token = _context_thread_limit.set(limit)
    try:
        yield
    finally:
        _context_thread_limit.reset(token)
