"""The Mann–Kendall trend test, with Sen's slope.

Mann (1945), "Nonparametric tests against trend". The seasonal test is from Hirsch, Slack and Smith
(1982), "Techniques of trend analysis for monthly water quality data".
"""

from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import ndtr

from robustfast._series.groups import GroupedResult
from robustfast._series.inputs import Series
from robustfast._series.timeline import check_time_series
from robustfast._slopes import compute_critical_value, fit_lines, fit_series, reshape_fields
from robustfast._typing import Axis, Data, Vector
from robustfast._validation.scalars import check_choice

# The variance is 0 only if y is constant. S is then 0 too, and this floor makes z 0, not NaN.
_MIN_VARIANCE = 1e-300
# Up to this many points without ties, the p-value comes from the exact distribution of S.
_MAX_EXACT_POINT_COUNT = 9
# In the sum of these over the seasons, each decimal digit counts the seasons of one size.
_SIZE_CODES = np.r_[0, 10 ** np.arange(_MAX_EXACT_POINT_COUNT)]
_VARIANCE_TOLERANCE = 1e-6  # A tie lowers the variance of S by far more.


class MannKendallResult(NamedTuple):
    slope: Any
    intercept: Any
    low_slope: Any
    high_slope: Any
    statistic: Any
    z: Any
    tau: Any
    pvalue: Any
    n: Any


class GroupedMannKendallResult(MannKendallResult, GroupedResult):
    """The result with `groups`, which also has that attribute and `to_frame`."""


class _NullDistribution(NamedTuple):
    variance: float
    #: P(|S| ≥ s) at the index s.
    tail_probabilities: Vector


def mann_kendall(
    y: Data,
    x: Data = None,
    *,
    axis: Axis | Literal["auto"] = "auto",
    level: float = 0.95,
    period: int | None = None,
    per: Data = None,
    nan_policy: str = "omit",
    autocorrelation: Literal["prewhiten", "hamed_rao"] | None = None,
    dim: Any = None,
    groups: Data = None,
) -> MannKendallResult:
    """Test each series for a monotonic trend, and estimate its slope.

    Unless `autocorrelation` is given, the test assumes that, without a trend, the values are
    independent.

    Parameters
    ----------
    y : array-like
        Any number of series, along `axis`. NaN and masked values are missing.
    x : array-like, optional
        Numbers or datetimes, which may be uneven, unsorted or tied. A 1-D `x` is shared by all
        series. By default the indices 0, 1, 2, …, in date order if `y` has a time index.
    axis : int or "auto", default="auto"
        "auto" is the row axis of a data frame, the time dimension of an xarray object, and
        otherwise the last axis.
    level : float, default=0.95
        The confidence level of the slope's interval.
    period : int, optional
        Selects the seasonal test, which compares only points in the same one of `period` seasons.
        The seasons come from `x` or the time index of `y`: calendar seasons such as months for
        datetimes, Unix times and codes such as 20241231, and the steps of their grid for other
        numbers. Without either, a season is an index modulo `period`. If `x` and `per` are omitted,
        the slope is per cycle.
    per : time span, optional
        The slope's unit, needed if `x` holds datetimes: a `numpy.timedelta64`, `datetime.timedelta`
        or `pandas.Timedelta`. If `x` is omitted, the time index of `y` is then used as `x`.
    nan_policy : {"omit", "propagate", "raise"}, default="omit"
    autocorrelation : {"prewhiten", "hamed_rao"}, optional
        Corrects the test and the interval for serial correlation, with the points in the order of
        `x`. The slope and the intercept do not change. "prewhiten" removes a bias-corrected lag-1
        correlation before the test, and has fewer false alarms. "hamed_rao" scales the variance of
        S by the rank autocorrelations that are significant at ``1 - level``.
    dim, groups
        As for `theilslopes`: for an xarray `y`, and for a long table.

    Returns
    -------
    MannKendallResult
        Each field has the shape of `y` without `axis`. All but `n` are NaN for a series with no
        pair to compare.

        slope
            The median slope of the pairs.
        intercept
            ``median(y - slope * x)``. For datetimes, x is the time since the earliest.
        low_slope, high_slope
            The slope's interval.
        statistic
            Kendall's S: the number of increasing pairs minus the number of decreasing pairs.
        z
            S in standard deviations, corrected for ties and continuity.
        tau
            S divided by the number of pairs compared.
        pvalue
            Two-sided. It is exact for fewer than 10 points without ties or `autocorrelation`, and
            otherwise from z.
        n
            The number of points used.

    Examples
    --------
    >>> from robustfast import mann_kendall
    >>> result = mann_kendall([1, 2, float("nan"), 4, 5, 6, 70, 8])
    >>> print(result.slope, result.statistic, result.pvalue.round(4), result.n)
    1.0 19.0 0.0028 7
    """
    if autocorrelation is not None:
        check_choice(autocorrelation, "autocorrelation", ("prewhiten", "hamed_rao"))
    if dim is not None or groups is not None:
        function = partial(
            mann_kendall,
            level=level,
            period=period,
            per=per,
            nan_policy=nan_policy,
            autocorrelation=autocorrelation,
        )
        types = MannKendallResult, GroupedMannKendallResult
        return fit_lines(function, *types, y, x, dim, groups, axis=axis != "auto")
    series, season_count, slope_unit = check_time_series(y, x, axis, period, per)
    critical_value = compute_critical_value(level, "level")
    fields = fit_series(
        series,
        "kendall",
        nan_policy,
        joint_intercept=True,
        z=critical_value,
        period=season_count,
        autocorrelation=autocorrelation,
    )
    slope, intercept, low, high, n, statistic, variance, pair_count = reshape_fields(fields, series)
    # The continuity correction moves S toward 0 by 1.
    z = (statistic - np.sign(statistic)) / np.sqrt(np.maximum(variance, _MIN_VARIANCE))
    pvalue = 2 * ndtr(-np.abs(z))
    is_short = n <= _MAX_EXACT_POINT_COUNT
    if autocorrelation is None and (is_short.any() if is_short.ndim else is_short):
        pvalue = _replace_by_exact_pvalues(pvalue, series, season_count, n, statistic, variance)
    return MannKendallResult(
        slope=slope * slope_unit,
        intercept=intercept,
        low_slope=low * slope_unit,
        high_slope=high * slope_unit,
        statistic=statistic,
        z=z,
        tau=statistic / pair_count,
        pvalue=pvalue,
        n=n.astype(np.intp),
    )


