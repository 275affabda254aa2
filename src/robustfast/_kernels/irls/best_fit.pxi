"""The best of the fits to which IRLS converges from several starts, without the GIL."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t

from robustfast._kernels.core cimport Arena, copy_from_array, copy_to_array
from robustfast._kernels.core.random cimport draw_index, seed_stream
from robustfast._kernels.core.simd cimport copy
from robustfast._kernels.design cimport WeightedDesign

# A scale or a residual of at most this many rounding errors counts as 0.
cpdef enum:
    ZERO_SCALE_FACTOR = 4
    ZERO_RESIDUAL_FACTOR = 10

cdef enum:
    RESTART_STEP_COUNT = 2


cdef class BestFit(Arena):
    """The `beta` of least `cost` so far, which is initially `beta` with an infinite cost.

    The cost is the scale or, for an exact fit, minus the fraction of the weight that it fits. The
    methods overwrite the residuals and the scale of `solver`.
    """

    cdef IrlsState* state
    cdef CriterionParameters criterion
    cdef double tol
    cdef Py_ssize_t max_iter, p
    cdef double* best_beta
    cdef double* trial_beta
    cdef readonly double cost

    def __init__(
        self, IrlsSolver solver, Criterion criterion, beta, double tol, Py_ssize_t max_iter
    ):
        self.references.append(solver)
        self.state, self.criterion = solver.state, _get_parameters(criterion)
        self.tol, self.max_iter, self.p, self.cost = tol, max_iter, self.state.design.z.p, INFINITY
        self.best_beta = self.allocate_doubles(self.p)
        self.trial_beta = self.allocate_doubles(self.p)
        copy_from_array(self.best_beta, beta, self.p)

    @property
    def beta(self):
        return copy_to_array(self.best_beta, self.p)

    def adopt_solver_cost(self):
        """Set `cost` to that of the solver's last iterate, which must be `beta`."""
        self.cost = _compute_cost(self.state)

    def try_starts(self, starts):
        """Iterate from each row of `starts`."""
        cdef Py_ssize_t count = len(starts), k
        cdef const double* values = self.borrow_doubles(starts, count * self.p)
        with nogil:
            for k in range(count):
                copy(self.trial_beta, values + k * self.p, self.p)
                self._solve_trial()

    def try_restarts(
        self, row_indices, uint64_t seed, *, Py_ssize_t max_count, Py_ssize_t window,
        double min_gain,
    ):
        """Iterate from perturbations of `beta`, which are steps on bootstrap samples of these rows.

        Stop once `window` restarts in a row reduce `cost` by less than the fraction `min_gain`.
        """
        cdef Py_ssize_t n = len(row_indices), i, k
        cdef const Py_ssize_t* rows = self.borrow_indices(row_indices, n)
        cdef Py_ssize_t* sample = self.allocate_indices(n)
        cdef double* costs = self.allocate_doubles(max_count)  # Those before each restart.
        cdef double scale, earlier_cost
        cdef uint64_t random_state = seed_stream(seed, -1)  # The subsets use the streams from 0.
        with nogil:
            for k in range(max_count):
                costs[k] = self.cost
                for i in range(n):
                    sample[i] = rows[draw_index(&random_state, n)]
                copy(self.trial_beta, self.best_beta, self.p)
                refine_starts(
                    self.state.design, self.state.target, &self.criterion, sample, n,
                    self.trial_beta, 1, RESTART_STEP_COUNT, &scale,
                )
                self._solve_trial()
                earlier_cost = costs[k + 1 - window] if k + 1 >= window else INFINITY
                if earlier_cost - self.cost <= min_gain * fabs(self.cost):
                    break

    cdef int _solve_trial(self) except -1 nogil:
        if self.state.sample:
            solve_on_sample(self.state, &self.criterion, self.trial_beta)
        run_irls(self.state, self.criterion, self.trial_beta, self.tol, self.max_iter)
        cdef double cost = _compute_cost(self.state)
        if cost < self.cost:
            self.cost = cost
            copy(self.best_beta, self.trial_beta, self.p)
        return 0


cdef double _compute_cost(const IrlsState* state) noexcept nogil:
    if state.scale > <double>ZERO_SCALE_FACTOR * state.rounding_error:
        return state.scale
    cdef const WeightedDesign* design = state.design
    cdef double fitted_weight = 0
    cdef Py_ssize_t i
    for i in range(design.z.data_row_count):
        if fabs(state.residuals[i]) <= <double>ZERO_RESIDUAL_FACTOR * state.rounding_error:
            fitted_weight += design.weights[i] if design.weights else 1
    return -fitted_weight / design.total_weight
