"""Quickselect by cumulative weight."""

from libc.math cimport INFINITY

from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, load_double, mask_equal, mask_greater, reduce_sum, store_partitioned, vec,
)
from robustfast._kernels.selection.scalar cimport median_of_three


cdef WeightedOrderStatistic select_by_weight(
    double* values, double* weights, Py_ssize_t n, double target_weight
) noexcept nogil:
    cdef WeightedOrderStatistic result = WeightedOrderStatistic(0, 0, 0, next_value=INFINITY)
    cdef double lower_weight, pivot
    cdef Py_ssize_t i
    while True:
        i = <Py_ssize_t>(hash_to_uniform(n) * n / 3)
        pivot = median_of_three(values[i], values[i + n // 3], values[i + 2 * (n // 3)])
        lower_weight, result.equal_weight = _sum_weights_up_to(values, weights, n, pivot)
        if lower_weight > 0 and result.lower_weight + lower_weight > target_weight:
            result.next_value = pivot
            n = _keep_below(values, weights, n, pivot, sign=1)
            continue
        result.value = pivot
        result.lower_weight += lower_weight
        n = _keep_below(values, weights, n, pivot, sign=-1)
        if n == 0 or result.lower_weight + result.equal_weight > target_weight:
            for i in range(n):
                result.next_value = min(result.next_value, values[i])
            return result
        result.lower_weight += result.equal_weight


cdef inline (double, double) _sum_weights_up_to(
    const double* values, const double* weights, Py_ssize_t n, double pivot
) noexcept nogil:
    """Return the total weights of the values below `pivot` and equal to it."""
    cdef vec pivots = broadcast(pivot), lower_sums = broadcast(0), equal_sums = lower_sums
    cdef Py_ssize_t i
    for i from 0 <= i < n - n % LANES by LANES:
        lower_sums += mask_greater(pivots, load_double(values + i), load_double(weights + i))
        equal_sums += mask_equal(pivots, load_double(values + i), load_double(weights + i))
    cdef double lower_weight = reduce_sum(lower_sums), equal_weight = reduce_sum(equal_sums)
    for i in range(n - n % LANES, n):
        lower_weight += weights[i] if values[i] < pivot else 0
        equal_weight += weights[i] if values[i] == pivot else 0
    return lower_weight, equal_weight


cdef inline Py_ssize_t _keep_below(
    double* values, double* weights, Py_ssize_t n, double pivot, double sign
) noexcept nogil:
    """Move the entries with sign · value < sign · pivot to the front, and return their count."""
    cdef double[LANES] discarded
    cdef vec pivots = broadcast(sign * pivot), vector, keys
    cdef Py_ssize_t count = 0, i
    for i from 0 <= i < n - n % LANES by LANES:
        vector = load_double(values + i)
        keys = broadcast(sign) * vector
        store_partitioned(load_double(weights + i), keys, pivots, weights + count, discarded)
        count += store_partitioned(vector, keys, pivots, values + count, discarded)
    for i in range(n - n % LANES, n):
        values[count], weights[count] = values[i], weights[i]
        count += sign * values[i] < sign * pivot
    return count
