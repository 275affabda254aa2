"""The linear program of quantile regression, and its restrictions to subsets of the rows.

It minimizes Σ w ρ(y - z·β) - linear_term·β. An L1 penalty adds one penalty row per coefficient.
The solvers work on y + perturbation · noise, in which no residuals tie.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, Workspace, allocate_doubles, allocate_indices, allocate_struct,
    allocate_zeros, parallel_reduce,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport LANES, asum, axpy, copy, fill, round_up
from robustfast._kernels.design cimport WeightedDesign, estimate_row_cost, predict_rows

cdef enum:
    NOISE_SEED = 0x5BD1E995  # It decorrelates the noise from the hashes that draw the sample.

cdef double RELATIVE_ROUNDING_ERROR = 4 * DBL_EPSILON  # It allows for a few operations.
# Typical rows have noise of one scale, so that the quantiles of tied rows are parallel.
cdef double MIN_NOISE_SCALE = 4
cdef double TIE_PERTURBATIONS = 100  # The noise is negligible beside a residual this much larger.


cdef inline double _get_noise_scale(double y) noexcept nogil:
    return max(MIN_NOISE_SCALE, fabs(y))


cdef inline double _compute_noise(Py_ssize_t row, double y) noexcept nogil:
    return (hash_to_uniform(row ^ NOISE_SEED) - 0.5) * _get_noise_scale(y)


cdef struct LinearProgram:
    WeightedDesign* design
    double quantile
    const double* penalty  # (p,), or NULL
    double* linear_term    # (p,)
    double total_weight    # of the full program, since rounding errors scale with that
    double perturbation
    const double* y
    # Only a materialized program has these. Its `y`, `weights` and `noise` include penalty rows.
    Py_ssize_t row_count
    double* weights
    double* noise
    Py_ssize_t* original_indices  # each data row's index in the full program

cdef struct ResidualArgs:
    LinearProgram* program
    const double* beta
    double* out

cdef struct RestrictionArgs:
    const LinearProgram* source
    const Py_ssize_t* row_indices
    LinearProgram* destination


cdef LinearProgram* create_linear_program(
    WeightedDesign* design, const double* y, const double* penalty, double perturbation
) except NULL nogil:
    """Return the full program, which is not materialized. It needs `set_quantile` next."""
    program = <LinearProgram*>allocate_struct(design.workspace, sizeof(LinearProgram))
    program.design, program.y = design, y
    program.penalty, program.perturbation = penalty, perturbation
    program.total_weight = design.total_weight
    program.linear_term = allocate_zeros(design.workspace, design.z.p)
    return program


cdef void set_quantile(LinearProgram* program, double quantile) noexcept nogil:
    """This overwrites `linear_term`, so it is invalid for a program restricted to a band."""
    cdef Py_ssize_t j
    program.quantile = quantile
    for j in range(1, program.design.z.p if program.penalty else 0):
        # λ|β| = 2λ ρ(-β) + (2τ - 1) λ β
        program.linear_term[j] = (1 - 2 * quantile) * program.penalty[j]


cdef void compute_block_residuals(
    LinearProgram* program, const double* beta, Py_ssize_t start, Py_ssize_t count, double* out
) noexcept nogil:
    """Write the residuals of up to BLOCK_SIZE data rows, perturbed if any is nearly 0."""
    cdef const double* y = program.y + start
    cdef double perturbation = program.perturbation
    cdef double tie_tolerance = TIE_PERTURBATIONS * perturbation
    cdef Py_ssize_t tie_count = 0
    cdef int i
    predict_rows(&program.design.z, start, count, beta, out)
    for i in range(count):
        out[i] = y[i] - out[i]
        tie_count += fabs(out[i]) < tie_tolerance * _get_noise_scale(y[i])
    if tie_count and program.noise:
        axpy(out, perturbation, program.noise + start, count)
    elif tie_count:
        for i in range(count):
            out[i] += perturbation * _compute_noise(<int>start + i, y[i])


cdef void compute_perturbed_residuals(
    LinearProgram* program, const double* beta, Py_ssize_t start, Py_ssize_t count, double* out
) noexcept nogil:
    """Write the perturbed residuals of up to BLOCK_SIZE rows of a materialized program."""
    cdef const double* y = program.y + start
    cdef const double* noise = program.noise + start
    cdef double perturbation = program.perturbation
    cdef Py_ssize_t i
    predict_rows(&program.design.z, start, count, beta, out)
    for i in range(count):
        out[i] = y[i] + perturbation * noise[i] - out[i]


cdef int compute_residuals(LinearProgram* program, const double* beta, double* out) except -1 nogil:
    """Write the `row_count` perturbed residuals of a materialized program."""
    cdef ResidualArgs args = ResidualArgs(program, beta, out)
    parallel_reduce(
        program.design.workspace, _compute_chunk_residuals, &args, program.row_count,
        row_cost=estimate_row_cost(&program.design.z),
    )
    return 0


cdef void _compute_chunk_residuals(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ResidualArgs* args = <ResidualArgs*>raw_args
    cdef Py_ssize_t start
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        compute_perturbed_residuals(
            args.program, args.beta, start, min(BLOCK_SIZE, chunk.stop - start), args.out + start
        )


cdef LinearProgram* materialize_program(LinearProgram* program) except NULL nogil:
    return restrict_to_rows(program, program.design, row_indices=NULL)


cdef LinearProgram* restrict_to_rows(
    LinearProgram* program, WeightedDesign* design, const Py_ssize_t* row_indices
) except NULL nogil:
    """Return the materialized program on `design`, which holds these rows (all if NULL)."""
    cdef Workspace* workspace = design.workspace
    result = <LinearProgram*>allocate_struct(workspace, sizeof(LinearProgram))
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p, k
    result.design, result.quantile, result.penalty = design, program.quantile, program.penalty
    result.perturbation, result.total_weight = program.perturbation, program.total_weight
    result.row_count = n + p - 1 if program.penalty else n
    # The loops read whole SIMD vectors, so rows of weight 0 pad the end.
    cdef Py_ssize_t stride = round_up(result.row_count, LANES)
    cdef double* y = allocate_doubles(workspace, 3 * stride + p)
    for k in range(3):
        fill(y + k * stride + n, 0, stride - n)
    result.y, result.weights = y, y + stride
    result.noise, result.linear_term = y + 2 * stride, y + 3 * stride
    result.original_indices = allocate_indices(workspace, n)
    copy(result.linear_term, program.linear_term, p)
    cdef RestrictionArgs args = RestrictionArgs(program, row_indices, result)
    parallel_reduce(workspace, _gather_row_values, &args, n, row_cost=40)
    for k in range(n, result.row_count):
        result.noise[k] = _compute_noise(n - k - 1, y=0)
        result.weights[k] = 2 * program.penalty[k - n + 1]
    return result


cdef void _gather_row_values(void* raw_args, Chunk chunk) noexcept nogil:
    cdef RestrictionArgs* args = <RestrictionArgs*>raw_args
    cdef const LinearProgram* source = args.source
    cdef LinearProgram* result = args.destination
    cdef double* y = <double*>result.y
    cdef Py_ssize_t i, k
    # A loop of its own lets the processor overlap these cache misses.
    for k in range(chunk.start, chunk.stop):
        y[k] = source.y[args.row_indices[k] if args.row_indices else k]
    for k in range(chunk.start, chunk.stop):
        i = args.row_indices[k] if args.row_indices else k
        result.original_indices[k] = source.original_indices[i] if source.original_indices else i
        result.noise[k] = source.noise[i] if source.noise else _compute_noise(i, y[k])
        result.weights[k] = result.design.weights[k] if result.design.weights else 1


cdef inline double estimate_rounding_error(const double* beta, Py_ssize_t p) noexcept nogil:
    """Return the rounding error of a typical fitted value."""
    return RELATIVE_ROUNDING_ERROR * (1 + asum(beta, p))


cdef inline bint is_sign_violated(double violation, double y, double tolerance) noexcept nogil:
    """Return whether `violation` = -sign · residual exceeds `tolerance` plus y's rounding error."""
    return violation > tolerance + RELATIVE_ROUNDING_ERROR * fabs(y)
