"""The ranking of the candidates of a multistart search."""

from libc.stdlib cimport qsort

from robustfast._kernels.core cimport Workspace, allocate_bytes

cdef struct RankedCost:
    double cost
    Py_ssize_t index


cdef inline int _compare_costs(const void* raw_a, const void* raw_b) noexcept nogil:
    cdef RankedCost a = (<const RankedCost*>raw_a)[0], b = (<const RankedCost*>raw_b)[0]
    return (a.cost > b.cost) - (a.cost < b.cost) or (a.index > b.index) - (a.index < b.index)


cdef inline Py_ssize_t rank_distinct_costs(
    Workspace* workspace, const double* costs, Py_ssize_t n, Py_ssize_t max_count, Py_ssize_t* out
) except -1 nogil:
    """Write the indices of the `max_count` least costs in ascending order, and return their count.

    Equal costs indicate duplicates, which would displace distinct candidates, so only the first is
    kept.
    """
    ranking = <RankedCost*>allocate_bytes(workspace, n * sizeof(RankedCost))
    cdef Py_ssize_t count = 0, k
    for k in range(n):
        ranking[k] = RankedCost(costs[k], k)
    qsort(ranking, n, sizeof(RankedCost), _compare_costs)
    for k in range(n):
        if count < max_count and (k == 0 or ranking[k].cost != ranking[k - 1].cost):
            out[count] = ranking[k].index
            count += 1
    return count
