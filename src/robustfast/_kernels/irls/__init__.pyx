"""Iteratively reweighted least squares (IRLS), for M-estimates, S-estimates and LTS.

Objective
---------
With the standardized design Z, residuals r = y - Zβ and sample weights v, solve
Σ vᵢ ψ(rᵢ / s) zᵢ = 0. A `Criterion` pairs the loss ρ, whose derivative is ψ, with a rule for s:

FIXED     s is given, and β minimizes Σ vᵢ ρ(rᵢ / s). Also the second stage of an MM-estimate.
MAD       s is the normalized median of |r|. The result is a fixed point, with no objective.
S_SCALE   s solves Σ vᵢ ρ(rᵢ / s) = (n - p) / 2 for the bisquare, with n = Σ vᵢ. β minimizes s.
TRIMMED   s is the root mean square of the h smallest residuals, and β minimizes s. This is least
          trimmed squares (LTS), and its IRLS step is the concentration step.

Steps
-----
1. Compute r and s.
2. Compute the weights wᵢ = vᵢ ψ(uᵢ) / uᵢ, with u = r / s. For LTS, wᵢ is 1 on the h rows, else 0.
3. Solve (ZᵀWZ) δ = ZᵀWr, and stop if δ changes the fitted values by less than `tol` · s.
4. Add δ to β. Near convergence the weights barely change, so the factor of ZᵀWZ is reused as the
   initial Hessian of L-BFGS. An L-BFGS step that makes the fit worse is reverted.

Files
-----
loss.pxi         `Loss`: the weights ψ(u) / u of step 2, and ψ′(u) for standard errors.
scale_rule.pxi   `Criterion`, and the residuals and scale estimates of step 1.
band.pxi         The rows with |r| near a given value, and weighted quantiles from them.
iterate.pxi      `run_irls`: steps 1 to 4 from one start, without the GIL. `IrlsSolver` wraps it.
update.pxi       The passes over the rows in steps 1 and 2, which also sum ZᵀWr and ZᵀWZ.
sample.pxi       With many rows, a row sample gives the start and replaces ZᵀWZ by a Hessian.
multistart.pxi   `refine_starts`: a few steps without L-BFGS, in parallel over many starts.
best_fit.pxi     `BestFit`: IRLS to convergence from the remaining starts, and from restarts.
rowwise.pxi      The scaled residuals, weights and outlier flags of a finished fit.
batch.pxi        The M-estimator for many small data sets.
resamples.pxi    MM and LTS from two starts, for the weight vectors of a bootstrap.

The starts come from _solvers/irls (M-estimates) and _solvers/multistart (MM and LTS).

Adding an M-estimator loss
--------------------------
Normalize ψ so that the weight ψ(u) / u is 1 at u = 0 and lies in [0, 1].

1. loss.pxi: add a member to `LossKind`, its name to `LOSS_KINDS`, and a branch to both
   `fill_weights` and `_compute_psi_derivative`. Without a branch, these silently use the cutoff
   weights and Huber's ψ′. Both must be finite for arbitrarily large residuals.
2. _regression/m.py: add the name and up to three default constants to `_DEFAULT_CONSTANTS`, which
   also defines the valid values of `loss`. Update `loss` and `c` in `MRegressor`'s docstring. With
   several constants, extend the check in `_create_loss`, which assumes that they are Hampel's.
3. Only if ρ is convex: extend the two comparisons with Huber's loss, `is_convex` in
   `MRegressor.fit` and `max_drift` in `run_irls`. Other losses start from the LAD fit.
4. `summary` needs no edit: it gets ψ and ψ′ from the `Loss` that `_create_loss` returns.
5. Tests: if statsmodels has the loss, add it to `NORMS` in tests/irls/test_m.py. Otherwise add its
   weights to `WEIGHT_FUNCTIONS` in tests/reference/irls.py and, to cover ψ′, a model to `MODELS` in
   tests/inference/test_summary.py, before the last two, which some tests index. List it in
   tests/validation/test_generated_input.py too. Rebuild before running them.
6. Docs: the table of estimators in docs/m-estimators.md, and CHANGELOG.md.

References
----------
Holland and Welsch (1977), "Robust regression using iteratively reweighted least-squares".
Rousseeuw and Yohai (1984), "Robust regression by means of S-estimators".
Rousseeuw and Van Driessen (2006), "Computing LTS regression for large data sets".
Nocedal (1980), "Updating quasi-Newton matrices with limited storage".
Barzilai and Borwein (1988), "Two-point step size gradient methods".
"""

include "loss.pxi"
include "scale_rule.pxi"
include "band.pxi"
include "iterate.pxi"
include "update.pxi"
include "sample.pxi"
include "multistart.pxi"
include "best_fit.pxi"
include "rowwise.pxi"
include "batch.pxi"
include "resamples.pxi"
