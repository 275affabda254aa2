"""Null vectors of a design: found in a sample of its rows, and verified on all of them.

A vector is null if the rounding errors of X, in its own dtype and before centering, can explain
its product with every row.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robustfast._kernels.design import (
    Design,
    GramFactor,
    compute_error_bounds,
    refine_null_vectors,
    verify_null_vectors,
)
from robustfast._typing import Vector
from robustfast._validation.samples import Samples

# A product counts as exactly 0 below this fraction of the sum of the magnitudes of its vector.
_EXACT_TOLERANCE = 4 * np.finfo(np.float64).eps
# The relative error of a value that took a few float64 operations to compute.
_COMPUTATION_TOLERANCE = 16 * np.finfo(np.float64).eps
# The additional error in float32. It is tighter, because real information can be nearly as small.
_FLOAT32_TOLERANCE = 2 * float(np.finfo(np.float32).eps)
_MAX_SAMPLE_ROUND_COUNT = 4  # It limits the rounds of enlarging the sample.
# The rounding errors of this many rows average out in a null vector.
_MIN_REFINEMENT_SAMPLE_SIZE = 2000


class NullSpace(NamedTuple):
    dependent_columns: list[int]
    #: One column for each dependent column.
    vectors: Vector


def find_null_space(
    samples: Samples, design: Design, factor: GramFactor, sample_size: int
) -> NullSpace | None:
    """Return the null space, starting from the `factor` of a sample with `sample_size` rows.

    Return None if a column is only nearly dependent, or if no small sample reveals the rank.
    """
    extra_rows: list[int] = []
    for _ in range(_MAX_SAMPLE_ROUND_COUNT):
        if not factor.dependent_columns:
            return NullSpace([], np.zeros((design.shape[1], 0)))
        vectors = factor.compute_rounded_null_vectors()
        # One combination of the null vectors tests them all in one pass over the rows.
        probe = _combine_vectors(vectors)
        residuals = design.predict(probe)
        is_valid = np.abs(residuals) <= _EXACT_TOLERANCE * sum(map(abs, probe.tolist()))
        if np.count_nonzero(is_valid) == len(is_valid):
            return NullSpace(factor.dependent_columns, vectors.T)
        if not is_valid[factor.get_sample()[0]].all():
            # The dependency holds only up to rounding, as for splines and proportions.
            if sample_size < min(_MIN_REFINEMENT_SAMPLE_SIZE, len(residuals)):
                sample_size = _MIN_REFINEMENT_SAMPLE_SIZE
                extra_rows.clear()
                if not (factor := GramFactor(design, sample_size)).dependent_columns:
                    continue
            row_indices, row_weights = factor.get_sample()
            rows, tolerances = design, create_tolerances(samples)
            if sample_size < len(residuals):
                rows = design.copy_rows(row_indices).copy_with_weights(row_weights)
            vectors = refine_null_vectors(factor, rows)
            if not verify_null_vectors(design, rows, tolerances, vectors).all():
                return None
            if rows is design:
                return NullSpace(factor.dependent_columns, vectors.T)
            residuals = design.predict(_combine_vectors(vectors))
            magnitudes = _combine_vectors(np.abs(vectors))
            bounds = compute_error_bounds(design, rows, tolerances, magnitudes)
            if (is_valid := np.abs(residuals) <= bounds).all():
                return NullSpace(factor.dependent_columns, vectors.T)
        if sample_size >= len(residuals):
            break
        # The sample lacks some rare categories or tails. Add one row for each distinct residual.
        violating_rows = np.flatnonzero(~is_valid)
        distinct_rows = violating_rows[np.unique(residuals[violating_rows], return_index=True)[1]]
        extra_rows += distinct_rows[:: len(distinct_rows) // sample_size + 1].tolist()
        factor = GramFactor(design, sample_size, extra_rows)
    return None


def _combine_vectors(vectors: Vector) -> Vector:
    """Sum the rows with pseudorandom integer weights, so that their errors do not cancel."""
    combination: Vector = (_create_probe_weights(len(vectors)) * vectors).sum(axis=0)
    return combination


@lru_cache(maxsize=16)
def _create_probe_weights(count: int) -> Vector:
    weights: Vector = np.floor(2.0**20 * (1 + np.sqrt(np.arange(2.0, count + 2) * np.pi) % 1))
    return weights[:, None]


def create_tolerances(samples: Samples) -> Vector:
    """Return the relative rounding error of each column of Z. Column 0 is never rounded."""
    tolerances = np.full(1 + samples.X.shape[1], _COMPUTATION_TOLERANCE)
    if samples.X.dtype == np.float32:
        tolerances[1:] += _FLOAT32_TOLERANCE
    elif samples.float32_columns is not None:
        tolerances[1 + samples.float32_columns] += _FLOAT32_TOLERANCE
    return tolerances
