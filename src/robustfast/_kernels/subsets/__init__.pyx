"""Subsets of the rows, and the least-squares fit to each.

Theil-Sen aggregates these fits, RANSAC scores them, and MM and LTS use them as starts. A batch of
subsets is an array of row indices, of shape (subset_count, subset_size).

Steps and files
---------------
1. Generate the subsets.
   uniform.pxi          `list_subsets` enumerates them, and `draw_subsets` draws them uniformly.
                        `draw_stratified_rows` draws one large sample.
   independent.pxi      `draw_independent_subsets` draws subsets of full rank, or well-conditioned
                        ones. Few uniform ones are either, with dummy columns or splines.
                        `compute_squared_distances` applies its row test to given rows.
   sklearn_stream.pxi   `SubsetStream` draws the same subsets as scikit-learn's RANSAC.
   column_scales.pxi    `standardize_columns` gives the units in which central rows are selected,
                        and `compute_tail_spreads` those of distant rows.
2. Minimize ‖y - Zβ‖² on each subset, optionally with sample weights and a ridge penalty.
   batched_qr.pxi       `fit_subsets` runs Householder QR with one subset per SIMD lane.
   minimum_norm.pxi     `solve_minimum_norm` solves the singular ones, for RANSAC.
   selected_rows.pxi    The passes of the normal equations for one subset, given as a mask.

In uniform.pxi and independent.pxi, each subset has its own random stream, so the result does not
depend on the thread count. _solvers/subsets.py chooses between those two.

References
----------
Bentley and Floyd (1987), "Programming pearls: a sample of brilliance".
Koller and Stahel (2017), "Nonsingular subsampling for regression S estimators with categorical
predictors".
Björck (1967), "Solving linear least squares problems by Gram-Schmidt orthogonalization".
Householder (1958), "Unitary triangularization of a nonsymmetric matrix".
"""

cimport numpy as cnp

cnp.import_array()

include "uniform.pxi"
include "independent.pxi"
include "sklearn_stream.pxi"
include "batched_qr.pxi"
include "minimum_norm.pxi"
include "selected_rows.pxi"
include "column_scales.pxi"
