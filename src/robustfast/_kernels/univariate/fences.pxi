"""Column quartiles and fence margins. `design` is dense and unscaled, with d columns of X."""

import numpy as np

from libc.math cimport NAN

from robustfast._kernels.core cimport BLOCK_SIZE, Arena, Chunk, create_vector, parallel_reduce
from robustfast._kernels.core.simd cimport fill
from robustfast._kernels.design cimport Design, DesignView
from robustfast._kernels.selection cimport (
    SELECTION_PADDING, OrderStatistic, SelectionWorkspace, VectorView, find_order_statistic,
)

cdef enum:
    # This many columns of a row-major X share a cache line, so they are copied together.
    MAX_COLUMN_GROUP_SIZE = 8
    # A sample of this size misses the box of a continuous column with probability 2⁻¹⁶.
    BOX_SAMPLE_SIZE = 16

# The rows of the result of `compute_boxes`.
cdef enum:
    FIRST_QUARTILE
    THIRD_QUARTILE
    BOX_LOW
    BOX_HIGH
    MODE
    STATISTIC_COUNT

cdef struct QuartileArgs:
    const DesignView* z
    Py_ssize_t group_size
    double* statistics

cdef struct MarginArgs:
    const DesignView* z
    const double* fences
    double max_margin
    double* margins


