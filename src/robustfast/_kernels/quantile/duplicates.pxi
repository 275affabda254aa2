"""The presolve step that merges equal rows of (Z, y) into one row with their total weight.

Equal rows change sign together, so no band around a sample's fit separates them. A hash table of
the distinct rows of a sample is built serially, and all rows are then looked up in parallel. A row
that is not in the table remains a row of its own.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from robustfast._kernels.core cimport (
    Chunk, MemoryBlock, Workspace, allocate_bytes, allocate_doubles, allocate_indices,
    allocate_struct, parallel_reduce, release_blocks,
)
from robustfast._kernels.core.random cimport get_hash_capacity, hash_to_uniform, seed_stream
from robustfast._kernels.core.simd cimport copy, dot
from robustfast._kernels.design cimport (
    WeightedDesign, draw_stratified_rows, get_weights_at, read_rows, set_weights, take_rows,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS

cdef enum:
    MIN_MERGED_ROW_COUNT = 1000  # A smaller program is solved quickly despite duplicates.
    # The sample starts at √n rows and grows by this factor, up to a fraction of the rows. For a
    # large p that fraction is smaller, so that the table has at most a few values per row of Z.
    TABLE_GROWTH_FACTOR = 4
    MIN_ROWS_PER_TABLE_ROW = 8
    MAX_TABLE_VALUES_PER_ROW = 4
    NOT_IN_TABLE = -1

# Rows are merged if at least the first fraction of the largest sample are duplicates. A smaller
# sample must have proportionally many, and stops growing at the second fraction.
cdef double MIN_DUPLICATE_FRACTION = 0.4
cdef double SUFFICIENT_DUPLICATE_FRACTION = 0.85


cdef struct RowTable:
    LinearProgram* program
    Py_ssize_t row_count, slot_count
    double* multipliers      # (p,), the random projection from which a row's hash is computed
    int32_t* slots           # indices into the next three arrays, or NOT_IN_TABLE
    uint64_t* hashes
    double* rows             # (row_count, p), with y in column 0
    Py_ssize_t* row_indices  # in `program`
    int32_t* table_indices   # of all rows of `program`, or NOT_IN_TABLE


cdef struct MergedProgram:
    LinearProgram* program  # the table's rows, followed by the rows that are not in the table
    RowTable* table         # NULL if `program` is the original program


cdef int merge_duplicates(LinearProgram* program, MergedProgram* out) except -1 nogil:
    """Write an equivalent program, which is `program` itself unless many rows are duplicates."""
    cdef WeightedDesign* design = program.design
    cdef Workspace* workspace = design.workspace
    cdef RowTable* table = _try_build_table(program)
    out.program, out.table = program, table
    if not table:
        return 0
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p, count = table.row_count, i
    table.table_indices = <int32_t*>allocate_bytes(workspace, n * sizeof(int32_t))
    cdef double* sums = parallel_reduce(
        workspace, _look_up_rows, table, n, row_cost=20 + 3 * p, sum_count=count + 1,
        scratch_size=TILE_ROWS * p,
    )
    cdef Py_ssize_t merged_count = count + <Py_ssize_t>sums[count]
    cdef Py_ssize_t* row_indices = allocate_indices(workspace, merged_count)
    cdef double* weights = allocate_doubles(workspace, merged_count)
    memcpy(row_indices, table.row_indices, count * sizeof(Py_ssize_t))
    copy(weights, sums, count)
    for i in range(n if merged_count > count else 0):
        if table.table_indices[i] == NOT_IN_TABLE:
            row_indices[count], weights[count] = i, design.weights[i] if design.weights else 1
            count += 1
    cdef WeightedDesign* merged_design = take_rows(design, row_indices, count)
    set_weights(merged_design, weights)
    out.program = restrict_to_rows(program, merged_design, row_indices)
    return 0


cdef void split_duals(RowTable* table, LinearProgram* merged, double* duals) noexcept nogil:
    """Expand the duals of `merged` in `duals` to all rows, in proportion to their weights."""
    cdef WeightedDesign* design = table.program.design
    cdef Py_ssize_t next_index = table.row_count, i, k
    # The merged program is solved, so its `noise` is free to hold the duals per unit of weight.
    cdef double* slopes = merged.noise
    for k in range(merged.design.z.data_row_count):
        slopes[k] = duals[k] / merged.weights[k]
    for i in range(design.z.data_row_count):
        k = table.table_indices[i]
        if k == NOT_IN_TABLE:
            k, next_index = next_index, next_index + 1
        duals[i] = slopes[k] * (design.weights[i] if design.weights else 1)


cdef RowTable* _try_build_table(LinearProgram* program) except? NULL nogil:
    """Return the table of a sample's distinct rows, or NULL if it has too few duplicates."""
    cdef Workspace* workspace = program.design.workspace
    cdef MemoryBlock* mark = workspace.last_block
    cdef Py_ssize_t n = program.design.z.data_row_count, p = program.design.z.p
    cdef Py_ssize_t max_size = n // max(MIN_ROWS_PER_TABLE_ROW, p // MAX_TABLE_VALUES_PER_ROW)
    cdef Py_ssize_t sample_size = <Py_ssize_t>sqrt(n)
    cdef double duplicate_fraction
    if n < MIN_MERGED_ROW_COUNT or max_size < sample_size:
        return NULL
    while True:
        table = _create_table(program, sample_size)
        duplicate_fraction = <double>_insert_sample(table, sample_size) / sample_size
        if duplicate_fraction < MIN_DUPLICATE_FRACTION * sample_size / max_size:
            release_blocks(workspace, mark)
            return NULL
        if duplicate_fraction >= SUFFICIENT_DUPLICATE_FRACTION or sample_size == max_size:
            return table
        release_blocks(workspace, mark)
        sample_size = min(max_size, TABLE_GROWTH_FACTOR * sample_size)


