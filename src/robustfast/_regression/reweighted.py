"""The base class of the M, MM and LTS estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import solve_conditioned
from robustfast._kernels.irls import Loss, flag_outliers
from robustfast._regression.base import LinearRegressor, compute_input_residuals
from robustfast._regression.ties import Hyperplane, warn_about_ties
from robustfast._solvers.irls.result import ReweightedFit
from robustfast._threads import get_thread_count
from robustfast._typing import Mask, Vector
from robustfast._validation.samples import Samples

OUTLIER_CUTOFF = 2.5  # In scales.


class ReweightedRegressor(LinearRegressor):
    scale_: float
    weights_: Vector
    outliers_: Mask
    _resists_leverage = False

    def _solve_and_store(
        self, samples: Samples, method: Callable[[Problem], ReweightedFit], advice: str
    ) -> ReweightedFit:
        """Run `method`, and set every fitted attribute except `weights_` and `outliers_`.

        The result has a residual for each input row, including those with a sample weight of 0.
        `advice` ends the convergence warning.
        """
        problem = Problem(
            samples, fit_intercept=self.fit_intercept, resists_leverage=self._resists_leverage
        )
        fit = solve_conditioned(problem, method)
        if self._resists_leverage or fit.scale == 0:
            model = Hyperplane(fit.coef, fit.intercept, self.fit_intercept)
            warn_about_ties(
                samples,
                flag_outliers(fit.residuals, OUTLIER_CUTOFF, get_thread_count()),
                model if self._resists_leverage else None,
                is_exact=fit.scale == 0,
                stacklevel=3,
            )
        self._store_fit(problem, fit, advice, stacklevel=4)
        self.scale_ = np.float64(fit.scale)
        input_residuals = compute_input_residuals(samples, fit, fit.residual_unit)
        fit.residuals = samples.expand_rows(fit.residuals, input_residuals)
        return fit

    def _store_weights_and_outliers(self, fit: ReweightedFit, loss: Loss) -> None:
        thread_count = get_thread_count()
        self.weights_ = loss.compute_weights(fit.residuals, thread_count)
        self.outliers_ = flag_outliers(fit.residuals, OUTLIER_CUTOFF, thread_count)


def draw_seed(random_state: Any) -> int:
    """Return `random_state` if it is an integer, and otherwise an integer drawn from it."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**32, dtype="int64"))
