"""Huber regression with a jointly estimated scale, in standardized units.

The objective is jointly convex in the coefficients β and the scale σ > 0:

    Σ w (σ + σ H(r / σ)) + βᵀPβ,    r = y - Zβ,

where H(t) is t² for |t| ≤ ε and 2ε|t| - ε² otherwise, and P is the ridge penalty. The loss of a
row has its breakpoints at r = ±εσ. A row between them is an inlier, and any other an outlier.
W is Σ w, and one pass is one evaluation of the objective on all rows.

`fit_huber` in solve.pxi runs one `Method` without the GIL, on the design's workspace. The table in
`_solvers/huber/solve.py` selects it.

- Newton's method on β and σ (newton.pxi; its passes are in loss.pxi) starts from the solution on a
  row sample, found recursively, or, for heavy-tailed columns, from the LAD fit or the solution on
  the sample of `_solvers/row_sample.py`. It updates the inliers' Gram matrix from the
  rows that cross a breakpoint (inlier_gram.pxi), and a short step reads only the rows that can
  cross one (breakpoints.pxi), as does the search along a rejected step (line_search.pxi). In its
  matrix-free form, conjugate gradients replace the Gram matrix.
- The interior-point method (interior_point.pxi) also converges as σ → 0. It solves its Newton
  system by a Cholesky factor, or matrix-free in the row variables (row_system.pxi).
- Anderson acceleration (anderson.pxi) needs no Gram matrix, but nearly uncorrelated columns.

With a Cholesky factor, a stalled Newton's method restarts from the LAD fit. The interior-point
method follows, and finally a test of whether the LAD fit with σ = 0 is optimal.

References:

- Huber (1964), "Robust estimation of a location parameter".
- Owen (2007), "A robust hybrid of lasso and ridge regression", for the joint objective.
- Madsen and Nielsen (1990), "Finite algorithms for robust linear regression".
- Anderson (1965), "Iterative procedures for nonlinear integral equations".
- Mehrotra (1992), "On the implementation of a primal-dual interior point method".
- Gondzio (2012), "Matrix-free interior point method".
"""

cimport numpy as cnp

cnp.import_array()

include "inlier_gram.pxi"
include "loss.pxi"
include "breakpoints.pxi"
include "line_search.pxi"
include "newton.pxi"
include "anderson.pxi"
include "interior_point.pxi"
include "row_system.pxi"
include "solve.pxi"
include "bindings.pxi"
include "batch.pxi"
