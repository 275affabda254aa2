"""Isolated values in a column, and a test of whether the other rows contradict its coefficient."""

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt

from robustfast._kernels.core cimport Arena
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, load_double, mask_greater, round_up, store, vec, vec_max, vec_min,
)
from robustfast._kernels.design cimport Design, DesignView, draw_stratified_rows, read_rows
from robustfast._kernels.linalg.syrk cimport TILE_ROWS
from robustfast._kernels.selection cimport SELECTION_PADDING, select_median, select_ranks

cdef enum:
    # To make the score significant, a code near the other values needs about √n of the n rows. So
    # a sample of this multiple of √n rows contains it.
    CODE_SAMPLE_FACTOR = 8
    # To make the trend large, it also needs about 1% of them.
    MAX_CODE_SAMPLE_SIZE = 2048
    MAX_CODE_SAMPLE_ELEMENT_COUNT = 1 << 19
    # Codes such as -99 and -98 span at most the range of the other values divided by this.
    MIN_RANGE_OVER_CODE_RANGE = 8
    # The trend comes from about this many rows that differ from the column's median.
    TREND_SAMPLE_SIZE = 2048
    # This many rows reveal an effect of about 4% of the noise for each standard deviation of x.
    SCORE_SAMPLE_SIZE = 1 << 15

# The score statistic is about standard normal if the isolated rows agree with the others.
cdef double MIN_SCORE_STATISTIC = 5
# The trend in the other rows' residuals must exceed these fractions of the coefficient and of y.
# Heteroscedastic noise and rounding errors also make the score significant, but with a small trend.
cdef double MIN_RELATIVE_SLOPE = 0.5
cdef double MIN_RELATIVE_CHANGE = 1e-12

# The rows that are not isolated, with x = X[:, j] / 2.
cdef struct OrdinaryRows:
    Py_ssize_t count
    double* x
    Py_ssize_t* indices


def find_code_columns(Design design):
    """Return {j: (low, high)} for the columns of X that have codes in a sample of the rows.

    Codes are a narrow group of values beyond a gap that exceeds half the column's range, and thus
    contains its midrange. The interval (low, high) of X[:, j] / 2 contains the other values.
    """
    cdef const DesignView* z = &design.data.z
    if z.data_row_count < 2 * z.p:  # A fit then leaves too few residuals for a test.
        return {}
    cdef Py_ssize_t stride = round_up(z.p, LANES), start, i, j, k
    cdef Py_ssize_t size = min(
        z.data_row_count, <Py_ssize_t>(CODE_SAMPLE_FACTOR * sqrt(z.data_row_count)),
        MAX_CODE_SAMPLE_SIZE, 1 + MAX_CODE_SAMPLE_ELEMENT_COUNT // stride,
    )
    cdef Arena arena = Arena()
    cdef Py_ssize_t* row_indices = arena.allocate_indices(size)
    cdef double* rows = arena.allocate_zeros(size * stride)
    draw_stratified_rows(design.data, size, row_indices)
    for start from 0 <= start < size by TILE_ROWS:
        read_rows(
            z, row_indices + start, min(TILE_ROWS, size - start), rows + start * stride, stride
        )
    cdef vec low, high, middle, values, is_upper, lower_offset, upper_offset, upper_count
    cdef vec one = broadcast(1)
    cdef double[5][LANES] lanes
    cdef double lower_range, upper_range, limit
    cdef bint is_code_high
    intervals = {}
    for j from 0 <= j < stride by LANES:
        low = high = load_double(rows + j)
        for i in range(size):
            values = load_double(rows + i * stride + j)
            low, high = vec_min(low, values), vec_max(high, values)
        middle = 0.5 * low + 0.5 * high
        lower_offset = upper_offset = upper_count = broadcast(0)
        for i in range(size):
            values = load_double(rows + i * stride + j)
            is_upper = mask_greater(values, middle, one)
            lower_offset = vec_max(lower_offset, (values - low) * (one - is_upper))
            upper_offset = vec_max(upper_offset, (high - values) * is_upper)
            upper_count += is_upper
        store(lanes[0], lower_offset)
        store(lanes[1], upper_offset)
        store(lanes[2], upper_count)
        store(lanes[3], high - low)
        store(lanes[4], middle)
        for k in range(min(LANES, z.p - j)):
            lower_range, upper_range = lanes[0][k], lanes[1][k]
            is_code_high = 2 * lanes[2][k] < size
            if 2 * (lower_range + upper_range) < lanes[3][k] and (
                MIN_RANGE_OVER_CODE_RANGE * upper_range < lower_range if is_code_high
                else MIN_RANGE_OVER_CODE_RANGE * lower_range < upper_range
            ):
                limit = lanes[4][k] / 2 / z.inverse_scale[j + k] + z.center[j + k] / 2
                intervals[j + k - 1] = (
                    -INFINITY if is_code_high else limit, limit if is_code_high else INFINITY
                )
    return intervals


