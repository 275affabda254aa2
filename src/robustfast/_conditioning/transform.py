"""Conversion of coefficients between the columns x and the columns (x - center) · scale.

Index 0 of the last axis is the intercept, in `center` and `scale` too. `scale` is a design's
`inverse_scale`.
"""

import numpy as np

from robustfast._typing import Vector


def unstandardize_coefficients(betas: Vector, center: Vector, scale: Vector) -> Vector:
    """Return the coefficients of x. Raises FloatingPointError if they overflow."""
    with np.errstate(over="raise", invalid="raise"):
        fits = np.multiply(betas, scale, order="C")
        fits[..., 0] -= np.einsum("...j,j->...", fits, center)
    return fits


def standardize_coefficients(fits: Vector, center: Vector, scale: Vector) -> Vector:
    """Return the coefficients of the standardized columns, with 0 where `scale` is 0."""
    with np.errstate(all="ignore"):
        betas = np.divide(fits, np.where(scale, scale, np.inf), order="C")
        if scale[0]:
            betas[..., 0] += np.einsum("...j,j->...", fits[..., 1:], center[1:])
    return betas
