"""Tukey's fences."""

import math
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from robustfast._conditioning.extreme_values import find_gap
from robustfast._kernels.design import Design, create_unscaled_design
from robustfast._kernels.univariate import compute_boxes, compute_fence_margins
from robustfast._threads import get_thread_count
from robustfast._typing import Data, Matrix, Vector
from robustfast._validation.arrays import as_floats
from robustfast._validation.containers import find_column_index, get_column_names
from robustfast._validation.features import (
    check_feature_count,
    check_feature_names,
    check_matrix,
    convert_features,
    get_feature_names,
    get_time_dtypes,
    record_features,
)
from robustfast._validation.params import check_params
from robustfast._validation.times import TimeDtypes
from robustfast.stats import medcouple

_SELECTION_ADVICE = "Select the numeric columns with IQRDetector(columns=...)."
_LONG_TAIL_EXPONENT, _SHORT_TAIL_EXPONENT = 3, 4
_MAX_TIED_FRACTION = 0.05
# A continuous tail has a smaller fraction beyond the adjusted fence of at least this factor.
_MAX_REMOTE_FRACTION, _MIN_REMOTE_FACTOR = 0.05, 1.5
_MIN_FILL_GAP = 4  # In octaves of the distance from the mode.
# With this many distinct values, a fill value is also one that is this many widths from their box.
_MIN_DISTINCT_COUNT, _MIN_FILL_DISTANCE = 5, 3


class Selection(NamedTuple):
    values: Matrix
    time_dtypes: TimeDtypes | None
    #: The column count of X before the selection.
    feature_count: int


