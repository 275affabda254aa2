"""Random sample consensus."""

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import get_config, linear_model
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.linear_model._base import LinearModel
from sklearn.metrics import r2_score
from sklearn.utils import assert_all_finite, check_array, check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    _raise_for_params,
    process_routing,
)
from sklearn.utils.validation import _check_n_features, check_is_fitted, has_fit_parameter

from robustfast._regression.base import LinearRegressor, predict_linear
from robustfast._regression.ties import Hyperplane, is_fitting_subsets, warn_about_ties
from robustfast._solvers.least_squares import LeastSquaresOptions, store_fit
from robustfast._solvers.ransac.backend import RegressionBackend
from robustfast._solvers.ransac.compiled_backend import CompiledBackend
from robustfast._solvers.ransac.estimator_backend import EstimatorBackend
from robustfast._solvers.ransac.solve import RansacSolver
from robustfast._solvers.ransac.trials import DEFAULT_TRIAL_LIMIT, TrialOptions, TrialResult
from robustfast._typing import Data, Mask, Matrix
from robustfast._validation.arrays import check_weights
from robustfast._validation.features import (
    check_feature_names,
    convert_features,
    get_time_dtypes,
    record_features,
)
from robustfast._validation.params import check_params
from robustfast._validation.samples import (
    check_sample_weight,
    check_samples,
    check_targets,
    check_wrapped_input,
)
from robustfast.exceptions import ConvergenceWarning

_SKLEARN_CONSTRAINTS = linear_model.RANSACRegressor._parameter_constraints
# A pickle without this key is from 0.2 or scikit-learn, where `residual_threshold=None` is "mad".
_FORMAT_KEY = "_format_version"
# With more sparse columns, scikit-learn's iterative subset fits are faster than dense ones.
_MAX_SPARSE_COLUMN_COUNT = 2000