cdef RowTable* _create_table(LinearProgram* program, Py_ssize_t capacity) except NULL nogil:
    cdef Workspace* workspace = program.design.workspace
    cdef Py_ssize_t p = program.design.z.p, j
    table = <RowTable*>allocate_struct(workspace, sizeof(RowTable))
    table.program = program
    table.multipliers = allocate_doubles(workspace, (capacity + 1) * p)
    table.rows = table.multipliers + p
    table.slots = <int32_t*>allocate_bytes(workspace, get_hash_capacity(capacity) * sizeof(int32_t))
    table.hashes = <uint64_t*>allocate_bytes(workspace, capacity * sizeof(uint64_t))
    table.row_indices = allocate_indices(workspace, capacity)
    for j in range(p):
        table.multipliers[j] = sqrt(1 + hash_to_uniform(j))
    return table


cdef void _rehash(RowTable* table, Py_ssize_t capacity) noexcept nogil:
    """Use only enough slots for `capacity` rows, so that they stay in the cache."""
    cdef int32_t k
    table.slot_count = get_hash_capacity(capacity)
    memset(table.slots, NOT_IN_TABLE, table.slot_count * sizeof(int32_t))
    for k in range(table.row_count):
        _find_slot(table, table.hashes[k])[0] = k


cdef Py_ssize_t _insert_sample(RowTable* table, Py_ssize_t sample_size) except -1 nogil:
    """Insert the distinct rows of a sample, and return the number of duplicates in it."""
    cdef WeightedDesign* design = table.program.design
    cdef Py_ssize_t p = design.z.p, duplicate_count = 0, previous_index = -1, start, count, k
    cdef Py_ssize_t* row_indices = allocate_indices(design.workspace, sample_size)
    cdef double* tile = allocate_doubles(design.workspace, TILE_ROWS * p)
    cdef uint64_t[TILE_ROWS] hashes
    cdef int32_t* slot
    draw_stratified_rows(design, sample_size, row_indices)
    for start from 0 <= start < sample_size by TILE_ROWS:
        count = min(TILE_ROWS, sample_size - start)
        if get_hash_capacity(table.row_count + count) > table.slot_count:
            _rehash(table, table.row_count + count)
        _read_and_hash_rows(table, row_indices + start, count, tile, hashes)
        for k in range(count):
            slot = _find_slot(table, hashes[k])
            if slot[0] == NOT_IN_TABLE:
                slot[0] = <int32_t>table.row_count
                copy(table.rows + slot[0] * p, tile + k * p, p)
                table.hashes[slot[0]] = hashes[k]
                table.row_indices[slot[0]] = row_indices[start + k]
                table.row_count += 1
            else:  # A heavy row that is drawn repeatedly is no duplicate.
                duplicate_count += row_indices[start + k] != previous_index
            previous_index = row_indices[start + k]
    return duplicate_count


cdef void _read_and_hash_rows(
    const RowTable* table, const Py_ssize_t* row_indices, Py_ssize_t count, double* tile,
    uint64_t* hashes,
) noexcept nogil:
    """Write up to TILE_ROWS rows, with y in place of the constant column 0, and their hashes."""
    cdef const double* y = table.program.y
    cdef Py_ssize_t p = table.program.design.z.p, k
    cdef double projection
    cdef uint64_t projection_bits = 0, y_bits = 0
    read_rows(&table.program.design.z, row_indices, count, tile, leading_dimension=p)
    for k in range(count):
        tile[k * p] = y[row_indices[k]]
    for k in range(count):
        projection = dot(tile + k * p + 1, table.multipliers, p - 1)
        memcpy(&projection_bits, &projection, sizeof(double))
        memcpy(&y_bits, tile + k * p, sizeof(double))
        hashes[k] = seed_stream(y_bits, <Py_ssize_t>projection_bits)


cdef inline int32_t* _find_slot(const RowTable* table, uint64_t row_hash) noexcept nogil:
    """Return the slot with this hash, or else the empty slot for it, by linear probing."""
    cdef uint64_t mask = table.slot_count - 1, k = row_hash & mask
    while table.slots[k] != NOT_IN_TABLE and table.hashes[table.slots[k]] != row_hash:
        k = (k + 1) & mask
    return table.slots + k


cdef void _look_up_rows(void* raw_args, Chunk chunk) noexcept nogil:
    """Write `table_indices`. The sums are each table row's weight and the count of other rows."""
    cdef RowTable* table = <RowTable*>raw_args
    cdef WeightedDesign* design = table.program.design
    cdef Py_ssize_t p = design.z.p, start, count, k
    cdef Py_ssize_t[TILE_ROWS] row_indices
    cdef uint64_t[TILE_ROWS] hashes
    cdef const double* weights
    cdef int32_t* indices
    for start from chunk.start <= start < chunk.stop by TILE_ROWS:
        count = min(TILE_ROWS, chunk.stop - start)
        weights, indices = get_weights_at(design, start), table.table_indices + start
        for k in range(count):
            row_indices[k] = start + k
        _read_and_hash_rows(table, row_indices, count, chunk.scratch, hashes)
        # Separate loops let the processor overlap the latencies of different rows.
        for k in range(count):
            indices[k] = _find_slot(table, hashes[k])[0]
        for k in range(count):
            if indices[k] != NOT_IN_TABLE and 0 == memcmp(
                chunk.scratch + k * p, table.rows + indices[k] * p, p * sizeof(double)
            ):
                chunk.sums[indices[k]] += weights[k]
            else:
                indices[k] = NOT_IN_TABLE
                chunk.sums[table.row_count] += 1
