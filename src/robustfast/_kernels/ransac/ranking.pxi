"""Order statistics of the absolute residuals of any model, for the search for its noise."""

import numpy as np

cimport numpy as cnp
from libc.math cimport log, sqrt

from robustfast._kernels.core cimport Arena, copy_to_array
from robustfast._kernels.core.simd cimport copy, dot, fill, sum_values
from robustfast._kernels.selection cimport SELECTION_PADDING, select_ranks

cdef double MAX_DISTANCE = 1e300  # It replaces larger values and NaN.


cdef class ResidualRanker(Arena):
    """Ranks `n` rows by distance: the largest of their residuals, each in its target's unit.

    Residuals have shape (target_count, n). A target's unit is at least its `resolutions` entry.
    """

    cdef Py_ssize_t n, target_count
    cdef const double* resolutions
    cdef double* units
    cdef double* distances
    cdef double* scratch

    def __init__(self, Py_ssize_t n, resolutions):
        self.n, self.target_count = n, len(resolutions)
        self.resolutions = self.borrow_doubles(resolutions, self.target_count)
        self.units = self.allocate_doubles(self.target_count)
        self.distances = self.allocate_doubles(n)
        self.scratch = self.allocate_doubles(2 * n + SELECTION_PADDING)

    def select_nearest_rows(self, residuals, Py_ssize_t row_count):
        """Return the mask of the `row_count` nearest rows and ties, and the mean log radius."""
        self._compute_units(residuals, row_count - 1)
        cdef double radius = 1, log_sum = 0
        cdef Py_ssize_t k
        if self.target_count > 1:
            radius = max(1, self._select(self.distances, row_count - 1))
        for k in range(self.target_count):
            log_sum += log(self.units[k])
        return self._create_mask(radius), log_sum / self.target_count

    def find_core(
        self, residuals, Py_ssize_t row_count, Py_ssize_t min_row_count, Py_ssize_t offset,
        double factor,
    ):
        """Return the radii and mask of rows within `factor` times their own median distance.

        The iteration starts from `row_count` rows. If it falls below `min_row_count`, its first
        radius applies. The median omits the `offset` nearest rows.
        """
        cdef Py_ssize_t n = self.n, previous_count = -1, i, k
        cdef double radius = 0, first_radius = 0, min_median = 1
        self._compute_units(residuals, min(n - 1, (row_count + offset) // 2))
        for k in range(self.target_count):
            min_median = min(min_median, self.resolutions[k] / self.units[k])
        while row_count != previous_count:
            radius = self._select(self.distances, min(n - 1, (row_count + offset) // 2))
            radius = factor * max(radius, min_median)
            first_radius, previous_count, row_count = first_radius or radius, row_count, 0
            for i in range(n):
                row_count += self.distances[i] <= radius
            if row_count < min_row_count:
                radius = first_radius
                break
        for k in range(self.target_count):
            self.units[k] *= radius
        return copy_to_array(self.units, self.target_count), self._create_mask(radius)

    def compute_mask(self, residuals, radii):
        """Return the mask of the rows within `radii`."""
        self._apply_units(residuals, radii)
        return self._create_mask(1)

    def compute_radii(self, residuals, mask, min_radii, double factor):
        """Return `factor` times each target's residual norm in `mask`, but at least `min_radii`."""
        cdef Arena arena = Arena()
        cdef const double* values = arena.borrow_doubles(residuals, self.target_count * self.n)
        cdef const double* units = arena.borrow_doubles(min_radii, self.target_count)
        cdef const unsigned char* is_used = <unsigned char*>arena.borrow(mask, cnp.NPY_BOOL, self.n)
        cdef double* terms = self.scratch
        cdef Py_ssize_t i, k
        for k in range(self.target_count):
            for i in range(self.n):
                terms[i] = values[k * self.n + i] / units[k] if is_used[i] else 0
            self.units[k] = units[k] * max(1, factor * sqrt(dot(terms, terms, self.n)))
        return copy_to_array(self.units, self.target_count)

    def compute_fitness(self, residuals, radii):
        """Return the row count minus the bisquare loss, which is 1 beyond `radii`."""
        cdef double term
        cdef Py_ssize_t i
        self._apply_units(residuals, radii)
        for i in range(self.n):
            term = max(0, 1 - self.distances[i] * self.distances[i])
            self.distances[i] = term * term * term
        return sum_values(self.distances, self.n)

    cdef int _apply_units(self, residuals, units) except -1:
        cdef Arena arena = Arena()
        copy(self.units, arena.borrow_doubles(units, self.target_count), self.target_count)
        self._compute_distances(arena.borrow_doubles(residuals, self.target_count * self.n))
        return 0

    cdef int _compute_units(self, residuals, Py_ssize_t rank) except -1:
        """Write each target's residual at `rank` to `units`, and then compute `distances`."""
        cdef Arena arena = Arena()
        cdef const double* values = arena.borrow_doubles(residuals, self.target_count * self.n)
        cdef Py_ssize_t k
        for k in range(self.target_count):
            self.units[k] = max(self._select(values + k * self.n, rank), self.resolutions[k])
        self._compute_distances(values)
        return 0

    cdef void _compute_distances(self, const double* residuals) noexcept:
        cdef double* distances = self.distances
        cdef double distance, unit
        cdef Py_ssize_t i, k
        fill(distances, 0, self.n)
        for k in range(self.target_count):
            unit = self.units[k]
            for i in range(self.n):
                distance = residuals[k * self.n + i] / unit
                distance = distance if distance < MAX_DISTANCE else MAX_DISTANCE
                distances[i] = max(distances[i], distance)

    cdef double _select(self, const double* values, Py_ssize_t rank) noexcept:
        cdef double* candidates = self.scratch + self.n
        cdef double result
        cdef Py_ssize_t i
        for i in range(self.n):
            candidates[i] = values[i] if values[i] < MAX_DISTANCE else MAX_DISTANCE
        select_ranks(candidates, self.n, &rank, 1, &result, self.scratch)
        return result

    cdef _create_mask(self, double radius):
        cdef cnp.ndarray mask = np.empty(self.n, dtype=bool)
        cdef unsigned char* out = <unsigned char*>cnp.PyArray_DATA(mask)
        cdef const double* distances = self.distances
        cdef Py_ssize_t n = self.n, i
        for i in range(n):
            out[i] = distances[i] <= radius
        return mask
