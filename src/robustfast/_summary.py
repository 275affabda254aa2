"""Standard errors, p-values, confidence intervals and tests."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from robustfast._inference import display
from robustfast._inference.data import FitData
from robustfast._inference.distribution import Distribution
from robustfast._inference.estimate import FitAnalysis
from robustfast._inference.verification import check_training_data
from robustfast._regression.base import compute_predictions
from robustfast._regression.huber import HuberRegressor
from robustfast._regression.lad import LADRegressor
from robustfast._regression.lts import LTSRegressor
from robustfast._regression.m import MRegressor
from robustfast._regression.mm import MMRegressor
from robustfast._regression.quantile import QuantileRegressor
from robustfast._regression.reweighted import draw_seed
from robustfast._typing import Data, Vector
from robustfast._validation.arrays import as_floats_with_nan
from robustfast._validation.containers import create_pandas_frame
from robustfast._validation.features import check_features, get_time_dtypes
from robustfast._validation.samples import check_samples
from robustfast._validation.scalars import check_choice, check_scalar

_ESTIMATOR_TYPES = (
    HuberRegressor, LADRegressor, QuantileRegressor, MRegressor, MMRegressor, LTSRegressor,
)  # fmt: skip
_METHODS = "auto", "iid", "sandwich", "cluster", "bootstrap"
_MIN_REPLICATE_COUNT, _MAX_REPLICATE_COUNT = 20, 1_000_000
_MAX_BLOCK_SIZE = 1 << 18  # `interval` processes this many replicates times rows at once.


class WaldTest(NamedTuple):
    """An F test. For several quantiles, `statistic`, `pvalue` and `df_denominator` are arrays."""

    statistic: Any
    pvalue: Any
    df_numerator: int
    df_denominator: Any


class _Model(NamedTuple):
    #: The steps of a pipeline that precede the estimator.
    transformers: list[Any]
    #: A copy without the attributes that have an entry for each row.
    estimator: Any
    #: One for each quantile.
    distributions: list[Distribution]


@dataclass(frozen=True, repr=False)
class Summary:
    """A printable table with one row for the intercept, if there is one, and one per feature.

    For a sequence of quantiles, the arrays have a leading axis for the quantiles.
    """

    names: list[str]
    coef: Vector
    #: NaN for a coefficient that is not identified, and infinite for one that is unbounded.
    stderr: Vector
    pvalue: Vector
    low: Vector
    high: Vector
    level: float
    title: str
    # The fields below are None in a table that was pickled by version 0.2.
    #: The covariance matrix of `coef`.
    cov: Any = None
    #: The degrees of freedom of each coefficient's t distribution.
    df: Any = None
    #: The value of `cov` that was used: "iid", "sandwich", "cluster" or "bootstrap".
    method: str | None = None
    #: None unless the estimator has a sequence of quantiles.
    quantiles: Any = None
    _model: _Model | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return display.format_text(self)

    def _repr_html_(self) -> str:
        return display.format_html(self)

    def to_frame(self) -> Any:
        """Return a pandas frame, indexed by name, or by quantile and name."""
        names = "coef", "stderr", "pvalue", "low", "high", "df"
        columns = [(name, getattr(self, name)) for name in names]
        return create_pandas_frame(
            [(name, values.ravel()) for name, values in columns if values is not None],
            [self.names] if self.quantiles is None else [self.quantiles, self.names],
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the coefficients with their intervals, and return the matplotlib Axes.

        For several quantiles, each coefficient has a panel, and `ax` and the result are arrays.
        """
        if self.quantiles is None or len(self.quantiles) == 1:
            return display.plot_intervals(self, ax)
        return display.plot_quantile_bands(self, ax)

    def wald(self, R: Data, value: Data = 0) -> WaldTest:
        """Test the hypothesis ``R @ coef == value``.

        Parameters
        ----------
        R : array-like of shape (n_hypotheses, len(names)) or (len(names),), or names
            A name, or a list of names, selects those coefficients.
        value : float or array-like of shape (n_hypotheses,), default=0
        """
        model, contrasts = self._get_model(), self._convert_hypotheses(R)
        values = as_floats_with_nan(np.atleast_1d(value), "value")
        if values.shape not in ((1,), contrasts.shape[:1]) or not np.isfinite(values).all():
            raise ValueError(f"value must be one finite number or {len(contrasts)}; got {value!r}.")
        differences = np.atleast_2d(self.coef) @ contrasts.T - values
        if not model.estimator.fit_intercept:
            contrasts = np.insert(contrasts, 0, 0, axis=1)
        results = np.array(
            [
                distribution.test_contrasts(contrasts, row)
                for distribution, row in zip(model.distributions, differences, strict=True)
            ]
        )
        statistic, df, pvalue = results[0].tolist() if self.quantiles is None else results.T
        return WaldTest(statistic, pvalue, len(contrasts), df)

    def interval(self, X: Data, kind: str = "mean") -> tuple[Vector, Vector]:
        """Return the bounds `(low, high)` at `level` for each row of X, shaped like `predict(X)`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            For a pipeline, the input of its first step.
        kind : {"mean", "observation"}, default="mean"
            "mean" bounds the true fitted value, and "observation" a new y that is not an outlier.
        """
        check_choice(kind, "kind", ("mean", "observation"))
        transformers, estimator, distributions = self._get_model()
        for transformer in transformers:
            X = transformer.transform(X)
        X = check_features(estimator, X)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        fits = zip(np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_), strict=True)
        bounds = np.empty((2, X.shape[0], len(distributions)))
        for k, (fit, distribution) in enumerate(zip(fits, distributions, strict=True)):
            fitted = compute_predictions(X, *fit)
            block_size = 1 + _MAX_BLOCK_SIZE // (len(distribution.own) + X.shape[1])
            for start in range(0, len(fitted), block_size):
                rows = slice(start, start + block_size)
                block = X[rows].toarray() if sparse.issparse(X) else X[rows]
                bounds[:, rows, k] = distribution.compute_bounds(
                    np.c_[np.ones(len(block)), block],
                    fitted[rows],
                    self.level,
                    includes_noise=kind == "observation",
                )
        if self.quantiles is None:
            return bounds[0, :, 0], bounds[1, :, 0]
        return bounds[0], bounds[1]

    def _get_model(self) -> _Model:
        if self._model is None:
            raise ValueError("This table was stored without its covariance. Call summary again.")
        return self._model

    def _convert_hypotheses(self, R: Data) -> Vector:
        names = [R] if isinstance(R, str) else R
        if np.ndim(names) == 1 and len(names) and all(isinstance(name, str) for name in names):
            if unknown_names := [name for name in names if name not in self.names]:
                raise ValueError(f"R has the name {unknown_names[0]!r}, which is not in the table.")
            return np.eye(len(self.names))[[self.names.index(name) for name in names]]
        matrix: Vector = np.atleast_2d(as_floats_with_nan(R, "R")).astype(np.float64)
        if matrix.shape[1:] != (len(self.names),) or not len(matrix):
            raise ValueError(
                f"R needs a column for each of the table's {len(self.names)} rows; got the shape "
                f"{matrix.shape}."
            )
        if not (np.isfinite(matrix).all() and matrix.any(axis=1).all()):
            raise ValueError("R must be finite, and have no row of zeros.")
        return matrix


