"""The loop of `DataSets` over many weight vectors for one conditioned design."""

from robustfast._kernels.core cimport allocate_zeros, run_parallel_tasks

cdef struct ResampleArgs:
    BatchSolver solver
    const void* options
    WeightedDesign* design
    StandardizedTarget* target
    double* weights
    double* betas


cdef class Resamples(DataSets):
    """Each row of the positive `weights` is a data set. `fits` receives the standardized β.

    The solver's last iterate is kept even if it did not converge.
    """

    cdef ResampleArgs resample_args

    def __init__(self, Design design, Target target, weights):
        cdef ResampleArgs* args = &self.resample_args
        cdef Py_ssize_t count = len(weights)
        self.references.append((design, target))
        self.workspace.thread_count = design.data.workspace.thread_count
        self.fits = np.full((count, design.data.z.p), NAN)
        args.design, args.target = design.data, target.data
        args.weights = self.borrow_doubles(weights, count * design.data.z.data_row_count)
        args.betas = self.borrow_doubles(self.fits, count * design.data.z.p)

    cdef int solve(self, BatchSolver solver, const void* options, double quantile) except -1:
        self.resample_args.solver, self.resample_args.options = solver, options
        return run_parallel_tasks(
            _solve_resample, &self.resample_args, len(self.fits), self.workspace.thread_count
        )


cdef int _solve_resample(void* raw_args, Py_ssize_t index, Workspace* workspace) except -1 nogil:
    cdef const ResampleArgs* args = <ResampleArgs*>raw_args
    cdef WeightedDesign* design = create_design(workspace, args.design.z)
    cdef double* beta = allocate_zeros(workspace, design.z.p)
    cdef double scale
    design.z = args.design.z
    set_weights(design, args.weights + index * design.z.data_row_count)
    args.solver(args.options, design, args.target, beta, &scale)
    copy(args.betas + index * design.z.p, beta, design.z.p)
    return 0
