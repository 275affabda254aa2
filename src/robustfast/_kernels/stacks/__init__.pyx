"""Robust statistics of each slice of an array, such as each pixel of a stack of images.

Short slices are copied to a tile that fits the L1 cache, one slice in each SIMD lane, and sorted
once by a sorting network. A long slice is not sorted: it uses `find_order_statistic` and threaded
sums. In both cases a missing value becomes +∞, so that it ranks after the `count` valid values.

- `layout.pxi`: reads arrays of any strides and byte order, with their masks.
- `sample.pxi`: ranks, deviations and sums, of sorted lanes or of a long slice.
- `statistics.pxi`: the statistics, written once in terms of those operations.
- `reduce.pxi`: the loops over the slices, and the Python entry point.

References:
Batcher (1968), "Sorting networks and their applications".
Beers, Flynn and Gebhardt (1990), "Measures of location and scale for velocities in clusters of
galaxies: a robust approach".
"""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, fabs, log2
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from robustfast._kernels.core cimport (
    CACHE_LINE_SIZE, Arena, Chunk, MemoryBlock, Workspace, allocate_doubles, atomic_bint,
    parallel_reduce, release_blocks, run_parallel_tasks,
)
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, fill, load_double, mask_equal, mask_greater, prefetch,
    reduce_max, reduce_sum, round_to_power_of_two, round_up, store, store_float, vec,
    vec_abs, vec_max, vec_min, vec_sqrt,
)
from robustfast._kernels.selection cimport (
    OrderStatistic, SelectionWorkspace, VectorView, create_selection_workspace,
    find_order_statistic, load_value_at, load_vector_at, midpoint, sort_columns,
)

cdef extern from * nogil:
    """
    #include "simd.h"
    static inline vec select_at_most(vec a, vec b, vec if_true, vec if_false) {
        lane_mask is_at_most = a <= b;
        return (vec)((is_at_most & (lane_mask)if_true) | (~is_at_most & (lane_mask)if_false));
    }
    static inline vec mask_within(vec v, vec low, vec high, vec value) {
        return (vec)((v <= high) & ~(low > v) & (lane_mask)value);
    }
    static inline vec vec_floor(vec v) {
        /* The sum has no fractional bits, so it is v rounded to the nearest integer. */
        vec nearest = (v + 0x1.8p52) - 0x1.8p52;
        return nearest - mask_greater(nearest, v, broadcast(1));
    }
    static inline vec load_ranked(const double *rows, long long leading_dimension, vec ranks) {
        vec v = ranks;
        FOR_LANES v[k] = rows[(int)ranks[k] * leading_dimension + k];
        return v;
    }
    static inline int is_any_positive(vec v) {
    #if LANES == 4 && defined(__AVX__)
        return _mm256_movemask_pd((vec)(v > 0)) != 0;
    #else
        return reduce_max(vec_max(v, broadcast(0))) > 0;
    #endif
    }
    static inline double get_first_lane(vec v) { return v[0]; }
    """
    # Return `if_true` in the lanes where a <= b, and `if_false` in the others.
    vec select_at_most(vec a, vec b, vec if_true, vec if_false)
    # Return `value` in the lanes where low <= v <= high, and 0 in the others.
    vec mask_within(vec v, vec low, vec high, vec value)
    vec vec_floor(vec v)  # For |v| < 2**51.
    # Return, for each lane, its element of the row whose index is in `ranks`.
    vec load_ranked(const double* rows, Py_ssize_t leading_dimension, vec ranks)
    bint is_any_positive(vec v)
    double get_first_lane(vec v)
    uint32_t swap_bytes_32 "__builtin_bswap32"(uint32_t bits)
    uint64_t swap_bytes_64 "__builtin_bswap64"(uint64_t bits)

cnp.import_array()

include "layout.pxi"
include "sample.pxi"
include "statistics.pxi"
include "reduce.pxi"
