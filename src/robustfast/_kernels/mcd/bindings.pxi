"""The Python interface, and the parallel loop over the starts."""

from collections import namedtuple

import numpy as np

cimport numpy as cnp

from robustfast._kernels.core cimport (
    Arena, Workspace, copy_from_array, create_vector, run_parallel_tasks,
)
from robustfast._kernels.linalg.syrk cimport get_leading_dimension
from robustfast._kernels.selection.ranking cimport rank_distinct_costs

cnp.import_array()

# As `step_count`, this runs to a local minimum.
cpdef enum:
    UNTIL_CONVERGED = -1

cdef enum:
    STEPS_PER_CONVERGENCE = 10  # The typical cost of a descent, in concentration steps.

# Without restarts, a descent only ranks its start, and ends at this fraction of its total gain.
cdef double RANKING_GAIN_FRACTION = 0.4
# A task has enough starts for this many multiply-adds, which amortize the wake-up of a thread.
cdef double MIN_TASK_COST = 3e5

cdef struct RefinementArgs:
    const Rows* rows
    ColumnVariances variances
    Py_ssize_t support_size, step_count, restart_count, start_count, starts_per_task
    double* grams  # In and out.
    double* costs  # Out.

Candidates = namedtuple("Candidates", ["grams", "costs"])
Factorization = namedtuple("Factorization", ["whitening", "is_dependent"])


