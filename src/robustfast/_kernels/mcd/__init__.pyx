"""The minimum covariance determinant (MCD): the h rows whose covariance has the least determinant.

Objective
---------
Each row is standardized and gets a leading 1, as z = (1, (x - center) / spread). A subset H is
represented by its Gram matrix G = Σ z zᵀ, whose determinant is that of the covariance times hᵖ⁺¹.
The cost is the log-determinant of the covariance. No pivot counts as less than its rounding error,
so among singular subsets the cost prefers the lowest rank, then the least volume within the span.

Steps
-----
1. Factor G into the whitening W, for which ‖W z‖² is the squared Mahalanobis distance.
2. Concentrate: the h rows of least distance are the next H. This never increases the cost.
3. Near convergence, only the rows near the cutoff change sides. Steps run on a band of these, with
   the other rows fixed, and recursively on a band within it.
4. In the innermost band, exchange the pair of rows that decreases the determinant most. This leaves
   most of the fixed points of step 2.
5. Restart steps 3 and 4 from pseudorandom selections within a band, for the local minima nearby.

Files
-----
rows.pxi         Standardized rows, read in place or copied, and their distances and Gram matrices.
whitening.pxi    Step 1 and the cost.
descent.pxi      Steps 2 to 5, from one start.
bindings.pxi     `Observations`, which runs them in parallel over many starts.

The starts come from _solvers/multistart/mcd.py.

References
----------
Rousseeuw and Van Driessen (1999), "A fast algorithm for the minimum covariance determinant
estimator".
Hawkins (1994), "The feasible solution algorithm for the minimum covariance determinant estimator in
multivariate data".
Boudt, Rousseeuw, Vanduffel and Verdonck (2020), "The minimum regularized covariance determinant
estimator".
"""

include "rows.pxi"
include "whitening.pxi"
include "descent.pxi"
include "bindings.pxi"