def find_overriding_rows(
    Design design, Py_ssize_t j, double low, double high, y, predictions, weights,
    double coefficient, double min_score,
):
    """Return the mask of the rows with X[:, j] / 2 outside (low, high), or None.

    The result is None unless the other rows contradict `coefficient`, with a score Σ w x sign(r)
    of at least `min_score`. `design` is unscaled, and `weights` may be None.
    """
    cdef DesignView z = design.data.z
    cdef Py_ssize_t n = z.data_row_count, i
    cdef Arena arena = Arena()
    cdef const double* y_data = arena.borrow_doubles(y, n)
    cdef const double* fitted = arena.borrow_doubles(predictions, n)
    cdef const double* weight_data = NULL if weights is None else arena.borrow_doubles(weights, n)
    cdef OrdinaryRows rows = OrdinaryRows(0, arena.allocate_doubles(n), arena.allocate_indices(n))
    # A sample could miss the rows that matter if they are the few heavy or untied ones.
    cdef Py_ssize_t stratum_size = 1 if weight_data else max(1, n // SCORE_SAMPLE_SIZE)
    cdef double x_unit = _collect_ordinary_rows(&z, j, low, high, stratum_size, &rows)
    if stratum_size > 1 and _is_mostly_tied(rows):
        stratum_size, x_unit = 1, _collect_ordinary_rows(&z, j, low, high, 1, &rows)
    if not (
        n // stratum_size < 2 * rows.count and x_unit > 0
        and _has_significant_score(
            rows, y_data, fitted, weight_data, x_unit, min_score / 2 / stratum_size
        )
        and _has_large_trend(rows, y_data, fitted, 2 * coefficient)
    ):
        return None
    is_isolated = np.empty(n)
    cdef double* flags = arena.borrow_doubles(is_isolated, n)
    for i in range(n):
        flags[i] = not low < read_value(&z, i, j) / 2 < high
    return is_isolated > 0 if is_isolated.any() else None


cdef double _collect_ordinary_rows(
    const DesignView* z, Py_ssize_t j, double low, double high, Py_ssize_t stratum_size,
    OrdinaryRows* rows,
) noexcept nogil:
    """Examine one row of each stratum. Return the largest distance of an x from the first."""
    cdef double value, x_unit = 0
    cdef Py_ssize_t i, k
    rows.count = 0
    for k in range(z.data_row_count // stratum_size):
        i = k * stratum_size + <Py_ssize_t>(hash_to_uniform(k) * stratum_size)
        value = read_value(z, i, j) / 2
        if low < value < high:
            rows.x[rows.count], rows.indices[rows.count] = value, i
            rows.count += 1
            x_unit = max(x_unit, fabs(value - rows.x[0]))
    return x_unit


cdef bint _is_mostly_tied(OrdinaryRows rows) noexcept nogil:
    cdef Py_ssize_t tie_count = 0, k
    for k in range(1, rows.count):
        tie_count += rows.x[k] == rows.x[k - 1]
    return 2 * tie_count > rows.count


cdef bint _has_significant_score(
    OrdinaryRows rows, const double* y, const double* fitted, const double* weights,
    double x_unit, double min_score,
) noexcept nogil:
    """Test Σ w x s / √Σ (w x s)², for the centered x and the centered residual signs s."""
    cdef double weight_unit = 0 if weights else 1, x_factor = 1 / x_unit, origin = rows.x[0]
    cdef double total_weight = 0, x_mean = 0, sign_mean = 0, score = 0, variance = 0, weight, term
    cdef Py_ssize_t i, k
    for k in range(rows.count if weights else 0):
        weight_unit = max(weight_unit, weights[rows.indices[k]])
    for k in range(rows.count):
        i = rows.indices[k]
        weight = weights[i] / weight_unit if weights else 1
        total_weight += weight
        x_mean += weight * ((rows.x[k] - origin) * x_factor)
        sign_mean += weight * _get_sign(y[i] - fitted[i])
    x_mean, sign_mean = x_mean / total_weight, sign_mean / total_weight
    for k in range(rows.count):
        i = rows.indices[k]
        weight = weights[i] / weight_unit if weights else 1
        term = weight * ((rows.x[k] - origin) * x_factor - x_mean)
        term *= _get_sign(y[i] - fitted[i]) - sign_mean
        score += term
        variance += term * term
    return fabs(score) > max(MIN_SCORE_STATISTIC * sqrt(variance), min_score / weight_unit / x_unit)


cdef inline int _get_sign(double value) noexcept nogil:
    return <int>(value > 0) - <int>(value < 0)


cdef bint _has_large_trend(
    OrdinaryRows rows, const double* y, const double* fitted, double coefficient
) except -1:
    """Compare the median residuals of the rows in the lowest and highest quarters of x."""
    cdef Arena arena = Arena()
    cdef Py_ssize_t stride = rows.count + SELECTION_PADDING, count = 0, step, side, i, k
    cdef double* x = arena.allocate_doubles(4 * stride)
    cdef double* residuals = x + stride
    cdef double* magnitudes = x + 2 * stride
    cdef double* scratch = x + 3 * stride
    # The quartiles omit the median, since that value may fill most rows.
    copy(x, rows.x, rows.count)
    cdef double median = select_median(x, rows.count, scratch)
    for k in range(rows.count):
        count += rows.x[k] != median
    step, count = 1 + count // TREND_SAMPLE_SIZE, 0
    for k from 0 <= k < rows.count by step:
        x[count] = rows.x[k]
        count += x[count] != median
    if count == 0:
        return False
    cdef Py_ssize_t[2] ranks = [count // 4, count - 1 - count // 4]
    cdef double[2] quartiles
    select_ranks(x, count, ranks, 2, quartiles, scratch)
    if quartiles[0] == quartiles[1]:
        quartiles[0], quartiles[1] = min(quartiles[0], median), max(quartiles[1], median)
    cdef double change = 0, width = 0, y_magnitude = 0
    for side in range(2):
        count = 0
        for k from 0 <= k < rows.count by step:
            i = rows.indices[k]
            x[count], residuals[count], magnitudes[count] = rows.x[k], y[i] - fitted[i], fabs(y[i])
            # Selection does not accept the NaN of a prediction that overflows.
            count += (residuals[count] == residuals[count]) & (
                rows.x[k] >= quartiles[1] if side else rows.x[k] <= quartiles[0]
            )
        if count == 0:
            return False
        width = select_median(x, count, scratch) - width
        change = select_median(residuals, count, scratch) - change
        y_magnitude = max(y_magnitude, select_median(magnitudes, count, scratch))
    return fabs(change) > max(
        MIN_RELATIVE_SLOPE * fabs(coefficient) * width, MIN_RELATIVE_CHANGE * y_magnitude
    )
