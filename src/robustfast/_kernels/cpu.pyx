"""Detection of CPU features and OpenMP support. This module is built for the baseline level."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) (__builtin_cpu_supports(feature) != 0)
    #else
    #define HAS(feature) 0
    #endif
    #ifdef _OPENMP
    #include <omp.h>
    #define OPENMP_DATE _OPENMP
    #define STOP_THREADS() omp_pause_resource_all(omp_pause_soft)
    #else
    #define OPENMP_DATE 0
    #define STOP_THREADS()
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 1
    #define omp_get_proc_bind() 0
    #endif
    """
    bint HAS_AVX2 'HAS("x86-64-v3")', HAS_AVX512 'HAS("x86-64-v4")'
    int OPENMP_DATE
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_proc_bind()
    void STOP_THREADS() nogil


def get_supported_levels():
    """Return the CPU levels that this processor supports, in ascending order."""
    return ("baseline", "avx2", "avx512")[:1 + HAS_AVX2 + (HAS_AVX2 and HAS_AVX512)]


def get_openmp_version():
    """Return the date of the compiler's OpenMP standard as yyyymm, or 0 in a serial build."""
    return OPENMP_DATE


def get_openmp_max_threads():
    return omp_get_max_threads()


def count_processors():
    """Return the number of CPUs that this thread's OpenMP team may use now."""
    return omp_get_num_procs()


def has_bound_threads():
    """Return whether OMP_PROC_BIND or OMP_PLACES pins each thread, the calling one included."""
    return omp_get_proc_bind() != 0


def stop_openmp_threads():
    """End the calling thread's idle workers. The next parallel region starts new ones."""
    with nogil:
        STOP_THREADS()
