"""Random subsets, drawn row by row, in which each row is far from the span of the previous ones.

The columns of V are an orthonormal basis of the orthogonal complement of the rows selected so far,
so the distance of a row z from their span is ‖zV‖. The initial V defines the inner product: the
identity for the standardized columns, or a whitening matrix.
"""

import numpy as np

from libc.math cimport copysign, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memset

from robustfast._kernels.core cimport Arena, Chunk, Workspace, parallel_reduce, poll_interrupt
from robustfast._kernels.core.random cimport (
    draw_index, get_hash_capacity, insert_into_hash_set, seed_stream,
)
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, dot, fill, load_double, reduce_sum, round_up, store,
    store_reduced_sums, vec,
)
from robustfast._kernels.design cimport Design, DesignView, read_rows

cdef enum:
    CANDIDATE_BATCH_SIZE = 8  # Candidate rows are read and projected in batches.
    MAX_DENSE_SWEEP_COUNT = 8  # If V is wider than this many vectors, zero columns are skipped.
    # After this many consecutive rejections, the candidates come from `fallback_indices`.
    MAX_UNIFORM_REJECTION_COUNT = 32
    # A fallback candidate is accepted with a probability of the order of 1 / rank, or more.
    MAX_REJECTIONS_PER_DIMENSION = 100

# Without whitening, a row is independent if its distance exceeds this fraction of its norm.
cdef double INDEPENDENCE_TOLERANCE = 1e-7
cdef Py_ssize_t MAX_ROW_CACHE_SIZE = 1 << 22  # In doubles.

cdef struct Complement:
    Py_ssize_t p, leading_dimension, dimension
    Py_ssize_t size   # The length of `vectors`, whose rows are padded to a multiple of 4.
    double* vectors   # V, row-major. The columns from `dimension` on are 0.
    double* products  # Each candidate times V. These rows directly precede `vectors` in a draw.

cdef struct IndependentDrawArgs:
    Workspace* workspace
    const DesignView* z
    Complement initial
    double min_distance_ratio
    const Py_ssize_t* fallback_indices
    Py_ssize_t fallback_count, subset_size
    uint64_t seed
    Py_ssize_t* out
    double* row_cache  # All rows in the format of `_read_candidates`, or NULL.

cdef struct DistanceArgs:
    const DesignView* z
    Complement complement
    const Py_ssize_t* row_indices
    double* out
    double min_squared_norm


def draw_independent_subsets(
    Design design, basis, double min_distance_ratio, fallback_indices, Py_ssize_t size,
    Py_ssize_t count, uint64_t seed,
):
    """Return subsets of shape (count, size), and the number of them that do not span `basis`.

    `basis`, of shape (p, rank), is the initial V. A row is accepted if ‖zV‖² exceeds
    `min_distance_ratio` times the number of remaining columns of V, or, if that ratio is 0, if it
    is linearly independent. The rest of a subset is uniform. `fallback_indices` may be empty.
    """
    cdef Py_ssize_t n = design.data.z.data_row_count, p = design.data.z.p
    subsets = np.empty((count, size), dtype=np.intp)
    cdef Arena arena = Arena()
    cdef IndependentDrawArgs args = IndependentDrawArgs(
        workspace=design.data.workspace,
        z=&design.data.z, initial=_create_complement(arena, basis),
        min_distance_ratio=min_distance_ratio,
        fallback_indices=arena.borrow_indices(fallback_indices, len(fallback_indices)),
        fallback_count=len(fallback_indices), subset_size=size, seed=seed,
        out=arena.borrow_indices(subsets, count * size), row_cache=NULL,
    )
    # The cache pays if the average row is a candidate more than once.
    if n < count * size and n * (p + 1) <= MAX_ROW_CACHE_SIZE:
        args.row_cache = arena.allocate_doubles(n * (p + 1))
        parallel_reduce(design.data.workspace, _fill_row_cache, &args, n, row_cost=4 * p + 20)
    cdef double incomplete_count = parallel_reduce(
        design.data.workspace, _draw_independent_chunk, &args, count,
        row_cost=25 * size + p * p * (p + 20.0), sum_count=1,
        scratch_size=(
            (CANDIDATE_BATCH_SIZE + 1) * (args.initial.leading_dimension + p + 1)
            + args.initial.size + get_hash_capacity(size)
        ),
        maximum_count=0, grain_size=1,
    )[0]
    return subsets, int(incomplete_count)


