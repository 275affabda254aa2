"""The SIMD vector type, and level-1 BLAS operations, which access exactly n elements."""

from libc.math cimport fabs, frexp, ldexp

cdef extern from "simd.h" nogil:
    # A vector of LANES (2, 4 or 8) doubles. Declaring it as a double lets Cython accept arithmetic
    # on it. Loads and stores access all LANES elements, and need no vector alignment.
    enum: LANES
    ctypedef double vec
    vec load_double(const double* p)
    vec load_float(const float* p)
    void store(double* p, vec v)
    void store_float(float* p, vec v)
    vec broadcast(double x)

    # These return `b` in the lanes where either operand is NaN.
    vec vec_max(vec a, vec b)
    vec vec_min(vec a, vec b)

    vec vec_abs(vec v)
    vec vec_clip(vec v, vec bound)
    vec vec_sqrt(vec v)

    # These return `value` in the lanes where a > b, a == b or low < v < high, and 0 in the others.
    vec mask_greater(vec a, vec b, vec value)
    vec mask_equal(vec a, vec b, vec value)
    vec mask_between(vec v, vec low, vec high, vec value)
    # The bitwise OR, which equals a + b if one of them is 0 in each lane.
    vec vec_or(vec a, vec b)

    # Store the lanes of `v` with key < pivot contiguously at `low`, and the others at `high`.
    # Return the count of the former. Up to LANES elements are overwritten at each address.
    int store_partitioned(vec v, vec key, vec pivot, double* low, double* high)
    # Store the lanes that satisfy low < v < high or are NaN contiguously at `out`, and return
    # their count. Up to LANES elements are overwritten.
    int store_between(vec v, vec low, vec high, double* out)

    # A vector of LANES 64-bit integers.
    ctypedef long long lane_mask
    lane_mask create_zero_counts()
    lane_mask get_lane_indices()
    # These return `counts`, incremented in the lanes where a > b, a <= b or a == b.
    lane_mask count_greater(lane_mask counts, vec a, vec b)
    lane_mask count_at_most(lane_mask counts, vec a, vec b)
    lane_mask count_equal(lane_mask counts, vec a, vec b)
    long long get_lane_count(lane_mask counts, int k)
    long long sum_lane_counts(lane_mask counts)
    # Return `if_true` in the lanes where counts < limit, and `if_false` in the others.
    vec select_if_less(lane_mask counts, long long limit, vec if_true, vec if_false)

    double reduce_max(vec v)
    double reduce_sum(vec v)
    # Write `offset` plus the sum of the lanes of each of a, b, c and d to `out[:4]`.
    void store_reduced_sums(double* out, double offset, vec a, vec b, vec c, vec d)
    # Write `factor` times `values[:4]` to `out[:4]`.
    void scale_four(double* out, double factor, const double* values)
    void prefetch "__builtin_prefetch"(const void* p)

cdef enum:
    # Up to this magnitude of the exponent, a power of two and its reciprocal are normal doubles.
    MAX_SCALE_EXPONENT = 1020

ctypedef fused real:
    float
    double


cdef inline vec load(const real* p) noexcept nogil:
    if real is float:
        return load_float(p)
    else:
        return load_double(p)


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline double clip(double x, double bound) noexcept nogil:
    return max(min(x, bound), -bound)


cdef inline double round_to_power_of_two(double x) noexcept nogil:
    """Return |x| rounded down to a power of two with a finite reciprocal, for exact scaling."""
    cdef int exponent = 1
    frexp(x, &exponent)
    return ldexp(1, max(-MAX_SCALE_EXPONENT, min(exponent - 1, MAX_SCALE_EXPONENT)))


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec s0 = broadcast(0), s1 = s0, s2 = s0, s3 = s0
    cdef double remainder_sum = 0
    cdef Py_ssize_t i = 0
    while i + 4 * LANES <= n:
        s0 += load_double(a + i) * load_double(b + i)
        s1 += load_double(a + i + LANES) * load_double(b + i + LANES)
        s2 += load_double(a + i + 2 * LANES) * load_double(b + i + 2 * LANES)
        s3 += load_double(a + i + 3 * LANES) * load_double(b + i + 3 * LANES)
        i += 4 * LANES
    while i + LANES <= n:
        s0 += load_double(a + i) * load_double(b + i)
        i += LANES
    while i < n:
        remainder_sum += a[i] * b[i]
        i += 1
    return reduce_sum((s0 + s1) + (s2 + s3)) + remainder_sum


cdef inline double sum_values(const double* a, Py_ssize_t n) noexcept nogil:
    cdef vec s0 = broadcast(0), s1 = s0
    cdef double remainder_sum = 0
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= n:
        s0 += load_double(a + i)
        s1 += load_double(a + i + LANES)
        i += 2 * LANES
    while i < n:
        remainder_sum += a[i]
        i += 1
    return reduce_sum(s0 + s1) + remainder_sum


cdef inline double asum(const double* a, Py_ssize_t n) noexcept nogil:
    cdef vec s = broadcast(0)
    cdef double remainder_sum = 0
    cdef Py_ssize_t i = 0
    while i + LANES <= n:
        s += vec_abs(load_double(a + i))
        i += LANES
    while i < n:
        remainder_sum += fabs(a[i])
        i += 1
    return reduce_sum(s) + remainder_sum


cdef inline void axpy(double* out, double factor, const double* a, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += factor * a[i]


cdef inline void scal(double* a, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        a[i] *= factor


cdef inline void fill(double* out, double value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = value


cdef inline void copy(double* out, const double* a, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = a[i]
