"""L-BFGS for Python callers. Vectors are C-contiguous float64 arrays."""

from robustfast._kernels.core cimport Arena, copy_from_array, copy_to_array
from robustfast._kernels.core.simd cimport dot, scal
from robustfast._kernels.optimize.lbfgs cimport (
    MAX_LBFGS_HISTORY_SIZE, LbfgsHistory, append_correction_pair, get_stored_change,
    run_backward_recursion, run_forward_recursion,
)


cdef class LbfgsInverseHessian(Arena):
    """The L-BFGS approximation from the last `capacity` pairs, for vectors of length `p`."""

    cdef LbfgsHistory history
    cdef Py_ssize_t capacity
    cdef double* scratch  # two vectors

    def __init__(self, Py_ssize_t p, Py_ssize_t capacity):
        if not 1 <= capacity <= MAX_LBFGS_HISTORY_SIZE:
            raise ValueError(
                f"capacity must be from 1 to {<int>MAX_LBFGS_HISTORY_SIZE}, not {capacity}."
            )
        self.capacity, self.scratch = capacity, self.allocate_doubles(2 * p)
        self.history.p, self.history.vectors = p, self.allocate_doubles(2 * capacity * p)

    @property
    def pair_count(self):
        return min(self.history.pair_count, self.capacity)

    def clear(self):
        self.history.pair_count = 0

    def append_pair(self, step, gradient_change):
        """Store the pair, or skip it if its curvature is not positive."""
        cdef Py_ssize_t p = self.history.p
        copy_from_array(self.scratch, step, p)
        copy_from_array(self.scratch + p, gradient_change, p)
        if dot(self.scratch, self.scratch + p, p) > 0:
            append_correction_pair(
                &self.history, self.scratch, self.scratch + p, min_curvature=0,
                capacity=self.capacity,
            )

    def multiply(self, vector, precondition):
        """Return the approximate inverse Hessian times `vector`.

        The initial inverse Hessian is the linear function `precondition`, H, scaled by sᵀy / yᵀH y
        of the newest pair.
        """
        cdef Py_ssize_t p = self.history.p, newest_slot
        cdef double* product = self.scratch
        cdef double* preconditioned_change = self.scratch + p
        cdef const double* change
        cdef double curvature
        copy_from_array(product, vector, p)
        run_backward_recursion(&self.history, product, self.capacity)
        copy_from_array(product, precondition(copy_to_array(product, p)), p)
        if self.history.pair_count:
            newest_slot = (self.history.pair_count - 1) % self.capacity
            change = get_stored_change(&self.history, newest_slot)
            copy_from_array(preconditioned_change, precondition(copy_to_array(change, p)), p)
            curvature = self.history.curvatures[newest_slot]
            scal(product, curvature / dot(change, preconditioned_change, p), p)
        run_forward_recursion(&self.history, product, self.capacity)
        return copy_to_array(product, p)