cdef Complement _create_complement(Arena arena, basis) except *:
    cdef Py_ssize_t p = basis.shape[0], rank = basis.shape[1]
    vectors = np.zeros((round_up(p, 4), round_up(rank, LANES)))
    vectors[:p, :rank] = basis
    return Complement(
        p, leading_dimension=vectors.shape[1], dimension=rank, size=vectors.size,
        vectors=arena.borrow_doubles(vectors, vectors.size), products=NULL,
    )


cdef inline void _read_candidates(
    const DesignView* z, const Py_ssize_t* row_indices, Py_ssize_t count, double* out
) noexcept nogil:
    """Write a batch of rows of Z to `out`, each followed by its squared norm."""
    cdef Py_ssize_t p = z.p, i
    read_rows(z, row_indices, count, out, leading_dimension=p + 1)
    for i in range(count):
        out[i * (p + 1) + p] = dot(out + i * (p + 1), out + i * (p + 1), p)


cdef void _fill_row_cache(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const IndependentDrawArgs* args = <IndependentDrawArgs*>raw_args
    cdef Py_ssize_t[CANDIDATE_BATCH_SIZE] row_indices
    cdef Py_ssize_t start, i
    for start from chunk.start <= start < chunk.stop by CANDIDATE_BATCH_SIZE:
        for i in range(CANDIDATE_BATCH_SIZE):
            row_indices[i] = start + i
        _read_candidates(
            args.z, row_indices, min(CANDIDATE_BATCH_SIZE, chunk.stop - start),
            args.row_cache + start * (args.z.p + 1),
        )


cdef void _draw_independent_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const IndependentDrawArgs* args = <IndependentDrawArgs*>raw_args
    cdef Py_ssize_t k
    for k in range(chunk.start, chunk.stop):
        chunk.sums[0] += not _draw_independent_subset(
            args, seed_stream(args.seed, k), args.out + k * args.subset_size, chunk.scratch
        )


cdef bint _draw_independent_subset(
    const IndependentDrawArgs* args, uint64_t state, Py_ssize_t* out, double* scratch
) noexcept nogil:
    """Write one subset to `out`, and return whether its accepted rows span the basis."""
    cdef Py_ssize_t n = args.z.data_row_count, p = args.z.p, size = args.subset_size
    cdef Complement complement = args.initial
    cdef Py_ssize_t stride = complement.leading_dimension
    cdef double* reflector = scratch
    complement.products = reflector + stride
    complement.vectors = complement.products + CANDIDATE_BATCH_SIZE * stride
    copy(complement.vectors, args.initial.vectors, complement.size)
    cdef double* buffer = complement.vectors + complement.size
    cdef Py_ssize_t* nonzero_columns = <Py_ssize_t*>(buffer + CANDIDATE_BATCH_SIZE * (p + 1))
    cdef Py_ssize_t* hash_set = nonzero_columns + p
    cdef Py_ssize_t hash_capacity = get_hash_capacity(size)
    memset(hash_set, -1, hash_capacity * sizeof(Py_ssize_t))

    cdef Py_ssize_t[CANDIDATE_BATCH_SIZE] row_indices
    cdef Py_ssize_t selected_count = 0, rejection_count = 0, i
    cdef Py_ssize_t spanning_count = min(size, complement.dimension)
    cdef Py_ssize_t max_rejection_count = MAX_UNIFORM_REJECTION_COUNT + (
        MAX_REJECTIONS_PER_DIMENSION * complement.dimension if args.fallback_count else 0
    )
    cdef bint uses_fallback = False
    cdef double squared_distance, threshold, unchecked_cost = 0
    cdef const double* rows[CANDIDATE_BATCH_SIZE]
    while selected_count < spanning_count and rejection_count < max_rejection_count:
        if poll_interrupt(args.workspace, &unchecked_cost, CANDIDATE_BATCH_SIZE * complement.size):
            break
        uses_fallback |= rejection_count >= MAX_UNIFORM_REJECTION_COUNT
        for i in range(CANDIDATE_BATCH_SIZE):
            row_indices[i] = (
                args.fallback_indices[draw_index(&state, args.fallback_count)]
                if uses_fallback else draw_index(&state, n)
            )
            rows[i] = (
                args.row_cache + row_indices[i] * (p + 1) if args.row_cache
                else buffer + i * (p + 1)
            )
        if not args.row_cache:
            _read_candidates(args.z, row_indices, CANDIDATE_BATCH_SIZE, buffer)
        _project_rows(&complement, rows, nonzero_columns)
        for i in range(CANDIDATE_BATCH_SIZE):
            rejection_count += 1
            squared_distance = _get_squared_distance(&complement, i)
            threshold = (
                args.min_distance_ratio * complement.dimension if args.min_distance_ratio
                else INDEPENDENCE_TOLERANCE * INDEPENDENCE_TOLERANCE * rows[i][p]
            )
            if squared_distance > threshold and insert_into_hash_set(
                hash_set, hash_capacity, row_indices[i]
            ):
                out[selected_count] = row_indices[i]
                selected_count, rejection_count = selected_count + 1, 0
                if selected_count == spanning_count:
                    break
                _remove_direction(&complement, i, squared_distance, reflector)
    cdef bint is_complete = selected_count == spanning_count
    while selected_count < size:
        out[selected_count] = draw_index(&state, n)
        selected_count += insert_into_hash_set(hash_set, hash_capacity, out[selected_count])
    return is_complete


cdef inline void _project_rows(
    Complement* complement, const double** rows, Py_ssize_t* nonzero_columns
) noexcept nogil:
    """Write a batch of `rows` times V to `products`."""
    cdef Py_ssize_t p = complement.p, stride = complement.leading_dimension, i, j, k, position
    cdef Py_ssize_t column_count = p
    cdef vec[CANDIDATE_BATCH_SIZE] sums
    cdef vec entries
    cdef bint is_nonzero
    # Rows of dummies or splines are mostly 0. Finding the zeros costs a few sweeps below.
    cdef bint skips_zeros = complement.dimension > MAX_DENSE_SWEEP_COUNT * LANES
    if skips_zeros:
        column_count = 0
        for j in range(p):
            is_nonzero = False
            for i in range(CANDIDATE_BATCH_SIZE):
                is_nonzero |= rows[i][j] != 0
            nonzero_columns[column_count] = j
            column_count += is_nonzero
    for k from 0 <= k < complement.dimension by LANES:
        for i in range(CANDIDATE_BATCH_SIZE):
            sums[i] = broadcast(0)
        for position in range(column_count):
            j = nonzero_columns[position] if skips_zeros else position
            entries = load_double(complement.vectors + j * stride + k)
            for i in range(CANDIDATE_BATCH_SIZE):
                sums[i] += entries * rows[i][j]
        for i in range(CANDIDATE_BATCH_SIZE):
            store(complement.products + i * stride + k, sums[i])


cdef inline double _get_squared_distance(
    const Complement* complement, Py_ssize_t candidate_index
) noexcept nogil:
    cdef const double* entries = (
        complement.products + candidate_index * complement.leading_dimension
    )
    cdef vec squares = broadcast(0)
    cdef Py_ssize_t k
    for k from 0 <= k < complement.dimension by LANES:
        squares += load_double(entries + k) * load_double(entries + k)
    return reduce_sum(squares)


cdef inline void _remove_direction(
    Complement* complement, Py_ssize_t candidate_index, double squared_norm, double* reflector
) noexcept nogil:
    """Reflect V so that only its last column has a product with the candidate, and drop it.

    The products of the later candidates are reflected too. `reflector` is scratch.
    """
    cdef Py_ssize_t last = complement.dimension - 1, stride = complement.leading_dimension, i, j, k
    cdef double* entries = complement.products + candidate_index * stride
    for k from 0 <= k <= last by LANES:
        store(reflector + k, load_double(entries + k))
    cdef double signed_norm = copysign(sqrt(squared_norm), reflector[last])
    reflector[last] += signed_norm
    cdef double factor = 1 / (signed_norm * reflector[last])
    cdef double[4] projections
    cdef vec[4] sums
    cdef vec direction
    for j from (candidate_index + 1) // 4 * 4 <= j < CANDIDATE_BATCH_SIZE + complement.p by 4:
        entries = complement.products + j * stride
        for i in range(4):
            sums[i] = broadcast(0)
        for k from 0 <= k <= last by LANES:
            for i in range(4):
                sums[i] += load_double(entries + i * stride + k) * load_double(reflector + k)
        store_reduced_sums(projections, 0, sums[0], sums[1], sums[2], sums[3])
        for k from 0 <= k <= last by LANES:
            direction = load_double(reflector + k) * factor
            for i in range(4):
                store(
                    entries + i * stride + k,
                    load_double(entries + i * stride + k) - direction * projections[i],
                )
        for i in range(4):
            entries[i * stride + last] = 0
    complement.dimension = last


def compute_squared_distances(Design design, basis, row_indices, double threshold=0):
    """Return ‖zV‖² for the rows with these indices, where V is `basis`.

    The result is 0 where the cheap bound ‖z‖² ‖V‖² is already below `threshold`.
    """
    cdef Py_ssize_t p = design.data.z.p, count = len(row_indices)
    cdef Arena arena = Arena()
    distances = np.empty(count)
    cdef DistanceArgs args = DistanceArgs(
        &design.data.z, _create_complement(arena, basis), arena.borrow_indices(row_indices, count),
        arena.borrow_doubles(distances, count), min_squared_norm=0,
    )
    if threshold and args.complement.dimension:
        args.min_squared_norm = threshold / dot(
            args.complement.vectors, args.complement.vectors, args.complement.size
        )
    parallel_reduce(
        design.data.workspace, _compute_distance_chunk, &args, count, row_cost=p * (p + 20.0),
        sum_count=0,
        scratch_size=(CANDIDATE_BATCH_SIZE + 1) * (args.complement.leading_dimension + p + 1),
    )
    return distances


cdef void _compute_distance_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef DistanceArgs args = (<DistanceArgs*>raw_args)[0]
    cdef Py_ssize_t p = args.z.p, start, count, i
    args.complement.products = chunk.scratch
    cdef double* buffer = chunk.scratch + CANDIDATE_BATCH_SIZE * args.complement.leading_dimension
    cdef Py_ssize_t* nonzero_columns = <Py_ssize_t*>(buffer + CANDIDATE_BATCH_SIZE * (p + 1))
    cdef const double* rows[CANDIDATE_BATCH_SIZE]
    cdef bint is_projected
    fill(buffer, 0, CANDIDATE_BATCH_SIZE * (p + 1))
    for i in range(CANDIDATE_BATCH_SIZE):
        rows[i] = buffer + i * (p + 1)
    for start from chunk.start <= start < chunk.stop by CANDIDATE_BATCH_SIZE:
        count, is_projected = min(CANDIDATE_BATCH_SIZE, chunk.stop - start), False
        _read_candidates(args.z, args.row_indices + start, count, buffer)
        for i in range(count):
            if rows[i][p] < args.min_squared_norm:
                args.out[start + i] = 0
                continue
            if not is_projected:
                _project_rows(&args.complement, rows, nonzero_columns)
                is_projected = True
            args.out[start + i] = _get_squared_distance(&args.complement, i)
