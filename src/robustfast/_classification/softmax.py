"""The log-sum-exp of class scores, from which the classifiers' losses are built."""

import numpy as np

from robustfast._typing import Vector

# Smaller exponents contribute nothing to a softmax, and lead to slow subnormal arithmetic.
_MIN_EXPONENT = -100


def compute_logsumexp(scores: Vector) -> tuple[Vector, Vector]:
    """Return log Σ exp of each row, and its gradient, the softmax."""
    maxima = scores.max(axis=1, keepdims=True)
    exponents = scores - maxima
    is_significant = exponents > _MIN_EXPONENT
    exponentials = np.exp(np.maximum(exponents, _MIN_EXPONENT, out=exponents), out=exponents)
    # An exact 0 keeps a correctly classified row with a value such as 1e37 out of the derivatives.
    exponentials *= is_significant
    totals = exponentials.sum(axis=1, keepdims=True)
    exponentials /= totals
    return (maxima + np.log(totals))[:, 0], exponentials
