"""The geometric median: the point m that minimizes Σ wᵢ ‖pᵢ - m‖.

One pass over the points gives the negative gradient g = Σ wᵢ (pᵢ - m) / ‖pᵢ - m‖ and the inverse
distance sum s = Σ wᵢ / ‖pᵢ - m‖. Weiszfeld's step is g / s. The solver never evaluates the
objective, in which one huge distance would absorb all the others.

1. Start at the coordinate-wise median of a few points. In a large set, refine that on a subsample.
2. Compute an L-BFGS step whose initial inverse Hessian is a multiple of 1 / s, and search along it.
3. The objective is not differentiable at the points, so test a point within range of the step for
   optimality. If the estimate is at a point that is not optimal, take Vardi and Zhang's step.
4. Stop when ‖g‖ exceeds the weight at the estimate by at most `tol`, with weights that sum to 1.

Files:

- batch.pxi: the entry point; zero weights, missing values and the use of threads.
- weiszfeld.pxi: steps 1 to 4 for one point set.
- gradient.pxi: the solver's state, and the passes over the points.
- gram.pxi, convex_combination.pxi: the passes of `_solvers/geometric_median/few_points.py`.

References:

- Weiszfeld (1937), "Sur le point pour lequel la somme des distances de n points donnés est
  minimum".
- Vardi and Zhang (2000), "The multivariate L1-median and associated data depth".
- Nocedal (1980), "Updating quasi-Newton matrices with limited storage".
"""

cimport numpy as cnp

cnp.import_array()

include "gradient.pxi"
include "weiszfeld.pxi"
include "batch.pxi"
include "convex_combination.pxi"
include "gram.pxi"