class RANSACRegressor(linear_model.RANSACRegressor):
    """Fits many random subsets of the rows, and keeps the fit with the most inliers.

    It is robust to outliers in both X and y. By default, the threshold adapts to the noise.

    Parameters
    ----------
    estimator : estimator, default=None
        The model to fit. None means least squares, with the rank determined from scaled columns.
        None, `LinearRegression` and `Ridge` are fitted by compiled code.
    min_samples : int or float, default=None
        The number of rows in a subset, or a fraction of all rows if below 1. None means
        ``n_features + 1``, and requires `estimator` to be None or a `LinearRegression`.
    residual_threshold : float, "mad", "auto" or None, default=None
        The maximum loss of an inlier. "mad" means the median absolute deviation of y, and "auto"
        three robust standard deviations of the residuals, which requires a linear `estimator`.
        Both are squared with ``loss="squared_error"``. None keeps the result of "mad" if it suits
        the noise, and otherwise continues with about four standard deviations of the residuals.
    is_data_valid : callable, default=None
        A subset is skipped unless ``is_data_valid(X, y)`` is true.
    is_model_valid : callable, default=None
        A subset is skipped unless ``is_model_valid(model, X, y)`` is true. A refit must pass too.
    max_trials : int, inf or None, default=None
        The maximum number of trials. With None the search runs until `stop_probability` is
        reached, for at most 10,000 trials.
    max_skips : int, default=inf
        Stop after skipping more trials than this.
    stop_n_inliers : int, default=inf
        Stop when a trial has at least this many inliers.
    stop_score : float, default=inf
        Stop when the best trial has at least this score on its inliers.
    stop_probability : float, default=0.99
        Stop when an outlier-free subset has been drawn with this probability.
    loss : {"absolute_error", "squared_error"} or callable, default="absolute_error"
        Summed over the targets. A callable maps true and predicted y to a loss for each row.
    random_state : int, RandomState instance or None, default=None
    local_optimization : bool, default=False
        Refit each trial that has more inliers than all previous trials, and rank the refits.
        `inlier_mask_` then marks the inliers of `estimator_`. It requires a linear `estimator`.

    Attributes
    ----------
    estimator_ : estimator
        Fitted to the inliers. The coefficients are ``estimator_.coef_``.
    inlier_mask_ : ndarray of bool, of shape (n_samples,)
        The inliers of the best trial, or of `estimator_` if the threshold was adapted. Rows of
        weight 0 are False.
    residual_threshold_ : float
        The threshold used.
    n_trials_ : int
    n_skips_no_inliers_ : int
        The number of trials with fewer inliers than the best previous trial.
    n_skips_invalid_data_, n_skips_invalid_model_ : int
        The number of trials that `is_data_valid` and `is_model_valid` rejected.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X has string column names.

    Examples
    --------
    >>> from robustfast import RANSACRegressor
    >>> model = RANSACRegressor(random_state=0).fit([[0], [1], [2], [3], [400]], [1, 3, 5, 7, 0])
    >>> model.estimator_.coef_.round(9), model.inlier_mask_
    (array([2.]), array([ True,  True,  True,  True, False]))
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        **_SKLEARN_CONSTRAINTS,
        "residual_threshold": [
            *_SKLEARN_CONSTRAINTS["residual_threshold"],
            StrOptions({"auto", "mad"}),
        ],
        "max_trials": [*_SKLEARN_CONSTRAINTS["max_trials"], None],
        "local_optimization": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        min_samples: float | None = None,
        residual_threshold: float | str | None = None,
        is_data_valid: Any = None,
        is_model_valid: Any = None,
        max_trials: float | None = None,
        max_skips: float = np.inf,
        stop_n_inliers: float = np.inf,
        stop_score: float = np.inf,
        stop_probability: float = 0.99,
        loss: Any = "absolute_error",
        random_state: Any = None,
        local_optimization: bool = False,
    ) -> None:
        self.estimator = estimator
        self.min_samples = min_samples
        self.residual_threshold = residual_threshold
        self.is_data_valid = is_data_valid
        self.is_model_valid = is_model_valid
        self.max_trials = max_trials
        self.max_skips = max_skips
        self.stop_n_inliers = stop_n_inliers
        self.stop_score = stop_score
        self.stop_probability = stop_probability
        self.loss = loss
        self.random_state = random_state
        self.local_optimization = local_optimization

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **fit_params: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the fits. They also overrule a consensus of rows with little weight.
            Rows of weight 0 are excluded.
        **fit_params : dict
            Routed to the estimator, if metadata routing is enabled.
        """
        check_params(self)
        self._check_linearity()
        fit_options = self._get_compiled_options()
        # Routed weights may also be passed to `score`, which the compiled backend does not support.
        is_routed = fit_params or (
            sample_weight is not None
            and self.estimator is not None
            and get_config()["enable_metadata_routing"]
        )
        is_sparse = not isinstance(X, np.ndarray) and sparse.issparse(X)
        is_wide_sparse = is_sparse and X.shape[-1] > _MAX_SPARSE_COLUMN_COUNT
        if fit_options is None or is_routed or is_wide_sparse:
            is_default = self.estimator is None and not is_wide_sparse
            estimator = None if is_default else self._create_estimator()
            self._fit_with_estimator(estimator, X, y, sample_weight, fit_params)
        else:
            self._fit_with_kernels(X, y, sample_weight, fit_options)
        return self

    def predict(self, X: Data, **params: Any) -> Any:
        """Return the predictions of `estimator_`, to which `params` are routed."""
        if not params and self._has_builtin_estimator():
            return predict_linear(self, X, self.estimator_)
        X = self._convert_input(X)
        return self.estimator_.predict(X, **self._route_params("predict", params)["predict"])

    def score(self, X: Data, y: Data, **params: Any) -> Any:
        """Return the score of `estimator_`, to which `params` are routed."""
        if not params and self._has_builtin_estimator():
            return r2_score(y, self.predict(X))
        X = self._convert_input(X)
        return self.estimator_.score(X, y, **self._route_params("score", params)["score"])

    def get_metadata_routing(self) -> Any:
        """Return the router. The default estimator requests `sample_weight`."""
        if self.estimator is not None:
            return super().get_metadata_routing()
        request, mapping = MetadataRequest(owner=self), MethodMapping()
        for method in "fit", "score":
            getattr(request, method).add_request(param="sample_weight", alias=True)
            mapping.add(caller=method, callee=method)
        return MetadataRouter(owner=self).add(estimator=request, method_mapping=mapping)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _FORMAT_KEY: 1}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"local_optimization": False} | state
        if state.pop(_FORMAT_KEY, None) is None and state["residual_threshold"] is None:
            state["residual_threshold"] = "mad"
        super().__setstate__(state)

    def _route_params(self, method: str, params: dict[str, Any]) -> Any:
        """Return the keyword arguments for each method of the estimator."""
        _raise_for_params(params, self, method)
        return process_routing(self, method, **params)["estimator"]

    def _convert_input(self, X: Data) -> Matrix:
        check_is_fitted(self)
        check_feature_names(self, X)
        X = convert_features(X, get_time_dtypes(self), accept_sparse=True).values
        X = check_array(X, accept_sparse=True, ensure_all_finite=False, input_name="X")
        _check_n_features(self, X, reset=False)
        return X

    def _has_builtin_estimator(self) -> bool:
        return type(getattr(self, "estimator_", None)) in (LinearRegression, Ridge)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def _is_linear(self) -> bool:
        return self.estimator is None or isinstance(self.estimator, LinearModel | LinearRegressor)

    def _check_linearity(self) -> None:
        if self._is_linear():
            return
        for name, value in (("residual_threshold", "auto"), ("local_optimization", True)):
            if getattr(self, name) == value:
                raise ValueError(
                    f"{name}={value!r} needs a linear estimator, from sklearn.linear_model or "
                    f"robustfast, but estimator is a {type(self.estimator).__name__}."
                )

    def _get_compiled_options(self) -> LeastSquaresOptions | None:
        """Return the options that reproduce `estimator` in compiled code, or None."""
        estimator = self.estimator
        if self.is_data_valid is not None or self.is_model_valid is not None or callable(self.loss):
            return None
        if estimator is None:
            return LeastSquaresOptions()
        if type(estimator) not in (LinearRegression, Ridge):
            return None
        estimator._validate_params()
        if estimator.positive:
            return None
        if type(estimator) is LinearRegression:
            return LeastSquaresOptions(
                estimator.fit_intercept, tol=max(estimator.tol, np.finfo(np.float64).eps)
            )
        is_direct = estimator.solver in ("auto", "cholesky", "svd")
        if is_direct and isinstance(estimator.alpha, Real) and estimator.alpha != 0:
            return LeastSquaresOptions(estimator.fit_intercept, alpha=float(estimator.alpha))
        return None

    def _create_estimator(self) -> Any:
        return LinearRegression() if self.estimator is None else clone(self.estimator)

    def _create_options(self, row_count: int, n_features: int) -> TrialOptions:
        subset_size = self.min_samples
        if subset_size is None:
            if self.estimator is not None and not isinstance(self.estimator, LinearRegression):
                raise ValueError(
                    "`min_samples` needs to be explicitly set unless estimator is None or a "
                    f"LinearRegression; got a {type(self.estimator).__name__}."
                )
            subset_size = n_features + 1
        subset_size = math.ceil(subset_size * row_count) if subset_size < 1 else int(subset_size)
        if not 1 <= subset_size <= row_count:
            raise ValueError(
                "`min_samples` may not be larger than number of samples, nor 0; got "
                f"min_samples={self.min_samples!r}, a subset size of {subset_size}, and "
                f"n_samples = {row_count}, excluding rows of weight 0."
            )
        return TrialOptions(
            subset_size,
            self.max_trials,
            self.stop_probability,
            self.max_skips,
            self.stop_n_inliers,
            self.stop_score,
        )

    def _fit_with_kernels(
        self, X: Data, y: Data, sample_weight: Data, fit_options: LeastSquaresOptions
    ) -> None:
        samples, target_values, is_y_1d = check_targets(
            self, X, y, sample_weight, center=fit_options.fit_intercept
        )
        options = self._create_options(len(samples.y), samples.X.shape[1])
        backend = CompiledBackend(
            samples, target_values, fit_options, is_squared=self.loss == "squared_error"
        )
        fit, mask, self.residual_threshold_ = self._solve(backend, options, self.random_state)
        checks_ties = not isinstance(self.residual_threshold, Real)
        if checks_ties and len(target_values) == 1:
            model = Hyperplane(fit.coef[0], fit.intercept[0], fit_options.fit_intercept)
            warn_about_ties(samples, ~mask, model, is_exact=False, stacklevel=3)
        elif checks_ties:
            for values in target_values:
                target_samples = replace(samples, y=values)
                warn_about_ties(target_samples, ~mask, model=None, is_exact=False, stacklevel=3)
        self.estimator_ = store_fit(self._create_estimator(), fit, samples, is_y_1d=is_y_1d)
        self.inlier_mask_ = samples.expand_rows(mask)
        record_features(self, samples.X.shape[1], samples.feature_names, samples.time_dtypes)

    def _fit_with_estimator(
        self, estimator: Any, X: Data, y: Data, sample_weight: Data, fit_params: dict[str, Any]
    ) -> None:
        _raise_for_params(fit_params, self, "fit")
        X, y, feature_names, time_dtypes = check_wrapped_input(self, X, y)
        if self.estimator is None:
            assert_all_finite(X, input_name="X")
        random_state = check_random_state(self.random_state)
        weights = active_row_indices = None
        if estimator is not None:
            with suppress(ValueError):  # The estimator may have no such parameter.
                estimator.set_params(random_state=random_state)
        if sample_weight is not None:
            if estimator is not None and not has_fit_parameter(estimator, "sample_weight"):
                raise ValueError(f"{type(estimator).__name__} does not support sample_weight.")
            weights = fit_params["sample_weight"] = check_sample_weight(sample_weight, len(y))
            if check_weights(weights, "sample_weight"):
                active_row_indices = np.flatnonzero(weights)
        routed_params = {"fit": fit_params}
        if get_config()["enable_metadata_routing"]:
            routed_params = self._route_params("fit", fit_params)
        backend = EstimatorBackend(
            estimator, X, y, weights, routed_params["fit"], routed_params.get("score", {}),
            self.loss, self.is_data_valid, self.is_model_valid, is_linear=self._is_linear(),
        )  # fmt: skip
        if active_row_indices is not None:
            backend = backend.take_rows(active_row_indices)
        options = self._create_options(backend.row_count, X.shape[1])
        with is_fitting_subsets.set(True):
            solution = self._solve(backend, options, random_state)
        self.estimator_, mask, self.residual_threshold_ = solution
        self.inlier_mask_ = np.zeros(len(y), dtype=bool)
        self.inlier_mask_[slice(None) if active_row_indices is None else active_row_indices] = mask
        is_hyperplane = self._is_linear() and np.ndim(getattr(self.estimator_, "coef_", 0)) == 1
        if is_hyperplane and y.ndim == 1 and not isinstance(self.residual_threshold, Real):
            fitted, samples = self.estimator_, check_samples(self, X, y, weights, center=False)
            model = Hyperplane(fitted.coef_, fitted.intercept_, fitted.fit_intercept)
            warn_about_ties(samples, ~mask, model, is_exact=False, stacklevel=3)
        record_features(self, X.shape[1], feature_names, time_dtypes)

    def _solve(
        self, backend: RegressionBackend, options: TrialOptions, random_state: Any
    ) -> Solution:
        """Return the solution, and store the trial counts even if there is none."""
        seed = self.random_state if isinstance(self.random_state, int | np.integer) else 0
        solver = RansacSolver(
            backend, options, random_state, int(seed), self.local_optimization,
            recovers_rows=self.estimator is None,
        )  # fmt: skip
        with np.errstate(all="ignore"):  # The residuals of extreme rows may overflow.
            trials, threshold, refit = solver.solve(self.residual_threshold)
            if isinstance(threshold, np.ndarray):
                threshold = np.sum(threshold**backend.loss_power)
        self.n_trials_, self.n_skips_no_inliers_ = trials.trial_count, trials.no_inlier_count
        self.n_skips_invalid_data_ = trials.invalid_data_count
        self.n_skips_invalid_model_ = trials.invalid_model_count
        if refit is None:
            cause = (
                "RANSAC skipped more iterations than `max_skips` and found no consensus set"
                if trials.skip_count > self.max_skips
                else f"RANSAC could not find a valid consensus set in {trials.trial_count} trials"
            )
            raise ValueError(
                f"{cause}: {trials.no_inlier_count} had no row with a loss <= residual_threshold="
                f"{threshold:.3g}, {trials.invalid_data_count} failed is_data_valid, and "
                f"{trials.invalid_model_count} failed is_model_valid."
            )
        self._warn_if_incomplete(trials, options, refit.inlier_mask)
        return Solution(*refit, float(threshold))

    def _warn_if_incomplete(self, trials: TrialResult, options: TrialOptions, mask: Mask) -> None:
        if trials.skip_count > self.max_skips:
            message = (
                "RANSAC found a valid consensus set but exited early due to skipping more "
                "iterations than `max_skips`. See estimator attributes for diagnostics (n_skips*)."
            )
        elif trials.is_truncated:
            message = (
                f"With {mask.mean():.0%} inliers and subsets of {options.subset_size} rows, "
                f"{DEFAULT_TRIAL_LIMIT} trials do not reach "
                f"stop_probability={self.stop_probability}. Set max_trials, or raise "
                "residual_threshold."
            )
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=5)


class Solution(NamedTuple):
    model: Any
    inlier_mask: Mask
    threshold: float