class IQRDetector(OutlierMixin, BaseEstimator):
    """Flags the rows outside [Q1 - factor·IQR, Q3 + factor·IQR] in any selected column.

    If one value fills the interval from Q1 to Q3, the quartiles of the column's other values
    replace Q1 and Q3, and the interval is extended to include that value. So neither value of a
    dummy column is flagged. Fill values far from the other values do not count toward their
    quartiles. A constant column flags no rows, and NaN is ignored.

    Parameters
    ----------
    factor : float, default=1.5
        The distance from a quartile to its fence, in IQRs.
    columns : list of int or str, default=None
        Column indices, or names in a data frame. None means all columns. The other columns are
        ignored, and need not be numeric.
    skew_adjusted : bool, default=False
        Move the fences toward the longer tail of each column, by its medcouple MC. The distances
        are multiplied by `exp(3 |MC|)` on that side and by `exp(-4 |MC|)` on the other, as in
        Hubert and Vandervieren (2008), "An adjusted boxplot for skewed distributions".

    Attributes
    ----------
    lower_, upper_ : ndarray of shape (n_columns,)
        The fences of the selected columns. Infinite for a constant column.
    iqr_ : ndarray of shape (n_columns,)
    offset_ : float
        ``-factor``, the `score_samples` of a row on a fence.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast.outliers import IQRDetector
    >>> IQRDetector().fit_predict([[1], [2], [3], [4], [50]])
    array([ 1,  1,  1,  1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "factor": [Interval(Real, 0, None, closed="left")],
        "columns": ["array-like", None],
        "skew_adjusted": ["boolean"],
    }

    def __init__(
        self, factor: float = 1.5, columns: Any = None, skew_adjusted: bool = False
    ) -> None:
        self.factor = factor
        self.columns = columns
        self.skew_adjusted = skew_adjusted

    def fit(self, X: Data, y: Data = None) -> Self:
        """Compute the fences. `y` is ignored."""
        check_params(self)
        values, time_dtypes, feature_count = select_columns(self, X, self.columns)
        q1, q3, low, high, modes = _compute_boxes_without_nan(values)
        for j in np.isfinite(modes).nonzero()[0].tolist():
            column = values[:, j].astype(np.float64)
            others = column.compress(np.abs(column - modes[j]) > 0)
            low[j], high[j] = _compute_box_without_fill_values(others, modes[j])
        record_features(self, feature_count, get_feature_names(X), time_dtypes)
        self._fitted_columns = None if self.columns is None else list(self.columns)
        self.iqr_, self.offset_ = q3 - q1, -np.float64(self.factor)
        self._box_widths = widths = high - low
        fence_distance = np.where(widths > 0, self.factor * widths, np.inf)
        below, above = (
            _compute_skew_factors(values, q1, q3, max(self.factor, _MIN_REMOTE_FACTOR))
            if self.skew_adjusted
            else (1, 1)
        )
        self.lower_, self.upper_ = low - below * fence_distance, high + above * fence_distance
        return self

    def decision_function(self, X: Data) -> Vector:
        """Return each row's signed distance to its nearest fence in IQRs, negative for outliers."""
        if not hasattr(self, "iqr_"):
            check_is_fitted(self)
        check_feature_names(self, X)
        selection = select_columns(self, X, self._fitted_columns, get_time_dtypes(self))
        check_feature_count(self, X, selection.feature_count)
        scales = np.where(self._box_widths > 0, self._box_widths, 1.0)
        fences = np.array([self.lower_, self.upper_, scales])
        # A constant column contributes the margin of a point midway between two fences.
        return compute_fence_margins(
            _create_design(selection.values), fences, max_margin=0.5 - self.offset_
        )

    def score_samples(self, X: Data) -> Vector:
        """Return each row's signed distance to its nearest quartile in IQRs, negative outside."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Data) -> Any:
        """Return -1 for outliers and 1 for inliers."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A 0.2 pickle has only the parameter `columns`, and its boxes are the quartiles.
        if "iqr_" in state:
            state = {"_fitted_columns": state["columns"], "_box_widths": state["iqr_"]} | state
        super().__setstate__({"skew_adjusted": False} | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _compute_boxes_without_nan(values: Matrix) -> Matrix:
    """Return the result of `compute_boxes`. A column of only NaN counts as constant."""
    if not np.isnan(values.min()):
        return compute_boxes(_create_design(values))
    columns = (column[~np.isnan(column), None] for column in values.T)
    return np.hstack(
        [compute_boxes(_create_design(c if len(c) else np.zeros((1, 1)))) for c in columns]
    )


def _compute_skew_factors(
    values: Matrix, q1: Vector, q3: Vector, factor: float
) -> tuple[Vector, Vector]:
    """Return the factors of the distances to the lower and the upper fences."""
    # A box that one value fills is not made of quartiles, and already follows the other values.
    skews = np.where(q1 < q3, medcouple(values, use_fast=False, nan_policy="omit"), 0)
    # Many fill values resemble a long tail, and would move the other fence into the valid values.
    distances = factor * (q3 - q1) * np.exp(_LONG_TAIL_EXPONENT * np.abs(skews))
    is_remote = np.maximum(q1 - values, values - q3) > distances
    for j in np.flatnonzero((skews != 0) & (is_remote.mean(axis=0) > _MAX_REMOTE_FRACTION)):
        skews[j] = medcouple(values[~is_remote[:, j], j], use_fast=False, nan_policy="omit")
    below = np.exp(np.where(skews > 0, -_SHORT_TAIL_EXPONENT, -_LONG_TAIL_EXPONENT) * skews)
    above = np.exp(np.where(skews > 0, _LONG_TAIL_EXPONENT, _SHORT_TAIL_EXPONENT) * skews)
    # Ties at the median, as in counts and ratings, distort the medcouple. It must then not move a
    # fence inward, where it would flag a common level.
    for j in np.flatnonzero(skews):
        column = values[:, j][~np.isnan(values[:, j])]
        if np.count_nonzero(column == np.median(column)) > max(1, _MAX_TIED_FRACTION * len(column)):
            below[j], above[j] = max(below[j], 1), max(above[j], 1)
    return below, above


def _compute_box_without_fill_values(others: Vector, mode: float) -> tuple[float, float]:
    """Return the box of `mode` and `others`, without extreme values if they reach a quartile."""
    # A few percent of a column can be over a quarter of `others`, but a fill value is only one of
    # the distinct values.
    box, ordinary = _compute_box_with_mode(others, mode), others
    if len(distinct := np.unique(others)) >= _MIN_DISTINCT_COUNT:
        low, high = _compute_box_with_mode(distinct, mode)
        ordinary = others[
            np.maximum(low - others, others - high) / _MIN_FILL_DISTANCE <= high - low
        ]
    if (exponent := find_gap(ordinary - mode, _MIN_FILL_GAP)) is not None:
        ordinary = ordinary[np.abs(ordinary - mode) < 2.0**exponent]
    if min(mode, ordinary.min()) <= box[0] and box[1] <= max(mode, ordinary.max()):
        return box
    return _compute_box_with_mode(ordinary, mode)


def _compute_box_with_mode(others: Vector, mode: float) -> tuple[float, float]:
    """Return the interval that holds `mode` and the quartiles of `others`."""
    # Of the two values around a quartile, the one nearer to the mode is used. Interpolation would
    # let one extreme value among few others widen the box.
    others = np.sort(others)
    low = min(mode, others[math.ceil((len(others) - 1) / 4)])
    high = max(mode, others[3 * (len(others) - 1) // 4])
    if low < high:
        return low, high
    distance = np.abs(others - mode).min()  # There is one other value on each side of the mode.
    return mode - distance, mode + distance


def select_columns(
    detector: IQRDetector, X: Data, columns: Any, time_dtypes: TimeDtypes | None = None
) -> Selection:
    """Return the selected columns of X as dense floats, which may be NaN but not infinite."""
    column_indices = None
    if columns is not None:
        if (names := get_column_names(X)) is None:
            names = range(
                check_array(X, dtype=None, ensure_all_finite=False, input_name="X").shape[1]
            )
        column_indices = _find_column_indices(columns, list(names))
    table = convert_features(
        X, time_dtypes, column_indices=column_indices, advice=_SELECTION_ADVICE
    )
    values = as_floats(check_matrix(detector, table.values, accept_sparse=False, allow_nan=True))
    return Selection(values, table.time_dtypes, values.shape[1] if columns is None else len(names))


def _find_column_indices(columns: Any, names: list[Any]) -> list[int]:
    keys = list(columns) if np.iterable(columns) else []
    if len(keys) == len(names) and all(isinstance(key, bool | np.bool) for key in keys):
        keys = np.flatnonzero(keys).tolist()
    if not keys or any(isinstance(key, bool | np.bool) for key in keys):
        raise ValueError(
            f"columns must be None or a nonempty list of indices or names, not {columns!r}."
        )
    return [find_column_index(key, names) for key in keys]


def _create_design(X: Matrix) -> Design:
    return create_unscaled_design(X, active_row_indices=None, thread_count=get_thread_count())