def summary(
    estimator: Any,
    X: Data,
    y: Data,
    *,
    sample_weight: Data = None,
    weight_kind: str = "sampling",
    cov: str = "auto",
    groups: Data = None,
    level: float = 0.95,
    n_boot: int = 200,
    random_state: Any = 0,
) -> Summary:
    """Return the standard errors, p-values and confidence intervals of a fit.

    Parameters
    ----------
    estimator : fitted estimator
        An unpenalized Huber, LAD, quantile, M, MM or reweighted LTS regressor, or a Pipeline that
        ends in one.
    X, y, sample_weight
        The arguments of `fit`.
    weight_kind : {"sampling", "frequency"}, default="sampling"
        Sampling weights, as in a survey, are relative. A frequency weight of k stands for k rows.
    cov : {"auto", "iid", "sandwich", "cluster", "bootstrap"}, default="auto"
        "iid" assumes the same noise distribution in every row. The others allow
        heteroscedasticity. "auto" selects "cluster" if there are `groups`, "sandwich" for large
        samples, and "bootstrap" for small samples and for tied residuals.
    groups : array-like of shape (n_samples,), default=None
        The cluster label of each row. The noise may be correlated within a cluster.
    level : float, default=0.95
        The confidence level of the intervals.
    n_boot : int, default=200
        The number of refits of the bootstrap.
    random_state : int, RandomState instance or None, default=0
        Seeds the bootstrap.

    Returns
    -------
    table : Summary
        Printable, with the fields `names`, `coef`, `stderr`, `pvalue`, `low`, `high`, `cov`, `df`
        and `method`, and the methods `to_frame`, `wald`, `interval` and `plot`.

    Raises
    ------
    ValueError
        If the data or the parameters are not those of the fit, the fit is penalized or has no
        residuals, or an extreme value in X determines it.

    Examples
    --------
    >>> import numpy as np
    >>> from robustfast import MRegressor, summary
    >>> X = np.arange(50.0).reshape(-1, 1)
    >>> y = 2 * X[:, 0] + np.sin(X[:, 0])
    >>> table = summary(MRegressor().fit(X, y), X, y)
    >>> table.names, (table.pvalue < 0.05).tolist()
    (['intercept', 'x0'], [False, True])
    """
    transformers, estimator = _split_pipeline(estimator)
    _check_estimator(estimator)
    _check_options(weight_kind, cov, groups, level, n_boot)
    names = _get_feature_names(transformers, estimator)
    for transformer in transformers:
        X = transformer.transform(X)
    check_features(estimator, X, must_be_finite=False)
    fit_intercept, time_dtypes = estimator.fit_intercept, get_time_dtypes(estimator)
    data = FitData(
        check_samples(estimator, X, y, sample_weight, fit_intercept, time_dtypes=time_dtypes),
        groups,
        fit_intercept=fit_intercept,
        has_frequency_weights=weight_kind == "frequency",
    )
    fits = np.c_[estimator.intercept_, np.atleast_2d(estimator.coef_)]
    residuals = [data.compute_residuals(fit[1:], fit[0]) for fit in fits]
    quantiles = _get_quantiles(estimator)
    check_training_data(estimator, data, (X, y, sample_weight), residuals, quantiles)
    if not all(map(np.any, residuals)):
        raise ValueError("Standard errors are undefined for an exact fit: all residuals are 0.")

    analyses = [
        FitAnalysis(estimator, data, *pair) for pair in zip(residuals, quantiles, strict=True)
    ]
    if cov == "auto":
        cov = "sandwich" if groups is None else "cluster"
        cov = "bootstrap" if any(analysis.needs_bootstrap() for analysis in analyses) else cov
    seed = draw_seed(random_state)
    distributions = [
        analysis.estimate_distribution(
            cov,
            level,
            replicate_count=n_boot,
            seed=seed,
            rounding_error=data.compute_rounding_error(fit[0]),
        )
        for analysis, fit in zip(analyses, fits, strict=True)
    ]
    title = f"{type(estimator).__name__}, {data.count:.10g} rows, {cov} standard errors"
    if data.cluster_codes is not None:
        title += f" on {data.cluster_codes.max() + 1} groups"
    model = _Model(copy.deepcopy(transformers), _copy_without_rows(estimator), distributions)
    return _create_summary(model, fits, ["intercept", *names], level, title, cov)