cdef class Observations:
    """The rows of an aligned float32 or float64 X without NaN, which is read in place.

    A Gram matrix is square, and only the upper triangle of its first p + 1 columns is meaningful.
    The variances are those of `ColumnVariances`, and `compute_distances` does not need them.
    """

    cdef Arena owner
    cdef Rows rows
    cdef ColumnVariances variances
    cdef int thread_count

    def __init__(
        self, cnp.ndarray X, center, inverse_spread, int thread_count, *, rounding_variances=None,
        ridge=None,
    ):
        cdef Py_ssize_t p = X.shape[1], width = get_leading_dimension(p + 1)
        self.owner, self.thread_count = Arena(), thread_count
        self.owner.references.append(X)
        cdef double* centers = self.owner.allocate_zeros(2 * width)
        cdef double* factors = centers + width
        centers[0], factors[0] = -1, 1
        copy_from_array(centers + 1, center, p)
        copy_from_array(factors + 1, inverse_spread, p)
        self.rows = Rows(
            X.shape[0], p + 1, width, X.data, X.strides[0], X.strides[1],
            cnp.PyArray_TYPE(X) == cnp.NPY_FLOAT, centers, factors, values=NULL, tiles=NULL,
        )
        self.variances.rounding = self._borrow_variances(rounding_variances)
        self.variances.ridge = self._borrow_variances(ridge)

    cdef const double* _borrow_variances(self, variances) except NULL:
        if variances is None:
            return self.owner.allocate_zeros(self.rows.order - 1)
        return self.owner.borrow_doubles(variances, self.rows.order - 1)

    def compute_grams(self, subsets):
        """Return the Gram matrix of each row of `subsets`, which holds row indices."""
        cdef Py_ssize_t count = subsets.shape[0], size = subsets.shape[1], k
        cdef Py_ssize_t width = self.rows.leading_dimension
        cdef Arena arena = Arena(self.thread_count)
        grams = np.empty((count, width, width))
        cdef const Py_ssize_t* indices = arena.borrow_indices(subsets, count * size)
        cdef double* out = arena.borrow_doubles(grams, count * width * width)
        with nogil:
            for k in range(count):
                add_rows_to_gram(
                    &arena.workspace, &self.rows, indices + k * size, size, NULL,
                    out + k * width * width,
                )
        return grams

    def factor_gram(self, gram):
        """Return W, and the mask of the columns that depend linearly on the earlier ones."""
        cdef Py_ssize_t order = self.rows.order, width = self.rows.leading_dimension
        cdef Arena arena = Arena()
        whitening = np.empty((order - 1, order))
        scratch = create_vector(get_whitening_scratch_size(order))
        compute_whitening(
            &self.rows, self.variances, arena.borrow_doubles(gram, width * width),
            arena.borrow_doubles(whitening, whitening.size),
            arena.borrow_doubles(scratch, scratch.size),
        )
        return Factorization(whitening, scratch[1:order] == 0)

    def compute_distances(self, whitening):
        """Return ‖W z‖² for each row."""
        cdef Arena arena = Arena(self.thread_count)
        distances = np.empty(self.rows.n)
        fill_distances(
            &arena.workspace, &self.rows,
            arena.borrow_doubles(whitening, self.rows.order * (self.rows.order - 1)),
            arena.borrow_doubles(distances, self.rows.n),
        )
        return distances

    def select_support(self, gram, Py_ssize_t support_size):
        """Return the ascending row indices that a concentration step from `gram` selects."""
        cdef Arena arena = Arena(self.thread_count)
        whitening, support = self.factor_gram(gram).whitening, np.empty(self.rows.n, np.intp)
        selection = create_selection(&arena.workspace, &self.rows, NULL, support_size)
        selection.row_indices = arena.borrow_indices(support, self.rows.n)
        fill_distances(
            &arena.workspace, &self.rows, arena.borrow_doubles(whitening, whitening.size),
            selection.distances,
        )
        select_nearest(selection, support_size, self.thread_count)
        return support[:support_size]

    def select_best_starts(
        self, row_indices, starts, *, Py_ssize_t support_size, Py_ssize_t step_count,
        Py_ssize_t max_count, Py_ssize_t restart_count=0,
    ):
        """Refine a copy of `starts`, and return the best, in ascending order of cost.

        The threads share the starts on a copy of the given rows. If `row_indices` is None, they
        share all rows of X instead. `restart_count` applies to UNTIL_CONVERGED.
        """
        cdef Py_ssize_t count = len(starts), width = self.rows.leading_dimension, n
        cdef Arena arena = Arena(self.thread_count)
        cdef double start_cost
        grams, costs, order = starts.copy(), np.empty(count), np.empty(count, np.intp)
        cdef RefinementArgs args = RefinementArgs(
            &self.rows, self.variances, support_size, step_count, restart_count, count, count,
            arena.borrow_doubles(grams, count * width * width), arena.borrow_doubles(costs, count),
        )
        if row_indices is not None:
            n = len(row_indices)
            args.rows = copy_rows(
                &arena.workspace, &self.rows, arena.borrow_indices(row_indices, n), n
            )
            start_cost = n * (20 + width * width / 2.0) * (
                STEPS_PER_CONVERGENCE if step_count == UNTIL_CONVERGED else step_count
            )
            args.starts_per_task = 1 + <Py_ssize_t>(MIN_TASK_COST / start_cost)
        if args.starts_per_task < count:
            run_parallel_tasks(
                _refine_starts, &args, 1 + (count - 1) // args.starts_per_task, self.thread_count
            )
        else:
            with nogil:
                _refine_starts(&args, 0, &arena.workspace)
        order = order[:rank_distinct_costs(
            &arena.workspace, args.costs, count, max_count, arena.borrow_indices(order, count)
        )]
        return Candidates(grams.take(order, axis=0), costs[order])


cdef int _refine_starts(void* raw_args, Py_ssize_t task, Workspace* workspace) except -1 nogil:
    cdef const RefinementArgs* args = <RefinementArgs*>raw_args
    cdef Py_ssize_t size = args.rows.leading_dimension * args.rows.leading_dimension, k
    cdef Py_ssize_t first = task * args.starts_per_task
    cdef double cost
    cdef Descent* descent = create_descent(workspace, args.rows, args.variances)
    cdef Selection* selection = create_selection(workspace, args.rows, NULL, args.support_size)
    for k in range(first, min(first + args.starts_per_task, args.start_count)):
        start_descent(descent, args.rows, args.grams + k * size)
        for _ in range(args.step_count):
            if not concentrate(descent, selection):
                break
        if args.step_count == UNTIL_CONVERGED and not args.restart_count:
            converge(descent, selection, RANKING_GAIN_FRACTION)
        elif args.step_count == UNTIL_CONVERGED:
            converge(descent, selection, min_gain_fraction=0)
            cost = descent.cost
            restart_in_band(descent, selection, args.restart_count)
            if descent.cost < cost:
                converge(descent, selection, min_gain_fraction=0)
        args.costs[k] = descent.cost
    return 0
