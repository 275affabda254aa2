"""Exact quantile regression, which at τ = 0.5 is least absolute deviations (LAD).

The objective is Σ w ρ(y - z·β) + penalty · |β|, where ρ is the pinball loss of the quantile τ and
z is a row of the standardized design. This is a linear program (linear_program.pxi), and it has an
optimum at a vertex: a β that fits p rows exactly. Those rows are the basis.

Steps, in the order in which `fit_quantile` (solve.pxi) runs them:

0. Presolve. If many rows are equal, merge them and add their weights (duplicates.pxi).
1. Preprocessing band, for large n. Fit a sample, and estimate the error of its fitted values
   (band_width.pxi). Keep the band of rows whose residuals may still change sign, and aggregate the
   others into a linear term (band.pxi).
2. Smoothing, for more than a few columns. Iteratively reweighted least squares on a smoothed loss
   brings β within a few pivots of the optimum (smoothed_irls.pxi). With many columns, its Gram
   matrices are estimated from a sample of the rows (tiled_gram.pxi). The last iterations, and then
   the pivots, run on ever narrower bands (`solve_program`). With few rows and columns, three plain
   steps replace this (warm_start.pxi).
3. Simplex method (`Simplex` in simplex.pxi). A perturbation of y removes degeneracy.
   - Crash basis: `_build_crash_basis` starts from the rows with the smallest residuals.
   - Pricing: `_select_edge` chooses the row that leaves the basis, by the steepest edge rule.
   - Ratio test: `_run_ratio_test` chooses the row that enters. It takes long steps: it passes
     breakpoints for as long as the objective decreases, by weighted selection (line_search.pxi).
   - Basis update: `_pivot_along_edge` steps, and `replace_row` (basis.pxi) applies a rank-one
     update to the inverse. `reinvert_basis` recomputes the inverse periodically.
4. Optimality check. If aggregated residuals have changed sign, add their rows to the band and
   repeat from step 2 (`add_violators`). If too many have, widen the band or use all rows.

For several quantiles, path.pxi replaces the sample's fit in step 1 by an extrapolation from the
adjacent quantile. Only the Python interfaces need the GIL: bindings.pxi for one data set, and
batch.pxi for many small ones.

References:

- Koenker and Bassett (1978), "Regression quantiles": the objective.
- Portnoy and Koenker (1997), "The Gaussian hare and the Laplacian tortoise: computability of
  squared-error versus absolute-error estimators": steps 1 and 4.
- Chan, Golub and Mulet (1999), "A nonlinear primal-dual method for total variation-based image
  restoration": the weights in step 2.
- Barrodale and Roberts (1973), "An improved algorithm for discrete l1 linear approximation":
  step 3.
- Chernozhukov, Fernández-Val and Melly (2022), "Fast algorithms for the quantile regression
  process": preprocessing from an adjacent quantile.
"""

include "linear_program.pxi"
include "duplicates.pxi"
include "band_width.pxi"
include "band.pxi"
include "tiled_gram.pxi"
include "smoothed_irls.pxi"
include "warm_start.pxi"
include "basis.pxi"
include "line_search.pxi"
include "simplex.pxi"
include "solve.pxi"
include "path.pxi"
include "bindings.pxi"
include "batch.pxi"