def _replace_by_exact_pvalues(
    pvalue: Any, series: Series, season_count: int, n: Any, statistic: Any, variance: Any
) -> Any:
    """Return `pvalue` with the exact values for the short series that have no ties."""
    if n.ndim == 0 and season_count == 1:  # The array operations would take longer than the test.
        untied_variance, tail_probabilities = _compute_null_distribution(_SIZE_CODES[int(n)].item())
        is_untied = variance > untied_variance - _VARIANCE_TOLERANCE
        return tail_probabilities[int(abs(statistic))] if is_untied else pvalue
    pvalues, (n, statistic, variance) = np.ravel(pvalue), map(np.ravel, (n, statistic, variance))
    rows = np.flatnonzero((n <= _MAX_EXACT_POINT_COUNT) & (variance > 0))
    if season_count == 1:
        size_codes = _SIZE_CODES[n[rows].astype(np.intp)]
    else:
        is_used = ~np.isnan(np.atleast_2d(series.y).take(rows, axis=0))
        if series.x is not None:
            is_used &= ~np.isnan(series.x if series.x.ndim == 1 else series.x[rows])
        # Sums over a short axis are faster if it is the first.
        is_used = np.ascontiguousarray(is_used.T)
        size_codes = sum(
            _SIZE_CODES[is_used[k::season_count].sum(axis=0)] for k in range(season_count)
        )
    for size_code in np.unique(size_codes).tolist():
        untied_variance, tail_probabilities = _compute_null_distribution(size_code)
        is_untied = variance[rows] > untied_variance - _VARIANCE_TOLERANCE
        exact_rows = rows[is_untied & (size_codes == size_code)]
        pvalues[exact_rows] = tail_probabilities[np.abs(statistic[exact_rows]).astype(np.intp)]
    return pvalues.reshape(np.shape(pvalue))[()]


@cache
def _compute_null_distribution(size_code: int) -> _NullDistribution:
    """Return the distribution of S without ties, for a sum of `_SIZE_CODES` over the seasons."""
    # The k-th point of a season is below 0 to k - 1 earlier ones, with equal probabilities and
    # independently of their order. The sum of those counts is the number of decreasing pairs.
    probabilities = np.ones(1)
    for size, unit in enumerate(_SIZE_CODES.tolist()[1:], start=1):
        for k in list(range(1, size + 1)) * (size_code // unit % 10):
            probabilities = np.convolve(probabilities, np.full(k, 1 / k))
    pair_count = len(probabilities) - 1
    statistics = np.abs(pair_count - 2 * np.arange(pair_count + 1))
    tail_probabilities = (statistics >= np.arange(pair_count + 1)[:, None]) @ probabilities
    return _NullDistribution(probabilities @ statistics**2, np.minimum(tail_probabilities, 1))
