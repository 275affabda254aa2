"""Warnings for a fit that tied rows determine, where the data cannot say if that is meant."""

import warnings
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import solve_conditioned
from robustfast._solvers.multistart.lts import fit_lts
from robustfast._typing import Indices, Mask, Vector
from robustfast._validation.samples import Samples
from robustfast.exceptions import DuplicateRowsWarning, ZeroScaleWarning

#: It disables the warnings about the data, which would describe RANSAC's subsets. Unlike
#: `warnings.catch_warnings`, it affects no other thread.
is_fitting_subsets = ContextVar("is_fitting_subsets", default=False)

_MAX_LISTED_ROW_COUNT = 5
# Fewer copies of one row do not move a high-breakdown fit.
_MIN_DUPLICATE_FRACTION = 0.1
_MIN_DUPLICATE_COUNT = 5
# The positions of a cheap sample, in which y must have ties. No period of the rows matches them.
_PROBE_POSITIONS = np.arange(48) * (np.sqrt(5) - 1) / 2 % 1
_MIN_PROBE_TIE_COUNT = 2
# The other rows are fitted on a sample, which needs this many rows for each parameter.
_REFIT_SAMPLE_SIZE = 1000
_MIN_ROWS_PER_PARAMETER = 5
_REFIT_START_COUNT = 50
# In scales of that fit: the duplicates are its outliers, and they move its median prediction.
_MIN_DUPLICATE_RESIDUAL = 3
_MIN_MEDIAN_SHIFT = 0.2
_MIN_SHIFT_IN_STANDARD_ERRORS = 3
# An exact fit comes from ties if each of its values of y has this many rows on average.
_MIN_ROWS_PER_VALUE = 10


class Hyperplane(NamedTuple):
    coef: Vector
    intercept: float
    fit_intercept: bool


def format_rows(rows: Indices) -> str:
    listed = ", ".join(map(str, rows[:_MAX_LISTED_ROW_COUNT]))
    excess_count = len(rows) - _MAX_LISTED_ROW_COUNT
    return f"{listed} and {excess_count} more" if excess_count > 0 else listed


def warn_about_ties(
    samples: Samples, is_outlier: Mask, model: Hyperplane | None, *, is_exact: bool, stacklevel: int
) -> None:
    """Issue at most one warning. `model` is None unless the fit resists outliers in X.

    `is_exact` says that the scale is 0. That is also so if all inliers have one value of y.
    """
    y = samples.y
    probe = y if len(y) <= len(_PROBE_POSITIONS) else y[(_PROBE_POSITIONS * len(y)).astype(int)]
    if len(set(probe.tolist())) > len(probe) - _MIN_PROBE_TIE_COUNT or is_fitting_subsets.get():
        return
    inlier_y = y[~is_outlier]
    values, counts = np.unique_counts(inlier_y)
    if len(inlier_y) < _MIN_DUPLICATE_COUNT:
        return
    mode = values[counts.argmax()]
    if (
        model
        and (rows := _find_decisive_duplicates(samples, (y == mode) & ~is_outlier, model)).any()
    ):
        warnings.warn(
            f"{rows.sum()} of {len(y)} rows are identical in X and y, at the row indices "
            f"{format_rows(np.flatnonzero(samples.expand_rows(rows)))}. They determine the fit, "
            "which the other rows contradict. If they are placeholders, drop them or give them a "
            "sample_weight of 0, and fit MMRegressor.",
            DuplicateRowsWarning,
            stacklevel=stacklevel + 1,
        )
    elif (y[is_outlier] != mode).any() and (
        len(values) == 1 or (is_exact and _MIN_ROWS_PER_VALUE * len(values) <= len(inlier_y))
    ):
        cause = f"all have y = {mode + samples.y_offset:g}"
        if len(values) > 1:
            cause = f"have only {len(values)} distinct values of y"
        warnings.warn(
            f"The scale is 0: {len(inlier_y)} of {len(y)} rows {cause} and are fitted exactly, so "
            "the other rows count as outliers, at the row indices "
            f"{format_rows(np.flatnonzero(samples.expand_rows(is_outlier)))}. If the tied value is "
            "a code for missing data, drop its rows. If y is a count or is rounded to integers, "
            "use MRegressor(scale=1) or scikit-learn's PoissonRegressor.",
            ZeroScaleWarning,
            stacklevel=stacklevel + 1,
        )


def _find_decisive_duplicates(samples: Samples, is_candidate: Mask, model: Hyperplane) -> Mask:
    """Return the copies of the most frequent candidate row, if they pull `model` off the others."""
    row_count, n_features = len(samples.y), samples.X.shape[1]
    min_count = max(_MIN_DUPLICATE_COUNT, _MIN_DUPLICATE_FRACTION * row_count)
    is_duplicate, candidates = np.zeros(row_count, bool), np.flatnonzero(is_candidate)
    # Each column in turn eliminates the candidates that lack its most frequent value.
    for column in samples.iterate_columns(np.arange(n_features)):
        values, counts = np.unique_counts(column[candidates])
        if counts.max() < min_count:
            return is_duplicate
        candidates = candidates[column[candidates] == values[counts.argmax()]]
    others = np.setdiff1d(np.arange(row_count), candidates, assume_unique=True)
    min_size = _MIN_ROWS_PER_PARAMETER * (n_features + 1)
    if len(others) < min_size:
        return is_duplicate
    sample_size = min(len(others), max(_REFIT_SAMPLE_SIZE, min_size))
    rest = samples.take_rows(np.random.default_rng(0).choice(others, sample_size, replace=False))
    refit = solve_conditioned(
        Problem(rest, fit_intercept=model.fit_intercept, resists_leverage=True),
        lambda problem: fit_lts(problem, None, reweight=True, n_starts=_REFIT_START_COUNT, seed=0),
    )
    standard_error = np.sqrt((n_features + 1) / sample_size)
    min_shift = max(_MIN_MEDIAN_SHIFT, _MIN_SHIFT_IN_STANDARD_ERRORS * standard_error)
    with np.errstate(all="ignore"):
        prediction = (samples.get_rows(candidates[:1]) @ refit.coef)[0] + refit.intercept
        shifts = rest.get_rows() @ (model.coef - refit.coef) + model.intercept - refit.intercept
        is_duplicate[candidates] = (
            refit.scale > 0
            and abs(samples.y[candidates[0]] - prediction) > _MIN_DUPLICATE_RESIDUAL * refit.scale
            and np.median(np.abs(shifts)) > min_shift * refit.scale
        )
    return is_duplicate
