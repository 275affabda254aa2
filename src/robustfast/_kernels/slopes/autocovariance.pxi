"""The sums of lagged products of a series at all lags, in O(n log n) time.

They are the inverse Fourier transform of the power spectrum of the zero-padded series. A transform
by decimation in frequency and an inverse by decimation in time need no bit reversal between them.
"""

from libc.math cimport M_PI, cos, sin

from robustfast._kernels.core.simd cimport copy, dot, fill

cdef enum:
    MIN_TRANSFORM_LENGTH = 1500  # Below this length, n dot products are faster.

# The twiddle factor exp(iπk / half) of a transform of size 2 · half is at the index half + k.
cdef struct Twiddles:
    double* cosines
    double* sines


cdef Py_ssize_t _get_transform_size(Py_ssize_t n) noexcept nogil:
    """Return the least power of two at which no lag of n values wraps around."""
    return <Py_ssize_t>1 << (64 - count_leading_zeros(2 * n - 1))


cdef Py_ssize_t get_lagged_product_workspace_size(Py_ssize_t n) noexcept nogil:
    return n if n < MIN_TRANSFORM_LENGTH else 4 * _get_transform_size(n)


cdef void sum_lagged_products(const double* values, Py_ssize_t n, double* workspace) noexcept nogil:
    """Write Σ values[i] · values[i + lag] to `workspace[lag]`, for each lag below n."""
    cdef Py_ssize_t k
    if n < MIN_TRANSFORM_LENGTH:
        for k in range(n):
            workspace[k] = dot(values, values + k, n - k)
        return
    cdef Py_ssize_t size = _get_transform_size(n), half = size // 2
    cdef Twiddles twiddles = Twiddles(workspace + 2 * size, workspace + 3 * size)
    for k in range(half):
        twiddles.cosines[half + k] = cos(M_PI * k / half)
        twiddles.sines[half + k] = sin(M_PI * k / half)
    for k in reversed(range(1, half)):
        twiddles.cosines[k], twiddles.sines[k] = twiddles.cosines[2 * k], twiddles.sines[2 * k]
    copy(workspace, values, n)
    fill(workspace + n, 0, 2 * size - n)
    _autocorrelate(workspace, workspace + size, size, twiddles)
    for k in range(n):
        workspace[k] /= size


cdef void _autocorrelate(
    double* reals, double* imaginaries, Py_ssize_t size, Twiddles twiddles
) noexcept nogil:
    """Replace a complex series by `size` times its circular sums of lagged products."""
    cdef Py_ssize_t half = size // 2, j, k
    cdef double a, b
    if size == 2:  # The powers |u + v|² and |u - v|² have this sum and this difference.
        a = reals[0] ** 2 + imaginaries[0] ** 2 + reals[1] ** 2 + imaginaries[1] ** 2
        b = reals[0] * reals[1] + imaginaries[0] * imaginaries[1]
        reals[0], reals[1], imaginaries[0], imaginaries[1] = 2 * a, 4 * b, 0, 0
        return
    for j in range(half):
        k = half + j
        a, b = reals[j] - reals[k], imaginaries[j] - imaginaries[k]
        reals[j] += reals[k]
        imaginaries[j] += imaginaries[k]
        reals[k], imaginaries[k] = (
            a * twiddles.cosines[k] + b * twiddles.sines[k],
            b * twiddles.cosines[k] - a * twiddles.sines[k],
        )
    _autocorrelate(reals, imaginaries, half, twiddles)
    _autocorrelate(reals + half, imaginaries + half, half, twiddles)
    for j in range(half):
        k = half + j
        a = reals[k] * twiddles.cosines[k] - imaginaries[k] * twiddles.sines[k]
        b = imaginaries[k] * twiddles.cosines[k] + reals[k] * twiddles.sines[k]
        reals[j], reals[k] = reals[j] + a, reals[j] - a
        imaginaries[j], imaginaries[k] = imaginaries[j] + b, imaginaries[j] - b