def compute_boxes(Design design):
    """Return Q1, Q3, the low and high ends of the box, and the mode, with shape (5, d).

    The quartiles are interpolated as by `np.quantile`. The box is [Q1, Q3], unless the only value
    in that interval fills most rows. Then the box of a column with two values spans both. With
    more values, the caller has to choose the box, and only then is the mode not NaN.
    """
    cdef Py_ssize_t n = design.data.z.data_row_count, d = design.data.z.p - 1
    statistics = np.empty((STATISTIC_COUNT, d))
    cdef Arena arena = Arena()
    cdef QuartileArgs args = QuartileArgs(
        &design.data.z, group_size=1,
        statistics=arena.borrow_doubles(statistics, STATISTIC_COUNT * d),
    )
    if design.data.z.row_stride != 1:
        args.group_size = min(MAX_COLUMN_GROUP_SIZE, (d + 1) // 2)
    # The scratch holds the three arrays of a SelectionWorkspace, then one group of columns.
    parallel_reduce(
        design.data.workspace, _compute_chunk_quartiles, &args, row_count=d, row_cost=15.0 * n,
        sum_count=0, scratch_size=(args.group_size + 3) * (n + SELECTION_PADDING), maximum_count=0,
        grain_size=args.group_size,
    )
    return statistics


def compute_fence_margins(Design design, fences, double max_margin):
    """Return each row's minimum over the columns of min(x - lower, upper - x) / scale.

    `fences` has shape (3, d), with the rows lower, upper and scale. The result is clipped above
    at `max_margin`.
    """
    cdef Py_ssize_t n = design.data.z.data_row_count, d = design.data.z.p - 1
    margins = create_vector(n)
    cdef Arena arena = Arena()
    cdef MarginArgs args = MarginArgs(
        &design.data.z, arena.borrow_doubles(fences, 3 * d), max_margin,
        arena.borrow_doubles(margins, n),
    )
    parallel_reduce(
        design.data.workspace, _compute_chunk_margins, &args, row_count=n, row_cost=4.0 * d
    )
    return margins


cdef inline void _read_column(
    const DesignView* z, Py_ssize_t j, Py_ssize_t start, Py_ssize_t row_count, double* out
) noexcept nogil:
    """Write X[start:start + row_count, j] to `out`."""
    cdef Py_ssize_t stride = z.row_stride, offset = j * z.column_stride + start * stride, i
    if z.is_float32:
        for i in range(row_count):
            out[i] = (<const float*>z.values)[offset + i * stride]
    else:
        for i in range(row_count):
            out[i] = (<const double*>z.values)[offset + i * stride]


cdef void _compute_chunk_quartiles(void* raw_args, Chunk chunk) noexcept nogil:
    """The chunk is a range of columns."""
    cdef const QuartileArgs* args = <QuartileArgs*>raw_args
    cdef Py_ssize_t n = args.z.data_row_count, stride = n + SELECTION_PADDING
    cdef Py_ssize_t group_start, column_count, start, quarter_ranks, j, k
    cdef SelectionWorkspace workspace = SelectionWorkspace(
        chunk.scratch, chunk.scratch + stride, chunk.scratch + 2 * stride, thread_count=1
    )
    cdef double* columns = chunk.scratch + 3 * stride
    cdef OrderStatistic statistic
    cdef double fraction, gap
    cdef double[STATISTIC_COUNT] statistics
    for group_start from chunk.start <= group_start < chunk.stop by args.group_size:
        column_count = min(args.group_size, chunk.stop - group_start)
        for start from 0 <= start < n by BLOCK_SIZE:
            for j in range(column_count):
                _read_column(
                    args.z, group_start + j, start, min(BLOCK_SIZE, n - start),
                    columns + j * stride + start,
                )
        for j in range(column_count):
            for k in range(2):
                # The quartile is at the fractional rank quarter_ranks / 4.
                quarter_ranks = (2 * k + 1) * (n - 1)
                statistic = find_order_statistic(
                    workspace, VectorView(columns + j * stride, n, is_float32=False), center=NULL,
                    rank=quarter_ranks // 4,
                )
                fraction, gap = quarter_ranks % 4 / 4.0, statistic.next_value - statistic.value
                statistics[FIRST_QUARTILE + k] = (
                    statistic.value if fraction == 0
                    else statistic.value + gap * fraction if fraction < 0.5
                    else statistic.next_value - gap * (1 - fraction)
                )
            _find_box(columns + j * stride, n, statistics)
            for k in range(STATISTIC_COUNT):
                args.statistics[k * (args.z.p - 1) + group_start + j] = statistics[k]


cdef void _find_box(const double* column, Py_ssize_t n, double* statistics) noexcept nogil:
    """Write the entries of `statistics` that follow the quartiles."""
    cdef double q1 = statistics[FIRST_QUARTILE], q3 = statistics[THIRD_QUARTILE]
    cdef Py_ssize_t step = max(1, n // BOX_SAMPLE_SIZE), q1_count = 0, i
    statistics[BOX_LOW], statistics[BOX_HIGH], statistics[MODE] = q1, q3, NAN
    for i from 0 <= i < n by step:
        if q1 < column[i] < q3:
            return
    # The test is for one value in [Q1, Q3], not for Q1 = Q3: a dummy with 25% ones has Q3 = 0.25.
    # If most rows have that value, it equals Q1 or Q3.
    cdef Py_ssize_t box_count = 0
    for i in range(n):
        q1_count += column[i] == q1
        box_count += (q1 <= column[i]) & (column[i] <= q3)
    cdef double mode = q1 if q1_count else q3
    if not n < 2 * box_count < 2 * n or (q1_count or _count_value(column, n, q3)) < box_count:
        return
    i = 0
    while column[i] == mode:
        i += 1
    if box_count + _count_value(column, n, column[i]) < n:
        statistics[MODE] = mode
    else:
        statistics[BOX_LOW], statistics[BOX_HIGH] = min(mode, column[i]), max(mode, column[i])


cdef Py_ssize_t _count_value(const double* values, Py_ssize_t n, double value) noexcept nogil:
    cdef Py_ssize_t count = 0, i
    for i in range(n):
        count += values[i] == value
    return count


cdef void _compute_chunk_margins(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const MarginArgs* args = <MarginArgs*>raw_args
    cdef Py_ssize_t d = args.z.p - 1, start, row_count, i, j
    cdef double[BLOCK_SIZE] values
    cdef double lower, upper, scale
    cdef double* margins
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count, margins = min(BLOCK_SIZE, chunk.stop - start), args.margins + start
        fill(margins, args.max_margin, row_count)
        for j in range(d):
            lower, upper, scale = args.fences[j], args.fences[d + j], args.fences[2 * d + j]
            _read_column(args.z, j, start, row_count, values)
            for i in range(row_count):
                margins[i] = min(margins[i], min(values[i] - lower, upper - values[i]) / scale)