def _create_summary(
    model: _Model, fits: Vector, names: list[str], level: float, title: str, method: str
) -> Summary:
    start, rows = 0 if model.estimator.fit_intercept else 1, []
    contrasts = np.eye(len(names))[start:]
    for coef, distribution in zip(fits[:, start:], model.distributions, strict=True):
        spread = distribution.compute_spread(contrasts)
        below, above = spread.compute_margins(level)
        columns = coef, spread.stderr, spread.compute_pvalues(coef), coef - below, coef + above
        rows.append((*columns, distribution.compute_covariance(contrasts), spread.df))
    quantiles = getattr(model.estimator, "quantiles_", None)
    coef, stderr, pvalue, low, high, cov, df = (
        rows[0] if quantiles is None else map(np.array, zip(*rows, strict=True))
    )
    return Summary(
        names[start:], coef, stderr, pvalue, low, high, level, title, cov, df, method, quantiles,
        model,
    )  # fmt: skip


def _split_pipeline(estimator: Any) -> tuple[list[Any], Any]:
    transformers = []
    while isinstance(estimator, Pipeline):
        *steps, (_, estimator) = estimator.steps
        transformers += [step for _, step in steps if step not in (None, "passthrough")]
    return transformers, estimator


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, _ESTIMATOR_TYPES):
        raise TypeError(
            "estimator must be a robustfast Huber, LAD, quantile, M, MM or LTS regressor, not a "
            f"{type(estimator).__module__.partition('.')[0]} {type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    if alpha := getattr(estimator, "alpha", 0):
        raise ValueError(
            f"Standard errors require alpha=0, since a penalized fit is biased; got alpha={alpha}."
        )
    if not getattr(estimator, "reweight", True):
        raise ValueError("Standard errors require reweight=True; got reweight=False.")


def _check_options(weight_kind: str, cov: str, groups: Data, level: float, n_boot: int) -> None:
    check_choice(weight_kind, "weight_kind", ("sampling", "frequency"))
    check_choice(cov, "cov", _METHODS)
    check_scalar(level, "level", 0, 1, closed="neither")
    check_scalar(n_boot, "n_boot", _MIN_REPLICATE_COUNT, _MAX_REPLICATE_COUNT + 1, integer=True)
    if cov == "cluster" and groups is None:
        raise ValueError("cov='cluster' requires groups; got groups=None.")
    if cov in ("iid", "sandwich") and groups is not None:
        raise ValueError(f"groups requires cov='cluster', 'bootstrap' or 'auto'; got cov={cov!r}.")


def _get_quantiles(estimator: Any) -> list[float | None]:
    """Return the quantile of each fit, or `[None]` if the estimator has another loss."""
    if isinstance(estimator, QuantileRegressor):
        return list(np.ravel(estimator.quantile).astype(np.float64).tolist())
    return [0.5 if isinstance(estimator, LADRegressor) else None]


def _get_feature_names(transformers: list[Any], estimator: Any) -> list[str]:
    names = getattr(estimator, "feature_names_in_", None)
    try:
        for step in transformers if names is None else []:
            has_own_names = hasattr(step, "feature_names_in_")
            names = step.get_feature_names_out(None if has_own_names else names)
    except AttributeError:  # A step, or a transformer inside it, does not name its output.
        names = None
    return [f"x{j}" for j in range(estimator.n_features_in_)] if names is None else list(names)


def _copy_without_rows(estimator: Any) -> Any:
    estimator = copy.copy(estimator)
    for name in "weights_", "outliers_":
        vars(estimator).pop(name, None)
    return copy.deepcopy(estimator)
