"""Batcher's odd-even merge sort, with one comparator for a whole pair of rows."""

from robustfast._kernels.core.simd cimport LANES, load_double, store, vec, vec_max, vec_min

# In memory, a comparator is limited by its two stores. The first stages are therefore unrolled for
# each row count, depth first, which keeps most rows in registers.
cdef extern from * nogil:
    """
    #include "simd.h"
    #define UNROLLED static inline __attribute__((always_inline)) void

    /* Merge the sorted halves of v[first], v[first + step], ..., skipping the rows from n on. */
    UNROLLED merge_rows_2(vec *v, int first, int step, int n) {
        if (first + step >= n) return;
        vec a = v[first], b = v[first + step];
        v[first] = vec_min(a, b), v[first + step] = vec_max(b, a);
    }
    #define DEFINE_MERGE(size, half) \\
        UNROLLED merge_rows_##size(vec *v, int first, int step, int n) { \\
            merge_rows_##half(v, first, 2 * step, n); \\
            merge_rows_##half(v, first + step, 2 * step, n); \\
            _Pragma("GCC unroll 16") \\
            for (int i = 1; i < size - 1; i += 2) merge_rows_2(v, first + i * step, step, n); \\
        }
    DEFINE_MERGE(4, 2) DEFINE_MERGE(8, 4) DEFINE_MERGE(16, 8) DEFINE_MERGE(32, 16)

    UNROLLED sort_rows_1(vec *v, int first, int n, const double *rows, long long stride) {
        if (first < n) v[first] = load_double(rows + first * stride);
    }
    #define DEFINE_SORT(size, half) \\
        UNROLLED sort_rows_##size(vec *v, int first, int n, double *rows, long long stride) { \\
            sort_rows_##half(v, first, n, rows, stride); \\
            if (first + half >= n) return; \\
            sort_rows_##half(v, first + half, n, rows, stride); \\
            merge_rows_##size(v, first, 1, n); \\
        }
    DEFINE_SORT(2, 1) DEFINE_SORT(4, 2) DEFINE_SORT(8, 4) DEFINE_SORT(16, 8) DEFINE_SORT(32, 16)

    #define SORT_CASE(n) \\
        case n: \\
            sort_rows_32(v, 0, n, rows, stride); \\
            _Pragma("GCC unroll 32") \\
            for (int i = 0; i < n; i++) store(rows + i * stride, v[i]); \\
            break;
    #define SORT_CASES_4(n) SORT_CASE(n) SORT_CASE(n + 1) SORT_CASE(n + 2) SORT_CASE(n + 3)
    #define SORT_CASES_16(n) \\
        SORT_CASES_4(n) SORT_CASES_4(n + 4) SORT_CASES_4(n + 8) SORT_CASES_4(n + 12)
    static __attribute__((noinline)) void sort_row_block(double *rows, int n, long long stride) {
        vec v[32];
        switch (n) { SORT_CASES_16(1) SORT_CASES_16(17) }
    }
    """
    enum: MAX_UNROLLED_ROW_COUNT "32"
    # Sort LANES columns of n <= MAX_UNROLLED_ROW_COUNT rows.
    void sort_row_block(double* rows, int n, Py_ssize_t leading_dimension)


cdef void sort_columns(double* matrix, Py_ssize_t n, Py_ssize_t leading_dimension) noexcept nogil:
    cdef Py_ssize_t run_length = MAX_UNROLLED_ROW_COUNT, gap, start, offset, i
    cdef double* rows
    cdef vec a, b
    for start from 0 <= start < n by run_length:
        rows = matrix + start * leading_dimension
        for i from 0 <= i < leading_dimension by LANES:
            sort_row_block(rows + i, min(run_length, n - start), leading_dimension)
    while run_length < n:
        gap = run_length
        while gap:
            start = gap & (run_length - 1)
            while start + gap < n:
                # Only rows within one pair of sorted runs are compared.
                if (start ^ (start + gap)) < 2 * run_length:
                    rows = matrix + start * leading_dimension
                    offset = gap * leading_dimension
                    for i from 0 <= i < min(gap, n - gap - start) * leading_dimension by LANES:
                        a, b = load_double(rows + i), load_double(rows + i + offset)
                        store(rows + i, vec_min(a, b))
                        store(rows + i + offset, vec_max(b, a))
                start += 2 * gap
            gap //= 2
        run_length *= 2
