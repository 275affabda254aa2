"""The weights ψ(u)/u of the M-estimators' losses, and the derivatives ψ′(u)."""

from libc.math cimport M_PI, cos, fabs

from robustfast._kernels.core cimport Arena, create_vector

cdef enum LossKind:
    HUBER, BISQUARE, HAMPEL, ANDREWS, CAUCHY
    CUTOFF  # The weight of LTS: 1 for |u| <= 1, else 0.

cdef struct LossParameters:
    LossKind kind
    double a, b, c  # The tuning constants. Only Hampel's loss uses b and c.

cdef enum:
    SINC_TERM_COUNT = 15  # The Taylor series of sin(x)/x is then exact to rounding up to x = π.

# Upper bounds on a scaled residual, so that its square and its fourth power do not overflow.
cdef double MAX_WEIGHT_ARGUMENT = 1e150
cdef double MAX_DERIVATIVE_ARGUMENT = 1e70

LOSS_KINDS = {
    "huber": HUBER, "bisquare": BISQUARE, "hampel": HAMPEL, "andrews": ANDREWS, "cauchy": CAUCHY,
}


cdef class Loss:
    """A loss from `LOSS_KINDS`, with its tuning constants."""

    cdef LossParameters parameters

    def __init__(self, str name, double a, double b=0, double c=0):
        self.parameters = LossParameters(LOSS_KINDS[name], a, b, c)

    def widen(self, double factor):
        """Return the loss with its tuning constants multiplied by `factor`."""
        cdef LossParameters parameters = self.parameters
        cdef Loss loss = Loss.__new__(Loss)
        loss.parameters = LossParameters(
            parameters.kind, factor * parameters.a, factor * parameters.b, factor * parameters.c
        )
        return loss

    def compute_weights(self, scaled_residuals, int thread_count=1):
        """Return ψ(u)/u for each u = residual / scale."""
        return compute_loss_weights(&self.parameters, scaled_residuals, thread_count)

    def compute_psi_derivatives(self, scaled_residuals):
        """Return ψ′(u) for each u = residual / scale."""
        cdef Py_ssize_t n = len(scaled_residuals), i
        cdef Arena arena = Arena()
        derivatives = create_vector(n)
        cdef const double* u = arena.borrow_doubles(scaled_residuals, n)
        cdef double* out = arena.borrow_doubles(derivatives, n)
        for i in range(n):
            out[i] = _compute_psi_derivative(
                self.parameters, min(fabs(u[i]), MAX_DERIVATIVE_ARGUMENT)
            )
        return derivatives


cdef void fill_weights(
    LossParameters loss, const double* residuals, Py_ssize_t n, double scale, double* out
) noexcept nogil:
    """Write ψ(u)/u to `out[:n]`, for u = residual / scale."""
    cdef double a = loss.a * scale, c = loss.c * scale, inverse_a = 1 / a, x, abs_residual, sinc
    cdef double descent_slope = loss.a / (loss.c - loss.b)
    cdef Py_ssize_t i
    cdef int k
    if loss.kind == HUBER:
        for i in range(n):
            out[i] = a / max(fabs(residuals[i]), a)
    elif loss.kind == BISQUARE:
        for i in range(n):
            x = min(fabs(residuals[i]) * inverse_a, 1)
            out[i] = (1 - x * x) * (1 - x * x)
    elif loss.kind == HAMPEL:
        for i in range(n):
            abs_residual = max(fabs(residuals[i]), a)
            out[i] = max(0, min(a, (c - abs_residual) * descent_slope)) / abs_residual
    elif loss.kind == ANDREWS:
        # Horner's rule for sin(x)/x vectorizes, unlike a call to sin.
        for i in range(n):
            x, sinc = min(fabs(residuals[i]) * inverse_a, M_PI), 1
            for k in range(SINC_TERM_COUNT):
                sinc = 1 - sinc * (
                    x * x * (0.5 / ((SINC_TERM_COUNT - k) * (2 * (SINC_TERM_COUNT - k) + 1)))
                )
            out[i] = max(sinc, 0) if x < M_PI else 0
    elif loss.kind == CAUCHY:
        for i in range(n):
            x = min(fabs(residuals[i]) * inverse_a, MAX_WEIGHT_ARGUMENT)
            out[i] = 1 / (1 + x * x)
    else:  # CUTOFF
        for i in range(n):
            out[i] = 1 if fabs(residuals[i]) <= scale else 0


cdef double _compute_psi_derivative(LossParameters loss, double u) noexcept nogil:
    """Return ψ′(u), for u >= 0."""
    cdef double x = u / loss.a
    if loss.kind == BISQUARE:
        return (1 - x * x) * (1 - 5 * x * x) if x < 1 else 0
    if loss.kind == ANDREWS:
        return cos(x) if x < M_PI else 0
    if loss.kind == CAUCHY:
        return (1 - x * x) / (1 + x * x) / (1 + x * x)
    if loss.kind == HAMPEL and loss.b < u <= loss.c:
        return -loss.a / (loss.c - loss.b)
    return x <= 1  # Huber's loss, and Hampel's outside its descending segment.
