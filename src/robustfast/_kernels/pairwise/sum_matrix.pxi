"""Selection among the entries a[i] + b[j], for ascending finite vectors a and b."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t

from robustfast._kernels.core cimport (
    Chunk, MemoryBlock, Workspace, allocate_doubles, allocate_indices, parallel_reduce,
    release_blocks,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.selection cimport SELECTION_PADDING, select_ranks

cdef enum:
    # A band of up to this many entries, per row and in addition, is listed.
    LISTED_ENTRIES_PER_ROW = 4
    MIN_LISTED_ENTRY_COUNT = 512
    MIN_SAMPLE_SIZE = 128
    ROWS_PER_SAMPLE = 4
    # A staircase is a chain of dependent loads, so this many advance in turn.
    STAIRCASE_COUNT = 4

cdef double BRACKET_HALF_WIDTH = 1.25  # Times √s, or 2.5 standard deviations of a sample rank.
cdef double STAIRCASE_STEP_COST = 10

cdef struct SumMatrix:
    const double* a
    const double* b
    Py_ssize_t row_count, column_count
    bint is_triangular  # Whether row i has only the columns from i on.

cdef struct RankedPair:
    double value
    double next_value  # The entry of the next rank, or infinity.

# The entries of row i that may have the rank are those in the columns starts[i]:stops[i].
cdef struct Band:
    SumMatrix matrix
    Py_ssize_t* starts
    Py_ssize_t* stops
    Py_ssize_t* splits  # The output of `_find_splits`.
    int64_t lower_count, size
    double pivot
    bint includes_pivot


cdef RankedPair select_sums(Workspace* workspace, SumMatrix matrix, int64_t rank) except * nogil:
    """Return the entries of `rank` and `rank + 1`, which count from 0."""
    cdef MemoryBlock* mark = workspace.last_block
    cdef Py_ssize_t n = matrix.row_count, m = matrix.column_count, i
    cdef Py_ssize_t capacity = MIN_LISTED_ENTRY_COUNT + LISTED_ENTRIES_PER_ROW * max(n, m)
    cdef double* values = allocate_doubles(workspace, 2 * capacity + SELECTION_PADDING)
    cdef double* scratch = values + capacity + SELECTION_PADDING
    cdef Band band
    cdef RankedPair result
    band.matrix, band.starts = matrix, allocate_indices(workspace, 3 * n)
    band.stops, band.splits = band.starts + n, band.starts + 2 * n
    for i in range(n):
        band.starts[i], band.stops[i] = i * matrix.is_triangular, m
    band.lower_count, band.size = 0, n * (n + 1) // 2 if matrix.is_triangular else n * m
    while band.size > capacity and not _narrow_band(workspace, &band, rank, values, scratch):
        pass
    if band.size > capacity:
        result = _get_tied_pair(&band, rank)
    else:
        result = _select_listed(&band, rank, values, scratch)
    release_blocks(workspace, mark)
    return result


cdef bint _narrow_band(
    Workspace* workspace, Band* band, int64_t rank, double* values, double* scratch
) except -1 nogil:
    """Remove entries that do not have `rank`. Return True once all the others equal the pivot."""
    cdef Py_ssize_t count = max(MIN_SAMPLE_SIZE, band.matrix.row_count // ROWS_PER_SAMPLE)
    cdef double center = (rank - band.lower_count + 0.5) / band.size * count
    cdef double half_width = BRACKET_HALF_WIDTH * sqrt(count)
    cdef Py_ssize_t[2] ranks = [
        <Py_ssize_t>max(0, center - half_width), <Py_ssize_t>min(count - 1, center + half_width)
    ]
    cdef double[2] pivots
    _sample_band(band, count, values)
    select_ranks(values, count, ranks, 2, pivots, scratch)
    # Each pivot usually leaves the band with its ties, and the rank lies strictly between the two.
    if not _split_band(workspace, band, rank, pivots[0], includes_pivot=True):
        return _split_band(workspace, band, rank, pivots[0], includes_pivot=False)
    if _split_band(workspace, band, rank, pivots[1], includes_pivot=False):
        return not _split_band(workspace, band, rank, pivots[1], includes_pivot=True)
    return False


cdef void _sample_band(const Band* band, Py_ssize_t count, double* out) noexcept nogil:
    """Write one entry from each of `count` equal parts of the band."""
    cdef double stride = band.size / <double>count
    cdef int64_t row_offset = 0, offset
    cdef Py_ssize_t i = 0, k
    for k in range(count):
        offset = min(<int64_t>((k + hash_to_uniform(k)) * stride), band.size - 1)
        while offset >= row_offset + band.stops[i] - band.starts[i]:
            row_offset += band.stops[i] - band.starts[i]
            i += 1
        out[k] = band.matrix.a[i] + band.matrix.b[band.starts[i] + offset - row_offset]


cdef bint _split_band(
    Workspace* workspace, Band* band, int64_t rank, double pivot, bint includes_pivot
) except -1 nogil:
    """Keep the side of `pivot` that has `rank`, and return whether that is the upper one."""
    cdef Py_ssize_t n = band.matrix.row_count, i
    band.pivot, band.includes_pivot = pivot, includes_pivot
    cdef double row_cost = STAIRCASE_STEP_COST * (1 + band.matrix.column_count // n)
    parallel_reduce(workspace, _find_splits, band, n, row_cost)
    cdef int64_t count = 0  # A sum in float64 would not be exact beyond 2⁵³.
    for i in range(n):
        count += band.splits[i] - band.starts[i]
    if band.lower_count + count > rank:
        band.stops, band.splits, band.size = band.splits, band.stops, count
        return False
    band.starts, band.splits = band.splits, band.starts
    band.lower_count, band.size = band.lower_count + count, band.size - count
    return True


cdef inline bint _is_below(double value, double pivot, bint includes_pivot) noexcept nogil:
    return (value < pivot) | (includes_pivot & (value == pivot))


cdef void _find_splits(void* raw_args, Chunk chunk) noexcept nogil:
    """Write the first column of the band, in each row, whose entry is not below the pivot."""
    cdef const Band* band = <Band*>raw_args
    cdef const double* a = band.matrix.a
    cdef const double* b = band.matrix.b
    cdef Py_ssize_t* splits = band.splits
    cdef double pivot = band.pivot
    cdef bint includes_pivot = band.includes_pivot, is_below
    cdef Py_ssize_t size = chunk.stop - chunk.start, step_count, i, k
    cdef Py_ssize_t[STAIRCASE_COUNT] rows, columns, row_stops
    for k in range(STAIRCASE_COUNT):
        rows[k] = chunk.start + size * k // STAIRCASE_COUNT
        row_stops[k] = chunk.start + size * (k + 1) // STAIRCASE_COUNT
        columns[k] = _search_row(band, rows[k])
    while True:
        # In this many steps, no staircase can leave its rows or the columns.
        step_count = size
        for k in range(STAIRCASE_COUNT):
            step_count = min(step_count, row_stops[k] - rows[k], columns[k])
        if step_count == 0:
            break
        for _ in range(step_count):
            for k in range(STAIRCASE_COUNT):
                is_below = _is_below(a[rows[k]] + b[columns[k] - 1], pivot, includes_pivot)
                splits[rows[k]] = columns[k]
                rows[k] += is_below
                columns[k] -= 1 - is_below
    for k in range(STAIRCASE_COUNT):
        i = rows[k]
        while i < row_stops[k]:
            is_below = columns[k] == 0 or _is_below(a[i] + b[columns[k] - 1], pivot, includes_pivot)
            splits[i] = columns[k]
            i += is_below
            columns[k] -= 1 - is_below
    for i in range(chunk.start, chunk.stop):
        splits[i] = max(band.starts[i], min(splits[i], band.stops[i]))


cdef Py_ssize_t _search_row(const Band* band, Py_ssize_t i) noexcept nogil:
    """Return the number of columns, in the whole of row i, whose entry is below the pivot."""
    cdef Py_ssize_t low = 0, high = band.matrix.column_count, middle
    while low < high:
        middle = (low + high) // 2
        if _is_below(band.matrix.a[i] + band.matrix.b[middle], band.pivot, band.includes_pivot):
            low = middle + 1
        else:
            high = middle
    return low


cdef double _find_least_above(const Band* band) noexcept nogil:
    cdef double least = INFINITY
    cdef Py_ssize_t i
    for i in range(band.matrix.row_count):
        if band.stops[i] < band.matrix.column_count:
            least = min(least, band.matrix.a[i] + band.matrix.b[band.stops[i]])
    return least


cdef RankedPair _get_tied_pair(const Band* band, int64_t rank) noexcept nogil:
    cdef bint is_last = rank + 1 == band.lower_count + band.size
    return RankedPair(band.pivot, _find_least_above(band) if is_last else band.pivot)


cdef RankedPair _select_listed(
    const Band* band, int64_t rank, double* values, double* scratch
) noexcept nogil:
    cdef Py_ssize_t count = 0, i, j
    cdef Py_ssize_t[2] ranks = [rank - band.lower_count, rank - band.lower_count + 1]
    cdef double[2] selected
    cdef const double* b = band.matrix.b
    cdef double* row
    cdef double offset
    for i in range(band.matrix.row_count):
        row, offset = values + count - band.starts[i], band.matrix.a[i]
        for j in range(band.starts[i], band.stops[i]):
            row[j] = offset + b[j]
        count += band.stops[i] - band.starts[i]
    if ranks[1] == count:
        selected[1] = _find_least_above(band)
    select_ranks(values, count, ranks, 1 + (ranks[1] < count), selected, scratch)
    return RankedPair(selected[0], selected[1])
